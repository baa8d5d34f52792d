//! Topology-aware scheduling (TAS): this cluster's nodes as physical capacity, for the flavors that have a topology.

mod domain_choice;
mod domains;
mod node_replacement;
mod pod_counts;
mod topology_assignment;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use self::domains::{Domains, LeafResource, LeafUsage, NodeInfo};
pub use self::node_replacement::{NodeReplacement, ReplacementRequest};
use self::pod_counts::View;
use self::topology_assignment::{Assigner, NoFit, Pods};
use super::{PlacementRequest, Provider};
use crate::config::{Flavor, put};
use crate::{
    Amount, CapacityAmounts, Event, FlavorSpec, Instant, Name, NoFitReason, NodeSpec, PendingReason,
    Placement, PodSet, TerminatingPods, TopologyNoFit,
};

#[derive(Clone, Default)]
pub struct Nodes {
    specs: BTreeMap<Name, Arc<NodeSpec>>,
    non_tas_usage: HashMap<Name, Vec<(Name, Amount)>>,
    /// The terminating pods of each node that has any, and whether they are overdue.
    terminating: BTreeMap<Name, (TerminatingPods, bool)>,
    /// Terminating pods count as stopped, unless they are overdue.
    assumes_terminated: bool,
    ours: LeafUsage,
    by_flavor: BTreeMap<Name, Domains>,
}

/// Updates.
impl Nodes {
    /// Sets the flavors that have a topology, each with its levels.
    pub fn set_flavors<'a>(&mut self, flavors: impl Iterator<Item = (&'a Name, &'a FlavorSpec, &'a [Name])>) {
        let mut old = std::mem::take(&mut self.by_flavor);
        for (name, spec, levels) in flavors {
            if !self.by_flavor.contains_key(name) {
                let unchanged = old.remove(name).filter(|old| old.spec == *spec && old.levels == levels);
                self.by_flavor
                    .insert(name.clone(), unchanged.unwrap_or_else(|| self.build(name, spec, levels)));
            }
        }
    }

    /// Stores or removes a node, and returns whether that changed anything.
    pub fn set_node(&mut self, name: &Name, node: Option<Arc<NodeSpec>>) -> bool {
        let has_changed = self.specs.get(name) != node.as_ref();
        if has_changed {
            self.edit(name, |nodes| put(&mut nodes.specs, name, node));
        }
        has_changed
    }

    /// Stores what pods with no topology assignment use on a node, and returns whether that frees anything.
    pub fn set_non_tas_usage(&mut self, name: &Name, used: Vec<(Name, Amount)>) -> bool {
        let has_shrunk =
            |(resource, old): &(Name, Amount)| !used.iter().any(|new| new.0 == *resource && new.1 >= *old);
        let is_freed = self.non_tas_usage.get(name).into_iter().flatten().any(has_shrunk);
        self.edit(name, |nodes| match used.is_empty() {
            true => nodes.non_tas_usage.remove(name),
            false => nodes.non_tas_usage.insert(name.clone(), used),
        });
        is_freed
    }

    pub fn set_terminating(&mut self, node: &Name, pods: Option<TerminatingPods>) {
        self.edit(node, |nodes| put(&mut nodes.terminating, node, pods.map(|pods| (pods, false))));
    }

    /// Marks the terminating pods that have become overdue, and returns whether any are on a flavor's node.
    pub fn mark_overdue(&mut self, now: Instant) -> bool {
        let due =
            self.terminating.iter().filter(|(_, (pods, is_overdue))| !is_overdue && pods.overdue_at <= now);
        let due: Vec<_> = due.map(|(node, _)| node.clone()).collect();
        for node in &due {
            self.edit(node, |nodes| nodes.terminating.get_mut(node).map(|(_, overdue)| *overdue = true));
        }
        due.iter().any(|node| self.is_in_a_flavor(node))
    }

    pub fn assume_terminated(&mut self, assumed: bool) -> bool {
        std::mem::replace(&mut self.assumes_terminated, assumed)
    }

    pub fn count(&mut self, amounts: &CapacityAmounts, sign: Amount) {
        self.ours.count(amounts, sign);
        // A leaf may have missed the usage of a resource that its node lacks. A change to the node corrects that.
        self.adjust(amounts, |leaf, amount| leaf.ours = (leaf.ours + sign * amount).max(0));
    }

    pub fn set_withheld(&mut self, amounts: &CapacityAmounts, in_force: bool) {
        self.adjust(amounts, |it, amount| it.withheld = if in_force { it.withheld.max(amount) } else { 0 });
    }

    fn adjust(&mut self, amounts: &CapacityAmounts, change: impl Fn(&mut LeafResource, Amount)) {
        self.by_flavor.values_mut().for_each(|domains| domains.adjust(amounts, &change));
    }

    /// Takes a node out of every flavor, changes what is known of the node, and puts it back.
    fn edit<T>(&mut self, name: &Name, change: impl FnOnce(&mut Self) -> T) {
        let mut by_flavor = std::mem::take(&mut self.by_flavor);
        if let Some(old) = self.info(name) {
            by_flavor.values_mut().for_each(|domains| domains.remove(old));
        }
        change(self);
        for domains in by_flavor.values_mut() {
            if domains.needs_rebuild() {
                *domains = self.build(&domains.flavor, &domains.spec, &domains.levels);
            } else if let Some(new) = self.info(name) {
                domains.add(new, &self.ours);
            }
        }
        self.by_flavor = by_flavor;
    }

    fn build(&self, flavor: &Name, spec: &FlavorSpec, levels: &[Name]) -> Domains {
        let mut domains = Domains::new(flavor.clone(), spec.clone(), levels.into());
        self.specs.keys().filter_map(|name| self.info(name)).for_each(|node| domains.add(node, &self.ours));
        domains
    }

    fn info(&self, name: &str) -> Option<NodeInfo<'_>> {
        let (name, spec) = self.specs.get_key_value(name)?;
        let non_tas = self.non_tas_usage.get(name).map_or(&[][..], Vec::as_slice);
        let (terminating, is_overdue) =
            self.terminating.get(name).map_or((&[][..], false), |it| (&it.0.used, it.1));
        Some(NodeInfo { name, spec, non_tas, terminating, is_overdue })
    }
}

