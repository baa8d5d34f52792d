//! Owns the engine. Watch events go in; decisions and statuses come out.
//!
//! This is the only writer of a Workload's status. The layers above say what they know of its job and of its
//! copies in `Reports`, and all of it is merged into one desired status.

mod adoption;
mod allowance;
mod blockers;
pub(crate) mod deadlines;
mod estimates;
mod expansion;
mod fencing;
mod fleets;
pub mod job_state;
mod preemption;
mod queue_status;
mod reconciler;
mod record;
mod reports;
mod routes;
mod status_builder;
mod summary;
mod topology;
mod workers;

use std::time::Duration;

use indexmap::IndexMap;
use jiff::Timestamp;
use prometheus::Registry;
use roadstead_api::config::Configuration;
use roadstead_api::kueue::condition::QUOTA_RESERVED;
use roadstead_api::visibility::StartEstimate;
use roadstead_engine::{Engine, Event, Forecast, Reservation, Snapshot};
use roadstead_model::cluster::{
    Agenda, Change, ErrorClass, Failure, Key, Kind, Lane, ObjectRef, Source, Write, Writer,
};
use roadstead_model::messages;
use roadstead_model::messages::Words;
use roadstead_model::settings::settings;
use roadstead_model::workload::{admission, instant, timestamp};

pub use self::allowance::Allowance;
pub use self::blockers::gated_by;
pub use self::deadlines::{LONGEST_GRACE, OUT_OF_TIME, TIME_TO_STOP, WAIT_FOR_START, after, forced_stop_at};
use self::estimates::Estimates;
pub use self::fencing::LEASE_LAPSED;
use self::preemption::Notices;
pub use self::preemption::{introduce, past_preemptions};
use self::queue_status::Statuses;
pub use self::queue_status::{active_condition, condition, local_queue_state};
pub use self::reconciler::Situation;
use self::record::Title;
pub use self::record::{Record, Workload, job_kind, job_name};
pub use self::reports::{
    Adoption, CheckAnswer, CopyReport, Ending, JobReport, OUT_OF_SYNC, OWNER_GONE, PodReport, Progress,
    Reports, SeatReport, Verdict,
};
pub use self::routes::Routes;
pub use self::status_builder::STATUS_MANAGER;
use self::summary::{Summaries, Sweeps};
pub use self::workers::Subject;
pub use crate::config_cache::{Declared, in_use_finalizer};
use crate::metrics::Metrics;
pub use crate::metrics::{described_metrics, metric_options};
use crate::usage::Meter;
pub use crate::usage::Reading;

pub struct Admission {
    engine: Engine,
    pub(crate) declared: Declared,
    /// Boxed, since a table that grows is held twice over meanwhile.
    workloads: IndexMap<Key, Box<Record>>,
    notices: Notices,
    routes: Routes,
    pub(crate) metrics: Metrics,
    meter: Meter,
    sweeps: Sweeps,
    estimates: Estimates,
    wake_at: Option<Timestamp>,
    pub(crate) has_started: bool,
}

impl Admission {
    pub fn new(config: &Configuration, routes: Routes, registry: &Registry) -> prometheus::Result<Self> {
        Ok(Self::with(config, routes, Metrics::register(registry, config)?))
    }

    /// One that has observed nothing yet, and goes on counting in the same metrics.
    pub fn afresh(self, config: &Configuration) -> Self {
        Self::with(config, self.routes, self.metrics)
    }

    fn with(config: &Configuration, routes: Routes, metrics: Metrics) -> Self {
        Self {
            engine: Engine::new(settings(config)),
            declared: Declared::new(config),
            workloads: IndexMap::new(),
            notices: Notices::default(),
            routes,
            metrics,
            meter: Meter::default(),
            sweeps: Sweeps::default(),
            estimates: Estimates::default(),
            wake_at: None,
            has_started: false,
        }
    }

    pub fn sources() -> impl Iterator<Item = Source> {
        Declared::KINDS.into_iter().chain([Kind::WORKLOAD, Kind::USAGE_RECORD]).map(Source::all)
    }

