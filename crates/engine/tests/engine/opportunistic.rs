//! Opportunistic workloads: admitted last, evicted first, and disregarded by regular workloads.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::strategy::Strategy;
use roadstead_engine::*;

use crate::fleet_helpers::*;
use crate::world::*;

fn opportunistic(spec: QueueSpec) -> QueueSpec {
    QueueSpec { opportunistic: true, ..spec }
}

/// The regular queues `a` and `b` own 4 each, and never preempt. The opportunistic workloads of `z` use all 8.
pub fn full_of_opportunistic(settings: Settings) -> World {
    let mut world = World::with(settings);
    world.declare("a", member("all", 4)).declare("b", member("all", 4));
    world.declare("z", opportunistic(member("all", 0)));
    for idle in 0..4 {
        world.at(idle).submit(&format!("g{idle}"), ranked("z", 2, 1000)).decide();
    }
    world
}

#[test]
fn a_regular_job_displaces_the_youngest_opportunistic_job_whatever_its_policy_and_even_to_borrow() {
    for settings in [Settings::default(), fair_sharing()] {
        let mut world = full_of_opportunistic(settings);
        assert_eq!(world.submit("big", shape("a", 6)).admitted(), "big>g3 big>g2 big>g1");
        assert_eq!(world.stop("g3 g2").admitted(), "", "what they free is not given back to them");
        assert_eq!(world.stop("g1").admitted(), "big");
        assert_eq!(world.submit("too-big", shape("b", 4)).admitted(), "", "nobody leaves in vain");
        assert_eq!(world.finish("too-big").finish("big").admitted(), "g1 g2 g3");
    }
}

#[test]
fn opportunistic_jobs_are_evicted_first_and_admitted_last() {
    for settings in [Settings::default(), fair_sharing()] {
        let mut world = World::with(settings);
        let reclaiming = || preempting(4, Preempts::LowerPriority, Preempts::Any);
        world.declare("a", reclaiming()).declare("b", reclaiming());
        world.declare("z", opportunistic(member("all", 0)));
        world.submit_many("g", 2, ranked("z", 2, 1000)).submit_many("b", 3, shape("b", 2));
        assert_eq!(world.admitted(), "b0 b1 b2 g0");
        assert_eq!(world.submit("a0", shape("a", 2)).admitted(), "a0>g0");
        assert_eq!(world.stop("g0").submit("a1", shape("a", 2)).admitted(), "a0 a1>b0");
    }
}

#[test]
fn opportunistic_jobs_use_a_backfill_reservations_quota_until_its_job_can_start() {
    let mut world = World::default();
    world.declare("a", QueueSpec { backfill_after: Some(0), ..member("all", 4) });
    world.declare("z", opportunistic(member("all", 0)));
    assert_eq!(world.submit_for("first", shape("a", 2), 1000).admitted(), "first");
    world.at(10).submit("big", shape("a", 4)).submit("small", shape("a", 2)).submit("idle", shape("z", 2));
    assert_eq!(world.admitted(), "idle");
    assert_eq!(world.engine.backfill_reservation_of("big").unwrap().starts_by, Some(Instant(1000)));
    assert_eq!(world.at(1000).finish("first").admitted(), "big>idle");
    assert_eq!(world.stop("idle").admitted(), "big");
}

#[test]
fn a_regular_job_keeps_its_preferred_worker_and_displaces_another_trees_jobs_there() {
    let mut world = fleet(&[("own", visible(4)), ("cloud", visible(99))]);
    world.edit_fleet(|fleet| {
        fleet.weights = ScoreWeights { most_free: 0, preferred_order: 1, ..fleet.weights }
    });
    world.declare("z", opportunistic(to_fleet(queue(4))));
    assert_eq!(world.submit_many("g", 2, shape_in("z", 2, 0)).admitted(), "g0@own g1@own");
    assert_eq!(world.submit("owner", job(3)).admitted(), "owner>g0 owner>g1");
    assert_eq!(world.at(60_000).stop("g0").admitted(), "g0@cloud");
    assert_eq!(world.stop("g1").admitted(), "owner@own g1@cloud");
}

