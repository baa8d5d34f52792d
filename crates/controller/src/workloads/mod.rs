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
    Change, ErrorClass, Failure, Key, Kind, Lane, ObjectRef, Source, WorkQueue, Write, Writer,
};
use roadstead_model::messages;
use roadstead_model::messages::Reason;
use roadstead_model::settings::settings;
use roadstead_model::workload::{admission, instant, timestamp};

pub use self::allowance::Allowance;
pub use self::blockers::gated_by;
pub use self::deadlines::{LONGEST_GRACE, OUT_OF_TIME, TIME_TO_STOP, WAIT_FOR_START, after, forced_stop_at};
use self::estimates::Estimates;
pub use self::fencing::LEASE_LAPSED;
use self::preemption::Notices;
pub use self::preemption::{describe_preemptor, past_preemptions};
use self::queue_status::Statuses;
pub use self::queue_status::{active_condition, condition, local_queue_state};
pub use self::reconciler::WorkloadReconciler;
use self::record::AdmissionValidity;
pub use self::record::{Record, Workload, job_kind, job_name};
pub use self::reports::{
    Adoption, AttemptState, CheckAnswer, CopyReport, Ending, JobReport, OUT_OF_SYNC, OWNER_GONE, PodReport,
    Progress, Reports, TopologyReport,
};
pub use self::routes::Routes;
pub use self::status_builder::STATUS_MANAGER;
use self::summary::{Summaries, Sweeps};
pub use self::workers::OfferRef;
pub use crate::config_cache::{ConfigCache, in_use_finalizer};
use crate::metrics::Metrics;
pub use crate::metrics::{described_metrics, metric_options};
use crate::usage::Meter;
pub use crate::usage::UsageSnapshot;

pub struct Scheduler {
    engine: Engine,
    pub(crate) cache: ConfigCache,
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

impl Scheduler {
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
            cache: ConfigCache::new(config),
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
        ConfigCache::KINDS.into_iter().chain([Kind::WORKLOAD, Kind::USAGE_RECORD]).map(Source::all)
    }

