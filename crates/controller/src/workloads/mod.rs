//! Reconciles Workloads: feeds the engine, assumes the engine's decisions, and writes Workloads' statuses.
//!
//! Nothing else writes a Workload's status. The other reconcilers describe a Workload's job, pods and copies in
//! [`Reports`]. [`Scheduler::sync`] tells the engine what follows from those reports, and [`WorkloadReconciler`] works
//! out the next write. The scheduling itself is in the `roadstead-engine` crate.

mod adoption;
pub(crate) mod deadlines;
mod devices;
mod engine_input;
mod expansion;
mod offers;
mod pod_set_quota;
mod preemption;
mod reconciler;
mod record;
mod reports;
mod shrink;
pub mod slices;
mod status_builder;
pub(crate) mod stored;
pub mod terms;
#[cfg(test)]
mod tests;
mod topology;

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::IndexMap;
use jiff::Timestamp;
use roadstead_api::config::Configuration;
use roadstead_api::keys;
use roadstead_api::kueue::condition::QUOTA_RESERVED;
use roadstead_engine::{Engine, Event, Name, Outcome, QuotaReservation};
use roadstead_model::cluster::{
    Change, ErrorClass, Invalidation, Key, Kind, ObjectRef, WorkQueue, WriteFailure,
};
use roadstead_model::devices::Inventory;
use roadstead_model::settings::settings;
use roadstead_model::workload::{admission, instant, timestamp};

pub use self::deadlines::{
    EXECUTION_TIME_EXCEEDED, MAX_GRACE_PERIOD, STOP_TIMEOUT, WAIT_FOR_START, after, forced_stop_at,
};
pub use self::engine_input::admission_gate_reason;
pub use self::expansion::has_just_started;
pub use self::offers::{OfferOutcome, OfferRef};
pub use self::pod_set_quota::PodSetQuota;
use self::preemption::Preemptions;
pub use self::preemption::{describe_preemptor, past_preemptions};
pub use self::reconciler::WorkloadReconciler;
pub use self::record::WorkloadRecord;
use self::record::{AdmissionValidity, Assumed};
pub use self::reports::{
    Adoption, AttemptState, CheckUpdate, CopyReport, DependencyReport, ElasticSize, Ending, JobProgress,
    JobReport, OUT_OF_SYNC, OWNER_NOT_FOUND, PodReport, PodSetSize, Reports, TopologyReport,
};
pub use self::shrink::Shrink;
use self::slices::{SliceIndex, SliceRole};
pub use self::status_builder::STATUS_MANAGER;
pub use self::stored::{Workload, is_for_pod_group, job_kind, job_name, owning_set};
pub use self::topology::AssignmentSolver;
use crate::config_cache::ConfigCache;

/// The engine, and the objects from which it is fed. Every event for the engine, and every decision of the engine, passes
/// through this type.
pub struct Scheduler {
    engine: Engine,
    cache: ConfigCache,
    /// The records are boxed, since a hash table needs memory for its entries twice while it grows.
    workloads: IndexMap<Key, Box<WorkloadRecord>>,
    slices: SliceIndex,
    preemptions: Preemptions,
    wake_at: Option<Timestamp>,
    has_started: bool,
    has_decided: bool,
}

/// What the other reconcilers need to know about one run of the engine.
pub struct Decision {
    /// The Workloads, queues and cohorts whose statuses may have changed.
    pub outcome: Outcome,
    pub has_reserved: bool,
    /// How long the engine alone has run.
    pub took: std::time::Duration,
    /// The preempting ClusterQueue and the reason, for each victim that is now to be evicted.
    pub evictions: Vec<(Name, &'static str)>,
}

impl Scheduler {
    pub fn new(config: &Configuration) -> Self {
        Self {
            engine: Engine::new(settings(config)),
            cache: ConfigCache::new(config),
            workloads: IndexMap::new(),
            slices: SliceIndex::default(),
            preemptions: Preemptions::default(),
            wake_at: None,
            has_started: false,
            has_decided: false,
        }
    }

