//! The histograms of how long it takes to create a Workload, and to remove a pod's scheduling gate.

use jiff::Timestamp;
use prometheus::{DEFAULT_BUCKETS, HistogramVec, exponential_buckets};
use roadstead_api::keys;
use roadstead_api::kueue::condition::ADMITTED;

use super::QUEUE;
use super::series::Families;
use crate::config_cache::ConfigCache;
use crate::jobs::Job;
use crate::workloads::Workload;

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
            let labels = [gate, queue, &workload.meta.annotation_is_true(keys::IS_GROUP).to_string()];
            self.gate_removal.with_label_values(&labels).observe(seconds(admitted.last_transition_time, now));
        }
    }
}

fn seconds(from: impl Into<Timestamp>, to: impl Into<Timestamp>) -> f64 {
    to.into().duration_since(from.into()).as_secs_f64().max(0.0)
}
