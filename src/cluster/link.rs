//! One API server as an event loop sees it: some watches and a writer. It has no I/O of its own: orders come
//! out of it, and signals go in.

use std::collections::BTreeMap;

use super::{ApiError, Change, Failure, Flight, Kind, Now, Receipt, Source, Writer};

pub struct Link {
    pub writer: Writer,
    watches: BTreeMap<Kind, Followed>,
    watches_made: u64,
    orders: Vec<Order>,
}

struct Followed {
    id: u64,
    health: Health,
    access: Option<Access>,
    /// It has been listed, and not denied since.
    known: bool,
}

/// Something for a `Wire` to do.
pub enum Order {
    /// It replaces any watch of the same kind. The `id` tells their reports apart.
    Follow {
        id: u64,
        source: Source,
    },
    Unfollow(Kind),
    Send(Box<Flight>),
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
pub enum Signal {
    Watched {
        kind: Kind,
        id: u64,
        report: Report,
    },
    /// With the version in the reply, which is 0 if it has none.
    Landed(Box<Receipt>, Result<u64, ApiError>),
}

pub enum Report {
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

impl Link {
    pub fn open(sources: impl IntoIterator<Item = Source>, now: Now) -> Self {
        let mut link =
            Self { writer: Writer::new(now), watches: BTreeMap::new(), watches_made: 0, orders: Vec::new() };
        for source in sources {
            link.follow(source);
        }
        link
    }

    /// Starts a watch, in place of any of the same kind. It reports every object anew.
    pub fn follow(&mut self, source: Source) {
        self.watches_made += 1;
        let (id, health) =
            (self.watches_made, if source.advisory { Health::Live } else { Health::Connecting });
        self.watches.insert(source.kind, Followed { id, health, access: None, known: false });
        self.orders.push(Order::Follow { id, source });
    }

    pub fn unfollow(&mut self, kind: Kind) {
        self.watches.remove(&kind);
        self.orders.push(Order::Unfollow(kind));
    }

    pub fn take_orders(&mut self) -> Vec<Order> {
        let sends = self.writer.take_flights().into_iter().map(|flight| Order::Send(flight.into()));
        self.orders.drain(..).chain(sends).collect()
    }

    pub fn receive(&mut self, signal: Signal, now: Now) -> Option<News> {
        self.writer.set_clock(now);
        let (kind, report) = match signal {
            Signal::Landed(receipt, result) => return self.writer.land(*receipt, result).map(News::Failed),
            Signal::Watched { kind, id, report } if self.watches.get(&kind)?.id == id => (kind, report),
            Signal::Watched { .. } => return None,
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

    pub fn access_to(&self, kind: Kind) -> Option<&Access> {
        self.watches.get(&kind)?.access.as_ref()
    }

    pub fn lists(&self, kind: Kind) -> bool {
        self.access_to(kind).is_some_and(Result::is_ok)
    }

    /// Whether what was last seen of a kind still stands, though its watch may be broken for now.
    pub fn knows(&self, kind: Kind) -> bool {
        self.watches.get(&kind).is_some_and(|followed| followed.known)
    }

    fn update(&mut self, kind: Kind, health: Health, access: Option<Access>) -> Option<News> {
        let before = self.health().clone();
        let followed = self.watches.get_mut(&kind)?;
        let is_news = access.is_some() && access != followed.access;
        followed.health = health;
        followed.known = match &access {
            Some(Err(error)) if error.is_denial() => false,
            access => followed.known || *access == Some(Ok(())),
        };
        followed.access = access.or(followed.access.take());
        match self.health() {
            now if *now != before => Some(News::Health(now.clone())),
            _ => is_news.then_some(News::Access),
        }
    }
}
