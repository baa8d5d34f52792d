//! The metrics of evictions and preemptions that Kueue has only for ClusterQueues.

use prometheus::{HistogramVec, IntCounterVec, Result};
use roadstead_api::kueue::condition::{EVICTED, PODS_READY, QUOTA_RESERVED};

use super::series::{Families, wait_buckets};
use super::update::Update;
use super::{CAUSE, CLASS, PREEMPTING_QUEUE, QUEUE, REASON};

pub struct Evictions {
    first: IntCounterVec,
    pub preempted: IntCounterVec,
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
        let is_released =
            old.status.reservation().is_some() && !new.status.conditions.is_true(QUOTA_RESERVED);
        if let Some(evicted) = old.status.conditions.get_if_true(EVICTED).filter(|_| is_released) {
            let reason = evicted.reason.split("DueTo").next().unwrap_or_default();
            let seconds = update.seconds_since(evicted.last_transition_time);
            self.until_released.with_label_values(&[queue, reason]).observe(seconds);
        }
    }
}
