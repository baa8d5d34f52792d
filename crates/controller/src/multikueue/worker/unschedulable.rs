//! The pods of our jobs that a worker's scheduler can find no node for.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Instant;

use roadstead_api::keys;
use roadstead_model::cluster::{Change, Key, Kind, Now, Object, Source};
use roadstead_model::messages::excerpt;
use serde::Deserialize;

/// Pods, under a name of their own, since a link has one watch for each kind and that of pods is for copies.
pub const UNBOUND_POD: Kind = Kind::new("v1", "UnboundPod", "pods");

#[derive(Default)]
pub struct StuckPods {
    /// Each with its Workload.
    pods: HashMap<Key, (Key, Stuck)>,
    /// Those of each Workload, from the longest stuck.
    by_workload: BTreeMap<Key, BTreeSet<(Instant, Key)>>,
    /// Since when those were stuck that an earlier link had seen, by UID.
    inherited: HashMap<String, Instant>,
}

pub struct Stuck {
    /// When we first saw it so. The pod's own times are by another cluster's clock.
    pub since: Instant,
    /// What the scheduler says.
    pub message: String,
    uid: String,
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

impl StuckPods {
    pub fn narrow(pods: Source) -> Source {
        Source {
            labels: keys::WORKER_POD.into(),
            fields: "spec.nodeName=,status.phase=Pending".into(),
            ..pods
        }
    }

    /// For the link that replaces this one's.
    pub fn bequest(self) -> Self {
        let inherited = self.pods.into_values().map(|(_, stuck)| (stuck.uid, stuck.since)).collect();
        Self { inherited, ..Self::default() }
    }

    /// Returns the Workloads that it concerns.
    pub fn observe(&mut self, change: Change, now: Now) -> Result<Vec<Key>, String> {
        let pod = change.key().clone();
        let new = change.into_object().map(|object| read(&object, now)).transpose()?.flatten();
        let old = self.remove(&pod);
        let Some((workload, mut stuck)) = new else {
            return Ok(Vec::from_iter(old.map(|(workload, _)| workload)));
        };
        let earlier = old.filter(|(_, old)| old.uid == stuck.uid).map(|(_, old)| old.since);
        stuck.since = earlier.or_else(|| self.inherited.remove(&stuck.uid)).unwrap_or(stuck.since);
        self.by_workload.entry(workload.clone()).or_default().insert((stuck.since, pod.clone()));
        self.pods.insert(pod, (workload.clone(), stuck));
        Ok(vec![workload])
    }

    fn remove(&mut self, pod: &Key) -> Option<(Key, Stuck)> {
        let (workload, stuck) = self.pods.remove(pod)?;
        let others = self.by_workload.get_mut(&workload)?;
        others.remove(&(stuck.since, pod.clone()));
        if others.is_empty() {
            self.by_workload.remove(&workload);
        }
        Some((workload, stuck))
    }

    pub fn longest(&self, workload: &Key) -> Option<&Stuck> {
        let (_, pod) = self.by_workload.get(workload)?.first()?;
        self.pods.get(pod).map(|(_, stuck)| stuck)
    }
}

fn read(object: &Object, now: Now) -> Result<Option<(Key, Stuck)>, String> {
    let (Pod { status }, meta) = (object.read()?, &object.meta);
    let said =
        status.conditions.iter().find(|condition| condition.reason == "Unschedulable" && !meta.deleting);
    let stuck =
        said.map(|said| Stuck { since: now.steady, message: excerpt(&said.message), uid: meta.uid.clone() });
    Ok(meta.annotation(keys::WORKLOAD).map(|name| meta.key.sibling(name)).zip(stuck))
}
