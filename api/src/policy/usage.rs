//! UsageRecord: what a ClusterQueue's jobs have used, by day and cluster.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::quantity::ResourceList;
use crate::time::Time;

/// The totals of one ClusterQueue for one month.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "roadstead.dev", version = "v1alpha1", kind = "UsageRecord")]
#[kube(doc = "What a ClusterQueue's jobs used in one month. The controller writes and expires it.")]
#[serde(rename_all = "camelCase", default)]
pub struct UsageRecordSpec {
    /// The name of the ClusterQueue, which may have been deleted since.
    pub cluster_queue: String,
    /// The totals include all usage up to this time.
    pub counted_until: Time,
    /// One entry for each day and cluster on which anything was used.
    pub days: Vec<DailyUsage>,
}

/// The totals of one user in one ClusterQueue for one month.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "roadstead.dev", version = "v1alpha1", kind = "UserUsageRecord")]
#[kube(doc = "One user's part of a UsageRecord. The controller writes and expires it.")]
#[serde(default)]
pub struct UserUsageRecordSpec {
    /// The name of the user.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub user: String,
    #[serde(flatten)]
    pub usage: UsageRecordSpec,
}

/// What was used on one cluster in one day.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DailyUsage {
    /// The day in UTC.
    #[schemars(with = "String", extend("format" = "date"))]
    pub date: jiff::civil::Date,
    /// The worker cluster. It is unset for jobs that ran in this cluster.
    pub cluster: Option<String>,
    /// For `cpu` and each extended resource, the amount that admitted jobs were charged, times the seconds they had it.
    pub resource_seconds: ResourceList,
}
