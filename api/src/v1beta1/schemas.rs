//! Adds `v1beta1` to the CRDs. Its schemas are written as changes to those of `v1beta2`.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, from_value, json};

use crate::crd::CONVERSION_PATH;

/// Adds `v1beta1` to a CRD. The conversion webhook has no CA bundle until the controller sets one. The webhook is
/// declared anyway, so that no object is stored unconverted in the meantime.
pub fn add_version(CustomResourceDefinition { spec, .. }: &mut CustomResourceDefinition) {
    let mut version = json!(spec.versions.first());
    if spec.names.kind == "Workload" {
        declare_class_fields(&mut version["schema"]["openAPIV3Schema"]);
        spec.versions = from_value(json!([version])).unwrap_or_default();
    }
    let Some(schema) = version.pointer_mut("/schema/openAPIV3Schema") else { return };
    if revert(&spec.names.kind, schema) {
        let service =
            json!({"namespace": "kueue-system", "name": "roadstead-conversion", "path": CONVERSION_PATH});
        let webhook = json!({"clientConfig": {"service": service}, "conversionReviewVersions": ["v1"]});
        spec.conversion = from_value(json!({"strategy": "Webhook", "webhook": webhook})).ok();
    }
    if version["schema"] != json!(spec.versions.first().map(|present| &present.schema)) {
        // The API server refuses the same selectable fields on two versions whose schemas differ.
        version["selectableFields"].take();
    }
    json_patch::merge(&mut version, &json!({"name": "v1beta1", "storage": false, "deprecated": true}));
    spec.versions.extend(from_value(version));
}

/// Changes a schema to that of `v1beta1`. Returns true if the kind needs a conversion webhook.
fn revert(kind: &str, schema: &mut Value) -> bool {
    let unused = |type_: &str| json!({"type": type_, "description": "This field is no longer used."});
    match kind {
        "AdmissionCheck" => {
            put(schema, "spec.retryDelayMinutes", unused("integer"));
            // The schema of `v1beta2` drops this field, so there is nothing to convert.
            return false;
        }
        "ClusterQueue" => {
            move_field(schema, "spec.cohortName", "spec.cohort");
            let description = "Checks for every flavor. They take the place of `admissionChecksStrategy`.";
            let names = json!({"type": "array", "items": {"type": "string"}, "description": description});
            put(schema, "spec.admissionChecks", names);
            for (field, old) in [("whenCanBorrow", "Borrow"), ("whenCanPreempt", "Preempt")] {
                let policy = field_mut(schema, &format!("spec.flavorFungibility.{field}"));
                if let Some(Value::Array(values)) = policy.and_then(|policy| policy.get_mut("enum")) {
                    values.push(old.into());
                }
            }
        }
        "LocalQueue" => move_field(schema, "status.flavorsUsage", "status.flavorUsage"),
        "MultiKueueCluster" => {
            move_field(schema, "spec.clusterSource.kubeConfig", "spec.kubeConfig");
            move_field(schema, "spec.clusterSource.clusterProfileRef", "spec.clusterProfileRef");
            put(schema, "spec.clusterSource", Value::Null);
            put(schema, "spec", json!({"required": null}));
        }
        "Workload" => {
            workload(schema);
            // An API server would call a conversion webhook on every write, to fill its cache of this version.
            return false;
        }
        _ => return false,
    }
    true
}

/// Gives a Workload the fields of both versions. A mutating webhook replaces the old fields with the new.
fn workload(schema: &mut Value) {
    let seconds = json!({"type": "integer", "description": "How many seconds the workload ran before its last eviction."});
    put(schema, "status.accumulatedPastExexcutionTimeSeconds", seconds);
    let opaque = json!({"properties": null, "required": null, "x-kubernetes-preserve-unknown-fields": true});
    let assignments = json!({"items": {"properties": {"topologyAssignment": opaque}}});
    put(schema, "status.admission.podSetAssignments", assignments);
}

/// Declares the old priority class fields in `v1beta2` too. An API server checks a server-side apply in `v1beta1`
/// against both versions, before any webhook has seen the request.
fn declare_class_fields(schema: &mut Value) {
    for field in super::OLD_CLASS_FIELDS {
        let description = "Only for `v1beta1`, where it is turned into `priorityClassRef`.";
        put(schema, &format!("spec.{field}"), json!({"type": "string", "description": description}));
    }
}

fn field_mut<'a>(schema: &'a mut Value, path: &str) -> Option<&'a mut Value> {
    path.split('.').try_fold(schema, |schema, field| schema.get_mut("properties")?.get_mut(field))
}

/// Merges a patch into the schema of a field. Null removes the field.
fn put(schema: &mut Value, path: &str, patch: Value) {
    let nested = path.rsplit('.').fold(patch, |inner, field| json!({"properties": {field: inner}}));
    json_patch::merge(schema, &nested);
}

fn move_field(schema: &mut Value, from: &str, to: &str) {
    let moved = field_mut(schema, from).map(Value::take).unwrap_or_default();
    put(schema, from, Value::Null);
    put(schema, to, moved);
}
