//! What the engine reports: the order of a queue, who lends, and diagnoses.

use std::cell::Cell;
use std::cmp::Reverse;

use roadstead_engine::Preempts::{Any, LowerPriority, Never};
use roadstead_engine::*;

use crate::harness::Harness;
use crate::history::history;
use crate::properties::for_all;
use crate::reference::*;
use crate::world::*;

/// Runs a property test. `check` returns how many times it exercised the property.
fn after_each_decision(check: impl Fn(&Harness) -> usize) {
    for_all(history(), |history| {
        let checks = Cell::new(0);
        Harness::play(history, |harness| checks.update(|count| count + check(harness)));
        checks.get()
    });
}

#[test]
fn a_queue_is_in_the_order_of_priority_and_age() {
    after_each_decision(|Harness { engine, model, .. }| {
        let long_queues = (COHORTS..VERTICES).filter(|queue| {
            let mut expected = Vec::from_iter(model.waiting().filter(|it| it.1 == *queue).map(|it| it.0));
            expected.sort_by_key(|name| {
                (Reverse(model.workloads[*name].shape.priority), model.workloads[*name].queued_at)
            });
            assert_eq!(Vec::from_iter(engine.pending_in(&queue.to_string())), expected);
            assert_eq!(
                Vec::from_iter(engine.pending_in_local_queue(&local_queue(&queue.to_string()))),
                expected
            );
            expected.len() > 2
        });
        long_queues.count()
    });
}

#[test]
fn no_more_is_lent_than_is_idle_or_than_others_borrow() {
    after_each_decision(|Harness { engine, model, .. }| {
        let slots: Vec<_> =
            (COHORTS..VERTICES).flat_map(|it| engine.queue_report(&it.to_string()).resources).collect();
        for ResourceReport { quota, lent, reserved, .. } in &slots {
            let idle = (quota.nominal - reserved).max(0);
            assert!((0..=idle.min(quota.lending_limit.unwrap_or(idle))).contains(lent));
        }
        // A queue may still use a flavor that it no longer lists.
        let over =
            |queue, flavor| model.used(queue, flavor, &model.charges()) - model.quota(queue, flavor).nominal;
        let queues = model.vertices.keys().filter(|id| **id >= COHORTS);
        let borrowed: Amount = queues.map(|queue| over(*queue, 0).max(0) + over(*queue, 1).max(0)).sum();
        assert!(slots.iter().map(|it| it.lent).sum::<Amount>() <= borrowed);
        slots.iter().filter(|slot| slot.lent > 0).count()
    });
}

#[test]
fn a_diagnosis_agrees_with_the_model_on_what_fits_now_and_what_ever_could() {
    after_each_decision(|Harness { engine, model, clock }| {
        let diagnosed = model.waiting().filter_map(|(name, queue, pods)| {
            let Diagnosis { flavors, never_fits: hopeless, .. } = engine.diagnose(name, Instant(*clock))?;
            let min_count =
                |flavor| Charge { queue, flavor, cpu: pods.min_count.unwrap_or(pods.count).into() };
            assert_eq!(
                hopeless,
                !(0..flavors.len()).any(|flavor| model.fits(min_count(flavor), &[])),
                "{name}"
            );
            for (flavor, trial) in
                flavors.iter().enumerate().filter(|_| engine.deferred_admissions().next().is_none())
            {
                assert_eq!(
                    trial.reasons.is_empty(),
                    model.fits(min_count(flavor), &model.charges()),
                    "{name}"
                );
            }
            Some(())
        });
        diagnosed.count()
    });
}

#[test]
fn a_cohorts_own_quota_is_borrowed_first_and_the_rest_in_proportion_to_what_is_idle() {
    let mut world = World::default();
    world.cohort("all", None, 2).cohort("lab", Some("all"), 0);
    world.declare("small", member("all", 4)).declare("large", member("lab", 9));
    world.declare("taker", member("all", 0));
    assert_eq!(world.submit("own", shape("large", 1)).submit("job", shape("taker", 8)).admitted(), "own job");
    let figures = |report: &Report| report.resources.iter().map(|it| (it.borrowed, it.lent)).next().unwrap();
    let queues = ["small", "large", "taker"].map(|name| figures(&world.engine.queue_report(name)));
    assert_eq!(queues, [(0, 2), (0, 4), (8, 0)]);

    let cohorts = world.engine.cohort_reports();
    assert_eq!(figures(&cohorts["lab"].totals), (0, 4));
    assert_eq!(cohorts["lab"].ancestors, ["all".into()]);
    let all = &cohorts["all"].totals;
    assert_eq!((all.reserving, all.resources[0].quota.nominal, all.resources[0].reserved), (2, 15, 9));
}

fn preemptibilities(world: &World, workload: &str) -> Vec<(String, Preemptibility)> {
    let occupants = world.engine.diagnose(workload, Instant(world.now)).unwrap().competitors;
    occupants.into_iter().map(|each| (each.workload.to_string(), each.preemptibility)).collect()
}

