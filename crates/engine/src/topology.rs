//! Nodes, what pods ask of their arrangement, and where pods are put.

use std::collections::BTreeMap;

use crate::fleet::{Berth, Berths};
use crate::labels::{Labels, Taint};
use crate::spec::PODS;
use crate::why::Mismatch;
use crate::workload::PodSet;
use crate::{Amount, Instant, Name, bounded};

/// A topology that ends in this level tells single nodes apart.
pub const HOSTNAME: &str = "kubernetes.io/hostname";

/// A node, here or on a worker.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeSpec {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub allocatable: BTreeMap<Name, Amount>,
}

/// The pods of our workloads that are being deleted on one node. They hold no quota, but no other pod can
/// have their room until they have stopped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TerminatingPods {
    /// What they take in all, by resource.
    pub used: Vec<(Name, Amount)>,
    /// From this time on they are taken to be stuck, and no workload counts on their room.
    pub overdue_at: Instant,
}

/// How close together the pods of one set have to be. A level is named by its node label.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Closeness {
    pub extent: Extent,
    /// From the widest to the narrowest. Each size divides the one before it.
    pub slices: Vec<Slice>,
    /// It shares its domain with the other pod set that has this name. One of the two has a single pod.
    pub group: Option<Name>,
    /// The domains that are chosen get equal numbers of pods, as far as their room allows.
    pub is_balanced: bool,
}

/// How far a pod set may spread.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Extent {
    /// It fills the gaps that others leave.
    #[default]
    Unconstrained,
    /// Over one domain of this level if any will do, or else of the next above.
    Preferred(Name),
    Required(Name),
}

/// So many pods of neighbouring ranks share a domain of this level.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Slice {
    pub level: Name,
    pub size: u32,
}

/// Where the pods of one set go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seating {
    pub pod_set: Name,
    pub flavor: Name,
    /// Those of the flavor's topology, or [`HOSTNAME`] alone if it ends in that.
    pub levels: Vec<Name>,
    /// In the order of the pods' ranks.
    pub seats: Vec<Seats>,
}

/// Some pods in one lowest domain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seats {
    /// One for each level.
    pub values: Vec<Name>,
    pub count: u32,
}

impl Extent {
    pub fn level(&self) -> Option<&Name> {
        match self {
            Self::Unconstrained => None,
            Self::Preferred(level) | Self::Required(level) => Some(level),
        }
    }
}

impl Closeness {
    /// Why no nodes that are arranged in these levels could meet it.
    pub(crate) fn mismatch(&self, levels: &[Name]) -> Option<Mismatch> {
        let mut widest_left = 0;
        self.extent.level().into_iter().chain(self.slices.iter().map(|it| &it.level)).find_map(|level| {
            match levels.iter().position(|each| each == level) {
                None => Some(Mismatch::NoLevel(level.clone())),
                Some(index) if index < widest_left => Some(Mismatch::SliceTooWide(level.clone())),
                Some(index) => {
                    widest_left = index;
                    None
                }
            }
        })
    }
}

impl PodSet {
    /// What each of its pods takes of a node.
    pub(crate) fn takes(&self) -> impl Iterator<Item = (Name, Amount)> + use<'_> {
        let asked = self.on_node().iter().filter(|(resource, amount)| *amount > 0 && **resource != *PODS);
        asked.map(|(resource, amount)| (resource.clone(), bounded(*amount))).chain([(PODS.into(), 1)])
    }

    pub(crate) fn group(&self) -> Option<&Name> {
        self.closeness.as_ref()?.group.as_ref()
    }
}

impl Seating {
    /// Whether each of its domains is one node.
    pub fn is_by_node(&self) -> bool {
        ends_in_nodes(&self.levels)
    }

    /// Adds what these pods take up.
    pub(crate) fn count(&self, pod_set: &PodSet, into: &mut Berths) {
        let (flavor, takes) = (pool_flavor(&self.flavor, &self.levels), Vec::from_iter(pod_set.takes()));
        for Seats { values, count } in self.seats.iter().filter(|seats| seats.count > 0) {
            let pool = pool_name(values, &self.levels);
            for (resource, each) in &takes {
                let berth = Berth { pool: pool.clone(), flavor: flavor.clone(), resource: resource.clone() };
                let total = into.entry(berth).or_default();
                *total = bounded(*total + each * Amount::from(*count));
            }
        }
    }
}

pub(crate) fn ends_in_nodes(levels: &[Name]) -> bool {
    levels.last().is_some_and(|lowest| **lowest == *HOSTNAME)
}

/// A node is the same node in every flavor, so its berths name none. A rack has other nodes in each.
pub(crate) fn pool_flavor(flavor: &Name, levels: &[Name]) -> Name {
    if ends_in_nodes(levels) { Name::default() } else { flavor.clone() }
}

/// No label's value has a comma.
pub(crate) fn pool_name(values: &[Name], levels: &[Name]) -> Name {
    values.last().filter(|_| ends_in_nodes(levels)).cloned().unwrap_or_else(|| values.join(",").into())
}
