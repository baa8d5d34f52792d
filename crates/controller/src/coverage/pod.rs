//! The records of a started job's pods, by pod set, and the check whether the admission covers another pod.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use jiff::Timestamp;
use roadstead_api::devices::PodClaim;
use roadstead_api::keys;
use roadstead_api::pod::PodSpec;
use roadstead_api::quantity::ResourceList;
use roadstead_api::time::Time;
use roadstead_model::cluster::{Key, Kind, Meta, Object, Writer};
use roadstead_model::messages::Reason;
use roadstead_model::resources::pod_request;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::config_cache::ConfigCache;
use crate::jobs::kinds::pod::is_queued;
use crate::workloads::slices::chain_in;
use crate::workloads::{JobReport, PodSetQuota, Scheduler, Shrink, Workload};

/// The scheduling gates that keep a pod waiting until its job's admission covers it. An elastic job has the second in
/// its templates.
pub const QUOTA_GATES: [&str; 2] = [keys::QUOTA_GATE, keys::ELASTIC_JOB];

/// The Workload and pod set that a pod belongs to, and what the pod requests.
#[derive(Clone, Debug, PartialEq)]
pub struct PodRequest {
    /// The Workload, or the chain of an elastic job's Workloads.
    pub workload: Key,
    pub pod_set: String,
    pub resources: ResourceList,
    pub claims: Vec<PodClaim>,
    /// The name of the object that has created the pod.
    pub owner: Option<Box<str>>,
    /// Empty until the API server has stored the pod.
    pub uid: Box<str>,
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
pub(crate) struct Gate {
    pub name: String,
}

impl ObservedPod {
    /// Returns `None` for a pod that is being deleted, that names no admission, or that is queued as a job of its own.
    pub fn read(pod: &Object) -> Result<Option<Self>, String> {
        let meta = &pod.meta;
        let names = chain_in(|key| meta.annotation(key)).zip(meta.label(keys::POD_SET));
        let Some((workload, pod_set)) = names.filter(|_| !meta.deleting && !is_queued(meta)) else {
            return Ok(None);
        };
        let (Body::<PodSpec> { spec }, Body::<Gates> { spec: gates }) = (pod.read()?, pod.read()?);
        let request = PodRequest {
            workload: meta.key.sibling(workload),
            pod_set: pod_set.into(),
            resources: pod_request(&spec),
            claims: spec.resource_claims,
            owner: meta.controller.as_ref().map(|owner| owner.name.as_str().into()),
            uid: meta.uid.as_str().into(),
            is_enforced: meta.annotation(keys::ADMITTED_REQUESTS).is_some(),
        };
        Ok(Some(Self { request, gates: gates.scheduling_gates.into_iter().map(|gate| gate.name).collect() }))
    }

    pub fn is_gated(&self) -> bool {
        self.has_any_of(&QUOTA_GATES)
    }

    pub fn other_gates(&self) -> Vec<String> {
        self.gates_other_than(&QUOTA_GATES)
    }

    pub fn has_any_of(&self, gates: &[&str]) -> bool {
        self.gates.iter().any(|gate| gates.contains(&gate.as_str()))
    }

    pub fn gates_other_than(&self, gates: &[&str]) -> Vec<String> {
        self.gates.iter().filter(|gate| !gates.contains(&gate.as_str())).cloned().collect()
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

#[derive(Default)]
pub struct PodSetPods {
    pub name: String,
    /// The pods that the scheduler may bind, or has bound.
    pub running: HashSet<Key>,
    pub gated: BTreeMap<Key, Gated>,
    /// The gated pods whose gate is being removed. They count as running.
    pub ungating: BTreeSet<Key>,
    /// The pods that the webhook has allowed and the watch has not shown yet, by the ID of their request. Each entry
    /// expires, since the API server may refuse a pod after the webhook has answered.
    pub expected: HashMap<String, Timestamp>,
    /// The most that one of the running pods has requested.
    pub largest: ResourceList,
    /// The running pods whose own ResourceClaims have yet to be checked, or are larger than the admission.
    pub unverified: BTreeSet<Key>,
}

/// Why an admission does not cover a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Uncovered {
    NotAdmitted,
    DeviceClaims,
    Oversized,
    PodSetFull,
    OtherStage,
    Upgrade,
}

impl PodSetPods {
    /// Returns how many pods use the admission, or are about to.
    pub fn used(&self) -> usize {
        self.running.len() + self.expected.len() + self.ungating.len()
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty() && self.gated.is_empty() && self.expected.is_empty()
    }
}

/// What a pod is checked against: its Workload, the state of the Workload's job, and the queues.
#[derive(Clone, Copy)]
pub struct AdmissionView<'a> {
    pub workload: Option<&'a Workload>,
    pub job: &'a JobReport,
    pub cache: &'a ConfigCache,
    pub shrink: Option<&'a Shrink>,
    /// Why no more pods may start for now, whatever the counts are.
    pub pause: Option<Uncovered>,
}

impl<'a> AdmissionView<'a> {
    /// Returns the view for the pods that name this Workload or chain.
    pub fn of(name: &Key, job: &'a JobReport, scheduler: &'a Scheduler) -> Self {
        let workload = scheduler.covering(name);
        let shrink = workload.and_then(|workload| scheduler.shrink(&workload.meta.key));
        Self { workload, job, cache: scheduler.cache(), shrink, pause: None }
    }

