//! Decides which workloads have backfill reservations during one pass, and plans them again whenever usage changes.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;

use super::completions::ExpectedCompletions;
use super::search::{StartSearch, fits_anywhere};
use super::{BackfillReservation, BackfillReservations, PlannedStart};
use crate::Instant;
use crate::config::{GroupId, Queue};
use crate::preemption::Preemptor;
use crate::quota::VertexId;
use crate::scheduler::{PassContext, PassState};
use crate::set_aside::SetAside;
use crate::workloads::{Head, Partition, Rank};

pub struct Planner<'r> {
    reservations: &'r mut BackfillReservations,
    competing_groups: Vec<GroupId>,
    /// The reservations that concern this pass, in the order in which they are served.
    pub(super) planned: Vec<PlannedStart>,
    /// For each queue, the oldest workload of each shape that may still get the reservation. Listed when first needed.
    candidates: HashMap<VertexId, BTreeMap<Rank, Head>>,
}

impl<'r> Planner<'r> {
    pub fn new(reservations: &'r mut BackfillReservations, context: &PassContext) -> Self {
        let competing_groups = context.config.hierarchy.competing_groups(context.group);
        Self { reservations, competing_groups, planned: Vec::new(), candidates: HashMap::default() }
    }

    pub fn has_reservations(&self) -> bool {
        !self.planned.is_empty()
    }

    pub fn any_starts_in(&self, period: Range<Instant>) -> bool {
        self.reservations.by_queue.values().filter_map(|it| it.starts_by).any(|start| period.contains(&start))
    }

    /// Returns whether a head, or an earlier workload of its queue, has a backfill reservation.
    pub fn has_reservation_up_to(&self, queue: &Queue, head: &Head) -> bool {
        self.planned.iter().any(|start| start.queue == queue.vertex && start.rank <= head.rank)
    }

    pub fn note_blocked(&mut self, queue: &Queue) {
        self.reservations.blocked_queues.insert(queue.name.clone());
    }

    /// Requeues this pass's workloads that reservations have blocked, and returns how many shapes they have.
    pub fn requeue_blocked(&mut self, state: &mut PassState) -> usize {
        let own =
            self.reservations.blocked_queues.extract_if(.., |queue| state.context.queue(queue).is_some());
        own.map(|queue| state.workloads.pending.requeue_backfill_blocked(&queue)).sum()
    }

    /// Plans all the reservations again, and returns whether that may let in a workload that they have blocked.
    pub fn replan(&mut self, state: &mut PassState) -> bool {
        if state.context.is_opportunistic {
            return false;
        }
        state.returned_to.drain(..).for_each(|queue| _ = self.candidates.remove(&queue));
        // Each plan that fails adds a shape to `never_fit`, and that shape is not chosen again.
        let planned = loop {
            let chosen = self.choose_workloads(state);
            if chosen.is_empty() && self.planned.is_empty() && self.reservations.by_queue.is_empty() {
                return false;
            }
            if let Some(planned) = state.after_termination(|state| self.plan(chosen, state)) {
                break planned;
            }
        };
        let mut has_changed = !self.planned.is_empty() && self.planned != planned;
        for queue in state.context.queues.iter().filter(|queue| queue.spec.backfill_after.is_some()) {
            has_changed |= self.record(queue, planned.iter().find(|it| it.queue == queue.vertex), state);
        }
        self.planned = planned;
        has_changed
    }

