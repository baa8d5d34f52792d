//! Describes a pod group: its state for the scheduler, and its pods' warnings for the user.

use jiff::{SignedDuration, Timestamp};
use roadstead_engine::Runs;
use roadstead_model::cluster::{MAX_OWNERS_NOTIFIED, Write, Writer};
use roadstead_model::messages::Reason;

use super::member::{is_live, uses_quota};
use super::{Membership, PodGroup, PodGroupState};
use crate::jobs::owners::WorkloadOwner;
use crate::jobs::warnings::{self, Warnings};
use crate::jobs::{Job, is_from_manager, podset_info};
use crate::workloads::{JobReport, after};

/// The pods of a group are created one by one, so a new pod is not warned at once that others are missing.
const WARNING_DELAY: SignedDuration = SignedDuration::from_secs(2);

pub struct EvaluatedGroup<'a> {
    pub group: PodGroup<'a>,
    pub state: &'a PodGroupState,
}

impl WorkloadOwner for EvaluatedGroup<'_> {
    fn report(&self, writer: &Writer, now: Timestamp) -> Option<JobReport> {
        let Self { group, state } = self;
        let workload = group.workload().filter(|_| group.is_in_use())?;
        if workload.status.is_finished() {
            return Some(JobReport::Deleted);
        }
        let needs_quota = |pod: &Job| {
            let awaits_deletion = is_live(pod) && state.membership(pod) == Some(Membership::WorkloadDeleted);
            uses_quota(pod, now) || awaits_deletion || writer.is_busy(&pod.object())
        };
        let is_copy = is_from_manager(&workload.meta) || group.live().any(|pod| pod.runs == Runs::Here);
        Some(JobReport::Present {
            runs: if is_copy { Runs::Here } else { Runs::Anywhere },
            constraints: group.live().find_map(|pod| pod.constraints.clone()),
            stopped: !group.owners(workload).any(needs_quota),
            ended: state.ending.clone(),
            progress: state.progress.clone(),
        })
    }

    fn workload_write(&self, _writer: &Writer) -> Option<Write> {
        self.group.sync_workload(self.state)
    }

    /// Warns only the first few waiting pods, and the first few that are unmatched.
    fn reconcile(&self, warnings: &mut Warnings, writer: &mut Writer, now: Timestamp) -> Option<Timestamp> {
        let Self { group, state } = self;
        let mut timers = Vec::from_iter(group.members.iter().filter_map(|pod| pod.member.as_ref()?.stuck_at));
        timers.extend(state.abandoned_at().into_iter().chain(group.expires_at()));
        let group_warning = self.group_warning();
        let unmatched = group.waiting().filter(|pod| state.membership(pod) == Some(Membership::Unmatched));
        for pod in group.waiting().take(MAX_OWNERS_NOTIFIED).chain(unmatched.take(MAX_OWNERS_NOTIFIED)) {
            let warning = match state.membership(pod) {
                Some(Membership::Unmatched) => Some(warnings::not_in_workload()),
                Some(Membership::Runnable) => self.start_warning(pod),
                _ => group_warning.clone(),
            };
            match after(pod.meta.created, WARNING_DELAY) {
                due if warning.is_some() && now < due => timers.push(due),
                _ => warnings.set(pod, warning, writer),
            }
        }
        timers.into_iter().filter(|time| now < *time).min()
    }
}

impl EvaluatedGroup<'_> {
    /// Returns why the group cannot have a Workload, if it cannot.
    fn group_warning(&self) -> Option<Reason> {
        let first = self.group.waiting().next()?;
        match self.group.stored {
            None if first.is_prebuilt() => warnings::prebuilt_workload_not_found(first),
            None => self.group.workload_spec().err(),
            Some(_) => self.group.workload().is_none().then(|| warnings::workload_name_conflict(first)),
        }
    }

    /// Returns why a pod of an admitted group cannot start, if it cannot.
    fn start_warning(&self, pod: &Job) -> Option<Reason> {
        let workload = self.group.workload().filter(|workload| workload.status.is_admitted())?;
        match podset_info::conflict(pod, workload, self.group.cache) {
            Some(conflict) => Some(Reason::new(conflict.reason, conflict.message)),
            None => warnings::scheduling_gated(pod, workload),
        }
    }
}
