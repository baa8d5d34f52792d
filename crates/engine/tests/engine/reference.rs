//! A naive model of a cluster, which works everything out afresh from the definitions.

use std::collections::BTreeMap;

use roadstead_engine::*;

use crate::world::*;

pub const COHORTS: usize = 3;
pub const VERTICES: usize = COHORTS + 4;
const FLAVORS: [&str; 2] = ["first", "second"];

/// Cohorts come first, and a parent is always an earlier cohort.
#[derive(Clone, Debug, Default)]
pub struct Vertex {
    pub parent: Option<usize>,
    /// The quota in the first flavor, and perhaps in the second.
    pub quotas: Vec<Quota>,
    pub strict: bool,
    pub preemption: PreemptionPolicy,
    pub fungibility: FlavorFungibility,
    pub weight: Weight,
}

/// An amount in one flavor, charged to a queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Charge {
    pub queue: usize,
    pub flavor: usize,
    pub cpu: Amount,
}

impl Charge {
    pub fn of(queue: &str, pod_sets: &[PodSetAssignment]) -> Self {
        let ResourceAssignment { flavor, amount, .. } = &pod_sets[0].resources[0];
        let flavor = FLAVORS.iter().position(|each| **each == **flavor).unwrap();
        Self { queue: queue.parse().unwrap(), flavor, cpu: *amount }
    }
}

#[derive(Clone, Default)]
pub struct Model {
    /// A cohort that is deleted becomes an empty root. A queue is removed.
    pub vertices: BTreeMap<usize, Vertex>,
    /// All the workloads that have not ended, whether running or pending.
    pub workloads: BTreeMap<Name, PendingWorkload>,
    pub running: BTreeMap<Name, ReservedWorkload>,
    pub preempted_by: BTreeMap<Name, Name>,
}

impl Model {
    pub fn charges(&self) -> Vec<Charge> {
        self.running.values().map(|each| Charge::of(&each.queue, &each.pod_sets)).collect()
    }

    pub fn waiting(&self) -> impl Iterator<Item = (&Name, usize, &PodSet)> {
        let waiting = self.workloads.iter().filter(|(name, _)| !self.running.contains_key(*name));
        waiting
            .map(|(name, each)| (name, each.shape.local_queue.name.parse().unwrap(), &each.shape.pod_sets[0]))
    }

    pub fn root(&self, vertex: usize) -> usize {
        self.vertices.get(&vertex).and_then(|each| each.parent).map_or(vertex, |parent| self.root(parent))
    }

    pub fn quota(&self, vertex: usize, flavor: usize) -> Quota {
        self.vertices[&vertex].quotas.get(flavor).copied().unwrap_or_default()
    }

    fn children(&self, vertex: usize) -> impl Iterator<Item = usize> {
        self.vertices.iter().filter(move |(_, child)| child.parent == Some(vertex)).map(|(id, _)| *id)
    }

    fn total(&self, vertex: usize, flavor: usize) -> Amount {
        let lent = self.children(vertex).map(|child| self.total(child, flavor) - self.kept(child, flavor));
        self.quota(vertex, flavor).nominal + lent.sum::<Amount>()
    }

    fn kept(&self, vertex: usize, flavor: usize) -> Amount {
        self.quota(vertex, flavor)
            .lending_limit
            .map_or(0, |limit| (self.total(vertex, flavor) - limit).max(0))
    }

    pub fn used(&self, vertex: usize, flavor: usize, charges: &[Charge]) -> Amount {
        let own =
            charges.iter().filter(|each| (each.queue, each.flavor) == (vertex, flavor)).map(|each| each.cpu);
        let pooled = |child| (self.used(child, flavor, charges) - self.kept(child, flavor)).max(0);
        own.chain(self.children(vertex).map(pooled)).sum()
    }

    fn free(&self, vertex: usize, flavor: usize, charges: &[Charge]) -> Amount {
        let (total, kept, used) =
            (self.total(vertex, flavor), self.kept(vertex, flavor), self.used(vertex, flavor, charges));
        let Some(parent) = self.vertices[&vertex].parent else { return total - used };
        let limit = self.quota(vertex, flavor).borrowing_limit;
        let cap = limit.map(|limit| total - kept - (used - kept).max(0) + limit);
        (kept - used).max(0) + self.free(parent, flavor, charges).min(cap.unwrap_or(Amount::MAX))
    }

    pub fn fits(&self, Charge { queue, flavor, cpu }: Charge, charges: &[Charge]) -> bool {
        self.vertices
            .get(&queue)
            .is_some_and(|vertex| flavor < vertex.quotas.len() && cpu <= self.free(queue, flavor, charges))
    }

    pub fn declaration(&self, id: usize) -> Event {
        let name = Name::from(id.to_string());
        let Some(Vertex { parent, quotas, strict, preemption, fungibility, weight }) =
            self.vertices.get(&id).cloned()
        else {
            return Event::Queue(name, None);
        };
        let cohort = parent.map(|parent| Name::from(parent.to_string()));
        let groups = groups(&FLAVORS.into_iter().zip(quotas).collect::<Vec<_>>());
        if id < COHORTS {
            return Event::Cohort(name, Some(CohortSpec { parent: cohort, groups, weight }));
        }
        let base = QueueSpec { admission_fair_sharing: true, ..queue(0) };
        let spec = QueueSpec { cohort, groups, strict_fifo: strict, preemption, fungibility, weight, ..base };
        Event::Queue(name, Some(spec))
    }

    pub fn description(&self, name: &Name) -> Event {
        let waiting = || self.workloads.get(name).cloned().map(Workload::Pending);
        let reserved = self.running.get(name).cloned().map(Workload::Reserved);
        Event::Workload(name.clone(), reserved.or_else(waiting))
    }

    /// Returns the events that tell an engine all that the model knows.
    pub fn events(&self) -> Vec<Event> {
        let flavors = FLAVORS.map(|name| Event::Flavor(name.into(), Some(FlavorSpec::default())));
        let local_queues = (COHORTS..VERTICES)
            .map(|id| id.to_string())
            .map(|id| Event::LocalQueue(local_queue(&id), Some(pointing_to(&id))));
        let vertices = (0..VERTICES).map(|id| self.declaration(id));
        let workloads = self.workloads.keys().map(|name| self.description(name));
        let stopping =
            self.preempted_by.clone().into_iter().filter(|(victim, _)| self.running.contains_key(victim));
        let deferred = stopping.map(|(victim, preemptor)| Event::Preempted { victim, preemptor });
        flavors.into_iter().chain(local_queues).chain(vertices).chain(workloads).chain(deferred).collect()
    }
}
