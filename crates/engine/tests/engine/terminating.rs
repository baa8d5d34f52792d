//! Deleted pods, which have no quota but use their nodes until they have stopped.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::{Just, Strategy, any, prop_oneof};
use proptest::sample::{Index, select};
use roadstead_engine::Preempts::{LowerPriority, Never};
use roadstead_engine::*;

use crate::backfill::backfilling;
use crate::properties::for_all;
use crate::tas::*;
use crate::world::*;

const OVERDUE_AT: Instant = Instant(60_000);

impl World {
    /// Sets what a node's terminating pods use. 0 means that they have all stopped.
    fn terminating(&mut self, node: &str, cpu: Amount) -> &mut Self {
        let pods = TerminatingPods { used: vec![("cpu".into(), cpu)], overdue_at: OVERDUE_AT };
        self.apply(Event::Terminating(node.into(), Some(pods).filter(|_| cpu > 0)))
    }
}

fn two_nodes(spec: QueueSpec) -> World {
    site(spec, [("a1-1", 4), ("a1-2", 4)])
}

/// The job `high` has evicted `victim`, whose quota is back and whose pod is terminating.
fn preemptor_behind_a_terminating_pod() -> World {
    let mut world = two_nodes(preempting(8, LowerPriority, Never));
    world.submit("victim", on("a1-1", 4, 0)).submit("neighbour", on("a1-2", 4, 1)).decide();
    assert_eq!(world.submit("high", ranked("q", 4, 5)).admitted(), "high>victim");
    assert_eq!(world.terminating("a1-1", 4).admitted(), "");
    assert_eq!(world.stop("victim").admitted(), "");
    assert_eq!(world.reason("high"), Some(&PendingReason::Deferred));
    world
}

#[test]
fn a_job_takes_the_empty_node_and_the_next_waits_until_the_pod_has_stopped() {
    for spec in [queue(99), preempting(99, LowerPriority, Never)] {
        let mut world = two_nodes(spec);
        assert_eq!(world.terminating("a1-1", 4).submit_many("job", 2, shape("q", 4)).admitted(), "job0");
        assert_eq!(world.hosts("job0"), "a1-2");
        assert_eq!(world.terminating("a1-1", 0).admitted(), "job1");
    }
}

#[test]
fn a_preemptor_keeps_its_deferred_admission_and_evicts_nobody_else() {
    let mut world = preemptor_behind_a_terminating_pod();
    assert_eq!(world.terminating("a1-1", 2).submit("small", shape("q", 2)).admitted(), "");
    assert_eq!(world.terminating("a1-1", 0).admitted(), "high");
    assert_eq!(world.hosts("high"), "a1-1");
}

#[test]
fn a_preemptor_moves_to_a_node_that_is_free_sooner() {
    let mut world = preemptor_behind_a_terminating_pod();
    assert_eq!(world.finish("victim").finish("neighbour").admitted(), "high");
    assert_eq!(world.hosts("high"), "a1-2");
}

#[test]
fn a_preemptor_gives_up_on_a_pod_that_is_stuck() {
    let mut world = preemptor_behind_a_terminating_pod();
    assert_eq!(world.at(10_000).decide().wake_at, Some(OVERDUE_AT));
    assert_eq!(world.at(OVERDUE_AT.0).admitted(), "high>neighbour");
}

#[test]
fn a_preemptor_gets_its_deferred_admission_back_after_a_restart() {
    let mut world = two_nodes(preempting(8, LowerPriority, Never));
    world.submit("neighbour", on("a1-2", 4, 1)).decide();
    assert_eq!(world.terminating("a1-1", 4).submit("high", ranked("q", 4, 5)).admitted(), "");
    assert_eq!(world.reason("high"), Some(&PendingReason::Deferred));
    assert_eq!(world.terminating("a1-1", 0).admitted(), "high");
}

#[test]
fn a_regular_job_displaces_no_more_jobs_while_their_pods_terminate() {
    let mut world = two_nodes(member("all", 8));
    world.apply(Event::Queue("other".into(), Some(QueueSpec { opportunistic: true, ..member("all", 0) })));
    assert_eq!(world.submit_many("idle", 2, shape("other", 4)).admitted(), "idle0 idle1");
    assert_eq!(world.submit("owner", shape("q", 4)).admitted(), "owner>idle0");
    assert_eq!(world.terminating("a1-1", 4).stop("idle0").admitted(), "");
    assert_eq!(world.reason("owner"), Some(&PendingReason::Deferred));
    assert_eq!(world.terminating("a1-1", 0).admitted(), "owner");
}

#[test]
fn a_backfill_reservation_keeps_its_nodes_while_a_pod_terminates() {
    let mut world = two_nodes(backfilling(queue(99)));
    world.terminating("a1-1", 4).submit("wide", pods(2, 4, within("rack")));
    assert_eq!(world.at(200).submit("small", shape("q", 1)).admitted(), "");
    assert_eq!(world.terminating("a1-1", 0).admitted(), "wide");
}

#[test]
fn a_replacement_keeps_the_node_of_its_terminating_predecessor() {
    let mut world = two_nodes(queue(99));
    world.submit("job", shape("q", 4)).decide();
    for now in [0, OVERDUE_AT.0] {
        world.terminating("a1-1", 4).at(now).decide();
        assert_eq!(world.engine.replace_nodes("job", &world.submitted["job"].shape, ALL_LOST), None);
    }
}

