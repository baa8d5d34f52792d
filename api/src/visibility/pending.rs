//! The pending workloads of a queue, as Kueue's visibility API lists them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::Serialize;

use super::Name;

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
    pub name: Name,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub owner_references: Vec<OwnerReference>,
}
