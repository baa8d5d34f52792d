use serde::{Deserialize, Serialize};

use super::{Cause, Name};
use crate::quantity::Quantity;

/// How one worker cluster stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterSummary {
    pub metadata: Name,
    /// `Ready`, `Connecting`, `Cordoned`, `Draining`, `Drained`, `CannotFence`, or why it is not connected.
    pub health: Cause,
    pub connected: bool,
    /// The MultiKueueConfigs that list it.
    pub fleets: Vec<String>,
    /// How many of this cluster's jobs are placed there.
    pub placed: usize,
    /// How many are on offer to it.
    pub offered: usize,
    /// The quota of those of its ClusterQueues that the fleet's jobs enter. It is unset if that is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub room: Option<Vec<Room>>,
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
