//! What goes into the engine, and what comes out.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::fleet::{Berths, ClusterSpec};
use crate::labels::Labels;
use crate::recent::Sample;
use crate::room::Place;
use crate::spec::{CheckSpec, CohortSpec, FlavorSpec, LocalQueueSpec, QueueSpec};
use crate::topology::{NodeSpec, TerminatingPods};
use crate::why::Refusal;
use crate::workload::{Assignment, LocalQueueId, Shape, Workload};
use crate::{Amount, Instant, Name};

/// Something that is now so. `None` means that the object is gone. Repeating an object changes nothing.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Flavor(Name, Option<FlavorSpec>),
    /// With its levels, from the widest down.
    Topology(Name, Option<Vec<Name>>),
    /// A node of this cluster. One that takes no new pods has nothing allocatable.
    Node(Name, Option<Arc<NodeSpec>>),
    /// What the pods that have no [`Seating`](crate::Seating) take on a node.
    NodeUse(Name, Vec<(Name, Amount)>),
    /// The terminating pods of a node. They are no part of its `NodeUse`.
    Terminating(Name, Option<TerminatingPods>),
    Cohort(Name, Option<CohortSpec>),
    Queue(Name, Option<QueueSpec>),
    LocalQueue(LocalQueueId, Option<LocalQueueSpec>),
    Namespace(Name, Option<Labels>),
    Check(Name, Option<CheckSpec>),
    /// `None` also stands for a workload that has finished, or is out of the queue.
    Workload(Name, Option<Workload>),
    /// An earlier engine preempted a workload that is still leaving. Its preemptor gets its hold back.
    Preempted {
        victim: Name,
        preemptor: Name,
    },
    /// The average that an earlier engine had reached. The next decision forgets it, unless the LocalQueue
    /// takes turns by then.
    RecentUsage(LocalQueueId, Sample),
    Cluster(Name, Option<ClusterSpec>),
    /// What all but our own workloads use on a worker cluster.
    Others(Name, Berths),
    Refused {
        offer: Offer,
        refusal: Refusal,
        at: Instant,
    },
    Accepted(Offer),
}

/// A workload that a worker cluster has answered for.
#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    pub workload: Name,
    pub cluster: Name,
    pub shape: Shape,
    /// As in its [`Place`].
    pub trial: bool,
}

/// What was decided, and what has changed since the last outcome.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    /// In the order in which they were made.
    pub reservations: Vec<Reservation>,
    /// Workloads that have to be told to stop. Rarely, one of them is also among the reservations.
    pub preemptions: Vec<Preemption>,
    /// Workloads that now wait for another kind of reason.
    pub reexplained: Vec<Name>,
    /// ClusterQueues whose report or activity may have changed.
    pub queues: BTreeSet<Name>,
    /// Cohorts whose share may have changed.
    pub cohorts: BTreeSet<Name>,
    /// LocalQueues whose report may have changed.
    pub local_queues: BTreeSet<LocalQueueId>,
    /// When to decide again, even if nothing happens.
    pub wake_at: Option<Instant>,
}

/// Quota, and a place, given to a workload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reservation {
    pub workload: Name,
    pub queue: Name,
    pub pod_sets: Vec<Assignment>,
    pub place: Place,
}

/// One workload has to make way for another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Preemption {
    pub victim: Name,
    pub preemptor: Name,
    /// The preemptor's ClusterQueue.
    pub queue: Name,
    pub grounds: Grounds,
}

/// What entitles a preemptor to its victim's quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grounds {
    /// It outranks the victim in their common queue.
    SameQueue,
    /// The victim borrows what belongs to the preemptor's side of the tree.
    Reclaim,
    /// Both borrow, and the victim has the lower priority.
    WhileBorrowing,
    /// Both borrow, and the victim's side has the larger share.
    FairShare,
    /// The victim's queue is opportunistic.
    Opportunistic,
}
