//! Properties of a site's rules in random histories. Each is checked against a plain list of runs, from which the
//! test works everything out afresh.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::{Strategy, any};
use proptest::sample::{Index, select};
use roadstead_engine::*;

use crate::fleet_helpers::{to_fleet, visible};
use crate::properties::for_all;
use crate::rules::{asking_for, budget, cpu_limit, reserving};
use crate::world::*;

const QUEUES: [&str; 2] = ["a", "b"];
const USERS: [&str; 3] = ["ann", "bo", "cy"];
/// The quota of each queue. They are in one cohort.
const QUOTA: Amount = 6;
const MINUTE: i64 = 60_000;
/// The histories end within the first day, and so within one period of a budget.
const END: Instant = Instant(23 * 60 * MINUTE);

#[derive(Clone, Debug)]
struct Job {
    at: i64,
    queue: usize,
    user: usize,
    cpu: Amount,
    priority: i32,
    runs_for: i64,
    time_limit: Option<i64>,
    fails: bool,
    is_member: bool,
    /// The jobs that this one waits for, which may arrive later.
    after: Option<(After, Vec<usize>)>,
}

#[derive(Clone, Debug)]
struct Case {
    jobs: Vec<Job>,
    strict_fifo: bool,
    preempts: bool,
    has_workers: bool,
    shares_among_users: bool,
    user_limit: Option<Amount>,
    running_jobs: Option<u32>,
    /// The CPU-minutes of each user.
    budget: Option<(Amount, WhenSpent)>,
    /// The CPUs that are reserved in the cohort, the window, and when the reservation is made.
    reservation: Option<(Amount, Range<i64>, i64)>,
}

fn minutes(range: Range<i64>) -> impl Strategy<Value = i64> {
    range.prop_map(|minutes| minutes * MINUTE)
}

fn jobs() -> impl Strategy<Value = Vec<Job>> {
    let after = option::weighted(
        0.25,
        (select(vec![After::Success, After::Failure, After::Any]), vec(any::<Index>(), 1..3)),
    );
    let job = (
        minutes(0..90),
        0..2_usize,
        0..3_usize,
        1..5 as Amount,
        0..2,
        minutes(1..40),
        option::of(minutes(1..50)),
        0..4,
        0..5,
        after,
    );
    vec(job, 1..25).prop_map(|all| {
        let count = all.len();
        let jobs = all.into_iter().map(
            |(at, queue, user, cpu, priority, runs_for, time_limit, fails, member, after)| {
                let after =
                    after.map(|(condition, on)| (condition, on.iter().map(|it| it.index(count)).collect()));
                Job {
                    at,
                    queue,
                    user,
                    cpu,
                    priority,
                    runs_for,
                    time_limit,
                    fails: fails == 0,
                    is_member: member == 0,
                    after,
                }
            },
        );
        jobs.collect()
    })
}

fn case() -> impl Strategy<Value = Case> {
    let budget = option::of((
        20..200 as Amount,
        select(vec![WhenSpent::Hold, WhenSpent::Drain, WhenSpent::Opportunistic]),
    ));
    let reservation = option::of((1..=2 * QUOTA, minutes(31..90), minutes(1..60), minutes(0..30)));
    let parts =
        (jobs(), any::<[bool; 4]>(), option::of(2..8 as Amount), option::of(1..5_u32), budget, reservation);
    parts.prop_map(
        |(
            jobs,
            [strict_fifo, preempts, has_workers, shares_among_users],
            user_limit,
            running_jobs,
            budget,
            reservation,
        )| {
            let reservation =
                reservation.map(|(cpu, start, length, made_at)| (cpu, start..start + length, made_at));
            Case {
                jobs,
                strict_fifo,
                preempts,
                has_workers,
                shares_among_users,
                user_limit,
                running_jobs,
                budget,
                reservation,
            }
        },
    )
}

#[derive(Clone, Debug)]
struct Run {
    job: usize,
    time: Range<i64>,
    terms: AdmissionTerms,
}

struct History<'a> {
    jobs: &'a [Job],
    runs: Vec<Run>,
    ends: BTreeMap<usize, (i64, JobOutcome)>,
}

