//! The head or one worker group of a RayCluster, and how many pods it should have.

use serde_json::Value;

use super::cache::Resource;
use super::{items, labels};

pub struct Group<'a> {
    pub name: &'a str,
    pub node_type: &'static str,
    pub spec: &'a Value,
}

impl<'a> Group<'a> {
    pub fn head(cluster_spec: &'a Value) -> Self {
        Self { name: "headgroup", node_type: labels::HEAD, spec: &cluster_spec["headGroupSpec"] }
    }

    /// Returns the head, and then the worker groups.
    pub fn all(cluster_spec: &'a Value) -> impl Iterator<Item = Self> {
        let workers = items(&cluster_spec["workerGroupSpecs"]).iter().map(|spec| Self {
            name: spec["groupName"].as_str().unwrap_or_default(),
            node_type: labels::WORKER,
            spec,
        });
        [Self::head(cluster_spec)].into_iter().chain(workers)
    }

    pub fn is_head(&self) -> bool {
        self.node_type == labels::HEAD
    }

    pub fn replicas(&self) -> usize {
        let number = |field: &str| self.spec[field].as_u64().and_then(|number| usize::try_from(number).ok());
        if self.is_head() {
            return 1;
        }
        if self.is_suspended() {
            return 0;
        }
        let capped = number("replicas").unwrap_or(0).min(number("maxReplicas").unwrap_or(usize::MAX));
        let replicas = capped.max(number("minReplicas").unwrap_or(0));
        replicas.saturating_mul(number("numOfHosts").unwrap_or(1).max(1))
    }

    pub fn members<'p>(&self, pods: &[&'p Resource]) -> Vec<&'p Resource> {
        let is_member = |pod: &&Resource| {
            pod.meta.label(labels::NODE_TYPE) == Some(self.node_type)
                && pod.meta.label(labels::GROUP) == Some(self.name)
        };
        pods.iter().copied().filter(is_member).collect()
    }

    /// Returns the members that have ended, are named in `workersToDelete`, or are surplus. With autoscaling, only the
    /// autoscaler chooses the workers to delete, so lowering `replicas` alone deletes none.
    pub fn to_delete<'p>(&self, pods: &[&'p Resource], is_autoscaled: bool) -> Vec<&'p Resource> {
        let named = items(&self.spec["scaleStrategy"]["workersToDelete"]);
        let is_named = |pod: &Resource| named.iter().any(|name| name == pod.meta.key.name());
        let remaining = self.members(pods).into_iter().filter(|pod| !pod.meta.deleting);
        let (mut to_delete, healthy): (Vec<_>, Vec<_>) =
            remaining.partition(|pod| pod.is_ended_pod() || is_named(pod));
        if !is_autoscaled || self.is_suspended() {
            to_delete.extend(healthy.into_iter().skip(self.replicas()));
        }
        to_delete
    }

    fn is_suspended(&self) -> bool {
        self.spec["suspend"] == true
    }
}
