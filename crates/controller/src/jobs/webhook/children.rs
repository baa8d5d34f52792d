//! The webhook logic for a *child*: an object, other than a pod, that an operator creates for a queued job.

use roadstead_api::keys;
use serde_json::{Value, json};

use crate::jobs::json::LABELS;
use crate::jobs::kinds::pod::set_our_gates;
use crate::jobs::kinds::ray::SCALING_FIELDS;
use crate::jobs::templates::{Additions, original};
use crate::jobs::{json, templates};
use crate::workloads::Workload;

const TEMPLATE: &str = "/spec/template";

/// Sets or removes the label by which the webhooks select a child from now on, even once its parent is deleted.
pub fn set_child_label(object: &mut Value, is_child: bool) {
    match is_child {
        true => json::set(object, &json::entry(LABELS, keys::CHILD), "true"),
        false => json::remove_entry(object, LABELS, keys::CHILD),
    }
}

/// Lets a Job that cleans up after its owner run at once, though it was built from one of the owner's templates.
///
/// The Job's pod is not charged. The operator sets the size of the main container, so every other request of the
/// template's author is removed.
pub fn exempt_cleanup_job(job: &mut Value) {
    let Some(template) = job.pointer_mut(TEMPLATE) else { return };
    detach(template);
    for field in ["/spec/resources", "/spec/resourceClaims"] {
        json::remove(template, field);
    }
    let init_containers = template.pointer_mut("/spec/initContainers").and_then(Value::as_array_mut);
    init_containers.into_iter().flatten().for_each(|container| json::set(container, "/resources", json!({})));
}

/// Removes the admission metadata from every template in an object that was copied from a started job. The object's
/// pods would otherwise use that job's quota, and be stopped with that job.
pub fn detach_templates(value: &mut Value) {
    if json::annotation(value, keys::WORKLOAD).is_some() {
        detach(value);
    }
    match value {
        Value::Object(fields) => fields.values_mut().for_each(detach_templates),
        Value::Array(items) => items.iter_mut().for_each(detach_templates),
        _ => {}
    }
}

fn detach(template: &mut Value) {
    templates::remove_admission_metadata(template);
    set_our_gates(template, std::iter::empty());
}

/// True if an edit only scales the RayCluster of an elastic job, as Ray's autoscaler does. Its pods wait for quota.
pub fn only_scales(cluster: &Value, before: &Value) -> bool {
    let without_counts = |cluster: &Value| {
        let mut spec = cluster["spec"].clone();
        for group in spec.get_mut("workerGroupSpecs").and_then(Value::as_array_mut).into_iter().flatten() {
            for field in SCALING_FIELDS {
                json::remove(group, field);
            }
        }
        spec
    };
    json::annotation(&before["spec"]["headGroupSpec"]["template"], keys::SLICE_NAME).is_some()
        && without_counts(cluster) == without_counts(before)
}

/// Removes what an earlier start added to a Job. JobSet resumes a Job by merging its own template into the Job's.
pub fn drop_earlier_additions(job: &mut Value, before: &Value, workload: Option<&Workload>) {
    let before = &before["spec"]["template"];
    let inferred = || {
        let pod_set = before["metadata"]["labels"][keys::POD_SET].as_str()?;
        Some(Additions::inferred_in(before, &original(&workload?.spec.pod_sets, pod_set)?))
    };
    let earlier = Additions::recorded_in(before).or_else(inferred);
    let Some((template, earlier)) = job.pointer_mut(TEMPLATE).zip(earlier) else { return };
    if let Some(present) = Additions::recorded_in(template) {
        earlier.remove_from(template, &present);
    }
}

/// Returns the Workload of a Job that is being resumed, if the last start left no record of what it added.
pub fn workload_to_compare<'a>(job: &'a Value, before: &Value) -> Option<&'a str> {
    let before = &before["spec"]["template"];
    let was_started = before["metadata"]["labels"][keys::POD_SET].is_string();
    json::annotation(&job["spec"]["template"], keys::WORKLOAD)
        .filter(|_| was_started && Additions::recorded_in(before).is_none())
}
