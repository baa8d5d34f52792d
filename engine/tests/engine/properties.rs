//! Random trees and random histories, against the naive model.

use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::{Just, Strategy, any, prop_oneof};
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use proptest::{bool::weighted, option};
use roadstead_engine::Preempts::{Any, LowerOrNewer, LowerPriority, Never};
use roadstead_engine::{
    Amount, Decay, Engine, Event, Fungibility, Grounds, Instant, Name, Outcome, Preemption, PreemptionPolicy,
    Quota, Settings, Waiting, Weight, Why,
};

use crate::reference::*;
use crate::world::{fair_sharing, holding, ranked};

#[derive(Clone, Debug)]
enum Step {
    Edit(usize, Option<Node>),
    Submit(Job),
    End(Index),
    Reprioritise(Index, i32),
    /// Of one that waits.
    Resize(Index, u32),
    /// A running workload is told to stop, for a cause outside the engine.
    Evict(Index),
    /// One that was told to stop has done so.
    Stop(Index),
    Restart,
}

#[derive(Clone, Copy, Debug)]
struct Job {
    queue: usize,
    pods: u32,
    least: Option<u32>,
    priority: i32,
}

#[derive(Clone, Debug)]
struct History {
    settings: Settings,
    nodes: Vec<Node>,
    /// The engine decides after each batch.
    batches: Vec<Vec<Step>>,
}

/// An engine, and the model of a cluster whose controller it is.
struct Cluster {
    engine: Engine,
    model: Model,
    clock: i64,
}

fn loaded(settings: &Settings, events: impl IntoIterator<Item = Event>) -> Engine {
    let mut engine = Engine::new(settings.clone());
    events.into_iter().for_each(|event| engine.apply(event));
    engine
}

impl Cluster {
    /// Plays a history, and calls `check` after each decision.
    fn play(History { settings, nodes, batches }: History, check: impl Fn(&Self)) -> Self {
        let model = Model { nodes: nodes.into_iter().enumerate().collect(), ..Model::default() };
        let engine = loaded(&settings, model.events());
        let mut cluster = Self { engine, model, clock: 0 };
        for batch in batches {
            batch.into_iter().for_each(|step| cluster.take(step));
            cluster.decide();
            check(&cluster);
        }
        cluster
    }

    fn take(&mut self, step: Step) {
        self.clock += 1;
        let Model { nodes, workloads, running, .. } = &mut self.model;
        let pick = |index: Index, names: Vec<&Name>| {
            (!names.is_empty()).then(|| names[index.index(names.len())].clone())
        };
        let changed = match step {
            Step::Edit(id, node) => {
                nodes.remove(&id);
                nodes.extend(node.or((id < COHORTS).then(Node::default)).map(|node| (id, node)));
                return self.engine.apply(self.model.declaration(id));
            }
            Step::Restart => return self.engine = loaded(self.engine.settings(), self.model.events()),
            Step::Submit(Job { queue, pods, least, priority }) => {
                let (name, mut shape) =
                    (Name::from(format!("w{}", self.clock)), ranked(&queue.to_string(), 1, priority));
                (shape.pod_sets[0].count, shape.pod_sets[0].min_count) =
                    (pods, least.map(|least| least.min(pods)));
                workloads.insert(name.clone(), Waiting { shape, since: Instant(self.clock) });
                Some(name)
            }
            Step::End(index) => pick(index, workloads.keys().collect()).inspect(|name| {
                workloads.remove(name);
                running.remove(name);
            }),
            Step::Reprioritise(index, priority) => pick(index, workloads.keys().collect()).inspect(|name| {
                workloads.get_mut(name).unwrap().shape.priority = priority;
                running.entry(name.clone()).and_modify(|holding| holding.tenure.priority = priority);
            }),
            Step::Resize(index, pods) => {
                pick(index, workloads.keys().filter(|name| !running.contains_key(*name)).collect()).inspect(
                    |name| {
                        let pod_set = &mut workloads.get_mut(name).unwrap().shape.pod_sets[0];
                        (pod_set.count, pod_set.min_count) = (pods, None);
                    },
                )
            }
            Step::Evict(index) => pick(index, running.keys().collect())
                .inspect(|name| running.get_mut(name).unwrap().tenure.leaving = true),
            Step::Stop(index) => {
                let leaving =
                    running.iter().filter(|(_, holding)| holding.tenure.leaving).map(|(name, _)| name);
                pick(index, leaving.collect()).inspect(|name| drop(running.remove(name)))
            }
        };
        changed.into_iter().for_each(|name| self.engine.apply(self.model.description(&name)));
    }

