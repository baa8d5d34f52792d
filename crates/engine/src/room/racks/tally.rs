//! How many pods of one kind each domain has room for.
//!
//! A search for victims asks that after every candidate, so tallies are kept, and each is brought up to date
//! from the leaves that have changed since it was last used.

use std::cell::RefCell;
use std::sync::Arc;

use foldhash::HashMap;

use super::domains::{Domain, DomainId, Domains, ROOT, Stock};
use crate::fleet::Berths;
use crate::room::nodes;
use crate::topology::{Closeness, Slice};
use crate::why::Misfit;
use crate::workload::PodSet;
use crate::{Amount, Name};

/// So many counts are kept in all the tallies of one flavor, where each also has a fixed cost.
const MOST_COUNTS: usize = 8 << 20;
const FIXED_COST: usize = 1024;

/// Whose pods are taken to be on the nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum View {
    Present,
    /// The same, less the terminating pods that are not overdue.
    AfterTermination,
    /// Only those that no preemption would remove.
    WithoutOurs,
    Bare,
}

#[derive(Clone, Default)]
pub struct Tallies(RefCell<HashMap<(PodSet, View), Arc<Sums>>>);

#[derive(Clone, Default)]
struct Sums {
    /// By domain, before they are rounded down to whole slices.
    pods: Vec<u64>,
    /// The volume of the journal that has been read, and how much of it.
    read: Option<(u64, usize)>,
}

pub struct Tally<'a> {
    pub domains: &'a Domains,
    pod_set: &'a PodSet,
    view: View,
    /// By column. It is `None` if no node has one of the resources.
    takes: Option<Vec<(usize, Amount)>>,
    /// By depth, how many pods have to go to one domain together.
    grain: Vec<u64>,
    sums: Arc<Sums>,
}

impl Stock {
    pub fn free(&self, view: View) -> Amount {
        match view {
            View::Present => self.unassigned() - self.terminating,
            View::AfterTermination => self.unassigned() - self.overdue,
            View::WithoutOurs => self.allocatable - self.others - self.overdue,
            View::Bare => self.allocatable,
        }
    }

    fn unassigned(&self) -> Amount {
        self.allocatable - self.others - self.ours - self.aside
    }
}

fn whole(pods: u64, grain: u64) -> u64 {
    if grain == 1 { pods } else { pods - pods % grain }
}

impl<'a> Tally<'a> {
    /// What is `taken` counts as used too.
    pub fn new(
        domains: &'a Domains,
        pod_set: &'a PodSet,
        slices: &[Slice],
        view: View,
        taken: &Berths,
    ) -> Self {
        let mut grain = vec![1; domains.levels.len() + 1];
        for Slice { level, size } in slices.iter().rev() {
            domains.depth_of(level).into_iter().for_each(|depth| grain[depth] = u64::from(*size).max(1));
        }
        let takes =
            pod_set.takes().map(|(resource, each)| Some((domains.column(&resource)?, each))).collect();
        let closeness = Some(Arc::new(Closeness { slices: slices.into(), ..Closeness::default() }));
        let kind = PodSet { name: Name::default(), count: 0, min_count: None, closeness, ..pod_set.clone() };

        let (mut kept, key) = (domains.tallies.0.borrow_mut(), (kind, view));
        let sums = kept.remove(&key).unwrap_or_default();
        let mut tally = Self { domains, pod_set, view, takes, grain, sums };
        tally.catch_up();
        if kept.len() * (domains.all.len() + FIXED_COST) > MOST_COUNTS {
            // Any will do. Dropping the oldest would drop each just before its turn came round again.
            kept.extract_if(|_, _| true).next();
        }
        kept.insert(key, tally.sums.clone());
        tally.discount(taken);
        tally
    }

    pub fn capacity(&self, domain: DomainId) -> u64 {
        whole(self.sums.pods[domain], self.grain[self.domains.all[domain].depth])
    }

    /// A domain's capacity if a leaf in it had room for only so many pods. The room of one pod may cost a whole slice.
    pub fn capacity_if(&self, domain: DomainId, (mut below, mut pods): (DomainId, u64)) -> u64 {
        loop {
            let Domain { parent, depth, .. } = self.domains.all[below];
            let capacity = whole(pods, self.grain[depth]);
            if below == domain || below == ROOT {
                return capacity;
            }
            (below, pods) = (parent, self.sums.pods[parent] - self.capacity(below) + capacity);
        }
    }

