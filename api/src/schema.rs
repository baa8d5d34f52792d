//! Kubernetes' extensions to JSON Schema, as transforms for `#[schemars(transform = ...)]`.

use schemars::Schema;
use serde_json::{Value, json};

fn set(schema: &mut Schema, key: &str, value: Value) {
    schema.insert(key.to_owned(), value);
}

fn keyed_by(schema: &mut Schema, keys: &[&str]) {
    set(schema, "x-kubernetes-list-type", json!("map"));
    set(schema, "x-kubernetes-list-map-keys", json!(keys));
}

/// Marks a list as having one entry for each `name`, so that several writers can share it.
pub fn keyed_by_name(schema: &mut Schema) {
    keyed_by(schema, &["name"]);
}

pub fn conditions(schema: &mut Schema) {
    keyed_by(schema, &["type"]);
    set(schema, "maxItems", json!(16));
}

pub fn keyed_by_cause(schema: &mut Schema) {
    keyed_by(schema, &["reason", "underlyingCause"]);
}

/// Marks a list as having no entry twice.
pub fn unique(schema: &mut Schema) {
    set(schema, "x-kubernetes-list-type", json!("set"));
}

/// Marks an object as replaced whole. The API server then records one field manager for the object, and not one for
/// each field. Those records are much of the cost of a write.
pub fn atomic(schema: &mut Schema) {
    set(schema, "x-kubernetes-map-type", json!("atomic"));
}

/// Marks an object whose fields the API server neither checks nor drops.
pub fn opaque(schema: &mut Schema) {
    schema.remove("additionalProperties");
    set(schema, "x-kubernetes-preserve-unknown-fields", json!(true));
}

pub fn immutable(schema: &mut Schema) {
    let message = "cannot be changed: delete the object and create it again";
    set(schema, "x-kubernetes-validations", json!([{"rule": "self == oldSelf", "message": message}]));
}

/// Fixes a Topology's levels, unless they end in host names. Other stored assignments are valid only for the same
/// levels.
pub fn fixed_unless_by_host(schema: &mut Schema) {
    let by_host = |levels| format!("{levels}[size({levels}) - 1].nodeLabel == 'kubernetes.io/hostname'");
    let rule = format!("self == oldSelf || {} && {}", by_host("self"), by_host("oldSelf"));
    let message = "can be changed only if kubernetes.io/hostname is and stays last: create another Topology";
    set(schema, "x-kubernetes-validations", json!([{"rule": rule, "message": message}]));
}

/// Fixes a flavor's `topologyName` once it is set, since the pods of running jobs are gated by that Topology.
pub fn keeps_its_topology(schema: &mut Schema) {
    let rule =
        "!has(oldSelf.topologyName) || has(self.topologyName) && self.topologyName == oldSelf.topologyName";
    let message = "topologyName cannot be changed once it is set: create another ResourceFlavor";
    set(schema, "x-kubernetes-validations", json!([{"rule": rule, "message": message}]));
}

/// Requires the name of another object, which is a DNS subdomain.
pub fn object_name(schema: &mut Schema) {
    set(schema, "maxLength", json!(253));
    set(schema, "pattern", json!(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"));
}

/// Requires a DNS label, such as the name of a pod set.
pub fn pod_set_name(schema: &mut Schema) {
    set(schema, "maxLength", json!(63));
    set(schema, "pattern", json!("^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"));
}
