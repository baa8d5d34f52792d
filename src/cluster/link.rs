//! One API server as an event loop sees it: some watches and a writer, which report through one channel.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::watch::Watch;
use super::writer::Landing;
use super::{ApiError, Change, Client, Failure, Kind, Source, WriteCounter, Writer};

/// Dropping it ends its watches and abandons its writes.
pub struct Link {
    pub writer: Writer,
    client: Client,
    sink: Sink,
    watches: BTreeMap<Kind, Followed>,
    watches_made: u64,
}

struct Followed {
    id: u64,
    health: Health,
    access: Option<Access>,
    _task: AbortOnDropHandle<()>,
}

/// Whether a kind has been listed, or why the server would not list it.
pub type Access = Result<(), ApiError>;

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
    Watched { kind: Kind, id: u64, report: Report },
    Landed(Box<Landing>),
}

pub(super) enum Report {
    Changed { change: Change, reached: Option<u64> },
    Live(u64),
    Lost(ApiError),
    Unserved(ApiError),
}

/// What a signal means for the link's owner.
pub enum News {
    Changed(Kind, Change),
    /// It may mean a change of `Link::access` too.
    Health(Health),
    Access,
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
        let writer = Writer::new(client.clone(), sink.clone(), counter);
        let mut link = Self { writer, client, sink, watches: BTreeMap::new(), watches_made: 0 };
        sources.into_iter().for_each(|source| link.follow(source));
        link
    }

    /// Starts a watch, in place of any of the same kind. It reports every object anew.
    pub fn follow(&mut self, source: Source) {
        self.watches_made += 1;
        let (id, kind) = (self.watches_made, source.kind);
        let task = tokio::spawn(Watch::new(id, self.client.clone(), source, self.sink.clone()).run());
        let followed =
            Followed { id, health: Health::Connecting, access: None, _task: AbortOnDropHandle::new(task) };
        self.watches.insert(kind, followed);
    }

    pub fn unfollow(&mut self, kind: Kind) {
        self.watches.remove(&kind);
    }

    pub fn receive(&mut self, Signal(message): Signal) -> Option<News> {
        let (kind, report) = match message {
            Message::Landed(landing) => return self.writer.land(*landing).map(News::Failed),
            Message::Watched { kind, id, report } if self.watches.get(&kind)?.id == id => (kind, report),
            Message::Watched { .. } => return None,
        };
        match report {
            Report::Changed { change, reached } => {
                if let Some(version) = reached {
                    self.writer.reached(kind, version);
                }
                Some(News::Changed(kind, change))
            }
            Report::Live(version) => {
                self.writer.reached(kind, version);
                self.update(kind, Health::Live, Some(Ok(())))
            }
            Report::Unserved(error) => self.update(kind, Health::Live, Some(Err(error))),
            Report::Lost(error) => {
                self.update(kind, Health::Down(format!("cannot watch {}: {error}", kind.plural)), None)
            }
        }
    }

    /// That of its worst watch.
    pub fn health(&self) -> &Health {
        let each = || self.watches.values().map(|followed| &followed.health);
        let down = each().find(|health| matches!(health, Health::Down(_)));
        down.or_else(|| each().find(|health| **health != Health::Live)).unwrap_or(&Health::Live)
    }

    /// The server's last word on each kind, for those on which it has said any.
    pub fn access(&self) -> impl Iterator<Item = (Kind, &Access)> {
        self.watches.iter().filter_map(|(kind, followed)| Some((*kind, followed.access.as_ref()?)))
    }

    fn update(&mut self, kind: Kind, health: Health, access: Option<Access>) -> Option<News> {
        let before = self.health().clone();
        let followed = self.watches.get_mut(&kind)?;
        let is_news = access.is_some() && access != followed.access;
        followed.health = health;
        followed.access = access.or(followed.access.take());
        match self.health() {
            now if *now != before => Some(News::Health(now.clone())),
            _ => is_news.then_some(News::Access),
        }
    }
}
