//! What holds of every history.

use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::{Strategy, any};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use roadstead_engine::{Amount, Engine, Event, Instant, Name, Outcome, Preemption, Why};

use crate::cluster::{Cluster, loaded};
use crate::history::{Job, Step, history, job};
use crate::reference::*;

/// `test` returns how many times the case put the property to the proof, so that none holds vacuously.
/// `PROPTEST_CASES` runs more.
pub fn for_all<S: Strategy>(cases: S, test: impl Fn(S::Value) -> usize) {
    let proofs = std::cell::Cell::new(0);
    let result = TestRunner::new(config()).run(&cases, |case| {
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

pub fn config() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
