//! Rules out preemption without a search for victims.
//!
//! In a full cohort tree nearly every search finds no victims, and for the same reason. So the borrowers are summarised
//! once, as the least that a workload needs in order to preempt any of them.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use crate::Amount;
use crate::config::Queue;
use crate::quota::{DominantResourceShare, FlavorResource, Forest, Usage, VertexId};
use crate::scheduler::PassContext;
use crate::workloads::{MinShortfall, ReservedWorkloads};

pub struct PreemptionPrecheck<'a> {
    quota: &'a Forest,
    reserved: &'a ReservedWorkloads,
    /// The lowest priority of any borrowing queue's workload.
    lowest_priority: Option<i32>,
    /// Under fair sharing, the borrowing children of each cohort.
    sides: Option<BTreeMap<VertexId, Vec<BorrowingSide<'a>>>>,
}

/// A child of a cohort that borrows, as does every vertex between the child and these queues.
struct BorrowingSide<'a> {
    vertex: VertexId,
    share: DominantResourceShare,
    queues: Vec<&'a Queue>,
    /// The side could lose a workload and keep its share.
    has_slack: OnceCell<bool>,
}

impl<'a> PreemptionPrecheck<'a> {
    pub fn new(context: &PassContext<'a>, quota: &'a Forest, reserved: &'a ReservedWorkloads) -> Self {
        let borrowers = || context.active_queues.iter().filter(|queue| quota.is_borrowing(queue.vertex));
        let lowest_priority = borrowers().filter_map(|queue| reserved.lowest_priority_in(&queue.name)).min();
        let mut precheck = Self { quota, reserved, lowest_priority, sides: None };
        if context.has_fair_sharing() {
            let sides = precheck.sides.insert(BTreeMap::new());
            borrowers().for_each(|queue| add_sides(sides, queue, quota));
        }
        precheck
    }

    /// Returns `true` only if no workload of a queue with this shortfall can find a victim. `false` proves nothing.
    pub fn rules_out(&self, queue: &Queue, MinShortfall { needed, priority }: &MinShortfall) -> bool {
        let (policy, in_queue) = (queue.spec.preemption, self.reserved.lowest_priority_in(&queue.name));
        let may_reclaim = || needed.iter().any(|&(fr, amount)| self.may_reclaim(queue, fr, amount));
        !(in_queue.is_some_and(|lowest| policy.within_queue.allows(*priority, lowest))
            || self.lowest_priority.is_some_and(|lowest| policy.reclaim.allows(*priority, lowest))
                && may_reclaim())
    }

    fn may_reclaim(&self, queue: &Queue, fr: FlavorResource, amount: Amount) -> bool {
        let (quota, ours) = (self.quota, queue.vertex);
        let Some(sides) = &self.sides else {
            return queue.spec.preemption.while_borrowing.is_some()
                || quota.source(ours, fr, amount).is_below_root;
        };
        let may_reclaim_at = |(our_side, cohort): (VertexId, VertexId)| {
            let mut others =
                sides.get(&cohort).into_iter().flatten().filter(|side| side.vertex != our_side).peekable();
            others.peek().is_some() && {
                let extra = quota.propagate(our_side, ours, &Usage::only(fr, amount));
                let share = quota.share_with(our_side, &extra);
                quota.account(our_side, fr).covers(extra.get(fr))
                    || others
                        .any(|other| share < other.share || share == other.share && self.has_slack(other))
            }
        };
        quota.account(ours, fr).covers(amount) || quota.edges(ours).any(may_reclaim_at)
    }

    fn has_slack(&self, side: &BorrowingSide) -> bool {
        let has_slack_in = |queue: &&Queue| {
            let mut usages = self.reserved.in_queue(&queue.name).map(|workload| &workload.footprint.usage);
            usages.any(|usage| self.quota.share_without(side.vertex, queue.vertex, usage) >= side.share)
        };
        *side.has_slack.get_or_init(|| side.queues.iter().any(has_slack_in))
    }
}

fn add_sides<'a>(sides: &mut BTreeMap<VertexId, Vec<BorrowingSide<'a>>>, queue: &'a Queue, quota: &Forest) {
    for (vertex, cohort) in quota.edges(queue.vertex).take_while(|(child, _)| quota.is_borrowing(*child)) {
        let siblings = sides.entry(cohort).or_default();
        if let Some(side) = siblings.iter_mut().find(|side| side.vertex == vertex) {
            side.queues.push(queue);
        } else {
            let (share, queues, has_slack) = (quota.share(vertex), vec![queue], OnceCell::new());
            siblings.push(BorrowingSide { vertex, share, queues, has_slack });
        }
    }
}
