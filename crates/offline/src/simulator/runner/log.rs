//! Records every run of every job. The engine is never told how long a job really takes: only this log knows.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use roadstead_engine::{Instant, JobModel, Name, PastRun, QuotaReservation, RunTimes, StopReason};

use crate::simulator::jobs::{Class, Job};

/// One run of a job, from an admission to its end.
#[derive(Clone, Copy)]
pub struct Run {
    pub job: usize,
    /// When the job was submitted, or when its previous run ended.
    pub queued_at: i64,
    pub started_at: i64,
    pub ended_at: i64,
    /// An index into `Results::clusters`.
    pub cluster: Option<u32>,
    pub ending: Ending,
}

/// The CSV output has these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Finished,
    OutOfTime,
    Preempted,
    WorkerLost,
}

impl Ending {
    /// Whether the job has to start again from the beginning.
    pub fn must_restart(self) -> bool {
        matches!(self, Self::Preempted | Self::WorkerLost)
    }
}

pub struct Log<'a> {
    /// The engine's time at time 0.
    pub start: i64,
    jobs: &'a [Job],
    classes: &'a [Class],
    pub runs: Vec<Run>,
    /// The index of each job's latest run.
    latest: Vec<Option<u32>>,
    /// The running jobs. If run times are kept, each has its quota reservation and its time limit.
    running: BTreeMap<usize, Option<(QuotaReservation, Option<i64>)>>,
    pub clusters: IndexSet<Name>,
    pub run_times: RunTimes,
    keeps_run_times: bool,
    pub newly_ended: u64,
}

impl<'a> Log<'a> {
    pub fn new(jobs: &'a [Job], classes: &'a [Class], start: i64, keeps_run_times: bool) -> Self {
        let (running, clusters, run_times) = Default::default();
        let (runs, latest) = (Vec::with_capacity(jobs.len()), vec![None; jobs.len()]);
        Self {
            start,
            jobs,
            classes,
            runs,
            latest,
            running,
            clusters,
            run_times,
            keeps_run_times,
            newly_ended: 0,
        }
    }

    pub fn latest(&self, job: usize) -> Option<&Run> {
        self.runs.get(self.latest[job]? as usize)
    }

    /// Returns the jobs that never started, or have to start again.
    pub fn waiting(&self) -> impl Iterator<Item = usize> {
        (0..self.jobs.len()).filter(|job| self.latest(*job).is_none_or(|run| run.ending.must_restart()))
    }

    /// Ends the runs on a worker that has gone down, and returns their jobs.
    pub fn end_runs_on(&mut self, cluster: &str, now: i64) -> Vec<usize> {
        let Some(index) = self.clusters.get_index_of(cluster) else { return Vec::new() };
        let is_lost = |job: &usize| {
            let ends_later = |run: &Run| now < run.started_at + self.jobs[*job].duration;
            self.latest(*job).is_some_and(|run| run.cluster == Some(index as u32) && ends_later(run))
        };
        let lost: Vec<_> = self.running.keys().copied().filter(is_lost).collect();
        lost.iter().for_each(|job| self.end(*job, Ending::WorkerLost, now));
        lost
    }

    fn end(&mut self, job: usize, ending: Ending, now: i64) {
        let (Some(kept), Some(index)) = (self.running.remove(&job), self.latest[job]) else { return };
        let run = &mut self.runs[index as usize];
        (run.ended_at, run.ending) = (now, ending);
        self.newly_ended += u64::from(!ending.must_restart());
        if let Some((reservation, time_limit)) = kept.filter(|_| ending == Ending::Finished) {
            let past =
                PastRun { ended_at: Instant(self.start + now), millis: now - run.started_at, time_limit };
            self.run_times.record(&reservation.queue, &reservation.pod_sets, past);
        }
    }
}

impl JobModel<usize> for Log<'_> {
    fn started(
        &mut self,
        &job: &usize,
        reservation: &QuotaReservation,
        time_limit: Option<i64>,
        now: Instant,
    ) -> Option<i64> {
        let queued_at = self.latest(job).map_or(self.jobs[job].at, |earlier| earlier.ended_at);
        let cluster =
            reservation.placement.cluster.clone().map(|name| self.clusters.insert_full(name).0 as u32);
        self.latest[job] = Some(self.runs.len() as u32);
        let now = now.0 - self.start;
        let run = Run { job, queued_at, started_at: now, ended_at: now, cluster, ending: Ending::Finished };
        self.runs.push(run);
        self.running.insert(job, self.keeps_run_times.then(|| (reservation.clone(), time_limit)));
        Some(self.jobs[job].duration)
    }

    fn stopped(&mut self, &job: &usize, reason: StopReason, now: Instant) {
        let ending = match reason {
            StopReason::Finished => Ending::Finished,
            StopReason::OutOfTime => Ending::OutOfTime,
            StopReason::Preempted => Ending::Preempted,
            StopReason::DependencyFailed => return,
        };
        self.end(job, ending, now.0 - self.start);
    }

    fn grace_period(&self, &job: &usize) -> i64 {
        self.classes[self.jobs[job].class].grace_millis
    }
}
