//! One life cycle for every kind of job: make its Workload, start it, stop it, and report how it ends.

mod additions;
mod catalog;
mod description;
mod fields;
mod job;
mod json;
mod kind;
pub mod kinds;
mod owners;
mod pairing;
mod pod_group;
mod pod_sets;
mod priority;
mod reconciler;
mod remote_copy;
mod scope;
mod start_checks;
mod stateful_sets;
mod store;
mod templates;
mod topology;
mod unknown_fields;
pub mod versions;
mod warnings;
pub mod webhook;
mod workload;

use std::collections::HashMap;

use jiff::Timestamp;
use roadstead_api::config::{Configuration, CustomLabel, SourceKind};
use roadstead_api::keys;
use roadstead_engine::Runs;
use roadstead_model::cluster::{
    Access, Change, Failure, Key, Kind, ObjectRef, Owner, Source, WorkQueue, Write,
};
use roadstead_model::messages::Reason;

pub use self::catalog::{Catalog, WatchDiff, check_name};
pub use self::job::{Job, is_marked};
pub use self::kind::KindRef;
use self::pod_group::PodGroupState;
use self::priority::Priorities;
pub use self::reconciler::Remote;
pub use self::scope::{
    DEPLOYMENTS, PARENTS, STATEFUL_SETS, Scope, exempt_namespaces, outside_exempt_namespaces,
};
use self::start_checks::StartChecks;
use self::stateful_sets::StatefulSets;
pub use self::stateful_sets::group_name;
pub use self::store::JobStore;
pub use self::templates::as_admitted;
use self::unknown_fields::UnknownFields;
use self::warnings::Warnings;
use crate::workloads::{Scheduler, Workload};

pub struct Jobs {
    pub catalog: Catalog,
    pub priorities: Priorities,
    store: JobStore,
    /// For each pod group, by the key of its Workload.
    groups: HashMap<Key, PodGroupState>,
    stateful_sets: StatefulSets,
    start_checks: StartChecks,
    unknown_fields: UnknownFields,
    /// The Workloads in fleet queues that another controller has made, by the UID of their job, until that is seen.
    ahead_of_job: HashMap<String, Key>,
    labels_to_copy: Vec<String>,
    annotations_to_copy: Vec<String>,
    warnings: Warnings,
}

/// What is watched, and what changes in it.
impl Jobs {
    pub fn new(config: &Configuration) -> Self {
        let for_metrics = || config.metrics.custom_labels.of(SourceKind::Workload);
        Self {
            catalog: Catalog::new(config),
            priorities: Priorities::default(),
            store: JobStore::default(),
            groups: HashMap::new(),
            stateful_sets: StatefulSets::default(),
            start_checks: StartChecks::default(),
            unknown_fields: UnknownFields::default(),
            ahead_of_job: HashMap::new(),
            labels_to_copy: (config.integrations.label_keys_to_copy.iter().map(String::as_str))
                .chain(for_metrics().filter_map(CustomLabel::label_key))
                .map(String::from)
                .collect(),
            annotations_to_copy: for_metrics().filter_map(|it| it.source_annotation_key.clone()).collect(),
            warnings: Warnings::default(),
        }
    }

    /// Those of the jobs themselves come and go with `refresh_kinds`.
    pub fn sources(config: &Configuration) -> impl Iterator<Item = Source> + use<> {
        let priorities = Priorities::KINDS.map(Source::all).into_iter();
        priorities.chain(Catalog::sources()).chain([StatefulSets::source(config)])
    }

    pub fn watches(&self, kind: Kind) -> bool {
        self.catalog.watched(kind).is_some()
            || Priorities::KINDS.contains(&kind)
            || Catalog::KINDS.contains(&kind)
            || kind == Kind::STATEFUL_SET
    }

    pub fn observe(&mut self, kind: Kind, change: Change, work_queue: &mut WorkQueue) -> Result<(), String> {
        if kind == Kind::STATEFUL_SET {
            return self.stateful_sets.observe(change, work_queue);
        } else if Catalog::KINDS.contains(&kind) {
            self.unknown_fields.retry(change.key(), work_queue);
            return self.catalog.observe(kind, change, work_queue);
        }
        let Some(job_kind) = self.catalog.watched(kind) else {
            work_queue.extend(self.warnings.jobs());
            return self.priorities.observe(kind, change, work_queue);
        };
        let object = change.key().of(kind);
        let new = change.into_object().map(|object| Job::read(job_kind, object)).transpose()?.flatten();
        let new = new.filter(|job| !job.kind.is_external() || job.runs == Runs::OnWorkers);
        work_queue.extend(
            new.iter()
                .flat_map(|job| self.ahead_of_job.remove(&job.meta.uid))
                .map(|it| it.of(Kind::WORKLOAD)),
        );
        work_queue.extend(self.catalog.leaving(kind).map(|declaration| declaration.of(Kind::JOB_KIND)));
        self.put(object, new, work_queue);
        Ok(())
    }

    fn put(&mut self, object: ObjectRef, new: Option<Job>, work_queue: &mut WorkQueue) {
        if new.is_none() {
            self.warnings.forget(&object);
            self.unknown_fields.forget(&object);
        }
        if new.as_ref().is_none_or(|job| !job.is_suspended()) {
            self.start_checks.forget(&object);
        }
        work_queue.extend(new.as_ref().map(Job::object));
        work_queue.extend(self.store.put(object, new).map(|old| old.workload.of(Kind::WORKLOAD)));
    }

