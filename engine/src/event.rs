//! What goes into the engine, and what comes out.

use std::collections::BTreeSet;

use crate::labels::Labels;
use crate::room::Place;
use crate::spec::{CheckSpec, CohortSpec, FlavorSpec, LocalQueueSpec, QueueSpec};
use crate::why::Refusal;
use crate::workload::{Assignment, LocalQueueId, Shape, Workload};
use crate::{Amount, Instant, Name};

/// Something that is now so. `None` means that the object is gone. Repeating an object changes nothing.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Flavor(Name, Option<FlavorSpec>),
    Cohort(Name, Option<CohortSpec>),
    Queue(Name, Option<QueueSpec>),
    LocalQueue(LocalQueueId, Option<LocalQueueSpec>),
    Namespace(Name, Option<Labels>),
    Check(Name, Option<CheckSpec>),
    /// `None` also stands for a workload that has finished, or is out of the queue.
    Workload(Name, Option<Workload>),
    /// A worker cluster can, or can no longer, be reached.
    Cluster {
        name: Name,
        connected: bool,
    },
    /// A worker cluster turned down a workload of this shape.
    Refused {
        cluster: Name,
        shape: Shape,
        refusal: Refusal,
        at: Instant,
    },
    /// A worker cluster admitted a workload of this shape.
    Accepted {
        cluster: Name,
        shape: Shape,
    },
}

/// What was decided, and what has changed since the last outcome.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    /// In the order in which they were made.
    pub reservations: Vec<Reservation>,
    /// Workloads that now wait for another kind of reason.
    pub reexplained: Vec<Name>,
    /// ClusterQueues whose report or activity may have changed.
    pub queues: BTreeSet<Name>,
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

/// The totals of a ClusterQueue or LocalQueue.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub pending: usize,
    pub reserving: usize,
    pub admitted: usize,
    /// Every flavor and resource of the ClusterQueue, in its order.
    pub slots: Vec<SlotReport>,
}

/// The totals for one resource in one flavor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlotReport {
    pub flavor: Name,
    pub resource: Name,
    /// Usage above this is borrowed. It is `None` for a queue with nobody to borrow from.
    pub borrows_above: Option<Amount>,
    pub reserved: Amount,
    pub admitted: Amount,
}
