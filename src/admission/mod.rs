//! Owns the engine. Watch events go in; decisions and statuses come out.
//!
//! This is the only writer of a Workload's status. The layers above say what they know of its job and of its
//! copies in `Reports`, and all of it is merged into one desired status.

mod declared;
mod draft;
mod metrics;
mod queue_status;
mod record;
mod reports;
mod routes;
mod transitions;

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use prometheus::Registry;
use roadstead_engine::{Engine, Event, Refusal, Runs, Shape};

pub use self::declared::Declared;
pub use self::draft::STATUS_MANAGER;
use self::metrics::Metrics;
pub use self::queue_status::{active_condition, ignored_condition};
use self::record::Record;
pub use self::record::Workload;
pub use self::reports::{Ending, JobState, Reports, Verdict};
pub use self::routes::Routes;
use self::transitions::Situation;
use crate::cluster::{Agenda, ApiError, Change, Failure, Key, Kind, Lane, ObjectRef, Source, Write, Writer};
use crate::model::{self, queues::local_queue_id};

/// How long a workload leaves its quota to others after the API server has refused its reservation.
const PAUSE_AFTER_REFUSAL: SignedDuration = SignedDuration::from_secs(10);

pub struct Admission {
    engine: Engine,
    declared: Declared,
    workloads: HashMap<Key, Record>,
    routes: Routes,
    metrics: Metrics,
    /// Whether a declaration has changed since `refresh`.
    edited: bool,
    wake_at: Option<Timestamp>,
}

impl Admission {
    pub fn new(routes: Routes, registry: &Registry) -> prometheus::Result<Self> {
        Ok(Self {
            engine: Engine::default(),
            declared: Declared::default(),
            workloads: HashMap::new(),
            routes,
            metrics: Metrics::register(registry)?,
            edited: false,
            wake_at: None,
        })
    }

    pub fn sources() -> impl Iterator<Item = Source> {
        Declared::KINDS.into_iter().chain([Kind::WORKLOAD]).map(Source::all)
    }

    pub fn declared(&self) -> &Declared {
        &self.declared
    }

    pub fn workload(&self, key: &Key) -> Option<&Workload> {
        self.workloads.get(key).map(|record| &record.stored)
    }

    /// Takes in a change to one of its `sources`. After an error, the last readable version stands.
    pub fn observe(&mut self, kind: Kind, change: Change, agenda: &mut Agenda) -> Result<(), String> {
        let key = change.key().clone();
        agenda.touch(key.of(kind));
        if kind == Kind::WORKLOAD {
            return self.observe_workload(key, change);
        }
        let (edited, events) = self.declared.observe(kind, change)?;
        self.edited |= edited;
        events.into_iter().for_each(|event| self.engine.apply(event));
        Ok(())
    }

    fn observe_workload(&mut self, key: Key, change: Change) -> Result<(), String> {
        let new: Option<Workload> = change.into_object().map(|object| object.into_stored()).transpose()?;
        let old = self
            .workloads
            .remove(&key)
            .filter(|old| new.as_ref().is_some_and(|new| new.meta.uid == old.stored.meta.uid));
        match (old, new) {
            (Some(mut record), Some(new)) => {
                self.metrics.count(&record.stored, &new);
                record.update(new);
                self.workloads.insert(key, record);
            }
            (_, new) => {
                self.engine.apply(Event::Workload(key.0.clone(), None));
                self.workloads.extend(new.map(|new| (key, Record::new(new))));
            }
        }
        Ok(())
    }

    /// Touches whatever an edit of the declarations may concern.
    pub fn refresh(&mut self, agenda: &mut Agenda) {
        if !std::mem::take(&mut self.edited) {
            return;
        }
        self.routes.publish(&self.declared);
        agenda.extend(self.declared.objects_with_status());
        let concerned = self.workloads.iter().filter(|(_, record)| record.follows_queue_edits());
        agenda.extend(concerned.map(|(key, _)| key.of(Kind::WORKLOAD)));
    }

    /// Tells the engine where a touched workload now stands.
    pub fn review(&mut self, key: &Key, reports: &Reports, now: Timestamp, agenda: &mut Agenda) {
        let Some(record) = self.workloads.get(key) else { return };
        if let Some(end) = record.paused_until().filter(|end| now < *end) {
            agenda.touch_at(key.of(Kind::WORKLOAD), end);
        }
        if record.assumed.is_none() {
            self.engine.apply(Event::Workload(key.0.clone(), record.for_engine(&reports.job, now)));
        }
    }

