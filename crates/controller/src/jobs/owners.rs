//! Pairs a Workload with its owner, which is one job or a group of pods, and reconciles that owner. A job refers to the
//! Workload whose name follows from the job, unless a Workload of another name has the job as its owner.
//!
//! Everything here goes by the Workload's key, and not by the job's. So a job with several Workloads needs only a
//! [`WorkloadOwner`] for each of them.

use std::collections::HashSet;
use std::iter::once_with;

use jiff::{SignedDuration, Timestamp};
use roadstead_api::keys;
use roadstead_model::cluster::{Key, Kind, Meta, ObjectRef, WorkQueue, Write, Writer};

use super::pod_group::{EvaluatedGroup, Growth, PodGroup};
use super::reconciler::JobReconciler;
use super::warnings::Warnings;
use super::{Job, Jobs, RemoteJob, hold, is_from_manager};
use crate::workloads::slices::{SliceRole, is_superseded, roles_among};
use crate::workloads::{JobReport, Scheduler, Workload, after, is_for_pod_group};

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
        self.reconcile_dependent(key, scheduler, now, work_queue);
        let earlier_state = self.groups.remove(key);
        let mut warnings = std::mem::take(&mut self.warnings);
        let mut timers = Vec::from_iter(match self.referring_to(key).next() {
            Some(job) => self.reconciler(job, scheduler).status_annotation_due_at(),
            None => scheduler.workload(key).and_then(pod_expected_until),
        });
        let group = PodGroup::of(key, self, scheduler);
        let state = group.as_ref().map(|group| group.evaluate(earlier_state, now));
        work_queue.extend(group.as_ref().and_then(PodGroup::growth_key).map(|key| key.of(Kind::WORKLOAD)));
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
        let mut report = report.unwrap_or_else(|| self.report_without_owner(workload, now));
        if let JobReport::Present { progress, .. } = &mut report
            && !is_from_manager(&workload.meta)
        {
            let job = self.referring_to(&workload.meta.key).next();
            progress.reservation = job.and_then(Job::reservation);
            progress.dependencies = self.dependents.report(&workload.meta.key);
        }
        report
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
            None if is_for_pod_group(meta) && !is_known_group() => JobReport::Unmanaged,
            // Deleting a job with --cascade=orphan removes the owner reference, and leaves the label.
            None if meta.label(keys::JOB_UID).is_some() => JobReport::Deleted,
            None => JobReport::None,
        }
    }

    /// Returns the next write that creates a Workload, or updates it to match its job and its priority class.
    pub fn workload_write(&self, key: &Key, scheduler: &Scheduler, writer: &Writer) -> Option<Write> {
        let write = self.workload_owners(key, scheduler).find_map(|owner| owner.workload_write(writer));
        write.or_else(|| {
            let workload = scheduler.workload(key)?;
            let hold = self.owners(workload).next().and_then(|job| hold::sync(&job.meta, workload));
            hold.or_else(|| self.priorities.workload_write(workload))
        })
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
        let deferred = scheduler.engine().deferred_admission(&job.workload.0);
        let preempts_here = deferred.is_some_and(|deferred| deferred.placement.cluster.is_none());
        let reconciler = is_evaluated.then(|| self.reconciler(job, scheduler));
        let writes = reconciler
            .into_iter()
            .flat_map(move |reconciler| reconciler.job_writes(remote, preempts_here, now));
        writes.chain(once_with(|| self.dependents.finalizer_write(job)).flatten())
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
            shrink: scheduler.shrink(&job.workload),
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
        let growth = once_with(|| Some(Box::new(Growth::of(key, self, scheduler)?) as Boxed));
        let replacement = once_with(|| Some(Box::new(self.replacement(key, scheduler)?) as Boxed));
        self.single_jobs(key, scheduler)
            .chain(group.flatten())
            .chain(replacement.flatten())
            .chain(growth.flatten())
    }

    /// Returns the job that has the kind and name of an object's controller.
    pub(super) fn controller_of(&self, meta: &Meta) -> Option<&Job> {
        let owner = meta.controller.as_ref()?;
        let mut kinds = self.catalog.kinds().chain(self.catalog.external()).map(|kind| kind.kind());
        self.store.get(&meta.key.sibling(&owner.name).of(kinds.find(|kind| owner.is_a(*kind))?))
    }

    /// Pairs a Workload of any name with the job that owns it, if Kueue has admitted the job under that Workload or
    /// another controller has created the Workload. Returns the Workload that the job referred to before.
    fn pair_by_owner_reference(&mut self, key: &Key, scheduler: &Scheduler) -> Option<ObjectRef> {
        let Some(workload @ Workload { meta, status, .. }) = scheduler.workload(key) else {
            self.awaiting_job.retain(|_, workload| workload != key);
            return None;
        };
        let owner = meta.controller.as_ref()?;
        self.awaiting_job.remove(&owner.uid);
        let is_external = self.catalog.is_external(owner) && !status.is_finished();
        let Some(job) = self.controller_of(&workload.meta).filter(|_| self.catalog.is_listed(owner)) else {
            if is_external && scheduler.cache().fleet_of_workload(workload).is_some() {
                self.awaiting_job.insert(owner.uid.clone(), key.clone());
            }
            return None;
        };
        let has_workload = || scheduler.workload(&job.workload).is_some_and(|own| !own.status.is_finished());
        // A job that cannot be suspended again does not show which controller has started it.
        let may_be_inherited = job.is_inherited()
            || !job.kind.can_be_suspended_again() && !job.is_suspended() && !job.shares_workload();
        let is_usable = is_external || may_be_inherited && status.reservation().is_some();
        if !is_usable || job.meta.uid != owner.uid || job.is_prebuilt() || job.is_elastic || has_workload() {
            return None;
        }
        let previous = job.workload.of(Kind::WORKLOAD);
        self.store.reassign(&job.object(), key.clone());
        Some(previous)
    }

    /// Stores the jobs of `roadstead plan`, and pairs each with the Workload among `workloads` that it owns.
    pub fn load(&mut self, jobs: impl Iterator<Item = Job>, workloads: &[&Workload]) {
        self.catalog.assume_all_listed();
        let mut owned = Vec::new();
        for job in jobs {
            owned.extend(controller(&job.meta).map(|parent| (job.object(), parent)));
            self.store.put(job.object(), Some(job));
        }
        let roles = roles_among(workloads);
        let is_current =
            |it: &&&Workload| !is_superseded(it) && roles.get(&it.meta.key).is_none_or(SliceRole::is_current);
        for workload @ Workload { meta, .. } in workloads.iter().filter(is_current) {
            // A manifest may leave its UID out.
            if let Some((job, owner)) = self.controller_of(&workload.meta).zip(meta.controller.as_ref())
                && !job.is_prebuilt()
                && (job.meta.uid == owner.uid || job.meta.uid.is_empty() || owner.uid.is_empty())
            {
                self.store.reassign(&job.object(), meta.key.clone());
            }
        }
        let listed = HashSet::<_>::from_iter(workloads.iter().map(|workload| &workload.meta.key));
        let parents =
            HashSet::<_>::from_iter(workloads.iter().filter_map(|workload| controller(&workload.meta)));
        for (object, parent) in owned {
            let Some(job) = self.store.get(&object) else { continue };
            let (has_workload, is_covered) = (listed.contains(&job.workload), parents.contains(&parent));
            if has_workload && self.is_child(job) {
                // A job that has a Workload of its own is not counted by its parent's, and so is no child.
                let mut job = self.store.put(object.clone(), None);
                job.iter_mut().for_each(|job| job.meta.controller = None);
                self.store.put(object, job);
            } else if is_covered && !has_workload {
                // A parent's Workload counts its children's pods, whether or not the files have the parent itself.
                self.store.put(object, None);
            }
        }
    }
}

/// Returns how long to wait for the watch to show the pod that owns a new Workload, before the pod counts as deleted.
fn pod_expected_until(Workload { meta, .. }: &Workload) -> Option<Timestamp> {
    let is_of_pod = meta.controller.as_ref().is_some_and(|owner| owner.is_a(Kind::POD));
    (is_of_pod && !meta.deleting && !is_from_manager(meta)).then(|| after(meta.created, TIME_TO_SEE_POD))
}

/// Returns the kind and key of an object's controller.
fn controller(meta: &Meta) -> Option<(String, Key)> {
    meta.controller.as_ref().map(|owner| (owner.kind.clone(), meta.key.sibling(&owner.name)))
}
