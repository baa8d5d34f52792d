//! One API server as an event loop sees it: some watches and a writer. A connection does no I/O. It emits [`Command`]s,
//! receives [`IoEvent`]s, and reports to its owner with [`Notification`]s.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{ApiError, Change, Kind, Now, ObjectRef, Request, RequestContext, Source, WriteFailure, Writer};

pub struct Connection {
    pub writer: Writer,
    watches: BTreeMap<Kind, Vec<Watch>>,
    last_watch_id: u64,
    commands: Vec<Command>,
}

struct Watch {
    id: u64,
    /// The namespace, if the kind has one watch in each of some namespaces.
    namespace: Option<String>,
    health: Health,
    /// True if the watch is down because the server refuses it.
    is_refused: bool,
    access: Option<Access>,
    /// True if the kind has been listed, and not denied since.
    is_synced: bool,
    source: Source,
    lag: Lag,
}

/// Whether a watch has yet to show what was stored when [`Connection::catch_up`] was called.
#[derive(Clone, Copy, PartialEq)]
enum Lag {
    None,
    Unknown,
    Until(u64),
}

/// Which watches do not show all that is stored.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Incomplete {
    /// Only kinds that the connection can do without.
    DispensableKinds,
    RequiredKinds,
}

/// I/O for the connection's driver to carry out.
pub enum Command {
    /// Starts a watch, which replaces any watch of the same kind and namespace. The `id` tells their events apart.
    Watch {
        id: u64,
        source: Source,
    },
    StopWatching(Kind),
    /// Asks for a [`WatchEvent::Newest`] for the watch with this `id`.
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
    /// The first list has neither succeeded nor failed yet.
    Connecting,
    /// Every kind has been listed, and is being watched.
    Live,
    Down(String),
}

/// The result of a [`Command`].
pub enum IoEvent {
    Watched {
        kind: Kind,
        id: u64,
        event: WatchEvent,
    },
    /// A request has ended. A success has the `resourceVersion` in the reply, or 0 if the reply has none.
    Completed(Box<RequestContext>, Result<u64, ApiError>),
}

pub enum WatchEvent {
    /// An object has changed. `reached` is the version that the watch has now reached, or `None` during a list.
    Changed { change: Change, reached: Option<u64> },
    /// A list at this version is complete, and the watch follows on from there.
    Live(u64),
    /// The watch has failed, and the connection is down without it.
    RequiredFailed(ApiError),
    /// The watch has failed, but the connection can do without it.
    OptionalFailed(ApiError),
    /// The store is older than it was seen to be, as after a restore from a backup.
    Rewound,
    /// The highest version of any object that the watch covers.
    Newest(u64),
}

/// What an [`IoEvent`] means for the connection's owner.
pub enum Notification {
    Changed(Kind, Change),
    /// The connection's health has changed. [`Connection::access`] may have changed too.
    Health(Health),
    Access,
    Failed(WriteFailure),
    DryRunPassed(ObjectRef),
    /// The store has gone back in time, so everything known about it may be wrong.
    Rewound,
}

impl Connection {
    pub fn open(sources: impl IntoIterator<Item = Source>, now: Now) -> Self {
        let writer = Writer::new(now);
        let mut connection =
            Self { writer, watches: BTreeMap::new(), last_watch_id: 0, commands: Vec::new() };
        for source in sources {
            connection.watch(source);
        }
        connection
    }

    /// Starts a watch, in place of any watch of the same kind. The new watch reports every object again.
    pub fn watch(&mut self, source: Source) {
        self.watch_in(source, &[]);
    }

    /// Starts one watch in each of these namespaces, or a single watch if there are none.
    pub fn watch_in(&mut self, source: Source, namespaces: &[String]) {
        let kind = source.kind;
        let watches = if namespaces.is_empty() {
            vec![self.start(source, None)]
        } else {
            self.writer.progress.per_namespace.insert(kind);
            namespaces.iter().map(|namespace| self.start(source.clone(), Some(namespace.clone()))).collect()
        };
        self.watches.insert(kind, watches);
    }

