//! Worker clusters as the engine sees them, and the constraints that fleets and jobs put on them.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{
    FlavorSpec, Labels, LocalQueueId, Name, NodeSpec, QueueSpec, Requirement, Taint, Toleration, lookup,
};

/// The workers to which an admission check dispatches workloads, and how a worker is chosen.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FleetSpec {
    /// The workers, in order of preference.
    pub members: Vec<FleetMember>,
    /// The requirements on a worker's labels.
    pub selector: Vec<Requirement>,
    pub preferences: Vec<Preference>,
    pub weights: ScoreWeights,
    /// Only workers that fence are used.
    pub fenced: bool,
    /// The first worker to admit a workload runs it. The engine only checks that some worker is eligible.
    pub first_to_admit: bool,
    /// A preemptor may take quota from jobs on other workers, if the jobs on its own worker free too little.
    pub victims_anywhere: bool,
}

/// One worker, as one fleet sees it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FleetMember {
    pub name: Name,
    /// Taints that keep away the workloads that do not tolerate them.
    pub taints: Vec<Taint>,
    /// Taints that only lower the worker's score.
    pub soft_taints: Vec<Taint>,
    /// The worker's present nodes say nothing of what the worker can run.
    pub ignores_nodes: bool,
}

/// Raises the score of the workers whose labels satisfy the selector.
#[derive(Clone, Debug, PartialEq)]
pub struct Preference {
    pub weight: u32,
    pub selector: Vec<Requirement>,
}

/// The weight of each score. Every score runs from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScoreWeights {
    pub most_free: u32,
    pub pack_tightly: u32,
    pub preferred_order: u32,
    pub affinity: u32,
}

impl Default for ScoreWeights {
    fn default() -> Self {
        Self { most_free: 1, pack_tightly: 0, preferred_order: 0, affinity: 100 }
    }
}

/// What one workload requires and prefers of its worker.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClusterConstraints {
    pub selector: Vec<Requirement>,
    pub preference: Vec<Requirement>,
    pub tolerations: Vec<Toleration>,
    /// The workers on which the workload's pods could not be scheduled.
    pub avoided: Vec<Name>,
    /// Checks outside the engine have yet to answer, so no worker is eligible.
    pub prefilter_pending: bool,
    /// The workers that checks outside the engine have rejected.
    pub rejections: Vec<(Name, FilterRejection)>,
    /// What is added to each worker's score, in thousandths.
    pub biases: Vec<(Name, i64)>,
    pub spread: Option<Spread>,
}

/// Why a check outside the engine rules out a worker.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FilterRejection {
    /// A message that follows the worker's name.
    pub reason: Name,
    /// The rejection may end with nothing for anyone to fix.
    pub is_transient: bool,
}

/// How the workloads of one spread group, such as the replicas of a service, are divided among workers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spread {
    pub group: Name,
    /// The share of each worker. A worker that is not listed gets no workload.
    pub shares: Vec<(Name, ReplicaShare)>,
}

/// One worker's part of a spread group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ReplicaShare {
    /// With no weight, scores decide.
    pub weight: Option<u32>,
    pub min: u32,
    pub max: Option<u32>,
}

impl Spread {
    pub fn share(&self, worker: &str) -> ReplicaShare {
        lookup(&self.shares, worker).copied().unwrap_or(ReplicaShare { weight: None, min: 0, max: Some(0) })
    }
}

impl ReplicaShare {
    /// Returns the sort key of a worker that has `count` replicas. The worker with the lowest key gets the next
    /// replica. Minimums are filled first, and then each worker's count is kept as near to its weight as possible.
    pub fn fill_order(self, count: u32) -> i64 {
        const LAST: i64 = 1 << 28;
        let odd = 2 * i64::from(count) + 1;
        match self.weight {
            _ if count < self.min => i64::from(count) - i64::from(self.min) - 1,
            None => 0,
            Some(0) => LAST + odd,
            Some(weight) => (odd * 10_000 / i64::from(weight)).min(LAST),
        }
    }
}

/// A worker cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterSpec {
    pub connected: bool,
    pub cordoned: bool,
    /// The worker stops our jobs by itself if it loses contact with the manager.
    pub fences: bool,
    /// The worker recently left an offer unanswered, so its free quota guarantees nothing.
    pub unresponsive: bool,
    pub labels: Labels,
    /// The kinds of job that the worker cannot be sent.
    pub unsupported_kinds: Vec<Name>,
    /// The namespaces that can be used on the worker. `None` means all.
    pub namespaces: Option<Vec<Name>>,
    pub outages: Vec<Outage>,
    pub quota_view: WorkerQuotaView,
    /// Empty if the nodes are not known.
    pub nodes: Vec<Arc<NodeSpec>>,
}

/// A fault that keeps a worker from taking jobs, whatever they request.
#[derive(Clone, Debug, PartialEq)]
pub struct Outage {
    /// `None` means every namespace.
    pub namespace: Option<Name>,
    /// `None` means every kind of job.
    pub kind: Option<Name>,
    /// A message that follows the worker's name.
    pub reason: Name,
}

impl Outage {
    pub fn affects(&self, namespace: &str, kind: Option<&Name>) -> bool {
        self.namespace.as_deref().is_none_or(|affected| affected == namespace)
            && self.kind.as_ref().is_none_or(|affected| Some(affected) == kind)
    }
}

/// What is known of a worker's quota.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum WorkerQuotaView {
    #[default]
    Hidden,
    Visible(WorkerQueues),
    /// The worker is assumed to fit everything, as in a plan.
    Unlimited,
}

impl WorkerQuotaView {
    pub(crate) fn visible(&self) -> Option<&WorkerQueues> {
        if let Self::Visible(queues) = self { Some(queues) } else { None }
    }
}

/// A worker's own queues.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WorkerQueues {
    /// The ClusterQueue of each LocalQueue, or `None` for a stopped LocalQueue.
    pub routes: BTreeMap<LocalQueueId, Option<Name>>,
    /// The worker's LocalQueue for each of the manager's, where the names differ.
    pub aliases: BTreeMap<LocalQueueId, LocalQueueId>,
    /// The active ClusterQueues.
    pub queues: BTreeMap<Name, QueueSpec>,
    /// Empty if the flavors are not known.
    pub flavors: BTreeMap<Name, FlavorSpec>,
    /// The levels of each known topology.
    pub topologies: BTreeMap<Name, Vec<Name>>,
}

impl WorkerQueues {
    /// Returns the worker's LocalQueue for one of the manager's.
    pub fn remote_queue<'a>(&'a self, local_queue: &'a LocalQueueId) -> &'a LocalQueueId {
        self.aliases.get(local_queue).unwrap_or(local_queue)
    }

    /// Returns the worker's ClusterQueue for one of the manager's LocalQueues.
    pub(crate) fn cluster_queue(&self, local_queue: &LocalQueueId) -> Option<&QueueSpec> {
        self.queues.get(self.routes.get(self.remote_queue(local_queue))?.as_ref()?)
    }
}