    /// Returns the preemptions. Each start ends at once, which may allow the next.
    fn decide(&mut self) -> Vec<Preemption> {
        let mut all = Vec::new();
        loop {
            let Outcome { reservations, preemptions, .. } = self.decide_once();
            all.extend(preemptions);
            if reservations.is_empty() || !self.engine.settings().one_at_a_time {
                return all;
            }
            assert_eq!(reservations.len(), 1);
        }
    }

    /// Stores each decision, having checked that it is allowed.
    fn decide_once(&mut self) -> Outcome {
        let (model, now) = (&mut self.model, Instant(self.clock));
        let outcome = self.engine.decide(now);
        for each in &outcome.reservations {
            let (name, charge) = (&each.workload, Charge::of(&each.queue, &each.pod_sets));
            assert!(model.fits(charge, &model.charges()), "{name} was admitted past a limit");
            let asked = &model.workloads[name].shape.pod_sets[0];
            assert!(
                (asked.min_count.unwrap_or(asked.count).into()..=asked.count.into()).contains(&charge.cpu)
            );
            let before =
                model.running.insert(name.clone(), holding(each.clone(), &model.workloads[name], now));
            assert_eq!(before, None, "{name} was admitted twice");
            model.preempted_by.remove(name);
            self.engine.apply(model.description(name));
        }
        for each @ Preemption { victim, preemptor, .. } in &outcome.preemptions {
            assert_allowed(model, each, now);
            model.preempted_by.insert(victim.clone(), preemptor.clone());
            let leaving = &mut model.running.get_mut(victim).unwrap().tenure.leaving;
            assert!(!std::mem::replace(leaving, true), "{victim} was evicted twice");
            self.engine.apply(model.description(victim));
        }
        outcome
    }

    /// Lets every victim stop, again and again, and returns how many evictions that took.
    fn settle(&mut self) -> usize {
        let mut evictions = 0;
        loop {
            let leaving = self.model.running.extract_if(.., |_, holding| holding.tenure.leaving);
            let stopped: Vec<_> = leaving.map(|(name, _)| name).collect();
            if stopped.is_empty() {
                return evictions;
            }
            stopped.iter().for_each(|name| self.engine.apply(self.model.description(name)));
            evictions += self.decide().len();
            assert!(evictions < 1000, "evictions do not stop");
        }
    }
}

fn node(id: usize) -> impl Strategy<Value = Node> {
    let limit = || option::weighted(0.25, 0..6_i128);
    let quota = (0..7_i128, limit(), limit()).prop_map(|(nominal, borrowing_limit, lending_limit)| Quota {
        nominal,
        borrowing_limit,
        lending_limit,
    });
    let policies = (select(&[Never, LowerPriority, LowerOrNewer]), select(&[Never, LowerPriority, Any, Any]));
    let preemption = (policies, option::weighted(0.3, 0..3), select(&[0, 0, 0, 5])).prop_map(
        |((within_queue, reclaim), while_borrowing, min_runtime_millis)| {
            let while_borrowing = while_borrowing.filter(|_| reclaim != Never);
            PreemptionPolicy { within_queue, reclaim, while_borrowing, min_runtime_millis }
        },
    );
    let fungibility =
        any::<[bool; 3]>().prop_map(|[looks_past_borrowing, looks_past_preempting, prefers]| {
            let prefers_preempting = prefers && looks_past_borrowing && looks_past_preempting;
            Fungibility { looks_past_borrowing, looks_past_preempting, prefers_preempting }
        });
    let parent =
        option::weighted(0.9, 0..COHORTS).prop_map(move |parent| parent.filter(|parent| *parent < id));
    let quotas = prop_oneof![3 => vec(quota.clone(), 1), 1 => vec(quota, 2)];
    (
        parent,
        quotas,
        weighted(0.1),
        preemption,
        fungibility,
        select(&[0.0, 0.5, 1.0, 1.0, 3.0]).prop_map(Weight),
    )
        .prop_map(|(parent, quotas, strict, preemption, fungibility, weight)| Node {
            parent,
            quotas,
            strict,
            preemption,
            fungibility,
            weight,
        })
}

fn job() -> impl Strategy<Value = Job> {
    (COHORTS..NODES, 1..7_u32, option::weighted(0.15, 1..4_u32), 0..4)
        .prop_map(|(queue, pods, least, priority)| Job { queue, pods, least, priority })
}

