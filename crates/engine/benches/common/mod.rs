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
        terms: ShapeTerms::default(),
    }
}

pub fn pending(name: Name, shape: Shape, queued_at: Instant) -> Event {
    Event::Workload(
        name,
        Some(Workload::Pending(PendingWorkload {
            shape,
            queued_at,
            time_limit: None,
            submission: Submission::default(),
        })),
    )
}

/// Returns a queue that accepts workloads from every namespace.
pub fn open_queue(groups: Vec<ResourceGroup>) -> QueueSpec {
    QueueSpec { groups, namespace_selector: Some(Vec::new()), ..QueueSpec::default() }
}
