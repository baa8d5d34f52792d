//! The statuses of ClusterQueues, LocalQueues and Cohorts, and the start estimates that they show.
//!
//! This reconciler only reads the scheduler. No decision depends on these statuses.

mod estimates;
mod status;
mod summary;

use std::time::Duration;

use jiff::Timestamp;
use roadstead_api::visibility::StartEstimate;
use roadstead_engine::{Engine, Forecast, Outcome};
use roadstead_model::cluster::{Key, Kind, Lane, ObjectRef, Write, Writer};
use roadstead_model::messages::{self, Reason};

use self::estimates::Estimates;
use self::status::Statuses;
pub use self::status::local_queue_state;
use self::summary::{Summaries, SummaryRefreshes};
use crate::reconcilers::Context;
use crate::workloads::{Scheduler, Workload};

#[derive(Default)]
pub struct Queues {
    refreshes: SummaryRefreshes,
    pub estimates: Estimates,
}

impl Queues {
    /// Schedules a write for each status that a decision may have changed.
    pub fn schedule_writes(&mut self, outcome: Outcome, writer: &mut Writer, context: &mut Context) {
        let (scheduler, now) = (context.home.scheduler, context.now.time);
        let (engine, cache) = (scheduler.engine(), scheduler.cache());
        if !outcome.queues.is_empty() {
            self.estimates.invalidate(now);
        }
        for queue in outcome.queues {
            self.refreshes.schedule(&queue, engine, cache, now);
            // Only a ClusterQueue that is being deleted can have more to write than its status.
            if cache.cluster_queues.get(&*queue).is_some_and(|stored| stored.meta.deleting) {
                context.work_queue.enqueue(Key(queue).of(Kind::CLUSTER_QUEUE));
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

    pub fn finish_forecast(&mut self, forecast: Forecast, took: Duration, context: &Context) {
        let (scheduler, now) = (context.home.scheduler, context.now.time);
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
