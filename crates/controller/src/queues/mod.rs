//! The statuses of ClusterQueues, LocalQueues and Cohorts, and the start estimates that they show. This file builds
//! each `status.summary`, which is written for people to read, and schedules the writes.
//!
//! This reconciler only reads the scheduler. No decision depends on these statuses.

mod estimates;
mod status;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use roadstead_api::kueue::Summary;
use roadstead_api::visibility::StartEstimate;
use roadstead_engine::{Engine, Forecast, LocalQueueId, Name, Outcome, Report};
use roadstead_model::cluster::{Key, Kind, Lane, ObjectRef, Write, Writer};
use roadstead_model::messages;
use roadstead_model::messages::{Reason, totals, truncate};

use self::estimates::Estimates;
use self::status::Statuses;
pub use self::status::local_queue_state;
use crate::config_cache::ConfigCache;
use crate::reconcilers::{Context, ManagerView};
use crate::workloads::deadlines::after;
use crate::workloads::{Scheduler, Workload, job_name};

/// How many pending jobs a summary names.
const MAX_JOBS: usize = 5;
/// How many lines of quota a summary has, at most.
const MAX_QUOTAS: usize = 64;
const MIN_DELAY: SignedDuration = SignedDuration::from_secs(2);
/// The delay for each status that is due for a refresh, in any tree. It limits refreshes to about ten writes a second.
const DELAY_PER_STATUS: SignedDuration = SignedDuration::from_millis(100);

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
        let reservations =
            outcome.advance_reservations.into_iter().map(|name| Key(name).of(Kind::RESERVATION));
        for object in refreshed.into_iter().chain(reservations).chain(cohorts).chain(local_queues) {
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
        ManagerView { scheduler, jobs }: ManagerView,
        pending_reason: &dyn Fn(&Workload) -> Option<Reason>,
        now: Timestamp,
    ) -> Option<Write> {
        let summaries = Summaries { scheduler, queues: self, pending_reason };
        Statuses { cache: scheduler.cache(), engine: scheduler.engine(), jobs, summaries, now }
            .next_write(object)
    }

    pub fn wake_at(&self) -> Option<Timestamp> {
        self.refreshes.wake_at().into_iter().chain(self.estimates.wake_at()).min()
    }
}

struct Summaries<'a> {
    pub scheduler: &'a Scheduler,
    pub queues: &'a Queues,
    pub pending_reason: &'a dyn Fn(&Workload) -> Option<Reason>,
}

impl Summaries<'_> {
    pub fn cluster_queue(&self, queue: &str, report: &Report) -> Option<Summary> {
        let engine = self.scheduler.engine();
        let with_namespace = |workload: &Key, job: &str| workload.sibling(job).to_string();
        unless_empty(Summary {
            fair_share: engine.queue_share(queue).map(|share| totals::share("It", share.rounded())),
            quota: report.resources.iter().take(MAX_QUOTAS).map(|entry| totals::quota(entry, None)).collect(),
            waiting: self.pending_jobs(engine.pending_in(queue), report.pending, with_namespace),
        })
    }

    /// Summarizes a LocalQueue. Other namespaces show only in the totals of its ClusterQueue.
    pub fn local_queue(&self, id: &LocalQueueId, queue: &str, report: &Report) -> Option<Summary> {
        let engine = self.scheduler.engine();
        let (share, of_queue) = (engine.queue_share(queue), engine.queue_report(queue).resources);
        let resources = of_queue.iter().zip(&report.resources).take(MAX_QUOTAS);
        unless_empty(Summary {
            fair_share: share.map(|share| totals::share("Its ClusterQueue", share.rounded())),
            quota: resources.map(|(total, own)| totals::quota(total, Some(own.reserved))).collect(),
            waiting: self
                .pending_jobs(engine.pending_in_local_queue(id), report.pending, |_, job| job.into()),
        })
    }

    /// Describes the first few of `count` pending jobs: why each one waits, and when it is expected to start.
    fn pending_jobs<'n>(
        &self,
        pending: impl Iterator<Item = &'n Name>,
        count: usize,
        display_name: fn(&Key, &str) -> String,
    ) -> Vec<String> {
        let first = pending.take(MAX_JOBS).filter_map(|name| self.scheduler.workload(&Key(name.clone())));
        let describe = |(workload, position): (&Workload, usize)| {
            let job = job_name(workload);
            let mut line =
                format!("{position}. {} {}", job.kind, display_name(&workload.meta.key, &job.name));
            if let Some(Reason { reason, message }) = (self.pending_reason)(workload) {
                line += &format!(" ({reason}): {}", truncate(&message, 400));
            }
            if let Some(estimate) = self.queues.estimate(workload, self.scheduler.engine()) {
                line += &format!(" {}", estimate.message);
            }
            line
        };
        let more = (count > MAX_JOBS).then(|| format!("and {} more", count - MAX_JOBS));
        first.zip(1..).map(describe).chain(more).collect()
    }
}

fn unless_empty(summary: Summary) -> Option<Summary> {
    (summary != Summary::default()).then_some(summary)
}

/// A summary depends on the other queues of its cohort tree, which may change many times a second. So a change
/// refreshes the statuses of the whole tree, but only after a delay.
#[derive(Default)]
struct SummaryRefreshes {
    /// When each tree is due. A tree is known by its first ClusterQueue.
    due: BTreeMap<Name, Timestamp>,
    /// When the scheduled refreshes will have used up their share of the write rate.
    busy_until: Timestamp,
}

impl SummaryRefreshes {
    pub fn schedule(&mut self, changed: &str, engine: &Engine, cache: &ConfigCache, now: Timestamp) {
        let Some(first) = engine.queues_in_tree(changed).first() else { return };
        self.due.entry(first.clone()).or_insert_with(|| {
            let count = statuses_in_tree(first, engine, cache).count().try_into().unwrap_or(i32::MAX);
            self.busy_until = after(self.busy_until.max(now), DELAY_PER_STATUS.saturating_mul(count));
            self.busy_until.max(after(now, MIN_DELAY))
        });
    }

    pub fn take_due(&mut self, engine: &Engine, cache: &ConfigCache, now: Timestamp) -> Vec<ObjectRef> {
        let due = self.due.extract_if(.., |_, at| *at <= now);
        due.flat_map(|(queue, _)| statuses_in_tree(&queue, engine, cache)).collect()
    }

    pub fn wake_at(&self) -> Option<Timestamp> {
        self.due.values().min().copied()
    }
}

fn statuses_in_tree<'a>(
    queue: &str,
    engine: &'a Engine,
    cache: &'a ConfigCache,
) -> impl Iterator<Item = ObjectRef> + use<'a> {
    engine.queues_in_tree(queue).iter().flat_map(|queue| {
        let local = cache.local_queues_of(queue).map(|key| key.of(Kind::LOCAL_QUEUE));
        local.chain([Key(queue.clone()).of(Kind::CLUSTER_QUEUE)])
    })
}
