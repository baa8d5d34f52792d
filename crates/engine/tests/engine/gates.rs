//! Preemption gates, for each way of preempting.

use roadstead_engine::Preempts::{Any, LowerPriority, Never};
use roadstead_engine::*;

use crate::fleet_helpers::*;
use crate::opportunistic::full_of_opportunistic;
use crate::tas::*;
use crate::world::*;

fn gated(shape: Shape) -> Shape {
    Shape { preemption_gated: true, ..shape }
}

impl World {
    fn set_gated(&mut self, name: &str, is_gated: bool) -> &mut Self {
        self.submitted.get_mut(name).unwrap().shape.preemption_gated = is_gated;
        self.stop(name)
    }

    /// Submits `job` with a closed gate, checks that it is blocked, and returns what opening the gate does.
    #[track_caller]
    fn block_then_open(&mut self, shape: Shape) -> String {
        assert_eq!(self.submit("job", gated(shape)).admitted(), "");
        assert_eq!(self.reason("job"), Some(&PendingReason::PreemptionGated));
        self.set_gated("job", false).admitted()
    }
}

fn with_low_job(quota: Amount) -> World {
    let mut world = World::default();
    world.declare("q", preempting(quota, LowerPriority, Never)).submit("low", shape("q", 2)).decide();
    world
}

#[test]
fn a_gated_job_is_blocked_only_if_it_has_victims_and_keeps_nobody_out() {
    let mut world = with_low_job(4);
    world.submit("high", gated(ranked("q", 4, 5))).submit("peer", gated(shape("q", 4)));
    assert_eq!(world.admitted(), "");
    assert_eq!(world.reason("high"), Some(&PendingReason::PreemptionGated));
    assert!(matches!(world.reason("peer"), Some(PendingReason::NoFlavor { .. })));
    assert_eq!(world.submit("small", gated(shape("q", 2))).admitted(), "small");
    assert_eq!(world.finish("low").finish("small").admitted(), "high");
}

#[test]
fn a_gate_applies_within_a_queue_and_within_a_cohort() {
    assert_eq!(with_low_job(2).block_then_open(ranked("q", 2, 5)), "job>low");
    for settings in [Settings::default(), fair_sharing()] {
        let mut world = World::with(settings);
        world.declare("a", QueueSpec { strict_fifo: true, ..preempting(2, Never, Any) });
        world.declare("b", member("all", 0));
        world.submit("borrower", shape("b", 2)).decide();
        assert_eq!(world.block_then_open(shape("a", 2)), "job>borrower");
    }
}

#[test]
fn a_gate_applies_to_nodes_and_to_capacity_on_a_worker() {
    let mut world = site(preempting(99, LowerPriority, Never), [("a1-1", 4)]);
    world.submit("low", shape("q", 4)).decide();
    assert_eq!(world.block_then_open(ranked("q", 4, 5)), "job>low");

    let mut world = fleet(&[("east", visible(4))]);
    world.declare("q", to_fleet(preempting(99, LowerPriority, Never))).submit("low", job(4)).decide();
    assert_eq!(world.block_then_open(shape_in("q", 4, 5)), "job>low");
}

#[test]
fn a_gated_job_displaces_no_opportunistic_job_and_starts_when_one_ends() {
    assert_eq!(full_of_opportunistic(Settings::default()).block_then_open(shape("a", 2)), "job>g3");
    let mut world = full_of_opportunistic(Settings::default());
    assert_eq!(world.submit_many("job", 2, gated(shape("a", 2))).submit("g4", shape("z", 2)).admitted(), "");
    assert_eq!(world.finish("g0").admitted(), "job0");
    assert_eq!(world.reason("job1"), Some(&PendingReason::PreemptionGated));
}

#[test]
fn a_gated_job_takes_the_node_that_has_no_opportunistic_job() {
    let mut world = site(member("all", 8), [("a1-1", 4), ("a1-2", 4)]);
    world.apply(Event::Queue("other".into(), Some(QueueSpec { opportunistic: true, ..member("all", 0) })));
    world.submit("idle", shape("other", 4)).decide();
    assert_eq!(world.submit("job", gated(shape("q", 4))).admitted(), "job");
    assert_eq!(world.hosts("job"), "a1-2");
}

#[test]
fn a_gate_that_closes_again_ends_the_deferred_admission() {
    let mut world = with_low_job(2);
    assert_eq!(world.submit("job", ranked("q", 2, 5)).admitted(), "job>low");
    assert_eq!(world.set_gated("job", true).admitted(), "");
    assert_eq!(world.engine.deferred_admission("job"), None);
    assert_eq!(world.report("low", |state| state.evicted = false).admitted(), "");
    assert_eq!(world.reason("job"), Some(&PendingReason::PreemptionGated));
}
