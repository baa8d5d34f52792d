//! What keeps a Workload out of the queue, whatever quota is free.

use roadstead_api::meta::Condition;
use roadstead_api::{admission_gates, keys};
use roadstead_model::messages::{Reason, excerpt, list};

use super::{Reports, Workload};

const ADMISSION_GATED: &str = "AdmissionGated";
/// How the message about admission gates begins. Stored conditions are recognized by this text, so it must not change.
const GATED_PREFIX: &str = "It is not queued until the annotation";

pub(super) fn blocker(workload: &Workload, reports: &Reports) -> Option<Reason> {
    let of_job = || reports.job.progress().and_then(|progress| progress.blocker.clone());
    let gates = || admission_gate_reason(workload.meta.annotation(keys::ADMISSION_GATED_BY));
    reports.blocker.clone().or_else(of_job).or_else(gates).or_else(|| device_claims(workload))
}

/// Returns the reason to report if this value of the annotation `admission-gated-by` names any gate.
pub fn admission_gate_reason(annotation: Option<&str>) -> Option<Reason> {
    let gates = Vec::from_iter(admission_gates::names(annotation).map(|name| format!("{:?}", excerpt(name))));
    (!gates.is_empty()).then(|| {
        let (key, gates) = (keys::ADMISSION_GATED_BY, list(gates.iter(), ", "));
        Reason::new(ADMISSION_GATED, format!("{GATED_PREFIX} {key} no longer names {gates}."))
    })
}

/// True if a stored condition came from `admission_gate_reason`. A closed preemption gate gives the same reason, and
/// `BlockedOnPreemptionGates` outlasts that cause, so only the message tells the two apart.
pub(super) fn is_about_admission_gates(condition: &Condition) -> bool {
    condition.reason == ADMISSION_GATED && condition.message.starts_with(GATED_PREFIX)
}

fn device_claims(Workload { spec, .. }: &Workload) -> Option<Reason> {
    let pod_set = spec.pod_sets.iter().find(|pod_set| pod_set.template.has_resource_claims())?;
    let message = format!(
        "Pod set {:?} has spec.resourceClaims, and devices that are claimed cannot be charged to a queue. Ask for \
         them in the containers' resources.limits instead, as in nvidia.com/gpu, and create the job again.",
        pod_set.name
    );
    Some(Reason::new("Misconfigured", message))
}
