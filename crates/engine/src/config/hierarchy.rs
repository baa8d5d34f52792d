//! The hierarchy of ClusterQueues and cohorts, and the *scheduling groups* that it divides into.
//!
//! A scheduling group is normally one cohort tree. All the trees that use topology-aware scheduling form a single
//! group, because any of them may want the same node as any other.
//!
//! The hierarchy is rebuilt whenever a queue, cohort, flavor or check changes. That is rare and takes milliseconds, and
//! it means that no order of edits can leave the accounts different from a fresh start.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexSet;

use super::{Queue, Specs};
use crate::quota::{Forest, Interner, VertexId};
use crate::{CohortSpec, FlavorSpec, Name, QueueOrCohort, ResourceGroup, Weight};

/// Identifies a scheduling group by the root of its first tree.
pub type GroupId = VertexId;

#[derive(Default)]
pub struct Hierarchy {
    queues: BTreeMap<Name, Queue>,
    cohorts: BTreeMap<Name, Cohort>,
    cohort_names: BTreeMap<VertexId, Name>,
    /// The ClusterQueues of each tree, by its root, sorted by name.
    trees: BTreeMap<VertexId, Vec<Name>>,
    /// The queues of each scheduling group, sorted by name.
    groups: BTreeMap<GroupId, Vec<Name>>,
    /// The groups that dispatch to workers, and so compete with each other for capacity.
    groups_with_fleets: BTreeSet<GroupId>,
    aging_queues: Vec<Name>,
}

#[derive(Clone)]
struct Cohort {
    vertex: VertexId,
    group: GroupId,
    /// A cohort on a cycle at or above this cohort.
    cycle: Option<Name>,
}

struct Builder<'a> {
    specs: &'a Specs,
    interner: &'a mut Interner,
    quota: Forest,
    hierarchy: Hierarchy,
}

impl Hierarchy {
    /// Returns the hierarchy, and its quota with no usage yet.
    pub fn build(specs: &Specs, interner: &mut Interner) -> (Self, Forest) {
        let mut builder = Builder { specs, interner, quota: Forest::default(), hierarchy: Self::default() };
        specs.cohorts.keys().for_each(|name| _ = builder.add_cohort(name));
        for (name, spec) in &specs.queues {
            let cohort = spec.cohort.as_ref().and_then(|cohort| builder.add_cohort(cohort));
            let vertex = builder.add_vertex(cohort.as_ref(), spec.weight, &spec.groups);
            let cycle = cohort.and_then(|cohort| cohort.cycle);
            let counterpart = specs
                .has_counterparts
                .then(|| Queue::resolve(name, spec, vertex, cycle.clone(), specs, builder.interner));
            let queue = Queue::resolve(name, spec, vertex, cycle, specs, builder.interner);
            let both = [queue].into_iter().chain(counterpart.map(Queue::into_counterpart));
            builder.hierarchy.queues.extend(both.map(|queue| (queue.name.clone(), queue)));
        }
        let Builder { mut hierarchy, mut quota, .. } = builder;
        let inactive = hierarchy.queues().filter(|queue| !queue.is_active());
        let inactive: BTreeSet<_> = inactive.map(|queue| queue.vertex).collect();
        quota.finish(|vertex| !inactive.contains(&vertex));
        hierarchy.form_groups(&quota);
        hierarchy.queues.values_mut().for_each(|queue| queue.weigh_user_usage(&quota, interner));
        (hierarchy, quota)
    }

    fn form_groups(&mut self, quota: &Forest) {
        let tas_queues = self.queues().filter(|queue| queue.uses_tas);
        let tas_roots: BTreeSet<_> = tas_queues.map(|queue| quota.root(queue.vertex)).collect();
        let group_of = |root| *tas_roots.first().filter(|_| tas_roots.contains(&root)).unwrap_or(&root);
        self.cohorts.values_mut().for_each(|cohort| cohort.group = group_of(quota.root(cohort.vertex)));
        for queue in self.queues.values_mut() {
            queue.group = group_of(quota.root(queue.vertex));
            let tree = self.trees.entry(quota.root(queue.vertex)).or_default();
            tree.extend((!queue.is_counterpart()).then(|| queue.name.clone()));
            self.aging_queues.extend(queue.spec.rules.aging.map(|_| queue.name.clone()));
            self.groups.entry(queue.group).or_default().push(queue.name.clone());
            self.groups_with_fleets.extend(queue.fleet.as_ref().map(|_| queue.group));
        }
    }

    pub fn queue(&self, name: &str) -> Option<&Queue> {
        self.queues.get(name)
    }

    /// Returns all the queues, with any opportunistic counterparts, sorted by name.
    pub fn queues(&self) -> impl Iterator<Item = &Queue> {
        self.queues.values()
    }

