//! Backfill reservations, and what may start beside them. Workloads arrive in the first milliseconds, and are due at 100.

use roadstead_engine::Preempts::{Any, LowerPriority};
use roadstead_engine::*;

use crate::fleet_helpers::*;
use crate::world::*;

pub fn backfilling(spec: QueueSpec) -> QueueSpec {
    QueueSpec { backfill_after: Some(100), ..spec }
}

/// Of 8 CPU, 2 are free. `large` has the reservation and needs 6, which it gets at 1,000 with 1 to spare.
fn with_reservation(spec: QueueSpec) -> World {
    let mut world = World::default();
    world.declare("q", backfilling(spec));
    for (name, cpu, limit) in [("a", 2, 500), ("b", 3, 1000), ("c", 1, 9000)] {
        world.submit_for(name, shape("q", cpu), limit);
    }
    assert_eq!(world.submit("large", shape("q", 6)).admitted(), "a b c");
    assert_eq!(world.at(200).admitted(), "");
    world
}

impl World {
    /// Describes a queue's backfill reservation as `workload@cluster by time`.
    fn reserved(&self, queue: &str) -> String {
        let Some(reservation) = self.engine.backfill_reservation(queue) else { return String::new() };
        let cluster = reservation.cluster().map(|it| format!("@{it}")).unwrap_or_default();
        let time = reservation.starts_by.map(|it| format!(" by {}", it.0)).unwrap_or_default();
        format!("{}{cluster}{time}", reservation.workload())
    }
}

#[test]
fn with_no_limits_whatever_comes_free_is_kept_once_it_has_waited() {
    let mut world = World::default();
    world.declare("q", backfilling(queue(4))).submit_many("a", 4, shape("q", 1)).decide();
    world.submit("large", shape("q", 4)).submit_many("b", 3, shape("q", 1));
    assert_eq!(world.at(101).decide().wake_at, Some(Instant(105)));
    assert_eq!(world.finish("a0").admitted(), "b0", "it is not due yet");
    assert_eq!(world.at(105).finish("a1").finish("a2").admitted(), "");
    assert_eq!(world.reserved("q"), "large");
    assert_eq!(world.reason("b1"), Some(&PendingReason::BackfillFor("large".into())));
    assert_eq!(world.submit_for("short", shape("q", 1), 1).admitted(), "", "nothing is known to be in time");
    assert_eq!(world.finish("a3").finish("b0").admitted(), "large");
    assert_eq!(world.finish("large").admitted(), "b1 b2 short");
}

#[test]
fn a_later_workload_starts_if_it_ends_in_time_or_takes_what_is_to_spare() {
    for strict in [false, true] {
        let mut world = with_reservation(QueueSpec { strict_fifo: strict, ..queue(8) });
        assert_eq!(world.reserved("q"), "large by 1000");
        assert_eq!(world.submit("wide", shape("q", 2)).submit_for("late", shape("q", 2), 801).admitted(), "");
        world.submit_many("endless", 2, shape("q", 1)).submit_for("long", shape("q", 1), 801);
        assert_eq!(world.submit_for("short", shape("q", 1), 800).admitted(), "endless0 short");
        assert_eq!(world.at(500).finish("a").submit_for("brief", shape("q", 2), 500).admitted(), "brief");
        assert_eq!(world.at(1000).finish("b").finish("short").finish("brief").admitted(), "large");
    }
}

#[test]
fn a_job_that_ends_in_time_leaves_the_spare_quota_to_others() {
    let mut world = with_reservation(queue(8));
    world.submit_for("short", shape("q", 1), 9).submit("endless", shape("q", 1));
    assert_eq!(world.admitted(), "short endless");
}

#[test]
fn a_workload_that_can_never_fit_reserves_nothing() {
    let two_parts = |cpu| Shape {
        pod_sets: [shape("q", 3).pod_sets, shape("q", cpu).pod_sets].concat(),
        ..shape("q", 0)
    };
    let mut world = World::default();
    world.declare("q", backfilling(queue(4))).submit("runs", shape("q", 2)).decide();
    world.submit("huge", shape("q", 5)).submit("in-all", two_parts(2));
    assert_eq!(world.at(200).submit("small", shape("q", 1)).admitted(), "small");
    assert_eq!(world.reserved("q"), "");
    assert_eq!(world.declare("q", backfilling(queue(5))).submit("next", shape("q", 1)).admitted(), "");
    assert_eq!(world.reserved("q"), "huge");
}

