//! The preemption candidates of one queue. They are found lazily, because most searches end after the first few.

use std::cmp::Reverse;
use std::sync::Arc;

use super::{Preemptor, Role, Victim, VictimSearch};
use crate::config::Queue;
use crate::quota::{Forest, VertexId};
use crate::workloads::{EvictionOrder, WorkloadInfo};
use crate::{PreemptionReason, Preempts};

type Boxed<'a> = Box<dyn Iterator<Item = &'a Arc<WorkloadInfo>> + 'a>;

pub struct Candidates<'a> {
    pub queue: VertexId,
    next: Option<&'a Arc<WorkloadInfo>>,
    rest: Boxed<'a>,
}

impl<'a> Candidates<'a> {
    pub fn new(queue: VertexId, mut candidates: impl Iterator<Item = &'a Arc<WorkloadInfo>> + 'a) -> Self {
        Self { queue, next: candidates.next(), rest: Box::new(candidates) }
    }

    /// Returns the eviction order of the next candidate, if there is one.
    pub fn peek_order(&self) -> Option<EvictionOrder> {
        self.next.map(|candidate| candidate.eviction_order())
    }

    /// Drops the remaining candidates.
    pub fn clear(&mut self) {
        self.next = None;
    }

    pub fn victim(&self, candidate: &Arc<WorkloadInfo>, reason: PreemptionReason) -> Victim {
        Victim::new(candidate, self.queue, Role::Chosen(reason))
    }
}

impl<'a> Iterator for Candidates<'a> {
    type Item = &'a Arc<WorkloadInfo>;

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
    /// Returns a queue's candidates, in the order in which they are preempted.
    pub(super) fn candidates(self, queue: &'a Queue) -> Boxed<'a> {
        let (preemptor @ Preemptor { workloads, .. }, policy) =
            (self.preemptor, self.preemptor.policy_towards(queue));
        if !preemptor.may_preempt_any(policy, workloads.reserved.lowest_priority()) {
            return Box::new(std::iter::empty());
        }
        let all = workloads.reserved.in_queue(&queue.name);
        let low_enough = all.take_while(move |it| policy.allows(preemptor.shape.priority, it.state.priority));
        let candidates = low_enough.filter(move |other| {
            preemptor.outranks(policy, other)
                && self.is_in_the_way(other)
                && !preemptor.is_protected(other, queue)
        });
        if !queue.spec.admission_fair_sharing {
            return Box::new(candidates);
        }
        let mut heaviest_first: Vec<_> = candidates.collect();
        heaviest_first.sort_by_key(|candidate| Reverse(workloads.pending.afs_usage(&candidate.local_queue)));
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
}
