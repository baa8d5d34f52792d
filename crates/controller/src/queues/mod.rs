//! The statuses of ClusterQueues, LocalQueues and Cohorts, and the start estimates that they show.
//!
//! This reconciler only reads the scheduler. No decision depends on these statuses.

mod estimates;
mod status;
mod summary;

use std::time::Duration;

use jiff::Timestamp;
use roadstead_api::visibility::StartEstimate;
use roadstead_engine::{Engine, EngineSnapshot, Forecast, Outcome};
use roadstead_model::cluster::{Key, Kind, Lane, ObjectRef, WorkQueue, Write, Writer};
use roadstead_model::messages::{self, Reason};

use self::estimates::Estimates;
use self::status::Statuses;
pub use self::status::local_queue_state;
use self::summary::{Summaries, SummaryRefreshes};
use crate::config_cache::ConfigCache;
use crate::workloads::{Scheduler, Workload};

#[derive(Default)]
pub struct Queues {
    refreshes: SummaryRefreshes,
    estimates: Estimates,
}

impl Queues {
    pub fn observe_workload(&mut self, old: Option<&Workload>, new: &Workload) {
        self.estimates.observe_workload(old, new);
    }

    pub fn forget_deleted(&mut self, cache: &ConfigCache) {
        self.estimates.retain_queues(|queue| cache.cluster_queues.contains_key(queue));
    }

    /// Schedules a write for each status that a decision may have changed.
    pub fn schedule_writes(
        &mut self,
        outcome: Outcome,
        scheduler: &Scheduler,
        writer: &mut Writer,
        now: Timestamp,
        work_queue: &mut WorkQueue,
    ) {
        let (engine, cache) = (scheduler.engine(), scheduler.cache());
        if !outcome.queues.is_empty() {
            self.estimates.invalidate(now);
        }
        for queue in outcome.queues {
            self.refreshes.schedule(&queue, engine, cache, now);
            // Only a ClusterQueue that is being deleted can have more to write than its status.
            if cache.cluster_queues.get(&*queue).is_some_and(|stored| stored.meta.deleting) {
                work_queue.enqueue(Key(queue).of(Kind::CLUSTER_QUEUE));
            } else {
                writer.schedule(Key(queue).of(Kind::CLUSTER_QUEUE), Lane::Status);
            }
        }
        let cohorts = outcome.cohorts.into_iter().map(|cohort| Key(cohort).of(Kind::COHORT));
        let local_queues =
            outcome.local_queues.iter().map(|id| Key::new(&id.namespace, &id.name).of(Kind::LOCAL_QUEUE));
        let refreshed = self.refreshes.take_due(engine, cache, now);
        for object in refreshed.into_iter().chain(cohorts).chain(local_queues) {
            writer.schedule(object, Lane::Status);
        }
    }

    /// Returns the snapshot from which to forecast start times, if a forecast is due.
    pub fn begin_forecast(&mut self, engine: &Engine, now: Timestamp) -> Option<EngineSnapshot> {
        self.estimates.begin(engine, now)
    }

    pub fn finish_forecast(
        &mut self,
        forecast: Forecast,
        took: Duration,
        scheduler: &Scheduler,
        now: Timestamp,
    ) {
        for workload in self.estimates.finish(forecast, took, now) {
            if let Some(queue) = scheduler.engine().queue_of(&workload) {
                self.refreshes.schedule(queue, scheduler.engine(), scheduler.cache(), now);
            }
        }
    }

    /// Returns when a Workload is expected to start, if it waits for other jobs.
    pub fn estimate(&self, workload: &Workload, engine: &Engine) -> Option<StartEstimate> {
        self.estimates.of(workload, engine).map(messages::estimates::estimate)
    }

    /// Returns the next write to a queue, cohort, QueuePolicy, flavor, topology or admission check. `pending_reason`
    /// says why a Workload is pending.
    pub fn next_write(
        &self,
        object: &ObjectRef,
        scheduler: &Scheduler,
        pending_reason: &dyn Fn(&Workload) -> Option<Reason>,
        now: Timestamp,
    ) -> Option<Write> {
        let summaries = Summaries { scheduler, queues: self, pending_reason };
        Statuses { cache: scheduler.cache(), engine: scheduler.engine(), summaries, now }.next_write(object)
    }

    pub fn wake_at(&self) -> Option<Timestamp> {
        self.refreshes.wake_at().into_iter().chain(self.estimates.wake_at()).min()
    }
}
