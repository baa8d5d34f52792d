//! The state machine that starts and stops one job. Given the job and its Workload, it returns the next write.
//!
//! ```text
//!            start               suspend               restore
//! Suspended ───────▶ Running ─────────────▶ Stopping ───────────▶ Suspended
//! ```
//!
//! `writes` builds each of these writes, and `report` describes the job. This file also creates or adopts the job's
//! Workload, and updates or replaces it when the job changes.

mod report;
mod status_annotation;
mod writes;

use std::iter::once_with;

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::condition::{FINISHED, QUOTA_RESERVED};
use roadstead_engine::Runs;
use roadstead_model::cluster::{Lane, Write};
use serde_json::json;

pub use self::report::reclaimable_pods;
use super::job::Phase::{Inherited, InheritedWithoutInfo, Running, Stopping, Suspended};
use super::pod_group::Membership;
use super::{Job, Jobs};
use crate::config_cache::ConfigCache;
use crate::jobs::workload::{admission_gates_patch, ownership, update, update_admission_gates};
use crate::jobs::{elastic, pod_sets};
use crate::workloads::slices::is_superseded;
use crate::workloads::{OWNER_NOT_FOUND, Shrink, Workload, is_for_pod_group};

/// What is known of a job's copy on a worker.
#[derive(Clone, Copy)]
pub enum RemoteJob<'a> {
    Unknown,
    Copy(&'a Job),
    /// The job has no copy, and so no pods anywhere.
    NoCopy,
}

#[derive(Clone, Copy)]
pub struct JobReconciler<'a> {
    pub job: &'a Job,
    /// The Workload that the job refers to. Another job may own it.
    pub workload: Option<&'a Workload>,
    /// Set only for a pod of a group.
    pub membership: Option<Membership>,
    /// Another writer has admitted the Workload beyond its queue's quota, and the Workload is about to be evicted.
    pub is_over_quota: bool,
    pub shrink: Option<&'a Shrink>,
    pub jobs: &'a Jobs,
    pub cache: &'a ConfigCache,
}

