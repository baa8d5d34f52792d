//! An object that `join` wants a cluster to have, and helpers for editing manifests as JSON.

use roadstead_api::keys;
use roadstead_model::cluster::{Key, Kind, Object, ObjectRef};
use serde_json::{Value, json};

pub struct DesiredObject {
    pub(super) kind: Kind,
    pub manifest: Value,
    pub(super) mode: WriteMode,
}

pub(super) enum WriteMode {
    /// Server-side apply, for an object that only `join` edits.
    Apply,
    CreateIfMissing,
    /// Replace the spec if it still equals this value, for an object that others edit too.
    ReplaceSpec(Value),
}

impl DesiredObject {
    /// Adds the type to a manifest, and drops its null fields.
    fn new(kind: Kind, fields: Value, mode: WriteMode) -> Self {
        let mut manifest = json!({"apiVersion": kind.api_version, "kind": kind.name});
        json_patch::merge(&mut manifest, &fields);
        Self { kind, manifest, mode }
    }

    pub(super) fn owned((kind, manifest): (Kind, Value), label: &str) -> Self {
        Self::new(kind, manifest, WriteMode::Apply).labelled(label)
    }

    pub(super) fn if_missing(kind: Kind, manifest: Value) -> Self {
        Self::new(kind, manifest, WriteMode::CreateIfMissing)
    }

    pub(super) fn namespace(name: &str, mut metadata: Value) -> Self {
        metadata["name"] = name.into();
        Self::if_missing(Kind::NAMESPACE, json!({"metadata": metadata}))
    }

    /// Sets the spec of a cluster-scoped object that others edit too. Only a new object gets the `label`.
    pub(super) fn shared(object: &ObjectRef, found: Option<&Object>, spec: Value, label: &str) -> Self {
        let mode = found.map_or(WriteMode::CreateIfMissing, |found| WriteMode::ReplaceSpec(spec_of(found)));
        let labels = found.map_or(json!({keys::JOINED: label}), |found| json!(found.meta.labels));
        let metadata = json!({"name": object.key.name(), "labels": labels});
        Self::new(object.kind, json!({"metadata": metadata, "spec": spec}), mode)
    }

    pub(super) fn labelled(mut self, label: &str) -> Self {
        json_patch::merge(&mut self.manifest, &json!({"metadata": {"labels": {keys::JOINED: label}}}));
        self
    }

    pub(super) fn object_ref(&self) -> ObjectRef {
        let [name, namespace] = ["name", "namespace"].map(|field| self.manifest["metadata"][field].as_str());
        let name = name.unwrap_or_default();
        namespace.map_or_else(|| Key::global(name), |namespace| Key::new(namespace, name)).of(self.kind)
    }
}

pub fn spec_of(object: &Object) -> Value {
    let mut manifest: Value = object.read().unwrap_or_default();
    manifest.get_mut("spec").filter(|spec| spec.is_object()).map_or(json!({}), Value::take)
}

/// Returns a JSON patch that fails if someone has edited the spec. A change of status does not make it fail.
pub fn replace_spec(old: &Value, new: &Value) -> Vec<Value> {
    vec![
        json!({"op": "test", "path": "/spec", "value": old}),
        json!({"op": "replace", "path": "/spec", "value": new}),
    ]
}

/// Returns the items of a JSON array, and none for any other value.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Returns a JSON array with those of `names` appended that it lacks.
pub fn union<'a>(list: &Value, names: impl IntoIterator<Item = &'a String>) -> Value {
    let missing = names.into_iter().map(|name| json!(name)).filter(|name| !items(list).contains(name));
    items(list).iter().cloned().chain(missing).collect()
}
