//! What is known of worker clusters, and what fleets and jobs ask of them.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::labels::{Labels, Requirement, Taint, Toleration};
use crate::spec::{FlavorSpec, QueueSpec};
use crate::workload::LocalQueueId;
use crate::{Amount, Name};

/// The workers to which a check sends workloads, and how one is chosen.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FleetSpec {
    /// In order of preference.
    pub members: Vec<FleetMember>,
    /// What a worker's labels must satisfy.
    pub selector: Vec<Requirement>,
    pub preferences: Vec<Preference>,
    pub weights: Weights,
    /// Only workers that fence are used.
    pub fenced: bool,
    /// Workers bid for a workload, so the engine only makes sure that one of them could hold it.
    pub by_bidding: bool,
    /// A preemptor may take quota from jobs on other workers than its own, if those there free too little.
    pub victims_anywhere: bool,
}

/// One worker, as one fleet sees it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FleetMember {
    pub name: Name,
    /// They keep away the workloads that do not tolerate them.
    pub taints: Vec<Taint>,
    /// They only count against it.
    pub soft_taints: Vec<Taint>,
    /// Its present nodes say nothing of what it can run.
    pub ignores_nodes: bool,
}

/// Counts in favour of the workers whose labels satisfy all its tests.
#[derive(Clone, Debug, PartialEq)]
pub struct Preference {
    pub weight: u32,
    pub selector: Vec<Requirement>,
}

/// How much each score counts. Every score runs from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Weights {
    pub most_free: u32,
    pub pack_tightly: u32,
    pub preferred_order: u32,
    pub affinity: u32,
}

impl Default for Weights {
    fn default() -> Self {
        Self { most_free: 1, pack_tightly: 0, preferred_order: 0, affinity: 100 }
    }
}

/// What one workload asks of its worker.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Wishes {
    pub selector: Vec<Requirement>,
    pub preference: Vec<Requirement>,
    pub tolerations: Vec<Toleration>,
    /// Workers on which its pods could not be scheduled.
    pub avoided: Vec<Name>,
}

/// A worker cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterSpec {
    pub connected: bool,
    pub cordoned: bool,
    /// It stops our jobs by itself if it loses touch with us.
    pub fences: bool,
    /// It has lately left an offer unanswered, so its numbers promise nothing.
    pub silent: bool,
    pub labels: Labels,
    /// The kinds of job that it cannot be sent.
    pub unserved: Vec<Name>,
    pub insight: Insight,
    /// Empty if they are not known.
    pub nodes: Vec<Arc<WorkerNode>>,
}

/// What is known of a worker's quota.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Insight {
    #[default]
    Hidden,
    Seen(WorkerQueues),
    /// It is taken to have room for everything, as in a plan.
    Assumed,
}

impl Insight {
    pub(crate) fn queue_of(&self, local_queue: &LocalQueueId) -> Option<&QueueSpec> {
        let Self::Seen(seen) = self else { return None };
        seen.queues.get(seen.routes.get(local_queue)?.as_ref()?)
    }
}

/// A worker's own queues.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WorkerQueues {
    /// The ClusterQueue of each LocalQueue, or `None` for one that is stopped.
    pub routes: BTreeMap<LocalQueueId, Option<Name>>,
    /// Those that admit workloads.
    pub queues: BTreeMap<Name, QueueSpec>,
    /// Empty if they are not known.
    pub flavors: BTreeMap<Name, FlavorSpec>,
}

/// A node of a worker.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WorkerNode {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub allocatable: BTreeMap<Name, Amount>,
}

/// One resource of one flavor in one ClusterQueue of a worker: the unit in which its room is counted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Berth {
    pub queue: Name,
    pub flavor: Name,
    pub resource: Name,
}

/// By its names in turn. Those are mostly shared, and then need not be read.
impl Ord for Berth {
    fn cmp(&self, other: &Self) -> Ordering {
        let by =
            |one: &Name, other: &Name| if Arc::ptr_eq(one, other) { Ordering::Equal } else { one.cmp(other) };
        by(&self.queue, &other.queue)
            .then_with(|| by(&self.flavor, &other.flavor))
            .then_with(|| by(&self.resource, &other.resource))
    }
}

impl PartialOrd for Berth {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Amounts on one worker.
pub type Berths = BTreeMap<Berth, Amount>;
