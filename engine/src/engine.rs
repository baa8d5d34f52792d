//! Takes in events, notes what they touch, and runs the cycles of only those trees.

use std::collections::BTreeSet;
use std::mem::take;

use crate::catalog::{Catalog, put};
use crate::cycle::Cycles;
use crate::event::{Event, Outcome, Report, SlotReport};
use crate::holders::{Footprint, Holder, Holders, Tally};
use crate::layout::{Layout, Member, Queue};
use crate::ledger::Ledger;
use crate::lines::Lines;
use crate::quota::NodeId;
use crate::room::{Clusters, Room};
use crate::slots::Slots;
use crate::spec::{LocalQueueSpec, QueueSpec};
use crate::why::{Inactive, Why};
use crate::workload::{Holding, LocalQueueId, Shape, Waiting, Workload};
use crate::{Instant, Name};

/// The admission engine. Reports and explanations are those of the latest call to [`Engine::decide`].
#[derive(Default)]
pub struct Engine {
    catalog: Catalog,
    slots: Slots,
    layout: Layout,
    lines: Lines,
    holders: Holders,
    clusters: Clusters,
    touched: Touched,
}

/// What has happened since the last decision.
#[derive(Default)]
struct Touched {
    /// Their declarations changed, so the layout is out of date.
    edited: BTreeSet<Member>,
    /// They gave up quota, which may let in what is parked anywhere in their trees.
    freed: BTreeSet<Name>,
    /// Their lines or totals changed.
    queues: BTreeSet<Name>,
    local_queues: BTreeSet<LocalQueueId>,
}

impl Engine {
    /// Takes in a change. Nothing is decided until [`Engine::decide`].
    pub fn apply(&mut self, event: Event) {
        match event {
            Event::Queue(name, spec) => {
                if put(&mut self.catalog.queues, &name, spec) {
                    self.touched.edited.insert(Member::Queue(name));
                }
            }
            Event::Cohort(name, spec) => {
                if put(&mut self.catalog.cohorts, &name, spec) {
                    self.touched.edited.insert(Member::Cohort(name));
                }
            }
            Event::Flavor(name, spec) => {
                if put(&mut self.catalog.flavors, &name, spec) {
                    self.edit_queues(|queue| queue.flavors().any(|flavor| *flavor == name));
                }
            }
            Event::Check(name, spec) => {
                if put(&mut self.catalog.checks, &name, spec) {
                    self.edit_queues(|queue| queue.checks.iter().any(|rule| rule.check == name));
                }
            }
            Event::Namespace(name, labels) => {
                if put(&mut self.catalog.namespaces, &name, labels) {
                    let inside: Vec<_> =
                        self.lines.local_queues().filter(|id| id.namespace == name).cloned().collect();
                    inside.iter().for_each(|local_queue| self.reroute(local_queue));
                }
            }
            Event::LocalQueue(id, spec) => self.set_local_queue(&id, spec),
            Event::Workload(name, Some(Workload::Waiting(waiting))) => self.set_waiting(name, waiting),
            Event::Workload(name, Some(Workload::Holding(holding))) => self.set_holding(name, holding),
            Event::Workload(name, None) => self.end(&name),
            Event::Cluster { name, connected } => self.set_connected(&name, connected),
            Event::Refused { cluster, shape, refusal, at } => {
                self.clusters.refused(&cluster, shape, refusal, at)
            }
            Event::Accepted { cluster, shape } => {
                self.clusters.accepted(&cluster, &shape);
                self.reconsider([shape]);
            }
        }
    }

    /// Gives quota and a place to every workload that can have them now.
    pub fn decide(&mut self, now: Instant) -> Outcome {
        self.rebuild_layout();
        let renewed = self.clusters.renew(now, |shape| self.lines.has_shape(shape));
        self.reconsider(renewed);
        self.unpark_freed_trees();

        let mut outcome = Outcome { queues: take(&mut self.touched.queues), ..Outcome::default() };
        let trees: BTreeSet<_> = outcome.queues.iter().filter_map(|queue| self.tree_to_run(queue)).collect();
        for root in trees {
            self.run_cycles(root, &mut outcome);
        }
        outcome.local_queues = take(&mut self.touched.local_queues);
        for reservation in &outcome.reservations {
            outcome.queues.insert(reservation.queue.clone());
            outcome
                .local_queues
                .extend(self.holders.get(&reservation.workload).map(|each| each.local_queue.clone()));
        }
        outcome.reexplained = self.lines.take_reexplained();
        outcome.wake_at = self.clusters.next_renewal();
        outcome
    }

