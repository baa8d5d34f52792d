//! Eviction, preemption gates, the release of quota, requeuing and deactivation.

use jiff::Timestamp;
use roadstead_api::kueue::condition::{
    ADMITTED, BLOCKED_ON_PREEMPTION_GATES, DEACTIVATION_TARGET, EVICTED, PREEMPTED, REQUEUED,
};
use roadstead_api::kueue::{EvictionCount, GatePosition, PreemptionGateStatus};

use super::{NODE_FAILURES, OVERSIZED_PODS, StatusBuilder};
use crate::workloads::deadlines::{EXECUTION_TIME_EXCEEDED, RUN_TIME_EXCEEDED, retry_at};
use crate::workloads::record::PendingEviction;
use crate::workloads::stored::{DEACTIVATED, is_deactivated};

pub struct Eviction {
    pub reason: &'static str,
    /// The underlying cause, as in `status.schedulingStats`. It may be empty.
    pub cause: String,
    pub message: String,
}

impl Eviction {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, cause: String::new(), message: message.into() }
    }

    pub fn due_to(self, cause: &str) -> Self {
        Self { cause: cause.into(), ..self }
    }
}

impl StatusBuilder<'_> {
    /// Sets `Evicted`, which makes the job stop. The quota stays reserved until the job has stopped.
    pub fn evict(&mut self, Eviction { reason, cause, message }: Eviction) {
        let is_deactivation = reason == DEACTIVATED;
        let full_reason = if is_deactivation && !cause.is_empty() {
            format!("{reason}DueTo{cause}")
        } else {
            reason.into()
        };
        // `Evicted` may still be true from an earlier eviction. Removing it gives this eviction a new transition time.
        self.status.conditions.retain(|type_| type_ != EVICTED);
        self.set(EVICTED, true, &full_reason, &message);
        self.events.push(self.event(&format!("EvictedDueTo{full_reason}"), &message));
        let evictions = &mut self.status.scheduling_stats.get_or_insert_default().evictions;
        match evictions.iter_mut().find(|past| past.reason == reason && past.underlying_cause == cause) {
            Some(counted) => counted.count = counted.count.saturating_add(1),
            None => {
                evictions.push(EvictionCount { reason: reason.into(), underlying_cause: cause, count: 1 })
            }
        }
        if let Some(end) = retry_at(&self.status) {
            self.back_off_until(end);
        }
        if is_deactivation {
            self.status.requeue_state = None;
        }
        self.reset_checks();
        self.unblock_preemption(&full_reason, &message);
        self.close_preemption_gates();
        if let Some(cluster) = self.status.cluster_name.take() {
            self.status.placement.get_or_insert_default().cluster = Some(cluster);
        }
        self.status.nominated_cluster_names.clear();
    }

    /// Warns a job, once in each attempt, that it will be stopped at this time.
    pub fn warn_of_time_limit(&mut self, end: Timestamp) {
        self.status.terms.get_or_insert_default().warned = true;
        self.record_with_job(
            self.event(
                "TimeLimitNear",
                &format!("The job reaches its time limit at {end:.0}, and is then stopped."),
            )
            .warning(),
        );
    }

    /// Evicts a job that has run for its time limit.
    pub fn evict_out_of_time(&mut self, reason: &'static str, message: &str) {
        self.evict(Eviction::new(reason, message));
        self.events.extend(self.event(reason, message).warning().for_owners_of(&self.workload.meta));
    }

    pub fn preempt(&mut self, eviction: &PendingEviction) {
        let message = &eviction.reason.message;
        self.evict(Eviction::new(PREEMPTED, message));
        self.set(PREEMPTED, true, eviction.reason.reason, message);
        self.status.preempted_by = Some(eviction.preemptor_uid.clone()).filter(|uid| !uid.is_empty());
        self.record_with_job(self.event(PREEMPTED, message));
        self.events.extend(eviction.preemptor_event.clone());
    }

    /// Returns how many times the Workload has been requeued with a backoff.
    pub fn requeue_count(&self) -> u32 {
        let count = self.status.requeue_state.as_ref().and_then(|state| state.count);
        count.and_then(|count| count.try_into().ok()).unwrap_or(0)
    }

    pub fn back_off_until(&mut self, end: Timestamp) {
        let state = self.status.requeue_state.get_or_insert_default();
        state.count = Some(state.count.unwrap_or(0).saturating_add(1));
        state.requeue_at = Some(end.into());
    }

    /// Releases the quota. The caller makes sure that nothing can be using it.
    pub fn release_quota(&mut self, message: &str) {
        self.add_execution_time();
        self.reset_pods_ready(false);
        self.clear_reservation("PendingEvaluation", message);
        self.status.nominated_cluster_names.clear();
        self.status.cluster_name = None;
        if let Some(placement) = &mut self.status.placement {
            placement.cluster = None;
        }
        self.set_requeued();
    }

    /// Sets `Requeued` after an eviction. The condition is false if the cause of the eviction has to pass first.
    fn set_requeued(&mut self) {
        if let Some(evicted) = self.status.conditions.get_if_true(EVICTED).cloned() {
            let at_once = [PREEMPTED, NODE_FAILURES, OVERSIZED_PODS, RUN_TIME_EXCEEDED]
                .contains(&evicted.reason.as_str());
            self.set(REQUEUED, at_once, &evicted.reason, &evicted.message);
        }
    }

    /// Adds this run to the past execution time. A job that ran out of time starts from 0 if it is reactivated.
    fn add_execution_time(&mut self) {
        let Some(admitted) = self.status.conditions.get_if_true(ADMITTED) else { return };
        let seconds = self.now.duration_since(admitted.last_transition_time.into()).as_secs().max(0);
        let past = self.status.accumulated_past_execution_time_seconds.unwrap_or(0);
        let total = past.saturating_add(seconds.try_into().unwrap_or(i32::MAX));
        let evicted = self.status.conditions.get_if_true(EVICTED);
        let ran_out = evicted
            .is_some_and(|it| it.reason.ends_with(EXECUTION_TIME_EXCEEDED) || it.reason == RUN_TIME_EXCEEDED);
        self.status.accumulated_past_execution_time_seconds = (!ran_out).then_some(total);
    }

    /// Gives a replacement that is being admitted the execution time of its job, which has run `since`.
    pub fn inherit_execution_time(&mut self, since: Timestamp) {
        if self.status.is_admitted() {
            let seconds = self.now.as_second().saturating_sub(since.as_second()).max(0);
            self.status.accumulated_past_execution_time_seconds =
                Some(seconds.try_into().unwrap_or(i32::MAX));
        }
    }

    pub fn requeue(&mut self, reason: &str) {
        self.set(REQUEUED, true, reason, "The job is back in the queue.");
        if let Some(state) = &mut self.status.requeue_state {
            state.requeue_at = None;
        }
    }

    /// Begins a deactivation by storing its cause. The next write sets `spec.active` to false.
    pub fn target_for_deactivation(&mut self, cause: &str, message: &str) {
        self.set(DEACTIVATION_TARGET, true, cause, message);
        let event = if cause == "AdmissionCheck" { "AdmissionCheckRejected" } else { cause };
        self.record_with_job(self.event(event, message).warning());
    }

    /// Evicts a Workload whose `spec.active` is false, and removes its `DeactivationTarget` condition.
    pub fn deactivate(&mut self, eviction: Eviction) {
        if is_deactivated(&self.status) {
            // The condition has survived its removal, as it does if another field manager set it.
            self.set(DEACTIVATION_TARGET, false, eviction.reason, "The Workload has been deactivated.");
            self.reset_checks();
        } else {
            self.evict(eviction);
            self.status.conditions.retain(|type_| type_ != DEACTIVATION_TARGET);
            if self.status.reservation().is_none() {
                self.set_requeued();
            }
        }
    }

    /// Gives each new gate an entry, so that whoever opens the gate finds it in the status.
    pub fn list_preemption_gates(&mut self) {
        for gate in &self.workload.spec.preemption_gates {
            if self.status.preemption_gates.iter().all(|listed| listed.name != gate.name) {
                self.status.preemption_gates.push(PreemptionGateStatus {
                    name: gate.name.clone(),
                    position: GatePosition::Closed,
                    last_transition_time: self.now.into(),
                });
            }
        }
    }

    /// Sets `BlockedOnPreemptionGates`. A Kueue manager opens the gate on the worker whose condition is the oldest, so
    /// the condition stays true until the Workload reserves quota or is evicted.
    pub fn block_on_preemption_gates(&mut self) {
        let message = "The Workload needs to preempt, but a preemption gate was closed.";
        self.set(BLOCKED_ON_PREEMPTION_GATES, true, "PreemptionGated", message);
    }

    pub(super) fn unblock_preemption(&mut self, reason: &str, message: &str) {
        if self.status.conditions.is_true(BLOCKED_ON_PREEMPTION_GATES) {
            self.set(BLOCKED_ON_PREEMPTION_GATES, false, reason, message);
        }
    }

    pub(super) fn close_preemption_gates(&mut self) {
        for gate in self.status.preemption_gates.iter_mut().filter(|it| it.position == GatePosition::Open) {
            gate.position = GatePosition::Closed;
            gate.last_transition_time = self.now.into();
        }
    }
}
