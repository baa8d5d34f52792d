//! Simulates the watches and requests between controllers and API servers, with delays, breaks and lost replies.

use std::collections::BTreeMap;
use std::time::Duration;

use roadstead_model::cluster::{
    Action, ApiError, Change, Command, IoEvent, Key, Kind, Object, ObjectRef, Reflector, Request,
    RequestContext, RequestType, Source, WatchEvent,
};
use serde_json::Value;

use super::disruption::{Disruption, RequestFault, no_answer};
use super::server::LogEntry;
use super::world::{Event, MANAGER, World};
use crate::fixtures;
use crate::io::WorkerConnection;

/// How late a lost request of the manager's may still be applied. This is longer than any lease here.
const MAX_REQUEST_DELAY_MILLIS: u64 = 60_000;

/// A connection from the controller in the cluster `client` to the API server of the cluster `server`.
pub struct Connection {
    pub process: usize,
    pub client: usize,
    pub server: usize,
    /// How the manager knows the connection, if it leads to a worker.
    pub worker: Option<WorkerConnection>,
    pub is_open: bool,
    watches: BTreeMap<Kind, Watch>,
}

struct Watch {
    stream: Stream,
    source: Source,
    reflector: Reflector,
    is_streaming: bool,
    /// When the latest message arrives. Messages arrive in order.
    busy_until: Duration,
}

/// One watch, from one break to the next. Messages of an earlier stream never arrive.
#[derive(Clone, Copy, PartialEq)]
pub struct Stream {
    kind: Kind,
    id: u64,
    breaks: u64,
}

pub enum Traffic {
    List(Stream),
    FindNewest {
        kind: Kind,
        id: u64,
    },
    Watched(Stream, WatchMessage),
    /// The context is `None` if the sender has already been told that the request failed.
    Request(SentRequest, Option<Box<RequestContext>>),
    Reply(IoEvent),
}

pub enum WatchMessage {
    List(u64, Vec<Object>),
    Change(Change, u64),
    Error(ApiError),
}

pub struct SentRequest {
    object: ObjectRef,
    action: Action,
    based_on: Option<u64>,
    request_type: RequestType,
    /// How often the server had been restored when the request was sent.
    restores: u64,
}

impl Connection {
    pub fn new(process: usize, client: usize, server: usize, worker: Option<WorkerConnection>) -> Self {
        Self { process, client, server, worker, is_open: true, watches: BTreeMap::new() }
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

    fn events_for(&mut self, message: WatchMessage) -> Vec<WatchEvent> {
        match message {
            WatchMessage::List(version, objects) => {
                self.reflector.begin_list();
                let page = self.reflector.take_page(version, objects);
                page.into_iter().chain(self.reflector.end_list()).chain([WatchEvent::Live(version)]).collect()
            }
            WatchMessage::Change(change, version) => vec![self.reflector.take_event(change, version)],
            WatchMessage::Error(error) => vec![self.source.event_for_error(error)],
        }
    }
}

impl World<'_> {
    pub fn send_commands(&mut self, connection: usize, commands: Vec<Command>) {
        for command in commands {
            match command {
                Command::Watch { id, source } => {
                    let stream = Stream { kind: source.kind, id, breaks: 0 };
                    let (reflector, busy_until) = (Reflector::default(), Duration::ZERO);
                    let watch = Watch { stream, source, reflector, is_streaming: false, busy_until };
                    self.connections[connection].watches.insert(stream.kind, watch);
                    self.send(connection, Duration::ZERO, Traffic::List(stream));
                }
                Command::StopWatching(kind) => drop(self.connections[connection].watches.remove(&kind)),
                Command::FindNewest { id, source } => {
                    self.send(connection, Duration::ZERO, Traffic::FindNewest { kind: source.kind, id })
                }
                Command::Send(request) => self.send_request(connection, *request),
            }
        }
    }

    fn send(&mut self, connection: usize, after: Duration, traffic: Traffic) {
        let latency = self.latency(connection);
        self.deliver_after(connection, after + latency, traffic);
    }

    fn deliver_after(&mut self, connection: usize, after: Duration, traffic: Traffic) {
        self.schedule(after, Event::Traffic { connection, traffic: traffic.into() });
    }

