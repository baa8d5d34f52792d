//! Failed node replacement: moves the pods of nodes that can no longer run them, while all other pods stay in place.

use std::ops::Range;

use super::Nodes;
use super::domain_choice::DomainRequest;
use super::domains::DomainId;
use super::pod_counts::{PodCounts, View};
use super::topology_assignment::Pods;
use crate::{
    CapacityAmounts, DomainAssignment, Name, Placement, PodSet, Slice, TopologyAssignment, TopologyMode,
};

/// No cluster has this many pods. A larger topology assignment is not worth the memory to go through.
const MAX_PODS: u64 = 1 << 20;

/// The result of replacing the nodes that can no longer run a workload's pods.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeReplacement {
    /// The host names of those nodes.
    pub nodes: Vec<Name>,
    /// The whole placement, with the pods moved. `None` if their domain has too little free capacity.
    pub placement: Option<Placement>,
}

/// The state of a workload's pods, which decides how many of them have to move.
#[derive(Clone, Copy)]
pub struct ReplacementRequest<'a> {
    /// Given a pod set and a host, returns how many pods still run there. Those pods stay.
    pub running: &'a dyn Fn(&str, &str) -> u32,
    /// Given a pod set, returns how many pods have to move, if not all that have lost their node.
    pub wanted: &'a dyn Fn(&str) -> Option<u32>,
    /// A pod also loses its node when pods from outside the queue have taken the capacity.
    pub includes_overcommitted: bool,
}

/// The host of each rank of one pod set, or `None` for a rank that has lost its host.
struct Ranks<'a> {
    pods: Pods<'a>,
    hosts: Vec<Option<Name>>,
    /// The view in which pods have to fit on their new hosts.
    view: View,
}

impl Nodes {
    /// Replaces lost nodes. A pod waits for terminating pods only if its workload would otherwise be evicted.
    pub fn replace(
        &self,
        old: &Placement,
        pod_sets: &[PodSet],
        request: ReplacementRequest,
    ) -> Option<NodeReplacement> {
        let replace = |view| self.replace_in(view, old, pod_sets, request);
        let now = replace(View::Present)?;
        let is_final = now.placement.is_some() || self.terminating.is_empty();
        if is_final { Some(now) } else { replace(View::AfterTermination) }
    }

    fn replace_in(
        &self,
        view: View,
        old: &Placement,
        pod_sets: &[PodSet],
        request: ReplacementRequest,
    ) -> Option<NodeReplacement> {
        let mut assigned =
            Vec::from_iter(old.topology_assignments.iter().flat_map(|it| it.with_pod_set(pod_sets)));
        let mut nodes = Vec::new();
        let mut all =
            Vec::from_iter(assigned.iter().map(|assigned| self.ranks(view, assigned, request, &mut nodes)));
        nodes.sort();
        nodes.dedup();
        nodes.first()?;

        let mut added = CapacityAmounts::new();
        for (index, (assignment, pod_set)) in assigned.iter_mut().enumerate() {
            let mut group = all.iter().flatten().filter(|ranks| ranks.pods.pod_set.is_grouped_with(pod_set));
            let anchor = group.find_map(|ranks| ranks.surviving_leaf(0..ranks.hosts.len()));
            let Some(ranks) = all[index].as_mut().filter(|it| it.hosts.contains(&None)) else { continue };
            if ranks.replace(anchor, &mut added).is_none() {
                return Some(NodeReplacement { nodes, placement: None });
            }
            assignment.domains = ranks.to_domains();
        }
        Some(NodeReplacement { nodes, placement: Some(Placement::on_nodes(assigned)) })
    }

    /// Returns the ranks of one pod set, and adds the hosts that some rank has lost to `lost`.
    fn ranks<'a>(
        &'a self,
        view: View,
        (assignment, pod_set): &(TopologyAssignment, &'a PodSet),
        request: ReplacementRequest,
        lost: &mut Vec<Name>,
    ) -> Option<Ranks<'a>> {
        let count: u64 = assignment.domains.iter().map(|domain| u64::from(domain.count)).sum();
        (assignment.is_by_node() && count <= MAX_PODS).then_some(())?;
        let domains = self.by_flavor.get(&assignment.flavor)?;
        let pods = Pods { pod_set, count: count as u32, domains };
        let counts = pods.counts_on_empty_nodes();
        // With slices, a number does not tell which ranks are wanted.
        let wanted = (request.wanted)(&pod_set.name).filter(|_| pods.request().slices.is_empty());
        let (mut hosts, mut wanted) = (Vec::new(), wanted.unwrap_or(u32::MAX));
        for DomainAssignment { values, count } in &assignment.domains {
            let host = values.last()?;
            let vacant = count.saturating_sub((request.running)(&pod_set.name, host));
            let unusable = match domains.leaf(host).filter(|leaf| counts.fit_in_leaf(*leaf) > 0) {
                None => vacant,
                Some(leaf) if request.includes_overcommitted => vacant.min(counts.excess_in(leaf)),
                Some(_) => 0,
            };
            let kept = count - unusable.min(wanted);
            wanted = wanted.saturating_sub(unusable);
            lost.extend((unusable > 0).then(|| host.clone()));
            hosts.extend((0..*count).map(|nth| (nth < kept).then(|| host.clone())));
        }
        Some(Ranks { pods, hosts, view })
    }
}

