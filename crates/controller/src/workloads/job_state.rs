//! Where a Workload stands, as its stored conditions tell it.

use roadstead_api::kueue::condition::{
    ADMITTED, EVICTED, FINISHED, PODS_READY, QUOTA_RESERVED, WORKER_UNREACHABLE,
};
use roadstead_api::kueue::{CheckState, WorkloadStatus};
use roadstead_api::meta::Condition;
use roadstead_api::visibility::{Cause, JobState};
use roadstead_model::messages::excerpt;

use super::{WAIT_FOR_START, Workload};

pub fn state_of(Workload { spec, status, .. }: &Workload) -> JobState {
    let pods_are_due = |ready: &Condition| ready.reason == WAIT_FOR_START;
    match status.conditions.holding(FINISHED) {
        Some(end) if end.reason == "Succeeded" => JobState::Succeeded,
        Some(_) => JobState::Failed,
        None if status.reservation().is_none() && spec.active => JobState::Waiting,
        None if status.reservation().is_none() => JobState::Held,
        None if status.is_evicted() || !spec.active => JobState::Stopping,
        None if !status.is_admitted() => JobState::Starting,
        None if status.conditions.get(PODS_READY).is_some_and(pods_are_due) => JobState::Starting,
        None => JobState::Running,
    }
}

/// Why it is in its state. It is `None` for one that has not been looked at yet.
pub fn cause_of(workload @ Workload { status, .. }: &Workload) -> Option<Cause> {
    let said = |it: &Condition| Cause { reason: it.reason.clone(), message: it.message.clone() };
    match state_of(workload) {
        JobState::Waiting | JobState::Held => {
            Some(after_eviction(said(status.conditions.get(QUOTA_RESERVED)?), status))
        }
        JobState::Failed | JobState::Succeeded => status.conditions.get(FINISHED).map(said),
        _ if let Some(unreachable) = status.conditions.holding(WORKER_UNREACHABLE) => Some(said(unreachable)),
        JobState::Stopping => status.conditions.holding(EVICTED).map(said),
        _ if !status.is_admitted() => Some(with_checks(said(status.conditions.get(ADMITTED)?), status)),
        _ => match (admission(status), status.conditions.get(PODS_READY).filter(|ready| !ready.holds())) {
            (admitted, Some(pods)) => {
                Some(Cause { message: format!("{} {}", admitted.message, pods.message), ..said(pods) })
            }
            (admitted, None) => Some(admitted),
        },
    }
}

/// Adds to the reason for which it waits that for which it was last stopped.
pub fn after_eviction(Cause { reason, message }: Cause, status: &WorkloadStatus) -> Cause {
    match status.conditions.holding(EVICTED).filter(|evicted| !evicted.reason.starts_with("Deactivated")) {
        Some(evicted) => {
            Cause { reason, message: format!("{message} It was stopped earlier: {}", evicted.message) }
        }
        None => Cause { reason, message },
    }
}

fn with_checks(Cause { reason, message }: Cause, status: &WorkloadStatus) -> Cause {
    let open =
        status.admission_checks.iter().filter(|it| it.state != CheckState::Ready && !it.message.is_empty());
    let news: String = open.map(|check| format!(" {}.", excerpt(&check.message))).collect();
    Cause { reason, message: message + &news }
}

pub fn admission(status: &WorkloadStatus) -> Cause {
    let queue = status.admission.as_ref().map_or("", |admission| &admission.cluster_queue);
    let place =
        status.placed_on().map(|cluster| format!(", on worker cluster {cluster:?}")).unwrap_or_default();
    Cause { reason: ADMITTED.into(), message: format!("ClusterQueue {queue:?} let it start{place}.") }
}
