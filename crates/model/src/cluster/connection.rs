//! One API server as an event loop sees it: some watches and a writer. It has no I/O of its own: orders come
//! out of it, and signals go in.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{ApiError, Change, Failure, Kind, Now, ObjectRef, Request, RequestContext, Source, Writer};

pub struct Connection {
    pub writer: Writer,
    watches: BTreeMap<Kind, Vec<Watch>>,
    watches_made: u64,
    commands: Vec<Command>,
}

struct Watch {
    id: u64,
    /// It is set if the kind has a watch in each of some namespaces.
    namespace: Option<String>,
    health: Health,
    /// Its health is down because the server refuses it.
    is_refused: bool,
    access: Option<Access>,
    /// It has been listed, and not denied since.
    known: bool,
    source: Source,
    lag: Lag,
}

/// Whether a watch has shown all that was stored when `Link::catch_up` was called.
#[derive(Clone, Copy, PartialEq)]
enum Lag {
    None,
    Unknown,
    Until(u64),
}

/// What keeps a link from showing all that is stored.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Incomplete {
    /// Kinds that may fail alone.
    DispensableKinds,
    RequiredKinds,
}

/// Something for a `Wire` to do.
pub enum Command {
    /// It replaces any watch of the same kind and namespace. The `id` tells their reports apart.
    Watch {
        id: u64,
        source: Source,
    },
    StopWatching(Kind),
    /// Asks for a `Report::Newest` for the watch of this `id`.
    FindNewest {
        id: u64,
        source: Source,
    },
    Send(Box<Request>),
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

/// What has come of an order.
pub enum IoEvent {
    Watched {
        kind: Kind,
        id: u64,
        event: WatchEvent,
    },
    /// With the version in the reply, which is 0 if it has none.
    Completed(Box<RequestContext>, Result<u64, ApiError>),
}

pub enum WatchEvent {
    Changed {
        change: Change,
        reached: Option<u64>,
    },
    Live(u64),
    Lost(ApiError),
    Unserved(ApiError),
    /// The store is older than it was seen to be.
    Rewound,
    /// The highest version of any object.
    Newest(u64),
}

/// What a signal means for the link's owner.
pub enum Notification {
    Changed(Kind, Change),
    /// It may mean a change of `Link::access` too.
    Health(Health),
    Access,
    Failed(Failure),
    /// A dry run has succeeded.
    DryRunPassed(ObjectRef),
    /// The store has gone back in time, so nothing that is known of it holds.
    Rewound,
}

impl Connection {
    pub fn open(sources: impl IntoIterator<Item = Source>, now: Now) -> Self {
        let mut link = Self {
            writer: Writer::new(now),
            watches: BTreeMap::new(),
            watches_made: 0,
            commands: Vec::new(),
        };
        for source in sources {
            link.watch(source);
        }
        link
    }

    /// Starts a watch, in place of any of the same kind. It reports every object anew.
    pub fn watch(&mut self, source: Source) {
        self.watch_in(source, &[]);
    }

    /// The same with one watch in each of these namespaces, if there are any.
    pub fn watch_in(&mut self, source: Source, namespaces: &[String]) {
        let kind = source.kind;
        self.writer.split.extend((!namespaces.is_empty()).then_some(kind));
        let each = namespaces.iter().cloned().map(Some).chain(namespaces.is_empty().then_some(None));
        let watches = each.map(|namespace| self.start(source.clone(), namespace)).collect();
        self.watches.insert(kind, watches);
    }

    fn start(&mut self, source: Source, namespace: Option<String>) -> Watch {
        self.watches_made += 1;
        let (id, health) =
            (self.watches_made, if source.advisory { Health::Live } else { Health::Connecting });
        let source = Source { namespace: namespace.clone().or(source.namespace), ..source };
        self.commands.push(Command::Watch { id, source: source.clone() });
        Watch { id, namespace, health, is_refused: false, access: None, known: false, source, lag: Lag::None }
    }

    /// Has a kind count as incomplete until its watch has shown all that is stored now.
    pub fn catch_up(&mut self, kind: Kind) {
        for followed in self.watches.get_mut(&kind).into_iter().flatten() {
            followed.lag = Lag::Unknown;
            self.commands.push(Command::FindNewest { id: followed.id, source: followed.source.clone() });
        }
    }

    pub fn is_behind(&self, kind: Kind) -> bool {
        self.watches.get(&kind).into_iter().flatten().any(|it| self.lags(it))
    }

    fn lags(&self, followed: &Watch) -> bool {
        match followed.lag {
            Lag::None => false,
            Lag::Unknown => true,
            Lag::Until(version) => !self.writer.has_seen(followed.source.kind, version),
        }
    }

    /// The worst that is missing, if anything is.
    pub fn incomplete(&self) -> Option<Incomplete> {
        let missing = self.watches.values().flatten().filter(|it| it.health != Health::Live || self.lags(it));
        let gravity = |it: &Watch| match it.source.is_dispensable() {
            true => Incomplete::DispensableKinds,
            false => Incomplete::RequiredKinds,
        };
        missing.map(gravity).max()
    }

    pub fn stop_watching(&mut self, kind: Kind) {
        self.watches.remove(&kind);
        self.commands.push(Command::StopWatching(kind));
    }

    pub fn take_commands(&mut self) -> Vec<Command> {
        let sends = self.writer.take_requests().into_iter().map(|flight| Command::Send(flight.into()));
        self.commands.drain(..).chain(sends).collect()
    }

