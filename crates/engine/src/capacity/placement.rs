//! Where a workload's pods go, and how much physical capacity they use there.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::config::Queue;
use crate::{Amount, Name, PodSet, PodSetAssignment, Shape, TopologyAssignment, bounded};

/// Where a workload's pods go.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// The worker cluster. `None` means this cluster, or that the first worker to admit the workload will run it.
    pub cluster: Option<Name>,
    /// What the workload uses there, or is expected to use. No amount is 0.
    pub amounts: CapacityAmounts,
    /// The worker may or may not have capacity, which a *trial* offer has to find out.
    pub trial: bool,
    pub spread_group: Option<Name>,
    /// The nodes in this cluster, for each pod set whose flavor has a topology.
    pub topology_assignments: Vec<TopologyAssignment>,
}

/// One resource of one flavor in one pool: the unit in which physical capacity is counted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CapacityKey {
    /// A worker's ClusterQueue, or a leaf domain of this cluster's nodes.
    pub pool: Name,
    pub flavor: Name,
    pub resource: Name,
}

/// Amounts of physical capacity in one cluster.
pub type CapacityAmounts = BTreeMap<CapacityKey, Amount>;

/// The worker on which a preemptor or a backfill reservation tries to get capacity.
#[derive(Clone, Debug)]
pub struct TargetCluster {
    pub cluster: Name,
    /// A trial offer is good enough.
    pub trial: bool,
}

/// A workload that needs a placement.
#[derive(Clone, Copy)]
pub struct PlacementRequest<'a> {
    pub queue: &'a Queue,
    pub shape: &'a Shape,
    /// If set, only this worker is considered.
    pub target: Option<&'a TargetCluster>,
    /// The flavors and pod counts, once they are chosen.
    pub pod_sets: &'a [PodSetAssignment],
}

impl Placement {
    /// Returns the placement of pod sets on this cluster's nodes.
    pub fn on_nodes<'a>(assigned: impl IntoIterator<Item = (TopologyAssignment, &'a PodSet)>) -> Self {
        let mut placement = Self::default();
        for (assignment, pod_set) in assigned {
            assignment.add_usage(pod_set, &mut placement.amounts);
            placement.topology_assignments.push(assignment);
        }
        placement.topology_assignments.sort_by(|a, b| a.pod_set.cmp(&b.pod_set));
        placement
    }

    /// Returns whether the placement names a particular worker or particular nodes.
    pub(crate) fn is_specific(&self) -> bool {
        self.cluster.is_some() || !self.amounts.is_empty()
    }

    /// Adds (1) or subtracts (-1) other placements in the same cluster, and returns what is left of our own keys.
    pub(crate) fn net<'a>(&self, others: impl IntoIterator<Item = (Amount, &'a Self)>) -> Self {
        let Self { cluster, mut amounts, spread_group, .. } = self.clone();
        for (sign, other) in others.into_iter().filter(|(_, other)| other.cluster == cluster) {
            for (key, amount) in &other.amounts {
                amounts.get_mut(key).into_iter().for_each(|net| *net += sign * bounded(*amount));
            }
        }
        amounts.retain(|_, amount| *amount > 0);
        Self { cluster, amounts, spread_group, ..Self::default() }
    }

    /// Lowers the amounts by those of another placement in the same cluster.
    pub(crate) fn subtract(&mut self, other: &Self) {
        for (key, amount) in other.amounts.iter().filter(|_| other.cluster == self.cluster) {
            match self.amounts.get_mut(key) {
                Some(left) if *left > *amount => *left -= amount,
                _ => _ = self.amounts.remove(key),
            }
        }
    }

    pub(crate) fn target(&self) -> Option<TargetCluster> {
        Some(TargetCluster { cluster: self.cluster.clone()?, trial: self.trial })
    }
}

impl CapacityKey {
    pub(crate) fn new(pool: &Name, flavor: &Name, resource: &Name) -> Self {
        Self { pool: pool.clone(), flavor: flavor.clone(), resource: resource.clone() }
    }
}

/// Compares the names in turn. Most names share their allocation, and then need not be read.
impl Ord for CapacityKey {
    fn cmp(&self, other: &Self) -> Ordering {
        let compare = |a: &Name, b: &Name| if Arc::ptr_eq(a, b) { Ordering::Equal } else { a.cmp(b) };
        compare(&self.pool, &other.pool)
            .then_with(|| compare(&self.flavor, &other.flavor))
            .then_with(|| compare(&self.resource, &other.resource))
    }
}

impl PartialOrd for CapacityKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<'a> PlacementRequest<'a> {
    pub fn new(queue: &'a Queue, shape: &'a Shape, pod_sets: &'a [PodSetAssignment]) -> Self {
        Self { queue, shape, target: None, pod_sets }
    }

    pub fn at(self, target: Option<&'a TargetCluster>) -> Self {
        Self { target, ..self }
    }
}
