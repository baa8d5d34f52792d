//! This cluster's nodes as room, for the flavors that have a topology. Workloads take it up pod by pod.

mod choice;
mod domains;
mod plan;
mod repair;
mod taken;
mod tally;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use self::domains::{Domains, Member, Stock, Terminating};
use self::plan::{Failure, Plan, Pods};
pub use self::repair::{Needs, Repair};
use self::taken::Taken;
use self::tally::View;
use super::{Demand, Place, Room};
use crate::fleet::Berths;
use crate::holders::Footprint;
use crate::layout::Flavor;
use crate::spec::FlavorSpec;
use crate::topology::{NodeSpec, Seating, pool_name};
use crate::why::{Cramped, Misfit, Why};
use crate::workload::{Assignment, PodSet};
use crate::{Amount, Name};

#[derive(Clone, Default)]
pub struct Racks {
    nodes: BTreeMap<Name, Arc<NodeSpec>>,
    /// By node, what other pods than ours take.
    others: HashMap<Name, Vec<(Name, Amount)>>,
    /// By node, for the nodes that have terminating pods.
    terminating: HashMap<Name, Terminating>,
    /// Whether those pods are taken to have stopped, unless they are overdue.
    assumes_terminated: bool,
    ours: Taken,
    by_flavor: BTreeMap<Name, Domains>,
}

/// What is learnt about them.
impl Racks {
    /// Hears which flavors have a topology, and its levels.
    pub fn arrange<'a>(&mut self, flavors: impl Iterator<Item = (&'a Name, &'a FlavorSpec, &'a [Name])>) {
        let mut before = std::mem::take(&mut self.by_flavor);
        for (name, spec, levels) in flavors {
            if !self.by_flavor.contains_key(name) {
                let kept = before.remove(name).filter(|it| it.spec == *spec && it.levels == levels);
                self.by_flavor.insert(name.clone(), kept.unwrap_or_else(|| self.build(name, spec, levels)));
            }
        }
    }

    /// Says whether that is news.
    pub fn describe(&mut self, name: &Name, node: Option<Arc<NodeSpec>>) -> bool {
        let is_news = self.nodes.get(name) != node.as_ref();
        if is_news {
            self.edit(name, |racks| _ = crate::catalog::put(&mut racks.nodes, name, node));
        }
        is_news
    }

    /// Says whether that frees anything.
    pub fn set_others(&mut self, name: &Name, used: Vec<(Name, Amount)>) -> bool {
        let is_less =
            |(resource, was): &(Name, Amount)| !used.iter().any(|it| it.0 == *resource && it.1 >= *was);
        let frees = self.others.get(name).into_iter().flatten().any(is_less);
        self.edit(name, |racks| match used.is_empty() {
            true => drop(racks.others.remove(name)),
            false => drop(racks.others.insert(name.clone(), used)),
        });
        frees
    }

    pub fn set_terminating(&mut self, node: &Name, used: Option<Vec<(Name, Amount)>>) {
        self.edit(node, |racks| {
            racks.terminating.remove(node);
            racks
                .terminating
                .extend(used.map(|used| (node.clone(), Terminating { used, is_overdue: false })));
        });
    }

    pub fn mark_overdue(&mut self, node: &Name) {
        self.edit(node, |racks| {
            racks.terminating.get_mut(node).into_iter().for_each(|it| it.is_overdue = true)
        });
    }

    /// Whether any flavor has this node.
    pub fn uses(&self, node: &str) -> bool {
        self.by_flavor.values().any(|domains| domains.has(node))
    }

    pub fn nodes(&self) -> impl Iterator<Item = (&Name, &Arc<NodeSpec>)> {
        self.nodes.iter()
    }

    pub fn others(&self) -> impl Iterator<Item = (&Name, &Vec<(Name, Amount)>)> {
        self.others.iter()
    }

    fn edit(&mut self, name: &Name, change: impl FnOnce(&mut Self)) {
        let mut by_flavor = std::mem::take(&mut self.by_flavor);
        if let Some(before) = self.member(name) {
            by_flavor.values_mut().for_each(|domains| domains.remove(before));
        }
        change(self);
        for domains in by_flavor.values_mut() {
            if domains.is_overgrown() {
                *domains = self.build(&domains.flavor, &domains.spec, &domains.levels);
            } else if let Some(now) = self.member(name) {
                domains.add(now, &self.ours);
            }
        }
        self.by_flavor = by_flavor;
    }

    fn build(&self, flavor: &Name, spec: &FlavorSpec, levels: &[Name]) -> Domains {
        let mut domains = Domains::new(flavor.clone(), spec.clone(), levels.into());
        let members = self.nodes.keys().filter_map(|name| self.member(name));
        members.for_each(|member| domains.add(member, &self.ours));
        domains
    }

    fn member(&self, name: &str) -> Option<Member<'_>> {
        let (name, node) = self.nodes.get_key_value(name)?;
        let others = self.others.get(name).map_or(&[][..], Vec::as_slice);
        Some(Member { name, node, others, terminating: self.terminating.get(name) })
    }

    fn count(&mut self, berths: &Berths, sign: Amount) {
        self.ours.count(berths, sign);
        // A leaf may have missed what was taken of a resource that its node lacks. It is set right if that changes.
        self.adjust(berths, |stock, amount| stock.ours = (stock.ours + sign * amount).max(0));
    }

    fn adjust(&mut self, berths: &Berths, change: impl Fn(&mut Stock, Amount)) {
        self.by_flavor.values_mut().for_each(|domains| domains.adjust(berths, &change));
    }
}

