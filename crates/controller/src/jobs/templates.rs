//! Finds and edits a job's pod templates, and names the fields in them that a start changes.

use roadstead_api::keys;
use roadstead_api::kueue::PodSet;
use serde_json::Value;

use super::json::{ANNOTATIONS, LABELS, entry, remove_entry};
use super::kind::{JobKind, PodSetLocation};

pub const NODE_SELECTOR: &str = "/spec/nodeSelector";
pub const TOLERATIONS: &str = "/spec/tolerations";
pub const SCHEDULING_GATES: &str = "/spec/schedulingGates";
/// The fields that a start may change, and that a stop restores.
pub const PODSET_INFO_FIELDS: [&str; 5] = [LABELS, ANNOTATIONS, NODE_SELECTOR, TOLERATIONS, SCHEDULING_GATES];
/// A start adds these labels and annotations, the *admission metadata*, to tie each pod to its admission.
pub const ADMISSION_LABELS: [&str; 4] =
    [keys::POD_SET, keys::LOCAL_QUEUE_NAME, keys::CLUSTER_QUEUE_NAME, keys::WORKER_POD];
pub const ADMISSION_ANNOTATIONS: [&str; 3] = [keys::WORKLOAD, keys::ADMITTED_REQUESTS, keys::ADDED_AT_START];

/// Returns where a job's pod sets are, or nothing if the job is invalid.
pub fn locations(kind: &dyn JobKind, job: &Value) -> Vec<PodSetLocation> {
    kind.pod_sets(job).unwrap_or_default()
}

pub fn have_podset_info(job: &Value, locations: &[PodSetLocation]) -> bool {
    have_annotation(job, locations, keys::WORKLOAD)
}

pub fn have_annotation(job: &Value, locations: &[PodSetLocation], key: &str) -> bool {
    let annotation = entry(ANNOTATIONS, key);
    let mut templates = locations.iter().filter_map(|location| location.template(job));
    templates.any(|template| template.pointer(&annotation).is_some())
}

/// Calls `edit` with each pod set's name and template.
pub fn edit_each(kind: &dyn JobKind, job: &mut Value, mut edit: impl FnMut(&str, &mut Value)) {
    for location in locations(kind, job) {
        if let Some(template) = job.pointer_mut(&location.template_path) {
            edit(&location.name, template);
        }
    }
}

pub fn to_json(pod_set: &PodSet) -> Value {
    serde_json::from_str(pod_set.template.json()).unwrap_or_default()
}

/// Returns a template as the user wrote it, given the pod sets of the job's Workload.
pub fn original(pod_sets: &[PodSet], name: &str) -> Option<Value> {
    serde_json::from_str(pod_sets.iter().find(|pod_set| pod_set.name == name)?.template.json()).ok()
}

pub fn remove_admission_metadata(template: &mut Value) {
    ADMISSION_LABELS.iter().for_each(|key| remove_entry(template, LABELS, key));
    ADMISSION_ANNOTATIONS.iter().for_each(|key| remove_entry(template, ANNOTATIONS, key));
}
