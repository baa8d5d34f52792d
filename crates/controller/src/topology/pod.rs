//! A pod that has a seat, or waits to be told which.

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

use super::node_usage::Load;
use crate::workloads::STATUS_MANAGER;

/// The node labels of one lowest domain.
pub type Domain = BTreeMap<String, String>;

pub struct Pod {
    pub meta: Meta,
    spec: Spec,
    /// It has one once it is bound.
    pub load: Option<Load>,
    pub due: Option<Due>,
}

/// What is to be done with a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Due {
    /// It stands until the pod is seen there, so that its seat goes to no other meanwhile.
    SendTo(Domain),
    /// It was sent to a seat that has since moved, and a pod's selector cannot follow.
    Replace,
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
    /// With its Workload. One that is being deleted has given up its seat: its replacement may come at once.
    pub fn read(object: &Object) -> Result<Option<(Key, Self)>, String> {
        let is_ours = has_topology_assignment(|key| object.meta.annotation(key)) && !object.meta.deleting;
        let Some(workload) = object.meta.annotation(keys::WORKLOAD).filter(|_| is_ours) else {
            return Ok(None);
        };
        let Stored::<Spec> { meta, spec, .. } = object.stored()?;
        // A pod that waits for quota must not take the domain of one that has it.
        if spec.scheduling_gates.iter().any(|gate| gate.name == keys::QUOTA_GATE) {
            return Ok(None);
        }
        Ok(Some((meta.key.sibling(workload), Self { meta, spec, load: Load::of(object)?, due: None })))
    }

    pub fn pod_set(&self) -> &str {
        self.meta.label(keys::POD_SET).unwrap_or_default()
    }

    /// One that names no pod set may be of any.
    pub fn may_be_of(&self, pod_set: &str) -> bool {
        ["", pod_set].contains(&self.pod_set())
    }

    pub fn is_gated(&self) -> bool {
        self.spec.scheduling_gates.iter().any(|gate| gate.name == keys::TOPOLOGY_GATE)
    }

    pub fn is_bound(&self) -> bool {
        self.load.is_some()
    }

    pub fn host(&self) -> Option<&str> {
        self.spec.node_selector.get(HOSTNAME).or(self.spec.node_name.as_ref()).map(String::as_str)
    }

    /// The one that it has been sent to, or is about to be.
    pub fn domain(&self, levels: &[String]) -> Option<Domain> {
        let selected = |level: &String| Some((level.clone(), self.spec.node_selector.get(level)?.clone()));
        match &self.due {
            _ if !self.is_gated() => levels.iter().map(selected).collect(),
            Some(Due::SendTo(domain)) => Some(domain.clone()),
            _ => None,
        }
    }

    /// Its position among the `count` pods of its set, if its labels say.
    pub fn rank(&self, request: &TopologyRequest, count: u64) -> Option<u64> {
        let number = |label: &str| self.meta.label(label)?.parse::<u64>().ok();
        let before = match request.sub_group_index_label.as_deref().zip(request.sub_group_count) {
            Some((label, groups)) => {
                number(label)?.checked_mul(count.checked_div(groups.try_into().ok()?)?)?
            }
            None => 0,
        };
        let offset = self.meta.annotation(keys::INDEX_OFFSET).map_or(Some(0), |it| it.parse().ok())?;
        number(request.pod_index_label.as_deref()?)?.checked_add(before)?.checked_sub(offset)
    }

    pub fn next_write(&self, now: Timestamp) -> Option<Write> {
        match self.due.as_ref()? {
            Due::SendTo(domain) => {
                let others =
                    self.spec.scheduling_gates.iter().filter(|gate| gate.name != keys::TOPOLOGY_GATE);
                let gates: Vec<_> = others.map(|gate| json!({"name": gate.name})).collect();
                let patch = json!({"spec": {"nodeSelector": domain, "schedulingGates": gates}});
                self.is_gated().then(|| Write::merge(Lane::Lifecycle, &self.meta, patch))
            }
            Due::Replace => (!self.is_bound()).then(|| self.fail(now)),
        }
    }

    /// The condition is Kueue's, so that a Job's `podFailurePolicy` can keep the pod from counting as a failure.
    fn fail(&self, now: Timestamp) -> Write {
        let message = "It was sent to a node that can no longer take it.";
        let condition = json!({
            "type": "TerminatedByKueue", "status": "True", "reason": "UnschedulableOnAssignedNode",
            "message": message, "lastTransitionTime": Time::from(now),
        });
        let status = json!({"phase": "Failed", "message": message, "conditions": [condition]});
        Write::replace_status(Lane::Lifecycle, &self.meta, status)
            .with_events([self.note("PodTerminatedByKueue", message)])
    }

    pub fn note(&self, reason: &str, message: &str) -> KubeEvent {
        KubeEvent::new(Kind::POD, &self.meta, STATUS_MANAGER, reason, message)
    }
}
