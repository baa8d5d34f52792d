//! Executes a `Connection`'s commands against an API server, sends the resulting events to one channel, and records the
//! metrics of writes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use futures::FutureExt;
use futures::future::BoxFuture;
use prometheus::core::{Collector, Desc};
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry};
use roadstead_model::cluster::{
    Action, ApiError, Command, ErrorClass, IoEvent, Kind, Lane, ObjectRef, Request, RequestType, Source,
    WatchEvent, pruning,
};
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::request::HttpRequest;
use crate::watch::{Watch, newest_version};
use crate::{Client, Pace};

/// Dropping a driver ends its watches, and abandons its requests in flight.
pub struct Driver {
    client: Client,
    sink: Sink,
    metrics: WriteMetrics,
    pace: Pace,
    /// The watch of each kind and namespace.
    watches: BTreeMap<(Kind, Option<String>), AbortOnDropHandle<()>>,
    /// The running `Command::FindNewest` of each kind.
    version_lookups: BTreeMap<Kind, AbortOnDropHandle<()>>,
    requests: JoinSet<()>,
}

/// Where a driver's tasks send their events. A full channel makes the tasks wait.
#[derive(Clone)]
pub struct Sink(Arc<dyn Fn(IoEvent) -> BoxFuture<'static, ()> + Send + Sync>);

impl Sink {
    pub fn new<T: Send + 'static>(
        channel: mpsc::Sender<T>,
        wrap: impl Fn(IoEvent) -> T + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(move |event| {
            let (channel, item) = (channel.clone(), wrap(event));
            // A closed channel means that the event loop has ended, and that this task is about to be aborted.
            async move { drop(channel.send(item).await) }.boxed()
        }))
    }

    pub(super) async fn send(&self, event: IoEvent) {
        self.0(event).await;
    }
}

impl Driver {
    pub fn new(client: Client, sink: Sink, metrics: WriteMetrics) -> Self {
        let (pace, watches, version_lookups, requests) = Default::default();
        Self { client, sink, metrics, pace, watches, version_lookups, requests }
    }

    /// Reports this driver's writes to `pace`.
    pub fn with_pace(self, pace: Pace) -> Self {
        Self { pace, ..self }
    }

    pub fn execute(&mut self, commands: Vec<Command>) {
        while self.requests.try_join_next().is_some() {}
        for command in commands {
            match command {
                Command::Watch { id, source } => {
                    let scope = (source.kind, source.namespace.clone());
                    let watch = Watch::new(id, self.client.clone(), source, self.sink.clone());
                    self.watches.insert(scope, AbortOnDropHandle::new(tokio::spawn(watch.run())));
                }
                Command::StopWatching(kind) => {
                    self.watches.retain(|(watched, _), _| *watched != kind);
                    self.version_lookups.remove(&kind);
                }
                Command::FindNewest { id, source } => self.find_newest(id, source),
                Command::Send(request) => self.spawn_request(*request),
            }
        }
    }

    fn find_newest(&mut self, id: u64, source: Source) {
        let (client, sink, kind) = (self.client.clone(), self.sink.clone(), source.kind);
        let lookup = tokio::spawn(async move {
            let event = WatchEvent::Newest(newest_version(source, &client).await);
            sink.send(IoEvent::Watched { kind, id, event }).await;
        });
        self.version_lookups.insert(kind, AbortOnDropHandle::new(lookup));
    }

    fn spawn_request(&mut self, Request { action, target, context }: Request) {
        let (client, sink, metrics) = (self.client.clone(), self.sink.clone(), self.metrics.clone());
        let in_flight = self.pace.start_write();
        self.requests.spawn(async move {
            let result = match context.request_type {
                RequestType::DryRun => dry_run(&client, action, &target, context.based_on).await.map(|()| 0),
                _ => send(&client, HttpRequest::for_action(action, &target, context.based_on)).await,
            };
            if context.request_type != RequestType::Read {
                metrics.record(context.lane, &result, in_flight.sent_at);
            }
            drop(in_flight);
            sink.send(IoEvent::Completed(Box::new(context), result)).await;
        });
    }
}

/// Sends a request, and returns the `resourceVersion` in the response.
async fn send(client: &Client, request: HttpRequest) -> Result<u64, ApiError> {
    #[derive(Deserialize)]
    struct Response {
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    struct Metadata {
        #[serde(default, rename = "resourceVersion")]
        resource_version: String,
    }
    let Response { metadata } = client.request(request).await?;
    Ok(metadata.resource_version.parse().unwrap_or_default())
}

/// Sends a write as a dry run. The creation of a built-in kind fails if the API server would prune any of its fields.
async fn dry_run(
    client: &Client,
    action: Action,
    target: &ObjectRef,
    based_on: Option<u64>,
) -> Result<(), ApiError> {
    let sent = match &action {
        Action::Create(manifest) if target.kind.is_built_in() => pruning::fields_of(manifest),
        _ => Default::default(),
    };
    let mut request = HttpRequest::for_action(action, target, based_on);
    request.path.push_str("&dryRun=All");
    pruning::check(&sent, &client.request(request).await?)
}

#[derive(Clone)]
pub struct WriteMetrics {
    total: IntCounterVec,
    duration: HistogramVec,
}

impl WriteMetrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let help = "Writes sent to API servers, at home and on workers.";
        let total = IntCounterVec::new(Opts::new("roadstead_writes_total", help), &["lane", "result"])?;
        let help = "How long API servers took to answer writes.";
        let options = HistogramOpts::new("roadstead_write_duration_seconds", help);
        let duration = HistogramVec::new(options, &["lane"])?;
        registry.register(Box::new(total.clone()))?;
        registry.register(Box::new(duration.clone()))?;
        Ok(Self { total, duration })
    }

    pub fn descriptors(&self) -> Vec<Desc> {
        [self.total.desc(), self.duration.desc()].concat().into_iter().cloned().collect()
    }

    fn record(&self, lane: Lane, result: &Result<u64, ApiError>, sent_at: Instant) {
        let result = match result {
            Ok(_) => "written",
            Err(error) if error.is_conflict() => "conflict",
            Err(error) => match error.class() {
                ErrorClass::Refused => "refused",
                ErrorClass::NoEffect => "unavailable",
                ErrorClass::MayHaveLanded => "unanswered",
            },
        };
        self.total.with_label_values(&[lane.name(), result]).inc();
        self.duration.with_label_values(&[lane.name()]).observe(sent_at.elapsed().as_secs_f64());
    }
}
