//! Why a workload waits, as values. Turning them into words is the caller's business.

use std::mem::discriminant;

use crate::fleet::Bar;
use crate::labels::Taint;
use crate::spec::Halt;
use crate::topology::Slice;
use crate::workload::Runs;
use crate::{Amount, Instant, Name};

/// Why a workload waits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Why {
    NoLocalQueue,
    LocalQueueStopped,
    NoClusterQueue,
    Inactive(Inactive),
    NamespaceNotSelected,
    /// The queue runs its workloads where this one cannot run.
    WrongQueue {
        queue_runs: Runs,
    },
    /// Its shape has this flaw.
    Flawed(Name),
    /// The queue has no quota of any flavor for this resource.
    Uncovered {
        pod_set: Name,
        resource: Name,
    },
    /// What is wrong with each flavor that the pod set could be given.
    NoFlavor {
        pod_set: Name,
        flavors: Vec<(Name, Misfit)>,
        restraint: Option<Restraint>,
    },
    /// The quota is there, but no worker cluster can take the workload now.
    NoWorker(Vec<(Name, Unavailable)>),
    /// An earlier workload waits, and blocks the line.
    Behind,
    /// It would fit, but a workload of another queue was ahead of it for the same quota.
    Outranked,
    /// What it needs is kept for this workload, which has a [`Booking`](crate::Booking).
    KeptFor(Name),
    /// Quota is held for it, and is free once the workloads that are leaving have left.
    Held,
    /// It would fit by preempting others, but has a closed preemption gate.
    PreemptionGated,
    /// It would fit, but workloads start one at a time.
    OthersStarting,
}

/// What keeps a workload from preempting all that its queue's policy allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restraint {
    /// Some have a minimum runtime, of which the first ends then.
    ShieldedUntil(Instant),
    /// It has chosen victims as often as it may, until something changes in its tree.
    OutOfRounds,
    /// Its shape says that it may not.
    Forbidden,
    /// It would fit only with victims on other workers than the one where it would run.
    OneCluster,
}

/// Why a ClusterQueue admits nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Inactive {
    Halted(Halt),
    /// This cohort is its own ancestor.
    CohortCycle(Name),
    FlavorsNotFound(Vec<Name>),
    TopologiesNotFound(Vec<Name>),
    ChecksNotFound(Vec<Name>),
    ChecksInactive(Vec<Name>),
    SeveralFleets(Vec<Name>),
    FleetOnSomeFlavors(Name),
    /// This check would have nodes made here, for workloads that run on workers.
    FleetWithProvisioning(Name),
}

/// Why a pod set cannot have a flavor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Misfit {
    Taint(Taint),
    /// Its node selector or affinity rules out the flavor's value of this label.
    NodeLabel(Name),
    /// More than the queue could get even if everything were idle.
    TooLarge {
        resource: Name,
        needed: Amount,
        most: Amount,
    },
    /// More than is free now.
    Short {
        resource: Name,
        needed: Amount,
        free: Amount,
    },
    Mismatch(Mismatch),
    Cramped(Box<Cramped>),
}

/// Why a flavor cannot give a pod set the topology that it asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mismatch {
    NoTopology,
    /// The flavor has one, and is kept for the pod sets that ask for one.
    NoRequest,
    NoLevel(Name),
    /// The level of a slice is above that of what the slice is part of.
    SliceTooWide(Name),
    /// It, or its group, already has its nodes in this other flavor.
    OtherNodes(Name),
    /// It asks for none of the resources of a flavor with a topology.
    NoResource,
}

/// A flavor's nodes have too little room for a pod set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cramped {
    /// The level of which one domain has to hold all the pods, if there is one.
    pub level: Option<Name>,
    /// The widest, if it has slices.
    pub slice: Option<Slice>,
    pub needed: u32,
    /// How many pods the largest such domain holds, or else all the nodes together.
    pub room: u32,
    /// The domain has to hold the leader of its group too.
    pub has_leader: bool,
    /// That is so even with nothing running.
    pub is_lasting: bool,
    pub has_nodes: bool,
    /// What is wrong with the node that comes closest, if none could hold even one pod.
    pub closest: Option<Misfit>,
    /// One of the flavor's nodes that is left out, the level for which it has no label, and how many are.
    pub unlabelled: Option<(Name, Name, usize)>,
    /// One of its nodes that is cordoned or not ready, and how many are.
    pub closed: Option<(Name, usize)>,
}

/// The limit that a [`Misfit`] of quota runs into.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Limit {
    /// The queue has no cohort to borrow from.
    Nominal,
    /// The borrowing limit of the queue, or of this cohort above it.
    Borrowing(Option<Name>),
    /// All that the tree under this cohort will lend.
    Tree(Name),
}

