//! Topology: the hierarchy of node labels that topology-aware scheduling uses.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema;
use crate::validation::{FieldErrors, Validate, check_key};

const HOSTNAME: &str = "kubernetes.io/hostname";

/// How nodes are arranged.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "kueue.x-k8s.io", version = "v1beta2", kind = "Topology", shortname = "topo")]
#[kube(doc = "The levels, such as blocks and racks, in which the nodes of a flavor are arranged.")]
pub struct TopologySpec {
    /// The levels, from the widest to the narrowest. If `kubernetes.io/hostname` is last, each pod is assigned a node.
    /// The levels can be changed only if that label is last both before and after the change.
    #[schemars(length(min = 1, max = 16), transform = schema::fixed_unless_by_host)]
    pub levels: Vec<TopologyLevel>,
}

/// One level.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopologyLevel {
    /// The node label whose value names the node's domain at this level.
    #[schemars(length(min = 1, max = 316))]
    pub node_label: String,
}

impl Validate for TopologySpec {
    fn check(&self, errors: &mut FieldErrors) {
        if self.levels.is_empty() {
            errors.add_invalid("spec.levels", "list at least one");
        }
        for (index, level) in self.levels.iter().enumerate() {
            let field = format!("spec.levels[{index}].nodeLabel");
            errors.add_all_invalid(|errors| check_key(errors, &field, &level.node_label));
            if self.levels[..index].contains(level) {
                errors.add_invalid(field, "is listed twice: remove one");
            } else if level.node_label == HOSTNAME && index + 1 < self.levels.len() {
                errors.add_invalid(field, "a node is the narrowest level: list it last");
            }
        }
    }
}
