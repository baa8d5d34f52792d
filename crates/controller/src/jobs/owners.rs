//! Reconciles the owner of a Workload, which is one job or a group of pods.
//!
//! Everything here goes by the Workload's key, and not by the job's. So a job with several Workloads needs only a
//! [`WorkloadOwner`] for each of them.

use std::iter::once_with;

use jiff::{SignedDuration, Timestamp};
use roadstead_api::keys;
use roadstead_model::cluster::{Key, Kind, WorkQueue, Write, Writer};

use super::pod_group::{EvaluatedGroup, PodGroup};
use super::reconciler::JobReconciler;
use super::warnings::Warnings;
use super::{Job, Jobs, RemoteJob, is_from_manager};
use crate::workloads::{JobReport, Scheduler, Workload, after};

/// Kueue's importer labels a pod and then creates its Workload, and the two watches may show that in either order.
const TIME_TO_SEE_POD: SignedDuration = SignedDuration::from_secs(10);

/// What owns a Workload, or will own it once the Workload is created.
pub trait WorkloadOwner {
    /// Describes the owner for the scheduler. Returns `None` if the Workload is not this owner's.
    fn report(&self, writer: &Writer, now: Timestamp) -> Option<JobReport>;

    /// Returns the next write that creates the Workload, or keeps its spec and its owners up to date.
    fn workload_write(&self, writer: &Writer) -> Option<Write>;

    /// Sets or clears the warnings of the owner's jobs. Returns when to reconcile the Workload again.
    fn reconcile(&self, warnings: &mut Warnings, writer: &mut Writer, now: Timestamp) -> Option<Timestamp>;
}

type Boxed<'a> = Box<dyn WorkloadOwner + 'a>;

impl Jobs {
    /// Pairs a Workload with its job, evaluates its pod group, and warns the jobs that cannot be queued.
    pub fn reconcile(
        &mut self,
        key: &Key,
        scheduler: &Scheduler,
        writer: &mut Writer,
        now: Timestamp,
        work_queue: &mut WorkQueue,
    ) {
        self.priorities.reconcile(key, scheduler);
        work_queue.extend(self.pair_by_owner_reference(key, scheduler));
        let earlier_state = self.groups.remove(key);
        let mut warnings = std::mem::take(&mut self.warnings);
        let mut timers = Vec::from_iter(match self.referring_to(key).next() {
            Some(job) => self.reconciler(job, scheduler).status_annotation_due_at(),
            None => scheduler.workload(key).and_then(pod_expected_until),
        });
        let group = PodGroup::of(key, self, scheduler);
        let state = group.as_ref().map(|group| group.evaluate(earlier_state, now));
        let group = group.zip(state.as_ref()).map(|(group, state)| EvaluatedGroup { group, state });
        for owner in self.single_jobs(key, scheduler).chain(group.map(|group| Box::new(group) as Boxed)) {
            timers.extend(owner.reconcile(&mut warnings, writer, now));
        }
        self.groups.extend(state.map(|state| (key.clone(), state)));
        self.warnings = warnings;
        if let Some(time) = timers.into_iter().filter(|time| now < *time).min() {
            work_queue.requeue_at(key.of(Kind::WORKLOAD), time);
        }
    }

    /// Describes a Workload's job for the scheduler.
    pub fn report(
        &self,
        workload: &Workload,
        scheduler: &Scheduler,
        writer: &Writer,
        now: Timestamp,
    ) -> JobReport {
        let mut owners = self.workload_owners(&workload.meta.key, scheduler);
        let report = owners.find_map(|owner| owner.report(writer, now));
        report.unwrap_or_else(|| self.report_without_owner(workload, now))
    }

