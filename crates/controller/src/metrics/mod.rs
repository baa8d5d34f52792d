//! Counters and histograms of what happens to Workloads, under Kueue's names and Roadstead's. Most are derived from two
//! stored versions of a Workload. Gauges are computed at each scrape, in `views`.

mod lifecycle;
mod series;

use std::collections::HashSet;

use jiff::Timestamp;
use prometheus::{DEFAULT_BUCKETS, HistogramVec, IntCounterVec, Registry, exponential_buckets};
use roadstead_api::config::{Configuration, CustomLabel, LocalQueueMetrics, SourceKind};
use roadstead_api::kueue::condition::ADMITTED;
use roadstead_engine::Engine;
use roadstead_model::cluster::Key;
use roadstead_model::queues::{custom_value, has_metrics};

use self::lifecycle::{Dispatch, Evictions, Lifecycle, Update};
use self::series::Families;
pub use self::series::metric_options;
use crate::config_cache::ConfigCache;
use crate::jobs::Job;
use crate::workloads::stored::local_queue_key;
use crate::workloads::{Decision, Scheduler, Workload, is_for_pod_group};

const QUEUE: &str = "cluster_queue";
const CLASS: &str = "priority_class";
const PREEMPTING_QUEUE: &str = "preempting_cluster_queue";
const CLUSTER: &str = "cluster";
const COHORT: &str = "cohort";
const NAME: &str = "name";
const NAMESPACE: &str = "namespace";
const REASON: &str = "reason";
const CAUSE: &str = "underlying_cause";

pub struct Metrics {
    families: Families,
    local_queues: LocalQueueMetrics,
    /// The custom labels whose values are read from Workloads.
    custom_labels: Vec<CustomLabel>,
    by_cluster_queue: Lifecycle,
    by_local_queue: Lifecycle,
    evictions: Evictions,
    dispatch: Dispatch,
    pub latencies: Latencies,
    admitted_in_cohort: IntCounterVec,
    admission_attempts: IntCounterVec,
    attempt_duration: HistogramVec,
}

impl Metrics {
    pub fn register(registry: &Registry, config: &Configuration) -> prometheus::Result<Self> {
        let mut families = Families::new(registry);
        let custom_labels = Vec::from_iter(config.metrics.custom_labels.of(SourceKind::Workload).cloned());
        let custom_names = Vec::from_iter(custom_labels.iter().map(CustomLabel::metric_label));
        Ok(Self {
            custom_labels,
            local_queues: config.metrics.local_queue_metrics.clone(),
            by_cluster_queue: Lifecycle::register(&mut families, "kueue_", &[QUEUE, CLASS], &[])?,
            by_local_queue: Lifecycle::register(
                &mut families,
                "kueue_local_queue_",
                &[NAME, NAMESPACE, CLASS],
                &Vec::from_iter(custom_names.iter().map(String::as_str)),
            )?,
            evictions: Evictions::register(&mut families)?,
            dispatch: Dispatch::register(&mut families)?,
            latencies: Latencies::register(&mut families)?,
            admitted_in_cohort: families.counter(
                "kueue_cohort_subtree_admitted_workloads_total",
                "Admissions in the queues under a cohort.",
                &[COHORT, CLASS],
            )?,
            admission_attempts: families.counter(
                "kueue_admission_attempts_total",
                "Runs of the engine.",
                &["result"],
            )?,
            attempt_duration: families.histogram(
                "kueue_admission_attempt_duration_seconds",
                "How long a run of the engine took.",
                &["result"],
                DEFAULT_BUCKETS,
            )?,
            families,
        })
    }

    /// Records a Workload's update, unless its ClusterQueue is missing. Nothing would ever prune such a series.
    pub fn record_update(&self, old: &Workload, new: &Workload, scheduler: &Scheduler, now: Timestamp) {
        let (cache, engine) = (scheduler.cache(), scheduler.engine());
        let queue = cache.cluster_queue_of(old).filter(|queue| cache.cluster_queues.contains_key(*queue));
        let Some(queue) = queue else { return };
        let update = Update { old, new, now };
        let class = new.spec.priority_class_ref.as_ref().map_or("", |class| &class.name);
        self.by_cluster_queue.record(&update, &[queue, class], &[]);
        self.evictions.record(&update, queue, class);
        self.dispatch.record(&update, queue, |name| engine.worker(name).is_some());
        let local_queue = local_queue_key(new);
        if cache.local_queues.get(&local_queue).is_some_and(|it| has_metrics(&it.meta, &self.local_queues)) {
            let labels = [local_queue.name(), local_queue.namespace().unwrap_or_default(), class];
            let custom =
                Vec::from_iter(self.custom_labels.iter().map(|label| custom_value(label, &new.meta)));
            self.by_local_queue.record(&update, &labels, &custom);
        }
        for cohort in update.became_true(ADMITTED).into_iter().flat_map(|_| cache.cohort_ancestors(queue)) {
            self.admitted_in_cohort.with_label_values(&[cohort, class]).inc();
        }
    }

