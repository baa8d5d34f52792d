//! The nodes, and what the pods that have no seat take of each. A pod gives up its seat when it is deleted.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use roadstead_api::pod::PodSpec;
use roadstead_api::time::Time;
use roadstead_engine::{Amount, Event, Instant, Name, NodeSpec, PODS, TerminatingPods};
use roadstead_model::cluster::{Change, Key, Object, Stored};
use roadstead_model::nodes::node;
use roadstead_model::resources::{amount, pod_request};
use roadstead_model::topology::has_topology_assignment;
use roadstead_model::workload::instant;
use serde::Deserialize;

/// How long a pod may outlast its grace period before it is taken to be stuck.
const OVERDUE_AFTER_MILLIS: i64 = 2 * 60 * 1000;

#[derive(Default)]
pub struct NodeUsage {
    nodes: HashMap<Name, Arc<NodeSpec>>,
    pods: HashMap<Key, Load>,
    used: HashMap<Name, BTreeMap<Name, Amount>>,
    /// The terminating pods, by node. They are not counted in `used`.
    terminating: HashMap<Name, BTreeSet<Key>>,
    /// The nodes of which the engine has yet to hear.
    edited: BTreeSet<Name>,
    reloaded: BTreeSet<Name>,
    terminating_changed: BTreeSet<Name>,
}

/// What one pod takes, and where.
#[derive(Clone, PartialEq)]
pub struct Load {
    node: Name,
    takes: Box<[(Name, Amount)]>,
    /// When it should have stopped, if it is a terminating pod of a queued job.
    stops_by: Option<Time>,
}

#[derive(Deserialize)]
struct Deleted {
    metadata: Deletion,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Deletion {
    /// The end of the grace period.
    deletion_timestamp: Time,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

impl NodeUsage {
    pub fn observe_node(&mut self, change: Change) -> Result<(), String> {
        let name = change.key().0.clone();
        let new = change.into_object().as_ref().map(node).transpose()?;
        let new = new
            .map(|it| if it.takes_pods { it.spec } else { NodeSpec { allocatable: [].into(), ..it.spec } });
        if self.nodes.get(&name).map(|it| &**it) != new.as_ref() {
            self.nodes.remove(&name);
            self.nodes.extend(new.map(|new| (name.clone(), new.into())));
            self.edited.insert(name);
        }
        Ok(())
    }

    /// A seat counts whether or not its pod is there, so the pod does not until it is deleted. From then on
    /// its seat may go to a replacement or be given back, while the pod is still on its node.
    pub fn observe_pod(&mut self, key: &Key, pod: Option<&Object>) -> Result<(), String> {
        let load = match pod {
            Some(pod) if !has_topology_assignment(|key| pod.meta.annotation(key)) => Load::of(pod)?,
            Some(pod) if pod.meta.deleting => {
                let Deleted { metadata } = pod.read()?;
                Load::of(pod)?.map(|load| load.stopping_by(metadata.deletion_timestamp))
            }
            _ => None,
        };
        self.set_load(key, load.as_ref());
        Ok(())
    }

    pub fn set_load(&mut self, pod: &Key, new: Option<&Load>) {
        if self.pods.get(pod) == new {
            return;
        }
        if let Some(old) = self.pods.remove(pod) {
            match old.stops_by {
                Some(_) => _ = self.terminating_on(&old.node).remove(pod),
                None => self.count(&old, -1),
            }
        }
        if let Some(new) = new {
            match new.stops_by {
                Some(_) => _ = self.terminating_on(&new.node).insert(pod.clone()),
                None => self.count(new, 1),
            }
            self.pods.insert(pod.clone(), new.clone());
        }
    }

    fn terminating_on(&mut self, node: &Name) -> &mut BTreeSet<Key> {
        self.terminating_changed.insert(node.clone());
        self.terminating.entry(node.clone()).or_default()
    }

    /// A node's pods are overdue together, when the last of them is.
    fn terminating_pods(&self, node: &Name) -> Option<TerminatingPods> {
        let loads = self.terminating.get(node)?.iter().filter_map(|pod| self.pods.get(pod));
        let Instant(last) = loads.clone().filter_map(|load| load.stops_by).map(instant).max()?;
        let mut used = BTreeMap::<Name, Amount>::new();
        for (resource, amount) in loads.flat_map(|load| &load.takes) {
            let total = used.entry(resource.clone()).or_default();
            *total = total.saturating_add(*amount);
        }
        let overdue_at = Instant(last.saturating_add(OVERDUE_AFTER_MILLIS));
        Some(TerminatingPods { used: used.into_iter().collect(), overdue_at })
    }

    fn take_terminating_news(&mut self) -> Vec<Event> {
        let changed = std::mem::take(&mut self.terminating_changed);
        let event = |node: Name| {
            let pods = self.terminating_pods(&node);
            if pods.is_none() {
                self.terminating.remove(&node);
            }
            Event::Terminating(node, pods)
        };
        changed.into_iter().map(event).collect()
    }

    fn count(&mut self, Load { node, takes, .. }: &Load, sign: Amount) {
        let used = self.used.entry(node.clone()).or_default();
        for (resource, amount) in takes {
            let total = used.entry(resource.clone()).or_default();
            *total = total.saturating_add(sign * amount);
        }
        used.retain(|_, total| *total > 0);
        if used.is_empty() {
            self.used.remove(node);
        }
        self.reloaded.insert(node.clone());
    }

    /// Whether `take_news` would tell of more than usage.
    pub fn has_edits(&self) -> bool {
        !self.edited.is_empty()
    }

    pub fn take_news(&mut self) -> Vec<Event> {
        let terminating = self.take_terminating_news();
        let usage = |name: Name| {
            let used = self.used.get(&name).cloned().into_iter().flatten().collect();
            Event::NodeUse(name, used)
        };
        let spec = |name: Name| Event::Node(name.clone(), self.nodes.get(&name).cloned());
        let (reloaded, edited) = (std::mem::take(&mut self.reloaded), std::mem::take(&mut self.edited));
        reloaded.into_iter().map(usage).chain(terminating).chain(edited.into_iter().map(spec)).collect()
    }

    /// What has the engine forget all that it was told.
    pub fn retract(mut self) -> Vec<Event> {
        self.edited.extend(self.nodes.drain().map(|(name, _)| name));
        self.reloaded.extend(self.used.drain().map(|(name, _)| name));
        self.terminating_changed.extend(self.terminating.drain().map(|(name, _)| name));
        self.take_news()
    }
}

impl Load {
    pub fn of(pod: &Object) -> Result<Option<Self>, String> {
        let Stored::<PodSpec, Status> { spec, status, .. } = pod.stored()?;
        let has_ended = ["Succeeded", "Failed"].contains(&status.phase.as_str());
        Ok(spec.node_name.as_deref().filter(|_| !has_ended).map(|node| {
            let request = pod_request(&spec);
            let takes = request.iter().map(|(name, each)| (name.as_str().into(), amount(name, *each).max(0)));
            Self { node: node.into(), takes: takes.chain([(PODS.into(), 1)]).collect(), stops_by: None }
        }))
    }

    pub fn stopping_by(self, time: Time) -> Self {
        Self { stops_by: Some(time), ..self }
    }
}
