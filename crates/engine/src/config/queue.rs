//! A ClusterQueue with its references to flavors, topologies and admission checks resolved.
//!
//! A spent budget may let a workload run on idle capacity only. Such a workload goes to its ClusterQueue's
//! *counterpart*: an opportunistic queue with the same flavors and the same quota. Nothing outside the engine sees one.

use super::{GroupId, Specs};
use crate::quota::{FlavorResource, Forest, Interner, VertexId};
use crate::{
    AdmissionFairSharing, Amount, FlavorSpec, FleetSpec, Growth, GrowthObstacle, InactiveReason, Labels,
    Name, NoFitReason, PendingReason, PodSet, PodSetAssignment, PreemptionPolicy, QueueRules, QueueSpec,
    ResourceAssignment, ResourceGroup, Runs, Shape,
};

/// No ClusterQueue's name has a space, and a counterpart sorts right after its ClusterQueue.
const COUNTERPART_SUFFIX: &str = " (opportunistic)";

/// How often the recent usage of idle users is updated.
const USER_SAMPLING_MILLIS: i64 = 300_000;

pub fn counterpart_of(cluster_queue: &str) -> Name {
    format!("{cluster_queue}{COUNTERPART_SUFFIX}").into()
}

pub fn cluster_queue_of(queue: &str) -> &str {
    queue.strip_suffix(COUNTERPART_SUFFIX).unwrap_or(queue)
}

pub struct Queue {
    pub name: Name,
    /// The same as `name`, unless this is a counterpart.
    pub cluster_queue: Name,
    pub vertex: VertexId,
    pub group: GroupId,
    pub spec: QueueSpec,
    pub flavor_groups: Vec<FlavorGroup>,
    pub fleet: Option<FleetSpec>,
    pub inactive: Option<InactiveReason>,
    /// Some flavor has topology levels.
    pub uses_tas: bool,
    pub has_rules: bool,
    pub user_fair_sharing: Option<AdmissionFairSharing>,
}

/// A resolved resource group. A resource's index in `resources` is its *column*.
pub struct FlavorGroup {
    pub resources: Vec<Name>,
    pub flavors: Vec<Flavor>,
}

pub struct Flavor {
    pub name: Name,
    pub spec: FlavorSpec,
    /// The flavor-resource of each column.
    pub columns: Vec<FlavorResource>,
    /// The levels of the flavor's topology, if it has one and the queue runs workloads in this cluster.
    pub levels: Option<Vec<Name>>,
    /// Topology assignment waits until an admission check has provisioned nodes.
    pub delays_topology: bool,
}

impl Queue {
    /// Resolves a queue. `cycle` names a cohort above the queue that is its own ancestor.
    pub(super) fn resolve(
        name: &Name,
        spec: &QueueSpec,
        vertex: VertexId,
        cycle: Option<Name>,
        specs: &Specs,
        interner: &mut Interner,
    ) -> Self {
        let resolve = |group| FlavorGroup::resolve(group, spec, specs, interner);
        let groups: Vec<_> = spec.groups.iter().map(resolve).collect();
        let disabled = spec.disabled.clone().map(InactiveReason::Disabled);
        let on_cycle = cycle.map(InactiveReason::CohortCycle);
        // An opportunistic workload never keeps anything from another workload.
        let backfill_after = spec.backfill_after.filter(|_| !spec.opportunistic);
        Self {
            name: name.clone(),
            cluster_queue: name.clone(),
            has_rules: spec.rules != QueueRules::default(),
            user_fair_sharing: None,
            vertex,
            group: vertex,
            spec: QueueSpec { backfill_after, ..spec.clone() },
            uses_tas: groups.iter().flat_map(|group| &group.flavors).any(Flavor::is_tas),
            flavor_groups: groups,
            fleet: specs.fleets(spec).next().map(|(_, fleet)| fleet.clone()),
            inactive: disabled.or(on_cycle).or_else(|| specs.broken_reference(spec)),
        }
    }

