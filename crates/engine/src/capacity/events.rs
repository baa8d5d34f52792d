//! Applies events and timers to physical capacity, and reports what each has changed.

use super::Capacity;
use crate::config::Hierarchy;
use crate::workloads::ReservedInfo;
use crate::{Event, Instant, Name, Offer, Refusal, Shape};

/// A change in physical capacity that may alter decisions.
pub enum CapacityChange {
    Worker(Name),
    Nodes { is_freed: bool },
    TerminatingPods,
}

impl Capacity {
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
