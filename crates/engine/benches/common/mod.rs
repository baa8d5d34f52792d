//! Helpers that the benchmarks share.

use roadstead_engine::*;

pub fn pointing_to(cluster_queue: Name) -> Option<LocalQueueSpec> {
    Some(LocalQueueSpec { cluster_queue, stopped: false, weight: Weight::default() })
}

pub fn plain_shape(local_queue: LocalQueueId, pod_set: PodSet, runs: Runs) -> Shape {
    Shape {
        local_queue,
        priority: 0,
        pod_sets: vec![pod_set],
        runs,
        kind: None,
        constraints: None,
        unique_name: None,
        invalid: None,
        may_preempt: true,
        preemption_gated: false,
    }
}