    /// Runs the engine, and assumes its decisions until they are stored or refused.
    pub fn decide(&mut self, now: Timestamp, agenda: &mut Agenda, writer: &mut Writer) {
        let outcome = self.engine.decide(model::workload::instant(now));
        for reservation in outcome.reservations {
            let key = Key(reservation.workload.clone());
            tracing::debug!(
                workload = %key,
                queue = %reservation.queue,
                cluster = reservation.place.cluster.as_deref(),
                "decided"
            );
            if let Some(record) = self.workloads.get_mut(&key) {
                record.assumed = Some(Box::new(reservation));
                agenda.touch(key.of(Kind::WORKLOAD));
            }
        }
        // These may be very many, so nothing is worked out for them until their turn.
        for workload in outcome.reexplained {
            writer.schedule(Key(workload).of(Kind::WORKLOAD), Lane::Explanation);
        }
        for queue in outcome.queues {
            self.metrics.report(&queue, &self.declared, &self.engine);
            agenda.touch(Key(queue).of(Kind::CLUSTER_QUEUE));
        }
        for id in outcome.local_queues {
            writer.schedule(Key::new(&id.namespace, &id.name).of(Kind::LOCAL_QUEUE), Lane::Status);
        }
        self.wake_at = outcome.wake_at.and_then(|at| Timestamp::from_millisecond(at.0).ok());
    }

    /// When the engine wants to decide again.
    pub fn wake_at(&self) -> Option<Timestamp> {
        self.wake_at
    }

    /// A reservation that is refused is undone. One that may have landed keeps its quota.
    pub fn write_failed(&mut self, failure: &Failure, now: Timestamp) {
        let Some(record) = self.workloads.get_mut(&failure.object.key) else { return };
        match failure.error {
            ApiError::NoAnswer(_) => record.in_doubt = true,
            ApiError::Refused { .. } => record.undo(now + PAUSE_AFTER_REFUSAL),
        }
    }

    pub fn workload_write(&self, key: &Key, reports: &Reports, now: Timestamp) -> Option<Write> {
        let record = self.workloads.get(key)?;
        Situation { record, reports, declared: &self.declared, why: self.engine.why(&key.0), now }
            .next_write()
    }

    /// The next write to a queue, flavor or check.
    pub fn declaration_write(&self, object: &ObjectRef, now: Timestamp) -> Option<Write> {
        let key = &object.key;
        match object.kind {
            Kind::CLUSTER_QUEUE => {
                queue_status::cluster_queue(self.declared.queues.get(key)?, &self.engine, now)
            }
            Kind::LOCAL_QUEUE => {
                let report = self.engine.local_queue_report(&local_queue_id(key));
                queue_status::local_queue(
                    self.declared.local_queues.get(key)?,
                    &report,
                    &self.declared,
                    &self.engine,
                    now,
                )
            }
            _ => self.declared.finalizer_write(object),
        }
    }
}

/// What the fleet learns from its workers.
impl Admission {
    pub fn cluster_connected(&mut self, cluster: &Key, connected: bool) {
        self.engine.apply(Event::Cluster { name: cluster.0.clone(), connected });
    }

    pub fn cluster_accepted(&mut self, cluster: &Key, workload: &Key) {
        if let Some(shape) = self.shape(workload) {
            self.engine.apply(Event::Accepted { cluster: cluster.0.clone(), shape });
        }
    }

    /// With `alone`, the refusal says nothing about other workloads that look the same.
    pub fn cluster_refused(
        &mut self,
        cluster: &Key,
        workload: &Key,
        refusal: Refusal,
        alone: bool,
        now: Timestamp,
    ) {
        if let Some(record) = self.workloads.get_mut(workload) {
            record.apart |= alone;
        }
        if let Some(shape) = self.shape(workload) {
            let at = model::workload::instant(now);
            self.engine.apply(Event::Refused { cluster: cluster.0.clone(), shape, refusal, at });
        }
    }

    fn shape(&self, workload: &Key) -> Option<Shape> {
        self.workloads.get(workload)?.shape(Runs::OnWorkers).ok()
    }
}
