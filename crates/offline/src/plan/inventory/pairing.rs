//! Gives each job one Workload, whether the input lists the job, the Workload or both.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use indexmap::IndexMap;
use roadstead_api::keys;
use roadstead_api::kueue::WorkloadStatus;
use roadstead_api::kueue::condition::QUOTA_RESERVED;
use roadstead_api::validation::FieldErrors;
use roadstead_controller::conditions::condition;
use roadstead_controller::jobs::{Job, Jobs, webhook};
use roadstead_controller::workloads::slices::{SliceRole, roles_among};
use roadstead_controller::workloads::{
    DependencyReport, JobProgress, JobReport, Reports, Workload, WorkloadRecord, is_for_pod_group,
};
use roadstead_engine::{Dependency, Name, Runs};
use roadstead_model::after;
use roadstead_model::cluster::{Key, Meta, Owner, Stored};
use roadstead_model::documents::Origin;
use roadstead_model::messages::Reason;

use super::{Entry, Inventory, Loader};
use crate::manifests::Problems;
use crate::plan::{Explained, Workers};

/// Adds Workloads to the inventory, once `jobs` has all the jobs.
struct Pairing<'a> {
    jobs: &'a Jobs,
    roles: HashMap<Key, SliceRole>,
    /// The listed Workloads, if some job has dependencies.
    listed: HashMap<Key, Workload>,
    /// The name in the plan of each Workload that a listed job refers to.
    names: HashMap<Name, Name>,
    live_workers: Workers,
    inventory: Inventory,
    problems: Problems,
}

impl Loader {
    pub(super) fn pair_up(self) -> (Inventory, Problems) {
        let Self { mut jobs, listed_jobs, listed_workloads, live_workers, inventory, problems, .. } = self;
        let origins: IndexMap<_, _> = listed_jobs
            .iter()
            .map(|(position, job, origin)| (job.object(), (*position, origin.clone())))
            .collect();
        let workloads = Vec::from_iter(listed_workloads.iter().map(|(_, workload)| workload));
        jobs.load(listed_jobs.into_iter().map(|(_, job, _)| job), &workloads);

        let has_dependents = jobs.all().any(|job| after::has_any(&job.meta));
        let listed = workloads
            .iter()
            .filter(|_| has_dependents)
            .map(|it| (it.meta.key.clone(), Workload::clone(it)))
            .collect();
        let is_listed = BTreeSet::from_iter(workloads.iter().map(|workload| &workload.meta.key));
        let new = jobs.all().filter(|job| has_dependents && !is_listed.contains(&job.workload));
        let names = new.map(|job| (job.workload.0.clone(), new_workload_key(job).0)).collect();
        let mut pairing = Pairing {
            jobs: &jobs,
            listed,
            names,
            roles: roles_among(&workloads),
            live_workers,
            inventory,
            problems,
        };

        for (object, (position, origin)) in &origins {
            let is_live = |job: &&Job| job.ended.is_none() && !job.meta.deleting;
            if let Some(job) =
                jobs.get(object).filter(is_live).filter(|job| !is_listed.contains(&job.workload))
            {
                pairing.create_workload(job, origin, *position);
            }
        }
        for (position, mut workload) in listed_workloads {
            let job = jobs.referring_to(&workload.meta.key).last();
            let job = job.and_then(|job| Some((job, &origins.get(&job.object())?.1)));
            workload.spec.priority =
                jobs.priorities.pending_class_value(&workload).or(workload.spec.priority);
            if let Some((job, origin)) = job {
                pairing.apply_job_edits(job, origin, &mut workload);
            }
            if job.is_none_or(|(job, _)| job.ended.is_none()) {
                pairing.insert(workload, job, position);
            }
        }
        (pairing.inventory, pairing.problems)
    }
}

fn new_workload_key(job: &Job) -> Key {
    if job.meta.uid.is_empty() && !job.is_prebuilt() {
        job.meta.key.sibling(&format!("{}-{}", job.kind.kind().name.to_lowercase(), job.meta.key.name()))
    } else {
        job.workload.clone()
    }
}

