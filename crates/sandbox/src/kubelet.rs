//! Simulates the kubelet of every node in a cluster. No container runs: only the pods' statuses change over time.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use roadstead_api::time::Time;
use roadstead_model::cluster::{Change, Key, Kind, Lane, Meta, ObjectRef, Source, WorkQueue, Write};
use serde_json::{Value, json};

use super::event_loop::SimulatedController;

/// Annotation on a pod: how long it runs. It may be changed while the pod runs.
pub const RUN_SECONDS: &str = "roadstead.dev/run-seconds";
/// Annotation on a pod: its exit code. Anything but 0 is a failure.
pub const EXIT_CODE: &str = "roadstead.dev/exit-code";
/// Annotation on a pod: if `true`, the pod ignores its run time and exit code.
pub const RUN_UNTIL_DELETED: &str = "roadstead.dev/run-until-deleted";
/// Annotation on a pod: how many seconds of its grace period it uses after it is deleted.
const STOP_SECONDS: &str = "roadstead.dev/stop-seconds";
const DEFAULT_RUN_TIME: SignedDuration = SignedDuration::from_secs(30);

struct Pod {
    meta: Meta,
    containers: Vec<Value>,
    status: Value,
    /// Whether the pod's grace period is 0, so that only a finalizer still keeps the pod.
    is_force_deleted: bool,
    bound_at: Timestamp,
    /// When the pod was deleted, and its grace period in seconds.
    deletion: Option<(Timestamp, i64)>,
}

#[derive(Default)]
pub struct Kubelet(HashMap<Key, Pod>);

impl SimulatedController for Kubelet {
    fn sources(&self) -> Vec<Source> {
        vec![Source { fields: "spec.nodeName!=".into(), ..Source::all(Kind::POD) }]
    }

    fn observe(&mut self, kind: Kind, change: Change, now: Timestamp, work_queue: &mut WorkQueue) {
        let old = self.0.remove(change.key());
        let Some(object) = change.into_object() else { return };
        let json: Value = object.read().unwrap_or_default();
        let summary = |container: &Value| {
            json!({
                "name": container["name"],
                "image": container["image"],
                "resources": container["resources"],
            })
        };
        let old = old.filter(|old| old.meta.uid == object.meta.uid);
        let grace = json["metadata"]["deletionGracePeriodSeconds"].as_i64();
        let deleted_at = old.as_ref().and_then(|old| old.deletion).map_or(now, |(at, _)| at);
        let pod = Pod {
            deletion: grace.map(|grace| (deleted_at, grace)),
            containers: json["spec"]["containers"].as_array().into_iter().flatten().map(summary).collect(),
            status: json["status"].clone(),
            is_force_deleted: grace == Some(0),
            bound_at: old.map_or(now, |old| old.bound_at),
            meta: object.meta,
        };
        work_queue.enqueue(pod.meta.key.of(kind));
        self.0.insert(pod.meta.key.clone(), pod);
    }

    fn wake_at(&self, pod: &ObjectRef, _: Timestamp) -> Option<Timestamp> {
        self.0.get(&pod.key).map(|pod| pod.planned_end().0.min(pod.stops_at().unwrap_or(Timestamp::MAX)))
    }

    fn next_write(&self, pod: &ObjectRef, now: Timestamp) -> Option<Write> {
        self.0.get(&pod.key)?.next_write(now)
    }
}

/// Returns when a run ends according to a pod's annotations, and its exit code or the error in the annotations.
pub fn outcome(pod: &Meta, start: Timestamp) -> (Timestamp, Result<u8, String>) {
    let seconds =
        |text: &str| text.parse().ok().and_then(|seconds| SignedDuration::try_from_secs_f64(seconds).ok());
    let run_time = pod.annotation(RUN_SECONDS).map_or(Some(DEFAULT_RUN_TIME), seconds);
    let run_time = run_time.filter(|time| !time.is_negative());
    match (run_time, pod.annotation(EXIT_CODE).map_or(Ok(0), str::parse)) {
        (Some(run_time), Ok(code)) => (start.checked_add(run_time).unwrap_or(Timestamp::MAX), Ok(code)),
        (None, _) => (start, Err(format!("The annotation {RUN_SECONDS} must be a number of seconds."))),
        (_, Err(_)) => (start, Err(format!("The annotation {EXIT_CODE} must be from 0 to 255."))),
    }
}

impl Pod {
    fn planned_end(&self) -> (Timestamp, Result<u8, String>) {
        if self.meta.annotation_is_true(RUN_UNTIL_DELETED) {
            (Timestamp::MAX, Ok(0))
        } else {
            outcome(&self.meta, self.bound_at)
        }
    }

    fn stops_at(&self) -> Option<Timestamp> {
        let (deleted_at, grace) = self.deletion?;
        let taken = self.meta.annotation(STOP_SECONDS).and_then(|text| text.parse().ok()).unwrap_or(0);
        deleted_at.checked_add(SignedDuration::from_secs(grace.min(taken))).ok()
    }

    fn next_write(&self, now: Timestamp) -> Option<Write> {
        const SIGTERM_EXIT_CODE: u8 = 143;
        let (end, outcome) = self.planned_end();
        match self.status["phase"].as_str() {
            Some("Succeeded" | "Failed") => (self.meta.deleting && !self.is_force_deleted)
                .then(|| Write::delete_with(Lane::Lifecycle, &self.meta, json!({"gracePeriodSeconds": 0}))),
            _ if self.stops_at().is_some_and(|at| at <= now) => {
                Some(self.status_write(Some(Ok(SIGTERM_EXIT_CODE)), now))
            }
            Some("Running") => (end <= now).then(|| self.status_write(Some(outcome), now)),
            _ => Some(self.status_write(None, now)),
        }
    }

    fn status_write(&self, outcome: Option<Result<u8, String>>, now: Timestamp) -> Write {
        let (started, now, running) = (Time::from(self.bound_at), Time::from(now), outcome.is_none());
        let exited = |code: u8, reason| {
            json!({
                "terminated": {"exitCode": code, "reason": reason, "startedAt": started, "finishedAt": now},
            })
        };
        let (phase, state) = match &outcome {
            None => ("Running", json!({"running": {"startedAt": started}})),
            Some(Ok(0)) => ("Succeeded", exited(0, "Completed")),
            Some(failure) => ("Failed", exited(failure.clone().unwrap_or(1), "Error")),
        };
        let container = |container: &Value| {
            json!({
                "name": container["name"],
                "image": container["image"],
                "resources": container["resources"],
                "ready": running,
                "started": running,
                "state": state,
            })
        };
        let condition = |(type_, is_true)| {
            json!({
                "type": type_,
                "status": if is_true { "True" } else { "False" },
                "lastTransitionTime": now,
            })
        };
        let conditions =
            [("PodScheduled", true), ("Initialized", true), ("ContainersReady", running), ("Ready", running)];
        let is_own = |condition: &&Value| conditions.iter().any(|(type_, _)| condition["type"] == *type_);
        let others =
            self.status["conditions"].as_array().into_iter().flatten().filter(|condition| !is_own(condition));
        let changes = json!({
            "phase": phase,
            "message": outcome.and_then(Result::err),
            "startTime": started,
            "conditions": others.cloned().chain(conditions.map(condition)).collect::<Vec<_>>(),
            "containerStatuses": self.containers.iter().map(container).collect::<Vec<_>>(),
        });
        let mut status = self.status.clone();
        json_patch::merge(&mut status, &changes);
        Write::replace_status(Lane::Lifecycle, &self.meta, status)
    }
}