    /// Why a workload waits, if it does.
    pub fn why(&self, workload: &str) -> Option<&Why> {
        self.lines.why(workload)
    }

    /// Why a ClusterQueue that exists admits nothing, if it does not.
    pub fn inactive(&self, queue: &str) -> Option<&Inactive> {
        self.layout.queues.get(queue)?.inactive.as_ref()
    }

    /// The totals of a ClusterQueue.
    pub fn queue_report(&self, queue: &str) -> Report {
        self.report(
            self.lines.waiting_in(queue),
            self.holders.by_queue.get(queue),
            self.layout.queues.get(queue),
        )
    }

    /// The totals of a LocalQueue.
    pub fn local_queue_report(&self, id: &LocalQueueId) -> Report {
        let queue =
            self.catalog.local_queues.get(id).and_then(|spec| self.layout.queues.get(&spec.cluster_queue));
        self.report(self.lines.waiting_through(id), self.holders.by_local_queue.get(id), queue)
    }

    fn report(&self, pending: usize, tally: Option<&Tally>, queue: Option<&Queue>) -> Report {
        let nothing = Tally::default();
        let tally = tally.unwrap_or(&nothing);
        let slots = queue.into_iter().flat_map(|queue| {
            queue.slots().map(move |(flavor, resource, slot)| SlotReport {
                flavor: flavor.clone(),
                resource: resource.clone(),
                borrows_above: queue
                    .spec
                    .cohort
                    .as_ref()
                    .map(|_| self.layout.quota.account(queue.node, slot).quota.nominal),
                reserved: tally.reserved_usage.get(slot),
                admitted: tally.admitted_usage.get(slot),
            })
        });
        Report { pending, reserving: tally.reserving, admitted: tally.admitted, slots: slots.collect() }
    }
}

/// Changes to declarations.
impl Engine {
    fn edit_queues(&mut self, affected: impl Fn(&QueueSpec) -> bool) {
        self.touched.edited.extend(self.catalog.queues_where(affected).map(Member::Queue));
    }

    fn set_local_queue(&mut self, id: &LocalQueueId, spec: Option<LocalQueueSpec>) {
        let before = self.catalog.route(id);
        if put(&mut self.catalog.local_queues, id, spec) {
            self.touched.queues.extend(before);
            self.reroute(id);
        }
    }

    fn reroute(&mut self, local_queue: &LocalQueueId) {
        self.lines.reroute(local_queue, &self.catalog.route(local_queue));
        self.touch_line(local_queue);
    }

    fn set_connected(&mut self, cluster: &Name, connected: bool) {
        if self.clusters.set_connected(cluster, connected) {
            let fleets = self
                .layout
                .queues
                .values()
                .filter(|queue| queue.fleet.iter().flatten().any(|each| each == cluster));
            self.touched.freed.extend(fleets.map(|queue| queue.name.clone()));
        }
    }

    /// An edit concerns the tree that its object left, and the one that it joined.
    fn rebuild_layout(&mut self) {
        if self.touched.edited.is_empty() {
            return;
        }
        let old = std::mem::replace(&mut self.layout, Layout::build(&self.catalog, &mut self.slots));
        for queue in self.layout.queues.values() {
            if let Some(tally) = self.holders.by_queue.get(&queue.name) {
                self.layout.quota.charge(queue.node, &tally.reserved_usage);
            }
        }
        let edited = take(&mut self.touched.edited);
        for name in old.neighbours(&edited).chain(self.layout.neighbours(&edited)) {
            self.lines.unpark(name);
            self.touched.queues.insert(name.clone());
        }
    }
}