    /// Counts a decision's preemptions. The decision is an admission attempt if the engine had any queue to schedule.
    pub fn record_decision(&self, decision: &Decision) {
        if !decision.outcome.queues.is_empty() {
            let result = [if decision.has_reserved { "success" } else { "inadmissible" }];
            self.admission_attempts.with_label_values(&result).inc();
            self.attempt_duration.with_label_values(&result).observe(decision.took.as_secs_f64());
        }
        for (queue, reason) in &decision.evictions {
            self.evictions.preempted.with_label_values(&[&**queue, reason]).inc();
        }
    }

    /// Deletes the series of deleted queues, cohorts and workers. This scans every series, so call it once for a batch.
    pub fn prune(&self, cache: &ConfigCache, engine: &Engine) {
        let of_queues = cache.cluster_queues.values().map(|queue| &queue.spec.cohort_name);
        let parents = cache.cohorts.values().map(|cohort| &cohort.spec.parent_name);
        let referenced_cohorts: HashSet<_> = of_queues.chain(parents).filter_map(Option::as_deref).collect();
        self.families.retain(|labels| {
            labels.iter().all(|(label, value)| match *label {
                QUEUE | PREEMPTING_QUEUE => cache.cluster_queues.contains_key(*value),
                CLUSTER => engine.worker(value).is_some(),
                COHORT => referenced_cohorts.contains(value) || cache.cohorts.contains_key(*value),
                NAME if let Some(namespace) = labels.get(NAMESPACE) => {
                    cache.local_queues.contains_key(&Key::new(namespace, value))
                }
                _ => true,
            })
        });
    }
}

/// Describes every counter and histogram, for the manual's reference.
pub fn metric_descriptions() -> prometheus::Result<Vec<prometheus::core::Desc>> {
    Ok(Metrics::register(&Registry::new(), &Configuration::default())?.families.descriptions)
}

/// How long it takes to create a Workload, and to remove a pod's scheduling gate.
pub struct Latencies {
    creation: HistogramVec,
    gate_removal: HistogramVec,
}

impl Latencies {
    pub fn register(families: &mut Families) -> prometheus::Result<Self> {
        Ok(Self {
            creation: families.histogram(
                "kueue_workload_creation_latency_seconds",
                "From the creation of a job to that of its Workload.",
                &["job_kind"],
                &exponential_buckets(0.01, 2.0, 11)?,
            )?,
            gate_removal: families.histogram(
                "kueue_pod_scheduling_gate_removal_seconds",
                "From admission until a pod's scheduling gate of this name is removed.",
                &["name", QUEUE, "is_group"],
                DEFAULT_BUCKETS,
            )?,
        })
    }

    pub fn record_creation(&self, workload: &Workload, job: &Job) {
        let histogram = self.creation.with_label_values(&[job.kind.kind().name]);
        histogram.observe(seconds(job.meta.created, workload.meta.created));
    }

    pub fn record_gate_removal(&self, workload: &Workload, gate: &str, cache: &ConfigCache, now: Timestamp) {
        let queue =
            cache.cluster_queue_of(workload).filter(|queue| cache.cluster_queues.contains_key(*queue));
        if let Some((queue, admitted)) = queue.zip(workload.status.conditions.get_if_true(ADMITTED)) {
            let labels = [gate, queue, &is_for_pod_group(&workload.meta).to_string()];
            self.gate_removal.with_label_values(&labels).observe(seconds(admitted.last_transition_time, now));
        }
    }
}

fn seconds(from: impl Into<Timestamp>, to: impl Into<Timestamp>) -> f64 {
    to.into().duration_since(from.into()).as_secs_f64().max(0.0)
}
