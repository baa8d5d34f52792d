//! How far one pilot has come, going by its Job and its Workload.

use jiff::{SignedDuration, Timestamp};
use roadstead_api::kueue::condition::{ADMITTED, EVICTED, FINISHED, PODS_READY, QUOTA_RESERVED};
use roadstead_api::visibility::JobState;

use crate::jobs::Job;
use crate::workloads::{Workload, job_state};

/// The reasons and causes of eviction for which a pilot, or its pool, is to blame.
const FAULTS: [&str; 3] = ["PodsReadyTimeout", "FailedOnWorker", "Unschedulable"];

#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    Waiting,
    /// It has had quota since then.
    Starting(Timestamp),
    Running(Timestamp),
    /// It is in its grace period, or its end is being recorded.
    Stopping,
    Over(Timestamp, Fate),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    /// By itself, and well, after so long.
    Exited(SignedDuration),
    /// What happened, as a sentence.
    Failed(String),
    Preempted,
}

impl Phase {
    /// One that has been evicted is over, though the queue would run it again.
    pub fn of(job: &Job, workload: Option<&Workload>, now: Timestamp) -> Self {
        let Some(workload @ Workload { status, .. }) = workload else {
            return if job.ended.is_some() { Self::Over(now, Fate::Preempted) } else { Self::Waiting };
        };
        let at = |type_| status.conditions.holding(type_).map(|it| Timestamp::from(it.last_transition_time));
        let eviction = status.scheduling_stats.iter().flat_map(|stats| &stats.evictions).next();
        match (job_state::state_of(workload), eviction) {
            (JobState::Stopping, _) => Self::Stopping,
            (_, Some(it))
                if FAULTS.iter().any(|fault| it.reason == *fault || it.underlying_cause == *fault) =>
            {
                let said = status.conditions.get(EVICTED).map(|evicted| evicted.message.clone());
                Self::Over(now, Fate::Failed(said.unwrap_or_default()))
            }
            (_, Some(_)) => Self::Over(now, Fate::Preempted),
            (JobState::Waiting | JobState::Held, _) => Self::Waiting,
            (JobState::Starting, _) => Self::Starting(at(QUOTA_RESERVED).unwrap_or(now)),
            // Without `waitForPodsReady`, only the Job knows whether its pod has started.
            (JobState::Running, _) if status.conditions.get(PODS_READY).is_none() && !job.ready => {
                Self::Starting(at(QUOTA_RESERVED).unwrap_or(now))
            }
            (JobState::Running, _) => Self::Running(at(PODS_READY).or(at(ADMITTED)).unwrap_or(now)),
            (state, _) => {
                let ended_at = at(FINISHED).unwrap_or(now);
                let said = status.conditions.get(FINISHED).map_or("", |end| &end.message);
                Self::Over(
                    ended_at,
                    match state {
                        JobState::Succeeded => {
                            Fate::Exited(ended_at.duration_since(at(ADMITTED).unwrap_or(ended_at)))
                        }
                        // Its node was drained, or the scheduler wanted it for another pod.
                        _ if said.contains("DisruptionTarget") => Fate::Preempted,
                        _ => Fate::Failed(said.split(" matching FailJob").next().unwrap_or(said).into()),
                    },
                )
            }
        }
    }
}
