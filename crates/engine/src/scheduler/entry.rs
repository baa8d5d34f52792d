//! The entries of a cycle, and the order in which the cycle processes them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use crate::Preempts;
use crate::config::Queue;
use crate::flavor_assigner::{FlavorAssignment, Mode};
use crate::quota::{DominantResourceShare, Forest, VertexId};
use crate::set_aside::{AppliesTo, SetAside};
use crate::workloads::{Head, Rank};

/// A queue's head with its flavor assignment.
pub struct Entry<'a> {
    pub queue: &'a Queue,
    pub head: Head,
    pub assignment: FlavorAssignment,
    /// The assignment may not have tried every flavor.
    pub skipped_flavors: bool,
}

impl Entry<'_> {
    /// Returns whether the entry keeps quota from later entries even when rejected. A queue that can reclaim its quota
    /// from any workload (`reclaimWithinCohort: Any`) has no need to.
    pub fn keeps_quota(&self) -> bool {
        matches!(self.assignment.mode, Mode::Preempt(_))
            && self.queue.spec.preemption.reclaim != Preempts::Any
    }

    /// Returns the part of the assignment that the queue's limits allow, to be kept from the cycle's later entries.
    pub fn quota_to_keep(&self, quota: &Forest) -> SetAside {
        let usage = self.assignment.usage.map(|fr, amount| {
            let account = quota.account(self.queue.vertex, fr);
            let limit =
                if self.assignment.borrowing_level == 0 { Some(0) } else { account.quota.borrowing_limit };
            limit.map_or(amount, |limit| amount.min(account.quota.nominal + limit - account.used).max(0))
        });
        SetAside::usage(self.queue, usage, self.assignment.nodes.clone(), AppliesTo::All)
    }
}

/// Returns whether at least two entries may take quota from later entries. Otherwise their order cannot matter.
pub fn order_matters(entries: &[Entry]) -> bool {
    entries.iter().filter(|entry| entry.assignment.is_admissible() || entry.keeps_quota()).nth(1).is_some()
}

/// The entries that have not been processed yet.
pub struct EntryOrder<'a> {
    /// Ordered from last to first, unless there is a tournament.
    entries: Vec<Option<Entry<'a>>>,
    tournament: Option<Tournament>,
}

/// The order under fair sharing. Each cohort picks the entry of its child with the lowest share, and hands that entry
/// to its parent. An admission moves only the shares above its own queue, so only those cohorts pick again.
#[derive(Default)]
struct Tournament {
    /// The entrants at each cohort, one from each child. A queue with no cohort is listed under itself.
    entrants: BTreeMap<VertexId, BinaryHeap<Reverse<Entrant>>>,
    /// The roots that have entrants left.
    roots: BTreeSet<VertexId>,
    last_winner: Option<VertexId>,
}

/// Lower wins.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Entrant {
    borrows: bool,
    share: DominantResourceShare,
    rank: Rank,
    index: usize,
}

impl<'a> EntryOrder<'a> {
    /// Orders entries by borrowing level and then by rank, or under fair sharing by the lowest share.
    pub fn new(entries: Vec<Entry<'a>>, has_fair_sharing: bool, quota: &Forest) -> Self {
        let is_by_share = has_fair_sharing && order_matters(&entries);
        let mut entries: Vec<_> = entries.into_iter().map(Some).collect();
        if !is_by_share {
            let key = |entry: &Entry| (entry.assignment.borrowing_level, entry.head.rank.clone());
            entries.sort_by_cached_key(|entry| Reverse(entry.as_ref().map(key)));
        }
        Self { tournament: is_by_share.then(|| Tournament::new(&entries, quota)), entries }
    }

    pub fn next(&mut self, quota: &Forest) -> Option<Entry<'a>> {
        let Some(tournament) = &mut self.tournament else { return self.entries.pop()? };
        let winner = tournament.take_winner(&self.entries, quota)?;
        self.entries[winner].take()
    }
}

impl Tournament {
    fn new(entries: &[Option<Entry>], quota: &Forest) -> Self {
        let mut tournament = Self::default();
        for (index, entry) in entries.iter().flatten().enumerate() {
            let queue = entry.queue.vertex;
            tournament.roots.insert(quota.root(queue));
            tournament.enter((queue, quota.parent(queue).unwrap_or(queue)), index, entry, quota);
        }
        // A parent's id is lower than its children's, so this goes from the leaves up.
        let mut next = tournament.entrants.keys().next_back().copied();
        while let Some(cohort) = next {
            quota.edges(cohort).take(1).for_each(|edge| tournament.promote(edge, entries, quota));
            next = tournament.entrants.range(..cohort).next_back().map(|(cohort, _)| *cohort);
        }
        tournament
    }

    /// Enters an entry at a cohort, with the share that the cohort's child would have if the entry were admitted.
    fn enter(&mut self, (child, cohort): (VertexId, VertexId), index: usize, entry: &Entry, quota: &Forest) {
        let extra = quota.propagate(child, entry.queue.vertex, &entry.assignment.usage);
        let mut requested = entry.assignment.usage.iter().filter(|(_, amount)| *amount > 0);
        let borrows = requested.any(|(fr, _)| !quota.account(child, fr).covers(extra.get(fr)));
        let entrant =
            Entrant { borrows, share: quota.share_with(child, &extra), rank: entry.head.rank.clone(), index };
        self.entrants.entry(cohort).or_default().push(Reverse(entrant));
    }

    fn best_at(&self, cohort: VertexId) -> Option<usize> {
        self.entrants.get(&cohort)?.peek().map(|Reverse(entrant)| entrant.index)
    }

    fn promote(&mut self, edge: (VertexId, VertexId), entries: &[Option<Entry>], quota: &Forest) {
        if let Some((index, Some(entry))) = self.best_at(edge.0).map(|index| (index, &entries[index])) {
            self.enter(edge, index, entry, quota);
        }
    }

    /// Returns the index of the next entry. Of several trees, the last goes first.
    fn take_winner(&mut self, entries: &[Option<Entry>], quota: &Forest) -> Option<usize> {
        if let Some(queue) = self.last_winner.take() {
            quota.edges(queue).for_each(|edge| self.promote(edge, entries, quota));
        }
        while self.best_at(*self.roots.last()?).is_none() {
            self.roots.pop_last();
        }
        let winner = self.best_at(*self.roots.last()?)?;
        for vertex in quota.path(*self.last_winner.insert(entries[winner].as_ref()?.queue.vertex)) {
            self.entrants.get_mut(&vertex).and_then(BinaryHeap::pop);
        }
        Some(winner)
    }
}
