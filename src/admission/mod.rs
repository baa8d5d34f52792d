//! Owns the engine. Watch events go in; decisions and statuses come out.
//!
//! This is the only writer of a Workload's status. The layers above say what they know of its job and of its
//! copies in `Reports`, and all of it is merged into one desired status.

mod deadlines;
mod declared;
mod draft;
mod fence;
mod fleets;
mod metrics;
mod notices;
mod queue_status;
mod record;
mod reports;
mod routes;
mod transitions;
mod workers;

use indexmap::IndexMap;
use jiff::Timestamp;
use prometheus::Registry;
use roadstead_api::config::Configuration;
use roadstead_engine::{Engine, Event};

pub use self::deadlines::{OUT_OF_TIME, WAIT_FOR_START};
pub use self::declared::{Declared, in_use_finalizer};
pub use self::draft::STATUS_MANAGER;
pub use self::fence::LEASE_LAPSED;
use self::metrics::Metrics;
use self::notices::Notices;
pub use self::notices::introduce;
use self::queue_status::Statuses;
pub use self::queue_status::{active_condition, condition};
pub use self::record::{Record, Workload, job_kind};
pub use self::reports::{Ending, JobState, OUT_OF_SYNC, OWNER_GONE, Progress, Reports, Verdict};
pub use self::routes::Routes;
pub use self::transitions::Situation;
pub use self::workers::Subject;
use crate::cluster::{Agenda, ApiError, Change, Failure, Key, Kind, Lane, ObjectRef, Source, Write, Writer};
use crate::model::settings::settings;
use crate::model::workload::{instant, timestamp};

pub struct Admission {
    engine: Engine,
    declared: Declared,
    workloads: IndexMap<Key, Record>,
    notices: Notices,
    routes: Routes,
    metrics: Metrics,
    wake_at: Option<Timestamp>,
}

