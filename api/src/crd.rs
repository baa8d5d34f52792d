//! The CustomResourceDefinitions, generated from the types.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use kube::CustomResourceExt;
use serde_json::json;

use crate::job_kind::JobKind;
use crate::kueue::{
    AdmissionCheck, ClusterQueue, Cohort, LocalQueue, MultiKueueCluster, MultiKueueConfig,
    ProvisioningRequestConfig, ResourceFlavor, Topology, Workload, WorkloadPriorityClass,
};
use crate::pilots::PilotPool;
use crate::policy::{FleetPolicy, ManagerLease, QueuePolicy, UsageRecord};
use crate::{kueue, v1beta1};

/// The path of the controller's conversion webhook.
pub const CONVERSION_PATH: &str = "/conversion";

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
    definitions
        .iter_mut()
        .filter(|crd| crd.spec.group == kueue::GROUP)
        .for_each(v1beta1::schemas::add_version);
    definitions
}

/// Removes `nullable`, so that the API server drops a field that is set to null, as it does for built-in kinds.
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

/// Lets a spec with no required fields be left out, as people do with a plain ResourceFlavor.
fn default_the_spec(root: &mut JSONSchemaProps) {
    let spec = root.properties.as_mut().and_then(|fields| fields.get_mut("spec"));
    if let Some(spec) = spec.filter(|spec| spec.required.is_none()) {
        spec.default = Some(JSON(json!({})));
        root.required = None;
    }
}