#[test]
fn a_higher_priority_passes_a_reservation_and_takes_it_over_when_it_is_due() {
    let mut world = with_reservation(queue(8));
    assert_eq!(world.submit("urgent", ranked("q", 2, 1)).admitted(), "urgent");
    assert_eq!(world.reserved("q"), "large by 9000");
    world.submit("grand", ranked("q", 4, 1)).decide();
    assert_eq!(world.reserved("q"), "grand by 1000");
}

#[test]
fn blocked_workloads_start_when_the_reservation_or_the_policy_goes() {
    let ways: [fn(&mut World) -> &mut World; 2] = [|it| it.finish("large"), |it| it.declare("q", queue(8))];
    for end in ways {
        let mut world = with_reservation(queue(8));
        assert_eq!(world.submit("wide", shape("q", 2)).admitted(), "");
        assert_eq!(end(&mut world).admitted(), "wide");
        assert_eq!(world.reserved("q"), "");
    }
}

/// `a` and `b` own 2 each and the cohort 4. `a` runs 4, and its `large` is due and needs 6.
fn in_cohort(settings: Settings, b: QueueSpec) -> World {
    let mut world = World::with(settings);
    world.cohort("all", None, 4).declare("a", backfilling(member("all", 2))).declare("b", b);
    world.submit_many("a", 4, shape("a", 1)).submit("large", shape("a", 6)).decide();
    world.at(200);
    world
}

#[test]
fn another_queue_keeps_its_nominal_quota_and_borrows_nothing_that_is_reserved() {
    let mut world = in_cohort(Settings::default(), member("all", 2));
    assert_eq!(world.submit_many("b", 4, shape("b", 1)).admitted(), "b0 b1");
    assert_eq!(world.finish("a0").finish("a1").finish("a2").admitted(), "");
    assert_eq!(world.finish("a3").admitted(), "large");
}

#[test]
fn reservations_of_one_tree_are_served_oldest_first_and_a_long_backlog_takes_turns() {
    let mut world = in_cohort(fair_sharing(), backfilling(member("all", 2)));
    world.submit("larger", shape("a", 6)).submit("rival", shape("b", 5)).decide();
    assert_eq!(world.finish("a0").admitted(), "", "it would fit, and has the lower share");
    assert_eq!(world.finish("a1").admitted(), "large");
    assert_eq!(world.at(300).finish("a2").finish("a3").finish("large").admitted(), "rival");
}

#[test]
fn a_preemptor_that_borrows_takes_only_what_the_reservation_does_not_count_on() {
    for (limited, expected) in [(true, "even>b0"), (false, "")] {
        let mut world = World::default();
        world.cohort("all", None, 5).declare("a", backfilling(member("all", 2)));
        world.declare("b", preempting(1, LowerPriority, Any)).submit_many("b", 2, shape("b", 1)).decide();
        match limited {
            true => world.submit_for("runs", shape("a", 4), 1000),
            false => world.submit("runs", shape("a", 4)),
        };
        world.submit("large", shape("a", 6)).decide();
        assert_eq!(world.at(200).submit("wide", ranked("b", 3, 1)).admitted(), "");
        world.submit_for("fills", shape("a", 2), 9).finish("wide");
        assert_eq!(world.admitted(), if limited { "fills" } else { "" });
        assert_eq!(world.submit("even", ranked("b", 1, 1)).admitted(), expected);
    }
}

#[test]
fn a_workload_that_waits_for_victims_is_not_taken_to_end_in_time() {
    let with_victims = |count, cpu| {
        let mut world = World::default();
        world.cohort("all", None, 3).declare("a", backfilling(member("all", 4)));
        world.declare("b", preempting(1, LowerPriority, Any));
        (0..count).for_each(|index| _ = world.submit_for(&format!("b{index}"), shape("b", cpu), 900));
        world.submit_for("runs", shape("a", 4), 1000).decide();
        world.submit("large", shape("a", 8)).at(200).submit_for("urgent", ranked("b", 1, 1), 500);
        world
    };
    assert_eq!(with_victims(2, 2).admitted(), "", "it would borrow");

    let mut world = with_victims(1, 4);
    assert_eq!(world.submit_for("heir", shape("a", 1), 700).admitted(), "urgent>b0");
    assert_eq!(world.reason("heir"), Some(&PendingReason::Deferred));
    assert_eq!(world.at(400).finish("b0").admitted(), "urgent");
}

