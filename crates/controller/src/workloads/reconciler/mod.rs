//! Works out the next write to a Workload from its record and the reports. This is a pure function.
//!
//! ```text
//! pending ─▶ reserved ─▶ admitted ─▶ finished
//!    ▲          │ │          │
//!    ├─ refused ┘ └▶ evicted ◀┘
//!    └─ job stopped ────┘
//! ```
//!
//! *Refused* means that the worker has refused the offer, or that the job cannot start.

mod nomination;
mod pending;
mod reserved;

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::condition::{DEACTIVATION_TARGET, EVICTED};
use roadstead_api::kueue::{CheckState, CheckStatus, LocalQueueSpec, StopPolicy, WorkloadStatus};
use roadstead_engine::{DependencyWait, Engine, Ineligibility, PendingReason};
use roadstead_model::cluster::{Lane, Write};
use roadstead_model::messages::excerpt;
use roadstead_model::messages::rules::{DEPENDENCY_FAILED, ineligible};
use serde_json::json;

pub use self::nomination::next_dispatch_at;
use super::deadlines::DEADLINE_EXCEEDED;
use super::record::WorkloadRecord;
use super::slices::SliceRole;
use super::status_builder::{Eviction, StatusBuilder};
use super::stored::{DEACTIVATED, completion, is_deactivated, is_offer, local_queue_key};
use super::{AttemptState, CopyReport, Ending, JobReport, Reports, Workload};
use crate::config_cache::ConfigCache;
use crate::fencing::LEASE_LAPSED;

pub struct WorkloadReconciler<'a> {
    pub record: &'a WorkloadRecord,
    pub reports: &'a Reports,
    pub cache: &'a ConfigCache,
    pub engine: &'a Engine,
    pub now: Timestamp,
}

