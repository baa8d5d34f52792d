//! The gauges of ClusterQueues, LocalQueues and cohorts. Workloads are counted by state in one scan of them all.

use std::collections::BTreeMap;

use jiff::Timestamp;
use roadstead_api::config::{CustomLabel, SourceKind};
use roadstead_api::kueue::QueueingStrategy;
use roadstead_api::kueue::condition::{ADMITTED, QUOTA_RESERVED};
use roadstead_engine::{Amount, DisabledReason, InactiveReason, PendingReason, ResourceReport};
use roadstead_model::cluster::Key;
use roadstead_model::queues::{custom_value, has_metrics, local_queue_id};
use roadstead_model::resources::units_per_whole;

use super::Samples;
use super::definitions::*;
use crate::queues::local_queue_state;
use crate::views::StateView;
use crate::workloads::Workload;

impl<'a> StateView<'a> {
    pub(super) fn queue_gauges(&self, samples: &mut Samples) {
        let (cache, counts, no_workloads) = (self.cache, self.workload_counts(), Counts::default());
        for key in cache.cluster_queues.keys() {
            let counts = counts.by_cluster_queue.get(key.name()).unwrap_or(&no_workloads);
            self.cluster_queue_gauges(key.name(), counts, samples);
        }
        let settings = &self.state.config.metrics.local_queue_metrics;
        for (key, _) in cache.local_queues.iter().filter(|(_, queue)| has_metrics(&queue.meta, settings)) {
            let counts = counts.by_local_queue.get(&(key.namespace(), key.name())).unwrap_or(&no_workloads);
            self.local_queue_gauges(key, counts, samples);
        }
        self.cohort_gauges(samples);
    }

