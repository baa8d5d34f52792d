//! A TAS pod: a pod that a topology assignment covers, or that is gated until its domain is chosen.

use std::collections::BTreeMap;

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::TopologyRequest;
use roadstead_api::time::Time;
use roadstead_engine::HOSTNAME;
use roadstead_model::cluster::{Key, Kind, KubeEvent, Lane, Meta, Object, Stored, Write};
use roadstead_model::topology::has_topology_assignment;
use serde::Deserialize;
use serde_json::json;

use super::node_usage::PodUsage;
use crate::workloads::STATUS_MANAGER;

/// The node labels that identify a domain of the lowest level.
pub type Domain = BTreeMap<String, String>;

pub struct Pod {
    pub meta: Meta,
    spec: Spec,
    /// `None` until the pod is bound.
    pub usage: Option<PodUsage>,
    pub action: Option<Action>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Ungate the pod into this domain. The choice is kept until the watch shows it, so no other pod takes the place.
    Ungate(Domain),
    /// Fail the pod. The assignment no longer has a place in its domain, and a pod's node selector cannot be changed.
    Fail,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Spec {
    node_name: Option<String>,
    node_selector: Domain,
    scheduling_gates: Vec<Gate>,
}

#[derive(Deserialize)]
struct Gate {
    name: String,
}

impl Pod {
    /// Returns a TAS pod with its Workload's key. A terminating pod gives `None`: its replacement may take its place.
    pub fn read(object: &Object) -> Result<Option<(Key, Self)>, String> {
        let is_tas_pod = has_topology_assignment(|key| object.meta.annotation(key)) && !object.meta.deleting;
        let Some(workload) = object.meta.annotation(keys::WORKLOAD).filter(|_| is_tas_pod) else {
            return Ok(None);
        };
        let Stored::<Spec> { meta, spec, .. } = object.stored()?;
        // A pod that waits for quota must not take the place of a pod that has quota.
        if spec.scheduling_gates.iter().any(|gate| gate.name == keys::QUOTA_GATE) {
            return Ok(None);
        }
        let workload = meta.key.sibling(workload);
        Ok(Some((workload, Self { meta, spec, usage: PodUsage::of(object)?, action: None })))
    }

    pub fn pod_set(&self) -> &str {
        self.meta.label(keys::POD_SET).unwrap_or_default()
    }

    /// Whether the pod may belong to this pod set. A pod without the pod set label may belong to any.
    pub fn may_belong_to(&self, pod_set: &str) -> bool {
        ["", pod_set].contains(&self.pod_set())
    }

    pub fn is_gated(&self) -> bool {
        self.spec.scheduling_gates.iter().any(|gate| gate.name == keys::TOPOLOGY_GATE)
    }

    pub fn is_bound(&self) -> bool {
        self.usage.is_some()
    }

    pub fn host(&self) -> Option<&str> {
        self.spec.node_selector.get(HOSTNAME).or(self.spec.node_name.as_ref()).map(String::as_str)
    }

    /// Returns the domain that the pod was ungated into, or is about to be.
    pub fn domain(&self, levels: &[String]) -> Option<Domain> {
        let selected = |level: &String| Some((level.clone(), self.spec.node_selector.get(level)?.clone()));
        match &self.action {
            _ if !self.is_gated() => levels.iter().map(selected).collect(),
            Some(Action::Ungate(domain)) => Some(domain.clone()),
            _ => None,
        }
    }

    /// Returns the pod's rank among the `count` pods of its pod set, if its labels give one.
    pub fn rank(&self, request: &TopologyRequest, count: u64) -> Option<u64> {
        let number = |label: &str| self.meta.label(label)?.parse::<u64>().ok();
        let first_of_group = match request.sub_group_index_label.as_deref().zip(request.sub_group_count) {
            Some((label, groups)) => {
                number(label)?.checked_mul(count.checked_div(groups.try_into().ok()?)?)?
            }
            None => 0,
        };
        let offset =
            self.meta.annotation(keys::INDEX_OFFSET).map_or(Some(0), |offset| offset.parse().ok())?;
        number(request.pod_index_label.as_deref()?)?.checked_add(first_of_group)?.checked_sub(offset)
    }

    pub fn next_write(&self, now: Timestamp) -> Option<Write> {
        match self.action.as_ref()? {
            Action::Ungate(domain) => {
                let others = self.spec.scheduling_gates.iter().filter(|it| it.name != keys::TOPOLOGY_GATE);
                let gates: Vec<_> = others.map(|gate| json!({"name": gate.name})).collect();
                let patch = json!({"spec": {"nodeSelector": domain, "schedulingGates": gates}});
                self.is_gated().then(|| Write::merge(Lane::Lifecycle, &self.meta, patch))
            }
            Action::Fail => (!self.is_bound()).then(|| self.fail(now)),
        }
    }

    /// Fails the pod with Kueue's condition, which a Job's `podFailurePolicy` can ignore.
    fn fail(&self, now: Timestamp) -> Write {
        let message = "The pod was assigned to a node that can no longer take it.";
        let condition = json!({
            "type": "TerminatedByKueue", "status": "True", "reason": "UnschedulableOnAssignedNode",
            "message": message, "lastTransitionTime": Time::from(now),
        });
        let status = json!({"phase": "Failed", "message": message, "conditions": [condition]});
        Write::replace_status(Lane::Lifecycle, &self.meta, status)
            .with_events([self.event("PodTerminatedByKueue", message)])
    }

    pub fn event(&self, reason: &str, message: &str) -> KubeEvent {
        KubeEvent::new(Kind::POD, &self.meta, STATUS_MANAGER, reason, message)
    }
}
