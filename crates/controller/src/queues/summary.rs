//! The part of a queue's status that is for people, and when it is brought up to date.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use roadstead_api::kueue::Summary;
use roadstead_engine::{Engine, LocalQueueId, Name, Report};
use roadstead_model::cluster::{Key, Kind, ObjectRef};
use roadstead_model::messages::{Reason, cut, totals};

use super::Queues;
use crate::config_cache::ConfigCache;
use crate::workloads::deadlines::after;
use crate::workloads::{Scheduler, Workload, job_name};

/// How many waiting jobs a status names.
const NAMED: usize = 5;
/// How many lines of quota it has.
const MOST_SLOTS: usize = 64;
const SHORTEST_PAUSE: SignedDuration = SignedDuration::from_secs(2);
/// For each status that is to be swept, in any tree. So sweeps cost about ten writes a second at most.
const PAUSE_FOR_EACH: SignedDuration = SignedDuration::from_millis(100);

pub struct Summaries<'a> {
    pub scheduler: &'a Scheduler,
    pub queues: &'a Queues,
    pub why: &'a dyn Fn(&Workload) -> Option<Reason>,
}

impl Summaries<'_> {
    pub fn cluster_queue(&self, queue: &str, report: &Report) -> Option<Summary> {
        let engine = self.scheduler.engine();
        unless_empty(Summary {
            fair_share: engine.queue_share(queue).map(|share| totals::share("It", share.rounded())),
            quota: report.slots.iter().take(MOST_SLOTS).map(|slot| totals::quota(slot, None)).collect(),
            waiting: self
                .waiting(engine.line(queue), report.pending, |key, name| key.sibling(name).to_string()),
        })
    }

    /// It tells of other namespaces only in its ClusterQueue's totals.
    pub fn local_queue(&self, id: &LocalQueueId, queue: &str, report: &Report) -> Option<Summary> {
        let engine = self.scheduler.engine();
        let of_queue = engine.queue_report(queue).slots;
        let slots = of_queue.iter().zip(&report.slots).take(MOST_SLOTS);
        unless_empty(Summary {
            fair_share: engine
                .queue_share(queue)
                .map(|share| totals::share("Its ClusterQueue", share.rounded())),
            quota: slots.map(|(slot, own)| totals::quota(slot, Some(own.reserved))).collect(),
            waiting: self.waiting(engine.local_line(id), report.pending, |_, name| name.into()),
        })
    }

    fn waiting<'n>(
        &self,
        line: impl Iterator<Item = &'n Name>,
        length: usize,
        named: fn(&Key, &str) -> String,
    ) -> Vec<String> {
        let first = line.take(NAMED).filter_map(|name| self.scheduler.workload(&Key(name.clone())));
        let entry = |(workload, place): (&Workload, usize)| {
            let (job, why) = (job_name(workload), (self.why)(workload));
            let why =
                why.map(|it| format!(" ({}): {}", it.reason, cut(&it.message, 400))).unwrap_or_default();
            let start = self
                .queues
                .estimate(workload, self.scheduler.engine())
                .map(|it| format!(" {}", it.message))
                .unwrap_or_default();
            format!("{place}. {} {}{why}{start}", job.kind, named(&workload.meta.key, &job.name))
        };
        let more = (length > NAMED).then(|| format!("and {} more", length - NAMED));
        first.zip(1..).map(entry).chain(more).collect()
    }
}

fn unless_empty(summary: Summary) -> Option<Summary> {
    (summary != Summary::default()).then_some(summary)
}

/// A summary depends on the other queues of its tree, which may change many times a second. So a change has
/// the statuses of the whole tree looked at, but only after a pause.
#[derive(Default)]
pub struct Sweeps {
    /// By the first queue of each tree.
    due: BTreeMap<Name, Timestamp>,
    /// When those that are planned will have been paid for.
    booked_until: Timestamp,
}

impl Sweeps {
    pub fn plan(&mut self, changed: &str, engine: &Engine, cache: &ConfigCache, now: Timestamp) {
        let Some(first) = engine.neighbours(changed).first() else { return };
        self.due.entry(first.clone()).or_insert_with(|| {
            let count = statuses_in_tree(first, engine, cache).count().try_into().unwrap_or(i32::MAX);
            self.booked_until = after(self.booked_until.max(now), PAUSE_FOR_EACH.saturating_mul(count));
            self.booked_until.max(after(now, SHORTEST_PAUSE))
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
    engine.neighbours(queue).iter().flat_map(|queue| {
        let local = cache.local_queues_of(queue).map(|key| key.of(Kind::LOCAL_QUEUE));
        local.chain([Key(queue.clone()).of(Kind::CLUSTER_QUEUE)])
    })
}
