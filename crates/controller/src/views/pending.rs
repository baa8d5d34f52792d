//! Kueue's lists of pending workloads.

use std::collections::HashMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use roadstead_api::visibility::{OwnedName, PendingWorkload};
use roadstead_model::cluster::{Key, Owner};

use super::{StateView, name_of};
use crate::workloads::Workload;

impl StateView<'_> {
    /// Those of a LocalQueue if the key has a namespace, and else of a ClusterQueue. `None` if there is no
    /// such queue.
    pub fn pending(&self, queue: &Key, offset: usize, limit: usize) -> Option<Vec<PendingWorkload>> {
        let cache = self.scheduler.cache();
        let cluster_queue = match queue.namespace() {
            Some(_) => cache.local_queues.get(queue)?.spec.cluster_queue.as_str(),
            None => cache.cluster_queues.get(queue)?.meta.key.name(),
        };
        let line = self
            .scheduler
            .engine()
            .line(cluster_queue)
            .filter_map(|it| self.scheduler.workload(&Key(it.clone())));
        let mut ahead = HashMap::new();
        let placed = line.enumerate().map(|(position, workload)| {
            let local_queue = (workload.meta.key.namespace(), workload.spec.queue_name.as_str());
            (
                local_queue,
                workload,
                position,
                *ahead.entry(local_queue).and_modify(|it| *it += 1).or_insert(0),
            )
        });
        let own =
            placed.filter(|(it, ..)| queue.namespace().is_none() || *it == (queue.namespace(), queue.name()));
        Some(
            own.skip(offset)
                .take(limit)
                .map(|(_, workload, position, local)| item(workload, position, local))
                .collect(),
        )
    }
}

fn item(Workload { meta, spec, .. }: &Workload, position: usize, local: usize) -> PendingWorkload {
    let reference = |Owner { api_version, kind, name, uid, .. }: Owner| OwnerReference {
        api_version,
        kind,
        name,
        uid,
        ..OwnerReference::default()
    };
    let owner_references =
        meta.controller.iter().chain(meta.co_owners.values()).cloned().map(reference).collect();
    PendingWorkload {
        metadata: OwnedName { name: name_of(meta), owner_references },
        priority: spec.priority.unwrap_or_default(),
        local_queue_name: spec.queue_name.clone(),
        position_in_cluster_queue: position,
        position_in_local_queue: local,
    }
}
