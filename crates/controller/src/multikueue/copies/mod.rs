//! Compares the offers and copies on one worker with the Workloads and jobs at home, and returns the next write.
//!
//! An offer is created once the worker is nominated. A copy is created only once `status.clusterName` is stored at home
//! and the offer is admitted. When the attempt is over, the copy is deleted first, and then the offer is withdrawn.
//! A stray is never deleted.

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::condition::ADMITTED;
use roadstead_api::kueue::{CheckState, CheckStatus};
use roadstead_model::cluster::{Key, Kind, Lane, Meta, ObjectRef, Write, Writer};

use super::MultiKueue;
use super::attempt::{CopyState, WritePolicy};
use super::identity::{AttemptId, Identity, is_addressed_to};
use super::strays::DeletedWorkloads;
use super::worker::View;
use crate::config_cache::ConfigCache;
use crate::jobs::{Job, STATEFUL_SETS};
use crate::reconcilers::ManagerView;
use crate::workloads::Workload;
use crate::workloads::slices::{admitted_pods, descends_from_kueue};

/// One worker's offers and copies, beside the home cluster's state.
pub struct Copies<'a, 'c> {
    pub identity: &'a Identity,
    pub cluster: &'c Key,
    /// The metadata of the worker's MultiKueueCluster.
    pub cluster_meta: Option<&'a Meta>,
    pub deleted: &'a DeletedWorkloads,
    pub worker: View<'a>,
    pub home: ManagerView<'a>,
}

impl MultiKueue {
    pub(super) fn copies<'a, 'c>(
        &'a self,
        cluster: &'c Key,
        worker: View<'a>,
        home: ManagerView<'a>,
    ) -> Copies<'a, 'c> {
        let (identity, deleted) = (&self.registry.identity, &self.deleted);
        let cluster_meta = self.registry.clusters.get(cluster).map(|stored| &stored.meta);
        Copies { identity, cluster, cluster_meta, deleted, worker, home }
    }
}

