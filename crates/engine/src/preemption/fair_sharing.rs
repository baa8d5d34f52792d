//! Preemption under fair sharing. Each candidate comes from the queue with the largest share, compared from the root
//! down. A queue's *side* is its subtree below the lowest cohort that it shares with another queue. `fill_back` then
//! spares the victims that are not needed, which leaves a minimal set.
//!
//! A share sums all flavors, so it cannot tell who owns a contested flavor. Two rules therefore come on top of the
//! shares. A cohort that borrows none of the contested quota loses no workload to an outsider. A cohort that owns the
//! contested quota reclaims that quota from outsiders, whatever else the cohort borrows.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::candidates::Candidates;
use super::{Victim, VictimSearch};
use crate::config::Queue;
use crate::ledger::Ledger;
use crate::quota::{DominantResourceShare, Forest, Usage, VertexId};
use crate::workloads::ReservedInfo;
use crate::{FairSharingStrategy, PreemptionReason};

struct ShareSearch<'a, 'l> {
    search: &'a VictimSearch<'a>,
    ledger: &'a mut Ledger<'l>,
    victims: Vec<Victim>,
    /// The first candidate of each queue that failed the first strategy.
    to_retry: BTreeMap<VertexId, &'a Arc<ReservedInfo>>,
    /// The preemptor's cohorts reclaim their own quota with no test of shares.
    cohorts_reclaim: bool,
}

/// Finds victims. Shares alone are tried first, so that the victims are Kueue's whenever Kueue would find any.
pub fn victims(
    search: &VictimSearch,
    strategies: &[FairSharingStrategy],
    ledger: &mut Ledger,
) -> Option<Vec<Victim>> {
    let (first, second) = (*strategies.first()?, strategies.get(1));
    let search_once = |cohorts_reclaim, ledger: &mut Ledger| {
        let (victims, to_retry) = Default::default();
        let mut shares = ShareSearch { search, ledger, victims, to_retry, cohorts_reclaim };
        let fits = shares.try_first(first) || second.is_some_and(|second| shares.try_second(*second));
        fits.then(|| search.fill_back(shares.victims, shares.ledger))
    };
    let by_shares = ledger.with_rollback(|ledger| search_once(false, ledger));
    let may_reclaim = by_shares.is_none() && share_may_hide_ownership(search, ledger.quota());
    if may_reclaim { search_once(true, ledger) } else { by_shares }
}

/// Returns whether one of the preemptor's cohorts has quota in every contested flavor-resource, and borrows another.
fn share_may_hide_ownership(search: &VictimSearch, quota: &Forest) -> bool {
    let VictimSearch { preemptor, contested, usage, .. } = search;
    quota.edges(preemptor.queue.vertex).skip(1).any(|(cohort, _)| {
        let is_borrowed = |fr| !quota.account(cohort, fr).covers(usage.get(fr));
        let mut all = quota.flavor_resources(quota.root(cohort));
        contested.iter().all(|fr| quota.account(cohort, *fr).subtree_quota > 0)
            && all.any(|fr| !contested.contains(&fr) && is_borrowed(fr))
    })
}

