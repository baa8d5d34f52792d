//! Counts of what happens to Workloads, under Kueue's names and ours. All of them follow from two stored
//! versions of a Workload. Gauges are not kept here: they are worked out as they are scraped.

mod latencies;
mod series;

use std::collections::HashSet;

use jiff::Timestamp;
use prometheus::{DEFAULT_BUCKETS, HistogramVec, IntCounterVec, Registry};
use roadstead_api::config::{Configuration, CustomLabel, LocalQueueMetrics, SourceKind};
use roadstead_api::kueue::condition::{ADMITTED, EVICTED, FINISHED, PODS_READY, QUOTA_RESERVED, REQUEUED};
use roadstead_api::meta::Condition;
use roadstead_engine::Engine;
use roadstead_model::cluster::Key;
use roadstead_model::queues::{custom_value, has_metrics};

use self::latencies::Latencies;
use self::series::Families;
pub use self::series::metric_options;
use crate::config_cache::ConfigCache;
use crate::workloads::deadlines::{PODS_READY_TIMEOUT, WAIT_FOR_START};
use crate::workloads::{Decision, Workload};

const QUEUE: &str = "cluster_queue";
const CLASS: &str = "priority_class";
const PREEMPTING_QUEUE: &str = "preempting_cluster_queue";
const CLUSTER: &str = "cluster";
const COHORT: &str = "cohort";
const NAME: &str = "name";
const NAMESPACE: &str = "namespace";
const CAUSE: [&str; 2] = ["reason", "underlying_cause"];

pub struct Metrics {
    families: Families,

    local_queues: LocalQueueMetrics,
    /// Those that are read from Workloads.
    custom_labels: Vec<CustomLabel>,
    by_queue: Progress,
    by_local_queue: Progress,
    evictions: Evictions,
    dispatch: Dispatch,
    pub latencies: Latencies,
    admitted_under: IntCounterVec,
    attempts: IntCounterVec,
    attempt_time: HistogramVec,
}

/// What Kueue counts for both kinds of queue.
struct Progress {
    reserved: IntCounterVec,
    admitted: IntCounterVec,
    finished: IntCounterVec,
    evicted: IntCounterVec,
    until_reserved: HistogramVec,
    until_admitted: HistogramVec,
    until_ready: HistogramVec,
    reserved_until_admitted: HistogramVec,
    admitted_until_ready: HistogramVec,
    execution: HistogramVec,
}

struct Evictions {
    first: IntCounterVec,
    preempted: IntCounterVec,
    after_ready: HistogramVec,
    until_stopped: HistogramVec,
}

struct Dispatch {
    offered: IntCounterVec,
    placed: IntCounterVec,
    withdrawn: IntCounterVec,
    setbacks: IntCounterVec,
}

/// One Workload, as it was and as it is.
struct Step<'a> {
    old: &'a Workload,
    new: &'a Workload,
    now: Timestamp,
}

/// Kueue's buckets: 1 s, and then from 2.5 s on by doubling.
fn seconds(buckets: i32) -> Vec<f64> {
    [1.0].into_iter().chain((0..buckets - 1).map(|doublings| 2.5 * 2_f64.powi(doublings))).collect()
}

impl Step<'_> {
    fn became(&self, type_: &str) -> Option<&Condition> {
        self.new.status.conditions.holding(type_).filter(|_| !self.old.status.conditions.holds(type_))
    }

    fn since(&self, workload: &Workload, type_: &str) -> Option<f64> {
        workload.status.conditions.holding(type_).map(|it| self.seconds_from(it.last_transition_time.into()))
    }

    /// Stored times have no fractions, so the present is taken without one too.
    fn seconds_from(&self, start: Timestamp) -> f64 {
        (self.now.as_second() - start.as_second()).max(0) as f64
    }

    fn since_queued(&self) -> f64 {
        self.since(self.new, REQUEUED).unwrap_or_else(|| self.seconds_from(self.new.meta.created.into()))
    }

    /// The reason and the cause of an eviction that is new.
    fn eviction(&self) -> Option<[&str; 2]> {
        let evicted = self.became(EVICTED)?;
        let waited_for =
            self.new.status.conditions.get(PODS_READY).map_or(WAIT_FOR_START, |pods| &pods.reason);
        let plain =
            (evicted.reason.as_str(), if evicted.reason == PODS_READY_TIMEOUT { waited_for } else { "" });
        Some(evicted.reason.split_once("DueTo").unwrap_or(plain).into())
    }
}