/// Queries.
impl Nodes {
    pub fn is_in_a_flavor(&self, node: &str) -> bool {
        self.by_flavor.values().any(|domains| domains.has_node(node))
    }

    pub fn next_overdue(&self) -> Option<Instant> {
        self.terminating.values().filter(|(_, is_overdue)| !is_overdue).map(|(pods, _)| pods.overdue_at).min()
    }

    pub fn to_events(&self) -> impl Iterator<Item = Event> {
        let nodes = self.specs.iter().map(|(name, node)| Event::Node(name.clone(), Some(node.clone())));
        nodes.chain(self.non_tas_usage.clone().into_iter().map(|(name, used)| Event::NonTasUsage(name, used)))
    }

    pub fn is_free(&self, Placement { amounts, .. }: &Placement) -> bool {
        let mut found_free = vec![false; amounts.len()];
        for domains in self.by_flavor.values() {
            let fits = |(leaf, column, needed)| needed <= domains.resource(leaf, column).free(self.view());
            let located = found_free.iter_mut().zip(domains.locate(amounts));
            located.for_each(|(is_free, entry)| *is_free |= entry.is_some_and(fits));
        }
        !found_free.contains(&false)
    }

    pub fn find_delayed(&self, request: PlacementRequest) -> Result<Placement, PendingReason> {
        self.assign(self.pods_in(request, |_| true))
    }

    pub fn no_fit(&self, flavor: &str, pod_sets: &[&PodSet]) -> Option<TopologyNoFit> {
        let domains = self.by_flavor.get(flavor)?;
        let smallest =
            pod_sets.iter().map(|pod_set| Pods { pod_set, count: pod_set.reduced_count(u32::MAX), domains });
        let all: Vec<_> = smallest.filter(|pods| pods.count > 0).collect();
        Assigner::check(all.clone(), self.view()).err().map(|now| prefer_permanent(now, all).describe())
    }

