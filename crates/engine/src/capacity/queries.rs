//! Questions about physical capacity that come from outside a scheduling pass.

use super::workers::dispatcher;
use super::{Capacity, NodeReplacement, PlacementRequest, ReplacementRequest};
use crate::{
    CapacityAmounts, ClusterSpec, FleetSpec, Name, PendingReason, Placement, PodSet, Shape, TopologyNoFit,
    Unavailable,
};

impl Capacity {
    pub fn worker_spec(&self, name: &str) -> Option<&ClusterSpec> {
        Some(self.workers.get(name)?.spec())
    }

    /// Returns what our workloads use on a worker, and what all other workloads use.
    pub fn worker_usage(&self, name: &str) -> (CapacityAmounts, CapacityAmounts) {
        self.workers.get(name).map(|it| (it.usage().ours(), it.usage().external())).unwrap_or_default()
    }

    /// Returns the workers that could run a shape once they had free capacity, in the fleet's order.
    pub fn eligible_workers(&self, fleet: &FleetSpec, shape: &Shape) -> Vec<Name> {
        let eligible =
            self.workers.candidates(fleet).filter(|candidate| candidate.eligibility(shape).is_ok());
        eligible.map(|candidate| candidate.member.name.clone()).collect()
    }

    /// Returns each of a fleet's workers, with the reason why it is unavailable now, if it is.
    pub fn worker_availability(&self, fleet: &FleetSpec, shape: &Shape) -> Vec<(Name, Option<Unavailable>)> {
        let candidates = self.workers.candidates(fleet);
        candidates.map(|it| (it.member.name.clone(), dispatcher(fleet).unavailability(&it, shape))).collect()
    }

    /// Returns the workers that last refused a shape although their free quota allowed it.
    pub fn unreliable_workers(&self, shape: &Shape) -> impl Iterator<Item = &Name> {
        self.workers.iter().filter(|it| it.1.offers.was_refused_unexpectedly(shape)).map(|(name, _)| name)
    }

    /// Returns why a flavor's nodes cannot fit these pod sets together, each at its smallest size.
    pub fn topology_no_fit(&self, flavor: &str, pod_sets: &[&PodSet]) -> Option<TopologyNoFit> {
        self.nodes.no_fit(flavor, pod_sets)
    }

    /// Returns nodes for pod sets whose topology assignment was delayed.
    pub fn find_delayed(&self, request: PlacementRequest) -> Result<Placement, PendingReason> {
        self.nodes.find_delayed(request)
    }

    pub fn replace_nodes(
        &self,
        placement: &Placement,
        shape: &Shape,
        request: ReplacementRequest,
    ) -> Option<NodeReplacement> {
        self.nodes.replace(placement, &shape.pod_sets, request)
    }
}
