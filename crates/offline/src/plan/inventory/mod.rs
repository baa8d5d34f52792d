//! Manifests as the controller would find them, once the API server, the webhooks and other controllers had
//! done their part.

mod pairing;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use roadstead_api::kueue::ActiveStatus;
use roadstead_api::meta::{ACTIVE, Condition};
use roadstead_controller::config_cache::ConfigCache;
use roadstead_controller::jobs::{Job, Jobs, KindRef, exempt_namespaces};
use roadstead_controller::multikueue::Described;
use roadstead_controller::topology::NodeUsage;
use roadstead_controller::workloads::{Record, Reports, Workload};
use roadstead_engine::{CheckSpec, ClusterSpec, Event, Insight};
use roadstead_model::cluster::{Change, Key, Kind, Meta, Object, ObjectRef, Stored, WorkQueue};
use roadstead_model::documents::Origin;
use roadstead_model::fleet;
use roadstead_model::messages::no_such_queue;
use serde::de::IgnoredAny;
use serde_json::json;
use serde_json::value::to_raw_value;

use super::{Explained, Workers};
use crate::manifests::{Manifest, Manifests, Problems, is_other};

/// The label that the API server gives every namespace.
const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

/// The PriorityClasses that every cluster has.
const BUILT_IN_CLASSES: [(&str, i32); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];

/// The kinds whose Workloads come about only in a cluster.
const BY_WORKLOADS: [&str; 5] = ["CronJob", "Deployment", "Pod", "StatefulSet", "TrainJob"];

pub struct Inventory {
    pub cache: ConfigCache,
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
    node_usage: NodeUsage,
    problems: Problems,
    listed_workloads: Vec<(i64, Workload)>,
    listed_jobs: Vec<(i64, Job, Origin)>,
    namespaces: BTreeSet<Key>,
    workers: BTreeMap<Key, ClusterSpec>,
    known: Workers,
    policies: BTreeMap<ObjectRef, Origin>,
    now: Timestamp,
}

impl Inventory {
    /// Gives `tell` all that the engine has to know, other than the workloads.
    pub fn take(
        manifests: Manifests,
        known: Workers,
        now: Timestamp,
        mut tell: impl FnMut(Event),
    ) -> (Self, Problems) {
        let Manifests { config, objects, problems, .. } = manifests;
        let (workloads, unqueued, namespaces, workers, policies) = Default::default();
        let inventory = Self { cache: ConfigCache::new(&config), workloads, unqueued };
        let (jobs, (listed_workloads, listed_jobs)) = (Jobs::new(&config), Default::default());
        let mut intake = Intake {
            inventory,
            jobs,
            node_usage: NodeUsage::default(),
            problems,
            listed_workloads,
            listed_jobs,
            namespaces,
            workers,
            known,
            policies,
            now,
        };
        for (name, value) in BUILT_IN_CLASSES {
            let class =
                to_raw_value(&json!({"metadata": {"name": name}, "value": value})).and_then(Object::new);
            let problem = class.ok().and_then(|class| intake.tell_jobs(Kind::POD_PRIORITY, class).err());
            intake.problems.errors.extend(problem);
        }
        let exempt =
            |key: &Key| key.namespace().is_some_and(|each| exempt_namespaces(&config).contains(&each));
        let is_job = |kind: Kind| kind == Kind::JOB || is_other(kind);
        // A job may be listed before its JobKind.
        let mut numbered: Vec<_> = objects.into_iter().zip(1..).collect();
        numbered.sort_by_key(|((object, _), _)| object.kind != Kind::JOB_KIND);
        for ((object, manifest), place) in numbered {
            let origin = manifest.origin.clone();
            if is_job(object.kind) && exempt(&object.key) {
                intake.skip(&origin, "jobs in this namespace are never queued");
                continue;
            }
            match intake.add(object.kind, manifest, place) {
                Ok(events) => events.into_iter().map(|event| intake.as_if_running(event)).for_each(&mut tell),
                Err(problem) => intake.problems.errors.push(origin.about("", problem)),
            }
        }
        intake.node_usage.events().into_iter().chain(intake.implied_events()).for_each(tell);
        intake.doubt_policies();
        let jobs = std::mem::replace(&mut intake.jobs, Jobs::new(&config));
        intake.pair_up(jobs);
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
        if [Kind::FLEET_POLICY, Kind::QUEUE_POLICY].contains(&kind) {
            self.policies.insert(object.meta.key.of(kind), origin.clone());
        }
        // A plan is made once, so nothing has to be enqueued.
        let unused = &mut WorkQueue::default();
        match kind {
            Kind::WORKLOAD => self.listed_workloads.push((place, object.into_stored()?)),
            Kind::NODE => self.node_usage.observe_node(Change::Put(object.into()), unused)?,
            Kind::POD_ON_NODE => self.node_usage.observe_pod(&object.meta.key, Some(&object), unused)?,
            Kind::MULTIKUEUE_CLUSTER => self.workers.extend([worker(object)?]),
            _ if kind == Kind::JOB || is_other(kind) => self.add_job(kind, object, origin, place)?,
            _ if self.jobs.watches(kind) => self.tell_jobs(kind, object)?,
            _ => return self.inventory.cache.observe(kind, Change::Put(object.into()), unused),
        }
        Ok(Vec::new())
    }

