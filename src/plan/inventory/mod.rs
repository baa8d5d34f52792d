//! Manifests as the controller would find them, once the API server, the webhooks and other controllers had
//! done their part.

mod pairing;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use roadstead_api::kueue::ActiveStatus;
use roadstead_api::meta::{ACTIVE, Condition};
use roadstead_engine::{CheckSpec, Event};
use serde::de::IgnoredAny;
use serde_json::json;
use serde_json::value::to_raw_value;

use super::Explained;
use crate::admission::{Declared, Record, Reports, Workload};
use crate::cluster::{Agenda, Change, Key, Kind, Object, Stored};
use crate::jobs::{Job, Jobs, exempt_namespaces};
use crate::model::manifests::{Manifest, Manifests, Origin, Problems};

/// The label that the API server gives every namespace.
const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

/// The PriorityClasses that every cluster has.
const BUILT_IN_CLASSES: [(&str, i32); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];

pub struct Inventory {
    pub declared: Declared,
    /// Those that are not finished.
    pub workloads: BTreeMap<Key, Entry>,
    /// Jobs that cannot be given a Workload, under the name that it would have.
    pub unqueued: BTreeMap<Key, Explained>,
}

pub struct Entry {
    pub record: Record,
    pub reports: Reports,
    /// What has no creation time is created now, in the order of the files. This is 0 for the rest.
    pub place_in_files: i64,
}

/// What has been read, before jobs and Workloads are paired.
struct Intake {
    inventory: Inventory,
    jobs: Jobs,
    problems: Problems,
    listed_workloads: Vec<(i64, Workload)>,
    listed_jobs: Vec<(i64, Job, Origin)>,
    namespaces: BTreeSet<Key>,
    workers_down: BTreeSet<Key>,
    now: Timestamp,
}

impl Inventory {
    /// Gives `tell` all that the engine has to know, other than the workloads.
    pub fn take(manifests: Manifests, now: Timestamp, mut tell: impl FnMut(Event)) -> (Self, Problems) {
        let Manifests { config, objects, problems } = manifests;
        let (workloads, unqueued, namespaces, workers_down) = Default::default();
        let inventory = Self { declared: Declared::new(&config), workloads, unqueued };
        let (jobs, (listed_workloads, listed_jobs)) = (Jobs::new(&config), Default::default());
        let mut intake = Intake {
            inventory,
            jobs,
            problems,
            listed_workloads,
            listed_jobs,
            namespaces,
            workers_down,
            now,
        };
        for (name, value) in BUILT_IN_CLASSES {
            let class =
                to_raw_value(&json!({"metadata": {"name": name}, "value": value})).and_then(Object::new);
            let problem = class.ok().and_then(|class| intake.add_class(Kind::POD_PRIORITY, class).err());
            intake.problems.errors.extend(problem);
        }
        let exempt =
            |key: &Key| key.namespace().is_some_and(|each| exempt_namespaces(&config).contains(&each));
        for ((object, manifest), place) in objects.into_iter().zip(1..) {
            let origin = manifest.origin.clone();
            if object.kind == Kind::JOB && exempt(&object.key) {
                intake
                    .problems
                    .warnings
                    .push(origin.about("", "skipped: jobs in this namespace are never queued"));
                continue;
            }
            match intake.add(object.kind, manifest, place) {
                Ok(events) => events.into_iter().map(|event| intake.as_if_running(event)).for_each(&mut tell),
                Err(problem) => intake.problems.errors.push(origin.about("", problem)),
            }
        }
        intake.implied_events().for_each(tell);
        intake.pair_up();
        (intake.inventory, intake.problems)
    }
}

impl Intake {
    fn add(
        &mut self,
        kind: Kind,
        Manifest { mut object, origin }: Manifest,
        place: i64,
    ) -> Result<Vec<Event>, String> {
        let undated = object.meta.created == Default::default();
        let place = if undated { place } else { 0 };
        if undated {
            object.meta.created = self.now.into();
        }
        if kind == Kind::NAMESPACE {
            object.meta.labels.insert(NAMESPACE_NAME.into(), object.meta.key.to_string());
            self.namespaces.insert(object.meta.key.clone());
        }
        match (kind, self.jobs.job_kind(kind)) {
            (Kind::WORKLOAD, _) => self.listed_workloads.push((place, object.into_stored()?)),
            (Kind::WORKER, _) => self.workers_down.extend(down(object)?),
            (_, Some(job_kind)) => {
                self.listed_jobs.push((place, held(Job::read(job_kind, object)?, &origin), origin))
            }
            (Kind::JOB, None) => self
                .problems
                .warnings
                .push(origin.about("", "skipped: the Configuration does not queue Jobs")),
            _ if self.jobs.watches(kind) => self.add_class(kind, object)?,
            _ => return self.inventory.declared.observe(kind, Change::Put(object.into())),
        }
        Ok(Vec::new())
    }

    fn add_class(&mut self, kind: Kind, class: Object) -> Result<(), String> {
        self.jobs.observe(kind, Change::Put(class.into()), &mut Agenda::default())
    }

    /// A check that has no status yet is taken to get one.
    fn as_if_running(&self, event: Event) -> Event {
        let Event::Check(name, Some(spec)) = event else { return event };
        let said =
            self.inventory.declared.checks.get(&*name).and_then(|check| check.status.conditions.get(ACTIVE));
        Event::Check(name, Some(CheckSpec { active: said.is_none_or(Condition::holds), ..spec }))
    }

    /// Namespaces need not be listed, and workers are taken to be connected unless they are listed as not.
    fn implied_events(&self) -> impl Iterator<Item = Event> {
        let Declared { local_queues, fleets, .. } = &self.inventory.declared;
        let unlisted =
            local_queues.keys().filter_map(Key::namespace).filter(|name| !self.namespaces.contains(*name));
        let namespaces = unlisted
            .map(|name| Event::Namespace(name.into(), Some([(NAMESPACE_NAME.into(), name.into())].into())));
        let workers = fleets.values().flat_map(|fleet| &fleet.spec.clusters).map(String::as_str);
        namespaces.chain(
            workers.map(|name| Event::Cluster {
                name: name.into(),
                connected: !self.workers_down.contains(name),
            }),
        )
    }
}

/// The webhook suspends a job as it is created.
fn held(mut job: Job, origin: &Origin) -> Job {
    job.suspended |= !origin.stored;
    job
}

/// The name of a worker whose status says that it is not connected.
fn down(worker: Object) -> Result<Option<Key>, String> {
    let Stored::<IgnoredAny, ActiveStatus> { meta, status, .. } = worker.into_stored()?;
    Ok(status.conditions.get(ACTIVE).is_some_and(|active| !active.holds()).then_some(meta.key))
}
