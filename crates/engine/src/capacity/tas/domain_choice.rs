//! Chooses domains for some pods. Ties go by label values, so every list of domains is kept in that order.

use std::cmp::Reverse;

use super::domains::DomainId;
use super::pod_counts::PodCounts;
use crate::{Slice, TopologyMode};

/// A number of pods in each of some domains.
pub type Distribution = Vec<(DomainId, u64)>;

/// How many pods to place, under which constraints.
#[derive(Clone, Copy)]
pub struct DomainRequest<'a> {
    pub count: u64,
    pub mode: &'a TopologyMode,
    pub slices: &'a [Slice],
    pub within: DomainId,
    pub is_balanced: bool,
}

/// Divides a number of pods among domains.
type Algorithm<'a> = fn(&PodCounts<'a>, Vec<DomainId>, u64) -> Distribution;

impl<'a> PodCounts<'a> {
    /// Returns the leaves for a request, in the order of the pods' ranks.
    pub fn choose(&self, request: DomainRequest) -> Option<Distribution> {
        if request.is_balanced {
            return self.most_balanced(request);
        } else if *request.mode != TopologyMode::Unconstrained {
            return Some(self.fill(self.candidates(request).next()?, request));
        }
        (self.fit_in(request.within) >= request.count).then_some(())?;
        let domains = self.descendants(request.within, self.slice_depth(request));
        Some(self.descend(self.least_free(domains, request.count), request, Self::least_free))
    }

    /// Fills each of the narrowest domains that fit the request, and picks the one whose smallest part is largest.
    fn most_balanced(&self, request: DomainRequest) -> Option<Distribution> {
        let depth = |domain: &DomainId| self.domains.all[*domain].depth;
        let mut candidates = self.candidates(request).peekable();
        let narrowest = depth(candidates.peek()?);
        let of_narrowest = candidates.take_while(|domain| depth(domain) == narrowest);
        let fills = of_narrowest.map(|domain| self.fill(domain, request));
        fills.min_by_key(|leaves| Reverse(leaves.iter().map(|(_, pods)| *pods).min()))
    }

    /// Returns each domain that fits the whole request: the narrowest allowed level first, and within a level the
    /// smallest domain first. A required level allows only that level.
    pub fn candidates(&self, request: DomainRequest) -> impl Iterator<Item = DomainId> {
        self.allowed_depths(request).flat_map(move |depth| {
            let mut fitting = self.descendants(request.within, depth);
            fitting.retain(|domain| self.fit_in(*domain) >= request.count);
            fitting.sort_by_key(|domain| self.fit_in(*domain));
            fitting
        })
    }

    /// Returns the most pods that fit in one domain of an allowed level.
    pub fn max_fit(&self, request: DomainRequest) -> u64 {
        let widest = self.descendants(request.within, self.allowed_depths(request).last().unwrap_or(0));
        widest.into_iter().map(|domain| self.fit_in(domain)).max().unwrap_or(0)
    }

    /// Places a request in a domain that fits all of it. Down to the level of slices, each level is chosen afresh among
    /// the children of all the domains that were chosen above.
    pub fn fill(&self, domain: DomainId, request: DomainRequest) -> Distribution {
        let levels = self.domains.all[domain].depth..self.slice_depth(request);
        let chosen = levels.fold(vec![(domain, request.count)], |above, _| {
            self.best_fit(above.iter().flat_map(|(id, _)| self.children(*id)).collect(), request.count)
        });
        let chosen = if request.is_balanced { self.balance(chosen, request) } else { chosen };
        self.descend(chosen, request, Self::best_fit)
    }

    /// Evens out whole slices among the chosen domains. What a small domain cannot fit goes to the larger domains.
    fn balance(&self, mut chosen: Distribution, request: DomainRequest) -> Distribution {
        let size = request.slices.first().map_or(1, |slice| u64::from(slice.size).max(1));
        if !request.count.is_multiple_of(size) {
            return chosen;
        }
        let mut smallest_first = Vec::from_iter(chosen.iter_mut().rev());
        smallest_first.sort_by_key(|(domain, _)| self.fit_in(*domain));
        let (mut slices_left, count) = (request.count / size, smallest_first.len() as u64);
        for ((domain, pods), domains_left) in smallest_first.into_iter().zip((1..=count).rev()) {
            let slices = (slices_left / domains_left).min(self.fit_in(*domain) / size);
            (*pods, slices_left) = (slices * size, slices_left - slices);
        }
        chosen
    }

