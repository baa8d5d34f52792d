//! Jobs whose stages run one after another.

use proptest::collection::vec;
use proptest::prelude::any;
use roadstead_engine::*;

use crate::elastic::sized;
use crate::properties::for_all;
use crate::world::*;

/// Returns what a job is charged. Each stage has a number of pods of one cpu, and the stages that it follows.
fn charge(stages: &[(u32, u32)], quota: Amount, reuses_quota: bool) -> Option<Amount> {
    let mut shape = sized("q", 1, 0);
    let stage = |(index, &(count, follows)): (usize, &(u32, u32))| PodSet {
        name: format!("stage-{index}").into(),
        count,
        follows,
        ..shape.pod_sets[0].clone()
    };
    shape.pod_sets = stages.iter().enumerate().map(stage).collect();
    let mut world = World::default();
    world.declare("q", QueueSpec { reuses_quota, ..queue(quota) });
    assert_eq!(world.submit("other", ranked("q", quota, 0)).submit("job", shape).admitted(), "other");
    let never_fits = world.engine.diagnose("job", Instant(9)).unwrap().never_fits;
    assert_eq!(
        world.finish("other").admitted().is_empty(),
        never_fits,
        "the diagnosis agrees with the decision"
    );
    (!never_fits).then(|| world.reserved_in("q"))
}

#[test]
fn a_job_is_charged_for_its_largest_stage_only_if_its_queue_says_so() {
    let (chain, fork) = ([(2, 0), (4, 0b1), (1, 0b11)], [(4, 0), (3, 0b1), (2, 0b1)]);
    for (stages, quota, reuses_quota, expected) in [
        (chain, 9, false, Some(7)),
        (chain, 4, true, Some(4)),
        (chain, 3, true, None),
        (fork, 9, true, Some(5)),
    ] {
        assert_eq!(charge(&stages, quota, reuses_quota), expected, "{stages:?} in {quota}");
    }
}

#[test]
fn stages_that_can_run_together_never_use_more_than_is_charged() {
    for_all(vec((2..9u32, any::<u32>()), 1..7), |mut stages| {
        for index in 0..stages.len() {
            let direct = stages[index].1 & ((1 << index) - 1);
            let earlier = (0..index).filter(|other| direct >> other & 1 == 1);
            stages[index].1 = earlier.fold(direct, |all, other| all | stages[other].1);
        }
        let charged = charge(&stages, 99, true).unwrap();
        for set in 0..1u32 << stages.len() {
            let members =
                || stages.iter().enumerate().filter(|(index, _)| set >> index & 1 == 1).map(|(_, it)| it);
            let used = Amount::from(members().map(|(count, _)| count).sum::<u32>());
            assert!(used <= charged || members().any(|(_, follows)| follows & set != 0), "{set:b}");
        }
        assert_eq!([charged - 1, charged].map(|quota| charge(&stages, quota, true)), [None, Some(charged)]);
        usize::from(charged < stages.iter().map(|(count, _)| Amount::from(*count)).sum())
    });
}
