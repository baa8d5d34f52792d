//! Victims without fair sharing: borrowers of what is ours, then other borrowers, then our own workloads.

use super::pool::Pool;
use super::{Search, Victim};
use crate::event::Grounds;
use crate::holders::Holder;
use crate::layout::Queue;
use crate::ledger::Ledger;
use crate::quota::NodeId;

/// In the order in which they are turned to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    /// Our side of the tree would hold the usage, had the other side not borrowed from it.
    Owed,
    /// Both sides would be borrowing.
    Rival,
    Own,
}

/// A queue to take victims from.
struct Target<'a> {
    queue: &'a Queue,
    class: Class,
    /// The highest of its ancestors that is not also ours.
    side: NodeId,
}

pub fn victims(search: &Search, ledger: &mut Ledger) -> Option<Vec<Victim>> {
    let (own, quota) = (search.contender.queue, ledger.quota());
    let mut targets = rivals(search, ledger);
    let may_borrow = own.spec.preemption.while_borrowing.is_some();
    let exhausted = search.contested.iter().any(|slot| !quota.account(own.node, *slot).holds(1));
    let attempts: &[bool] = match may_borrow {
        _ if targets.is_empty() => &[false],
        false if exhausted => &[false],
        false if targets.iter().all(|target| target.class != Class::Owed) => &[true, false],
        _ => &[false, true],
    };
    targets.push(Target { queue: own, class: Class::Own, side: own.node });
    attempts.iter().find_map(|&within_nominal| {
        ledger.trying(|ledger| attempt(Search { within_nominal, ..*search }, &targets, ledger))
    })
}

/// The other queues that have candidates.
fn rivals<'a>(search: &Search<'a>, ledger: &Ledger) -> Vec<Target<'a>> {
    let (ours, quota) = (search.contender.queue.node, ledger.quota());
    let holder = quota.holder_of(ours, search.usage);
    let target = |queue: &'a Queue| {
        let (our_side, side) = quota.sides(ours, queue.node);
        let owed = holder.is_some_and(|holder| holder >= our_side);
        Target { queue, class: if owed { Class::Owed } else { Class::Rival }, side }
    };
    let over = search.borrowers(ledger).into_iter().map(target);
    over.filter(|target| target.borrows(search, ledger) && search.candidates(target.queue).next().is_some())
        .collect()
}

impl Target<'_> {
    /// Whether it is over, and so is each cohort between it and us.
    fn borrows(&self, search: &Search, ledger: &Ledger) -> bool {
        let mut path = ledger.quota().path(self.queue.node).take_while(|node| *node >= self.side);
        path.all(|node| search.is_over(node, ledger))
    }

    fn grounds(&self, search: &Search, holder: &Holder) -> Grounds {
        let (contender, priority) = (search.contender, holder.tenure.priority);
        let threshold = contender.queue.spec.preemption.while_borrowing;
        let cheap = threshold.is_some_and(|most| priority <= most && priority < contender.shape.priority);
        match self.class {
            Class::Own => Grounds::SameQueue,
            Class::Rival if cheap => Grounds::WhileBorrowing,
            Class::Owed | Class::Rival => Grounds::Reclaim,
        }
    }

    /// A workload that will itself borrow has nothing to reclaim from a rival.
    fn pool<'a>(&'a self, search: Search<'a>) -> Pool<'a> {
        let allowed = move |holder: &Holder| {
            search.within_nominal
                || self.class != Class::Rival
                || self.grounds(&search, holder) != Grounds::Reclaim
        };
        Pool::new(self.queue.node, search.candidates(self.queue).filter(move |holder| allowed(holder)))
    }
}

fn attempt(search: Search, targets: &[Target], ledger: &mut Ledger) -> Option<Vec<Victim>> {
    let mut victims = Vec::new();
    for class in [Class::Owed, Class::Rival, Class::Own] {
        let of_class = targets.iter().filter(|target| target.class == class);
        let mut pools: Vec<_> = of_class.map(|target| (target, target.pool(search))).collect();
        while let Some(index) = least_senior(&pools) {
            let (target, pool) = &mut pools[index];
            let Some(holder) = pool.next().filter(|_| class == Class::Own || target.borrows(&search, ledger))
            else {
                pools.swap_remove(index);
                continue;
            };
            if search.remove(pool.victim(holder, target.grounds(&search, holder)), &mut victims, ledger) {
                return Some(search.give_back(victims, ledger));
            }
        }
    }
    None
}

fn least_senior(pools: &[(&Target, Pool)]) -> Option<usize> {
    let next = pools.iter().enumerate().filter_map(|(index, (_, pool))| Some((pool.seniority()?, index)));
    next.min().map(|(_, index)| index)
}
