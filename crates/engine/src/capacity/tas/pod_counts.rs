//! How many pods of one kind fit in each domain.
//!
//! A search for victims asks this after every candidate. The counts are therefore cached, and updated from the leaves
//! that have changed since the counts were last used.

use std::cell::RefCell;
use std::sync::Arc;

use foldhash::HashMap;

use super::domains::{Domain, DomainId, Domains, LeafResource, ROOT};
use crate::{Amount, CapacityAmounts, Name, NoFitReason, PodSet, Slice, TopologyRequest, bounded};

/// The most counts in one flavor's cache. Each kind of pod costs one count for each domain, plus the overhead.
const MAX_CACHED_COUNTS: usize = 8 << 20;
const ENTRY_OVERHEAD: usize = 1024;

const NOTHING: &CapacityAmounts = &CapacityAmounts::new();

/// Which pods count as being on the nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum View {
    Present,
    /// The present pods, less the terminating pods that are not overdue.
    AfterTermination,
    /// Only the pods that no preemption would remove.
    WithoutOurs,
    Empty,
}

#[derive(Clone, Default)]
pub struct CountCache(RefCell<HashMap<(PodSet, View), Arc<Counts>>>);

#[derive(Clone, Default)]
struct Counts {
    /// The count of each domain, before rounding down to whole slices.
    pods: Vec<u64>,
    /// The generation of the change log that has been read, and how many of its entries.
    read: Option<(u64, usize)>,
}

pub struct PodCounts<'a> {
    pub domains: &'a Domains,
    pod_set: &'a PodSet,
    view: View,
    /// What one pod uses, by column. `None` if no node has one of the resources.
    per_pod: Option<Vec<(usize, Amount)>>,
    /// What all the pods use together, through the claims that they share.
    shared: Option<Vec<(usize, Amount)>>,
    /// For each depth, how many pods have to go to one domain together.
    slice_sizes: Vec<u64>,
    counts: Arc<Counts>,
}

impl LeafResource {
    pub fn free(&self, view: View) -> Amount {
        match view {
            View::Present => self.unassigned() - self.terminating,
            View::AfterTermination => self.unassigned() - self.overdue,
            View::WithoutOurs => self.allocatable - self.non_tas - self.overdue,
            View::Empty => self.allocatable,
        }
    }

    fn unassigned(&self) -> Amount {
        self.allocatable - self.non_tas - self.ours - self.withheld
    }
}

fn round_down(pods: u64, slice_size: u64) -> u64 {
    if slice_size == 1 { pods } else { pods - pods % slice_size }
}

impl<'a> PodCounts<'a> {
    /// Returns the current counts, with `extra` counted as used too.
    pub fn new(
        domains: &'a Domains,
        pod_set: &'a PodSet,
        slices: &[Slice],
        view: View,
        extra: &CapacityAmounts,
    ) -> Self {
        let mut slice_sizes = vec![1; domains.levels.len() + 1];
        for Slice { level, size } in slices.iter().rev() {
            domains.depth_of(level).iter().for_each(|depth| slice_sizes[*depth] = u64::from(*size).max(1));
        }
        let per_pod = pod_set.node_usage().map(|(name, it)| Some((domains.column(&name)?, it))).collect();
        let shared = pod_set.shared_node_usage().iter();
        let shared = shared.map(|(name, it)| Some((domains.column(name)?, bounded(*it).max(1)))).collect();
        let count = if pod_set.shared_node_usage().is_empty() { 0 } else { pod_set.count };
        let slicing = TopologyRequest { slices: slices.into(), ..TopologyRequest::default() };
        let (name, topology_request) = (Name::default(), Some(Arc::new(slicing)));
        let kind = PodSet { name, count, min_count: None, topology_request, ..pod_set.clone() };

        let (mut cache, key) = (domains.count_cache.0.borrow_mut(), (kind, view));
        let counts = cache.remove(&key).unwrap_or_default();
        let mut this = Self { domains, pod_set, view, per_pod, shared, slice_sizes, counts };
        this.catch_up();
        if cache.len() * (domains.all.len() + ENTRY_OVERHEAD) > MAX_CACHED_COUNTS {
            // Drop an arbitrary entry. Dropping the oldest would drop each entry just before it was needed again.
            cache.extract_if(|_, _| true).next();
        }
        cache.insert(key, this.counts.clone());
        for (leaf, ..) in domains.locate(extra).flatten() {
            this.set(leaf, this.fit_in_leaf_with(leaf, extra));
        }
        this
    }

    /// Returns how many pods fit in a domain, in whole slices.
    pub fn fit_in(&self, domain: DomainId) -> u64 {
        round_down(self.counts.pods[domain], self.slice_sizes[self.domains.all[domain].depth])
    }

