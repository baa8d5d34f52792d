//! A record, kept in an annotation of a pod template, of what a start added to that template.
//!
//! An operator that keeps its children through a stop merges each new start into them. The record tells what in a
//! child is left over from an earlier start, such as another flavor's node labels.

use std::collections::BTreeMap;

use roadstead_api::keys;
use roadstead_api::kueue::PodSet;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fields::items;
use super::json::{ANNOTATIONS, annotation, entry, set};
use super::kind::JobKind;
use super::templates::{self, NODE_SELECTOR, PODSET_INFO_FIELDS, SCHEDULING_GATES, TOLERATIONS};

/// The added keys or items, by the pointer to their map or list in the template.
#[derive(Default, Serialize, Deserialize)]
pub struct Additions(BTreeMap<String, Vec<Value>>);

/// Records in each template what the start has added, given the pod sets of the job's Workload.
pub fn record(kind: &dyn JobKind, job: &mut Value, pod_sets: &[PodSet]) {
    templates::edit_each(kind, job, |name, template| {
        let original = templates::original(pod_sets, name).unwrap_or_default();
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
