//! The cached record of one pod of a started job, with only what affects quota.

use roadstead_api::keys;
use roadstead_api::pod::PodSpec;
use roadstead_api::quantity::ResourceList;
use roadstead_api::time::Time;
use roadstead_model::cluster::{Key, Meta, Object};
use roadstead_model::resources::pod_request;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::jobs::kinds::pod::is_queued;

/// The Workload and pod set that a pod belongs to, and what the pod requests.
#[derive(Clone, Debug, PartialEq)]
pub struct PodRequest {
    pub workload: Key,
    pub pod_set: String,
    pub resources: ResourceList,
    pub has_device_claims: bool,
    /// True if the controller that started the job counts pods. The pods of a job that Kueue or an earlier release
    /// started are not deleted or gated for lack of an admission, since that rule did not apply at their start.
    pub is_enforced: bool,
}

/// A pod as a watch or the webhook shows it.
pub struct ObservedPod {
    pub request: PodRequest,
    pub gates: Vec<String>,
}

/// The record of every pod. It is small, since there may be tens of thousands.
pub struct Pod {
    pub workload: Key,
    pub uid: Box<str>,
    pub version: u64,
    pub created: Time,
    pub is_enforced: bool,
}

/// The extra record of a pod that has the quota gate.
pub struct Gated {
    pub request: PodRequest,
    pub other_gates: Vec<String>,
    /// The reason in the last event that said why the pod waits.
    pub last_reason: Option<&'static str>,
}

#[derive(Deserialize)]
struct Body<S> {
    spec: S,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Gates {
    #[serde(default)]
    scheduling_gates: Vec<Gate>,
}

#[derive(Deserialize)]
struct Gate {
    name: String,
}

impl ObservedPod {
    /// Returns `None` for a pod that is being deleted, that names no admission, or that is queued as a job of its own.
    pub fn read(pod: &Object) -> Result<Option<Self>, String> {
        let meta = &pod.meta;
        let names = meta.annotation(keys::WORKLOAD).zip(meta.label(keys::POD_SET));
        let Some((workload, pod_set)) = names.filter(|_| !meta.deleting && !is_queued(meta)) else {
            return Ok(None);
        };
        let (Body::<PodSpec> { spec }, Body::<Gates> { spec: gates }) = (pod.read()?, pod.read()?);
        let request = PodRequest {
            workload: meta.key.sibling(workload),
            pod_set: pod_set.into(),
            resources: pod_request(&spec),
            has_device_claims: !spec.resource_claims.is_empty(),
            is_enforced: meta.annotation(keys::ADMITTED_REQUESTS).is_some(),
        };
        Ok(Some(Self { request, gates: gates.scheduling_gates.into_iter().map(|gate| gate.name).collect() }))
    }

    pub fn is_gated(&self) -> bool {
        self.gates.iter().any(|gate| gate == keys::QUOTA_GATE)
    }

    pub fn other_gates(&self) -> Vec<String> {
        self.gates.iter().filter(|gate| *gate != keys::QUOTA_GATE).cloned().collect()
    }
}

impl Pod {
    pub fn meta(&self, key: &Key) -> Meta {
        Meta::identifying(key, &self.uid, self.version)
    }
}

/// Returns a merge patch that leaves a pod with only these scheduling gates.
pub fn scheduling_gates_patch(names: &[String]) -> Value {
    json!({"spec": {"schedulingGates": Vec::from_iter(names.iter().map(|name| json!({"name": name})))}})
}
