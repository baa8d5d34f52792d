//! One attempt to run a Workload on one worker.
//!
//! `evaluation` reads an [`Observation`] of the worker, without a clock. This file adds time: a wait that has lasted
//! too long becomes a failure. The result is an [`AttemptState`], on which the Workload's reconciler acts:
//!
//! | State | Leads to |
//! |---|---|
//! | `Accepted` | The placement |
//! | `Refused` (before the placement) or `Lost` (after it) | The job queues again, and its offer and copy are deleted |
//! | `Vacated` | An evicted job's quota is freed |

mod evaluation;
mod observation;

use std::time::{Duration, Instant};

use roadstead_api::kueue::Setback;
use roadstead_engine::Refusal;
use roadstead_model::cluster::Key;

use self::evaluation::{Awaited, Cause, Evaluation, Fault, evaluate};
pub use self::observation::{
    CopyState, DependencyStage, DependencyState, Limits, Observation, Progress, Rejection, RemoteState,
    SentDependencies,
};
use super::copies::is_leaving;
use crate::workloads::{AttemptState, Workload};

/// How often a timeout that may shrink is checked. A timeout shrinks when a busy worker stops answering.
const RECHECK_INTERVAL: Duration = Duration::from_secs(10);
/// A shorter break in the connection is not worth a write for each job on the worker.
const REPORT_UNREACHABLE_AFTER: Duration = Duration::from_secs(5);

pub struct Attempt {
    pub cluster: Key,
    workload_uid: String,
    number: i64,
    pub state: Option<AttemptState>,
    pub dependencies: Option<SentDependencies>,
    /// A write to the copy got no answer, and may have been applied.
    pub is_copy_in_doubt: bool,
    pub has_seen_copy: bool,
    pub has_reported_lost_progress: bool,
    /// Why the worker last refused a write that resizes the job.
    pub resize_refusal: Option<String>,
    /// The cause in the last event that said why the job is not resized yet.
    pub reported_resize_cause: Option<String>,
    /// The offer is one of those that Kueue's dispatchers make, which all stay until one is admitted.
    pub is_competing: bool,
    /// The job is placed, and its copy cannot be seen now.
    pub is_unreachable: bool,
    /// `is_unreachable` has lasted long enough to be reported.
    pub is_reported_unreachable: bool,
    /// When the copy became unreachable. A first connection that is still being made does not start this clock.
    unreachable_since: Option<Instant>,
    write_policy: WritePolicy,
    wait: Option<Wait>,
}

/// What may be written to the worker for an attempt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WritePolicy {
    Any,
    NoCreation,
    /// The copy is to be stopped, but not deleted until its progress is stored at home.
    KeepCopy,
}

/// An unbroken wait for one thing.
#[derive(Clone, Copy)]
struct Wait {
    awaited: Awaited,
    since: Instant,
    /// `None` if the deadline is too far off to represent.
    deadline: Option<Instant>,
}

/// What a change of an attempt's state means for the engine and for other jobs.
#[derive(Debug, PartialEq)]
pub enum Feedback {
    Accepted,
    Refused {
        refusal: Refusal,
        /// The refusal says nothing about other workloads of the same shape.
        only_this_workload: bool,
        /// The worker did not answer, which concerns every workload.
        unresponsive: bool,
    },
    /// The job leaves the worker because its pods are unschedulable.
    Migrating,
}

impl Attempt {
    /// Returns the attempts that a Workload's status describes. There are several while offers compete.
    pub fn all_of(Workload { meta, status, .. }: &Workload) -> impl Iterator<Item = Self> {
        status.destinations().map(|cluster| Self {
            cluster: Key::global(cluster),
            workload_uid: meta.uid.clone(),
            number: status.attempt(),
            state: None,
            dependencies: None,
            is_copy_in_doubt: false,
            has_seen_copy: false,
            has_reported_lost_progress: false,
            resize_refusal: None,
            reported_resize_cause: None,
            is_competing: false,
            is_unreachable: false,
            is_reported_unreachable: false,
            unreachable_since: None,
            write_policy: WritePolicy::Any,
            wait: None,
        })
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.workload_uid == other.workload_uid
            && self.number == other.number
            && self.cluster == other.cluster
    }

    pub fn write_policy(&self) -> WritePolicy {
        match self.state {
            Some(AttemptState::Refused(_) | AttemptState::Lost(..)) => WritePolicy::NoCreation,
            _ => self.write_policy,
        }
    }

    /// Returns when the state may change through time alone.
    pub fn wake_at(&self, now: Instant) -> Option<Instant> {
        let timeout_at = self.wait.and_then(|wait| {
            let deadline = wait.deadline.filter(|deadline| now < *deadline)?;
            let may_shrink = matches!(wait.awaited, Awaited::Answer | Awaited::Ownership);
            Some(if may_shrink { deadline.min(now + RECHECK_INTERVAL) } else { deadline })
        });
        let report_at = self.unreachable_since.map(|since| since + REPORT_UNREACHABLE_AFTER);
        timeout_at.into_iter().chain(report_at.filter(|at| now < *at)).min()
    }