#[test]
fn a_pod_of_a_failed_node_waits_for_a_terminating_pod_only_to_avoid_an_eviction() {
    let mut world = site(queue(99), [("a1-1", 4), ("a1-2", 4), ("a1-3", 4)]);
    world.submit("job", shape("q", 4)).decide();
    assert_eq!(world.terminating("a1-2", 4).node("a1-1", None).replace_failed("job"), "a1-3");
    assert_eq!(world.node("a1-3", None).replace_failed("job"), "a1-2");
}

const HOSTS: [&str; 3] = ["a1-1", "a1-2", "a1-3"];

#[derive(Clone, Debug)]
enum Step {
    Submit(Shape),
    Delete(Index),
    /// The victims give their quota back, and their pods begin to terminate.
    ReleaseVictims,
    StopPods(&'static str),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let job = (select(&["q", "q", "other"]), 1..5_i128, 0..3, proptest::bool::weighted(0.3));
    let submit = |(queue, cpu, priority, preemption_gated)| {
        Step::Submit(Shape { preemption_gated, ..ranked(queue, cpu, priority) })
    };
    let step = prop_oneof![
        6 => job.prop_map(submit),
        1 => any::<Index>().prop_map(Step::Delete),
        2 => Just(Step::ReleaseVictims),
        2 => select(&HOSTS).prop_map(Step::StopPods),
    ];
    vec(step, 1..40)
}

/// Three nodes of 4 CPUs, a queue that preempts and an opportunistic queue.
struct Model {
    world: World,
    victims: Vec<Name>,
    terminating: BTreeMap<String, Amount>,
}

impl Model {
    fn new() -> Self {
        let mut world = site(preempting(11, LowerPriority, Never), HOSTS.map(|host| (host, 4)));
        world
            .apply(Event::Queue("other".into(), Some(QueueSpec { opportunistic: true, ..member("all", 0) })));
        Self { world, victims: Vec::new(), terminating: BTreeMap::new() }
    }

    fn cpu_of(&self, name: &str) -> Amount {
        self.world.submitted[name].shape.pod_sets[0].request[0].1
    }

    fn free(&self, host: &str) -> Amount {
        let there = self.world.given.keys().filter(|name| self.world.hosts(name) == host);
        4 - self.terminating.get(host).unwrap_or(&0) - there.map(|name| self.cpu_of(name)).sum::<Amount>()
    }

    fn delete_pod(&mut self, name: &Name) {
        let (host, cpu) = (self.world.hosts(name), self.cpu_of(name));
        let total = self.terminating.entry(host.clone()).or_default();
        *total += cpu;
        self.world.terminating(&host, *total).given.remove(name);
    }

    fn take(&mut self, step: Step, name: &str) {
        match step {
            Step::Submit(shape) => _ = self.world.submit(name, shape),
            Step::Delete(index) => {
                let running = &self.world.given;
                let Some(name) = running.keys().nth(index.index(running.len().max(1))).cloned() else {
                    return;
                };
                self.delete_pod(&name);
                self.victims.retain(|victim| *victim != name);
                self.world.finish(&name).submitted.remove(&name);
            }
            Step::ReleaseVictims => {
                for victim in std::mem::take(&mut self.victims) {
                    self.delete_pod(&victim);
                    self.world.stop(&victim);
                }
            }
            Step::StopPods(host) => _ = (self.terminating.remove(host), self.world.terminating(host, 0)),
        }
        self.decide();
    }

    fn decide(&mut self) {
        for Preemption { victim, preemptor, .. } in self.world.decide().preemptions {
            assert!(!self.world.submitted[&preemptor].shape.preemption_gated, "{preemptor} is gated");
            self.world.report(&victim, |state| state.evicted = true);
            self.victims.push(victim);
        }
        assert!(HOSTS.iter().all(|host| self.free(host) >= 0), "a node is overcommitted");
    }
}

#[test]
fn no_job_starts_on_a_terminating_pod_no_gated_job_evicts_and_no_deferred_admission_outlives_the_pods() {
    for_all(steps(), |steps| {
        let mut model = Model::new();
        steps.into_iter().enumerate().for_each(|(number, step)| model.take(step, &number.to_string()));
        let deferred = model.world.engine.deferred_admissions().count();
        for _ in 0..10 {
            model.take(Step::ReleaseVictims, "");
            HOSTS.into_iter().for_each(|host| model.take(Step::StopPods(host), ""));
        }
        assert_eq!((model.victims.len(), model.world.engine.deferred_admissions().count()), (0, 0));
        let (submitted, running) = (&model.world.submitted, &model.world.given);
        let quota_left = 11 - running.keys().map(|name| model.cpu_of(name)).sum::<Amount>();
        let most = HOSTS.iter().map(|host| model.free(host)).max().unwrap().min(quota_left);
        for name in submitted.keys().filter(|name| !running.contains_key(*name)) {
            assert!(model.cpu_of(name) > most, "{name} fits, but waits: {:?}", model.world.reason(name));
        }
        deferred
    });
}
