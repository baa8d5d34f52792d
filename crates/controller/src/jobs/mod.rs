//! The job framework: for every kind of job, creates the Workload, starts and stops the job, and reports its end.
//!
//! Start with `reconciler`, the state machine of one job, and `pod_group`, for pods that share a Workload. `owners`
//! gives those two one interface, and `slices` uses it for an elastic job's larger Workload.
//! `kind` is the interface to a kind of job, and [`kinds`] has the built-in kinds.

mod catalog;
mod dependents;
mod description;
mod elastic;
mod hold;
mod job;
mod json;
mod kind;
pub mod kinds;
pub mod leader_worker_set;
mod owners;
mod pod_group;
mod pod_sets;
mod podset_info;
mod priority;
mod reconciler;
mod remote_copy;
mod scope;
mod slices;
mod start_checks;
mod stateful_sets;
mod store;
mod templates;
#[cfg(test)]
mod tests;
mod topology;
pub mod versions;
mod warnings;
pub mod webhook;
mod workload;

use std::collections::HashMap;

use roadstead_api::config::{Configuration, CustomLabel, SourceKind};
use roadstead_api::keys;
use roadstead_engine::Runs;
use roadstead_model::cluster::{
    Access, Change, Key, Kind, Meta, ObjectRef, Owner, Source, WorkQueue, WriteFailure,
};
use roadstead_model::messages::Reason;

pub use self::catalog::{Catalog, WatchDiff, validate_job_kind_name};
use self::dependents::{Dependents, Target};
pub use self::job::{Job, has_queue_labels, names_kind};
pub use self::kind::KindRef;
use self::leader_worker_set::LeaderWorkerSets;
use self::pod_group::PodGroupState;
pub use self::podset_info::admitted_template;
use self::priority::Priorities;
pub use self::reconciler::RemoteJob;
pub use self::scope::{
    DEPLOYMENTS, PARENTS, STATEFUL_SETS, Scope, exempt_namespaces, outside_exempt_namespaces,
};
use self::slices::ElasticJobs;
use self::start_checks::StartChecks;
use self::stateful_sets::StatefulSets;
pub use self::stateful_sets::stateful_set_group_name;
pub use self::store::JobStore;
use self::warnings::Warnings;
use crate::workloads::{Scheduler, Workload};

#[derive(Default)]
pub struct Jobs {
    pub catalog: Catalog,
    pub priorities: Priorities,
    store: JobStore,
    /// The state of each pod group, by the key of the group's Workload.
    groups: HashMap<Key, PodGroupState>,
    pub dependents: Dependents,
    elastic: ElasticJobs,
    stateful_sets: StatefulSets,
    pub leader_worker_sets: LeaderWorkerSets,
    start_checks: StartChecks,
    /// Workloads in fleet queues that another controller has created for a job not seen yet, by that job's UID.
    awaiting_job: HashMap<String, Key>,
    labels_to_copy: Vec<String>,
    annotations_to_copy: Vec<String>,
    warnings: Warnings,
}

/// Watches, and the results of writes.
impl Jobs {
    pub fn new(config: &Configuration) -> Self {
        let metric_labels = || config.metrics.custom_labels.of(SourceKind::Workload);
        let mut labels_to_copy = config.integrations.label_keys_to_copy.clone();
        labels_to_copy.extend(metric_labels().filter_map(CustomLabel::label_key).map(String::from));
        let annotations_to_copy = metric_labels().filter_map(|it| it.source_annotation_key.clone()).collect();
        Self { catalog: Catalog::new(config), labels_to_copy, annotations_to_copy, ..Self::default() }
    }

    /// Returns the permanent watches. [`Self::refresh_kinds`] starts and stops the watches of the jobs themselves.
    pub fn sources(config: &Configuration) -> impl Iterator<Item = Source> + use<> {
        let priorities = Priorities::KINDS.map(Source::all).into_iter();
        priorities.chain(Catalog::sources()).chain([StatefulSets::source(config)])
    }

