//! The watches and requests between controllers and API servers, and all that can go wrong with them.

use std::collections::BTreeMap;
use std::time::Duration;

use roadstead_model::cluster::{
    Action, ApiError, Change, Command, IoEvent, Key, Kind, Object, ObjectRef, Reflector, Request,
    RequestContext, RequestSort, Source, WatchEvent,
};
use serde_json::Value;
use serde_json::value::to_raw_value;

use super::server::Entry;
use super::trouble::{Failing, Trouble, no_answer};
use super::world::{Event, MANAGER, World};

/// How late a request of the manager's may still land. It is longer than any lease here.
pub const LATEST_LANDING: Duration = Duration::from_secs(60);

/// From the controller of one cluster to the API server of that or another.
pub struct Connection {
    pub process: usize,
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
    reflector: Reflector,
    /// What was on its way in an earlier one never arrives.
    session: u64,
    streaming: bool,
    /// When the last of its reports arrives, which they do in order.
    busy_until: Duration,
}

pub enum Traffic {
    List { kind: Kind, id: u64, session: u64 },
    FindNewest { kind: Kind, id: u64 },
    Shown { kind: Kind, id: u64, session: u64, shown: Shown },
    SentRequest(SentRequest, Option<Box<RequestContext>>),
    Reply(IoEvent),
}

/// What comes down a watch.
pub enum Shown {
    List(u64, Vec<Object>),
    Event(Change, u64),
    Failure(ApiError),
}

pub struct SentRequest {
    object: ObjectRef,
    action: Action,
    based_on: Option<u64>,
    sort: RequestSort,
    /// How often its server had been restored when it was sent.
    restores: u64,
}

