//! The cache of a worker's queues, flavors, topologies, nodes and devices, as far as the manager may list them. A manager
//! sends this state to `plan --live` as a `WorkerSnapshot`.

use std::collections::BTreeMap;
use std::sync::Arc;

use roadstead_api::kueue::{
    ActiveStatus, ClusterQueueSpec, ClusterQueueStatus, LocalQueueSpec, ResourceFlavorSpec, TopologySpec,
};
use roadstead_api::meta::ACTIVE;
use roadstead_api::visibility::{WorkerSnapshot, WorkerUse};
use roadstead_engine as engine;
use roadstead_engine::{
    CapacityAmounts, CapacityKey, ClusterSpec, FlavorSpec, LocalQueueId, Name, NodeSpec, QueueSpec,
    WorkerQueues, WorkerQuotaView,
};
use roadstead_model::cluster::{Change, Key, Kind, Meta, Object, ObjectRef, Stored};
use roadstead_model::devices::Inventory;
use roadstead_model::resources::{amount, quantity};
use roadstead_model::{fleet, nodes, queues, topology};
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::external_usage::ExternalUsage;

#[derive(Default)]
pub struct WorkerCache {
    local_queues: BTreeMap<LocalQueueId, engine::LocalQueueSpec>,
    local_queue_uids: BTreeMap<Key, String>,
    /// Each ClusterQueue, with whether it is active.
    queues: BTreeMap<Name, (QueueSpec, bool)>,
    flavors: BTreeMap<Name, FlavorSpec>,
    topologies: BTreeMap<Name, Vec<Name>>,
    /// All nodes, since a node that is down or cordoned may be back before long.
    nodes: BTreeMap<Name, Arc<NodeSpec>>,
    /// The queues, flavors and topologies as JSON, for snapshots.
    manifests: BTreeMap<ObjectRef, Box<str>>,
    pub external_usage: ExternalUsage,
    devices: Arc<Inventory>,
}

#[derive(PartialEq)]
pub enum Changed {
    Capacity,
    Usage,
}

/// Stores or removes a value, and returns true if that changes the map.
fn put<K: Ord, V: PartialEq>(values: &mut BTreeMap<K, V>, key: K, new: Option<V>) -> bool {
    let has_changed = values.get(&key) != new.as_ref();
    match new {
        Some(value) if has_changed => drop(values.insert(key, value)),
        None => drop(values.remove(&key)),
        Some(_) => {}
    }
    has_changed
}

/// Returns an object's name, spec and conditions. The rest of its status may name the worker's own jobs.
fn redacted_manifest(object: &Object) -> Result<Box<str>, String> {
    let Stored::<Value, ActiveStatus> { meta, spec, status } = object.stored()?;
    let metadata = json!({"name": meta.key.name(), "namespace": meta.key.namespace()});
    Ok(json!({"metadata": metadata, "spec": spec, "status": status}).to_string().into())
}

impl WorkerCache {
    /// If either of these kinds is hidden, nothing is known about the worker's quota.
    pub const QUOTA_KINDS: [Kind; 2] = [Kind::LOCAL_QUEUE, Kind::CLUSTER_QUEUE];
    pub const KINDS: [Kind; 5] =
        [Kind::LOCAL_QUEUE, Kind::CLUSTER_QUEUE, Kind::FLAVOR, Kind::TOPOLOGY, Kind::NODE];

    pub fn watches(kind: Kind) -> bool {
        Self::all_kinds().any(|known| known == kind)
    }

    /// A worker need not have the kinds of devices, or let the manager list them.
    pub fn all_kinds() -> impl Iterator<Item = Kind> {
        Self::KINDS.into_iter().chain(Inventory::KINDS)
    }

    pub fn observe(&mut self, kind: Kind, change: Change) -> Result<Option<Changed>, String> {
        if Inventory::KINDS.contains(&kind) {
            let has_changed = Arc::make_mut(&mut self.devices).observe(kind, change)?;
            return Ok(has_changed.then_some(Changed::Capacity));
        }
        let (key, mut has_new_usage) = (change.key().clone(), false);
        let (name, object) = (key.0.clone(), change.into_object());
        let object = object.as_ref();
        let has_new_spec = match kind {
            Kind::LOCAL_QUEUE => {
                put(&mut self.local_queue_uids, key.clone(), object.map(|queue| queue.meta.uid.clone()));
                let new: Option<Stored<LocalQueueSpec>> = object.map(Object::stored).transpose()?;
                let spec = new.map(|queue| queues::local_queue(&queue.spec));
                put(&mut self.local_queues, queues::local_queue_id(&key), spec)
            }
            Kind::CLUSTER_QUEUE => {
                let new: Option<Stored<ClusterQueueSpec, ClusterQueueStatus>> =
                    object.map(Object::stored).transpose()?;
                let reserved = new.as_ref().map(|queue| fleet::reserved(&name, &queue.status));
                has_new_usage = self.external_usage.update_total(&name, reserved.unwrap_or_default());
                let new = new.map(|Stored { meta, spec, status }| {
                    (queues::cluster_queue(&spec, None, meta.deleting), status.conditions.is_true(ACTIVE))
                });
                put(&mut self.queues, name, new)
            }
            Kind::FLAVOR => {
                let new: Option<Stored<ResourceFlavorSpec>> = object.map(Object::stored).transpose()?;
                put(&mut self.flavors, name, new.map(|flavor| queues::flavor(&flavor.spec)))
            }
            Kind::TOPOLOGY => {
                let new: Option<Stored<TopologySpec>> = object.map(Object::stored).transpose()?;
                put(&mut self.topologies, name, new.map(|stored| topology::levels(&stored.spec)))
            }
            _ => {
                put(&mut self.nodes, name, object.map(nodes::node).transpose()?.map(|node| node.spec.into()))
            }
        };
        if has_new_spec && kind != Kind::NODE {
            put(&mut self.manifests, key.of(kind), object.map(redacted_manifest).transpose()?);
        }
        Ok(if has_new_spec { Some(Changed::Capacity) } else { has_new_usage.then_some(Changed::Usage) })
    }