    pub(super) fn into_counterpart(self) -> Self {
        let (preemption, rules) =
            (PreemptionPolicy::default(), QueueRules { user_half_life: None, ..self.spec.rules });
        let spec = QueueSpec { opportunistic: true, backfill_after: None, preemption, rules, ..self.spec };
        Self { name: counterpart_of(&self.name), spec, has_rules: true, ..self }
    }

    pub fn is_counterpart(&self) -> bool {
        self.name.len() != self.cluster_queue.len()
    }

    /// Weighs CPUs and each extended resource by the queue's quota, so that having all of any one counts the same.
    pub(super) fn weigh_user_usage(&mut self, quota: &Forest, interner: &Interner) {
        let Some(half_life_millis) = self.spec.rules.user_half_life else { return };
        let weight = |resource: &Name| {
            let listed = || self.flavor_resources().filter(|fr| interner.resource(*fr) == resource);
            let owned = listed().map(|fr| quota.account(self.vertex, fr).quota.nominal).sum::<Amount>();
            let total = if owned > 0 {
                owned
            } else {
                listed().map(|fr| quota.potential_available(self.vertex, fr)).sum()
            };
            let is_counted = total > 0 && (&**resource == "cpu" || resource.contains('/'));
            (resource.clone(), if is_counted { 1.0 / total as f64 } else { 0.0 })
        };
        let weights = self.flavor_groups.iter().flat_map(|group| &group.resources).map(weight).collect();
        let interval_millis = USER_SAMPLING_MILLIS.min(half_life_millis);
        self.user_fair_sharing = Some(AdmissionFairSharing { half_life_millis, interval_millis, weights });
    }

    pub fn is_active(&self) -> bool {
        self.inactive.is_none()
    }

    /// Returns whether the engine checks topology requests. In a fleet, the worker does that.
    pub fn assigns_topology(&self) -> bool {
        self.fleet.is_none()
    }

    pub fn uses_capacity(&self) -> bool {
        self.uses_tas || self.fleet.is_some()
    }

    pub fn workers(&self) -> impl Iterator<Item = &Name> {
        self.fleet.iter().flat_map(|fleet| &fleet.members).map(|member| &member.name)
    }

    pub fn allows_victims_anywhere(&self) -> bool {
        self.fleet.as_ref().is_some_and(|fleet| fleet.victims_anywhere)
    }

    /// Returns the most pods that partial admission may drop from a pod set. A worker may start fewer pods than it is
    /// offered, but a fleet's quota cannot count on that.
    pub fn max_reduction(&self) -> u32 {
        if self.fleet.is_some() { 0 } else { u32::MAX }
    }

    /// Returns why this queue does not accept a workload at all, whatever the quota.
    pub fn why_refused(&self, shape: &Shape, specs: &Specs) -> Option<PendingReason> {
        static NO_LABELS: Labels = Labels::new();
        let labels = specs.namespaces.get(&shape.local_queue.namespace).unwrap_or(&NO_LABELS);
        if !self.spec.namespace_selector.as_ref().is_some_and(|all| all.iter().all(|it| it.matches(labels))) {
            return Some(PendingReason::NamespaceNotSelected);
        }
        let mut growths = shape.pod_sets.iter().filter_map(|pod_set| pod_set.growth.as_deref());
        if let Some(obstacle) = growths.find_map(|growth| self.obstacle_to(growth)) {
            return Some(PendingReason::CannotGrow(obstacle));
        }
        let queue_runs = if self.fleet.is_some() { Runs::OnWorkers } else { Runs::Here };
        (shape.runs != Runs::Anywhere && shape.runs != queue_runs)
            .then_some(PendingReason::WrongQueue { queue_runs })
    }

    fn obstacle_to(&self, Growth { queue, resources, .. }: &Growth) -> Option<GrowthObstacle> {
        if *queue != self.cluster_queue {
            return Some(GrowthObstacle::OtherQueue(queue.clone()));
        }
        resources.iter().find_map(|ResourceAssignment { flavor, resource, .. }| {
            let is_provisioned = self.flavors().any(|it| it.name == *flavor && it.delays_topology);
            match self.spec.quota(flavor, resource) {
                None => Some(GrowthObstacle::FlavorRemoved(flavor.clone())),
                Some(_) => is_provisioned.then(|| GrowthObstacle::Provisioned(flavor.clone())),
            }
        })
    }

