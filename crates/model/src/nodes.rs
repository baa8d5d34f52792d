//! Nodes, as the engine wants them.

use roadstead_api::pod;
use roadstead_api::quantity::ResourceList;
use roadstead_engine::NodeSpec;
use serde::Deserialize;
use serde_json::{Value, json};

use super::queues::{binding_taints, labels};
use super::resources::{amount, quantity};
use crate::cluster::{Object, Stored};

/// The one field that an affinity's `matchFields` can test. The engine is shown it as a label.
const NAME_FIELD: &str = "metadata.name";

pub struct Node {
    pub spec: NodeSpec,
    /// It is ready, and not cordoned.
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
    let is_ready = status.conditions.iter().any(|it| it.r#type == "Ready" && it.status == "True");
    let allocatable =
        status.allocatable.iter().map(|(name, most)| (name.as_str().into(), amount(name, *most))).collect();
    let mut labels = labels(&meta.labels);
    labels.insert(NAME_FIELD.into(), meta.key.0.clone());
    Ok(Node {
        spec: NodeSpec { labels, taints: binding_taints(&spec.taints), allocatable },
        takes_pods: is_ready && !spec.unschedulable,
    })
}

/// One from which `node` would read the same spec.
pub fn manifest(name: &str, NodeSpec { labels, taints, allocatable }: &NodeSpec) -> Value {
    let taints = taints.iter().map(|it| json!({"key": it.key, "value": it.value, "effect": it.effect}));
    let allocatable =
        allocatable.iter().map(|(resource, most)| (&**resource, json!(quantity(resource, *most))));
    json!({
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": Value::from_iter(taints)},
        "status": {"allocatable": Value::from_iter(allocatable)},
    })
}
