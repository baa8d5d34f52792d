//! What the controller decides by, apart from the objects in its own cluster. Only `plan --live` reads this, and it may
//! change in any release.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::quantity::Quantity;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Snapshot {
    /// The controller's Configuration, as it was written.
    pub configuration: Value,
    /// The kinds of job that the controller queues and that the cluster has.
    pub job_kinds: Vec<QueuedKind>,
    pub workers: BTreeMap<String, WorkerSnapshot>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QueuedKind {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerSnapshot {
    pub connected: bool,
    /// True if the worker has been asked to fence its jobs, and does not.
    pub unfenced: bool,
    /// The kinds of job that cannot be sent to the worker, such as `RayJob.ray.io`.
    pub unserved: Vec<String>,
    /// The parts of the worker's queues, flavors and nodes that affect placement, by each kind that the worker lists.
    pub objects: BTreeMap<String, Vec<Value>>,
    /// What each of this manager's Workloads uses on the worker, by the Workload's namespace and name.
    pub ours: BTreeMap<String, Vec<WorkerUse>>,
    pub others: Vec<WorkerUse>,
}

/// An amount of a worker's quota.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct WorkerUse {
    pub cluster_queue: String,
    pub flavor: String,
    pub resource: String,
    pub amount: Quantity,
}
