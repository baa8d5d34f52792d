//! One pod of a group: what its annotations say of the group, and whether it uses quota.

use jiff::{SignedDuration, Timestamp};
use roadstead_api::keys;
use roadstead_api::kueue::PodSet;
use roadstead_api::quantity::ResourceList;
use roadstead_api::time::Time;
use roadstead_model::cluster::{Meta, Object};
use roadstead_model::dependencies::{self, ObjectReference};
use roadstead_model::resources::pod_request;
use serde::Deserialize;
use serde_json::Value;

use crate::jobs::Job;
use crate::jobs::kinds::pod::mirrored_status_hash;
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
        Some(Self {
            size: size(&pod.meta),
            request: pod_sets.first().and_then(request),
            dependencies: dependencies::of_pod(&document["spec"]),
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

/// Returns a succeeded pod's entry in the annotation `keys::DEPARTED`. Entries are short, since there may be thousands.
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
