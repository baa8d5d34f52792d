//! ProvisioningRequestConfig: how an admission check asks an autoscaler for nodes.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema;
use crate::validation::{FieldErrors, Validate, check_key};

/// What the autoscaler is asked for.
#[serde_with::skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "kueue.x-k8s.io", version = "v1beta2", kind = "ProvisioningRequestConfig", shortname = "prc")]
#[kube(doc = "The settings of an AdmissionCheck that asks an autoscaler for a job's nodes before it starts.")]
#[serde(rename_all = "camelCase")]
pub struct ProvisioningRequestConfigSpec {
    /// How the autoscaler is to provide the nodes, such as `best-effort-atomic-scale-up.autoscaling.x-k8s.io`.
    #[schemars(transform = schema::object_name)]
    pub provisioning_class_name: String,
    /// Parameters of the provisioning class. A job's annotations that start with `provreq.kueue.x-k8s.io/` override
    /// them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 100))]
    pub parameters: BTreeMap<String, String>,
    /// Nodes are requested only for the pod sets that use one of these resources. If none is listed, they are for all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), transform = schema::unique)]
    pub managed_resources: Vec<String>,
    /// What happens when a request fails, or its booking expires: the job releases its quota, and queues again after a
    /// pause that doubles each time.
    #[serde(default)]
    pub retry_strategy: RetryStrategy,
    /// What is added to the pods from the autoscaler's answer.
    pub pod_set_updates: Option<ProvisionedPodSetUpdates>,
    /// What pod sets must have in common to be merged into one in a request. If this is unset, none are merged.
    pub pod_set_merge_policy: Option<PodSetMergePolicy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RetryStrategy {
    /// How many times a request is retried before the job is deactivated.
    #[schemars(range(min = 0))]
    pub backoff_limit_count: i32,
    /// The first pause, in seconds.
    #[schemars(range(min = 0))]
    pub backoff_base_seconds: i32,
    /// The longest pause, in seconds.
    #[schemars(range(min = 0))]
    pub backoff_max_seconds: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProvisionedPodSetUpdates {
    /// Entries that are added to the pods' node selector.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub node_selector: Vec<ProvisionedNodeLabel>,
}

/// A label of the provisioned nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProvisionedNodeLabel {
    /// The key of the label.
    pub key: String,
    /// The entry of the request's `status.provisioningClassDetails` that has the label's value. If the request has no
    /// such entry, the label is not added.
    #[schemars(length(min = 1))]
    pub value_from_provisioning_class_detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PodSetMergePolicy {
    IdenticalPodTemplates,
    IdenticalWorkloadSchedulingRequirements,
}

impl Default for RetryStrategy {
    fn default() -> Self {
        Self { backoff_limit_count: 3, backoff_base_seconds: 60, backoff_max_seconds: 1800 }
    }
}

impl RetryStrategy {
    /// Returns the backoff after this attempt, counted from 1. Returns `None` beyond `backoffLimitCount`.
    pub fn backoff_seconds(self, attempt: i32) -> Option<i32> {
        let doubled = 2_i32.saturating_pow(attempt.saturating_sub(1).try_into().unwrap_or(0));
        let backoff = self.backoff_base_seconds.saturating_mul(doubled).min(self.backoff_max_seconds);
        (attempt <= self.backoff_limit_count).then_some(backoff.max(0))
    }
}

impl Validate for ProvisioningRequestConfigSpec {
    fn check(&self, errors: &mut FieldErrors) {
        for (name, _) in self.parameters.iter().filter(|(_, value)| value.chars().count() > 255) {
            errors.add_invalid(format!("spec.parameters[{name}]"), "use 255 characters at most");
        }
        for (index, label) in
            self.pod_set_updates.iter().flat_map(|updates| &updates.node_selector).enumerate()
        {
            check_key(errors, &format!("spec.podSetUpdates.nodeSelector[{index}].key"), &label.key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoffs_double_up_to_the_longest_and_then_end() {
        let strategy = RetryStrategy { backoff_limit_count: 99, ..RetryStrategy::default() };
        let backoffs = [1, 2, 5, 6, 99, 100].map(|attempt| strategy.backoff_seconds(attempt));
        assert_eq!(backoffs, [Some(60), Some(120), Some(960), Some(1800), Some(1800), None]);
    }
}