impl JobModel<usize> for History<'_> {
    fn started(
        &mut self,
        &job: &usize,
        given: &QuotaReservation,
        _: Option<i64>,
        now: Instant,
    ) -> Option<i64> {
        self.runs.push(Run { job, time: now.0..i64::MAX, terms: given.terms.clone() });
        Some(self.jobs[job].runs_for)
    }

    fn stopped(&mut self, &job: &usize, how: StopReason, now: Instant) {
        self.runs
            .iter_mut()
            .filter(|run| run.job == job && run.time.end == i64::MAX)
            .for_each(|run| run.time.end = now.0);
        let outcome = if how == StopReason::Finished { self.outcome(&job) } else { JobOutcome::Failed };
        self.ends.extend((how != StopReason::Preempted).then_some((job, (now.0, outcome))));
    }

    fn outcome(&self, &job: &usize) -> JobOutcome {
        if self.jobs[job].fails { JobOutcome::Failed } else { JobOutcome::Succeeded }
    }

    fn grace_period(&self, _: &usize) -> i64 {
        MINUTE
    }
}

impl History<'_> {
    fn running(&self, at: i64) -> impl Iterator<Item = (&Job, &Run)> {
        self.runs.iter().filter(move |run| run.time.contains(&at)).map(|run| (&self.jobs[run.job], run))
    }

    fn cpu(&self, at: i64, counts: impl Fn(&Job, &Run) -> bool) -> Amount {
        self.running(at).filter(|(job, run)| counts(job, run)).map(|(job, _)| job.cpu).sum()
    }

    fn charged(&self, user: usize, until: i64) -> Amount {
        let runs =
            self.runs.iter().filter(|run| self.jobs[run.job].user == user && !run.terms.is_opportunistic);
        runs.map(|run| {
            self.jobs[run.job].cpu * Amount::from((run.time.end.min(until) - run.time.start).max(0))
        })
        .sum()
    }

    /// True if a job's dependencies had been met by this time.
    fn is_free_to_start(&self, job: &Job, at: i64) -> bool {
        let Some((condition, on)) = &job.after else { return true };
        let ended = on
            .iter()
            .map(|other| self.ends.get(other).filter(|(end, _)| *end <= at).map(|(_, outcome)| *outcome));
        ended.collect::<Option<Vec<_>>>().is_some_and(|all| match condition {
            After::Success => !all.contains(&JobOutcome::Failed),
            After::Failure => all.contains(&JobOutcome::Failed),
            After::Any => true,
        })
    }
}

fn name_of(job: usize) -> Name {
    format!("{job:02}").into()
}

impl Case {
    fn engine(&self) -> Engine {
        let rules = QueueRules {
            user_limits: Vec::from_iter(self.user_limit.map(|cpu| cpu_limit(&[], cpu))),
            local_queue_limits: vec![LimitRule { running_jobs: self.running_jobs, ..LimitRule::default() }],
            user_half_life: self.shares_among_users.then_some(60 * MINUTE),
            ..QueueRules::default()
        };
        let policy = if self.preempts { Preempts::LowerPriority } else { Preempts::Never };
        let spec = QueueSpec { rules, strict_fifo: self.strict_fifo, ..preempting(QUOTA, policy, policy) };
        let mut world = World::default();
        world.join(&[("east", visible(2 * QUOTA)), ("west", visible(QUOTA))]);
        QUEUES.iter().for_each(|name| {
            _ = world.declare(name, if self.has_workers { to_fleet(spec.clone()) } else { spec.clone() })
        });
        let each = self.budget.map(|(minutes, when_spent)| {
            budget(BudgetSubject::EachUser, minutes * Amount::from(MINUTE), when_spent)
        });
        world.apply(Event::Budget("each".into(), each));
        world.engine
    }

    fn submit(&self, index: usize, simulator: &mut Simulator<usize>, history: &History) {
        let job = &self.jobs[index];
        let terms = ShapeTerms { grace_millis: MINUTE, ..ShapeTerms::default() };
        let plain = Shape { runs: Runs::Anywhere, terms, ..ranked(QUEUES[job.queue], job.cpu, job.priority) };
        let shape =
            if job.is_member && self.reservation.is_some() { asking_for("class", plain) } else { plain };
        let dependencies = job.after.as_ref().map(|(condition, on)| {
            let on = on.iter().map(|other| {
                let outcome = history.ends.get(other).map(|(_, outcome)| *outcome);
                Dependency { workload: name_of(*other), job: name_of(*other), condition: *condition, outcome }
            });
            Arc::new(Dependencies { on: on.collect(), unresolved: None })
        });
        let submission =
            Submission { user: Some(USERS[job.user].into()), dependencies, default_time_left: None };
        simulator.submit(name_of(index), index, shape.into(), Instant(job.at), job.time_limit, submission);
    }