    /// True if the worker has a LocalQueue with this very UID, and so is the cluster that the queue was read from.
    pub fn has_local_queue(&self, queue: &Meta) -> bool {
        self.local_queue_uids.get(&queue.key) == Some(&queue.uid)
    }

    /// Returns the worker's quota for the engine. `knows` says whether the cache is valid for a kind.
    pub fn quota_view(&self, knows: impl Fn(Kind) -> bool) -> WorkerQuotaView {
        if !Self::QUOTA_KINDS.iter().all(|kind| knows(*kind)) {
            return WorkerQuotaView::Hidden;
        }
        let route = |queue: &engine::LocalQueueSpec| (!queue.stopped).then(|| queue.cluster_queue.clone());
        let active = self.queues.iter().filter(|(_, (spec, active))| *active && spec.disabled.is_none());
        WorkerQuotaView::Visible(WorkerQueues {
            routes: self.local_queues.iter().map(|(id, spec)| (id.clone(), route(spec))).collect(),
            aliases: BTreeMap::new(),
            queues: active.map(|(name, (spec, _))| (name.clone(), spec.clone())).collect(),
            flavors: if knows(Kind::FLAVOR) { self.flavors.clone() } else { BTreeMap::new() },
            topologies: if knows(Kind::TOPOLOGY) { self.topologies.clone() } else { BTreeMap::new() },
        })
    }

    pub fn nodes(&self, knows: impl Fn(Kind) -> bool) -> Vec<Arc<NodeSpec>> {
        let known = self.nodes.iter().filter(|_| knows(Kind::NODE));
        known.map(|(name, node)| self.devices.with_extended_resources(name, node)).collect()
    }

    pub fn devices(&self, knows: impl Fn(Kind) -> bool) -> Option<Arc<Inventory>> {
        Inventory::KINDS.into_iter().all(knows).then(|| self.devices.clone())
    }

    /// Returns the manifests from which `observe` would rebuild this cache, by the name of each known kind.
    pub fn manifests(&self, knows: impl Fn(Kind) -> bool) -> BTreeMap<String, Vec<Value>> {
        let of_kind = |kind| match kind {
            Kind::NODE => self.nodes.iter().map(|(name, node)| nodes::manifest(name, node)).collect(),
            _ if Inventory::KINDS.contains(&kind) => self.devices.manifests(kind),
            _ => {
                let texts = self.manifests.iter().filter(|(object, _)| object.kind == kind);
                texts.filter_map(|(_, text)| serde_json::from_str(text).ok()).collect()
            }
        };
        let known = Self::all_kinds().filter(|kind| knows(*kind));
        known.map(|kind| (kind.name.into(), of_kind(kind))).collect()
    }

    /// Returns the ClusterQueues that these LocalQueues of the worker point to, each once.
    pub fn cluster_queues_behind(&self, ids: &[LocalQueueId]) -> impl Iterator<Item = &QueueSpec> + use<'_> {
        let names = ids.iter().filter_map(|id| Some(&self.local_queues.get(id)?.cluster_queue));
        let queues: BTreeMap<_, _> = names.filter_map(|name| self.queues.get_key_value(name)).collect();
        queues.into_values().map(|(spec, _)| spec)
    }
}

#[derive(Clone)]
pub struct ParsedSnapshot {
    /// The worker's spec, without the settings of its MultiKueueCluster.
    pub spec: ClusterSpec,
    /// The quota that the worker has reserved for each of the manager's Workloads.
    pub workload_usage: BTreeMap<Key, CapacityAmounts>,
    pub external_usage: CapacityAmounts,
    pub devices: Option<Arc<Inventory>>,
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
    for kind in WorkerCache::all_kinds() {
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
    let (external_usage, devices) = (usage_from_api(&worker.others), cache.devices(knows));
    Ok(ParsedSnapshot { spec, workload_usage: ours, external_usage, devices })
}
