//! What happens to each job. Only this knows how long a job really takes.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use roadstead_engine::{Instant, Name, PastRun, Reservation, RunTimes, Script, Stop};

use crate::simulator::jobs::{Class, Job};

/// One job from one admission on.
#[derive(Clone, Copy)]
pub struct Run {
    pub job: usize,
    /// Since when it had been waiting.
    pub queued_at: i64,
    pub started_at: i64,
    pub ended_at: i64,
    /// An index among the clusters of its results.
    pub cluster: Option<u32>,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Finished,
    OutOfTime,
    Preempted,
    WorkerLost,
}

impl Ending {
    /// Whether the job has to start again from the beginning.
    pub fn is_setback(self) -> bool {
        matches!(self, Self::Preempted | Self::WorkerLost)
    }
}

pub struct Log<'a> {
    jobs: &'a [Job],
    classes: &'a [Class],
    runs: Vec<Run>,
    /// The index of each job's latest run.
    latest: Vec<Option<u32>>,
    /// The jobs that run, with what they were given and their limit, if run times are kept.
    running: BTreeMap<usize, Option<(Reservation, Option<i64>)>>,
    clusters: IndexSet<Name>,
    run_times: RunTimes,
    keeps_run_times: bool,
    pub newly_ended: u64,
}

impl<'a> Log<'a> {
    pub fn new(jobs: &'a [Job], classes: &'a [Class], keeps_run_times: bool) -> Self {
        let (running, clusters, run_times) = Default::default();
        let (runs, latest) = (Vec::with_capacity(jobs.len()), vec![None; jobs.len()]);
        Self { jobs, classes, runs, latest, running, clusters, run_times, keeps_run_times, newly_ended: 0 }
    }

    fn latest(&self, job: usize) -> Option<&Run> {
        self.runs.get(self.latest[job]? as usize)
    }

    pub fn has_started(&self, job: usize) -> bool {
        self.latest[job].is_some()
    }

    pub fn run_times(&self) -> &RunTimes {
        &self.run_times
    }

    /// Once nothing runs, these are the jobs that have not got to their end.
    pub fn waiting(&self) -> impl Iterator<Item = usize> {
        (0..self.jobs.len()).filter(|job| self.latest(*job).is_none_or(|run| run.ending.is_setback()))
    }

    /// Returns the jobs that ran there.
    pub fn lose_all_on(&mut self, cluster: &str, now: i64) -> Vec<usize> {
        let Some(index) = self.clusters.get_index_of(cluster) else { return Vec::new() };
        let is_lost = |job: &usize| {
            self.latest(*job).is_some_and(|run| {
                run.cluster == Some(index as u32) && now < run.started_at + self.jobs[*job].duration
            })
        };
        let lost: Vec<_> = self.running.keys().copied().filter(is_lost).collect();
        lost.iter().for_each(|job| _ = self.end(*job, Ending::WorkerLost, now));
        lost
    }

    fn end(&mut self, job: usize, ending: Ending, now: i64) -> Option<()> {
        let (given, run) = (self.running.remove(&job)?, self.runs.get_mut(self.latest[job]? as usize)?);
        (run.ended_at, run.ending) = (now, ending);
        self.newly_ended += u64::from(!ending.is_setback());
        let (given, time_limit) = given.filter(|_| ending == Ending::Finished)?;
        let past = PastRun { ended_at: Instant(now), millis: now - run.started_at, time_limit };
        self.run_times.record(&given.queue, &given.pod_sets, past);
        Some(())
    }

    pub fn close(self) -> (Vec<Run>, Vec<Name>) {
        (self.runs, self.clusters.into_iter().collect())
    }
}

impl Script<usize> for Log<'_> {
    fn started(
        &mut self,
        &job: &usize,
        given: &Reservation,
        time_limit: Option<i64>,
        now: Instant,
    ) -> Option<i64> {
        let queued_at = self.latest(job).map_or(self.jobs[job].at, |earlier| earlier.ended_at);
        let cluster = given.place.cluster.clone().map(|name| self.clusters.insert_full(name).0 as u32);
        self.latest[job] = Some(self.runs.len() as u32);
        self.runs.push(Run {
            job,
            queued_at,
            started_at: now.0,
            ended_at: now.0,
            cluster,
            ending: Ending::Finished,
        });
        self.running.insert(job, self.keeps_run_times.then(|| (given.clone(), time_limit)));
        Some(self.jobs[job].duration)
    }

    fn stopped(&mut self, &job: &usize, how: Stop, now: Instant) {
        let ending = match how {
            Stop::Finished => Ending::Finished,
            Stop::OutOfTime => Ending::OutOfTime,
            Stop::Preempted => Ending::Preempted,
        };
        self.end(job, ending, now.0);
    }

    fn grace(&self, &job: &usize) -> i64 {
        self.classes[self.jobs[job].class].grace_millis
    }
}