    /// Calls `watch` after each moment.
    fn play(&self, mut watch: impl FnMut(&Engine, &History, i64)) -> History<'_> {
        let mut simulator = Simulator::new(self.engine());
        let (mut history, mut last) =
            (History { jobs: &self.jobs, runs: Vec::new(), ends: BTreeMap::new() }, -1);
        let times =
            Vec::from_iter(self.jobs.iter().map(|job| job.at).chain(self.reservation.iter().map(|it| it.2)));
        let next_event = |last: i64| times.iter().copied().filter(|at| last < *at).min();
        while let Some(now) = next_event(last)
            .into_iter()
            .chain(simulator.next_at().filter(|at| *at < END).map(|at| at.0))
            .min()
        {
            assert!(last < now, "the decisions at {now} do not stop");
            if let Some((cpu, window, _)) = self.reservation.clone().filter(|it| it.2 == now) {
                let class = reserving(
                    QueueOrCohort::Cohort("all".into()),
                    cpu,
                    window.start,
                    window.end - window.start,
                );
                simulator.apply(Event::AdvanceReservation("class".into(), Some(class)));
            }
            (0..self.jobs.len())
                .filter(|job| self.jobs[*job].at == now)
                .for_each(|job| self.submit(job, &mut simulator, &history));
            simulator.advance(Instant(now), &mut history);
            watch(simulator.engine(), &history, now);
            last = now;
        }
        history
    }

    fn is_within_limits(&self, job: &Job, history: &History, at: i64) -> bool {
        let used = history.cpu(at, |other, _| (other.queue, other.user) == (job.queue, job.user));
        let running = history.running(at).filter(|(other, _)| other.queue == job.queue).count();
        self.user_limit.is_none_or(|max| used + job.cpu <= max)
            && self.running_jobs.is_none_or(|max| running < max as usize)
    }
}

#[test]
fn no_limit_is_ever_passed() {
    for_all(case(), |case| {
        let history = case.play(|_, _, _| ());
        for Run { job, time, .. } in &history.runs {
            let (Job { queue, user, .. }, at) = (case.jobs[*job].clone(), time.start);
            assert!(history.cpu(at, |_, _| true) <= 2 * QUOTA);
            assert!(
                history.cpu(at, |it, _| (it.queue, it.user) == (queue, user))
                    <= case.user_limit.unwrap_or(Amount::MAX),
                "job {job}"
            );
            assert!(
                history.running(at).filter(|(it, _)| it.queue == queue).count()
                    <= case.running_jobs.unwrap_or(u32::MAX) as usize
            );
        }
        history.runs.len()
    });
}

#[test]
fn no_dependent_starts_early_and_none_fails_that_could_start() {
    for_all(case(), |case| {
        let history = case.play(|_, _, _| ());
        for Run { job, time, .. } in &history.runs {
            assert!(history.is_free_to_start(&case.jobs[*job], time.start), "job {job}");
        }
        for job in history.ends.keys().filter(|job| history.runs.iter().all(|run| run.job != **job)) {
            assert!(!history.is_free_to_start(&case.jobs[*job], END.0), "job {job}");
        }
        history.runs.iter().filter(|run| case.jobs[run.job].after.is_some()).count()
    });
}

/// A regular job that starts just before the window can leave an opportunistic job too little time to stop.
#[test]
fn a_reservations_quota_is_free_throughout_its_window_or_it_reports_why_not() {
    for_all(case(), |case| {
        let Some((cpu, window, _)) = case.reservation.clone() else { return 0 };
        let mut stopping_at = Vec::new();
        let history = case.play(|engine, _, now| {
            let obstacle =
                engine.advance_reservation_report(&"class".into()).and_then(|report| report.obstacle);
            stopping_at.extend((obstacle == Some(ReservationObstacle::Stopping)).then_some(now));
        });
        let starts = history.runs.iter().map(|run| run.time.start).filter(|at| window.contains(at));
        for at in starts.chain([window.start]) {
            let is_reported = at < window.start + MINUTE && stopping_at.contains(&at);
            let counts = |job: &Job, run: &Run| !(job.is_member || is_reported && run.terms.is_opportunistic);
            assert!(history.cpu(at, counts) <= 2 * QUOTA - cpu, "at {at}: {:?}", history.runs);
            assert!(history.cpu(at, |job, _| job.is_member) <= cpu, "at {at}");
        }
        let members = history.runs.iter().filter(|run| case.jobs[run.job].is_member);
        members.inspect(|run| assert!(window.contains(&run.time.start), "{run:?}")).count()
    });
}

