//! Keeping a workload out of the way of bookings.

use foldhash::HashSet;

use super::Run;
use crate::backfill::Claim;
use crate::holders::Footprint;
use crate::layout::Queue;
use crate::ledger::Ledger;
use crate::lines::Head;
use crate::proposal::{Proposal, Scope, propose};
use crate::room::{Demand, Place};
use crate::victims::{Victim, lift_all};
use crate::why::Why;
use crate::{Instant, Name};

/// The claims that would still find a workload running if it started now.
struct InTheWay<'c> {
    /// Each with whether the workload has to respect it. It keeps clear of the others only if it can.
    claims: Vec<(&'c Claim, bool)>,
}

impl<'c> InTheWay<'c> {
    /// One that outranks its queue's booking takes that booking's place among the others.
    fn new(all: &'c [Claim], (queue, head): (&Queue, &Head), borrows: bool, now: Instant) -> Self {
        let own = all.iter().position(|claim| claim.yields_to(queue.node, &head.rank));
        let end = head.time_limit.map(|limit| now.after(limit));
        let others =
            all.iter().enumerate().filter(|(index, it)| Some(*index) != own && !it.begins_after(end));
        let binds = |index, claim: &Claim| {
            own.is_none_or(|own| index < own) && (borrows || claim.queue == queue.node)
        };
        Self { claims: others.map(|(index, claim)| (claim, binds(index, claim))).collect() }
    }

    fn binding(&self) -> impl Iterator<Item = &'c Claim> + Clone {
        self.claims.iter().filter(|(_, binds)| *binds).map(|(claim, _)| *claim)
    }

    /// `others` are the victims of other workloads, which a claim may be counting on.
    fn fit(
        &self,
        demand: Demand,
        proposal: &Proposal,
        others: &[Victim],
        ledger: &mut Ledger,
    ) -> Option<Place> {
        let Proposal { usage, victims, .. } = proposal;
        let is_bound = self.binding().next().is_some();
        if !victims.is_empty() {
            let place = ledger.trying(|ledger| {
                lift_all(others.iter().chain(victims), ledger);
                ledger.fit(demand, usage)
            })?;
            let taken = Footprint { usage: usage.clone(), place, pod_sets: Vec::new() };
            let is_borne =
                self.binding().all(|claim| claim.bears(demand.queue.node, &taken, victims, ledger));
            return is_borne.then_some(taken.place);
        }
        ledger.trying(|ledger| {
            lift_all(others.iter().filter(|_| !is_bound), ledger);
            let all = self.claims.iter().map(|(claim, _)| &claim.aside);
            ledger.without(all, |ledger| ledger.fit(demand, usage)).or_else(|| {
                self.claims.iter().any(|(_, binds)| !binds).then_some(())?;
                ledger.without(self.binding().map(|claim| &claim.aside), |ledger| ledger.fit(demand, usage))
            })
        })
    }
}

impl Run<'_> {
    /// Where a proposal fits, once its victims and these `others` have gone.
    pub(super) fn fit(
        &mut self,
        (queue, head): (&Queue, &Head),
        proposal: &Proposal,
        others: &[Victim],
    ) -> Option<Place> {
        let demand = Demand { queue, shape: &head.shape, site: proposal.site.as_ref() };
        let in_the_way = InTheWay::new(&self.claims, (queue, head), proposal.level > 0, self.now);
        in_the_way.fit(demand, proposal, others, &mut self.ledger)
    }

    /// A proposal that would delay a booking makes way for one that does not, or else gets its obstacle.
    pub(super) fn propose(
        &mut self,
        queue: &Queue,
        head: &Head,
        scope: Scope,
        gone: &HashSet<Name>,
    ) -> Proposal {
        let first =
            self.contending((queue, head), gone, |contender, ledger| propose(contender, scope, ledger));
        if self.claims.is_empty() || first.obstacle().is_some() {
            return first;
        }
        let claims = std::mem::take(&mut self.claims);
        let in_the_way = InTheWay::new(&claims, (queue, head), first.level > 0, self.now);
        let demand = Demand { queue, shape: &head.shape, site: first.site.as_ref() };
        let is_contested =
            |claim: &&Claim| claim.footprint.usage.iter().any(|(slot, _)| first.usage.has(slot));
        let proposal = match in_the_way.binding().find(is_contested).or(in_the_way.binding().next()) {
            Some(claim) if in_the_way.fit(demand, &first, &[], &mut self.ledger).is_none() => {
                let other = self.propose_around(&in_the_way, (queue, head), scope);
                other.unwrap_or_else(|| first.turned_down(Why::KeptFor(claim.rank.workload.clone())))
            }
            _ => first,
        };
        self.claims = claims;
        proposal
    }

    /// In other flavors, or with fewer pods.
    fn propose_around(
        &mut self,
        in_the_way: &InTheWay,
        (queue, head): (&Queue, &Head),
        scope: Scope,
    ) -> Option<Proposal> {
        queue.has_a_choice(&head.shape).then_some(())?;
        let asides = in_the_way.binding().map(|claim| &claim.aside);
        let proposal = self.contending((queue, head), &HashSet::default(), |contender, ledger| {
            ledger.without(asides, |ledger| propose(&contender.unarmed(), scope, ledger))
        });
        proposal.obstacle().is_none().then_some(proposal)
    }

    /// A strict queue lets later workloads pass the one that has its booking, and any after that one.
    pub(super) fn blocks_its_line(&self, queue: &Queue, head: &Head) -> bool {
        let is_passable = |claim: &Claim| claim.queue == queue.node && claim.rank <= head.rank;
        queue.spec.strict && !self.claims.iter().any(is_passable)
    }

    /// Takes a head out of its line, with all of its shape that would fare no better.
    pub(super) fn park(&mut self, queue: &Queue, head: &Head, why: Why) {
        let in_the_way = InTheWay::new(&self.claims, (queue, head), true, self.now);
        let workload = &head.rank.workload;
        match (&why, self.lines.why(workload), in_the_way.binding().next()) {
            (Why::KeptFor(_), ..) => {
                let latest = in_the_way.binding().filter_map(|claim| claim.starts_by).max();
                let longest = latest.map_or(-1, |start| start.0.saturating_sub(self.now.0));
                self.lines.skip_to_shorter(&head.rank, longest, why);
            }
            // Each booking that is served would otherwise have all that waits explained twice.
            (_, Some(Why::KeptFor(_)), Some(claim)) if why.is_crowding() => {
                self.lines.park(workload, Why::KeptFor(claim.rank.workload.clone()));
            }
            _ => return self.lines.park(workload, why),
        }
        self.bookings.held_back.insert(queue.name.clone());
    }
}
