//! Drives an engine in virtual time. Each decision takes effect at once, or after a victim's grace period.
//!
//! A `JobModel` says how long each workload really runs. The engine never learns that.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use crate::{
    Engine, Event, Instant, Name, Offer, Outcome, PendingWorkload, QuotaReservation, ReservationState,
    ReservedWorkload, Shape, Workload,
};

/// How many decisions one call to `advance` makes at most, so that a caller can always stop a simulation.
const MAX_DECISIONS: usize = 256;

/// How workloads behave outside the engine. Each workload is identified by a tag of type `T`.
pub trait JobModel<T> {
    /// Returns how many milliseconds the workload would run, or `None` for ever. The time limit may cut the run short.
    fn started(&mut self, tag: &T, given: &QuotaReservation, limit: Option<i64>, now: Instant)
    -> Option<i64>;

    fn stopped(&mut self, tag: &T, reason: StopReason, now: Instant);

    /// Returns how many milliseconds the workload goes on running once it is preempted.
    fn grace_period(&self, _tag: &T) -> i64 {
        0
    }
}

/// Why a workload no longer runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    Finished,
    OutOfTime,
    /// The workload is pending again.
    Preempted,
}

/// Carries out an engine's decisions in virtual time.
pub struct Simulator<T> {
    engine: Engine,
    jobs: HashMap<Name, Job<T>>,
    ends: BTreeSet<(Instant, Name)>,
    wake_at: Option<Instant>,
}

struct Job<T> {
    tag: T,
    /// `None` for a job that was running before the simulation began. Such a job is not requeued after a preemption.
    shape: Option<Arc<Shape>>,
    queued_at: Instant,
    time_limit: Option<i64>,
    started_at: Instant,
    end: Option<(Instant, StopReason)>,
}

