//! Preemption and fair sharing across worker clusters.

use proptest::prelude::*;
use roadstead_engine::Preempts::{Any, LowerPriority, Never};
use roadstead_engine::*;

use crate::fleet_helpers::*;
use crate::world::*;

/// Teams `a` and `b` each own `quota`. Team `b` has four jobs of 2 CPU, `b0` and `b2` on east and the others
/// on west.
fn borrowed(settings: Settings, quota: Amount, workers: [ClusterSpec; 2]) -> World {
    let [east, west] = workers;
    let mut world = World::with(settings);
    world.join(&[("east", visible(4)), ("west", visible(4))]);
    ["a", "b"]
        .into_iter()
        .for_each(|team| _ = world.declare(team, to_fleet(preempting(quota, LowerPriority, Any))));
    assert_eq!(world.submit_many("b", 4, shape_in("b", 2, 0)).admitted(), "b0@east b1@west b2@east b3@west");
    world.worker("east", east).worker("west", west);
    world
}

fn full(quota: Amount) -> World {
    borrowed(Settings::default(), quota, [visible(4), visible(4)])
}

#[test]
fn victims_are_all_on_the_worker_where_their_preemptor_then_runs() {
    // With 5 each, one victim would do for quota, and capacity takes two.
    for (settings, quota) in [(Settings::default(), 4), (fair_sharing(), 4), (Settings::default(), 5)] {
        let mut world = borrowed(settings, quota, [visible(4), visible(4)]);
        assert_eq!(world.submit("large", shape_in("a", 4, 0)).admitted(), "large>b0 large>b2");
        assert_eq!(world.stop("b0").admitted(), "", "the capacity that it has freed is set aside");
        assert_eq!(world.stop("b2").admitted(), "large@east");
    }
}

#[test]
fn priority_frees_capacity_though_quota_is_to_spare() {
    let mut world = full(100);
    assert_eq!(world.submit("other-team", shape_in("a", 2, 9)).admitted(), "", "nobody borrows");
    world.finish("other-team").report("b0", |state| state.priority = 1);
    assert_eq!(world.submit("urgent", shape_in("b", 4, 9)).admitted(), "urgent>b1 urgent>b3");
}

#[test]
fn nobody_is_evicted_unless_one_worker_would_then_have_capacity() {
    let mut world = full(4);
    ["b0", "b1"].into_iter().for_each(|name| _ = world.report(name, |state| state.priority = 9));
    assert_eq!(world.submit("medium", shape_in("b", 4, 5)).admitted(), "");
}

#[test]
fn jobs_on_a_worker_that_is_disconnected_or_cordoned_are_no_victims() {
    for east in [ClusterSpec { connected: false, ..visible(4) }, ClusterSpec { cordoned: true, ..visible(4) }]
    {
        let mut world = borrowed(Settings::default(), 4, [east, visible(4)]);
        assert_eq!(world.submit("large", shape_in("a", 4, 0)).admitted(), "large>b1 large>b3");
    }
    let mut world = borrowed(Settings::default(), 4, [ClusterSpec::default(), visible(4)]);
    world.declare("a", preempting(4, Never, Any));
    assert_eq!(world.submit("at-home", shape("a", 4)).admitted(), "at-home>b1 at-home>b3");
}

#[test]
fn quota_is_taken_back_from_several_workers_only_if_the_fleet_allows_it() {
    let mut world = borrowed(Settings::default(), 4, [visible(8), visible(8)]);
    world.declare("a", to_fleet(preempting(8, Never, Any))).declare("b", to_fleet(member("all", 0)));
    assert_eq!(world.submit("large", shape_in("a", 6, 0)).admitted(), "");
    assert_eq!(world.preemption_blocked("large"), Some(PreemptionBlocked::VictimsElsewhere));
    world.edit_fleet(|fleet| fleet.victims_anywhere = true);
    assert_eq!(world.admitted(), "large>b0 large>b1 large>b2");
}

#[test]
fn a_victim_that_is_unreachable_is_not_waited_for_for_ever() {
    let mut world = full(4);
    world.declare("a", preempting(4, Never, Any));
    assert_eq!(world.submit("at-home", shape("a", 2)).admitted(), "at-home>b0");
    world.worker("east", ClusterSpec::default()).report("b0", |it| (it.evicted, it.overdue) = (true, true));
    assert_eq!(world.admitted(), "at-home>b1");
}