impl<'a> Copies<'a, '_> {
    /// Returns the next write to an offer or a copy, which `object` names by its name at home.
    pub fn next_write(
        &self,
        object: &ObjectRef,
        policy: WritePolicy,
        home_writer: &Writer,
        now: Timestamp,
    ) -> Option<Write> {
        let ManagerView { scheduler, jobs } = self.home;
        let resize = |workload| self.resize(workload).filter(|resize| resize.is_charge_known(home_writer));
        let may_create = policy == WritePolicy::Any;
        let write = match object.kind {
            Kind::WORKLOAD => match self.worker.offer(&object.key) {
                Some(offer) => {
                    match self.withdraw(offer, policy).or_else(|| self.update_offer(offer, policy)) {
                        Some(write) => write,
                        None => return resize(&object.key)?.slice_write(),
                    }
                }
                None => return self.create_offer(scheduler.workload(&object.key).filter(|_| may_create)?),
            },
            _ => match self.worker.copy(object) {
                Some(_) if policy == WritePolicy::KeepCopy => return None,
                Some(copy) if self.is_needed(copy, now) => resize(&copy.workload)?.copy_write()?,
                Some(copy) => delete_copy(copy)?,
                None => return self.create_copy(jobs.get(object).filter(|_| may_create)?),
            },
        };
        Some(write.addressed_to(self.worker.stored_as(object)))
    }

    /// Returns a dry run of the creation of an offer or a copy.
    pub fn dry_run(&self, object: &ObjectRef) -> Option<Write> {
        let ManagerView { scheduler, jobs } = self.home;
        let write = match jobs.get(object) {
            _ if self.worker.has(object) => return None,
            Some(job) => self.compose_copy(job, scheduler.workload(&job.workload)?, None),
            None if object.kind == Kind::WORKLOAD => self.compose_offer(scheduler.workload(&object.key)?),
            None => return None,
        };
        Some(write.dry_run())
    }

    fn create_offer(&self, workload: &Workload) -> Option<Write> {
        let is_due = is_offered_to(self.cluster.name(), workload)
            && !is_leaving(workload)
            && other_checks_ready(workload, self.home.scheduler.cache());
        is_due.then(|| self.compose_offer(workload))
    }

    fn create_copy(&self, job: &'a Job) -> Option<Write> {
        let workload = self.workload_placed_here(job)?;
        let offer = self.current_offer(workload).filter(|offer| offer.status.is_admitted())?;
        // If the job has had a copy in this attempt, someone deleted that copy, and it is not created again.
        let is_first = if job.shares_workload() {
            !has_run_once(job) && !exceeds_offer(job, offer)
        } else {
            offer.meta.controller.is_none()
                && !is_orphaned(&offer.meta)
                && offer.meta.annotation(keys::REPLACEMENT_FOR).is_none()
        };
        is_first.then(|| self.compose_copy(job, workload, Some(offer)))
    }

    /// Returns a job's Workload if the job may be copied here: only once `status.clusterName` names this worker.
    pub(super) fn workload_placed_here(&self, job: &'a Job) -> Option<&'a Workload> {
        let workload = self.home.jobs.admitted_workload(job, self.home.scheduler)?;
        (workload.status.placed_on() == Some(self.cluster.name()) && !job.has_other_gates).then_some(workload)
    }

    /// True if a copy has to stay: to run, to deliver its result, to keep its logs, or because it is a stray.
    fn is_needed(&self, copy: &Job, now: Timestamp) -> bool {
        let ManagerView { scheduler, jobs } = self.home;
        let is_for =
            |owner: &&Workload| self.is_current(&copy.meta, owner) || self.is_of_placement(&copy.meta, owner);
        let Some(workload) = scheduler.workload(&copy.workload).filter(is_for) else {
            return self.is_stray_copy(copy);
        };
        let job =
            jobs.get(&copy.object()).filter(|job| is_copy_of(copy, job, workload) && !job.meta.deleting);
        let job_may_exist = job.is_some() || jobs.unlisted_reason(workload).is_some();
        let may_keep_logs = copy.has_ended_without_pods() && job_may_exist && !workload.meta.deleting;
        if !self.is_current(&copy.meta, workload) {
            let asks_to_keep =
                |job: &Job| job.meta.annotation_is_true(keys::KEEP_COPY) && job.ended.is_some();
            let kept_until = scheduler.cache().copy_kept_until(workload);
            return may_keep_logs
                && (job.is_some_and(asks_to_keep) || kept_until.is_some_and(|end| now < end));
        }
        let is_result_awaited =
            copy.ended.is_some() && job_may_exist && job.is_none_or(|job| job.ended.is_none());
        // A job may end just as it is evicted. Its Workload then finishes, and its logs are kept.
        let is_finishing = may_keep_logs && !copy.shares_workload();
        // A pod may leave its group, while the copy of any other job is deleted only when its Workload leaves.
        let has_left_group = copy.shares_workload() && !job_may_exist;
        is_result_awaited || is_finishing || !is_leaving(workload) && !has_left_group
    }

    /// Deletes an unwanted offer once its copies are gone. Otherwise the worker would stop a job that is being deleted.
    /// A copy that is kept for its logs does not delay this, so the offer's dependencies are garbage-collected.
    fn withdraw(&self, offer: &Workload, policy: WritePolicy) -> Option<Write> {
        let workload = self.home.scheduler.workload(&offer.meta.key);
        let is_wanted =
            workload.is_some_and(|workload| self.is_current(&offer.meta, workload) && !is_leaving(workload));
        let has_finished = workload.is_some_and(|workload| workload.status.is_finished());
        // A group's deleted pods are not waited for: Kueue removes their finalizers only with their Workload.
        let may_stay = |copy: &Job| {
            has_finished && copy.has_ended_without_pods() || copy.shares_workload() && copy.meta.deleting
        };
        let is_kept = is_wanted
            || offer.meta.deleting
            || policy == WritePolicy::KeepCopy
            || !self.worker.copies_under(&offer.meta.key).all(may_stay)
            || self.is_stray(offer);
        (!is_kept).then(|| Write::delete(Lane::Cleanup, &offer.meta))
    }

    /// True if an offer or a copy is for the attempt that the home Workload describes now. The object's worker
    /// annotation has to be a destination, so two names for one cluster do not delete each other's copies.
    pub fn is_current(&self, remote: &Meta, workload @ Workload { status, .. }: &Workload) -> bool {
        let is_destination = |cluster: &str| status.destinations().any(|name| name == cluster);
        let Some(id) = AttemptId::on(remote).filter(|_| !descends_from_kueue(workload)) else {
            return status.attempt() == 0
                && status.placed_on().is_some()
                && is_destination(self.cluster.name());
        };
        id == AttemptId::latest_of(workload) && remote.annotation(keys::WORKER).is_some_and(is_destination)
    }

    /// True if an offer or a copy is for the attempt in which the Workload was placed, even if that attempt is over.
    pub fn is_of_placement(&self, remote: &Meta, workload: &Workload) -> bool {
        workload.status.placed_on() == Some(remote.annotation(keys::WORKER).unwrap_or(self.cluster.name()))
            && AttemptId::on(remote)
                .is_none_or(|id| id == AttemptId::latest_of(workload) || descends_from_kueue(workload))
    }

    pub fn current_offer(&self, workload: &Workload) -> Option<&'a Workload> {
        let offer = self.worker.offer(&workload.meta.key)?;
        (self.is_current(&offer.meta, workload) && is_addressed_to(&offer.meta, self.cluster))
            .then_some(offer)
    }

    pub fn current_copy(&self, job: &Job, workload: &Workload) -> Option<&'a Job> {
        let copy = self.worker.copy(&job.object())?;
        (self.is_current(&copy.meta, workload) && is_copy_of(copy, job, workload)).then_some(copy)
    }

    /// Returns each job of a Workload that has a copy in the current attempt, with that copy.
    pub fn jobs_with_copies(&self, workload: &'a Workload) -> impl Iterator<Item = (&'a Job, &'a Job)> {
        self.home.jobs.owners(workload).filter_map(|job| Some((job, self.current_copy(job, workload)?)))
    }

    /// Returns the first pod of a StatefulSet for which the worker has yet to enlarge the offer.
    pub fn pod_beyond_offer(&self, workload: &'a Workload) -> Option<&'a Job> {
        let offer =
            self.current_offer(workload).filter(|offer| admitted_pods(offer) < admitted_pods(workload))?;
        self.home.jobs.owners(workload).find(|pod| exceeds_offer(pod, offer))
    }

    /// True if a copy of the current attempt exists, or is being written.
    pub fn any_remain(&self, workload: &Workload) -> bool {
        let key = &workload.meta.key;
        self.worker.copies_under(key).any(|copy| self.is_current(&copy.meta, workload))
            || self.home.jobs.referring_to(key).any(|job| self.worker.is_busy(&job.object()))
    }

    pub fn state(&self, workload: &'a Workload) -> CopyState {
        // After a restore, a group may have ended since the backup, and its offer have been withdrawn.
        let has_group_ended = self.worker.offer(&workload.meta.key).is_none()
            && self.jobs_with_copies(workload).all(|(_, copy)| copy.ended.is_some());
        let has_ended = |copy: &Job| copy.ended.is_some() && !copy.meta.deleting;
        let is_owned = |copy: &Job| copy.kind.may_have_controller() && copy.meta.controller.is_some();
        let state_of = |job: &'a Job| match self.current_copy(job, workload) {
            Some(copy) if has_ended(copy) && (!job.shares_workload() || has_group_ended) => CopyState::Ended,
            Some(copy) if is_owned(copy) => CopyState::ForeignOwner,
            copy if has_run_once(job) && copy.is_none_or(|copy| copy.meta.deleting) => CopyState::Deleted,
            None if self.current_offer(workload).is_some_and(|offer| exceeds_offer(job, offer)) => {
                CopyState::NothingToCreate
            }
            None if self.workload_placed_here(job).is_some() => CopyState::ToCreate,
            _ => CopyState::NothingToCreate,
        };
        self.home.jobs.owners(workload).map(state_of).max().unwrap_or_default()
    }
}

