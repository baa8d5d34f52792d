//! Random trees and random histories, against a naive model that recomputes everything from the definitions.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use roadstead_engine::*;

use crate::world::*;

const COHORTS: usize = 3;
const NODES: usize = COHORTS + 4;

/// Cohorts come first, and a parent is always an earlier cohort.
#[derive(Clone, Debug)]
struct Node {
    parent: Option<usize>,
    quota: Quota,
    strict: bool,
}

#[derive(Clone, Debug)]
enum Step {
    Edit(usize, Node),
    Submit { queue: usize, cpu: Amount, priority: i32 },
    Finish(prop::sample::Index),
}

#[derive(Default)]
struct Model {
    nodes: BTreeMap<usize, Node>,
    /// Each with its queue and its amount.
    waiting: BTreeMap<Name, (usize, Amount)>,
    running: BTreeMap<Name, (usize, Amount)>,
}

impl Model {
    fn children(&self, node: usize) -> impl Iterator<Item = usize> {
        self.nodes.iter().filter(move |(_, child)| child.parent == Some(node)).map(|(id, _)| *id)
    }

    fn total(&self, node: usize) -> Amount {
        self.nodes[&node].quota.nominal
            + self.children(node).map(|child| self.total(child) - self.kept(child)).sum::<Amount>()
    }

    fn kept(&self, node: usize) -> Amount {
        self.nodes[&node].quota.lending_limit.map_or(0, |limit| (self.total(node) - limit).max(0))
    }

    fn used(&self, node: usize) -> Amount {
        let own = self.running.values().filter(|(queue, _)| *queue == node).map(|(_, cpu)| *cpu);
        own.chain(self.children(node).map(|child| (self.used(child) - self.kept(child)).max(0))).sum()
    }

    fn free(&self, node: usize) -> Amount {
        let (total, kept, used) = (self.total(node), self.kept(node), self.used(node));
        let Some(parent) = self.nodes[&node].parent else { return total - used };
        let cap =
            self.nodes[&node].quota.borrowing_limit.map(|limit| total - kept - (used - kept).max(0) + limit);
        (kept - used).max(0) + self.free(parent).min(cap.unwrap_or(Amount::MAX))
    }

    fn root(&self, node: usize) -> usize {
        self.nodes[&node].parent.map_or(node, |parent| self.root(parent))
    }

    fn edit(&mut self, world: &mut World, id: usize, node: Node) {
        let (name, cohort) = (id.to_string(), node.parent.map(|parent| Name::from(parent.to_string())));
        let groups = groups(&[("any", node.quota)]);
        match id {
            ..COHORTS => world.apply(Event::Cohort(name.into(), Some(CohortSpec { parent: cohort, groups }))),
            _ => world.declare(&name, QueueSpec { cohort, groups, strict: node.strict, ..queue(0) }),
        };
        self.nodes.insert(id, node);
    }

    fn take(&mut self, world: &mut World, serial: usize, step: Step) {
        match step {
            Step::Edit(id, node) => self.edit(world, id, node),
            Step::Submit { queue, cpu, priority } => {
                let name = format!("w{serial}");
                world.submit(&name, Shape { priority, ..shape(&queue.to_string(), cpu) });
                self.waiting.insert(name.into(), (queue, cpu));
            }
            Step::Finish(choice) => {
                let names: Vec<_> = self.running.keys().chain(self.waiting.keys()).cloned().collect();
                if let Some(name) = (!names.is_empty()).then(|| choice.get(&names)) {
                    world.finish(name);
                    self.running.remove(name);
                    self.waiting.remove(name);
                }
            }
        }
    }

    fn check(&mut self, world: &mut World) {
        for Reservation { workload, .. } in world.decide().reservations {
            let (queue, cpu) = self.waiting.remove(&workload).unwrap();
            assert!(cpu <= self.free(queue), "{workload} was admitted past a limit");
            self.running.insert(workload, (queue, cpu));
        }
        for (workload, (queue, cpu)) in &self.waiting {
            assert!(world.engine.why(workload).is_some(), "{workload} waits for no reason");
            let blocks = |(other, _): &(usize, Amount)| {
                self.nodes[other].strict && self.root(*other) == self.root(*queue)
            };
            assert!(
                *cpu > self.free(*queue) || self.waiting.values().any(blocks),
                "{workload} fits, and nothing blocks it"
            );
        }
        for queue in COHORTS..NODES {
            let report = world.engine.queue_report(&queue.to_string());
            let count = |all: &BTreeMap<Name, (usize, Amount)>| {
                all.values().filter(|(each, _)| *each == queue).count()
            };
            assert_eq!((report.pending, report.reserving), (count(&self.waiting), count(&self.running)));
            assert_eq!(report.slots[0].reserved, self.used(queue));
        }
    }
}

fn node(id: usize) -> impl Strategy<Value = Node> {
    let limit = || option::weighted(0.4, 0..6_i128);
    (option::weighted(0.8, 0..COHORTS), 0..8_i128, limit(), limit(), prop::bool::weighted(0.15)).prop_map(
        move |(parent, nominal, borrowing_limit, lending_limit, strict)| Node {
            parent: parent.filter(|parent| *parent < id),
            quota: Quota { nominal, borrowing_limit, lending_limit },
            strict,
        },
    )
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        1 => (0..NODES).prop_flat_map(|id| node(id).prop_map(move |node| Step::Edit(id, node))),
        6 => (COHORTS..NODES, 1..7_i128, 0..2)
            .prop_map(|(queue, cpu, priority)| Step::Submit { queue, cpu, priority }),
        3 => any::<prop::sample::Index>().prop_map(Step::Finish),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_limit_is_passed_and_nothing_that_fits_is_forgotten(
        nodes in (0..NODES).map(node).collect::<Vec<_>>(),
        batches in vec(vec(step(), 1..5), 1..30),
    ) {
        let (mut world, mut model) = (World::default(), Model::default());
        nodes.into_iter().enumerate().for_each(|(id, node)| model.edit(&mut world, id, node));
        let mut serials = 0..;
        for batch in batches {
            for (step, serial) in batch.into_iter().zip(&mut serials) {
                model.take(&mut world, serial, step);
            }
            model.check(&mut world);
        }
    }
}
