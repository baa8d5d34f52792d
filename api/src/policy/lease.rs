//! ManagerLease: the heartbeat that lets a worker stop, or *fence*, the jobs of a manager that it no longer hears from.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::time::Time;

/// The manager's latest renewal. All times are by the worker's clock.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "roadstead.dev", version = "v1alpha1", kind = "ManagerLease", status = "ManagerLeaseStatus")]
#[kube(
    doc = "Kept on a worker by a manager whose jobs are fenced. If it lapses, the worker stops those jobs."
)]
#[kube(printcolumn(name = "Renewed", type_ = "date", json_path = ".spec.renewTime"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase", default)]
pub struct ManagerLeaseSpec {
    /// The latest `status.time` that the manager has seen. Each fenced job may run for its own timeout from this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renew_time: Option<Time>,
    /// How often the manager has renewed the lease.
    pub renewals: i64,
}

/// The worker's answer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ManagerLeaseStatus {
    /// When the worker's controller saw the latest renewal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Time>,
    /// The `spec.renewals` of that renewal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renewals: Option<i64>,
}
