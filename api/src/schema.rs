//! Kubernetes' extensions to JSON Schema, as transforms for `#[schemars(transform = ...)]`.

use schemars::Schema;
use serde_json::json;

fn keyed_by(schema: &mut Schema, keys: &[&str]) {
    schema.insert("x-kubernetes-list-type".into(), json!("map"));
    schema.insert("x-kubernetes-list-map-keys".into(), json!(keys));
}

/// Marks a list as having one entry for each `name`, so that several writers can share it.
pub fn keyed_by_name(schema: &mut Schema) {
    keyed_by(schema, &["name"]);
}

pub fn conditions(schema: &mut Schema) {
    keyed_by(schema, &["type"]);
    schema.insert("maxItems".into(), json!(16));
}

pub fn keyed_by_cause(schema: &mut Schema) {
    keyed_by(schema, &["reason", "underlyingCause"]);
}

/// Marks a list as having no entry twice.
pub fn unique(schema: &mut Schema) {
    schema.insert("x-kubernetes-list-type".into(), json!("set"));
}

/// Marks an object as replaced whole. The API server then records one field manager for the object, and not one for
/// each field. Those records are much of the cost of a write.
pub fn atomic(schema: &mut Schema) {
    schema.insert("x-kubernetes-map-type".into(), json!("atomic"));
}

/// Marks an object whose fields the API server neither checks nor drops.
pub fn opaque(schema: &mut Schema) {
    schema.remove("additionalProperties");
    schema.insert("x-kubernetes-preserve-unknown-fields".into(), json!(true));
}

pub fn immutable(schema: &mut Schema) {
    let message = "cannot be changed: delete the object and create it again";
    schema
        .insert("x-kubernetes-validations".into(), json!([{"rule": "self == oldSelf", "message": message}]));
}

/// Fixes a Topology's levels, unless they end in host names. Other stored assignments are valid only for the same
/// levels.
pub fn fixed_unless_by_host(schema: &mut Schema) {
    let by_host = |levels| format!("{levels}[size({levels}) - 1].nodeLabel == 'kubernetes.io/hostname'");
    let rule = format!("self == oldSelf || {} && {}", by_host("self"), by_host("oldSelf"));
    let message = "can be changed only if kubernetes.io/hostname is and stays last: create another Topology";
    schema.insert("x-kubernetes-validations".into(), json!([{"rule": rule, "message": message}]));
}

/// Fixes a flavor's `topologyName` once it is set, since the pods of running jobs are gated by that Topology.
pub fn keeps_its_topology(schema: &mut Schema) {
    let rule =
        "!has(oldSelf.topologyName) || has(self.topologyName) && self.topologyName == oldSelf.topologyName";
    let message = "topologyName cannot be changed once it is set: create another ResourceFlavor";
    schema.insert("x-kubernetes-validations".into(), json!([{"rule": rule, "message": message}]));
}

/// Requires the name of another object, which is a DNS subdomain.
pub fn object_name(schema: &mut Schema) {
    schema.insert("maxLength".into(), json!(253));
    schema.insert(
        "pattern".into(),
        json!(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"),
    );
}

/// Requires a DNS label, such as the name of a pod set.
pub fn pod_set_name(schema: &mut Schema) {
    schema.insert("maxLength".into(), json!(63));
    schema.insert("pattern".into(), json!("^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"));
}
