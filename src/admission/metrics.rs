//! Metrics of queues and workloads, under Kueue's names.

use std::collections::HashMap;

use jiff::Timestamp;
use prometheus::core::{Collector, MetricVec, MetricVecBuilder};
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, Registry};
use roadstead_api::kueue::condition::{ADMITTED, EVICTED, FINISHED, PODS_READY, QUOTA_RESERVED};
use roadstead_engine::{Engine, Halt, Inactive};

use super::deadlines::PODS_READY_TIMEOUT;
use super::{Declared, Workload};

const QUEUE: &str = "cluster_queue";
const PREEMPTING_QUEUE: &str = "preempting_cluster_queue";

pub struct Metrics {
    pending: IntGaugeVec,
    reserving: IntGaugeVec,
    admitted: IntGaugeVec,
    status: IntGaugeVec,
    reserved_total: IntCounterVec,
    admitted_total: IntCounterVec,
    finished_total: IntCounterVec,
    evicted_total: IntCounterVec,
    preempted_total: IntCounterVec,
    admission_wait: HistogramVec,
    share: IntGaugeVec,
    /// The cohort under which each queue's share is listed.
    listed_under: HashMap<String, String>,
}

fn registered<C: Collector + Clone + 'static>(registry: &Registry, collector: C) -> prometheus::Result<C> {
    registry.register(Box::new(collector.clone())).map(|()| collector)
}

