//! Order, quota and live edits.

use roadstead_engine::*;

use crate::world::*;

#[test]
fn priority_goes_before_age() {
    let mut world = World::default();
    world.declare("q", queue(2)).submit("old", shape("q", 1)).submit("young", shape("q", 1));
    assert_eq!(world.submit("urgent", Shape { priority: 1, ..shape("q", 1) }).admitted(), "urgent old");
    assert_eq!(world.finish("urgent").admitted(), "young");
}

#[test]
fn only_a_strict_queue_is_blocked_by_its_head() {
    for (strict, passed) in [(false, "small"), (true, "")] {
        let mut world = World::default();
        world
            .declare("q", QueueSpec { strict_fifo: strict, ..queue(3) })
            .submit("running", shape("q", 2))
            .admitted();
        assert_eq!(world.submit("large", shape("q", 3)).submit("small", shape("q", 1)).admitted(), passed);
        assert_eq!(world.reason("small"), strict.then_some(&PendingReason::BehindHead));
        let short = NoFitReason::Insufficient { resource: "cpu".into(), needed: 3, free: 1 };
        let (pod_set, flavors) = ("main".into(), vec![("any".into(), short)]);
        assert_eq!(
            world.reason("large"),
            Some(&PendingReason::NoFlavor { pod_set, flavors, preemption: None })
        );
        assert_eq!(world.finish("large").admitted(), if strict { "small" } else { "" });
    }
}

#[test]
fn a_lowered_quota_stops_nothing_and_admits_nothing_until_some_is_free() {
    let mut world = World::default();
    world.declare("q", queue(4)).submit("a", shape("q", 1)).submit("b", shape("q", 1));
    world.submit("c", shape("q", 1));
    assert_eq!(world.admitted(), "a b c");
    world.declare("q", queue(1)).submit("d", shape("q", 1)).finish("a").finish("b");
    assert_eq!(world.admitted(), "");
    assert_eq!(world.finish("c").admitted(), "d");
}

#[test]
fn quota_that_leaves_a_tree_can_no_longer_be_borrowed() {
    for removal in [Event::Queue("lender".into(), None), Event::Cohort("child".into(), None)] {
        let mut world = World::default();
        world.declare("q", member("root", 2)).declare("lender", member("root", 4));
        world.cohort("child", Some("root"), 4);
        assert_eq!(world.submit("before", shape("q", 10)).admitted(), "before");
        assert_eq!(world.finish("before").apply(removal).submit("after", shape("q", 7)).admitted(), "");
    }
}

#[test]
fn a_cycle_of_cohorts_stops_only_its_own_queues_until_it_is_undone() {
    for mended in ["a", "b"] {
        let mut world = World::default();
        world.cohort("a", Some("b"), 0).cohort("b", Some("a"), 0).declare("in", member("a", 1));
        world.declare("out", queue(1));
        assert_eq!(world.submit("stuck", shape("in", 1)).submit("free", shape("out", 1)).admitted(), "free");
        assert!(matches!(
            world.reason("stuck"),
            Some(PendingReason::Inactive(InactiveReason::CohortCycle(_)))
        ));
        assert_eq!(world.cohort(mended, None, 0).admitted(), "stuck");
    }
}

#[test]
fn rejecting_one_namespace_does_not_block_another() {
    let mut world = World::default();
    let selected = vec![Requirement { key: "allowed".into(), operator: Operator::Exists }];
    let allowed = |name: &str| Event::Namespace(name.into(), Some([("allowed".into(), "".into())].into()));
    let outside = LocalQueueId { namespace: "outside".into(), name: "q".into() };
    world.declare("q", QueueSpec { namespace_selector: Some(selected), strict_fifo: true, ..queue(2) });
    world.apply(allowed("team"));
    world.apply(Event::LocalQueue(outside.clone(), Some(pointing_to("q"))));
    world.submit("older", Shape { local_queue: outside, ..shape("q", 1) }).submit("younger", shape("q", 1));
    assert_eq!(world.admitted(), "younger");
    assert_eq!(world.reason("older"), Some(&PendingReason::NamespaceNotSelected));
    assert_eq!(world.apply(allowed("outside")).admitted(), "older");
}

#[test]
fn a_workload_is_reported_again_only_when_the_kind_of_reason_changes() {
    let mut world = World::default();
    let reexplained = |world: &mut World| world.decide().reason_changed.iter().any(|name| &**name == "large");
    world.submit("large", shape("q", 4)).decide();
    assert_eq!(world.reason("large"), Some(&PendingReason::NoLocalQueue));
    assert!(reexplained(world.declare("q", queue(3)).submit("a", shape("q", 1)).submit("b", shape("q", 1))));
    assert!(reexplained(world.declare("q", queue(4))), "it is no longer too large, only short");
    assert!(!reexplained(world.finish("a").submit("c", shape("q", 2))), "only the free amount has moved");
}

#[test]
fn absurd_amounts_neither_fit_nor_overflow() {
    let mut world = World::default();
    let mut huge = shape("q", Amount::MAX);
    huge.pod_sets[0].count = u32::MAX;
    world.declare("q", member("all", i64::MAX.into())).declare("other", member("all", i64::MAX.into()));
    assert_eq!(world.submit("huge", huge).submit("negative", shape("q", Amount::MIN)).admitted(), "negative");
    assert_eq!(world.engine.queue_report("q").resources[0].reserved, 0);
}

