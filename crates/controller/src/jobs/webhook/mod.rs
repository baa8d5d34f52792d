//! The logic of the webhooks for jobs. This file sets defaults. The runtime crate serves the requests.

pub mod children;
pub mod parents;
pub mod pods;
pub mod unsupported;
pub(super) mod updates;
mod validation;

use roadstead_api::keys;
use roadstead_engine::Runs;
use roadstead_model::cluster::Meta;
use serde_json::Value;

pub use self::validation::{validate, validate_leaving_queue};
use super::json::{self, ANNOTATIONS, LABELS};
use super::{Job, KindRef};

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

/// Suspends a new job. If its queue `runs` jobs on workers, also sets `managedBy` to keep the local operator off it.
pub fn suspend_new_job(kind: &KindRef, job: &mut Value, runs: Option<Runs>) -> Result<(), String> {
    kind.set_suspended(job, true);
    let description = kind.description();
    match description.managed_by.as_ref().zip(description.spec.managed_by.as_ref()) {
        _ if runs != Some(Runs::OnWorkers) => {}
        Some((path, field)) => {
            if job.pointer(path).is_none_or(|name| name.as_str() == field.operator.as_deref()) {
                json::set(job, path, keys::MULTIKUEUE);
            }
        }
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
    set_entry(job, ANNOTATIONS, keys::RUNTIME, old.meta.annotation(keys::RUNTIME));
    if let Some(path) = old.kind.description().managed_by.as_ref().filter(|_| old.runs == Runs::OnWorkers) {
        json::set(job, path, keys::MULTIKUEUE);
    }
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

fn label_field(key: &str) -> String {
    format!("metadata.labels[{key}]")
}

fn annotation_field(key: &str) -> String {
    format!("metadata.annotations[{key}]")
}
