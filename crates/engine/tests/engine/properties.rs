//! Properties of every random history of queues and workloads.

use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::{Strategy, any};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use roadstead_engine::{Amount, Engine, Event, Instant, Name, Outcome, PendingReason, Preemption};

use crate::harness::{Harness, loaded};
use crate::history::{Job, Step, history, job};
use crate::reference::*;

/// Runs a property test. `test` returns how many times a case exercised the property, so that no property passes
/// vacuously. `PROPTEST_CASES` runs more cases.
pub fn for_all<S: Strategy>(cases: S, test: impl Fn(S::Value) -> usize) {
    let checks = std::cell::Cell::new(0);
    let result = TestRunner::new(config()).run(&cases, |case| {
        checks.update(|count| count + test(case));
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
    assert!(checks.get() >= 100, "only {} proofs", checks.get());
}

#[test]
fn no_decision_passes_a_limit_or_a_policy_and_usage_is_the_sum_of_admissions() {
    let check = |Harness { engine, model, .. }: &Harness| {
        for queue in COHORTS..VERTICES {
            let (report, charges) = (engine.queue_report(&queue.to_string()), model.charges());
            assert_eq!(report.pending, model.waiting().filter(|(_, each, _)| *each == queue).count());
            assert_eq!(report.reserving, charges.iter().filter(|each| each.queue == queue).count());
            for (flavor, slot) in report.resources.iter().enumerate() {
                assert_eq!(slot.reserved, model.used(queue, flavor, &charges));
            }
        }
    };
    for_all(history(), |history| Harness::play(history, check).model.running.len());
}

#[test]
fn a_workload_that_fits_waits_only_for_a_set_aside_a_cursor_or_a_strict_fifo_head() {
    let checks = std::cell::Cell::new(0);
    let check = |Harness { engine, model, .. }: &Harness| {
        let deferred = engine.deferred_admissions().map(|each| Charge::of(&each.queue, &each.pod_sets));
        let charges: Vec<_> = model.charges().into_iter().chain(deferred).collect();
        for (name, queue, pods) in model.waiting() {
            let near = |other: usize| model.root(other) == model.root(queue);
            if engine.pending_reason(name).unwrap() == &PendingReason::Deferred {
                let evicted = model.running.values().filter(|each| each.state.evicted);
                assert!(evicted.map(|each| each.queue.parse().unwrap()).any(near), "{name} waits for nobody");
                continue;
            }
            // Only a StrictFIFO head blocks others, or sets its entitlement aside in every cycle.
            let is_strict = |other| model.vertices.get(&other).is_some_and(|vertex| vertex.strict);
            if model.waiting().any(|(rival, other, _)| rival != name && near(other) && is_strict(other)) {
                continue;
            }
            // No cursor passes over the last flavor.
            let flavor = model.vertices.get(&queue).map_or(0, |vertex| vertex.quotas.len() - 1);
            let min_count = Charge { queue, flavor, cpu: pods.min_count.unwrap_or(pods.count).into() };
            assert!(!model.fits(min_count, &charges), "{name} fits, and nothing keeps it back");
            checks.update(|count| count + 1);
        }
    };
    for_all(history(), |history| {
        Harness::play(history, check);
        checks.take()
    });
}

#[test]
fn evictions_stop_when_arrivals_do_and_no_deferred_admission_outlives_them() {
    for_all(history(), |history| {
        let mut harness = Harness::play(history, |_| ());
        let deferred = harness.engine.deferred_admissions().count();
        harness.settle();
        assert_eq!(harness.engine.deferred_admissions().count(), 0);
        deferred
    });
}

#[test]
fn no_victim_could_be_reprieved() {
    for_all((history(), vec(job(), 12)), |(history, arrivals)| {
        let Harness { engine, mut model, .. } = Harness::play(history, |_| ());
        model.running.retain(|_, reserved| !reserved.state.evicted);
        model.workloads.retain(|name, _| model.running.contains_key(name));
        let preempts = |arrival: &Job| {
            let mut harness = Harness {
                engine: loaded(engine.settings(), model.events()),
                model: model.clone(),
                clock: 999,
            };
            harness.take(Step::Submit(*arrival));
            let preemptions = harness.decide();
            harness.engine.deferred_admissions().for_each(|deferred| {
                let charge = Charge::of(&deferred.queue, &deferred.pod_sets);
                assert_needed(&model, charge, &preemptions, engine.settings().fair_sharing.is_some());
            });
            assert_eq!(harness.engine.deferred_admissions().count(), usize::from(!preemptions.is_empty()));
            !preemptions.is_empty()
        };
        arrivals.into_iter().filter(preempts).count()
    });
}

/// Checks that the victims are minimal. Without fair sharing, the attempt may have been one that forbids borrowing.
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
        let mut harness = Harness::play(history, |_| ());
        let waiting: Vec<_> = harness.model.waiting().map(|(name, ..)| name.clone()).collect();
        for name in waiting {
            harness.model.workloads.remove(&name);
            harness.engine.apply(harness.model.description(&name));
        }
        let accounts = |engine: &mut Engine| {
            engine.decide(Instant(harness.clock));
            let of =
                |id: String| (engine.queue_report(&id), engine.queue_share(&id), engine.cohort_share(&id));
            (0..VERTICES).map(|id| of(id.to_string())).collect::<Vec<_>>()
        };
        let mut fresh = loaded(harness.engine.settings(), harness.model.events());
        assert_eq!(accounts(&mut harness.engine), accounts(&mut fresh));
        harness.model.running.len()
    });
}

#[test]
fn the_order_of_loading_changes_nothing() {
    for_all((history(), vec(job(), 8), vec(any::<u32>(), 128)), |(history, arrivals, keys)| {
        let mut harness = Harness::play(history, |_| ());
        arrivals.into_iter().for_each(|job| harness.take(Step::Submit(job)));
        let mut shuffled: Vec<_> = keys.into_iter().cycle().zip(harness.model.events()).collect();
        shuffled.sort_by_key(|(key, _)| *key);
        let decisions = |events: Vec<Event>| {
            let mut engine = loaded(harness.engine.settings(), events);
            let Outcome { reservations, preemptions, .. } = engine.decide(Instant(harness.clock));
            let reasons: Vec<_> =
                harness.model.workloads.keys().map(|name| engine.pending_reason(name).cloned()).collect();
            (reservations, preemptions, engine.deferred_admissions().cloned().collect::<Vec<_>>(), reasons)
        };
        let in_order = decisions(harness.model.events());
        assert_eq!(decisions(shuffled.into_iter().map(|(_, event)| event).collect()), in_order);
        in_order.1.len()
    });
}

pub fn config() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
