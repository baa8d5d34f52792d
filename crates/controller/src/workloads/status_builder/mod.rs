//! The changes that a Workload's status can go through. Which of them is due is decided in `transitions`.

mod checks;
mod eviction;
mod placement;
mod pods;
mod preemption_gates;
mod topology_assignment;

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::condition::{
    ADMITTED, BLOCKED_ON_PREEMPTION_GATES, DEACTIVATION_TARGET, EVICTED, FINISHED, PODS_READY, PREEMPTED,
    QUOTA_RESERVED, REQUEUED, WAITING_FOR_REPLACEMENTS, WORKER_UNREACHABLE,
};
use roadstead_api::kueue::{Admission, PodSetRequest, WorkloadStatus};
use roadstead_model::cluster::{Kind, KubeEvent, Lane, Write};
use roadstead_model::messages::{Reason, same_but_for_figures};
use serde_json::json;

pub use self::eviction::{DEACTIVATED, Eviction};
pub use self::pods::{OVERSIZED_PODS, oversized};
pub use self::topology_assignment::NODE_FAILURES;
use super::blockers::ADMISSION_GATED;
use super::{Ending, OWNER_GONE, Workload};
use crate::conditions::condition;

/// Kueue removes an admission by leaving it out of an apply under this name. Using the same name is what
/// lets a cluster go back to Kueue.
pub const STATUS_MANAGER: &str = "kueue-admission";
const OUR_CONDITIONS: [&str; 11] = [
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

/// The stored status, with changes that are not written yet.
pub struct StatusBuilder<'a> {
    workload: &'a Workload,
    pub status: WorkloadStatus,
    pub has_outside_dispatcher: bool,
    now: Timestamp,
    notes: Vec<KubeEvent>,
}

impl<'a> StatusBuilder<'a> {
    pub fn new(workload: &'a Workload, now: Timestamp) -> Self {
        Self {
            workload,
            status: workload.status.clone(),
            has_outside_dispatcher: false,
            now,
            notes: Vec::new(),
        }
    }

    /// The write that stores the changes, if there are any.
    pub fn into_write(mut self, lane: Lane) -> Option<Write> {
        if self.status == self.workload.status {
            return None;
        }
        self.status.conditions.retain(|type_| OUR_CONDITIONS.contains(&type_));
        let mut status = json!(self.status);
        // Leaving the field out would not take away what an outside dispatcher has written in it.
        if self.has_outside_dispatcher && !self.workload.status.nominated_cluster_names.is_empty() {
            json_patch::merge(
                &mut status,
                &json!({"nominatedClusterNames": self.status.nominated_cluster_names}),
            );
        }
        Some(Write::apply_status(lane, &self.workload.meta, STATUS_MANAGER, status).with_events(self.notes))
    }

    fn set(&mut self, type_: &str, holds: bool, reason: &str, message: &str) {
        self.status.conditions.set(condition(type_, holds, reason, message, &self.workload.meta, self.now));
    }

    fn note(&self, reason: &str, message: &str) -> KubeEvent {
        KubeEvent::new(Kind::WORKLOAD, &self.workload.meta, STATUS_MANAGER, reason, message)
    }

    /// People describe their job, not its Workload, so what concerns them goes to both.
    fn tell_both(&mut self, note: KubeEvent) {
        self.notes.extend(note.for_owners_of(&self.workload.meta));
        self.notes.push(note);
    }

    /// A manager tells of its job's wait at home, so an offer from one is spared these writes.
    fn tell_of_wait(&mut self, reason: &str, news: &str) {
        if self.workload.meta.label(keys::ORIGIN).is_none() {
            self.notes.push(self.note(reason, &format!("{news} after {}s.", self.seconds_waited())));
        }
    }

    fn seconds_waited(&self) -> i64 {
        let since = self
            .status
            .conditions
            .holding(REQUEUED)
            .map_or(self.workload.meta.created, |each| each.last_transition_time);
        self.now.duration_since(since.into()).as_secs().max(0)
    }

    pub fn explain(&mut self, Reason { reason, message }: &Reason, requests: Vec<PodSetRequest>) {
        let said =
            self.status.conditions.get(QUOTA_RESERVED).filter(|said| !said.holds() && said.reason == *reason);
        let current = said.filter(|said| said.observed_generation == Some(self.workload.meta.generation));
        let same_message = current.is_some_and(|said| same_but_for_figures(&said.message, message));
        if !same_message || self.status.resource_requests != requests {
            self.hold_nothing(reason, message);
            self.status.resource_requests = requests;
            self.tell_both(self.note(reason, message).warning());
        }
    }

    /// Says once that the last of its admission gates has been removed.
    pub fn clear_admission_gates(&mut self) {
        let said = self.status.conditions.get(QUOTA_RESERVED).filter(|it| it.reason == ADMISSION_GATED);
        // A closed preemption gate gives the same reason.
        if said.is_some_and(|it| it.message.contains(keys::ADMISSION_GATED_BY)) {
            let message = "Its last admission gate has been removed.";
            self.hold_nothing("PendingEvaluation", message);
            self.tell_both(self.note("AdmissionGateCleared", message));
        }
    }

    fn hold_nothing(&mut self, reason: &str, message: &str) {
        self.status.admission = None;
        self.status.unhealthy_nodes.clear();
        self.set(QUOTA_RESERVED, false, reason, message);
        self.set(ADMITTED, false, "NoReservation", "It holds no quota.");
    }

    pub fn reserve(&mut self, admission: Admission) {
        let message = format!("Quota is reserved in ClusterQueue {:?}", admission.cluster_queue);
        self.set(QUOTA_RESERVED, true, "QuotaReserved", &format!("{message}."));
        self.tell_of_wait("QuotaReserved", &format!("{message},"));
        for earlier in [EVICTED, PREEMPTED] {
            if self.status.conditions.holds(earlier) {
                self.set(earlier, false, "QuotaReserved", "It has reserved quota again.");
            }
        }
        self.unblock_preemption("QuotaReserved", "It has reserved quota.");
        self.status.admission = Some(admission);
        self.status.resource_requests.clear();
        self.status.preempted_by = None;
        self.reset_checks();
        self.status.cluster_name = None;
        self.status.placement.iter_mut().for_each(|placement| placement.setback = None);
    }

    pub fn finish(&mut self, Ending { reason, message }: &Ending) {
        self.set(FINISHED, true, reason, message);
        let note = self.note(
            "FinishedWorkload",
            &format!("Workload {} finished as {reason}: {message}", self.workload.meta.key.name()),
        );
        if *reason != OWNER_GONE {
            self.notes.extend(note.for_owners_of(&self.workload.meta));
        }
    }
}
