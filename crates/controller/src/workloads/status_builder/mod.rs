//! The changes that can be made to a Workload's status, with the events that go with them. This file has the
//! reservation, the admission checks and the admission. The `reconciler` module decides which change is due.

mod eviction;
mod placement;
mod pods;

use jiff::Timestamp;
use roadstead_api::kueue::condition::{
    ADMITTED, BLOCKED_ON_PREEMPTION_GATES, DEACTIVATION_TARGET, EVICTED, FINISHED, PODS_READY, PREEMPTED,
    QUOTA_RESERVED, REQUEUED, WAITING_FOR_REPLACEMENTS, WORKER_UNREACHABLE,
};
use roadstead_api::kueue::{
    Admission, CheckState, CheckStatus, DependencyStatus, PodSetRequest, WorkloadStatus,
};
use roadstead_model::cluster::{Kind, KubeEvent, Lane, Write};
use roadstead_model::messages::{Reason, equal_ignoring_numbers};
use serde_json::json;

pub use self::eviction::Eviction;
pub use self::placement::{NODE_FAILURES, RUNS_ON_WORKER};
pub use self::pods::{OVERSIZED_PODS, describe_oversized};
use super::engine_input::is_about_admission_gates;
use super::slices::{SLICE_REPLACED, is_growth};
use super::stored::is_offer;
use super::{Ending, OWNER_NOT_FOUND, Workload};
use crate::conditions::condition;
use crate::workloads::{CheckUpdate, DependencyReport, TopologyReport};

/// Kueue's field manager. Kueue removes an admission by leaving it out of a server-side apply under this name, so using
/// the same name lets a cluster switch back to Kueue.
pub const STATUS_MANAGER: &str = "kueue-admission";
const OWNED_CONDITIONS: [&str; 11] = [
    QUOTA_RESERVED,
    ADMITTED,
    PODS_READY,
    EVICTED,
    PREEMPTED,
    REQUEUED,
    DEACTIVATION_TARGET,
    FINISHED,
    WAITING_FOR_REPLACEMENTS,
    BLOCKED_ON_PREEMPTION_GATES,
    WORKER_UNREACHABLE,
];
/// The message of a check that the ClusterQueue no longer requires.
const CHECK_REMOVED: &str = "The queue no longer has this check.";

/// The reason of the condition `Requeued` while a Workload's claims cannot be charged.
pub const INADMISSIBLE: &str = "Inadmissible";

/// The stored status, with changes that are not written yet.
pub struct StatusBuilder<'a> {
    workload: &'a Workload,
    pub status: WorkloadStatus,
    now: Timestamp,
    events: Vec<KubeEvent>,
}

impl<'a> StatusBuilder<'a> {
    pub fn new(workload: &'a Workload, now: Timestamp) -> Self {
        Self { workload, status: workload.status.clone(), now, events: Vec::new() }
    }

    /// Returns the write that stores the changes, if there are any.
    pub fn into_write(mut self, lane: Lane, has_external_nominations: bool) -> Option<Write> {
        if self.status == self.workload.status {
            return None;
        }
        self.status.conditions.retain(|type_| OWNED_CONDITIONS.contains(&type_));
        let mut status = json!(self.status);
        // An external dispatcher owns this field, so leaving the field out of the apply would not clear it.
        if has_external_nominations {
            let nominations = json!({"nominatedClusterNames": self.status.nominated_cluster_names});
            json_patch::merge(&mut status, &nominations);
        }
        Some(Write::apply_status(lane, &self.workload.meta, STATUS_MANAGER, status).with_events(self.events))
    }

    fn set(&mut self, type_: &str, is_true: bool, reason: &str, message: &str) {
        self.status.conditions.set(condition(type_, is_true, reason, message, &self.workload.meta, self.now));
    }

    fn event(&self, reason: &str, message: &str) -> KubeEvent {
        KubeEvent::new(Kind::WORKLOAD, &self.workload.meta, STATUS_MANAGER, reason, message)
    }