/// Choosing among them.
impl Racks {
    /// For a workload that has its quota, and has waited for nodes to be made.
    pub fn find_late(&self, demand: Demand) -> Result<Place, Why> {
        self.place(self.to_seat(demand, |_| true))
    }

    /// Why a flavor has no room for these pod sets, each with its count.
    pub fn cramp(&self, flavor: &str, pod_sets: &[(&PodSet, u32)]) -> Option<Cramped> {
        let domains = self.by_flavor.get(flavor)?;
        let each = pod_sets.iter().filter(|(_, count)| *count > 0);
        let all: Vec<_> = each.map(|&(pod_set, count)| Pods { pod_set, count, domains }).collect();
        Plan::check(all.clone(), self.view()).err().map(|now| worst(now, all).cramped())
    }

    /// Each view has tallies of its own, so the second view is used only while it differs from the first.
    fn view(&self) -> View {
        if self.assumes_terminated && !self.terminating.is_empty() {
            View::AfterTermination
        } else {
            View::Present
        }
    }

    fn place(&self, all: Vec<Pods>) -> Result<Place, Why> {
        let plan = Plan::make(all.clone(), self.view()).map_err(|now| worst(now, all));
        plan.map(Plan::into_place).map_err(|failure| Why::NoFlavor {
            pod_set: failure.pods.pod_set.name.clone(),
            flavors: vec![(failure.pods.domains.flavor.clone(), Misfit::Cramped(failure.cramped().into()))],
            restraint: None,
        })
    }

