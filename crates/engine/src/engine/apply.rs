//! Taking in events.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Engine;
use crate::Name;
use crate::catalog::put;
use crate::event::{Event, Offer};
use crate::holders::{Footprint, Holder};
use crate::holds::Hold;
use crate::layout::Member;
use crate::ledger::Ledger;
use crate::room::Room;
use crate::slots::Usage;
use crate::spec::{LocalQueueSpec, QueueSpec};
use crate::workload::{Holding, LocalQueueId, Shape, Tenure, Waiting, Workload};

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
            Event::Topology(name, levels) => {
                if put(&mut self.catalog.topologies, &name, levels) {
                    self.edit_queues(|_| true);
                }
            }
            Event::Node(name, node) => self.set_node(&name, node),
            Event::NodeUse(name, used) => self.set_node_use(&name, used),
            Event::Terminating(name, pods) => self.set_terminating(&name, pods),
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
            Event::Preempted { victim, preemptor } => self.restore_hold(victim, preemptor),
            Event::RecentUsage(id, sample) => {
                self.touch_line(&id);
                self.recent.restore(id, sample);
            }
            Event::Cluster(name, spec) => {
                if self.room.clusters.describe(&name, spec.unwrap_or_default()) {
                    self.hear_of_worker(name);
                }
            }
            Event::Others(name, others) => {
                if self.room.clusters.set_others(&name, others) {
                    self.hear_of_worker(name);
                }
            }
            Event::Refused { offer, refusal, at } => self.hear_refusal(offer, refusal, at),
            Event::Accepted(Offer { cluster, shape, trial, .. }) => {
                self.room.clusters.rations(&cluster).accepted(&shape, trial);
                self.reconsider([shape]);
            }
        }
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
}

/// Changes to workloads.
impl Engine {
    fn set_waiting(&mut self, name: Name, waiting: Waiting) {
        if self.lines.contains(&name, &waiting) {
            return;
        }
        let Waiting { shape, since, time_limit } = waiting;
        let route = self.catalog.route(&shape.local_queue);
        // One that is back from an eviction is no arrival, or each eviction would license the next.
        if self.holders.get(&name).is_none() {
            self.stir(route.as_ref().ok());
        }
        if self.booking_of(&name).is_some() {
            self.bookings.doubt();
        }
        self.forget(&name);
        self.touch_line(&shape.local_queue);
        self.lines.insert(name, shape, (since, time_limit), route);
    }

    fn set_holding(
        &mut self,
        workload: Name,
        Holding { queue, local_queue, pod_sets, place, tenure }: Holding,
    ) {
        let footprint = Arc::new(Footprint { usage: self.slots.usage(&pod_sets), place, pod_sets });
        let new = Holder { workload, queue, local_queue, footprint, tenure, promised: false };
        let old = self.holders.get(&new.workload).cloned();
        match old.as_deref() {
            Some(old) if *old == new => return,
            Some(old) if (&old.queue, &old.footprint) == (&new.queue, &new.footprint) => {
                self.change_tenure(old, &new)
            }
            _ => {
                self.forget(&new.workload);
                self.room.occupy(&new.footprint);
                if let Some(queue) = self.layout.queues.get(&new.queue) {
                    self.layout.quota.charge(queue.node, &new.footprint.usage);
                }
            }
        }
        if new.is_admitted() && old.is_some_and(|old| !old.is_admitted()) {
            self.recent.admitted(&new.local_queue, &new.footprint.usage, &self.slots);
        }
        self.touched.queues.insert(new.queue.clone());
        self.touched.local_queues.insert(new.local_queue.clone());
        self.holders.insert(Arc::new(new));
    }

    /// Nothing is freed, so the parked are judged again only if it may have become a victim, or ends at
    /// another time.
    fn change_tenure(&mut self, old: &Holder, new: &Holder) {
        self.holders.remove(&old.workload);
        self.touched.local_queues.insert(old.local_queue.clone());
        // A victim that is spared after all must not have cost its preemptor a round.
        if old.tenure.priority != new.tenure.priority || old.tenure.leaving && !new.tenure.leaving {
            self.stir(Some(&new.queue));
        }
        let exposure =
            |Tenure { priority, leaving, overdue, time_limit, .. }| (priority, leaving, overdue, time_limit);
        if exposure(old.tenure) != exposure(new.tenure) {
            self.touched.freed.insert(new.queue.clone());
        }
    }

    /// Unlike one that goes back in line, a workload that ends has left room behind it.
    fn end(&mut self, name: &str) {
        let holder = self.holders.get(name).cloned();
        let queue = holder.as_ref().map(|holder| &holder.queue).or(self.lines.queue_of(name)).cloned();
        self.stir(queue.as_ref());
        if let Some(cluster) =
            holder.filter(|it| it.is_admitted()).and_then(|it| it.footprint.place.cluster.clone())
        {
            self.room.clusters.rations(&cluster).freed();
        }
        self.forget(name);
    }

