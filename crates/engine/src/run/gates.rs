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
        let beside_guests = (!self.future.waived.is_empty())
            .then(|| self.bound(&head.shape, |run| run.propose_ungated(queue, head, scope, gone)));
        match beside_guests {
            Some(proposal) if proposal.obstacle().is_none() && proposal.victims.is_empty() => proposal,
            None if ungated.victims.is_empty() => ungated,
            _ => ungated.turned_down(Why::PreemptionGated),
        }
    }
}