    pub fn flavors(&self) -> impl Iterator<Item = &Flavor> {
        self.flavor_groups.iter().flat_map(|group| &group.flavors)
    }

    /// Returns the flavor with topology levels among the flavors assigned to a pod set.
    pub fn tas_flavor(&self, assignment: &PodSetAssignment) -> Option<&Flavor> {
        let is_assigned = |flavor: &Flavor| assignment.resources.iter().any(|it| it.flavor == flavor.name);
        self.flavors().find(|flavor| flavor.is_tas() && is_assigned(flavor))
    }

    /// Returns why a pod set cannot use a flavor, whatever is free.
    pub fn mismatch(&self, group: &FlavorGroup, flavor: &Flavor, pod_set: &PodSet) -> Option<NoFitReason> {
        let is_implied = || self.flavors().all(Flavor::is_tas);
        let in_levels = || pod_set.topology_request.as_ref()?.mismatch(flavor.levels.as_ref()?);
        let in_topology = || {
            let mismatch = flavor.spec.topology_mismatch(pod_set, &group.resources, is_implied);
            mismatch.or_else(|| in_levels().map(NoFitReason::Mismatch))
        };
        flavor.spec.node_mismatch(pod_set).or_else(|| self.assigns_topology().then(in_topology)?)
    }

    /// Returns each flavor-resource that the queue lists, in the queue's order.
    pub fn flavor_resources(&self) -> impl Iterator<Item = FlavorResource> {
        self.flavors().flat_map(|flavor| flavor.columns.iter().copied())
    }

    /// Returns whether a workload could get more than one assignment: other nodes, fewer pods or another flavor.
    pub fn has_alternatives(&self, shape: &Shape) -> bool {
        self.uses_tas || shape.max_reduction() > 0 || self.flavor_groups.iter().any(|it| it.flavors.len() > 1)
    }

    /// Returns a resource that `count` pods request and that keeps them from ever being admitted.
    pub fn uncovered<'p>(&self, pod_set: &'p PodSet, count: u32) -> Option<&'p Name> {
        let is_covered = |resource| self.flavor_groups.iter().any(|group| group.resources.contains(resource));
        let requested = pod_set.request.iter().map(|(name, _)| name).filter(|_| !self.spec.ignores_uncovered);
        requested.filter(|resource| !is_covered(*resource)).find(|name| pod_set.total(name, count) > Some(0))
    }
}

impl Flavor {
    pub fn is_tas(&self) -> bool {
        self.levels.is_some()
    }
}

impl FlavorGroup {
    fn resolve(group: &ResourceGroup, queue: &QueueSpec, specs: &Specs, interner: &mut Interner) -> Self {
        let runs_here = specs.fleets(queue).next().is_none();
        let resolve = |name: &Name| {
            let spec = specs.flavors.get(name).cloned().unwrap_or_default();
            let levels = spec.topology.as_ref().and_then(|topology| specs.topologies.get(topology));
            let mut checks = specs.provisioning_checks(queue);
            Flavor {
                name: name.clone(),
                columns: group.resources.iter().map(|resource| interner.intern(name, resource)).collect(),
                levels: levels.filter(|levels| runs_here && !levels.is_empty()).cloned(),
                delays_topology: checks
                    .any(|rule| rule.on_flavors.as_ref().is_none_or(|only| only.contains(name))),
                spec,
            }
        };
        let names = group.flavors.iter().map(|quota| &quota.flavor);
        Self { resources: group.resources.clone(), flavors: names.map(resolve).collect() }
    }

    /// Returns what `count` pods request from this group, by column.
    pub fn requests(&self, pod_set: &PodSet, count: u32) -> Vec<(usize, Amount)> {
        let request = |(column, resource): (usize, &Name)| Some((column, pod_set.total(resource, count)?));
        self.resources.iter().enumerate().filter_map(request).collect()
    }
}
