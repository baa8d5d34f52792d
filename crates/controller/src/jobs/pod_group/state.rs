//! Evaluates a pod group: the membership of each pod, and the group's progress and ending. The result is computed once
//! for each change and kept, since every pod's next write depends on all the other pods.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};

use roadstead_api::keys;
use roadstead_api::kueue::PodSet;
use roadstead_api::kueue::condition::PODS_READY;
use roadstead_model::cluster::Key;
use roadstead_model::messages::Reason;

use super::member::{RolePods, departure_entry, has_succeeded, is_not_retriable, is_started, uses_quota};
use super::workload::{departures, is_kept_by_queue};
use super::{PodGroup, has_had_pods};
use crate::jobs::leader_worker_set::Replica;
use crate::jobs::{Job, pod_sets, podset_info};
use crate::workloads::{
    Ending, JobProgress, JobReport, OUT_OF_SYNC, PodSetQuota, WAIT_FOR_START, Workload, admission_gate_reason,
};

/// How long a serving group with no pods keeps its Workload, so that restarting its only pod does not lose the quota.
const EMPTY_GRACE: SignedDuration = SignedDuration::from_secs(10);
const AWAITS_NEW_PODS: &str =
    "The group was evicted. It keeps its place, and queues again once its pods are created again.";

/// How a pod relates to its group's Workload. A live pod with no membership stays gated, or is stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Membership {
    /// The Workload covers the pod. The pod waits for the rest of its group, or for the pod that it replaces to stop.
    Assigned,
    /// The pod may run once the Workload is admitted.
    Runnable,
    /// The Workload has no quota for such a pod.
    Unmatched,
    /// The pod's role has all its pods already, so this pod is deleted.
    Excess,
    /// The Workload is being deleted, so the pod is deleted too.
    WorkloadDeleted,
    /// The pod has ended or is being deleted. It keeps its finalizer, since the group still counts it.
    Retained,
}

#[derive(Default)]
pub struct PodGroupState {
    memberships: HashMap<Key, Membership>,
    pub(super) ending: Option<Ending>,
    /// The group was evicted, and has had no pods for too long.
    pub(super) has_expired: bool,
    pub(super) progress: JobProgress,
    empty_since: Option<Timestamp>,
}

impl PodGroupState {
    pub fn membership(&self, pod: &Job) -> Option<Membership> {
        self.memberships.get(&pod.meta.key).copied()
    }

    /// Returns when a serving group that has no pods counts as deleted.
    pub(super) fn abandoned_at(&self) -> Option<Timestamp> {
        self.empty_since?.checked_add(EMPTY_GRACE).ok()
    }

    fn set<'a>(&mut self, pods: impl IntoIterator<Item = &'a Job>, membership: Membership) {
        self.memberships.extend(pods.into_iter().map(|pod| (pod.meta.key.clone(), membership)));
    }
}

/// One evaluation of a group whose Workload is neither finished nor being deleted.
pub(super) struct Evaluation<'a> {
    pub group: &'a PodGroup<'a>,
    pub workload: &'a Workload,
    pub roles: Vec<RolePods<'a>>,
    pub state: PodGroupState,
    pub now: Timestamp,
}

impl PodGroup<'_> {
    pub fn evaluate(&self, earlier: Option<PodGroupState>, now: Timestamp) -> PodGroupState {
        let mut state = PodGroupState::default();
        let Some(workload) = self.workload().filter(|workload| !workload.status.is_finished()) else {
            return state;
        };
        if workload.meta.deleting {
            state.set(self.live().filter(|pod| pod.owns(workload)), Membership::WorkloadDeleted);
            return state;
        } else if self.members.is_empty() {
            state.empty_since = earlier.and_then(|earlier| earlier.empty_since).or(Some(now));
        }
        state.has_expired = self.expires_at().is_some_and(|time| time <= now);
        let roles = workload.spec.pod_sets.iter().map(RolePods::new).collect();
        Evaluation { group: self, workload, roles, state, now }.run()
    }
}

