//! Preemption: finds the victims that a workload has to evict in order to fit.
//!
//! A search removes candidates from the ledger one by one until the workload fits. `fill_back` then puts back each
//! victim that is not needed, which leaves a minimal set. Candidates go from the lowest priority up, and within a
//! priority from the latest quota reservation back. `candidates` says who is a candidate and defines that order.
//! `classical` takes candidates by class of queue. `fair_sharing` takes them from the queue with the largest share, as
//! far as `preemptionStrategies` allows.

mod candidates;
mod classical;
mod fair_sharing;
mod opportunistic;
mod precheck;
mod preemptor;

use std::sync::Arc;

pub use self::candidates::{EvictionOrder, eviction_order};
pub use self::opportunistic::{Displacer, frees_what_lacks};
pub use self::precheck::PreemptionPrecheck;
pub use self::preemptor::{NONE_IGNORED, Preemptor, Rounds};
use crate::PreemptionReason;
use crate::capacity::PlacementRequest;
use crate::ledger::Ledger;
use crate::quota::{FlavorResource, Forest, Usage, VertexId};
use crate::workloads::ReservedInfo;

#[derive(Clone)]
pub struct Victim {
    pub workload: Arc<ReservedInfo>,
    pub queue: VertexId,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The preemptor is entitled to evict the victim.
    Chosen(PreemptionReason),
    /// The preemptor chose the victim in an earlier pass.
    PreemptedEarlier,
    /// The victim is evicted already, and takes the place of a victim that the preemptor is entitled to.
    Substitute,
}

impl Victim {
    pub fn new(workload: &Arc<ReservedInfo>, queue: VertexId, role: Role) -> Self {
        Self { workload: workload.clone(), queue, role }
    }
}

pub fn remove_all<'v>(victims: impl IntoIterator<Item = &'v Victim>, ledger: &mut Ledger) {
    victims.into_iter().for_each(|victim| ledger.remove(victim.queue, &victim.workload.footprint));
}

/// Reduces the removed victims to a minimal set, as Kueue's `fillBackWorkloads` does. Victims are put back from the
/// last removed to the first, and a victim is spared if the preemptor still fits. Returns the victims that are needed.
pub fn fill_back(
    mut victims: Vec<Victim>,
    ledger: &mut Ledger,
    fits: impl Fn(&Ledger) -> bool,
) -> Vec<Victim> {
    victims.reverse();
    victims.retain(|victim| {
        let without_victim = ledger.mark();
        ledger.add(victim.queue, &victim.workload.footprint);
        let is_needed = !fits(ledger);
        if is_needed {
            ledger.rewind(without_victim);
        }
        is_needed
    });
    victims.reverse();
    victims
}

/// A search for a minimal set of victims. It leaves the ledger as it was, and returns none if there are too few.
#[derive(Clone, Copy)]
pub struct VictimSearch<'a> {
    preemptor: &'a Preemptor<'a>,
    usage: &'a Usage,
    /// The flavor-resources that need preemption.
    contested: &'a [FlavorResource],
    /// `None` if only quota matters.
    request: Option<PlacementRequest<'a>>,
    /// Only workloads on the request's target may be stopped.
    only_on_target: bool,
    /// The evicted workloads are already removed from the ledger as substitutes, so the search skips them.
    skips_evicted: bool,
    borrowing: Borrowing,
}

/// Whether the preemptor may borrow once its victims have stopped, or has to fit within its nominal quota.
#[derive(Clone, Copy, PartialEq)]
enum Borrowing {
    MayBorrow,
    WithinNominal,
}

impl<'a> VictimSearch<'a> {
    pub fn new(preemptor: &'a Preemptor, usage: &'a Usage, contested: &'a [FlavorResource]) -> Self {
        let (request, borrowing) = (None, Borrowing::MayBorrow);
        Self { preemptor, usage, contested, request, borrowing, only_on_target: false, skips_evicted: false }
    }

    pub fn with_placement(self, request: PlacementRequest<'a>, only_on_target: bool) -> Self {
        Self { request: Some(request), only_on_target, ..self }
    }

    pub fn victims(&self, ledger: &mut Ledger) -> Vec<Victim> {
        if !self.preemptor.may_preempt() {
            return Vec::new();
        }
        let found =
            ledger.with_rollback(|ledger| match &self.preemptor.context.config.settings.fair_sharing {
                Some(strategies) => fair_sharing::victims(self, strategies, ledger),
                None => classical::victims(self, ledger),
            });
        found.unwrap_or_default()
    }

    /// Finds victims, and replaces them as far as possible with workloads that are evicted already, of any priority.
    /// A workload that is entitled to no victims gets no substitutes, and competes for their quota once it is free.
    pub fn victims_preferring_evicted(&self, ledger: &mut Ledger) -> Vec<Victim> {
        let entitled_to = self.victims(ledger);
        let substitutes = if entitled_to.is_empty() { Vec::new() } else { self.substitutes() };
        if substitutes.is_empty() {
            return entitled_to;
        }
        ledger.with_rollback(|ledger| {
            remove_all(&substitutes, ledger);
            let search = Self { skips_evicted: true, ..*self };
            let others = if self.fits(ledger) { Vec::new() } else { search.victims(ledger) };
            remove_all(&others, ledger);
            let found = self.fits(ledger).then(|| [self.fill_back(substitutes, ledger), others].concat());
            found.unwrap_or(entitled_to)
        })
    }

    fn substitutes(&self) -> Vec<Victim> {
        let Preemptor { context, workloads, .. } = self.preemptor;
        let substitute = |workload: &Arc<ReservedInfo>| {
            Some(Victim::new(workload, context.queue(&workload.queue)?.vertex, Role::Substitute))
        };
        let evicted = workloads.reserved.evicted().filter(|evicted| !evicted.state.overdue);
        evicted.filter(|evicted| self.frees_contested(evicted)).filter_map(substitute).collect()
    }

    fn borrows_contested(&self, vertex: VertexId, quota: &Forest) -> bool {
        self.contested.iter().any(|fr| quota.account(vertex, *fr).is_borrowing())
    }

    fn fits(&self, ledger: &Ledger) -> bool {
        let (quota, queue) = (ledger.quota(), self.preemptor.queue);
        let is_owned =
            || self.usage.iter().all(|(fr, amount)| quota.account(queue.vertex, fr).covers(amount));
        quota.fits(queue.vertex, self.usage)
            && (self.borrowing == Borrowing::MayBorrow || is_owned())
            && self.request.is_none_or(|request| ledger.provider(queue).fits(request))
    }

    /// Removes one more victim, and returns whether the workload now fits.
    fn remove(&self, victim: Victim, victims: &mut Vec<Victim>, ledger: &mut Ledger) -> bool {
        remove_all([&victim], ledger);
        victims.push(victim);
        self.fits(ledger)
    }

    fn fill_back(&self, victims: Vec<Victim>, ledger: &mut Ledger) -> Vec<Victim> {
        fill_back(victims, ledger, |ledger| self.fits(ledger))
    }
}
