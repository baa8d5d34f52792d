//! The parts of a Workload's status that describe its job's pods: readiness, replacements and reclaimable pods.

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
    /// Resets a `PodsReady` condition from an earlier start. With `create`, sets the condition even if it is absent.
    pub fn reset_pods_ready(&mut self, create: bool) {
        let stored = self.status.conditions.get(PODS_READY);
        if create || stored.is_some_and(|stored| stored.reason != WAIT_FOR_START) {
            self.set(PODS_READY, false, WAIT_FOR_START, "Not all pods are ready yet.");
        }
    }

    pub fn set_pods_ready(&mut self, ready: bool) {
        let stored = self.status.conditions.get(PODS_READY);
        let is_recovering = stored.is_some_and(|stored| stored.reason == WAIT_FOR_RECOVERY);
        match (stored.is_some_and(|stored| stored.is_true()), ready) {
            (false, true) if is_recovering => {
                self.set(PODS_READY, true, "Recovered", "All pods are ready again.")
            }
            (false, true) => self.set(PODS_READY, true, "Started", "All pods are ready."),
            (true, false) => self.set(PODS_READY, false, WAIT_FOR_RECOVERY, "A pod is no longer ready."),
            (false, false) if stored.is_none() => self.reset_pods_ready(true),
            _ => {}
        }
    }

    pub fn set_awaits_replacements(&mut self, is_waiting: bool) {
        let stored = self.status.conditions.get_if_true(WAITING_FOR_REPLACEMENTS);
        if let Some(evicted) = self.status.conditions.get_if_true(EVICTED).filter(|_| is_waiting).cloned() {
            if stored.is_none_or(|stored| stored.reason != evicted.reason) {
                self.set(WAITING_FOR_REPLACEMENTS, true, &evicted.reason, &evicted.message);
            }
            return;
        }
        match (stored.is_some(), is_waiting) {
            (false, true) => {
                let message =
                    "A pod of the group has failed or was deleted. Quota is kept for a replacement.";
                self.set(WAITING_FOR_REPLACEMENTS, true, "PodsFailed", message);
                self.record_with_job(self.event(WAITING_FOR_REPLACEMENTS, message).warning());
            }
            (true, false) => self.set(WAITING_FOR_REPLACEMENTS, false, PODS_READY, "No pod is missing."),
            _ => {}
        }
    }

    /// Sets the reclaimable pods of a pending Workload. Entries stay, since another field manager may own them.
    pub fn set_reclaimable(&mut self, reclaimable: &[ReclaimablePods]) {
        self.status.reclaimable_pods.iter_mut().for_each(|entry| entry.count = 0);
        reclaimable.iter().for_each(|entry| self.add_reclaimable_pods(&entry.name, entry.count));
    }

    /// Frees the quota of `count` pods in all. Others may get that quota, so only an expansion lowers the count.
    pub fn add_reclaimable_pods(&mut self, pod_set: &str, count: i32) {
        let listed = &mut self.status.reclaimable_pods;
        match listed.iter_mut().find(|entry| entry.name == pod_set) {
            Some(entry) => entry.count = entry.count.max(count),
            None => listed.extend((count > 0).then(|| ReclaimablePods { name: pod_set.into(), count })),
        }
    }

    /// Takes the admission of a growth, which is for the same number of pods as the spec by now.
    pub fn grow(&mut self, growth: &WorkloadStatus) {
        self.status.admission.clone_from(&growth.admission);
        self.set_reclaimable(&growth.reclaimable_pods);
        self.record_with_job(
            self.event("QuotaExpanded", "The job has been scaled up, and is now charged for that."),
        );
    }

    pub fn expand(&mut self, larger: &WorkloadStatus, pods: &PodReport) {
        self.status.clone_from(larger);
        let cause = match pods.oversized.is_empty() {
            true => "The job needs some of its pods again.".into(),
            false => describe_oversized(pods),
        };
        let message = format!("{cause} The job is now charged for that.");
        self.record_with_job(self.event("QuotaExpanded", &message));
    }
}

/// Describes the first pod set whose pods are larger than their admission.
pub fn describe_oversized(pods: &PodReport) -> String {
    let describe = |(pod_set, request): (&String, &ResourceList)| {
        let amounts = list(request.iter().map(|(resource, amount)| format!("{amount} {resource}")), ", ");
        format!("A webhook or an operator has raised the requests of pod set {pod_set:?} to {amounts} a pod.")
    };
    pods.oversized.iter().next().map(describe).unwrap_or_default()
}
