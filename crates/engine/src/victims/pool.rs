//! The candidates in one queue, found as they are needed: most searches end after the first few.

use std::cmp::Reverse;
use std::sync::Arc;

use super::{Contender, Role, Search, Victim};
use crate::event::Grounds;
use crate::holders::{Holder, Seniority};
use crate::layout::Queue;
use crate::ledger::Ledger;
use crate::policy::Preempts;
use crate::quota::NodeId;

type Candidates<'a> = Box<dyn Iterator<Item = &'a Arc<Holder>> + 'a>;

pub struct Pool<'a> {
    pub node: NodeId,
    next: Option<&'a Arc<Holder>>,
    rest: Candidates<'a>,
}

impl<'a> Pool<'a> {
    pub fn new(node: NodeId, mut candidates: impl Iterator<Item = &'a Arc<Holder>> + 'a) -> Self {
        Self { node, next: candidates.next(), rest: Box::new(candidates) }
    }

    /// That of its next candidate, if it has one.
    pub fn seniority(&self) -> Option<Seniority> {
        self.next.map(|holder| holder.seniority())
    }

    /// It has no more candidates.
    pub fn close(&mut self) {
        self.next = None;
    }

    pub fn victim(&self, holder: &Arc<Holder>, grounds: Grounds) -> Victim {
        Victim { holder: holder.clone(), node: self.node, role: Role::Chosen(grounds) }
    }
}

impl<'a> Iterator for Pool<'a> {
    type Item = &'a Arc<Holder>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.next?;
        self.next = self.rest.next();
        Some(next)
    }
}

impl<'a> Search<'a> {
    /// In the order in which they are preempted.
    pub(super) fn candidates(self, queue: &'a Queue) -> Candidates<'a> {
        let (contender, policy) = (self.contender, self.contender.policy_towards(queue));
        if !contender.reaches(policy, contender.field.holders.weakest()) {
            return Box::new(std::iter::empty());
        }
        let holders = contender.field.holders.of(&queue.name);
        let in_reach =
            holders.take_while(move |it| policy.reaches(contender.shape.priority, it.tenure.priority));
        let candidates = in_reach.filter(move |holder| {
            contender.outranks(policy, holder)
                && self.is_in_the_way(holder)
                && !contender.must_spare(holder, queue)
        });
        if !queue.spec.takes_turns {
            return Box::new(candidates);
        }
        let mut heaviest_first: Vec<_> = candidates.collect();
        heaviest_first.sort_by_key(|holder| Reverse(contender.field.lines.turn(&holder.local_queue)));
        Box::new(heaviest_first.into_iter())
    }

    /// The other queues that are over in a contested slot, and in which the contender's policy reaches anyone.
    pub(super) fn borrowers(self, ledger: &Ledger) -> Vec<&'a Queue> {
        let Contender { queue: own, field, .. } = self.contender;
        let policy = own.spec.preemption.reclaim;
        let reaches = |weakest| self.contender.reaches(policy, weakest);
        if !reaches(field.holders.weakest()) {
            return Vec::new();
        }
        let is_in_reach =
            |queue: &&Queue| policy == Preempts::Any || reaches(field.holders.weakest_in(&queue.name));
        let others = ledger.quota().borrowers(own.node).filter(|node| *node != own.node);
        let over = others.filter(|node| self.is_over(*node, ledger));
        over.filter_map(|node| field.tree.active_at(node)).filter(is_in_reach).collect()
    }
}
