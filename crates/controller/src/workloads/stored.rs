//! A Workload as the API server stores it, and the facts that several reconcilers read from one.

use roadstead_api::keys;
use roadstead_api::kueue::condition::{EVICTED, FINISHED};
use roadstead_api::kueue::{Admission, WorkloadSpec, WorkloadStatus};
use roadstead_api::meta::Condition;
use roadstead_api::visibility::{JobName, POD_GROUP};
use roadstead_engine::Name;
use roadstead_model::cluster::{Key, Kind, Stored, qualified};

pub type Workload = Stored<WorkloadSpec, WorkloadStatus>;

/// The reason of a deactivation, and the prefix of one that has a cause, such as `DeactivatedDueToAdmissionCheck`.
pub const DEACTIVATED: &str = "Deactivated";

/// Returns the kind of job that would be copied to a worker for this Workload.
pub fn job_kind(Workload { meta, .. }: &Workload) -> Option<Name> {
    match &meta.controller {
        Some(job) => Some(qualified(&job.api_version, &job.kind).into()),
        None => meta.annotation_is_true(keys::IS_GROUP).then(|| Kind::POD.name.into()),
    }
}

/// Returns the kind and name by which users know a Workload's job.
pub fn job_name(Workload { meta, .. }: &Workload) -> JobName {
    let parent = || meta.co_owners.values().find(|owner| owner.is_a(Kind::STATEFUL_SET));
    let (kind, name) = match meta.controller.as_ref().or_else(parent) {
        Some(job) => (job.kind.as_str(), job.name.as_str()),
        None if meta.annotation_is_true(keys::IS_GROUP) => (POD_GROUP, meta.key.name()),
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
    status.conditions.get_if_true(FINISHED).filter(|end| matches!(&*end.reason, "Succeeded" | "Failed"))
}

pub fn is_deactivated(status: &WorkloadStatus) -> bool {
    status.conditions.get_if_true(EVICTED).is_some_and(|evicted| evicted.reason.starts_with(DEACTIVATED))
}