    /// A pod set that asks for nothing goes among the nodes of its group.
    fn to_seat<'a>(&'a self, demand: Demand<'a>, is_due: fn(&Flavor) -> bool) -> Vec<Pods<'a>> {
        let Demand { queue, shape, pod_sets: given, .. } = demand;
        let given_to = |pod_set: &PodSet| given.iter().find(|it| it.name == pod_set.name);
        let pods = |pod_set: &'a PodSet| {
            let count = given_to(pod_set).map(|it| it.count).filter(|count| *count > 0)?;
            let mates =
                shape.pod_sets.iter().filter(|it| it.group().is_some() && it.group() == pod_set.group());
            let flavor = [pod_set].into_iter().chain(mates).find_map(|it| queue.nodes_of(given_to(it)?))?;
            Some(Pods {
                pod_set,
                count,
                domains: self.by_flavor.get(&flavor.name).filter(|_| is_due(flavor))?,
            })
        };
        shape.pod_sets.iter().take_while(|_| queue.uses_nodes).filter_map(pods).collect()
    }

    fn due<'a>(&'a self, demand: Demand<'a>) -> Vec<Pods<'a>> {
        self.to_seat(demand, |flavor| !flavor.awaits_nodes)
    }

    /// Whether a place that was found earlier is for just these pods, and still has room for them.
    fn stands(&self, place: &Place, all: &[Pods]) -> bool {
        let suits = |pods: &Pods, seating: &Seating| {
            let tally = pods.tally(View::Bare, &Berths::new());
            let leaf = |values| pods.domains.leaf_of(&pool_name(values, &seating.levels));
            (&seating.pod_set, &seating.flavor) == (&pods.pod_set.name, &pods.domains.flavor)
                && seating.seats.iter().map(|it| it.count).sum::<u32>() == pods.count
                && pods.is_close_enough(seating.seats.iter().map(|it| leaf(&it.values)), &tally)
        };
        let is_for = |pods| place.seatings.iter().any(|seating| suits(pods, seating));
        place.seatings.len() == all.len() && self.is_free(place) && all.iter().all(is_for)
    }
}

/// What would stand in its way on bare nodes says more than what does now.
fn worst<'a>(now: Failure<'a>, all: Vec<Pods<'a>>) -> Failure<'a> {
    Plan::check(all, View::Bare).err().unwrap_or(now)
}

impl Room for Racks {
    fn find(&self, demand: Demand) -> Result<Place, Why> {
        match self.due(demand) {
            none if none.is_empty() => Ok(Place::default()),
            all => self.place(all),
        }
    }

    fn has_place(&self, demand: Demand) -> bool {
        Plan::check(self.due(demand), self.view()).is_ok()
    }

    fn still_suits(&self, demand: Demand, place: &Place) -> bool {
        !place.seatings.is_empty() && self.stands(place, &self.due(demand))
    }

    fn if_emptied(&self, demand: Demand) -> Option<Place> {
        let all = Some(self.due(demand)).filter(|all| !all.is_empty())?;
        Plan::make(all, View::WithoutOurs).ok().map(Plan::into_place)
    }

    fn is_free(&self, place: &Place) -> bool {
        let mut found_free = vec![false; place.berths.len()];
        for domains in self.by_flavor.values() {
            for (is_free, located) in found_free.iter_mut().zip(domains.locate(&place.berths)) {
                *is_free |= located.is_some_and(|(leaf, column, needed)| {
                    needed <= domains.stock(leaf, column).free(self.view())
                });
            }
        }
        !found_free.contains(&false)
    }

    fn could_hold(&self, demand: Demand) -> bool {
        Plan::check(self.due(demand), View::WithoutOurs).is_ok()
    }

    /// Any pod on a node may be the one that is in the way.
    fn scarce(&self, demand: Demand) -> Vec<Name> {
        let all = self.due(demand);
        let is_seated = |given: &&Assignment| all.iter().any(|pods| pods.pod_set.name == given.name);
        demand
            .pod_sets
            .iter()
            .filter(is_seated)
            .flat_map(|it| &it.grants)
            .map(|it| it.resource.clone())
            .collect()
    }

    fn counts_terminating(&self) -> bool {
        !self.assumes_terminated && !self.terminating.is_empty()
    }

    fn assume_terminated(&mut self, assumed: bool) -> bool {
        std::mem::replace(&mut self.assumes_terminated, assumed)
    }

    fn set_aside(&mut self, place: &Place) {
        self.adjust(&place.berths, |stock, amount| stock.aside = stock.aside.max(amount));
    }

    fn clear_aside(&mut self, place: &Place) {
        self.adjust(&place.berths, |stock, _| stock.aside = 0);
    }

    fn occupy(&mut self, footprint: &Footprint) {
        self.count(&footprint.place.berths, 1);
    }

    fn vacate(&mut self, footprint: &Footprint) {
        self.count(&footprint.place.berths, -1);
    }
}