impl Pairing<'_> {
    fn dependencies(&self, job: &Job) -> Option<Arc<DependencyReport>> {
        let mut dependencies = self.jobs.settled_dependencies(job, &self.listed)?;
        for Dependency { workload, .. } in &mut dependencies.on {
            *workload = self.names.get(workload).unwrap_or(workload).clone();
        }
        Some(DependencyReport { dependencies: dependencies.into(), ..DependencyReport::default() }.into())
    }

    /// Updates a Workload from its job: the priority class always, and the queue and pod sets while it is pending.
    fn apply_job_edits(&mut self, job: &Job, origin: &Origin, workload: &mut Workload) {
        let Ok(desired) = self.jobs.workload_spec(job) else { return };
        if job.is_prebuilt() || job.ended.is_some() {
            return;
        }
        if job.has_new_priority_class(workload) {
            workload.spec.priority_class_ref = desired.priority_class_ref;
            workload.spec.priority = desired.priority;
        }
        if workload.status.reservation().is_none() && !job.has_podset_info() {
            (workload.spec.queue_name, workload.spec.pod_sets) = (desired.queue_name, desired.pod_sets);
        } else if !job.has_podset_info() && !job.matches(workload, &self.inventory.cache.effective_requests) {
            let problem = "it differs from its Workload, which has quota and is planned as it is";
            self.problems.warnings.push(origin.message("", problem));
        }
    }

    /// Returns where a job runs. For a job that is not stored yet, the webhook would decide that from its queue.
    fn runs(&self, job: &Job, origin: &Origin) -> Runs {
        let by_queue = self.inventory.cache.runs(&job.meta.key.sibling(job.queue_name()));
        by_queue.filter(|_| !origin.stored && job.runs == Runs::Here).unwrap_or(job.runs)
    }

    fn create_workload(&mut self, job: &Job, origin: &Origin, position: i64) {
        if !origin.stored {
            self.run_webhook(job, origin);
        } else if !job.is_suspended() {
            let problem = "it runs, but its Workload is not listed, so it is planned as if it waited";
            self.problems.warnings.push(origin.message("", problem));
        }
        let (kind, key) = (job.kind.kind(), new_workload_key(job));
        let missing =
            Reason::new("PrebuiltWorkloadNotFound", "The Workload that its job names does not exist.");
        match if job.is_prebuilt() { Err(missing) } else { self.jobs.workload_spec(job) } {
            Ok(mut spec) => {
                spec.active &= !job.meta.annotation_is_true(keys::HOLD);
                let meta = Meta { key, controller: Some(Owner::new(kind, &job.meta)), ..job.meta.clone() };
                let workload = Stored { meta, spec, status: WorkloadStatus::default() };
                self.insert(workload, Some((job, origin)), position);
            }
            Err(reason) => drop(self.inventory.unqueued.insert(key, Explained { queue: None, reason })),
        }
    }

    fn run_webhook(&mut self, job: &Job, origin: &Origin) {
        let verdict = webhook::validate(job, None);
        let errors = verdict.as_ref().err().into_iter().flat_map(FieldErrors::iter);
        self.problems.errors.extend(errors.map(|error| origin.message(&error.field, &error.problem)));
        self.problems.warnings.extend(verdict.ok().flatten().map(|sentence| origin.message("", sentence)));
    }

    fn insert(&mut self, mut workload: Workload, job: Option<(&Job, &Origin)>, position: i64) {
        let Workload { meta, spec, status } = &mut workload;
        if status.is_finished() {
            return;
        }
        // People who write a running Workload by hand give it an admission, and no conditions.
        if status.admission.is_some() && status.conditions.get(QUOTA_RESERVED).is_none() {
            let reserved = condition(QUOTA_RESERVED, true, QUOTA_RESERVED, "", meta, meta.created.into());
            status.conditions.set(reserved);
        }
        let by_queue =
            || self.inventory.cache.runs(&meta.key.sibling(&spec.queue_name)).unwrap_or(Runs::Here);
        let has_job = meta.controller.is_some() || is_for_pod_group(meta);
        let runs = job.map(|(job, origin)| self.runs(job, origin));
        let constraints = job.and_then(|(job, _)| job.constraints.clone());
        let size = job.and_then(|(job, _)| job.elastic_size(None));
        let stages = job.map(|(job, _)| job.stages.to_vec()).unwrap_or_default();
        let (reservation, dependencies) =
            (job.and_then(|(job, _)| job.reservation()), job.and_then(|(job, _)| self.dependencies(job)));
        let job = runs.or(has_job.then(by_queue)).map_or(JobReport::None, |runs| {
            let progress = JobProgress {
                reclaimable: status.reclaimable_pods.clone(),
                stages,
                size,
                reservation,
                dependencies,
                ..JobProgress::default()
            };
            JobReport::Present { runs, constraints, stopped: false, ended: None, progress }
        });
        let remote_usage =
            self.live_workers.values().find_map(|worker| worker.workload_usage.get(&meta.key)).cloned();
        let slice = self.roles.remove(&meta.key).unwrap_or_default();
        if slice.ending().is_some() {
            return;
        }
        let (key, reports) = (meta.key.clone(), Reports { remote_usage, slice, ..Reports::of(job) });
        let entry = Entry { record: WorkloadRecord::new(workload), reports, position };
        if self.inventory.workloads.insert(key.clone(), entry).is_some() {
            let problem = format!("{key} is the name of a Workload, and of a Job's: rename one of them");
            self.problems.errors.push(problem);
        }
    }
}
