//! Tracks the pods of our jobs for which a worker's kube-scheduler finds no node. `migration` acts on them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Instant;

use roadstead_api::keys;
use roadstead_model::cluster::{Change, Key, Kind, Now, Object, Source};
use roadstead_model::messages::excerpt;
use serde::Deserialize;

/// Pods under another name, since a connection has one watch for each kind, and the watch of pods is for copies.
pub const UNBOUND_POD: Kind = Kind::new("v1", "UnboundPod", "pods");

#[derive(Default)]
pub struct UnschedulablePods {
    pods: HashMap<Key, UnschedulablePod>,
    /// The pods of each offer, oldest first.
    by_offer: BTreeMap<Key, BTreeSet<(Instant, Key)>>,
    /// Since when each pod that an earlier connection saw has been unschedulable, by UID.
    inherited: HashMap<String, Instant>,
}

pub struct UnschedulablePod {
    /// When the manager first saw the pod unschedulable. The pod's own times are by another cluster's clock.
    pub since: Instant,
    /// kube-scheduler's message.
    pub message: String,
    uid: String,
    offer: Key,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    reason: String,
    message: String,
}

impl UnschedulablePods {
    pub fn with_selectors(pods: Source) -> Source {
        let fields = "spec.nodeName=,status.phase=Pending".into();
        Source { labels: keys::WORKER_POD.into(), fields, ..pods }
    }

    /// Returns an empty set that remembers since when each pod has been unschedulable.
    pub fn for_next_connection(self) -> Self {
        let inherited = self.pods.into_values().map(|pod| (pod.uid, pod.since)).collect();
        Self { inherited, ..Self::default() }
    }

    /// Stores a change to a pod, and returns the offer that it affects.
    pub fn observe(&mut self, change: Change, now: Now) -> Result<Option<Key>, String> {
        let key = change.key().clone();
        let new = change.into_object().map(|object| read(&object, now)).transpose()?.flatten();
        let old = self.remove(&key);
        let Some(mut pod) = new else { return Ok(old.map(|old| old.offer)) };
        let since = old.filter(|old| old.uid == pod.uid).map(|old| old.since);
        pod.since = since.or_else(|| self.inherited.remove(&pod.uid)).unwrap_or(pod.since);
        let offer = pod.offer.clone();
        self.by_offer.entry(offer.clone()).or_default().insert((pod.since, key.clone()));
        self.pods.insert(key, pod);
        Ok(Some(offer))
    }

    fn remove(&mut self, key: &Key) -> Option<UnschedulablePod> {
        let pod = self.pods.remove(key)?;
        let of_offer = self.by_offer.get_mut(&pod.offer)?;
        of_offer.remove(&(pod.since, key.clone()));
        if of_offer.is_empty() {
            self.by_offer.remove(&pod.offer);
        }
        Some(pod)
    }

    pub fn oldest_of(&self, offer: &Key) -> Option<&UnschedulablePod> {
        let (_, key) = self.by_offer.get(offer)?.first()?;
        self.pods.get(key)
    }
}

fn read(object: &Object, now: Now) -> Result<Option<UnschedulablePod>, String> {
    let (Pod { status }, meta) = (object.read()?, &object.meta);
    let condition = status.conditions.iter().find(|condition| condition.reason == "Unschedulable");
    let offer = meta.annotation(keys::WORKLOAD).filter(|_| !meta.deleting).map(|name| meta.key.sibling(name));
    Ok(condition.zip(offer).map(|(condition, offer)| {
        let (message, uid) = (excerpt(&condition.message), meta.uid.clone());
        UnschedulablePod { since: now.steady, message, uid, offer }
    }))
}
