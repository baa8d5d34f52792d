//! Predicts the flavors that a worker's ClusterQueue would assign to a workload, from its quota and usage.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use crate::{
    Amount, CapacityAmounts, CapacityKey, FlavorQuota, FlavorSpec, Name, NoFitReason, PODS, PodSet, Preempts,
    QueueSpec, Quota, ResourceGroup, Shape, Unavailable, bounded, lookup, to_f64,
};

/// Every choice evaluates every worker, so the usual few resources are kept off the heap.
type Few<T> = SmallVec<[T; 4]>;

/// Borrows its names, because all predictions but one are dropped once they are scored.
#[derive(Default)]
pub struct PredictedFit<'a> {
    /// The worker's ClusterQueue, if that is visible.
    pool: Option<&'a Name>,
    /// One entry for each flavor and resource.
    needs: Few<Need<'a>>,
    /// The worker would have to borrow, preempt, drop pods, or count resources differently from us.
    pub trial: bool,
    /// The smallest fraction of any needed quota that would be left free. `None` for a trial.
    pub free_fraction: Option<f64>,
}

impl PredictedFit<'_> {
    pub fn unknown(trial: bool) -> Self {
        Self { trial, ..Self::default() }
    }

    pub fn into_trial(self) -> Self {
        Self { trial: true, free_fraction: None, ..self }
    }

    pub fn amounts(&self) -> CapacityAmounts {
        let entry =
            |need: &Need| Some((CapacityKey::new(self.pool?, need.flavor, need.resource), need.amount));
        self.needs.iter().filter_map(entry).collect()
    }
}

/// What a pod set and the earlier pod sets together need of one resource in one flavor.
#[derive(Clone, Copy)]
struct Need<'a> {
    flavor: &'a Name,
    resource: &'a Name,
    amount: Amount,
    used: Option<&'a Used>,
    quota: &'a Quota,
}

impl Need<'_> {
    fn is_for(&self, flavor: &Name, resource: &Name) -> bool {
        self.resource == resource && self.flavor == flavor
    }

    fn used(&self) -> Amount {
        self.used.map_or(0, Used::total)
    }

    fn is_free(&self) -> bool {
        self.amount + self.used() <= self.quota.nominal
    }
}

/// One ClusterQueue of a worker.
pub struct WorkerQueue<'a> {
    pub name: &'a Name,
    pub spec: &'a QueueSpec,
    pub flavors: &'a BTreeMap<Name, FlavorSpec>,
    pub used: Option<&'a QueueUsage>,
}

