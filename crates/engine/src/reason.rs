//! Why a workload is pending, as typed values. The caller turns the values into messages.

use std::mem::discriminant;

use crate::{
    Amount, DisabledReason, FilterRejection, Ineligibility, Instant, Name, ReservedFor, Runs, Slice, Taint,
};

/// Why a workload is pending.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PendingReason {
    NoLocalQueue,
    LocalQueueStopped,
    NoClusterQueue,
    Inactive(InactiveReason),
    NamespaceNotSelected,
    /// The queue runs its workloads where this workload cannot run.
    WrongQueue {
        queue_runs: Runs,
    },
    /// The workload adds pods to a running job, which has to start again to get them.
    CannotGrow(GrowthObstacle),
    /// The shape is invalid, with this message.
    Invalid(Name),
    /// The queue has no quota of any flavor for this resource.
    Uncovered {
        pod_set: Name,
        resource: Name,
    },
    /// The pod set fits none of these flavors.
    NoFlavor {
        pod_set: Name,
        flavors: Vec<(Name, NoFitReason)>,
        preemption: Option<PreemptionBlocked>,
    },
    /// The quota is available, but no worker cluster can take the workload now.
    NoWorker(Vec<(Name, Unavailable)>),
    /// An earlier workload blocks the queue.
    BehindHead,
    /// The workload would fit, but a workload of another queue was ahead of it for the same quota.
    Outranked,
    /// The workload would delay the backfill reservation of the named workload.
    BackfillFor(Name),
    /// A rule of the site keeps the workload from competing for quota.
    Ineligible(Box<Ineligibility>),
    /// The workload would fit, but for an advance reservation.
    Reserved(Box<ReservedFor>),
    /// The workload has a deferred admission, which takes effect once evicted workloads have stopped.
    Deferred,
    /// The workload would fit by preempting, but has a closed preemption gate.
    PreemptionGated,
    /// The workload would fit, but admission is blocked until another workload's pods are ready.
    AdmissionBlocked,
}

/// Why no pods can be added to a running job, whatever is free.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GrowthObstacle {
    /// The job runs in this ClusterQueue, to which its LocalQueue no longer points.
    OtherQueue(Name),
    /// The job runs in this flavor, which its ClusterQueue no longer lists.
    FlavorRemoved(Name),
    /// An admission check provisions the nodes of this flavor, and the job's pods are tied to its first request.
    Provisioned(Name),
}

/// What keeps a workload from preempting all that its queue's policy allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PreemptionBlocked {
    /// Some candidates are within their minimum runtime or their advance reservation. The first such time ends then.
    MinRuntimeUntil(Instant),
    /// The workload has chosen victims as often as it may, until something changes in its cohort tree.
    OutOfRounds,
    /// The workload's shape forbids preemption.
    Forbidden,
    /// The workload would fit only with victims on other workers than the worker where it would run.
    VictimsElsewhere,
}

/// Why a ClusterQueue admits nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InactiveReason {
    Disabled(DisabledReason),
    /// This cohort is its own ancestor.
    CohortCycle(Name),
    FlavorsNotFound(Vec<Name>),
    TopologiesNotFound(Vec<Name>),
    ChecksNotFound(Vec<Name>),
    ChecksInactive(Vec<Name>),
    SeveralFleets(Vec<Name>),
    FleetOnSomeFlavors(Name),
    /// This check would provision nodes in this cluster, for workloads that run on workers.
    FleetWithProvisioning(Name),
}

/// Why a pod set does not fit a flavor or a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NoFitReason {
    Taint(Taint),
    /// The node selector or affinity rules out the value of this label.
    NodeLabel(Name),
    /// The request exceeds what the queue could get even if everything were idle.
    TooLarge {
        resource: Name,
        needed: Amount,
        max: Amount,
    },
    /// The request exceeds what is free now.
    Insufficient {
        resource: Name,
        needed: Amount,
        free: Amount,
    },
    Mismatch(TopologyMismatch),
    Topology(Box<TopologyNoFit>),
}