#[test]
fn no_opportunistic_job_is_tried_on_a_worker_while_a_regular_job_waits_for_capacity_there() {
    let may_borrow =
        edited(visible(4), |worker| worker.queues = [("shared".into(), member("all", 4))].into());
    let mut world = fleet(&[("east", may_borrow)]);
    world.declare("z", opportunistic(to_fleet(queue(99))));
    assert_eq!(world.submit("g0", shape_in("z", 4, 0)).admitted(), "g0@east");
    assert_eq!(world.submit("owner", job(4)).submit("g1", shape_in("z", 3, 0)).admitted(), "owner>g0");
    assert_eq!(world.finish("g0").admitted(), "owner@east g1@east");
}

#[test]
fn an_opportunistic_job_that_is_unreachable_or_slow_to_stop_is_not_waited_for() {
    let mut world = World::default();
    world.declare("q", to_fleet(member("all", 4))).declare("z", opportunistic(to_fleet(member("all", 0))));
    world.join(&[("east", visible(4)), ("west", visible(4))]);
    assert_eq!(world.submit_many("g", 4, shape_in("z", 1, 0)).admitted(), "g0@east g1@west g2@east g3@west");
    world.worker("east", ClusterSpec { connected: false, ..visible(4) });
    assert_eq!(world.submit("large", job(3)).submit("small", job(1)).admitted(), "small>g1");
    let late = |state: &mut ReservationState| (state.evicted, state.overdue) = (true, true);
    assert_eq!(world.report("g1", late).admitted(), "small>g3");
}

#[test]
fn a_regular_job_is_told_of_regular_jobs_only_and_an_opportunistic_job_of_all() {
    let mut world = full_of_opportunistic(Settings::default());
    world.submit("first", shape("a", 4)).decide();
    world.stop("g2 g3").submit("waits", shape("b", 6)).decide();
    let preemptibilities = |job| {
        Vec::from_iter(
            world.engine.diagnose(job, Instant(9)).unwrap().competitors.iter().map(|it| it.preemptibility),
        )
    };
    assert_eq!(preemptibilities("waits"), [Preemptibility::WithinQuota]);
    assert_eq!(
        preemptibilities("g2"),
        [Preemptibility::SameQueue, Preemptibility::SameQueue, Preemptibility::Regular]
    );
    let reasons = world.engine.diagnose("waits", Instant(9)).unwrap().flavors.remove(0).reasons;
    assert_eq!(reasons, [NoFitReason::Insufficient { resource: "cpu".into(), needed: 6, free: 4 }]);
}

#[derive(Clone, Debug)]
struct Arrival {
    queue: &'static str,
    at: i64,
    cpu: Amount,
    priority: i32,
    millis: i64,
}

/// Records when and where each regular workload starts and stops.
struct Timeline<'a> {
    arrivals: &'a [Arrival],
    grace: i64,
    log: BTreeMap<usize, Vec<(i64, String)>>,
    running: BTreeMap<usize, (Option<Name>, Amount)>,
}

impl JobModel<usize> for Timeline<'_> {
    fn started(
        &mut self,
        &job: &usize,
        given: &QuotaReservation,
        _: Option<i64>,
        now: Instant,
    ) -> Option<i64> {
        self.running.insert(job, (given.placement.cluster.clone(), self.arrivals[job].cpu));
        let there = self.running.values().filter(|(cluster, _)| *cluster == given.placement.cluster);
        assert!(
            there.map(|(_, cpu)| cpu).sum::<Amount>()
                <= if given.placement.cluster.is_some() { 6 } else { 10 }
        );
        self.record(job, format!("{:?}", given.placement.cluster), now);
        Some(self.arrivals[job].millis)
    }

    fn stopped(&mut self, &job: &usize, how: StopReason, now: Instant) {
        self.running.remove(&job);
        self.record(job, format!("{how:?}"), now);
    }

    fn grace_period(&self, &job: &usize) -> i64 {
        if self.arrivals[job].queue == "z" { self.grace } else { 0 }
    }
}

impl Timeline<'_> {
    fn record(&mut self, job: usize, what: String, now: Instant) {
        if self.arrivals[job].queue != "z" {
            self.log.entry(job).or_default().push((now.0, what));
        }
    }
}

/// Whether there is fair sharing, a fleet, preemption between regular workloads, and backfill.
type Rules = [bool; 4];

