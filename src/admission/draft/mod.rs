//! The changes that a Workload's status can go through. Which of them is due is decided in `transitions`.

use jiff::{SignedDuration, Timestamp};
use roadstead_api::kueue::condition::{
    ADMITTED, DEACTIVATION_TARGET, EVICTED, FINISHED, PREEMPTED, QUOTA_RESERVED, REQUEUED,
};
use roadstead_api::kueue::{Admission, CheckState, CheckStatus, EvictionCount, Placement, WorkloadStatus};

use super::queue_status::condition;
use super::{Ending, Workload};
use crate::cluster::{Kind, Lane, Note, Write};
use crate::model::words::{Words, excerpt, same_but_for_figures};
use crate::model::workload::requests;

/// Kueue removes an admission by leaving it out of an apply under this name. Using the same name is what
/// lets a cluster go back to Kueue.
pub const STATUS_MANAGER: &str = "kueue-admission";
const OUR_CONDITIONS: [&str; 7] =
    [QUOTA_RESERVED, ADMITTED, EVICTED, PREEMPTED, REQUEUED, DEACTIVATION_TARGET, FINISHED];

/// The message of an entry whose check the queue no longer has.
const CHECK_DROPPED: &str = "The queue no longer has this check.";

pub struct Eviction {
    pub reason: &'static str,
    /// What lay behind a deactivation, or empty.
    pub cause: String,
    pub message: String,
}

/// The stored status, with changes that are not written yet.
pub struct Draft<'a> {
    workload: &'a Workload,
    pub status: WorkloadStatus,
    now: Timestamp,
    notes: Vec<Note>,
}

impl<'a> Draft<'a> {
    pub fn new(workload: &'a Workload, now: Timestamp) -> Self {
        Self { workload, status: workload.status.clone(), now, notes: Vec::new() }
    }

    /// The write that stores the changes, if there are any.
    pub fn into_write(mut self, lane: Lane) -> Option<Write> {
        if self.status == self.workload.status {
            return None;
        }
        self.status.conditions.retain(|type_| OUR_CONDITIONS.contains(&type_));
        Some(Write::apply_status(lane, &self.workload.meta, STATUS_MANAGER, self.status).noting(self.notes))
    }

    fn set(&mut self, type_: &str, holds: bool, reason: &str, message: &str) {
        self.status.conditions.set(condition(type_, holds, reason, message, &self.workload.meta, self.now));
    }

    fn note(&self, reason: &str, message: &str) -> Note {
        Note::new(Kind::WORKLOAD, &self.workload.meta, STATUS_MANAGER, reason, message)
    }

    /// People describe their job, not its Workload, so what concerns them goes to both.
    fn tell_both(&mut self, note: Note) {
        self.notes.extend(note.for_controller_of(&self.workload.meta));
        self.notes.push(note);
    }

    fn seconds_waited(&self) -> i64 {
        let since = self
            .status
            .conditions
            .holding(REQUEUED)
            .map_or(self.workload.meta.created, |each| each.last_transition_time);
        self.now.duration_since(since.into()).as_secs().max(0)
    }

    pub fn explain(&mut self, Words { reason, message }: &Words) {
        let said =
            self.status.conditions.get(QUOTA_RESERVED).filter(|said| !said.holds() && said.reason == *reason);
        let current = said.filter(|said| said.observed_generation == Some(self.workload.meta.generation));
        if !current.is_some_and(|said| same_but_for_figures(&said.message, message)) {
            self.hold_nothing(reason, message);
            self.status.resource_requests = requests(&self.workload.spec);
            self.tell_both(self.note(reason, message).warning());
        }
    }

    fn hold_nothing(&mut self, reason: &str, message: &str) {
        self.status.admission = None;
        self.set(QUOTA_RESERVED, false, reason, message);
        self.set(ADMITTED, false, "NoReservation", "It holds no quota.");
    }

    pub fn reserve(&mut self, admission: Admission, cluster: Option<&str>) {
        let message = format!("Quota is reserved in ClusterQueue {:?}", admission.cluster_queue);
        self.set(QUOTA_RESERVED, true, "QuotaReserved", &format!("{message}."));
        self.notes.push(self.note("QuotaReserved", &format!("{message}, after {}s.", self.seconds_waited())));
        for earlier in [EVICTED, PREEMPTED] {
            if self.status.conditions.holds(earlier) {
                self.set(earlier, false, "QuotaReserved", "It has reserved quota again.");
            }
        }
        self.status.admission = Some(admission);
        self.status.resource_requests.clear();
        self.reset_checks();
        self.status.cluster_name = None;
        self.status.nominated_cluster_names = cluster.into_iter().map(String::from).collect();
        if cluster.is_some() {
            self.status.placement =
                Some(Placement { cluster: None, attempt: self.status.attempt().saturating_add(1) });
        }
    }

    fn pending(&self, name: &str) -> CheckStatus {
        let before = self.status.admission_checks.iter().find(|check| check.name == name);
        let retried = before.is_some_and(|check| check.state == CheckState::Retry);
        let retries = before.and_then(|check| check.retry_count);
        CheckStatus {
            name: name.into(),
            state: CheckState::Pending,
            last_transition_time: self.now.into(),
            message: String::new(),
            requeue_after_seconds: None,
            retry_count: if retried { Some(retries.unwrap_or(0).saturating_add(1)) } else { retries },
            pod_set_updates: Vec::new(),
        }
    }

