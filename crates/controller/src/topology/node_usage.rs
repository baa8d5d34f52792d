//! The nodes, and their non-TAS usage: the requests of the pods that no topology assignment covers.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use roadstead_api::pod::PodSpec;
use roadstead_api::time::Time;
use roadstead_engine::{Amount, Event, Instant, Name, NodeSpec, PODS, TerminatingPods};
use roadstead_model::cluster::{Change, Invalidation, Key, NodeChange, Object, Stored, WorkQueue};
use roadstead_model::devices::{Devices, Holder, NodeDeviceUsage};
use roadstead_model::nodes::{Node, node};
use roadstead_model::resources::{amount, pod_request};
use roadstead_model::topology::has_topology_assignment;
use roadstead_model::workload::instant;
use serde::Deserialize;

/// How long a pod may outlast its grace period before it counts as stuck.
const OVERDUE_AFTER_MILLIS: i64 = 2 * 60 * 1000;

#[derive(Default)]
pub struct NodeUsage {
    nodes: HashMap<Name, Arc<NodeSpec>>,
    pods: HashMap<Key, PodUsage>,
    used: HashMap<Name, BTreeMap<Name, Amount>>,
    /// The terminating pods, by node. They are not counted in `used`.
    terminating: HashMap<Name, BTreeSet<Key>>,
    /// The TAS pods that are not being deleted. Those that are not in `pods` are counted through their assignment.
    tas_pods: HashSet<Key>,
}

