//! The workloads of one spread group, divided among workers.

use proptest::prelude::*;
use roadstead_engine::*;

use crate::fleet_helpers::*;

const WORKERS: [&str; 3] = ["east", "west", "north"];

fn replica(shares: &[ReplicaShare]) -> Shape {
    let shares = WORKERS.into_iter().map(Name::from).zip(shares.iter().copied()).collect();
    let spread = Some(Spread { group: "serve".into(), shares });
    constrained(ClusterConstraints { spread, ..ClusterConstraints::default() })
}

fn counts(placed: &str) -> [u32; 3] {
    WORKERS.map(|worker| placed.matches(worker).count() as u32)
}

fn spread(replicas: u32, capacity: [Amount; 3], shares: &[ReplicaShare]) -> [u32; 3] {
    let mut world = fleet(&[0, 1, 2].map(|index| (WORKERS[index], visible(capacity[index]))));
    counts(&world.submit_many("r", replicas as _, replica(shares)).admitted())
}

fn weighing(weight: u32) -> ReplicaShare {
    ReplicaShare { weight: Some(weight), ..ReplicaShare::default() }
}

#[test]
fn replicas_follow_weights_or_else_free_capacity_within_each_workers_bounds() {
    let (any, roomy) = (ReplicaShare::default(), [99; 3]);
    assert_eq!(spread(12, roomy, &[weighing(2), weighing(1)]), [8, 4, 0]);
    assert_eq!(spread(12, [3, 99, 99], &[weighing(2), weighing(1)]), [3, 9, 0]);
    let at_least_one = ReplicaShare { min: 1, ..weighing(0) };
    assert_eq!(spread(6, [4, 99, 99], &[weighing(1), weighing(0), at_least_one]), [4, 1, 1]);
    assert_eq!(spread(8, [30, 10, 99], &[any, any]), [6, 2, 0]);
    let at_most = |max| ReplicaShare { max: Some(max), ..any };
    assert_eq!(spread(8, [30, 10, 99], &[at_most(2), any, at_most(1)]), [2, 5, 1]);
}

#[test]
fn a_replica_beyond_every_maximum_waits_until_another_goes() {
    let mut world = fleet(&[("east", visible(9)), ("west", visible(9))]);
    let shape = replica(&[ReplicaShare { max: Some(1), ..ReplicaShare::default() }]);
    assert_eq!(world.submit_many("r", 2, shape).admitted(), "r0@east");
    assert_eq!(world.unavailable("r1"), [Unavailable::AtMaxReplicas(1), Unavailable::AtMaxReplicas(0)]);
    assert_eq!(world.finish("r0").admitted(), "r1@east");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: prop::test_runner::RngSeed::Fixed(8), ..Default::default() })]

    #[test]
    fn minimums_are_filled_first_and_no_maximum_is_passed(
        replicas in 0..40_u32,
        bounds in prop::array::uniform3((0..5_u32, 0..6_u32, 0..12_u32)),
    ) {
        let shares = bounds.map(|(weight, min, more)| ReplicaShare { weight: Some(weight), min, max: Some(min + more) });
        let placed = spread(replicas, [99; 3], &shares);
        let each = || placed.into_iter().zip(shares);
        let most: u32 = shares.iter().filter_map(|it| it.max).sum();
        prop_assert_eq!(placed.iter().sum::<u32>(), replicas.min(most));
        prop_assert!(each().all(|(count, it)| Some(count) <= it.max));
        prop_assert!(each().all(|(count, it)| count >= it.min) || each().all(|(count, it)| count <= it.min));
    }
}