    pub fn watches(&self, kind: Kind) -> bool {
        self.catalog.watched(kind).is_some()
            || Priorities::KINDS.contains(&kind)
            || Catalog::KINDS.contains(&kind)
            || [Kind::STATEFUL_SET, Kind::LEADER_WORKER_SET].contains(&kind)
    }

    pub fn observe(&mut self, kind: Kind, change: Change, work_queue: &mut WorkQueue) -> Result<(), String> {
        if kind == Kind::STATEFUL_SET {
            return self.stateful_sets.observe(change, work_queue);
        } else if kind == Kind::LEADER_WORKER_SET {
            let prefix = self.leader_worker_sets.observe(change)?;
            let replicas = prefix
                .iter()
                .flat_map(|prefix| self.groups.keys().filter(|key| key.0.starts_with(&*prefix.0)));
            work_queue.extend(replicas.map(|key| key.of(Kind::WORKLOAD)));
            return Ok(());
        } else if Catalog::KINDS.contains(&kind) {
            self.start_checks.retry_jobs_of_crd(change.key(), work_queue);
            return self.catalog.observe(kind, change, work_queue);
        }
        let Some(job_kind) = self.catalog.watched(kind) else {
            // A job with a warning may be waiting for this priority class.
            work_queue.extend(self.warnings.jobs());
            return self.priorities.observe(kind, change, work_queue);
        };
        let object = change.key().of(kind);
        let new = change.into_object().map(|object| Job::read(job_kind, object)).transpose()?.flatten();
        let new = new.filter(|job| !job.kind.is_external() || job.runs == Runs::OnWorkers);
        if let Some(workload) = new.as_ref().and_then(|job| self.awaiting_job.remove(&job.meta.uid)) {
            work_queue.enqueue(workload.of(Kind::WORKLOAD));
        }
        work_queue.extend(self.catalog.terminating_job_kind(kind).map(|key| key.of(Kind::JOB_KIND)));
        self.put(object, new, work_queue);
        Ok(())
    }

    fn put(&mut self, object: ObjectRef, new: Option<Job>, work_queue: &mut WorkQueue) {
        if new.is_none() {
            self.warnings.forget(&object);
            self.elastic.forget(&object);
        }
        self.start_checks.observe_job(&object, new.as_ref());
        new.iter().for_each(|job| self.dependents.observe_job(self.store.get(&object), job, work_queue));
        work_queue.extend(new.as_ref().map(Job::object));
        work_queue.extend(self.store.put(object, new).map(|old| old.workload.of(Kind::WORKLOAD)));
    }

    /// Keeps the outcome of a job that has been deleted, for the jobs that depend on it.
    pub fn remember(
        &mut self,
        job: &ObjectRef,
        scheduler: &Scheduler,
        now: jiff::Timestamp,
        work_queue: &mut WorkQueue,
    ) {
        if let Some(job) = self.get(job).filter(|job| !job.shares_workload()) {
            self.dependents.remember(Target::of(job, scheduler), now, work_queue);
        }
    }

    /// Returns the watches to start and stop, and forgets the jobs of each watch that stops.
    pub fn refresh_kinds(&mut self, work_queue: &mut WorkQueue) -> WatchDiff {
        let diff = self.catalog.refresh();
        for kind in &diff.dropped {
            for job in Vec::from_iter(self.store.of_kind(*kind).map(Job::object)) {
                self.put(job, None, work_queue);
            }
        }
        diff
    }

    /// Records whether a kind can be listed. Only a complete list proves that a Workload's job is deleted.
    pub fn set_access(
        &mut self,
        kind: Kind,
        access: &Access,
        scheduler: &Scheduler,
        work_queue: &mut WorkQueue,
    ) {
        if self.catalog.set_access(kind, access, work_queue) {
            let owned = scheduler.workloads().map(|workload| &workload.meta);
            let owned = owned.filter(|meta| owner_references(meta).any(|owner| owner.is_a(kind)));
            work_queue.extend(owned.map(|meta| meta.key.of(Kind::WORKLOAD)));
            work_queue.extend(self.store.of_kind(kind).map(|job| job.workload.of(Kind::WORKLOAD)));
        }
    }

