//! Properties of backfill reservations in every history in which workloads end within their time limits.

use std::collections::BTreeMap;
use std::sync::Arc;

use proptest::collection::vec;
use proptest::prelude::{Strategy, any};
use proptest::{option, prop_oneof};
use roadstead_engine::*;

use crate::fleet_helpers::{to_fleet, visible};
use crate::properties::for_all;
use crate::world::*;

const QUEUES: [&str; 3] = ["a", "b", "q"];

#[derive(Clone, Debug)]
struct Job {
    after: i64,
    queue: usize,
    cpu: Amount,
    priority: i32,
    runs_for: i64,
    time_limit: Option<i64>,
}

/// As generated, the queues own nothing and all workloads have one priority, so none outranks a reservation.
#[derive(Clone, Debug)]
struct Case {
    fair: bool,
    /// The nominal quota of each queue in each flavor.
    nominal: Amount,
    /// Each queue's wait before backfill, StrictFIFO flag, borrowing limit, and whether it is in the inner cohort.
    queues: Vec<(Option<i64>, bool, Option<Amount>, bool)>,
    inner_limit: Option<Amount>,
    flavors: Vec<Amount>,
    workers: Vec<Amount>,
    jobs: Vec<Job>,
}

fn case(limited: f64) -> impl Strategy<Value = Case> {
    let limit = || option::weighted(0.3, 4..10 as Amount);
    let size = prop_oneof![3 => 1..3 as Amount, 1 => 3..9 as Amount];
    let slack = (0.0..1.0, 0..30_i64).prop_map(move |(draw, slack)| (draw < limited).then_some(slack));
    let job =
        (0..5_i64, 0..3_usize, size, 1..30_i64, slack).prop_map(|(after, queue, cpu, runs_for, slack)| Job {
            after,
            queue,
            cpu,
            priority: 0,
            runs_for,
            time_limit: slack.map(|slack| runs_for + slack),
        });
    let queues = vec((option::weighted(0.7, 0..20_i64), any::<bool>(), limit(), any::<bool>()), 3);
    let (flavors, workers) = (vec(6..14 as Amount, 1..3), vec(4..10 as Amount, 0..3));
    let parts = (any::<bool>(), queues, limit(), flavors, workers, vec(job, 1..50));
    parts.prop_map(|(fair, queues, inner_limit, flavors, workers, jobs)| Case {
        fair,
        nominal: 0,
        queues,
        inner_limit,
        flavors,
        workers,
        jobs,
    })
}

impl Case {
    fn engine(&self) -> Engine {
        let quotas = |quota: &dyn Fn(Amount) -> Quota| {
            groups(&Vec::from_iter(["x", "y"].into_iter().zip(self.flavors.iter().map(|it| quota(*it)))))
        };
        let owning_nothing = |borrowing_limit| quotas(&|_| Quota { borrowing_limit, ..Quota::default() });
        let mut world = World::with(if self.fair { fair_sharing() } else { Settings::default() });
        world.join(&Vec::from_iter(
            ["east", "west"].into_iter().zip(self.workers.iter().map(|it| visible(*it))),
        ));
        for (name, parent, groups) in
            [("all", None, quotas(&owning)), ("inner", Some("all".into()), owning_nothing(self.inner_limit))]
        {
            world
                .apply(Event::Cohort(name.into(), Some(CohortSpec { parent, groups, ..Default::default() })));
        }
        for (name, &(backfill_after, strict, limit, inner)) in QUEUES.into_iter().zip(&self.queues) {
            let member = member(if inner { "inner" } else { "all" }, 0);
            let groups = quotas(&|_| Quota { borrowing_limit: limit, ..owning(self.nominal) });
            let spec = QueueSpec { backfill_after, strict_fifo: strict, groups, ..member };
            world.declare(name, if self.workers.is_empty() { spec } else { to_fleet(spec) });
        }
        world.engine
    }

    /// Calls `watch` after each moment, and returns when each job started.
    fn play(&self, mut watch: impl FnMut(&Engine, &Starts, Instant)) -> Starts<'_> {
        let (mut simulator, mut starts) =
            (Simulator::new(self.engine()), Starts(&self.jobs, BTreeMap::new()));
        let arrivals =
            self.jobs.iter().scan(0, |time, job| Some(Instant(*time + job.after)).inspect(|at| *time = at.0));
        let mut arrivals = arrivals.enumerate().peekable();
        while let Some(now) = arrivals.peek().map(|(_, at)| *at).into_iter().chain(simulator.next_at()).min()
        {
            while let Some((index, _)) = arrivals.next_if(|(_, at)| *at == now) {
                let Job { queue, cpu, priority, time_limit, .. } = self.jobs[index];
                let shape = Arc::new(Shape { runs: Runs::Anywhere, ..ranked(QUEUES[queue], cpu, priority) });
                simulator.submit(
                    format!("{index:02}").into(),
                    index,
                    shape,
                    now,
                    time_limit,
                    Submission::default(),
                );
            }
            simulator.advance(now, &mut starts);
            watch(simulator.engine(), &starts, now);
        }
        starts
    }
}

struct Starts<'a>(&'a [Job], BTreeMap<usize, Instant>);