    /// Returns a domain's descendants at one depth that fit any pods.
    pub fn descendants(&self, domain: DomainId, depth: usize) -> Vec<DomainId> {
        let levels = self.domains.all[domain].depth..depth;
        levels.fold(vec![domain], |above, _| above.into_iter().flat_map(|id| self.children(id)).collect())
    }

    fn children(&self, domain: DomainId) -> impl Iterator<Item = DomainId> {
        self.domains.all[domain].children.values().copied().filter(|child| self.fit_in(*child) > 0)
    }

    /// Returns the depths at which one domain may take the whole request, narrowest first.
    fn allowed_depths(&self, request: DomainRequest) -> impl Iterator<Item = usize> + use<> {
        let (mode, top) = (request.mode, self.domains.all[request.within].depth);
        let requested = mode.level().and_then(|level| self.domains.depth_of(level)).unwrap_or(0).max(top);
        (if matches!(mode, TopologyMode::Required(_)) { requested } else { top }..=requested).rev()
    }

    fn slice_depth(&self, request: DomainRequest) -> usize {
        let widest = request.slices.first().and_then(|slice| self.domains.depth_of(&slice.level));
        widest.unwrap_or(self.domains.levels.len())
    }

    /// Divides each domain's pods among its children, from the level of slices down to the leaves. An incomplete slice
    /// takes the last ranks.
    fn descend(
        &self,
        mut chosen: Distribution,
        request: DomainRequest,
        split: Algorithm<'a>,
    ) -> Distribution {
        for depth in self.slice_depth(request)..=self.domains.levels.len() {
            let is_at_or_below = |slice: &&Slice| self.domains.depth_of(&slice.level) >= Some(depth);
            let size =
                request.slices.iter().find(is_at_or_below).map_or(1, |slice| u64::from(slice.size).max(1));
            chosen.sort_by_key(|(_, pods)| pods % size != 0);
            if depth < self.domains.levels.len() {
                let among_children = |(domain, pods)| split(self, self.children(domain).collect(), pods);
                chosen = chosen.into_iter().flat_map(among_children).collect();
            }
        }
        chosen
    }

    /// Fills the largest domains, until one can take all the remaining pods. The smallest such domain then takes them.
    fn best_fit(&self, domains: Vec<DomainId>, count: u64) -> Distribution {
        let mut by_size = self.sizes(&domains);
        by_size.sort_unstable_by_key(|&(size, index)| (Reverse(size), index));
        let (mut left, mut chosen) = (count, Vec::new());
        for (position, &(size, index)) in by_size.iter().enumerate() {
            if size >= left {
                let large_enough = by_size[position..].iter().take_while(|(size, _)| *size >= left);
                chosen.extend(large_enough.min().map(|(_, index)| (*index, left)));
                break;
            }
            chosen.push((index, size));
            left -= size;
        }
        in_label_order(chosen, &domains)
    }

    /// Takes the smallest domain that fits all the pods, or else fills the domains from the smallest up.
    fn least_free(&self, domains: Vec<DomainId>, count: u64) -> Distribution {
        let mut by_size = self.sizes(&domains);
        if let Some((_, index)) = by_size.iter().filter(|(size, _)| *size >= count).min() {
            return vec![(domains[*index], count)];
        }
        by_size.sort_unstable();
        let chosen = by_size.into_iter().scan(count, |left, (size, index)| {
            let pods = Some(size.min(*left)).filter(|pods| *pods > 0)?;
            *left -= pods;
            Some((index, pods))
        });
        in_label_order(chosen.collect(), &domains)
    }

    /// Returns how many pods fit in each domain, with the domain's index in the list.
    fn sizes(&self, domains: &[DomainId]) -> Vec<(u64, usize)> {
        domains.iter().map(|domain| self.fit_in(*domain)).zip(0..).collect()
    }
}

fn in_label_order(mut chosen: Vec<(usize, u64)>, domains: &[DomainId]) -> Distribution {
    chosen.sort_unstable();
    chosen.into_iter().map(|(index, pods)| (domains[index], pods)).collect()
}
