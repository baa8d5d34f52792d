//! The logic of the webhooks for jobs, which the runtime crate serves. This file mutates: it sets a new job's defaults,
//! and keeps `suspend` and the pod set info through a user's update, so that applying a manifest again does no harm.

pub mod children;
pub mod parents;
pub mod pods;
pub mod rules;
pub mod unsupported;
mod validation;

use roadstead_api::keys;
use roadstead_api::kueue::PodSet;
use roadstead_engine::Runs;
use roadstead_model::cluster::Meta;
use serde_json::Value;

pub use self::validation::{validate, validate_leaving_queue};
pub use super::elastic::gate_pods as gate_elastic_pods;
use super::json::{ANNOTATIONS, LABELS};
use super::{Job, KindRef, json};
use crate::jobs::json::entry;
use crate::jobs::kind::JobKind;
use crate::jobs::templates::{ADMISSION_ANNOTATIONS, NODE_SELECTOR, TOLERATIONS};
use crate::jobs::{elastic, pod_sets, podset_info, templates};

/// Gives an object without a queue label its default `queue`. With no such queue, labels the object as managed.
pub fn set_queue_label(object: &mut Value, queue: Option<&str>) {
    let (key, value) = queue.map_or((keys::MANAGED, "true"), |queue| (keys::QUEUE_NAME, queue));
    json::set(object, &json::entry(LABELS, key), value);
}

/// Gives the default WorkloadPriorityClass to a job that names none, unless the job's Workload is prebuilt.
pub fn set_default_priority(meta: &Meta, job: &mut Value) {
    let is_prebuilt = meta.annotation_or_label(keys::PREBUILT_WORKLOAD).is_some();
    if !is_prebuilt && meta.label(keys::PRIORITY_CLASS).is_none() {
        json::set(job, &json::entry(LABELS, keys::PRIORITY_CLASS), keys::DEFAULT_PRIORITY_CLASS);
    }
}

/// Removes the labels that a child has inherited from its job, so that the child is not queued by itself.
pub fn remove_queue_labels(child: &mut Value) {
    [keys::QUEUE_NAME, keys::MANAGED].iter().for_each(|key| json::remove_entry(child, LABELS, key));
}

/// Suspends a job that joins a queue. If the queue leads to workers, also sets `managedBy` to keep the local operator
/// off the job.
pub fn suspend_new_job(kind: &KindRef, job: &mut Value, runs: Option<Runs>) -> Result<(), String> {
    kind.add_optional_fields(job);
    kind.set_suspended(job, true);
    let description = kind.description();
    match description.managed_by.as_ref().zip(description.spec.managed_by.as_ref()) {
        _ if runs != Some(Runs::OnWorkers) => {}
        Some((path, field)) => {
            if job.pointer(path).is_none_or(|name| name.as_str() == field.operator.as_deref()) {
                json::set(job, path, keys::MULTIKUEUE);
            }
        }
        None if kind.can_run_on_workers() => {}
        None => {
            let problem = "this queue sends its jobs to worker clusters, but the JobKind of this kind has no \
                           spec.managedBy: name a queue that runs them here";
            return Err(format!("{}: {problem}", label_field(keys::QUEUE_NAME)));
        }
    }
    Ok(())
}

/// Keeps what the queue has set through a user's update. Returns a warning if the update will not do what it says.
pub fn keep_queue_state(old: &Job, job: &mut Value) -> Option<&'static str> {
    keep_default_labels(&old.meta, job);
    [keys::RUNTIME, keys::USER]
        .iter()
        .for_each(|key| set_entry(job, ANNOTATIONS, key, old.meta.annotation(key)));
    if let Some(path) = old.kind.description().managed_by.as_ref().filter(|_| old.runs == Runs::OnWorkers) {
        json::set(job, path, keys::MULTIKUEUE);
    }
    old.kind.add_optional_fields(job);
    elastic::keep_gates(old, job);
    old.kind.keep_suspension(old, job)
}

/// Keeps the labels that the webhook gave an object on creation. The user's manifest lacks them.
pub fn keep_default_labels(old: &Meta, object: &mut Value) {
    set_entry(object, LABELS, keys::MANAGED, old.label(keys::MANAGED));
    let defaults =
        [(keys::QUEUE_NAME, keys::DEFAULT_QUEUE), (keys::PRIORITY_CLASS, keys::DEFAULT_PRIORITY_CLASS)];
    for (key, default) in defaults {
        if object["metadata"]["labels"].get(key).is_none() && old.label(key) == Some(default) {
            set_entry(object, LABELS, key, Some(default));
        }
    }
}

fn set_entry(object: &mut Value, map: &str, key: &str, value: Option<&str>) {
    json::set_or_remove(object, &json::entry(map, key), value);
}

pub(super) fn label_field(key: &str) -> String {
    format!("metadata.labels[{key}]")
}

fn annotation_field(key: &str) -> String {
    format!("metadata.annotations[{key}]")
}

/// Keeps `suspend`, the pod set info and the admitted counts through an update, and returns a warning for the user. A
/// running job that needs other quota is suspended, to queue again.
pub fn keep_suspend_and_podset_info(old: &Job, job: &mut Value) -> Option<&'static str> {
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
    let must_stop = !old.is_suspended() && needs_other_quota(old, job);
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
        (false, true) => Some("The job keeps running. To stop it, run `roadstead hold --drain`."),
        (false, _) if old.runs == Runs::OnWorkers && !old.is_elastic && job["spec"] != before["spec"] => {
            Some(
                "The job's copy on its worker is not changed. The change takes effect if it is started again.",
            )
        }
        _ => None,
    }
}

/// True if an edited job has other requests or, unless it is elastic, other pod counts. False if the job's pod sets
/// cannot be read.
fn needs_other_quota(old: &Job, job: &Value) -> bool {
    let (kind, before) = (&*old.kind, &old.pod_sets);
    let edited = kind.pod_sets(job).and_then(|locations| pod_sets::read(kind, job, &locations));
    let edited = edited.map(|it| if old.is_elastic { elastic::with_counts_of(&it, before) } else { it });
    edited.is_ok_and(|edited| !pod_sets::need_same_quota(&edited, before))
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
        let old = &*old;
        keep_tolerations(template, old);
        if templates::has_gate(old, keys::TOPOLOGY_GATE) {
            templates::add_gate(template, keys::TOPOLOGY_GATE);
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

/// Restores the old list of tolerations if the new list is a prefix of it, since admission appends to the list.
fn keep_tolerations(template: &mut Value, old: &Value) {
    let written = template.pointer(TOLERATIONS).and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
    if let Some(all) =
        old.pointer(TOLERATIONS).and_then(Value::as_array).filter(|all| all.starts_with(written))
    {
        json::set(template, TOLERATIONS, all.clone());
    }
}