    /// Records an event on both the Workload and its job, since users run `kubectl describe` on the job.
    fn record_with_job(&mut self, event: KubeEvent) {
        self.events.extend(event.for_owners_of(&self.workload.meta));
        self.events.push(event);
    }

    /// Records how long the Workload has waited. An offer gets no such event, since its manager records one at home.
    fn record_wait(&mut self, reason: &str, prefix: &str) {
        if !is_offer(self.workload) {
            let requeued = self.status.conditions.get_if_true(REQUEUED);
            let since = requeued.map_or(self.workload.meta.created, |requeued| requeued.last_transition_time);
            let seconds = self.now.duration_since(since.into()).as_secs().max(0);
            self.events.push(self.event(reason, &format!("{prefix} after {seconds}s.")));
        }
    }

    /// Sets the reason why the Workload is pending. A message that differs only in its figures is not worth a write.
    pub fn set_pending_reason(&mut self, Reason { reason, message }: &Reason, requests: Vec<PodSetRequest>) {
        let is_current = self.status.conditions.get(QUOTA_RESERVED).is_some_and(|stored| {
            !stored.is_true()
                && stored.reason == *reason
                && stored.observed_generation == Some(self.workload.meta.generation)
                && equal_ignoring_numbers(&stored.message, message)
        });
        if !is_current || self.status.resource_requests != requests {
            self.clear_reservation(reason, message);
            self.status.resource_requests = requests;
            self.record_with_job(self.event(reason, message).warning());
        }
    }

    /// Marks a Workload whose claims cannot be charged, as Kueue does. The condition of an eviction is left as it is.
    pub fn set_inadmissible(&mut self, cause: Option<Reason>) {
        match (self.status.conditions.get(REQUEUED), cause) {
            (Some(stored), _) if stored.reason != INADMISSIBLE => {}
            (Some(stored), Some(cause)) if equal_ignoring_numbers(&stored.message, &cause.message) => {}
            (_, Some(cause)) => self.set(REQUEUED, false, INADMISSIBLE, &cause.message),
            (Some(_), None) => self.status.conditions.retain(|type_| type_ != REQUEUED),
            (None, None) => {}
        }
    }

    /// Reports, once, that the Workload's last admission gate has been removed. Call this only if nothing blocks it.
    pub fn report_admission_gates_cleared(&mut self) {
        if self.status.conditions.get(QUOTA_RESERVED).is_some_and(is_about_admission_gates) {
            let message = "The job's last admission gate has been removed.";
            self.clear_reservation("PendingEvaluation", message);
            self.record_with_job(self.event("AdmissionGateCleared", message));
        }
    }

    fn clear_reservation(&mut self, reason: &str, message: &str) {
        self.status.admission = None;
        self.status.unhealthy_nodes.clear();
        self.set(QUOTA_RESERVED, false, reason, message);
        self.set(ADMITTED, false, "NoReservation", "The Workload has no quota.");
    }

    pub fn reserve(&mut self, admission: Admission) {
        let message = format!("Quota is reserved in ClusterQueue {:?}", admission.cluster_queue);
        self.set(QUOTA_RESERVED, true, "QuotaReserved", &format!("{message}."));
        self.record_wait("QuotaReserved", &format!("{message},"));
        for earlier in [EVICTED, PREEMPTED] {
            if self.status.conditions.is_true(earlier) {
                self.set(earlier, false, "QuotaReserved", "The Workload has reserved quota again.");
            }
        }
        self.unblock_preemption("QuotaReserved", "The Workload has reserved quota.");
        self.status.admission = Some(admission);
        self.status.resource_requests.clear();
        self.status.preempted_by = None;
        self.reset_checks();
        self.status.cluster_name = None;
        self.status.placement.iter_mut().for_each(|placement| placement.setback = None);
    }

