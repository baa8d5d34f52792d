//! Applies events to the engine's state, and notes what each event makes dirty.

use std::sync::Arc;

use super::Engine;
use crate::QueueOrCohort::{Cohort, Queue};
use crate::capacity::CapacityChange;
use crate::config::{counterpart_of, put};
use crate::workloads::{Footprint, Member, Part, Partition, ReservedInfo};
use crate::{
    Amount, Event, Instant, LocalQueueId, Name, Offer, PendingWorkload, QueueSpec, Refusal, ReservationState,
    ReservedWorkload, Shape, Submission, WhenSpent, Workload,
};

impl Engine {
    /// Applies a change. Nothing is decided until [`Engine::decide`].
    pub fn apply(&mut self, event: Event) {
        let specs = &mut self.config.specs;
        match event {
            Event::Queue(name, spec) => {
                let [old, new] = [specs.queues.get(&name), spec.as_ref()]
                    .map(|it| it.map(|spec| (&spec.rules, spec.opportunistic)));
                if old != new {
                    self.note_rules_edited(&name);
                }
                let specs = &mut self.config.specs;
                self.dirty.edited.extend(put(&mut specs.queues, &name, spec).then_some(Queue(name)))
            }
            Event::Cohort(name, spec) => {
                self.dirty.edited.extend(put(&mut specs.cohorts, &name, spec).then_some(Cohort(name)))
            }
            Event::Flavor(name, spec) => {
                if put(&mut specs.flavors, &name, spec) {
                    self.edit_queues(|queue| queue.flavors().any(|flavor| *flavor == name));
                }
            }
            Event::Topology(name, levels) => {
                if put(&mut specs.topologies, &name, levels) {
                    self.edit_queues(|_| true);
                }
            }
            Event::Check(name, spec) => {
                if put(&mut specs.checks, &name, spec) {
                    self.edit_queues(|queue| queue.checks.iter().any(|rule| rule.check == name));
                }
            }
            Event::Namespace(name, labels) => {
                if put(&mut specs.namespaces, &name, labels) {
                    let inside = self.workloads.pending.local_queues().filter(|id| id.namespace == name);
                    Vec::from_iter(inside.cloned()).iter().for_each(|id| self.reroute(id));
                }
            }
            Event::LocalQueue(id, spec) => {
                let old_route = specs.route(&id);
                if put(&mut specs.local_queues, &id, spec) {
                    self.dirty.are_rules_stale |= !specs.advance_reservations.is_empty();
                    self.dirty.queues.extend(old_route);
                    self.reroute(&id);
                }
            }
            Event::DefaultClasses(classes) => {
                self.dirty.are_rules_stale |=
                    std::mem::replace(&mut specs.default_classes, classes) != specs.default_classes;
            }
            Event::AdvanceReservation(name, spec) => {
                self.dirty.are_rules_stale |= put(&mut specs.advance_reservations, &name, spec);
            }
            Event::Budget(name, spec) => {
                if spec.as_ref().is_some_and(|spec| spec.when_spent == WhenSpent::Opportunistic) {
                    self.add_counterparts();
                }
                self.dirty.are_rules_stale |= self.workloads.rules.budgets.put(name, spec);
            }
            Event::BudgetSpent(name, spending) => {
                self.workloads.rules.budgets.restore(&name, spending);
                self.dirty.are_rules_stale = true;
            }
            Event::PastUsage(workload, until) => {
                let workload = self.describe(Name::default(), *workload, Part::Whole);
                self.workloads.rules.budgets.add_past_usage(workload, until);
            }
            Event::Ended(name, outcome) => {
                self.dirty.unjudged.extend(self.workloads.rules.dependencies.record_end(&name, outcome));
            }
            Event::RecentUserUsage(user, sample) => {
                self.dirty.users.insert(user.clone());
                self.workloads.user_averages.restore(user, sample);
            }
            Event::Workload(name, workload) => self.set_workload(name, workload),
            Event::Preempted { victim, preemptor } => self.deferred.restore(victim, preemptor),
            Event::RecentUsage(id, sample) => {
                self.note_local_queue(&id);
                self.workloads.averages.restore(id, sample);
            }
            Event::Refused { offer, refusal, at } => self.record_refusal(offer, refusal, at),
            Event::Accepted(offer) => {
                self.accounts.capacity.record_acceptance(&offer);
                self.requeue_shape(&offer.shape);
            }
            // The other events describe nodes and workers.
            _ => self.accounts.capacity.apply(event).into_iter().for_each(|it| self.note_capacity_change(it)),
        }
    }

