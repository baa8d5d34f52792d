//! One worker cluster, and the filter that says whether a workload may go there.

use std::cell::{OnceCell, RefCell};

use foldhash::HashMap;

use super::occupancy::Occupancy;
use super::prospect::{Prospect, WorkerQueue};
use super::rations::Rations;
use super::{Racks, nodes};
use crate::fleet::{
    Bar, Berth, Berths, ClusterSpec, FleetMember, FleetSpec, Insight, Spread, WorkerQueues, of_worker,
};
use crate::labels::{Requirement, Taint};
use crate::spec::FlavorSpec;
use crate::topology::HOSTNAME;
use crate::why::{Misfit, Unavailable};
use crate::workload::{PodSet, Shape};
use crate::{Amount, Name, bounded};

const MOST_VERDICTS: usize = 10_000;

#[derive(Clone, Default)]
pub struct Cluster {
    pub spec: ClusterSpec,
    pub occupancy: Occupancy,
    /// How many pods we have placed there.
    pub pods: u64,
    /// How many workloads of each family.
    families: HashMap<Name, u32>,
    pub rations: Rations,
    /// What `check_nodes` found since the worker last changed. Each job that ends has every shape judged
    /// again.
    pub node_verdicts: RefCell<HashMap<Shape, Result<(), Unavailable>>>,
    /// Its nodes by their topologies, once a workload has asked for one.
    pub racks: OnceCell<Racks>,
}

impl Cluster {
    /// The tests that preempting cannot change, other than that of its nodes.
    pub fn screen(&self, fleet: &FleetSpec, member: &FleetMember, shape: &Shape) -> Result<(), Unavailable> {
        let (spec, wishes) = (&self.spec, shape.wishes());
        let failed =
            |tests: &[Requirement]| Some(tests.iter().find(|it| !it.matches(&spec.labels))?.key.clone());
        let untolerated = |taint: &&Taint| !wishes.tolerations.iter().any(|each| each.tolerates(taint));
        let fault = failed(&fleet.selector)
            .map(Unavailable::NotInFleet)
            .or_else(|| failed(&wishes.selector).map(Unavailable::NotSelected))
            .or_else(|| member.taints.iter().find(untolerated).cloned().map(Unavailable::Tainted))
            .or_else(|| spec.cordoned.then_some(Unavailable::Cordoned))
            .or_else(|| (!spec.connected).then_some(Unavailable::Disconnected))
            .or_else(|| (fleet.fenced && !spec.fences).then_some(Unavailable::CannotFence))
            .or_else(|| wishes.avoided.contains(&member.name).then_some(Unavailable::Avoided))
            .or_else(|| shape.kind.clone().filter(|it| spec.unserved.contains(it)).map(Unavailable::Unserved))
            .or_else(|| self.lacks_namespace(shape).then_some(Unavailable::NoNamespace))
            .or_else(|| self.outage(shape).map(Unavailable::Barred))
            .or_else(|| wishes.awaits_verdicts.then_some(Unavailable::AwaitsVerdicts))
            .or_else(|| of_worker(&wishes.bars, &member.name).cloned().map(Unavailable::Barred))
            .or_else(|| self.has_its_portion(wishes.spread.as_ref()?, member));
        fault.map_or(Ok(()), Err)
    }

    fn lacks_namespace(&self, shape: &Shape) -> bool {
        self.spec.namespaces.as_ref().is_some_and(|open| !open.contains(&shape.local_queue.namespace))
    }

    fn outage(&self, shape: &Shape) -> Option<Bar> {
        let mut outages = self.spec.outages.iter();
        let outage = outages.find(|it| it.concerns(&shape.local_queue.namespace, shape.kind.as_ref()))?;
        Some(Bar { reason: outage.reason.clone(), is_passing: true })
    }

    fn has_its_portion(&self, spread: &Spread, member: &FleetMember) -> Option<Unavailable> {
        let most = spread.portion(&member.name).max?;
        (self.members_of(&spread.family) >= most).then_some(Unavailable::HasItsPortion(most))
    }

    pub fn members_of(&self, family: &str) -> u32 {
        self.families.get(family).copied().unwrap_or(0)
    }

    pub fn count_member(&mut self, family: &Name, step: i32) {
        match self.members_of(family).saturating_add_signed(step) {
            0 => self.families.remove(family),
            count => self.families.insert(family.clone(), count),
        };
    }

    pub fn check_nodes(&self, shape: &Shape) -> Result<(), Unavailable> {
        if self.spec.nodes.is_empty() {
            return Ok(());
        }
        let mut verdicts = self.node_verdicts.borrow_mut();
        if verdicts.len() >= MOST_VERDICTS {
            verdicts.clear();
        }
        let known = verdicts.get(shape).cloned();
        known.unwrap_or_else(|| verdicts.entry(shape.clone()).or_insert(self.match_nodes(shape)).clone())
    }