    pub fn cache(&self) -> &ConfigCache {
        &self.cache
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub fn workload(&self, key: &Key) -> Option<&Workload> {
        self.workloads.get(key).map(|record| &record.stored)
    }

    pub fn workloads(&self) -> impl Iterator<Item = &Workload> {
        self.workloads.values().map(|record| &record.stored)
    }

    /// True if the Workload's stored admission is about to be revoked, so that no job may start under it.
    pub fn is_over_quota(&self, workload: &Key) -> bool {
        self.workloads.get(workload).is_some_and(|record| record.validity == AdmissionValidity::OverQuota)
    }

    /// Returns how far preemptors are shrinking a Workload, if they are.
    pub fn shrink(&self, workload: &Key) -> Option<&Shrink> {
        self.workloads.get(workload)?.shrink.as_deref().filter(|shrink| shrink.due_since().is_some())
    }

    /// True if the Workload's pods claim devices.
    pub fn has_claims(&self, workload: &Key) -> bool {
        self.workloads.get(workload).is_some_and(|record| record.has_claims)
    }

    pub fn has_started(&self) -> bool {
        self.has_started
    }

    pub fn observe_config(
        &mut self,
        kind: Kind,
        change: Change,
        work_queue: &mut WorkQueue,
    ) -> Result<(), String> {
        let events = self.cache.observe(kind, change, work_queue)?;
        self.apply(events);
        Ok(())
    }

    /// Stores a new version of a Workload, or its deletion. The engine learns of a new version in `sync`.
    pub fn observe_workload(&mut self, key: Key, new: Option<Workload>) {
        let old = self.workloads.swap_remove(&key);
        self.slices.update(old.as_ref().map(|old| &old.stored), new.as_ref());
        let is_foreign = self.has_started
            && new.as_ref().is_some_and(|new| self.is_foreign_admission(old.as_deref(), new));
        let record = match (old, new) {
            (Some(mut record), Some(new)) if new.meta.uid == record.stored.meta.uid => {
                record.update(new);
                Some(record)
            }
            (_, new) => {
                self.engine.apply(Event::Workload(key.0.clone(), None));
                new.map(|new| WorkloadRecord::new(new).into())
            }
        };
        if let Some(mut record) = record {
            if is_foreign {
                record.validity = AdmissionValidity::Unverified;
            }
            self.workloads.insert(key, record);
        }
    }

    /// True if a Workload has just been admitted by another writer, such as an old leader whose write landed late.
    fn is_foreign_admission(&self, old: Option<&WorkloadRecord>, new: &Workload) -> bool {
        let Some(stored) = new.status.reservation() else { return false };
        // An imported or adopted Workload runs already, so its admission is not checked against the quota.
        let is_adopted =
            new.status.adopted().is_some() && new.meta.annotation(keys::REPLACEMENT_FOR).is_none();
        let reserved = new.status.conditions.get_if_true(QUOTA_RESERVED);
        if reserved.is_some_and(|reserved| reserved.reason == "Imported") || is_adopted {
            return false;
        }
        let is_as_decided = |decided: &QuotaReservation| admission(decided, &self.engine) == *stored;
        old.is_none_or(|old| {
            old.stored.status.reservation().is_none() && !old.assumed.reservation().is_some_and(is_as_decided)
        })
    }

    /// Stores or forgets the devices of a worker cluster.
    pub fn set_worker_devices(
        &mut self,
        name: &Key,
        devices: Option<Arc<Inventory>>,
        work_queue: &mut WorkQueue,
    ) {
        if self.cache.effective_requests.devices.set_worker(name, devices) {
            work_queue.invalidate(Invalidation::Devices);
        }
    }

    /// Tells the engine of changes to nodes or to worker clusters.
    pub fn apply(&mut self, events: impl IntoIterator<Item = Event>) {
        events.into_iter().for_each(|event| self.engine.apply(event));
    }

    /// Restores an earlier leader's preemptions, and the usage for admission fair sharing. Call this after loading.
    pub fn start(&mut self) {
        self.has_started = true;
        let preemptions = past_preemptions(self.workloads.values().map(Box::as_ref));
        preemptions.into_iter().chain(self.cache.recent_usage()).for_each(|event| self.engine.apply(event));
    }

    /// Returns the Workloads that these changes affect in a way that the engine does not see.
    pub fn affected_by<'a>(&'a self, changes: &'a BTreeSet<Invalidation>) -> impl Iterator<Item = ObjectRef> {
        use Invalidation::{Claims, DeviceClasses, Devices, LimitRanges, Queues, RuntimeClasses};
        let (mut with_limits, mut with_claims) = (BTreeSet::new(), BTreeSet::new());
        for change in changes {
            match change {
                LimitRanges(namespace) => _ = with_limits.insert(namespace.as_str()),
                Claims(namespace) => _ = with_claims.insert(namespace.as_str()),
                _ => {}
            }
        }
        let [queues, runtime_classes, device_classes, devices] =
            [Queues, RuntimeClasses, DeviceClasses, Devices].map(|change| changes.contains(&change));
        let affected = self.workloads.iter().filter(move |(key, record)| {
            let namespace = key.namespace().unwrap_or_default();
            let has_claims = || !record.stored.status.is_finished() && record.has_claims;
            queues && record.depends_on_queues()
                || record.wants_quota()
                    && (runtime_classes || device_classes || with_limits.contains(namespace))
                || has_claims() && (device_classes || devices || with_claims.contains(namespace))
        });
        affected.map(|(key, _)| key.of(Kind::WORKLOAD))
    }

