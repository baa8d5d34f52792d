//! Runs one variant, from the first arrival until no job is left that could start.

mod log;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::{AtomicU64, Ordering};

use fastrand::Rng;
use roadstead_engine::{Engine, Estimate, InactiveReason, Instant, Name, PendingReason, Simulator};
use roadstead_model::messages::{self, PendingContext};

use self::log::Log;
pub use self::log::{Ending, Run};
use super::Variant;
use super::jobs::Job;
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
}

pub fn run_variant(variant: &Variant, spec: &ScenarioSpec, ended_jobs: &AtomicU64) -> Results {
    let mut runner = Runner {
        variant,
        simulator: Simulator::new(Engine::new(variant.timeline.settings.clone())),
        log: Log::new(&variant.jobs.list, &variant.classes, spec.estimate_every.is_some()),
        next_job: 0,
        next_period: 0,
        stalled: BinaryHeap::new(),
        random: Rng::with_seed(!spec.seed),
        estimates: Vec::new(),
        estimated_up_to: 0,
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
    /// Returns the time of the next step. The engine may always have a timer, so timers alone do not prolong the run.
    fn next_at(&self) -> Option<i64> {
        let arrival = self.variant.jobs.list.get(self.next_job).map(|job| job.at);
        let period = self.variant.timeline.periods.get(self.next_period).map(|period| period.at);
        let requeue = self.stalled.peek().map(|Reverse((at, _))| *at);
        let end = self.simulator.next_end().map(|at| at.0);
        let first = [arrival, period, requeue, end].into_iter().flatten().min()?;
        Some(self.simulator.next_at().map_or(first, |at| first.min(at.0)))
    }

    fn advance(&mut self, now: i64) {
        let Variant { timeline, jobs, classes, .. } = self.variant;
        while let Some(period) = timeline.periods.get(self.next_period).filter(|period| period.at <= now) {
            self.next_period += 1;
            self.start_period(period);
        }
        while let Some(&Reverse((_, job))) = self.stalled.peek().filter(|Reverse((at, _))| *at <= now) {
            self.stalled.pop();
            self.simulator.requeue(&name_of(job), Instant(now));
        }
        while let Some(job) = jobs.list.get(self.next_job).filter(|job| job.at <= now) {
            let (index, time_limit) = (self.next_job, self.time_limit(job));
            let shape = classes[job.class].shape.clone();
            self.simulator.submit(name_of(index), index, shape, Instant(job.at), time_limit);
            self.next_job += 1;
        }
        self.simulator.advance(Instant(now), &mut self.log);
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
        let forecast = self.simulator.engine().snapshot(&self.log.run_times, Instant(now)).forecast(|| true);
        self.estimates.extend(waiting.into_iter().map(|job| match forecast.get(&name_of(job)) {
            Some(Estimate::At(start, _)) => (job, now, Some(start.0)),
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
            limit: &|flavor, reason| engine.limit(&class.cluster_queue, flavor, reason),
        };
        match engine.pending_reason(&name_of(job)) {
            None => "The job's worker never came back.".into(),
            Some(reason @ PendingReason::Inactive(InactiveReason::ChecksNotFound(_))) => {
                messages::why_pending(reason, &workload).message
                    + " For a fleet, list spec.workers, whose check is \"fleet\"."
            }
            Some(reason) => messages::why_pending(reason, &workload).message,
        }
    }
}
