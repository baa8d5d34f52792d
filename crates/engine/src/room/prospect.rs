//! What a worker's ClusterQueue would make of a workload, as far as its numbers tell.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::occupancy::{InQueue, Taken};
use crate::fleet::{Berth, Berths};
use crate::policy::Preempts;
use crate::spec::{FlavorQuota, FlavorSpec, PODS, QueueSpec, Quota, ResourceGroup};
use crate::why::{Misfit, Unavailable};
use crate::workload::{PodSet, Shape};
use crate::{Amount, Name, bounded, roughly};

/// Every worker is looked at for every choice, so the usual few resources are kept off the heap.
type Few<T> = SmallVec<[T; 4]>;

/// It borrows its names, since all but one of them are dropped once they are scored.
#[derive(Default)]
pub struct Prospect<'a> {
    /// The ClusterQueue, if that can be seen.
    pool: Option<&'a Name>,
    /// Each berth once.
    needs: Few<Need<'a>>,
    /// The worker would have to borrow, preempt, leave pods out, or count otherwise than we do.
    pub trial: bool,
    /// The least fraction of any of its berths that would be left free. `None` for a trial.
    pub headroom: Option<f64>,
}

impl Prospect<'_> {
    pub fn unknown(trial: bool) -> Self {
        Self { trial, ..Self::default() }
    }

    pub fn on_trial(self) -> Self {
        Self { trial: true, headroom: None, ..self }
    }

    pub fn berths(&self) -> Berths {
        let berth = |need: &Need| {
            let [pool, flavor, resource] = [self.pool?, need.flavor, need.resource].map(Name::clone);
            Some((Berth { pool, flavor, resource }, need.amount))
        };
        self.needs.iter().filter_map(berth).collect()
    }
}

#[derive(Clone, Copy)]
struct Need<'a> {
    flavor: &'a Name,
    resource: &'a Name,
    amount: Amount,
}

impl Need<'_> {
    fn is_for(&self, flavor: &Name, resource: &Name) -> bool {
        self.resource == resource && self.flavor == flavor
    }
}

/// One ClusterQueue of a worker.
pub struct WorkerQueue<'a> {
    pub name: &'a Name,
    pub spec: &'a QueueSpec,
    pub flavors: &'a BTreeMap<Name, FlavorSpec>,
    pub taken: Option<&'a InQueue>,
}

/// What a pod set would take in one flavor, with what the earlier ones have taken there.
struct Take<'a> {
    need: Need<'a>,
    taken: Option<&'a Taken>,
    quota: &'a Quota,
}

impl Take<'_> {
    fn used(&self) -> Amount {
        self.taken.map_or(0, Taken::total)
    }

    fn is_free(&self) -> bool {
        self.need.amount + self.used() <= self.quota.nominal
    }

    fn headroom(&self) -> f64 {
        1.0 - roughly(self.need.amount + self.used()) / roughly(self.quota.nominal.max(1))
    }
}

