//! The watches and requests between controllers and API servers, and all that can go wrong with them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::Value;
use serde_json::value::to_raw_value;

use super::server::Entry;
use super::world::{Event, MANAGER, World};
use crate::cluster::{
    Action, ApiError, Change, Flight, Key, Kind, Object, ObjectRef, Order, Receipt, Report, Signal, Source,
};

/// How late a request of the manager's may still land. It is longer than any lease here.
pub const LATEST_LANDING: Duration = Duration::from_secs(60);

/// From the controller of one cluster to the API server of that or another.
pub struct Connection {
    pub host: usize,
    pub server: usize,
    /// The manager's name for the worker, and the number of its link.
    pub worker: Option<(Key, u64)>,
    pub open: bool,
    watches: BTreeMap<Kind, Watch>,
}

struct Watch {
    id: u64,
    source: Source,
    known: BTreeSet<Key>,
    /// What was on its way in an earlier one never arrives.
    session: u64,
    streaming: bool,
    /// When the last of its reports arrives, which they do in order.
    busy_until: Duration,
}

pub enum Traffic {
    List { kind: Kind, id: u64, session: u64 },
    Report { kind: Kind, id: u64, session: u64, report: Report },
    Request { object: ObjectRef, action: Action, based_on: Option<u64>, awaited: Option<Box<Receipt>> },
    Reply(Signal),
}

impl Connection {
    pub fn new(host: usize, server: usize, worker: Option<(Key, u64)>) -> Self {
        Self { host, server, worker, open: true, watches: BTreeMap::new() }
    }
}

impl Watch {
    fn selects(&self, key: &Key, object: &Value) -> bool {
        let labels = &object["metadata"]["labels"];
        let by_label = match self.source.labels.split_once('=') {
            Some((label, value)) => labels[label] == value,
            None => self.source.labels.is_empty() || labels[&self.source.labels].is_string(),
        };
        by_label && self.source.fields.strip_prefix("metadata.name=").is_none_or(|name| name == key.name())
    }
}

fn no_answer() -> ApiError {
    ApiError::NoAnswer("timed out".into())
}

fn put(value: &Value) -> Change {
    Change::Put(Object::new(to_raw_value(value).unwrap()).unwrap().into())
}

