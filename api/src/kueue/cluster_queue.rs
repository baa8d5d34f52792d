//! ClusterQueue: its quota, its policies for ordering and preemption, and its status.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::quota::{
    FairSharing, FairSharingStatus, QuotaOwner, ResourceGroup, StopPolicy, Summary, check_groups,
    check_weight,
};
use crate::meta::{Conditions, LabelSelector};
use crate::quantity::Quantity;
use crate::schema;
use crate::validation::{FieldErrors, Validate};

/// The queue's quota, and the rules by which workloads get it.
#[serde_with::skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "kueue.x-k8s.io", version = "v1beta2", kind = "ClusterQueue", shortname = "cq")]
#[kube(status = "ClusterQueueStatus", doc = "A pool of quota, and the queue of workloads that wait for it.")]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterQueueSpec {
    /// The quota, by resource and flavor. A workload that asks for a resource not listed here waits.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub resource_groups: Vec<ResourceGroup>,
    /// The queue's cohort, whose members lend each other idle quota. No Cohort object has to exist.
    #[schemars(transform = schema::object_name)]
    pub cohort_name: Option<String>,
    /// Workloads are ordered by priority, then by age. With `StrictFIFO`, a workload that does not fit blocks those
    /// behind it. With `BestEffortFIFO`, they may pass it.
    pub queueing_strategy: QueueingStrategy,
    /// The namespaces whose workloads may use this queue. `{}` allows all; leaving it out allows none.
    pub namespace_selector: Option<LabelSelector>,
    /// Whether a workload takes a flavor in which it has to borrow or preempt, or tries the next flavor first.
    pub flavor_fungibility: FlavorFungibility,
    /// Which admitted workloads may be preempted for this queue's pending workloads.
    pub preemption: Preemption,
    /// Checks that a workload must pass between reserving quota and starting.
    pub admission_checks_strategy: Option<AdmissionChecksStrategy>,
    /// `Hold` admits nothing more and lets admitted workloads finish. `HoldAndDrain` evicts them too.
    pub stop_policy: StopPolicy,
    /// This queue's weight when its cohort's idle quota is shared out. It needs `fairSharing` in the controller's
    /// Configuration.
    pub fair_sharing: Option<FairSharing>,
    /// How workloads from different LocalQueues are ordered in this queue. It needs `admissionFairSharing` in the
    /// controller's Configuration.
    pub admission_scope: Option<AdmissionScope>,
    /// Lets a workload try several flavors at the same time. This version of Roadstead accepts and ignores the field.
    pub concurrent_admission_policy: Option<ConcurrentAdmissionPolicy>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum QueueingStrategy {
    StrictFIFO,
    #[default]
    BestEffortFIFO,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct FlavorFungibility {
    /// What to do at a flavor in which the workload fits only by borrowing.
    pub when_can_borrow: FungibilityPolicy,
    /// What to do at a flavor in which the workload fits only by preempting.
    pub when_can_preempt: FungibilityPolicy,
    /// Whether borrowing or preempting is preferred. It applies only if both other fields are `TryNextFlavor`.
    pub preference: Option<FungibilityPreference>,
}

impl Default for FlavorFungibility {
    fn default() -> Self {
        Self {
            when_can_borrow: FungibilityPolicy::MayStopSearch,
            when_can_preempt: FungibilityPolicy::TryNextFlavor,
            preference: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FungibilityPolicy {
    MayStopSearch,
    TryNextFlavor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FungibilityPreference {
    BorrowingOverPreemption,
    PreemptionOverBorrowing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Preemption {
    /// Which workloads of other queues may be preempted, to reclaim quota that those queues have borrowed.
    pub reclaim_within_cohort: ReclaimPolicy,
    /// Whether a workload that has to borrow may preempt the workloads of other queues that borrow.
    pub borrow_within_cohort: BorrowWithinCohort,
    /// Which workloads of this same queue may be preempted.
    pub within_cluster_queue: WithinQueuePolicy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ReclaimPolicy {
    #[default]
    Never,
    LowerPriority,
    Any,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BorrowWithinCohort {
    /// Which workloads may be preempted by a workload that borrows.
    pub policy: BorrowPolicy,
    /// Workloads with a priority above this are not preempted by a workload that borrows.
    pub max_priority_threshold: Option<i32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum BorrowPolicy {
    #[default]
    Never,
    LowerPriority,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WithinQueuePolicy {
    #[default]
    Never,
    LowerPriority,
    LowerOrNewerEqualPriority,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionChecksStrategy {
    /// The checks. The queue admits nothing while any of them is missing or inactive.
    #[schemars(length(min = 1, max = 64), transform = schema::keyed_by_name)]
    pub admission_checks: Vec<AdmissionCheckRule>,
}

/// One check, and when it applies.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionCheckRule {
    /// The name of the AdmissionCheck.
    #[schemars(length(min = 1, max = 316))]
    pub name: String,
    /// Limits the check to workloads that were given one of these flavors.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), transform = schema::unique)]
    pub on_flavors: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionScope {
    /// `UsageBasedAdmissionFairSharing` serves first the LocalQueue with the least recent usage.
    pub admission_mode: AdmissionMode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AdmissionMode {
    UsageBasedAdmissionFairSharing,
    NoAdmissionFairSharing,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ConcurrentAdmissionPolicy {
    /// Whether a running workload moves when a better flavor becomes free.
    pub migration: FlavorMigration,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FlavorMigration {
    /// `TryPreferredFlavors` moves the workload. `RetainFirstAdmission` leaves it where it started.
    pub mode: MigrationMode,
    /// Limits on where a workload may move.
    pub constraints: Option<MigrationConstraints>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum MigrationMode {
    TryPreferredFlavors,
    RetainFirstAdmission,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MigrationConstraints {
    /// The last flavor in the queue's order that is worth moving to.
    #[schemars(transform = schema::object_name)]
    pub last_acceptable_flavor_name: Option<String>,
}

/// The queue's pending workloads, and the use of its quota.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterQueueStatus {
    /// `Active` says whether the queue admits workloads, and if not, why.
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// How many workloads wait for quota.
    pub pending_workloads: i32,
    /// How many workloads have reserved quota, whether they are admitted or still being checked.
    pub reserving_workloads: i32,
    /// How many workloads are admitted and not finished.
    pub admitted_workloads: i32,
    /// The quota of the workloads that have reserved quota, admitted or not.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(transform = schema::keyed_by_name)]
    pub flavors_reservation: Vec<FlavorUsage>,
    /// The quota of the admitted workloads.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(transform = schema::keyed_by_name)]
    pub flavors_usage: Vec<FlavorUsage>,
    /// The queue's present share of its cohort, when fair sharing is on.
    pub fair_sharing: Option<FairSharingStatus>,
    /// The state of the queue, in words for `kubectl describe`. Programs should use the visibility API.
    pub summary: Option<Summary>,
}

/// The quota that is in use in one flavor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = schema::atomic)]
pub struct FlavorUsage {
    /// The name of the ResourceFlavor.
    pub name: String,
    /// How much of each resource is in use.
    #[schemars(transform = schema::keyed_by_name)]
    pub resources: Vec<ResourceUsage>,
}

/// The quota of one resource that is in use.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResourceUsage {
    /// The name of the resource.
    pub name: String,
    /// How much is in use, including what is borrowed.
    #[serde(default)]
    pub total: Quantity,
    /// How much of the total is borrowed from the cohort. Only a ClusterQueue reports this.
    pub borrowed: Option<Quantity>,
}

impl ClusterQueueSpec {
    pub fn checks(&self) -> &[AdmissionCheckRule] {
        self.admission_checks_strategy.as_ref().map_or(&[], |strategy| &strategy.admission_checks)
    }

    /// True if the queue's LocalQueues are served in order of their recent usage.
    pub fn is_usage_based(&self) -> bool {
        self.admission_scope
            .is_some_and(|scope| scope.admission_mode == AdmissionMode::UsageBasedAdmissionFairSharing)
    }

    pub fn flavors(&self) -> impl Iterator<Item = &str> {
        self.resource_groups.iter().flat_map(|group| &group.flavors).map(|flavor| flavor.name.as_str())
    }
}

impl Validate for ClusterQueueSpec {
    fn check(&self, errors: &mut FieldErrors) {
        let unset_parent = self.cohort_name.is_none().then_some("spec.cohortName");
        check_groups(errors, &self.resource_groups, QuotaOwner { unset_parent, has_children: false });
        if let Some(selector) = &self.namespace_selector {
            selector.check(errors, "spec.namespaceSelector");
        }
        check_weight(errors, self.fair_sharing.as_ref());
        let Preemption { reclaim_within_cohort: reclaim, borrow_within_cohort: borrow, .. } = self.preemption;
        if borrow.policy != BorrowPolicy::Never && reclaim == ReclaimPolicy::Never {
            let problem = "needs reclaiming: set spec.preemption.reclaimWithinCohort to LowerPriority or Any";
            errors.add_invalid("spec.preemption.borrowWithinCohort.policy", problem);
        }
        let FlavorFungibility { when_can_borrow, when_can_preempt, preference } = self.flavor_fungibility;
        let may_stop = [when_can_borrow, when_can_preempt].contains(&FungibilityPolicy::MayStopSearch);
        if preference.is_some() && may_stop {
            let problem = "remove it, or set both whenCanBorrow and whenCanPreempt to TryNextFlavor";
            errors.add_invalid("spec.flavorFungibility.preference", problem);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn invalid_fields(spec: Value) -> Vec<String> {
        let spec: ClusterQueueSpec = serde_json::from_value(spec).unwrap();
        spec.validate().err().iter().flat_map(FieldErrors::iter).map(|error| error.field.clone()).collect()
    }

    fn with_quota(cohort: Option<&str>, quota: Value) -> Value {
        let group = json!({"coveredResources": ["cpu"], "flavors": [{"name": "a", "resources": [quota]}]});
        json!({"cohortName": cohort, "resourceGroups": [group]})
    }

    #[test]
    fn each_bad_quota_names_its_field() {
        for (cohort, quota, field) in [
            (None, json!({"name": "cpu", "nominalQuota": -1}), "[0].nominalQuota"),
            (None, json!({"name": "cpu", "nominalQuota": 1, "borrowingLimit": 1}), "[0].borrowingLimit"),
            (
                Some("c"),
                json!({"name": "cpu", "nominalQuota": 1, "borrowingLimit": "-1m"}),
                "[0].borrowingLimit",
            ),
            (
                Some("c"),
                json!({"name": "cpu", "nominalQuota": 1, "lendingLimit": "1001m"}),
                "[0].lendingLimit",
            ),
            (None, json!({"name": "memory", "nominalQuota": 1}), ""),
        ] {
            let expected = format!("spec.resourceGroups[0].flavors[0].resources{field}");
            assert_eq!(invalid_fields(with_quota(cohort, quota)), [expected]);
        }
        let at_the_limit = json!({"name": "cpu", "nominalQuota": 1, "lendingLimit": "1000m"});
        assert!(invalid_fields(with_quota(Some("c"), at_the_limit)).is_empty());
    }

    #[test]
    fn a_resource_or_flavor_may_not_be_in_two_groups() {
        let group = with_quota(None, json!({"name": "cpu", "nominalQuota": 1}))["resourceGroups"][0].clone();
        assert_eq!(
            invalid_fields(json!({"resourceGroups": [group, group]})),
            ["spec.resourceGroups[1].coveredResources[0]", "spec.resourceGroups[1].flavors[0].name"]
        );
    }

    #[test]
    fn settings_that_contradict_each_other_are_refused() {
        let spec = json!({
            "namespaceSelector": {"matchExpressions": [{"key": "team", "operator": "In"}]},
            "preemption": {"borrowWithinCohort": {"policy": "LowerPriority"}},
            "flavorFungibility": {"preference": "BorrowingOverPreemption"},
        });
        assert_eq!(
            invalid_fields(spec),
            [
                "spec.namespaceSelector.matchExpressions[0].values",
                "spec.preemption.borrowWithinCohort.policy",
                "spec.flavorFungibility.preference"
            ]
        );
    }
}
