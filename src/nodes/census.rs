//! The nodes, and what the pods that have no seat take of each.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use roadstead_api::pod::PodSpec;
use roadstead_engine::{Amount, Event, Name, NodeSpec, PODS};
use serde::Deserialize;

use crate::cluster::{Change, Key, Object, Stored};
use crate::model::nodes::node;
use crate::model::resources::{amount, pod_request};
use crate::model::topology::is_seated;

#[derive(Default)]
pub struct Census {
    nodes: HashMap<Name, Arc<NodeSpec>>,
    pods: HashMap<Key, Load>,
    used: HashMap<Name, BTreeMap<Name, Amount>>,
    /// The nodes of which the engine has yet to hear.
    edited: BTreeSet<Name>,
    reloaded: BTreeSet<Name>,
}

/// What one pod takes, and where.
#[derive(Clone, PartialEq)]
pub struct Load {
    node: Name,
    takes: Box<[(Name, Amount)]>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

impl Census {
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

    /// A seat counts whether or not its pod is there, so the pod does not.
    pub fn observe_pod(&mut self, key: &Key, pod: Option<&Object>) -> Result<(), String> {
        let unseated = pod.filter(|pod| !is_seated(|key| pod.meta.annotation(key)));
        self.set_load(key, unseated.map(Load::of).transpose()?.flatten().as_ref());
        Ok(())
    }

    pub fn set_load(&mut self, pod: &Key, new: Option<&Load>) {
        if self.pods.get(pod) != new {
            if let Some(old) = self.pods.remove(pod) {
                self.count(&old, -1);
            }
            if let Some(new) = new {
                self.count(new, 1);
                self.pods.insert(pod.clone(), new.clone());
            }
        }
    }

    fn count(&mut self, Load { node, takes }: &Load, sign: Amount) {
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
        let usage = |name: Name| {
            let used = self.used.get(&name).cloned().into_iter().flatten().collect();
            Event::NodeUse(name, used)
        };
        let spec = |name: Name| Event::Node(name.clone(), self.nodes.get(&name).cloned());
        let (reloaded, edited) = (std::mem::take(&mut self.reloaded), std::mem::take(&mut self.edited));
        reloaded.into_iter().map(usage).chain(edited.into_iter().map(spec)).collect()
    }

    /// What has the engine forget all that it was told.
    pub fn retract(mut self) -> Vec<Event> {
        self.edited.extend(self.nodes.drain().map(|(name, _)| name));
        self.reloaded.extend(self.used.drain().map(|(name, _)| name));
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
            Self { node: node.into(), takes: takes.chain([(PODS.into(), 1)]).collect() }
        }))
    }
}
