//! Estimates of when workloads start.

use roadstead_engine::*;

use crate::backfill::backfilling;
use crate::fleet_helpers::*;
use crate::world::*;

const BY_LIMITS: EstimateBasis = EstimateBasis { time_limits: true, run_times: false };
const BY_RUN_TIMES: EstimateBasis = EstimateBasis { time_limits: false, run_times: true };

impl World {
    fn forecast<const N: usize>(&mut self, past: &RunTimes, names: [&str; N]) -> [Estimate; N] {
        self.decide();
        let forecast = self.engine.snapshot(past, Instant(self.now)).forecast(|| true);
        names.map(|name| forecast[name])
    }
}

fn past(runs: &[(Amount, i64, Option<i64>)]) -> RunTimes {
    let mut run_times = RunTimes::default();
    for &(amount, millis, time_limit) in runs.iter().cycle().take(3 * runs.len()) {
        let grants = vec![ResourceAssignment {
            resource: "cpu".into(),
            flavor: "any".into(),
            amount,
            shared: 0,
            reused: 0,
        }];
        let given = [PodSetAssignment { name: "main".into(), count: 1, resources: grants }];
        run_times.record(&"q".into(), &given, PastRun { ended_at: Instant(0), millis, time_limit });
    }
    run_times
}

#[test]
fn time_limits_say_when_each_starts_under_the_queues_own_rules() {
    for (spec, large, small) in [(queue(2), 1300, 300), (backfilling(queue(2)), 900, 1000)] {
        let mut world = World::default();
        world.declare("q", spec).submit_for("a", shape("q", 1), 300).submit_for("b", shape("q", 1), 900);
        world.submit_for("large", shape("q", 2), 100).submit_for("small", shape("q", 1), 1000);
        let expected = [large, small].map(|at| Estimate::At(Instant(at), BY_LIMITS));
        assert_eq!(world.forecast(&RunTimes::default(), ["large", "small"]), expected);
        assert_eq!(world.admitted(), "", "the engine is as it was");
    }
}

#[test]
fn past_runs_of_the_same_size_stand_in_for_a_limit_and_count_what_has_run_already() {
    let mut world = World::default();
    world.declare("q", queue(2)).submit_many("w", 2, shape("q", 2)).submit("huge", shape("q", 3));
    assert_eq!(world.forecast(&RunTimes::default(), ["w1"]), [Estimate::NoBasis]);
    let run_times = past(&[(1, 10, None), (2, 100, None), (2, 100, None), (2, 700, None)]);
    for (now, start) in [(0, 100), (200, 700), (1000, 2000)] {
        let expected = [Estimate::At(Instant(start), BY_RUN_TIMES), Estimate::NoBasis];
        assert_eq!(world.at(now).forecast(&run_times, ["w1", "huge"]), expected);
    }
}

#[test]
fn a_workload_is_taken_to_use_as_much_of_its_limit_as_others_have() {
    let mut world = World::default();
    world.declare("q", queue(1)).submit_for("runs", shape("q", 1), 8000).submit("waits", shape("q", 1));
    let (run_times, both) =
        (past(&[(1, 25, Some(100))]), EstimateBasis { time_limits: true, run_times: true });
    assert_eq!(world.forecast(&run_times, ["waits"]), [Estimate::At(Instant(2000), both)]);
    assert_eq!(world.at(3000).forecast(&run_times, ["waits"]), [Estimate::At(Instant(8000), BY_LIMITS)]);
}

#[test]
fn no_time_is_given_for_capacity_that_cannot_be_seen_or_beyond_where_it_was_stopped() {
    for (worker, expected) in
        [(visible(1), Estimate::At(Instant(500), BY_LIMITS)), (hidden(), Estimate::UnknownCapacity)]
    {
        let mut world = fleet(&[("east", worker)]);
        world.submit_for("runs", job(1), 500).submit("waits", job(1));
        assert_eq!(world.forecast(&RunTimes::default(), ["waits"]), [expected]);
        let stopped = world.engine.snapshot(&RunTimes::default(), Instant(0)).forecast(|| false);
        assert_eq!(stopped["waits"], Estimate::TooFarAhead);
    }
}

#[test]
fn a_worker_that_refuses_in_spite_of_its_free_quota_gives_no_start() {
    let mut world = fleet(&[("east", visible(4))]);
    assert_eq!(world.submit("w", job(1)).admitted(), "w@east");
    assert_eq!(world.refuse("w", false).forecast(&RunTimes::default(), ["w"]), [Estimate::UnknownCapacity]);
}

#[test]
fn a_regular_workload_displaces_opportunistic_workloads_and_those_wait_for_it() {
    let mut world = World::default();
    world.declare("q", member("all", 2)).declare("z", QueueSpec { opportunistic: true, ..member("all", 0) });
    world.submit_for("runs", shape("q", 1), 300).submit_for("fills", shape("z", 1), 9000).decide();
    world.submit_for("regular", shape("q", 2), 100).submit("idle", shape("z", 2));
    let expected = [300, 400].map(|at| Estimate::At(Instant(at), BY_LIMITS));
    assert_eq!(world.forecast(&RunTimes::default(), ["regular", "idle"]), expected);
}
