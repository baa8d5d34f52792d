//! The types of topology-aware scheduling (TAS): nodes, topology requests and topology assignments.

use std::collections::BTreeMap;

use crate::{
    Amount, CapacityAmounts, CapacityKey, Instant, Labels, Name, PODS, PodSet, Taint, TopologyMismatch,
    bounded,
};

/// In a topology that ends in this level, each leaf domain is one node.
pub const HOSTNAME: &str = "kubernetes.io/hostname";

/// A node of this cluster or of a worker.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeSpec {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub allocatable: BTreeMap<Name, Amount>,
}

/// The pods of our workloads that are being deleted on one node. They have no quota, but use the node until they stop.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TerminatingPods {
    /// What the pods use in total, by resource.
    pub used: Vec<(Name, Amount)>,
    /// From this time on the pods are considered stuck, and no workload waits for their capacity.
    pub overdue_at: Instant,
}

/// How close together the pods of one set have to be. A level is named by its node label.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TopologyRequest {
    pub mode: TopologyMode,
    /// Ordered from the widest slice to the narrowest. Each size divides the size before it.
    pub slices: Vec<Slice>,
    /// The two pod sets that name the same group share a domain. One of the two, the leader, has a single pod.
    pub group: Option<Name>,
    /// The chosen domains get equal numbers of pods, as far as their capacity allows.
    pub is_balanced: bool,
}

/// How far a pod set may spread.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum TopologyMode {
    /// The pods fill the gaps that other workloads leave.
    #[default]
    Unconstrained,
    /// The pods take one domain of this level if any fits them, or else one of the next level up.
    Preferred(Name),
    Required(Name),
}

/// Each `size` pods of consecutive ranks share a domain of this level.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Slice {
    pub level: Name,
    pub size: u32,
}

/// Where the pods of one set go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopologyAssignment {
    pub pod_set: Name,
    pub flavor: Name,
    /// The levels of the flavor's topology, or [`HOSTNAME`] alone if the topology ends in that level.
    pub levels: Vec<Name>,
    /// Ordered by the ranks of the pods.
    pub domains: Vec<DomainAssignment>,
}

/// A number of pods in one leaf domain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DomainAssignment {
    /// The domain's label value for each level.
    pub values: Vec<Name>,
    pub count: u32,
}

impl TopologyMode {
    pub fn level(&self) -> Option<&Name> {
        match self {
            Self::Unconstrained => None,
            Self::Preferred(level) | Self::Required(level) => Some(level),
        }
    }
}

impl TopologyRequest {
    /// Returns why no topology with these levels can meet the request.
    pub(crate) fn mismatch(&self, levels: &[Name]) -> Option<TopologyMismatch> {
        let mut previous = 0;
        for level in self.mode.level().into_iter().chain(self.slices.iter().map(|slice| &slice.level)) {
            match levels.iter().position(|known| known == level) {
                None => return Some(TopologyMismatch::NoLevel(level.clone())),
                Some(index) if index < previous => {
                    return Some(TopologyMismatch::SliceTooWide(level.clone()));
                }
                Some(index) => previous = index,
            }
        }
        None
    }
}

impl PodSet {
    /// Returns what one pod uses of its node, including one of the node's `pods`.
    pub(crate) fn node_usage(&self) -> impl Iterator<Item = (Name, Amount)> + use<'_> {
        let requests = self.on_node().iter().chain(self.devices.iter().flat_map(|devices| &devices.on_node));
        let requests = requests.filter(|(resource, amount)| *amount > 0 && **resource != *PODS);
        requests.map(|(resource, amount)| (resource.clone(), bounded(*amount))).chain([(PODS.into(), 1)])
    }

    /// Returns what the pods use of their node together, through the claims that they share.
    pub(crate) fn shared_node_usage(&self) -> &[(Name, Amount)] {
        self.devices.as_ref().map_or(&[], |devices| &devices.shared_on_node)
    }

    pub(crate) fn pod_set_group(&self) -> Option<&Name> {
        self.topology_request.as_ref()?.group.as_ref()
    }

    pub(crate) fn is_grouped_with(&self, other: &Self) -> bool {
        self.pod_set_group().is_some() && self.pod_set_group() == other.pod_set_group()
    }
}

impl TopologyAssignment {
    /// Returns whether each domain is one node.
    pub fn is_by_node(&self) -> bool {
        ends_in_nodes(&self.levels)
    }

    /// Returns a copy of the assignment together with its pod set.
    pub fn with_pod_set<'a>(&self, pod_sets: &'a [PodSet]) -> Option<(Self, &'a PodSet)> {
        Some((self.clone(), pod_sets.iter().find(|pod_set| pod_set.name == self.pod_set)?))
    }

    /// Adds what the assigned pods use to a total.
    pub(crate) fn add_usage(&self, pod_set: &PodSet, total: &mut CapacityAmounts) {
        let (flavor, per_pod) =
            (key_flavor(&self.flavor, &self.levels), Vec::from_iter(pod_set.node_usage()));
        for DomainAssignment { values, count } in self.domains.iter().filter(|domain| domain.count > 0) {
            let pool = leaf_name(values, &self.levels);
            let own = per_pod.iter().map(|(resource, amount)| (resource, amount * Amount::from(*count)));
            let shared = pod_set.shared_node_usage().iter().map(|(resource, it)| (resource, bounded(*it)));
            for (resource, amount) in own.chain(shared) {
                let sum = total.entry(CapacityKey::new(&pool, &flavor, resource)).or_default();
                *sum = bounded(*sum + amount);
            }
        }
    }
}

pub(crate) fn ends_in_nodes(levels: &[Name]) -> bool {
    levels.last().is_some_and(|lowest| **lowest == *HOSTNAME)
}

/// Returns the flavor for a leaf's capacity keys. A node is the same node in every flavor, so its keys name no flavor.
/// A rack has different nodes in each flavor.
pub(crate) fn key_flavor(flavor: &Name, levels: &[Name]) -> Name {
    if ends_in_nodes(levels) { Name::default() } else { flavor.clone() }
}

/// Returns a leaf's host name, or else its label values joined by commas, which no label value contains.
pub(crate) fn leaf_name(values: &[Name], levels: &[Name]) -> Name {
    values.last().filter(|_| ends_in_nodes(levels)).cloned().unwrap_or_else(|| values.join(",").into())
}
