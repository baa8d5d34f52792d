//! One life cycle for every kind of job: make its Workload, start it, stop it, and report how it ends.

mod additions;
mod catalog;
mod description;
mod fields;
mod job;
mod json;
mod kind;
pub mod kinds;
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

use jiff::{SignedDuration, Timestamp};
use roadstead_api::config::{Configuration, CustomLabel, SourceKind};
use roadstead_api::keys;
use roadstead_engine::Runs;
use roadstead_model::cluster::{
    Access, Change, Failure, Key, Kind, ObjectRef, Owner, Source, WorkQueue, Write, Writer,
};
use roadstead_model::messages::Reason;

pub use self::catalog::{Catalog, WatchDiff, check_name};
pub use self::job::{Job, is_marked};
pub use self::kind::KindRef;
use self::pod_group::{PodGroup, PodGroupState};
use self::priority::Priorities;
use self::reconciler::JobReconciler;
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
use crate::workloads::{JobReport, Scheduler, Workload, after};

/// The pods of a group come one by one, and are not told at once that others are missing.
const TIME_TO_GATHER: SignedDuration = SignedDuration::from_secs(2);
/// Kueue's importer labels a pod and then makes its Workload, and the two watches may show that in either order.
const TIME_TO_SEE_POD: SignedDuration = SignedDuration::from_secs(10);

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
        if new.as_ref().is_none_or(|job| !job.suspended) {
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
        let Some(parent) = job.meta.controller.as_ref().filter(|_| !job.is_pod()) else { return false };
        let kind = self.catalog.kinds().map(|kind| kind.kind()).find(|kind| parent.is_a(*kind));
        kind.filter(|kind| ![Kind::POD, Kind::JOB].contains(kind)).is_some_and(|kind| {
            let known = self.store.get(&job.meta.key.sibling(&parent.name).of(kind));
            known.map_or_else(|| !self.is_listed(parent), |known| known.meta.uid == parent.uid)
        })
    }

    fn reconciler<'a>(&'a self, job: &'a Job, scheduler: &'a Scheduler) -> JobReconciler<'a> {
        let standing = job.member.as_ref().and_then(|_| self.groups.get(&job.workload)?.membership(job));
        JobReconciler {
            job,
            named: scheduler.workload(&job.workload),
            membership: standing,
            is_void: scheduler.is_over_quota(&job.workload),
            jobs: self,
            cache: scheduler.cache(),
        }
    }

    fn group<'a>(&'a self, key: &Key, scheduler: &'a Scheduler) -> Option<PodGroup<'a>> {
        let known = self.catalog.listed().any(|kind| kind == Kind::POD);
        PodGroup::of(self.store.referring_to(key), scheduler.workload(key), self, scheduler.cache())
            .filter(|_| known)
    }

    /// The admitted Workload under which a job may run now.
    pub fn admitted_workload<'a>(&'a self, job: &'a Job, scheduler: &'a Scheduler) -> Option<&'a Workload> {
        self.reconciler(job, scheduler)
            .admitted_workload()
            .filter(|_| job.ended.is_none() && !job.meta.deleting)
    }

    /// How a Workload's job is doing.
    pub fn report(
        &self,
        workload: &Workload,
        scheduler: &Scheduler,
        writer: &Writer,
        now: Timestamp,
    ) -> JobReport {
        let meta = &workload.meta;
        if let Some(controller) = &meta.controller {
            return match self.owners(workload).find(|job| job.member.is_none()) {
                Some(job) => self.reconciler(job, scheduler).state(writer.is_busy(&job.object()), now),
                None if self.referring_to(&meta.key).next().is_none()
                    && pod_expected_until(workload).is_some_and(|end| now < end) =>
                {
                    JobReport::Foreign
                }
                None if self.is_external(controller) => JobReport::Foreign,
                None if self.is_listed(controller) || self.catalog.is_undefined(controller) => {
                    JobReport::Gone
                }
                None => JobReport::Foreign,
            };
        }
        match self.groups.get(&meta.key).and_then(|roll| Some((roll, self.group(&meta.key, scheduler)?))) {
            Some((roll, group)) if group.is_peopled() => group.state(roll, writer, now),
            None if meta.annotation_is_true(keys::IS_GROUP) => JobReport::Foreign,
            // Deleting a job with --cascade=orphan takes the owner reference away, and leaves the label.
            _ if meta.label(keys::JOB_UID).is_some() => JobReport::Gone,
            _ => JobReport::None,
        }
    }
}

