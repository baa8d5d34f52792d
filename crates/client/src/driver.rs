//! Carries out a link's orders against an API server, and reports back through one channel.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use futures::FutureExt;
use futures::future::BoxFuture;
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry};
use roadstead_model::cluster::{
    Action, ApiError, Command, ErrorClass, IoEvent, Kind, Lane, ObjectRef, Request, RequestSort, Source,
    WatchEvent, pruning,
};
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::client::Call;
use crate::watch::{Watch, newest_version};
use crate::writes::into_call;
use crate::{Client, Pace};

/// Dropping it ends its watches and abandons its writes.
pub struct Driver {
    client: Client,
    sink: Sink,
    metrics: WriteMetrics,
    pace: Pace,
    watches: BTreeMap<(Kind, Option<String>), AbortOnDropHandle<()>>,
    searches: BTreeMap<Kind, AbortOnDropHandle<()>>,
    flights: JoinSet<()>,
}

/// Where a wire's tasks send their signals. A full channel holds them back.
#[derive(Clone)]
pub struct Sink(Arc<dyn Fn(IoEvent) -> BoxFuture<'static, ()> + Send + Sync>);

impl Sink {
    pub fn new<T: Send + 'static>(
        channel: mpsc::Sender<T>,
        wrap: impl Fn(IoEvent) -> T + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(move |signal| {
            let (channel, item) = (channel.clone(), wrap(signal));
            // A closed channel means that the loop has ended, and this task is about to.
            async move { drop(channel.send(item).await) }.boxed()
        }))
    }

    pub(super) async fn send(&self, signal: IoEvent) {
        self.0(signal).await;
    }
}

#[derive(Clone)]
pub struct WriteMetrics {
    total: IntCounterVec,
    duration: HistogramVec,
}

impl WriteMetrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let total =
            Opts::new("roadstead_writes_total", "Writes sent to API servers, at home and on workers.");
        let duration =
            HistogramOpts::new("roadstead_write_duration_seconds", "How long they took to be answered.");
        let total = IntCounterVec::new(total, &["lane", "result"])?;
        let duration = HistogramVec::new(duration, &["lane"])?;
        registry.register(Box::new(total.clone()))?;
        registry.register(Box::new(duration.clone()))?;
        Ok(Self { total, duration })
    }

    pub fn described(&self) -> Vec<prometheus::core::Desc> {
        use prometheus::core::Collector;
        [self.total.desc(), self.duration.desc()].concat().into_iter().cloned().collect()
    }

    fn count(&self, lane: Lane, result: &Result<u64, ApiError>, sent_at: Instant) {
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

impl Driver {
    pub fn new(client: Client, sink: Sink, metrics: WriteMetrics) -> Self {
        Self {
            client,
            sink,
            metrics,
            pace: Pace::default(),
            watches: BTreeMap::new(),
            searches: BTreeMap::new(),
            flights: JoinSet::new(),
        }
    }

    /// Its writes set this pace.
    pub fn setting(self, pace: Pace) -> Self {
        Self { pace, ..self }
    }

    pub fn execute(&mut self, orders: Vec<Command>) {
        while self.flights.try_join_next().is_some() {}
        for order in orders {
            match order {
                Command::Watch { id, source } => {
                    let scope = (source.kind, source.namespace.clone());
                    let watch = Watch::new(id, self.client.clone(), source, self.sink.clone());
                    self.watches.insert(scope, AbortOnDropHandle::new(tokio::spawn(watch.run())));
                }
                Command::StopWatching(kind) => {
                    self.watches.retain(|(each, _), _| *each != kind);
                    self.searches.remove(&kind);
                }
                Command::FindNewest { id, source } => self.find_newest(id, source),
                Command::Send(flight) => self.launch(*flight),
            }
        }
    }

    fn find_newest(&mut self, id: u64, source: Source) {
        let (client, sink, kind) = (self.client.clone(), self.sink.clone(), source.kind);
        let search = tokio::spawn(async move {
            let report = WatchEvent::Newest(newest_version(source, &client).await);
            sink.send(IoEvent::Watched { kind, id, event: report }).await;
        });
        self.searches.insert(kind, AbortOnDropHandle::new(search));
    }

    fn launch(&mut self, Request { action, target, context: receipt }: Request) {
        let (client, sink, metrics) = (self.client.clone(), self.sink.clone(), self.metrics.clone());
        let departure = self.pace.depart();
        self.flights.spawn(async move {
            let result = match receipt.sort {
                RequestSort::DryRun => dry_run(&client, action, &target, receipt.based_on).await.map(|()| 0),
                _ => send(&client, into_call(action, &target, receipt.based_on)).await,
            };
            if receipt.sort != RequestSort::Read {
                metrics.count(receipt.lane, &result, departure.at);
            }
            drop(departure);
            sink.send(IoEvent::Completed(Box::new(receipt), result)).await;
        });
    }
}

/// Returns the object's new version.
async fn send(client: &Client, call: Call) -> Result<u64, ApiError> {
    #[derive(Deserialize)]
    struct Reply {
        metadata: Version,
    }
    #[derive(Deserialize)]
    struct Version {
        #[serde(default, rename = "resourceVersion")]
        text: String,
    }
    Ok(client.call_for::<Reply>(call).await?.metadata.text.parse().unwrap_or_default())
}

/// A creation passes only if the object would be stored whole.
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
    let mut call = into_call(action, target, based_on);
    call.path.push_str("&dryRun=All");
    pruning::check(&sent, &client.call_for(call).await?)
}
