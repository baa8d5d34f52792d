//! The catalog, compiled for deciding: trees of accounts, and queues whose references are resolved.
//!
//! It is built afresh when a queue, cohort, flavor or check changes. That is rare and takes milliseconds, and
//! it means that no order of edits can leave the accounts different from a fresh start.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexSet;

use crate::Name;
use crate::catalog::Catalog;
use crate::fleet::FleetSpec;
use crate::labels::Labels;
use crate::quota::{Forest, NodeId};
use crate::slots::{Slot, Slots};
use crate::spec::{CohortSpec, FlavorSpec, QueueSpec, Quota, ResourceGroup};
use crate::why::{Inactive, Misfit};
use crate::workload::{Assignment, PodSet, Runs, Shape};

#[derive(Default)]
pub struct Layout {
    pub quota: Forest,
    pub queues: BTreeMap<Name, Queue>,
    /// The queues of each tree, by its root, in the order of their names.
    pub trees: BTreeMap<NodeId, Vec<Name>>,
    /// The roots of the trees that place pods on nodes here. Any may want the same node as any other, so they
    /// are decided on together, under the first of these roots.
    sharing_nodes: BTreeSet<NodeId>,
    /// The same as `trees`, with those as one.
    pub circles: BTreeMap<NodeId, Vec<Name>>,
    /// The circles that send workloads to workers, and so may contend for room.
    pub sharing_room: BTreeSet<NodeId>,
    cohorts: BTreeMap<Name, Cohort>,
    cohort_names: BTreeMap<NodeId, Name>,
}

pub struct Queue {
    pub name: Name,
    pub node: NodeId,
    pub spec: QueueSpec,
    pub groups: Vec<Group>,
    pub fleet: Option<FleetSpec>,
    pub inactive: Option<Inactive>,
    /// Whether any of its flavors has levels.
    pub uses_nodes: bool,
}

/// Of the queues that are decided on together, those that are opportunistic, or those that are not.
pub struct Tree<'a> {
    /// All of them, in the order of their names.
    pub members: Vec<&'a Queue>,
    /// Those that admit workloads, and whose workloads can be preempted.
    pub active: Vec<&'a Queue>,
}

impl<'a> Tree<'a> {
    pub fn new(names: &[Name], queues: &'a BTreeMap<Name, Queue>, opportunistic: bool) -> Self {
        let all = names.iter().filter_map(|name| queues.get(name));
        let members: Vec<_> = all.filter(|queue| queue.spec.opportunistic == opportunistic).collect();
        Self { active: members.iter().copied().filter(|queue| queue.inactive.is_none()).collect(), members }
    }

    /// Queues are added to the forest in the order of their names.
    pub fn active_at(&self, node: NodeId) -> Option<&'a Queue> {
        self.active.binary_search_by_key(&node, |queue| queue.node).ok().map(|index| self.active[index])
    }

    pub fn member(&self, name: &str) -> Option<&'a Queue> {
        let found = self.members.binary_search_by_key(&name, |queue| &queue.name);
        found.ok().map(|index| self.members[index])
    }
}

pub struct Group {
    pub resources: Vec<Name>,
    pub flavors: Vec<Flavor>,
}

pub struct Flavor {
    pub name: Name,
    pub spec: FlavorSpec,
    /// In the order of the group's resources.
    pub slots: Vec<Slot>,
    /// Those of its topology, if it has one and its queue runs workloads here.
    pub levels: Option<Vec<Name>>,
    /// Its workloads get their nodes only once a check has had those made.
    pub awaits_nodes: bool,
}

#[derive(Clone)]
struct Cohort {
    node: NodeId,
    /// A cohort on a cycle at or above this one.
    cycle: Option<Name>,
}

/// A queue or a cohort. The two may share a name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Member {
    Queue(Name),
    Cohort(Name),
}

impl Layout {
    /// A layout in which nothing is used yet.
    pub fn build(catalog: &Catalog, slots: &mut Slots) -> Self {
        let mut layout = Self::default();
        for name in catalog.cohorts.keys() {
            layout.add_cohort(name, catalog, slots);
        }
        for (name, spec) in &catalog.queues {
            layout.add_queue(name, spec, catalog, slots);
        }
        let inactive: BTreeSet<_> =
            layout.queues.values().filter(|queue| queue.inactive.is_some()).map(|queue| queue.node).collect();
        layout.quota.pool(|node| !inactive.contains(&node));
        for queue in layout.queues.values() {
            let circle = layout.circle_of(queue.node);
            layout.circles.entry(circle).or_default().push(queue.name.clone());
            layout.sharing_room.extend(queue.fleet.as_ref().map(|_| circle));
        }
        layout
    }

