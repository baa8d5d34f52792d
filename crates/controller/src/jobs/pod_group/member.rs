//! The pods of a group, singly and by role: what their annotations say of the group, and which quota they use.

use jiff::{SignedDuration, Timestamp};
use roadstead_api::keys;
use roadstead_api::kueue::{PodSet, ReclaimablePods};
use roadstead_api::quantity::ResourceList;
use roadstead_api::time::Time;
use roadstead_model::cluster::{Meta, Object};
use roadstead_model::dependencies;
use roadstead_model::dependencies::ObjectReference;
use roadstead_model::resources::pod_request;
use serde::Deserialize;
use serde_json::Value;

use crate::config_cache::ConfigCache;
use crate::jobs::Job;
use crate::jobs::kinds::pod::mirrored_status_hash;
use crate::jobs::leader_worker_set::set_of;
use crate::workloads::{MAX_GRACE_PERIOD, Workload};

/// A group's Workload names each of its pods, and has to stay within the size limit of an object.
pub const MAX_PODS: usize = 5000;
/// A pod that still exists this long after the end of its grace period is assumed to be on a lost node.
const STUCK_AFTER: SignedDuration = SignedDuration::from_secs(30);

pub struct Member {
    /// How many pods the group has, if the pod's annotation is valid.
    size: Option<usize>,
    pub(super) request: Option<ResourceList>,
    dependencies: Vec<ObjectReference>,
    /// A hash of the status fields that are mirrored, so that thousands of statuses need not be compared in full.
    status_hash: u64,
    /// When the pod stops using quota, although it may still be terminating.
    pub(super) stuck_at: Option<Timestamp>,
}

impl Member {
    /// Returns `None` for a pod that is in no group.
    pub fn read(pod: &Object, document: &Value, pod_sets: &[PodSet]) -> Option<Self> {
        pod.meta.annotation_or_label(keys::GROUP_NAME)?;
        let mut dependencies = dependencies::of_pod(&document["spec"]);
        // A replica's workers find their leader by the name that this Service gives it.
        dependencies.extend(set_of(&pod.meta).and_then(|_| dependencies::subdomain_of(&document["spec"])));
        Some(Self {
            size: size(&pod.meta),
            request: pod_sets.first().and_then(request),
            dependencies,
            status_hash: mirrored_status_hash(document),
            stuck_at: pod.meta.deleting.then(|| end_of_grace(pod)?.checked_add(STUCK_AFTER).ok()).flatten(),
        })
    }
}

impl Job {
    /// True for a pod of a group. Such a job may end, or be replaced, while its Workload goes on.
    pub fn shares_workload(&self) -> bool {
        self.member.is_some()
    }

    pub(crate) fn group_size(&self) -> Option<usize> {
        self.member.as_ref()?.size
    }

    /// Returns the objects that the job refers to and that its Workload's pod sets may not show.
    pub fn own_dependencies(&self) -> &[ObjectReference] {
        self.member.as_ref().map_or(&[], |member| &member.dependencies)
    }

    /// True if a pod's copy has started or ended, and the pod is not known to show the copy's status yet.
    pub(crate) fn lacks_status_of(&self, copy: &Self) -> bool {
        let members = self.member.as_ref().zip(copy.member.as_ref());
        (copy.active || copy.ended.is_some())
            && members.is_none_or(|(home, copy)| home.status_hash != copy.status_hash)
    }
}

pub fn size(pod: &Meta) -> Option<usize> {
    pod.annotation(keys::GROUP_SIZE)?.parse().ok().filter(|size| (1..=MAX_PODS).contains(size))
}

pub fn is_not_retriable(pod: &Job) -> bool {
    pod.meta.annotation(keys::RETRIABLE) == Some("false")
}

/// Returns the request of one pod, or `None` if the pod also has resource claims, which a request does not show.
pub fn request(pod_set: &PodSet) -> Option<ResourceList> {
    pod_set.template.spec().ok().filter(|pod| pod.resource_claims.is_empty()).map(|pod| pod_request(&pod))
}

pub fn role(pod: &Job) -> &str {
    pod.pod_sets.first().map_or("", |pod_set| &pod_set.name)
}

pub fn is_live(pod: &Job) -> bool {
    !pod.meta.deleting && pod.ended.is_none()
}

/// True if the pod has been allowed to run, here or on a worker, and has not ended.
pub fn is_started(pod: &Job) -> bool {
    pod.ended.is_none() && (!pod.is_suspended() || pod.active || pod.in_doubt)
}

