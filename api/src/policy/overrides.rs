//! Which of a job's dependencies are copied to its worker, and how the job's pods are changed for that worker.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::meta::LabelSelector;
use crate::schema;
use crate::validation::FieldErrors;

/// The fields of a pod's spec that affect what the pod is charged, or when it starts.
pub const CHARGED_FIELDS: [&str; 12] = [
    "containers",
    "initContainers",
    "ephemeralContainers",
    "resources",
    "resourceClaims",
    "overhead",
    "runtimeClassName",
    "priority",
    "priorityClassName",
    "preemptionPolicy",
    "schedulingGates",
    "nodeName",
];

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DependencyPolicy {
    /// Whether ConfigMaps are copied. The default is true.
    pub config_maps: Option<bool>,
    /// The namespaces whose Secrets are copied. Each Secret also needs the annotation `roadstead.dev/follow: "true"`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub secret_namespaces: Vec<String>,
}

/// Changes to the pods of the jobs that go to some workers.
#[serde_with::skip_serializing_none]
#[serde_with::apply(BTreeMap => #[serde(skip_serializing_if = "BTreeMap::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Override {
    /// The labels of the MultiKueueClusters that the override applies to. By default, it applies to all.
    pub cluster_selector: Option<LabelSelector>,
    /// Maps a registry, or a path within a registry, to its replacement in the names of images.
    pub registries: BTreeMap<String, String>,
    /// Environment variables for every container. They replace the container's variables of the same name.
    pub env: BTreeMap<String, String>,
    /// Maps the storage class of an ephemeral volume to its replacement. The key `*` matches any other class, or none.
    pub storage_classes: BTreeMap<String, String>,
    /// A JSON merge patch on each pod's spec. The patch may not change containers, resources or priorities.
    #[serde(skip_serializing_if = "Map::is_empty")]
    #[schemars(transform = schema::opaque)]
    pub pod_spec: Map<String, Value>,
}

/// Checks one field of a patch. A worker would refuse a value of the wrong type, and silently drop a misspelt field.
fn check_pod_field(name: &str, value: &Value) -> Result<(), String> {
    let read = |value: &Value| {
        let spec = Map::from_iter([(name.into(), value.clone())]);
        serde_json::from_value::<k8s_openapi::api::core::v1::PodSpec>(spec.into())
    };
    // Only an unknown field accepts a value of any type.
    if [Value::from(true), Value::from("")].iter().all(|any| read(any).is_ok()) {
        return Err("is not a field of a pod's spec: check its spelling".into());
    }
    // In a merge patch, null removes a key from a map.
    let mut set = value.clone();
    set.as_object_mut().into_iter().for_each(|map| map.retain(|_, value| !value.is_null()));
    read(&set).map(drop).map_err(|error| error.to_string())
}

impl Override {
    pub(super) fn check(&self, errors: &mut FieldErrors, field: &str) {
        self.cluster_selector
            .iter()
            .for_each(|labels| labels.check(errors, &format!("{field}.clusterSelector")));
        let is_charged = |name: &str| CHARGED_FIELDS.contains(&name);
        for name in self.pod_spec.keys().filter(|name| is_charged(name)) {
            let fix =
                "could change what a job is charged: remove it, and use registries or env for containers";
            errors.add(format!("{field}.podSpec.{name}"), fix);
        }
        for (name, value) in self.pod_spec.iter().filter(|(name, _)| !is_charged(name)) {
            if let Err(problem) = check_pod_field(name, value) {
                errors.add(format!("{field}.podSpec.{name}"), problem);
            }
        }
        let is_prefix = |text: &str| !text.is_empty() && !text.contains("://") && !text.contains([' ', '@']);
        for (from, _) in self.registries.iter().filter(|(from, to)| !is_prefix(from) || !is_prefix(to)) {
            let fix = "write both as the start of an image name, with no scheme";
            errors.add(format!("{field}.registries[{from}]"), fix);
        }
        for name in self.env.keys().filter(|name| name.is_empty() || name.contains('=')) {
            errors.add(format!("{field}.env[{name}]"), "write each variable as NAME: value");
        }
    }
}
