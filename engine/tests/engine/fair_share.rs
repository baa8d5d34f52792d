//! Dominant shares between ClusterQueues.

use roadstead_engine::Preempts::{Any, Never};
use roadstead_engine::*;

use crate::world::*;

fn weighing(weight: f64) -> QueueSpec {
    QueueSpec { weight: Weight(weight), ..preempting(0, Never, Any) }
}

#[test]
fn spare_quota_is_split_by_weight_and_the_shares_are_reported() {
    let mut world = World::with(fair_sharing());
    world
        .cohort("root", None, 9)
        .cohort("all", Some("root"), 0)
        .declare("a", weighing(2.0))
        .declare("b", weighing(1.0));
    let outcome = world.submit_many("a", 9, shape("a", 1)).submit_many("b", 9, shape("b", 1)).decide();
    assert_eq!(["a", "b"].map(|queue| world.engine.queue_report(queue).reserving), [6, 3]);
    assert_eq!(["a", "b"].map(|queue| world.engine.queue_share(queue)), [Some(334); 2]);
    assert_eq!(["all", "root"].map(|cohort| world.engine.cohort_share(cohort)), [Some(1000), Some(0)]);
    assert_eq!(outcome.cohorts.len(), 2);
    assert_eq!(world.declare("b", weighing(0.0)).decide().preemptions.len(), 3);
    assert_eq!(world.engine.queue_share("b"), Some(i64::MAX));
}

#[test]
fn evictions_stop_whatever_the_weights() {
    for weight in [0.0, 1.0, 1e7] {
        let mut world = World::with(fair_sharing());
        world.cohort("all", None, 8).declare("a", weighing(weight)).declare("b", weighing(weight));
        world.submit_many("a", 8, shape("a", 1)).admitted();
        let preemptions = world.submit_many("b", 8, shape("b", 1)).decide().preemptions;
        assert_eq!(preemptions.iter().map(|each| each.grounds).collect::<Vec<_>>(), [Grounds::FairShare; 4]);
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
    assert_eq!(
        world.submit("b-on-x", shape("b", 4)).submit("a-on-y", shape("a", 20)).admitted(),
        "b-on-x a-on-y"
    );
    assert!(world.engine.queue_share("a") > world.engine.queue_share("b"));
    assert_eq!(world.submit("a-on-x", shape("a", 4)).admitted(), "a-on-x>b-on-x");
}
