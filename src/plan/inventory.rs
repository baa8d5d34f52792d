//! Manifests as the controller would find them, once the API server, the webhooks and other controllers had
//! done their part.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use roadstead_api::kueue::condition::QUOTA_RESERVED;
use roadstead_api::kueue::{ActiveStatus, WorkloadStatus};
use roadstead_api::meta::{ACTIVE, Condition};
use roadstead_api::validation::FieldErrors;
use roadstead_engine::{CheckSpec, Event, Runs};
use serde::de::IgnoredAny;

use super::Explained;
use crate::admission::{Declared, JobState, Progress, Record, Reports, Workload, condition};
use crate::cluster::{Agenda, Change, Key, Kind, Meta, Object, Owner, Stored};
use crate::jobs::{Job, Jobs, check_job, exempt_namespaces};
use crate::model::ignored;
use crate::model::manifests::{Manifest, Manifests, Origin, Problems};
use crate::model::words::Words;

/// The label that the API server gives every namespace.
const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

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
            _ if self.jobs.watches(kind) => {
                self.jobs.observe(kind, Change::Put(object.into()), &mut Agenda::default())?
            }
            _ => return self.inventory.declared.observe(kind, Change::Put(object.into())),
        }
        Ok(Vec::new())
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

    fn pair_up(&mut self) {
        let workloads = std::mem::take(&mut self.listed_workloads);
        let by_owner: HashMap<_, _> = (workloads.iter())
            .filter_map(|(_, each)| {
                Some((owner_of(&each.meta)?, (each.meta.key.clone(), each.meta.controller.clone()?.uid)))
            })
            .collect();
        let listed: BTreeSet<_> = workloads.iter().map(|(_, each)| each.meta.key.clone()).collect();
        let mut owners = HashMap::new();
        for (place, job, origin) in std::mem::take(&mut self.listed_jobs) {
            let same =
                |(_, uid): &&(Key, String)| job.meta.uid.is_empty() || uid.is_empty() || *uid == job.meta.uid;
            let by_reference =
                by_owner.get(&(job.kind.kind().name.to_owned(), job.meta.key.clone())).filter(same);
            match by_reference.map(|(key, _)| key).or(listed.get(&job.workload)) {
                Some(workload) => drop(owners.insert(workload.clone(), (job, origin))),
                // The parent's Workload counts its pods.
                None if owner_of(&job.meta).is_some_and(|parent| by_owner.contains_key(&parent)) => {}
                None if job.ended.is_some() || job.meta.deleting => {}
                None => self.queue(&job, &origin, place),
            }
        }
        for (place, workload) in workloads {
            let job = owners.get(&workload.meta.key);
            if job.is_none_or(|(job, _)| job.ended.is_none()) {
                self.enter(workload, job.map(|(job, origin)| self.runs(job, origin)), place);
            }
        }
    }

    /// The webhook decides that as a job is created.
    fn runs(&self, job: &Job, origin: &Origin) -> Runs {
        let by_queue = self.inventory.declared.runs(&job.meta.key.sibling(job.queue_name()));
        by_queue.filter(|_| !origin.stored && job.runs == Runs::Here).unwrap_or(job.runs)
    }

    fn queue(&mut self, job: &Job, origin: &Origin, place: i64) {
        if !origin.stored {
            self.vet(job, origin);
        } else if !job.suspended {
            let problem = "it runs, but its Workload is not listed, so it is planned as if it waited";
            self.problems.warnings.push(origin.about("", problem));
        }
        let key = match job.meta.uid.is_empty() && !job.prebuilt {
            true => job.meta.key.sibling(&format!("job-{}", job.meta.key.name())),
            false => job.workload.clone(),
        };
        let missing =
            Words::new("PrebuiltWorkloadNotFound", "The Workload that its job names does not exist.");
        match if job.prebuilt { Err(missing) } else { self.jobs.workload_spec(job) } {
            Ok(spec) => {
                let meta = Meta {
                    key,
                    controller: Some(Owner::new(job.kind.kind(), &job.meta)),
                    ..job.meta.clone()
                };
                self.enter(
                    Stored { meta, spec, status: WorkloadStatus::default() },
                    Some(self.runs(job, origin)),
                    place,
                );
            }
            Err(words) => drop(self.inventory.unqueued.insert(key, Explained { queue: None, words })),
        }
    }

    /// Says what the webhook would say.
    fn vet(&mut self, job: &Job, origin: &Origin) {
        let verdict = check_job(job, None);
        let errors = verdict.as_ref().err().into_iter().flat_map(FieldErrors::iter);
        self.problems.errors.extend(errors.map(|error| origin.about(&error.field, &error.problem)));
        let ignored = verdict.ok().and_then(|ignored| ignored::sentence(&ignored));
        self.problems.warnings.extend(ignored.map(|sentence| origin.about("", sentence)));
    }

    fn enter(&mut self, mut workload: Workload, runs: Option<Runs>, place_in_files: i64) {
        let Workload { meta, spec, status } = &mut workload;
        if status.is_finished() {
            return;
        }
        // People who write a running Workload by hand give it an admission, and no conditions.
        if status.admission.is_some() && status.conditions.get(QUOTA_RESERVED).is_none() {
            status.conditions.set(condition(
                QUOTA_RESERVED,
                true,
                QUOTA_RESERVED,
                "",
                meta,
                meta.created.into(),
            ));
        }
        let by_queue =
            || self.inventory.declared.runs(&meta.key.sibling(&spec.queue_name)).unwrap_or(Runs::Here);
        let job = runs.or(meta.controller.as_ref().map(|_| by_queue())).map_or(JobState::None, |runs| {
            let progress = Progress { ready: false, reclaimable: status.reclaimable_pods.clone() };
            JobState::Present { runs, stopped: false, ended: None, progress }
        });
        let (key, reports) = (meta.key.clone(), Reports { job, fleet: None });
        if self
            .inventory
            .workloads
            .insert(key.clone(), Entry { record: Record::new(workload), reports, place_in_files })
            .is_some()
        {
            self.problems
                .errors
                .push(format!("{key} is the name of a Workload, and of a Job's: rename one of them"));
        }
    }
}

/// The webhook suspends a job as it is created.
fn held(mut job: Job, origin: &Origin) -> Job {
    job.suspended |= !origin.stored;
    job
}

/// The kind and key of an object's controller.
fn owner_of(meta: &Meta) -> Option<(String, Key)> {
    meta.controller.as_ref().map(|owner| (owner.kind.clone(), meta.key.sibling(&owner.name)))
}

/// The name of a worker whose status says that it is not connected.
fn down(worker: Object) -> Result<Option<Key>, String> {
    let Stored::<IgnoredAny, ActiveStatus> { meta, status, .. } = worker.into_stored()?;
    Ok(status.conditions.get(ACTIVE).is_some_and(|active| !active.holds()).then_some(meta.key))
}