    /// Describes a Workload whose job is not in the store. The job counts as deleted only if its absence is proven.
    fn report_without_owner(&self, workload @ Workload { meta, .. }: &Workload, now: Timestamp) -> JobReport {
        let awaits_pod = || {
            self.referring_to(&meta.key).next().is_none()
                && pod_expected_until(workload).is_some_and(|end| now < end)
        };
        let is_known_group = || self.groups.contains_key(&meta.key) && self.catalog.has_listed(Kind::POD);
        match &meta.controller {
            Some(owner) if awaits_pod() || self.catalog.is_external(owner) => JobReport::Unmanaged,
            Some(owner) if self.catalog.is_listed(owner) || self.catalog.lacks_crd(owner) => {
                JobReport::Deleted
            }
            Some(_) => JobReport::Unmanaged,
            None if meta.annotation_is_true(keys::IS_GROUP) && !is_known_group() => JobReport::Unmanaged,
            // Deleting a job with --cascade=orphan removes the owner reference, and leaves the label.
            None if meta.label(keys::JOB_UID).is_some() => JobReport::Deleted,
            None => JobReport::None,
        }
    }

    /// Returns the next write that creates a Workload, or updates it to match its job and its priority class.
    pub fn workload_write(&self, key: &Key, scheduler: &Scheduler, writer: &Writer) -> Option<Write> {
        let write = self.workload_owners(key, scheduler).find_map(|owner| owner.workload_write(writer));
        write.or_else(|| self.priorities.workload_write(scheduler.workload(key)?))
    }

    /// Returns the writes that a job needs, the most urgent first. A pod has none until its group is evaluated.
    pub fn job_writes<'a>(
        &'a self,
        job: &'a Job,
        scheduler: &'a Scheduler,
        remote: RemoteJob<'a>,
        now: Timestamp,
    ) -> impl Iterator<Item = Write> + 'a {
        let is_evaluated = !job.shares_workload() || self.groups.contains_key(&job.workload);
        let nomination = scheduler.engine().deferred_admission(&job.workload.0);
        let preempts_here = nomination.is_some_and(|nomination| nomination.placement.cluster.is_none());
        let reconciler = is_evaluated.then(|| self.reconciler(job, scheduler));
        reconciler.into_iter().flat_map(move |reconciler| reconciler.job_writes(remote, preempts_here, now))
    }

    /// Returns the admitted Workload under which a job may run now.
    pub fn admitted_workload<'a>(&'a self, job: &'a Job, scheduler: &'a Scheduler) -> Option<&'a Workload> {
        let workload = self.reconciler(job, scheduler).admitted_workload();
        workload.filter(|_| job.ended.is_none() && !job.meta.deleting)
    }

    fn reconciler<'a>(&'a self, job: &'a Job, scheduler: &'a Scheduler) -> JobReconciler<'a> {
        let group = self.groups.get(&job.workload).filter(|_| job.shares_workload());
        JobReconciler {
            job,
            workload: scheduler.workload(&job.workload),
            membership: group.and_then(|group| group.membership(job)),
            is_over_quota: scheduler.is_over_quota(&job.workload),
            jobs: self,
            cache: scheduler.cache(),
        }
    }

    fn single_jobs<'a>(&'a self, key: &Key, scheduler: &'a Scheduler) -> impl Iterator<Item = Boxed<'a>> {
        let jobs = self.referring_to(key).filter(|job| !job.shares_workload());
        jobs.map(|job| Box::new(self.reconciler(job, scheduler)) as Boxed)
    }

    /// Returns each job or group that refers to a Workload. There are several only by a user's mistake.
    fn workload_owners<'a>(
        &'a self,
        key: &'a Key,
        scheduler: &'a Scheduler,
    ) -> impl Iterator<Item = Boxed<'a>> {
        let group = once_with(|| {
            let state = self.groups.get(key)?;
            Some(Box::new(EvaluatedGroup { group: PodGroup::of(key, self, scheduler)?, state }) as Boxed)
        });
        self.single_jobs(key, scheduler).chain(group.flatten())
    }
}

/// Returns how long to wait for the watch to show the pod that owns a new Workload, before the pod counts as deleted.
fn pod_expected_until(Workload { meta, .. }: &Workload) -> Option<Timestamp> {
    let is_of_pod = meta.controller.as_ref().is_some_and(|owner| owner.is_a(Kind::POD));
    (is_of_pod && !meta.deleting && !is_from_manager(meta)).then(|| after(meta.created, TIME_TO_SEE_POD))
}