#[test]
fn another_queues_workload_shrinks_to_its_nominal_quota_or_is_passed() {
    let mut world = in_cohort(Settings::default(), member("all", 2));
    let mut elastic = shape("b", 1);
    (elastic.pod_sets[0].count, elastic.pod_sets[0].min_count) = (4, Some(1));
    assert_eq!(world.submit("elastic", elastic).admitted(), "elastic");
    assert_eq!(world.given["elastic"].pod_sets[0].count, 2);
}

#[test]
fn any_number_that_can_never_fit_are_passed_over() {
    let mut world = World::default();
    world.declare("q", backfilling(queue(4))).submit("runs", shape("q", 1));
    (5..12_000).for_each(|cpu| _ = world.submit(&format!("huge{cpu}"), shape("q", cpu)));
    world.submit("large", shape("q", 4)).at(20_000).decide();
    assert_eq!(world.reserved("q"), "large");
}

#[test]
fn a_later_workload_takes_another_flavor_or_fewer_pods() {
    let mut world = World::default();
    let groups = groups(&[("x", owning(4)), ("y", owning(1))]);
    world.declare("q", backfilling(QueueSpec { groups, ..queue(0) }));
    world.submit("runs", shape("q", 1)).submit("large", shape("q", 4)).decide();
    let mut elastic = shape("q", 1);
    (elastic.pod_sets[0].count, elastic.pod_sets[0].min_count) = (3, Some(1));
    assert_eq!(world.at(200).submit("elastic", elastic).admitted(), "elastic");
    let given = &world.given["elastic"].pod_sets[0];
    assert_eq!((given.count, &*given.resources[0].flavor), (1, "y"));
}

/// Each worker fits 4. East runs `a0` and `a2`, and west `a1` and `a3`. `large` needs a whole worker.
fn on_workers(limits: [Option<i64>; 4], east: ClusterSpec) -> World {
    let mut world = fleet(&[("east", east), ("west", visible(4))]);
    world.declare("q", backfilling(to_fleet(queue(100))));
    for (name, limit) in ["a0", "a1", "a2", "a3"].into_iter().zip(limits) {
        match limit {
            Some(limit) => world.submit_for(name, job(1), limit),
            None => world.submit(name, job(1)),
        };
    }
    assert_eq!(world.submit("large", job(4)).admitted(), "a0@east a1@west a2@east a3@west");
    world.at(200).decide();
    world
}

#[test]
fn capacity_is_kept_on_the_one_worker_that_has_it_soonest() {
    let mut world = on_workers([Some(300), Some(400), Some(900), Some(800)], visible(4));
    assert_eq!(world.reserved("q"), "large@west by 800");
    world.submit_many("b", 3, job(1)).submit_for("short", job(1), 600);
    assert_eq!(world.admitted(), "b0@east b1@east short@west");
    assert_eq!(world.worker("west", ClusterSpec { cordoned: true, ..visible(4) }).admitted(), "");
    assert_eq!(world.reserved("q"), "large@east");
}

#[test]
fn with_no_limits_a_reservation_stays_on_its_worker() {
    let mut world = on_workers([None; 4], visible(4));
    let (reserved, kept) =
        (world.reserved("q"), world.engine.backfill_reservation("q").unwrap().cluster().unwrap().clone());
    for round in 0..4 {
        let name = format!("b{round}");
        assert!(!world.at(300 + round).submit(&name, job(1)).admitted().ends_with(&*kept));
        assert_eq!(world.reserved("q"), reserved);
        world.finish(&name);
    }
}

