//! Builds the writes that start a job, stop it, and mirror the status of its copy.

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::condition::EVICTED;
use roadstead_engine::Runs;
use roadstead_model::cluster::{KubeEvent, Lane, Write};
use serde_json::{Value, json};

use super::{JobReconciler, RemoteJob, status_annotation};
use crate::jobs::json::ANNOTATIONS;
use crate::jobs::pod_group::Membership;
use crate::jobs::priority::workload_priority_class;
use crate::jobs::slices::charged_pods;
use crate::jobs::{is_from_manager, json, podset_info, templates, topology};
use crate::workloads::{Workload, stored};

impl JobReconciler<'_> {
    /// Applies the pod set info and unsuspends the job. Some jobs need a write to their status first.
    pub(super) fn start(&self, workload: &Workload) -> Option<Write> {
        workload.status.reservation().filter(|_| workload.spec.active)?;
        // Only a manager may say how far a job has come. The Workload's label is the proof, since users cannot set it.
        if is_from_manager(&workload.meta)
            && let Some(status) = self.job.resumed_status()
        {
            return Some(self.replace_status(status).committing_quota());
        }
        let (kind, before) = (&*self.job.kind, self.job.document());
        let mut after = before.clone();
        // A job that was suspended without the webhook still has the right pod set info, in immutable templates.
        let needs_info = !(self.job.has_podset_info()
            && templates::have_podset_info(&before, &kind.pod_sets(&before).ok()?));
        if needs_info {
            if let Some(status) = kind.reset_status(&before) {
                return Some(self.replace_status(status));
            }
            podset_info::apply(kind, &mut after, workload, self.cache).ok()?;
        }
        kind.set_suspended(&mut after, false);
        topology::add_gates(kind, &mut after, workload, self.cache);
        if needs_info && kind.merges_into_children() {
            templates::record_additions(kind, &mut after, &workload.spec.pod_sets);
        }
        json::remove(&mut after, &json::entry(ANNOTATIONS, keys::STOPPING));
        status_annotation::set(&mut after, status_annotation::for_admitted(workload));
        let write = Write::edit(Lane::Lifecycle, &self.job.meta, &before, &after);
        let write = write.with_events([self.job.event("Started", &started_message(workload))]);
        Some(if workload.status.placed_on().is_none() { write.committing_quota() } else { write })
    }

    /// Returns a dry run of the start, if a start was refused or if victims are about to be evicted for the job.
    pub(super) fn dry_run_start(&self, preempts_here: bool) -> Option<Write> {
        let (job, refusal) = (self.job, self.jobs.start_checks.refusal(self.job));
        let is_needed = refusal.is_some() || preempts_here && self.start_is_unchecked();
        if !is_needed || job.ended.is_some() || job.meta.deleting {
            return None;
        }
        let refused = refusal.and_then(|refusal| self.start(refusal.admitted.as_ref()?));
        let unsuspend = || self.edit(|document| job.kind.set_suspended(document, false));
        Some(refused.unwrap_or_else(unsuspend).dry_run())
    }

    /// Gives a copy the priority class of its offer. A manager updates the offer, but has no right to edit the copy.
    pub(super) fn update_priority_label(&self) -> Option<Write> {
        let offer = self.owned_workload().filter(|workload| is_from_manager(&workload.meta))?;
        let class = workload_priority_class(&offer.spec)?;
        let is_outdated = self.job.meta.label(keys::PRIORITY_CLASS).is_some_and(|label| label != class);
        let patch = || json!({"metadata": {"labels": {keys::PRIORITY_CLASS: class}}});
        (is_outdated && offer.meta.annotation(keys::HOME_CLUSTER).is_some() && !self.job.meta.deleting)
            .then(|| Write::merge(Lane::Explanation, &self.job.meta, patch()))
    }

    /// Has a job run no more pods than preemptors leave to it, and raises that limit as the job gets its quota back.
    pub(super) fn update_pod_limit(&self, workload: &Workload) -> Option<Write> {
        let has_limit = self.shrink.is_some() || self.job.meta.annotation(keys::WANTED_PARALLELISM).is_some();
        let pod_set = workload.spec.pod_sets.first().filter(|_| has_limit && self.job.is_elastic)?;
        let charged =
            || self.jobs.larger_pod_sets(self.job, workload).map(|_| charged_pods(workload, pod_set));
        let limit =
            self.shrink.and_then(|shrink| shrink.limit(&pod_set.name)).or_else(charged).unwrap_or(i32::MAX);
        let before = self.job.document();
        let mut after = before.clone();
        self.job.kind.limit_pods(&mut after, limit);
        (after != before).then(|| Write::edit(Lane::Lifecycle, &self.job.meta, &before, &after))
    }

    /// Suspends the job, which is the first step of a stop. The templates cannot be edited in the same write.
    pub(super) fn suspend(&self) -> Write {
        let write = self.edit(|job| {
            self.job.kind.set_suspended(job, true);
            json::set(job, &json::entry(ANNOTATIONS, keys::STOPPING), "true");
            if self.has_status_annotation() {
                status_annotation::set(job, Some(status_annotation::text("Stopped", self.stop_reason().1)));
            }
        });
        write.with_events([self.stopped_event()])
    }

    /// Gives a stopped job a failed status, if a rule of the site has ended it and its kind has such a status.
    pub(super) fn mark_failed(&self, now: Timestamp) -> Option<Write> {
        let end = stored::failed_by_queue(&self.owned_workload()?.status).filter(|_| !self.job.active)?;
        Some(self.replace_status(self.job.kind.failed_status(
            &self.job.document(),
            &end.reason,
            &end.message,
            now,
        )?))
    }

    pub(super) fn force_stopping_status(&self) -> Option<Write> {
        Some(self.replace_status(self.job.kind.stopping_status(&self.job.document())?))
    }

    /// Restores the job's templates, which is the last step of a stop. Some jobs need a write to their status first.
    pub(super) fn restore(&self) -> Write {
        if let Some(status) = self.job.kind.reset_status(&self.job.document()) {
            return self.replace_status(status);
        }
        let originals = self.owned_workload().map_or(&*self.job.pod_sets, |workload| &workload.spec.pod_sets);
        self.edit(|job| {
            podset_info::restore(&*self.job.kind, job, originals);
            self.job.kind.limit_pods(job, i32::MAX);
            json::remove(job, &json::entry(ANNOTATIONS, keys::STOPPING));
        })
    }

    /// Gives the job a new `resourceVersion`, so that an unanswered write can never take effect.
    pub(super) fn invalidate_write_in_doubt(&self) -> Write {
        let patch = json!({"metadata": {"annotations": {keys::STOPPING: self.job.meta.version.to_string()}}});
        Write::merge(Lane::Lifecycle, &self.job.meta, patch).committing_quota()
    }

    /// Stops a job that cannot be suspended again. One write records the reason, and the next deletes the job.
    pub(super) fn terminate(&self, now: Timestamp) -> Write {
        let (reason, message) = self.stop_reason();
        match self.job.kind.terminating_status(&self.job.document(), &reason, message, now) {
            Some(status) => self.replace_status(status),
            None => Write::delete(Lane::Lifecycle, &self.job.meta).with_events([self.stopped_event()]),
        }
    }

    /// Deletes a pod that its group has no use for, or a deactivated job whose retention period is over.
    pub(super) fn delete_if_unwanted(&self, now: Timestamp) -> Option<Write> {
        let (reason, message) = match self.membership {
            Some(Membership::WorkloadDeleted) => return Some(self.terminate(now)),
            Some(Membership::Excess) => {
                ("ExcessPodDeleted", "The group has all its pods of this role already.")
            }
            _ if self.cache.deadlines.expiry(self.unfinished_workload()?)? <= now => {
                ("Deleted", "The job was deactivated, and objectRetentionPolicies keeps it no longer.")
            }
            _ => return None,
        };
        Some(Write::delete(Lane::Cleanup, &self.job.meta).with_events([self.job.event(reason, message)]))
    }

    /// Makes the operator delete the pods that it keeps after the job's end, once their quota is needed.
    pub(super) fn stop_keeping_pods(&self, now: Timestamp) -> Option<Write> {
        let is_due =
            now < self.job.keeps_pods_until? && !self.job.meta.deleting && self.is_evicted_or_deleted();
        is_due.then(|| {
            self.edit(|job| self.job.kind.stop_keeping_pods(job)).with_events([self.stopped_event()])
        })
    }

    /// Records on the home job how far a copy that is being stopped has come.
    pub(super) fn save_progress(&self, remote: RemoteJob) -> Option<Write> {
        let RemoteJob::Copy(copy) = remote else { return None };
        Some(self.replace_status(self.job.status_with_progress_of(copy)?))
    }

    /// Gives the job the status of its copy, or an idle status. A job that runs here gets its status from its operator.
    pub(super) fn mirror_status(&self, remote: RemoteJob, lane: Lane) -> Option<Write> {
        let job = self.job;
        let copy = match (remote, job.runs) {
            (RemoteJob::Copy(copy), Runs::OnWorkers) => Some(copy.document()),
            (RemoteJob::Copy(copy), Runs::Anywhere) if job.is_suspended() && job.lacks_status_of(copy) => {
                Some(copy.document())
            }
            (RemoteJob::NoCopy, Runs::OnWorkers) => None,
            (RemoteJob::NoCopy, Runs::Anywhere) if job.is_suspended() && job.active => None,
            _ => return None,
        };
        let home = job.document();
        let status = job.kind.mirrored_status(&home, copy.as_ref());
        (status != home["status"]).then(|| Write::replace_status(lane, &job.meta, status))
    }

    pub(super) fn stopped_event(&self) -> KubeEvent {
        self.job.event("Stopped", self.stop_reason().1)
    }

    /// Returns the reason and the message for stopping the job.
    fn stop_reason(&self) -> (String, &str) {
        match self.owned_workload() {
            Some(workload) if let Some(evicted) = workload.status.conditions.get_if_true(EVICTED) => {
                (format!("WorkloadEvictedDueTo{}", evicted.reason), &evicted.message)
            }
            Some(workload) if workload.meta.deleting => {
                ("WorkloadDeleted".into(), "The Workload was deleted.")
            }
            _ => ("NoMatchingWorkload".into(), "The job has no admitted Workload that matches it."),
        }
    }

    fn edit(&self, change: impl FnOnce(&mut Value)) -> Write {
        let before = self.job.document();
        let mut after = before.clone();
        change(&mut after);
        Write::edit(Lane::Lifecycle, &self.job.meta, &before, &after)
    }

    fn replace_status(&self, status: Value) -> Write {
        Write::replace_status(Lane::Lifecycle, &self.job.meta, status)
    }
}

fn started_message(workload: &Workload) -> String {
    let partial = workload.spec.pod_sets.iter().find_map(|pod_set| {
        let count = podset_info::partial_count(pod_set, workload)?;
        Some(format!(", with {count} of its {} pods", pod_set.count))
    });
    let admitted = stored::admission_cause(&workload.status).message;
    format!("{}{}.", admitted.trim_end_matches('.'), partial.unwrap_or_default())
}