    pub fn receive(&mut self, signal: IoEvent, now: Now) -> Option<Notification> {
        self.writer.set_clock(now);
        let (kind, id, report) = match signal {
            IoEvent::Completed(receipt, result) => return self.complete(*receipt, result),
            IoEvent::Watched { kind, id, event: report } => (kind, id, report),
        };
        let namespace = self.find_watch(kind, id)?.namespace.clone();
        match report {
            WatchEvent::Changed { change, reached } => {
                match reached {
                    Some(version) => self.writer.reached(kind, namespace, version),
                    None => self.writer.listing(kind, namespace),
                }
                Some(Notification::Changed(kind, change))
            }
            WatchEvent::Live(version) => {
                self.writer.reached(kind, namespace, version);
                self.update((kind, id), Ok(Ok(())))
            }
            WatchEvent::Unserved(error) => self.update((kind, id), Ok(Err(error))),
            WatchEvent::Lost(error) => self.update((kind, id), Err(error)),
            WatchEvent::Rewound => Some(Notification::Rewound),
            WatchEvent::Newest(version) => {
                self.find_watch(kind, id)?.lag = Lag::Until(version);
                None
            }
        }
    }

    fn complete(&mut self, receipt: RequestContext, result: Result<u64, ApiError>) -> Option<Notification> {
        match self.writer.complete(receipt, result)? {
            // While the link is down every write fails, and that says nothing about its object.
            Notification::Failed(failure) if matches!(self.health(), Health::Down(_)) => {
                Some(Notification::Failed(Failure { failures: 1, failing_for: Duration::ZERO, ..failure }))
            }
            news => Some(news),
        }
    }

    fn find_watch(&mut self, kind: Kind, id: u64) -> Option<&mut Watch> {
        self.watches.get_mut(&kind)?.iter_mut().find(|followed| followed.id == id)
    }

    /// That of its worst watch. A namespace that is refused does not count while another is not.
    pub fn health(&self) -> &Health {
        let counted = self.watches.values().flat_map(|watches| {
            let is_all_refused = watches.iter().all(|it| it.is_refused);
            watches.iter().filter(move |it| is_all_refused || !it.is_refused)
        });
        let mut each = counted.map(|followed| &followed.health);
        let down = each.clone().find(|health| matches!(health, Health::Down(_)));
        down.or_else(|| each.find(|health| **health != Health::Live)).unwrap_or(&Health::Live)
    }

    /// The server's last word on each kind, for those on which it has said any.
    pub fn access(&self) -> impl Iterator<Item = (Kind, &Access)> {
        self.watches.keys().filter_map(|kind| Some((*kind, self.access_to(*kind)?)))
    }

    /// The best that it has said, once it has answered for every namespace.
    pub fn access_to(&self, kind: Kind) -> Option<&Access> {
        let watches = self.watches.get(&kind)?;
        let is_answered = watches.iter().all(|it| it.access.is_some() || it.is_refused);
        watches
            .iter()
            .filter_map(|it| it.access.as_ref())
            .min_by_key(|it| it.is_err())
            .filter(|_| is_answered)
    }

    /// What it has said for one namespace.
    pub fn access_in(&self, kind: Kind, namespace: &str) -> Option<&Access> {
        let covers = |it: &&Watch| it.namespace.as_deref().is_none_or(|watched| watched == namespace);
        self.watches.get(&kind)?.iter().find(covers)?.access.as_ref()
    }

    pub fn lists(&self, kind: Kind) -> bool {
        self.access_to(kind).is_some_and(Result::is_ok)
    }

    /// The namespaces in which a kind is not refused, if it is watched in some only.
    pub fn namespaces(&self, kind: Kind) -> Option<impl Iterator<Item = &str>> {
        let watches = self.watches.get(&kind).filter(|_| self.writer.split.contains(&kind))?;
        Some(watches.iter().filter(|it| !it.is_refused).filter_map(|it| it.namespace.as_deref()))
    }

    /// Whether what was last seen of a kind still stands, though its watch may be broken for now.
    pub fn knows(&self, kind: Kind) -> bool {
        self.watches.get(&kind).into_iter().flatten().any(|followed| followed.known)
    }

    /// `Err` means that a required watch has failed, so the link is down.
    fn update(&mut self, (kind, id): (Kind, u64), answer: Result<Access, ApiError>) -> Option<Notification> {
        let before = self.health().clone();
        let followed = self.find_watch(kind, id)?;
        let is_refused = answer.as_ref().is_err_and(ApiError::is_denial);
        let mut is_news = std::mem::replace(&mut followed.is_refused, is_refused) != is_refused;
        match answer {
            Ok(access) => {
                is_news |= Some(&access) != followed.access.as_ref();
                followed.known =
                    access.as_ref().map_or_else(|it| followed.known && !it.is_denial(), |()| true);
                (followed.health, followed.access) = (Health::Live, Some(access));
            }
            Err(error) => followed.health = Health::Down(format!("cannot watch {}: {error}", kind.plural)),
        }
        let health = self.health().clone();
        if matches!((&before, &health), (Health::Down(_), Health::Live)) {
            self.writer.resume();
        }
        if health == before {
            is_news.then_some(Notification::Access)
        } else {
            Some(Notification::Health(health))
        }
    }
}
