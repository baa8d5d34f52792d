//! One API server as an event loop sees it: some watches and a writer, which report through one channel.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::watch::Watch;
use super::writer::Landing;
use super::{ApiError, Change, Client, Failure, Kind, Source, WriteCounter, Writer};

/// Dropping it ends its watches and abandons its writes.
pub struct Link {
    pub writer: Writer,
    watches: BTreeMap<Kind, Health>,
    _tasks: JoinSet<()>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    /// The first attempt is not over.
    Connecting,
    /// Everything has been listed, and is being followed.
    Live,
    Down(String),
}

/// Something from a link's tasks, to be handed to `Link::receive`.
pub struct Signal(pub(super) Message);

pub(super) enum Message {
    Changed { kind: Kind, change: Change, reached: Option<u64> },
    Live(Kind, u64),
    Lost(Kind, ApiError),
    Landed(Box<Landing>),
}

/// What a signal means for the link's owner.
pub enum News {
    Changed(Kind, Change),
    Health(Health),
    Failed(Failure),
}

/// Where a link's tasks send their signals. A full channel holds them back.
#[derive(Clone)]
pub struct Sink(Arc<dyn Fn(Signal) -> BoxFuture<'static, ()> + Send + Sync>);

impl Sink {
    pub fn new<T: Send + 'static>(
        channel: mpsc::Sender<T>,
        wrap: impl Fn(Signal) -> T + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(move |signal| {
            let (channel, item) = (channel.clone(), wrap(signal));
            // A closed channel means that the loop has ended, and this task is about to.
            async move { drop(channel.send(item).await) }.boxed()
        }))
    }

    pub(super) async fn send(&self, signal: Signal) {
        self.0(signal).await;
    }
}

impl Link {
    pub fn open(
        client: Client,
        sources: impl IntoIterator<Item = Source>,
        sink: Sink,
        counter: WriteCounter,
    ) -> Self {
        let (mut watches, mut tasks) = (BTreeMap::new(), JoinSet::new());
        for source in sources {
            watches.insert(source.kind, Health::Connecting);
            tasks.spawn(Watch::new(client.clone(), source, sink.clone()).run());
        }
        Self { writer: Writer::new(client, sink, counter), watches, _tasks: tasks }
    }

    pub fn receive(&mut self, Signal(message): Signal) -> Option<News> {
        match message {
            Message::Changed { kind, change, reached } => {
                if let Some(version) = reached {
                    self.writer.reached(kind, version);
                }
                Some(News::Changed(kind, change))
            }
            Message::Live(kind, version) => {
                self.writer.reached(kind, version);
                self.set_health(kind, Health::Live)
            }
            Message::Lost(kind, error) => {
                self.set_health(kind, Health::Down(format!("cannot watch {}: {error}", kind.plural)))
            }
            Message::Landed(landing) => self.writer.land(*landing).map(News::Failed),
        }
    }

    /// That of its worst watch.
    pub fn health(&self) -> &Health {
        let down = self.watches.values().find(|health| matches!(health, Health::Down(_)));
        down.or_else(|| self.watches.values().find(|health| **health != Health::Live))
            .unwrap_or(&Health::Live)
    }

    fn set_health(&mut self, kind: Kind, health: Health) -> Option<News> {
        let before = self.health().clone();
        self.watches.insert(kind, health);
        (*self.health() != before).then(|| News::Health(self.health().clone()))
    }
}