impl<T> Simulator<T> {
    /// Returns a simulator for an engine, which must not have `block_admission` set.
    pub fn new(engine: Engine) -> Self {
        Self { engine, jobs: HashMap::default(), ends: BTreeSet::new(), wake_at: None }
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Applies an event, which must not be about a workload.
    pub fn apply(&mut self, event: Event) {
        self.engine.apply(event);
    }

    /// Queues a new workload.
    pub fn submit(&mut self, name: Name, tag: T, shape: Arc<Shape>, at: Instant, time_limit: Option<i64>) {
        let job = Job { tag, shape: Some(shape), queued_at: at, time_limit, started_at: at, end: None };
        self.engine.apply(Event::Workload(name.clone(), job.as_pending()));
        self.jobs.insert(name, job);
    }

    /// Tracks a workload that the engine already counts as running.
    pub(crate) fn adopt(&mut self, name: Name, tag: T, ends_at: Option<Instant>) {
        let (queued_at, started_at) = Default::default();
        let job = Job { tag, shape: None, queued_at, time_limit: None, started_at, end: None };
        self.jobs.insert(name.clone(), job);
        self.set_end(&name, ends_at.map(|at| (at, StopReason::Finished)));
    }

    /// Stops a running workload's progress. The workload keeps its quota until it is requeued.
    pub fn stall(&mut self, name: &Name) {
        self.set_end(name, None);
    }

    /// Returns a running workload to its old position in the queue. The time that it has run comes off its limit.
    pub fn requeue(&mut self, name: &Name, now: Instant) {
        self.stall(name);
        let Some(job) = self.jobs.get_mut(name) else { return };
        job.time_limit = job.time_limit.map(|limit| (limit - (now.0 - job.started_at.0)).max(0));
        self.engine.apply(Event::Workload(name.clone(), job.as_pending()));
    }

    /// Returns when the next workload ends.
    pub fn next_end(&self) -> Option<Instant> {
        self.ends.first().map(|(at, _)| *at)
    }

    /// Returns when to advance next, unless an event comes before then.
    pub fn next_at(&self) -> Option<Instant> {
        self.next_end().into_iter().chain(self.wake_at).min()
    }

    /// Ends the workloads that are due, and carries out decisions until there are no more. If there are very many,
    /// returns early, and `next_at` is still `now`.
    pub fn advance(&mut self, now: Instant, model: &mut impl JobModel<T>) {
        for _ in 0..MAX_DECISIONS {
            self.end_due_jobs(now, model);
            let Outcome { reservations, preemptions, wake_at, .. } = self.engine.decide(now);
            reservations.into_iter().for_each(|reservation| self.start(reservation, now, model));
            preemptions.iter().for_each(|preemption| self.evict(&preemption.victim, now, model));
            self.wake_at = wake_at;
            if preemptions.is_empty() && self.next_at().is_none_or(|at| now < at) {
                return;
            }
        }
        self.wake_at = Some(now);
    }

    fn set_end(&mut self, name: &Name, end: Option<(Instant, StopReason)>) {
        let Some(job) = self.jobs.get_mut(name) else { return };
        if let Some((at, _)) = std::mem::replace(&mut job.end, end) {
            self.ends.remove(&(at, name.clone()));
        }
        self.ends.extend(end.map(|(at, _)| (at, name.clone())));
    }

    fn end_due_jobs(&mut self, now: Instant, model: &mut impl JobModel<T>) {
        while self.next_end().is_some_and(|at| at <= now)
            && let Some((_, name)) = self.ends.pop_first()
        {
            let Some(Job { tag, end: Some((_, reason)), .. }) = self.jobs.get(&name) else { continue };
            model.stopped(tag, *reason, now);
            if *reason == StopReason::Preempted {
                self.requeue(&name, now);
            } else {
                self.jobs.remove(&name);
                self.engine.apply(Event::Workload(name, None));
            }
        }
    }

    /// Starts a victim's grace period. A job that ends by itself within that period does not count as preempted.
    fn evict(&mut self, name: &Name, now: Instant, model: &impl JobModel<T>) {
        let Some(job) = self.jobs.get(name) else { return };
        let stops_at = now.after(model.grace_period(&job.tag));
        if job.end.is_none_or(|(at, _)| stops_at < at) {
            self.set_end(name, Some((stops_at, StopReason::Preempted)));
        }
    }

    fn start(&mut self, given: QuotaReservation, now: Instant, model: &mut impl JobModel<T>) {
        let Some(job) = self.jobs.get_mut(&given.workload) else { return };
        let (time_limit, run_time) = (job.time_limit, model.started(&job.tag, &given, job.time_limit, now));
        let ways_to_end = [(run_time, StopReason::Finished), (time_limit, StopReason::OutOfTime)];
        let ends = ways_to_end.into_iter().filter_map(|(millis, reason)| Some((now.after(millis?), reason)));
        (job.started_at, job.end) = (now, ends.min_by_key(|(at, _)| *at));
        let Some(shape) = &job.shape else { return };
        let QuotaReservation { workload, queue, pod_sets, placement } = given;
        self.ends.extend(job.end.map(|(at, _)| (at, workload.clone())));

        if let Some(cluster) = placement.cluster.clone().filter(|_| placement.trial) {
            let (workload, shape) = (workload.clone(), Shape::clone(shape));
            self.engine.apply(Event::Accepted(Offer { workload, cluster, shape, trial: true }));
        }
        let state = ReservationState::new(shape.priority, job.queued_at, time_limit, now);
        let (state, local_queue) =
            (ReservationState { admitted_at: Some(now), ..state }, shape.local_queue.clone());
        let reserved = ReservedWorkload { queue, local_queue, pod_sets, placement, state };
        self.engine.apply(Event::Workload(workload, Some(Workload::Reserved(reserved))));
    }
}

impl<T> Job<T> {
    fn as_pending(&self) -> Option<Workload> {
        let (shape, Self { queued_at, time_limit, .. }) = (Shape::clone(self.shape.as_ref()?), self);
        Some(Workload::Pending(PendingWorkload { shape, queued_at: *queued_at, time_limit: *time_limit }))
    }
}
