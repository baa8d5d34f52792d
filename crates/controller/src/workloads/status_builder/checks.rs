//! From a reservation to an admission: the entries of admission checks.

use roadstead_api::kueue::condition::ADMITTED;
use roadstead_api::kueue::{CheckState, CheckStatus};

use super::StatusBuilder;
use crate::workloads::{CheckAnswer, TopologyReport};

/// The message of an entry whose check the queue no longer has.
const CHECK_DROPPED: &str = "The queue no longer has this check.";

impl StatusBuilder<'_> {
    fn pending(&self, name: &str) -> CheckStatus {
        let before = self.status.admission_checks.iter().find(|check| check.name == name);
        let retried = before.is_some_and(|check| check.state == CheckState::Retry);
        let retries = before.and_then(|check| check.retry_count);
        CheckStatus {
            name: name.into(),
            state: CheckState::Pending,
            last_transition_time: self.now.into(),
            message: String::new(),
            requeue_after_seconds: before.and_then(|check| check.requeue_after_seconds),
            retry_count: retried.then(|| retries.unwrap_or(0).saturating_add(1)),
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

    pub(super) fn reset_checks(&mut self) {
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

    pub fn follow_answers(&mut self, answers: &[CheckAnswer]) {
        for answer in answers {
            self.answer_check(&answer.check, answer.state, &answer.message);
            for check in self.status.admission_checks.iter_mut().filter(|it| it.name == answer.check) {
                check.requeue_after_seconds = answer.requeue_after_seconds;
                check.pod_set_updates.clone_from(&answer.pod_set_updates);
            }
        }
    }

    pub fn admit_if_checked(&mut self, seats: Option<&TopologyReport>) {
        if self.status.conditions.holds(ADMITTED) {
            return;
        }
        let unready = self.status.admission_checks.iter().filter(|check| check.state != CheckState::Ready);
        let unready: Vec<_> = unready.map(|check| format!("{:?}", check.name)).collect();
        if !unready.is_empty() {
            let message = format!("Waiting for AdmissionCheck {}.", unready.join(", "));
            self.set(ADMITTED, false, "UnsatisfiedAdmissionChecks", &message);
        } else if !self.await_seats(seats) {
            self.set(ADMITTED, true, "Admitted", "Its job may run.");
            self.tell_of_wait("Admitted", "Admitted");
        }
    }
}
