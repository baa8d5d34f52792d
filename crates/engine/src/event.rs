//! The events that go into the engine, and the outcome that comes out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::{
    AdmissionTerms, AdvanceReservationSpec, Amount, BudgetSpec, CapacityAmounts, CheckSpec, ClusterSpec,
    CohortSpec, FlavorSpec, Instant, JobOutcome, Labels, LocalQueueId, LocalQueueSpec, Name, NodeSpec,
    Placement, PodSetAssignment, QueueSpec, Refusal, ReservedWorkload, Shape, Spending, TerminatingPods,
    UsageSample, UserId, Workload,
};

/// The current state of one object. `None` means that the object is gone. Repeating a state changes nothing.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Flavor(Name, Option<FlavorSpec>),
    /// A Topology's levels, from the widest down.
    Topology(Name, Option<Vec<Name>>),
    /// A node of this cluster. An unschedulable node has nothing allocatable.
    Node(Name, Option<Arc<NodeSpec>>),
    /// What the pods that have no topology assignment use on a node.
    NonTasUsage(Name, Vec<(Name, Amount)>),
    /// The terminating pods of a node, which are not part of its `NonTasUsage`.
    Terminating(Name, Option<TerminatingPods>),
    Cohort(Name, Option<CohortSpec>),
    Queue(Name, Option<QueueSpec>),
    LocalQueue(LocalQueueId, Option<LocalQueueSpec>),
    Namespace(Name, Option<Labels>),
    Check(Name, Option<CheckSpec>),
    /// The priority classes that a workload gets if it names none.
    DefaultClasses(Vec<Name>),
    AdvanceReservation(Name, Option<AdvanceReservationSpec>),
    Budget(Name, Option<BudgetSpec>),
    /// What an earlier engine had charged to a budget that this engine knows by now.
    BudgetSpent(Name, Spending),
    /// An admitted workload ran until this time. Budgets are charged for the part that `BudgetSpent` did not cover.
    PastUsage(Box<ReservedWorkload>, Instant),
    /// A workload's job has ended, which its dependents may wait for.
    Ended(Name, JobOutcome),
    /// `None` also describes a workload that has finished, or is out of the queue.
    Workload(Name, Option<Workload>),
    /// An earlier engine preempted a victim that still has its quota. The preemptor's deferred admission is restored.
    Preempted {
        victim: Name,
        preemptor: Name,
    },
    /// The average that an earlier engine had reached. The next decision forgets the average, unless the LocalQueue
    /// is under admission fair sharing by then.
    RecentUsage(LocalQueueId, UsageSample),
    /// As `RecentUsage`, for a user of a ClusterQueue that shares fairly among its users.
    RecentUserUsage(UserId, UsageSample),
    Cluster(Name, Option<ClusterSpec>),
    /// What workloads other than ours use on a worker cluster.
    ExternalUsage(Name, CapacityAmounts),
    Refused {
        offer: Offer,
        refusal: Refusal,
        at: Instant,
    },
    Accepted(Offer),
}

/// A workload that was offered to a worker cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    pub workload: Name,
    pub cluster: Name,
    pub shape: Shape,
    /// The `trial` flag of the workload's placement.
    pub trial: bool,
}

/// What was decided, and what has changed since the last outcome.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    /// The new quota reservations, in the order in which they were made.
    pub reservations: Vec<QuotaReservation>,
    /// The workloads to evict. Rarely, a victim is also among the `reservations`.
    pub preemptions: Vec<Preemption>,
    /// The workloads that are now pending for a different kind of reason.
    pub reason_changed: Vec<Name>,
    /// The pending workloads whose dependencies can no longer be met.
    pub unmet_dependencies: BTreeSet<Name>,
    /// The advance reservations whose report may have changed.
    pub advance_reservations: BTreeSet<Name>,
    /// The ClusterQueues whose report or active state may have changed.
    pub queues: BTreeSet<Name>,
    /// The cohorts whose share may have changed.
    pub cohorts: BTreeSet<Name>,
    /// The LocalQueues whose report may have changed.
    pub local_queues: BTreeSet<LocalQueueId>,
    /// When to decide again, even if no event comes.
    pub wake_at: Option<Instant>,
}

/// The quota and the placement that a workload is given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuotaReservation {
    pub workload: Name,
    pub queue: Name,
    pub pod_sets: Vec<PodSetAssignment>,
    pub placement: Placement,
    /// How many milliseconds the workload may run, by its own limit or by its queue's default.
    pub time_limit: Option<i64>,
    pub terms: AdmissionTerms,
}

/// The eviction or the shrinking of one workload for another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Preemption {
    pub victim: Name,
    /// A workload, or else the rule that the reason names.
    pub preemptor: Name,
    /// The preemptor's ClusterQueue, or the victim's if the preemptor is a rule.
    pub queue: Name,
    pub reason: PreemptionReason,
    /// If this is not empty, the victim is not evicted, and only keeps no more than so many pods of these pod sets.
    pub shrinks_to: BTreeMap<Name, u32>,
}

/// What entitles a preemptor to its victim's quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PreemptionReason {
    /// The preemptor outranks the victim in their common queue.
    InClusterQueue,
    /// The victim borrows quota that belongs to the preemptor's subtree.
    Reclaim,
    /// Both borrow, and the victim has the lower priority.
    WhileBorrowing,
    /// Both borrow, and the victim's subtree has the larger share.
    FairShare,
    /// The victim's queue is opportunistic.
    Opportunistic,
    /// The victim is in the way of an advance reservation.
    AdvanceReservation,
    /// The victim's worker is due for maintenance.
    Maintenance,
    /// The victim is charged to a budget that is spent, and is being drained.
    BudgetSpent,
}
