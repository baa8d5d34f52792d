//! Quota and room together, with a log by which claims are undone.

use crate::holders::Footprint;
use crate::layout::Queue;
use crate::quota::{Forest, NodeId};
use crate::room::{Demand, Place, Room};
use crate::slots::Usage;
use crate::workload::Shape;

pub struct Ledger<'a> {
    quota: &'a mut Forest,
    room: &'a mut dyn Room,
    claims: Vec<(NodeId, Footprint)>,
}

impl<'a> Ledger<'a> {
    pub fn new(quota: &'a mut Forest, room: &'a mut dyn Room) -> Self {
        Self { quota, room, claims: Vec::new() }
    }

    pub fn quota(&self) -> &Forest {
        self.quota
    }

    pub fn room(&self) -> &dyn Room {
        self.room
    }

    /// Where a workload can run now with this usage, if it can.
    pub fn fit(&self, demand: Demand, usage: &Usage) -> Option<Place> {
        self.quota.fits(demand.queue.node, usage).then(|| self.room.find(demand).ok())?
    }

    /// Takes a footprint for good.
    pub fn grant(&mut self, queue: &Queue, shape: &Shape, footprint: &Footprint) {
        self.take(queue.node, footprint);
        self.room.granted(shape, &footprint.place);
    }

    /// Takes a footprint until `end_claims`.
    pub fn claim(&mut self, queue: &Queue, footprint: Footprint) {
        self.take(queue.node, &footprint);
        self.claims.push((queue.node, footprint));
    }

    pub fn end_claims(&mut self) {
        while let Some((node, footprint)) = self.claims.pop() {
            self.quota.refund(node, &footprint.usage);
            self.room.vacate(&footprint);
        }
    }

    fn take(&mut self, node: NodeId, footprint: &Footprint) {
        self.quota.charge(node, &footprint.usage);
        self.room.occupy(footprint);
    }
}