    fn start(&mut self, source: Source, namespace: Option<String>) -> Watch {
        self.last_watch_id += 1;
        let id = self.last_watch_id;
        let health = if source.advisory { Health::Live } else { Health::Connecting };
        let source = Source { namespace: namespace.clone().or(source.namespace), ..source };
        self.commands.push(Command::Watch { id, source: source.clone() });
        Watch {
            id,
            namespace,
            health,
            is_refused: false,
            access: None,
            is_synced: false,
            source,
            lag: Lag::None,
        }
    }

    /// Counts a kind as incomplete until its watch has shown all that is stored now.
    pub fn catch_up(&mut self, kind: Kind) {
        for watch in self.watches.get_mut(&kind).into_iter().flatten() {
            watch.lag = Lag::Unknown;
            self.commands.push(Command::FindNewest { id: watch.id, source: watch.source.clone() });
        }
    }

    pub fn is_behind(&self, kind: Kind) -> bool {
        self.watches.get(&kind).into_iter().flatten().any(|watch| self.lags(watch))
    }

    fn lags(&self, watch: &Watch) -> bool {
        match watch.lag {
            Lag::None => false,
            Lag::Unknown => true,
            Lag::Until(version) => !self.writer.progress.has_reached(watch.source.kind, version),
        }
    }

    /// Returns the most serious gap in what the watches show, if there is any.
    pub fn incomplete(&self) -> Option<Incomplete> {
        let missing =
            self.watches.values().flatten().filter(|watch| watch.health != Health::Live || self.lags(watch));
        let severity = |watch: &Watch| match watch.source.is_dispensable() {
            true => Incomplete::DispensableKinds,
            false => Incomplete::RequiredKinds,
        };
        missing.map(severity).max()
    }

    pub fn stop_watching(&mut self, kind: Kind) {
        self.watches.remove(&kind);
        self.commands.push(Command::StopWatching(kind));
    }

    pub fn take_commands(&mut self) -> Vec<Command> {
        let sends = self.writer.take_requests().into_iter().map(|request| Command::Send(request.into()));
        self.commands.drain(..).chain(sends).collect()
    }

    pub fn receive(&mut self, io_event: IoEvent, now: Now) -> Option<Notification> {
        self.writer.now = now;
        let (kind, id, event) = match io_event {
            IoEvent::Completed(context, result) => return self.complete(*context, result),
            IoEvent::Watched { kind, id, event } => (kind, id, event),
        };
        let namespace = self.find_watch(kind, id)?.namespace.clone();
        match event {
            WatchEvent::Changed { change, reached } => {
                match reached {
                    Some(version) => self.writer.observe_version(kind, namespace, version),
                    None => self.writer.progress.mark_listing(kind, namespace),
                }
                Some(Notification::Changed(kind, change))
            }
            WatchEvent::Live(version) => {
                self.writer.observe_version(kind, namespace, version);
                self.update(kind, id, Ok(Ok(())))
            }
            WatchEvent::OptionalFailed(error) => self.update(kind, id, Ok(Err(error))),
            WatchEvent::RequiredFailed(error) => self.update(kind, id, Err(error)),
            WatchEvent::Rewound => Some(Notification::Rewound),
            WatchEvent::Newest(version) => {
                self.find_watch(kind, id)?.lag = Lag::Until(version);
                None
            }
        }
    }

    fn complete(&mut self, context: RequestContext, result: Result<u64, ApiError>) -> Option<Notification> {
        let mut notification = self.writer.complete(context, result)?;
        // While the connection is down every write fails, so a failure says nothing about its object.
        if let (Notification::Failed(failure), Health::Down(_)) = (&mut notification, self.health()) {
            (failure.failures, failure.failing_for) = (1, Duration::ZERO);
        }
        Some(notification)
    }