fn history() -> impl Strategy<Value = History> {
    let step = prop_oneof![
        2 => (0..NODES).prop_flat_map(|id| (Just(id), option::weighted(0.8, node(id)))).prop_map(|(id, node)| Step::Edit(id, node)),
        16 => job().prop_map(Step::Submit),
        3 => any::<Index>().prop_map(Step::End),
        1 => (any::<Index>(), 0..4).prop_map(|(index, priority)| Step::Reprioritise(index, priority)),
        2 => (any::<Index>(), 1..7_u32).prop_map(|(index, pods)| Step::Resize(index, pods)),
        1 => any::<Index>().prop_map(Step::Evict),
        5 => any::<Index>().prop_map(Step::Stop),
        1 => Just(Step::Restart),
    ];
    let settings =
        (any::<bool>(), weighted(0.2), weighted(0.3)).prop_map(|(fair, one_at_a_time, by_usage)| Settings {
            fair_sharing: fair_sharing().fair_sharing.filter(|_| fair),
            recent_usage: by_usage.then(|| Decay {
                half_life_millis: 20,
                interval_millis: 5,
                weights: Default::default(),
            }),
            one_at_a_time,
        });
    (settings, (0..NODES).map(node).collect::<Vec<_>>(), vec(vec(step, 1..4), 5..30))
        .prop_map(|(settings, nodes, batches)| History { settings, nodes, batches })
}

