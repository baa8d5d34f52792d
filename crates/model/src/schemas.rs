//! Reads which versions a CustomResourceDefinition serves, and which fields it stores.

use serde_json::Value;

pub fn served_versions(definition: &Value) -> impl Iterator<Item = &Value> {
    let versions = definition["spec"]["versions"].as_array().into_iter().flatten();
    versions.filter(|version| version["served"] == true)
}

/// True if this version of a CRD stores the field at a path such as `spec.suspend`, and does not prune it.
pub fn stores_field(version: &Value, path: &str) -> bool {
    let mut schema = &version["schema"]["openAPIV3Schema"];
    for step in path.split('.').filter(|step| !step.is_empty()) {
        match schema["properties"].get(step).or(schema.get("additionalProperties")) {
            Some(inner) => schema = inner,
            None => return schema["x-kubernetes-preserve-unknown-fields"] == true,
        }
    }
    true
}