    /// Pauses an elastic job while a write to its slice is in flight, since that write may be lowering the counts.
    pub fn with_writes(self, writer: &Writer) -> Self {
        let is_written = |workload: &Workload| writer.is_busy(&workload.meta.key.of(Kind::WORKLOAD));
        let is_paused = !self.job.sizes().is_empty() && self.workload.is_some_and(is_written);
        Self { pause: is_paused.then_some(Uncovered::PodSetFull), ..self }
    }

    /// Returns how many pods of a pod set preemptors leave to the job.
    pub fn limit(&self, pod_set: &str) -> usize {
        let limit = self.shrink.and_then(|shrink| shrink.limit(pod_set));
        limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
    }

    /// Returns how many pods of a pod set an elastic job still wants.
    pub fn wanted(&self, pod_set: &str) -> usize {
        let size = self.job.sizes().iter().find(|size| size.name == pod_set);
        size.and_then(|size| size.wanted.try_into().ok()).unwrap_or(usize::MAX)
    }

    /// True if the pod set `later` runs on quota that `earlier` may have used, so that the two must not run together.
    pub fn follows(&self, later: &str, earlier: &str) -> bool {
        let Some(workload) = self.workload.filter(|workload| workload.status.reuses_quota()) else {
            return false;
        };
        let index = |name: &str| workload.spec.pod_sets.iter().position(|pod_set| pod_set.name == name);
        let bit = || self.job.stages().get(index(later)?)?.checked_shr(index(earlier)?.try_into().ok()?);
        bit().is_some_and(|bits| bits & 1 == 1)
    }

    /// Returns the Workload, if it has reserved quota.
    pub fn reserved(&self) -> Option<&'a Workload> {
        self.workload.filter(|workload| workload.status.reservation().is_some())
    }

    /// True for a pod of an upgrade's new cluster, until both clusters have quota. Such a pod must not take the quota of a
    /// pod that the serving cluster is about to replace.
    fn awaits_quota_to_upgrade(&self, pod: &PodRequest, Workload { spec, .. }: &Workload) -> bool {
        let new_child = self.job.progress().and_then(|progress| progress.size.as_ref()?.new_child.as_ref());
        new_child.is_some_and(|child| pod.owner.as_deref() == Some(child.name()))
            && self.job.sizes().iter().zip(&spec.pod_sets).any(|(size, charged)| size.wanted > charged.count)
    }

    /// Checks that the Workload's admission covers one more pod, beside `used` others of the pod set.
    pub fn check(&self, pod: &PodRequest, used: usize) -> Result<(), Uncovered> {
        let is_managed = self.workload.is_some_and(|workload| !workload.status.is_finished())
            && *self.job != JobReport::Unmanaged;
        if !is_managed && !pod.is_enforced {
            return Ok(());
        }
        let lets_pods_start = |Workload { meta, status, .. }: &&Workload| {
            status.is_admitted() && !status.is_evicted() && !meta.deleting
        };
        let workload = self.workload.filter(lets_pods_start).ok_or(Uncovered::NotAdmitted)?;
        let quota = PodSetQuota::of(workload, &pod.pod_set, self.cache).ok_or(Uncovered::NotAdmitted)?;
        let request = match pod.with_claims(workload, self.cache) {
            None if !pod.is_enforced => Cow::Borrowed(&pod.resources),
            request => request.ok_or(Uncovered::DeviceClaims)?,
        };
        // A pod that is not enforced may go on using the resources for which its queue has no quota.
        let request = if pod.is_enforced { request } else { Cow::Owned(quota.with_quota(&request)) };
        if let Some(cause) = self.pause {
            Err(cause)
        } else if self.awaits_quota_to_upgrade(pod, workload) {
            Err(Uncovered::Upgrade)
        } else if used >= quota.pods.min(self.limit(&pod.pod_set)) {
            Err(Uncovered::PodSetFull)
        } else if !quota.covers(&request) {
            Err(Uncovered::Oversized)
        } else {
            Ok(())
        }
    }
}

impl Uncovered {
    pub fn reason_for(self, pod: &Key, PodRequest { workload, pod_set, .. }: &PodRequest) -> Reason {
        let workload = workload.name();
        let (reason, cause) = match self {
            Self::NotAdmitted => (
                "NotAdmitted",
                format!(
                    "Workload {workload:?} has no quota for pod set {pod_set:?}. The job is being stopped, has ended or is deleted. If the pod stays, delete the object that created it."
                ),
            ),
            Self::DeviceClaims => (
                "UnchargedDevices",
                format!(
                    "One of its spec.resourceClaims cannot be charged. Each must name a ResourceClaimTemplate that exists and whose classes have quota, or a ResourceClaim that Workload {workload:?} was admitted with."
                ),
            ),
            Self::Oversized => (
                "OversizedPod",
                format!(
                    "The pod requests more than Workload {workload:?} was admitted with for each pod of {pod_set:?}. It starts once the queue has quota for the difference."
                ),
            ),
            Self::OtherStage => (
                "OtherStage",
                "It starts when the stage of its job that uses the same quota has ended.".into(),
            ),
            Self::Upgrade => (
                "PodSetFull",
                "It starts when its service has quota for both the old and the new cluster.".into(),
            ),
            Self::PodSetFull => (
                "PodSetFull",
                format!(
                    "Its job has no quota for another pod of {pod_set:?}. It starts when one of them ends, or when the job gets more quota."
                ),
            ),
        };
        Reason::new(reason, format!("Pod {:?} is gated. {cause}", pod.name()))
    }
}