    fn add_job(&mut self, kind: Kind, object: Object, origin: Origin, place: i64) -> Result<(), String> {
        let is_it =
            |known: &&KindRef| (known.kind().api_version, known.kind().name) == (kind.api_version, kind.name);
        let found = self.jobs.catalog.kinds().find(is_it).filter(|found| found.kind() != Kind::POD);
        let has_blueprint = |found: &&KindRef| {
            object.read().is_ok_and(|whole| found.runtime(&whole, &object.meta.key).is_some())
        };
        match found.filter(|found| origin.stored || !has_blueprint(found)) {
            Some(found) => {
                let job = Job::read(found, object)?;
                self.listed_jobs.extend(
                    job.map(|job| (place, if origin.stored { job } else { job.into_suspended() }, origin)),
                );
            }
            None if kind == Kind::JOB => self.skip(&origin, "the Configuration does not queue Jobs"),
            None if origin.stored || object.meta.controller.is_some() => {}
            None if BY_WORKLOADS.contains(&kind.name) => {
                self.skip(&origin, "list its Workloads to plan for it")
            }
            None => self
                .skip(&origin, "neither the Configuration nor a JobKind queues this kind, in this version"),
        }
        Ok(())
    }

    /// Warns of what the controller would say in their conditions.
    fn doubt_policies(&mut self) {
        let ConfigCache { cluster_queues: queues, fleets, .. } = &self.inventory.cache;
        let labels = |name: &str| Some(self.workers.get(name)?.labels.clone());
        for (ObjectRef { kind, key }, origin) in &self.policies {
            let doubt = match (fleets.policies.get(key), fleets.configs.get(key)) {
                _ if *kind == Kind::QUEUE_POLICY => {
                    (!queues.contains_key(key)).then(|| no_such_queue(key.name()))
                }
                (Some(policy), Some(fleet)) => fleet::policy_warning(&policy.spec, &fleet.spec, labels),
                _ => Some(fleet::no_such_fleet(key.name())),
            };
            self.problems.warnings.extend(doubt.map(|words| origin.about("", words.message)));
        }
    }

    fn skip(&mut self, origin: &Origin, reason: &str) {
        self.problems.warnings.push(origin.about("", format!("skipped: {reason}")));
    }

    fn tell_jobs(&mut self, kind: Kind, object: Object) -> Result<(), String> {
        self.jobs.observe(kind, Change::Put(object.into()), &mut WorkQueue::default())
    }

    /// A check that has no status yet is taken to get one.
    fn as_if_running(&self, event: Event) -> Event {
        let Event::Check(name, Some(spec)) = event else { return event };
        let said =
            self.inventory.cache.checks.get(&*name).and_then(|check| check.status.conditions.get(ACTIVE));
        Event::Check(name, Some(CheckSpec { active: said.is_none_or(Condition::holds), ..spec }))
    }

    /// Namespaces need not be listed, and workers are taken to be connected unless they are listed as not.
    fn implied_events(&self) -> impl Iterator<Item = Event> {
        let ConfigCache { local_queues, fleets, .. } = &self.inventory.cache;
        let unlisted =
            local_queues.keys().filter_map(Key::namespace).filter(|name| !self.namespaces.contains(*name));
        let namespaces = unlisted
            .map(|name| Event::Namespace(name.into(), Some([(NAMESPACE_NAME.into(), name.into())].into())));
        let members = fleets.configs.values().flat_map(|fleet| &fleet.spec.clusters);
        namespaces.chain(members.flat_map(|name| self.worker_events(name)))
    }

    fn worker_events(&self, name: &str) -> [Event; 2] {
        let unlisted = || as_if_roomy(fleet::cluster(&Meta::named(name)), true);
        let listed = self.workers.get(name).cloned().unwrap_or_else(unlisted);
        let (spec, others) = match self.known.get(name) {
            Some(Described { spec, others, .. }) => (
                ClusterSpec {
                    labels: listed.labels,
                    cordoned: listed.cordoned,
                    namespaces: listed.namespaces,
                    ..spec.clone()
                },
                others.clone(),
            ),
            None => (listed, Default::default()),
        };
        let spec = fleet::with_aliases(spec, self.inventory.cache.aliases_on(name));
        [Event::Cluster(name.into(), Some(spec)), Event::Others(name.into(), others)]
    }
}

fn worker(object: Object) -> Result<(Key, ClusterSpec), String> {
    let Stored::<IgnoredAny, ActiveStatus> { meta, status, .. } = object.into_stored()?;
    let spec = as_if_roomy(fleet::cluster(&meta), status.conditions.get(ACTIVE).is_none_or(Condition::holds));
    Ok((meta.key, spec))
}

/// A worker's own queues and nodes are not among the manager's manifests.
fn as_if_roomy(worker: ClusterSpec, connected: bool) -> ClusterSpec {
    ClusterSpec { connected, fences: true, insight: Insight::Assumed, ..worker }
}
