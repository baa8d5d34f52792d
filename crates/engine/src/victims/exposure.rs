//! Ruling victims out without a search.
//!
//! In a full tree nearly every search is in vain, and for the same reason. So the borrowers are looked over
//! once, for what it would take to preempt any of them.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use crate::Amount;
use crate::holders::{Holder, Holders};
use crate::layout::{Queue, Tree};
use crate::quota::{Forest, NodeId, Share};
use crate::slots::{Slot, Usage};

pub struct Exposure<'a> {
    quota: &'a Forest,
    holders: &'a Holders,
    /// The lowest priority of any borrower's workload.
    weakest: Option<i32>,
    /// Under fair sharing, by cohort.
    sides: Option<BTreeMap<NodeId, Vec<Side<'a>>>>,
}

/// A child of a cohort that borrows, as does everything between it and these queues.
struct Side<'a> {
    node: NodeId,
    share: Share,
    queues: Vec<&'a Queue>,
    /// Whether it could lose a workload and keep that share.
    has_slack: OnceCell<bool>,
}

impl<'a> Exposure<'a> {
    pub fn of(tree: &Tree<'a>, quota: &'a Forest, holders: &'a Holders, by_share: bool) -> Self {
        let mut exposure = Self { quota, holders, weakest: None, sides: by_share.then(BTreeMap::new) };
        for queue in tree.active.iter().filter(|queue| quota.borrows(queue.node)) {
            exposure.weakest = exposure.weakest.into_iter().chain(holders.weakest_in(&queue.name)).min();
            exposure.add_sides(queue);
        }
        exposure
    }

    fn add_sides(&mut self, queue: &'a Queue) {
        let (quota, Some(sides)) = (self.quota, &mut self.sides) else { return };
        for (node, cohort) in quota.steps(queue.node).take_while(|(node, _)| quota.borrows(*node)) {
            let siblings = sides.entry(cohort).or_default();
            match siblings.iter_mut().find(|side| side.node == node) {
                Some(side) => side.queues.push(queue),
                None => {
                    let share = quota.share(node, &Usage::default());
                    siblings.push(Side { node, share, queues: vec![queue], has_slack: OnceCell::new() });
                }
            }
        }
    }

    /// Whether a workload of at most this priority finds no victim at all, if it lacks at least one of these
    /// amounts. `false` says nothing.
    pub fn rules_out(&self, queue: &Queue, priority: i32, lacks: &[(Slot, Amount)]) -> bool {
        let policy = queue.spec.preemption;
        if self
            .holders
            .weakest_in(&queue.name)
            .is_some_and(|theirs| policy.within_queue.reaches(priority, theirs))
        {
            return false;
        }
        !self.weakest.is_some_and(|theirs| policy.reclaim.reaches(priority, theirs))
            || !lacks.iter().any(|&(slot, needed)| self.may_have_a_claim(queue, slot, needed))
    }

    fn may_have_a_claim(&self, queue: &Queue, slot: Slot, needed: Amount) -> bool {
        let (quota, ours) = (self.quota, queue.node);
        let Some(sides) = &self.sides else {
            return queue.spec.preemption.while_borrowing.is_some()
                || quota.source(ours, slot, needed).below_root;
        };
        let is_outdone_at = |(our_side, cohort): (NodeId, NodeId)| {
            let mut rivals =
                sides.get(&cohort).into_iter().flatten().filter(|it| it.node != our_side).peekable();
            rivals.peek().is_some() && {
                let share =
                    quota.share(our_side, &quota.reaching(our_side, ours, &Usage::only(slot, needed)));
                rivals.any(|rival| share < rival.share || share == rival.share && self.has_slack(rival))
            }
        };
        let is_reclaimed_at = |(our_side, cohort): (NodeId, NodeId)| {
            let has_rivals = sides.get(&cohort).is_some_and(|all| all.iter().any(|it| it.node != our_side));
            has_rivals && {
                let needed = quota.reaching(our_side, ours, &Usage::only(slot, needed)).get(slot);
                quota.account(our_side, slot).holds(needed)
            }
        };
        quota.account(ours, slot).holds(needed)
            || quota.steps(ours).any(|step| is_outdone_at(step) || is_reclaimed_at(step))
    }

    fn has_slack(&self, side: &Side) -> bool {
        let is_spare = |queue: &Queue, holder: &Holder| {
            self.quota.share_without(side.node, queue.node, &holder.footprint.usage) >= side.share
        };
        *side.has_slack.get_or_init(|| {
            side.queues.iter().any(|queue| self.holders.of(&queue.name).any(|it| is_spare(queue, it)))
        })
    }
}