pub fn uses_quota(pod: &Job, now: Timestamp) -> bool {
    is_started(pod) && pod.member.as_ref().and_then(|member| member.stuck_at).is_none_or(|time| now < time)
}

/// A pod without the finalizer does not count. It is left from an earlier group of this name, or is counted already.
pub fn has_succeeded(pod: &Job) -> bool {
    pod.ended.as_ref().is_some_and(|end| end.reason == "Succeeded") && pod.meta.has_finalizer(keys::MANAGED)
}

/// Returns a succeeded pod's entry in `keys::SUCCEEDED_PODS`. Entries are short, since there may be thousands.
pub fn departure_entry(pod: &Job, workload: &Workload) -> Option<String> {
    let pod_set = workload.spec.pod_sets.iter().position(|pod_set| pod_set.name == role(pod))?;
    Some(format!("{pod_set}={}", &pod.meta.uid[..pod.meta.uid.floor_char_boundary(13)]))
}

fn end_of_grace(pod: &Object) -> Option<Timestamp> {
    #[derive(Deserialize)]
    struct Pod {
        metadata: Deletion,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Deletion {
        deletion_timestamp: Time,
        #[serde(default)]
        deletion_grace_period_seconds: i64,
    }
    let Deletion { deletion_timestamp, deletion_grace_period_seconds } = pod.read::<Pod>().ok()?.metadata;
    // The user chooses the grace period, and must not be able to keep a preemptor waiting with a long one.
    let excess = SignedDuration::from_secs(deletion_grace_period_seconds).saturating_sub(MAX_GRACE_PERIOD);
    Timestamp::from(deletion_timestamp).checked_sub(excess.max(SignedDuration::ZERO)).ok()
}

pub struct RolePods<'a> {
    pub pod_set: &'a PodSet,
    request: Option<ResourceList>,
    pub succeeded: usize,
    /// For how many of the pod set's pods a serving group has released the quota.
    pub scaled_down: usize,
    /// How many pods are being deleted, and still run.
    pub terminating: usize,
    /// The live pods that the pod set's quota is for.
    pub assigned: Vec<&'a Job>,
}

impl<'a> RolePods<'a> {
    pub fn new(pod_set: &'a PodSet) -> Self {
        let request = request(pod_set);
        Self { pod_set, request, succeeded: 0, scaled_down: 0, terminating: 0, assigned: Vec::new() }
    }

    pub fn is_role_of(&self, pod: &Job) -> bool {
        role(pod) == self.pod_set.name
    }

    /// True if the pod has this role and fits it. A role is only an annotation, so a waiting pod's request is checked.
    pub fn covers(&self, pod: &Job, cache: &ConfigCache) -> bool {
        let same_request = self.request.is_some()
            && pod.member.as_ref().is_some_and(|member| member.request == self.request);
        self.is_role_of(pod)
            && (same_request || is_started(pod) || pod.fits(self.pod_set, &cache.effective_requests))
    }

    pub fn size(&self) -> usize {
        usize::try_from(self.pod_set.count).unwrap_or(0).saturating_sub(self.scaled_down)
    }

    pub fn lacks_pods(&self) -> bool {
        self.succeeded + self.assigned.len() < self.size()
    }

    /// Returns the assigned pods that may run. A replacement waits until the pod that it replaces has stopped.
    pub fn runnable(&self) -> impl Iterator<Item = &'a Job> {
        let free = self.size().saturating_sub(self.succeeded + self.terminating);
        let pods = self.assigned.iter().copied().enumerate();
        pods.filter_map(move |(index, pod)| (index < free || is_started(pod)).then_some(pod))
    }

    /// Returns the pods whose quota is no longer needed. `replicas` is how many pods a serving group wants, if known.
    pub fn reclaimable(&self, replicas: Option<usize>) -> Option<ReclaimablePods> {
        let running = self.terminating + self.assigned.iter().filter(|pod| is_started(pod)).count();
        let unneeded = match replicas {
            Some(replicas) => (self.size() + self.scaled_down).saturating_sub(replicas.max(running).max(1)),
            None => self.succeeded.min(self.size()) + self.scaled_down,
        };
        let count = unneeded.try_into().ok().filter(|count| *count > 0)?;
        Some(ReclaimablePods { name: self.pod_set.name.clone(), count })
    }
}
