//! A cache of the objects that the stand-in for KubeRay watches.

use std::collections::BTreeMap;

use jiff::Timestamp;
use roadstead_model::cluster::{Change, Key, Kind, Lane, Meta, Object, ObjectRef, Write};
use serde_json::Value;

use super::{items, merged, timestamp};

#[derive(Default)]
pub struct Cache(BTreeMap<ObjectRef, Resource>);

/// The spec and status stay raw JSON, because the sandbox's CRDs accept any fields.
pub struct Resource {
    pub meta: Meta,
    pub spec: Value,
    pub status: Value,
    pub deleted_at: Option<Timestamp>,
}

impl Cache {
    /// Stores a change, and returns the version that it replaces.
    pub fn update(&mut self, kind: Kind, change: Change) -> Option<Resource> {
        let name = change.key().of(kind);
        match change.into_object() {
            Some(object) => self.0.insert(name, Resource::read(object)),
            None => self.0.remove(&name),
        }
    }

    pub fn get(&self, kind: Kind, key: &Key) -> Option<&Resource> {
        self.0.get(&key.of(kind))
    }

    /// Returns the objects of a kind in the same namespace as `key`.
    pub fn siblings(&self, kind: Kind, key: &Key) -> impl Iterator<Item = &Resource> + use<'_> {
        let first = key.sibling("").of(kind);
        let from_first = self.0.range(first.clone()..);
        let is_sibling =
            move |object: &ObjectRef| object.kind == kind && object.key.namespace() == first.key.namespace();
        from_first.map_while(move |(object, resource)| is_sibling(object).then_some(resource))
    }

    /// Returns the pods that name `owner` in this label. KubeRay finds pods by label, and ignores owner references.
    pub fn pods_labelled(&self, label: &str, owner: &Key) -> Vec<&Resource> {
        self.siblings(Kind::POD, owner).filter(|pod| pod.meta.label(label) == Some(owner.name())).collect()
    }
}

impl Resource {
    fn read(object: Object) -> Self {
        let json: Value = object.read().unwrap_or_default();
        Self {
            meta: object.meta,
            spec: json["spec"].clone(),
            status: json["status"].clone(),
            deleted_at: timestamp(&json["metadata"]["deletionTimestamp"]),
        }
    }

    pub fn is_managed_by_kuberay(&self) -> bool {
        self.spec["managedBy"].as_str().is_none_or(|manager| manager == "ray.io/kuberay-operator")
    }

    pub fn is_controlled_by(&self, owner: &Self) -> bool {
        self.meta.controller.as_ref().is_some_and(|controller| controller.uid == owner.meta.uid)
    }

    pub fn asks_to_suspend(&self) -> bool {
        self.spec["suspend"] == true
    }

    pub fn condition(&self, type_: &str) -> Option<&Value> {
        items(&self.status["conditions"]).iter().find(|condition| condition["type"] == type_)
    }

    pub fn is_true(&self, condition: &str) -> bool {
        self.condition(condition).is_some_and(|condition| condition["status"] == "True")
    }

    pub fn is_running_pod(&self) -> bool {
        self.status["phase"] == "Running"
    }

    pub fn is_ended_pod(&self) -> bool {
        self.status["phase"] == "Succeeded" || self.status["phase"] == "Failed"
    }

    pub fn is_finished_job(&self) -> bool {
        self.is_true("Complete") || self.is_true("Failed")
    }

    /// Applies a merge patch to the status, unless that would change nothing.
    pub fn patch_status(&self, patch: Value) -> Option<Write> {
        let status = merged(self.status.clone(), patch);
        (status != self.status).then(|| Write::replace_status(Lane::Lifecycle, &self.meta, status))
    }

    /// Deletes the object in the background, as KubeRay does, so the object disappears before its pods do.
    pub fn delete(&self) -> Option<Write> {
        (!self.meta.deleting).then(|| Write::delete(Lane::Lifecycle, &self.meta))
    }
}