impl WorkloadReconciler<'_> {
    pub fn next_write(&self) -> Option<Write> {
        let Workload { meta, spec, status } = &self.record.stored;
        let deactivate = || Write::merge(Lane::Decision, meta, json!({"spec": {"active": false}}));
        match self.reports.slice {
            // If this slice gave up its admission first, the admission of the replaced slice would be in force again.
            SliceRole::TakingOver { inherits_hold } => return inherits_hold.then(deactivate),
            SliceRole::Replaced { passes_on_hold: true, .. } => return None,
            // The admission limits the charge until it is replaced too.
            SliceRole::Growing(ref growth) if growth.pod_sets != spec.pod_sets => {
                return Some(Write::merge(
                    Lane::Decision,
                    meta,
                    json!({"spec": {"podSets": growth.pod_sets}}),
                ));
            }
            _ => {}
        }
        if status.is_finished() || meta.deleting {
            return self.remove_finalizer().or_else(|| self.delete_if_expired());
        }
        // An unfinished Workload that has a job is deleted with that job. Otherwise it would be created again.
        if let Some(deletion) = self.delete_if_expired().filter(|_| self.reports.job == JobReport::None) {
            return Some(deletion);
        }
        if spec.active && status.conditions.is_true(DEACTIVATION_TARGET) {
            return Some(deactivate());
        }
        // If `requeueState` is still set after the deactivation, another field manager owns it.
        if !spec.active && is_deactivated(status) && status.requeue_state.is_some() {
            return Some(Write::remove_from_status(Lane::Explanation, meta, "requeueState"));
        }
        let mut builder = StatusBuilder::new(&self.record.stored, self.now);

        let lane = self.advance(&mut builder);
        builder.set_reachability(&self.reports.copy);
        if let SliceRole::Replacement { running_since: Some(since), .. } = self.reports.slice {
            builder.inherit_execution_time(since);
        }
        let has_external_nominations =
            !status.nominated_cluster_names.is_empty() && self.fleet_settings().dispatch.is_external();
        let Some(write) = builder.into_write(lane, has_external_nominations) else {
            return self.shrink_in_place();
        };
        Some(if self.record.assumed.reservation().is_some() { write.committing_quota() } else { write })
    }

    /// Removes the finalizer of a finished or deleted Workload, once nothing depends on the Workload.
    fn remove_finalizer(&self) -> Option<Write> {
        let (Workload { meta, status, .. }, job) = (&self.record.stored, &self.reports.job);
        // A job of a kind that is not watched counts as ended, since its end would never be reported.
        let has_job_ended = job.progress().is_none() || job.ending().is_some();
        let has_ended = status.is_finished() || has_job_ended && self.reports.pods.running.is_empty();
        // A copy that outlived its Workload would be taken for a stray.
        let is_done = has_ended && self.reports.copy == CopyReport::None;
        Write::finalizer(meta, keys::IN_USE, false).filter(|_| is_done || self.is_quota_unused())
    }

    /// Applies `objectRetentionPolicies`. A job that has not completed would only get a new Workload.
    fn delete_if_expired(&self) -> Option<Write> {
        let Workload { meta, status, .. } = &self.record.stored;
        let expiry = self.cache.deadlines.expiry(&self.record.stored)?;
        let would_be_recreated = self.reports.job.progress().is_some() && completion(status).is_none();
        (expiry <= self.now && !would_be_recreated).then(|| Write::delete(Lane::Cleanup, meta))
    }

    /// Makes the most urgent change to the status, and returns the lane in which to write it.
    fn advance(&self, builder: &mut StatusBuilder) -> Lane {
        let Workload { spec, status, .. } = &self.record.stored;
        let adopted = self.record.assumed.adoption().and_then(|adopted| adopted.status.reservation());
        let lease_deadline = self.cache.manager_leases.lease_deadline(&self.record.stored);
        if let Some(ending) = self.failure_by_rule().or_else(|| self.reports.ending()) {
            builder.finish(&ending);
        } else if !spec.active && status.conditions.is_true(DEACTIVATION_TARGET) {
            builder.deactivate(self.deactivation());
        } else if spec.active && lease_deadline.is_some_and(|at| at <= self.now) {
            builder.target_for_deactivation(LEASE_LAPSED, "The manager has not renewed its lease in time.");
        } else if let Some(check) = first_check_in(status, CheckState::Rejected).filter(|_| spec.active) {
            let message =
                format!("AdmissionCheck {:?} rejected it: {}.", check.name, excerpt(&check.message));
            builder.target_for_deactivation("AdmissionCheck", &message);
        } else if let (CopyReport::Adoptable(adoption), Some(admission)) = (&self.reports.copy, adopted) {
            builder.adopt(adoption, &self.cache.checks_for(admission), admission.clone());
        } else if let Some(admission) = status.reservation() {
            return self.advance_reserved(builder, admission);
        } else {
            if !spec.active && !is_deactivated(status) {
                builder.deactivate(self.deactivation());
                // The eviction is not counted, since the count is also what shows that a job has run before.
                builder.status.scheduling_stats.clone_from(&status.scheduling_stats);
            }
            return self.advance_pending(builder);
        }
        Lane::Decision
    }

    /// Returns how a job ends that has run out of time and has stopped, or whose dependencies can no longer be met.
    fn failure_by_rule(&self) -> Option<Ending> {
        let (Workload { meta, status, .. }, ending) = (&self.record.stored, self.reports.ending());
        if let Some(PendingReason::Ineligible(why)) = self.engine.pending_reason(&meta.key.0)
            && let Ineligibility::Dependency(DependencyWait::Unmet { .. }) = **why
            && self.reports.job.dependencies().is_none_or(|report| !report.is_recreated)
        {
            return Some(Ending { reason: DEPENDENCY_FAILED, message: ineligible(why, "").message });
        }
        let evicted =
            status.conditions.get_if_true(EVICTED).filter(|evicted| evicted.reason == DEADLINE_EXCEEDED)?;
        let has_failed = ending.map_or_else(|| self.is_quota_unused(), |ending| ending.reason != "Succeeded");
        has_failed.then(|| Ending { reason: DEADLINE_EXCEEDED, message: evicted.message.clone() })
    }

    /// True if nothing is left, in this cluster or on a worker, that could use the Workload's quota.
    fn is_quota_unused(&self) -> bool {
        let (workload, Reports { job, pods, attempt, .. }) = (&self.record.stored, self.reports);
        let has_no_copy = workload.status.placed_on().is_none()
            || *attempt == Some(AttemptState::CopyRemoved)
            || !self.reports.slice.is_current();
        // Whoever created a Workload with no job may run pods under its admission, and has to clear its reservation.
        let has_no_job = *job == JobReport::None && (!workload.status.is_admitted() || is_offer(workload));
        has_no_copy && pods.running.is_empty() && (has_no_job || job.is_stopped())
    }

    fn multikueue_check<'c>(&self, checks: &[&'c str]) -> Option<&'c str> {
        checks.iter().copied().find(|name| self.cache.is_multikueue_check(name))
    }

    fn deactivation(&self) -> Eviction {
        match self.record.stored.status.conditions.get_if_true(DEACTIVATION_TARGET) {
            Some(target) => Eviction::new(DEACTIVATED, &target.message).due_to(&target.reason),
            None => Eviction::new(DEACTIVATED, "The Workload's spec.active is false."),
        }
    }

    fn local_queue(&self) -> Option<&LocalQueueSpec> {
        self.cache.local_queues.get(&local_queue_key(&self.record.stored)).map(|queue| &queue.spec)
    }

    fn cluster_queue(&self) -> &str {
        self.local_queue().map_or("", |queue| &queue.cluster_queue)
    }

    fn local_stop_policy(&self) -> StopPolicy {
        self.local_queue().map(|queue| queue.stop_policy).unwrap_or_default()
    }

    fn stop_policy_of(&self, name: &str) -> StopPolicy {
        self.cache.cluster_queues.get(name).map(|queue| queue.spec.stop_policy).unwrap_or_default()
    }
}

fn first_check_in(status: &WorkloadStatus, state: CheckState) -> Option<&CheckStatus> {
    status.admission_checks.iter().find(|check| check.state == state)
}
