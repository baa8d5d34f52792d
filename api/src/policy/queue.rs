//! QueuePolicy: the settings that Roadstead adds to a ClusterQueue.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::kueue::ActiveStatus;
use crate::time::Duration;
use crate::validation::{FieldErrors, Validate};

/// The settings that the policy adds to its ClusterQueue.
#[serde_with::skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "roadstead.dev", version = "v1alpha1", kind = "QueuePolicy", shortname = "qp")]
#[kube(status = "ActiveStatus", doc = "Further settings for the ClusterQueue of the same name.")]
#[serde(rename_all = "camelCase", default)]
pub struct QueuePolicySpec {
    /// Limits on preempting this queue's workloads.
    pub preemption: Option<PreemptionLimits>,
    /// Keeps large workloads from starving, without leaving the quota idle meanwhile.
    pub backfill: Option<Backfill>,
    /// If true, the queue's workloads use only the quota that all other queues leave idle. They are admitted last, and
    /// are preempted for any workload that would fit without them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub opportunistic: bool,
    /// If true, a JobSet or a TrainJob whose stages run one after another is charged for the most that can run at once,
    /// and not for the sum of its stages.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reuse_quota_between_stages: bool,
}

impl Validate for QueuePolicySpec {
    fn check(&self, errors: &mut FieldErrors) {
        let has_runtime = self.preemption.as_ref().is_some_and(|limits| limits.min_runtime.is_some());
        let has_backfill = self.backfill.is_some();
        for (field, is_set) in [("spec.preemption.minRuntime", has_runtime), ("spec.backfill", has_backfill)]
        {
            if is_set && self.opportunistic {
                errors.add(field, "an opportunistic queue keeps nothing from others: remove it");
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Backfill {
    /// The first workload that has waited this long, such as `30m`, gets a backfill reservation of quota and capacity.
    /// A later workload starts only if its `kueue.x-k8s.io/max-exec-time-seconds` ends it in time, or if it takes
    /// nothing that the reservation needs.
    pub reserve_after: Duration,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PreemptionLimits {
    /// How long after its admission a workload of this queue cannot be preempted, such as `10m`. This applies to every
    /// preemptor, even the owner of quota that the workload has borrowed.
    pub min_runtime: Option<Duration>,
}
