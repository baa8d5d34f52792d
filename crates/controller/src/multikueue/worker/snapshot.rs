//! What is known of a worker, in the form in which `plan --live` is sent it.

use std::collections::BTreeMap;

use roadstead_api::visibility::{WorkerSnapshot, WorkerUse};
use roadstead_engine::{Berth, Berths, ClusterSpec};
use roadstead_model::cluster::{Change, Key, Kind, Object};
use roadstead_model::resources::{amount, quantity};
use serde_json::value::to_raw_value;

use super::WorkerCache;

pub struct Described {
    /// Without what its MultiKueueCluster says.
    pub spec: ClusterSpec,
    pub ours: BTreeMap<Key, Berths>,
    pub others: Berths,
}

pub fn uses(berths: &Berths) -> Vec<WorkerUse> {
    let each = berths.iter().map(|(Berth { pool: queue, flavor, resource }, used)| WorkerUse {
        cluster_queue: queue.to_string(),
        flavor: flavor.to_string(),
        resource: resource.to_string(),
        amount: quantity(resource, *used),
    });
    each.collect()
}

fn berths(uses: &[WorkerUse]) -> Berths {
    let each = uses.iter().map(|WorkerUse { cluster_queue, flavor, resource, amount: used }| {
        let [queue, flavor, name] = [cluster_queue, flavor, resource].map(|text| text.as_str().into());
        (Berth { pool: queue, flavor, resource: name }, amount(resource, *used))
    });
    each.collect()
}

/// Its objects are read just as the manager read them.
pub fn described(worker: &WorkerSnapshot) -> Result<Described, String> {
    let mut survey = WorkerCache::default();
    for kind in WorkerCache::KINDS {
        for manifest in worker.objects.get(kind.name).into_iter().flatten() {
            let object = to_raw_value(manifest).and_then(Object::new).map_err(|error| error.to_string())?;
            survey.observe(kind, Change::Put(object.into()))?;
        }
    }
    let knows = |kind: Kind| worker.objects.contains_key(kind.name);
    let spec = ClusterSpec {
        connected: worker.connected,
        fences: !worker.unfenced,
        unserved: worker.unserved.iter().map(|kind| kind.as_str().into()).collect(),
        insight: survey.insight(knows),
        nodes: survey.nodes(knows),
        ..ClusterSpec::default()
    };
    let ours = worker.ours.iter().map(|(workload, uses)| (Key::global(workload), berths(uses))).collect();
    Ok(Described { spec, ours, others: berths(&worker.others) })
}