impl Progress {
    /// As in Kueue, only the two metrics of admission have the labels `of_workloads`.
    fn register(
        families: &mut Families,
        prefix: &str,
        labels: &[&str],
        of_workloads: &[&str],
    ) -> prometheus::Result<Self> {
        let mut counter = |name, help, more: &[&str]| {
            families.counter(&format!("{prefix}{name}_workloads_total"), help, &[labels, more].concat())
        };
        let reserved = counter("quota_reserved", "Reservations of quota.", &[])?;
        let admitted = counter("admitted", "Admissions.", of_workloads)?;
        let finished = counter("finished", "Workloads that finished.", &[])?;
        let evicted = counter("evicted", "Evictions.", &CAUSE)?;
        let until_admitted = families.histogram(
            &format!("{prefix}admission_wait_time_seconds"),
            "From entering the queue to admission.",
            &[labels, of_workloads].concat(),
            seconds(if labels.contains(&QUEUE) { 16 } else { 14 }),
        )?;
        let mut time = |name, help, buckets| {
            families.histogram(&format!("{prefix}{name}_time_seconds"), help, labels, seconds(buckets))
        };
        Ok(Self {
            reserved,
            admitted,
            finished,
            evicted,
            until_reserved: time("quota_reserved_wait", "From entering the queue to having quota.", 14)?,
            until_admitted,
            until_ready: time("ready_wait", "From entering the queue until all pods are ready.", 14)?,
            reserved_until_admitted: time("admission_checks_wait", "From having quota to admission.", 14)?,
            admitted_until_ready: time(
                "admitted_until_ready_wait",
                "From admission until all pods are ready.",
                14,
            )?,
            execution: time("execution", "How long a Workload that finished was admitted, in all.", 16)?,
        })
    }

    fn count(&self, step: &Step, labels: &[&str], of_workload: &[&str]) {
        let (new, count) = (step.new, |counter: &IntCounterVec| counter.with_label_values(labels).inc());
        let time = |histogram: &HistogramVec, seconds: Option<f64>| {
            seconds.inspect(|seconds| histogram.with_label_values(labels).observe(*seconds));
        };
        if step.became(QUOTA_RESERVED).is_some() {
            count(&self.reserved);
            time(&self.until_reserved, Some(step.since_queued()));
        }
        if step.became(ADMITTED).is_some() {
            let labels = [labels, of_workload].concat();
            self.admitted.with_label_values(&labels).inc();
            self.until_admitted.with_label_values(&labels).observe(step.since_queued());
            let had_checks = !new.status.admission_checks.is_empty();
            time(&self.reserved_until_admitted, step.since(new, QUOTA_RESERVED).filter(|_| had_checks));
        }
        if step.became(PODS_READY).is_some_and(|ready| ready.reason != "Recovered") {
            time(&self.until_ready, Some(step.since_queued()));
            time(&self.admitted_until_ready, step.since(new, ADMITTED));
        }
        if step.became(FINISHED).is_some() {
            count(&self.finished);
            let earlier = f64::from(new.status.accumulated_past_execution_time_seconds.unwrap_or(0));
            time(&self.execution, step.since(new, ADMITTED).map(|latest| earlier + latest));
        }
        if let Some(cause) = step.eviction() {
            self.evicted.with_label_values(&[labels, &cause].concat()).inc();
        }
    }
}

impl Evictions {
    fn register(families: &mut Families) -> prometheus::Result<Self> {
        let [reason, cause] = CAUSE;
        Ok(Self {
            first: families.counter(
                "kueue_evicted_workloads_once_total",
                "Evictions, but only a Workload's first for each cause.",
                &[QUEUE, CLASS, reason, cause],
            )?,
            preempted: families.counter(
                "kueue_preempted_workloads_total",
                "Preemptions.",
                &[PREEMPTING_QUEUE, reason],
            )?,
            after_ready: families.histogram(
                "kueue_pods_ready_to_evicted_time_seconds",
                "From all pods being ready to an eviction.",
                &[QUEUE, reason, cause],
                seconds(14),
            )?,
            until_stopped: families.histogram(
                "kueue_workload_eviction_latency_seconds",
                "From an eviction until its quota is free.",
                &[QUEUE, reason],
                seconds(14),
            )?,
        })
    }

