//! Converts to and from `WorkerSnapshot`, the form in which a manager sends a worker's state to `plan --live`.

use std::collections::BTreeMap;

use roadstead_api::visibility::{WorkerSnapshot, WorkerUse};
use roadstead_engine::{CapacityAmounts, CapacityKey, ClusterSpec};
use roadstead_model::cluster::{Change, Key, Kind, Object};
use roadstead_model::resources::{amount, quantity};
use serde_json::value::to_raw_value;

use super::WorkerCache;

pub struct ParsedSnapshot {
    /// The worker's spec, without the settings of its MultiKueueCluster.
    pub spec: ClusterSpec,
    /// The quota that the worker has reserved for each of the manager's Workloads.
    pub workload_usage: BTreeMap<Key, CapacityAmounts>,
    pub external_usage: CapacityAmounts,
}

pub fn usage_to_api(usage: &CapacityAmounts) -> Vec<WorkerUse> {
    let entries = usage.iter().map(|(CapacityKey { pool, flavor, resource }, used)| WorkerUse {
        cluster_queue: pool.to_string(),
        flavor: flavor.to_string(),
        resource: resource.to_string(),
        amount: quantity(resource, *used),
    });
    entries.collect()
}

fn usage_from_api(usage: &[WorkerUse]) -> CapacityAmounts {
    let entries = usage.iter().map(|WorkerUse { cluster_queue, flavor, resource, amount: used }| {
        let [pool, flavor, name] = [cluster_queue, flavor, resource].map(|text| text.as_str().into());
        (CapacityKey { pool, flavor, resource: name }, amount(resource, *used))
    });
    entries.collect()
}

/// Parses a snapshot. Its objects go through a `WorkerCache`, so they are read just as the manager read them.
pub fn parse_snapshot(worker: &WorkerSnapshot) -> Result<ParsedSnapshot, String> {
    let mut cache = WorkerCache::default();
    for kind in WorkerCache::KINDS {
        for manifest in worker.objects.get(kind.name).into_iter().flatten() {
            let object = to_raw_value(manifest).and_then(Object::new).map_err(|error| error.to_string())?;
            cache.observe(kind, Change::Applied(object.into()))?;
        }
    }
    let knows = |kind: Kind| worker.objects.contains_key(kind.name);
    let spec = ClusterSpec {
        connected: worker.connected,
        fences: !worker.unfenced,
        unsupported_kinds: worker.unserved.iter().map(|kind| kind.as_str().into()).collect(),
        quota_view: cache.quota_view(knows),
        nodes: cache.nodes(knows),
        ..ClusterSpec::default()
    };
    let ours = worker.ours.iter().map(|(key, usage)| (Key::global(key), usage_from_api(usage))).collect();
    Ok(ParsedSnapshot { spec, workload_usage: ours, external_usage: usage_from_api(&worker.others) })
}
