//! Why a group's Workload is finished.

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::PodSet;

use super::eviction::is_kept;
use super::role_pods::RolePods;
use super::{Membership, PodGroup, PodGroupState, has_had_pods, occupies_quota};
use crate::jobs::Job;
use crate::jobs::reconciler::clash;
use crate::workloads::{Ending, JobReport, OUT_OF_SYNC, Workload};

impl PodGroup<'_> {
    /// Its pods have done all that they will.
    pub(super) fn outcome(&self, workload: &Workload, benches: &[RolePods]) -> Option<Ending> {
        let succeeded: usize = benches.iter().map(|bench| bench.succeeded.min(bench.size())).sum();
        let size: usize = benches.iter().map(RolePods::size).sum();
        let is_last_try =
            |pod: &&Job| pod.owns(workload) && pod.meta.annotation(keys::RETRIABLE) == Some("false");
        let given_up =
            self.members.iter().all(|pod| pod.ended.is_some()) && self.members.iter().any(is_last_try);
        let reason = match self.serving {
            false if succeeded == size && size > 0 => "Succeeded",
            false if given_up => "Failed",
            _ => return None,
        };
        Some(Ending { reason, message: format!("{succeeded} of its {size} pods succeeded.") })
    }

    /// Its pods have gone.
    pub(super) fn desertion(
        &self,
        workload: &Workload,
        roll: &PodGroupState,
        now: Timestamp,
    ) -> Option<Ending> {
        let remains = |pod: &&Job| pod.owns(workload) && (!pod.meta.deleting || occupies_quota(pod, now));
        let deserted = match self.serving {
            true => roll.deserted_at().is_some_and(|at| at <= now),
            false => !self.members.iter().any(remains),
        };
        let is_awaited = is_kept(workload) || self.awaits_new_pods(workload);
        JobReport::Gone.ending().filter(|_| deserted && has_had_pods(workload) && !is_awaited)
    }

    /// It has not started, and never can under this Workload.
    pub(super) fn obstacle(
        &self,
        workload: &Workload,
        benches: &[RolePods],
        roll: &PodGroupState,
    ) -> Option<Ending> {
        let outdated = match self.is_prebuilt() {
            true => self.live().any(|pod| roll.membership(pod) == Some(&Membership::Stranger)),
            false => self.is_outdated(workload, benches),
        };
        if outdated {
            let message = "Its group has other pods than it asks for.".into();
            return Some(Ending { reason: OUT_OF_SYNC, message });
        }
        let seated = benches.iter().flat_map(|bench| &bench.seated);
        seated.filter(|_| workload.status.is_admitted()).find_map(|pod| clash(pod, workload, self.cache))
    }

    fn is_outdated(&self, workload: &Workload, benches: &[RolePods]) -> bool {
        // An offer whose pods are yet to come, a serving group between two pods, or a group that was evicted.
        let is_between_pods = self.live().next().is_none() && (!has_had_pods(workload) || self.serving);
        if is_between_pods || self.awaits_new_pods(workload) {
            return false;
        }
        let Ok((first, pod_sets)) = self.compose() else { return true };
        let is_described = |asked: &PodSet| {
            let same = |own: &PodSet| (&own.name, own.count) == (&asked.name, asked.count);
            benches.iter().any(|bench| same(bench.pod_set) && !bench.seated.is_empty())
        };
        let spec = &workload.spec;
        (first.queue_name(), first.time_limit()) != (&spec.queue_name, spec.maximum_execution_time_seconds)
            || pod_sets.len() != benches.len()
            || !pod_sets.iter().all(is_described)
    }
}
