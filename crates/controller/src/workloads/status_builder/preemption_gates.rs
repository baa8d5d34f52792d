//! The positions of a Workload's preemption gates, and the condition `BlockedOnPreemptionGates`.

use roadstead_api::kueue::condition::BLOCKED_ON_PREEMPTION_GATES;
use roadstead_api::kueue::{GatePosition, PreemptionGateStatus};

use super::StatusBuilder;

impl StatusBuilder<'_> {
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