#[test]
fn a_preemptor_that_loses_its_capacity_backs_off() {
    let mut world = borrowed(Settings::default(), 4, [visible(4), ClusterSpec::default()]);
    world.submit("large", shape_in("a", 4, 0)).admitted();
    assert_eq!(world.refuse("large", true).stop("b0 b2").admitted(), "b0@east b2@east");
    world.now = 6_000;
    assert_eq!(world.admitted(), "large>b0 large>b2");
    world.apply(Event::ExternalUsage("east".into(), cpu_there(1))).decide();
    assert_eq!(world.engine.deferred_admission("large"), None);
}

#[test]
fn the_capacity_of_a_deferred_admission_is_kept_from_other_trees_too() {
    let mut world = full(4);
    world.declare("z", to_fleet(queue(9))).submit("outsider", shape_in("z", 2, 9));
    assert_eq!(world.submit("large", shape_in("a", 4, 0)).admitted(), "large>b0 large>b2");
    assert_eq!(world.finish("b0").admitted(), "");
    assert_eq!(world.finish("large").admitted(), "outsider@east");
}

#[test]
fn a_worker_that_might_have_capacity_is_asked_once_before_anyone_is_evicted() {
    let mut world = full(100);
    world.join(&[("east", visible(4)), ("maybe", hidden())]);
    assert_eq!(world.submit("urgent", shape_in("b", 2, 9)).admitted(), "urgent@maybe");
    world.refuse("urgent", true).now = 60_000;
    assert_eq!(world.admitted(), "urgent>b0");
}

#[test]
fn on_a_worker_that_hides_its_quota_victims_are_taken_for_quota_alone() {
    let hiding = |quota| borrowed(Settings::default(), quota, [hidden(), hidden()]);
    assert_eq!(hiding(4).submit("large", shape_in("a", 4, 0)).admitted(), "large>b0 large>b2");
    let mut world = hiding(100);
    world.submit("urgent", shape_in("b", 4, 9)).admitted();
    world.refuse("urgent", true).admitted();
    assert_eq!(world.refuse("urgent", true).admitted(), "");
}

proptest! {
    #![proptest_config(crate::properties::config())]

    /// Each step submits a job, ends one, or lets a victim stop.
    #[test]
    fn no_worker_is_overfilled_and_each_preemptor_keeps_to_one(
        fair in any::<bool>(),
        capacities in [1..8_i128, 1..8, 1..8],
        quotas in [0..10_i128, 0..10, 0..10],
        steps in prop::collection::vec((0..4_u8, 0..3_usize, 1..6_i128, 0..3_i32), 1..40),
    ) {
        let (workers, teams) = (["east", "west", "north"], ["a", "b", "z"]);
        let mut world = World::with(if fair { fair_sharing() } else { Settings::default() });
        world.join(&[0, 1, 2].map(|index| (workers[index], visible(capacities[index]))));
        for (team, quota) in teams.into_iter().zip(quotas) {
            let spec = to_fleet(preempting(quota, LowerPriority, Any));
            world.declare(team, QueueSpec { cohort: spec.cohort.clone().filter(|_| team != "z"), ..spec });
        }
        let mut evicted = Vec::<Name>::new();
        for (number, (verb, team, cpu, priority)) in steps.into_iter().enumerate() {
            let gone = match verb {
                0 => world.given.keys().nth(team).cloned().inspect(|name| _ = world.finish(name)),
                1 => evicted.first().cloned().inspect(|name| _ = world.stop(name)),
                _ => {
                    world.submit(&format!("w{number}"), shape_in(teams[team], cpu, priority));
                    None
                }
            };
            world.given.retain(|name, _| Some(name) != gone.as_ref());
            evicted.retain(|name| Some(name) != gone.as_ref());
            for Preemption { victim, preemptor, .. } in world.decide().preemptions {
                let deferred = world.engine.deferred_admission(&preemptor).map(|deferred| &deferred.placement.cluster);
                prop_assert!(deferred.is_none_or(|cluster| *cluster == world.given[&victim].placement.cluster));
                evicted.push(victim);
            }
            for (worker, capacity) in workers.into_iter().zip(capacities) {
                let there = world.given.values().filter(|each| each.placement.cluster.as_deref() == Some(worker));
                prop_assert!(there.map(|each| each.pod_sets[0].resources[0].amount).sum::<Amount>() <= capacity);
            }
        }
    }
}
