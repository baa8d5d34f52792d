//! What should exist on one worker, and the next write that brings it about.

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::condition::ADMITTED;
use roadstead_api::kueue::{CheckState, CheckStatus};
use roadstead_model::cluster::{Key, Kind, Lane, Meta, ObjectRef, Write};

use super::ManagerView;
use super::attempt::{Delivery, WritePolicy};
use super::identity::{AttemptId, Identity};
use super::strays::DeletedWorkloads;
use super::worker::View;
use crate::config_cache::ConfigCache;
use crate::jobs::Job;
use crate::workloads::Workload;

/// One that is offered before it has quota has no other checks.
pub fn passed_other_checks(Workload { status, .. }: &Workload, cache: &ConfigCache) -> bool {
    let is_passed =
        |check: &CheckStatus| check.state == CheckState::Ready || cache.is_fleet_check(&check.name);
    status.reservation().is_none() || status.admission_checks.iter().all(is_passed)
}

pub fn is_leaving(Workload { meta, status, .. }: &Workload) -> bool {
    status.is_evicted() && status.reservation().is_some() || meta.deleting
}

/// A pod may be replaced by another of the same name, within one attempt. A job that adopted a copy may have been
/// created after that copy.
fn is_copy_of(copy: &Job, job: &Job, Workload { status, .. }: &Workload) -> bool {
    let adopted_at = status.adopted().and(status.conditions.get(ADMITTED)).map(|it| it.last_transition_time);
    copy.meta.annotation(keys::HOME_JOB).is_none_or(|uid| uid == job.meta.uid)
        || adopted_at.is_some_and(|at| job.meta.created <= at)
}

/// Whether a pod of a group is known to have run in this attempt, and may not be started in it again.
fn has_run_once(pod: &Job) -> bool {
    pod.shares_workload() && pod.active && !pod.meta.annotation_is_true(keys::GROUP_SERVING)
}

/// Deleting a copy with `--cascade=orphan` takes the owner reference from its offer, and leaves the label.
pub fn is_orphaned(offer: &Meta) -> bool {
    offer.controller.is_none() && offer.label(keys::JOB_UID).is_some()
}

pub struct Copies<'a, 'c> {
    pub identity: &'a Identity,
    pub cluster: &'c Key,
    /// That of its MultiKueueCluster.
    pub cluster_meta: Option<&'a Meta>,
    pub deleted: &'a DeletedWorkloads,
    pub worker: View<'a>,
    pub home: ManagerView<'a>,
}

