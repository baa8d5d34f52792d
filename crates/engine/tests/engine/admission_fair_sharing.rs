//! Admission fair sharing: LocalQueues are ordered by their recent usage.

use roadstead_engine::*;

use crate::world::*;

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;

/// LocalQueues `x` and `y` share one ClusterQueue.
fn shared(spec: QueueSpec) -> World {
    let decay = AdmissionFairSharing {
        half_life_millis: 168 * HOUR,
        interval_millis: 5 * MINUTE,
        weights: Default::default(),
    };
    let mut world = World::with(Settings { admission_fair_sharing: Some(decay), ..Settings::default() });
    world.declare("q", QueueSpec { admission_fair_sharing: true, ..spec });
    for name in ["x", "y"] {
        world.apply(Event::LocalQueue(local_queue(name), Some(pointing_to("q"))));
    }
    world
}

fn pass(world: &mut World, millis: i64) {
    let end = world.now + millis;
    while let Some(Instant(next)) = world.decide().wake_at.filter(|next| next.0 <= end) {
        world.now = next;
    }
    world.now = end;
}

fn consumed(world: &World, name: &str) -> f64 {
    world.engine.recent_usage(&local_queue(name)).unwrap().consumed.get("cpu").copied().unwrap_or(0.0)
}

#[test]
fn a_day_of_use_counts_against_a_week_long_half_life_and_survives_a_restart() {
    let mut world = shared(queue(1));
    world.submit("day", shape("x", 1)).admitted();
    pass(world.report("day", |_| ()), 24 * HOUR);
    world.finish("day").decide();
    assert!((0.094..0.095).contains(&consumed(&world, "x")), "{}", consumed(&world, "x"));

    let mut restarted = shared(queue(1));
    restarted.now = world.now;
    let sample = world.engine.recent_usage(&local_queue("x")).unwrap().clone();
    restarted.apply(Event::RecentUsage(local_queue("x"), sample));
    for world in [&mut world, &mut restarted] {
        assert_eq!(world.submit("x", ranked("x", 1, 9)).submit("y", shape("y", 1)).admitted(), "y");
        pass(world, 168 * HOUR);
        assert!((0.047..0.0475).contains(&consumed(world, "x")), "{}", consumed(world, "x"));
    }
}

#[test]
fn a_burst_is_interleaved_by_weight_before_any_sample_is_taken() {
    let mut world = shared(queue(6));
    let weighted = LocalQueueSpec { weight: Weight(2.0), ..pointing_to("q") };
    world.apply(Event::LocalQueue(local_queue("y"), Some(weighted)));
    world.submit_many("x", 6, shape("x", 1)).submit_many("y", 6, shape("y", 1));
    assert_eq!(world.admitted(), "x0 y0 y1 x1 y2 y3");
}

#[test]
fn the_heaviest_user_is_preempted_first() {
    let mut world = shared(preempting(3, Preempts::LowerPriority, Preempts::Never));
    world.submit("heavy", ranked("x", 2, 1)).submit("light", shape("y", 1)).admitted();
    assert_eq!(world.submit("urgent", ranked("y", 1, 9)).admitted(), "urgent>heavy");
}

#[test]
fn a_queue_that_turns_off_admission_fair_sharing_goes_by_priority_again() {
    let mut world = shared(queue(1));
    world.submit("first", shape("x", 1)).admitted();
    world.report("first", |_| ()).submit("x", ranked("x", 1, 9)).submit("y", shape("y", 1)).admitted();
    assert_eq!(world.declare("q", queue(1)).finish("first").admitted(), "x");
    assert_eq!(world.engine.recent_usage(&local_queue("x")), None);
}
