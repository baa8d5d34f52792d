//! The order in which a cycle handles its proposals.

use super::cycle::Entry;
use crate::quota::Forest;

/// The proposals that are left.
pub struct Order<'a> {
    /// From last to first.
    entries: Vec<Entry<'a>>,
    by_share: bool,
}

impl<'a> Order<'a> {
    /// Those that borrow from less far up go first, then by rank; or those with the lowest share.
    pub fn new(mut entries: Vec<Entry<'a>>, by_share: bool) -> Self {
        entries.sort_by(|a, b| (b.proposal.level, &b.head.rank).cmp(&(a.proposal.level, &a.head.rank)));
        Self { entries, by_share }
    }

    /// Shares move with each claim, so they are compared afresh each time.
    pub fn next(&mut self, quota: &Forest) -> Option<Entry<'a>> {
        // With fewer than two that claim anything, the order cannot matter.
        let mut claimants =
            self.entries.iter().filter(|entry| entry.proposal.obstacle().is_none() || entry.guards_quota());
        if !self.by_share || claimants.nth(1).is_none() {
            return self.entries.pop();
        }
        let entrants = self.entries.iter().enumerate().map(|(index, entry)| (entry.queue.node, index));
        let winner = quota.tournament(entrants, |index, child| {
            let Entry { queue, head, proposal, .. } = &self.entries[*index];
            let more = quota.reaching(child, queue.node, &proposal.usage);
            let mut asked = proposal.usage.iter().filter(|(_, amount)| *amount > 0);
            let borrows = asked.any(|(slot, _)| !quota.account(child, slot).holds(more.get(slot)));
            Some((borrows, quota.share(child, &more), &head.rank))
        })?;
        Some(self.entries.remove(winner))
    }
}