/// The node and the requests of one bound pod.
#[derive(Clone, PartialEq)]
pub struct PodUsage {
    node: Name,
    requests: Box<[(Name, Amount)]>,
    /// The end of the grace period, if this is a terminating TAS pod.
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
        let new = change.into_object().as_ref().map(node).transpose()?.map(|Node { spec, takes_pods }| {
            if takes_pods { spec } else { NodeSpec { allocatable: [].into(), ..spec } }
        });
        if self.nodes.get(&name).map(|spec| &**spec) != new.as_ref() {
            self.nodes.remove(&name);
            self.nodes.extend(new.map(|new| (name.clone(), new.into())));
            work_queue.invalidate(Invalidation::Node(NodeChange::Spec, name));
        }
        Ok(())
    }

    /// Counts a non-TAS pod as usage. A TAS pod is counted through its topology assignment until it is deleted. It then
    /// counts as terminating, because its place may go to a replacement or be released while it is still on its node.
    pub fn observe_pod(
        &mut self,
        key: &Key,
        pod: Option<&Object>,
        work_queue: &mut WorkQueue,
    ) -> Result<(), String> {
        self.tas_pods.remove(key);
        let usage = match pod {
            Some(pod) if !has_topology_assignment(|key| pod.meta.annotation(key)) => PodUsage::of(pod)?,
            Some(pod) if pod.meta.deleting => {
                let Deleted { metadata } = pod.read()?;
                PodUsage::of(pod)?.map(|usage| usage.stopping_by(metadata.deletion_timestamp))
            }
            pod => {
                self.tas_pods.extend(pod.map(|pod| pod.meta.key.clone()));
                None
            }
        };
        self.set_usage(key, usage.as_ref(), work_queue);
        Ok(())
    }

    pub fn set_usage(&mut self, pod: &Key, new: Option<&PodUsage>, work_queue: &mut WorkQueue) {
        if self.pods.get(pod) == new {
            return;
        }
        let old = self.pods.remove(pod);
        self.pods.extend(new.map(|new| (pod.clone(), new.clone())));
        for (usage, sign) in old.iter().map(|old| (old, -1)).chain(new.map(|new| (new, 1))) {
            let change = if usage.stops_by.is_some() {
                self.set_terminating(&usage.node, pod, sign > 0);
                NodeChange::TerminatingPods
            } else {
                self.add(usage, sign);
                NodeChange::Usage
            };
            work_queue.invalidate(Invalidation::Node(change, usage.node.clone()));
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

    /// Sums a node's terminating pods. They become overdue together, when the last of them does.
    fn terminating_pods(&self, node: &Name, devices: &Devices) -> Option<TerminatingPods> {
        let usages = self.terminating.get(node)?.iter().filter_map(|pod| self.pods.get(pod));
        let Instant(last) = usages.clone().filter_map(|usage| usage.stops_by).map(instant).max()?;
        let mut used = self.device_usage(node, devices).terminating;
        for (resource, amount) in usages.flat_map(|usage| &usage.requests) {
            let total = used.entry(resource.clone()).or_default();
            *total = total.saturating_add(*amount);
        }
        let overdue_at = Instant(last.saturating_add(OVERDUE_AFTER_MILLIS));
        Some(TerminatingPods { used: used.into_iter().collect(), overdue_at })
    }

    fn add(&mut self, PodUsage { node, requests, .. }: &PodUsage, sign: Amount) {
        let used = self.used.entry(node.clone()).or_default();
        for (resource, amount) in requests {
            let total = used.entry(resource.clone()).or_default();
            *total = total.saturating_add(sign * amount);
        }
        used.retain(|_, total| *total > 0);
        if used.is_empty() {
            self.used.remove(node);
        }
    }

    fn device_usage(&self, node: &str, devices: &Devices) -> NodeDeviceUsage {
        devices.usage_on(node, |pod| match self.pods.get(pod) {
            Some(usage) => Some(if usage.stops_by.is_some() { Holder::Terminating } else { Holder::Other }),
            None => self.tas_pods.contains(pod).then_some(Holder::Assigned),
        })
    }

    /// Returns the event that tells the engine of one part of a node's present state.
    pub fn event(&self, change: NodeChange, node: &Name, devices: &Devices) -> Event {
        match change {
            NodeChange::Usage => {
                let mut used = self.used.get(node).cloned().unwrap_or_default();
                for (resource, amount) in self.device_usage(node, devices).non_tas {
                    let total = used.entry(resource).or_default();
                    *total = total.saturating_add(amount);
                }
                Event::NonTasUsage(node.clone(), used.into_iter().collect())
            }
            NodeChange::TerminatingPods => {
                Event::Terminating(node.clone(), self.terminating_pods(node, devices))
            }
            NodeChange::Spec => {
                Event::Node(node.clone(), self.nodes.get(node).map(|spec| devices.with_devices(node, spec)))
            }
        }
    }

    /// Returns the events that tell the engine of all nodes.
    pub fn events(&self, devices: &Devices) -> Vec<Event> {
        self.all_changes().into_iter().map(|(change, node)| self.event(change, node, devices)).collect()
    }

    /// Returns the events that make the engine forget all nodes, also those whose removal is among the `unsent` changes.
    pub fn retractions(&self, unsent: &BTreeSet<Invalidation>) -> Vec<Event> {
        let mut changes = self.all_changes();
        changes.extend(unsent.iter().filter_map(|invalidation| match invalidation {
            Invalidation::Node(change, node) => Some((*change, node)),
            _ => None,
        }));
        let (nothing, no_devices) = (Self::default(), Devices::default());
        changes.into_iter().map(|(change, node)| nothing.event(change, node, &no_devices)).collect()
    }

    fn all_changes(&self) -> BTreeSet<(NodeChange, &Name)> {
        // A node without pods may still have devices allocated.
        let usage = self.used.keys().chain(self.nodes.keys()).map(|node| (NodeChange::Usage, node));
        let terminating = self.terminating.keys().map(|node| (NodeChange::TerminatingPods, node));
        usage.chain(terminating).chain(self.nodes.keys().map(|node| (NodeChange::Spec, node))).collect()
    }
}

impl PodUsage {
    /// Returns `None` for a pod that is not bound, or has ended.
    pub fn of(pod: &Object) -> Result<Option<Self>, String> {
        let Stored::<PodSpec, Status> { spec, status, .. } = pod.stored()?;
        let has_ended = ["Succeeded", "Failed"].contains(&status.phase.as_str());
        Ok(spec.node_name.as_deref().filter(|_| !has_ended).map(|node| {
            let request = pod_request(&spec);
            let requests =
                request.iter().map(|(name, quantity)| (name.as_str().into(), amount(name, *quantity).max(0)));
            Self { node: node.into(), requests: requests.chain([(PODS.into(), 1)]).collect(), stops_by: None }
        }))
    }

    pub fn stopping_by(self, time: Time) -> Self {
        Self { stops_by: Some(time), ..self }
    }
}

#[cfg(test)]
mod tests {
    use roadstead_api::keys;
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures;

    #[test]
    fn a_change_to_a_pod_invalidates_its_node_and_gives_the_engine_the_new_totals() {
        let node = Name::from("node");
        let pods = |count: Amount| [("cpu".into(), 2000 * count), (PODS.into(), count)];
        let usage =
            |count| Event::NonTasUsage(node.clone(), pods(count).into_iter().filter(|_| count > 0).collect());
        let terminating = |count, seconds: i64| {
            let pods = TerminatingPods { used: pods(count).into(), overdue_at: Instant(seconds * 1000) };
            Event::Terminating(node.clone(), (count > 0).then_some(pods))
        };
        let tas = json!({keys::WORKLOAD: "w", keys::REQUIRED_TOPOLOGY: "rack"});
        let deleted = |annotations: &Value, grace_ends: i64| {
            let time = jiff::Timestamp::from_second(grace_ends).unwrap();
            json!({"metadata": {"annotations": annotations, "deletionTimestamp": time.to_string()}})
        };
        let mut node_usage = NodeUsage::default();
        for (step, name, patch, expected) in [
            ("not bound", "a", Some(json!({"spec": {"nodeName": null}})), None),
            ("bound", "a", Some(json!({})), Some(usage(1))),
            ("same requests", "a", Some(json!({"status": {"phase": "Running"}})), None),
            ("second pod", "b", Some(json!({})), Some(usage(2))),
            ("a non-TAS pod counts while it stops", "b", Some(deleted(&json!({}), 30)), None),
            ("removed", "b", None, Some(usage(1))),
            ("ended", "a", Some(json!({"status": {"phase": "Succeeded"}})), Some(usage(0))),
            ("TAS pod", "c", Some(json!({"metadata": {"annotations": tas}})), None),
            ("stuck two minutes after its grace", "c", Some(deleted(&tas, 60)), Some(terminating(1, 180))),
            ("the latest grace counts", "d", Some(deleted(&tas, 30)), Some(terminating(2, 180))),
            ("one has stopped", "c", None, Some(terminating(1, 150))),
            ("both have stopped", "d", None, Some(terminating(0, 0))),
        ] {
            let pod = patch.map(|patch| {
                let containers = json!([{"resources": {"requests": {"cpu": "2"}}}]);
                let mut pod = json!({"metadata": {}, "spec": {"nodeName": "node", "containers": containers}});
                json_patch::merge(&mut pod, &patch);
                fixtures::object(&pod)
            });
            let mut work_queue = WorkQueue::default();
            node_usage.observe_pod(&Key::new("ns", name), pod.as_ref(), &mut work_queue).unwrap();
            let events = work_queue.take_invalidations(|_| true).into_iter().map(|invalidation| {
                let Invalidation::Node(change, node) = invalidation else { panic!("{step}") };
                node_usage.event(change, &node, &Devices::default())
            });
            assert_eq!(Vec::from_iter(events), Vec::from_iter(expected), "{step}");
        }
    }
}
