//! Preemption. The conformance cases cover the rules, and these tests cover what shows only over time.

use roadstead_engine::Preempts::{Any, LowerOrNewer, LowerPriority, Never};
use roadstead_engine::*;

use crate::world::*;

#[test]
fn a_borrower_preempts_only_as_many_of_its_own_as_it_needs() {
    let mut world = World::default();
    world.declare("a", preempting(4, LowerPriority, Never)).declare("b", member("all", 6));
    assert_eq!(world.submit_many("low", 10, shape("a", 1)).decide().reservations.len(), 10);
    let preemptions = world.submit("high", ranked("a", 4, 1)).decide().preemptions;
    let reasons: Vec<_> = preemptions.iter().map(|each| each.reason).collect();
    assert_eq!(reasons, [PreemptionReason::InClusterQueue; 4]);
}

#[test]
fn a_change_of_priority_on_either_side_is_acted_on() {
    let running = |world: &mut World| {
        world.declare("q", preempting(1, LowerPriority, Never)).submit("first", shape("q", 1)).admitted();
        assert_eq!(world.submit("second", shape("q", 1)).admitted(), "");
    };
    let (mut lowered, mut raised) = (World::default(), World::default());
    [&mut lowered, &mut raised].into_iter().for_each(running);
    assert_eq!(lowered.report("first", |state| state.priority = -1).admitted(), "second>first");
    assert_eq!(raised.submit("second", ranked("q", 1, 1)).admitted(), "second>first");
}

#[test]
fn an_older_workload_is_evaluated_though_its_shape_is_inadmissible() {
    let mut world = World::default();
    world.declare("q", preempting(1, LowerOrNewer, Never)).submit("oldest", shape("q", 1)).finish("oldest");
    world.submit("running", shape("q", 1)).submit("youngest", shape("q", 1));
    assert_eq!(world.admitted(), "running");
    assert_eq!(world.stop("oldest").admitted(), "oldest>running");
}

#[test]
fn a_minimum_runtime_protects_a_young_workload_until_it_is_over() {
    let mut world = World::default();
    let protected = PreemptionPolicy { min_runtime_millis: 600, ..PreemptionPolicy::default() };
    world.declare("owner", preempting(2, Never, Any));
    world.declare("borrower", QueueSpec { preemption: protected, ..member("all", 0) });
    world.submit("old", ranked("borrower", 1, 9)).admitted();
    world.now = 500;
    world.submit("young", shape("borrower", 1)).admitted();

    world.now = 700;
    assert_eq!(world.submit_many("back", 2, shape("owner", 1)).admitted(), "back0>old");
    assert_eq!(world.preemption_blocked("back1"), Some(PreemptionBlocked::MinRuntimeUntil(Instant(1100))));
    assert_eq!(world.decide().wake_at, Some(Instant(1100)));
    world.now = 1100;
    assert_eq!(world.admitted(), "back1>young");
}

#[test]
fn a_workload_that_is_evicted_already_is_the_first_victim_whatever_its_priority() {
    let mut world = World::default();
    world.declare("q", preempting(2, LowerPriority, Never));
    world.submit("low", shape("q", 1)).submit("top", ranked("q", 1, 9)).admitted();
    world.report("top", |state| state.evicted = true).submit("mid", ranked("q", 1, 5));
    assert_eq!(world.admitted(), "");
    assert_eq!(world.reason("mid"), Some(&PendingReason::Deferred));
    assert_eq!(world.finish("top").admitted(), "mid");
}

#[test]
fn a_workload_that_may_not_preempt_waits() {
    let mut world = World::default();
    world.declare("q", preempting(1, LowerPriority, Never)).submit("low", shape("q", 1)).admitted();
    assert_eq!(world.submit("high", Shape { may_preempt: false, ..ranked("q", 1, 1) }).admitted(), "");
}

#[test]
fn a_preemptor_that_keeps_losing_its_quota_stops_evicting_until_something_arrives() {
    let mut world = World::default();
    world.declare("q", preempting(1, LowerPriority, Never)).submit("low", shape("q", 1)).admitted();
    world.submit("high", ranked("q", 1, 1));
    for _ in 0..2 {
        assert_eq!(world.admitted(), "high>low");
        assert_eq!(world.stop("low").admitted(), "high");
        // As if the two had swapped places again behind the engine's back.
        world.stop("high").report("low", |_| ());
    }
    assert_eq!(world.admitted(), "");
    assert_eq!(world.preemption_blocked("high"), Some(PreemptionBlocked::OutOfRounds));
    assert_eq!(world.submit("other", shape("q", 1)).admitted(), "high>low");
}

#[test]
fn asking_for_none_of_a_borrowed_resource_does_not_stand_in_the_way_of_reclaiming() {
    let with_gpus = |mut spec: QueueSpec, gpus| {
        spec.groups[0].resources.push("gpu".into());
        spec.groups[0].flavors[0].quotas.push(owning(gpus));
        spec
    };
    let asking = |queue, cpu, gpus| {
        let mut shape = shape(queue, cpu);
        shape.pod_sets[0].request.push(("gpu".into(), gpus));
        shape
    };
    let mut world = World::default();
    world.declare("a", with_gpus(preempting(1, Never, Any), 0)).declare("b", with_gpus(member("all", 0), 1));
    world.submit("on-gpu", asking("a", 0, 1)).submit("on-cpu", shape("b", 1));
    assert_eq!(world.admitted(), "on-gpu on-cpu");
    assert_eq!(world.submit("back", asking("a", 1, 0)).admitted(), "back>on-cpu");
}

#[test]
fn a_preemptor_stops_waiting_for_a_substitute_that_is_overdue() {
    let mut world = World::default();
    world.declare("q", preempting(2, LowerPriority, Never));
    world.submit("low", shape("q", 1)).submit("stuck", ranked("q", 1, 9)).admitted();
    world.report("stuck", |state| state.evicted = true).submit("mid", ranked("q", 1, 5)).admitted();
    assert_eq!(world.report("stuck", |state| state.overdue = true).admitted(), "mid>low");
    assert_eq!(world.report("low", |state| (state.evicted, state.overdue) = (true, true)).admitted(), "");
    assert_eq!(
        world.reason("mid"),
        Some(&PendingReason::Deferred),
        "its own victim may take as long as it likes"
    );
}

#[test]
fn a_workload_that_never_starts_can_be_preempted_though_it_blocks_admission() {
    let mut world = World::with(Settings { block_admission: true, ..Settings::default() });
    world.declare("q", preempting(1, LowerPriority, Never)).submit("stuck", shape("q", 1)).admitted();
    assert_eq!(world.submit("urgent", ranked("q", 1, 1)).admitted(), "urgent>stuck");
    assert_eq!(world.stop("stuck").admitted(), "urgent");
}

#[test]
fn a_burst_of_preemptions_behind_many_inadmissible_shapes_is_carried_out_in_full() {
    let mut world = World::default();
    world.declare("q", preempting(200, LowerPriority, Never)).submit_many("low", 200, shape("q", 1));
    world.admitted();
    (201..401).for_each(|cpu| _ = world.submit(&format!("huge{cpu}"), ranked("q", cpu, 9)));
    assert_eq!(world.submit_many("high", 200, ranked("q", 1, 1)).decide().preemptions.len(), 200);
}
