//! Serves the logs of simulated containers as a kubelet would: a line at the start, each second, and at the end.

use std::convert::Infallible;
use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::routing::get;
use futures::stream;
use jiff::{SignedDuration, Timestamp};
use roadstead_client::Client;
use roadstead_client::certificate::Certificate;
use roadstead_model::cluster::{Key, Kind};
use roadstead_runtime::server::{LeaderProxy, serve_tls};
use serde::Deserialize;
use serde_json::Value;

use super::{ControlPlane, Error, failed};

/// Annotation on a pod: text that replaces its whole log.
const LOG: &str = "roadstead.dev/log";
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A container logs nothing after this many seconds, until it ends.
const MAX_LINES: i64 = 3600;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Options {
    follow: bool,
    timestamps: bool,
    tail_lines: Option<usize>,
}

struct Log {
    client: Client,
    pod: Key,
    container: String,
    options: Options,
    /// How many lines have been sent or skipped. It is `None` before the first read.
    sent: Option<usize>,
}

pub fn server(plane: &ControlPlane) -> Result<impl Future<Output = ()> + use<>, Error> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, plane.kubelet_port))?;
    listener.set_nonblocking(true)?;
    let tls =
        Certificate::generate(&["127.0.0.1"]).map_err(failed)?.tls_without_client_auth().map_err(failed)?;
    let routes = Router::new().route("/containerLogs/{namespace}/{pod}/{container}", get(open));
    let routes = routes.with_state(plane.client.clone());
    Ok(async { drop(serve_tls(listener, tls, LeaderProxy::default(), routes).await) })
}

async fn open(
    State(client): State<Client>,
    Path((namespace, pod, container)): Path<(String, String, String)>,
    Query(options): Query<Options>,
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