    pub fn cache(&self) -> &ConfigCache {
        &self.cache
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
        work_queue: &mut WorkQueue,
    ) -> Result<(), String> {
        let key = change.key().clone();
        work_queue.enqueue(key.of(kind));
        if matches!(change, Change::Gone(_)) {
            work_queue.cancel(key.of(kind));
        }
        match kind {
            Kind::WORKLOAD => return self.observe_workload(key, change, now),
            Kind::USAGE_RECORD => return self.meter.observe(change),
            _ => {}
        }
        let before = self.cache.parent_of(kind, &key);
        for event in self.cache.observe(kind, change)? {
            self.engine.apply(event);
        }
        if kind == Kind::COHORT || before.is_some() && before != self.cache.parent_of(kind, &key) {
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
        let is_intruder = self.has_started
            && new.as_ref().is_some_and(|new| self.is_foreign_admission(old.as_deref(), new));
        match (old, new) {
            (Some(mut record), Some(new)) if new.meta.uid == record.stored.meta.uid => {
                if self.has_started {
                    self.metrics.count(&record.stored, &new, &self.cache, &self.engine, now);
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
            record.validity = AdmissionValidity::Unverified;
        }
        Ok(())
    }

    /// Whether it has just got quota that we did not give it, as from an earlier leader's late write.
    fn is_foreign_admission(&self, old: Option<&Record>, new: &Workload) -> bool {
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
    pub fn is_over_quota(&self, workload: &Key) -> bool {
        self.workloads.get(workload).is_some_and(|record| record.validity == AdmissionValidity::OverQuota)
    }

    pub fn routes(&self) -> &Routes {
        &self.routes
    }

    pub fn publish_routes(&self) {
        self.routes.publish(&self.cache);
    }

    /// Takes up where an earlier run of the controller left off, once everything is loaded.
    pub fn start(&mut self, now: Timestamp) {
        self.has_started = true;
        for event in past_preemptions(self.workloads.values().map(Box::as_ref))
            .into_iter()
            .chain(self.cache.recent_usage())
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
    pub fn refresh(&mut self, work_queue: &mut WorkQueue) -> bool {
        let edits = self.cache.take_edits();
        if edits.queues {
            self.publish_routes();
            self.estimates.forget_queues_but(|queue| self.cache.cluster_queues.contains_key(queue));
            work_queue.extend(self.cache.objects_with_status());
        } else if !edits.overheads && edits.limit_ranges.is_empty() {
            return false;
        }
        let repriced = |key: &Key| {
            edits.overheads || key.namespace().is_some_and(|each| edits.limit_ranges.contains(each))
        };
        let concerned = self.workloads.iter().filter(|(key, record)| {
            edits.queues && record.follows_queue_edits() || repriced(key) && record.wants_quota()
        });
        work_queue.extend(concerned.map(|(key, _)| key.of(Kind::WORKLOAD)));
        edits.queues
    }

    /// Tells the engine where a touched workload now stands.
    pub fn review(&mut self, key: &Key, reports: &Reports, now: Timestamp, work_queue: &mut WorkQueue) {
        let Some(record) = self.workloads.get_mut(key) else { return };
        if let Some(abroad) = &mut record.remote {
            abroad.is_queued =
                matches!(reports.attempt, Some(AttemptState::Queued | AttemptState::Accepted(_)));
        }
        record.start_is_unchecked = reports.job.progress().is_some_and(|it| it.start_is_unchecked);
        record.adopting = adoption::adopting(record, reports, &self.cache, &self.engine, now);
        if let Some(due) = record.wake_at(&reports.job, &self.cache, now) {
            work_queue.requeue_at(key.of(Kind::WORKLOAD), due);
        }
        if record.assumed.is_none() {
            self.engine.apply(Event::Workload(key.0.clone(), record.for_engine(reports, &self.cache, now)));
        }
        if record.validity == AdmissionValidity::Unverified {
            record.validity = if self.engine.overshoots(&key.0) {
                AdmissionValidity::OverQuota
            } else {
                AdmissionValidity::Valid
            };
            self.engine.apply(Event::Workload(key.0.clone(), record.for_engine(reports, &self.cache, now)));
        }
        self.expand(key, reports, now, work_queue);
    }

    /// Runs the engine, and assumes its decisions until they are stored or refused.
    pub fn decide(&mut self, now: Timestamp, work_queue: &mut WorkQueue, writer: &mut Writer) {
        self.metrics.prune(&self.cache, &self.engine);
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
                work_queue.enqueue(key.of(Kind::WORKLOAD));
            }
        }
        self.follow_holds(now, work_queue);
        self.give_notices(outcome.preemptions, now, work_queue);
        // These may be very many, so nothing is worked out for them until their turn.
        for workload in outcome.reexplained {
            writer.schedule(Key(workload).of(Kind::WORKLOAD), Lane::Explanation);
        }
        if !outcome.queues.is_empty() {
            self.estimates.outdate(now);
        }
        for queue in outcome.queues {
            self.sweeps.plan(&queue, &self.engine, &self.cache, now);
            // Only one that is being deleted can have more to write than its status.
            match self.cache.cluster_queues.get(&*queue) {
                Some(stored) if stored.meta.deleting => {
                    work_queue.enqueue(Key(queue).of(Kind::CLUSTER_QUEUE))
                }
                _ => writer.schedule(Key(queue).of(Kind::CLUSTER_QUEUE), Lane::Status),
            }
        }
        for object in self.sweeps.take_due(&self.engine, &self.cache, now) {
            writer.schedule(object, Lane::Status);
        }
        work_queue.extend(self.meter.save_due(now));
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
                self.sweeps.plan(queue, &self.engine, &self.cache, now);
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

    pub fn reconciler<'a>(
        &'a self,
        key: &Key,
        reports: &'a Reports,
        now: Timestamp,
    ) -> Option<WorkloadReconciler<'a>> {
        let record = self.workloads.get(key)?;
        Some(WorkloadReconciler { record, reports, cache: &self.cache, engine: &self.engine, now })
    }

    /// The next write to a queue, cohort, policy, flavor, check or record. `why` tells of a Workload's wait.
    pub fn declaration_write(
        &self,
        object: &ObjectRef,
        why: &dyn Fn(&Workload) -> Option<Reason>,
        now: Timestamp,
    ) -> Option<Write> {
        let (cache, engine, key) = (&self.cache, &self.engine, &object.key);
        let statuses = Statuses { cache, engine, summaries: Summaries { scheduler: self, why }, now };
        match object.kind {
            Kind::CLUSTER_QUEUE => statuses.cluster_queue(key),
            Kind::LOCAL_QUEUE => statuses.local_queue(key),
            Kind::COHORT => statuses.cohort(key),
            Kind::QUEUE_POLICY => statuses.policy(key),
            Kind::MANAGER_LEASE => self.cache.lease_answer(key, now),
            Kind::USAGE_RECORD => self.meter.next_write(key, now),
            _ => self.cache.finalizer_write(object),
        }
    }
}