    fn count(&self, step @ Step { old, new, .. }: &Step, queue: &str, class: &str) {
        if let Some([reason, cause]) = step.eviction() {
            let mut earlier = old.status.scheduling_stats.iter().flat_map(|stats| &stats.evictions);
            if !earlier.any(|it| it.reason == reason && (cause.is_empty() || it.underlying_cause == cause)) {
                self.first.with_label_values(&[queue, class, reason, cause]).inc();
            }
            if let Some(seconds) = step.since(old, PODS_READY) {
                self.after_ready.with_label_values(&[queue, reason, cause]).observe(seconds);
            }
        }
        let has_stopped = old.status.reservation().is_some() && !new.status.conditions.holds(QUOTA_RESERVED);
        if let Some(evicted) = old.status.conditions.holding(EVICTED).filter(|_| has_stopped) {
            let reason = evicted.reason.split("DueTo").next().unwrap_or_default();
            let seconds = step.seconds_from(evicted.last_transition_time.into());
            self.until_stopped.with_label_values(&[queue, reason]).observe(seconds);
        }
    }
}

impl Dispatch {
    fn register(families: &mut Families) -> prometheus::Result<Self> {
        let mut counter =
            |name, help, more: &[&str]| families.counter(name, help, &[&[QUEUE, CLUSTER], more].concat());
        Ok(Self {
            offered: counter("multikueue_workloads_dispatched_total", "Offers to a worker.", &[])?,
            placed: counter("multikueue_workloads_admitted_total", "Jobs placed on a worker.", &[])?,
            withdrawn: counter("roadstead_offers_withdrawn_total", "Offers that came to nothing.", &[])?,
            setbacks: counter(
                "roadstead_setbacks_total",
                "Jobs that had to leave their worker.",
                &["reason"],
            )?,
        })
    }

    /// An outside dispatcher may nominate any name at all.
    fn count(&self, Step { old, new, .. }: &Step, queue: &str, is_worker: impl Fn(&str) -> bool) {
        let (before, now) = (&old.status, &new.status);
        let count = |counter: &IntCounterVec, cluster: &str, more: &[&str]| {
            if is_worker(cluster) {
                counter.with_label_values(&[&[queue, cluster], more].concat()).inc();
            }
        };
        let [offered, on_offer] = [before, now].map(|status| &status.nominated_cluster_names);
        let is_same_attempt = before.attempt() == now.attempt();
        for cluster in on_offer.iter().filter(|it| !(is_same_attempt && offered.contains(it))) {
            count(&self.offered, cluster, &[]);
        }
        for cluster in
            offered.iter().filter(|it| !(is_same_attempt && now.destinations().any(|each| each == *it)))
        {
            count(&self.withdrawn, cluster, &[]);
        }
        let [had_setback, setback] = [before, now].map(|status| status.placement.as_ref()?.setback);
        match (before.placed_on(), now.placed_on(), setback.filter(|_| had_setback.is_none())) {
            (None, Some(cluster), _) => count(&self.placed, cluster, &[]),
            (Some(cluster), _, Some(setback)) => count(&self.setbacks, cluster, &[&format!("{setback:?}")]),
            _ => {}
        }
    }
}

