//! Finds the topology assignment of each pod set of one workload in turn, with the earlier pod sets counted as placed.

use super::domain_choice::{Distribution, DomainRequest};
use super::domains::{DomainId, Domains, ROOT};
use super::pod_counts::{PodCounts, View};
use crate::topology::leaf_name;
use crate::{
    CapacityAmounts, DomainAssignment, HOSTNAME, Name, NoFitReason, Placement, PodSet, Slice,
    TopologyAssignment, TopologyMode, TopologyNoFit,
};

/// Some pods of one set, and the nodes among which they are to go.
#[derive(Clone, Copy)]
pub struct Pods<'a> {
    pub pod_set: &'a PodSet,
    pub count: u32,
    pub domains: &'a Domains,
}

pub struct Assigner<'a> {
    view: View,
    assigned: Vec<(TopologyAssignment, &'a PodSet)>,
}

/// Pods that did not fit, and how many of them would have.
#[derive(Clone, Copy)]
pub struct NoFit<'a> {
    pub pods: Pods<'a>,
    fitting: u64,
    view: View,
    has_leader: bool,
}

impl<'a> Pods<'a> {
    pub fn request(self) -> DomainRequest<'a> {
        let topology = self.pod_set.topology_request.as_deref();
        DomainRequest {
            count: self.count.into(),
            mode: topology.map_or(&TopologyMode::Unconstrained, |topology| &topology.mode),
            slices: topology.map_or(&[], |topology| &topology.slices),
            within: self.required_level().and_then(|_| self.domain_of_running_pods()).unwrap_or(ROOT),
            is_balanced: topology.is_some_and(|topology| topology.is_balanced),
        }
    }

    fn running_leaves(self) -> &'a [Name] {
        self.pod_set.growth.as_ref().map_or(&[], |growth| &growth.leaves)
    }

    /// Returns the domain, at the requested level, of the running pods to which these pods are added.
    fn domain_of_running_pods(self) -> Option<DomainId> {
        let leaf = self.running_leaves().iter().find_map(|name| self.domains.leaf(name))?;
        let level = self.pod_set.topology_request.as_ref()?.mode.level()?;
        Some(self.domains.ancestor_at(leaf, self.domains.depth_of(level)?))
    }

    /// Returns whether the pods have to join running pods whose nodes are all unknown.
    fn lacks_domain(self) -> bool {
        !self.running_leaves().is_empty()
            && self.required_level().is_some()
            && self.domain_of_running_pods().is_none()
    }

    fn counts(self, view: View, extra: &CapacityAmounts) -> PodCounts<'a> {
        PodCounts::new(self.domains, self.pod_set, self.request().slices, view, extra)
    }

    pub fn counts_on_empty_nodes(self) -> PodCounts<'a> {
        self.counts(View::Empty, &CapacityAmounts::new())
    }

    pub fn assignment(self, leaves: &[(DomainId, u64)]) -> TopologyAssignment {
        let values = |leaf| self.domains.assignment_values(leaf);
        let domain = |&(leaf, pods)| DomainAssignment { values: values(leaf), count: pods as u32 };
        TopologyAssignment {
            pod_set: self.pod_set.name.clone(),
            flavor: self.domains.flavor.clone(),
            levels: self.domains.assignment_levels().into(),
            domains: leaves.iter().map(domain).collect(),
        }
    }

    /// Returns whether an earlier assignment is for exactly these pods, on usable leaves within the required level.
    pub fn accepts(self, assignment: &TopologyAssignment) -> bool {
        let TopologyAssignment { pod_set, flavor, levels, domains } = assignment;
        let counts = self.counts_on_empty_nodes();
        let depth = self.required_level().and_then(|level| self.domains.depth_of(level)).unwrap_or(0);
        let required_domain = |assigned: &DomainAssignment| {
            let leaf = self.domains.leaf(&leaf_name(&assigned.values, levels))?;
            (counts.fit_in_leaf(leaf) > 0).then(|| self.domains.ancestor_at(leaf, depth))
        };
        let first = domains.first().and_then(required_domain);
        (pod_set, flavor) == (&self.pod_set.name, &self.domains.flavor)
            && domains.iter().map(|assigned| assigned.count).sum::<u32>() == self.count
            && domains.iter().all(|assigned| first.is_some() && required_domain(assigned) == first)
    }

    fn required_level(self) -> Option<&'a Name> {
        if let TopologyMode::Required(level) = &self.pod_set.topology_request.as_ref()?.mode {
            Some(level)
        } else {
            None
        }
    }

    fn is_leader_of(self, workers: Self) -> bool {
        self.pod_set.is_grouped_with(workers.pod_set)
            && self.count == 1
            && self.domains.flavor == workers.domains.flavor
    }
}

