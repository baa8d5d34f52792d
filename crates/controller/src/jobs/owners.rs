//! Reconciling what a Workload is made for: one job, or a group of pods.
//!
//! Everything here goes by the Workload's key, and not by the job's. So a job with several Workloads needs only a
//! [`WorkloadOwner`] for each of them.

use std::iter::once_with;

use jiff::{SignedDuration, Timestamp};
use roadstead_api::keys;
use roadstead_model::cluster::{Key, Kind, WorkQueue, Write, Writer};
use roadstead_model::messages::Reason;

use super::pod_group::{PodGroup, PodGroupState};
use super::reconciler::JobReconciler;
use super::{Job, Jobs, Remote};
use crate::workloads::{JobReport, Scheduler, Workload, after};

/// The pods of a group are created one by one, so a pod is not told at once that others are missing.
const TIME_TO_GATHER: SignedDuration = SignedDuration::from_secs(2);
/// Kueue's importer labels a pod and then makes its Workload, and the two watches may show that in either order.
const TIME_TO_SEE_POD: SignedDuration = SignedDuration::from_secs(10);

/// What owns a Workload, or would own it.
trait WorkloadOwner {
    /// Describes the owner for the scheduler. Returns `None` if the Workload is not this owner's.
    fn report(&self, writer: &Writer, now: Timestamp) -> Option<JobReport>;

    /// Returns the next write that creates the Workload, or keeps its spec and its owners up to date.
    fn workload_write(&self, writer: &Writer) -> Option<Write>;

    /// Returns the jobs whose warnings are to be set or cleared now, and the times at which to look again.
    fn review(&self, now: Timestamp) -> (Vec<Warning<'_>>, Vec<Timestamp>);
}

/// A job, and what keeps it from having a Workload or from starting, if anything does.
type Warning<'a> = (&'a Job, Option<Reason>);

impl WorkloadOwner for JobReconciler<'_> {
    fn report(&self, writer: &Writer, now: Timestamp) -> Option<JobReport> {
        self.owned()
            .filter(|_| !self.job.meta.deleting)
            .map(|_| self.state(writer.is_busy(&self.job.object()), now))
    }

    fn workload_write(&self, writer: &Writer) -> Option<Write> {
        (!writer.is_busy(&self.job.object())).then(|| self.sync_workload())?
    }

    fn review(&self, _now: Timestamp) -> (Vec<Warning<'_>>, Vec<Timestamp>) {
        (vec![(self.job, self.complaint())], Vec::from_iter(self.job.lingers_until))
    }
}

impl WorkloadOwner for (PodGroup<'_>, &PodGroupState) {
    fn report(&self, writer: &Writer, now: Timestamp) -> Option<JobReport> {
        let (group, state) = self;
        group.is_peopled().then(|| group.state(state, writer, now))
    }

    fn workload_write(&self, _writer: &Writer) -> Option<Write> {
        let (group, state) = self;
        group.workload_write(state)
    }

    fn review(&self, now: Timestamp) -> (Vec<Warning<'_>>, Vec<Timestamp>) {
        let (group, state) = self;
        let due_at = |pod: &Job| after(pod.meta.created, TIME_TO_GATHER);
        let is_early = |(pod, warning): &Warning| warning.is_some() && now < due_at(pod);
        let (early, due): (Vec<_>, _) = group.complaints(state).into_iter().partition(is_early);
        (due, early.iter().map(|(pod, _)| due_at(pod)).chain(group.wake_at(state, now)).collect())
    }
}

