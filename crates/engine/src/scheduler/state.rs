//! What every step of a scheduling pass reads, and what the steps may change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::history::CycleHistory;
use crate::advance::AdvancePlan;
use crate::capacity::{Capacity, Reachable};
use crate::config::{Config, GroupId, Queue};
use crate::ledger::Ledger;
use crate::quota::VertexId;
use crate::set_aside::{SetAside, WorkloadTraits};
use crate::workloads::{Head, OpportunisticUsage, Partition, ReservedInfo, Workloads};
use crate::{Instant, Name, Outcome, PendingReason, Placement, PodSetAssignment, Shape};

/// What stays fixed during a pass. A pass covers either the regular or the opportunistic queues of a scheduling group.
pub struct PassContext<'a> {
    pub config: &'a Config,
    pub group: GroupId,
    pub is_opportunistic: bool,
    pub reachable: Reachable,
    pub now: Instant,
    /// The workers that get no trial offers. A trial offer ignores set-asides, so an opportunistic workload would take
    /// the capacity that a regular workload waits for, and be displaced in its turn, for ever.
    pub closed_to_trials: BTreeSet<Name>,
    /// Sorted by name, which is also the order of their vertices.
    pub queues: Vec<&'a Queue>,
    /// The queues that admit workloads, and whose workloads can be preempted.
    pub active_queues: Vec<&'a Queue>,
}

impl<'a> PassContext<'a> {
    pub fn new(
        config: &'a Config,
        group: GroupId,
        is_opportunistic: bool,
        capacity: &Capacity,
        now: Instant,
    ) -> Self {
        let in_group = config.hierarchy.queues_in(group);
        let queues: Vec<_> = in_group.filter(|queue| queue.spec.opportunistic == is_opportunistic).collect();
        let active_queues = queues.iter().copied().filter(|queue| queue.is_active()).collect();
        let (reachable, closed_to_trials) = (capacity.reachable(), BTreeSet::new());
        Self { config, group, is_opportunistic, reachable, now, closed_to_trials, queues, active_queues }
    }

    /// Returns a queue, if it belongs to this pass.
    pub fn queue(&self, name: &str) -> Option<&'a Queue> {
        Some(self.queues[self.queues.binary_search_by_key(&name, |queue| &queue.name).ok()?])
    }

    pub fn active_queue_at(&self, vertex: VertexId) -> Option<&'a Queue> {
        Some(self.active_queues[self.active_queues.binary_search_by_key(&vertex, |it| it.vertex).ok()?])
    }

    pub fn is_closed(&self, placement: &Placement) -> bool {
        placement.trial && placement.cluster.as_ref().is_some_and(|name| self.closed_to_trials.contains(name))
    }

    pub fn has_fair_sharing(&self) -> bool {
        self.config.settings.fair_sharing.is_some()
    }

    pub fn why_refused(&self, queue: &Queue, head: &Head) -> Option<PendingReason> {
        queue.why_refused(&head.shape, &self.config.specs)
    }
}

pub struct PassState<'a> {
    pub context: &'a PassContext<'a>,
    pub ledger: Ledger<'a>,
    pub workloads: &'a mut Workloads,
    pub timers: &'a mut Timers,
    pub outcome: &'a mut Outcome,
    /// The opportunistic usage that the ledger leaves out during the cycles. It still applies to a workload with a
    /// closed preemption gate, which cannot evict anyone.
    pub(super) opportunistic_usage: Vec<SetAside>,
    /// The queues to which a tentatively admitted workload has returned.
    pub returned_to: Vec<VertexId>,
    /// `None` if no advance reservation concerns the pass.
    pub advance: Option<Arc<AdvancePlan>>,
}

impl<'a> PassState<'a> {
    pub fn new(
        context: &'a PassContext<'a>,
        ledger: Ledger<'a>,
        workloads: &'a mut Workloads,
        timers: &'a mut Timers,
        outcome: &'a mut Outcome,
    ) -> Self {
        let (opportunistic_usage, returned_to) = Default::default();
        Self { context, ledger, workloads, timers, outcome, opportunistic_usage, returned_to, advance: None }
    }

    /// Runs a step, and then undoes what the step logged in the ledger.
    pub fn with_rollback<T>(&mut self, step: impl FnOnce(&mut Self) -> T) -> T {
        let start = self.ledger.mark();
        let result = step(self);
        self.ledger.rewind(start);
        result
    }

    /// Runs a step as if the terminating pods had stopped.
    pub fn after_termination<T>(&mut self, step: impl FnOnce(&mut Self) -> T) -> T {
        self.with_rollback(|state| {
            state.ledger.assume_terminated(true);
            step(state)
        })
    }

    /// Runs a step while counting the opportunistic usage that a workload of this shape cannot displace.
    pub(super) fn with_set_asides_for<T>(&mut self, shape: &Shape, step: impl FnOnce(&mut Self) -> T) -> T {
        let (is_opportunistic, is_preemption_gated) = (self.context.is_opportunistic, shape.preemption_gated);
        let traits = WorkloadTraits { is_opportunistic, is_preemption_gated, ends_by: None };
        self.with_rollback(|state| {
            state.ledger.set_aside(state.opportunistic_usage.iter().filter(|usage| usage.applies_to(traits)));
            step(state)
        })
    }

