//! Drives an engine in virtual time. Each decision takes effect at once, or after a victim's grace period.
//!
//! A `JobModel` says how long each workload really runs. The engine never learns that.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use crate::{
    Engine, Event, Instant, JobOutcome, Name, Offer, Outcome, PendingWorkload, QuotaReservation,
    ReservationState, ReservedWorkload, Shape, Submission, Tenant, Workload,
};

/// How many decisions one call to `advance` makes at most, so that a caller can always stop a simulation.
const MAX_DECISIONS: usize = 256;

/// How workloads behave outside the engine. Each workload is identified by a tag of type `T`.
pub trait JobModel<T> {
    /// Returns how many milliseconds the workload would run, or `None` for ever. The time limit may cut the run short.
    fn started(&mut self, tag: &T, given: &QuotaReservation, limit: Option<i64>, now: Instant)
    -> Option<i64>;

    fn stopped(&mut self, tag: &T, reason: StopReason, now: Instant);

    /// Returns how a workload has ended that ran to its end.
    fn outcome(&self, _tag: &T) -> JobOutcome {
        JobOutcome::Succeeded
    }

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
    /// The workload never started, since its dependencies could not be met.
    DependencyFailed,
}

/// Carries out an engine's decisions in virtual time.
pub struct Simulator<T> {
    engine: Engine,
    jobs: HashMap<Name, Job<T>>,
    ends: BTreeSet<(Instant, Name)>,
    /// How many jobs wait, for each user and LocalQueue that has a limit on that.
    waiting: HashMap<Tenant, u32>,
    wake_at: Option<Instant>,
}

struct Job<T> {
    tag: T,
    /// `None` for a job that was running before the simulation began. Such a job is not requeued after a preemption.
    shape: Option<Arc<Shape>>,
    queued_at: Instant,
    time_limit: Option<i64>,
    submission: Submission,
    /// Whose waiting jobs this one counts among.
    waits_as: Vec<Tenant>,
    started_at: Instant,
    end: Option<(Instant, StopReason)>,
}

