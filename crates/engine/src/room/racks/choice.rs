//! Choosing domains for some pods. Ties go to the lesser path, so every list of domains is kept in that order.

use std::cmp::Reverse;

use super::domains::DomainId;
use super::tally::Tally;
use crate::topology::{Extent, Slice};

/// So many pods in each of some domains.
pub type Shares = Vec<(DomainId, u64)>;

/// What is to be placed, and where.
#[derive(Clone, Copy)]
pub struct Party<'a> {
    pub count: u64,
    pub extent: &'a Extent,
    pub slices: &'a [Slice],
    pub within: DomainId,
    pub is_balanced: bool,
}

impl Tally<'_> {
    /// The leaves, in the order of the pods' ranks.
    pub fn choose(&self, party: Party) -> Option<Shares> {
        if party.is_balanced {
            return self.most_even(party);
        } else if *party.extent != Extent::Unconstrained {
            return Some(self.fill(self.candidates(party).next()?, party));
        }
        (self.capacity(party.within) >= party.count).then_some(())?;
        let gaps = self.in_gaps(self.under(party.within, self.slice_depth(party)), party.count);
        Some(self.share_out(gaps, party, Self::in_gaps))
    }

    /// Of the narrowest domains that hold the party, takes the one whose smallest share is the largest.
    fn most_even(&self, party: Party) -> Option<Shares> {
        let (mut candidates, depth) =
            (self.candidates(party).peekable(), |it: &DomainId| self.domains.all[*it].depth);
        let narrowest = depth(candidates.peek()?);
        let fills = candidates.take_while(|it| depth(it) == narrowest).map(|it| self.fill(it, party));
        fills.min_by_key(|shares| Reverse(shares.iter().map(|(_, pods)| *pods).min()))
    }

    /// Each domain that the party may have to itself and that holds it, from the best down.
    pub fn candidates(&self, party: Party) -> impl Iterator<Item = DomainId> {
        self.depths(party).flat_map(move |depth| {
            let mut roomy = self.under(party.within, depth);
            roomy.retain(|it| self.capacity(*it) >= party.count);
            roomy.sort_by_key(|it| self.capacity(*it));
            roomy
        })
    }

    /// The most pods that any domain holds which the party may have to itself.
    pub fn most(&self, party: Party) -> u64 {
        let widest = self.under(party.within, self.depths(party).last().unwrap_or(0));
        widest.into_iter().map(|it| self.capacity(it)).max().unwrap_or(0)
    }

    /// In a domain that holds them all. Down to the level of slices, each level is chosen afresh among the
    /// children of all that were chosen above it.
    pub fn fill(&self, domain: DomainId, party: Party) -> Shares {
        let levels = self.domains.all[domain].depth..self.slice_depth(party);
        let chosen = levels.fold(vec![(domain, party.count)], |above, _| {
            self.in_few(above.iter().flat_map(|(it, _)| self.children(*it)).collect(), party.count)
        });
        self.share_out(
            if party.is_balanced { self.balance(chosen, party) } else { chosen },
            party,
            Self::in_few,
        )
    }

    /// Evens out whole slices among the chosen domains. What a small one has no room for goes to the larger.
    fn balance(&self, mut shares: Shares, party: Party) -> Shares {
        let size = party.slices.first().map_or(1, |slice| u64::from(slice.size).max(1));
        if !party.count.is_multiple_of(size) {
            return shares;
        }
        let mut by_room = Vec::from_iter(shares.iter_mut().rev());
        by_room.sort_by_key(|(domain, _)| self.capacity(*domain));
        let (mut slices_left, domains) = (party.count / size, by_room.len() as u64);
        for ((domain, pods), domains_left) in by_room.into_iter().zip((1..=domains).rev()) {
            let slices = (slices_left / domains_left).min(self.capacity(*domain) / size);
            (*pods, slices_left) = (slices * size, slices_left - slices);
        }
        shares
    }

    /// Those at this depth that have any room.
    pub fn under(&self, domain: DomainId, depth: usize) -> Vec<DomainId> {
        let levels = self.domains.all[domain].depth..depth;
        levels.fold(vec![domain], |above, _| above.into_iter().flat_map(|it| self.children(it)).collect())
    }

    fn children(&self, domain: DomainId) -> impl Iterator<Item = DomainId> {
        self.domains.all[domain].children.values().copied().filter(|it| self.capacity(*it) > 0)
    }

    /// From the narrowest.
    fn depths(&self, Party { extent, within, .. }: Party) -> impl Iterator<Item = usize> + use<> {
        let top = self.domains.all[within].depth;
        let asked = extent.level().and_then(|level| self.domains.depth_of(level)).unwrap_or(0).max(top);
        (if matches!(extent, Extent::Required(_)) { asked } else { top }..=asked).rev()
    }

    fn slice_depth(&self, party: Party) -> usize {
        let widest = party.slices.first().and_then(|slice| self.domains.depth_of(&slice.level));
        widest.unwrap_or(self.domains.levels.len())
    }

    /// From the level of slices down, each domain keeps the pods that it has been given. A slice that is not
    /// whole takes the last ranks.
    fn share_out(
        &self,
        mut shares: Shares,
        party: Party,
        rule: fn(&Self, Vec<DomainId>, u64) -> Shares,
    ) -> Shares {
        for depth in self.slice_depth(party)..=self.domains.levels.len() {
            let is_ahead = |slice: &&Slice| self.domains.depth_of(&slice.level) >= Some(depth);
            let size = party.slices.iter().find(is_ahead).map_or(1, |slice| u64::from(slice.size).max(1));
            shares.sort_by_key(|(_, pods)| pods % size != 0);
            if depth < self.domains.levels.len() {
                let below = |(domain, pods)| rule(self, self.children(domain).collect(), pods);
                shares = shares.into_iter().flat_map(below).collect();
            }
        }
        shares
    }

    /// Fills the largest, until one can take all that remain. The smallest such then does.
    fn in_few(&self, domains: Vec<DomainId>, count: u64) -> Shares {
        let mut by_size = self.sized(&domains);
        by_size.sort_unstable_by_key(|&(room, index)| (Reverse(room), index));
        let (mut left, mut given) = (count, Vec::new());
        for (position, &(room, index)) in by_size.iter().enumerate() {
            if room >= left {
                let enough = by_size[position..].iter().take_while(|(room, _)| *room >= left);
                given.extend(enough.min().map(|(_, index)| (*index, left)));
                break;
            }
            given.push((index, room));
            left -= room;
        }
        in_path_order(given, &domains)
    }

    /// The smallest that can take them all, or else from the smallest up.
    fn in_gaps(&self, domains: Vec<DomainId>, count: u64) -> Shares {
        let mut by_size = self.sized(&domains);
        if let Some((_, index)) = by_size.iter().filter(|(room, _)| *room >= count).min() {
            return vec![(domains[*index], count)];
        }
        by_size.sort_unstable();
        let given = by_size.into_iter().scan(count, |left, (room, index)| {
            let pods = Some(room.min(*left)).filter(|pods| *pods > 0)?;
            *left -= pods;
            Some((index, pods))
        });
        in_path_order(given.collect(), &domains)
    }

    /// The capacity of each, with its position.
    fn sized(&self, domains: &[DomainId]) -> Vec<(u64, usize)> {
        domains.iter().map(|it| self.capacity(*it)).zip(0..).collect()
    }
}

fn in_path_order(mut given: Vec<(usize, u64)>, domains: &[DomainId]) -> Shares {
    given.sort_unstable();
    given.into_iter().map(|(index, pods)| (domains[index], pods)).collect()
}
