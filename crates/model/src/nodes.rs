//! Converts Nodes to engine values, and back.

use roadstead_api::pod;
use roadstead_api::quantity::ResourceList;
use roadstead_engine::NodeSpec;
use serde::Deserialize;
use serde_json::{Value, json};

use super::queues::{hard_taints, labels};
use super::resources::{amounts, quantity};
use crate::cluster::{Object, Stored};

/// The only field that an affinity's `matchFields` can test. The engine sees it as a label.
pub(crate) const NAME_FIELD: &str = "metadata.name";

pub struct Node {
    pub spec: NodeSpec,
    /// True if the node is ready, and not cordoned.
    pub takes_pods: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    taints: Vec<pod::Taint>,
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    allocatable: ResourceList,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

pub fn node(object: &Object) -> Result<Node, String> {
    let Stored::<Spec, Status> { meta, spec, status } = object.stored()?;
    let is_ready =
        status.conditions.iter().any(|condition| condition.r#type == "Ready" && condition.status == "True");
    let allocatable = amounts(&status.allocatable);
    let mut labels = labels(&meta.labels);
    labels.insert(NAME_FIELD.into(), meta.key.0.clone());
    Ok(Node {
        spec: NodeSpec { labels, taints: hard_taints(&spec.taints), allocatable },
        takes_pods: is_ready && !spec.unschedulable,
    })
}

/// Returns a manifest from which [`node`] would read the same spec.
pub fn manifest(name: &str, NodeSpec { labels, taints, allocatable }: &NodeSpec) -> Value {
    let taints =
        taints.iter().map(|taint| json!({"key": taint.key, "value": taint.value, "effect": taint.effect}));
    let allocatable =
        allocatable.iter().map(|(resource, amount)| (&**resource, json!(quantity(resource, *amount))));
    json!({
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": Value::from_iter(taints)},
        "status": {"allocatable": Value::from_iter(allocatable)},
    })
}
