//! What a worker lets us see of its queues and nodes.

use std::collections::BTreeMap;
use std::sync::Arc;

use roadstead_api::kueue::{
    ActiveStatus, ClusterQueueSpec, ClusterQueueStatus, LocalQueueSpec, ResourceFlavorSpec, TopologySpec,
};
use roadstead_api::meta::ACTIVE;
use roadstead_engine::{
    self as engine, FlavorSpec, Insight, LocalQueueId, Name, NodeSpec, QueueSpec, WorkerQueues,
};
use roadstead_model::cluster::{Change, Key, Kind, Meta, Object, ObjectRef, Stored};
use roadstead_model::{fleet, nodes, queues, topology};
use serde_json::{Value, json};

use super::usage::Usage;

#[derive(Default)]
pub struct WorkerCache {
    local_queues: BTreeMap<LocalQueueId, engine::LocalQueueSpec>,
    local_queue_uids: BTreeMap<Key, String>,
    /// Each with whether it is active.
    queues: BTreeMap<Name, (QueueSpec, bool)>,
    flavors: BTreeMap<Name, FlavorSpec>,
    topologies: BTreeMap<Name, Vec<Name>>,
    nodes: BTreeMap<Name, Arc<NodeSpec>>,
    /// Its queues and flavors as JSON, for snapshots.
    manifests: BTreeMap<ObjectRef, Box<str>>,
    pub usage: Usage,
}

#[derive(PartialEq)]
pub enum Changed {
    Capacity,
    Usage,
}

/// Stores or removes a value, and says whether that is news.
fn put<K: Ord, V: PartialEq>(values: &mut BTreeMap<K, V>, key: K, new: Option<V>) -> bool {
    let is_news = values.get(&key) != new.as_ref();
    match new {
        Some(value) if is_news => drop(values.insert(key, value)),
        None => drop(values.remove(&key)),
        Some(_) => {}
    }
    is_news
}

/// Less its labels and the rest of its status, which may name the worker's own jobs.
fn essentials(object: &Object) -> Result<Box<str>, String> {
    let Stored::<Value, ActiveStatus> { meta, spec, status } = object.stored()?;
    let metadata = json!({"name": meta.key.name(), "namespace": meta.key.namespace()});
    Ok(json!({"metadata": metadata, "spec": spec, "status": status}).to_string().into())
}

impl WorkerCache {
    /// Without either of these, nothing is known of its quota.
    pub const QUOTA: [Kind; 2] = [Kind::LOCAL_QUEUE, Kind::CLUSTER_QUEUE];
    pub const KINDS: [Kind; 5] =
        [Kind::LOCAL_QUEUE, Kind::CLUSTER_QUEUE, Kind::FLAVOR, Kind::TOPOLOGY, Kind::NODE];

    pub fn observe(&mut self, kind: Kind, change: Change) -> Result<Option<Changed>, String> {
        let (key, mut used_otherwise) = (change.key().clone(), false);
        let (name, object) = (key.0.clone(), change.into_object());
        let object = object.as_ref();
        let edited = match kind {
            Kind::LOCAL_QUEUE => {
                put(&mut self.local_queue_uids, key.clone(), object.map(|it| it.meta.uid.clone()));
                let new: Option<Stored<LocalQueueSpec>> = object.map(Object::stored).transpose()?;
                put(
                    &mut self.local_queues,
                    queues::local_queue_id(&key),
                    new.map(|it| queues::local_queue(&it.spec)),
                )
            }
            Kind::CLUSTER_QUEUE => {
                let new: Option<Stored<ClusterQueueSpec, ClusterQueueStatus>> =
                    object.map(Object::stored).transpose()?;
                let reserved = new.as_ref().map(|queue| fleet::reserved(&name, &queue.status));
                used_otherwise = self.usage.report(&name, reserved.unwrap_or_default());
                let spec = |it: &Stored<_, _>| queues::cluster_queue(&it.spec, None, it.meta.deleting);
                put(&mut self.queues, name, new.map(|it| (spec(&it), it.status.conditions.holds(ACTIVE))))
            }
            Kind::FLAVOR => {
                let new: Option<Stored<ResourceFlavorSpec>> = object.map(Object::stored).transpose()?;
                put(&mut self.flavors, name, new.map(|flavor| queues::flavor(&flavor.spec)))
            }
            Kind::TOPOLOGY => {
                let new: Option<Stored<TopologySpec>> = object.map(Object::stored).transpose()?;
                put(&mut self.topologies, name, new.map(|it| topology::levels(&it.spec)))
            }
            // One that is down or cordoned may be back before long.
            _ => put(&mut self.nodes, name, object.map(nodes::node).transpose()?.map(|it| Arc::new(it.spec))),
        };
        if edited && kind != Kind::NODE {
            put(&mut self.manifests, key.of(kind), object.map(essentials).transpose()?);
        }
        Ok(if edited { Some(Changed::Capacity) } else { used_otherwise.then_some(Changed::Usage) })
    }

    /// Whether it has this very object, and so is the cluster that it was read from.
    pub fn has_local_queue(&self, queue: &Meta) -> bool {
        self.local_queue_uids.get(&queue.key) == Some(&queue.uid)
    }

    pub fn insight(&self, knows: impl Fn(Kind) -> bool) -> Insight {
        if !Self::QUOTA.iter().all(|kind| knows(*kind)) {
            return Insight::Hidden;
        }
        let route = |it: &engine::LocalQueueSpec| (!it.stopped).then(|| it.cluster_queue.clone());
        let active = self.queues.iter().filter(|(_, (spec, active))| *active && spec.halt.is_none());
        Insight::Seen(WorkerQueues {
            routes: self.local_queues.iter().map(|(id, spec)| (id.clone(), route(spec))).collect(),
            aliases: BTreeMap::new(),
            queues: active.map(|(name, (spec, _))| (name.clone(), spec.clone())).collect(),
            flavors: if knows(Kind::FLAVOR) { self.flavors.clone() } else { BTreeMap::new() },
            topologies: if knows(Kind::TOPOLOGY) { self.topologies.clone() } else { BTreeMap::new() },
        })
    }

    pub fn nodes(&self, knows: impl Fn(Kind) -> bool) -> Vec<Arc<NodeSpec>> {
        self.nodes.values().filter(|_| knows(Kind::NODE)).cloned().collect()
    }

    /// What `observe` would have to be shown to make another like it, by the name of each kind that is known.
    pub fn manifests(&self, knows: impl Fn(Kind) -> bool) -> BTreeMap<String, Vec<Value>> {
        let of_kind = |kind| match kind {
            Kind::NODE => self.nodes.iter().map(|(name, node)| nodes::manifest(name, node)).collect(),
            _ => {
                let texts = self.manifests.iter().filter(|(object, _)| object.kind == kind);
                texts.filter_map(|(_, text)| serde_json::from_str(text).ok()).collect()
            }
        };
        Self::KINDS
            .into_iter()
            .filter(|kind| knows(*kind))
            .map(|kind| (kind.name.into(), of_kind(kind)))
            .collect()
    }

    /// The ClusterQueues that these LocalQueues feed there, each once.
    pub fn fed_by(&self, local_queues: &[LocalQueueId]) -> impl Iterator<Item = &QueueSpec> + use<'_> {
        let names = local_queues.iter().filter_map(|id| Some(&self.local_queues.get(id)?.cluster_queue));
        let fed: BTreeMap<_, _> = names.filter_map(|name| self.queues.get_key_value(name)).collect();
        fed.into_values().map(|(spec, _)| spec)
    }
}