impl Metrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let options = |name: &str, help: &str| {
            Opts::new(name, help).namespace("kueue").const_label("replica_role", "standalone")
        };
        let gauge = |name, help, labels| registered(registry, IntGaugeVec::new(options(name, help), labels)?);
        let counter =
            |name, help, labels| registered(registry, IntCounterVec::new(options(name, help), labels)?);
        let by_class: &[&str] = &[QUEUE, "priority_class"];
        let wait =
            HistogramOpts::from(options("admission_wait_time_seconds", "Time from creation to admission."))
                .buckets([vec![1.0], prometheus::exponential_buckets(2.5, 2.0, 13)?].concat());
        Ok(Self {
            pending: gauge("pending_workloads", "Workloads that wait for quota.", &[QUEUE, "status"])?,
            reserving: gauge("reserving_active_workloads", "Workloads that hold quota.", &[QUEUE])?,
            admitted: gauge(
                "admitted_active_workloads",
                "Workloads that are admitted and not finished.",
                &[QUEUE],
            )?,
            status: gauge(
                "cluster_queue_status",
                "1 for the state that the queue is in.",
                &[QUEUE, "status"],
            )?,
            reserved_total: counter("quota_reserved_workloads_total", "Reservations of quota.", by_class)?,
            admitted_total: counter("admitted_workloads_total", "Admissions.", by_class)?,
            finished_total: counter(
                "finished_workloads_total",
                "Workloads that finished with quota.",
                by_class,
            )?,
            evicted_total: counter(
                "evicted_workloads_total",
                "Evictions.",
                &[QUEUE, "priority_class", "reason", "underlying_cause"],
            )?,
            preempted_total: counter(
                "preempted_workloads_total",
                "Preemptions.",
                &[PREEMPTING_QUEUE, "reason"],
            )?,
            admission_wait: registered(registry, HistogramVec::new(wait, by_class)?)?,
            share: gauge(
                "cluster_queue_weighted_share",
                "The queue's fair share, in thousandths.",
                &[QUEUE, "cohort"],
            )?,
            listed_under: HashMap::new(),
        })
    }

    /// Counts what happened between two stored versions of a Workload.
    pub fn count(&self, old: &Workload, new: &Workload) {
        let Some(admission) = &new.status.admission else { return };
        let class = new.spec.priority_class_ref.as_ref().map_or("", |class| &class.name);
        let labels = [admission.cluster_queue.as_str(), class];
        let became =
            |type_| new.status.conditions.holding(type_).filter(|_| !old.status.conditions.holds(type_));
        for (type_, counter) in [
            (QUOTA_RESERVED, &self.reserved_total),
            (ADMITTED, &self.admitted_total),
            (FINISHED, &self.finished_total),
        ] {
            if became(type_).is_some() {
                counter.with_label_values(&labels).inc();
            }
        }
        if let Some(admitted) = became(ADMITTED) {
            let waited =
                Timestamp::from(admitted.last_transition_time).duration_since(new.meta.created.into());
            self.admission_wait.with_label_values(&labels).observe(waited.as_secs_f64().max(0.0));
        }
        if let Some(evicted) = became(EVICTED) {
            let waited_for =
                new.status.conditions.get(PODS_READY).filter(|_| evicted.reason == PODS_READY_TIMEOUT);
            let plain = (evicted.reason.as_str(), waited_for.map_or("", |pods| &pods.reason));
            let (reason, cause) = evicted.reason.split_once("DueTo").unwrap_or(plain);
            self.evicted_total.with_label_values(&[labels[0], class, reason, cause]).inc();
        }
    }

    pub fn count_preemption(&self, preempting_queue: &str, reason: &str) {
        self.preempted_total.with_label_values(&[preempting_queue, reason]).inc();
    }

    /// Brings a ClusterQueue's gauges up to date, or drops its series if it is gone.
    pub fn report(&mut self, queue: &str, declared: &Declared, engine: &Engine) {
        let Some(stored) = declared.queues.get(queue) else { return self.forget(queue) };
        if let Some(share) = engine.queue_share(queue) {
            self.report_share(queue, stored.spec.cohort_name.as_deref().unwrap_or_default(), share);
        }
        let report = engine.queue_report(queue);
        let set = |gauge: &IntGaugeVec, labels: &[&str], count: usize| {
            gauge.with_label_values(labels).set(count.try_into().unwrap_or(i64::MAX));
        };
        // Whatever fits is admitted at once, so all that waits has been tried.
        set(&self.pending, &[queue, "inadmissible"], report.pending);
        set(&self.pending, &[queue, "active"], 0);
        set(&self.reserving, &[queue], report.reserving);
        set(&self.admitted, &[queue], report.admitted);
        let state = match engine.inactive(queue) {
            None => "active",
            Some(Inactive::Halted(Halt::Terminating)) => "terminating",
            Some(_) => "pending",
        };
        for each in ["active", "terminating", "pending"] {
            set(&self.status, &[queue, each], (each == state).into());
        }
    }

    fn report_share(&mut self, queue: &str, cohort: &str, share: i64) {
        if self.listed_under.insert(queue.into(), cohort.into()).is_some_and(|former| former != cohort) {
            drop_series(&self.share, queue);
        }
        self.share.with_label_values(&[queue, cohort]).set(share);
    }

    fn forget(&mut self, queue: &str) {
        self.listed_under.remove(queue);
        drop_series(&self.preempted_total, queue);
        for gauge in [&self.pending, &self.reserving, &self.admitted, &self.status, &self.share] {
            drop_series(gauge, queue);
        }
        for counter in [&self.reserved_total, &self.admitted_total, &self.finished_total, &self.evicted_total]
        {
            drop_series(counter, queue);
        }
        drop_series(&self.admission_wait, queue);
    }
}

fn drop_series<T: MetricVecBuilder>(metric: &MetricVec<T>, queue: &str) {
    for family in metric.collect() {
        for series in family.get_metric() {
            let labels = series.get_label().iter().filter(|label| label.name() != "replica_role");
            let labels: HashMap<_, _> = labels.map(|label| (label.name(), label.value())).collect();
            if labels.get(QUEUE).or(labels.get(PREEMPTING_QUEUE)) == Some(&queue) {
                // It was there a moment ago, and nothing else removes series.
                let _ = metric.remove(&labels);
            }
        }
    }
}