    fn edit_queues(&mut self, is_affected: impl Fn(&QueueSpec) -> bool) {
        let affected = self.config.specs.queues.iter().filter(|(_, spec)| is_affected(spec));
        self.dirty.edited.extend(affected.map(|(name, _)| Queue(name.clone())));
    }

    fn note_rules_edited(&mut self, queue: &Name) {
        for queue in [counterpart_of(queue), queue.clone()] {
            self.workloads.pending.set_aging(&queue, None);
            self.dirty.unjudged_queues.extend((self.workloads.pending.count_in(&queue) > 0).then_some(queue));
        }
    }

    fn add_counterparts(&mut self) {
        if !std::mem::replace(&mut self.config.specs.has_counterparts, true) {
            self.edit_queues(|_| true);
        }
    }

    fn reroute(&mut self, id: &LocalQueueId) {
        let route = self.config.specs.route(id);
        self.workloads.pending.reroute(id, &route);
        self.dirty.unjudged.extend(self.workloads.pending.in_order_in_local_queue(id).cloned());
        self.dirty
            .queues
            .extend(route.iter().filter(|_| self.config.specs.has_counterparts).map(|it| counterpart_of(it)));
        self.note_local_queue(id);
    }

    fn note_local_queue(&mut self, id: &LocalQueueId) {
        self.dirty.queues.extend(self.config.specs.route(id));
        self.dirty.local_queues.insert(id.clone());
    }

    pub(super) fn requeue_shape(&mut self, shape: &Shape) {
        self.dirty.queues.extend(self.workloads.pending.requeue_shape(shape));
        self.backfill.invalidate();
    }

    pub(super) fn note_capacity_change(&mut self, change: CapacityChange) {
        self.backfill.invalidate();
        match change {
            CapacityChange::Worker(name) => _ = self.dirty.workers.insert(name),
            CapacityChange::Nodes { is_freed } => self.dirty.are_nodes_freed |= is_freed,
            CapacityChange::TerminatingPods => {
                self.dirty.are_nodes_freed = true;
                // A deferred admission may wait for nothing but those pods.
                let deferred = self.deferred.reservations();
                let on_nodes = deferred.filter(|planned| !planned.placement.topology_assignments.is_empty());
                self.dirty.queues.extend(on_nodes.map(|planned| planned.queue.clone()));
            }
        }
    }

    /// Records a worker's refusal. A preemptor that is refused loses its deferred admission.
    fn record_refusal(&mut self, offer: Offer, refusal: Refusal, at: Instant) {
        self.accounts.capacity.record_refusal(&offer, refusal, at);
        self.backfill.invalidate();
        if self.deferred.by_workload.shift_remove(&offer.workload).is_some() {
            self.workloads.rules.drop_provisional(&offer.workload, &self.config);
            self.dirty.freed.extend(self.workloads.pending.queue_of(&offer.workload).cloned());
            self.dirty.workers.insert(offer.cluster);
            self.workloads.pending.note_reason_changed(&offer.workload);
        }
    }

    fn set_workload(&mut self, name: Name, workload: Option<Workload>) {
        match workload {
            Some(Workload::Slice(slice)) => return self.set_slice(&name, Some(*slice)),
            Some(Workload::Pending(pending)) => self.set_pending(name.clone(), pending),
            Some(Workload::Reserved(reserved)) => self.set_reserved(name.clone(), reserved, Part::Whole),
            None => self.forget_workload(&name),
        }
        self.set_slice(&name, None);
    }