#[test]
fn budgets_add_up_to_the_usage_and_no_charged_job_starts_on_a_spent_one() {
    for_all(case(), |case| {
        let Some((total, when_spent)) = case.budget.map(|(minutes, it)| (minutes * Amount::from(MINUTE), it))
        else {
            return 0;
        };
        let history = case.play(|engine, history, now| {
            let balances = engine.budget_report("each", Instant(now)).unwrap().balances;
            for (index, user) in USERS.iter().enumerate() {
                let spent =
                    balances.iter().find(|it| it.user.as_deref() == Some(user)).map_or(0, |it| it.spent);
                assert_eq!(spent, history.charged(index, now), "{user} at {now}");
                // A drained job is still charged for its grace period.
                assert!(
                    when_spent != WhenSpent::Drain || spent <= total + 2 * QUOTA * Amount::from(MINUTE + 1),
                    "{user} at {now}"
                );
            }
        });
        let charged = history.runs.iter().filter(|run| !run.terms.is_opportunistic);
        charged
            .inspect(|run| {
                assert!(history.charged(case.jobs[run.job].user, run.time.start) < total, "{run:?}")
            })
            .count()
    });
}

/// Whatever waits is either held back by a rule or too large for what is free. Under StrictFIFO the quota may also be
/// kept for a job that is too large, and never for one that a rule holds back.
#[test]
fn a_job_that_a_rule_holds_back_delays_nobody() {
    for_all(case(), |case| {
        let case = Case { budget: None, reservation: None, preempts: false, has_workers: false, ..case };
        let mut held_back = 0;
        case.play(|engine, history, now| {
            let waiting = case
                .jobs
                .iter()
                .enumerate()
                .filter(|(index, _)| engine.pending_reason(&name_of(*index)).is_some());
            let (eligible, others): (Vec<_>, Vec<_>) = waiting.partition(|(_, job)| {
                history.is_free_to_start(job, now) && case.is_within_limits(job, history, now)
            });
            let free = 2 * QUOTA - history.cpu(now, |_, _| true);
            for (index, job) in &eligible {
                let is_blocked = case.strict_fifo && eligible.iter().any(|(_, other)| other.cpu > free);
                assert!(
                    job.cpu > free || is_blocked,
                    "job {index} at {now}: {:?}",
                    engine.pending_reason(&name_of(*index))
                );
            }
            held_back += others.len();
        });
        held_back
    });
}

/// The controller saves the spending now and then. A new engine gets the last save, and the Workloads that it finds.
#[test]
fn a_budget_adds_up_through_a_crash() {
    let runs = vec((0..100_i64, 1..100_i64, 1..5 as Amount), 1..10);
    for_all((runs, 0..150_i64, 0..60_i64), |(runs, saved_at, downtime)| {
        let restarted_at = saved_at + downtime;
        let used = |until: i64| {
            runs.iter()
                .map(|(start, length, cpu)| cpu * Amount::from((until - start).clamp(0, *length)))
                .sum::<Amount>()
        };
        let reserved = |start: i64, cpu: Amount| {
            let mut world = World::default();
            world.declare("q", queue(100)).at(start).submit("w", shape("q", cpu)).decide();
            world.given["w"].clone()
        };
        let spending =
            Spending { until: Instant(saved_at), charges: vec![(None, "cpu".into(), used(saved_at))] };
        let mut world = World::default();
        world.declare("q", queue(100)).apply(Event::Budget(
            "grant".into(),
            Some(budget(BudgetSubject::Queue("q".into()), 1 << 40, WhenSpent::Hold)),
        ));
        world.apply(Event::BudgetSpent("grant".into(), spending));
        let mut ends = BTreeMap::new();
        for (index, &(start, length, cpu)) in runs.iter().enumerate().filter(|(_, run)| run.0 <= restarted_at)
        {
            world.apply(Event::PastUsage(
                reserved(start, cpu).into(),
                Instant(restarted_at.min(start + length)),
            ));
            if restarted_at < start + length {
                world.apply(Event::Workload(name_of(index), Some(Workload::Reserved(reserved(start, cpu)))));
                ends.insert((start + length, index), cpu);
            }
        }
        world.at(restarted_at).decide();
        let spent = |world: &World| {
            world.engine.budget_report("grant", Instant(world.now)).unwrap().balances[0].spent
        };
        assert_eq!(spent(&world), used(restarted_at));
        ends.keys().for_each(|(end, index)| _ = world.at(*end).finish(&name_of(*index)).decide());
        let rest: Amount = ends.iter().map(|((end, _), cpu)| cpu * Amount::from(end - restarted_at)).sum();
        assert_eq!(spent(&world), used(restarted_at) + rest);
        runs.len()
    });
}