impl JobModel<usize> for Starts<'_> {
    fn started(&mut self, index: &usize, _: &QuotaReservation, _: Option<i64>, now: Instant) -> Option<i64> {
        assert_eq!(self.1.insert(*index, now), None);
        Some(self.0[*index].runs_for)
    }

    fn stopped(&mut self, _: &usize, how: StopReason, _: Instant) {
        assert_eq!(how, StopReason::Finished);
    }
}

fn index(reservation: &BackfillReservation) -> usize {
    reservation.workload().parse().unwrap()
}

/// An older reservation may start sooner than planned, and somewhere else. That is not backfill, so a planned start is
/// checked only while no other reservation is older.
#[test]
fn with_truthful_limits_no_backfilled_workload_delays_a_reservation() {
    for limited in [1.0, 0.8] {
        for_all(case(limited), |case| {
            let (mut planned, mut reserved) = (BTreeMap::new(), BTreeMap::<usize, Instant>::new());
            let starts = case.play(|engine, _, now| {
                let reservations: Vec<_> =
                    QUEUES.iter().filter_map(|queue| engine.backfill_reservation(queue)).collect();
                let made: Vec<_> =
                    reservations.iter().map(|it| *reserved.entry(index(it)).or_insert(now)).collect();
                let is_oldest = |time: &Instant| made.iter().filter(|other| *other <= time).count() == 1;
                for (reservation, _) in reservations.iter().zip(&made).filter(|(_, time)| is_oldest(time)) {
                    planned.extend(reservation.starts_by.map(|by| ((index(reservation), by), now)));
                }
            });
            let backfills = planned.iter().map(|(&(job, by), planned_at)| {
                assert!(starts.1[&job] <= by, "job {job} was promised {by:?} at {planned_at:?}");
                starts.1.range(job + 1..).filter(|(_, at)| planned_at <= at && **at < starts.1[&job]).count()
            });
            backfills.sum()
        });
    }
}

/// This test does not rely on the start that the engine predicts.
#[test]
fn with_exact_limits_or_none_the_first_reserved_job_starts_as_soon_as_if_nothing_came_after_it() {
    for limited in [true, false] {
        for_all(case(1.0), |mut case| {
            for job in &mut case.jobs {
                (job.after, job.time_limit) = (job.after.max(1), limited.then_some(job.runs_for));
            }
            case.queues.iter_mut().for_each(|queue| queue.0 = Some(0));
            if !limited {
                // With a choice and no time limits, the engine may reserve the placement that comes free later.
                case.flavors.truncate(1);
                case.workers.truncate(1);
            }
            let mut first = None;
            let with_all = case.play(|engine, _, _| {
                let reservations = QUEUES.iter().filter_map(|queue| engine.backfill_reservation(queue));
                first = first.or(reservations.map(index).min());
            });
            let Some(first) = first else { return 0 };
            let alone = Case { jobs: case.jobs[..=first].to_vec(), ..case.clone() };
            assert!(with_all.1[&first] <= alone.play(|_, _, _| ()).1[&first], "job {first}");
            case.jobs.len() - first - 1
        });
    }
}

#[test]
fn whatever_starts_in_the_end_without_backfill_does_with_it() {
    for_all(case(0.5), |case| {
        let mut plain = case.clone();
        plain.queues.iter_mut().for_each(|queue| queue.0 = None);
        let (with, without) = (case.play(|_, _, _| ()), plain.play(|_, _, _| ()));
        assert_eq!(without.1.keys().find(|job| !with.1.contains_key(job)), None);
        without.1.len()
    });
}

#[test]
fn no_reservation_blocks_another_queue_within_its_nominal_quota_or_a_higher_priority_in_its_own() {
    for_all(case(0.5), |mut case| {
        (case.nominal, case.inner_limit, case.workers) = (3, None, Vec::new());
        case.flavors.truncate(1);
        case.queues.iter_mut().for_each(|queue| queue.1 = false);
        case.jobs.iter_mut().for_each(|job| job.priority = i32::from(job.runs_for % 4 == 0));
        let mut reserved_moments = 0;
        case.play(|engine, starts, now| {
            let running = starts.1.iter().map(|(index, at)| (&case.jobs[*index], at));
            let running: Vec<_> = running.filter(|(job, at)| now.0 < at.0 + job.runs_for).collect();
            let used =
                |queue| running.iter().filter(|it| it.0.queue == queue).map(|it| it.0.cpu).sum::<Amount>();
            let free = case.flavors[0] + 3 * case.nominal - (0..3).map(used).sum::<Amount>();
            for (number, job) in case.jobs.iter().enumerate() {
                let own =
                    engine.backfill_reservation(QUEUES[job.queue]).map(|it| case.jobs[index(it)].priority);
                let is_exempt =
                    own.is_none_or(|it| it < job.priority) && used(job.queue) + job.cpu <= case.nominal;
                let waits = engine.pending_reason(&format!("{number:02}")).is_some();
                assert!(!(waits && is_exempt && job.cpu <= free), "job {number} at {now:?}");
            }
            reserved_moments +=
                usize::from(QUEUES.iter().any(|queue| engine.backfill_reservation(queue).is_some()));
        });
        reserved_moments
    });
}
