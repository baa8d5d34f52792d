//! A Workload as the API server stores it, and the facts that are read from one, such as its job's name and state.

use roadstead_api::keys;
use roadstead_api::kueue::condition::{
    ADMITTED, EVICTED, FINISHED, PODS_READY, QUOTA_RESERVED, WORKER_UNREACHABLE,
};
use roadstead_api::kueue::{Admission, CheckState, WorkloadSpec, WorkloadStatus};
use roadstead_api::meta::Condition;
use roadstead_api::visibility::{Cause, JobName, JobState, POD_GROUP};
use roadstead_engine::Name;
use roadstead_model::cluster::{Key, Kind, Meta, Owner, Stored, qualified};
use roadstead_model::messages::excerpt;

use roadstead_model::messages::rules::DEPENDENCY_FAILED;

use super::WAIT_FOR_START;
use super::deadlines::DEADLINE_EXCEEDED;

pub type Workload = Stored<WorkloadSpec, WorkloadStatus>;

/// The reason of a deactivation, and the prefix of one that has a cause, such as `DeactivatedDueToAdmissionCheck`.
pub const DEACTIVATED: &str = "Deactivated";

/// True if the Workload with this metadata is a pod group's. Such a Workload has no controlling owner.
pub fn is_for_pod_group(workload: &Meta) -> bool {
    workload.annotation_is_true(keys::IS_GROUP)
}

/// Returns the kind of job that would be copied to a worker for this Workload.
pub fn job_kind(Workload { meta, .. }: &Workload) -> Option<Name> {
    match &meta.controller {
        Some(job) => Some(qualified(&job.api_version, &job.kind).into()),
        None => is_for_pod_group(meta).then(|| Kind::POD.name.into()),
    }
}

/// Returns the StatefulSet or the LeaderWorkerSet whose pods a group's Workload is for.
pub fn owning_set(Workload { meta, .. }: &Workload) -> Option<&Owner> {
    meta.co_owners
        .values()
        .find(|owner| owner.is_a(Kind::STATEFUL_SET) || owner.is_a(Kind::LEADER_WORKER_SET))
}

/// Returns the kind and name by which users know a Workload's job. A LeaderWorkerSet's replica is named as its leader.
pub fn job_name(workload @ Workload { meta, .. }: &Workload) -> JobName {
    let (kind, name) = match meta.controller.as_ref().or_else(|| owning_set(workload)) {
        Some(set) if let Some(index) = meta.annotation(keys::COMPONENT_INDEX) => {
            return JobName { kind: set.kind.clone(), name: format!("{}-{index}", set.name) };
        }
        Some(job) => (job.kind.as_str(), job.name.as_str()),
        None if is_for_pod_group(meta) => (POD_GROUP, meta.key.name()),
        None => (Kind::WORKLOAD.name, meta.key.name()),
    };
    JobName { kind: kind.into(), name: name.into() }
}

pub fn local_queue_key(workload: &Workload) -> Key {
    workload.meta.key.sibling(&workload.spec.queue_name)
}

/// True if a manager has created the Workload in this cluster.
pub fn is_offer(workload: &Workload) -> bool {
    workload.meta.label(keys::ORIGIN).is_some()
}

pub fn closed_preemption_gates(Workload { spec, status, .. }: &Workload) -> impl Iterator<Item = &str> {
    spec.preemption_gates.iter().map(|gate| gate.name.as_str()).filter(|name| !status.is_gate_open(name))
}

/// Returns the admission under which a Workload has quota, or had quota when it finished.
pub fn current_or_final_admission(status: &WorkloadStatus) -> Option<&Admission> {
    status.reservation().or(status.admission.as_ref().filter(|_| status.is_finished()))
}

/// Returns the `Finished` condition if the job succeeded or failed, rather than being deleted or replaced.
pub fn completion(status: &WorkloadStatus) -> Option<&Condition> {
    status
        .conditions
        .get_if_true(FINISHED)
        .filter(|end| matches!(&*end.reason, "Succeeded" | "Failed"))
        .or_else(|| failed_by_queue(status))
}

/// Returns the `Finished` condition if a rule of the site has ended the job, and not the job's own operator.
pub fn failed_by_queue(status: &WorkloadStatus) -> Option<&Condition> {
    status
        .conditions
        .get_if_true(FINISHED)
        .filter(|end| [DEADLINE_EXCEEDED, DEPENDENCY_FAILED].contains(&&*end.reason))
}

pub fn is_deactivated(status: &WorkloadStatus) -> bool {
    status.conditions.get_if_true(EVICTED).is_some_and(|evicted| evicted.reason.starts_with(DEACTIVATED))
}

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
