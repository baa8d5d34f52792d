//! Deferred admissions: what becomes of the quota that victims free, while other victims are still stopping.

use std::time::Duration;

use roadstead_engine::Preempts::{Any, LowerPriority, Never};
use roadstead_engine::*;

use crate::backfill::backfilling;
use crate::world::*;

fn declare(world: &mut World) -> &mut World {
    world.declare("owner", preempting(8, LowerPriority, Any));
    world.declare("borrower", member("all", 0)).declare("third", member("all", 0))
}

/// `big` has preempted `v0` and `v1`, and `v0` has stopped. `idle` would like to borrow what that freed.
fn half_freed(settings: Settings) -> World {
    let mut world = World::with(settings);
    assert_eq!(declare(&mut world).submit_many("v", 2, shape("borrower", 4)).admitted(), "v0 v1");
    world.submit("idle", shape("third", 4)).submit("big", shape("owner", 8));
    assert_eq!(world.admitted(), "big>v0 big>v1");
    assert_eq!(world.stop("v0").admitted(), "");
    assert_eq!(world.reason("big"), Some(&PendingReason::Deferred));
    world
}

#[test]
fn freed_quota_waits_for_the_preemptor_however_slowly_its_victims_stop() {
    for settings in [Settings::default(), fair_sharing()] {
        let mut world = half_freed(settings);
        world.now = 60_000;
        assert_eq!(world.submit("late", shape("third", 1)).admitted(), "");
        assert_eq!(world.stop("v1").admitted(), "big");
    }
}

#[test]
fn a_deferred_admission_ends_when_its_workload_goes_or_can_no_longer_fit() {
    let stopped = LocalQueueSpec { stopped: true, ..pointing_to("owner") };
    let edit = |spec| Event::Queue("owner".into(), Some(spec));
    for (event, admitted) in [
        (Event::Workload("big".into(), None), "v0"),
        (Event::LocalQueue(local_queue("owner"), Some(stopped)), "v0"),
        (edit(QueueSpec { namespace_selector: None, ..member("all", 8) }), "v0"),
        (edit(QueueSpec { disabled: Some(DisabledReason::Stopped), ..member("all", 8) }), "v0"),
        (edit(member("all", 7)), ""),
        (Event::Queue("owner".into(), None), ""),
    ] {
        let mut world = half_freed(Settings::default());
        assert_eq!(world.apply(event.clone()).admitted(), admitted, "{event:?}");
        assert_eq!(world.engine.deferred_admissions().count(), 0, "{event:?}");
        assert_ne!(world.reason("big"), Some(&PendingReason::Deferred));
    }
}

#[test]
fn a_deferred_admission_can_be_preempted_in_its_turn() {
    let mut world = half_freed(Settings::default());
    assert_eq!(world.submit("equal", shape("owner", 8)).admitted(), "");
    assert_eq!(world.submit("urgent", ranked("owner", 8, 1)).admitted(), "", "nobody more is evicted");
    assert_eq!(world.stop("v1").admitted(), "urgent");
}

#[test]
fn a_restarted_engine_restores_a_deferred_admission_from_its_victims() {
    let before = half_freed(Settings::default());
    let mut world = World::default();
    declare(&mut world).submit_many("v", 2, shape("borrower", 4)).submit("big", shape("owner", 8));
    world.given = before.given;
    world.report("v1", |state| state.evicted = true);
    // Without the deferred admission, `big` would have to preempt again to get its quota, and it may not.
    world.declare("owner", preempting(8, Never, Never));
    assert_eq!(world.apply(Event::Preempted { victim: "v1".into(), preemptor: "big".into() }).admitted(), "");
    assert_eq!(world.stop("v1").admitted(), "big");
}

#[test]
fn each_preemptor_starts_when_its_own_victims_have_stopped() {
    let mut world = World::default();
    declare(&mut world).submit_many("v", 2, shape("borrower", 4)).admitted();
    assert_eq!(world.submit_many("p", 2, shape("owner", 4)).admitted(), "p0>v0 p1>v1");
    assert_eq!(world.stop("v1").admitted(), "p1");
    assert_eq!(world.stop("v0").admitted(), "p0");
}

#[test]
fn quota_that_a_large_victim_leaves_over_is_given_out_with_no_further_eviction() {
    let mut world = World::default();
    declare(&mut world).submit("large", shape("borrower", 8)).admitted();
    assert_eq!(world.submit_many("p", 2, shape("owner", 4)).admitted(), "p0>large");
    assert_eq!(world.stop("large").admitted(), "p0 p1");
}

#[test]
fn nothing_passes_a_deferred_head_in_a_strict_queue() {
    for (strict, passed) in [(false, "small"), (true, "")] {
        let mut world = World::default();
        world.declare("q", QueueSpec { strict_fifo: strict, ..preempting(5, LowerPriority, Never) });
        world.submit("low", shape("q", 4)).admitted();
        assert_eq!(world.submit("high", ranked("q", 4, 1)).admitted(), "high>low");
        assert_eq!(world.submit("small", shape("q", 1)).admitted(), passed);
        assert_eq!(world.stop("low").admitted(), if strict { "high small" } else { "high" });
    }
}