    pub(super) fn displaceable(&self) -> Vec<OpportunisticUsage<'a>> {
        let (context, sums) = (self.context, self.workloads.reserved.opportunistic());
        sums.displaceable(context.group, context.is_opportunistic, context.config, self.ledger.capacity())
    }

    /// Applies `waitForPodsReady.blockAdmission`.
    pub(super) fn is_admission_blocked(&self) -> bool {
        self.context.config.settings.block_admission && self.workloads.reserved.any_starting()
    }

    pub(super) fn add_reserved(&mut self, workload: Arc<ReservedInfo>) {
        self.workloads.reserved.insert(workload.clone());
        self.update_recent_usage(&workload);
    }

    pub(super) fn remove_reserved(&mut self, workload: &ReservedInfo) {
        self.workloads.reserved.remove(&workload.name);
        self.update_recent_usage(workload);
    }

    fn update_recent_usage(&mut self, workload: &ReservedInfo) {
        self.workloads.update_afs_usage(&workload.local_queue, self.context.config);
        workload.user().inspect(|user| self.workloads.update_user_usage(user, self.context.config));
    }

    /// Judges a workload by the site's rules, and returns whether that has moved it.
    pub fn reclassify(&mut self, queue: &Queue, head: &Head) -> bool {
        let PassContext { config, now, .. } = *self.context;
        // Nearly every head is where it belongs already, which the check alone shows.
        let is_misplaced = self.workloads.is_ruled(queue, head)
            && !self.workloads.check(queue, head, config, now).passes_in(queue);
        let Some(to) = is_misplaced.then(|| self.workloads.classify(head.name(), config, now)).flatten()
        else {
            return false;
        };
        // The opportunistic pass comes after the regular pass, but not the other way round.
        if queue.is_counterpart() && to != queue.name {
            self.timers.requeue_at(&to, now);
        }
        true
    }

    /// Returns whether a workload still waits in a queue, and is not ineligible.
    pub fn is_in_order_of(&self, queue: &Queue, head: &Head) -> bool {
        let pending = &self.workloads.pending;
        pending.queue_of(head.name()) == Some(&queue.name)
            && !pending.partition_of(head.name()).is_some_and(Partition::is_ineligible)
    }

    /// Returns whether the site's rules let a workload have these assignments.
    pub(super) fn rules_allow(&self, queue: &Queue, head: &Head, pod_sets: &[PodSetAssignment]) -> bool {
        let check = || self.workloads.check(queue, head, self.context.config, self.context.now);
        !self.workloads.is_ruled(queue, head)
            || check().reduced_by(head.shape.reduction_in(pod_sets)).passes_in(queue)
    }

    /// Makes a tentatively admitted workload pending again.
    pub(super) fn return_to_queue(&mut self, queue: &Queue, head: Head) {
        self.returned_to.push(queue.vertex);
        let partition = Partition::in_queue(queue, &head);
        self.workloads.pending.insert_head(head, queue.name.clone(), partition);
    }

    /// Requeues the inadmissible workloads of the pass's queues, and returns how many shapes they have. Between passes,
    /// as when a workload finishes, `Dirty::requeue_affected_workloads` does the requeueing.
    pub(super) fn requeue_inadmissible(&mut self) -> usize {
        let pending = &mut self.workloads.pending;
        self.context.active_queues.iter().map(|queue| pending.requeue_inadmissible(&queue.name)).sum()
    }
}

/// The workloads that a pass wants evaluated again, though no event may come.
#[derive(Default)]
pub struct Timers {
    /// When to requeue each queue: for example when a minimum runtime ends, or a backfill reservation is due.
    queues: BTreeMap<Name, Instant>,
    /// The shapes whose nodes were set aside for a rejected head. They get a follow-up decision at once.
    shapes: Vec<Arc<Shape>>,
    is_follow_up: bool,
}

impl Timers {
    pub fn requeue_at(&mut self, queue: &Name, at: Instant) {
        self.queues.entry(queue.clone()).and_modify(|first| *first = at.min(*first)).or_insert(at);
    }

    pub fn take_due(&mut self, now: Instant) -> (Vec<Name>, Vec<Arc<Shape>>) {
        self.is_follow_up = !self.shapes.is_empty();
        let queues = self.queues.extract_if(.., |_, at| *at <= now).map(|(queue, _)| queue);
        (queues.collect(), std::mem::take(&mut self.shapes))
    }

    pub fn next(&self, now: Instant) -> Option<Instant> {
        self.queues.values().copied().chain(self.shapes.first().map(|_| now)).min()
    }

    /// Arranges another try for a shape whose nodes were set aside. Kueue makes none, so the try comes in a follow-up
    /// decision, and this one stays the same as Kueue's. A follow-up may requeue the rejected head as well. So it
    /// retries within its own pass, where that head is inadmissible, and never asks for a second follow-up.
    pub fn retry(&mut self, shape: Arc<Shape>, history: &mut CycleHistory) {
        if self.is_follow_up { history.retry_later(shape) } else { self.shapes.push(shape) }
    }
}
