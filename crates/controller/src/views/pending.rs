//! Kueue's `pendingworkloads` subresources of ClusterQueues and LocalQueues.

use std::collections::HashMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use roadstead_api::visibility::{OwnedName, PendingWorkload};
use roadstead_model::cluster::{Key, Owner};

use super::{StateView, name_of};
use crate::workloads::Workload;

impl StateView<'_> {
    /// Lists the pending Workloads of a LocalQueue, or of a ClusterQueue if the key has no namespace. Returns `None` if
    /// there is no such queue.
    pub fn pending(&self, queue: &Key, offset: usize, limit: usize) -> Option<Vec<PendingWorkload>> {
        let cluster_queue = match queue.namespace() {
            Some(_) => self.cache.local_queues.get(queue)?.spec.cluster_queue.as_str(),
            None => self.cache.cluster_queues.get(queue)?.meta.key.name(),
        };
        let keys = self.engine.pending_in(cluster_queue).map(|name| Key(name.clone()));
        let workloads = keys.filter_map(|key| self.scheduler.workload(&key));
        let mut local_positions = HashMap::new();
        let in_queue = workloads.enumerate().filter_map(|(position, workload)| {
            let local_queue = (workload.meta.key.namespace(), workload.spec.queue_name.as_str());
            let local = *local_positions.entry(local_queue).and_modify(|last| *last += 1).or_insert(0);
            let is_listed = queue.namespace().is_none() || local_queue == (queue.namespace(), queue.name());
            is_listed.then_some((workload, position, local))
        });
        Some(in_queue.skip(offset).take(limit).map(item).collect())
    }
}

fn item((Workload { meta, spec, .. }, position, local): (&Workload, usize, usize)) -> PendingWorkload {
    let owners = meta.controller.iter().chain(meta.co_owners.values()).cloned();
    let references = owners.map(|Owner { api_version, kind, name, uid, .. }| OwnerReference {
        api_version,
        kind,
        name,
        uid,
        ..OwnerReference::default()
    });
    PendingWorkload {
        metadata: OwnedName { name: name_of(meta), owner_references: references.collect() },
        priority: spec.priority.unwrap_or_default(),
        local_queue_name: spec.queue_name.clone(),
        position_in_cluster_queue: position,
        position_in_local_queue: local,
    }
}
