//! The state of worker clusters, as `roadstead clusters` shows it.

use serde::{Deserialize, Serialize};

use super::{Cause, JobState, ObjectName};
use crate::quantity::Quantity;

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterSummary {
    pub metadata: ObjectName,
    /// The reason is `Ready`, `Connecting`, `Cordoned`, `Draining`, `Drained`, `Lost`, `CannotFence`, `RequestsFail`,
    /// `NotAnswering`, or why the worker is not connected.
    pub health: Cause,
    pub connected: bool,
    /// The MultiKueueConfigs that list the worker.
    pub fleets: Vec<String>,
    /// How many of the manager's jobs are placed on the worker.
    pub placed: usize,
    /// How many jobs are offered to the worker.
    pub offered: usize,
    /// How many of the placed jobs cannot be seen now.
    #[serde(skip_serializing_if = "is_zero")]
    pub unreachable: usize,
    /// The worker's strays, 1,000 at most. The list is empty in a response for a single namespace.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub strays: Vec<Stray>,
    /// The quota of the worker's ClusterQueues that the fleet's jobs use, if that is known.
    pub room: Option<Vec<WorkerQuota>>,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// A job on a worker of which its manager has no record, as after a restore or a rebuild.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Stray {
    /// The job's name on the worker.
    pub metadata: ObjectName,
    pub kind: String,
    /// The job's ID in the annotation `roadstead.dev/delete-strays`.
    pub id: String,
    /// The job's state on the worker.
    pub state: JobState,
    /// The ID of the manager that sent the job, if that is not this manager.
    pub manager: Option<String>,
}

/// One resource in one flavor of a worker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerQuota {
    pub flavor: String,
    pub resource: String,
    pub quota: Quantity,
    /// What this manager's jobs use.
    pub ours: Quantity,
    /// What all other jobs use.
    pub others: Quantity,
}