    /// The *circle* of a queue or cohort: its tree, with all others that share nodes with that.
    pub fn circle_of(&self, node: NodeId) -> NodeId {
        let root = self.quota.root(node);
        self.sharing_nodes.first().filter(|_| self.sharing_nodes.contains(&root)).copied().unwrap_or(root)
    }

    /// Its queues, in the order of their names.
    pub fn circle(&self, root: NodeId) -> &[Name] {
        self.circles.get(&root).map_or(&[], Vec::as_slice)
    }

    /// Each flavor that has levels, once for each queue that names it.
    pub fn topologies(&self) -> impl Iterator<Item = (&Name, &FlavorSpec, &[Name])> {
        let flavors = self.queues.values().flat_map(Queue::flavors);
        flavors.filter_map(|flavor| Some((&flavor.name, &flavor.spec, flavor.levels.as_deref()?)))
    }

    /// The queues that share a circle with any of these members, each once.
    pub fn neighbours<'a>(&'a self, members: &BTreeSet<Member>) -> impl Iterator<Item = &'a Name> + use<'a> {
        let node = |member: &Member| match member {
            Member::Queue(name) => self.queues.get(name).map(|queue| queue.node),
            Member::Cohort(name) => self.cohort_node(name),
        };
        let roots: BTreeSet<_> = members.iter().filter_map(node).map(|node| self.circle_of(node)).collect();
        roots.into_iter().flat_map(|root| self.circle(root))
    }

    /// Whether workloads of these two queues could be in each other's way.
    pub fn are_rivals(&self, one: NodeId, other: NodeId) -> bool {
        let roots = [one, other].map(|node| self.circle_of(node));
        roots[0] == roots[1] || roots.iter().all(|root| self.sharing_room.contains(root))
    }

    /// The one under which its circle goes.
    pub fn root_of(&self, queue: &str) -> Option<NodeId> {
        self.queues.get(queue).map(|queue| self.circle_of(queue.node))
    }

    pub fn cohort_node(&self, cohort: &str) -> Option<NodeId> {
        self.cohorts.get(cohort).map(|cohort| cohort.node)
    }

    pub fn cohort_at(&self, node: NodeId) -> Option<&Name> {
        self.cohort_names.get(&node)
    }

    pub fn cohorts_above(&self, queue: &str) -> impl Iterator<Item = &Name> {
        let path = self.queues.get(queue).into_iter().flat_map(|queue| self.quota.path(queue.node));
        path.filter_map(|node| self.cohort_names.get(&node))
    }

    /// Each cohort, and then its ancestors.
    pub fn lineages(&self) -> impl Iterator<Item = (NodeId, Vec<&Name>)> {
        let names = |node| self.quota.path(node).filter_map(|node| self.cohort_names.get(&node)).collect();
        self.cohorts.values().map(move |cohort| (cohort.node, names(cohort.node)))
    }

    /// Adds a cohort and those of its ancestors that are missing. A cycle is cut where it closes.
    fn add_cohort(&mut self, name: &Name, catalog: &Catalog, slots: &mut Slots) -> Option<Cohort> {
        let mut missing = IndexSet::new();
        let mut next = Some(name);
        while let Some(name) = next.filter(|name| !self.cohorts.contains_key(*name) && missing.insert(*name))
        {
            next = catalog.parent(name);
        }
        let mut parent = next.and_then(|name| self.cohorts.get(name).cloned());
        let cycle = parent.as_ref().map_or(next.cloned(), |parent| parent.cycle.clone());
        for name in missing.into_iter().rev() {
            let CohortSpec { groups, weight, .. } = catalog.cohorts.get(name).cloned().unwrap_or_default();
            let node = self.quota.add(parent.map(|parent| parent.node), weight, quotas(&groups, slots));
            self.cohort_names.insert(node, name.clone());
            let cohort = Cohort { node, cycle: cycle.clone() };
            self.cohorts.insert(name.clone(), cohort.clone());
            parent = Some(cohort);
        }
        parent
    }

    fn add_queue(&mut self, name: &Name, spec: &QueueSpec, catalog: &Catalog, slots: &mut Slots) {
        let cohort = spec.cohort.as_ref().and_then(|cohort| self.add_cohort(cohort, catalog, slots));
        let node =
            self.quota.add(cohort.as_ref().map(|each| each.node), spec.weight, quotas(&spec.groups, slots));
        let inactive = (spec.halt.clone().map(Inactive::Halted))
            .or_else(|| cohort?.cycle.map(Inactive::CohortCycle))
            .or_else(|| catalog.broken_reference(spec));
        // A guest never keeps anything from anyone.
        let books_after = spec.books_after.filter(|_| !spec.opportunistic);
        let groups: Vec<_> =
            spec.groups.iter().map(|group| Group::resolve(group, spec, catalog, slots)).collect();
        let queue = Queue {
            uses_nodes: groups.iter().flat_map(|group| &group.flavors).any(|flavor| flavor.levels.is_some()),
            name: name.clone(),
            node,
            spec: QueueSpec { books_after, ..spec.clone() },
            groups,
            fleet: catalog.fleets(spec).next().map(|(_, fleet)| fleet.clone()),
            inactive,
        };
        self.sharing_nodes.extend(queue.uses_nodes.then(|| self.quota.root(node)));
        self.trees.entry(self.quota.root(node)).or_default().push(name.clone());
        self.queues.insert(name.clone(), queue);
    }
}

