//! Fair sharing between ClusterQueues, by dominant resource share.

use roadstead_engine::Preempts::{Any, LowerPriority, Never};
use roadstead_engine::{DominantResourceShare, *};

use crate::world::*;

fn weighing(weight: f64) -> QueueSpec {
    QueueSpec { weight: Weight(weight), ..preempting(0, Never, Any) }
}

#[test]
fn spare_quota_is_split_by_weight_and_the_shares_are_reported() {
    let mut world = World::with(fair_sharing());
    world.cohort("root", None, 9).cohort("all", Some("root"), 0).declare("a", weighing(2.0));
    world.declare("b", weighing(1.0));
    let outcome = world.submit_many("a", 9, shape("a", 1)).submit_many("b", 9, shape("b", 1)).decide();
    assert_eq!(["a", "b"].map(|queue| world.engine.queue_report(queue).reserving), [6, 3]);
    assert_eq!(
        ["a", "b"].map(|queue| world.engine.queue_share(queue).map(DominantResourceShare::rounded)),
        [Some(334); 2]
    );
    assert_eq!(
        ["all", "root"].map(|cohort| world.engine.cohort_share(cohort).map(DominantResourceShare::rounded)),
        [Some(1000), Some(0)]
    );
    assert_eq!(outcome.cohorts.len(), 2);
    assert_eq!(world.declare("b", weighing(0.0)).decide().preemptions.len(), 3);
    assert_eq!(world.engine.queue_share("b").map(|it| (it.rounded(), it.exact())), Some((i64::MAX, None)));
}

#[test]
fn evictions_stop_whatever_the_weights() {
    for weight in [0.0, 1.0, 1e7] {
        let mut world = World::with(fair_sharing());
        world.cohort("all", None, 8).declare("a", weighing(weight)).declare("b", weighing(weight));
        world.submit_many("a", 8, shape("a", 1)).admitted();
        let preemptions = world.submit_many("b", 8, shape("b", 1)).decide().preemptions;
        let reasons: Vec<_> = preemptions.iter().map(|each| each.reason).collect();
        assert_eq!(reasons, [PreemptionReason::FairShare; 4]);
        preemptions.iter().for_each(|each| _ = world.stop(&each.victim));
        assert_eq!(world.admitted(), "b0 b1 b2 b3", "with weight {weight}");
        assert_eq!(world.submit("stir", shape("a", 1)).admitted(), "");
    }
}

#[test]
fn borrowing_one_flavor_does_not_cancel_a_guarantee_in_another() {
    let with = |x, y| QueueSpec { groups: groups(&[("x", owning(x)), ("y", owning(y))]), ..weighing(1.0) };
    let mut world = World::with(fair_sharing());
    world.declare("a", with(4, 0)).declare("b", with(0, 0)).declare("lender", with(0, 20));
    world.submit("b-on-x", shape("b", 4)).submit("a-on-y", shape("a", 20));
    assert_eq!(world.admitted(), "b-on-x a-on-y");
    assert!(world.engine.queue_share("a") > world.engine.queue_share("b"));
    assert_eq!(world.submit("a-on-x", shape("a", 4)).admitted(), "a-on-x>b-on-x");
}

/// The cohort `lab` owns 4 of flavor x. Its queue `inside` has borrowed all 40 of flavor y, and so the cohort
/// has a far larger share than the queue `outside`.
fn lab_that_borrows_another_flavor() -> World {
    let flavors = |x, y| groups(&[("x", owning(x)), ("y", owning(y))]);
    let queue_in = |cohort: &str| QueueSpec {
        cohort: Some(cohort.into()),
        groups: flavors(0, 0),
        ..preempting(0, LowerPriority, Any)
    };
    let cohort = |parent: Option<&str>, groups| {
        Some(CohortSpec { parent: parent.map(Name::from), groups, weight: Weight::default() })
    };
    let mut world = World::with(fair_sharing());
    world.apply(Event::Cohort("root".into(), cohort(None, flavors(0, 40))));
    world.apply(Event::Cohort("lab".into(), cohort(Some("root"), flavors(4, 0))));
    world.declare("inside", queue_in("lab"));
    world.declare("outside", QueueSpec { groups: groups(&[("x", owning(0))]), ..queue_in("root") });
    assert_eq!(world.submit("on-y", ranked("inside", 40, 9)).admitted(), "on-y");
    world
}

#[test]
fn a_cohort_reclaims_its_own_flavor_while_it_borrows_another_and_keeps_it() {
    let mut world = lab_that_borrows_another_flavor();
    assert_eq!(world.submit("borrower", shape("outside", 4)).admitted(), "borrower");
    let Outcome { preemptions, .. } = world.submit("owner", shape("inside", 4)).decide();
    let described: Vec<_> = preemptions.iter().map(|it| (&*it.victim, it.reason)).collect();
    assert_eq!(described, [("borrower", PreemptionReason::Reclaim)]);
    assert_eq!(world.stop("borrower").admitted(), "owner");
    assert_eq!(world.submit("another", shape("outside", 1)).admitted(), "");
}

#[test]
fn a_cohort_reclaims_the_rest_of_its_flavor_after_a_victim_of_its_own() {
    let mut world = lab_that_borrows_another_flavor();
    world.submit("low", shape("inside", 2)).submit("borrower", shape("outside", 2)).decide();
    assert_eq!(world.submit("peer", shape("inside", 4)).admitted(), "", "the cohort would have to borrow");
    assert_eq!(world.submit("high", ranked("inside", 4, 1)).admitted(), "high>low high>borrower");
}
