//! This cluster's nodes, and seats on them for workloads that have their quota already.

use std::sync::Arc;

use super::Engine;
use crate::ledger::Ledger;
use crate::room::{Demand, Needs, Place, Repair};
use crate::topology::{NodeSpec, Seating, TerminatingPods};
use crate::why::Why;
use crate::workload::Shape;
use crate::{Amount, Instant, Name};

impl Engine {
    /// Whether a workload that has these flavors from a queue gets its nodes only once a check has passed.
    pub fn awaits_nodes(&self, queue: &str, flavor: &str) -> bool {
        let mut flavors = self.layout.queues.get(queue).into_iter().flat_map(|queue| queue.flavors());
        flavors.any(|it| *it.name == *flavor && it.levels.is_some() && it.awaits_nodes)
    }

    /// All the seats of a workload that holds quota, and has waited for nodes to be made for some of its pod
    /// sets. The new ones count once it is described as having them.
    pub fn seat(&mut self, workload: &str, shape: &Shape) -> Result<Place, Why> {
        let holder = self.holders.get(workload).ok_or(Why::NoClusterQueue)?;
        let queue = self.layout.queues.get(&holder.queue).ok_or(Why::NoClusterQueue)?;
        let (had, mut unseated) = (&holder.footprint.place.seatings, holder.footprint.pod_sets.clone());
        unseated.retain(|given| had.iter().all(|seating| seating.pod_set != given.name));
        let held: Vec<_> = self.held_room().collect();
        let found = Ledger::new(&mut self.layout.quota, &mut self.room).with_set_asides(&held, |ledger| {
            ledger.room().racks.find_late(Demand::new(queue, shape, &unseated))
        })?;
        let with_pod_set =
            |it: &Seating| Some((it.clone(), shape.pod_sets.iter().find(|set| set.name == it.pod_set)?));
        Ok(Place::on_nodes(had.iter().chain(&found.seatings).filter_map(with_pod_set)))
    }

    /// Other seats for those of a workload that are on nodes which can no longer take its pods, if any are.
    pub fn repair(&mut self, workload: &str, shape: &Shape, needs: Needs) -> Option<Repair> {
        let place = &self.holders.get(workload)?.footprint.place;
        // Nearly always there is nothing to repair, and the holds need not be counted.
        self.room.racks.repair(place, &shape.pod_sets, needs)?;
        let held: Vec<_> = self.held_room().collect();
        Ledger::new(&mut self.layout.quota, &mut self.room)
            .with_set_asides(&held, |ledger| ledger.room().racks.repair(place, &shape.pod_sets, needs))
    }

    pub(super) fn set_node(&mut self, name: &Name, node: Option<Arc<NodeSpec>>) {
        if self.room.racks.describe(name, node) {
            self.touched.nodes = true;
            self.bookings.doubt();
        }
    }

    pub(super) fn set_node_use(&mut self, name: &Name, used: Vec<(Name, Amount)>) {
        let frees = self.room.racks.set_others(name, used);
        if self.room.racks.uses(name) {
            self.touched.nodes |= frees;
            self.bookings.doubt();
        }
    }

    pub(super) fn set_terminating(&mut self, node: &Name, pods: Option<TerminatingPods>) {
        self.later.overdue_at.remove(node);
        self.later.overdue_at.extend(pods.as_ref().map(|pods| (node.clone(), pods.overdue_at)));
        self.room.racks.set_terminating(node, pods.map(|pods| pods.used));
        self.touch_node(node);
    }

    pub(super) fn mark_overdue_pods(&mut self, now: Instant) {
        let overdue: Vec<_> = self.later.overdue_at.extract_if(.., |_, at| *at <= now).collect();
        for (node, _) in overdue {
            self.room.racks.mark_overdue(&node);
            self.touch_node(&node);
        }
    }

    /// Holds are touched too, because a hold may wait for nothing but the node's terminating pods.
    fn touch_node(&mut self, node: &str) {
        if self.room.racks.uses(node) {
            self.touched.nodes = true;
            self.bookings.doubt();
            let held = self.holds.values().filter_map(|hold| hold.reservation.as_ref());
            let on_nodes = held.filter(|held| !held.place.seatings.is_empty());
            self.touched.queues.extend(on_nodes.map(|held| held.queue.clone()));
        }
    }

    /// Has whatever waits for nodes judged again, if they have changed.
    pub(super) fn touch_racks(&mut self) {
        if std::mem::take(&mut self.touched.nodes) {
            let waiting = self.layout.queues.values().filter(|it| it.uses_nodes && self.could_use_room(it));
            let names: Vec<_> = waiting.map(|queue| queue.name.clone()).collect();
            self.touched.freed.extend(names);
        }
    }
}
