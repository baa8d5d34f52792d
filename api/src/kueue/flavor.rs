//! ResourceFlavor: a kind of node in which queues have quota.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::meta::check_labels;
use crate::pod::{Taint, Toleration};
use crate::schema;
use crate::validation::{FieldErrors, Validate, check_key, check_label_value};

/// Which nodes the flavor stands for. Leave the spec empty if all nodes are alike.
#[serde_with::skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "kueue.x-k8s.io", version = "v1beta2", kind = "ResourceFlavor")]
#[kube(shortname = "flavor", shortname = "flavors", shortname = "rf")]
#[kube(doc = "A kind of node, such as a GPU model or spot capacity, in which queues have quota.")]
#[serde(rename_all = "camelCase", default)]
#[schemars(transform = schema::keeps_its_topology)]
pub struct ResourceFlavorSpec {
    /// The labels of this flavor's nodes. A pod set whose selector or affinity contradicts them cannot use the flavor.
    /// They are added to the `nodeSelector` of each pod set that is assigned the flavor.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 8), transform = schema::atomic)]
    pub node_labels: BTreeMap<String, String>,
    /// The taints of this flavor's nodes. Only pod sets that tolerate them can use the flavor.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub node_taints: Vec<Taint>,
    /// Tolerations that are added to each pod set that is given this flavor.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub tolerations: Vec<Toleration>,
    /// The Topology that arranges this flavor's nodes into blocks and racks. With a Topology, a job is admitted only
    /// when its pods fit on the nodes. You cannot change this field once it is set.
    #[schemars(transform = schema::object_name)]
    pub topology_name: Option<String>,
}

impl Validate for ResourceFlavorSpec {
    fn check(&self, errors: &mut FieldErrors) {
        check_labels(errors, "spec.nodeLabels", &self.node_labels);
        for (index, taint) in self.node_taints.iter().enumerate() {
            check_key(errors, &format!("spec.nodeTaints[{index}].key"), &taint.key);
            check_label_value(errors, &format!("spec.nodeTaints[{index}].value"), &taint.value);
        }
        for (index, toleration) in self.tolerations.iter().enumerate() {
            toleration.check(errors, &format!("spec.tolerations[{index}]"));
        }
        if self.topology_name.is_some() && self.node_labels.is_empty() {
            errors.add_invalid("spec.nodeLabels", "give at least one label when topologyName is set");
        }
    }
}
