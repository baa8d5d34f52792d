//! What a job's pods are doing, as its Workload shows it.

use roadstead_api::kueue::ReclaimablePods;
use roadstead_api::kueue::condition::{PODS_READY, WAITING_FOR_REPLACEMENTS};

use super::Draft;
use crate::admission::deadlines::{WAIT_FOR_RECOVERY, WAIT_FOR_START};

impl Draft<'_> {
    /// Takes back what was said of an earlier start's pods. With `announce`, says so even if nothing was.
    pub fn await_start(&mut self, announce: bool) {
        if announce || self.status.conditions.get(PODS_READY).is_some() {
            self.set(PODS_READY, false, WAIT_FOR_START, "Its pods are not all ready yet.");
        }
    }

    pub fn follow_readiness(&mut self, ready: bool) {
        let said = self.status.conditions.get(PODS_READY);
        let recovering = said.is_some_and(|said| said.reason == WAIT_FOR_RECOVERY);
        match (said.is_some_and(|said| said.holds()), ready) {
            (false, true) if recovering => {
                self.set(PODS_READY, true, "Recovered", "All its pods are ready again.")
            }
            (false, true) => self.set(PODS_READY, true, "Started", "All its pods are ready."),
            (true, false) => self.set(PODS_READY, false, WAIT_FOR_RECOVERY, "A pod is no longer ready."),
            _ => {}
        }
    }

    pub fn follow_replacements(&mut self, awaited: bool) {
        match (self.status.conditions.holds(WAITING_FOR_REPLACEMENTS), awaited) {
            (false, true) => {
                let message = "A pod of its group has failed or gone. Its quota is kept for a replacement.";
                self.set(WAITING_FOR_REPLACEMENTS, true, "PodsFailed", message);
                self.tell_both(self.note(WAITING_FOR_REPLACEMENTS, message).warning());
            }
            (true, false) => {
                self.set(WAITING_FOR_REPLACEMENTS, false, PODS_READY, "Its group is whole again.")
            }
            _ => {}
        }
    }

    /// An entry is never removed, since another field manager may own it.
    pub fn follow_reclaimable(&mut self, reclaimable: &[ReclaimablePods]) {
        let listed = &mut self.status.reclaimable_pods;
        listed.iter_mut().for_each(|entry| entry.count = 0);
        for new in reclaimable {
            match listed.iter_mut().find(|entry| entry.name == new.name) {
                Some(entry) => entry.count = new.count,
                None => listed.push(new.clone()),
            }
        }
    }
}
