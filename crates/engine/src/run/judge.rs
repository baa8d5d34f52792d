//! What one head would be given, clear of any bookings, and parking it if that is nothing.

use foldhash::HashSet;

use super::Run;
use crate::Name;
use crate::backfill::{Claim, InTheWay};
use crate::layout::Queue;
use crate::lines::Head;
use crate::proposal::{Proposal, Scope, propose};
use crate::room::Place;
use crate::victims::Victim;
use crate::why::Why;
use crate::workload::pod_count;

impl Run<'_> {
    /// Where a proposal fits, once its victims and these `others` have gone.
    pub(super) fn fit(
        &mut self,
        (queue, head): (&Queue, &Head),
        proposal: &Proposal,
        others: &[Victim],
    ) -> Option<Place> {
        let demand = proposal.demand(queue, &head.shape);
        self.bound(&head.shape, |run| {
            let in_the_way = InTheWay::of(&run.claims, (queue, head), proposal, run.now);
            in_the_way.fit(demand, proposal, others, &mut run.ledger)
        })
    }

    /// A proposal that would delay a booking makes way for one that does not, or else gets its obstacle.
    pub(super) fn propose_ungated(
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
        let in_the_way = InTheWay::of(&claims, (queue, head), &first, self.now);
        let demand = first.demand(queue, &head.shape);
        let is_contested =
            |claim: &&Claim| claim.footprint.usage.iter().any(|(slot, _)| first.usage.has(slot));
        let proposal = match in_the_way.binding().find(is_contested).or(in_the_way.binding().next()) {
            Some(claim) if in_the_way.fit(demand, &first, &[], &mut self.ledger).is_none() => {
                self.bookings.held_back.insert(queue.name.clone());
                let other = self.propose_around(&claims, (queue, head), scope);
                other.unwrap_or_else(|| first.turned_down(Why::KeptFor(claim.rank.workload.clone())))
            }
            _ => first,
        };
        self.claims = claims;
        proposal
    }

    /// In other flavors, or with fewer pods: clear of all bookings, or within its queue's nominal quota.
    fn propose_around(
        &mut self,
        claims: &[Claim],
        (queue, head): (&Queue, &Head),
        scope: Scope,
    ) -> Option<Proposal> {
        queue.has_a_choice(&head.shape).then_some(())?;
        let proposals = [false, true].map(|borrows| {
            let in_the_way = InTheWay::new(claims, (queue, head), borrows, Some(self.now));
            let asides = in_the_way.binding().map(|claim| &claim.aside);
            self.contending((queue, head), &HashSet::default(), |contender, ledger| {
                ledger.with_set_asides(asides, |ledger| {
                    propose(&contender.unarmed().borrowing(borrows), scope, ledger)
                })
            })
        });
        proposals.into_iter().filter(|it| it.obstacle().is_none()).max_by_key(|it| pod_count(&it.pod_sets))
    }

    /// A strict queue lets later workloads pass the one that has its booking, and any after that one.
    pub(super) fn blocks_its_line(&self, queue: &Queue, head: &Head) -> bool {
        let is_passable = |claim: &Claim| claim.queue == queue.node && claim.rank <= head.rank;
        queue.spec.strict && !self.claims.iter().any(is_passable)
    }

    /// Takes a head out of its line, with all of its shape that would fare no better.
    pub(super) fn park(&mut self, queue: &Queue, head: &Head, why: Why) {
        let in_the_way = InTheWay::new(&self.claims, (queue, head), true, Some(self.now));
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
