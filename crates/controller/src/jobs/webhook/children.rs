//! What the webhooks do to a child: an object, other than a pod, that an operator makes for a queued job.

use roadstead_api::keys;
use serde_json::{Value, json};

use crate::jobs::additions::Additions;
use crate::jobs::json;
use crate::jobs::kinds::pod::set_our_gates;
use crate::jobs::templates::{ANNOTATIONS, LABELS, MARK_ANNOTATIONS, OUR_LABELS, original};
use crate::workloads::Workload;

const TEMPLATE: &str = "/spec/template";

/// The label is how the webhooks select the object from now on, even once its parent has gone.
pub fn set_child(object: &mut Value, is_child: bool) {
    match is_child {
        true => json::set(object, &json::entry(LABELS, keys::CHILD), "true"),
        false => json::remove_entry(object, LABELS, keys::CHILD),
    }
}

/// Lets a Job that cleans up after its owner run at once, though it was built from one of the owner's templates.
///
/// Its pod is not charged. The operator sets the size of the main container, so whatever else the template's author
/// asked for is taken away.
pub fn free_to_clean_up(job: &mut Value) {
    let Some(template) = job.pointer_mut(TEMPLATE) else { return };
    unmark(template);
    for field in ["/spec/resources", "/spec/resourceClaims"] {
        json::remove(template, field);
    }
    let init_containers = template.pointer_mut("/spec/initContainers").and_then(Value::as_array_mut);
    init_containers.into_iter().flatten().for_each(|container| json::set(container, "/resources", json!({})));
}

/// Removes the marks from every template in an object, which someone has copied from a started job. Its pods would
/// otherwise take that job's places, and be stopped with it.
pub fn unmark_templates(value: &mut Value) {
    if json::annotation(value, keys::WORKLOAD).is_some() {
        unmark(value);
    }
    match value {
        Value::Object(fields) => fields.values_mut().for_each(unmark_templates),
        Value::Array(items) => items.iter_mut().for_each(unmark_templates),
        _ => {}
    }
}

fn unmark(template: &mut Value) {
    OUR_LABELS.iter().for_each(|label| json::remove_entry(template, LABELS, label));
    MARK_ANNOTATIONS.iter().for_each(|key| json::remove_entry(template, ANNOTATIONS, key));
    set_our_gates(template, std::iter::empty());
}

/// JobSet resumes a Job by merging its own template into the Job's, which still has what the last start added.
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

/// The Workload of a Job that is being resumed, if the last start left no record of what it added.
pub fn workload_to_compare<'a>(job: &'a Value, before: &Value) -> Option<&'a str> {
    let before = &before["spec"]["template"];
    let was_started = before["metadata"]["labels"][keys::POD_SET].is_string();
    json::annotation(&job["spec"]["template"], keys::WORKLOAD)
        .filter(|_| was_started && Additions::recorded_in(before).is_none())
}