    pub(super) fn set_pending(&mut self, name: Name, pending: PendingWorkload) {
        if self.workloads.pending.contains(&name, &pending) {
            return;
        }
        let PendingWorkload { shape, queued_at, time_limit, submission } = pending;
        let route = self.config.specs.route(&shape.local_queue);
        // An evicted workload that requeues resets no preemption rounds, or each eviction would allow the next.
        if self.workloads.reserved.get(&name).is_none() {
            self.dirty.note_rounds_to_reset(route.as_ref().ok(), &self.workloads);
        }
        if self.backfill_reservation_of(&name).is_some() {
            self.backfill.invalidate();
        }
        self.remove_workload(&name);
        self.note_local_queue(&shape.local_queue);
        submission.dependencies.iter().for_each(|it| self.workloads.rules.dependencies.insert(&name, it));
        let has_rules = |queue: &Name| {
            self.config.specs.queues.get(queue).is_some_and(|it| it.rules != Default::default())
        };
        if route.as_ref().is_ok_and(has_rules)
            || !self.workloads.rules.budgets.is_empty()
            || shape.terms.reservation.is_some()
        {
            self.dirty.unjudged.push(name.clone());
        }
        let submission = (submission != Submission::default()).then(|| submission.into());
        let member = Member { time_limit, has_own_limit: time_limit.is_some(), submission };
        self.workloads.pending.insert(name, shape, (queued_at, member), (route, Partition::Shared));
    }

    fn describe(&mut self, name: Name, reserved: ReservedWorkload, part: Part) -> ReservedInfo {
        let ReservedWorkload { mut queue, local_queue, pod_sets, placement, state, terms } = reserved;
        if terms.is_opportunistic {
            self.add_counterparts();
            queue = counterpart_of(&queue);
        }
        let footprint =
            Arc::new(Footprint { usage: self.config.interner.intern_usage(&pod_sets), placement, pod_sets });
        ReservedInfo { name, queue, local_queue, footprint, state, terms, is_tentative: false, part }
    }

    pub(super) fn set_reserved(&mut self, name: Name, reserved: ReservedWorkload, part: Part) {
        let new = self.describe(name, reserved, part);
        let old = self.workloads.reserved.get(&new.name).cloned();
        match old.as_deref() {
            Some(old) if *old == new => return,
            Some(old)
                if (&old.queue, &old.footprint, &old.terms) == (&new.queue, &new.footprint, &new.terms) =>
            {
                self.change_state(old, new.state)
            }
            _ => {
                self.remove_workload(&new.name);
                self.count(&new, 1);
            }
        }
        self.workloads.rules.count(&new, 1, &self.config);
        if new.state.lost_since.is_some() && old.as_ref().is_some_and(|old| old.state.lost_since.is_none()) {
            self.workloads.rules.budgets.refund(new.clone());
            self.workloads.rules.note_left(&new, &self.config);
        }
        if let Some(old) = old.filter(|old| new.is_admitted() && !old.is_admitted()) {
            let entered = if old.part == Part::Growth { &old.footprint } else { &new.footprint };
            self.workloads.averages.record_admission(&new.local_queue, &entered.usage, &self.config);
            new.user().inspect(|user| {
                self.workloads.user_averages.record_admission(user, &entered.usage, &self.config)
            });
        }
        self.dirty.note_user_usage(new.user(), &self.config);
        self.dirty.queues.insert(new.queue.clone());
        self.dirty.local_queues.insert(new.local_queue.clone());
        self.workloads.reserved.insert(Arc::new(new));
    }