    /// Lists the `required` checks. An entry is never removed, since its controller may own fields of it.
    pub fn follow_checks(&mut self, required: &[&str]) {
        for name in required {
            match self.status.admission_checks.iter().find(|check| check.name == *name) {
                None => self.status.admission_checks.push(self.pending(name)),
                Some(check) if check.message == CHECK_DROPPED => {
                    self.answer_check(name, CheckState::Pending, "")
                }
                Some(_) => {}
            }
        }
        let listed = self.status.admission_checks.iter().map(|check| check.name.clone());
        for name in listed.filter(|name| !required.contains(&name.as_str())).collect::<Vec<_>>() {
            self.answer_check(&name, CheckState::Ready, CHECK_DROPPED);
        }
    }

    fn reset_checks(&mut self) {
        let reset = |check: &CheckStatus| {
            if check.state == CheckState::Pending { check.clone() } else { self.pending(&check.name) }
        };
        self.status.admission_checks = self.status.admission_checks.iter().map(reset).collect();
    }

    pub fn answer_check(&mut self, name: &str, state: CheckState, message: &str) {
        if let Some(check) = self.status.admission_checks.iter_mut().find(|check| check.name == name) {
            if check.state != state {
                check.last_transition_time = self.now.into();
            }
            (check.state, check.message) = (state, message.into());
        }
    }

    /// Records the cluster that admitted the offer. Only after this is stored may the job be copied there.
    pub fn place(&mut self, fleet_check: &str) {
        let Some(cluster) = self.status.destination().map(String::from) else { return };
        let message = format!("Placed on worker cluster {cluster:?}.");
        self.answer_check(fleet_check, CheckState::Ready, &message);
        self.tell_both(self.note("MultiKueue", &message));
        self.status.nominated_cluster_names.clear();
        self.status.placement =
            Some(Placement { cluster: Some(cluster.clone()), attempt: self.status.attempt() });
        self.status.cluster_name = Some(cluster);
    }

    pub fn admit_if_checked(&mut self) {
        if self.status.conditions.holds(ADMITTED) {
            return;
        }
        let unready = self.status.admission_checks.iter().filter(|check| check.state != CheckState::Ready);
        let unready: Vec<_> = unready.map(|check| format!("{:?}", check.name)).collect();
        if unready.is_empty() {
            self.set(ADMITTED, true, "Admitted", "Its job may run.");
            self.notes.push(self.note("Admitted", &format!("Admitted after {}s.", self.seconds_waited())));
        } else {
            let message = format!("Waiting for AdmissionCheck {}.", unready.join(", "));
            self.set(ADMITTED, false, "UnsatisfiedAdmissionChecks", &message);
        }
    }

    /// Tells the job to stop. The quota stays held until it has.
    pub fn evict(&mut self, Eviction { reason, cause, message }: Eviction) {
        let full_reason = if cause.is_empty() { reason.to_owned() } else { format!("{reason}DueTo{cause}") };
        self.set(EVICTED, true, &full_reason, &message);
        self.notes.push(self.note(&format!("EvictedDueTo{full_reason}"), &message));
        let evictions = &mut self.status.scheduling_stats.get_or_insert_default().evictions;
        match evictions.iter_mut().find(|each| each.reason == reason && each.underlying_cause == cause) {
            Some(counted) => counted.count = counted.count.saturating_add(1),
            None => {
                evictions.push(EvictionCount { reason: reason.into(), underlying_cause: cause, count: 1 })
            }
        }
        self.pause_if_a_check_asks();
        self.reset_checks();
        if let Some(cluster) = self.status.cluster_name.take() {
            self.status.placement.get_or_insert_default().cluster = Some(cluster);
        }
        self.status.nominated_cluster_names.clear();
    }

    fn pause_if_a_check_asks(&mut self) {
        let retries = self.status.admission_checks.iter().filter(|check| check.state == CheckState::Retry);
        let ends = retries.filter_map(|check| {
            let pause = SignedDuration::from_secs(check.requeue_after_seconds?.into());
            Timestamp::from(check.last_transition_time).checked_add(pause).ok()
        });
        if let Some(end) = ends.max() {
            let state = self.status.requeue_state.get_or_insert_default();
            state.count = Some(state.count.unwrap_or(0).saturating_add(1));
            state.requeue_at = Some(end.into());
        }
    }

    /// Gives the quota back, once nothing can be using it.
    pub fn release(&mut self, message: &str) {
        self.hold_nothing("PendingEvaluation", message);
        self.status.nominated_cluster_names.clear();
        self.status.cluster_name = None;
        if let Some(placement) = &mut self.status.placement {
            placement.cluster = None;
        }
        if let Some(evicted) = self.status.conditions.holding(EVICTED).cloned() {
            self.set(REQUEUED, evicted.reason == PREEMPTED, &evicted.reason, &evicted.message);
        }
    }

    pub fn requeue(&mut self, reason: &str) {
        self.set(REQUEUED, true, reason, "It is back in the queue.");
        if let Some(state) = &mut self.status.requeue_state {
            state.requeue_at = None;
        }
    }

    pub fn target_for_deactivation(&mut self, check: &CheckStatus) {
        let message = format!("AdmissionCheck {:?} rejected it: {}", check.name, excerpt(&check.message));
        self.set(DEACTIVATION_TARGET, true, "AdmissionCheck", &message);
        self.tell_both(self.note("AdmissionCheckRejected", &message).warning());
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
        }
    }

    pub fn finish(&mut self, Ending { reason, message }: &Ending) {
        self.set(FINISHED, true, reason, message);
        let note = self.note(
            "FinishedWorkload",
            &format!("Workload {} finished: {message}", self.workload.meta.key.name()),
        );
        self.notes.extend(note.for_controller_of(&self.workload.meta).filter(|_| *reason != "OwnerNotFound"));
    }
}