impl<'a> WorkerQueue<'a> {
    pub fn predict_fit(&self, shape: &Shape) -> Result<PredictedFit<'a>, Unavailable> {
        self.assign(shape, 0).or_else(|reason| match shape.max_reduction() {
            0 => Err(reason),
            reduction => self.assign(shape, reduction).map(PredictedFit::into_trial),
        })
    }

    /// Returns the resources of which some flavor has too little free for the whole workload.
    pub fn scarce_resources(&self, shape: &Shape) -> Vec<Name> {
        let mut scarce = Vec::new();
        for group in &self.spec.groups {
            let all = Vec::from_iter(shape.pod_sets.iter().flat_map(|set| requests(set, set.count, group)));
            let total = |column| all.iter().filter(|it| it.0 == column).map(|it| it.1).sum::<Amount>();
            let totals: Vec<_> = all.iter().map(|(column, _)| (*column, total(*column))).collect();
            let needs = group.flavors.iter().flat_map(|flavor| self.needs(group, flavor, &totals, &[]));
            scarce.extend(needs.filter(|need| !need.is_free()).map(|need| need.resource.clone()));
        }
        scarce
    }

    pub fn has_free(&self, CapacityKey { flavor, resource, .. }: &CapacityKey, needed: Amount) -> bool {
        let used = self.used.and_then(|used| used.get(flavor)?.get(resource)).map_or(0, Used::total);
        self.spec.quota(flavor, resource).is_some_and(|quota| bounded(needed) + used <= quota.nominal)
    }

    fn assign(&self, shape: &Shape, reduction: u32) -> Result<PredictedFit<'a>, Unavailable> {
        let (mut needs, mut trial, mut free) = (Few::<Need>::new(), false, 1_f64);
        for pod_set in &shape.pod_sets {
            let count = pod_set.reduced_count(reduction);
            // An uncovered resource does not rule the worker out, whose configuration may exclude or replace it.
            trial |= count > 0 && self.has_uncovered(pod_set);
            for group in &self.spec.groups {
                for need in &self.choose_flavor(pod_set, group, &requests(pod_set, count, group), &needs)? {
                    trial |= !need.is_free();
                    free =
                        free.min(1.0 - to_f64(need.amount + need.used()) / to_f64(need.quota.nominal.max(1)));
                    match needs.iter_mut().find(|earlier| earlier.is_for(need.flavor, need.resource)) {
                        Some(earlier) => *earlier = *need,
                        None => needs.push(*need),
                    }
                }
            }
        }
        Ok(PredictedFit { pool: Some(self.name), needs, trial, free_fraction: (!trial).then_some(free) })
    }

    fn has_uncovered(&self, pod_set: &PodSet) -> bool {
        let is_covered = |name| self.spec.groups.iter().any(|group| group.resources.contains(name));
        let is_charged = |name| lookup(&pod_set.request, name).is_some();
        pod_set.on_node().iter().any(|(name, amount)| *amount > 0 && !is_covered(name) && is_charged(name))
    }

    /// Picks the first flavor that is free, or else the first in which the worker might borrow or preempt.
    fn choose_flavor(
        &self,
        pod_set: &PodSet,
        group: &'a ResourceGroup,
        requests: &[(usize, Amount)],
        earlier: &[Need],
    ) -> Result<Few<Need<'a>>, Unavailable> {
        let is_implied =
            || self.spec.flavors().filter_map(|it| self.flavors.get(it)).all(|it| it.topology.is_some());
        let (mut possible, mut closest) = (None, None::<(Name, NoFitReason)>);
        for flavor in group.flavors.iter().filter(|_| !requests.is_empty()) {
            let needs = self.needs(group, flavor, requests, earlier);
            let mismatch = self.flavors.get(&flavor.flavor).and_then(|spec| {
                spec.node_mismatch(pod_set)
                    .or_else(|| spec.topology_mismatch(pod_set, &group.resources, is_implied))
            });
            let worst =
                || needs.iter().filter_map(|need| self.no_fit(need)).min_by_key(NoFitReason::nearness);
            match mismatch.or_else(worst) {
                None if needs.iter().all(Need::is_free) => return Ok(needs),
                None => possible = possible.or(Some(needs)),
                Some(reason) if closest.as_ref().is_none_or(|it| reason.nearness() > it.1.nearness()) => {
                    closest = Some((flavor.flavor.clone(), reason));
                }
                Some(_) => {}
            }
        }
        match (possible, closest) {
            (None, Some((flavor, reason))) => Err(Unavailable::NoFlavor(flavor, reason)),
            (possible, _) => Ok(possible.unwrap_or_default()),
        }
    }

    fn needs(
        &self,
        group: &'a ResourceGroup,
        FlavorQuota { flavor, quotas }: &'a FlavorQuota,
        requests: &[(usize, Amount)],
        earlier: &[Need],
    ) -> Few<Need<'a>> {
        let (in_flavor, mut needs) = (self.used.and_then(|used| used.get(flavor)), Few::new());
        for &(column, amount) in requests {
            let Some((resource, quota)) = group.resources.get(column).zip(quotas.get(column)) else {
                continue;
            };
            let before =
                earlier.iter().find(|need| need.is_for(flavor, resource)).map_or(0, |need| need.amount);
            let used = in_flavor.and_then(|in_flavor| in_flavor.get(resource));
            needs.push(Need { flavor, resource, amount: amount + before, used, quota });
        }
        needs
    }

    /// Returns a reason if neither borrowing nor preempting could meet a need.
    fn no_fit(&self, need @ Need { resource, amount, used, quota, .. }: &Need) -> Option<NoFitReason> {
        if need.is_free() && need.used() >= 0 {
            return None;
        }
        let is_open = used.is_none_or(|used| used.withheld.is_none());
        let borrowable = if is_open && self.spec.cohort.is_some() { quota.borrowing_limit? } else { 0 };
        let max = bounded(quota.nominal) + bounded(borrowable);
        let may_preempt = is_open && self.spec.preemption.within_queue != Preempts::Never;
        let insufficient = || NoFitReason::insufficient(resource, *amount, (max - need.used()).max(0));
        NoFitReason::too_large(resource, *amount, max).or_else(|| insufficient().filter(|_| !may_preempt))
    }
}