    /// Tells the engine what quota a Workload has or requests now, given the other reconcilers' reports.
    pub fn sync(&mut self, key: &Key, reports: &Reports, now: Timestamp, work_queue: &mut WorkQueue) {
        if matches!(reports.slice, SliceRole::TakingOver { .. }) {
            // The job must not count twice when the new slice's admission is verified.
            let chain = self.chain(key);
            let is_replaced = |slice: &&&Workload| matches!(chain.role_of(slice), SliceRole::Replaced { .. });
            let replaced =
                Vec::from_iter(chain.0.iter().filter(is_replaced).map(|old| old.meta.key.0.clone()));
            self.apply(replaced.into_iter().map(|old| Event::Workload(old, None)));
        }
        let Self { engine, cache, workloads, .. } = self;
        let Some(record) = workloads.get_mut(key) else { return };
        if let Some(remote) = &mut record.remote {
            remote.is_queued =
                matches!(reports.attempt, Some(AttemptState::Queued | AttemptState::Accepted(_)));
        }
        record.needs_dry_run = reports.job.progress().is_some_and(|progress| progress.needs_dry_run);
        let adopted = WorkloadReconciler { record, reports, cache, engine, now }.adopted_workload();
        record.assumed.set_adoption(adopted);
        if let Some(due) = record.wake_at(&reports.job, cache, now) {
            work_queue.requeue_at(key.of(Kind::WORKLOAD), due);
        }
        if record.assumed.reservation().is_none() {
            engine.apply(Event::Workload(key.0.clone(), record.for_engine(reports, cache, now)));
        }
        if record.validity == AdmissionValidity::Unverified {
            let is_over = engine.is_overcommitted(&key.0);
            record.validity = if is_over { AdmissionValidity::OverQuota } else { AdmissionValidity::Valid };
            engine.apply(Event::Workload(key.0.clone(), record.for_engine(reports, cache, now)));
        }
        self.expand(key, reports, now, work_queue);
    }

    /// Runs the engine. Each of its decisions is assumed until it has been stored or refused.
    pub fn decide(&mut self, now: Timestamp, work_queue: &mut WorkQueue) -> Decision {
        let started = std::time::Instant::now();
        let mut outcome = self.engine.decide(instant(now));
        let took = started.elapsed();
        (self.wake_at, self.has_decided) = (outcome.wake_at.map(timestamp), true);
        let has_reserved = !outcome.reservations.is_empty();
        for reservation in std::mem::take(&mut outcome.reservations) {
            self.assume(reservation, work_queue);
        }
        self.sync_deferred_admissions(now, work_queue);
        let evictions = self.evict_victims(std::mem::take(&mut outcome.preemptions), now, work_queue);
        Decision { outcome, has_reserved, took, evictions }
    }

    fn assume(&mut self, reservation: QuotaReservation, work_queue: &mut WorkQueue) {
        let key = Key(reservation.workload.clone());
        let cluster = reservation.placement.cluster.as_deref();
        tracing::debug!(workload = %key, queue = %reservation.queue, cluster, "decided");
        if let Some(record) = self.workloads.get_mut(&key) {
            record.set_placement(&reservation.placement);
            record.assumed = Assumed::Reservation(reservation.into());
            work_queue.enqueue(key.of(Kind::WORKLOAD));
        }
    }

    /// Returns when the engine has to decide again, even if nothing changes.
    pub fn wake_at(&self) -> Option<Timestamp> {
        self.wake_at
    }

    /// Undoes a reservation that cannot be stored, unless its write may have landed (`in_doubt`).
    pub fn write_failed(&mut self, failure: &WriteFailure, now: Timestamp) {
        let cannot_succeed = failure.error.class() == ErrorClass::Refused || failure.is_persistent();
        if failure.commits_quota
            && cannot_succeed
            && !failure.in_doubt
            && let Some(record) = self.workloads.get_mut(&failure.object.key)
        {
            record.undo_reservation(now);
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
}