impl Connection {
    pub fn new(process: usize, host: usize, server: usize, worker: Option<(Key, u64)>) -> Self {
        Self { process, host, server, worker, open: true, watches: BTreeMap::new() }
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

    fn reports(&mut self, shown: Shown) -> Vec<WatchEvent> {
        match shown {
            Shown::List(version, objects) => {
                self.reflector.begin_list();
                let page = self.reflector.take_page(version, objects);
                page.into_iter().chain(self.reflector.end_list()).chain([WatchEvent::Live(version)]).collect()
            }
            Shown::Event(change, version) => vec![self.reflector.take_event(change, version)],
            Shown::Failure(error) => vec![self.source.event_for_error(error)],
        }
    }
}

fn read(value: &Value) -> Object {
    Object::new(to_raw_value(value).unwrap()).unwrap()
}

impl World<'_> {
    pub fn carry_out(&mut self, connection: usize, orders: Vec<Command>) {
        for order in orders {
            match order {
                Command::Watch { id, source } => {
                    let (kind, (reflector, session, streaming, busy_until)) =
                        (source.kind, Default::default());
                    let watch = Watch { id, source, reflector, session, streaming, busy_until };
                    self.connections[connection].watches.insert(kind, watch);
                    self.send(connection, Duration::ZERO, Traffic::List { kind, id, session });
                }
                Command::StopWatching(kind) => drop(self.connections[connection].watches.remove(&kind)),
                Command::FindNewest { id, source } => {
                    self.send(connection, Duration::ZERO, Traffic::FindNewest { kind: source.kind, id })
                }
                Command::Send(flight) => self.request(connection, *flight),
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

    fn reply(
        &mut self,
        connection: usize,
        after: Duration,
        receipt: Box<RequestContext>,
        result: Result<u64, ApiError>,
    ) {
        self.send(connection, after, Traffic::Reply(IoEvent::Completed(receipt, result)));
    }

    fn request(&mut self, connection: usize, Request { action, target: object, context: receipt }: Request) {
        let (Connection { host, server, .. }, receipt) = (&self.connections[connection], Box::new(receipt));
        let (host, server) = (*host, *server);
        let failing = self.failing(host, server, &object, &action);
        self.budget.count(self.now, (connection, &object), &action, failing.is_some());
        if object.kind == Kind::EVENT {
            return self.reply(connection, Duration::ZERO, receipt, Ok(1));
        }
        let restores = self.servers[server].restores;
        let request =
            SentRequest { object, action, based_on: receipt.based_on, sort: receipt.sort, restores };
        let (Failing { error, after, lands }, lands_after) = match failing {
            Some(failing) => (failing, Duration::ZERO),
            None if self.is_unlucky() => self.lost_request(host),
            None => {
                return self.send(connection, Duration::ZERO, Traffic::SentRequest(request, Some(receipt)));
            }
        };
        self.reply(connection, after, receipt, Err(error));
        if lands {
            self.send(connection, lands_after, Traffic::SentRequest(request, None));
        }
    }

    /// With how long it takes to land, if it does.
    fn lost_request(&mut self, host: usize) -> (Failing, Duration) {
        let (after, lands_after) = match host {
            MANAGER => {
                (self.up_to(15_000), self.up_to(LATEST_LANDING.as_millis() as u64).mul_f64(self.dice.f64()))
            }
            _ => (self.up_to(500), self.up_to(500)),
        };
        (Failing { error: no_answer(), after, lands: self.dice.bool() }, lands_after)
    }

    pub fn arrive(&mut self, connection: usize, traffic: Traffic) {
        match traffic {
            Traffic::SentRequest(request, awaited) => self.land(connection, request, awaited),
            Traffic::Reply(signal) => self.tell(connection, signal),
            Traffic::FindNewest { kind, id } => self.find_newest(connection, kind, id),
            Traffic::List { kind, id, session } if self.watch(connection, kind, id, session).is_some() => {
                self.list(connection, kind)
            }
            Traffic::List { .. } => {}
            Traffic::Shown { kind, id, session, shown } => {
                let reports = self.watch(connection, kind, id, session).map(|watch| watch.reports(shown));
                for report in reports.unwrap_or_default() {
                    self.tell(connection, IoEvent::Watched { kind, id, event: report });
                }
            }
        }
    }

    /// A request that is under way lands even if its sender has crashed, or has been cut off since.
    fn land(&mut self, connection: usize, request: SentRequest, awaited: Option<Box<RequestContext>>) {
        let (Connection { host, server, .. }, SentRequest { object, action, based_on, sort, restores }) =
            (&self.connections[connection], request);
        let (server, is_cut) = (*server, self.list_error(*host, *server, object.kind).is_some());
        let result = match sort {
            _ if restores != self.servers[server].restores => Err(no_answer()),
            RequestSort::Write => self.write(server, &object, action, based_on),
            _ => self.servers[server].try_out(&object, &action, based_on),
        };
        let (after, result) =
            if is_cut { (self.up_to(15_000), Err(no_answer())) } else { (Duration::ZERO, result) };
        if let Some(receipt) = awaited {
            self.reply(connection, after, receipt, result);
        }
    }

    fn watch(&mut self, connection: usize, kind: Kind, id: u64, session: u64) -> Option<&mut Watch> {
        let Connection { watches, open, .. } = &mut self.connections[connection];
        watches.get_mut(&kind).filter(|watch| *open && (watch.id, watch.session) == (id, session))
    }

    fn listed(&self, connection: usize, kind: Kind) -> Result<Vec<Object>, ApiError> {
        let Connection { host, server, worker, watches, .. } = &self.connections[connection];
        if let Some(error) = self.list_error(*host, *server, kind) {
            return Err(error);
        } else if worker.is_some() && kind == Kind::NODE && self.scenario.has_failing_nodes[*server] {
            return Err(no_answer());
        } else if worker.is_some() && self.scenario.hidden[*server].contains(&kind) {
            return Err(ApiError::Refused { code: 403, message: "forbidden".into() });
        }
        let selected =
            self.servers[*server].all(kind).filter(|(key, value)| watches[&kind].selects(key, value));
        Ok(selected.map(|(_, value)| read(value)).collect())
    }

    fn find_newest(&mut self, connection: usize, kind: Kind, id: u64) {
        let it = &self.connections[connection];
        match (it.open && it.watches.contains_key(&kind)).then(|| self.listed(connection, kind)) {
            Some(Ok(objects)) => {
                let report = WatchEvent::Newest(objects.iter().map(|it| it.meta.version).max().unwrap_or(0));
                self.send(
                    connection,
                    Duration::ZERO,
                    Traffic::Reply(IoEvent::Watched { kind, id, event: report }),
                );
            }
            Some(Err(_)) => self.send(connection, Duration::from_secs(1), Traffic::FindNewest { kind, id }),
            None => {}
        }
    }

    fn list(&mut self, connection: usize, kind: Kind) {
        match self.listed(connection, kind) {
            Ok(objects) => {
                let version = self.servers[self.connections[connection].server].version;
                self.show(connection, kind, Shown::List(version, objects));
                self.connections[connection].watches.get_mut(&kind).unwrap().streaming = true;
            }
            Err(error) => self.break_watch(connection, kind, error, 0),
        }
    }

    fn show(&mut self, connection: usize, kind: Kind, shown: Shown) {
        let arrival = self.now + self.latency(connection);
        let watch = self.connections[connection].watches.get_mut(&kind).unwrap();
        watch.busy_until = watch.busy_until.max(arrival);
        let (id, session, after) = (watch.id, watch.session, watch.busy_until - self.now);
        self.schedule(after, Event::Traffic(connection, Traffic::Shown { kind, id, session, shown }.into()));
    }

    pub fn broadcast(&mut self, server: usize, Entry { object, version, value, gone }: &Entry) {
        for connection in 0..self.connections.len() {
            let it = &self.connections[connection];
            let watch = it.watches.get(&object.kind).filter(|_| it.open && it.server == server);
            if watch.is_some_and(|watch| watch.streaming && watch.selects(&object.key, value)) {
                let change =
                    if *gone { Change::Gone(object.key.clone()) } else { Change::Put(read(value).into()) };
                self.show(connection, object.kind, Shown::Event(change, *version));
            }
        }
    }

    /// Breaks those of the manager's watches of a server that a trouble concerns.
    pub fn break_watches(&mut self, server: usize, trouble: Trouble) {
        let unnoticed_millis = if trouble == (Trouble::Cut { silently: true }) { 25_000 } else { 0 };
        for connection in 0..self.connections.len() {
            let it = &self.connections[connection];
            let is_concerned = it.open && (it.host, it.server) == (MANAGER, server);
            let streams = it.watches.iter().filter(|(_, watch)| is_concerned && watch.streaming);
            for (kind, error) in
                Vec::from_iter(streams.filter_map(|(kind, _)| Some((*kind, trouble.for_manager(*kind)?))))
            {
                self.break_watch(connection, kind, error, unnoticed_millis);
            }
        }
    }

    fn break_watch(&mut self, connection: usize, kind: Kind, error: ApiError, unnoticed_millis: u64) {
        let (noticed, pause) = (self.up_to(unnoticed_millis), self.up_to(8000));
        let watch = self.connections[connection].watches.get_mut(&kind).unwrap();
        (watch.session, watch.streaming, watch.busy_until) = (watch.session + 1, false, self.now + noticed);
        let (id, session, shown) = (watch.id, watch.session, Shown::Failure(error));
        self.schedule(
            noticed,
            Event::Traffic(connection, Traffic::Shown { kind, id, session, shown }.into()),
        );
        self.send(connection, noticed + pause, Traffic::List { kind, id, session });
    }
}