impl<'a> ShareSearch<'a, '_> {
    /// Returns the preemptor's queue.
    fn ours(&self) -> VertexId {
        self.search.preemptor.queue.vertex
    }

    fn quota(&self) -> &Forest {
        self.ledger.quota()
    }

    /// Removes victims by the first strategy until the preemptor fits, and returns whether it does.
    fn try_first(&mut self, strategy: FairSharingStrategy) -> bool {
        let search = *self.search;
        let is_reclaiming = self.covers_contested(self.ours(), search.usage);
        let (mut borrowers, own) = (search.borrowers(self.quota()), search.preemptor.queue);
        // Most searches end here.
        if search.candidates(own).next().is_none() {
            if !is_reclaiming && !self.cohorts_reclaim {
                self.drop_smaller_shares(&mut borrowers);
            }
            if borrowers.is_empty() {
                return false;
            }
        }
        let queues = borrowers.into_iter().chain([own]);
        let mut lists: Vec<_> =
            queues.map(|queue| Candidates::new(queue.vertex, search.candidates(queue))).collect();
        while let Some(index) = self.pick_queue(&lists) {
            let list = &mut lists[index];
            let (next, reason) = if list.queue == self.ours() {
                (list.next(), PreemptionReason::InClusterQueue)
            } else if self.is_in_non_borrowing_cohort(list.queue) {
                list.clear();
                continue;
            } else if is_reclaiming || self.borrows_from_our_cohort(list.queue) {
                (list.next(), PreemptionReason::Reclaim)
            } else {
                (self.next_to_pass(strategy, list), PreemptionReason::FairShare)
            };
            if next.is_some_and(|candidate| self.remove(list.victim(candidate, reason))) {
                return true;
            }
        }
        false
    }

    /// Gives each queue one more try by the second strategy, and returns whether the preemptor fits.
    fn try_second(&mut self, strategy: FairSharingStrategy) -> bool {
        let to_retry = std::mem::take(&mut self.to_retry).into_iter();
        let mut lists =
            Vec::from_iter(to_retry.map(|(queue, first)| Candidates::new(queue, [first].into_iter())));
        while let Some(index) = self.pick_queue(&lists) {
            let mut list = lists.swap_remove(index);
            if let Some(candidate) = list.next()
                && !self.is_in_non_borrowing_cohort(list.queue)
                && self.passes(strategy, list.queue, candidate)
                && self.remove(list.victim(candidate, PreemptionReason::FairShare))
            {
                return true;
            }
        }
        false
    }

    fn covers_contested(&self, vertex: VertexId, usage: &Usage) -> bool {
        self.search.contested.iter().all(|fr| self.quota().account(vertex, *fr).covers(usage.get(*fr)))
    }

    /// Returns whether a cohort that contains the queue, and not the preemptor, borrows none of the contested quota.
    fn is_in_non_borrowing_cohort(&self, queue: VertexId) -> bool {
        let (_, their_side) = self.quota().sides(self.ours(), queue);
        let mut cohorts =
            self.quota().path(queue).skip(1).take_while(|cohort| cohort.is_at_or_below(their_side));
        cohorts.any(|cohort| !self.search.borrows_contested(cohort, self.quota()))
    }

    /// Returns whether the queue is outside a cohort that would borrow no contested quota with the preemptor admitted.
    fn borrows_from_our_cohort(&self, queue: VertexId) -> bool {
        let (our_side, _) = self.quota().sides(self.ours(), queue);
        let extra = || self.quota().propagate(our_side, self.ours(), self.search.usage);
        self.cohorts_reclaim
            && our_side != self.ours()
            && self.covers_contested(our_side, &extra())
            && self.search.borrows_contested(queue, self.quota())
    }

    /// Drops the queues whose side has a smaller share than ours. With no victims on our side, preemption lowers only
    /// the other shares, so those queues never yield a victim.
    fn drop_smaller_shares(&self, borrowers: &mut Vec<&Queue>) {
        let sides = |queue: &Queue| self.quota().sides(self.ours(), queue.vertex);
        // Neighbours in the list are mostly neighbours in the tree, and so have the same answer.
        let mut last = None;
        let mut has_at_least_our_share = |queue: &&Queue| match last {
            Some((known, answer)) if known == sides(queue) => answer,
            _ => last.insert((sides(queue), self.has_at_least_our_share(queue.vertex))).1,
        };
        if borrowers.iter().all(|queue| sides(queue).0 == self.ours()) {
            borrowers.retain(has_at_least_our_share);
        } else if !borrowers.iter().any(&mut has_at_least_our_share) {
            borrowers.clear();
        }
    }

    /// Returns the next candidate that passes a strategy, and keeps the first that fails for the second strategy.
    fn next_to_pass(
        &mut self,
        strategy: FairSharingStrategy,
        list: &mut Candidates<'a>,
    ) -> Option<&'a Arc<ReservedInfo>> {
        let (queue, mut failed) = (list.queue, None::<&Usage>);
        let may_pass = self.has_at_least_our_share(queue);
        for candidate in list.by_ref() {
            // A candidate that is no smaller than a failed candidate would leave its side with no larger share.
            let usage = &candidate.footprint.usage;
            let is_no_smaller = |failed: &Usage| failed.iter().all(|(fr, amount)| amount <= usage.get(fr));
            if may_pass && !failed.is_some_and(is_no_smaller) {
                if self.passes(strategy, queue, candidate) {
                    return Some(candidate);
                }
                failed = Some(usage);
            }
            self.to_retry.entry(queue).or_insert(candidate);
            if !may_pass {
                break;
            }
        }
        list.clear();
        None
    }

    /// Returns whether the queue's side has at least our side's share. If not, no candidate passes any strategy.
    fn has_at_least_our_share(&self, queue: VertexId) -> bool {
        let (our_side, their_side) = self.quota().sides(self.ours(), queue);
        self.our_share(our_side) <= self.quota().share(their_side)
    }

    fn remove(&mut self, victim: Victim) -> bool {
        self.search.remove(victim, &mut self.victims, self.ledger)
    }

    /// Returns the index of the queue with the largest share. On a tie a cohort beats a queue, and ours is last.
    fn pick_queue(&self, lists: &[Candidates]) -> Option<usize> {
        let indexed = lists.iter().enumerate();
        let entrants = indexed.filter_map(|(index, list)| Some((list.queue, (list.peek_order()?, index))));
        let winner = self.quota().tournament(entrants, |(order, index), child| {
            let (quota, queue) = (self.quota(), lists[*index].queue);
            let share = match quota.path(self.ours()).any(|vertex| vertex == child) {
                true => self.our_share(child),
                false => quota.is_borrowing(child).then(|| quota.share(child))?,
            };
            Some((Reverse(share), child == queue, queue == self.ours(), order.clone()))
        });
        winner.map(|(_, index)| index)
    }

    /// Returns the share of our queue or one of its ancestors, with the preemptor admitted.
    fn our_share(&self, vertex: VertexId) -> DominantResourceShare {
        self.quota().share_with(vertex, &self.quota().propagate(vertex, self.ours(), self.search.usage))
    }

    fn passes(&self, strategy: FairSharingStrategy, queue: VertexId, candidate: &ReservedInfo) -> bool {
        let (quota, (our_side, their_side)) = (self.quota(), self.quota().sides(self.ours(), queue));
        let final_share = || quota.share_without(their_side, queue, &candidate.footprint.usage);
        match strategy {
            FairSharingStrategy::LessThanInitialShare => self.our_share(our_side) < quota.share(their_side),
            FairSharingStrategy::LessThanOrEqualToFinalShare => self.our_share(our_side) <= final_share(),
        }
    }
}
