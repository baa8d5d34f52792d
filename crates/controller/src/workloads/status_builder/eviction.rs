//! The way back to the queue, or out of it.

use jiff::Timestamp;
use roadstead_api::kueue::EvictionCount;
use roadstead_api::kueue::condition::{ADMITTED, DEACTIVATION_TARGET, EVICTED, PREEMPTED, REQUEUED};

use super::{NODE_FAILURES, OVERSIZED_PODS, StatusBuilder};
use crate::workloads::deadlines::{OUT_OF_TIME, retry_at};
use crate::workloads::record::PendingEviction;

pub struct Eviction {
    pub reason: &'static str,
    /// What lay behind the reason, or empty.
    pub cause: String,
    pub message: String,
}

pub const DEACTIVATED: &str = "Deactivated";

impl Eviction {
    pub fn new(reason: &'static str, message: String) -> Self {
        Self { reason, cause: String::new(), message }
    }

    pub fn deactivation(cause: String, message: String) -> Self {
        Self { reason: DEACTIVATED, cause, message }
    }
}

impl StatusBuilder<'_> {
    /// Tells the job to stop. The quota stays held until it has.
    pub fn evict(&mut self, Eviction { reason, cause, message }: Eviction) {
        let deactivated = reason == DEACTIVATED;
        let full_reason =
            if deactivated && !cause.is_empty() { format!("{reason}DueTo{cause}") } else { reason.into() };
        // An earlier eviction may still stand, and its time must not.
        self.status.conditions.retain(|type_| type_ != EVICTED);
        self.set(EVICTED, true, &full_reason, &message);
        self.notes.push(self.note(&format!("EvictedDueTo{full_reason}"), &message));
        let evictions = &mut self.status.scheduling_stats.get_or_insert_default().evictions;
        match evictions.iter_mut().find(|each| each.reason == reason && each.underlying_cause == cause) {
            Some(counted) => counted.count = counted.count.saturating_add(1),
            None => {
                evictions.push(EvictionCount { reason: reason.into(), underlying_cause: cause, count: 1 })
            }
        }
        if let Some(end) = retry_at(&self.status) {
            self.pause_until(end);
        }
        if deactivated {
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

    pub fn preempt(
        &mut self,
        PendingEviction { preemptor, reason: words, preemptor_event: receipt }: &PendingEviction,
    ) {
        self.evict(Eviction::new(PREEMPTED, words.message.clone()));
        self.set(PREEMPTED, true, words.reason, &words.message);
        self.status.preempted_by = Some(preemptor.clone());
        self.tell_both(self.note(PREEMPTED, &words.message));
        self.notes.extend(receipt.clone());
    }

    /// How many times it has had to pause.
    pub fn pauses(&self) -> u32 {
        let count = self.status.requeue_state.as_ref().and_then(|state| state.count);
        count.and_then(|count| count.try_into().ok()).unwrap_or(0)
    }

    pub fn pause_until(&mut self, end: Timestamp) {
        let state = self.status.requeue_state.get_or_insert_default();
        state.count = Some(state.count.unwrap_or(0).saturating_add(1));
        state.requeue_at = Some(end.into());
    }

    /// Gives the quota back, once nothing can be using it.
    pub fn release(&mut self, message: &str) {
        self.add_execution_time();
        self.await_start(false);
        self.hold_nothing("PendingEvaluation", message);
        self.status.nominated_cluster_names.clear();
        self.status.cluster_name = None;
        if let Some(placement) = &mut self.status.placement {
            placement.cluster = None;
        }
        self.say_if_requeued();
    }

    /// A job is back in the queue as soon as it has stopped, unless its eviction comes with a pause.
    fn say_if_requeued(&mut self) {
        if let Some(evicted) = self.status.conditions.holding(EVICTED).cloned() {
            self.set(
                REQUEUED,
                [PREEMPTED, NODE_FAILURES, OVERSIZED_PODS].contains(&evicted.reason.as_str()),
                &evicted.reason,
                &evicted.message,
            );
        }
    }

    /// One that is reactivated after running out of time gets its whole allowance again.
    fn add_execution_time(&mut self) {
        let Some(admitted) = self.status.conditions.holding(ADMITTED) else { return };
        let seconds = self.now.duration_since(admitted.last_transition_time.into()).as_secs().max(0);
        let past = self.status.accumulated_past_execution_time_seconds.unwrap_or(0);
        let total = past.saturating_add(seconds.try_into().unwrap_or(i32::MAX));
        let ran_out = self
            .status
            .conditions
            .holding(EVICTED)
            .is_some_and(|evicted| evicted.reason.ends_with(OUT_OF_TIME));
        self.status.accumulated_past_execution_time_seconds = (!ran_out).then_some(total);
    }

    pub fn requeue(&mut self, reason: &str) {
        self.set(REQUEUED, true, reason, "It is back in the queue.");
        if let Some(state) = &mut self.status.requeue_state {
            state.requeue_at = None;
        }
    }

    /// The first step, which stores the `cause` before `spec.active` is changed.
    pub fn target_for_deactivation(&mut self, cause: &str, message: &str) {
        self.set(DEACTIVATION_TARGET, true, cause, message);
        let event = if cause == "AdmissionCheck" { "AdmissionCheckRejected" } else { cause };
        self.tell_both(self.note(event, message).warning());
    }

    /// Carries out a `DeactivationTarget`, and takes it away.
    pub fn deactivate(&mut self, eviction: Eviction) {
        let evicted = self.status.conditions.holding(EVICTED);
        if evicted.is_some_and(|evicted| evicted.reason.starts_with(eviction.reason)) {
            // It has outlived its removal, as it does when another field manager set it.
            self.set(DEACTIVATION_TARGET, false, eviction.reason, "It has been deactivated.");
            self.reset_checks();
        } else {
            self.evict(eviction);
            self.status.conditions.retain(|type_| type_ != DEACTIVATION_TARGET);
            if self.status.reservation().is_none() {
                self.say_if_requeued();
            }
        }
    }
}
