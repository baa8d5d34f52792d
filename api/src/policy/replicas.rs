//! How a Deployment's pods are spread over workers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::meta::LabelSelector;
use crate::schema;
use crate::validation::FieldErrors;

/// How the pods of some Deployments are spread over workers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaRule {
    /// The labels of the pods that the rule applies to. By default, it applies to the pods of every Deployment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_selector: Option<LabelSelector>,
    /// The workers that may get pods. If they have no weights, each pod goes to the worker with the best score.
    #[schemars(length(min = 1, max = 20), transform = schema::keyed_by_name)]
    pub clusters: Vec<ReplicaShare>,
}

/// One worker's share of each Deployment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReplicaShare {
    /// The name of the MultiKueueCluster.
    #[schemars(transform = schema::object_name)]
    pub name: String,
    /// The worker's share, relative to the others'. With 0, it gets only its `min` and the pods that no other can take.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1000))]
    pub weight: Option<u32>,
    /// The worker gets this many pods, if it has capacity, before any worker gets more than its own `min`.
    #[serde(default)]
    pub min: u32,
    /// The most pods that the worker gets. By default there is no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<u32>,
}

impl ReplicaRule {
    pub(super) fn check(&self, errors: &mut FieldErrors, field: &str) {
        self.pod_selector.iter().for_each(|selector| selector.check(errors, &format!("{field}.podSelector")));
        let is_weighted = self.clusters.iter().any(|share| share.weight.is_some());
        for (index, share) in self.clusters.iter().enumerate() {
            if share.max.is_some_and(|max| max < share.min) {
                errors.add(format!("{field}.clusters[{index}].max"), "must be min or more");
            }
            if is_weighted && share.weight.is_none() {
                errors
                    .add(format!("{field}.clusters[{index}].weight"), "give every cluster a weight, or none");
            }
        }
    }
}