    /// Records a failed write. While the write may still take effect, the job does not count as stopped.
    pub fn write_failed(&mut self, failure: &WriteFailure, scheduler: &Scheduler) {
        self.store.set_in_doubt(&failure.object, failure.in_doubt);
        if let Some(job) = self.store.get(&failure.object) {
            self.start_checks.write_failed(job, failure, scheduler.workload(&job.workload));
        }
    }

    pub fn dry_run_passed(&mut self, job: &ObjectRef) {
        if let Some(job) = self.store.get(job) {
            self.start_checks.dry_run_passed(job);
        }
    }
}

/// Lookups. None returns the child of another job.
impl Jobs {
    pub fn get(&self, job: &ObjectRef) -> Option<&Job> {
        self.store.get(job).filter(|job| !self.is_child(job))
    }

    pub fn all(&self) -> impl Iterator<Item = &Job> {
        self.store.all().filter(|job| !self.is_child(job))
    }

    /// Returns the jobs that refer to a Workload, whether or not they own it.
    pub fn referring_to(&self, workload: &Key) -> impl Iterator<Item = &Job> {
        self.store.referring_to(workload).filter(|job| !self.is_child(job))
    }

    /// Returns the job or the pods that own a Workload, and are not being deleted.
    pub fn owners<'a>(&'a self, workload: &'a Workload) -> impl Iterator<Item = &'a Job> {
        self.referring_to(&workload.meta.key).filter(|job| job.owns(workload) && !job.meta.deleting)
    }

    /// Returns why a job cannot have a Workload or cannot start, if the cause is not quota.
    pub fn warning(&self, job: &Job) -> Option<&Reason> {
        self.warnings.of(job)
    }

    pub fn with_warnings(&self) -> impl Iterator<Item = &Job> {
        self.warnings.jobs().filter_map(|job| self.get(&job))
    }

    /// Returns the jobs of any kind that have this namespace and name.
    pub fn with_name(&self, key: &Key) -> impl Iterator<Item = &Job> {
        self.catalog.listed().filter_map(move |kind| self.get(&key.of(kind)))
    }

    /// Returns [`Job::may_run_twice`] for a Workload's job. If the job is deleted, the Workload's annotation decides.
    pub fn may_run_twice(&self, workload: &Workload) -> bool {
        let at_creation = workload.meta.annotation(keys::ON_WORKER_LOST) == Some(keys::RERUN);
        self.owners(workload).next().map_or(at_creation, Job::may_run_twice)
    }

    /// Returns why the kind of a Workload's job cannot be listed now, if it cannot.
    pub fn unlisted_reason(&self, workload: &Workload) -> Option<Reason> {
        self.catalog.unlisted_reason(owner_references(&workload.meta).next()?)
    }

    /// True if a parent's Workload counts this job's pods. Roadstead's webhook removes the queue label from a child,
    /// but a child that was created under Kueue still has the label.
    fn is_child(&self, job: &Job) -> bool {
        let Some(owner) = job.meta.controller.as_ref().filter(|_| !job.kind.may_have_controller()) else {
            return false;
        };
        let kind = self.catalog.kinds().find(|kind| owner.is_a(kind.kind()));
        kind.filter(|kind| kind.may_have_children()).is_some_and(|kind| {
            let parent = self.store.get(&job.meta.key.sibling(&owner.name).of(kind.kind()));
            parent.map_or_else(|| !self.catalog.is_listed(owner), |parent| parent.meta.uid == owner.uid)
        })
    }
}

/// Returns an object's owners, the controller first.
fn owner_references(meta: &Meta) -> impl Iterator<Item = &Owner> {
    meta.controller.iter().chain(meta.co_owners.values())
}

/// True if a manager has created this object on a worker. The object is an offer, or the copy of a job.
pub fn is_from_manager(meta: &Meta) -> bool {
    meta.label(keys::ORIGIN).is_some()
}