fn play(
    [fair, in_fleet, preempts, backfills]: Rules,
    arrivals: &[Arrival],
    grace: Option<i64>,
) -> BTreeMap<usize, Vec<(i64, String)>> {
    let mut world = World::with(if fair { fair_sharing() } else { Settings::default() });
    let policy =
        if preempts { preempting(5, Preempts::LowerPriority, Preempts::Any) } else { member("all", 5) };
    let owner = QueueSpec { backfill_after: backfills.then_some(500), ..policy };
    for (name, spec) in [("a", owner.clone()), ("b", owner), ("z", opportunistic(member("all", 0)))] {
        world.declare(name, if in_fleet { to_fleet(spec) } else { spec });
    }
    world.join(&[("east", visible(6)), ("west", visible(6))]);
    let (mut simulator, mut timeline) = (
        Simulator::new(world.engine),
        Timeline { arrivals, grace: grace.unwrap_or(0), log: BTreeMap::new(), running: BTreeMap::new() },
    );
    let mut coming =
        arrivals.iter().enumerate().filter(|(_, it)| grace.is_some() || it.queue != "z").peekable();
    while let Some(next) =
        coming.peek().map(|(_, it)| Instant(it.at)).into_iter().chain(simulator.next_end()).min()
    {
        let now = simulator.next_at().map_or(next, |at| at.min(next));
        while let Some((job, Arrival { queue, cpu, priority, millis, .. })) =
            coming.next_if(|(_, it)| it.at <= now.0)
        {
            let shape = Shape { runs: Runs::Anywhere, ..ranked(queue, *cpu, *priority) };
            simulator.submit(
                format!("{job:03}").into(),
                job,
                shape.into(),
                now,
                Some(*millis + 100),
                Submission::default(),
            );
        }
        simulator.advance(now, &mut timeline);
    }
    timeline.log
}

fn arrivals(most: usize) -> impl Strategy<Value = Vec<Arrival>> {
    let one = (prop::sample::select(&["a", "b", "z", "z"][..]), 0..10_000_i64, 1..6_i64, 0..3, 100..4000_i64);
    let arrival =
        |(queue, at, cpu, priority, millis)| Arrival { queue, at, cpu: i64::into(cpu), priority, millis };
    prop::collection::vec(one.prop_map(arrival), 1..most).prop_map(|mut all| {
        all.sort_by_key(|arrival| arrival.at);
        all
    })
}

#[test]
fn a_job_that_relies_on_anothers_victim_fares_the_same_whether_or_not_it_displaces_a_job_too() {
    let jobs = [
        ("a", 0, 3, 0),
        ("a", 10, 5, 2),
        ("a", 20, 5, 0),
        ("a", 30, 4, 1),
        ("z", 900, 1, 0),
        ("b", 1000, 2, 0),
    ];
    let jobs = jobs.map(|(queue, at, cpu, priority)| Arrival { queue, at, cpu, priority, millis: 3000 });
    let rules = [false, true, true, true];
    assert_eq!(play(rules, &jobs, Some(0)), play(rules, &jobs, None));
}

#[test]
fn displacing_a_job_does_not_move_a_backfill_reservation() {
    let early = [("z", 0, 1, 9000), ("a", 10, 5, 3000), ("a", 20, 1, 400), ("a", 30, 3, 2979)];
    let late = [("b", 100, 5, 3000), ("a", 600, 1, 2412), ("b", 601, 1, 2412), ("a", 900, 1, 900)];
    let job = |(queue, at, cpu, millis)| Arrival { queue, at, cpu, priority: (at == 601).into(), millis };
    let (rules, jobs) = ([false, true, false, true], [early, late].map(|jobs| jobs.map(job)).concat());
    assert_eq!(play(rules, &jobs, Some(0)), play(rules, &jobs, None));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(9), failure_persistence: None, ..Default::default() })]

    #[test]
    fn instant_opportunistic_exits_change_nothing_for_regular_jobs(rules: Rules, arrivals in arrivals(30)) {
        // The end of any deferred admission requeues a fleet's inadmissible jobs, which may find a share that has moved.
        prop_assume!(rules[..3] != [true; 3]);
        prop_assert_eq!(play(rules, &arrivals, Some(0)), play(rules, &arrivals, None));
    }

    #[test]
    fn an_unblocked_regular_job_starts_within_one_grace_period(rules: Rules, mut arrivals in arrivals(40)) {
        // All the regular workloads together fit on one worker.
        let mut left = 6;
        arrivals.retain(|it| {
            left -= if it.queue == "z" { 0 } else { it.cpu };
            it.queue == "z" || left >= 0
        });
        for (job, log) in play(rules, &arrivals, Some(700)) {
            prop_assert!(log[0].0 <= arrivals[job].at + 700 && log.len() == 2, "{job}: {log:?}");
        }
    }
}
