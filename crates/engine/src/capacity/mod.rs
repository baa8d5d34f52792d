//! Physical capacity. Quota says who may run, and capacity says where. A workload fits when it has both.
//!
//! There are two kinds of capacity: worker clusters for the queues that have a fleet, and this cluster's nodes for all
//! other queues. The rest of the engine reaches them only through [`Capacity`] and the [`Provider`] that it picks for a
//! queue. Whether a queue's flavors have a topology is configuration (`Queue::uses_tas`), which any module may read.

mod placement;
mod tas;
mod workers;

use std::collections::{BTreeMap, BTreeSet};

pub use self::placement::{CapacityAmounts, CapacityKey, Placement, PlacementRequest, TargetCluster};
use self::tas::Nodes;
pub use self::tas::{NodeReplacement, ReplacementRequest};
use self::workers::Workers;
use crate::config::{Hierarchy, Queue};
use crate::workloads::{Footprint, ReservedInfo};
use crate::{
    Amount, ClusterSpec, Event, FleetSpec, Instant, Name, Offer, PendingReason, PodSet, Refusal, Shape,
    TopologyNoFit, Unavailable,
};

/// Finds placements in one kind of capacity.
pub trait Provider {
    /// Returns the best placement that is free now.
    fn find(&self, request: PlacementRequest) -> Result<Placement, PendingReason>;

    /// Returns whether any placement is free now. This may be cheaper than finding the best.
    fn fits(&self, request: PlacementRequest) -> bool {
        self.find(request).is_ok()
    }

    /// Returns whether the workload would fit once our other workloads had left. This is far cheaper than `find`.
    fn could_fit(&self, request: PlacementRequest) -> bool;

    /// Returns whether an earlier placement is still free, and is to be kept rather than chosen afresh.
    fn can_keep(&self, _: PlacementRequest, _: &Placement) -> bool {
        false
    }

    /// Returns the placement that the workload would get if all our workloads left, to be set aside meanwhile.
    fn find_if_empty(&self, _: PlacementRequest) -> Option<Placement> {
        None
    }

    /// Returns the clusters where the workload could go once others had left, best first. `None` means no choice.
    fn targets(&self, _: PlacementRequest) -> Option<Vec<TargetCluster>> {
        None
    }

    /// Returns the resources that may be too scarce for the workload, on the request's target if it has one.
    fn scarce_resources(&self, request: PlacementRequest) -> Vec<Name>;

    /// Returns whether terminating pods use capacity that the workload might need, and are being counted.
    fn counts_terminating(&self, _: PlacementRequest) -> bool {
        false
    }
}

#[derive(Clone, Default)]
pub struct Capacity {
    workers: Workers,
    nodes: Nodes,
}

/// The clusters whose workloads can be told to stop: this cluster, and the connected workers.
pub struct Reachable(BTreeSet<Name>);

impl Reachable {
    pub fn includes(&self, placement: &Placement) -> bool {
        placement.cluster.as_ref().is_none_or(|cluster| self.0.contains(cluster))
    }
}

/// A change in physical capacity that may alter decisions.
pub enum CapacityChange {
    Worker(Name),
    Nodes { is_freed: bool },
    TerminatingPods,
}

impl Capacity {
    pub fn provider(&self, queue: &Queue) -> &dyn Provider {
        if queue.fleet.is_some() { &self.workers } else { &self.nodes }
    }

    pub fn is_reachable(&self, placement: &Placement) -> bool {
        placement.cluster.iter().all(|name| self.worker_spec(name).is_some_and(|spec| spec.connected))
    }

    /// Returns `is_reachable` as a value that does not borrow the capacity.
    pub fn reachable(&self) -> Reachable {
        let connected = self.workers.iter().filter(|(_, worker)| worker.spec().connected);
        Reachable(connected.map(|(name, _)| name.clone()).collect())
    }

    /// Returns whether a placement that was found earlier is free now.
    pub fn is_free(&self, placement: &Placement) -> bool {
        match &placement.cluster {
            Some(name) => self
                .workers
                .get(name)
                .is_none_or(|it| !it.is_closed && (placement.trial || it.has_free(&placement.amounts))),
            None => self.nodes.is_free(placement),
        }
    }

    /// Returns whether a placement is a trial offer to a worker that refused the last offer of this shape.
    pub fn is_likely_refused(&self, shape: &Shape, placement: &Placement) -> bool {
        let worker =
            placement.cluster.as_ref().filter(|_| placement.trial).and_then(|name| self.workers.get(name));
        worker.is_some_and(|worker| matches!(worker.offers.check(shape, true), Ok(Some(_))))
    }

    /// Adds a footprint's placement to what our workloads use, or removes it if `sign` is -1.
    pub fn count(&mut self, footprint: &Footprint, sign: Amount) {
        match &footprint.placement.cluster {
            Some(name) => self.workers.entry(name).count(footprint, sign),
            None => self.nodes.count(&footprint.placement.amounts, sign),
        }
    }

