//! Preemption gates. A workload with a closed gate is given only what needs no victim.
//!
//! Opportunistic workloads are victims too. A run leaves them out while it decides on regular workloads, so they
//! are put back whenever a gated workload is judged.

use foldhash::HashSet;

use super::Run;
use crate::Name;
use crate::layout::Queue;
use crate::lines::Head;
use crate::proposal::{Proposal, Scope};
use crate::why::Why;
use crate::workload::Shape;

impl Run<'_> {
    /// What a head would be given. A gated head that needs victims gets that as its obstacle.
    pub(super) fn propose(
        &mut self,
        queue: &Queue,
        head: &Head,
        scope: Scope,
        gone: &HashSet<Name>,
    ) -> Proposal {
        let ungated = self.propose_ungated(queue, head, scope, gone);
        if !head.shape.preemption_gated || ungated.obstacle().is_some() {
            return ungated;
        }
        let beside_guests = self.future.guests_are_lifted.then(|| {
            self.with_guests_if_gated(&head.shape, |run| run.propose_ungated(queue, head, scope, gone))
        });
        match beside_guests {
            Some(proposal) if proposal.obstacle().is_none() && proposal.victims.is_empty() => proposal,
            None if ungated.victims.is_empty() => ungated,
            _ => ungated.turned_down(Why::PreemptionGated),
        }
    }

    /// Judges a workload with the opportunistic workloads in their places, if it may not evict them.
    pub(super) fn with_guests_if_gated<T>(&mut self, shape: &Shape, judge: impl FnOnce(&mut Self) -> T) -> T {
        if !(shape.preemption_gated && self.future.guests_are_lifted) {
            return judge(self);
        }
        let without_guests = self.ledger.mark();
        self.crowds.iter().for_each(|crowd| self.ledger.take(crowd.node, &crowd.sum));
        let result = judge(self);
        self.ledger.rewind(without_guests);
        result
    }
}
