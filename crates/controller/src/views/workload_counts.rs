//! The figures of each queue that only a look at all its Workloads can give.

use std::collections::BTreeMap;

use jiff::Timestamp;
use roadstead_api::config::SourceKind;
use roadstead_api::kueue::QueueingStrategy;
use roadstead_api::kueue::condition::{ADMITTED, QUOTA_RESERVED};
use roadstead_engine::Why;
use roadstead_model::queues::custom_value;

use super::StateView;
use crate::workloads::Workload;

#[derive(Default)]
pub struct Counts<'a> {
    pub finished: usize,
    /// By reason and cause.
    pub unadmitted: BTreeMap<[&'a str; 2], usize>,
    pub oldest: Option<Timestamp>,
    /// By the values of the Workloads' custom labels.
    pub by_labels: BTreeMap<Vec<&'a str>, ByState>,
}

#[derive(Clone, Copy, Default)]
pub struct ByState {
    /// Those that wait for their turn, or for their victims.
    pub active: usize,
    /// Those that have been tried, and are passed over until something changes.
    pub inadmissible: usize,
    pub admitted: usize,
}

pub type CountsBy<'a, K> = BTreeMap<K, Counts<'a>>;

impl<'a> Counts<'a> {
    /// `is_active` has a value for a Workload that waits in the queue.
    fn count(
        &mut self,
        Workload { status, .. }: &'a Workload,
        labels: Vec<&'a str>,
        is_active: Option<bool>,
    ) {
        let reason =
            |type_| status.conditions.get(type_).map_or("PendingEvaluation", |it| it.reason.as_str());
        match status.reservation() {
            _ if status.is_finished() => self.finished += 1,
            Some(_) if status.is_admitted() => {
                self.by_labels.entry(labels.clone()).or_default().admitted += 1
            }
            Some(_) => *self.unadmitted.entry([reason(ADMITTED), ""]).or_default() += 1,
            None => *self.unadmitted.entry(["NoReservation", reason(QUOTA_RESERVED)]).or_default() += 1,
        }
        match is_active {
            Some(true) => self.by_labels.entry(labels).or_default().active += 1,
            Some(false) => self.by_labels.entry(labels).or_default().inadmissible += 1,
            None => {}
        }
    }
}

impl<'a> StateView<'a> {
    /// By ClusterQueue, and by the namespace and name of each LocalQueue.
    pub(super) fn workload_counts(
        &self,
    ) -> (CountsBy<'a, &'a str>, CountsBy<'a, (Option<&'a str>, &'a str)>) {
        let (cache, engine) = (self.scheduler.cache(), self.scheduler.engine());
        let (mut by_queue, mut by_local_queue) = (CountsBy::new(), CountsBy::new());
        for workload @ Workload { meta, spec, .. } in self.scheduler.workloads() {
            let custom = self.state.config.metrics.custom_labels.of(SourceKind::Workload);
            let labels = Vec::from_iter(custom.map(|label| custom_value(label, meta)));
            let waits_in = engine.waits_in(&meta.key.0);
            let is_active =
                engine.why(&meta.key.0).map(|why| self.is_active(why, waits_in.map_or("", |it| it)));
            let local_queue = by_local_queue.entry((meta.key.namespace(), spec.queue_name.as_str()));
            local_queue.or_default().count(workload, labels.clone(), is_active);
            let Some(queue) = waits_in.map(|it| &**it).or_else(|| cache.queue_of(workload)) else {
                continue;
            };
            let counts = by_queue.entry(queue).or_default();
            counts.count(workload, labels, waits_in.and(is_active));
            let since = waits_in.map(|_| cache.deadlines.queued_since(workload).into());
            counts.oldest = counts.oldest.into_iter().chain(since).min();
        }
        (by_queue, by_local_queue)
    }

    fn is_active(&self, why: &Why, queue: &str) -> bool {
        match why {
            Why::Held | Why::Behind | Why::Outranked | Why::OthersStarting => true,
            Why::NamespaceNotSelected | Why::LocalQueueStopped => false,
            _ => self.passes_over_none(queue),
        }
    }

    /// Whether a ClusterQueue keeps trying its first Workload, whether or not that fits.
    pub(super) fn passes_over_none(&self, queue: &str) -> bool {
        let spec = self.scheduler.cache().cluster_queues.get(queue).map(|it| &it.spec);
        spec.is_some_and(|it| it.queueing_strategy == QueueingStrategy::StrictFIFO)
            && self.scheduler.engine().inactive(queue).is_none()
    }
}