impl Metrics {
    pub fn register(registry: &Registry, config: &Configuration) -> prometheus::Result<Self> {
        let mut families = Families::new(registry);
        let custom_labels = Vec::from_iter(config.metrics.custom_labels.of(SourceKind::Workload).cloned());
        let custom_names = Vec::from_iter(custom_labels.iter().map(CustomLabel::metric_label));
        Ok(Self {
            custom_labels,
            local_queues: config.metrics.local_queue_metrics.clone(),
            by_queue: Progress::register(&mut families, "kueue_", &[QUEUE, CLASS], &[])?,
            by_local_queue: Progress::register(
                &mut families,
                "kueue_local_queue_",
                &[NAME, NAMESPACE, CLASS],
                &Vec::from_iter(custom_names.iter().map(String::as_str)),
            )?,
            evictions: Evictions::register(&mut families)?,
            dispatch: Dispatch::register(&mut families)?,
            latencies: Latencies::register(&mut families)?,
            admitted_under: families.counter(
                "kueue_cohort_subtree_admitted_workloads_total",
                "Admissions in the queues under a cohort.",
                &[COHORT, CLASS],
            )?,
            attempts: families.counter(
                "kueue_admission_attempts_total",
                "Runs of the engine.",
                &["result"],
            )?,
            attempt_time: families.histogram(
                "kueue_admission_attempt_duration_seconds",
                "How long a run of the engine took.",
                &["result"],
                DEFAULT_BUCKETS.to_vec(),
            )?,
            families,
        })
    }

    /// Nothing is counted for a queue that does not exist, since nothing would ever drop its series.
    pub fn count(
        &self,
        old: &Workload,
        new: &Workload,
        cache: &ConfigCache,
        engine: &Engine,
        now: Timestamp,
    ) {
        let Some(queue) = cache.queue_of(old).filter(|queue| cache.cluster_queues.contains_key(*queue))
        else {
            return;
        };
        let (step, class) =
            (Step { old, new, now }, new.spec.priority_class_ref.as_ref().map_or("", |it| &it.name));
        self.by_queue.count(&step, &[queue, class], &[]);
        self.evictions.count(&step, queue, class);
        self.dispatch.count(&step, queue, |name| engine.worker(name).is_some());
        let local_queue = new.meta.key.sibling(&new.spec.queue_name);
        if cache.local_queues.get(&local_queue).is_some_and(|it| has_metrics(&it.meta, &self.local_queues)) {
            let labels = [local_queue.name(), local_queue.namespace().unwrap_or_default(), class];
            let custom = Vec::from_iter(self.custom_labels.iter().map(|it| custom_value(it, &new.meta)));
            self.by_local_queue.count(&step, &labels, &custom);
        }
        for cohort in step.became(ADMITTED).into_iter().flat_map(|_| cache.cohorts_above(queue)) {
            self.admitted_under.with_label_values(&[cohort, class]).inc();
        }
    }

    /// Counts the preemptions of a decision, and times the decision if the engine had anything to look at.
    pub fn record_decision(&self, decide: impl FnOnce() -> Decision) -> Decision {
        let started = std::time::Instant::now();
        let decision = decide();
        if !decision.outcome.queues.is_empty() {
            let result = [if decision.has_reserved { "success" } else { "inadmissible" }];
            self.attempts.with_label_values(&result).inc();
            self.attempt_time.with_label_values(&result).observe(started.elapsed().as_secs_f64());
        }
        for (queue, reason) in &decision.evictions {
            self.evictions.preempted.with_label_values(&[&**queue, reason]).inc();
        }
        decision
    }

    /// Drops the series of all that has gone. It looks at each, so one call serves a whole batch of changes.
    pub fn prune(&self, cache: &ConfigCache, engine: &Engine) {
        let of_queues = cache.cluster_queues.values().map(|it| &it.spec.cohort_name);
        let parents = cache.cohorts.values().map(|it| &it.spec.parent_name);
        let named: HashSet<_> = of_queues.chain(parents).filter_map(Option::as_deref).collect();
        self.families.retain(|labels| {
            labels.iter().all(|(label, value)| match *label {
                QUEUE | PREEMPTING_QUEUE => cache.cluster_queues.contains_key(*value),
                CLUSTER => engine.worker(value).is_some(),
                COHORT => named.contains(value) || cache.cohorts.contains_key(*value),
                NAME => labels
                    .get(NAMESPACE)
                    .is_none_or(|it| cache.local_queues.contains_key(&Key::new(it, value))),
                _ => true,
            })
        });
    }
}

/// Describes every counter and histogram, for the manual's reference.
pub fn described_metrics() -> prometheus::Result<Vec<prometheus::core::Desc>> {
    Ok(Metrics::register(&Registry::new(), &Configuration::default())?.families.described)
}