impl Ranks<'_> {
    fn surviving_leaf(&self, ranks: Range<usize>) -> Option<DomainId> {
        self.hosts[ranks].iter().flatten().find_map(|host| self.pods.domains.leaf(host))
    }

    /// Finds hosts for all the lost ranks, near a surviving rank or else near the `anchor`, a leaf of the same group.
    fn replace(&mut self, anchor: Option<DomainId>, added: &mut CapacityAmounts) -> Option<()> {
        let (request, domains, all) = (self.pods.request(), self.pods.domains, 0..self.hosts.len());
        let is_required = matches!(request.mode, TopologyMode::Required(_));
        let Some(anchor) = self.surviving_leaf(all.clone()).or(anchor) else {
            // Pods that run on unknown nodes might be in any domain.
            let may_move =
                self.hosts.iter().all(Option::is_none) || !is_required && request.slices.is_empty();
            return may_move.then(|| self.assign(all, request, added))?;
        };
        let requested = request.mode.level().and_then(|level| domains.depth_of(level)).unwrap_or(0);
        for depth in (if is_required { requested } else { 0 }..=requested).rev() {
            let before = (self.hosts.clone(), added.clone());
            match self.replace_within(all.clone(), request.slices, domains.ancestor_at(anchor, depth), added)
            {
                Some(()) => return Some(()),
                None => (self.hosts, *added) = before,
            }
        }
        None
    }

    /// Keeps a slice that has lost some of its pods in its own domain. A slice that has lost all its pods may move.
    fn replace_within(
        &mut self,
        ranks: Range<usize>,
        slices: &[Slice],
        within: DomainId,
        added: &mut CapacityAmounts,
    ) -> Option<()> {
        let domains = self.pods.domains;
        let request = DomainRequest { count: 0, slices, within, is_balanced: false, ..self.pods.request() };
        let Some((Slice { level, size }, inner)) = slices.split_first() else {
            let mode = &TopologyMode::Preferred(domains.levels.last()?.clone());
            return self.assign(ranks, DomainRequest { mode, ..request }, added);
        };
        let size = (*size as usize).max(1);
        for slice in ranks.clone().step_by(size).map(|first| first..ranks.end.min(first + size)) {
            if let Some(leaf) = self.surviving_leaf(slice.clone()) {
                let domain = domains.ancestor_at(leaf, domains.depth_of(level)?);
                self.replace_within(slice, inner, domain, added)?;
            } else {
                self.hosts[slice.clone()].iter().all(Option::is_none).then_some(())?;
                let mode = &TopologyMode::Required(level.clone());
                self.assign(slice, DomainRequest { mode, slices: inner, ..request }, added)?;
            }
        }
        Some(())
    }

    /// Finds hosts for those of these ranks that have none.
    fn assign(&mut self, ranks: Range<usize>, to: DomainRequest, added: &mut CapacityAmounts) -> Option<()> {
        let Pods { pod_set, domains, .. } = self.pods;
        let lost: Vec<_> = ranks.filter(|rank| self.hosts[*rank].is_none()).collect();
        if lost.is_empty() {
            return Some(());
        }
        let counts = PodCounts::new(domains, pod_set, to.slices, self.view, added);
        let chosen = counts.choose(DomainRequest { count: lost.len() as u64, ..to })?;
        self.pods.assignment(&chosen).add_usage(pod_set, added);
        let leaves = chosen.into_iter().flat_map(|(leaf, pods)| (0..pods).map(move |_| leaf));
        for (rank, leaf) in lost.into_iter().zip(leaves) {
            self.hosts[rank] = Some(domains.all[leaf].name.clone());
        }
        Some(())
    }

    /// Lists each host once, unless slices depend on which ranks a host has.
    fn to_domains(&self) -> Vec<DomainAssignment> {
        let (mut domains, has_slices) =
            (Vec::<DomainAssignment>::new(), !self.pods.request().slices.is_empty());
        let mut positions = foldhash::HashMap::<&Name, usize>::default();
        for host in self.hosts.iter().flatten() {
            if let Some(at) = positions.get(host).filter(|at| !has_slices || **at + 1 == domains.len()) {
                domains[*at].count += 1;
            } else {
                positions.insert(host, domains.len());
                domains.push(DomainAssignment { values: vec![host.clone()], count: 1 });
            }
        }
        domains
    }
}