    fn match_nodes(&self, shape: &Shape) -> Result<(), Unavailable> {
        let queue = self.queue(shape)?;
        let excused = |taint: &Taint| match &queue {
            Some(WorkerQueue { spec, flavors, .. }) if !flavors.is_empty() => {
                let mut added =
                    spec.flavors().filter_map(|it| flavors.get(it)).flat_map(|it| &it.tolerations);
                added.any(|each| each.tolerates(taint))
            }
            // There is no telling what its flavors tolerate.
            _ => true,
        };
        let pod_sets = shape.pod_sets.iter().filter(|each| each.count > 0);
        let mut misfits = pod_sets.filter_map(|each| nodes::misfit(&self.spec.nodes, each, excused));
        let no_domain =
            || shape.pod_sets.iter().find_map(|each| self.lacks_a_domain(queue.as_ref()?, shape, each));
        misfits.next().map(Unavailable::NoNode).or_else(no_domain).map_or(Ok(()), Err)
    }

    /// Whether each flavor with a topology would be too small for a pod set, even if it were idle. The worker
    /// makes the assignment, since it alone knows what is free.
    fn lacks_a_domain(&self, queue: &WorkerQueue, shape: &Shape, pod_set: &PodSet) -> Option<Unavailable> {
        let (Insight::Seen(seen), Some(closeness)) = (&self.spec.insight, &pod_set.closeness) else {
            return None;
        };
        let is_with_it =
            |it: &&PodSet| it.name == pod_set.name || it.group().is_some() && it.group() == pod_set.group();
        let together: Vec<_> =
            shape.pod_sets.iter().filter(is_with_it).map(|it| (it, it.count_after(u32::MAX))).collect();
        let mut closest = None::<(&Name, Misfit)>;
        for name in queue.spec.flavors() {
            let flavor = seen.flavors.get(name).filter(|it| it.misfit(pod_set).is_none());
            let Some(topology) = flavor.and_then(|it| it.topology.as_ref()) else { continue };
            let cramp = || self.racks.get_or_init(|| self.arrange(seen)).cramp(name, &together);
            let mismatch = closeness.mismatch(seen.topologies.get(topology)?).map(Misfit::Mismatch);
            let misfit = mismatch.or_else(|| Some(Misfit::Cramped(cramp()?.into())))?;
            if closest.as_ref().is_none_or(|(_, closest)| misfit.closeness() > closest.closeness()) {
                closest = Some((name, misfit));
            }
        }
        closest.map(|(flavor, misfit)| Unavailable::NoFlavor(flavor.clone(), misfit))
    }

    fn arrange(&self, WorkerQueues { flavors, topologies, .. }: &WorkerQueues) -> Racks {
        let mut racks = Racks::default();
        for (index, node) in self.spec.nodes.iter().enumerate() {
            let name = node.labels.get(HOSTNAME).cloned().unwrap_or_else(|| index.to_string().into());
            racks.describe(&name, Some(node.clone()));
        }
        let levels = |flavor: &FlavorSpec| Some(&topologies.get(flavor.topology.as_ref()?)?[..]);
        racks.arrange(flavors.iter().filter_map(|(name, flavor)| Some((name, flavor, levels(flavor)?))));
        racks
    }

    /// The ClusterQueue that would take it there, if that can be seen.
    pub fn queue(&self, shape: &Shape) -> Result<Option<WorkerQueue<'_>>, Unavailable> {
        let Insight::Seen(seen) = &self.spec.insight else { return Ok(None) };
        let entrance = seen.entrance(&shape.local_queue);
        let route = seen.routes.get(entrance).ok_or_else(|| Unavailable::NoQueue(entrance.name.clone()))?;
        let queue = route.as_ref().and_then(|name| self.queue_named(name));
        queue.map(Some).ok_or_else(|| Unavailable::QueueInactive(entrance.name.clone()))
    }

    fn queue_named(&self, name: &str) -> Option<WorkerQueue<'_>> {
        let Insight::Seen(seen) = &self.spec.insight else { return None };
        let (name, spec) = seen.queues.get_key_value(name)?;
        Some(WorkerQueue { name, spec, flavors: &seen.flavors, taken: self.occupancy.in_queue(name) })
    }

    pub fn prospect(&self, shape: &Shape) -> Result<Prospect<'_>, Unavailable> {
        let Some(queue) = self.queue(shape)? else {
            return Ok(Prospect::unknown(self.spec.insight == Insight::Hidden));
        };
        let prospect = queue.prospect(shape)?;
        Ok(if self.spec.silent { prospect.on_trial() } else { prospect })
    }

    pub fn has_free(&self, berths: &Berths) -> bool {
        let is_free = |(berth, needed): (&Berth, &Amount)| {
            self.queue_named(&berth.pool).is_none_or(|queue| queue.has_free(berth, bounded(*needed)))
        };
        berths.iter().all(is_free)
    }

    /// Adds to what we use there, or with a `sign` of -1, takes from it.
    pub fn count(&mut self, berths: &Berths, sign: Amount) {
        for (berth, amount) in berths {
            self.occupancy.change(berth, |taken| taken.ours += sign * bounded(*amount));
        }
    }
}