/// Why a flavor cannot meet a pod set's topology request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TopologyMismatch {
    NoTopology,
    /// The flavor has a topology, and so is only for pod sets that request one.
    NoRequest,
    NoLevel(Name),
    /// The level of a slice is above the level of the pod set or slice that contains it.
    SliceTooWide(Name),
    /// The pod set or its group already takes its nodes from this other flavor.
    OtherFlavor(Name),
    /// The pod set requests no resource of any flavor that has a topology.
    NoResource,
    /// The pod set shares a claim for the devices of one node with another pod set.
    ClaimAcrossPodSets,
}

/// A flavor's nodes have too little free capacity for a pod set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopologyNoFit {
    /// The required level, if the pod set has one.
    pub level: Option<Name>,
    /// The widest slice, if the pod set has slices.
    pub slice: Option<Slice>,
    pub needed: u32,
    /// How many pods fit in the largest domain of the required level, or else on all the nodes together.
    pub fitting: u32,
    /// The leader of the pod set's group has to fit in the domain too.
    pub has_leader: bool,
    /// The pods would not fit even with nothing running.
    pub is_permanent: bool,
    pub has_nodes: bool,
    /// What is wrong with the node that comes closest, if no node fits even one pod.
    pub closest: Option<NoFitReason>,
    /// One node that lacks a level's label, that level, and the number of such nodes in the flavor.
    pub unlabelled: Option<(Name, Name, usize)>,
    /// One node that is cordoned or not ready, and the number of such nodes in the flavor.
    pub unschedulable: Option<(Name, usize)>,
}

/// The quota limit that a request runs into.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Limit {
    /// The queue has no cohort to borrow from.
    Nominal,
    /// The borrowing limit of the queue, or of this cohort above the queue.
    Borrowing(Option<Name>),
    /// All that the tree under this cohort lends.
    Tree(Name),
}

/// Why a worker cluster cannot take a workload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unavailable {
    /// The workload adds pods to a job that runs on another worker.
    RunsElsewhere,
    /// The fleet's selector fails on this label.
    NotInFleet(Name),
    /// The workload's selector fails on this label.
    NotSelected(Name),
    Tainted(Taint),
    Cordoned,
    /// The workload would still run when the worker's maintenance begins.
    Maintenance,
    /// The workload's advance reservation is on another worker.
    NotReserved,
    Disconnected,
    CannotFence,
    /// The workload's pods could not be scheduled on the worker.
    Avoided,
    /// The worker cannot be sent jobs of this kind.
    UnsupportedKind(Name),
    /// The workload's namespace cannot be used on the worker.
    NoNamespace,
    /// The worker has no LocalQueue of this name in the workload's namespace.
    NoQueue(Name),
    QueueInactive(Name),
    PrefilterPending,
    Rejected(FilterRejection),
    /// The worker already has this many workloads of the spread group, which is its maximum.
    AtMaxReplicas(u32),
    /// What is wrong with the worker's node that comes closest.
    NoNode(NoFitReason),
    /// The worker's flavor that comes closest, and what is wrong with that flavor.
    NoFlavor(Name, NoFitReason),
    /// The worker has yet to answer a trial offer of this shape.
    TrialPending,
    /// The worker recently refused a workload of this shape.
    Refused(Refusal),
}

/// A worker cluster's refusal of an offer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// A message that says what the worker said or did.
    pub reason: Name,
    /// The worker was only full, so the end of a job there may change its answer.
    pub full: bool,
}

impl PendingReason {
    /// Returns whether the workload lacks quota or capacity that other jobs will free as they end.
    pub fn is_contention(&self) -> bool {
        match self {
            Self::NoFlavor { flavors, .. } => flavors.iter().any(|(_, reason)| reason.is_contention()),
            Self::NoWorker(workers) => workers.iter().any(|(_, reason)| reason.is_contention()),
            _ => false,
        }
    }

