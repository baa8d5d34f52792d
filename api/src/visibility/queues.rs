//! The totals of queues and cohorts, for `roadstead queues` and `roadstead usage`, and a queue's pending workloads.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::{Deserialize, Serialize};

use super::ObjectName;
use crate::policy::DailyUsage;
use crate::quantity::Quantity;

/// The totals of a cohort, a ClusterQueue or a LocalQueue. In a list, each comes before its children.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueSummary {
    pub metadata: ObjectName,
    #[serde(rename = "type")]
    pub type_: QueueType,
    /// The cohort or ClusterQueue that this item is listed under.
    pub parent: Option<String>,
    /// How many ancestors the item has.
    pub depth: usize,
    /// Why the queue admits nothing, if it is inactive.
    pub inactive: Option<Cause>,
    pub waiting: usize,
    /// How many jobs have reserved quota.
    pub reserving: usize,
    /// The weighted share in thousandths, if fair sharing is on.
    pub weighted_share: Option<i64>,
    pub resources: Vec<QuotaUse>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum QueueType {
    Cohort,
    #[default]
    ClusterQueue,
    LocalQueue,
}

/// A reason for programs, and a message for people.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    pub reason: String,
    pub message: String,
}

/// One resource in one flavor. A LocalQueue's `quota` is that of its ClusterQueue.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct QuotaUse {
    pub flavor: String,
    pub resource: String,
    pub quota: Quantity,
    pub used: Quantity,
    pub borrowed: Quantity,
    pub lent: Quantity,
}

/// What one ClusterQueue has used, up to this moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UsageSummary {
    pub metadata: ObjectName,
    /// If set, the item is this user's part of the queue's usage. Such items are listed only with `users=true`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    pub days: Vec<DailyUsage>,
}

/// An item of Kueue's `PendingWorkloadsSummary`. Its positions count from 0.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingWorkload {
    pub metadata: OwnedName,
    pub priority: i32,
    pub local_queue_name: String,
    pub position_in_cluster_queue: usize,
    pub position_in_local_queue: usize,
}

/// A Workload's name, and its owners.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OwnedName {
    #[serde(flatten)]
    pub name: ObjectName,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub owner_references: Vec<OwnerReference>,
}