    pub fn tree(&self, root: VertexId) -> &[Name] {
        self.trees.get(&root).map_or(&[], Vec::as_slice)
    }

    pub fn group(&self, group: GroupId) -> &[Name] {
        self.groups.get(&group).map_or(&[], Vec::as_slice)
    }

    pub fn queues_in(&self, group: GroupId) -> impl Iterator<Item = &Queue> {
        self.group(group).iter().filter_map(|name| self.queue(name))
    }

    pub fn group_of(&self, queue: &str) -> Option<GroupId> {
        self.queue(queue).map(|queue| queue.group)
    }

    /// Returns each queue that shares a scheduling group with any of these queues and cohorts, once.
    pub fn peers<'a>(&'a self, of: &BTreeSet<QueueOrCohort>) -> impl Iterator<Item = &'a Name> + use<'a> {
        let group = |member| Some(self.locate(member)?.1);
        BTreeSet::from_iter(of.iter().filter_map(group)).into_iter().flat_map(|group| self.group(group))
    }

    pub fn locate(&self, member: &QueueOrCohort) -> Option<(VertexId, GroupId)> {
        match member {
            QueueOrCohort::Queue(name) => self.queue(name).map(|queue| (queue.vertex, queue.group)),
            QueueOrCohort::Cohort(name) => self.cohorts.get(name).map(|cohort| (cohort.vertex, cohort.group)),
        }
    }

    pub fn aging_queues(&self) -> impl Iterator<Item = &Queue> {
        self.aging_queues.iter().filter_map(|name| self.queue(name))
    }

    pub fn has_fleet(&self, group: GroupId) -> bool {
        self.groups_with_fleets.contains(&group)
    }

    /// Returns the groups whose workloads compete with this group's workloads, including the group itself.
    pub fn competing_groups(&self, group: GroupId) -> Vec<GroupId> {
        if self.has_fleet(group) { self.groups_with_fleets.iter().copied().collect() } else { vec![group] }
    }

    /// Returns each flavor that has topology levels, once for each queue that names the flavor.
    pub fn tas_flavors(&self) -> impl Iterator<Item = (&Name, &FlavorSpec, &[Name])> {
        let flavors = self.queues().flat_map(Queue::flavors);
        flavors.filter_map(|flavor| Some((&flavor.name, &flavor.spec, flavor.levels.as_deref()?)))
    }

    pub fn cohorts(&self) -> impl Iterator<Item = VertexId> {
        self.cohort_names.keys().copied()
    }

    pub fn cohort_vertex(&self, cohort: &str) -> Option<VertexId> {
        self.cohorts.get(cohort).map(|cohort| cohort.vertex)
    }

    pub fn cohort_at(&self, vertex: VertexId) -> Option<&Name> {
        self.cohort_names.get(&vertex)
    }

    /// Returns the cohorts above a vertex, from its parent up.
    pub fn ancestors(&self, vertex: VertexId, quota: &Forest) -> impl Iterator<Item = Name> {
        quota.path(vertex).skip(1).filter_map(|vertex| self.cohort_at(vertex).cloned())
    }
}

impl Builder<'_> {
    /// Adds a cohort and its missing ancestors. A cycle is cut where it closes.
    fn add_cohort(&mut self, name: &Name) -> Option<Cohort> {
        let (specs, cohorts) = (self.specs, &self.hierarchy.cohorts);
        let (mut missing, mut next) = (IndexSet::new(), Some(name));
        while let Some(name) = next.filter(|name| !cohorts.contains_key(*name) && missing.insert(*name)) {
            next = specs.cohorts.get(name).and_then(|spec| spec.parent.as_ref());
        }
        let mut parent = next.and_then(|name| cohorts.get(name).cloned());
        let cycle = parent.as_ref().map_or(next.cloned(), |parent| parent.cycle.clone());
        for name in missing.into_iter().rev() {
            let CohortSpec { groups, weight, .. } = specs.cohorts.get(name).cloned().unwrap_or_default();
            let vertex = self.add_vertex(parent.as_ref(), weight, &groups);
            let cohort = Cohort { vertex, group: vertex, cycle: cycle.clone() };
            self.hierarchy.cohort_names.insert(vertex, name.clone());
            self.hierarchy.cohorts.insert(name.clone(), cohort.clone());
            parent = Some(cohort);
        }
        parent
    }

    fn add_vertex(&mut self, parent: Option<&Cohort>, weight: Weight, groups: &[ResourceGroup]) -> VertexId {
        let quotas = groups.iter().flat_map(ResourceGroup::quotas);
        let quotas = quotas.map(|(flavor, resource, quota)| (self.interner.intern(flavor, resource), *quota));
        self.quota.add(parent.map(|parent| parent.vertex), weight, quotas)
    }
}