impl Jobs {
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
        PodGroup::of(self.store.referring_to(key), scheduler.workload(key), self, scheduler.cache())
            .filter(|_| self.watches_pods())
    }

    fn watches_pods(&self) -> bool {
        self.catalog.listed().any(|kind| kind == Kind::POD)
    }

    fn single_jobs<'a>(
        &'a self,
        key: &Key,
        scheduler: &'a Scheduler,
    ) -> impl Iterator<Item = Box<dyn WorkloadOwner + 'a>> {
        let jobs = self.referring_to(key).filter(|job| !job.shares_workload());
        jobs.map(|job| Box::new(self.reconciler(job, scheduler)) as _)
    }

    /// Returns each job or group that refers to a Workload. There are several only by a user's mistake.
    fn workload_owners<'a>(
        &'a self,
        key: &'a Key,
        scheduler: &'a Scheduler,
    ) -> impl Iterator<Item = Box<dyn WorkloadOwner + 'a>> {
        let group = once_with(|| {
            self.groups.get(key).and_then(|state| Some(Box::new((self.group(key, scheduler)?, state)) as _))
        });
        self.single_jobs(key, scheduler).chain(group.flatten())
    }

    /// Evaluates a Workload's pod group, if it has one, and warns the jobs that cannot be queued.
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
        let (earlier, mut warnings) = (self.groups.remove(key), std::mem::take(&mut self.warnings));
        let mut timers = Vec::from_iter(match self.referring_to(key).next() {
            Some(job) => self.reconciler(job, scheduler).remark_due_at(),
            None => scheduler.workload(key).and_then(pod_expected_until),
        });
        let group = self.group(key, scheduler);
        let state = group.as_ref().map(|group| group.evaluate(earlier, now));
        for owner in self
            .single_jobs(key, scheduler)
            .chain(group.zip(state.as_ref()).map(|group| Box::new(group) as _))
        {
            let (due, later) = owner.review(now);
            due.into_iter().for_each(|(job, warning)| warnings.tell(job, warning, writer));
            timers.extend(later);
        }
        self.groups.extend(state.map(|state| (key.clone(), state)));
        self.warnings = warnings;
        if let Some(at) = timers.into_iter().filter(|at| now < *at).min() {
            work_queue.requeue_at(key.of(Kind::WORKLOAD), at);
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
        let report =
            self.workload_owners(&workload.meta.key, scheduler).find_map(|owner| owner.report(writer, now));
        report.unwrap_or_else(|| self.report_without_owner(workload, now))
    }

    /// A job counts as gone only if its kind is known to have no such job.
    fn report_without_owner(&self, workload @ Workload { meta, .. }: &Workload, now: Timestamp) -> JobReport {
        let awaits_pod = || {
            self.referring_to(&meta.key).next().is_none()
                && pod_expected_until(workload).is_some_and(|end| now < end)
        };
        match &meta.controller {
            Some(owner) if awaits_pod() || self.is_external(owner) => JobReport::Foreign,
            Some(owner) if self.is_listed(owner) || self.catalog.is_undefined(owner) => JobReport::Gone,
            Some(_) => JobReport::Foreign,
            None if meta.annotation_is_true(keys::IS_GROUP)
                && !(self.groups.contains_key(&meta.key) && self.watches_pods()) =>
            {
                JobReport::Foreign
            }
            // Deleting a job with --cascade=orphan removes the owner reference, and leaves the label.
            None if meta.label(keys::JOB_UID).is_some() => JobReport::Gone,
            None => JobReport::None,
        }
    }

    /// Returns the next write that creates a Workload, or keeps it in step with its job.
    pub fn workload_write(&self, key: &Key, scheduler: &Scheduler, writer: &Writer) -> Option<Write> {
        let write = self.workload_owners(key, scheduler).find_map(|owner| owner.workload_write(writer));
        write.or_else(|| self.priorities.catch_up(scheduler.workload(key)?))
    }

    /// The writes that a job needs, from the most urgent.
    pub fn job_writes<'a>(
        &'a self,
        job: &'a Job,
        scheduler: &'a Scheduler,
        remote: Remote<'a>,
        now: Timestamp,
    ) -> impl Iterator<Item = Write> + 'a {
        let is_reviewed = !job.shares_workload() || self.groups.contains_key(&job.workload);
        let hold = scheduler.engine().hold(&job.workload.0);
        let preempts_here = hold.is_some_and(|it| it.place.cluster.is_none());
        let pair = is_reviewed.then(|| self.reconciler(job, scheduler));
        pair.into_iter().flat_map(move |pair| pair.job_writes(remote, preempts_here, now))
    }

    /// The admitted Workload under which a job may run now.
    pub fn admitted_workload<'a>(&'a self, job: &'a Job, scheduler: &'a Scheduler) -> Option<&'a Workload> {
        self.reconciler(job, scheduler)
            .admitted_workload()
            .filter(|_| job.ended.is_none() && !job.meta.deleting)
    }
}

/// Until when the pod that owns a new Workload is not taken for gone, though it has not been seen.
fn pod_expected_until(Workload { meta, .. }: &Workload) -> Option<Timestamp> {
    let is_of_pod = meta.controller.as_ref().is_some_and(|owner| owner.is_a(Kind::POD));
    (is_of_pod && !meta.deleting && meta.label(keys::ORIGIN).is_none())
        .then(|| after(meta.created, TIME_TO_SEE_POD))
}
