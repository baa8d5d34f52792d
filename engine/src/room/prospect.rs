//! What a worker's ClusterQueue would make of a workload, as far as its numbers tell.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use crate::fleet::{Berth, Berths};
use crate::policy::Preempts;
use crate::spec::{FlavorQuota, FlavorSpec, PODS, QueueSpec, Quota, ResourceGroup};
use crate::why::{Misfit, Unavailable};
use crate::workload::{PodSet, Shape};
use crate::{Amount, Name, bounded, roughly};

/// Every worker is looked at for every choice, so the usual few resources are kept off the heap.
type Few<T> = SmallVec<[T; 4]>;

#[derive(Default)]
pub struct Prospect {
    /// Each once.
    pub berths: Few<(Berth, Amount)>,
    /// The worker would have to borrow, preempt, leave pods out, or count otherwise than we do.
    pub trial: bool,
    /// The least fraction of any of those berths that would be left free. `None` for a trial.
    pub headroom: Option<f64>,
}

impl Prospect {
    pub fn unknown(trial: bool) -> Self {
        Self { trial, ..Self::default() }
    }
}

/// One ClusterQueue of a worker.
pub struct WorkerQueue<'a> {
    pub name: &'a Name,
    pub spec: &'a QueueSpec,
    pub flavors: &'a BTreeMap<Name, FlavorSpec>,
    /// By us, and by everyone else.
    pub used: [&'a Berths; 2],
    /// The worker takes this for free, and would give it to an offer that it could otherwise only borrow for.
    pub aside: &'a Berths,
}

/// What a pod set would take in one flavor, with what the earlier ones have taken there.
struct Take {
    berth: Berth,
    needed: Amount,
    used: Amount,
    quota: Quota,
}

impl Take {
    fn is_free(&self) -> bool {
        self.needed + self.used <= self.quota.nominal
    }
}

impl WorkerQueue<'_> {
    pub fn prospect(&self, shape: &Shape) -> Result<Prospect, Unavailable> {
        self.assign(shape, 0).or_else(|whole| match shape.spare_pods() {
            0 => Err(whole),
            cut => Ok(Prospect { trial: true, headroom: None, ..self.assign(shape, cut)? }),
        })
    }

    /// The resources of which some flavor has too little free for the whole workload.
    pub fn scarce(&self, shape: &Shape) -> Vec<Name> {
        let in_group = |group| {
            let asked: Vec<_> =
                shape.pod_sets.iter().flat_map(|each| asks(each, each.count, group)).collect();
            let total = |column| asked.iter().filter(|ask| ask.0 == column).map(|ask| ask.1).sum::<Amount>();
            let totals: Vec<_> = asked.iter().map(|(column, _)| (*column, total(*column))).collect();
            let takes = group.flavors.iter().flat_map(|each| self.takes(group, each, &totals, &[]));
            takes.filter(|take| !take.is_free()).map(|take| take.berth.resource).collect::<Vec<_>>()
        };
        self.spec.groups.iter().flat_map(in_group).collect()
    }

    pub fn has_free(&self, berth: &Berth, needed: Amount) -> bool {
        self.spec
            .quota(&berth.flavor, &berth.resource)
            .is_some_and(|it| needed + self.used(berth) <= it.nominal)
    }

    fn assign(&self, shape: &Shape, cut: u32) -> Result<Prospect, Unavailable> {
        let (mut prospect, mut headroom) = (Prospect::default(), 1_f64);
        for pod_set in &shape.pod_sets {
            let count = pod_set.count_after(cut);
            prospect.trial |= count > 0 && self.lacks_a_resource(pod_set);
            for group in &self.spec.groups {
                for take in self.choose(pod_set, group, &asks(pod_set, count, group), &prospect.berths)? {
                    prospect.trial |= !take.is_free();
                    let taken = roughly(take.needed + take.used) / roughly(take.quota.nominal.max(1));
                    headroom = headroom.min(1.0 - taken);
                    match prospect.berths.iter_mut().find(|(berth, _)| *berth == take.berth) {
                        Some((_, amount)) => *amount = take.needed,
                        None => prospect.berths.push((take.berth, take.needed)),
                    }
                }
            }
        }
        Ok(Prospect { headroom: (!prospect.trial).then_some(headroom), ..prospect })
    }

    /// That does not rule the worker out, since its own configuration may exclude or replace the resource.
    fn lacks_a_resource(&self, pod_set: &PodSet) -> bool {
        let is_covered = |name| self.spec.groups.iter().any(|group| group.resources.contains(name));
        let is_charged = |name| pod_set.request.iter().any(|(charged, _)| charged == name);
        pod_set.on_node().iter().any(|(name, amount)| *amount > 0 && is_charged(name) && !is_covered(name))
    }

    /// The first flavor that is free, or else the first that the worker might make room in.
    fn choose(
        &self,
        pod_set: &PodSet,
        group: &ResourceGroup,
        asks: &[(usize, Amount)],
        so_far: &[(Berth, Amount)],
    ) -> Result<Few<Take>, Unavailable> {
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
        group: &ResourceGroup,
        FlavorQuota { flavor, quotas }: &FlavorQuota,
        asks: &[(usize, Amount)],
        so_far: &[(Berth, Amount)],
    ) -> Few<Take> {
        let take = |&(column, amount): &(usize, Amount)| {
            let resource = group.resources.get(column)?.clone();
            let berth = Berth { pool: self.name.clone(), flavor: flavor.clone(), resource };
            let needed = amount + so_far.iter().find(|it| it.0 == berth).map_or(0, |it| it.1);
            Some(Take { used: self.used(&berth), berth, needed, quota: *quotas.get(column)? })
        };
        asks.iter().filter_map(take).collect()
    }

    fn used(&self, berth: &Berth) -> Amount {
        self.used.iter().chain([&self.aside]).filter_map(|amounts| amounts.get(berth)).sum()
    }

    /// Why neither borrowing nor preempting could make room for it, if neither could.
    fn misfit(&self, take @ Take { berth, needed, used, quota }: &Take) -> Option<Misfit> {
        if take.is_free() && *used >= 0 {
            return None;
        }
        let is_open = !self.aside.contains_key(berth);
        let borrowable = if is_open && self.spec.cohort.is_some() { quota.borrowing_limit? } else { 0 };
        let (resource, needed, most) =
            (berth.resource.clone(), *needed, bounded(quota.nominal) + bounded(borrowable));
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