    /// Returns how many pods would fit in a domain if only `pods` fitted in one of its leaves. Losing the capacity for
    /// one pod may cost a whole slice.
    pub fn fit_in_if(&self, domain: DomainId, (mut below, mut pods): (DomainId, u64)) -> u64 {
        loop {
            let Domain { parent, depth, .. } = self.domains.all[below];
            let fitting = round_down(pods, self.slice_sizes[depth]);
            if below == domain || below == ROOT {
                return fitting;
            }
            (below, pods) = (parent, self.counts.pods[parent] - self.fit_in(below) + fitting);
        }
    }

    /// Returns how many pods fit in a leaf, ignoring slices.
    pub fn fit_in_leaf(&self, leaf: DomainId) -> u64 {
        self.fit_in_leaf_with(leaf, NOTHING)
    }

    pub fn fit_in_leaf_with(&self, leaf: DomainId, extra: &CapacityAmounts) -> u64 {
        let domains = self.domains;
        let pods = |&(column, per_pod): &(usize, Amount)| {
            let extra =
                (!extra.is_empty()).then(|| extra.get(&domains.key(leaf, &domains.resources[column])));
            let free = domains.resource(leaf, column).free(self.view) - extra.flatten().unwrap_or(&0);
            // Dividing 128-bit numbers is slow, and they are hardly ever needed.
            match (u64::try_from(free.max(0)), u64::try_from(per_pod)) {
                (Ok(free), Ok(per_pod)) => (free / per_pod).min(u32::MAX.into()),
                _ => (free / per_pod).clamp(0, u32::MAX.into()) as u64,
            }
        };
        let mut fitting = self.per_pod.iter().flatten().map(pods).min().unwrap_or(0);
        // Pods that share a node's devices cannot be divided, so a leaf takes all of them or none.
        if !self.pod_set.shared_node_usage().is_empty() {
            let has_devices = self.shared.iter().flatten().map(pods).min() > Some(0);
            let all = u64::from(self.pod_set.count);
            fitting = if has_devices && fitting >= all { all } else { 0 };
        }
        if fitting > 0 && self.node_mismatch(leaf).is_none() { fitting } else { 0 }
    }

    /// Returns how many pods have to leave a leaf, now that other pods have taken their capacity. Terminating pods do
    /// not count, because a pod's own predecessor may be among them.
    pub fn excess_in(&self, leaf: DomainId) -> u32 {
        let excess = |&(column, per_pod): &(usize, Amount)| {
            let lacking = -self.domains.resource(leaf, column).unassigned();
            ((lacking + per_pod - 1) / per_pod).clamp(0, u32::MAX.into()) as u32
        };
        self.per_pod.iter().flatten().map(excess).max().unwrap_or(0)
    }

    /// Returns the label or taint that keeps the pods off a leaf's node, however idle the node is.
    pub fn node_mismatch(&self, leaf: DomainId) -> Option<NoFitReason> {
        let (pod_set, leaf) = (self.pod_set, &self.domains.all[leaf]);
        let has_selector = !(pod_set.node_selector.is_empty() && pod_set.node_affinity.is_empty());
        let host = leaf.host.as_ref().filter(|_| has_selector || leaf.is_tainted)?;
        let tolerations = || pod_set.tolerations.iter().chain(&self.domains.spec.tolerations);
        let taint = || host.taints.iter().find(|taint| !taint.is_tolerated_by(tolerations())).cloned();
        pod_set.label_mismatch(|it| !it.matches(&host.labels)).or_else(|| taint().map(NoFitReason::Taint))
    }

    fn catch_up(&mut self) {
        let Domains { all, change_log, log_generation, .. } = self.domains;
        let end = Some((*log_generation, change_log.len()));
        if self.counts.read == end && self.counts.pods.len() == all.len() {
            return;
        }
        let counts = Arc::make_mut(&mut self.counts);
        counts.pods.resize(all.len(), 0);
        match std::mem::replace(&mut counts.read, end) {
            Some((generation, read)) if generation == *log_generation => {
                change_log[read..].iter().for_each(|leaf| self.set(*leaf, self.fit_in_leaf(*leaf)));
            }
            _ => Arc::make_mut(&mut self.counts).pods = self.count_all(),
        }
    }

    /// Counts from the last domain to the first, so that each domain is complete before it is added to its parent.
    fn count_all(&self) -> Vec<u64> {
        let mut pods = vec![0; self.domains.all.len()];
        for (id, domain) in self.domains.all.iter().enumerate().skip(1).rev() {
            if domain.depth == self.domains.levels.len() {
                pods[id] = self.fit_in_leaf(id);
            }
            pods[domain.parent] += round_down(pods[id], self.slice_sizes[domain.depth]);
        }
        pods
    }

    /// Sets one domain's count, and updates its ancestors.
    fn set(&mut self, mut domain: DomainId, mut pods: u64) {
        while self.counts.pods[domain] != pods {
            let before = self.fit_in(domain);
            Arc::make_mut(&mut self.counts).pods[domain] = pods;
            if domain == ROOT {
                return;
            }
            let parent = self.domains.all[domain].parent;
            (domain, pods) = (parent, self.counts.pods[parent] - before + self.fit_in(domain));
        }
    }
}
