//! What should exist on one worker, and the next write that brings it about.

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::{CheckState, CheckStatus};
use serde_json::json;

use super::Home;
use super::attempt::Delivery;
use super::identity::Identity;
use super::worker::View;
use crate::admission::{Declared, Workload};
use crate::cluster::{Key, Kind, Lane, Meta, ObjectRef, Write};
use crate::jobs::Job;

/// One that is offered before it has quota has no other checks.
pub fn passed_other_checks(Workload { status, .. }: &Workload, declared: &Declared) -> bool {
    let is_passed =
        |check: &CheckStatus| check.state == CheckState::Ready || declared.is_fleet_check(&check.name);
    status.reservation().is_none() || status.admission_checks.iter().all(is_passed)
}

pub fn is_leaving(Workload { meta, status, .. }: &Workload) -> bool {
    status.is_evicted() && status.reservation().is_some() || meta.deleting
}

/// A pod may be replaced by another of the same name, within one attempt.
fn is_copy_of(copy: &Job, job: &Job) -> bool {
    copy.meta.annotation(keys::HOME_JOB).is_none_or(|uid| uid == job.meta.uid)
}

/// Whether a pod of a group is known to have run in this attempt, and may not be started in it again.
fn has_run_once(pod: &Job) -> bool {
    pod.member.is_some() && pod.active && !pod.meta.says(keys::GROUP_SERVING)
}

/// Deleting a copy with `--cascade=orphan` takes the owner reference from its offer, and leaves the label.
pub fn is_orphaned(offer: &Meta) -> bool {
    offer.controller.is_none() && offer.label(keys::JOB_UID).is_some()
}

pub struct Copies<'a, 'c> {
    pub identity: &'a Identity,
    pub cluster: &'c Key,
    pub worker: View<'a>,
    pub home: Home<'a>,
}