impl<'a> JobReconciler<'a> {
    /// Returns the job's writes, the most urgent first. Each is computed only if the caller asks for it.
    pub fn job_writes(
        self,
        remote: RemoteJob<'a>,
        preempts_here: bool,
        now: Timestamp,
    ) -> impl Iterator<Item = Write> + 'a {
        let step = move || self.next_step(remote, now).or_else(|| self.dry_run_start(preempts_here));
        let metadata = move || self.update_status_annotation(now).or_else(|| self.update_priority_label());
        once_with(step).chain(once_with(metadata)).flatten()
    }

    fn next_step(&self, remote: RemoteJob, now: Timestamp) -> Option<Write> {
        let job = self.job;
        if job.kind.is_external() {
            let RemoteJob::Copy(_) = remote else { return None };
            return self.mirror_status(remote, Lane::Lifecycle);
        } else if job.meta.deleting || job.ended.is_some() {
            let removal = Write::finalizer(&job.meta, keys::MANAGED, false);
            return removal.filter(|_| !self.needs_finalizer()).or_else(|| self.stop_keeping_pods(now));
        } else if let Some(deletion) = self.delete_if_unwanted(now) {
            return Some(deletion);
        } else if matches!(remote, RemoteJob::Copy(copy) if copy.ended.is_some()) {
            return self.mirror_status(remote, Lane::Lifecycle);
        }
        match (job.phase, self.admitted_workload()) {
            (Suspended | Stopping, Some(workload)) => self.start_if_ready(workload, remote),
            (Running | Inherited | InheritedWithoutInfo, Some(workload)) => {
                self.update_pod_limit(workload).or_else(|| self.mirror_status(remote, Lane::Cleanup))
            }
            (_, None) if !job.is_suspended() && (self.awaits_checks_to_grow() || self.awaits_adoption()) => {
                None
            }
            (Running | Inherited | InheritedWithoutInfo, None) => self.stop(now),
            (Suspended | Stopping, None) if job.in_doubt => Some(self.invalidate_write_in_doubt()),
            (Suspended | Stopping, None) if let Some(write) = self.save_progress(remote) => Some(write),
            // Some operators allow no edit of a template while the job has pods.
            (Stopping, None) if !job.active => Some(self.restore()),
            (Stopping, None) if job.runs == Runs::Here => self.force_stopping_status(),
            (Suspended, None) if let Some(write) = self.mark_failed(now) => Some(write),
            (Suspended | Stopping, None) => self.show_no_copy(remote),
        }
    }

    fn start_if_ready(&self, workload: &Workload, remote: RemoteJob) -> Option<Write> {
        let (job, is_placed) = (self.job, workload.status.placed_on().is_some());
        if is_placed && !job.kind.starts_when_placed() {
            return self.mirror_status(remote, Lane::Cleanup);
        }
        // The job must not look started while the worker may still refuse its copy.
        let awaits_copy = is_placed && !matches!(remote, RemoteJob::Copy(_));
        let is_blocked = self.blocker().is_some() && job.is_stopped() && job.runs != Runs::OnWorkers;
        if awaits_copy || is_blocked { None } else { self.start(workload) }
    }

    /// True if the job's only slice is a replacement that has quota, and is not admitted yet. Kueue finishes the old slice
    /// that early, and the job has to run on through a takeover.
    fn awaits_checks_to_grow(&self) -> bool {
        self.job.is_elastic
            && self.owned_workload().is_some_and(|Workload { meta, status, .. }| {
                let was_never_admitted = status.scheduling_stats.is_none() && !status.is_admitted();
                meta.annotation(keys::REPLACEMENT_FOR).is_some()
                    && status.reservation().is_some()
                    && was_never_admitted
                    && !meta.deleting
            })
    }

    /// True if a manager's replacement slice was admitted before the job became its owner.
    fn awaits_adoption(&self) -> bool {
        self.job.is_elastic
            && self.workload.is_some_and(|slice| {
                let is_replacement = slice.meta.annotation(keys::REPLACEMENT_FOR).is_some();
                is_replacement
                    && slice.status.is_admitted()
                    && !slice.meta.deleting
                    && adopt(self.job, slice).is_some()
            })
    }

    /// Stops a job that runs with no admission. An imported pod runs on while the importer records its admission.
    fn stop(&self, now: Timestamp) -> Option<Write> {
        if self.job.is_imported() && !self.is_evicted_or_deleted() {
            return None;
        }
        Some(if self.job.kind.can_be_suspended_again() { self.suspend() } else { self.terminate(now) })
    }

    /// Returns the write that shows a suspended job as idle, once the job is known to have no copy on any worker.
    fn show_no_copy(&self, remote: RemoteJob) -> Option<Write> {
        let RemoteJob::NoCopy = remote else { return None };
        if !self.job.active {
            // This saves a write for a job that is admitted at once.
            return self.mirror_status(remote, Lane::Explanation).filter(|_| self.is_pending());
        }
        // A job that was never started at home has had no event from being suspended.
        let event = (!self.job.kind.starts_when_placed()).then(|| self.stopped_event());
        Some(self.mirror_status(remote, Lane::Lifecycle)?.with_events(event))
    }

    fn owned_workload(&self) -> Option<&'a Workload> {
        self.workload.filter(|workload| self.job.owns(workload))
    }

    fn unfinished_workload(&self) -> Option<&'a Workload> {
        self.owned_workload().filter(|workload| !workload.status.is_finished())
    }

    /// Returns the Workload if its admission lets this job run. A job that runs on workers needs a stored placement,
    /// and a job that runs here must have none. This rule keeps a job from running in two clusters.
    pub fn admitted_workload(&self) -> Option<&'a Workload> {
        self.owned_workload().filter(|workload| {
            let (job, status) = (self.job, &workload.status);
            let admitted_for = if status.placed_on().is_some() { Runs::OnWorkers } else { Runs::Here };
            let covers_job = || match job.shares_workload() {
                true => self.membership == Some(Membership::Runnable),
                false => job.is_inherited() || job.matches(workload, &self.cache.effective_requests),
            };
            status.is_admitted()
                && !self.is_evicted_or_deleted()
                && !self.is_over_quota
                && [admitted_for, Runs::Anywhere].contains(&job.runs)
                && covers_job()
        })
    }

    /// True if a pod that has ended or is being deleted must remain, since its Workload has yet to record the end.
    fn needs_finalizer(&self) -> bool {
        match self.job.shares_workload() {
            true => self.membership == Some(Membership::Retained),
            false => !self.job.meta.deleting && self.unfinished_workload().is_some(),
        }
    }

    fn is_evicted_or_deleted(&self) -> bool {
        self.owned_workload().is_some_and(|workload| workload.status.is_evicted() || workload.meta.deleting)
    }

    /// True if the scheduler has recorded that the Workload waits for quota.
    fn is_pending(&self) -> bool {
        let reserved = |workload: &'a Workload| workload.status.conditions.get(QUOTA_RESERVED);
        self.owned_workload().and_then(reserved).is_some_and(|condition| !condition.is_true())
    }

    fn sync_workload(&self) -> Option<Write> {
        let job = self.job;
        match self.workload {
            _ if job.meta.deleting || job.kind.is_external() => None,
            None if job.is_prebuilt() || job.ended.is_some() => None,
            None => self.create(),
            Some(workload) if workload.meta.deleting => None,
            Some(workload) if job.is_prebuilt() => {
                adopt(job, workload).or_else(|| self.jobs.report_wanted_pods(job, workload))
            }
            Some(workload) if job.owns(workload) && job.ended.is_none() => self.update_or_delete(workload),
            Some(_) => None,
        }
    }

    /// Creates the Workload once the job is stopped. Only then are the templates as the user wrote them.
    fn create(&self) -> Option<Write> {
        let spec = self.job.is_stopped().then(|| self.jobs.workload_spec(self.job))?.ok()?;
        let mut metadata = ownership(self.job);
        json_patch::merge(&mut metadata, &admission_gates_patch(self.job.gated_by()));
        if self.job.is_elastic {
            let annotations = json!({keys::ELASTIC_JOB: "true", keys::SLICE_NAME: self.job.workload.name()});
            json_patch::merge(&mut metadata, &json!({"annotations": annotations}));
        }
        self.jobs.create_workload(&self.job.workload, self.job, &[], &spec, &metadata)
    }

    /// Updates an outdated Workload. An immutable Workload is deleted instead, and then created again.
    fn update_or_delete(&self, workload @ Workload { meta, spec, status }: &Workload) -> Option<Write> {
        let job = self.job;
        let is_immutable = status.reservation().is_some() || status.is_finished();
        let is_outdated = !job.is_inherited()
            && (spec.queue_name != job.queue_name() || self.job_was_edited(workload, is_immutable));
        // The job was thought to be deleted, and is back.
        let was_orphaned =
            status.conditions.get_if_true(FINISHED).is_some_and(|end| end.reason == OWNER_NOT_FOUND);
        if was_orphaned
            || is_superseded(workload)
            || is_outdated && (is_immutable || job.pod_set_error.is_some())
        {
            let message = format!("Deleted Workload {}, which no longer matches.", meta.key.name());
            Some(Write::delete(Lane::Lifecycle, meta).with_events([job.event("DeletedWorkload", &message)]))
        } else if is_outdated && job.is_stopped() {
            let spec = json!({
                "queueName": job.queue_name(),
                "podSets": job.pod_sets,
                "maximumExecutionTimeSeconds": job.time_limit(),
            });
            Some(update(job, workload, json!({"spec": spec})))
        } else {
            let gates = update_admission_gates(workload, job.gated_by());
            gates.or_else(|| self.jobs.update_priority_class(job, workload))
        }
    }

    /// True if the job differs from its Workload. Until the job starts, the user may also edit where its pods go. For
    /// an immutable Workload, only edits that affect admission count, since operators also rewrite their jobs.
    fn job_was_edited(&self, workload: &Workload, is_immutable: bool) -> bool {
        let (job, spec) = (self.job, &workload.spec);
        if !job.is_stopped() {
            return !job.matches(workload, &self.cache.effective_requests);
        }
        // A slice of the wrong size releases its quota and is then edited, so that it keeps its past and stays held.
        // A slice whose job is on its way to a worker can release its quota only by being deleted.
        let is_dispatched = job.runs != Runs::Here && spec.active && !workload.status.is_evicted();
        let resized = (job.is_elastic && is_immutable && !is_dispatched)
            .then(|| elastic::with_counts_of(&job.pod_sets, &spec.pod_sets));
        let own = resized.as_deref().unwrap_or(&job.pod_sets);
        let same_pods =
            *own == *spec.pod_sets || is_immutable && pod_sets::are_scheduled_alike(own, &spec.pod_sets);
        !same_pods || job.time_limit() != spec.maximum_execution_time_seconds
    }
}

fn is_unowned(Workload { meta, .. }: &Workload) -> bool {
    meta.controller.is_none() && !is_for_pod_group(meta)
}

/// Makes a job the owner of its prebuilt Workload, unless that has an owner or is for another attempt.
pub(super) fn adopt(job: &Job, workload: &Workload) -> Option<Write> {
    (job.is_prebuilt() && is_unowned(workload) && job.is_of_same_attempt(workload))
        .then(|| Write::merge(Lane::Lifecycle, &workload.meta, json!({"metadata": ownership(job)})))
}
