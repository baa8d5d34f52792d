//! The order in which a cycle handles its proposals.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use super::cycle::Entry;
use crate::lines::Rank;
use crate::quota::{Forest, NodeId, Share};

/// The proposals that are left.
pub struct Order<'a> {
    /// From last to first, unless there is a bracket.
    entries: Vec<Option<Entry<'a>>>,
    bracket: Option<Bracket>,
}

/// A tournament: each cohort passes up the best of its children's best. A claim moves only the shares above
/// its own queue, so only those heats are run again.
#[derive(Default)]
struct Bracket {
    /// By cohort, with one entrant from each child. A queue with no cohort has one of its own.
    heats: BTreeMap<NodeId, BinaryHeap<Reverse<Entrant>>>,
    /// Those that have entrants left.
    roots: BTreeSet<NodeId>,
    /// The queue of the latest winner.
    vacated: Option<NodeId>,
}

/// Lower wins.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Entrant {
    borrows: bool,
    share: Share,
    rank: Rank,
    entry: usize,
}

impl<'a> Order<'a> {
    /// Those that borrow from less far up go first, then by rank; or, given `shares`, those with the lowest.
    pub fn new(entries: Vec<Entry<'a>>, shares: Option<&Forest>) -> Self {
        // With fewer than two that claim anything, the order cannot matter.
        let shares = shares.filter(|_| entries.iter().filter(|entry| entry.claims()).nth(1).is_some());
        let mut entries: Vec<_> = entries.into_iter().map(Some).collect();
        let bracket = shares.map(|quota| Bracket::of(&entries, quota));
        if bracket.is_none() {
            entries.sort_by_cached_key(|it| {
                Reverse(it.as_ref().map(|it| (it.proposal.level, it.head.rank.clone())))
            });
        }
        Self { entries, bracket }
    }

    pub fn next(&mut self, quota: &Forest) -> Option<Entry<'a>> {
        let Some(bracket) = &mut self.bracket else { return self.entries.pop()? };
        let winner = bracket.take_winner(&self.entries, quota)?;
        self.entries[winner].take()
    }
}

impl Bracket {
    fn of(entries: &[Option<Entry>], quota: &Forest) -> Self {
        let mut bracket = Self::default();
        for (index, entry) in entries.iter().flatten().enumerate() {
            let queue = entry.queue.node;
            let heat = quota.path(queue).nth(1).unwrap_or(queue);
            bracket.roots.insert(quota.root(queue));
            bracket.enter(heat, Entrant::through(queue, (index, entry), quota));
        }
        // A parent comes before its children, so this goes from the leaves up.
        let mut next = bracket.heats.keys().next_back().copied();
        while let Some(cohort) = next {
            quota.steps(cohort).take(1).for_each(|step| bracket.pass_up(step, entries, quota));
            next = bracket.heats.range(..cohort).next_back().map(|(cohort, _)| *cohort);
        }
        bracket
    }

    fn enter(&mut self, heat: NodeId, entrant: Entrant) {
        self.heats.entry(heat).or_default().push(Reverse(entrant));
    }

    fn leader(&self, heat: NodeId) -> Option<usize> {
        self.heats.get(&heat)?.peek().map(|Reverse(entrant)| entrant.entry)
    }

    fn pass_up(&mut self, (child, parent): (NodeId, NodeId), entries: &[Option<Entry>], quota: &Forest) {
        if let Some((index, Some(entry))) = self.leader(child).map(|index| (index, &entries[index])) {
            self.enter(parent, Entrant::through(child, (index, entry), quota));
        }
    }

    /// Of several trees, the last goes first.
    fn take_winner(&mut self, entries: &[Option<Entry>], quota: &Forest) -> Option<usize> {
        if let Some(queue) = self.vacated.take() {
            quota.steps(queue).for_each(|step| self.pass_up(step, entries, quota));
        }
        while self.leader(*self.roots.last()?).is_none() {
            self.roots.pop_last();
        }
        let winner = self.leader(*self.roots.last()?)?;
        self.vacated = Some(entries[winner].as_ref()?.queue.node);
        for node in self.vacated.into_iter().flat_map(|queue| quota.path(queue)) {
            self.heats.get_mut(&node).and_then(BinaryHeap::pop);
        }
        Some(winner)
    }
}

impl Entrant {
    fn through(
        child: NodeId,
        (entry, Entry { queue, head, proposal, .. }): (usize, &Entry),
        quota: &Forest,
    ) -> Self {
        let more = quota.reaching(child, queue.node, &proposal.usage);
        let mut asked = proposal.usage.iter().filter(|(_, amount)| *amount > 0);
        let borrows = asked.any(|(slot, _)| !quota.account(child, slot).holds(more.get(slot)));
        Self { borrows, share: quota.share(child, &more), rank: head.rank.clone(), entry }
    }
}
