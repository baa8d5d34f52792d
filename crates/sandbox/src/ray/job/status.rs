//! A RayJob's state machine. Each step is a merge patch for the status.
//!
//! ```text
//! New ─▶ Initializing ─▶ (Waiting) ─▶ Running ─▶ Complete, Failed or Retrying
//!  ▲          │                          │
//!  │          └──────▶ Suspending ◀──────┘
//!  └── Suspended ◀─────────┘
//! ```
//!
//! A RayJob that is created suspended goes through `Initializing` and `Suspending` too.

use jiff::Timestamp;
use roadstead_api::time::Time;
use serde_json::{Value, json};

use super::{DEFAULT_MODE, RayJob, State, selects_cluster};
use crate::kubelet;
use crate::ray::cache::Resource;
use crate::ray::{labels, merged, seconds_after, timestamp};

/// A limit on the time since the RayJob began to initialize.
struct Deadline {
    field: &'static str,
    reason: &'static str,
    applies_in: [State; 2],
}

const ACTIVE_DEADLINE: Deadline = Deadline {
    field: "activeDeadlineSeconds",
    reason: "DeadlineExceeded",
    applies_in: [State::Initializing, State::Running],
};
const PRE_RUNNING_DEADLINE: Deadline = Deadline {
    field: "preRunningDeadlineSeconds",
    reason: "PreRunningDeadlineExceeded",
    applies_in: [State::Initializing, State::Waiting],
};

pub fn invalid(message: &str) -> Value {
    merged(enter(State::ValidationFailed), json!({"reason": "ValidationFailed", "message": message}))
}

