//! Runs one variant, from the first arrival until no job is left that could start.

mod log;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};

use fastrand::Rng;
use roadstead_engine::{
    Engine, Estimate, InactiveReason, Instant, Name, PendingReason, Simulator, Submission,
};
use roadstead_model::messages::{self, PendingContext};

use self::log::Log;
pub use self::log::{Ending, Run};
use super::Variant;
use super::jobs::{Class, Job};
use super::scenario::{ScenarioSpec, TimeLimits};
use super::span::SECOND;
use super::timeline::Period;

pub struct Results {
    /// In the order in which they started.
    pub runs: Vec<Run>,
    /// The workers that `Run::cluster` refers to.
    pub clusters: Vec<Name>,
    /// The first start estimate of each job: the job, when the estimate was made, and the estimated start, if any.
    pub estimates: Vec<(usize, i64, Option<i64>)>,
    /// The jobs that are still pending at the end, each with the reason.
    pub stuck: Vec<(usize, String)>,
    pub ended_at: i64,
}

/// How many periods of budgets and windows of reservations may begin or end with no job ending, before the run stops.
const MAX_IDLE_BOUNDARIES: u32 = 64;

/// The engine orders jobs that arrive together by name, so names must sort as the jobs do.
fn name_of(job: usize) -> Name {
    format!("{job:08}").into()
}

struct Runner<'a> {
    variant: &'a Variant,
    simulator: Simulator<usize>,
    log: Log<'a>,
    next_job: usize,
    next_period: usize,
    /// The jobs on workers that are down, by the time at which each is requeued.
    stalled: BinaryHeap<Reverse<(i64, usize)>>,
    /// Draws one number for each job, so that a job has the same time limit in every variant.
    random: Rng,
    estimates: Vec<(usize, i64, Option<i64>)>,
    estimated_up_to: usize,
    /// The jobs that were beyond a limit's `queuedJobs` when they arrived.
    refused: HashSet<usize>,
    idle_boundaries: u32,
}

pub fn run_variant(variant: &Variant, spec: &ScenarioSpec, ended_jobs: &AtomicU64) -> Results {
    let mut runner = Runner {
        variant,
        simulator: Simulator::new(Engine::new(variant.timeline.settings.clone())),
        log: Log::new(
            &variant.jobs.list,
            &variant.classes,
            spec.start.as_millisecond(),
            spec.estimate_every.is_some(),
        ),
        next_job: 0,
        next_period: 0,
        stalled: BinaryHeap::new(),
        random: Rng::with_seed(!spec.seed),
        estimates: Vec::new(),
        estimated_up_to: 0,
        refused: HashSet::new(),
        idle_boundaries: 0,
    };
    let (mut ended_at, mut next_estimate) = (0, 0);
    while let Some(now) = runner.next_at() {
        runner.advance(now);
        if let Some(interval) = spec.estimate_every.filter(|_| next_estimate <= now) {
            runner.estimate(now);
            next_estimate = now + interval.0;
        }
        ended_jobs.fetch_add(std::mem::take(&mut runner.log.newly_ended), Ordering::Relaxed);
        ended_at = now;
    }
    let stuck = runner.log.waiting().map(|job| (job, runner.pending_message(job))).collect();
    let (runs, clusters) = (runner.log.runs, runner.log.clusters.into_iter().collect());
    Results { runs, clusters, estimates: runner.estimates, stuck, ended_at }
}

