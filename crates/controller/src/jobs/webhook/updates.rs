//! Edits a user's update of a job to keep what the queue has set, so that applying a manifest again does no harm.

use roadstead_api::keys;
use roadstead_api::kueue::PodSet;
use roadstead_engine::Runs;
use serde_json::Value;

use crate::jobs::json::{self, ANNOTATIONS, LABELS, entry};
use crate::jobs::kind::JobKind;
use crate::jobs::templates::{self, ADMISSION_ANNOTATIONS, NODE_SELECTOR, TOLERATIONS};
use crate::jobs::{Job, equivalence, pod_sets, podset_info, topology};

/// The default of `JobKind::keep_suspension`, for jobs that are suspended by a field.
pub fn keep_suspend_field(old: &Job, job: &mut Value) -> Option<&'static str> {
    if old.ended.is_some() {
        return None;
    }
    let (kind, before) = (&*old.kind, old.document());
    let wants_suspended = kind.is_suspended(job);
    if old.has_podset_info() {
        keep_podset_info(kind, job, &before, &old.pod_sets);
    }
    let was_resized = old.has_podset_info() && podset_info::restore_counts(kind, job, &old.pod_sets);
    // If stopping the job were left to the controller, the operator would have a moment in which to create new pods.
    let must_stop = !old.is_suspended() && needs_other_quota(kind, job, &old.pod_sets);
    if !old.is_suspended() && !old.has_podset_info() && !must_stop {
        return None;
    }
    kind.set_suspended(job, old.is_suspended() || must_stop);
    match (old.is_suspended(), wants_suspended) {
        _ if must_stop => Some("The job now asks for other pods, so it is stopped and queued again."),
        _ if was_resized => {
            Some("A job with a minimum parallelism keeps the size that it was admitted with.")
        }
        (true, false) => Some("The job stays suspended until it is admitted."),
        (false, true) => Some("The job keeps running. To stop it, set its Workload's spec.active to false."),
        (false, _) if old.runs == Runs::OnWorkers && job["spec"] != before["spec"] => Some(
            "The job's copy on its worker is not changed. The change takes effect if it is started again.",
        ),
        _ => None,
    }
}

/// True if an edited job asks for other pods than `before`. False if the job's pod sets cannot be read.
fn needs_other_quota(kind: &dyn JobKind, job: &Value, before: &[PodSet]) -> bool {
    let edited = kind.pod_sets(job).and_then(|locations| pod_sets::read(kind, job, &locations));
    edited.is_ok_and(|edited| !equivalence::need_same_quota(&edited, before))
}

/// Puts back the pod set info. `kubectl apply` replaces lists, and with them any templates that are in a list.
fn keep_podset_info(kind: &dyn JobKind, job: &mut Value, before: &Value, pod_sets: &[PodSet]) {
    if templates::locations(kind, job).iter().any(|location| location.template(job).is_none()) {
        kind.add_templates(job, pod_sets);
    }
    let old_locations = templates::locations(kind, before);
    templates::edit_each(kind, job, |name, template| {
        let location = old_locations.iter().find(|location| location.name == name);
        let Some(old) = location.and_then(|location| location.template(before)) else { return };
        keep_tolerations(template, old);
        if topology::is_gated(old) {
            topology::add_gate(template);
        }
        for map in [LABELS, ANNOTATIONS, NODE_SELECTOR] {
            for (key, value) in old.pointer(map).and_then(Value::as_object).into_iter().flatten() {
                let is_protected = key == keys::POD_SET || ADMISSION_ANNOTATIONS.contains(&key.as_str());
                if is_protected || template.pointer(&entry(map, key)).is_none() {
                    json::set(template, &entry(map, key), value.clone());
                }
            }
        }
    });
}

/// Puts back the tolerations that a start has appended, if the update lists only those before them.
pub fn keep_tolerations(template: &mut Value, old: &Value) {
    let written = template.pointer(TOLERATIONS).and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
    if let Some(all) =
        old.pointer(TOLERATIONS).and_then(Value::as_array).filter(|all| all.starts_with(written))
    {
        json::set(template, TOLERATIONS, all.clone());
    }
}