    fn find_watch(&mut self, kind: Kind, id: u64) -> Option<&mut Watch> {
        self.watches.get_mut(&kind)?.iter_mut().find(|watch| watch.id == id)
    }

    /// Returns the health of the worst watch. A refused namespace does not count while another namespace is allowed.
    pub fn health(&self) -> &Health {
        let counted = self.watches.values().flat_map(|watches| {
            let is_all_refused = watches.iter().all(|watch| watch.is_refused);
            watches.iter().filter(move |watch| is_all_refused || !watch.is_refused)
        });
        let mut healths = counted.map(|watch| &watch.health);
        let down = healths.clone().find(|health| matches!(health, Health::Down(_)));
        down.or_else(|| healths.find(|health| **health != Health::Live)).unwrap_or(&Health::Live)
    }

    /// Returns the server's latest answer for each kind that it has answered for.
    pub fn access(&self) -> impl Iterator<Item = (Kind, &Access)> {
        self.watches.keys().filter_map(|kind| Some((*kind, self.access_to(*kind)?)))
    }

    /// Returns the server's best answer for a kind in any namespace, once the server has answered for them all.
    pub fn access_to(&self, kind: Kind) -> Option<&Access> {
        let watches = self.watches.get(&kind)?;
        let is_answered = watches.iter().all(|watch| watch.access.is_some() || watch.is_refused);
        let answers = watches.iter().filter_map(|watch| watch.access.as_ref());
        answers.min_by_key(|access| access.is_err()).filter(|_| is_answered)
    }

    pub fn access_in(&self, kind: Kind, namespace: &str) -> Option<&Access> {
        let covers = |watch: &&Watch| watch.namespace.as_deref().is_none_or(|watched| watched == namespace);
        self.watches.get(&kind)?.iter().find(covers)?.access.as_ref()
    }

    pub fn can_list(&self, kind: Kind) -> bool {
        self.access_to(kind).is_some_and(Result::is_ok)
    }

    /// Returns the namespaces in which a kind is not refused, if the kind is watched only in some namespaces.
    pub fn namespaces(&self, kind: Kind) -> Option<impl Iterator<Item = &str>> {
        let watches =
            self.watches.get(&kind).filter(|_| self.writer.progress.per_namespace.contains(&kind))?;
        Some(watches.iter().filter(|watch| !watch.is_refused).filter_map(|watch| watch.namespace.as_deref()))
    }

    /// True if the objects last seen of a kind can be relied on, though the watch may be broken for now.
    pub fn has_synced(&self, kind: Kind) -> bool {
        self.watches.get(&kind).into_iter().flatten().any(|watch| watch.is_synced)
    }

    /// Records the outcome of a watch. `Err` means that a required watch has failed, so the connection is down.
    fn update(&mut self, kind: Kind, id: u64, answer: Result<Access, ApiError>) -> Option<Notification> {
        let before = self.health().clone();
        let watch = self.find_watch(kind, id)?;
        let is_refused = answer.as_ref().is_err_and(ApiError::is_denial);
        let mut access_changed = std::mem::replace(&mut watch.is_refused, is_refused) != is_refused;
        match answer {
            Ok(access) => {
                access_changed |= Some(&access) != watch.access.as_ref();
                watch.is_synced =
                    access.as_ref().err().is_none_or(|error| watch.is_synced && !error.is_denial());
                (watch.health, watch.access) = (Health::Live, Some(access));
            }
            Err(error) => watch.health = Health::Down(format!("cannot watch {}: {error}", kind.plural)),
        }
        let health = self.health().clone();
        if matches!((&before, &health), (Health::Down(_), Health::Live)) {
            self.writer.resume();
        }
        if health == before {
            access_changed.then_some(Notification::Access)
        } else {
            Some(Notification::Health(health))
        }
    }
}