impl Runner<'_> {
    fn instant(&self, time: i64) -> Instant {
        Instant(self.log.start + time)
    }

    /// Returns the time of the next step. The engine may always have a timer, so timers alone do not prolong the run,
    /// except that a job may be waiting for a budget's renewal or a reservation's window.
    fn next_at(&self) -> Option<i64> {
        let arrival = self.variant.jobs.list.get(self.next_job).map(|job| job.at);
        let period = self.variant.timeline.periods.get(self.next_period).map(|period| period.at);
        let requeue = self.stalled.peek().map(|Reverse((at, _))| *at);
        let may_help = self.simulator.has_jobs() && self.idle_boundaries < MAX_IDLE_BOUNDARIES;
        let boundary = self.simulator.engine().next_boundary().filter(|_| may_help);
        let [end, boundary, timer] = [self.simulator.next_end(), boundary, self.simulator.next_at()]
            .map(|at| Some(at?.0 - self.log.start));
        let first = [arrival, period, requeue, end, boundary].into_iter().flatten().min()?;
        Some(timer.map_or(first, |at| first.min(at)))
    }

    fn advance(&mut self, now: i64) {
        let Variant { timeline, jobs, classes, .. } = self.variant;
        while let Some(period) = timeline.periods.get(self.next_period).filter(|period| period.at <= now) {
            self.next_period += 1;
            self.start_period(period);
        }
        while let Some(&Reverse((_, job))) = self.stalled.peek().filter(|Reverse((at, _))| *at <= now) {
            self.stalled.pop();
            self.simulator.requeue(&name_of(job), self.instant(now));
        }
        while let Some(job) = jobs.list.get(self.next_job).filter(|job| job.at <= now) {
            let (index, time_limit) = (self.next_job, self.time_limit(job));
            self.submit(index, &classes[job.class], job.at, time_limit);
            self.next_job += 1;
        }
        let at = self.instant(now);
        self.idle_boundaries +=
            u32::from(self.simulator.engine().next_boundary().is_some_and(|boundary| boundary <= at));
        self.simulator.advance(at, &mut self.log);
        if self.log.newly_ended > 0 {
            self.idle_boundaries = 0;
        }
    }

    fn submit(&mut self, index: usize, Class { shape, user, .. }: &Class, at: i64, time_limit: Option<i64>) {
        let at = self.instant(at);
        // Jobs that have arrived at the same time may start, and so make room for one more waiting job.
        if !self.simulator.may_queue(shape, user.as_ref()) {
            self.simulator.advance(at, &mut self.log);
        }
        if self.simulator.may_queue(shape, user.as_ref()) {
            let submission = Submission { user: user.clone(), ..Submission::default() };
            self.simulator.submit(name_of(index), index, shape.clone(), at, time_limit, submission);
        } else {
            self.refused.insert(index);
        }
    }

    /// Starts a period. The jobs on a worker that goes down are requeued when it returns, or when its timeout passes.
    fn start_period(&mut self, period: &Period) {
        period.events.iter().for_each(|event| self.simulator.apply(event.clone()));
        for worker in period.workers.iter().filter(|worker| !worker.is_up).map(|worker| &worker.name) {
            let is_back = |later: &&Period| later.workers.iter().any(|it| it.name == *worker && it.is_up);
            let later = &self.variant.timeline.periods[self.next_period..];
            let back_at = later.iter().find(is_back).map(|later| later.at);
            for job in self.log.end_runs_on(worker, period.at) {
                self.simulator.stall(&name_of(job));
                let queue = &self.variant.classes[self.variant.jobs.list[job].class].cluster_queue;
                let timeout = period.requeue_after.get(queue).copied().flatten();
                let timeout = timeout.map(|timeout| period.at.saturating_add(timeout));
                self.stalled.extend(back_at.into_iter().chain(timeout).min().map(|at| Reverse((at, job))));
            }
        }
    }

    fn time_limit(&mut self, job: &Job) -> Option<i64> {
        match self.variant.time_limits {
            TimeLimits::Declared => job.time_limit,
            TimeLimits::None => None,
            TimeLimits::Drawn(min, max) => {
                let millis = job.duration as f64 * (min + (max - min) * self.random.f64());
                Some(((millis / SECOND as f64).ceil() as i64).max(1) * SECOND)
            }
        }
    }

    /// Estimates the starts of the jobs that have arrived since the last estimate, and are still pending.
    fn estimate(&mut self, now: i64) {
        let new = std::mem::replace(&mut self.estimated_up_to, self.next_job)..self.next_job;
        let waiting: Vec<_> = new.filter(|job| self.log.latest(*job).is_none()).collect();
        if waiting.is_empty() {
            return;
        }
        let forecast =
            self.simulator.engine().snapshot(&self.log.run_times, self.instant(now)).forecast(|| true);
        self.estimates.extend(waiting.into_iter().map(|job| match forecast.get(&name_of(job)) {
            Some(Estimate::At(start, _)) => (job, now, Some(start.0 - self.log.start)),
            _ => (job, now, None),
        }));
    }

    fn pending_message(&self, job: usize) -> String {
        let engine = self.simulator.engine();
        let class = &self.variant.classes[self.variant.jobs.list[job].class];
        let workload = PendingContext {
            namespace: &class.shape.local_queue.namespace,
            local_queue: &class.shape.local_queue.name,
            cluster_queue: &class.cluster_queue,
            has_job: true,
            is_offer: false,
            awaits_victims: false,
            grows_back: false,
            closed_gates: &[],
            first_pod_set: class.shape.pod_sets.first().map_or("", |pod_set| &pod_set.name),
            victims: &[],
            backfill_reservation: None,
            avoided: &[],
            spent_budget: None,
            limit: &|flavor, reason| engine.limit(&class.cluster_queue, flavor, reason),
        };
        match engine.pending_reason(&name_of(job)) {
            None if self.refused.contains(&job) => {
                "The job was refused, since it was beyond a limit's queuedJobs.".into()
            }
            None => "The job's worker never came back.".into(),
            Some(reason @ PendingReason::Inactive(InactiveReason::ChecksNotFound(_))) => {
                messages::why_pending(reason, &workload).message
                    + " For a fleet, list spec.workers, whose check is \"fleet\"."
            }
            Some(reason) => messages::why_pending(reason, &workload).message,
        }
    }
}