    /// Returns the view to count in. Each view has its own cache, so the second is used only while the two differ.
    fn view(&self) -> View {
        let differs = self.assumes_terminated && !self.terminating.is_empty();
        if differs { View::AfterTermination } else { View::Present }
    }

    fn assign(&self, all: Vec<Pods>) -> Result<Placement, PendingReason> {
        Assigner::assign(all.clone(), self.view()).map(Assigner::into_placement).map_err(|now| {
            let no_fit @ NoFit { pods, .. } = prefer_permanent(now, all);
            let reason = NoFitReason::Topology(no_fit.describe().into());
            PendingReason::no_flavor(&pods.pod_set.name, vec![(pods.domains.flavor.clone(), reason)])
        })
    }

    /// Returns the pod sets whose TAS flavor passes a test. A pod set with no requests takes the flavor of its group.
    fn pods_in<'a>(&'a self, request: PlacementRequest<'a>, test: fn(&Flavor) -> bool) -> Vec<Pods<'a>> {
        let PlacementRequest { queue, shape, pod_sets, .. } = request;
        let assignment_of = |pod_set: &PodSet| pod_sets.iter().find(|assigned| assigned.name == pod_set.name);
        let pods = |pod_set: &'a PodSet| {
            let count = assignment_of(pod_set).map(|assigned| assigned.count).filter(|count| *count > 0)?;
            let group = shape.pod_sets.iter().filter(|other| other.is_grouped_with(pod_set));
            let flavor =
                [pod_set].into_iter().chain(group).find_map(|set| queue.tas_flavor(assignment_of(set)?))?;
            Some(Pods { pod_set, count, domains: self.by_flavor.get(&flavor.name).filter(|_| test(flavor))? })
        };
        shape.pod_sets.iter().take_while(|_| queue.uses_tas).filter_map(pods).collect()
    }

    fn undelayed_pods<'a>(&'a self, request: PlacementRequest<'a>) -> Vec<Pods<'a>> {
        self.pods_in(request, |flavor| !flavor.delays_topology)
    }
}

/// Returns the failure on empty nodes, if there is one, because that says more than the failure `now`.
fn prefer_permanent<'a>(now: NoFit<'a>, all: Vec<Pods<'a>>) -> NoFit<'a> {
    Assigner::check(all, View::Empty).err().unwrap_or(now)
}

impl Provider for Nodes {
    fn find(&self, request: PlacementRequest) -> Result<Placement, PendingReason> {
        let all = self.undelayed_pods(request);
        if all.is_empty() { Ok(Placement::default()) } else { self.assign(all) }
    }

    fn fits(&self, request: PlacementRequest) -> bool {
        Assigner::check(self.undelayed_pods(request), self.view()).is_ok()
    }

    fn could_fit(&self, request: PlacementRequest) -> bool {
        Assigner::check(self.undelayed_pods(request), View::WithoutOurs).is_ok()
    }

    fn can_keep(&self, request: PlacementRequest, placement: &Placement) -> bool {
        let (assignments, all) = (&placement.topology_assignments, self.undelayed_pods(request));
        let is_covered = |pods: &Pods| assignments.iter().any(|assignment| pods.accepts(assignment));
        let is_complete = !all.is_empty() && assignments.len() == all.len();
        is_complete && self.is_free(placement) && all.iter().all(is_covered)
    }

    fn find_if_empty(&self, request: PlacementRequest) -> Option<Placement> {
        let all = Some(self.undelayed_pods(request)).filter(|all| !all.is_empty())?;
        Assigner::assign(all, View::WithoutOurs).ok().map(Assigner::into_placement)
    }

    /// Returns all the resources of the pod sets that need nodes, because any pod on a node may be in the way.
    fn scarce_resources(&self, request: PlacementRequest) -> Vec<Name> {
        let all = self.undelayed_pods(request);
        let on_nodes =
            request.pod_sets.iter().filter(|set| all.iter().any(|pods| pods.pod_set.name == set.name));
        on_nodes.flat_map(|set| &set.resources).map(|assigned| assigned.resource.clone()).collect()
    }

    fn counts_terminating(&self, request: PlacementRequest) -> bool {
        request.queue.uses_tas && !self.assumes_terminated && !self.terminating.is_empty()
    }
}
