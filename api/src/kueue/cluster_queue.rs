use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::quota::{
    FairSharing, FairSharingStatus, QuotaOwner, ResourceGroup, StopPolicy, Summary, check_groups,
};
use crate::meta::{Conditions, LabelSelector};
use crate::quantity::Quantity;
use crate::schema;
use crate::validation::{FieldErrors, Validate};

/// The quota and the rules by which it is given out.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "kueue.x-k8s.io", version = "v1beta2", kind = "ClusterQueue", shortname = "cq")]
#[kube(status = "ClusterQueueStatus", doc = "A pool of quota, and the line of workloads that wait for it.")]
#[kube(printcolumn(name = "Cohort", type_ = "string", json_path = ".spec.cohortName"))]
#[kube(printcolumn(
    name = "Strategy",
    type_ = "string",
    json_path = ".spec.queueingStrategy",
    priority = "1"
))]
#[kube(printcolumn(name = "Pending Workloads", type_ = "integer", json_path = ".status.pendingWorkloads"))]
#[kube(printcolumn(
    name = "Admitted Workloads",
    type_ = "integer",
    json_path = ".status.admittedWorkloads",
    priority = "1"
))]
#[kube(printcolumn(
    name = "Active",
    type_ = "string",
    json_path = ".status.conditions[?(@.type=='Active')].status",
    priority = "1"
))]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterQueueSpec {
    /// The quota, by resource and flavor. A workload that asks for a resource not listed here waits.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub resource_groups: Vec<ResourceGroup>,
    /// The cohort whose members lend each other idle quota. It needs no Cohort object.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = schema::object_name)]
    pub cohort_name: Option<String>,
    /// Workloads go by priority, then age. With `StrictFIFO`, one that does not fit blocks those behind it.
    /// With `BestEffortFIFO`, they may pass it.
    pub queueing_strategy: QueueingStrategy,
    /// The namespaces whose workloads may use this queue. `{}` allows all; leaving it out allows none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,
    /// Whether to settle for a flavor that needs borrowing or preemption, or to look at the next one first.
    pub flavor_fungibility: FlavorFungibility,
    /// Which running workloads may be stopped to make way for this queue's waiting ones.
    pub preemption: Preemption,
    /// Checks that a workload must pass between reserving quota and starting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admission_checks_strategy: Option<AdmissionChecksStrategy>,
    /// `Hold` admits nothing more and lets admitted workloads finish. `HoldAndDrain` evicts them too.
    pub stop_policy: StopPolicy,
    /// This queue's standing when its cohort's spare quota is shared out. It needs `fairSharing` in the
    /// controller's Configuration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fair_sharing: Option<FairSharing>,
    /// How the LocalQueues that feed this queue take turns. It needs `admissionFairSharing` in the
    /// controller's Configuration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admission_scope: Option<AdmissionScope>,
    /// Lets a workload try several flavors at the same time.
    /// This version accepts it, and does not act on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrent_admission_policy: Option<ConcurrentAdmissionPolicy>,
}

/// Whether workloads may pass one that does not fit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum QueueingStrategy {
    StrictFIFO,
    #[default]
    BestEffortFIFO,
}

/// When the search for a flavor may stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct FlavorFungibility {
    /// What to do at a flavor in which the workload fits only by borrowing.
    pub when_can_borrow: FungibilityPolicy,
    /// What to do at a flavor in which the workload fits only by preempting.
    pub when_can_preempt: FungibilityPolicy,
    /// Which of the two is the lesser evil. It applies only if both are `TryNextFlavor`.
    #[serde(skip_serializing_if = "Option::is_none")]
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

/// Whether to take a flavor or look further.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FungibilityPolicy {
    MayStopSearch,
    TryNextFlavor,
}

/// Whether borrowing or preempting is preferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FungibilityPreference {
    BorrowingOverPreemption,
    PreemptionOverBorrowing,
}

/// Whom a queue's workloads may preempt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Preemption {
    /// Which workloads of other queues may be stopped to take back quota that they have borrowed.
    pub reclaim_within_cohort: ReclaimPolicy,
    /// Whether a workload that itself has to borrow may stop other queues' borrowers.
    pub borrow_within_cohort: BorrowWithinCohort,
    /// Which workloads of this same queue may be stopped.
    pub within_cluster_queue: WithinQueuePolicy,
}

/// Which borrowers may be preempted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ReclaimPolicy {
    #[default]
    Never,
    LowerPriority,
    Any,
}

/// Preemption by a workload that borrows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BorrowWithinCohort {
    /// Which workloads it may stop.
    pub policy: BorrowPolicy,
    /// Workloads with a priority above this are spared.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_priority_threshold: Option<i32>,
}

/// Whom a borrower may preempt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum BorrowPolicy {
    #[default]
    Never,
    LowerPriority,
}

/// Whom a workload may preempt in its own queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WithinQueuePolicy {
    #[default]
    Never,
    LowerPriority,
    LowerOrNewerEqualPriority,
}

/// The admission checks of a queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionChecksStrategy {
    /// The checks. The queue admits nothing while one is missing or inactive.
    #[schemars(length(min = 1, max = 64), transform = schema::keyed_by_name)]
    pub admission_checks: Vec<AdmissionCheckRule>,
}