/// Changes to workloads.
impl Engine {
    fn set_waiting(&mut self, name: Name, waiting: Waiting) {
        if !self.lines.contains(&name, &waiting) {
            self.forget(&name);
            self.touch_line(&waiting.shape.local_queue);
            let route = self.catalog.route(&waiting.shape.local_queue);
            self.lines.insert(name, waiting, route);
        }
    }

    fn set_holding(
        &mut self,
        name: Name,
        Holding { queue, local_queue, pod_sets, place, admitted }: Holding,
    ) {
        let footprint = Footprint { usage: self.slots.usage(&pod_sets), place, pod_sets };
        let holder = Holder { queue, local_queue, footprint, admitted };
        match self.holders.get(&name) {
            Some(old) if *old == holder => return,
            // Only its checks have changed, so nothing is freed and nobody needs to be judged again.
            Some(old) if *old == Holder { admitted: old.admitted, ..holder.clone() } => {
                drop(self.holders.remove(&name))
            }
            _ => {
                self.forget(&name);
                self.clusters.occupy(&holder.footprint);
                if let Some(queue) = self.layout.queues.get(&holder.queue) {
                    self.layout.quota.charge(queue.node, &holder.footprint.usage);
                }
            }
        }
        self.touched.queues.insert(holder.queue.clone());
        self.touched.local_queues.insert(holder.local_queue.clone());
        self.holders.insert(name, holder);
    }

    /// Unlike one that goes back in line, a workload that ends has left room behind it.
    fn end(&mut self, name: &str) {
        if let Some(holder) = self.holders.get(name).filter(|holder| holder.admitted) {
            let shapes = self.clusters.freed(&holder.footprint.place);
            self.reconsider(shapes);
        }
        self.forget(name);
    }

    fn forget(&mut self, name: &str) {
        if let Some(shape) = self.lines.remove(name) {
            self.touch_line(&shape.local_queue);
        }
        let Some(Holder { queue, local_queue, footprint, .. }) = self.holders.remove(name) else { return };
        if let Some(queue) = self.layout.queues.get(&queue) {
            self.layout.quota.refund(queue.node, &footprint.usage);
        }
        self.clusters.vacate(&footprint);
        self.touched.freed.insert(queue);
        self.touched.local_queues.insert(local_queue);
    }

    fn touch_line(&mut self, local_queue: &LocalQueueId) {
        self.touched.queues.extend(self.catalog.route(local_queue));
        self.touched.local_queues.insert(local_queue.clone());
    }

    fn reconsider(&mut self, shapes: impl IntoIterator<Item = Shape>) {
        self.touched.queues.extend(shapes.into_iter().filter_map(|shape| self.lines.unpark_shape(&shape)));
    }
}

/// Deciding.
impl Engine {
    fn unpark_freed_trees(&mut self) {
        let freed: BTreeSet<_> = take(&mut self.touched.freed);
        let members = freed.iter().cloned().map(Member::Queue).collect();
        self.layout.neighbours(&members).for_each(|queue| self.lines.unpark(queue));
        self.touched.queues.extend(freed);
    }

    fn tree_to_run(&mut self, name: &Name) -> Option<NodeId> {
        let root = self.layout.queues.get(name).map(|queue| self.layout.quota.root(queue.node));
        if root.is_none() {
            self.lines.park_all(name, &Why::NoClusterQueue);
        }
        root
    }

    fn run_cycles(&mut self, root: NodeId, outcome: &mut Outcome) {
        let Layout { quota, queues, trees, .. } = &mut self.layout;
        let mut active = Vec::new();
        for queue in trees.get(&root).into_iter().flatten().filter_map(|name| queues.get(name)) {
            match &queue.inactive {
                Some(inactive) => self.lines.park_all(&queue.name, &Why::Inactive(inactive.clone())),
                None => active.push(queue),
            }
        }
        let cycles = Cycles {
            queues: active,
            namespaces: &self.catalog.namespaces,
            ledger: Ledger::new(quota, &mut self.clusters),
            lines: &mut self.lines,
            holders: &mut self.holders,
            reservations: &mut outcome.reservations,
        };
        cycles.run();
    }
}
