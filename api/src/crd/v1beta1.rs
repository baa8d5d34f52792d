//! The schemas of Kueue's earlier version, as changes to those of the present one.

use serde_json::{Value, json};

/// Changes a schema, and says whether that kind needs a conversion webhook.
pub fn revert(kind: &str, schema: &mut Value) -> bool {
    let gone = |type_: &str| json!({"type": type_, "description": "It is no longer used."});
    match kind {
        "AdmissionCheck" => {
            put(schema, "spec.retryDelayMinutes", gone("integer"));
            // The present schema drops it.
            return false;
        }
        "ClusterQueue" => {
            shift(schema, "spec.cohortName", "spec.cohort");
            let about = "Checks for every flavor. They take the place of `admissionChecksStrategy`.";
            put(
                schema,
                "spec.admissionChecks",
                json!({"type": "array", "items": {"type": "string"}, "description": about}),
            );
            for (field, old) in [("whenCanBorrow", "Borrow"), ("whenCanPreempt", "Preempt")] {
                let values =
                    at(schema, &format!("spec.flavorFungibility.{field}")).and_then(|it| it.get_mut("enum"));
                values.and_then(Value::as_array_mut).into_iter().for_each(|values| values.push(old.into()));
            }
        }
        "LocalQueue" => shift(schema, "status.flavorsUsage", "status.flavorUsage"),
        "MultiKueueCluster" => {
            shift(schema, "spec.clusterSource.kubeConfig", "spec.kubeConfig");
            shift(schema, "spec.clusterSource.clusterProfileRef", "spec.clusterProfileRef");
            put(schema, "spec.clusterSource", Value::Null);
            put(schema, "spec", json!({"required": null}));
        }
        "Workload" => {
            workload(schema);
            // An API server would call one for every write, to fill its cache of this version.
            return false;
        }
        _ => return false,
    }
    true
}

/// It has the fields of both versions, and a mutating webhook puts the new in place of the old.
fn workload(schema: &mut Value) {
    let seconds = json!({"type": "integer", "description": "How long it ran before it was last evicted."});
    put(schema, "status.accumulatedPastExexcutionTimeSeconds", seconds);
    let opaque = json!({"properties": null, "required": null, "x-kubernetes-preserve-unknown-fields": true});
    let assignments = json!({"items": {"properties": {"topologyAssignment": opaque}}});
    put(schema, "status.admission.podSetAssignments", assignments);
}

/// An API server checks a server-side apply in `v1beta1` against both versions, before any webhook has seen it.
pub fn declare_class_fields(schema: &mut Value) {
    for field in super::OLD_CLASS_FIELDS {
        let about = "Only for `v1beta1`, where it is turned into `priorityClassRef`.";
        put(schema, &format!("spec.{field}"), json!({"type": "string", "description": about}));
    }
}

fn at<'a>(schema: &'a mut Value, path: &str) -> Option<&'a mut Value> {
    path.split('.').try_fold(schema, |schema, field| schema.get_mut("properties")?.get_mut(field))
}

/// Merges a patch into the schema of a field. Null removes the field.
fn put(schema: &mut Value, path: &str, patch: Value) {
    json_patch::merge(
        schema,
        &path.rsplit('.').fold(patch, |inner, field| json!({"properties": {field: inner}})),
    );
}

fn shift(schema: &mut Value, from: &str, to: &str) {
    let moved = at(schema, from).map(Value::take).unwrap_or_default();
    put(schema, from, Value::Null);
    put(schema, to, moved);
}