/// What is done about them.
impl Jobs {
    /// Takes the roll of a touched Workload's group, and tells its jobs if they cannot be queued.
    pub fn review(
        &mut self,
        key: &Key,
        scheduler: &Scheduler,
        writer: &mut Writer,
        now: Timestamp,
        work_queue: &mut WorkQueue,
    ) {
        self.priorities.review(key, scheduler);
        work_queue.extend(self.find_by_owner(key, scheduler));
        let (earlier, mut complaints) = (self.groups.remove(key), std::mem::take(&mut self.warnings));
        let unclaimed = scheduler.workload(key).filter(|_| self.referring_to(key).next().is_none());
        let mut alarms = Vec::from_iter(unclaimed.and_then(pod_expected_until));
        for job in self.referring_to(key).filter(|job| job.member.is_none()) {
            alarms.extend(job.lingers_until);
            complaints.tell(job, self.reconciler(job, scheduler).complaint(), writer);
        }
        alarms.extend(
            self.referring_to(key).next().and_then(|job| self.reconciler(job, scheduler).remark_due_at()),
        );
        if let Some(group) = self.group(key, scheduler) {
            let roll = group.evaluate(earlier, now);
            alarms.extend(group.wake_at(&roll, now));
            for (pod, complaint) in group.complaints(&roll) {
                match Timestamp::from(pod.meta.created).checked_add(TIME_TO_GATHER) {
                    Ok(due) if now < due && complaint.is_some() => alarms.push(due),
                    _ => complaints.tell(pod, complaint, writer),
                }
            }
            self.groups.insert(key.clone(), roll);
        }
        self.warnings = complaints;
        if let Some(at) = alarms.into_iter().filter(|at| now < *at).min() {
            work_queue.requeue_at(key.of(Kind::WORKLOAD), at);
        }
    }

    /// Has a job go by the Workload that it owns, whatever that is named, if Kueue has admitted the job under it or
    /// another controller has made it. Returns the Workload that the job named before.
    fn find_by_owner(&mut self, key: &Key, scheduler: &Scheduler) -> Option<ObjectRef> {
        let Some(workload @ Workload { meta, status, .. }) = scheduler.workload(key) else {
            self.ahead_of_job.retain(|_, workload| workload != key);
            return None;
        };
        let owner = meta.controller.as_ref()?;
        self.ahead_of_job.remove(&owner.uid);
        let is_external = self.is_external(owner) && !status.is_finished();
        let kind = self.catalog.listed().find(|kind| owner.is_a(*kind));
        let Some(job) = kind.and_then(|kind| self.store.get(&key.sibling(&owner.name).of(kind))) else {
            let is_expected = is_external && scheduler.cache().fleet_for(workload).is_some();
            self.ahead_of_job.extend(is_expected.then(|| (owner.uid.clone(), key.clone())));
            return None;
        };
        let has_none = || scheduler.workload(&job.workload).is_none_or(|it| it.status.is_finished());
        let runs = job.inherited || job.is_pod() && !job.suspended && job.member.is_none();
        let keeps_it = is_external || runs && status.reservation().is_some();
        (keeps_it && job.meta.uid == owner.uid && !job.prebuilt && has_none()).then_some(())?;
        let (object, named) = (job.object(), job.workload.of(Kind::WORKLOAD));
        self.store.reassign(&object, key.clone());
        Some(named)
    }

    /// The writes that a job needs, from the most urgent.
    pub fn job_writes<'a>(
        &'a self,
        job: &'a Job,
        scheduler: &'a Scheduler,
        remote: Remote<'a>,
        now: Timestamp,
    ) -> impl Iterator<Item = Write> + 'a {
        let is_reviewed = job.member.is_none() || self.groups.contains_key(&job.workload);
        let hold = scheduler.engine().hold(&job.workload.0);
        let preempts_here = hold.is_some_and(|it| it.place.cluster.is_none());
        let pair = is_reviewed.then(|| self.reconciler(job, scheduler));
        pair.into_iter().flat_map(move |pair| pair.job_writes(remote, preempts_here, now))
    }

    /// The next write that makes a Workload, or keeps it in step with its job.
    pub fn workload_write(&self, key: &Key, scheduler: &Scheduler, writer: &Writer) -> Option<Write> {
        let for_group = || {
            self.group(key, scheduler)
                .zip(self.groups.get(key))
                .and_then(|(it, roll)| it.workload_write(roll))
        };
        let mut settled =
            self.referring_to(key).filter(|job| job.member.is_none() && !writer.is_busy(&job.object()));
        let for_job = settled.find_map(|job| self.reconciler(job, scheduler).workload_write());
        for_job.or_else(for_group).or_else(|| self.priorities.catch_up(scheduler.workload(key)?))
    }

    /// The next write to a JobKind.
    pub fn job_kind_write(&self, key: &Key, now: Timestamp) -> Option<Write> {
        self.catalog.job_kind_write(key, |kind| self.store.of_kind(kind).any(|job| job.ended.is_none()), now)
    }
}

/// Until when the pod that owns a new Workload is not taken for gone, though it has not been seen.
fn pod_expected_until(Workload { meta, .. }: &Workload) -> Option<Timestamp> {
    let is_of_pod = meta.controller.as_ref().is_some_and(|owner| owner.is_a(Kind::POD));
    (is_of_pod && !meta.deleting && meta.label(keys::ORIGIN).is_none())
        .then(|| after(meta.created, TIME_TO_SEE_POD))
}