impl World<'_> {
    pub fn carry_out(&mut self, connection: usize, orders: Vec<Order>) {
        for order in orders {
            match order {
                Order::Follow { id, source } => {
                    let (kind, (known, session, streaming, busy_until)) = (source.kind, Default::default());
                    let watch = Watch { id, source, known, session, streaming, busy_until };
                    self.connections[connection].watches.insert(kind, watch);
                    self.send(connection, Duration::ZERO, Traffic::List { kind, id, session });
                }
                Order::Unfollow(kind) => drop(self.connections[connection].watches.remove(&kind)),
                Order::Send(flight) => self.request(connection, *flight),
            }
        }
    }

    fn send(&mut self, connection: usize, after: Duration, traffic: Traffic) {
        let latency = self.latency(connection);
        self.schedule(after + latency, Event::Traffic(connection, traffic.into()));
    }

    /// A worker's controller is always prompt with its own API server, as fencing assumes.
    fn latency(&mut self, connection: usize) -> Duration {
        let slowest = if self.connections[connection].host == MANAGER { 4000 } else { 300 };
        let is_slow = self.is_unlucky();
        self.up_to(if is_slow { slowest } else { 20 })
    }

    fn request(&mut self, connection: usize, Flight { action, target, receipt }: Flight) {
        let (object, based_on, receipt) = (target, receipt.based_on, Box::new(receipt));
        if object.kind == Kind::EVENT {
            return self.send(connection, Duration::ZERO, Traffic::Reply(Signal::Landed(receipt, Ok(1))));
        }
        let is_cut = self.is_cut(connection);
        if !is_cut && !self.is_unlucky() {
            return self.send(
                connection,
                Duration::ZERO,
                Traffic::Request { object, action, based_on, awaited: Some(receipt) },
            );
        }
        let is_manager = self.connections[connection].host == MANAGER;
        let (given_up, lands) = match is_manager {
            true => {
                (self.up_to(15_000), self.up_to(LATEST_LANDING.as_millis() as u64).mul_f64(self.dice.f64()))
            }
            false => (self.up_to(500), self.up_to(500)),
        };
        self.send(connection, given_up, Traffic::Reply(Signal::Landed(receipt, Err(no_answer()))));
        if !is_cut && self.dice.bool() {
            self.send(connection, lands, Traffic::Request { object, action, based_on, awaited: None });
        }
    }

    /// A request that is under way lands even if its sender has crashed, or has been cut off since.
    pub fn arrive(&mut self, connection: usize, traffic: Traffic) {
        match traffic {
            Traffic::Request { object, action, based_on, awaited } => {
                let result = self.write(self.connections[connection].server, &object, action, based_on);
                let (after, result) = if self.is_cut(connection) {
                    (self.up_to(15_000), Err(no_answer()))
                } else {
                    (Duration::ZERO, result)
                };
                awaited.into_iter().for_each(|it| {
                    self.send(connection, after, Traffic::Reply(Signal::Landed(it, result.clone())))
                });
            }
            Traffic::Reply(signal) => self.tell(connection, signal),
            Traffic::List { kind, id, session } if self.watch(connection, kind, id, session).is_some() => {
                self.list(connection, kind)
            }
            Traffic::List { .. } => {}
            Traffic::Report { kind, id, session, report } => {
                let Some(Watch { known, .. }) = self.watch(connection, kind, id, session) else { return };
                match &report {
                    Report::Changed { change: Change::Gone(key), .. } => drop(known.remove(key)),
                    Report::Changed { change, .. } => drop(known.insert(change.key().clone())),
                    _ => {}
                }
                self.tell(connection, Signal::Watched { kind, id, report });
            }
        }
    }

    fn watch(&mut self, connection: usize, kind: Kind, id: u64, session: u64) -> Option<&mut Watch> {
        let Connection { watches, open, .. } = &mut self.connections[connection];
        watches.get_mut(&kind).filter(|watch| *open && (watch.id, watch.session) == (id, session))
    }

    fn list(&mut self, connection: usize, kind: Kind) {
        let Connection { server, worker, watches, .. } = &self.connections[connection];
        if self.is_cut(connection) || kind == Kind::NODE && self.scenario.has_failing_nodes[*server] {
            return self.break_watch(connection, kind, 0);
        } else if worker.is_some() && self.scenario.hidden[*server].contains(&kind) {
            let forbidden = ApiError::Refused { code: 403, message: "forbidden".into() };
            return self.report(connection, kind, Report::Unserved(forbidden));
        }
        let (server, watch) = (&self.servers[*server], &watches[&kind]);
        let listed: BTreeMap<_, _> =
            server.all(kind).filter(|(key, value)| watch.selects(key, value)).collect();
        let gone = watch.known.iter().filter(|key| !listed.contains_key(key)).cloned().map(Change::Gone);
        let changes = listed.values().map(|value| put(value)).chain(gone);
        let reports = changes
            .map(|change| Report::Changed { change, reached: None })
            .chain([Report::Live(server.version)]);
        for report in reports.collect::<Vec<_>>() {
            self.report(connection, kind, report);
        }
        self.connections[connection].watches.get_mut(&kind).unwrap().streaming = true;
    }

    fn report(&mut self, connection: usize, kind: Kind, report: Report) {
        let arrival = self.now + self.latency(connection);
        let watch = self.connections[connection].watches.get_mut(&kind).unwrap();
        watch.busy_until = watch.busy_until.max(arrival);
        let (id, session, after) = (watch.id, watch.session, watch.busy_until - self.now);
        self.schedule(
            after,
            Event::Traffic(connection, Traffic::Report { kind, id, session, report }.into()),
        );
    }

    pub fn broadcast(&mut self, server: usize, Entry { object, version, value, gone }: &Entry) {
        for connection in 0..self.connections.len() {
            let it = &self.connections[connection];
            let watch = it.watches.get(&object.kind).filter(|_| it.open && it.server == server);
            if watch.is_some_and(|watch| watch.streaming && watch.selects(&object.key, value)) {
                let change = if *gone { Change::Gone(object.key.clone()) } else { put(value) };
                self.report(connection, object.kind, Report::Changed { change, reached: Some(*version) });
            }
        }
    }

    fn is_cut(&self, connection: usize) -> bool {
        let Connection { host, server, .. } = self.connections[connection];
        host == MANAGER && self.now < self.cut_until[server]
    }

    /// Cuts the manager off from an API server. Watches that are cut `silently` take a while to notice.
    pub fn cut(&mut self, server: usize, length: Duration, silently: bool) {
        self.cut_until[server] = self.cut_until[server].max(self.now + length);
        for connection in 0..self.connections.len() {
            let it = &self.connections[connection];
            let streams =
                it.watches.iter().filter(|(_, watch)| it.open && it.server == server && watch.streaming);
            for kind in streams.filter(|_| it.host == MANAGER).map(|(kind, _)| *kind).collect::<Vec<_>>() {
                self.break_watch(connection, kind, if silently { 25_000 } else { 0 });
            }
        }
    }

    fn break_watch(&mut self, connection: usize, kind: Kind, unnoticed_millis: u64) {
        let (noticed, pause) = (self.up_to(unnoticed_millis), self.up_to(8000));
        let watch = self.connections[connection].watches.get_mut(&kind).unwrap();
        (watch.session, watch.streaming, watch.busy_until) = (watch.session + 1, false, self.now + noticed);
        let (id, session, report) = (watch.id, watch.session, watch.source.report_of(no_answer()));
        self.schedule(
            noticed,
            Event::Traffic(connection, Traffic::Report { kind, id, session, report }.into()),
        );
        self.send(connection, noticed + pause, Traffic::List { kind, id, session });
    }
}