    /// Draws a latency. A worker's controller is always quick to reach its own API server, as fencing assumes.
    fn latency(&mut self, connection: usize) -> Duration {
        let slowest = if self.connections[connection].client == MANAGER { 4000 } else { 300 };
        let is_slow = self.draw_network_fault();
        self.millis_up_to(if is_slow { slowest } else { 20 })
    }

    fn send_request(&mut self, connection: usize, request: Request) {
        let Connection { client, server, .. } = self.connections[connection];
        let fault = self.request_fault(client, server, &request);
        self.budget.count(self.now, connection, &request, fault.is_some());
        let (object, action, context) = (request.target, request.action, Box::new(request.context));
        if object.kind == Kind::EVENT {
            return self.send(connection, Duration::ZERO, Traffic::Reply(IoEvent::Completed(context, Ok(1))));
        }
        let restores = self.servers[server].restores;
        let request = SentRequest {
            object,
            action,
            based_on: context.based_on,
            request_type: context.request_type,
            restores,
        };
        let (fault, applied_after) = match fault {
            Some(fault) => (fault, Duration::ZERO),
            None if self.draw_network_fault() => self.draw_lost_request(client),
            None => return self.send(connection, Duration::ZERO, Traffic::Request(request, Some(context))),
        };
        self.send(connection, fault.after, Traffic::Reply(IoEvent::Completed(context, Err(fault.error))));
        if fault.is_applied {
            self.send(connection, applied_after, Traffic::Request(request, None));
        }
    }

    /// Returns the fault of a request that times out, and how long the request takes to be applied, if it is.
    fn draw_lost_request(&mut self, client: usize) -> (RequestFault, Duration) {
        let after = self.millis_up_to(if client == MANAGER { 15_000 } else { 500 });
        let applied_after = match client {
            MANAGER => self.millis_up_to(MAX_REQUEST_DELAY_MILLIS).mul_f64(self.rng.f64()),
            _ => self.millis_up_to(500),
        };
        (RequestFault { error: no_answer(), after, is_applied: self.rng.bool() }, applied_after)
    }

    pub fn deliver(&mut self, connection: usize, traffic: Traffic) {
        match traffic {
            Traffic::Request(request, context) => self.serve(connection, request, context),
            Traffic::Reply(event) => self.notify(connection, event),
            Traffic::FindNewest { kind, id } => self.find_newest(connection, kind, id),
            Traffic::List(stream) if self.watch_of(connection, stream).is_some() => {
                self.start_stream(connection, stream.kind)
            }
            Traffic::List(_) => {}
            Traffic::Watched(stream @ Stream { kind, id, .. }, message) => {
                let events = self.watch_of(connection, stream).map(|watch| watch.events_for(message));
                for event in events.unwrap_or_default() {
                    self.notify(connection, IoEvent::Watched { kind, id, event });
                }
            }
        }
    }

    /// Applies a request, even if its sender has crashed or has been cut off since it was sent.
    fn serve(&mut self, connection: usize, request: SentRequest, context: Option<Box<RequestContext>>) {
        let Connection { client, server, .. } = self.connections[connection];
        let SentRequest { object, action, based_on, request_type, restores } = request;
        let is_cut_off = self.list_error(client, server, object.kind).is_some();
        let result = match request_type {
            _ if restores != self.servers[server].restores => Err(no_answer()),
            RequestType::Write => self.write(server, &object, action, based_on),
            _ => self.servers[server].dry_run(&object, &action, based_on),
        };
        let (after, result) =
            if is_cut_off { (self.millis_up_to(15_000), Err(no_answer())) } else { (Duration::ZERO, result) };
        if let Some(context) = context {
            self.send(connection, after, Traffic::Reply(IoEvent::Completed(context, result)));
        }
    }

    /// Returns the watch of a stream, unless the stream has ended.
    fn watch_of(&mut self, connection: usize, stream: Stream) -> Option<&mut Watch> {
        let Connection { watches, is_open, .. } = &mut self.connections[connection];
        watches.get_mut(&stream.kind).filter(|watch| *is_open && watch.stream == stream)
    }

