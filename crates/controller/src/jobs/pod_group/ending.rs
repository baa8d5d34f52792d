//! The three reasons for finishing a group's Workload: the pods have completed, are deleted, or can never start.

use roadstead_api::kueue::PodSet;

use super::eviction::is_kept_by_queue;
use super::member::{is_not_retriable, uses_quota};
use super::role_pods::RolePods;
use super::state::Evaluation;
use super::{Membership, has_had_pods};
use crate::jobs::podset_info;
use crate::workloads::{Ending, JobReport, OUT_OF_SYNC};

impl Evaluation<'_> {
    pub(super) fn ending(&self) -> Option<Ending> {
        self.completion().or_else(|| self.abandonment()).or_else(|| self.permanent_failure())
    }

    /// Ends the group if enough pods have succeeded, or if all have ended and one of them is not retriable.
    fn completion(&self) -> Option<Ending> {
        let succeeded: usize = self.roles.iter().map(|role| role.succeeded.min(role.size())).sum();
        let size: usize = self.roles.iter().map(RolePods::size).sum();
        let have_all_ended = self.group.members.iter().all(|pod| pod.ended.is_some());
        let reason = match self.group.is_serving {
            false if succeeded == size && size > 0 => "Succeeded",
            false if have_all_ended && self.group.owners(self.workload).any(is_not_retriable) => "Failed",
            _ => return None,
        };
        Some(Ending { reason, message: format!("{succeeded} of its {size} pods succeeded.") })
    }

    /// Ends the group if all its pods are deleted, and no new pods are expected.
    fn abandonment(&self) -> Option<Ending> {
        let Self { group, workload, now, .. } = *self;
        let is_abandoned = match group.is_serving {
            true => self.state.abandoned_at().is_some_and(|time| time <= now),
            false => group.owners(workload).all(|pod| pod.meta.deleting && !uses_quota(pod, now)),
        };
        let expects_pods = is_kept_by_queue(workload) || group.awaits_new_pods(workload);
        JobReport::Deleted.ending().filter(|_| is_abandoned && has_had_pods(workload) && !expects_pods)
    }

    /// Ends a group that has not started, if it can never start under this Workload.
    fn permanent_failure(&self) -> Option<Ending> {
        if self.has_started() {
            return None;
        } else if self.is_outdated() {
            let message = "The group has other pods than its Workload asks for.".into();
            return Some(Ending { reason: OUT_OF_SYNC, message });
        }
        let admitted = Some(self.workload).filter(|workload| workload.status.is_admitted())?;
        let mut pods = self.roles.iter().flat_map(|role| &role.assigned);
        pods.find_map(|pod| podset_info::conflict(pod, admitted, self.group.cache))
    }

    fn is_outdated(&self) -> bool {
        let Self { group, workload, roles, state, .. } = self;
        // Nothing can be compared for an offer whose pods are yet to come, or for a serving group between two pods.
        let expects_pods = group.live().next().is_none() && (!has_had_pods(workload) || group.is_serving);
        if group.is_prebuilt() {
            return group.live().any(|pod| state.membership(pod) == Some(Membership::Unmatched));
        } else if expects_pods || group.awaits_new_pods(workload) {
            return false;
        }
        let Ok((first, pod_sets)) = group.compose() else { return true };
        let is_in_workload = |wanted: &PodSet| {
            let is_same = |queued: &PodSet| queued.name == wanted.name && queued.count == wanted.count;
            roles.iter().any(|role| is_same(role.pod_set) && !role.assigned.is_empty())
        };
        first.queue_name() != workload.spec.queue_name
            || first.time_limit() != workload.spec.maximum_execution_time_seconds
            || pod_sets.len() != roles.len()
            || !pod_sets.iter().all(is_in_workload)
    }
}
