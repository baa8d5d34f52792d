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
        world.declare("q", QueueSpec { strict, ..queue(3) }).submit("running", shape("q", 2)).admitted();
        assert_eq!(world.submit("large", shape("q", 3)).submit("small", shape("q", 1)).admitted(), passed);
        assert_eq!(world.engine.why("small"), strict.then_some(&Why::Behind));
        let short = Misfit::Short { resource: "cpu".into(), needed: 3, free: 1 };
        assert_eq!(
            world.engine.why("large"),
            Some(&Why::NoFlavor { pod_set: "main".into(), flavors: vec![("any".into(), short)] })
        );
        assert_eq!(world.finish("large").admitted(), if strict { "small" } else { "" });
    }
}

#[test]
fn a_lowered_quota_stops_nothing_and_admits_nothing_until_there_is_room() {
    let mut world = World::default();
    world
        .declare("q", queue(4))
        .submit("a", shape("q", 1))
        .submit("b", shape("q", 1))
        .submit("c", shape("q", 1));
    assert_eq!(world.admitted(), "a b c");
    assert_eq!(
        world.declare("q", queue(1)).submit("d", shape("q", 1)).finish("a").finish("b").admitted(),
        ""
    );
    assert_eq!(world.finish("c").admitted(), "d");
}

#[test]
fn what_leaves_a_tree_can_no_longer_be_borrowed() {
    for removal in [Event::Queue("lender".into(), None), Event::Cohort("child".into(), None)] {
        let mut world = World::default();
        world.declare("q", member("root", 2)).declare("lender", member("root", 4)).cohort(
            "child",
            Some("root"),
            4,
        );
        assert_eq!(world.submit("before", shape("q", 10)).admitted(), "before");
        assert_eq!(world.finish("before").apply(removal).submit("after", shape("q", 7)).admitted(), "");
    }
}

#[test]
fn a_cycle_of_cohorts_stops_only_its_own_queues_until_it_is_undone() {
    for mended in ["a", "b"] {
        let mut world = World::default();
        world
            .cohort("a", Some("b"), 0)
            .cohort("b", Some("a"), 0)
            .declare("in", member("a", 1))
            .declare("out", queue(1));
        assert_eq!(world.submit("stuck", shape("in", 1)).submit("free", shape("out", 1)).admitted(), "free");
        assert!(matches!(world.engine.why("stuck"), Some(Why::Inactive(Inactive::CohortCycle(_)))));
        assert_eq!(world.cohort(mended, None, 0).admitted(), "stuck");
    }
}

#[test]
fn a_verdict_on_one_namespace_does_not_hold_back_another() {
    let mut world = World::default();
    let selected = vec![Requirement { key: "allowed".into(), operator: Operator::Exists }];
    let allowed = |name: &str| Event::Namespace(name.into(), Some([("allowed".into(), "".into())].into()));
    let outside = LocalQueueId { namespace: "outside".into(), name: "q".into() };
    world
        .declare("q", QueueSpec { namespaces: Some(selected), strict: true, ..queue(2) })
        .apply(allowed("team"));
    world.apply(Event::LocalQueue(
        outside.clone(),
        Some(LocalQueueSpec { cluster_queue: "q".into(), stopped: false }),
    ));
    world.submit("older", Shape { local_queue: outside, ..shape("q", 1) }).submit("younger", shape("q", 1));
    assert_eq!(world.admitted(), "younger");
    assert_eq!(world.engine.why("older"), Some(&Why::NamespaceNotSelected));
    assert_eq!(world.apply(allowed("outside")).admitted(), "older");
}

#[test]
fn a_workload_is_explained_again_only_when_the_kind_of_reason_changes() {
    let mut world = World::default();
    let reexplained = |world: &mut World| world.decide().reexplained.iter().any(|name| &**name == "large");
    world.submit("large", shape("q", 4)).decide();
    assert_eq!(world.engine.why("large"), Some(&Why::NoLocalQueue));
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
    assert_eq!(world.engine.queue_report("q").slots[0].reserved, 0);
}
