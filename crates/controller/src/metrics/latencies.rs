//! The histograms of how long it takes to create a Workload, and to remove a pod's gate.

use jiff::Timestamp;
use prometheus::{DEFAULT_BUCKETS, HistogramVec, exponential_buckets};
use roadstead_api::keys;
use roadstead_api::kueue::condition::ADMITTED;
use roadstead_model::cluster::{Key, Kind};

use super::QUEUE;
use super::series::Families;
use crate::workloads::Scheduler;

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
                exponential_buckets(0.01, 2.0, 11)?,
            )?,
            gate_removal: families.histogram(
                "kueue_pod_scheduling_gate_removal_seconds",
                "From admission until a pod's scheduling gate of this name is removed.",
                &["name", QUEUE, "is_group"],
                DEFAULT_BUCKETS.to_vec(),
            )?,
        })
    }
}

fn seconds(from: impl Into<Timestamp>, to: impl Into<Timestamp>) -> f64 {
    to.into().duration_since(from.into()).as_secs_f64().max(0.0)
}

impl Scheduler {
    pub fn time_creation(&self, workload: &Key, job_kind: Kind, job_created: Timestamp) {
        if let Some(workload) = self.workload(workload).filter(|_| self.has_started) {
            let histogram = self.metrics.latencies.creation.with_label_values(&[job_kind.name]);
            histogram.observe(seconds(job_created, workload.meta.created));
        }
    }

    pub fn time_gate_removal(&self, workload: &Key, gate: &str, now: Timestamp) {
        let Some(workload) = self.workload(workload).filter(|_| self.has_started) else { return };
        let queue =
            self.cache.queue_of(workload).filter(|queue| self.cache.cluster_queues.contains_key(*queue));
        if let Some((queue, admitted)) = queue.zip(workload.status.conditions.holding(ADMITTED)) {
            let labels = [gate, queue, &workload.meta.annotation_is_true(keys::IS_GROUP).to_string()];
            let histogram = self.metrics.latencies.gate_removal.with_label_values(&labels);
            histogram.observe(seconds(admitted.last_transition_time, now));
        }
    }
}