    /// Raises what is withheld to at least a placement's amounts, or withholds nothing there.
    pub fn set_withheld(
        &mut self,
        Placement { cluster, amounts, .. }: &Placement,
        closes: bool,
        is_in_force: bool,
    ) {
        match cluster {
            Some(name) if closes => self.workers.entry(name).is_closed = is_in_force,
            Some(name) => self.workers.entry(name).set_withheld(amounts, is_in_force),
            None => self.nodes.set_withheld(amounts, is_in_force),
        }
    }

    /// Counts a placement against its worker's offer limit, or takes it back if `sign` is -1.
    pub fn count_offer(&mut self, shape: &Shape, placement: &Placement, sign: i64) {
        placement.cluster.iter().for_each(|it| self.workers.count_offer(it, shape, placement.trial, sign));
    }

    /// Sets whether terminating pods count as stopped, and returns the earlier setting.
    pub fn assume_terminated(&mut self, assumed: bool) -> bool {
        self.nodes.assume_terminated(assumed)
    }

    /// Returns whether none of our pods is placed on a worker.
    pub fn is_vacant(&self, name: &str) -> bool {
        self.workers.get(name).is_none_or(|worker| worker.pods() == 0)
    }

    /// Sets the worker to which the workloads of each advance reservation are confined.
    pub fn set_reserved_workers(&mut self, by_reservation: BTreeMap<Name, Name>) {
        self.workers.reserved = by_reservation;
    }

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
        candidates.map(|worker| (worker.member.name.clone(), worker.unavailability(shape))).collect()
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

    pub fn configure(&mut self, hierarchy: &Hierarchy) {
        self.nodes.set_flavors(hierarchy.tas_flavors());
    }

    /// Applies an event about a node or a worker, and ignores any other event.
    pub fn apply(&mut self, event: Event) -> Option<CapacityChange> {
        let Self { workers, nodes } = self;
        match event {
            Event::Node(name, node) => {
                nodes.set_node(&name, node).then_some(CapacityChange::Nodes { is_freed: true })
            }
            Event::NonTasUsage(name, used) => {
                let is_freed = nodes.set_non_tas_usage(&name, used);
                nodes.is_in_a_flavor(&name).then_some(CapacityChange::Nodes { is_freed })
            }
            Event::Terminating(name, pods) => {
                nodes.set_terminating(&name, pods);
                nodes.is_in_a_flavor(&name).then_some(CapacityChange::TerminatingPods)
            }
            Event::Cluster(name, spec) => workers
                .entry(&name)
                .set_spec(spec.unwrap_or_default())
                .then_some(CapacityChange::Worker(name)),
            Event::ExternalUsage(name, used) => {
                workers.entry(&name).set_external_usage(used).then_some(CapacityChange::Worker(name))
            }
            _ => None,
        }
    }

    /// Returns events that describe the workers and nodes, without offer limits or terminating pods.
    pub fn to_events(&self) -> impl Iterator<Item = Event> {
        let workers = self.workers.iter().flat_map(|(name, worker)| {
            let spec = Event::Cluster(name.clone(), Some(worker.spec().clone()));
            [spec, Event::ExternalUsage(name.clone(), worker.usage().external())]
        });
        workers.chain(self.nodes.to_events())
    }

    pub fn record_acceptance(&mut self, Offer { cluster, shape, trial, .. }: &Offer) {
        self.workers.entry(cluster).offers.record_acceptance(shape, *trial);
    }

    pub fn record_refusal(&mut self, offer: &Offer, refusal: Refusal, at: Instant) {
        let count = self.workers.iter().len();
        self.workers.entry(&offer.cluster).offers.record_refusal(offer, refusal, count, at);
    }

    /// Notes that a workload has finished, which earns a full worker another offer.
    pub fn record_finish(&mut self, workload: &ReservedInfo) {
        if let (Some(cluster), true) = (&workload.footprint.placement.cluster, workload.is_admitted()) {
            self.workers.entry(cluster).offers.record_freed_capacity();
        }
    }

    /// Fires the timers that are due. Returns the shapes that may be offered again, and any change to the nodes.
    pub fn advance(
        &mut self,
        now: Instant,
        is_pending: impl Fn(&Shape) -> bool,
    ) -> (Vec<Shape>, Option<CapacityChange>) {
        let change = self.nodes.mark_overdue(now).then_some(CapacityChange::TerminatingPods);
        (self.workers.renew_offers(now, is_pending), change)
    }

    pub fn next_timer(&self) -> Option<Instant> {
        let renewals = self.workers.iter().filter_map(|(_, worker)| worker.offers.next_renewal());
        renewals.chain(self.nodes.next_overdue()).min()
    }
}