impl<'a> Assigner<'a> {
    /// Assigns all the pod sets. The two pod sets of a group are assigned together, when the first of them comes up.
    pub fn assign(mut left: Vec<Pods<'a>>, view: View) -> Result<Self, NoFit<'a>> {
        let mut assigner = Self { view, assigned: Vec::new() };
        if let Some(pods) = left.iter().find(|pods| pods.lacks_domain()) {
            return Err(assigner.no_fit(*pods, 0));
        }
        while !left.is_empty() {
            let next = left.remove(0);
            let partner = left.iter().position(|other| other.is_leader_of(next) || next.is_leader_of(*other));
            match partner.map(|index| left.remove(index)) {
                Some(leader) if leader.is_leader_of(next) => assigner.assign_group(leader, next)?,
                Some(workers) => assigner.assign_group(next, workers)?,
                None => assigner.assign_alone(next)?,
            }
        }
        Ok(assigner)
    }

    /// Checks that the pod sets fit. This is much cheaper than `assign`, because the last pod set is only counted.
    pub fn check(mut all: Vec<Pods<'a>>, view: View) -> Result<(), NoFit<'a>> {
        let last = all.pop_if(|pods| pods.pod_set.pod_set_group().is_none() && !pods.lacks_domain());
        let assigner = Self::assign(all, view)?;
        let Some(pods) = last else { return Ok(()) };
        let fitting = pods.counts(view, &assigner.usage()).max_fit(pods.request());
        if fitting < pods.count.into() { Err(assigner.no_fit(pods, fitting)) } else { Ok(()) }
    }

    pub fn into_placement(self) -> Placement {
        Placement::on_nodes(self.assigned)
    }

    fn no_fit(&self, pods: Pods<'a>, fitting: u64) -> NoFit<'a> {
        NoFit { pods, fitting, view: self.view, has_leader: false }
    }

    fn usage(&self) -> CapacityAmounts {
        let mut usage = CapacityAmounts::new();
        self.assigned.iter().for_each(|(assignment, pod_set)| assignment.add_usage(pod_set, &mut usage));
        usage
    }

    fn assign_alone(&mut self, pods: Pods<'a>) -> Result<(), NoFit<'a>> {
        let (counts, request) = (pods.counts(self.view, &self.usage()), pods.request());
        let anywhere = counts.choose(request).ok_or_else(|| self.no_fit(pods, counts.max_fit(request)))?;
        let near = pods
            .domain_of_running_pods()
            .and_then(|within| counts.choose(DomainRequest { within, ..request }));
        self.record(pods, &near.or_else(|| self.on_preferred_nodes(pods)).unwrap_or(anywhere));
        Ok(())
    }

    /// Treats each preference as a requirement, unless the pods would then not fit.
    fn on_preferred_nodes(&self, pods: Pods) -> Option<Distribution> {
        pods.pod_set.preferred_nodes.first()?;
        let (mut narrowed, mut best, usage) = (pods.pod_set.clone(), None, self.usage());
        for preference in &pods.pod_set.preferred_nodes {
            let required = narrowed.node_selector.len();
            narrowed.node_selector.extend_from_slice(preference);
            match (Pods { pod_set: &narrowed, ..pods }).counts(self.view, &usage).choose(pods.request()) {
                Some(leaves) => best = Some(leaves),
                None => narrowed.node_selector.truncate(required),
            }
        }
        best
    }

    /// Puts the leader where all its workers still fit, and on one of the workers' own nodes if possible.
    fn assign_group(&mut self, leader: Pods<'a>, workers: Pods<'a>) -> Result<(), NoFit<'a>> {
        let (usage, request) = (self.usage(), workers.request());
        let [for_leader, for_workers] = [leader, workers].map(|pods| pods.counts(self.view, &usage));
        let workers_fit = |domain, leaf| {
            let mut with_leader = CapacityAmounts::new();
            leader.assignment(&[(leaf, 1)]).add_usage(leader.pod_set, &mut with_leader);
            with_leader.iter_mut().for_each(|(key, amount)| *amount += usage.get(key).unwrap_or(&0));
            for_workers.fit_in_if(domain, (leaf, for_workers.fit_in_leaf_with(leaf, &with_leader)))
                >= request.count
        };
        let found = for_workers.candidates(request).find_map(|domain| {
            let shared = for_workers.fill(domain, request).into_iter().map(|(leaf, _)| leaf);
            let mut leaves = shared.chain(for_leader.descendants(domain, workers.domains.levels.len()));
            Some((domain, leaves.find(|leaf| for_leader.fit_in(*leaf) > 0 && workers_fit(domain, *leaf))?))
        });
        let fitting = || for_workers.max_fit(request).min(request.count - 1);
        let (domain, leaf) = found.ok_or_else(|| match for_leader.fit_in(ROOT) {
            0 => self.no_fit(leader, 0),
            _ => NoFit { has_leader: true, ..self.no_fit(workers, fitting()) },
        })?;
        self.record(leader, &[(leaf, 1)]);
        self.record(workers, &workers.counts(self.view, &self.usage()).fill(domain, request));
        Ok(())
    }

    fn record(&mut self, pods: Pods<'a>, leaves: &[(DomainId, u64)]) {
        self.assigned.push((pods.assignment(leaves), pods.pod_set));
    }
}

impl NoFit<'_> {
    pub fn describe(&self) -> TopologyNoFit {
        let (Domains { all, unlabelled, unschedulable, .. }, is_permanent) =
            (self.pods.domains, self.view == View::Empty);
        let first_unlabelled = unlabelled.first_key_value();
        let on_one_node = (!self.pods.pod_set.shared_node_usage().is_empty())
            .then(|| Slice { level: HOSTNAME.into(), size: self.pods.count });
        TopologyNoFit {
            level: self.pods.required_level().cloned(),
            slice: on_one_node.or_else(|| self.pods.request().slices.first().cloned()),
            needed: self.pods.count,
            fitting: self.fitting.try_into().unwrap_or(u32::MAX),
            has_leader: self.has_leader,
            is_permanent,
            has_nodes: all.iter().any(|domain| domain.node_count > 0),
            closest: (is_permanent && self.fitting == 0).then(|| self.closest_leaf()).flatten(),
            unlabelled: first_unlabelled.map(|(node, level)| (node.clone(), level.clone(), unlabelled.len())),
            unschedulable: unschedulable.first().map(|node| (node.clone(), unschedulable.len())),
        }
    }

    /// Returns what is wrong with the leaf that comes closest to fitting one pod, unless some leaf does fit one.
    fn closest_leaf(&self) -> Option<NoFitReason> {
        let (counts, Pods { pod_set, domains, .. }) = (self.pods.counts_on_empty_nodes(), self.pods);
        let usage = pod_set.node_usage().chain(pod_set.shared_node_usage().iter().cloned());
        let per_pod = Vec::from_iter(usage.map(|(name, amount)| (domains.column(&name), name, amount)));
        let too_small = |leaf: DomainId| {
            let max = |at: &Option<usize>| at.map_or(0, |at| domains.resource(leaf, at).allocatable);
            per_pod.iter().find_map(|(at, name, needed)| NoFitReason::too_large(name, *needed, max(at)))
        };
        let leaves = (0..domains.all.len()).filter(|id| domains.all[*id].node_count > 0);
        let reasons = leaves.map(|leaf| counts.node_mismatch(leaf).or_else(|| too_small(leaf)));
        reasons.collect::<Option<Vec<_>>>()?.into_iter().max_by_key(NoFitReason::nearness)
    }
}
