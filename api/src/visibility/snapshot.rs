use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::quantity::Quantity;

/// What the controller decides by, other than the objects in its own cluster. It is only for
/// `plan --live`, and may change in any release.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Snapshot {
    /// Its Configuration, as it was written.
    pub configuration: Value,
    /// The kinds of job that it queues and that the cluster has.
    pub job_kinds: Vec<QueuedKind>,
    pub workers: BTreeMap<String, WorkerSnapshot>,
}

/// A kind of job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QueuedKind {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
}

/// What is known of one worker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerSnapshot {
    pub connected: bool,
    /// It has been asked to fence, and does not.
    pub unfenced: bool,
    /// The kinds of job that it cannot be sent, such as `RayJob.ray.io`.
    pub unserved: Vec<String>,
    /// The parts of its queues, flavors and nodes that bear on placement, by the kinds that it lists.
    pub objects: BTreeMap<String, Vec<Value>>,
    /// What each Workload of ours has there, by its namespace and name.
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
