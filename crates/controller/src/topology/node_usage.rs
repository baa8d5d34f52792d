//! The nodes, and what the pods that have no seat take of each. A pod gives up its seat when it is deleted.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use roadstead_api::pod::PodSpec;
use roadstead_api::time::Time;
use roadstead_engine::{Amount, Event, Instant, Name, NodeSpec, PODS, TerminatingPods};
use roadstead_model::cluster::{Change, Invalidation, Key, NodeChange, Object, Stored, WorkQueue};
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
    pub fn observe_node(&mut self, change: Change, work_queue: &mut WorkQueue) -> Result<(), String> {
        let name = change.key().0.clone();
        let new = change.into_object().as_ref().map(node).transpose()?;
        let new = new
            .map(|it| if it.takes_pods { it.spec } else { NodeSpec { allocatable: [].into(), ..it.spec } });
        if self.nodes.get(&name).map(|it| &**it) != new.as_ref() {
            self.nodes.remove(&name);
            self.nodes.extend(new.map(|new| (name.clone(), new.into())));
            work_queue.invalidate(Invalidation::Node(NodeChange::Spec, name));
        }
        Ok(())
    }

    /// A seat counts whether or not its pod is there, so the pod does not until it is deleted. From then on
    /// its seat may go to a replacement or be given back, while the pod is still on its node.
    pub fn observe_pod(
        &mut self,
        key: &Key,
        pod: Option<&Object>,
        work_queue: &mut WorkQueue,
    ) -> Result<(), String> {
        let load = match pod {
            Some(pod) if !has_topology_assignment(|key| pod.meta.annotation(key)) => Load::of(pod)?,
            Some(pod) if pod.meta.deleting => {
                let Deleted { metadata } = pod.read()?;
                Load::of(pod)?.map(|load| load.stopping_by(metadata.deletion_timestamp))
            }
            _ => None,
        };
        self.set_load(key, load.as_ref(), work_queue);
        Ok(())
    }

    pub fn set_load(&mut self, pod: &Key, new: Option<&Load>, work_queue: &mut WorkQueue) {
        if self.pods.get(pod) == new {
            return;
        }
        let old = self.pods.remove(pod);
        self.pods.extend(new.map(|new| (pod.clone(), new.clone())));
        for (load, sign) in old.iter().map(|old| (old, -1)).chain(new.map(|new| (new, 1))) {
            let change = if load.stops_by.is_some() {
                self.set_terminating(&load.node, pod, sign > 0);
                NodeChange::TerminatingPods
            } else {
                self.count(load, sign);
                NodeChange::Usage
            };
            work_queue.invalidate(Invalidation::Node(change, load.node.clone()));
        }
    }

    fn set_terminating(&mut self, node: &Name, pod: &Key, is_terminating: bool) {
        let pods = self.terminating.entry(node.clone()).or_default();
        if is_terminating {
            pods.insert(pod.clone());
        } else if pods.remove(pod) && pods.is_empty() {
            self.terminating.remove(node);
        }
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
    }

    /// Returns the event that tells the engine of one part of a node's present state.
    pub fn event(&self, change: NodeChange, node: &Name) -> Event {
        match change {
            NodeChange::Usage => {
                Event::NodeUse(node.clone(), self.used.get(node).cloned().into_iter().flatten().collect())
            }
            NodeChange::TerminatingPods => Event::Terminating(node.clone(), self.terminating_pods(node)),
            NodeChange::Spec => Event::Node(node.clone(), self.nodes.get(node).cloned()),
        }
    }

    /// Returns the events that tell the engine of all nodes.
    pub fn events(&self) -> Vec<Event> {
        self.parts().into_iter().map(|(change, node)| self.event(change, node)).collect()
    }

    /// Returns the events that make the engine forget all nodes.
    pub fn retractions(&self) -> Vec<Event> {
        self.parts().into_iter().map(|(change, node)| Self::default().event(change, node)).collect()
    }

    fn parts(&self) -> BTreeSet<(NodeChange, &Name)> {
        let usage = self.used.keys().map(|node| (NodeChange::Usage, node));
        let terminating = self.terminating.keys().map(|node| (NodeChange::TerminatingPods, node));
        usage.chain(terminating).chain(self.nodes.keys().map(|node| (NodeChange::Spec, node))).collect()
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
