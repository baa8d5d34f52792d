//! The metrics of a Workload's way through a queue: its reservation, dispatch, admission, eviction and end.

use jiff::Timestamp;
use prometheus::{HistogramVec, IntCounterVec, Result};
use roadstead_api::kueue::condition::{ADMITTED, EVICTED, FINISHED, PODS_READY, QUOTA_RESERVED, REQUEUED};
use roadstead_api::meta::Condition;

use super::series::{Families, wait_buckets};
use super::{CAUSE, CLASS, CLUSTER, PREEMPTING_QUEUE, QUEUE, REASON};
use crate::workloads::Workload;
use crate::workloads::deadlines::{PODS_READY_TIMEOUT, WAIT_FOR_START};
use crate::workloads::slices::SLICE_REPLACED;

/// The metrics that Kueue has both for ClusterQueues and for LocalQueues.
pub struct Lifecycle {
    reserved: IntCounterVec,
    admitted: IntCounterVec,
    finished: IntCounterVec,
    evicted: IntCounterVec,
    until_reserved: HistogramVec,
    until_admitted: HistogramVec,
    until_ready: HistogramVec,
    checks_wait: HistogramVec,
    pods_wait: HistogramVec,
    execution: HistogramVec,
}

impl Lifecycle {
    /// Registers the metrics for one kind of queue. As in Kueue, only those of admission have the `custom` labels.
    pub fn register(families: &mut Families, prefix: &str, labels: &[&str], custom: &[&str]) -> Result<Self> {
        let mut counter = |name, help, extra: &[&str]| {
            families.counter(&format!("{prefix}{name}_workloads_total"), help, &[labels, extra].concat())
        };
        let reserved = counter("quota_reserved", "Reservations of quota.", &[])?;
        let admitted = counter("admitted", "Admissions.", custom)?;
        let finished = counter("finished", "Workloads that finished.", &[])?;
        let evicted = counter("evicted", "Evictions.", &[REASON, CAUSE])?;
        let until_admitted = families.histogram(
            &format!("{prefix}admission_wait_time_seconds"),
            "From entering the queue to admission.",
            &[labels, custom].concat(),
            &wait_buckets(if labels.contains(&QUEUE) { 16 } else { 14 }),
        )?;
        let mut time = |name, help, buckets| {
            families.histogram(&format!("{prefix}{name}_time_seconds"), help, labels, &wait_buckets(buckets))
        };
        Ok(Self {
            reserved,
            admitted,
            finished,
            evicted,
            until_reserved: time("quota_reserved_wait", "From entering the queue to having quota.", 14)?,
            until_admitted,
            until_ready: time("ready_wait", "From entering the queue until all pods are ready.", 14)?,
            checks_wait: time("admission_checks_wait", "From having quota to admission.", 14)?,
            pods_wait: time("admitted_until_ready_wait", "From admission until all pods are ready.", 14)?,
            execution: time("execution", "How long a Workload that finished was admitted, in all.", 16)?,
        })
    }

    pub fn record(&self, update @ Update { new, .. }: &Update, labels: &[&str], custom: &[&str]) {
        let observe = |histogram: &HistogramVec, seconds: Option<f64>| {
            seconds.inspect(|seconds| histogram.with_label_values(labels).observe(*seconds));
        };
        if update.became_true(QUOTA_RESERVED).is_some() {
            self.reserved.with_label_values(labels).inc();
            observe(&self.until_reserved, Some(update.seconds_queued()));
        }
        if update.became_true(ADMITTED).is_some() {
            let labels = [labels, custom].concat();
            self.admitted.with_label_values(&labels).inc();
            self.until_admitted.with_label_values(&labels).observe(update.seconds_queued());
            let had_checks = !new.status.admission_checks.is_empty();
            observe(&self.checks_wait, update.true_for(new, QUOTA_RESERVED).filter(|_| had_checks));
        }
        if update.became_true(PODS_READY).is_some_and(|ready| ready.reason != "Recovered") {
            observe(&self.until_ready, Some(update.seconds_queued()));
            observe(&self.pods_wait, update.true_for(new, ADMITTED));
        }
        if update.became_true(FINISHED).is_some() {
            self.finished.with_label_values(labels).inc();
            let earlier = f64::from(new.status.accumulated_past_execution_time_seconds.unwrap_or(0));
            observe(&self.execution, update.true_for(new, ADMITTED).map(|latest| earlier + latest));
        }
        if let Some(cause) = update.eviction() {
            self.evicted.with_label_values(&[labels, &cause].concat()).inc();
        }
    }
}

/// What has happened to a Workload between two stored versions.
pub struct Update<'a> {
    pub old: &'a Workload,
    pub new: &'a Workload,
    pub now: Timestamp,
}

impl Update<'_> {
    pub fn became_true(&self, type_: &str) -> Option<&Condition> {
        self.new.status.conditions.get_if_true(type_).filter(|_| !self.old.status.conditions.is_true(type_))
    }

    /// Returns for how many seconds a condition has been true, if it is true in this version.
    fn true_for(&self, version: &Workload, type_: &str) -> Option<f64> {
        Some(self.seconds_since(version.status.conditions.get_if_true(type_)?.last_transition_time))
    }

    /// Returns whole seconds, since stored times have no fractions.
    fn seconds_since(&self, start: impl Into<Timestamp>) -> f64 {
        (self.now.as_second() - start.into().as_second()).max(0) as f64
    }

    fn seconds_queued(&self) -> f64 {
        self.true_for(self.new, REQUEUED).unwrap_or_else(|| self.seconds_since(self.new.meta.created))
    }

    /// Returns the reason and the underlying cause of a new eviction.
    pub fn eviction(&self) -> Option<[&str; 2]> {
        let reason = self.became_true(EVICTED)?.reason.as_str();
        if reason == PODS_READY_TIMEOUT {
            let pods_ready = self.new.status.conditions.get(PODS_READY);
            return Some([reason, pods_ready.map_or(WAIT_FOR_START, |pods_ready| &pods_ready.reason)]);
        }
        Some(reason.split_once("DueTo").unwrap_or((reason, "")).into())
    }
}