    pub fn declared(&self) -> &Declared {
        &self.declared
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub fn meter(&self) -> &Meter {
        &self.meter
    }

    pub fn workload(&self, key: &Key) -> Option<&Workload> {
        self.workloads.get(key).map(|record| &record.stored)
    }

    pub fn workloads(&self) -> impl Iterator<Item = &Workload> {
        self.workloads.values().map(|record| &record.stored)
    }

    /// Takes in a change to one of its `sources`. After an error, the last readable version stands.
    pub fn observe(
        &mut self,
        kind: Kind,
        change: Change,
        now: Timestamp,
        agenda: &mut Agenda,
    ) -> Result<(), String> {
        let key = change.key().clone();
        agenda.touch(key.of(kind));
        if matches!(change, Change::Gone(_)) {
            agenda.cancel(key.of(kind));
        }
        match kind {
            Kind::WORKLOAD => return self.observe_workload(key, change, now),
            Kind::USAGE_RECORD => return self.meter.observe(change),
            _ => {}
        }
        let before = self.declared.parent_of(kind, &key);
        for event in self.declared.observe(kind, change)? {
            self.engine.apply(event);
        }
        if kind == Kind::COHORT || before.is_some() && before != self.declared.parent_of(kind, &key) {
            self.metrics.doubt();
        }
        Ok(())
    }

    fn observe_workload(&mut self, key: Key, change: Change, now: Timestamp) -> Result<(), String> {
        let read: Option<Workload> = change.into_object().map(|object| object.into_stored()).transpose()?;
        // The lists of a clone have no spare room, which in those just read is most of their size.
        let new = read.as_ref().cloned();
        let old = self.workloads.swap_remove(&key);
        self.meter.follow(old.as_ref().map(|old| &old.stored), new.as_ref(), now);
        if let Some(new) = &new {
            self.estimates.follow(old.as_ref().map(|old| &old.stored), new);
        }
        let is_intruder =
            self.has_started && new.as_ref().is_some_and(|new| self.is_others_doing(old.as_deref(), new));
        match (old, new) {
            (Some(mut record), Some(new)) if new.meta.uid == record.stored.meta.uid => {
                if self.has_started {
                    self.metrics.count(&record.stored, &new, &self.declared, &self.engine, now);
                }
                record.update(new);
                self.workloads.insert(key.clone(), record);
            }
            (_, new) => {
                self.engine.apply(Event::Workload(key.0.clone(), None));
                self.workloads.extend(new.map(|new| (key.clone(), Record::new(new).into())));
            }
        }
        if let Some(record) = self.workloads.get_mut(&key).filter(|_| is_intruder) {
            record.title = Title::Unproven;
        }
        Ok(())
    }

    /// Whether it has just got quota that we did not give it, as from an earlier leader's late write.
    fn is_others_doing(&self, old: Option<&Record>, new: &Workload) -> bool {
        let Some(stored) = new.status.reservation() else { return false };
        // Kueue's importer records pods that run already, whether or not the quota has room for them.
        // The same goes for an adopted copy.
        let is_imported =
            new.status.conditions.holding(QUOTA_RESERVED).is_some_and(|it| it.reason == "Imported");
        if is_imported || new.status.adopted().is_some() {
            return false;
        }
        let is_as_decided = |decided: &Reservation| admission(decided, &self.engine) == *stored;
        old.is_none_or(|old| {
            old.stored.status.reservation().is_none() && !old.assumed.as_deref().is_some_and(is_as_decided)
        })
    }

    /// Whether its stored admission is about to be taken back, and so lets no job start.
    pub fn is_void(&self, workload: &Key) -> bool {
        self.workloads.get(workload).is_some_and(|record| record.title == Title::Void)
    }

    pub fn routes(&self) -> &Routes {
        &self.routes
    }

    pub fn publish_routes(&self) {
        self.routes.publish(&self.declared);
    }

    /// Takes up where an earlier run of the controller left off, once everything is loaded.
    pub fn start(&mut self, now: Timestamp) {
        self.has_started = true;
        for event in past_preemptions(self.workloads.values().map(Box::as_ref))
            .into_iter()
            .chain(self.declared.recent_usage())
        {
            self.engine.apply(event);
        }
        self.meter.start(self.workloads.values().map(|record| &record.stored), now);
    }

    /// Has the next pass save what only this process knows.
    pub fn save_all(&mut self, now: Timestamp) {
        self.meter.save_all(now);
    }

    pub fn is_saved(&self) -> bool {
        self.meter.is_saved()
    }

    /// Touches whatever an edit of the declarations may concern, and says whether any was of queues or fleets.
    pub fn refresh(&mut self, agenda: &mut Agenda) -> bool {
        let edits = self.declared.take_edits();
        if edits.queues {
            self.publish_routes();
            self.estimates.forget_queues_but(|queue| self.declared.queues.contains_key(queue));
            agenda.extend(self.declared.objects_with_status());
        } else if !edits.overheads && edits.limit_ranges.is_empty() {
            return false;
        }
        let repriced = |key: &Key| {
            edits.overheads || key.namespace().is_some_and(|each| edits.limit_ranges.contains(each))
        };
        let concerned = self.workloads.iter().filter(|(key, record)| {
            edits.queues && record.follows_queue_edits() || repriced(key) && record.wants_quota()
        });
        agenda.extend(concerned.map(|(key, _)| key.of(Kind::WORKLOAD)));
        edits.queues
    }

    /// Tells the engine where a touched workload now stands.
    pub fn review(&mut self, key: &Key, reports: &Reports, now: Timestamp, agenda: &mut Agenda) {
        let Some(record) = self.workloads.get_mut(key) else { return };
        if let Some(abroad) = &mut record.abroad {
            abroad.in_line = matches!(reports.fleet, Some(Verdict::InLine | Verdict::Accepted(_)));
        }
        record.start_is_unchecked = reports.job.progress().is_some_and(|it| it.start_is_unchecked);
        record.adopting = adoption::adopting(record, reports, &self.declared, &self.engine, now);
        if let Some(due) = record.wake_at(&reports.job, &self.declared, now) {
            agenda.touch_at(key.of(Kind::WORKLOAD), due);
        }
        if record.assumed.is_none() {
            self.engine
                .apply(Event::Workload(key.0.clone(), record.for_engine(reports, &self.declared, now)));
        }
        if record.title == Title::Unproven {
            record.title = if self.engine.overshoots(&key.0) { Title::Void } else { Title::Good };
            self.engine
                .apply(Event::Workload(key.0.clone(), record.for_engine(reports, &self.declared, now)));
        }
        self.expand(key, reports, now, agenda);
    }

    /// Runs the engine, and assumes its decisions until they are stored or refused.
    pub fn decide(&mut self, now: Timestamp, agenda: &mut Agenda, writer: &mut Writer) {
        self.metrics.prune(&self.declared, &self.engine);
        let outcome = self.metrics.attempt(|| self.engine.decide(instant(now)));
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
        self.follow_holds(now, agenda);
        self.give_notices(outcome.preemptions, now, agenda);
        // These may be very many, so nothing is worked out for them until their turn.
        for workload in outcome.reexplained {
            writer.schedule(Key(workload).of(Kind::WORKLOAD), Lane::Explanation);
        }
        if !outcome.queues.is_empty() {
            self.estimates.outdate(now);
        }
        for queue in outcome.queues {
            self.sweeps.plan(&queue, &self.engine, &self.declared, now);
            // Only one that is being deleted can have more to write than its status.
            match self.declared.queues.get(&*queue) {
                Some(stored) if stored.meta.deleting => agenda.touch(Key(queue).of(Kind::CLUSTER_QUEUE)),
                _ => writer.schedule(Key(queue).of(Kind::CLUSTER_QUEUE), Lane::Status),
            }
        }
        for object in self.sweeps.take_due(&self.engine, &self.declared, now) {
            writer.schedule(object, Lane::Status);
        }
        agenda.extend(self.meter.save_due(now));
        for cohort in outcome.cohorts {
            writer.schedule(Key(cohort).of(Kind::COHORT), Lane::Status);
        }
        for id in outcome.local_queues {
            writer.schedule(Key::new(&id.namespace, &id.name).of(Kind::LOCAL_QUEUE), Lane::Status);
        }
        self.wake_at = outcome.wake_at.map(timestamp);
    }

    /// When to decide again, though nothing may happen.
    pub fn wake_at(&self) -> Option<Timestamp> {
        [self.wake_at, self.sweeps.wake_at(), self.meter.wake_at(), self.estimates.wake_at()]
            .into_iter()
            .flatten()
            .min()
    }

    /// What a forecast is to be made from, if one is due.
    pub fn begin_forecast(&mut self, now: Timestamp) -> Option<Snapshot> {
        self.estimates.begin(&self.engine, now)
    }

    pub fn finish_forecast(&mut self, forecast: Forecast, took: Duration, now: Timestamp) {
        for workload in self.estimates.finish(forecast, took, now) {
            if let Some(queue) = self.engine.waits_in(&workload) {
                self.sweeps.plan(queue, &self.engine, &self.declared, now);
            }
        }
    }

    /// When a Workload is expected to start, if it waits for other jobs.
    pub fn estimate(&self, workload: &Workload) -> Option<StartEstimate> {
        self.estimates.of(workload, &self.engine).map(messages::estimates::estimate)
    }

    /// A reservation that cannot be stored is undone, unless it may have landed.
    pub fn write_failed(&mut self, failure: &Failure, now: Timestamp) {
        let is_hopeless = failure.error.class() == ErrorClass::Refused || failure.is_persistent();
        if failure.commits_quota
            && is_hopeless
            && !failure.in_doubt
            && let Some(record) = self.workloads.get_mut(&failure.object.key)
        {
            record.undo(now);
        }
    }

    pub fn situation<'a>(&'a self, key: &Key, reports: &'a Reports, now: Timestamp) -> Option<Situation<'a>> {
        let record = self.workloads.get(key)?;
        Some(Situation { record, reports, declared: &self.declared, engine: &self.engine, now })
    }

    /// The next write to a queue, cohort, policy, flavor, check or record. `why` tells of a Workload's wait.
    pub fn declaration_write(
        &self,
        object: &ObjectRef,
        why: &dyn Fn(&Workload) -> Option<Words>,
        now: Timestamp,
    ) -> Option<Write> {
        let (declared, engine, key) = (&self.declared, &self.engine, &object.key);
        let statuses = Statuses { declared, engine, summaries: Summaries { admission: self, why }, now };
        match object.kind {
            Kind::CLUSTER_QUEUE => statuses.cluster_queue(key),
            Kind::LOCAL_QUEUE => statuses.local_queue(key),
            Kind::COHORT => statuses.cohort(key),
            Kind::QUEUE_POLICY => statuses.policy(key),
            Kind::MANAGER_LEASE => self.declared.lease_answer(key, now),
            Kind::USAGE_RECORD => self.meter.next_write(key, now),
            _ => self.declared.finalizer_write(object),
        }
    }
}