    /// Handles a change that frees nothing. Workloads are requeued only if this workload may have become a victim, or
    /// ends at another time.
    fn change_state(&mut self, old: &ReservedInfo, new: ReservationState) {
        self.workloads.reserved.remove(&old.name);
        self.workloads.rules.count(old, -1, &self.config);
        self.dirty.local_queues.insert(old.local_queue.clone());
        // If a victim is not evicted after all, reset the preemption rounds, so that its preemptor can choose again.
        if old.state.priority != new.priority || old.state.evicted && !new.evicted {
            self.dirty.note_rounds_to_reset(Some(&old.queue), &self.workloads);
        }
        let relevant =
            |state: ReservationState| (state.priority, state.evicted, state.overdue, state.time_limit);
        self.dirty.freed.extend((relevant(old.state) != relevant(new)).then(|| old.queue.clone()));
    }

    /// Forgets a workload that has finished, is deleted, or has left the queue.
    pub(super) fn forget_workload(&mut self, name: &str) {
        let reserved = self.workloads.reserved.get(name);
        let queue = reserved.map(|workload| &workload.queue).or(self.workloads.pending.queue_of(name));
        self.dirty.note_rounds_to_reset(queue, &self.workloads);
        reserved.into_iter().for_each(|workload| self.accounts.capacity.record_finish(workload));
        self.remove_workload(name);
    }

    fn remove_pending(&mut self, name: &str) {
        let Self { config, workloads, dirty, .. } = self;
        workloads.rules.dependencies.remove(name);
        workloads.rules.drop_provisional(name, config);
        // An ineligible workload may have been left waiting because this one was ahead of it.
        if workloads.pending.any_waits_for_account()
            && !workloads.pending.partition_of(name).is_some_and(Partition::is_ineligible)
            && let Some((head, queue)) = workloads
                .pending
                .get(name)
                .zip(workloads.pending.queue_of(name).and_then(|it| config.queue(it)))
        {
            workloads.rules.note_freed(head.payer(queue), config);
        }
        dirty
            .queues
            .extend(workloads.pending.queue_of(name).filter(|_| config.specs.has_counterparts).cloned());
        if let Some(shape) = workloads.pending.remove(name) {
            self.note_local_queue(&shape.local_queue);
        }
    }

    fn remove_workload(&mut self, name: &str) {
        self.remove_pending(name);
        // Other workloads may have been rejected because of this workload's deferred admission, so requeue them.
        self.dirty.freed.extend(self.deferred_admission(name).map(|reservation| reservation.queue.clone()));
        let Some(workload) = self.workloads.reserved.remove(name) else { return };
        self.count(&workload, -1);
        self.workloads.rules.count(&workload, -1, &self.config);
        self.workloads.rules.note_left(&workload, &self.config);
        self.dirty.note_user_usage(workload.user(), &self.config);
        if self.workloads.reserved.is_opportunistic(&workload) {
            self.note_opportunistic_exit(&workload);
        } else {
            self.dirty.vacated_workers.extend(workload.footprint.placement.cluster.clone());
        }
        self.dirty.freed.insert(workload.queue.clone());
        self.dirty.local_queues.insert(workload.local_queue.clone());
    }

    /// Notes that an opportunistic workload has left. That matters only to other opportunistic workloads, to gated
    /// workloads and to deferred admissions, unless the workload was unreachable and so could not be displaced.
    fn note_opportunistic_exit(&mut self, workload: &ReservedInfo) {
        self.dirty.freed.extend(self.workloads.reserved.opportunistic().queues().cloned());
        self.dirty.freed.extend(self.workloads.pending.queues_with_gated().cloned());
        self.dirty.queues.extend(self.deferred.reservations().map(|reservation| reservation.queue.clone()));
        if !self.accounts.capacity.is_reachable(&workload.footprint.placement) {
            self.dirty.edited.insert(Queue(workload.queue.clone()));
        }
    }

    pub(super) fn count(&mut self, workload: &ReservedInfo, sign: Amount) {
        let queue = self.config.queue(&workload.queue).map(|queue| queue.vertex);
        self.accounts.count(queue, &workload.footprint, sign);
    }
}
