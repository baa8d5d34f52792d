//! Builds the objects of unit tests.

use roadstead_model::cluster::{Change, Key, Object};
use serde_json::{Value, json};

pub const START: &str = "2027-01-01T00:00:00Z";

pub fn object(manifest: &Value) -> Object {
    Object::new(serde_json::value::to_raw_value(manifest).unwrap()).unwrap()
}

pub fn merged(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

/// Returns the change that stores an object. Its metadata is completed with defaults.
pub fn put(key: &str, fields: &Value) -> Change {
    let key = Key(key.into());
    let metadata = json!({
        "namespace": key.namespace(), "name": key.name(), "uid": key.name(),
        "generation": 1, "resourceVersion": "1", "creationTimestamp": START,
    });
    Change::Applied(object(&merged(json!({"metadata": metadata}), fields.clone())).into())
}
