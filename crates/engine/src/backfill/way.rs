//! Which bookings a later workload could delay.

use super::Claim;
use crate::Instant;
use crate::holders::Footprint;
use crate::layout::Queue;
use crate::ledger::Ledger;
use crate::lines::Head;
use crate::proposal::Proposal;
use crate::room::{Demand, Place};
use crate::victims::{Victim, lift_all};

/// The claims that would still find a workload running.
pub struct InTheWay<'c> {
    /// Each with whether the workload has to respect it. It keeps clear of the others only if it can.
    claims: Vec<(&'c Claim, bool)>,
}

impl<'c> InTheWay<'c> {
    /// Nobody knows when a preemptor starts, and so when it ends.
    pub fn of(all: &'c [Claim], who: (&Queue, &Head), proposal: &Proposal, now: Instant) -> Self {
        Self::new(all, who, proposal.level > 0, (!proposal.awaits_others()).then_some(now))
    }

    /// One that outranks its queue's booking takes that booking's place among the others.
    pub fn new(
        all: &'c [Claim],
        (queue, head): (&Queue, &Head),
        borrows: bool,
        start: Option<Instant>,
    ) -> Self {
        let own = all.iter().position(|claim| claim.yields_to(queue.node, &head.rank));
        let end = start.zip(head.time_limit).map(|(start, limit)| start.after(limit));
        let others =
            all.iter().enumerate().filter(|(index, it)| Some(*index) != own && !it.begins_after(end));
        let binds = |index, claim: &Claim| {
            own.is_none_or(|own| index < own) && (borrows || claim.queue == queue.node)
        };
        Self { claims: others.map(|(index, claim)| (claim, binds(index, claim))).collect() }
    }

    pub fn binding(&self) -> impl Iterator<Item = &'c Claim> + Clone {
        self.claims.iter().filter(|(_, binds)| *binds).map(|(claim, _)| *claim)
    }

    /// `others` are the victims of other workloads, which a claim may be counting on.
    pub fn fit(
        &self,
        demand: Demand,
        proposal: &Proposal,
        others: &[Victim],
        ledger: &mut Ledger,
    ) -> Option<Place> {
        ledger.after_termination(proposal.assumes_terminated, |ledger| {
            self.fit_after_victims(demand, proposal, others, ledger)
        })
    }

    fn fit_after_victims(
        &self,
        demand: Demand,
        proposal: &Proposal,
        others: &[Victim],
        ledger: &mut Ledger,
    ) -> Option<Place> {
        let Proposal { usage, victims, seats, .. } = proposal;
        let is_bound = self.binding().next().is_some();
        if !victims.is_empty() {
            let place = ledger.trying(|ledger| {
                lift_all(others.iter().chain(victims), ledger);
                ledger.fit(demand, usage, seats)
            })?;
            let taken = Footprint { usage: usage.clone(), place, pod_sets: Vec::new() };
            let is_borne =
                self.binding().all(|claim| claim.bears(demand.queue.node, &taken, victims, ledger));
            return is_borne.then_some(taken.place);
        }
        ledger.trying(|ledger| {
            lift_all(others.iter().filter(|_| !is_bound), ledger);
            self.fit_sparing_the_oldest(demand, proposal, ledger)
        })
    }

    /// If it has to take what others have gathered, the youngest bookings are the first to lose it.
    fn fit_sparing_the_oldest(
        &self,
        demand: Demand,
        proposal: &Proposal,
        ledger: &mut Ledger,
    ) -> Option<Place> {
        let mut sparing = |count: usize| {
            let kept =
                self.claims.iter().enumerate().filter(move |(index, (_, binds))| *binds || *index < count);
            ledger.with_set_asides(kept.map(|(_, (claim, _))| &claim.aside), |ledger| {
                ledger.fit(demand, &proposal.usage, &proposal.seats)
            })
        };
        let best = sparing(self.claims.len());
        if best.is_some() || self.claims.iter().all(|(_, binds)| *binds) {
            return best;
        }
        let (mut best, mut enough, mut too_many) = (sparing(0)?, 0, self.claims.len());
        while enough + 1 < too_many {
            let middle = enough.midpoint(too_many);
            match sparing(middle) {
                Some(place) => (best, enough) = (place, middle),
                None => too_many = middle,
            }
        }
        Some(best)
    }
}