    /// Returns the workloads that are to have reservations, oldest first. The list includes the workloads of other
    /// scheduling groups that have a reservation on a worker.
    fn choose_workloads<'a>(&mut self, state: &mut PassState<'a>) -> Vec<(&'a Queue, Head)> {
        let context = state.context;
        let own =
            context.active_queues.iter().filter_map(|queue| Some((*queue, self.choose_in(queue, state)?)));
        let mut chosen: Vec<_> = own.collect();
        let (pending, BackfillReservations { by_queue, ended_at, .. }) =
            (&state.workloads.pending, &*self.reservations);
        let on_workers =
            by_queue.values().filter(|other| self.competing_groups.len() > 1 && other.cluster().is_some());
        for foreign in on_workers.filter(|reservation| context.queue(&reservation.queue).is_none()) {
            chosen.extend(context.config.queue(&foreign.queue).zip(pending.get(foreign.workload())));
        }
        let with_age = |(queue, head): (&'a Queue, Head)| {
            let due = head.rank.queued_at.after(queue.spec.backfill_after.unwrap_or(0));
            let age = ended_at.get(&queue.name).map_or(due, |ended| due.max(*ended));
            ((age, head.rank.clone()), (queue, head))
        };
        BTreeMap::from_iter(chosen.into_iter().map(with_age)).into_values().collect()
    }

    /// Returns a queue's first workload that has waited long enough. Nothing passes a StrictFIFO head that never fits.
    fn choose_in(&mut self, queue: &Queue, state: &mut PassState) -> Option<Head> {
        let (wait, pending) = (queue.spec.backfill_after?, &state.workloads.pending);
        let BackfillReservations { by_queue, ended_at, never_fit, .. } = &mut *self.reservations;
        if by_queue.get(&queue.name).is_some_and(|old| pending.queue_of(old.workload()) != Some(&queue.name))
        {
            ended_at.insert(queue.name.clone(), state.context.now);
        }
        let by_rank = |head: Head| (head.rank.clone(), head);
        let list = || pending.oldest_of_each_shape(&queue.name).map(by_rank).collect();
        let candidates = self.candidates.entry(queue.vertex).or_insert_with(list);
        // The candidates that are skipped are dropped, because this pass need not look at them again.
        loop {
            let (_, head) = candidates.first_key_value()?;
            let (due, mut successor) = (head.rank.queued_at.after(wait), None);
            let may_fit = || head.shape.invalid.is_none() && !never_fit.contains(&head.shape);
            if state.reclassify(queue, head) || !state.is_in_order_of(queue, head) {
                let is_next = |next: &Head| next.name() != head.name() || next.time_limit != head.time_limit;
                successor = state
                    .workloads
                    .pending
                    .oldest_of(&head.shape, &Partition::in_queue(queue, head))
                    .filter(is_next);
            } else if state.context.now < due {
                state.timers.requeue_at(&queue.name, due);
            } else if state.context.why_refused(queue, head).is_none()
                && (queue.spec.strict_fifo || may_fit())
            {
                return may_fit().then(|| head.clone());
            }
            candidates.pop_first();
            candidates.extend(successor.map(by_rank));
        }
    }

    /// Plans a start for each workload in turn. Returns `None` if one of this pass's workloads turns out never to fit,
    /// so that the next workload of its queue has to be chosen.
    fn plan(&mut self, chosen: Vec<(&Queue, Head)>, state: &mut PassState) -> Option<Vec<PlannedStart>> {
        let (PassState { context, ledger, workloads, advance, .. }, reservations) =
            (state, &mut *self.reservations);
        let groups = if chosen.is_empty() { &[][..] } else { &self.competing_groups };
        let queues = groups.iter().flat_map(|group| context.config.hierarchy.queues_in(*group));
        let regular = queues.filter(|queue| !queue.spec.opportunistic);
        let mut running = ExpectedCompletions::new(regular, &workloads.reserved);
        let old_of = |queue: &Queue, head: &Head| {
            reservations.get(&queue.name).filter(|old| old.rank.is_same_wait(&head.rank))
        };
        let (mut planned, mut failed) = (Vec::new(), Vec::new());
        for (queue, head) in chosen {
            let workload = Preemptor::new(context, workloads, queue, &head).without_preemption();
            let is_own = context.queue(&queue.name).is_some();
            let mut plan_beside = |kept: &[SetAside]| {
                StartSearch::new(&workload, &planned, &mut running, ledger).plan(
                    &head,
                    old_of(queue, &head),
                    is_own,
                    kept,
                )
            };
            // A workload that would run into an advance reservation is planned again, beside that reservation.
            let start = plan_beside(&[]).and_then(|start| {
                let kept = advance
                    .as_ref()
                    .map(|it| it.during(&head, start.starts_by.unwrap_or(context.now), start.ends_by));
                match kept.filter(|kept| !kept.is_empty()) {
                    Some(kept) => plan_beside(&kept),
                    None => Some(start),
                }
            });
            match start {
                Some(start) => planned.push(start),
                None => failed.extend(is_own.then_some((queue, head))),
            }
        }
        if failed.is_empty() {
            return Some(planned);
        }
        // Check the other shapes of those queues now. One by one, each would complete every running workload again.
        let others = ledger.with_rollback(|ledger| {
            (0..).map_while(|index| running.get(index)).for_each(|it| ledger.remove(it.queue, it.footprint));
            let heads_of = |queue: &Queue| workloads.pending.oldest_of_each_shape(&queue.name);
            let never_fits = |(queue, head): &(&Queue, Head)| {
                let workload = Preemptor::new(context, workloads, queue, head).without_preemption();
                old_of(queue, head).is_none() && !fits_anywhere(&workload, ledger)
            };
            let heads = failed.iter().flat_map(|(queue, _)| heads_of(queue).map(|head| (*queue, head)));
            Vec::from_iter(heads.filter(never_fits))
        });
        reservations.never_fit.retain(|shape| workloads.pending.has_shape(shape));
        reservations.never_fit.extend(failed.into_iter().chain(others).map(|(_, head)| head.shape));
        None
    }

    /// Stores a queue's reservation, and returns whether the reservation has changed.
    fn record(&mut self, queue: &Queue, planned: Option<&PlannedStart>, state: &mut PassState) -> bool {
        let (old, now) = (self.reservations.by_queue.remove(&queue.name), state.context.now);
        let unusable_since = old.as_ref().and_then(|old| old.unusable_since).unwrap_or(now);
        let new = planned.map(|planned| BackfillReservation {
            queue: queue.name.clone(),
            starts_by: planned.starts_by,
            rank: planned.rank.clone(),
            footprint: planned.footprint.clone(),
            is_stale: planned.is_unusable,
            unusable_since: planned.is_unusable.then_some(unusable_since),
        });
        let next_check = new.as_ref().and_then(|new| new.next_check(now));
        next_check.into_iter().for_each(|at| state.timers.requeue_at(&queue.name, at));

        let [before, after] = [&old, &new].map(|it| it.as_ref().map(|it| (&it.rank, it.cluster())));
        let is_later = old.iter().zip(&new).any(|(old, new)| old.starts_by < new.starts_by);
        if before.is_some_and(|(_, cluster)| cluster.is_some()) && (before != after || is_later) {
            let blocked = &mut self.reservations.blocked_queues;
            let foreign = blocked.extract_if(.., |queue| state.context.queue(queue).is_none());
            foreign.for_each(|queue| state.timers.requeue_at(&queue, now));
        }
        if before != after {
            if queue.spec.strict_fifo {
                state.workloads.pending.requeue_inadmissible(&queue.name);
            }
            old.iter().chain(&new).for_each(|it| state.workloads.pending.note_reason_changed(it.workload()));
            state.outcome.queues.insert(queue.name.clone());
        }
        let has_changed = old != new;
        self.reservations.by_queue.extend(new.map(|new| (queue.name.clone(), new)));
        has_changed
    }
}