    /// Updates the state from an observation of the worker. Returns feedback only if the state has changed.
    pub fn update(
        &mut self,
        home: &Workload,
        observation: &Observation,
        limits: &Limits,
        now: Instant,
    ) -> Option<Feedback> {
        let (is_leaving, is_placed) = (is_leaving(home), home.status.placed_on().is_some());
        self.is_competing = limits.workers_compete && !is_placed;
        let may_create = is_placed || limits.ineligible.is_none() && !observation.needs_dry_run();
        self.write_policy = if may_create { WritePolicy::Any } else { WritePolicy::NoCreation };
        self.update_reachability(observation, is_placed, now);
        // A failure is kept until home acts on it. Home never acts on a refusal that the placement overtook.
        // A placed job that failed by a timeout is spared if what it waited for comes before the eviction is stored.
        let keeps_failure = match self.state {
            Some(AttemptState::Refused(_)) => !is_placed,
            Some(AttemptState::Lost(..)) => is_placed && self.wait.is_none(),
            _ => false,
        };
        if keeps_failure && !is_leaving {
            return None;
        }
        let evaluation = evaluate(home, observation, limits);
        let awaits_progress = matches!(evaluation, Evaluation::Waiting(Awaited::Progress, ..));
        let evaluation = self.apply_timeout(evaluation, now);
        if awaits_progress && matches!(evaluation, Evaluation::Continue) {
            self.write_policy = WritePolicy::KeepCopy;
        }
        let (state, feedback) = match evaluation {
            _ if awaits_progress => (None, None),
            Evaluation::Accepted => {
                (Some(AttemptState::Accepted(self.cluster.0.clone())), Some(Feedback::Accepted))
            }
            _ if self.is_competing && !observation.can_never_be_accepted() => (None, None),
            Evaluation::Continue | Evaluation::Waiting(..) => (None, None),
            Evaluation::Queued => (Some(AttemptState::Queued), None),
            Evaluation::Vacated => (Some(AttemptState::CopyRemoved), None),
            Evaluation::Failed(_) if is_leaving => (Some(AttemptState::CopyRemoved), None),
            Evaluation::Failed(fault) => self.failure(fault, is_placed),
        };
        let old_state = std::mem::replace(&mut self.state, state);
        feedback.filter(|_| old_state != self.state)
    }

    fn update_reachability(&mut self, observation: &Observation, is_placed: bool, now: Instant) {
        self.is_unreachable = is_placed && !matches!(observation, Observation::Live(_));
        if !matches!(observation, Observation::Connecting) {
            self.unreachable_since = self.is_unreachable.then(|| self.unreachable_since.unwrap_or(now));
        }
        self.is_reported_unreachable =
            self.unreachable_since.is_some_and(|since| since + REPORT_UNREACHABLE_AFTER <= now);
    }

    /// Turns `Waiting` into `Failed` if the wait has timed out, and into `Continue` if it has not.
    fn apply_timeout(&mut self, evaluation: Evaluation, now: Instant) -> Evaluation {
        let earlier = self.wait.take();
        let Evaluation::Waiting(awaited, timeout, fault) = evaluation else { return evaluation };
        let since = earlier.filter(|wait| wait.awaited == awaited).map_or(now, |wait| wait.since);
        let deadline = since.checked_add(timeout.unsigned_abs());
        self.wait = Some(Wait { awaited, since, deadline });
        if deadline.is_some_and(|at| at <= now) { Evaluation::Failed(fault) } else { Evaluation::Continue }
    }

    /// Returns the state and the feedback for a fault. There is no feedback for a cause that the engine already knows.
    fn failure(&self, fault: Fault, is_placed: bool) -> (Option<AttemptState>, Option<Feedback>) {
        let message = format!("Worker cluster {:?} {}.", self.cluster.name(), fault.reason);
        let refused = Feedback::Refused {
            refusal: Refusal { reason: fault.reason.into(), full: fault.cause == Cause::Full },
            only_this_workload: fault.cause == Cause::Workload,
            unresponsive: fault.cause == Cause::Unresponsive,
        };
        let (setback, feedback) = match fault.cause {
            Cause::Connection => (Setback::WorkerLost, None),
            Cause::Outage => (Setback::FailedOnWorker, None),
            Cause::LeaseLapsed => (Setback::Fenced, None),
            Cause::Ineligible => (Setback::WorkerDrained, None),
            Cause::Unschedulable => (Setback::Unschedulable, Some(Feedback::Migrating)),
            Cause::Full => (Setback::EvictedOnWorker, Some(refused)),
            Cause::Unresponsive | Cause::Shape | Cause::Workload => (Setback::FailedOnWorker, Some(refused)),
        };
        let state =
            if is_placed { AttemptState::Lost(setback, message) } else { AttemptState::Refused(message) };
        (Some(state), feedback)
    }
}

#[cfg(test)]
mod tests;
