//! Classical preemption, without fair sharing. Candidates come first from the borrowers of the preemptor's own quota,
//! then from other borrowers, and last from the preemptor's queue. Within each class, the lowest priority goes first,
//! and then the latest quota reservation. `fill_back` then spares the victims that are not needed, leaving a minimal set.

use super::Borrowing::{self, MayBorrow, WithinNominal};
use super::candidates::{Candidates, first_to_evict};
use super::{Victim, VictimSearch};
use crate::PreemptionReason;
use crate::config::Queue;
use crate::ledger::Ledger;
use crate::quota::{Forest, VertexId};
use crate::workloads::ReservedInfo;

/// Ordered as the queues are searched.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    /// The preemptor's subtree below the common ancestor has enough quota of its own, which the queue has borrowed.
    Reclaim,
    /// The preemptor's subtree would have to borrow too.
    BothBorrow,
    SameQueue,
}

/// A queue to take victims from.
struct VictimQueue<'a> {
    queue: &'a Queue,
    class: Class,
    /// The top of the queue's subtree: the child of the lowest cohort that also contains the preemptor.
    subtree: VertexId,
}

pub fn victims(search: &VictimSearch, ledger: &mut Ledger) -> Option<Vec<Victim>> {
    let (own, quota) = (search.preemptor.queue, ledger.quota());
    let mut queues = other_queues(search, quota);
    let preempts_while_borrowing = own.spec.preemption.while_borrowing.is_some();
    let is_nominal_used_up = search.contested.iter().any(|fr| !quota.account(own.vertex, *fr).covers(1));
    let is_any_reclaimable = queues.iter().any(|queue| queue.class == Class::Reclaim);
    // A search lets the preemptor borrow, or keeps it within its nominal quota. The second has more candidates.
    let searches: &[Borrowing] = match preempts_while_borrowing {
        // All victims come from the preemptor's own queue, so its borrowing costs no other queue a workload.
        _ if queues.is_empty() => &[MayBorrow],
        // Without `borrowWithinCohort`, a queue at its nominal quota may take nothing from a fellow borrower.
        false if is_nominal_used_up => &[MayBorrow],
        // Only a preemptor within its nominal quota may preempt the other queues, which go before its own queue.
        false if !is_any_reclaimable => &[WithinNominal, MayBorrow],
        // A preemptor that may borrow has less to free. One that does not borrow has more candidates.
        _ => &[MayBorrow, WithinNominal],
    };
    queues.push(VictimQueue { queue: own, class: Class::SameQueue, subtree: own.vertex });
    searches.iter().find_map(|&borrowing| {
        ledger.with_rollback(|ledger| search_once(VictimSearch { borrowing, ..*search }, &queues, ledger))
    })
}

/// Returns the other queues that have candidates.
fn other_queues<'a>(search: &VictimSearch<'a>, quota: &Forest) -> Vec<VictimQueue<'a>> {
    let ours = search.preemptor.queue.vertex;
    let covering = quota.lowest_covering(ours, search.usage);
    let classify = |queue: &'a Queue| {
        let (our_subtree, subtree) = quota.sides(ours, queue.vertex);
        let is_covered = covering.is_some_and(|vertex| vertex.is_at_or_below(our_subtree));
        let class = if is_covered { Class::Reclaim } else { Class::BothBorrow };
        VictimQueue { queue, class, subtree }
    };
    let borrowers = search.borrowers(quota).into_iter().map(classify);
    let has_candidates = |queue| search.candidates(queue).next().is_some();
    borrowers.filter(|other| other.is_borrowing(search, quota) && has_candidates(other.queue)).collect()
}

impl VictimQueue<'_> {
    /// Returns whether the queue, and each cohort above it in its subtree, borrows a contested flavor-resource.
    fn is_borrowing(&self, search: &VictimSearch, quota: &Forest) -> bool {
        let mut path = quota.path(self.queue.vertex).take_while(|vertex| vertex.is_at_or_below(self.subtree));
        path.all(|vertex| search.borrows_contested(vertex, quota))
    }

    fn reason(&self, search: &VictimSearch, candidate: &ReservedInfo) -> PreemptionReason {
        let (preemptor, priority) = (search.preemptor, candidate.state.priority);
        let threshold = preemptor.queue.spec.preemption.while_borrowing;
        let is_low = Some(priority) <= threshold && priority < preemptor.shape.priority;
        match self.class {
            Class::SameQueue => PreemptionReason::InClusterQueue,
            Class::BothBorrow if is_low => PreemptionReason::WhileBorrowing,
            Class::Reclaim | Class::BothBorrow => PreemptionReason::Reclaim,
        }
    }

    /// Returns the candidates. A preemptor that will itself borrow has nothing to reclaim from another borrower.
    fn candidates<'a>(&'a self, search: VictimSearch<'a>) -> Candidates<'a> {
        let may_reclaim = search.borrowing == WithinNominal || self.class != Class::BothBorrow;
        let is_allowed =
            move |it: &ReservedInfo| may_reclaim || self.reason(&search, it) != PreemptionReason::Reclaim;
        Candidates::new(self.queue.vertex, search.candidates(self.queue).filter(move |it| is_allowed(it)))
    }
}

/// Removes candidates, class by class and in eviction order, until the preemptor fits. Returns a minimal set of them.
fn search_once(search: VictimSearch, queues: &[VictimQueue], ledger: &mut Ledger) -> Option<Vec<Victim>> {
    let mut victims = Vec::new();
    for class in [Class::Reclaim, Class::BothBorrow, Class::SameQueue] {
        let of_class = queues.iter().filter(|queue| queue.class == class);
        let mut lists: Vec<_> = of_class.map(|queue| (queue, queue.candidates(search))).collect();
        while let Some(index) = first_to_evict(lists.iter().map(|(_, list)| list)) {
            let (queue, list) = &mut lists[index];
            let is_eligible = class == Class::SameQueue || queue.is_borrowing(&search, ledger.quota());
            let Some(candidate) = list.next().filter(|_| is_eligible) else {
                lists.swap_remove(index);
                continue;
            };
            if search.remove(list.victim(candidate, queue.reason(&search, candidate)), &mut victims, ledger) {
                return Some(search.fill_back(victims, ledger));
            }
        }
    }
    None
}