impl<T> Simulator<T> {
    /// Returns a simulator for an engine, which must not have `block_admission` set.
    pub fn new(engine: Engine) -> Self {
        Self {
            engine,
            jobs: HashMap::default(),
            ends: BTreeSet::new(),
            waiting: HashMap::default(),
            wake_at: None,
        }
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Applies an event, which must not be about a workload.
    pub fn apply(&mut self, event: Event) {
        self.engine.apply(event);
    }

    /// Returns whether a user and a LocalQueue may have one more job waiting.
    pub fn may_queue(&self, shape: &Shape, user: Option<&Name>) -> bool {
        let limits = self.engine.queued_limits(&shape.local_queue, user);
        limits.iter().all(|(tenant, max)| self.waiting.get(tenant).unwrap_or(&0) < max)
    }

    /// Queues a new workload.
    pub fn submit(
        &mut self,
        name: Name,
        tag: T,
        shape: Arc<Shape>,
        at: Instant,
        time_limit: Option<i64>,
        submission: Submission,
    ) {
        let (shape, waits_as) = (Some(shape), Vec::new());
        self.jobs.insert(
            name.clone(),
            Job { tag, shape, queued_at: at, time_limit, submission, waits_as, started_at: at, end: None },
        );
        self.enqueue(&name);
    }

    fn enqueue(&mut self, name: &Name) {
        let Some(job) = self.jobs.get_mut(name) else { return };
        let limits = job
            .shape
            .iter()
            .flat_map(|it| self.engine.queued_limits(&it.local_queue, job.submission.user.as_ref()));
        job.waits_as = limits.map(|(tenant, _)| tenant).collect();
        job.waits_as.iter().for_each(|tenant| *self.waiting.entry(tenant.clone()).or_default() += 1);
        self.engine.apply(Event::Workload(name.clone(), job.as_pending()));
    }

    fn stop_waiting(&mut self, name: &Name) {
        for tenant in self.jobs.get_mut(name).into_iter().flat_map(|job| job.waits_as.drain(..)) {
            self.waiting.entry(tenant).and_modify(|count| *count -= 1);
        }
    }

    /// Tracks a workload that the engine already counts as running.
    pub(crate) fn adopt(&mut self, name: Name, tag: T, ends_at: Option<Instant>) {
        let (queued_at, started_at, submission, waits_as) = Default::default();
        let job = Job {
            tag,
            shape: None,
            queued_at,
            time_limit: None,
            submission,
            waits_as,
            started_at,
            end: None,
        };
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
        for limit in [&mut job.time_limit, &mut job.submission.default_time_left].into_iter().flatten() {
            *limit = (*limit - (now.0 - job.started_at.0)).max(0);
        }
        self.enqueue(name);
    }

    /// True if some workload waits or runs.
    pub fn has_jobs(&self) -> bool {
        !self.jobs.is_empty()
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
            let Outcome { reservations, preemptions, unmet_dependencies, wake_at, .. } =
                self.engine.decide(now);
            unmet_dependencies
                .iter()
                .for_each(|name| self.set_end(name, Some((now, StopReason::DependencyFailed))));
            let is_settled =
                preemptions.is_empty() && (reservations.is_empty() || !self.engine.has_timed_rules());
            reservations.into_iter().for_each(|reservation| self.start(reservation, now, model));
            preemptions.iter().for_each(|preemption| self.evict(&preemption.victim, now, model));
            self.wake_at = wake_at;

            if is_settled && self.next_at().is_none_or(|at| now < at) {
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
            let outcome = match reason {
                StopReason::Preempted => {
                    self.requeue(&name, now);
                    continue;
                }
                StopReason::Finished => model.outcome(tag),
                StopReason::OutOfTime | StopReason::DependencyFailed => JobOutcome::Failed,
            };
            self.stop_waiting(&name);
            self.jobs.remove(&name);
            self.engine.apply(Event::Ended(name.clone(), outcome));
            self.engine.apply(Event::Workload(name, None));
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
        self.stop_waiting(&given.workload);
        let Some(job) = self.jobs.get_mut(&given.workload) else { return };
        let (time_limit, run_time) =
            (given.time_limit, model.started(&job.tag, &given, given.time_limit, now));
        job.submission.default_time_left = time_limit.filter(|_| job.time_limit.is_none());
        job.submission.dependencies = None;
        let ways_to_end = [(run_time, StopReason::Finished), (time_limit, StopReason::OutOfTime)];
        let ends = ways_to_end.into_iter().filter_map(|(millis, reason)| Some((now.after(millis?), reason)));
        (job.started_at, job.end) = (now, ends.min_by_key(|(at, _)| *at));
        let Some(shape) = &job.shape else { return };
        let QuotaReservation { workload, queue, pod_sets, placement, terms, .. } = given;
        self.ends.extend(job.end.map(|(at, _)| (at, workload.clone())));

        if let Some(cluster) = placement.cluster.clone().filter(|_| placement.trial) {
            let (workload, shape) = (workload.clone(), Shape::clone(shape));
            self.engine.apply(Event::Accepted(Offer { workload, cluster, shape, trial: true }));
        }
        let state = ReservationState::new(shape, job.queued_at, time_limit, now);
        let (state, local_queue) =
            (ReservationState { admitted_at: Some(now), ..state }, shape.local_queue.clone());
        let reserved = ReservedWorkload { queue, local_queue, pod_sets, placement, state, terms };
        self.engine.apply(Event::Workload(workload, Some(Workload::Reserved(reserved))));
    }
}

impl<T> Job<T> {
    fn as_pending(&self) -> Option<Workload> {
        let (shape, &Self { queued_at, time_limit, .. }) = (Shape::clone(self.shape.as_ref()?), self);
        Some(Workload::Pending(PendingWorkload {
            shape,
            queued_at,
            time_limit,
            submission: self.submission.clone(),
        }))
    }
}