impl<'a> Copies<'a, '_> {
    fn is_destination(&self, workload: &Workload) -> bool {
        workload.status.destinations().any(|cluster| cluster == self.cluster.name())
    }

    /// Whether a copy was made for the attempt that the home Workload now describes. It goes by the cluster
    /// that the copy names, so two MultiKueueClusters that lead to one cluster do not remove each other's
    /// copies.
    fn is_current(&self, copy: &Meta, Workload { meta, status, .. }: &Workload) -> bool {
        let is_bound_for = |cluster| status.destinations().any(|each| Some(each) == cluster);
        match copy.annotation(keys::HOME_WORKLOAD) {
            Some(uid) => {
                uid == meta.uid
                    && copy.annotation(keys::ATTEMPT) == Some(&status.attempt().to_string())
                    && is_bound_for(copy.annotation(keys::WORKER))
            }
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
            .filter(|copy| self.is_current(&copy.meta, workload) && is_copy_of(copy, job))
    }

    /// Whether any copy of the present attempt is there, or may be about to be.
    pub fn remain(&self, workload: &Workload) -> bool {
        let key = &workload.meta.key;
        self.worker.copies_under(key).any(|copy| self.is_current(&copy.meta, workload))
            || self.home.jobs.claimants(key).any(|job| self.worker.is_busy(&job.object()))
    }

    /// That of the job, or of the pod of a group that is worst off.
    pub fn delivery(&self, workload: &'a Workload) -> Delivery {
        let of_job = |job: &'a Job| match self.current_copy(job, workload) {
            Some(copy) if copy.ended.is_some() && !copy.meta.deleting && job.member.is_none() => {
                Delivery::Ended
            }
            Some(copy) if copy.is_pod() && copy.meta.controller.is_some() => Delivery::Seized,
            copy if has_run_once(job) && copy.is_none_or(|it| it.meta.deleting) => Delivery::Deleted,
            None if self.sendable(job).is_some() => Delivery::Due,
            _ => Delivery::Done,
        };
        self.home.jobs.owners(workload).map(of_job).max().unwrap_or(Delivery::Done)
    }

    /// The gate rule: a job goes to a worker only once that worker is stored as its place.
    fn sendable(&self, job: &'a Job) -> Option<&'a Workload> {
        let workload = self.home.jobs.permit(job, self.home.admission)?;
        (workload.status.placed_on() == Some(self.cluster.name()) && !job.has_other_gates).then_some(workload)
    }

    /// For an attempt that is `halted`, nothing more is created.
    pub fn next_write(&self, object: &ObjectRef, halted: bool, now: Timestamp) -> Option<Write> {
        let write = match object.kind {
            Kind::WORKLOAD => match self.worker.offer(&object.key) {
                Some(offer) => self.withdraw(offer).or_else(|| self.tell_of_scaling(offer)),
                None => return self.offer(self.home.admission.workload(&object.key).filter(|_| !halted)?),
            },
            _ => match self.worker.copy(object) {
                Some(copy) if self.is_kept(copy, now) => None,
                Some(copy) => self.collect(copy),
                None => return self.copy(self.home.jobs.get(object).filter(|_| !halted)?),
            },
        };
        write.map(|write| write.addressed_to(self.worker.stored_as(object.clone())))
    }

    fn offer(&self, workload: &Workload) -> Option<Write> {
        let nominated =
            self.is_destination(workload) && workload.status.placed_on().is_none() && !is_leaving(workload);
        let is_due = nominated && passed_other_checks(workload, self.home.admission.declared());
        is_due.then(|| self.compose_offer(workload))
    }

    fn copy(&self, job: &'a Job) -> Option<Write> {
        let workload = self.sendable(job)?;
        let offer = self.current_offer(workload).filter(|offer| offer.status.is_admitted())?;
        // If it has had a copy, someone deleted that, and it is not made again.
        let is_first = if job.member.is_some() {
            !has_run_once(job)
        } else {
            offer.meta.controller.is_none() && !is_orphaned(&offer.meta)
        };
        is_first.then(|| self.compose_copy(job, workload, offer))
    }

    /// Whether it is the copy that ended the home job, and stays for its logs. It goes with that job.
    fn is_kept(&self, copy: &Job, now: Timestamp) -> bool {
        let Home { admission, jobs } = self.home;
        let Some(workload) = admission.workload(&copy.workload).filter(|it| !it.meta.deleting) else {
            return false;
        };
        let Some(job) = jobs.get(&copy.object()).filter(|job| is_copy_of(copy, job) && !job.meta.deleting)
        else {
            return false;
        };
        let is_asked_for = job.meta.says(keys::KEEP_COPY) && job.ended.is_some();
        (is_asked_for || admission.declared().copy_kept_until(workload).is_some_and(|end| now < end))
            && self.ran(&copy.meta, workload)
            && copy.is_spent()
    }

    /// Whether it was made for the attempt in which the Workload was placed here, even if that is over.
    pub fn ran(&self, copy: &Meta, Workload { meta, status, .. }: &Workload) -> bool {
        let is_marked = |key, value: &str| copy.annotation(key).is_none_or(|mark| mark == value);
        status.placed_on() == Some(copy.annotation(keys::WORKER).unwrap_or(self.cluster.name()))
            && is_marked(keys::HOME_WORKLOAD, &meta.uid)
            && is_marked(keys::ATTEMPT, &status.attempt().to_string())
    }

    fn collect(&self, copy: &Job) -> Option<Write> {
        let workload = self
            .home
            .admission
            .workload(&copy.workload)
            .filter(|workload| self.is_current(&copy.meta, workload));
        let original =
            self.home.jobs.get(&copy.object()).filter(|job| is_copy_of(copy, job) && !job.meta.deleting);
        let result_awaited = copy.ended.is_some() && original.is_some_and(|job| job.ended.is_none());
        let is_wanted = |workload| {
            (!is_leaving(workload) || result_awaited) && (original.is_some() || copy.member.is_none())
        };
        if copy.meta.deleting || workload.is_some_and(is_wanted) {
            return None;
        }
        // One that may have pods stays in sight until they are gone, since its quota is held until then.
        Some(match copy.ended {
            Some(_) => Write::delete(Lane::Cleanup, &copy.meta),
            None if copy.is_pod() => Write::delete(Lane::Lifecycle, &copy.meta),
            None => Write::delete_last(Lane::Lifecycle, &copy.meta),
        })
    }

    /// A worker has only the pods of a StatefulSet, and cannot tell one that was scaled down from one that restarts.
    fn tell_of_scaling(&self, offer: &Workload) -> Option<Write> {
        let home =
            self.home.admission.workload(&offer.meta.key).filter(|it| it.meta.says(keys::GROUP_SERVING))?;
        let [pod_set] = &home.spec.pod_sets[..] else { return None };
        let replicas = self.home.admission.declared().allowance(home, &pod_set.name)?.pods.to_string();
        let offered = || offer.spec.pod_sets.first().map(|it| it.count.to_string());
        let told = offer.meta.annotation(keys::REPLICAS).map(String::from).or_else(offered)?;
        let patch = json!({"metadata": {"annotations": {keys::REPLICAS: replicas}}});
        let is_due = told != replicas && !offer.meta.deleting && self.is_current(&offer.meta, home);
        is_due.then(|| Write::merge(Lane::Lifecycle, &offer.meta, patch))
    }

    /// The offer goes after its job. Without it, the worker would stop the job only to see it deleted.
    fn withdraw(&self, offer: &Workload) -> Option<Write> {
        let home = self.home.admission.workload(&offer.meta.key);
        let wanted =
            home.is_some_and(|workload| self.is_current(&offer.meta, workload) && !is_leaving(workload));
        // Kueue lets the pods of a group go only with their Workload.
        let is_in_the_way = |copy: &Job| copy.member.is_none() || !copy.meta.deleting;
        let keep =
            wanted || offer.meta.deleting || self.worker.copies_under(&offer.meta.key).any(is_in_the_way);
        (!keep).then(|| Write::delete(Lane::Cleanup, &offer.meta))
    }
}
