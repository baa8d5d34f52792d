//! The phase of a pilot or a probe, derived from its Job and its Workload.

use jiff::{SignedDuration, Timestamp};
use roadstead_api::kueue::condition::{ADMITTED, EVICTED, FINISHED, PODS_READY, QUOTA_RESERVED};
use roadstead_api::visibility::JobState;

use crate::jobs::Job;
use crate::workloads::{Workload, stored};

/// The eviction reasons and underlying causes that count as a failure of the pilot.
const FAILURE_REASONS: [&str; 3] = ["PodsReadyTimeout", "FailedOnWorker", "Unschedulable"];

#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    Waiting,
    /// The pilot has had quota since this time.
    Starting(Timestamp),
    Running(Timestamp),
    /// The pilot is in its grace period, or its end is being recorded.
    Stopping,
    Ended(Timestamp, Outcome),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// The pilot exited successfully after running this long.
    Exited(SignedDuration),
    Failed(String),
    Preempted,
}

impl Phase {
    /// An evicted pilot counts as ended, although the queue would run it again.
    pub fn of(job: &Job, workload: Option<&Workload>, now: Timestamp) -> Self {
        let Some(workload @ Workload { status, .. }) = workload else {
            return if job.ended.is_some() { Self::Ended(now, Outcome::Preempted) } else { Self::Waiting };
        };
        let at =
            |type_| status.conditions.get_if_true(type_).map(|it| Timestamp::from(it.last_transition_time));
        let eviction = status.scheduling_stats.iter().flat_map(|stats| &stats.evictions).next();
        let is_failure = |reason: &str| FAILURE_REASONS.contains(&reason);
        match (stored::state_of(workload), eviction) {
            (JobState::Stopping, _) => Self::Stopping,
            (_, Some(eviction)) if is_failure(&eviction.reason) || is_failure(&eviction.underlying_cause) => {
                let message = status.conditions.get(EVICTED).map(|evicted| evicted.message.clone());
                Self::Ended(now, Outcome::Failed(message.unwrap_or_default()))
            }
            (_, Some(_)) => Self::Ended(now, Outcome::Preempted),
            (JobState::Waiting | JobState::Held, _) => Self::Waiting,
            (JobState::Starting, _) => Self::Starting(at(QUOTA_RESERVED).unwrap_or(now)),
            // Without `waitForPodsReady`, only the Job knows whether its pod has started.
            (JobState::Running, _) if status.conditions.get(PODS_READY).is_none() && !job.ready => {
                Self::Starting(at(QUOTA_RESERVED).unwrap_or(now))
            }
            (JobState::Running, _) => Self::Running(at(PODS_READY).or(at(ADMITTED)).unwrap_or(now)),
            (state, _) => {
                let ended_at = at(FINISHED).unwrap_or(now);
                let run_time = ended_at.duration_since(at(ADMITTED).unwrap_or(ended_at));
                let message = status.conditions.get(FINISHED).map_or("", |end| &end.message);
                let outcome = match state {
                    JobState::Succeeded => Outcome::Exited(run_time),
                    // The node was drained, or kube-scheduler preempted the pod.
                    _ if message.contains("DisruptionTarget") => Outcome::Preempted,
                    _ => Outcome::Failed(message.split(" matching FailJob").next().unwrap_or(message).into()),
                };
                Self::Ended(ended_at, outcome)
            }
        }
    }
}
