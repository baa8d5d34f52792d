//! QueuePolicy: the settings that Roadstead adds to a ClusterQueue.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::queue_rules::{
    FairShareAmong, Limit, PriorityRules, RunTime, check_at_least_a_second, check_limits,
};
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
    /// The most that each user or each LocalQueue may have at once. Lowering a limit stops nothing that runs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1_000))]
    pub limits: Vec<Limit>,
    /// The default and the longest time limit, and what happens to a job that reaches its limit.
    pub run_time: Option<RunTime>,
    /// The priority classes that jobs may name, and how a job gains by waiting.
    pub priority: Option<PriorityRules>,
    /// With `Users`, the jobs of the user who has lately used least go first, whatever their priority.
    pub fair_share_among: Option<FairShareAmong>,
    /// The time after which a user's past usage counts half. The default is `24h`.
    pub fair_share_half_life: Option<Duration>,
    /// If true, only a job's own user may change or delete it, or whoever may `act-as` that user.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub protect_jobs: bool,
}

impl Validate for QueuePolicySpec {
    fn check(&self, errors: &mut FieldErrors) {
        check_limits(&self.limits, errors);
        self.run_time.iter().for_each(|run_time| run_time.check(errors));
        self.priority.iter().for_each(|priority| priority.check(errors));
        check_at_least_a_second(self.fair_share_half_life, "spec.fairShareHalfLife", errors);
        if self.fair_share_half_life.is_some() && self.fair_share_among.is_none() {
            errors.add(
                "spec.fairShareHalfLife",
                "has no effect without fairShareAmong: set that, or remove this",
            );
        }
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