impl<'a> WorkerQueue<'a> {
    pub fn prospect(&self, shape: &Shape) -> Result<Prospect<'a>, Unavailable> {
        self.assign(shape, 0).or_else(|whole| match shape.spare_pods() {
            0 => Err(whole),
            cut => self.assign(shape, cut).map(Prospect::on_trial),
        })
    }

    /// The resources of which some flavor has too little free for the whole workload.
    pub fn scarce(&self, shape: &Shape) -> Vec<Name> {
        let in_group = |group: &'a ResourceGroup| {
            let asked: Vec<_> =
                shape.pod_sets.iter().flat_map(|each| asks(each, each.count, group)).collect();
            let total = |column| asked.iter().filter(|ask| ask.0 == column).map(|ask| ask.1).sum::<Amount>();
            let totals: Vec<_> = asked.iter().map(|(column, _)| (*column, total(*column))).collect();
            let takes = group.flavors.iter().flat_map(|each| self.takes(group, each, &totals, &[]));
            takes.filter(|take| !take.is_free()).map(|take| take.need.resource.clone()).collect::<Vec<_>>()
        };
        self.spec.groups.iter().flat_map(in_group).collect()
    }

    pub fn has_free(&self, Berth { flavor, resource, .. }: &Berth, needed: Amount) -> bool {
        let used = self.taken.and_then(|it| it.get(flavor)?.get(resource)).map_or(0, Taken::total);
        self.spec.quota(flavor, resource).is_some_and(|it| needed + used <= it.nominal)
    }

    fn assign(&self, shape: &Shape, cut: u32) -> Result<Prospect<'a>, Unavailable> {
        let (mut needs, mut trial, mut headroom) = (Few::<Need>::new(), false, 1_f64);
        for pod_set in &shape.pod_sets {
            let count = pod_set.count_after(cut);
            trial |= count > 0 && self.lacks_a_resource(pod_set);
            for group in &self.spec.groups {
                for take @ Take { need, .. } in
                    &self.choose(pod_set, group, &asks(pod_set, count, group), &needs)?
                {
                    trial |= !take.is_free();
                    headroom = headroom.min(take.headroom());
                    match needs.iter_mut().find(|earlier| earlier.is_for(need.flavor, need.resource)) {
                        Some(earlier) => *earlier = *need,
                        None => needs.push(*need),
                    }
                }
            }
        }
        Ok(Prospect { pool: Some(self.name), needs, trial, headroom: (!trial).then_some(headroom) })
    }

    /// That does not rule the worker out, since its own configuration may exclude or replace the resource.
    fn lacks_a_resource(&self, pod_set: &PodSet) -> bool {
        let is_covered = |name| self.spec.groups.iter().any(|group| group.resources.contains(name));
        let is_charged = |name| pod_set.request.iter().any(|(charged, _)| charged == name);
        pod_set.on_node().iter().any(|(name, amount)| *amount > 0 && !is_covered(name) && is_charged(name))
    }

    /// The first flavor that is free, or else the first that the worker might make room in.
    fn choose(
        &self,
        pod_set: &PodSet,
        group: &'a ResourceGroup,
        asks: &[(usize, Amount)],
        so_far: &[Need],
    ) -> Result<Few<Take<'a>>, Unavailable> {
        let is_implied =
            || self.spec.flavors().all(|it| self.flavors.get(it).is_none_or(|it| it.topology.is_some()));
        let (mut possible, mut closest) = (None, None::<(Name, Misfit)>);
        for flavor in group.flavors.iter().filter(|_| !asks.is_empty()) {
            let takes = self.takes(group, flavor, asks, so_far);
            let ineligible = self.flavors.get(&flavor.flavor).and_then(|nodes| {
                nodes.misfit(pod_set).or_else(|| nodes.mismatch(pod_set, &group.resources, is_implied))
            });
            let worst = || takes.iter().filter_map(|take| self.misfit(take)).min_by_key(Misfit::closeness);
            match ineligible.or_else(worst) {
                None if takes.iter().all(Take::is_free) => return Ok(takes),
                None => possible = possible.or(Some(takes)),
                Some(misfit) if closest.as_ref().is_none_or(|it| misfit.closeness() > it.1.closeness()) => {
                    closest = Some((flavor.flavor.clone(), misfit));
                }
                Some(_) => {}
            }
        }
        match (possible, closest) {
            (None, Some((flavor, misfit))) => Err(Unavailable::NoFlavor(flavor, misfit)),
            (possible, _) => Ok(possible.unwrap_or_default()),
        }
    }

    fn takes(
        &self,
        group: &'a ResourceGroup,
        FlavorQuota { flavor, quotas }: &'a FlavorQuota,
        asks: &[(usize, Amount)],
        so_far: &[Need],
    ) -> Few<Take<'a>> {
        let in_flavor = self.taken.and_then(|it| it.get(flavor));
        let mut takes = Few::new();
        for &(column, amount) in asks {
            let Some((resource, quota)) = group.resources.get(column).zip(quotas.get(column)) else {
                continue;
            };
            let amount =
                amount + so_far.iter().find(|it| it.is_for(flavor, resource)).map_or(0, |it| it.amount);
            let taken = in_flavor.and_then(|it| it.get(resource));
            takes.push(Take { need: Need { flavor, resource, amount }, taken, quota });
        }
        takes
    }

    /// Why neither borrowing nor preempting could make room for it, if neither could.
    fn misfit(&self, take @ Take { need, taken, quota }: &Take) -> Option<Misfit> {
        let used = take.used();
        if take.is_free() && used >= 0 {
            return None;
        }
        let is_open = taken.is_none_or(|it| it.aside.is_none());
        let borrowable = if is_open && self.spec.cohort.is_some() { quota.borrowing_limit? } else { 0 };
        let (resource, needed, most) =
            (need.resource.clone(), need.amount, bounded(quota.nominal) + bounded(borrowable));
        let free = (most - used).max(0);
        if needed > most {
            return Some(Misfit::TooLarge { resource, needed, most });
        }
        let preempts = is_open && self.spec.preemption.within_queue != Preempts::Never;
        (needed > free && !preempts).then_some(Misfit::Short { resource, needed, free })
    }
}

/// What so many of its pods need from a group, by the position of each resource. The worker may charge what
/// the pods ask for, or what we make of that.
fn asks(pod_set: &PodSet, count: u32, group: &ResourceGroup) -> Few<(usize, Amount)> {
    let ask = |(column, resource): (usize, &Name)| {
        let mut listed = pod_set.on_node().iter().chain(&pod_set.request);
        let each = if **resource == *PODS { 1 } else { listed.find(|(name, _)| name == resource)?.1 };
        Some((column, bounded(each.saturating_mul(count.into())))).filter(|(_, amount)| *amount > 0)
    };
    group.resources.iter().enumerate().filter_map(ask).collect()
}
