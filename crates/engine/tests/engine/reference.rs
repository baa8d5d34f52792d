//! A naive model of a cluster, which works everything out afresh from the definitions.

use std::collections::BTreeMap;

use roadstead_engine::*;

use crate::world::*;

pub const COHORTS: usize = 3;
pub const NODES: usize = COHORTS + 4;
const FLAVORS: [&str; 2] = ["first", "second"];

/// Cohorts come first, and a parent is always an earlier cohort.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub parent: Option<usize>,
    /// For the first flavor, and perhaps the second.
    pub quotas: Vec<Quota>,
    pub strict: bool,
    pub preemption: PreemptionPolicy,
    pub fungibility: Fungibility,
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
    pub fn of(queue: &str, pod_sets: &[Assignment]) -> Self {
        let Grant { flavor, amount, .. } = &pod_sets[0].grants[0];
        let flavor = FLAVORS.iter().position(|each| **each == **flavor).unwrap();
        Self { queue: queue.parse().unwrap(), flavor, cpu: *amount }
    }
}

#[derive(Clone, Default)]
pub struct Model {
    /// A cohort that is deleted becomes an empty root. A queue is removed.
    pub nodes: BTreeMap<usize, Node>,
    /// All that have not ended, running or not.
    pub workloads: BTreeMap<Name, Waiting>,
    pub running: BTreeMap<Name, Holding>,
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

    pub fn root(&self, node: usize) -> usize {
        self.nodes.get(&node).and_then(|each| each.parent).map_or(node, |parent| self.root(parent))
    }

    pub fn quota(&self, node: usize, flavor: usize) -> Quota {
        self.nodes[&node].quotas.get(flavor).copied().unwrap_or_default()
    }

    fn children(&self, node: usize) -> impl Iterator<Item = usize> {
        self.nodes.iter().filter(move |(_, child)| child.parent == Some(node)).map(|(id, _)| *id)
    }

    fn total(&self, node: usize, flavor: usize) -> Amount {
        let lent = self.children(node).map(|child| self.total(child, flavor) - self.kept(child, flavor));
        self.quota(node, flavor).nominal + lent.sum::<Amount>()
    }

    fn kept(&self, node: usize, flavor: usize) -> Amount {
        self.quota(node, flavor).lending_limit.map_or(0, |limit| (self.total(node, flavor) - limit).max(0))
    }

    pub fn used(&self, node: usize, flavor: usize, charges: &[Charge]) -> Amount {
        let own =
            charges.iter().filter(|each| (each.queue, each.flavor) == (node, flavor)).map(|each| each.cpu);
        let pooled = |child| (self.used(child, flavor, charges) - self.kept(child, flavor)).max(0);
        own.chain(self.children(node).map(pooled)).sum()
    }

    fn free(&self, node: usize, flavor: usize, charges: &[Charge]) -> Amount {
        let (total, kept, used) =
            (self.total(node, flavor), self.kept(node, flavor), self.used(node, flavor, charges));
        let Some(parent) = self.nodes[&node].parent else { return total - used };
        let cap =
            self.quota(node, flavor).borrowing_limit.map(|limit| total - kept - (used - kept).max(0) + limit);
        (kept - used).max(0) + self.free(parent, flavor, charges).min(cap.unwrap_or(Amount::MAX))
    }

    pub fn fits(&self, Charge { queue, flavor, cpu }: Charge, charges: &[Charge]) -> bool {
        self.nodes
            .get(&queue)
            .is_some_and(|node| flavor < node.quotas.len() && cpu <= self.free(queue, flavor, charges))
    }

    pub fn declaration(&self, id: usize) -> Event {
        let name = Name::from(id.to_string());
        let Some(Node { parent, quotas, strict, preemption, fungibility, weight }) =
            self.nodes.get(&id).cloned()
        else {
            return Event::Queue(name, None);
        };
        let cohort = parent.map(|parent| Name::from(parent.to_string()));
        let groups = groups(&FLAVORS.into_iter().zip(quotas).collect::<Vec<_>>());
        match id {
            ..COHORTS => Event::Cohort(name, Some(CohortSpec { parent: cohort, groups, weight })),
            _ => Event::Queue(
                name,
                Some(QueueSpec {
                    cohort,
                    groups,
                    strict,
                    preemption,
                    fungibility,
                    weight,
                    takes_turns: true,
                    ..queue(0)
                }),
            ),
        }
    }

    pub fn description(&self, name: &Name) -> Event {
        let waiting = || self.workloads.get(name).cloned().map(Workload::Waiting);
        Event::Workload(name.clone(), self.running.get(name).cloned().map(Workload::Holding).or_else(waiting))
    }

    /// All that an engine has to be told in order to know as much.
    pub fn events(&self) -> Vec<Event> {
        let flavors = FLAVORS.map(|name| Event::Flavor(name.into(), Some(FlavorSpec::default())));
        let feeds = (COHORTS..NODES)
            .map(|id| id.to_string())
            .map(|id| Event::LocalQueue(local_queue(&id), Some(feeding(&id))));
        let nodes = (0..NODES).map(|id| self.declaration(id));
        let workloads = self.workloads.keys().map(|name| self.description(name));
        let stopping =
            self.preempted_by.clone().into_iter().filter(|(victim, _)| self.running.contains_key(victim));
        let holds = stopping.map(|(victim, preemptor)| Event::Preempted { victim, preemptor });
        flavors.into_iter().chain(feeds).chain(nodes).chain(workloads).chain(holds).collect()
    }
}
