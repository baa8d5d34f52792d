//! What keeps a Workload out of the queue, whatever quota there is.

use roadstead_api::{admission_gates, keys};
use roadstead_model::messages::{Reason, excerpt, list};

use super::{Reports, Workload};

pub const ADMISSION_GATED: &str = "AdmissionGated";

pub(super) fn blocker(workload: &Workload, reports: &Reports) -> Option<Reason> {
    let of_job = || reports.job.progress().and_then(|progress| progress.blocker.clone());
    let gates = || gated_by(workload.meta.annotation(keys::ADMISSION_GATED_BY));
    reports.blocker.clone().or_else(of_job).or_else(gates).or_else(|| device_claims(workload))
}

/// What to say of this value of the annotation `admission-gated-by`, if it names any gate.
pub fn gated_by(annotation: Option<&str>) -> Option<Reason> {
    let gates = Vec::from_iter(admission_gates::names(annotation).map(|name| format!("{:?}", excerpt(name))));
    let (key, is_gated) = (keys::ADMISSION_GATED_BY, !gates.is_empty());
    is_gated.then(|| {
        let gates = list(gates.into_iter(), ", ");
        Reason::new(
            ADMISSION_GATED,
            format!("It is not queued until the annotation {key} no longer names {gates}."),
        )
    })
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