    fn forget(&mut self, name: &str) {
        if let Some(shape) = self.lines.remove(name) {
            self.touch_line(&shape.local_queue);
        }
        // Others were judged against what was held for it as it was.
        let held = self.holds.get(name).and_then(|hold| hold.reservation.as_ref());
        self.touched.freed.extend(held.map(|reservation| reservation.queue.clone()));
        let Some(holder) = self.holders.remove(name) else { return };
        if let Some(queue) = self.layout.queues.get(&holder.queue) {
            self.layout.quota.refund(queue.node, &holder.footprint.usage);
        }
        self.room.vacate(&holder.footprint);
        if self.holders.crowds.has(&holder) {
            self.hear_guest_left(&holder);
        } else {
            self.touched.vacated.extend(holder.footprint.place.cluster.clone());
        }
        self.touched.freed.insert(holder.queue.clone());
        self.touched.local_queues.insert(holder.local_queue.clone());
    }

    fn restore_hold(&mut self, victim: Name, preemptor: Name) {
        let hold = self.holds.entry(preemptor).or_default();
        if hold.reservation.is_some() {
            return;
        }
        hold.has_preempted = true;
        // The order of victims decides who is spared, and must not be that of the events.
        if let Err(place) = hold.victims.binary_search(&victim) {
            hold.victims.insert(place, victim);
        }
    }

    fn stir(&mut self, queue: Option<&Name>) {
        if !self.rounds.is_empty() {
            self.touched.stirred.extend(queue.cloned());
        }
    }

    fn touch_line(&mut self, local_queue: &LocalQueueId) {
        self.touched.queues.extend(self.catalog.route(local_queue));
        self.touched.local_queues.insert(local_queue.clone());
    }

    pub(super) fn reconsider(&mut self, shapes: impl IntoIterator<Item = Shape>) {
        for shape in shapes {
            self.touched.queues.extend(self.lines.unpark_shape(&shape));
            self.bookings.doubt();
        }
    }
}

impl Engine {
    /// Whether a workload holds more than all the others leave for it, of quota or of room. Flavors and resources
    /// that its queue does not list have no quota to be judged by.
    pub fn overshoots(&mut self, workload: &str) -> bool {
        let Some(holder) = self.holders.get(workload) else { return false };
        let Some(queue) = self.layout.queues.get(&holder.queue) else { return false };
        let (node, mut listed) =
            (queue.node, Footprint { usage: Usage::default(), ..Footprint::clone(&holder.footprint) });
        for (slot, amount) in
            holder.footprint.usage.iter().filter(|(slot, _)| queue.slots().any(|it| it.2 == *slot))
        {
            listed.usage.add(slot, amount);
        }
        Ledger::new(&mut self.layout.quota, &mut self.room).trying(|ledger| {
            ledger.lift(node, &holder.footprint);
            !ledger.after_termination(true, |ledger| ledger.is_free(node, &listed))
        })
    }

    /// Whether a workload could hold this in place of what it holds, both now and when each preemptor has replaced
    /// its victims.
    pub fn could_hold(&mut self, workload: &str, Holding { pod_sets, place, .. }: Holding) -> bool {
        let node = |queue: &Name| Some(self.layout.queues.get(queue)?.node);
        let in_use =
            |name: &str| self.holders.get(name).and_then(|it| Some((node(&it.queue)?, &it.footprint)));
        let mut footprint = |pod_sets: Vec<_>, place| {
            Arc::new(Footprint { usage: self.slots.usage(&pod_sets), place, pod_sets })
        };
        let Some((queue, own)) = in_use(workload) else { return false };
        let larger = footprint(pod_sets, place);
        let victims = BTreeSet::from_iter(self.holds.values().flat_map(Hold::awaited));
        let leaving =
            Vec::from_iter(victims.iter().filter(|it| ****it != *workload).filter_map(|it| in_use(it)));
        let held = self.holds.values().filter_map(|hold| hold.reservation.as_ref());
        let arriving = Vec::from_iter(
            held.filter_map(|it| Some((node(&it.queue)?, footprint(it.pod_sets.clone(), it.place.clone())))),
        );
        let fits = |ledger: &mut Ledger| ledger.after_termination(true, |it| it.is_free(queue, &larger));
        Ledger::new(&mut self.layout.quota, &mut self.room).trying(|ledger| {
            ledger.lift(queue, own);
            let fits_now = fits(ledger);
            leaving.iter().for_each(|(node, footprint)| ledger.lift(*node, footprint));
            arriving.iter().for_each(|(node, footprint)| ledger.take(*node, footprint));
            fits_now && fits(ledger)
        })
    }
}
