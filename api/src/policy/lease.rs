//! ManagerLease: the heartbeat that lets a worker stop, or *fence*, the jobs of a manager that it no longer hears from.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::time::Time;

/// The manager's latest renewal. All times are by the worker's clock.
#[serde_with::skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "roadstead.dev", version = "v1alpha1", kind = "ManagerLease", status = "ManagerLeaseStatus")]
#[kube(
    doc = "Kept on a worker by a manager whose jobs are fenced. If it lapses, the worker stops those jobs."
)]
#[serde(rename_all = "camelCase", default)]
pub struct ManagerLeaseSpec {
    /// The latest `status.time` that the manager has seen. Each fenced job may run for its own timeout from this time.
    pub renew_time: Option<Time>,
    /// How often the manager has renewed the lease.
    pub renewals: i64,
}

/// The worker's answer.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ManagerLeaseStatus {
    /// When the worker's controller saw the latest renewal.
    pub time: Option<Time>,
    /// The `spec.renewals` of that renewal.
    pub renewals: Option<i64>,
}
