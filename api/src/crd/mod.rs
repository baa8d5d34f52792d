//! The CustomResourceDefinitions, generated from the types.

mod v1beta1;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use kube::CustomResourceExt;
use serde_json::{from_value, json};

use crate::job_kind::JobKind;
use crate::kueue::{
    AdmissionCheck, ClusterQueue, Cohort, LocalQueue, MultiKueueCluster, MultiKueueConfig,
    ProvisioningRequestConfig, ResourceFlavor, Topology, Workload, WorkloadPriorityClass,
};
use crate::pilots::PilotPool;
use crate::policy::{FleetPolicy, ManagerLease, QueuePolicy, UsageRecord};

/// Where the controller converts between versions.
pub const CONVERSION_PATH: &str = "/conversion";

/// How a Workload's spec names its priority class in `v1beta1`.
pub const OLD_CLASS_FIELDS: [&str; 2] = ["priorityClassName", "priorityClassSource"];

/// The definition of every kind.
pub fn all() -> Vec<CustomResourceDefinition> {
    let mut definitions = vec![
        AdmissionCheck::crd(),
        ClusterQueue::crd(),
        Cohort::crd(),
        FleetPolicy::crd(),
        JobKind::crd(),
        LocalQueue::crd(),
        ManagerLease::crd(),
        MultiKueueCluster::crd(),
        MultiKueueConfig::crd(),
        PilotPool::crd(),
        ProvisioningRequestConfig::crd(),
        QueuePolicy::crd(),
        ResourceFlavor::crd(),
        Topology::crd(),
        UsageRecord::crd(),
        Workload::crd(),
        WorkloadPriorityClass::crd(),
    ];
    let versions = definitions.iter_mut().flat_map(|definition| &mut definition.spec.versions);
    for root in versions.filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut()) {
        forbid_nulls(root);
        default_the_spec(root);
    }
    definitions.iter_mut().filter(|it| it.spec.group == crate::kueue::GROUP).for_each(add_v1beta1);
    definitions
}

/// The conversion webhook has no authority until the controller gives it one. It is there so that no object is
/// stored unconverted meanwhile.
fn add_v1beta1(CustomResourceDefinition { spec, .. }: &mut CustomResourceDefinition) {
    let mut version = json!(spec.versions.first());
    if spec.names.kind == "Workload" {
        v1beta1::declare_class_fields(&mut version["schema"]["openAPIV3Schema"]);
        spec.versions = from_value(json!([version])).unwrap_or_default();
    }
    let Some(schema) = version.pointer_mut("/schema/openAPIV3Schema") else { return };
    if v1beta1::revert(&spec.names.kind, schema) {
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

/// Without `nullable`, the API server drops a field that is set to null, as it does for built-in kinds.
fn forbid_nulls(schema: &mut JSONSchemaProps) {
    schema.nullable = None;
    if let Some(values) = &mut schema.enum_ {
        values.retain(|value| !value.0.is_null());
    }
    schema.properties.iter_mut().flat_map(|fields| fields.values_mut()).for_each(forbid_nulls);
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        forbid_nulls(item);
    }
    if let Some(JSONSchemaPropsOrBool::Schema(value)) = &mut schema.additional_properties {
        forbid_nulls(value);
    }
}

/// A spec that requires nothing may be left out, as people do with a plain ResourceFlavor.
fn default_the_spec(root: &mut JSONSchemaProps) {
    let spec = root.properties.as_mut().and_then(|fields| fields.get_mut("spec"));
    if let Some(spec) = spec.filter(|spec| spec.required.is_none()) {
        spec.default = Some(JSON(json!({})));
        root.required = None;
    }
}
