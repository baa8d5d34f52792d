//! Finds and edits a job's pod templates, and names the fields in them that a start changes.

use std::collections::BTreeMap;

use roadstead_api::keys;
use roadstead_api::kueue::PodSet;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::json::{ANNOTATIONS, LABELS, annotation, entry, items, remove_entry, set, set_or_remove};
use super::kind::{JobKind, PodSetLocation};
use super::kinds::pod::gates;

pub const NODE_SELECTOR: &str = "/spec/nodeSelector";
pub const TOLERATIONS: &str = "/spec/tolerations";
pub const SCHEDULING_GATES: &str = "/spec/schedulingGates";
/// The fields that a start may change, and that a stop restores.
pub const PODSET_INFO_FIELDS: [&str; 5] = [LABELS, ANNOTATIONS, NODE_SELECTOR, TOLERATIONS, SCHEDULING_GATES];
/// A start adds these labels and annotations, the *admission metadata*, to tie each pod to its admission.
pub const ADMISSION_LABELS: [&str; 4] =
    [keys::POD_SET, keys::LOCAL_QUEUE_NAME, keys::CLUSTER_QUEUE_NAME, keys::WORKER_POD];
pub const ADMISSION_ANNOTATIONS: [&str; 4] =
    [keys::WORKLOAD, keys::SLICE_NAME, keys::ADMITTED_REQUESTS, keys::ADDED_AT_START];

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
        location.edit(job, |template| edit(&location.name, template));
    }
}

pub fn to_json(pod_set: &PodSet) -> Value {
    serde_json::from_str(pod_set.template.json()).unwrap_or_default()
}

/// Returns a template as the user wrote it, given the pod sets of the job's Workload.
pub fn original(pod_sets: &[PodSet], name: &str) -> Option<Value> {
    serde_json::from_str(pod_sets.iter().find(|pod_set| pod_set.name == name)?.template.json()).ok()
}

pub fn has_gate(template: &Value, name: &str) -> bool {
    gates(template).any(|gate| gate["name"] == name)
}

pub fn add_gate(template: &mut Value, name: &str) {
    if !has_gate(template, name) {
        let all = Value::from_iter(gates(template).cloned().chain([json!({"name": name})]));
        set(template, SCHEDULING_GATES, all);
    }
}

pub fn remove_gate(template: &mut Value, name: &str) {
    let others = Vec::from_iter(gates(template).filter(|gate| gate["name"] != name).cloned());
    set_or_remove(template, SCHEDULING_GATES, Some(others).filter(|others| !others.is_empty()));
}

pub fn remove_admission_metadata(template: &mut Value) {
    ADMISSION_LABELS.iter().for_each(|key| remove_entry(template, LABELS, key));
    ADMISSION_ANNOTATIONS.iter().for_each(|key| remove_entry(template, ANNOTATIONS, key));
}

/// What a start added to a pod template, kept in an annotation of that template.
///
/// An operator that keeps its children through a stop merges each new start into them. This record tells what in a
/// child is left over from an earlier start, such as another flavor's node labels. It has the added keys or items, by
/// the pointer to their map or list in the template.
#[derive(Default, Serialize, Deserialize)]
pub struct Additions(BTreeMap<String, Vec<Value>>);

/// Records in each template what the start has added, given the pod sets of the job's Workload.
pub fn record_additions(kind: &dyn JobKind, job: &mut Value, pod_sets: &[PodSet]) {
    edit_each(kind, job, |name, template| {
        let original = original(pod_sets, name).unwrap_or_default();
        let text = serde_json::to_string(&Additions::between(&original, template, &PODSET_INFO_FIELDS));
        set(template, &entry(ANNOTATIONS, keys::ADDED_AT_START), text.unwrap_or_default());
    });
}

/// Returns the keys of a map, or the items of a list.
fn entries(template: &Value, pointer: &str) -> Vec<Value> {
    match template.pointer(pointer).unwrap_or(&Value::Null) {
        Value::Object(map) => map.keys().map(|key| key.as_str().into()).collect(),
        list => items(list).cloned().collect(),
    }
}

impl Additions {
    fn between(original: &Value, template: &Value, pointers: &[&str]) -> Self {
        let added = pointers.iter().map(|pointer| {
            let (mut added, before) = (entries(template, pointer), entries(original, pointer));
            added.retain(|entry| !before.contains(entry));
            ((*pointer).to_owned(), added)
        });
        Self(added.filter(|(_, added)| !added.is_empty()).collect())
    }

    /// Infers the additions of a start by Kueue or an earlier release, which kept no record. Every scheduling
    /// constraint of the child counts, unless it is in the job's `original` template or is JobSet's own.
    pub fn inferred_in(child: &Value, original: &Value) -> Self {
        let mut inferred = Self::between(original, child, &[NODE_SELECTOR, TOLERATIONS, SCHEDULING_GATES]);
        for added in inferred.0.values_mut() {
            added.retain(|entry| !entry.to_string().contains("jobset.sigs.k8s.io/"));
        }
        inferred
    }

    pub fn recorded_in(template: &Value) -> Option<Self> {
        serde_json::from_str(annotation(template, keys::ADDED_AT_START)?).ok()
    }

    /// Removes these additions from a template, except those that the `present` start has made too.
    pub fn remove_from(&self, template: &mut Value, present: &Self) {
        for pointer in PODSET_INFO_FIELDS {
            let Some(added) = self.0.get(pointer) else { continue };
            let is_present = |entry: &Value| present.0.get(pointer).is_some_and(|now| now.contains(entry));
            let is_stale = |entry: &Value| added.contains(entry) && !is_present(entry);
            match template.pointer_mut(pointer) {
                Some(Value::Array(list)) => list.retain(|item| !is_stale(item)),
                Some(Value::Object(map)) => map.retain(|key, _| !is_stale(&key.as_str().into())),
                _ => {}
            }
        }
    }
}