    pub(crate) fn no_flavor(pod_set: &Name, flavors: Vec<(Name, NoFitReason)>) -> Self {
        Self::NoFlavor { pod_set: pod_set.clone(), flavors, preemption: None }
    }

    /// Returns whether two reasons differ only in amounts and wording that move as other workloads come and go.
    pub(crate) fn same_kind(&self, other: &Self) -> bool {
        match (self, other) {
            (
                Self::NoFlavor { pod_set, flavors, preemption },
                Self::NoFlavor { pod_set: other_set, flavors: others, preemption: other_preemption },
            ) => {
                pod_set == other_set
                    && preemption.as_ref().map(discriminant) == other_preemption.as_ref().map(discriminant)
                    && pairwise(flavors, others, NoFitReason::same_kind)
            }
            (Self::NoWorker(workers), Self::NoWorker(others)) => {
                pairwise(workers, others, |a, b| a.is_contention() && b.is_contention() || a == b)
            }
            (Self::BackfillFor(_), Self::BackfillFor(_)) => true,
            (Self::Ineligible(one), Self::Ineligible(other)) => one.same_kind(other),
            _ => self == other,
        }
    }
}

impl Unavailable {
    /// Returns whether the reason ends as jobs come and go, with nothing for anyone to fix.
    pub fn is_contention(&self) -> bool {
        matches!(self, Self::NoFlavor(_, NoFitReason::Insufficient { .. }))
            || matches!(self, Self::TrialPending | Self::Refused(Refusal { full: true, .. }))
    }

    /// Returns whether the reason may end with no change to the workload, the fleet, or the worker's queues and nodes.
    pub fn is_transient(&self) -> bool {
        self.is_contention()
            || matches!(self, Self::Disconnected | Self::Cordoned | Self::Avoided | Self::PrefilterPending)
            || matches!(self, Self::AtMaxReplicas(1..) | Self::Maintenance)
            || matches!(self, Self::Rejected(rejection) if rejection.is_transient)
    }
}

impl NoFitReason {
    /// Returns whether the reason ends as other workloads end.
    pub fn is_contention(&self) -> bool {
        matches!(self, Self::Insufficient { .. }) || matches!(self, Self::Topology(it) if !it.is_permanent)
    }

    /// Returns a key that is greater for a pod set that is nearer to fitting.
    pub(crate) fn nearness(&self) -> (u8, Amount) {
        match self {
            Self::NodeLabel(_) => (0, 0),
            Self::Taint(_) | Self::Mismatch(_) => (1, 0),
            Self::Topology(no_fit) => (2, no_fit.fitting.into()),
            Self::TooLarge { max, .. } => (2, *max),
            Self::Insufficient { free, .. } => (3, *free),
        }
    }

    pub(crate) fn too_large(resource: &Name, needed: Amount, max: Amount) -> Option<Self> {
        (needed > max).then(|| Self::TooLarge { resource: resource.clone(), needed, max })
    }

    pub(crate) fn insufficient(resource: &Name, needed: Amount, free: Amount) -> Option<Self> {
        (needed > free).then(|| Self::Insufficient { resource: resource.clone(), needed, free })
    }

    pub(crate) fn resource(&self) -> Option<&Name> {
        match self {
            Self::Insufficient { resource, .. } | Self::TooLarge { resource, .. } => Some(resource),
            Self::NodeLabel(_) | Self::Taint(_) | Self::Mismatch(_) | Self::Topology(_) => None,
        }
    }

    pub(crate) fn same_kind(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Insufficient { .. }, Self::Insufficient { .. }) => self.resource() == other.resource(),
            (Self::Topology(one), Self::Topology(other)) if !one.is_permanent => !other.is_permanent,
            _ => self == other,
        }
    }
}

fn pairwise<T>(left: &[(Name, T)], right: &[(Name, T)], are_alike: impl Fn(&T, &T) -> bool) -> bool {
    left.len() == right.len() && left.iter().zip(right).all(|(a, b)| a.0 == b.0 && are_alike(&a.1, &b.1))
}
