use serde::{Deserialize, Serialize};

use super::{Cause, JobState, Name};
use crate::quantity::Quantity;

/// How one worker cluster stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterSummary {
    pub metadata: Name,
    /// `Ready`, `Connecting`, `Cordoned`, `Draining`, `Drained`, `Lost`, `CannotFence`, `RequestsFail`, `NotAnswering`,
    /// or why it is not connected.
    pub health: Cause,
    pub connected: bool,
    /// The MultiKueueConfigs that list it.
    pub fleets: Vec<String>,
    /// How many of this cluster's jobs are placed there.
    pub placed: usize,
    /// How many are on offer to it.
    pub offered: usize,
    /// How many of the placed jobs cannot be seen now.
    #[serde(skip_serializing_if = "is_zero")]
    pub unreachable: usize,
    /// The jobs there of which this cluster has no record. It lists 1,000 at most, and none to a single namespace.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub strays: Vec<Stray>,
    /// The quota of those of its ClusterQueues that the fleet's jobs enter. It is unset if that is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub room: Option<Vec<Room>>,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// A job on a worker of which its manager has no record, as after a restore or a rebuild.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Stray {
    /// Its name on the worker.
    pub metadata: Name,
    pub kind: String,
    /// What the annotation `roadstead.dev/delete-strays` calls it.
    pub id: String,
    /// Where it stands on the worker.
    pub state: JobState,
    /// The ID of the manager that sent it, if that is not this one's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manager: Option<String>,
}

/// One resource in one flavor of a worker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Room {
    pub flavor: String,
    pub resource: String,
    pub quota: Quantity,
    /// What this cluster's jobs take.
    pub ours: Quantity,
    /// What everyone else's do.
    pub others: Quantity,
}