/// Returns what `count` pods request from a group, by column. A worker may charge the node request or our own charge.
fn requests(pod_set: &PodSet, count: u32, group: &ResourceGroup) -> Few<(usize, Amount)> {
    let request = |(column, resource): (usize, &Name)| {
        let mut listed = pod_set.on_node().iter().chain(&pod_set.request);
        let per_pod = if **resource == *PODS { 1 } else { listed.find(|(name, _)| name == resource)?.1 };
        let total = per_pod.saturating_mul(count.into()).saturating_add(pod_set.shared(resource));
        (total > 0).then(|| (column, bounded(total)))
    };
    group.resources.iter().enumerate().filter_map(request).collect()
}

/// The usage of one ClusterQueue, by flavor and then by resource.
pub type QueueUsage = BTreeMap<Name, BTreeMap<Name, Used>>;

/// What is used of one worker's quota, with no entry for an unused key. Every choice of a worker reads the usage of
/// every worker, so the maps are nested by queue and flavor, and those names are compared only once.
#[derive(Clone, Default)]
pub struct WorkerUsage(BTreeMap<Name, QueueUsage>);

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Used {
    /// Counted from our own records, and so never behind our decisions.
    pub ours: Amount,
    pub external: Amount,
    /// What is set aside. The worker sees this as free, and would give it to an offer that we expect to borrow.
    pub withheld: Option<Amount>,
}

impl Used {
    pub fn total(&self) -> Amount {
        self.ours + self.external + self.withheld.unwrap_or(0)
    }
}

impl WorkerUsage {
    pub fn in_queue(&self, name: &str) -> Option<&QueueUsage> {
        self.0.get(name)
    }

    pub fn change(&mut self, key: &CapacityKey, change: impl FnOnce(&mut Used)) {
        let CapacityKey { pool, flavor, resource } = key;
        let in_queue = self.0.entry(pool.clone()).or_default();
        let in_flavor = in_queue.entry(flavor.clone()).or_default();
        let used = in_flavor.entry(resource.clone()).or_default();
        change(used);
        if *used == Used::default() {
            in_flavor.remove(resource);
            in_queue.retain(|_, in_flavor| !in_flavor.is_empty());
        }
        if in_queue.is_empty() {
            self.0.remove(pool);
        }
    }

    pub fn ours(&self) -> CapacityAmounts {
        self.amounts(|used| used.ours)
    }

    pub fn external(&self) -> CapacityAmounts {
        self.amounts(|used| used.external)
    }

    fn amounts(&self, part: fn(&Used) -> Amount) -> CapacityAmounts {
        let mut amounts = CapacityAmounts::new();
        for (pool, in_queue) in &self.0 {
            for (flavor, in_flavor) in in_queue {
                let entries = in_flavor.iter().filter(|(_, used)| part(used) != 0);
                let key = |resource| CapacityKey::new(pool, flavor, resource);
                amounts.extend(entries.map(|(resource, used)| (key(resource), part(used))));
            }
        }
        amounts
    }
}
