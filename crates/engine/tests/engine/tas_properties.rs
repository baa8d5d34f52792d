//! Properties of every random history on nodes, against a model that counts each node afresh.

use std::collections::{BTreeMap, BTreeSet};

use proptest::collection::vec;
use proptest::prelude::{Just, Strategy, any, prop_oneof};
use proptest::sample::{Index, select};
use roadstead_engine::Preempts::{LowerPriority, Never};
use roadstead_engine::*;

use crate::properties::for_all;
use crate::tas::*;
use crate::world::*;

const HOSTS: [&str; 10] = ["a1-1", "a1-2", "a1-3", "a2-1", "a2-2", "b1-1", "b1-2", "b2-1", "b2-2", "b2-3"];

#[derive(Clone, Debug)]
enum Step {
    /// Submits a workload with a time limit.
    Submit(Shape, i64),
    End(Index),
    /// Every victim stops.
    Stop,
    Fail(&'static str),
    Recover(&'static str),
    Others(&'static str, Amount),
}

struct Model {
    world: World,
    cpu: BTreeMap<&'static str, Amount>,
    down: BTreeSet<&'static str>,
    others: BTreeMap<&'static str, Amount>,
    evicted: BTreeSet<Name>,
}

fn shapes() -> impl Strategy<Value = Shape> {
    let level = || (0..LEVELS.len()).prop_map(|depth| Name::from(LEVELS[depth]));
    let mode = prop_oneof![
        1 => Just(TopologyMode::Unconstrained), 1 => level().prop_map(TopologyMode::Preferred), 3 => level().prop_map(TopologyMode::Required),
    ];
    (mode, 1..5_u32, 1..4_i128, 0..3, 0..6_usize, select(&["q", "other"][..])).prop_map(
        |(mode, count, cpu, priority, sliced, queue)| {
            let widest =
                LEVELS.iter().position(|it| mode.level().is_none_or(|level| **level == **it)).unwrap();
            let slices =
                Vec::from_iter(LEVELS.get(widest + sliced).map(|it| Slice { level: (*it).into(), size: 2 }));
            let count = if slices.is_empty() { count } else { 2 * count };
            let topology = TopologyRequest { mode, slices, group: None, is_balanced: cpu % 2 == 0 };
            Shape { priority, local_queue: local_queue(queue), ..pods(count, cpu, topology) }
        },
    )
}

/// Whether there is backfill, whether there is `block_admission`, each node's CPU, and the steps.
type History = (bool, bool, Vec<Amount>, Vec<Step>);

fn histories() -> impl Strategy<Value = History> {
    let host = || select(&HOSTS[..]);
    let step = prop_oneof![
        6 => (shapes(), 1..2000_i64).prop_map(|(shape, limit)| Step::Submit(shape, limit)),
        2 => any::<Index>().prop_map(Step::End),
        2 => Just(Step::Stop),
        1 => host().prop_map(Step::Fail),
        1 => host().prop_map(Step::Recover),
        1 => (host(), 0..3_i128).prop_map(|(host, cpu)| Step::Others(host, cpu)),
    ];
    (any::<bool>(), any::<bool>(), vec(1..7_i128, HOSTS.len()), vec(step, 1..40))
}

/// Returns the domain of this level that a host is in.
fn domain<'a>(host: &'a str, level: &str) -> &'a str {
    &host[..[1, 2, 4][LEVELS.iter().position(|it| *it == level).unwrap()]]
}

fn share_a(level: &str, hosts: &[&str]) -> bool {
    hosts.iter().all(|it| domain(it, level) == domain(hosts[0], level))
}

fn required(pod_set: &PodSet) -> Option<&str> {
    let mode = &pod_set.topology_request.as_ref().unwrap().mode;
    mode.level().filter(|_| matches!(mode, TopologyMode::Required(_))).map(|level| &**level)
}

fn slice(pod_set: &PodSet) -> Option<&Slice> {
    pod_set.topology_request.as_ref().unwrap().slices.first()
}

impl Model {
    /// Plays a history, checks each placement as it is made, and calls `check` after each decision.
    fn play((backfills, block_admission, cpu, steps): History, mut check: impl FnMut(&Self)) -> Self {
        let cpu: BTreeMap<_, _> = HOSTS.into_iter().zip(cpu).collect();
        let spec =
            QueueSpec { backfill_after: backfills.then_some(0), ..preempting(999, LowerPriority, Never) };
        let world = site_with(Settings { block_admission, ..Settings::default() }, spec, cpu.clone());
        let (down, others, evicted) = Default::default();
        let mut model = Self { world, cpu, down, others, evicted };
        for (number, step) in steps.into_iter().enumerate() {
            model.world.now += 100;
            model.take(step, &number.to_string());
            assert!((0..50).any(|_| !model.decide()), "it never comes to rest");
            check(&model);
        }
        model
    }

    fn take(&mut self, step: Step, name: &str) {
        let world = &mut self.world;
        match step {
            Step::Submit(shape, limit) => _ = world.submit_for(name, shape, limit),
            Step::End(index) => {
                let count = world.submitted.len().max(1);
                let Some(name) = world.submitted.keys().nth(index.index(count)).cloned() else { return };
                world.finish(&name).submitted.remove(&name);
                world.given.remove(&name);
                self.evicted.remove(&name);
            }
            Step::Stop => {
                std::mem::take(&mut self.evicted).iter().for_each(|it| _ = world.stop(it).given.remove(it))
            }
            Step::Fail(host) => {
                _ = (self.down.insert(host), world.node(host, None));
                Vec::from_iter(world.given.keys().cloned()).iter().for_each(|name| self.repair(name));
            }
            Step::Recover(host) => {
                _ = (self.down.remove(host), world.node(host, Some(node(host, self.cpu[host]))))
            }
            Step::Others(host, cpu) => {
                self.others.insert(host, cpu);
                world.apply(Event::NonTasUsage(host.into(), vec![("cpu".into(), cpu)]));
            }
        }
    }