    /// Forgets the jobs of kinds that are no longer watched, or that have to be read again.
    pub fn refresh_kinds(&mut self, work_queue: &mut WorkQueue) -> WatchDiff {
        let diff = self.catalog.refresh();
        for kind in &diff.dropped {
            let jobs: Vec<_> = self.store.of_kind(*kind).map(Job::object).collect();
            for job in jobs {
                self.put(job, None, work_queue);
            }
        }
        diff
    }

    /// Hears whether a kind can be listed. Only then can a Workload be known to have lost its job.
    pub fn set_access(
        &mut self,
        kind: Kind,
        access: &Access,
        scheduler: &Scheduler,
        work_queue: &mut WorkQueue,
    ) {
        if self.catalog.set_access(kind, access, work_queue) {
            let is_of_kind = |Workload { meta, .. }: &&Workload| {
                meta.controller.iter().chain(meta.co_owners.values()).any(|owner| owner.is_a(kind))
            };
            work_queue
                .extend(scheduler.workloads().filter(is_of_kind).map(|it| it.meta.key.of(Kind::WORKLOAD)));
            work_queue.extend(self.store.of_kind(kind).map(|job| job.workload.of(Kind::WORKLOAD)));
        }
    }

    /// A job whose write may yet land is not taken to be held.
    pub fn write_failed(&mut self, failure: &Failure, scheduler: &Scheduler) {
        self.store.set_doubt(&failure.object, failure.in_doubt);
        let Some(job) = self.store.get(&failure.object) else { return };
        if let Some(fields) = failure.error.unknown_fields() {
            self.unknown_fields.record(job, fields);
        } else if (failure.commits_quota || failure.is_dry_run)
            && failure.is_persistent()
            && !failure.in_doubt
        {
            self.start_checks.failed(job, &failure.error, scheduler.workload(&job.workload));
        }
    }

    pub fn dry_run_passed(&mut self, job: &ObjectRef) {
        if let Some(job) = self.store.get(job) {
            self.start_checks.passed(job);
        }
    }
}

/// Who is who.
impl Jobs {
    pub fn get(&self, job: &ObjectRef) -> Option<&Job> {
        self.store.get(job).filter(|job| !self.is_child(job))
    }

    /// The jobs that name a Workload, whether or not they own it.
    pub fn referring_to(&self, workload: &Key) -> impl Iterator<Item = &Job> {
        self.store.referring_to(workload).filter(|job| !self.is_child(job))
    }

    /// The job that owns a Workload, or the pods that do.
    pub fn owners<'a>(&'a self, workload: &'a Workload) -> impl Iterator<Item = &'a Job> {
        self.referring_to(&workload.meta.key).filter(|job| job.owns(workload) && !job.meta.deleting)
    }

    /// Why a job cannot have a Workload or start under it, if that has another cause than quota.
    pub fn warning(&self, job: &Job) -> Option<&Reason> {
        self.warnings.of(job)
    }

    /// The jobs that have such a cause.
    pub fn with_warnings(&self) -> impl Iterator<Item = &Job> {
        self.warnings.jobs().filter_map(|job| self.get(&job))
    }

    /// The jobs of this name, of whatever kind.
    pub fn named(&self, key: &Key) -> impl Iterator<Item = &Job> {
        self.catalog.listed().filter_map(move |kind| self.get(&key.of(kind)))
    }

    /// See `Job::may_run_twice`. The Workload answers for a job that has been deleted.
    pub fn may_run_twice(&self, workload: &Workload) -> bool {
        let at_creation = workload.meta.annotation(keys::ON_WORKER_LOST) == Some(keys::RERUN);
        self.owners(workload).next().map_or(at_creation, Job::may_run_twice)
    }

    /// Why a Workload's job cannot be seen now, if it cannot.
    pub fn why_unseen(&self, Workload { meta, .. }: &Workload) -> Option<Reason> {
        self.catalog.why_unlisted(meta.controller.as_ref().or(meta.co_owners.values().next())?)
    }

    fn is_external(&self, owner: &Owner) -> bool {
        self.catalog.external().any(|kind| owner.is_a(kind.kind()))
    }

    fn is_listed(&self, owner: &Owner) -> bool {
        self.catalog.listed().any(|kind| owner.is_a(kind))
    }

    /// Its parent's Workload counts its pods. Our webhook takes the label from a child; Kueue's did not.
    fn is_child(&self, job: &Job) -> bool {
        let Some(parent) = job.meta.controller.as_ref().filter(|_| !job.kind.may_have_controller()) else {
            return false;
        };
        let kind = self.catalog.kinds().map(|kind| kind.kind()).find(|kind| parent.is_a(*kind));
        kind.filter(|kind| ![Kind::POD, Kind::JOB].contains(kind)).is_some_and(|kind| {
            let known = self.store.get(&job.meta.key.sibling(&parent.name).of(kind));
            known.map_or_else(|| !self.is_listed(parent), |known| known.meta.uid == parent.uid)
        })
    }

    /// The next write to a JobKind.
    pub fn job_kind_write(&self, key: &Key, now: Timestamp) -> Option<Write> {
        self.catalog.job_kind_write(key, |kind| self.store.of_kind(kind).any(|job| job.ended.is_none()), now)
    }
}
