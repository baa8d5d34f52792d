//! The metrics of a Workload's way through a queue. Kueue has each of them for ClusterQueues and for LocalQueues.

use prometheus::{HistogramVec, IntCounterVec, Result};
use roadstead_api::kueue::condition::{ADMITTED, FINISHED, PODS_READY, QUOTA_RESERVED};

use super::series::{Families, wait_buckets};
use super::update::Update;
use super::{CAUSE, QUEUE, REASON};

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