#[test]
fn capacity_is_kept_from_other_trees_that_borrow_and_spared_by_the_rest_if_they_can() {
    let mut world = on_workers([Some(300), Some(400), Some(900), Some(800)], visible(4));
    world.cohort("all", None, 9).declare("a", to_fleet(member("all", 0))).declare("b", to_fleet(queue(9)));
    assert_eq!(world.submit("owner", shape_in("b", 1, 0)).admitted(), "owner@east");
    assert_eq!(world.submit_many("borrower", 2, shape_in("a", 1, 0)).admitted(), "borrower0@east");
    assert_eq!(world.submit_for("entitled", shape_in("b", 1, 0), 700).admitted(), "entitled@west");
    let decided = world.finish("large").decide();
    assert_eq!((decided.wake_at, world.admitted()), (Some(Instant(200)), "borrower1@west".into()));
}

#[test]
fn reserved_capacity_is_not_offered_on_the_chance_that_its_worker_borrows() {
    let borrowing =
        edited(visible(4), |queues| _ = queues.queues.insert("shared".into(), member("theirs", 4)));
    let mut world = fleet(&[("east", borrowing)]);
    world.declare("q", backfilling(to_fleet(queue(100)))).submit("runs", job(2)).decide();
    assert_eq!(world.submit("large", job(4)).admitted(), "large@east");
    assert_eq!(world.refuse("large", true).at(200).submit("small", job(1)).admitted(), "");
    assert!(world.finish("runs").admitted().starts_with("large@east"));
}

/// The only worker fits 4 and runs 1. `large` needs all 4.
fn on_one_worker() -> World {
    let mut world = fleet(&[("east", visible(4))]);
    world.declare("q", backfilling(to_fleet(queue(100))));
    world.submit("runs", job(1)).submit("large", job(4)).decide();
    world
}

#[test]
fn a_reservation_outlasts_a_short_use_of_its_worker_by_others_and_not_a_long_one() {
    let mut world = on_one_worker();
    let others = |cpu| Event::ExternalUsage("east".into(), cpu_there(cpu));
    assert_eq!(world.at(200).submit("small", job(1)).admitted(), "");
    assert_eq!(world.apply(others(1)).admitted(), "");
    assert_eq!(world.at(300).apply(others(0)).admitted(), "");
    assert_eq!(world.at(400_000).apply(others(1)).admitted(), "");
    assert_eq!(world.at(999_999).decide().wake_at, Some(Instant(1_000_000)));
    assert_eq!(world.at(1_000_000).admitted(), "small@east");
}

#[test]
fn a_strict_queue_of_another_tree_is_woken_when_the_reservation_goes() {
    let mut world = on_one_worker();
    world.cohort("all", None, 9).declare("a", to_fleet(QueueSpec { strict_fifo: true, ..member("all", 0) }));
    world.at(200).decide();
    assert_eq!(world.submit("borrower", shape_in("a", 1, 0)).admitted(), "");
    world.finish("large").decide();
    assert_eq!(world.admitted(), "borrower@east");
}

#[test]
fn a_workload_that_is_entitled_to_gathered_capacity_takes_it_from_the_youngest_reservation() {
    let mut world = on_workers([Some(300), Some(400), Some(900), Some(800)], visible(4));
    world.declare("a", backfilling(to_fleet(queue(9)))).declare("b", to_fleet(queue(9)));
    world.submit_for("younger", shape_in("a", 4, 0), 5000).finish("large");
    world.submit_for("youngest", job(4), 5000).at(250).decide();
    assert_eq!([world.reserved("a"), world.reserved("q")], ["younger@west by 800", "youngest@east by 900"]);
    assert_eq!(world.submit_many("b", 3, shape_in("b", 1, 0)).admitted(), "b0@east b1@east b2@west");
    world.finish("b0").finish("b1").finish("b2").finish("a1").decide();
    assert_eq!(world.submit("b3", shape_in("b", 1, 0)).admitted(), "b3@east", "though west has more free");
}

#[test]
fn a_reservation_moves_only_once_others_have_been_in_its_way_for_a_while() {
    let mut world = on_workers([Some(300_000), Some(400_000), Some(900_000), Some(800_000)], visible(4));
    let others = |cpu| Event::ExternalUsage("west".into(), cpu_there(cpu));
    for (now, cpu, reserved) in
        [(200, 1, "west"), (300, 0, "west by 800000"), (400, 1, "west"), (60_400, 1, "east by 900000")]
    {
        world.at(now).apply(others(cpu)).decide();
        assert_eq!(world.reserved("q"), format!("large@{reserved}"));
    }
}