fn delete_copy(copy: &Job) -> Option<Write> {
    match copy.ended {
        _ if copy.meta.deleting => None,
        Some(_) => Some(Write::delete(Lane::Cleanup, &copy.meta)),
        None if !copy.kind.creates_pods() => Some(Write::delete(Lane::Lifecycle, &copy.meta)),
        // Foreground deletion keeps the copy, and so the job's quota, until its pods are gone.
        None => Some(Write::delete_foreground(Lane::Lifecycle, &copy.meta)),
    }
}

/// True if every admission check other than MultiKueue's is Ready, or if the Workload has no quota yet.
pub fn other_checks_ready(Workload { status, .. }: &Workload, cache: &ConfigCache) -> bool {
    let is_passed =
        |check: &CheckStatus| check.state == CheckState::Ready || cache.is_multikueue_check(&check.name);
    status.reservation().is_none() || status.admission_checks.iter().all(is_passed)
}

pub fn is_offered_to(cluster: &str, Workload { status, .. }: &Workload) -> bool {
    status.placed_on().is_none() && status.destinations().any(|name| name == cluster)
}

/// True if a home Workload has to leave its worker, because it is being evicted or deleted.
pub fn is_leaving(Workload { meta, status, .. }: &Workload) -> bool {
    status.is_evicted() && status.reservation().is_some() || meta.deleting
}

/// True if a copy was created for this very job, or was adopted when this job existed. The name is not enough, since a
/// pod may be replaced by another of the same name within one attempt.
fn is_copy_of(copy: &Job, job: &Job, Workload { status, .. }: &Workload) -> bool {
    let adoption = status.adopted().and(status.conditions.get(ADMITTED));
    copy.meta.annotation(keys::HOME_JOB).is_none_or(|uid| uid == job.meta.uid)
        || adoption.is_some_and(|admitted| job.meta.created <= admitted.last_transition_time)
}

/// True if a group's pod is known to have run in this attempt, and may not be started in it again.
fn has_run_once(pod: &Job) -> bool {
    pod.shares_workload() && pod.active && !pod.meta.annotation_is_true(keys::GROUP_SERVING)
}

/// True for a StatefulSet's pod for which the worker has yet to enlarge the offer.
fn exceeds_offer(pod: &Job, offer: &Workload) -> bool {
    let index = pod.meta.label(keys::GROUP_INDEX).and_then(|index| index.parse().ok());
    let admitted = admitted_pods(offer);
    pod.meta.annotation(keys::SUSPENDING_PARENT) == Some(STATEFUL_SETS)
        && admitted.is_some()
        && index >= admitted
}

/// True if the offer's copy was deleted with `--cascade=orphan`, which removes the owner reference but not the label.
pub fn is_orphaned(offer: &Meta) -> bool {
    offer.controller.is_none() && offer.label(keys::JOB_UID).is_some()
}

#[cfg(test)]
mod tests;