    fn repair(&mut self, name: &Name) {
        let Some(repair) = self.world.engine.replace_nodes(name, &self.world.submitted[name].shape, ALL_LOST)
        else {
            return;
        };
        let Some(placement) = repair.placement else {
            self.evicted.insert(name.clone());
            self.world.report(name, |state| state.evicted = true);
            return;
        };
        let before =
            std::mem::replace(&mut self.world.given.get_mut(name).unwrap().placement, placement.clone());
        let mut new = hosts(&placement);
        for kept in hosts(&before).into_iter().filter(|host| !self.down.contains(host)) {
            match new.iter().position(|host| *host == kept) {
                Some(at) => _ = new.remove(at),
                None => assert!(repair.nodes.contains(&kept.into()), "{name} has left {kept} for no reason"),
            }
        }
        self.assert_sound(name, &new);
        self.world.report(name, |_| ());
    }

    /// Decides, and returns whether the engine wants to decide again at once.
    fn decide(&mut self) -> bool {
        let Outcome { reservations, preemptions, wake_at, .. } = self.world.decide();
        for each in &reservations {
            self.assert_sound(&each.workload, &hosts(&each.placement));
            self.world.report(&each.workload, |_| ());
        }
        for Preemption { victim, .. } in preemptions {
            self.world.report(&victim, |state| state.evicted = true);
            self.evicted.insert(victim);
        }
        let is_unblocked = self.world.engine.settings().block_admission && !reservations.is_empty();
        is_unblocked || wake_at.is_some_and(|at| at.0 <= self.world.now)
    }

    fn pod_set(&self, workload: &str) -> &PodSet {
        &self.world.submitted[workload].shape.pod_sets[0]
    }

    fn free(&self, host: &str) -> Amount {
        let taken = |(name, reserved): (&Name, &ReservedWorkload)| {
            self.pod_set(name).request[0].1
                * hosts(&reserved.placement).iter().filter(|it| **it == host).count() as Amount
        };
        let whole = if self.down.contains(host) { 0 } else { self.cpu[host] };
        whole - self.others.get(host).unwrap_or(&0) - self.world.given.iter().map(taken).sum::<Amount>()
    }

    /// Checks a workload that has just been assigned the `new` hosts.
    fn assert_sound(&self, workload: &str, new: &[&str]) {
        let (pod_set, hosts) = (self.pod_set(workload), hosts(&self.world.given[workload].placement));
        assert_eq!(hosts.len(), pod_set.count as usize);
        assert!(new.iter().all(|host| self.free(host) >= 0), "{workload} overcommits one of {new:?}");
        assert!(
            required(pod_set).is_none_or(|level| share_a(level, &hosts)),
            "{workload} is spread: {hosts:?}"
        );
        let is_whole = |it: &Slice| hosts.chunks(it.size as usize).all(|ranks| share_a(&it.level, ranks));
        assert!(slice(pod_set).is_none_or(is_whole), "{workload} has a broken slice: {hosts:?}");
    }

    fn fits(&self, pod_set: &PodSet) -> bool {
        let (unit, size) = slice(pod_set).map_or((HOSTNAME, 1), |it| (&it.level, it.size.into()));
        let (mut by_unit, mut by_domain) = (BTreeMap::<_, Amount>::new(), BTreeMap::<_, Amount>::new());
        for host in HOSTS {
            *by_unit.entry(domain(host, unit)).or_default() += self.free(host).max(0) / pod_set.request[0].1;
        }
        for (unit, pods) in by_unit {
            *by_domain.entry(required(pod_set).map(|level| domain(unit, level))).or_default() +=
                pods - pods % size;
        }
        by_domain.values().any(|pods| *pods >= pod_set.count.into())
    }
}

#[test]
fn no_node_is_overcommitted_and_no_required_level_or_slice_is_broken() {
    for_all(histories(), |history| Model::play(history, |_| ()).world.given.len());
}

#[test]
fn a_pod_set_waits_only_while_it_has_no_placement_or_victims_are_leaving() {
    for_all(histories(), |(_, block_admission, cpu, steps)| {
        let mut checks = 0;
        Model::play((false, block_admission, cpu, steps), |model| {
            let waiting = model.world.submitted.keys().filter(|name| !model.world.given.contains_key(*name));
            for name in waiting.filter(|_| model.evicted.is_empty()) {
                assert!(!model.fits(model.pod_set(name)), "{name} waits: {:?}", model.world.reason(name));
                checks += 1;
            }
        });
        checks
    });
}

#[test]
fn evictions_stop_when_arrivals_do_and_so_does_a_forecast() {
    for_all(histories(), |history| {
        let mut model = Model::play(history, |_| ());
        model.world.engine.snapshot(&RunTimes::default(), Instant(model.world.now)).forecast(|| true);
        let deferred = model.world.engine.deferred_admissions().count();
        for _ in 0..20 {
            model.take(Step::Stop, "");
            model.decide();
        }
        assert_eq!((model.evicted.len(), model.world.engine.deferred_admissions().count()), (0, 0));
        deferred + model.world.given.len()
    });
}