impl RayJob<'_> {
    pub(super) fn next_status(&self, now: Timestamp) -> Option<Value> {
        let suspend = self.job.asks_to_suspend();
        match self.state {
            State::New => Some(self.initialize(now)),
            // `Waiting` is left out because KubeRay does not look at `suspend` in that state.
            State::Initializing | State::Running if suspend => Some(enter(State::Suspending)),
            State::Initializing => {
                self.miss_deadline(now).or_else(|| self.with_cluster_status(self.submit()))
            }
            State::Waiting => self.miss_deadline(now).or_else(|| self.take_job_id()),
            State::Running => self.miss_deadline(now).or_else(|| self.with_cluster_status(self.run(now))),
            State::Suspending => self.reset_to(State::Suspended),
            State::Retrying => self.reset_to(State::New),
            State::Suspended => (!suspend).then(|| enter(State::New)),
            State::Complete | State::Failed | State::ValidationFailed | State::Unknown => None,
        }
    }

    /// Returns the times at which the status changes although no object does.
    pub(super) fn status_timers(&self) -> impl Iterator<Item = Timestamp> {
        self.deadlines().map(|(at, _)| at).chain(self.outcome().map(|(at, _)| at))
    }

    /// Stores the RayCluster's name before the RayCluster is created, so that only one is ever created.
    fn initialize(&self, now: Timestamp) -> Value {
        let spec = &self.job.spec;
        let generated = || with_random_suffix(self.key().name());
        let selected = spec["clusterSelector"][labels::CLUSTER].as_str().map(String::from);
        let cluster = self.cluster_key().map(|key| key.name().into()).or(selected).unwrap_or_else(generated);
        let job_id = spec["jobId"].as_str().map_or_else(generated, String::from);
        json!({
            "jobDeploymentStatus": State::Initializing,
            "rayClusterName": cluster,
            "jobId": (self.mode() != "InteractiveMode").then_some(job_id),
            "startTime": Time::from(now),
        })
    }

    fn submit(&self) -> Option<Value> {
        self.ready_cluster()?;
        match self.mode() {
            "InteractiveMode" => Some(enter(State::Waiting)),
            DEFAULT_MODE => self.submitter().map(|_| enter(State::Running)),
            _ => Some(enter(State::Running)),
        }
    }

    fn take_job_id(&self) -> Option<Value> {
        let job_id = self.job.spec["jobId"].as_str().filter(|id| !id.is_empty())?;
        Some(merged(enter(State::Running), json!({"jobId": job_id})))
    }

    fn run(&self, now: Timestamp) -> Option<Value> {
        if self.submitter().is_some_and(|submitter| submitter.is_true("Failed")) {
            return Some(self.fail("SubmissionFailed", "The submitter Job has failed.", now));
        }
        if self.mode() == "SidecarMode" && self.head().is_none() {
            return Some(self.fail("AppFailed", "The head pod, which held the submitter, is gone.", now));
        }
        if self.has_ray_ended() {
            return self.submitter().is_none_or(Resource::is_finished_job).then(|| self.finish(now));
        }
        match self.outcome() {
            Some((at, outcome)) => (at <= now).then(|| ray_ended(outcome, now)),
            None => self.can_ray_start().then(|| ray_started(now)),
        }
    }

    fn can_ray_start(&self) -> bool {
        let has_started = |pod: &&Resource| pod.is_running_pod() || pod.is_ended_pod();
        let is_submitted = self.mode() != DEFAULT_MODE || self.submitter_pods().iter().any(has_started);
        is_submitted && self.head().is_some_and(Resource::is_running_pod)
    }

    /// Returns when the entrypoint that Ray is running ends, and with which exit code.
    fn outcome(&self) -> Option<(Timestamp, Result<u8, String>)> {
        let status = &self.job.status;
        let started =
            timestamp(&status["rayJobInfo"]["startTime"]).filter(|_| self.state == State::Running)?;
        Some(kubelet::outcome(&self.head()?.meta, started))
    }

    fn head(&self) -> Option<&Resource> {
        let pods = self.cache.pods_labelled(labels::CLUSTER, &self.cluster_key()?);
        pods.into_iter().find(|pod| pod.meta.label(labels::NODE_TYPE) == Some(labels::HEAD))
    }

    /// A job that was stopped through Ray is complete, but does not count as a success.
    fn finish(&self, now: Timestamp) -> Value {
        let status = &self.job.status;
        if status["jobStatus"] == "FAILED" {
            return self.fail("AppFailed", status["message"].as_str().unwrap_or_default(), now);
        }
        let succeeded = u8::from(status["jobStatus"] == "SUCCEEDED");
        merged(enter(State::Complete), json!({"succeeded": succeeded, "endTime": Time::from(now)}))
    }

    fn fail(&self, reason: &str, message: &str, now: Timestamp) -> Value {
        let failures = self.job.status["failed"].as_i64().unwrap_or(0).saturating_add(1);
        let retries =
            reason != ACTIVE_DEADLINE.reason && self.job.spec["backoffLimit"].as_i64() >= Some(failures);
        json!({
            "jobDeploymentStatus": if retries { State::Retrying } else { State::Failed },
            "reason": reason,
            "message": message,
            "failed": failures,
            "endTime": (!retries).then(|| Time::from(now)),
        })
    }

    fn deadlines(&self) -> impl Iterator<Item = (Timestamp, Deadline)> {
        let started = timestamp(&self.job.status["startTime"]);
        [ACTIVE_DEADLINE, PRE_RUNNING_DEADLINE]
            .into_iter()
            .filter(|deadline| deadline.applies_in.contains(&self.state))
            .filter_map(move |deadline| {
                Some((seconds_after(started?, self.job.spec[deadline.field].as_i64()?)?, deadline))
            })
    }

    fn miss_deadline(&self, now: Timestamp) -> Option<Value> {
        let (_, missed) = self.deadlines().find(|(at, _)| *at <= now)?;
        Some(self.fail(missed.reason, &format!("The RayJob has run out of its {}.", missed.field), now))
    }

    /// Clears the status once the RayCluster and the submitter Job are deleted. Does not wait for their pods.
    fn reset_to(&self, state: State) -> Option<Value> {
        let has_cluster = self.cluster().is_some() && !selects_cluster(&self.job.spec);
        let cleared =
            ["rayClusterName", "rayClusterStatus", "jobId", "jobStatus", "rayJobInfo", "reason", "message"];
        let mut patch = Value::from_iter(cleared.map(|field| (field, Value::Null)));
        patch["jobDeploymentStatus"] = json!(state);
        (!has_cluster && self.submitter().is_none()).then_some(patch)
    }

    fn with_cluster_status(&self, step: Option<Value>) -> Option<Value> {
        let Some(cluster) = self.cluster() else { return step };
        Some(merged(step.unwrap_or_default(), json!({"rayClusterStatus": cluster.status})))
    }
}

fn enter(state: State) -> Value {
    json!({"jobDeploymentStatus": state})
}

fn ray_started(now: Timestamp) -> Value {
    json!({"jobStatus": "RUNNING", "rayJobInfo": {"startTime": Time::from(now)}})
}

fn ray_ended(outcome: Result<u8, String>, now: Timestamp) -> Value {
    let (status, message) = match outcome {
        Ok(0) => ("SUCCEEDED", None),
        Ok(code) => ("FAILED", Some(format!("The entrypoint exited with code {code}."))),
        Err(message) => ("FAILED", Some(message)),
    };
    json!({"jobStatus": status, "message": message, "rayJobInfo": {"endTime": Time::from(now)}})
}

/// The suffix has no vowels, like those that Kubernetes generates, so it cannot spell a word such as "head".
fn with_random_suffix(name: &str) -> String {
    let suffix = (0..5).filter_map(|_| fastrand::choice(b"bcdfghjklmnpqrstvwxz2456789"));
    format!("{name}-{}", suffix.map(|byte| char::from(*byte)).collect::<String>())
}