#[test]
fn workloads_that_cannot_fit_are_left_alone_while_others_come_and_go() {
    let mut spec = queue(4);
    let gpus = FlavorQuota { flavor: "gpu".into(), quotas: vec![owning(1)] };
    spec.groups.push(ResourceGroup { resources: vec!["gpu".into()], flavors: vec![gpus] });
    let mut with_gpu = shape("q", 1);
    with_gpu.pod_sets.push(PodSet {
        name: "gpu".into(),
        request: vec![("gpu".into(), 1)],
        ..with_gpu.pod_sets[0].clone()
    });

    let mut world = World::default();
    assert_eq!(world.declare("q", spec).submit_many("gpu", 1001, with_gpu).admitted(), "gpu0");
    for _ in 0..3 {
        let arrival = world.submit("plain", shape("q", 3)).decide();
        assert_eq!((arrival.reservations.len(), arrival.reason_changed.len()), (1, 0));
        let end = world.finish("plain").decide();
        assert_eq!((end.reservations.len(), end.reason_changed.len(), end.wake_at), (0, 0, None));
    }
}

#[test]
fn an_invalid_workload_waits_and_blocks_only_a_strict_queue() {
    for (strict, passed) in [(false, "sound"), (true, "")] {
        let mut world = World::default();
        world.declare("q", QueueSpec { strict_fifo: strict, ..queue(2) });
        world.submit("flawed", Shape { invalid: Some("too big".into()), ..shape("q", 1) });
        assert_eq!(world.submit("sound", shape("q", 1)).admitted(), passed);
        assert_eq!(world.reason("flawed"), Some(&PendingReason::Invalid("too big".into())));
    }
}

#[test]
fn block_admission_lets_each_tree_start_a_workload_in_turn() {
    let mut world = World::with(Settings { block_admission: true, ..Settings::default() });
    world.declare("a", queue(9)).declare("b", queue(9)).submit("huge", shape("b", 10));
    world.submit_many("a", 2, shape("a", 1)).submit_many("b", 2, shape("b", 1));
    assert_eq!(world.admitted(), "a0");
    assert_eq!(world.reason("b0"), Some(&PendingReason::AdmissionBlocked));
    assert!(
        matches!(world.reason("huge"), Some(PendingReason::NoFlavor { .. })),
        "it is told its real reason"
    );
    assert_eq!(world.report("a0", |state| state.starting = true).admitted(), "");
    assert_eq!(world.report("a0", |state| state.starting = false).admitted(), "b0");
    assert_eq!(world.finish("b0").admitted(), "a1");
    assert_eq!(world.finish("a1").admitted(), "b1");
}

#[test]
fn each_workload_that_is_not_even_tried_costs_its_queue_a_cycle() {
    for (flawed, winner) in [(1, "older"), (2, "younger")] {
        let mut world = World::default();
        world.cohort("all", None, 1).declare("a", member("all", 0)).declare("b", member("all", 0));
        world.submit_many("flawed", flawed, Shape { invalid: Some("bad".into()), ..shape("a", 1) });
        world.submit("huge", shape("b", 9)).submit("older", shape("a", 1)).submit("younger", shape("b", 1));
        assert_eq!(world.admitted(), winner);
    }
}

#[test]
fn freed_quota_does_not_bring_back_a_workload_whose_namespace_is_not_selected() {
    let selected = Some(vec![Requirement { key: "allowed".into(), operator: Operator::DoesNotExist }]);
    let outside = LocalQueueId { namespace: "outside".into(), name: "a".into() };
    let mut world = World::default();
    world.cohort("all", None, 1).declare("a", QueueSpec { namespace_selector: selected, ..member("all", 0) });
    world.apply(Event::Namespace("outside".into(), Some([("allowed".into(), "no".into())].into())));
    world.apply(Event::LocalQueue(outside.clone(), Some(pointing_to("a")))).declare("b", member("all", 0));
    assert_eq!(world.submit("first", shape("b", 1)).admitted(), "first");
    world.submit("stranger", Shape { local_queue: outside, ..shape("a", 1) });
    assert_eq!(world.submit("older", shape("a", 1)).submit("younger", shape("b", 1)).admitted(), "");
    assert_eq!(world.finish("first").admitted(), "older");
}

#[test]
fn a_workload_that_could_shrink_is_told_what_its_smallest_size_lacks() {
    let mut elastic = shape("q", 1);
    (elastic.pod_sets[0].count, elastic.pod_sets[0].min_count) = (20, Some(5));
    let mut world = World::default();
    world.declare("q", queue(9)).submit("other", shape("q", 6)).submit("elastic", elastic);
    assert_eq!(world.admitted(), "other");
    let lacking = NoFitReason::Insufficient { resource: "cpu".into(), needed: 5, free: 3 };
    assert_eq!(*world.first_no_fit("elastic"), lacking);
}

#[test]
fn blocked_admission_does_not_cost_a_workload_its_flavor() {
    let mut world = World::with(Settings { block_admission: true, ..Settings::default() });
    world.declare("q", QueueSpec { groups: groups(&[("any", owning(2)), ("none", owning(0))]), ..queue(0) });
    assert_eq!(world.submit_many("w", 2, shape("q", 1)).admitted(), "w0");
    assert_eq!(world.report("w0", |_| ()).admitted(), "w1");
}
