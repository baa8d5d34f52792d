//! How a Deployment's pods are spread over workers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::meta::LabelSelector;
use crate::schema;
use crate::validation::FieldErrors;

/// The spread of some Deployments.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaRule {
    /// The labels of the pods that it is for. Unset is those of every Deployment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_selector: Option<LabelSelector>,
    /// The workers that get any. With no weights, each pod goes to the one that scores best.
    #[schemars(length(min = 1, max = 20), transform = schema::keyed_by_name)]
    pub clusters: Vec<ReplicaShare>,
}

/// One worker's part of each Deployment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReplicaShare {
    /// The MultiKueueCluster.
    #[schemars(transform = schema::object_name)]
    pub name: String,
    /// Its part beside the others'. With 0, it gets only its minimum and what no other can take.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1000))]
    pub weight: Option<u32>,
    /// It gets this many before any worker gets more than its own minimum, if it has room.
    #[serde(default)]
    pub min: u32,
    /// It never gets more. Unset is no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<u32>,
}

impl ReplicaRule {
    pub(super) fn check(&self, errors: &mut FieldErrors, field: &str) {
        self.pod_selector.iter().for_each(|it| it.check(errors, &format!("{field}.podSelector")));
        let is_weighted = self.clusters.iter().any(|share| share.weight.is_some());
        for (index, share) in self.clusters.iter().enumerate() {
            if share.max.is_some_and(|max| max < share.min) {
                errors.add(format!("{field}.clusters[{index}].max"), "must be min or more");
            }
            if is_weighted && share.weight.is_none() {
                errors.add(format!("{field}.clusters[{index}].weight"), "give all a weight, or none");
            }
        }
    }
}
