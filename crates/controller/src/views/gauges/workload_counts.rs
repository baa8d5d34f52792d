//! Counts each queue's Workloads by state, in one scan of all Workloads.

use std::collections::BTreeMap;

use jiff::Timestamp;
use roadstead_api::config::SourceKind;
use roadstead_api::kueue::QueueingStrategy;
use roadstead_api::kueue::condition::{ADMITTED, QUOTA_RESERVED};
use roadstead_engine::PendingReason;
use roadstead_model::queues::custom_value;

use crate::views::StateView;
use crate::workloads::Workload;

#[derive(Default)]
pub struct Counts<'a> {
    pub finished: usize,
    /// The Workloads that are not admitted, by reason and underlying cause.
    pub unadmitted: BTreeMap<[&'a str; 2], usize>,
    /// When the Workload that has been pending longest was queued.
    pub oldest: Option<Timestamp>,
    /// By the values of the Workloads' custom labels.
    pub by_labels: BTreeMap<Vec<&'a str>, ByState>,
}

#[derive(Clone, Copy, Default)]
pub struct ByState {
    /// The pending Workloads that wait to be tried, or for their victims to exit.
    pub active: usize,
    /// The pending Workloads that have been tried, and are skipped until something changes.
    pub inadmissible: usize,
    pub admitted: usize,
}

#[derive(Default)]
pub struct QueueCounts<'a> {
    pub by_cluster_queue: BTreeMap<&'a str, Counts<'a>>,
    /// By namespace and name.
    pub by_local_queue: BTreeMap<(Option<&'a str>, &'a str), Counts<'a>>,
}

impl<'a> Counts<'a> {
    /// Counts a Workload. `is_active` is `None` unless the Workload is pending in this queue.
    fn count(&mut self, workload: &'a Workload, labels: Vec<&'a str>, is_active: Option<bool>) {
        let status = &workload.status;
        let reason =
            |type_| status.conditions.get(type_).map_or("PendingEvaluation", |stored| stored.reason.as_str());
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
    pub(super) fn workload_counts(&self) -> QueueCounts<'a> {
        let mut all = QueueCounts::default();
        for workload @ Workload { meta, spec, .. } in self.scheduler.workloads() {
            let custom = self.state.config.metrics.custom_labels.of(SourceKind::Workload);
            let labels = Vec::from_iter(custom.map(|label| custom_value(label, meta)));
            let pending_in = self.engine.queue_of(&meta.key.0).map(|queue| &**queue);
            let reason = self.engine.pending_reason(&meta.key.0);
            let is_active = reason.map(|reason| self.is_active(reason, pending_in.unwrap_or_default()));
            let local_queue = all.by_local_queue.entry((meta.key.namespace(), spec.queue_name.as_str()));
            local_queue.or_default().count(workload, labels.clone(), is_active);
            let Some(queue) = pending_in.or_else(|| self.cache.cluster_queue_of(workload)) else { continue };
            let counts = all.by_cluster_queue.entry(queue).or_default();
            counts.count(workload, labels, pending_in.and(is_active));
            let since = pending_in.map(|_| self.cache.deadlines.queued_since(workload).into());
            counts.oldest = counts.oldest.into_iter().chain(since).min();
        }
        all
    }

    fn is_active(&self, reason: &PendingReason, queue: &str) -> bool {
        match reason {
            PendingReason::Deferred
            | PendingReason::BehindHead
            | PendingReason::Outranked
            | PendingReason::AdmissionBlocked => true,
            PendingReason::NamespaceNotSelected | PendingReason::LocalQueueStopped => false,
            _ => self.is_active_strict_fifo(queue),
        }
    }

    /// True if a ClusterQueue keeps trying its first Workload whether or not that fits, so that none is inadmissible.
    pub(super) fn is_active_strict_fifo(&self, queue: &str) -> bool {
        let spec = self.cache.cluster_queues.get(queue).map(|queue| &queue.spec);
        spec.is_some_and(|spec| spec.queueing_strategy == QueueingStrategy::StrictFIFO)
            && self.engine.inactive_reason(queue).is_none()
    }
}