impl<'a> Copies<'a, '_> {
    fn is_destination(&self, workload: &Workload) -> bool {
        workload.status.destinations().any(|cluster| cluster == self.cluster.name())
    }

    /// Whether a copy was made for the attempt that the home Workload now describes. It goes by the cluster
    /// that the copy names, so two MultiKueueClusters that lead to one cluster do not remove each other's
    /// copies.
    pub(super) fn is_current(&self, copy: &Meta, workload @ Workload { status, .. }: &Workload) -> bool {
        let is_bound_for = |cluster| status.destinations().any(|each| Some(each) == cluster);
        match AttemptId::on(copy) {
            Some(id) => id == AttemptId::latest_of(workload) && is_bound_for(copy.annotation(keys::WORKER)),
            None => {
                status.attempt() == 0
                    && status.placed_on().is_some()
                    && is_bound_for(Some(self.cluster.name()))
            }
        }
    }

    pub fn current_offer(&self, workload: &Workload) -> Option<&'a Workload> {
        let is_for_here =
            |offer: &Meta| offer.annotation(keys::WORKER).is_none_or(|it| it == self.cluster.name());
        let offer = self.worker.offer(&workload.meta.key);
        offer.filter(|offer| self.is_current(&offer.meta, workload) && is_for_here(&offer.meta))
    }

    pub fn current_copy(&self, job: &Job, workload: &Workload) -> Option<&'a Job> {
        self.worker
            .copy(&job.object())
            .filter(|copy| self.is_current(&copy.meta, workload) && is_copy_of(copy, job, workload))
    }

    /// Each job of a Workload that has a copy in the present attempt, with that copy.
    pub fn pairs(&self, workload: &'a Workload) -> impl Iterator<Item = (&'a Job, &'a Job)> {
        self.home.jobs.owners(workload).filter_map(|job| Some((job, self.current_copy(job, workload)?)))
    }

    /// Whether any copy of the present attempt is there, or may be about to be.
    pub fn remain(&self, workload: &Workload) -> bool {
        let key = &workload.meta.key;
        self.worker.copies_under(key).any(|copy| self.is_current(&copy.meta, workload))
            || self.home.jobs.referring_to(key).any(|job| self.worker.is_busy(&job.object()))
    }

    /// That of the job, or of the pod of a group that is worst off.
    pub fn delivery(&self, workload: &'a Workload) -> Delivery {
        // After a restore, a group may have ended since, and its offer have been withdrawn.
        let has_no_offer = self.worker.offer(&workload.meta.key).is_none();
        let is_over = has_no_offer && self.pairs(workload).all(|(_, copy)| copy.ended.is_some());
        let of_job = |job: &'a Job| match self.current_copy(job, workload) {
            Some(copy)
                if copy.ended.is_some() && !copy.meta.deleting && (!job.shares_workload() || is_over) =>
            {
                Delivery::Ended
            }
            Some(copy) if copy.kind.may_have_controller() && copy.meta.controller.is_some() => {
                Delivery::Seized
            }
            copy if has_run_once(job) && copy.is_none_or(|it| it.meta.deleting) => Delivery::Deleted,
            None if self.sendable(job).is_some() => Delivery::Due,
            _ => Delivery::Done,
        };
        self.home.jobs.owners(workload).map(of_job).max().unwrap_or(Delivery::Done)
    }

    /// The gate rule: a job goes to a worker only once that worker is stored as its place.
    fn sendable(&self, job: &'a Job) -> Option<&'a Workload> {
        let workload = self.home.jobs.admitted_workload(job, self.home.scheduler)?;
        (workload.status.placed_on() == Some(self.cluster.name()) && !job.has_other_gates).then_some(workload)
    }

    pub fn next_write(&self, object: &ObjectRef, write_policy: WritePolicy, now: Timestamp) -> Option<Write> {
        let may_create = write_policy == WritePolicy::Any;
        let write = match object.kind {
            Kind::WORKLOAD => match self.worker.offer(&object.key) {
                Some(offer) => {
                    self.withdraw(offer, write_policy).or_else(|| self.update_offer(offer, write_policy))
                }
                None => return self.offer(self.home.scheduler.workload(&object.key).filter(|_| may_create)?),
            },
            _ => match self.worker.copy(object) {
                Some(copy) if write_policy == WritePolicy::SavingProgress || self.is_needed(copy, now) => {
                    None
                }
                Some(copy) => deletion(copy),
                None => return self.copy(self.home.jobs.get(object).filter(|_| may_create)?),
            },
        };
        write.map(|write| write.addressed_to(self.worker.stored_as(object.clone()).of(object.kind)))
    }

    /// Asks whether the worker would let an offer or a copy be created.
    pub fn dry_run(&self, object: &ObjectRef) -> Option<Write> {
        let ManagerView { scheduler, jobs } = self.home;
        let write = match jobs.get(object) {
            _ if self.worker.has(object) => return None,
            Some(job) => self.compose_copy(job, scheduler.workload(&job.workload)?, None),
            None => {
                self.compose_offer(scheduler.workload(&object.key).filter(|_| object.kind == Kind::WORKLOAD)?)
            }
        };
        Some(write.dry_run())
    }

    fn offer(&self, workload: &Workload) -> Option<Write> {
        let nominated =
            self.is_destination(workload) && workload.status.placed_on().is_none() && !is_leaving(workload);
        let is_due = nominated && passed_other_checks(workload, self.home.scheduler.cache());
        is_due.then(|| self.compose_offer(workload))
    }

    fn copy(&self, job: &'a Job) -> Option<Write> {
        let workload = self.sendable(job)?;
        let offer = self.current_offer(workload).filter(|offer| offer.status.is_admitted())?;
        // If it has had a copy, someone deleted that, and it is not made again.
        let is_first = if job.shares_workload() {
            !has_run_once(job)
        } else {
            offer.meta.controller.is_none() && !is_orphaned(&offer.meta)
        };
        is_first.then(|| self.compose_copy(job, workload, Some(offer)))
    }

    fn is_needed(&self, copy: &Job, now: Timestamp) -> bool {
        let ManagerView { scheduler, jobs } = self.home;
        let workload = scheduler
            .workload(&copy.workload)
            .filter(|it| self.is_current(&copy.meta, it) || self.ran(&copy.meta, it));
        let Some(workload) = workload else { return self.is_left_alone(copy) };
        let job =
            jobs.get(&copy.object()).filter(|job| is_copy_of(copy, job, workload) && !job.meta.deleting);
        let may_exist = job.is_some() || jobs.why_unseen(workload).is_some();
        if !self.is_current(&copy.meta, workload) {
            let is_asked_for =
                job.is_some_and(|job| job.meta.annotation_is_true(keys::KEEP_COPY) && job.ended.is_some());
            let has_logs =
                is_asked_for || scheduler.cache().copy_kept_until(workload).is_some_and(|end| now < end);
            return has_logs && may_exist && copy.is_spent() && !workload.meta.deleting;
        }
        let result_awaited = copy.ended.is_some() && may_exist && job.is_none_or(|job| job.ended.is_none());
        // A job may end just as it is evicted. Its Workload then finishes, and its logs are kept.
        let is_finishing = copy.is_spent() && !copy.shares_workload() && may_exist && !workload.meta.deleting;
        // A pod may leave its group, while any other job goes only with its Workload.
        result_awaited || is_finishing || !is_leaving(workload) && (may_exist || !copy.shares_workload())
    }

    /// Whether it was made for the attempt in which the Workload was placed here, even if that is over.
    pub fn ran(&self, copy: &Meta, workload: &Workload) -> bool {
        workload.status.placed_on() == Some(copy.annotation(keys::WORKER).unwrap_or(self.cluster.name()))
            && AttemptId::on(copy).is_none_or(|id| id == AttemptId::latest_of(workload))
    }

    /// The offer goes after its job. Without it, the worker would stop the job only to see it deleted. It does not
    /// wait for a copy that stays for its logs, so that what the offer owns on the worker is removed.
    fn withdraw(&self, offer: &Workload, write_policy: WritePolicy) -> Option<Write> {
        let home = self.home.scheduler.workload(&offer.meta.key);
        let is_wanted = home.is_some_and(|it| self.is_current(&offer.meta, it) && !is_leaving(it));
        let has_finished = home.is_some_and(|it| it.status.is_finished());
        // Kueue lets the pods of a group go only with their Workload.
        let is_in_the_way = |copy: &Job| {
            !(has_finished && copy.is_spent()) && (!copy.shares_workload() || !copy.meta.deleting)
        };
        let keep = is_wanted
            || offer.meta.deleting
            || write_policy == WritePolicy::SavingProgress
            || self.worker.copies_under(&offer.meta.key).any(is_in_the_way)
            || self.is_stray(offer);
        (!keep).then(|| Write::delete(Lane::Cleanup, &offer.meta))
    }
}

fn deletion(copy: &Job) -> Option<Write> {
    match copy.ended {
        _ if copy.meta.deleting => None,
        Some(_) => Some(Write::delete(Lane::Cleanup, &copy.meta)),
        None if !copy.kind.creates_pods() => Some(Write::delete(Lane::Lifecycle, &copy.meta)),
        // One that may have pods stays in sight until they are gone, since its quota is held until then.
        None => Some(Write::delete_last(Lane::Lifecycle, &copy.meta)),
    }
}
