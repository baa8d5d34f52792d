//! The state of a job as users see it, and the cause of that state. Both are read from the Workload's conditions.

use roadstead_api::kueue::condition::{
    ADMITTED, EVICTED, FINISHED, PODS_READY, QUOTA_RESERVED, WORKER_UNREACHABLE,
};
use roadstead_api::kueue::{CheckState, WorkloadStatus};
use roadstead_api::meta::Condition;
use roadstead_api::visibility::{Cause, JobState};
use roadstead_model::messages::excerpt;

use super::stored::is_deactivated;
use super::{WAIT_FOR_START, Workload};

pub fn state_of(Workload { spec, status, .. }: &Workload) -> JobState {
    let awaits_start = |ready: &Condition| ready.reason == WAIT_FOR_START;
    match status.conditions.get_if_true(FINISHED) {
        Some(end) if end.reason == "Succeeded" => JobState::Succeeded,
        Some(_) => JobState::Failed,
        None if status.reservation().is_none() && spec.active => JobState::Waiting,
        None if status.reservation().is_none() => JobState::Held,
        None if status.is_evicted() || !spec.active => JobState::Stopping,
        None if !status.is_admitted() => JobState::Starting,
        None if status.conditions.get(PODS_READY).is_some_and(awaits_start) => JobState::Starting,
        None => JobState::Running,
    }
}

/// Returns why a job is in its state, or `None` if the Workload has not been reconciled yet.
pub fn cause_of(workload @ Workload { status, .. }: &Workload) -> Option<Cause> {
    let to_cause = |from: &Condition| Cause { reason: from.reason.clone(), message: from.message.clone() };
    let conditions = &status.conditions;
    Some(match state_of(workload) {
        JobState::Waiting | JobState::Held => {
            with_last_eviction(to_cause(conditions.get(QUOTA_RESERVED)?), status)
        }
        JobState::Failed | JobState::Succeeded => to_cause(conditions.get(FINISHED)?),
        _ if let Some(unreachable) = conditions.get_if_true(WORKER_UNREACHABLE) => to_cause(unreachable),
        JobState::Stopping => to_cause(conditions.get_if_true(EVICTED)?),
        _ if !status.is_admitted() => with_check_messages(to_cause(conditions.get(ADMITTED)?), status),
        _ if let Some(pods) = conditions.get(PODS_READY).filter(|ready| !ready.is_true()) => Cause {
            message: format!("{} {}", admission_cause(status).message, pods.message),
            ..to_cause(pods)
        },
        _ => admission_cause(status),
    })
}

/// Adds the cause of a job's last eviction to the cause of its wait.
pub fn with_last_eviction(mut cause: Cause, status: &WorkloadStatus) -> Cause {
    if let Some(evicted) = status.conditions.get_if_true(EVICTED).filter(|_| !is_deactivated(status)) {
        cause.message += &format!(" It was stopped earlier: {}", evicted.message);
    }
    cause
}

fn with_check_messages(mut cause: Cause, status: &WorkloadStatus) -> Cause {
    let unready = status.admission_checks.iter().filter(|check| check.state != CheckState::Ready);
    for check in unready.filter(|check| !check.message.is_empty()) {
        cause.message += &format!(" {}.", excerpt(&check.message));
    }
    cause
}

/// Says which ClusterQueue admitted a job, and on which worker the job is placed.
pub fn admission_cause(status: &WorkloadStatus) -> Cause {
    let queue = status.admission.as_ref().map_or("", |admission| &admission.cluster_queue);
    let on_worker =
        status.placed_on().map(|cluster| format!(", on worker cluster {cluster:?}")).unwrap_or_default();
    Cause { reason: ADMITTED.into(), message: format!("ClusterQueue {queue:?} let it start{on_worker}.") }
}