    /// Counts the leaves of these berths again, with so much more in use.
    pub fn discount(&mut self, taken: &Berths) {
        for (leaf, ..) in self.domains.locate(taken).flatten() {
            self.set(leaf, self.room_in(leaf, taken));
        }
    }

    /// How many pods a leaf has room for, with so much more in use.
    pub fn room_in(&self, leaf: DomainId, taken: &Berths) -> u64 {
        let domains = self.domains;
        let pods = |&(column, each): &(usize, Amount)| {
            let more =
                (!taken.is_empty()).then(|| taken.get(&domains.berth(leaf, &domains.resources[column])));
            let free = domains.stock(leaf, column).free(self.view) - more.flatten().unwrap_or(&0);
            // Dividing wide numbers is slow, and they are hardly ever needed.
            match (u64::try_from(free.max(0)), u64::try_from(each)) {
                (Ok(free), Ok(each)) => (free / each).min(u32::MAX.into()),
                _ => (free / each).clamp(0, u32::MAX.into()) as u64,
            }
        };
        let room = self.takes.iter().flatten().map(pods).min().unwrap_or(0);
        if room > 0 && self.bar(leaf).is_none() { room } else { 0 }
    }

    /// How many pods would have to leave a leaf, now that others have taken room which was theirs.
    /// Terminating pods do not count, because a pod's own predecessor may be among them.
    pub fn excess_in(&self, leaf: DomainId) -> u32 {
        let excess = |&(column, each): &(usize, Amount)| {
            let lacking = -self.domains.stock(leaf, column).unassigned();
            ((lacking + each - 1) / each).clamp(0, u32::MAX.into()) as u32
        };
        self.takes.iter().flatten().map(excess).max().unwrap_or(0)
    }

    /// What keeps the pods off a leaf's node, however idle it is.
    pub fn bar(&self, leaf: DomainId) -> Option<Misfit> {
        let is_choosy = !(self.pod_set.node_selector.is_empty() && self.pod_set.node_affinity.is_empty());
        let leaf = &self.domains.all[leaf];
        let host = leaf.host.as_ref().filter(|_| is_choosy || leaf.is_tainted)?;
        let tolerations = || self.pod_set.tolerations.iter().chain(&self.domains.spec.tolerations);
        let untolerated = || host.taints.iter().find(|taint| !tolerations().any(|it| it.tolerates(taint)));
        nodes::unselected(host, self.pod_set).or_else(|| untolerated().cloned().map(Misfit::Taint))
    }

    fn catch_up(&mut self) {
        let (domains, journal, none) = (self.domains, &self.domains.journal, &Berths::new());
        let end = Some((journal.volume, journal.leaves.len()));
        if self.sums.read == end && self.sums.pods.len() == domains.all.len() {
            return;
        }
        let sums = Arc::make_mut(&mut self.sums);
        sums.pods.resize(domains.all.len(), 0);
        match std::mem::replace(&mut sums.read, end) {
            Some((volume, read)) if volume == journal.volume => {
                journal.leaves[read..].iter().for_each(|leaf| self.set(*leaf, self.room_in(*leaf, none)));
            }
            _ => Arc::make_mut(&mut self.sums).pods = self.count_afresh(),
        }
    }

    /// From the last domain to the first, so that each is whole before it is added to its parent.
    fn count_afresh(&self) -> Vec<u64> {
        let (all, none) = (&self.domains.all, &Berths::new());
        let mut pods = vec![0; all.len()];
        for (id, domain) in all.iter().enumerate().skip(1).rev() {
            if domain.depth == self.domains.levels.len() {
                pods[id] = self.room_in(id, none);
            }
            pods[domain.parent] += whole(pods[id], self.grain[domain.depth]);
        }
        pods
    }

    fn set(&mut self, mut domain: DomainId, mut pods: u64) {
        while self.sums.pods[domain] != pods {
            let before = self.capacity(domain);
            Arc::make_mut(&mut self.sums).pods[domain] = pods;
            if domain == ROOT {
                return;
            }
            let parent = self.domains.all[domain].parent;
            (domain, pods) = (parent, self.sums.pods[parent] - before + self.capacity(domain));
        }
    }
}
