//! Playing one variant, from its first arrival until nothing is left that could start.

mod log;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::Ordering;

use fastrand::Rng;
use roadstead_engine::{Engine, Estimate, Inactive, Instant, Name, Playback, Why};
use roadstead_model::messages;
use roadstead_model::messages::PendingWorkload;

use self::log::Log;
pub use self::log::{Ending, Run};
use super::jobs::Job;
use super::scenario::TimeLimits;
use super::span::SECOND;
use super::world::Stage;
use super::{Progress, Simulation, Variant};

pub struct Results {
    /// In the order in which they began.
    pub runs: Vec<Run>,
    /// Those that runs have, by index.
    pub clusters: Vec<Name>,
    /// The first that each job was given before it first started, if any: when it was made, and what it said.
    pub estimates: Vec<(usize, i64, Option<i64>)>,
    /// Jobs that still wait at the end, with why.
    pub stuck: Vec<(usize, String)>,
    pub ended_at: i64,
}

/// Jobs that arrive together are served by name, so names sort as the jobs do.
fn name_of(job: usize) -> Name {
    format!("{job:08}").into()
}

struct Player<'a> {
    variant: &'a Variant,
    playback: Playback<usize>,
    log: Log<'a>,
    next_job: usize,
    next_stage: usize,
    /// Jobs on a worker that is down, by when each is given up.
    stalled: BinaryHeap<Reverse<(i64, usize)>>,
    /// It draws one number for each job, so that a job has the same limit in every variant.
    random: Rng,
    estimates: Vec<(usize, i64, Option<i64>)>,
    estimated_up_to: usize,
}

pub fn play(variant: &Variant, simulation: &Simulation, progress: &Progress) -> Results {
    let mut player = Player {
        variant,
        playback: Playback::new(Engine::new(variant.world.settings.clone())),
        log: Log::new(&variant.jobs.list, &variant.classes, simulation.estimate_every.is_some()),
        next_job: 0,
        next_stage: 0,
        stalled: BinaryHeap::new(),
        random: Rng::with_seed(!simulation.seed),
        estimates: Vec::new(),
        estimated_up_to: 0,
    };
    let (mut ended_at, mut next_estimate) = (0, 0);
    while let Some(now) = player.next_at() {
        player.advance(now);
        if let Some(pause) = simulation.estimate_every.filter(|_| next_estimate <= now) {
            player.estimate(now);
            next_estimate = now + pause;
        }
        progress.0.fetch_add(std::mem::take(&mut player.log.newly_ended), Ordering::Relaxed);
        ended_at = now;
    }
    let stuck = player.log.waiting().map(|job| (job, player.why(job))).collect();
    let (runs, clusters) = player.log.close();
    Results { runs, clusters, estimates: player.estimates, stuck, ended_at }
}

impl Player<'_> {
    /// The engine may always have something to come back to, which alone is no reason to go on.
    fn next_at(&self) -> Option<i64> {
        let arrival = self.variant.jobs.list.get(self.next_job).map(|job| job.at);
        let stage = self.variant.world.stages.get(self.next_stage).map(|stage| stage.at);
        let given_up = self.stalled.peek().map(|Reverse((at, _))| *at);
        let first = [arrival, stage, given_up, self.playback.next_end().map(|at| at.0)]
            .into_iter()
            .flatten()
            .min()?;
        Some(self.playback.next_at().map_or(first, |at| first.min(at.0)))
    }

    fn advance(&mut self, now: i64) {
        let Variant { world, jobs, classes, .. } = self.variant;
        while let Some(stage) = world.stages.get(self.next_stage).filter(|stage| stage.at <= now) {
            self.next_stage += 1;
            self.enter(stage);
        }
        while let Some(&Reverse((_, job))) = self.stalled.peek().filter(|Reverse((at, _))| *at <= now) {
            self.stalled.pop();
            self.playback.requeue(&name_of(job), Instant(now));
        }
        while let Some(job) = jobs.list.get(self.next_job).filter(|job| job.at <= now) {
            let (index, shape, time_limit) =
                (self.next_job, classes[job.class].shape.clone(), self.time_limit(job));
            self.playback.submit(name_of(index), index, shape, Instant(job.at), time_limit);
            self.next_job += 1;
        }
        self.playback.advance(Instant(now), &mut self.log);
    }

    /// The jobs on a worker that goes down are lost. They wait again when it is back, or is given up.
    fn enter(&mut self, stage: &Stage) {
        stage.events.iter().for_each(|event| self.playback.apply(event.clone()));
        for worker in stage.workers.iter().filter(|it| !it.is_up).map(|it| &it.name) {
            let has_it = |later: &&Stage| later.workers.iter().any(|it| it.name == *worker && it.is_up);
            let back_at =
                self.variant.world.stages[self.next_stage..].iter().find(has_it).map(|later| later.at);
            for job in self.log.lose_all_on(worker, stage.at) {
                self.playback.stall(&name_of(job));
                let queue = &self.variant.classes[self.variant.jobs.list[job].class].cluster_queue;
                let timeout = stage
                    .lost_after
                    .get(queue)
                    .copied()
                    .flatten()
                    .map(|after| stage.at.saturating_add(after));
                self.stalled.extend(back_at.into_iter().chain(timeout).min().map(|at| Reverse((at, job))));
            }
        }
    }

    fn time_limit(&mut self, job: &Job) -> Option<i64> {
        match self.variant.time_limits {
            TimeLimits::Declared => job.time_limit,
            TimeLimits::None => None,
            TimeLimits::Drawn(least, most) => {
                let millis = job.duration as f64 * (least + (most - least) * self.random.f64());
                Some(((millis / SECOND as f64).ceil() as i64).max(1) * SECOND)
            }
        }
    }

    /// For the jobs that have arrived since the last time, and have yet to start.
    fn estimate(&mut self, now: i64) {
        let new = std::mem::replace(&mut self.estimated_up_to, self.next_job)..self.next_job;
        let waiting: Vec<_> = new.filter(|job| !self.log.has_started(*job)).collect();
        if waiting.is_empty() {
            return;
        }
        let forecast = self.playback.engine().snapshot(self.log.run_times(), Instant(now)).forecast(|| true);
        self.estimates.extend(waiting.into_iter().map(|job| match forecast.get(&name_of(job)) {
            Some(Estimate::At(start, _)) => (job, now, Some(start.0)),
            _ => (job, now, None),
        }));
    }

    fn why(&self, job: usize) -> String {
        let (engine, class) =
            (self.playback.engine(), &self.variant.classes[self.variant.jobs.list[job].class]);
        let waiter = PendingWorkload {
            namespace: &class.shape.local_queue.namespace,
            local_queue: &class.shape.local_queue.name,
            cluster_queue: &class.cluster_queue,
            has_job: true,
            is_offer: false,
            awaits_victims: false,
            closed_gates: &[],
            first_pod_set: class.shape.pod_sets.first().map_or("", |pod_set| &pod_set.name),
            awaited: &[],
            booking: None,
            avoided: &[],
            limit: &|flavor, misfit| engine.limit(&class.cluster_queue, flavor, misfit),
        };
        match engine.why(&name_of(job)) {
            None => "Its worker never came back.".into(),
            Some(why @ Why::Inactive(Inactive::ChecksNotFound(_))) => {
                messages::waiting(why, &waiter).message
                    + " For a fleet, list spec.workers, whose check is \"fleet\"."
            }
            Some(why) => messages::waiting(why, &waiter).message,
        }
    }
}