    fn list(&self, connection: usize, kind: Kind) -> Result<Vec<Object>, ApiError> {
        let Connection { client, server, ref worker, ref watches, .. } = self.connections[connection];
        if let Some(error) = self.list_error(client, server, kind) {
            return Err(error);
        } else if worker.is_some() && kind == Kind::NODE && self.scenario.node_list_fails[server] {
            return Err(no_answer());
        } else if worker.is_some() && kind == Kind::CLUSTER_QUEUE && self.scenario.hides_quota[server] {
            return Err(ApiError::Refused { code: 403, message: "forbidden".into() });
        }
        let selected =
            self.servers[server].all(kind).filter(|(key, value)| watches[&kind].selects(key, value));
        Ok(selected.map(|(_, value)| fixtures::object(value)).collect())
    }

    fn find_newest(&mut self, connection: usize, kind: Kind, id: u64) {
        let Connection { is_open, watches, .. } = &self.connections[connection];
        match (*is_open && watches.contains_key(&kind)).then(|| self.list(connection, kind)) {
            Some(Ok(objects)) => {
                let newest = objects.iter().map(|object| object.meta.version).max().unwrap_or(0);
                let event = WatchEvent::Newest(newest);
                self.send(connection, Duration::ZERO, Traffic::Reply(IoEvent::Watched { kind, id, event }));
            }
            Some(Err(_)) => self.send(connection, Duration::from_secs(1), Traffic::FindNewest { kind, id }),
            None => {}
        }
    }

    fn start_stream(&mut self, connection: usize, kind: Kind) {
        match self.list(connection, kind) {
            Ok(objects) => {
                let version = self.servers[self.connections[connection].server].version;
                self.send_in_order(connection, kind, WatchMessage::List(version, objects));
                self.connections[connection].watches.get_mut(&kind).unwrap().is_streaming = true;
            }
            Err(error) => self.break_watch(connection, kind, error, 0),
        }
    }

    fn send_in_order(&mut self, connection: usize, kind: Kind, message: WatchMessage) {
        let arrival = self.now + self.latency(connection);
        let watch = self.connections[connection].watches.get_mut(&kind).unwrap();
        watch.busy_until = watch.busy_until.max(arrival);
        let (stream, after) = (watch.stream, watch.busy_until - self.now);
        self.deliver_after(connection, after, Traffic::Watched(stream, message));
    }

    /// Sends a change to every watch that selects its object.
    pub fn broadcast(&mut self, cluster: usize, LogEntry { object, version, value, is_deleted }: &LogEntry) {
        for connection in 0..self.connections.len() {
            let Connection { is_open, server, watches, .. } = &self.connections[connection];
            let watch = watches.get(&object.kind).filter(|_| *is_open && *server == cluster);
            if watch.is_some_and(|watch| watch.is_streaming && watch.selects(&object.key, value)) {
                let change = if *is_deleted {
                    Change::Deleted(object.key.clone())
                } else {
                    Change::Applied(fixtures::object(value).into())
                };
                self.send_in_order(connection, object.kind, WatchMessage::Change(change, *version));
            }
        }
    }

    /// Breaks those of the manager's watches of a cluster that a disruption affects.
    pub fn break_watches(&mut self, cluster: usize, disruption: Disruption) {
        let unnoticed_millis =
            if disruption == (Disruption::Partition { silent: true }) { 25_000 } else { 0 };
        for connection in 0..self.connections.len() {
            let Connection { is_open, client, server, ref watches, .. } = self.connections[connection];
            let is_affected = is_open && client == MANAGER && server == cluster;
            let streaming = watches.iter().filter(|(_, watch)| is_affected && watch.is_streaming);
            let broken = streaming.filter_map(|(kind, _)| Some((*kind, disruption.error_for(*kind)?)));
            for (kind, error) in Vec::from_iter(broken) {
                self.break_watch(connection, kind, error, unnoticed_millis);
            }
        }
    }

    fn break_watch(&mut self, connection: usize, kind: Kind, error: ApiError, unnoticed_millis: u64) {
        let (noticed_after, pause) = (self.millis_up_to(unnoticed_millis), self.millis_up_to(8000));
        let watch = self.connections[connection].watches.get_mut(&kind).unwrap();
        watch.stream.breaks += 1;
        watch.is_streaming = false;
        watch.busy_until = self.now + noticed_after;
        let stream = watch.stream;
        self.deliver_after(connection, noticed_after, Traffic::Watched(stream, WatchMessage::Error(error)));
        self.send(connection, noticed_after + pause, Traffic::List(stream));
    }
}
