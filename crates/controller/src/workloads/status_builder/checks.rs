//! The states of a Workload's admission checks, and the admission that follows once all of them are ready.

use roadstead_api::kueue::condition::ADMITTED;
use roadstead_api::kueue::{CheckState, CheckStatus};

use super::StatusBuilder;
use crate::workloads::{CheckUpdate, TopologyReport};

/// The message of a check that the ClusterQueue no longer requires.
const CHECK_REMOVED: &str = "The queue no longer has this check.";

impl StatusBuilder<'_> {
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

    pub(super) fn reset_checks(&mut self) {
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
        if self.status.conditions.is_true(ADMITTED) {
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
