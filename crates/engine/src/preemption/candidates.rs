//! Which workloads are preemption candidates, and the order in which candidates are preempted.
//!
//! Each queue's candidates are found lazily, because most searches end after the first few.

use std::cmp::Reverse;
use std::sync::Arc;

use super::{Preemptor, Role, Victim, VictimSearch};
use crate::config::Queue;
use crate::quota::{Forest, VertexId};
use crate::workloads::ReservedInfo;
use crate::{Instant, Name, PreemptionReason, Preempts};

/// The order of candidates, like Kueue's `CandidatesOrdering`. Lower is preempted first: the parts of elastic workloads
/// before whole workloads, then the lowest priority, then the most recent quota reservation, then the name.
/// `ReservedWorkloads` keeps each queue's workloads in this order.
pub type EvictionOrder = (bool, i32, Reverse<Instant>, Name);

pub fn eviction_order(workload: &ReservedInfo) -> EvictionOrder {
    let ReservedInfo { name, state, .. } = workload;
    (workload.is_whole(), state.priority, Reverse(state.reserved_at), name.clone())
}

type Boxed<'a> = Box<dyn Iterator<Item = &'a Arc<ReservedInfo>> + 'a>;

pub struct Candidates<'a> {
    pub queue: VertexId,
    next: Option<&'a Arc<ReservedInfo>>,
    rest: Boxed<'a>,
}

impl<'a> Candidates<'a> {
    pub fn new(queue: VertexId, mut candidates: impl Iterator<Item = &'a Arc<ReservedInfo>> + 'a) -> Self {
        Self { queue, next: candidates.next(), rest: Box::new(candidates) }
    }

    /// Returns the eviction order of the next candidate, if there is one.
    pub fn peek_order(&self) -> Option<EvictionOrder> {
        self.next.map(|candidate| eviction_order(candidate))
    }

    /// Drops the remaining candidates.
    pub fn clear(&mut self) {
        self.next = None;
    }

    pub fn victim(&self, candidate: &Arc<ReservedInfo>, reason: PreemptionReason) -> Victim {
        Victim::new(candidate, self.queue, Role::Chosen(reason))
    }
}

impl<'a> Iterator for Candidates<'a> {
    type Item = &'a Arc<ReservedInfo>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.next?;
        self.next = self.rest.next();
        Some(next)
    }
}

/// Returns the index of the list whose next candidate is the first to be preempted.
pub fn first_to_evict<'l, 'a: 'l>(lists: impl IntoIterator<Item = &'l Candidates<'a>>) -> Option<usize> {
    let heads = lists.into_iter().enumerate().filter_map(|(index, list)| Some((list.peek_order()?, index)));
    heads.min().map(|(_, index)| index)
}

impl<'a> VictimSearch<'a> {
    /// Returns the candidates that `withinClusterQueue` or `reclaimWithinCohort` allows in a queue, in
    /// [`EvictionOrder`]. Under admission fair sharing, the LocalQueue with the highest usage goes first.
    pub(super) fn candidates(self, queue: &'a Queue) -> Boxed<'a> {
        let preemptor @ Preemptor { workloads, .. } = self.preemptor;
        let policy = preemptor.policy_towards(queue);
        if !preemptor.may_preempt_any(policy, workloads.reserved.lowest_priority()) {
            return Box::new(std::iter::empty());
        }
        let all = workloads.reserved.in_queue(&queue.name);
        let low_enough = all.take_while(move |it| {
            !it.is_whole() || policy.allows(preemptor.shape.priority, it.state.priority)
        });
        let candidates = low_enough.filter(move |other| {
            preemptor.outranks(policy, other)
                && self.frees_contested(other)
                && !preemptor.is_protected(other, queue)
        });
        if !queue.spec.admission_fair_sharing {
            return Box::new(candidates);
        }
        let mut heaviest_first: Vec<_> = candidates.collect();
        heaviest_first
            .sort_by_key(|it| (it.is_whole(), Reverse(workloads.pending.afs_usage(&it.local_queue))));
        Box::new(heaviest_first.into_iter())
    }

    /// Returns the other queues that borrow a contested flavor-resource, and have a priority low enough to preempt.
    pub(super) fn borrowers(self, quota: &Forest) -> Vec<&'a Queue> {
        let Preemptor { queue: own, context, workloads, .. } = self.preemptor;
        let (policy, reserved) = (own.spec.preemption.reclaim, &workloads.reserved);
        let is_low_enough = |lowest_priority| self.preemptor.may_preempt_any(policy, lowest_priority);
        if !is_low_enough(reserved.lowest_priority()) {
            return Vec::new();
        }
        let lowest_in = |queue: &Queue| reserved.lowest_priority_in(&queue.name);
        let has_candidates = |queue: &&Queue| policy == Preempts::Any || is_low_enough(lowest_in(queue));
        let is_other_borrower = |it: &VertexId| *it != own.vertex && self.borrows_contested(*it, quota);
        let others = quota.borrowers(own.vertex).filter(is_other_borrower);
        others.filter_map(|vertex| context.active_queue_at(vertex)).filter(has_candidates).collect()
    }

    /// Returns whether a workload uses a contested flavor-resource, and can be stopped where it runs.
    pub(super) fn frees_contested(&self, other: &ReservedInfo) -> bool {
        let ReservedInfo { name, footprint, state, .. } = other;
        let target = self.request.and_then(|request| request.target);
        let required = target.filter(|_| self.only_on_target && !state.evicted).map(|target| &target.cluster);
        self.contested.iter().any(|fr| footprint.usage.has(*fr))
            && !self.preemptor.ignored.contains(name)
            && self.preemptor.shape.grows() != Some(other.workload())
            && !(self.skips_evicted && state.evicted && !state.overdue)
            && self.preemptor.context.reachable.includes(&footprint.placement)
            && footprint.placement.cluster.as_ref().zip(required).is_none_or(|(at, required)| at == required)
    }
}
