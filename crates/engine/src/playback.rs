//! An engine in virtual time, in a world where each decision takes effect at once, or after a grace period.
//!
//! How long a workload really runs is the [`Script`]'s to say, and never reaches the engine.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use crate::engine::Engine;
use crate::event::{Event, Offer, Outcome, Reservation};
use crate::workload::{Holding, Shape, Tenure, Waiting, Workload};
use crate::{Instant, Name};

/// What happens to workloads outside the engine. Each is known by a tag of type `T`.
pub trait Script<T> {
    /// Returns for how many milliseconds it would run, or `None` if for ever. Its time limit may cut that short.
    fn started(&mut self, tag: &T, given: &Reservation, time_limit: Option<i64>, now: Instant)
    -> Option<i64>;

    fn stopped(&mut self, tag: &T, how: Stop, now: Instant);

    /// For how many milliseconds it goes on running once it is preempted.
    fn grace(&self, _tag: &T) -> i64 {
        0
    }
}

/// Why a workload no longer runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Finished,
    OutOfTime,
    /// It waits again.
    Preempted,
}

/// Plays out what an engine decides.
pub struct Playback<T> {
    engine: Engine,
    jobs: HashMap<Name, Job<T>>,
    ends: BTreeSet<(Instant, Name)>,
    wake_at: Option<Instant>,
}

struct Job<T> {
    tag: T,
    /// `None` for one that was running before the playback began. It does not come back from a preemption.
    shape: Option<Arc<Shape>>,
    since: Instant,
    time_limit: Option<i64>,
    started_at: Instant,
    end: Option<(Instant, Stop)>,
}

impl<T> Playback<T> {
    /// The engine must not have workloads start one at a time.
    pub fn new(engine: Engine) -> Self {
        Self { engine, jobs: HashMap::default(), ends: BTreeSet::new(), wake_at: None }
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// For anything but workloads.
    pub fn apply(&mut self, event: Event) {
        self.engine.apply(event);
    }

    /// Puts a new workload in line.
    pub fn submit(&mut self, name: Name, tag: T, shape: Arc<Shape>, since: Instant, time_limit: Option<i64>) {
        let job = Job { tag, shape: Some(shape), since, time_limit, started_at: since, end: None };
        self.engine.apply(Event::Workload(name.clone(), job.waiting()));
        self.jobs.insert(name, job);
    }

    /// Takes on a workload that the engine already counts as running.
    pub(crate) fn adopt(&mut self, name: Name, tag: T, ends_at: Option<Instant>) {
        let (since, started_at) = Default::default();
        let end = ends_at.map(|at| (at, Stop::Finished));
        self.ends.extend(ends_at.map(|at| (at, name.clone())));
        self.jobs.insert(name, Job { tag, shape: None, since, time_limit: None, started_at, end });
    }

    /// A running workload makes no more progress, and keeps its quota until it is requeued.
    pub fn stall(&mut self, name: &Name) {
        if let Some((at, _)) = self.jobs.get_mut(name).and_then(|job| job.end.take()) {
            self.ends.remove(&(at, name.clone()));
        }
    }

    /// A running workload waits again, in its old place. The time that it has run comes off its limit.
    pub fn requeue(&mut self, name: &Name, now: Instant) {
        self.stall(name);
        let Some(job) = self.jobs.get_mut(name) else { return };
        job.time_limit = job.time_limit.map(|limit| (limit - (now.0 - job.started_at.0)).max(0));
        self.engine.apply(Event::Workload(name.clone(), job.waiting()));
    }

    /// When the next workload ends.
    pub fn next_end(&self) -> Option<Instant> {
        self.ends.first().map(|(at, _)| *at)
    }

    /// When to advance next, unless something comes from outside before then.
    pub fn next_at(&self) -> Option<Instant> {
        self.next_end().into_iter().chain(self.wake_at).min()
    }

    /// Ends the workloads that are due, and carries out decisions until there are none.
    pub fn advance(&mut self, now: Instant, script: &mut impl Script<T>) {
        loop {
            self.end_those_due(now, script);
            let Outcome { reservations, preemptions, wake_at, .. } = self.engine.decide(now);
            reservations.into_iter().for_each(|given| self.start(given, now, script));
            for victim in preemptions.iter().map(|each| &each.victim) {
                self.give_notice(victim, now, script);
            }
            self.wake_at = wake_at;
            if preemptions.is_empty() && self.next_at().is_none_or(|at| now < at) {
                return;
            }
        }
    }

    fn end_those_due(&mut self, now: Instant, script: &mut impl Script<T>) {
        while self.next_end().is_some_and(|at| at <= now)
            && let Some((_, name)) = self.ends.pop_first()
        {
            let Some(Job { tag, end: Some((_, how)), .. }) = self.jobs.get(&name) else { continue };
            script.stopped(tag, *how, now);
            if *how == Stop::Preempted {
                self.requeue(&name, now);
            } else {
                self.jobs.remove(&name);
                self.engine.apply(Event::Workload(name, None));
            }
        }
    }

    /// One that ends by itself within its grace has not been cut short.
    fn give_notice(&mut self, name: &Name, now: Instant, script: &impl Script<T>) {
        let Some(job) = self.jobs.get_mut(name) else { return };
        let stops_at = now.after(script.grace(&job.tag));
        if job.end.is_none_or(|(at, _)| stops_at < at) {
            if let Some((at, _)) = job.end.replace((stops_at, Stop::Preempted)) {
                self.ends.remove(&(at, name.clone()));
            }
            self.ends.insert((stops_at, name.clone()));
        }
    }

    fn start(&mut self, given: Reservation, now: Instant, script: &mut impl Script<T>) {
        let Some(job) = self.jobs.get_mut(&given.workload) else { return };
        let (time_limit, wanted) = (job.time_limit, script.started(&job.tag, &given, job.time_limit, now));
        let ways_to_end = [(wanted, Stop::Finished), (time_limit, Stop::OutOfTime)];
        let ends = ways_to_end.into_iter().filter_map(|(millis, how)| Some((now.after(millis?), how)));
        (job.started_at, job.end) = (now, ends.min_by_key(|(at, _)| *at));
        let (Reservation { workload, queue, pod_sets, place }, Some(shape)) = (given, &job.shape) else {
            return;
        };
        self.ends.extend(job.end.map(|(at, _)| (at, workload.clone())));

        if let Some(cluster) = place.cluster.clone().filter(|_| place.trial) {
            let offer =
                Offer { workload: workload.clone(), cluster, shape: Shape::clone(shape), trial: true };
            self.engine.apply(Event::Accepted(offer));
        }
        let (priority, since, admitted_at) = (shape.priority, job.since, Some(now));
        let tenure =
            Tenure { priority, since, time_limit, reserved_at: now, admitted_at, ..Tenure::default() };
        let holding = Holding { queue, local_queue: shape.local_queue.clone(), pod_sets, place, tenure };
        self.engine.apply(Event::Workload(workload, Some(Workload::Holding(holding))));
    }
}

impl<T> Job<T> {
    fn waiting(&self) -> Option<Workload> {
        let shape = Shape::clone(self.shape.as_ref()?);
        Some(Workload::Waiting(Waiting { shape, since: self.since, time_limit: self.time_limit }))
    }
}