fn quotas(groups: &[ResourceGroup], slots: &mut Slots) -> Vec<(Slot, Quota)> {
    let mut all = Vec::new();
    for group in groups {
        for flavor in &group.flavors {
            let paired = group.resources.iter().zip(&flavor.quotas);
            all.extend(paired.map(|(resource, quota)| (slots.intern(&flavor.flavor, resource), *quota)));
        }
    }
    all
}

impl Group {
    fn resolve(group: &ResourceGroup, queue: &QueueSpec, catalog: &Catalog, slots: &mut Slots) -> Self {
        let levels = |flavor: &Name| {
            let topology = catalog.flavors.get(flavor)?.topology.as_ref();
            catalog.topologies.get(topology.filter(|_| catalog.fleets(queue).next().is_none())?).cloned()
        };
        let awaits_nodes = |flavor| {
            catalog.provisioning(queue).any(|rule| rule.only.as_ref().is_none_or(|it| it.contains(flavor)))
        };
        let flavors = group.flavors.iter().map(|each| Flavor {
            levels: levels(&each.flavor).filter(|levels| !levels.is_empty()),
            awaits_nodes: awaits_nodes(&each.flavor),
            name: each.flavor.clone(),
            spec: catalog.flavors.get(&each.flavor).cloned().unwrap_or_default(),
            slots: group.resources.iter().map(|resource| slots.intern(&each.flavor, resource)).collect(),
        });
        Self { resources: group.resources.clone(), flavors: flavors.collect() }
    }
}

impl Queue {
    pub fn runs(&self) -> Runs {
        if self.fleet.is_some() { Runs::OnWorkers } else { Runs::Here }
    }

    pub fn selects(&self, namespace: Option<&Labels>) -> bool {
        static NONE: Labels = Labels::new();
        let labels = namespace.unwrap_or(&NONE);
        self.spec.namespaces.as_ref().is_some_and(|tests| tests.iter().all(|test| test.matches(labels)))
    }

    pub fn flavors(&self) -> impl Iterator<Item = &Flavor> {
        self.groups.iter().flat_map(|group| &group.flavors)
    }

    /// The one of a pod set's flavors that has levels.
    pub fn nodes_of(&self, given: &Assignment) -> Option<&Flavor> {
        self.flavors()
            .find(|it| it.levels.is_some() && given.grants.iter().any(|grant| grant.flavor == it.name))
    }

    /// Why the pods could not run in a flavor, whatever is free. In a fleet, the topology is the worker's.
    pub fn misfit(&self, group: &Group, flavor: &Flavor, pod_set: &PodSet) -> Option<Misfit> {
        let is_implied = || self.flavors().all(|it| it.levels.is_some());
        let no_level =
            || Some(Misfit::Mismatch(pod_set.closeness.as_ref()?.mismatch(flavor.levels.as_ref()?)?));
        let mismatch = || flavor.spec.mismatch(pod_set, &group.resources, is_implied).or_else(no_level);
        flavor.spec.misfit(pod_set).or_else(|| self.fleet.is_none().then(mismatch)?)
    }

    /// Each flavor and resource that the queue lists, in its order.
    pub fn slots(&self) -> impl Iterator<Item = (&Name, &Name, Slot)> {
        let flavors =
            self.groups.iter().flat_map(|group| group.flavors.iter().map(move |flavor| (group, flavor)));
        flavors.flat_map(|(group, flavor)| {
            group.resources.iter().zip(&flavor.slots).map(|(resource, slot)| (&flavor.name, resource, *slot))
        })
    }

    /// Whether a workload could be given anything else than it has been.
    pub fn has_a_choice(&self, shape: &Shape) -> bool {
        self.uses_nodes || shape.spare_pods() > 0 || self.groups.iter().any(|group| group.flavors.len() > 1)
    }

    /// Whether a workload that asks for this resource can never be admitted.
    pub fn refuses(&self, resource: &str) -> bool {
        let mut covered = self.groups.iter().flat_map(|group| &group.resources);
        !self.spec.ignores_uncovered && covered.all(|covered| **covered != *resource)
    }
}