#[test]
fn a_deferred_workload_does_not_block_a_higher_priority_in_a_strict_queue() {
    let mut world = World::default();
    world.declare("q", QueueSpec { strict_fifo: true, ..preempting(6, LowerPriority, Never) });
    world.submit("low", shape("q", 4)).admitted();
    assert_eq!(world.submit("mid", ranked("q", 4, 1)).admitted(), "mid>low");
    assert_eq!(world.submit("top", ranked("q", 2, 2)).admitted(), "top");
}

#[test]
fn nobody_waits_for_a_slow_victim_beside_a_flavor_that_is_free() {
    let with = |first, second, spec| QueueSpec {
        groups: groups(&[("any", owning(first)), ("other", owning(second))]),
        ..spec
    };
    let mut world = World::default();
    world.declare("owner", with(8, 0, preempting(0, Never, Any))).declare("borrower", member("all", 0));
    world.declare("neighbour", with(0, 4, member("all", 0))).submit("slow", shape("borrower", 8)).admitted();
    world.submit("blocker", shape("neighbour", 4)).admitted();
    world.submit("back", shape("owner", 4)).submit("next", shape("neighbour", 4));
    assert_eq!(world.admitted(), "back>slow");
    assert_eq!(world.reason("next"), Some(&PendingReason::Deferred));

    assert_eq!(world.finish("blocker").admitted(), "back");
    assert_eq!(world.given["back"].pod_sets[0].resources[0].flavor, "other".into());
    assert_eq!(world.finish("back").admitted(), "next");
}

#[test]
fn a_restored_admission_does_not_shrink_a_workload_that_had_more_victims_to_tell() {
    let mut world = World::default();
    declare(&mut world).submit_many("v", 2, shape("borrower", 4)).admitted();
    let mut elastic = shape("owner", 1);
    (elastic.pod_sets[0].count, elastic.pod_sets[0].min_count) = (8, Some(2));
    world.report("v0", |state| state.evicted = true).submit("big", elastic);
    world.apply(Event::Preempted { victim: "v0".into(), preemptor: "big".into() });
    assert_eq!(world.admitted(), "big>v1");
}

#[test]
fn quota_that_a_deferred_workload_no_longer_asks_for_goes_to_others() {
    let mut world = half_freed(Settings::default());
    assert_eq!(world.engine.awaited("big").map(|name| &**name).collect::<Vec<_>>(), ["v1"]);
    assert_eq!(world.submit("tiny", shape("third", 1)).admitted(), "");
    assert_eq!(world.finish("v0").finish("idle").admitted(), "");
    assert_eq!(world.submit("big", shape("owner", 2)).admitted(), "big tiny");
}

#[test]
fn the_order_in_which_victims_are_loaded_plays_no_part_in_a_restored_admission() {
    for order in [["v0", "v1"], ["v1", "v0"]] {
        let mut world = World::default();
        declare(&mut world).submit_many("v", 2, shape("borrower", 4)).admitted();
        for victim in order {
            world.report(victim, |state| state.evicted = true);
            world.apply(Event::Preempted { victim: victim.into(), preemptor: "big".into() });
        }
        world.submit("big", shape("owner", 8)).decide();
        assert_eq!(world.engine.awaited("big").map(|name| &**name).collect::<Vec<_>>(), ["v0", "v1"]);
    }
}

#[test]
fn a_running_workload_may_grow_into_what_is_free_and_not_set_aside() {
    let mut world = World::default();
    world.declare("owner", preempting(8, LowerPriority, Any));
    world.declare("borrower", member("all", 0)).declare("third", member("all", 3));
    assert_eq!(world.submit("grows", shape("third", 1)).admitted(), "grows");
    assert_eq!(world.submit_many("v", 2, shape("borrower", 4)).admitted(), "v0 v1");
    let most = |world: &mut World| {
        let mut larger = world.given["grows"].clone();
        (1..12).rfind(|amount| {
            larger.pod_sets[0].resources[0].amount = *amount;
            world.engine.could_resize("grows", larger.clone())
        })
    };
    assert_eq!(most(&mut world), Some(3));
    assert_eq!(world.submit("big", shape("owner", 7)).admitted(), "big>v0 big>v1");
    assert_eq!(most(&mut world), Some(3), "what the victims still use is not free");
    assert_eq!(world.stop("v0").admitted(), "");
    assert_eq!(most(&mut world), Some(4), "7 of the 11 are set aside");
}

#[test]
fn a_deferred_admission_that_outlasts_a_backfill_reservation_does_not_block_admission() {
    let mut world = World::with(Settings { block_admission: true, ..Settings::default() });
    world.declare("q", preempting(4, LowerPriority, Never)).declare("other", backfilling(queue(1)));
    assert_eq!(world.submit("low", shape("q", 4)).admitted(), "low");
    world
        .report("low", |_| ())
        .submit_for("runs", shape("other", 1), 1000)
        .submit("waits", shape("other", 1));
    assert_eq!(world.at(200).admitted(), "runs");
    world.report("runs", |_| ()).submit("urgent", ranked("q", 2, 1));
    world.submit_for("long", shape("q", 1), 5000).submit("last", shape("q", 1));
    // A pass that never ends must fail the test.
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || sender.send((world.admitted(), world.engine.deferred_admissions().count())));
    assert_eq!(receiver.recv_timeout(Duration::from_secs(30)), Ok(("urgent>low".into(), 3)));
}