impl Evaluation<'_> {
    fn run(mut self) -> PodGroupState {
        self.count_used_quota();
        self.assign_live_pods();
        self.retain_pods();
        self.state.ending = self.ending();
        match self.state.ending {
            Some(_) => self.state.memberships.retain(|_, membership| *membership == Membership::Retained),
            None => self.find_runnable(),
        }
        self.state
    }

    /// Counts each role's pods that have succeeded, are scaled down or are terminating. Live pods get what remains.
    fn count_used_quota(&mut self) {
        let Self { group, workload, now, .. } = *self;
        let departed = departures(workload);
        let is_new = |pod| departure_entry(pod, workload).is_some_and(|entry| !departed.contains(&*entry));
        let succeeded = group.owners(workload).filter(|pod| !group.is_serving && has_succeeded(pod));
        let succeeded = Vec::from_iter(succeeded.filter(|pod| is_new(pod)));
        for (index, role) in self.roles.iter_mut().enumerate() {
            let prefix = format!("{index}=");
            role.succeeded = departed.iter().filter(|entry| entry.starts_with(&prefix)).count()
                + succeeded.iter().filter(|pod| role.is_role_of(pod)).count();
            let quota = PodSetQuota::of(workload, &role.pod_set.name, group.cache);
            if let Some(quota) = quota.filter(|_| group.is_serving) {
                role.scaled_down = role.size().saturating_sub(quota.pods);
            }
            let terminating = group.owners(workload).filter(|pod| pod.meta.deleting && uses_quota(pod, now));
            role.terminating = terminating.filter(|pod| role.is_role_of(pod)).count();
        }
        self.state.set(succeeded, Membership::Retained);
    }

    /// Gives out each role's quota: first to the Workload's owners, then to started pods, then to the oldest. The
    /// remaining pods are excess.
    fn assign_live_pods(&mut self) {
        let Self { group, workload, .. } = *self;
        let size: usize = self.roles.iter().map(RolePods::size).sum();
        // A new leader that joined such a replica would keep its Workload from being replaced.
        let is_outgrown = group.replica.is_some_and(|it| it.has_outgrown(&workload.spec.pod_sets));
        for pod in group.live() {
            // A StatefulSet's pod beyond the size of the Workload must not take the quota of a pod that restarts.
            let index = pod.meta.label(keys::GROUP_INDEX).and_then(|index| index.parse().ok());
            let is_outside =
                is_outgrown || index >= Some(size) || pod.queue_name() != workload.spec.queue_name;
            let may_join = !group.is_serving || is_started(pod) || !is_outside;
            match self.roles.iter_mut().find(|role| may_join && role.covers(pod, group.cache)) {
                Some(role) if role.lacks_pods() => role.assigned.push(pod),
                // A serving pod is not deleted, since its controller would only create it again.
                Some(_) if !group.is_serving => self.state.set([pod], Membership::Excess),
                _ => self.state.set([pod], Membership::Unmatched),
            }
        }
    }

    /// Retains the ended pods that have no replacement yet, and the deleted pods of an evicted group.
    fn retain_pods(&mut self) {
        let Self { group, workload, roles, state, .. } = self;
        let is_unreplaced = |pod: &Job| roles.iter().any(|role| role.is_role_of(pod) && role.lacks_pods());
        let ended = group.owners(workload).filter(|pod| pod.ended.is_some() && !pod.meta.deleting);
        state.set(ended.filter(|pod| !group.is_serving && is_unreplaced(pod)), Membership::Retained);
        // The finalizers of the deleted pods keep the Workload until its LocalQueue owns it.
        if group.awaits_new_pods(workload) && group.queue_owner_is_outdated(workload) {
            state.set(group.owners(workload).filter(|pod| pod.meta.deleting), Membership::Retained);
        }
    }

    /// Decides which of the assigned pods may run, and records the group's progress.
    fn find_runnable(&mut self) {
        let has_started = self.has_started();
        let Self { group, workload, roles, state, .. } = self;
        let assigned = || roles.iter().flat_map(|role| role.assigned.iter().copied());
        let is_whole = !roles.iter().any(RolePods::lacks_pods);
        let fast_admission = assigned().any(|pod| group.has_fast_admission(pod));
        state.set(assigned(), Membership::Assigned);
        if has_started || fast_admission || is_whole && assigned().all(|pod| pod.owns(workload)) {
            state.set(roles.iter().flat_map(RolePods::runnable), Membership::Runnable);
        }
        // A serving group that has been ready may since have been scaled down, which its pods do not show.
        let pods_ready = workload.status.conditions.get(PODS_READY);
        let was_ready = pods_ready.is_some_and(|condition| condition.reason != WAIT_FOR_START);
        let has_all_pods = is_whole || group.is_serving && was_ready && assigned().next().is_some();
        let is_short = !is_whole && !fast_admission;
        let awaits_new_pods = is_short && group.awaits_new_pods(workload);
        let refusal = || group.waiting().find_map(|pod| group.jobs.start_checks.blocker(pod));
        let evicted = || awaits_new_pods.then(|| Reason::new("PendingEvaluation", AWAITS_NEW_PODS));
        state.progress = JobProgress {
            stages: Vec::new(),
            size: None,
            ready: has_all_pods && assigned().all(|pod| pod.ready),
            reclaimable: roles.iter().filter_map(|role| role.reclaimable(group.replicas())).collect(),
            awaits_replacements: has_started && is_short || awaits_new_pods,
            needs_reclaimed_pods: group.replicas().is_some(),
            needs_dry_run: false,
            blocker: admission_gate_reason(group.gated_by().as_deref()).or_else(refusal).or_else(evicted),
            ..JobProgress::default()
        };
    }

    /// True once a pod has run, which ends the all-or-nothing start. An eviction before any pod succeeds undoes that.
    pub(super) fn has_started(&self) -> bool {
        let status = &self.workload.status;
        let is_placed = status.placed_on().is_some();
        let is_running = status.is_admitted() && !status.is_evicted();
        let has_run = |pod: &Job| is_placed || is_started(pod) || is_running && pod.ended.is_some();
        self.roles.iter().any(|role| role.succeeded > 0) || self.group.owners(self.workload).any(has_run)
    }

    /// Returns why the Workload finishes: the pods have completed, are deleted, or can never start.
    fn ending(&self) -> Option<Ending> {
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
            true if group.members.is_empty() && group.replica.is_some_and(Replica::is_scaled_down) => true,
            true => self.state.abandoned_at().is_some_and(|time| time <= now),
            false => group.owners(workload).all(|pod| pod.meta.deleting && !uses_quota(pod, now)),
        };
        let expects_pods = is_kept_by_queue(workload) || group.awaits_new_pods(workload);
        JobReport::Deleted.ending().filter(|_| is_abandoned && has_had_pods(workload) && !expects_pods)
    }

    /// Ends a group that has not started, if it can never start under this Workload.
    fn permanent_failure(&self) -> Option<Ending> {
        // The Workload that replaced a held one would not be held.
        if self.has_started() || !self.workload.spec.active {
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
        } else if group.replica.is_some() {
            let spec = &workload.spec;
            return group.compose().is_ok_and(|(first, wanted)| {
                first.queue_name() != spec.queue_name || !pod_sets::need_same_quota(&wanted, &spec.pod_sets)
            });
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
