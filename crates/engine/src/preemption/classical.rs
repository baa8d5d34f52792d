//! Classical preemption, without fair sharing. Victims come first from the borrowers of the preemptor's own quota, then
//! from other borrowers, and last from the preemptor's queue.

use super::candidates::{Candidates, first_to_evict};
use super::{Victim, VictimSearch};
use crate::PreemptionReason;
use crate::config::Queue;
use crate::ledger::Ledger;
use crate::quota::{Forest, VertexId};
use crate::workloads::WorkloadInfo;

/// Ordered as the queues are searched.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    /// The preemptor's side of the tree would cover the usage, had the other side not borrowed from it.
    Reclaim,
    BothBorrow,
    SameQueue,
}

/// A queue to take victims from.
struct VictimQueue<'a> {
    queue: &'a Queue,
    class: Class,
    /// The queue's highest ancestor that is not also the preemptor's.
    side: VertexId,
}

pub fn victims(search: &VictimSearch, ledger: &mut Ledger) -> Option<Vec<Victim>> {
    let (own, quota) = (search.preemptor.queue, ledger.quota());
    let mut queues = other_queues(search, quota);
    let may_borrow = own.spec.preemption.while_borrowing.is_some();
    let is_nominal_used_up = search.contested.iter().any(|fr| !quota.account(own.vertex, *fr).covers(1));
    // Each attempt says whether the preemptor has to fit within its nominal quota.
    let attempts: &[bool] = match may_borrow {
        _ if queues.is_empty() => &[false],
        false if is_nominal_used_up => &[false],
        false if queues.iter().all(|queue| queue.class != Class::Reclaim) => &[true, false],
        _ => &[false, true],
    };
    queues.push(VictimQueue { queue: own, class: Class::SameQueue, side: own.vertex });
    attempts.iter().find_map(|&within_nominal| {
        ledger.trying(|ledger| attempt(VictimSearch { within_nominal, ..*search }, &queues, ledger))
    })
}

/// Returns the other queues that have candidates.
fn other_queues<'a>(search: &VictimSearch<'a>, quota: &Forest) -> Vec<VictimQueue<'a>> {
    let ours = search.preemptor.queue.vertex;
    let covering = quota.lowest_covering(ours, search.usage);
    let classify = |queue: &'a Queue| {
        let (our_side, side) = quota.sides(ours, queue.vertex);
        let class = if covering >= Some(our_side) { Class::Reclaim } else { Class::BothBorrow };
        VictimQueue { queue, class, side }
    };
    let borrowers = search.borrowers(quota).into_iter().map(classify);
    let has_candidates = |queue| search.candidates(queue).next().is_some();
    borrowers.filter(|other| other.is_borrowing(search, quota) && has_candidates(other.queue)).collect()
}

impl VictimQueue<'_> {
    /// Returns whether the queue, and each cohort above it on its side, borrows a contested flavor-resource.
    fn is_borrowing(&self, search: &VictimSearch, quota: &Forest) -> bool {
        let mut path = quota.path(self.queue.vertex).take_while(|vertex| *vertex >= self.side);
        path.all(|vertex| search.borrows_contested(vertex, quota))
    }

    fn reason(&self, search: &VictimSearch, candidate: &WorkloadInfo) -> PreemptionReason {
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
        let may_reclaim = search.within_nominal || self.class != Class::BothBorrow;
        let is_allowed =
            move |it: &WorkloadInfo| may_reclaim || self.reason(&search, it) != PreemptionReason::Reclaim;
        Candidates::new(self.queue.vertex, search.candidates(self.queue).filter(move |it| is_allowed(it)))
    }
}

fn attempt(search: VictimSearch, queues: &[VictimQueue], ledger: &mut Ledger) -> Option<Vec<Victim>> {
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
                return Some(search.reprieve(victims, ledger));
            }
        }
    }
    None
}