impl Admission {
    pub fn new(config: &Configuration, routes: Routes, registry: &Registry) -> prometheus::Result<Self> {
        Ok(Self {
            engine: Engine::new(settings(config)),
            declared: Declared::new(config),
            workloads: IndexMap::new(),
            notices: Notices::default(),
            routes,
            metrics: Metrics::register(registry)?,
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

    pub fn workloads(&self) -> impl Iterator<Item = &Workload> {
        self.workloads.values().map(|record| &record.stored)
    }

    /// Takes in a change to one of its `sources`. After an error, the last readable version stands.
    pub fn observe(&mut self, kind: Kind, change: Change, agenda: &mut Agenda) -> Result<(), String> {
        let key = change.key().clone();
        agenda.touch(key.of(kind));
        if kind == Kind::WORKLOAD {
            return self.observe_workload(key, change);
        }
        for event in self.declared.observe(kind, change)? {
            self.engine.apply(event);
        }
        Ok(())
    }

    fn observe_workload(&mut self, key: Key, change: Change) -> Result<(), String> {
        let new: Option<Workload> = change.into_object().map(|object| object.into_stored()).transpose()?;
        let old = self
            .workloads
            .swap_remove(&key)
            .filter(|old| new.as_ref().is_some_and(|new| new.meta.uid == old.stored.meta.uid));
        match (old, new) {
            (Some(mut record), Some(new)) => {
                self.metrics.count(&record.stored, &new);
                record.update(new);
                self.workloads.insert(key, record);
            }
            (_, new) => {
                self.engine.apply(Event::Workload(key.0.clone(), None));
                if let Some(record) = new.map(Record::new) {
                    if let Some(event) = record.past_preemption() {
                        self.engine.apply(event);
                    }
                    self.workloads.insert(key, record);
                }
            }
        }
        Ok(())
    }

    /// Touches whatever an edit of the declarations may concern.
    pub fn refresh(&mut self, agenda: &mut Agenda) {
        let edits = self.declared.take_edits();
        if edits.queues {
            self.routes.publish(&self.declared);
            agenda.extend(self.declared.objects_with_status());
        } else if !edits.overheads && edits.limit_ranges.is_empty() {
            return;
        }
        let repriced = |key: &Key| {
            edits.overheads || key.namespace().is_some_and(|each| edits.limit_ranges.contains(each))
        };
        let concerned = self.workloads.iter().filter(|(key, record)| {
            edits.queues && record.follows_queue_edits() || repriced(key) && record.wants_quota()
        });
        agenda.extend(concerned.map(|(key, _)| key.of(Kind::WORKLOAD)));
    }

    /// Tells the engine where a touched workload now stands.
    pub fn review(&mut self, key: &Key, reports: &Reports, now: Timestamp, agenda: &mut Agenda) {
        let Some(record) = self.workloads.get_mut(key) else { return };
        if let Some(abroad) = &mut record.abroad {
            abroad.in_line = matches!(reports.fleet, Some(Verdict::InLine | Verdict::Accepted(_)));
        }
        if let Some(due) = record.wake_at(&reports.job, &self.declared, now) {
            agenda.touch_at(key.of(Kind::WORKLOAD), due);
        }
        if record.assumed.is_none() {
            self.engine
                .apply(Event::Workload(key.0.clone(), record.for_engine(reports, &self.declared, now)));
        }
    }

    /// Runs the engine, and assumes its decisions until they are stored or refused.
    pub fn decide(&mut self, now: Timestamp, agenda: &mut Agenda, writer: &mut Writer) {
        let outcome = self.engine.decide(instant(now));
        for reservation in outcome.reservations {
            let key = Key(reservation.workload.clone());
            tracing::debug!(
                workload = %key,
                queue = %reservation.queue,
                cluster = reservation.place.cluster.as_deref(),
                "decided"
            );
            if let Some(record) = self.workloads.get_mut(&key) {
                record.expect_at(&reservation.place);
                record.assumed = Some(Box::new(reservation));
                agenda.touch(key.of(Kind::WORKLOAD));
            }
        }
        self.follow_holds(agenda);
        self.give_notices(outcome.preemptions, now, agenda);
        // These may be very many, so nothing is worked out for them until their turn.
        for workload in outcome.reexplained {
            writer.schedule(Key(workload).of(Kind::WORKLOAD), Lane::Explanation);
        }
        for queue in outcome.queues {
            self.metrics.report(&queue, &self.declared, &self.engine);
            agenda.touch(Key(queue).of(Kind::CLUSTER_QUEUE));
        }
        for cohort in outcome.cohorts {
            writer.schedule(Key(cohort).of(Kind::COHORT), Lane::Status);
        }
        for id in outcome.local_queues {
            writer.schedule(Key::new(&id.namespace, &id.name).of(Kind::LOCAL_QUEUE), Lane::Status);
        }
        self.wake_at = outcome.wake_at.map(timestamp);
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
            ApiError::Refused { .. } => record.undo(now),
        }
    }

    pub fn workload_write(&self, key: &Key, reports: &Reports, now: Timestamp) -> Option<Write> {
        let record = self.workloads.get(key)?;
        Situation { record, reports, declared: &self.declared, engine: &self.engine, now }.next_write()
    }

    /// The next write to a queue, cohort, policy, flavor or check.
    pub fn declaration_write(&self, object: &ObjectRef, now: Timestamp) -> Option<Write> {
        let (statuses, key) = (Statuses { declared: &self.declared, engine: &self.engine, now }, &object.key);
        match object.kind {
            Kind::CLUSTER_QUEUE => statuses.cluster_queue(key),
            Kind::LOCAL_QUEUE => statuses.local_queue(key),
            Kind::COHORT => statuses.cohort(key),
            Kind::QUEUE_POLICY => statuses.policy(key),
            Kind::MANAGER_LEASE => self.declared.lease_answer(key, now),
            _ => self.declared.finalizer_write(object),
        }
    }
}
