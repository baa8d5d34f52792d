//! Simulates the kubelet of every node in a cluster. No container runs: the pods' statuses and logs follow the clock.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::routing::get;
use futures::stream;
use jiff::{SignedDuration, Timestamp};
use roadstead_api::time::Time;
use roadstead_client::Client;
use roadstead_client::certificate::Certificate;
use roadstead_model::cluster::{Change, Key, Kind, Lane, Meta, ObjectRef, Source, WorkQueue, Write};
use roadstead_runtime::server::{LeaderProxy, serve_tls};
use serde::Deserialize;
use serde_json::{Value, json};

use super::event_loop::SimulatedController;
use super::{ControlPlane, Error, failed};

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
    /// The name, image and resources of each container, which its status repeats.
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
            Value::from_iter(["name", "image", "resources"].map(|field| (field, container[field].clone())))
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
        let container = |summary: &Value| {
            let mut status = summary.clone();
            (status["ready"], status["started"], status["state"]) =
                (running.into(), running.into(), state.clone());
            status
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

/// Annotation on a pod: text that replaces its whole log.
const LOG: &str = "roadstead.dev/log";
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A container logs nothing after this many seconds, until it ends.
const MAX_LINES: i64 = 3600;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct LogOptions {
    follow: bool,
    timestamps: bool,
    tail_lines: Option<usize>,
}

struct Log {
    client: Client,
    pod: Key,
    container: String,
    options: LogOptions,
    /// How many lines have been sent or skipped. It is `None` before the first read.
    sent: Option<usize>,
}

/// Serves the containers' logs, which have a line at the start, each second, and at the end.
pub fn log_server(plane: &ControlPlane) -> Result<impl Future<Output = ()> + use<>, Error> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, plane.kubelet_port))?;
    listener.set_nonblocking(true)?;
    let tls =
        Certificate::generate(&["127.0.0.1"]).map_err(failed)?.tls_without_client_auth().map_err(failed)?;
    let routes = Router::new().route("/containerLogs/{namespace}/{pod}/{container}", get(open_log));
    let routes = routes.with_state(plane.client.clone());
    Ok(async { drop(serve_tls(listener, tls, LeaderProxy::default(), routes).await) })
}

async fn open_log(
    State(client): State<Client>,
    Path((namespace, pod, container)): Path<(String, String, String)>,
    Query(options): Query<LogOptions>,
) -> Body {
    let log = Log { client, pod: Key::new(&namespace, &pod), container, options, sent: None };
    Body::from_stream(stream::unfold(Some(log), async |log| {
        let mut log = log?;
        let (text, has_more) = log.next().await?;
        Some((Ok::<_, Infallible>(text), has_more.then_some(log)))
    }))
}

impl Log {
    /// Returns the new lines, and whether more may follow.
    async fn next(&mut self) -> Option<(String, bool)> {
        if self.sent.is_some() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        let pod: Value = self.client.get(&self.pod.of(Kind::POD)).await.ok()??.read().ok()?;
        let (lines, has_ended) = self.lines(&pod)?;
        let skipped = self.options.tail_lines.map_or(0, |tail| lines.len().saturating_sub(tail));
        let new = lines.iter().skip(self.sent.replace(lines.len()).unwrap_or(skipped));
        let stamp = |time| if self.options.timestamps { format!("{time} ") } else { String::new() };
        let text = new.map(|(time, line)| format!("{}{line}\n", stamp(time))).collect();
        Some((text, self.options.follow && !has_ended))
    }

    fn lines(&self, pod: &Value) -> Option<(Vec<(Timestamp, String)>, bool)> {
        let time = |value: &Value| value.as_str()?.parse::<Timestamp>().ok();
        let started = time(&pod["status"]["startTime"])?;
        let end = &pod["status"]["containerStatuses"][0]["state"]["terminated"];
        let (ended, node) = (time(&end["finishedAt"]), pod["spec"]["nodeName"].as_str()?);
        if let Some(text) = pod["metadata"]["annotations"][LOG].as_str() {
            return Some((text.lines().map(|line| (started, line.into())).collect(), ended.is_some()));
        }
        let first = format!("simulated container {} of pod {} started on {node}", self.container, self.pod);
        let seconds = ended.unwrap_or_else(Timestamp::now).duration_since(started).as_secs().min(MAX_LINES);
        // The last second has no line, because the end may still get a timestamp within that second.
        let steps = (1..seconds).filter_map(|step| {
            Some((started.checked_add(SignedDuration::from_secs(step)).ok()?, format!("step {step}")))
        });
        let last = ended.map(|ended| (ended, format!("exited with code {}", end["exitCode"])));
        Some(([(started, first)].into_iter().chain(steps).chain(last).collect(), ended.is_some()))
    }
}
