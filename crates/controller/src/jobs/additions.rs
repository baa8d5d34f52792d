//! A record, in a pod template, of what a start added to it.
//!
//! An operator that keeps its children through a stop merges each new start into them. The record tells what in a
//! child is left over from an earlier start, such as another flavor's node labels.

use std::collections::BTreeMap;

use roadstead_api::keys;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fields::items;
use super::json::{annotation, entry, set};
use super::templates::{ANNOTATIONS, CHANGED_BY_A_START, NODE_SELECTOR, SCHEDULING_GATES, TOLERATIONS};

/// By the pointer of a map or list in the template: the keys or items that were added to it.
#[derive(Default, Serialize, Deserialize)]
pub struct Additions(BTreeMap<String, Vec<Value>>);

/// The keys of a map, or the items of a list.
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

    pub fn record_in(template: &mut Value, original: &Value) {
        let text = serde_json::to_string(&Self::between(original, template, &CHANGED_BY_A_START));
        set(template, &entry(ANNOTATIONS, keys::ADDED_AT_START), text.unwrap_or_default());
    }

    /// Kueue and earlier releases made no record. Whatever steers a child's pods, and is neither in the job's
    /// `original` template nor JobSet's own, is taken for their addition.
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

    /// Removes these additions from a template, but for those that are also among the `present` ones.
    pub fn remove_from(&self, template: &mut Value, present: &Self) {
        for (pointer, added) in
            self.0.iter().filter(|(pointer, _)| CHANGED_BY_A_START.contains(&pointer.as_str()))
        {
            let is_stale =
                |it: &Value| added.contains(it) && present.0.get(pointer).is_none_or(|now| !now.contains(it));
            match template.pointer_mut(pointer) {
                Some(Value::Array(list)) => list.retain(|item| !is_stale(item)),
                Some(Value::Object(map)) => map.retain(|key, _| !is_stale(&key.as_str().into())),
                _ => {}
            }
        }
    }
}
