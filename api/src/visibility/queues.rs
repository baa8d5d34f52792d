use serde::{Deserialize, Serialize};

use super::Name;
use crate::policy::DailyUsage;
use crate::quantity::Quantity;

/// The totals of a cohort, a ClusterQueue or a LocalQueue. A list has each before its children.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueSummary {
    pub metadata: Name,
    #[serde(rename = "type")]
    pub type_: QueueType,
    /// The cohort or ClusterQueue that it is listed under.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// How many it is listed under.
    pub depth: usize,
    /// Why it admits nothing, if it does not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inactive: Option<Cause>,
    pub waiting: usize,
    /// How many jobs hold quota.
    pub reserving: usize,
    /// In thousandths, if fair sharing is on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weighted_share: Option<i64>,
    pub resources: Vec<QuotaUse>,
}

/// What a summary is of.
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
    pub metadata: Name,
    pub days: Vec<DailyUsage>,
}