    /// Adds the gauges that have Workloads' custom labels. An empty queue gets one series of each, with empty values.
    fn gauges_by_state(
        &self,
        counts: &Counts,
        labels: &[&str],
        [pending, admitted]: [&'static Gauge; 2],
        samples: &mut Samples,
    ) {
        let custom = self.state.config.metrics.custom_labels.of(SourceKind::Workload);
        let names = Vec::from_iter(custom.map(CustomLabel::metric_label));
        let empty = BTreeMap::from([(vec![""; names.len()], ByState::default())]);
        for (values, counted) in if counts.by_labels.is_empty() { &empty } else { &counts.by_labels } {
            let first = samples.0.len();
            samples.count(pending, &[labels, &["active"]], counted.active);
            samples.count(pending, &[labels, &["inadmissible"]], counted.inadmissible);
            samples.count(admitted, &[labels], counted.admitted);
            let custom = || names.iter().cloned().zip(values.iter().map(|value| (*value).into())).collect();
            samples.0[first..].iter_mut().for_each(|sample| sample.custom = custom());
        }
    }

    fn cluster_queue_gauges(&self, name: &str, counts: &Counts, samples: &mut Samples) {
        let (engine, queue) = (self.engine, &[name]);
        let (report, ancestors) = (engine.queue_report(name), self.cache.cohort_ancestors(name));
        let [cohort, root] =
            [ancestors.first(), ancestors.last()].map(|name| name.copied().unwrap_or_default());
        self.gauges_by_state(counts, queue, [PENDING, RUNNING], samples);
        let (shapes, are_active) = (engine.shapes(name).count(), self.is_active_strict_fifo(name));
        samples.count(SHAPES, &[queue, &["active"]], if are_active { shapes } else { 0 });
        samples.count(SHAPES, &[queue, &["inadmissible"]], if are_active { 0 } else { shapes });
        samples.count(RESERVING, &[queue], report.reserving);
        samples.count(FINISHED, &[queue], counts.finished);
        for (cause, count) in &counts.unadmitted {
            samples.count(UNADMITTED, &[queue, cause], *count);
        }
        let state = match engine.inactive_reason(name) {
            None => "active",
            Some(InactiveReason::Disabled(DisabledReason::Terminating)) => "terminating",
            Some(_) => "pending",
        };
        samples.one_of(STATUS, queue, ["active", "terminating", "pending"], state);
        samples.count(INFO, &[queue, &[cohort, root]], 1);
        if let Some(share) = engine.queue_share(name) {
            samples.add(SHARE, &[queue, &[cohort]], share.exact().unwrap_or(f64::NAN));
        }
        let waited = counts.oldest.map_or(0, |since| self.now.time.duration_since(since).as_secs().max(0));
        samples.add(OLDEST, &[queue], waited as f64);
        if self.state.config.metrics.enable_cluster_queue_resources != Some(false) {
            self.resource_gauges(cohort, name, &report.resources, samples);
        }
    }

    fn resource_gauges(&self, cohort: &str, name: &str, resources: &[ResourceReport], samples: &mut Samples) {
        let mut requested: BTreeMap<_, Amount> = resources.iter().map(|entry| (&entry.resource, 0)).collect();
        for (shape, count) in self.engine.shapes(name) {
            for pod_set in &shape.pod_sets {
                for (resource, _) in &pod_set.request {
                    let total =
                        pod_set.total(resource, pod_set.count).unwrap_or(0).saturating_mul(count as Amount);
                    requested.entry(resource).and_modify(|sum| *sum = sum.saturating_add(total));
                }
            }
        }
        for (resource, sum) in requested {
            samples.add(REQUESTED, &[&[name, resource]], sum as f64 / units_per_whole(resource));
        }
        let labels = [cohort, name];
        for entry @ ResourceReport { quota, borrowed, lent, reserved, admitted, .. } in resources {
            samples.amount(NOMINAL, &labels, entry, Some(quota.nominal));
            samples.amount(RESERVED, &labels, entry, Some(*reserved));
            samples.amount(USED, &labels, entry, Some(*admitted));
            samples.amount(BORROWED, &labels, entry, Some(*borrowed));
            samples.amount(LENT, &labels, entry, Some(*lent));
            samples.amount(BORROWING_LIMIT, &labels, entry, quota.borrowing_limit);
            samples.amount(LENDING_LIMIT, &labels, entry, quota.lending_limit);
        }
    }

    fn local_queue_gauges(&self, key: &Key, counts: &Counts, samples: &mut Samples) {
        let (engine, cache, id) = (self.engine, self.cache, local_queue_id(key));
        let Some(spec) = cache.local_queues.get(key).map(|queue| &queue.spec) else { return };
        let (queue, cluster_queue) = (&[&*id.name, &*id.namespace], &[&*spec.cluster_queue]);
        let report = engine.local_queue_report(&id);
        self.gauges_by_state(counts, queue, [LOCAL_PENDING, LOCAL_RUNNING], samples);
        samples.count(LOCAL_RESERVING, &[queue], report.reserving);
        samples.count(LOCAL_FINISHED, &[queue], counts.finished);
        for (cause, count) in &counts.unadmitted {
            samples.count(LOCAL_UNADMITTED, &[queue, cluster_queue, cause], *count);
        }
        let active = if local_queue_state(spec, cache, engine).is_ok() { "True" } else { "False" };
        samples.one_of(LOCAL_STATUS, queue, ["True", "False", "Unknown"], active);
        if let Some(usage) = engine.afs_usage(&id) {
            samples.add(LOCAL_AFS_USAGE, &[queue, cluster_queue], usage);
        }
        for entry in &report.resources {
            samples.amount(LOCAL_RESERVED, queue, entry, Some(entry.reserved));
            samples.amount(LOCAL_USED, queue, entry, Some(entry.admitted));
        }
    }

    fn cohort_gauges(&self, samples: &mut Samples) {
        for (name, cohort) in &self.engine.cohort_reports() {
            let parent = cohort.ancestors.first().map_or("", |parent| parent);
            let root = cohort.ancestors.last().unwrap_or(name);
            samples.count(COHORT_INFO, &[&[name, parent, root]], 1);
            samples.count(COHORT_RUNNING, &[&[name]], cohort.totals.admitted);
            if let Some(share) = self.engine.cohort_share(name) {
                samples.add(COHORT_SHARE, &[&[name]], share.exact().unwrap_or(f64::NAN));
            }
            for entry in &cohort.totals.resources {
                samples.amount(COHORT_QUOTA, &[name], entry, Some(entry.subtree_quota));
                samples.amount(COHORT_RESERVED, &[name], entry, Some(entry.reserved));
            }
        }
    }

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
