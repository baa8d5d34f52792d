//! Validates a JobKind against its CRD. If the API server pruned one of the JobKind's paths, jobs of that kind would
//! silently never be suspended.

use roadstead_api::job_kind::JobKindSpec;
use roadstead_api::validation::FieldErrors;
use roadstead_model::schemas::{served_versions, stores_field};
use serde_json::Value;

pub fn check(spec: &JobKindSpec, definition: &Value) -> Result<(), FieldErrors> {
    let (mut errors, crd) = (FieldErrors::default(), &definition["spec"]);
    if crd["scope"] != "Namespaced" {
        errors.add("metadata.name", "must be the name of a namespaced CRD");
    }
    if crd["names"]["kind"] != spec.kind {
        errors.add("spec.kind", format!("must be {}, as in the CRD", crd["names"]["kind"]));
    }
    match served_versions(definition).find(|version| version["name"] == spec.version) {
        Some(version) => check_paths(spec, version, &mut errors),
        None => {
            let names = Value::from_iter(served_versions(definition).map(|version| version["name"].clone()));
            errors.add("spec.version", format!("must be one that the CRD serves: {names}"));
        }
    }
    errors.into_result()
}

fn check_paths(spec: &JobKindSpec, version: &Value, errors: &mut FieldErrors) {
    let managed_by = spec.managed_by.iter().map(|field| ("managedBy.path".into(), &field.path));
    let pod_sets = spec.pod_sets.iter().enumerate().map(|(index, rule)| match &rule.for_each {
        Some(path) => (format!("podSets[{index}].forEach"), path),
        None => (format!("podSets[{index}].template"), &rule.template),
    });
    let suspend = ("suspend.path".into(), &spec.suspend.path);
    for (field, path) in [suspend].into_iter().chain(managed_by).chain(pod_sets) {
        if !stores_field(version, &path.0) {
            let problem = format!("the CRD has no field {}: name one that it has", path.0);
            errors.add(format!("spec.{field}"), problem);
        }
    }
    if spec.managed_by.is_some() && version["subresources"].get("status").is_none() {
        errors.add("spec.managedBy", "needs a CRD with a status subresource: add that, or remove this");
    }
}