/// One check, and when it applies.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionCheckRule {
    /// The AdmissionCheck.
    #[schemars(length(min = 1, max = 316))]
    pub name: String,
    /// Limits the check to workloads that were given one of these flavors.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), transform = schema::unique)]
    pub on_flavors: Vec<String>,
}

/// How LocalQueues take turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionScope {
    /// `UsageBasedAdmissionFairSharing` serves first the LocalQueue that has lately used least.
    pub admission_mode: AdmissionMode,
}

/// Whether past usage orders LocalQueues.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AdmissionMode {
    UsageBasedAdmissionFairSharing,
    NoAdmissionFairSharing,
}

/// Admission in several flavors at once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ConcurrentAdmissionPolicy {
    /// Whether a running workload moves when a better flavor becomes free.
    pub migration: FlavorMigration,
}

/// Moving between flavors.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FlavorMigration {
    /// `TryPreferredFlavors` moves it; `RetainFirstAdmission` leaves it where it started.
    pub mode: MigrationMode,
    /// Limits on where it may move.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub constraints: Option<MigrationConstraints>,
}

/// Whether workloads move between flavors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum MigrationMode {
    TryPreferredFlavors,
    RetainFirstAdmission,
}

/// Limits on moving between flavors.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MigrationConstraints {
    /// The last flavor in the queue's order that is worth moving to.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = schema::object_name)]
    pub last_acceptable_flavor_name: Option<String>,
}

/// What waits in the queue, and what holds its quota.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterQueueStatus {
    /// `Active` says whether the queue admits workloads, and if not, why.
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// How many workloads wait for quota.
    pub pending_workloads: i32,
    /// How many workloads hold quota, admitted or still being checked.
    pub reserving_workloads: i32,
    /// How many workloads are admitted and not finished.
    pub admitted_workloads: i32,
    /// The quota held by reserving workloads.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(transform = schema::keyed_by_name)]
    pub flavors_reservation: Vec<FlavorUsage>,
    /// The quota held by admitted workloads.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(transform = schema::keyed_by_name)]
    pub flavors_usage: Vec<FlavorUsage>,
    /// The queue's present share of its cohort, when fair sharing is on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fair_sharing: Option<FairSharingStatus>,
    /// How it stands, for people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summary: Option<Summary>,
}

/// The quota held in one flavor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = schema::atomic)]
pub struct FlavorUsage {
    /// The ResourceFlavor.
    pub name: String,
    /// What is held of each resource.
    #[schemars(transform = schema::keyed_by_name)]
    pub resources: Vec<ResourceUsage>,
}

/// The quota held of one resource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResourceUsage {
    /// The resource.
    pub name: String,
    /// How much is held, with what is borrowed.
    #[serde(default)]
    pub total: Quantity,
    /// How much of that is borrowed from the cohort. Only a ClusterQueue reports it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub borrowed: Option<Quantity>,
}

impl ClusterQueueSpec {
    /// The queue's admission checks.
    pub fn checks(&self) -> &[AdmissionCheckRule] {
        self.admission_checks_strategy.as_ref().map_or(&[], |strategy| &strategy.admission_checks)
    }

    /// Whether its LocalQueues are to be served in order of their recent usage.
    pub fn takes_turns(&self) -> bool {
        self.admission_scope
            .is_some_and(|scope| scope.admission_mode == AdmissionMode::UsageBasedAdmissionFairSharing)
    }

    /// The names of the queue's flavors.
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
        if let Some(fair_sharing) = &self.fair_sharing {
            fair_sharing.check(errors);
        }
        let Preemption { reclaim_within_cohort, borrow_within_cohort, .. } = self.preemption;
        if borrow_within_cohort.policy != BorrowPolicy::Never && reclaim_within_cohort == ReclaimPolicy::Never
        {
            let problem = "needs reclaiming: set spec.preemption.reclaimWithinCohort to LowerPriority or Any";
            errors.add_invalid("spec.preemption.borrowWithinCohort.policy", problem);
        }
        let FlavorFungibility { when_can_borrow, when_can_preempt, preference } = self.flavor_fungibility;
        if preference.is_some()
            && [when_can_borrow, when_can_preempt].contains(&FungibilityPolicy::MayStopSearch)
        {
            let problem = "remove it, or set both whenCanBorrow and whenCanPreempt to TryNextFlavor";
            errors.add_invalid("spec.flavorFungibility.preference", problem);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn faulty_fields(spec: Value) -> Vec<String> {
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
            assert_eq!(faulty_fields(with_quota(cohort, quota)), [expected]);
        }
        let at_the_limit = json!({"name": "cpu", "nominalQuota": 1, "lendingLimit": "1000m"});
        assert!(faulty_fields(with_quota(Some("c"), at_the_limit)).is_empty());
    }

    #[test]
    fn a_resource_or_flavor_may_not_be_in_two_groups() {
        let group = with_quota(None, json!({"name": "cpu", "nominalQuota": 1}))["resourceGroups"][0].clone();
        assert_eq!(
            faulty_fields(json!({"resourceGroups": [group, group]})),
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
            faulty_fields(spec),
            [
                "spec.namespaceSelector.matchExpressions[0].values",
                "spec.preemption.borrowWithinCohort.policy",
                "spec.flavorFungibility.preference"
            ]
        );
    }
}
