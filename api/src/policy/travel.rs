//! What travels with a job to its worker, and how it is changed on the way.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::meta::LabelSelector;
use crate::schema;
use crate::validation::FieldErrors;

/// The fields of a pod's spec that bear on what it is charged, or on when it starts.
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

/// Which of the objects that a job's pods refer to are copied to its worker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Followers {
    /// Whether ConfigMaps are. Unset is true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_maps: Option<bool>,
    /// The namespaces whose Secrets are, if they have the annotation `roadstead.dev/follow: "true"`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub secret_namespaces: Vec<String>,
}

/// Changes to the pods of the jobs that go to some workers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Override {
    /// The labels of the MultiKueueClusters that it is for. Unset is all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_selector: Option<LabelSelector>,
    /// For each registry, or path within one, what takes its place in the names of images.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub registries: BTreeMap<String, String>,
    /// Environment variables for every container. They replace any of the same name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// For each storage class of an ephemeral volume, what takes its place. `*` is any other, or none.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub storage_classes: BTreeMap<String, String>,
    /// A JSON merge patch on each pod's spec. It may not name containers, resources or priorities.
    #[serde(skip_serializing_if = "Map::is_empty")]
    #[schemars(transform = schema::opaque)]
    pub pod_spec: Map<String, Value>,
}

/// A worker would refuse a value of the wrong type, and drop a misspelt field without a word.
fn check_pod_field(name: &str, value: &Value) -> Result<(), String> {
    let read = |value: &Value| {
        let spec = Map::from_iter([(name.into(), value.clone())]);
        serde_json::from_value::<k8s_openapi::api::core::v1::PodSpec>(spec.into())
    };
    // Only a field that is not known takes a value of any type.
    if [Value::from(true), Value::from("")].iter().all(|any| read(any).is_ok()) {
        return Err("is no field of a pod's spec: check its spelling".into());
    }
    // In a map, null takes a key out.
    let mut set = value.clone();
    set.as_object_mut().into_iter().for_each(|map| map.retain(|_, value| !value.is_null()));
    read(&set).map(drop).map_err(|error| error.to_string())
}

impl Override {
    pub(super) fn check(&self, errors: &mut FieldErrors, field: &str) {
        self.cluster_selector.iter().for_each(|it| it.check(errors, &format!("{field}.clusterSelector")));
        for name in self.pod_spec.keys().filter(|name| CHARGED_FIELDS.contains(&name.as_str())) {
            let fix =
                "could change what a job is charged: remove it, and use registries or env for containers";
            errors.add(format!("{field}.podSpec.{name}"), fix);
        }
        for (name, value) in self.pod_spec.iter().filter(|(name, _)| !CHARGED_FIELDS.contains(&name.as_str()))
        {
            if let Err(problem) = check_pod_field(name, value) {
                errors.add(format!("{field}.podSpec.{name}"), problem);
            }
        }
        let is_prefix = |text: &str| !text.is_empty() && !text.contains("://") && !text.contains([' ', '@']);
        for (from, _) in self.registries.iter().filter(|(from, to)| !is_prefix(from) || !is_prefix(to)) {
            errors
                .add(format!("{field}.registries[{from}]"), "write both as an image begins, with no scheme");
        }
        for name in self.env.keys().filter(|name| name.is_empty() || name.contains('=')) {
            errors.add(format!("{field}.env[{name}]"), "write each variable as NAME: value");
        }
    }
}