#[test]
fn a_diagnosis_says_what_protects_each_job_that_is_in_the_way() {
    let mut world = World::default();
    let mut patient = preempting(0, Never, Never);
    patient.preemption.min_runtime_millis = 1000;
    world.declare("ours", preempting(4, LowerPriority, Any)).declare("owner", member("all", 1));
    world.declare("patient", patient).submit("junior", ranked("ours", 1, 0));
    world.submit("peer", ranked("ours", 1, 5));
    world.submit("theirs", shape("owner", 1)).submit("young", shape("patient", 2)).decide();
    assert_eq!(world.submit("job", ranked("ours", 3, 5)).submit("meek", shape("patient", 1)).admitted(), "");
    let expected = [
        ("junior", Preemptibility::Preemptible),
        ("peer", Preemptibility::PriorityTooHigh),
        ("theirs", Preemptibility::WithinQuota),
        ("young", Preemptibility::MinRuntimeUntil(Instant(1000))),
    ];
    assert_eq!(preemptibilities(&world, "job"), expected.map(|(name, stance)| (name.into(), stance)));
    assert_eq!(preemptibilities(&world, "meek").last(), Some(&("young".into(), Preemptibility::SameQueue)));
    let must_borrow = |name| world.engine.diagnose(name, Instant(0)).unwrap().must_borrow;
    assert_eq!(["job", "meek"].map(must_borrow), [false, true]);
}

#[test]
fn quota_that_is_set_aside_for_a_preemptor_is_not_called_free() {
    let mut world = World::default();
    world.declare("owner", preempting(8, Never, Any)).declare("borrower", member("all", 0));
    world.submit_many("v", 2, shape("borrower", 4)).decide();
    assert_eq!(world.submit("big", shape("owner", 8)).admitted(), "big>v0 big>v1");
    assert_eq!(world.stop("v0").admitted(), "");
    let Diagnosis { flavors, set_aside_for: held_for, .. } = world.engine.diagnose("v0", Instant(0)).unwrap();
    assert_eq!(
        flavors[0].reasons,
        [NoFitReason::Insufficient { resource: "cpu".into(), needed: 4, free: 0 }]
    );
    assert_eq!(held_for, ["big".into()]);
}

#[test]
fn the_limit_that_is_named_is_the_tightest_on_the_way_to_the_root() {
    let limited = |borrowing_limit| groups(&[("any", Quota { borrowing_limit, ..owning(1) })]);
    let mut world = World::default();
    let lab = CohortSpec { parent: Some("all".into()), groups: limited(Some(2)), ..CohortSpec::default() };
    world.cohort("all", None, 9).apply(Event::Cohort("lab".into(), Some(lab)));
    world.declare("alone", queue(1)).declare("free", member("all", 1)).declare("inner", member("lab", 1));
    world.declare("capped", QueueSpec { groups: limited(Some(1)), ..member("all", 0) }).decide();
    let limit = |world: &World, queue, no_fit| world.engine.limit(queue, "any", no_fit).unwrap();
    let short = NoFitReason::Insufficient { resource: "cpu".into(), needed: 1, free: 0 };
    let expected = [
        Limit::Nominal,
        Limit::Tree("all".into()),
        Limit::Borrowing(Some("lab".into())),
        Limit::Borrowing(None),
    ];
    assert_eq!(["alone", "free", "inner", "capped"].map(|queue| limit(&world, queue, &short)), expected);

    assert_eq!(world.submit("most", shape("free", 12)).admitted(), "most");
    let too_large = NoFitReason::TooLarge { resource: "cpu".into(), needed: 3, max: 2 };
    assert_eq!(
        [&short, &too_large].map(|it| limit(&world, "capped", it)),
        [expected[1].clone(), expected[3].clone()]
    );
}

#[test]
fn a_shortfall_says_how_much_of_it_only_its_own_queue_can_free() {
    let capped = groups(&[("any", Quota { borrowing_limit: Some(1), ..owning(4) })]);
    let mut world = World::default();
    world.declare("own", QueueSpec { groups: capped, ..member("all", 0) }).declare("peer", member("all", 4));
    world.submit("ours", shape("own", 3)).submit("theirs", shape("peer", 5)).decide();
    world.submit("waits", shape("own", 3)).decide();
    let trial = world.engine.diagnose("waits", Instant(world.now)).unwrap().flavors.remove(0);
    assert_eq!(trial.reasons, [NoFitReason::Insufficient { resource: "cpu".into(), needed: 3, free: 0 }]);
    assert_eq!(trial.own_shortfall, [("cpu".into(), 1)]);
}

#[test]
fn the_shortfall_of_several_pod_sets_is_reported_once_as_their_sum() {
    let mut world = World::default();
    let pod_sets = [1, 9, 2].into_iter().flat_map(|cpu| shape("q", cpu).pod_sets).collect();
    world.declare("q", queue(8)).submit("ray", Shape { pod_sets, ..shape("q", 0) }).decide();
    let diagnosis = world.engine.diagnose("ray", Instant(world.now)).unwrap();
    let lacks: Vec<_> = diagnosis.last_unmet_choices().flatten().flat_map(|it| it.reasons.clone()).collect();
    assert_eq!(lacks, [NoFitReason::TooLarge { resource: "cpu".into(), needed: 12, max: 8 }]);
}