/// The metrics of evictions, preemptions and replaced slices that Kueue has only for ClusterQueues.
pub struct Evictions {
    first: IntCounterVec,
    pub preempted: IntCounterVec,
    replaced: IntCounterVec,
    after_ready: HistogramVec,
    until_released: HistogramVec,
}

impl Evictions {
    pub fn register(families: &mut Families) -> Result<Self> {
        Ok(Self {
            first: families.counter(
                "kueue_evicted_workloads_once_total",
                "Evictions, but only a Workload's first for each cause.",
                &[QUEUE, CLASS, REASON, CAUSE],
            )?,
            preempted: families.counter(
                "kueue_preempted_workloads_total",
                "Preemptions.",
                &[PREEMPTING_QUEUE, REASON],
            )?,
            replaced: families.counter(
                "kueue_replaced_workload_slices_total",
                "Times that an elastic job has grown.",
                &[QUEUE],
            )?,
            after_ready: families.histogram(
                "kueue_pods_ready_to_evicted_time_seconds",
                "From all pods being ready to an eviction.",
                &[QUEUE, REASON, CAUSE],
                &wait_buckets(14),
            )?,
            until_released: families.histogram(
                "kueue_workload_eviction_latency_seconds",
                "From an eviction until its quota is free.",
                &[QUEUE, REASON],
                &wait_buckets(14),
            )?,
        })
    }

    pub fn record(&self, update @ Update { old, new, .. }: &Update, queue: &str, class: &str) {
        if let Some([reason, cause]) = update.eviction() {
            let earlier = old.status.scheduling_stats.iter().flat_map(|stats| &stats.evictions);
            let mut for_same_reason = earlier.filter(|past| past.reason == reason);
            if !for_same_reason.any(|past| cause.is_empty() || past.underlying_cause == cause) {
                self.first.with_label_values(&[queue, class, reason, cause]).inc();
            }
            if let Some(seconds) = update.true_for(old, PODS_READY) {
                self.after_ready.with_label_values(&[queue, reason, cause]).observe(seconds);
            }
        }
        if update.became_true(FINISHED).is_some_and(|end| end.reason == SLICE_REPLACED) {
            self.replaced.with_label_values(&[queue]).inc();
        }
        let is_released =
            old.status.reservation().is_some() && !new.status.conditions.is_true(QUOTA_RESERVED);
        if let Some(evicted) = old.status.conditions.get_if_true(EVICTED).filter(|_| is_released) {
            let reason = evicted.reason.split("DueTo").next().unwrap_or_default();
            let seconds = update.seconds_since(evicted.last_transition_time);
            self.until_released.with_label_values(&[queue, reason]).observe(seconds);
        }
    }
}

/// The counters of offers to worker clusters, and of their outcomes.
pub struct Dispatch {
    offered: IntCounterVec,
    placed: IntCounterVec,
    withdrawn: IntCounterVec,
    setbacks: IntCounterVec,
}

impl Dispatch {
    pub fn register(families: &mut Families) -> Result<Self> {
        let mut counter =
            |name, help, extra: &[&str]| families.counter(name, help, &[&[QUEUE, CLUSTER], extra].concat());
        Ok(Self {
            offered: counter("multikueue_workloads_dispatched_total", "Offers to a worker.", &[])?,
            placed: counter("multikueue_workloads_admitted_total", "Jobs placed on a worker.", &[])?,
            withdrawn: counter("roadstead_offers_withdrawn_total", "Offers that were withdrawn.", &[])?,
            setbacks: counter("roadstead_setbacks_total", "Jobs that had to leave their worker.", &[REASON])?,
        })
    }

    /// Counts an update. Only known workers get series, since an external dispatcher may nominate any name at all.
    pub fn record(&self, update: &Update, queue: &str, is_worker: impl Fn(&str) -> bool) {
        let (old, new) = (&update.old.status, &update.new.status);
        let count = |counter: &IntCounterVec, cluster: &str, extra: &[&str]| {
            if is_worker(cluster) {
                counter.with_label_values(&[&[queue, cluster], extra].concat()).inc();
            }
        };
        let is_new_attempt = old.attempt() != new.attempt();
        for cluster in &new.nominated_cluster_names {
            if is_new_attempt || !old.nominated_cluster_names.contains(cluster) {
                count(&self.offered, cluster, &[]);
            }
        }
        for cluster in &old.nominated_cluster_names {
            if is_new_attempt || new.destinations().all(|destination| destination != cluster) {
                count(&self.withdrawn, cluster, &[]);
            }
        }
        let [old_setback, setback] = [old, new].map(|status| status.placement.as_ref()?.setback);
        match (old.placed_on(), new.placed_on(), setback.filter(|_| old_setback.is_none())) {
            (None, Some(cluster), _) => count(&self.placed, cluster, &[]),
            (Some(cluster), _, Some(setback)) => count(&self.setbacks, cluster, &[&format!("{setback:?}")]),
            _ => {}
        }
    }
}
