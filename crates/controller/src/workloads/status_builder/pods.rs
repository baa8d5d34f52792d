//! What a job's pods are doing, as its Workload shows it.

use roadstead_api::kueue::condition::{EVICTED, PODS_READY, WAITING_FOR_REPLACEMENTS};
use roadstead_api::kueue::{ReclaimablePods, WorkloadStatus};
use roadstead_api::quantity::ResourceList;
use roadstead_model::messages::list;

use super::StatusBuilder;
use crate::workloads::PodReport;
use crate::workloads::deadlines::{WAIT_FOR_RECOVERY, WAIT_FOR_START};

/// The reason for evicting a job whose pods are larger than its admission.
pub const OVERSIZED_PODS: &str = "OversizedPods";

impl StatusBuilder<'_> {
    /// Takes back what was said of an earlier start's pods. With `announce`, says so even if nothing was.
    pub fn await_start(&mut self, announce: bool) {
        if announce
            || self.status.conditions.get(PODS_READY).is_some_and(|said| said.reason != WAIT_FOR_START)
        {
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
            (false, false) if said.is_none() => self.await_start(true),
            _ => {}
        }
    }

    pub fn follow_replacements(&mut self, awaited: bool) {
        let said = self.status.conditions.holding(WAITING_FOR_REPLACEMENTS);
        if let Some(evicted) = self.status.conditions.holding(EVICTED).filter(|_| awaited).cloned() {
            if said.is_none_or(|said| said.reason != evicted.reason) {
                self.set(WAITING_FOR_REPLACEMENTS, true, &evicted.reason, &evicted.message);
            }
            return;
        }
        match (said.is_some(), awaited) {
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

    /// For a Workload that holds no quota. An entry is never removed, since another field manager may own it.
    pub fn follow_reclaimable(&mut self, reclaimable: &[ReclaimablePods]) {
        self.status.reclaimable_pods.iter_mut().for_each(|entry| entry.count = 0);
        reclaimable.iter().for_each(|entry| self.reclaim(&entry.name, entry.count));
    }

    /// Frees the quota of so many pods in all. Others may be given that quota, so only an expansion takes it back.
    pub fn reclaim(&mut self, pod_set: &str, count: i32) {
        let listed = &mut self.status.reclaimable_pods;
        match listed.iter_mut().find(|entry| entry.name == pod_set) {
            Some(entry) => entry.count = entry.count.max(count),
            None => listed.extend((count > 0).then(|| ReclaimablePods { name: pod_set.into(), count })),
        }
    }

    pub fn expand(&mut self, larger: &WorkloadStatus, pods: &PodReport) {
        self.status.clone_from(larger);
        let cause = if pods.oversized.is_empty() {
            "It needs some of its pods again.".into()
        } else {
            oversized(pods)
        };
        self.tell_both(self.note("QuotaExpanded", &format!("{cause} It is now charged for that.")));
    }
}

/// A sentence about the first pod set whose pods are larger than its admission.
pub fn oversized(pods: &PodReport) -> String {
    let describe = |(pod_set, request): (&String, &ResourceList)| {
        let amounts = list(request.iter().map(|(resource, amount)| format!("{amount} {resource}")), ", ");
        format!("A webhook or an operator has raised the requests of pod set {pod_set:?} to {amounts} a pod.")
    };
    pods.oversized.iter().next().map(describe).unwrap_or_default()
}
