//! What is known of worker clusters, and what fleets and jobs ask of them.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::labels::{Labels, Requirement, Taint, Toleration};
use crate::spec::{FlavorSpec, QueueSpec};
use crate::topology::NodeSpec;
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
    /// What has to be asked about it has yet to be answered, so no worker will do.
    pub awaits_verdicts: bool,
    /// By worker.
    pub bars: Vec<(Name, Bar)>,
    /// What is added to each worker's score, in thousandths.
    pub biases: Vec<(Name, i64)>,
    pub spread: Option<Spread>,
}

/// Why a worker is not to be used, as found outside the engine.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Bar {
    /// For people, to follow the worker's name.
    pub reason: Name,
    /// Whether it may end with nothing for anyone to put right.
    pub is_passing: bool,
}

/// How the workloads of one family are shared out.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spread {
    pub family: Name,
    /// By worker. The others get none.
    pub portions: Vec<(Name, Portion)>,
}

/// One worker's part of a family.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Portion {
    /// Without it, scores decide.
    pub weight: Option<u32>,
    pub min: u32,
    pub max: Option<u32>,
}

impl Spread {
    pub fn portion(&self, worker: &str) -> Portion {
        of_worker(&self.portions, worker).copied().unwrap_or(Portion { max: Some(0), ..Portion::default() })
    }
}

impl Portion {
    /// How late a worker that has so many is given one more. Minimums are filled first, and then each
    /// worker's count is kept as near to its weight as can be.
    pub fn lateness(self, count: u32) -> i64 {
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

pub(crate) fn of_worker<'a, T>(entries: &'a [(Name, T)], worker: &str) -> Option<&'a T> {
    entries.iter().find(|(name, _)| **name == *worker).map(|(_, value)| value)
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
    /// The only namespaces that can be used there, if not all can.
    pub namespaces: Option<Vec<Name>>,
    pub outages: Vec<Outage>,
    pub insight: Insight,
    /// Empty if they are not known.
    pub nodes: Vec<Arc<NodeSpec>>,
}

/// A fault that keeps a worker from taking jobs, whatever they ask for.
#[derive(Clone, Debug, PartialEq)]
pub struct Outage {
    /// Unset if it concerns every namespace.
    pub namespace: Option<Name>,
    /// Unset if it concerns every kind of job.
    pub kind: Option<Name>,
    /// For people, to follow the worker's name.
    pub reason: Name,
}

impl Outage {
    pub fn concerns(&self, namespace: &str, kind: Option<&Name>) -> bool {
        self.namespace.as_deref().is_none_or(|it| it == namespace)
            && self.kind.as_ref().is_none_or(|it| Some(it) == kind)
    }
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
        seen.queues.get(seen.routes.get(seen.entrance(local_queue))?.as_ref()?)
    }
}

impl WorkerQueues {
    /// The LocalQueue that the workloads of one of ours enter there.
    pub fn entrance<'a>(&'a self, local_queue: &'a LocalQueueId) -> &'a LocalQueueId {
        self.aliases.get(local_queue).unwrap_or(local_queue)
    }
}

/// A worker's own queues.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WorkerQueues {
    /// The ClusterQueue of each LocalQueue, or `None` for one that is stopped.
    pub routes: BTreeMap<LocalQueueId, Option<Name>>,
    /// The LocalQueue that the workloads of one of ours enter there, where that has another name.
    pub aliases: BTreeMap<LocalQueueId, LocalQueueId>,
    /// Those that admit workloads.
    pub queues: BTreeMap<Name, QueueSpec>,
    /// Empty if they are not known.
    pub flavors: BTreeMap<Name, FlavorSpec>,
    /// The levels of each that is known.
    pub topologies: BTreeMap<Name, Vec<Name>>,
}

/// One resource of one flavor in one pool: the unit in which room is counted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Berth {
    /// A worker's ClusterQueue, or a lowest domain of the nodes here.
    pub pool: Name,
    pub flavor: Name,
    pub resource: Name,
}

/// By its names in turn. Those are mostly shared, and then need not be read.
impl Ord for Berth {
    fn cmp(&self, other: &Self) -> Ordering {
        let by =
            |one: &Name, other: &Name| if Arc::ptr_eq(one, other) { Ordering::Equal } else { one.cmp(other) };
        by(&self.pool, &other.pool)
            .then_with(|| by(&self.flavor, &other.flavor))
            .then_with(|| by(&self.resource, &other.resource))
    }
}

impl PartialOrd for Berth {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Amounts on one worker, or here.
pub type Berths = BTreeMap<Berth, Amount>;