/// Why a worker cluster is passed over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unavailable {
    /// Its fleet's selector fails on this label.
    NotInFleet(Name),
    /// The workload's own selector does.
    NotSelected(Name),
    Tainted(Taint),
    Cordoned,
    Disconnected,
    CannotFence,
    /// The workload's pods could not be scheduled there.
    Avoided,
    /// It cannot be sent jobs of this kind.
    Unserved(Name),
    /// The workload's namespace cannot be used there.
    NoNamespace,
    /// It has no LocalQueue of this name in that namespace.
    NoQueue(Name),
    QueueInactive(Name),
    AwaitsVerdicts,
    Barred(Bar),
    /// It has as many of the workload's family as it may, which is this many.
    HasItsPortion(u32),
    /// What is wrong with its node that comes closest.
    NoNode(Misfit),
    /// Its flavor that comes closest, and what is wrong with that.
    NoFlavor(Name, Misfit),
    /// It has yet to answer a trial offer of this shape.
    OnTrial,
    /// It lately turned down a workload of this shape.
    Refused(Refusal),
}

/// A worker cluster's no.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// What it said or did, for people.
    pub reason: Name,
    /// Whether it was only full, so that a job's end there may change its answer.
    pub full: bool,
}

impl Why {
    /// Whether it is short of quota or room that jobs will free as they end.
    pub fn is_crowding(&self) -> bool {
        match self {
            Self::NoFlavor { flavors, .. } => flavors.iter().any(|(_, it)| it.is_crowding()),
            Self::NoWorker(clusters) => clusters.iter().any(|(_, fault)| fault.is_crowding()),
            _ => false,
        }
    }

    /// Whether the two differ only in amounts and wording that move as other workloads come and go.
    pub(crate) fn same_kind(&self, other: &Self) -> bool {
        match (self, other) {
            (
                Self::NoFlavor { pod_set, flavors, restraint },
                Self::NoFlavor { pod_set: other_set, flavors: others, restraint: other_restraint },
            ) => {
                pod_set == other_set
                    && restraint.as_ref().map(discriminant) == other_restraint.as_ref().map(discriminant)
                    && pairwise(flavors, others, Misfit::same_kind)
            }
            (Self::NoWorker(clusters), Self::NoWorker(others)) => {
                pairwise(clusters, others, Unavailable::same_kind)
            }
            (Self::KeptFor(_), Self::KeptFor(_)) => true,
            _ => self == other,
        }
    }
}

impl Unavailable {
    /// Whether it ends as jobs come and go, with nothing for anyone to put right.
    pub fn is_crowding(&self) -> bool {
        matches!(
            self,
            Self::NoFlavor(_, Misfit::Short { .. })
                | Self::OnTrial
                | Self::Refused(Refusal { full: true, .. })
        )
    }

    /// Whether it may end with no change to the workload, the fleet's policy, or the worker's queues and
    /// nodes.
    pub fn is_passing(&self) -> bool {
        self.is_crowding()
            || matches!(self, Self::Disconnected | Self::Cordoned | Self::Avoided | Self::AwaitsVerdicts)
            || matches!(self, Self::Barred(Bar { is_passing: true, .. }) | Self::HasItsPortion(1..))
    }

    fn same_kind(&self, other: &Self) -> bool {
        self.is_crowding() && other.is_crowding() || self == other
    }
}

impl Misfit {
    /// Whether it ends as other workloads do.
    pub fn is_crowding(&self) -> bool {
        matches!(self, Self::Short { .. }) || matches!(self, Self::Cramped(cramped) if !cramped.is_lasting)
    }

    /// Greater is nearer to fitting.
    pub(crate) fn closeness(&self) -> (u8, Amount) {
        match self {
            Self::NodeLabel(_) => (0, 0),
            Self::Taint(_) | Self::Mismatch(_) => (1, 0),
            Self::Cramped(cramped) => (2, cramped.room.into()),
            Self::TooLarge { most, .. } => (2, *most),
            Self::Short { free, .. } => (3, *free),
        }
    }

    pub(crate) fn resource(&self) -> Option<&Name> {
        match self {
            Self::Short { resource, .. } | Self::TooLarge { resource, .. } => Some(resource),
            Self::NodeLabel(_) | Self::Taint(_) | Self::Mismatch(_) | Self::Cramped(_) => None,
        }
    }

    pub(crate) fn same_kind(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Short { resource, .. }, Self::Short { resource: other, .. }) => resource == other,
            (Self::Cramped(one), Self::Cramped(other)) if !one.is_lasting => !other.is_lasting,
            _ => self == other,
        }
    }
}

fn pairwise<T>(ones: &[(Name, T)], others: &[(Name, T)], alike: impl Fn(&T, &T) -> bool) -> bool {
    ones.len() == others.len()
        && ones.iter().zip(others).all(|(one, other)| one.0 == other.0 && alike(&one.1, &other.1))
}
