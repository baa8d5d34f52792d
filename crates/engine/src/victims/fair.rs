//! Victims under fair sharing: always from the queue that has the largest share, judged from the root down.
//!
//! A share sums all flavors, so it cannot tell whose quota a contested flavor is. Two rules therefore come on
//! top of the shares. A cohort that borrows none of the contested quota loses no workload to an outsider. And a
//! cohort that owns the contested quota reclaims it from outsiders, whatever else it borrows.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::pool::Pool;
use super::{Search, Victim};
use crate::event::Grounds;
use crate::holders::Holder;
use crate::layout::Queue;
use crate::ledger::Ledger;
use crate::policy::Strategy;
use crate::quota::{Forest, NodeId, Share};
use crate::slots::Usage;

struct Removal<'a, 'l> {
    search: &'a Search<'a>,
    ledger: &'a mut Ledger<'l>,
    victims: Vec<Victim>,
    /// The first candidate of each queue that failed the first strategy.
    set_aside: BTreeMap<NodeId, &'a Arc<Holder>>,
    /// Whether the contender's cohorts take back their own quota with no test of shares.
    cohorts_reclaim: bool,
}

/// The shares alone are tried first, so that the victims are Kueue's whenever Kueue would find any.
pub fn victims(search: &Search, strategies: &[Strategy], ledger: &mut Ledger) -> Option<Vec<Victim>> {
    let (first, second) = (*strategies.first()?, strategies.get(1));
    let attempt = |cohorts_reclaim, ledger: &mut Ledger| {
        let mut removal =
            Removal { search, ledger, victims: Vec::new(), set_aside: BTreeMap::new(), cohorts_reclaim };
        let enough = removal.first_pass(first) || second.is_some_and(|second| removal.second_pass(*second));
        enough.then(|| search.give_back(removal.victims, removal.ledger))
    };
    ledger
        .trying(|ledger| attempt(false, ledger))
        .or_else(|| share_may_hide_ownership(search, ledger.quota()).then(|| attempt(true, ledger))?)
}

/// Whether one of the contender's cohorts owns some of all the contested quota, and borrows other quota.
fn share_may_hide_ownership(search: &Search, quota: &Forest) -> bool {
    let Search { contender, contested, usage, .. } = search;
    quota.steps(contender.queue.node).skip(1).any(|(cohort, _)| {
        let is_borrowed = |slot| !quota.account(cohort, slot).holds(usage.get(slot));
        contested.iter().all(|slot| quota.account(cohort, *slot).owns_any())
            && quota.slots(quota.root(cohort)).any(|slot| !contested.contains(&slot) && is_borrowed(slot))
    })
}