/// `test` returns how many times the case put the property to the proof, so that none holds vacuously.
/// `PROPTEST_CASES` runs more.
fn for_all<S: Strategy>(cases: S, test: impl Fn(S::Value) -> usize) {
    let config = Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let proofs = std::cell::Cell::new(0);
    let result = TestRunner::new(config).run(&cases, |case| {
        proofs.update(|count| count + test(case));
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
    assert!(proofs.get() >= 100, "only {} proofs", proofs.get());
}

#[test]
fn no_decision_passes_a_limit_or_a_policy_and_usage_is_the_sum_of_admissions() {
    let check = |Cluster { engine, model, .. }: &Cluster| {
        for queue in COHORTS..NODES {
            let (report, charges) = (engine.queue_report(&queue.to_string()), model.charges());
            assert_eq!(report.pending, model.waiting().filter(|(_, each, _)| *each == queue).count());
            assert_eq!(report.reserving, charges.iter().filter(|each| each.queue == queue).count());
            for (flavor, slot) in report.slots.iter().enumerate() {
                assert_eq!(slot.reserved, model.used(queue, flavor, &charges));
            }
        }
    };
    for_all(history(), |history| Cluster::play(history, check).model.running.len());
}

#[test]
fn a_workload_that_fits_waits_only_for_a_claim_a_hold_a_cursor_or_a_strict_head() {
    let proofs = std::cell::Cell::new(0);
    let check = |Cluster { engine, model, .. }: &Cluster| {
        let held = engine.holds().map(|each| Charge::of(&each.queue, &each.pod_sets));
        let charges: Vec<_> = model.charges().into_iter().chain(held).collect();
        for (name, queue, pods) in model.waiting() {
            let near = |other: usize| model.root(other) == model.root(queue);
            if engine.why(name).unwrap() == &Why::Held {
                let leaving = model.running.values().filter(|each| each.tenure.leaving);
                assert!(
                    leaving.map(|each| each.queue.parse().unwrap()).any(near),
                    "{name} is held for nobody"
                );
                continue;
            }
            // Only a strict head blocks others, or makes its claim again and again.
            let is_strict = |other| model.nodes.get(&other).is_some_and(|node| node.strict);
            if model.waiting().any(|(rival, other, _)| rival != name && near(other) && is_strict(other)) {
                continue;
            }
            // No cursor passes over the last flavor.
            let flavor = model.nodes.get(&queue).map_or(0, |node| node.quotas.len() - 1);
            let least = Charge { queue, flavor, cpu: pods.min_count.unwrap_or(pods.count).into() };
            assert!(!model.fits(least, &charges), "{name} fits, and nothing keeps it back");
            proofs.update(|count| count + 1);
        }
    };
    for_all(history(), |history| {
        Cluster::play(history, check);
        proofs.take()
    });
}

#[test]
fn evictions_stop_when_arrivals_do_and_no_hold_outlives_them() {
    for_all(history(), |history| {
        let mut cluster = Cluster::play(history, |_| ());
        let holds = cluster.engine.holds().count();
        cluster.settle();
        assert_eq!(cluster.engine.holds().count(), 0);
        holds
    });
}

#[test]
fn no_victim_could_be_given_back() {
    for_all((history(), vec(job(), 12)), |(history, arrivals)| {
        let Cluster { engine, mut model, .. } = Cluster::play(history, |_| ());
        model.running.retain(|_, holding| !holding.tenure.leaving);
        model.workloads.retain(|name, _| model.running.contains_key(name));
        let preempts = |arrival: &Job| {
            let mut cluster = Cluster {
                engine: loaded(engine.settings(), model.events()),
                model: model.clone(),
                clock: 999,
            };
            cluster.take(Step::Submit(*arrival));
            let preemptions = cluster.decide();
            cluster.engine.holds().for_each(|hold| {
                let charge = Charge::of(&hold.queue, &hold.pod_sets);
                assert_needed(&model, charge, &preemptions, engine.settings().fair_sharing.is_some());
            });
            assert_eq!(cluster.engine.holds().count(), usize::from(!preemptions.is_empty()));
            !preemptions.is_empty()
        };
        arrivals.into_iter().filter(preempts).count()
    });
}

fn assert_allowed(
    model: &Model,
    Preemption { victim, preemptor, queue, grounds }: &Preemption,
    now: Instant,
) {
    let (victim, Waiting { shape, since }) = (&model.running[victim], &model.workloads[preemptor]);
    let [ours, theirs]: [usize; 2] = [queue, &victim.queue].map(|name| name.parse().unwrap());
    assert_eq!((model.root(ours), queue), (model.root(theirs), &shape.local_queue.name));
    assert_eq!(*grounds == Grounds::SameQueue, ours == theirs);
    assert!(now.0 - victim.tenure.reserved_at.0 >= model.nodes[&theirs].preemption.min_runtime_millis);
    let policy = model.nodes[&ours].preemption;
    assert!(match if ours == theirs { policy.within_queue } else { policy.reclaim } {
        Never => false,
        LowerPriority => victim.tenure.priority < shape.priority,
        LowerOrNewer => (victim.tenure.priority, since) < (shape.priority, &victim.tenure.since),
        Any => true,
    });
}

/// Without fair sharing, the attempt may have been one that has to do without borrowing.
fn assert_needed(model: &Model, charge: Charge, preemptions: &[Preemption], fair: bool) {
    let victims: BTreeSet<_> = preemptions.iter().map(|each| &each.victim).collect();
    let passes = |spared: Option<&Name>, borrowing: bool| {
        let staying =
            model.running.iter().filter(|(name, _)| !victims.contains(name) || spared == Some(name));
        let charges: Vec<_> = staying.map(|(_, each)| Charge::of(&each.queue, &each.pod_sets)).collect();
        let own: Amount = model.quota(charge.queue, charge.flavor).nominal
            - model.used(charge.queue, charge.flavor, &charges);
        model.fits(charge, &charges) && (borrowing || charge.cpu <= own)
    };
    let minimal =
        |borrowing| passes(None, borrowing) && victims.iter().all(|each| !passes(Some(each), borrowing));
    assert!(minimal(true) || !fair && minimal(false), "too few or too many victims: {victims:?}");
}

#[test]
fn events_one_by_one_give_the_same_accounts_as_loading_the_final_state() {
    for_all(history(), |history| {
        let mut cluster = Cluster::play(history, |_| ());
        let waiting: Vec<_> = cluster.model.waiting().map(|(name, ..)| name.clone()).collect();
        for name in waiting {
            cluster.model.workloads.remove(&name);
            cluster.engine.apply(cluster.model.description(&name));
        }
        let accounts = |engine: &mut Engine| {
            engine.decide(Instant(cluster.clock));
            let of =
                |id: String| (engine.queue_report(&id), engine.queue_share(&id), engine.cohort_share(&id));
            (0..NODES).map(|id| of(id.to_string())).collect::<Vec<_>>()
        };
        let mut fresh = loaded(cluster.engine.settings(), cluster.model.events());
        assert_eq!(accounts(&mut cluster.engine), accounts(&mut fresh));
        cluster.model.running.len()
    });
}

#[test]
fn the_order_of_loading_changes_nothing() {
    for_all((history(), vec(job(), 8), vec(any::<u32>(), 128)), |(history, arrivals, keys)| {
        let mut cluster = Cluster::play(history, |_| ());
        arrivals.into_iter().for_each(|job| cluster.take(Step::Submit(job)));
        let mut shuffled: Vec<_> = keys.into_iter().cycle().zip(cluster.model.events()).collect();
        shuffled.sort_by_key(|(key, _)| *key);
        let decisions = |events: Vec<Event>| {
            let mut engine = loaded(cluster.engine.settings(), events);
            let Outcome { reservations, preemptions, .. } = engine.decide(Instant(cluster.clock));
            let reasons: Vec<_> =
                cluster.model.workloads.keys().map(|name| engine.why(name).cloned()).collect();
            (reservations, preemptions, engine.holds().cloned().collect::<Vec<_>>(), reasons)
        };
        let in_order = decisions(cluster.model.events());
        assert_eq!(decisions(shuffled.into_iter().map(|(_, event)| event).collect()), in_order);
        in_order.1.len()
    });
}