    /// Records what a job's dependencies need recorded, or that they have been `met`.
    pub fn set_dependencies(&mut self, report: &DependencyReport, met: bool) {
        let status = DependencyStatus { met, records: if met { Vec::new() } else { report.records.clone() } };
        self.status.dependencies = (status != DependencyStatus::default()).then(|| status.into());
    }

    pub fn finish(&mut self, Ending { reason, message }: &Ending) {
        self.set(FINISHED, true, reason, message);
        if *reason == SLICE_REPLACED {
            self.record_with_job(self.event(reason, message));
        } else if *reason != OWNER_NOT_FOUND {
            let meta = &self.workload.meta;
            let message = format!("Workload {} finished as {reason}: {message}", meta.key.name());
            self.events.extend(self.event("FinishedWorkload", &message).for_owners_of(meta));
        }
    }

    /// Returns a new `Pending` state for a check. A `Retry` that it replaces is counted.
    fn pending_check(&self, name: &str) -> CheckStatus {
        let old = self.status.admission_checks.iter().find(|check| check.name == name);
        let retried = old.is_some_and(|check| check.state == CheckState::Retry);
        let retries = old.and_then(|check| check.retry_count);
        CheckStatus {
            name: name.into(),
            state: CheckState::Pending,
            last_transition_time: self.now.into(),
            message: String::new(),
            requeue_after_seconds: old.and_then(|check| check.requeue_after_seconds),
            retry_count: retried.then(|| retries.unwrap_or(0).saturating_add(1)),
            pod_set_updates: Vec::new(),
        }
    }

    /// Lists the `required` checks, and marks the others ready. Entries stay, since their controllers may own fields.
    pub fn sync_checks(&mut self, required: &[&str]) {
        for name in required {
            match self.status.admission_checks.iter().find(|check| check.name == *name) {
                None => self.status.admission_checks.push(self.pending_check(name)),
                Some(check) if check.message == CHECK_REMOVED => {
                    self.set_check(name, CheckState::Pending, "")
                }
                Some(_) => {}
            }
        }
        let listed = self.status.admission_checks.iter().map(|check| check.name.clone());
        for name in listed.filter(|name| !required.contains(&name.as_str())).collect::<Vec<_>>() {
            self.set_check(&name, CheckState::Ready, CHECK_REMOVED);
        }
    }

    fn reset_checks(&mut self) {
        let reset = |check: &CheckStatus| {
            if check.state == CheckState::Pending { check.clone() } else { self.pending_check(&check.name) }
        };
        self.status.admission_checks = self.status.admission_checks.iter().map(reset).collect();
    }

    pub fn set_check(&mut self, name: &str, state: CheckState, message: &str) {
        if let Some(check) = self.status.admission_checks.iter_mut().find(|check| check.name == name) {
            if check.state != state {
                check.last_transition_time = self.now.into();
            }
            (check.state, check.message) = (state, message.into());
        }
    }

    pub fn update_checks(&mut self, updates: &[CheckUpdate]) {
        for update in updates {
            self.set_check(&update.check, update.state, &update.message);
            for check in self.status.admission_checks.iter_mut().filter(|check| check.name == update.check) {
                check.requeue_after_seconds = update.requeue_after_seconds;
                check.pod_set_updates.clone_from(&update.pod_set_updates);
            }
        }
    }

    pub fn admit_if_ready(&mut self, topology: Option<&TopologyReport>) {
        if self.status.conditions.is_true(ADMITTED) || is_growth(self.workload) {
            return;
        }
        let unready = self.status.admission_checks.iter().filter(|check| check.state != CheckState::Ready);
        let unready: Vec<_> = unready.map(|check| format!("{:?}", check.name)).collect();
        if !unready.is_empty() {
            let message = format!("Waiting for AdmissionCheck {}.", unready.join(", "));
            self.set(ADMITTED, false, "UnsatisfiedAdmissionChecks", &message);
        } else if !self.wait_for_topology(topology) {
            self.set(ADMITTED, true, "Admitted", "The job may run.");
            self.record_wait("Admitted", "Admitted");
        }
    }
}