impl<'a> Removal<'a, '_> {
    fn ours(&self) -> NodeId {
        self.search.contender.queue.node
    }

    fn quota(&self) -> &Forest {
        self.ledger.quota()
    }

    fn first_pass(&mut self, strategy: Strategy) -> bool {
        let search = *self.search;
        let owned = |slot: &_| self.quota().account(self.ours(), *slot).holds(search.usage.get(*slot));
        let reclaiming = search.contested.iter().all(owned);
        let (mut borrowers, own) = (search.borrowers(self.ledger), search.contender.queue);
        // Most searches end here.
        if search.candidates(own).next().is_none() {
            if !reclaiming && !self.cohorts_reclaim {
                self.drop_hopeless(&mut borrowers);
            }
            if borrowers.is_empty() {
                return false;
            }
        }
        let queues = borrowers.into_iter().chain([own]);
        let mut pools: Vec<_> = queues.map(|queue| Pool::new(queue.node, search.candidates(queue))).collect();
        while let Some(index) = self.pick(&pools) {
            let pool = &mut pools[index];
            let (next, grounds) = match pool.node == self.ours() {
                true => (pool.next(), Grounds::SameQueue),
                false if self.is_protected(pool.node) => {
                    pool.close();
                    continue;
                }
                false if reclaiming || self.owes_our_cohort(pool.node) => (pool.next(), Grounds::Reclaim),
                false => (self.next_to_pass(strategy, pool), Grounds::FairShare),
            };
            if next.is_some_and(|holder| self.remove(pool.victim(holder, grounds))) {
                return true;
            }
        }
        false
    }

    /// Whether a cohort that contains the queue, and not the contender, borrows none of the contested quota.
    fn is_protected(&self, queue: NodeId) -> bool {
        let (_, their_side) = self.quota().sides(self.ours(), queue);
        let mut cohorts = self.quota().path(queue).skip(1).take_while(|cohort| *cohort >= their_side);
        cohorts.any(|cohort| !self.search.is_over(cohort, self.ledger))
    }

    /// Whether the queue is outside a cohort that would borrow no contested quota with the contender admitted.
    fn owes_our_cohort(&self, queue: NodeId) -> bool {
        if !self.cohorts_reclaim {
            return false;
        }
        let (quota, (our_side, _)) = (self.quota(), self.quota().sides(self.ours(), queue));
        let needed = quota.reaching(our_side, self.ours(), self.search.usage);
        let is_owned = |slot: &_| quota.account(our_side, *slot).holds(needed.get(*slot));
        our_side != self.ours()
            && self.search.contested.iter().all(is_owned)
            && self.search.is_over(queue, self.ledger)
    }

    /// With no victims on our side, our share can only gain on the others'.
    fn drop_hopeless(&self, borrowers: &mut Vec<&Queue>) {
        let sides = |queue: &Queue| self.quota().sides(self.ours(), queue.node);
        // Neighbours in the list are mostly neighbours in the tree, and so have the same answer.
        let mut last = None;
        let mut is_exposed = |queue: &&Queue| match last {
            Some((known, answer)) if known == sides(queue) => answer,
            _ => last.insert((sides(queue), self.has_larger_share(queue.node))).1,
        };
        let has_allies = borrowers.iter().any(|queue| sides(queue).0 != self.ours());
        if !has_allies {
            borrowers.retain(is_exposed);
        } else if !borrowers.iter().any(&mut is_exposed) {
            borrowers.clear();
        }
    }

    fn next_to_pass(&mut self, strategy: Strategy, pool: &mut Pool<'a>) -> Option<&'a Arc<Holder>> {
        let (node, mut failed) = (pool.node, None::<&Usage>);
        let has_hope = self.has_larger_share(node);
        for holder in pool.by_ref() {
            // One that is no smaller than one that has failed would leave its side with no more.
            let usage = &holder.footprint.usage;
            let is_no_smaller =
                |failed: &Usage| failed.iter().all(|(slot, amount)| amount <= usage.get(slot));
            if has_hope && !failed.is_some_and(is_no_smaller) {
                if self.passes(strategy, node, holder) {
                    return Some(holder);
                }
                failed = Some(usage);
            }
            self.set_aside.entry(node).or_insert(holder);
            if !has_hope {
                break;
            }
        }
        pool.close();
        None
    }

    /// Whether its side's is at least ours. If not, none of its workloads passes any strategy.
    fn has_larger_share(&self, queue: NodeId) -> bool {
        let (our_side, their_side) = self.quota().sides(self.ours(), queue);
        self.our_share(our_side) <= self.quota().share(their_side, &Usage::default())
    }

    /// Each queue gets one try.
    fn second_pass(&mut self, strategy: Strategy) -> bool {
        let set_aside = std::mem::take(&mut self.set_aside).into_iter();
        let mut pools: Vec<_> =
            set_aside.map(|(node, holder)| Pool::new(node, [holder].into_iter())).collect();
        while let Some(index) = self.pick(&pools) {
            let mut pool = pools.swap_remove(index);
            let next = pool
                .next()
                .filter(|holder| !self.is_protected(pool.node) && self.passes(strategy, pool.node, holder));
            if next.is_some_and(|holder| self.remove(pool.victim(holder, Grounds::FairShare))) {
                return true;
            }
        }
        false
    }

    fn remove(&mut self, victim: Victim) -> bool {
        self.search.remove(victim, &mut self.victims, self.ledger)
    }

    /// On a tie a cohort beats a queue, and another queue beats our own.
    fn pick(&self, pools: &[Pool]) -> Option<usize> {
        let entrants = pools
            .iter()
            .enumerate()
            .filter_map(|(index, pool)| Some((pool.node, (pool.seniority()?, index))));
        let winner = self.quota().tournament(entrants, |(seniority, index), child| {
            let (queue, is_ours) =
                (pools[*index].node, self.quota().path(self.ours()).any(|node| node == child));
            let share = match is_ours {
                true => self.our_share(child),
                false => self.quota().borrows(child).then(|| self.quota().share(child, &Usage::default()))?,
            };
            Some((Reverse(share), child == queue, queue == self.ours(), seniority.clone()))
        });
        winner.map(|(_, index)| index)
    }

    /// That of our queue or one of its ancestors, with the contender admitted.
    fn our_share(&self, node: NodeId) -> Share {
        self.quota().share(node, &self.quota().reaching(node, self.ours(), self.search.usage))
    }

    fn passes(&self, strategy: Strategy, queue: NodeId, candidate: &Holder) -> bool {
        let quota = self.quota();
        let (our_side, their_side) = quota.sides(self.ours(), queue);
        match strategy {
            Strategy::BelowInitialShare => {
                self.our_share(our_side) < quota.share(their_side, &Usage::default())
            }
            Strategy::AtMostFinalShare => {
                self.our_share(our_side) <= quota.share_without(their_side, queue, &candidate.footprint.usage)
            }
        }
    }
}
