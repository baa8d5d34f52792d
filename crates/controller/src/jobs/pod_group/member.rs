//! What a pod says of its group.

use jiff::{SignedDuration, Timestamp};
use roadstead_api::keys;
use roadstead_api::kueue::PodSet;
use roadstead_api::quantity::ResourceList;
use roadstead_api::time::Time;
use roadstead_model::cluster::{Meta, Object};
use roadstead_model::dependencies;
use roadstead_model::dependencies::ObjectReference;
use roadstead_model::resources::pod_request;
use serde::Deserialize;
use serde_json::Value;

use crate::jobs::kinds::pod::digest_of_mirrored;
use crate::workloads::LONGEST_GRACE;

/// A group's Workload names each of its pods, and has to stay within the size of an object.
pub const MOST_PODS: usize = 5000;
/// How long after the end of its grace period a pod that is still there is put down to a lost node.
const LINGERING: SignedDuration = SignedDuration::from_secs(30);

pub struct Member {
    /// How many pods the group has, if its annotation is valid.
    pub size: Option<usize>,
    pub request: Option<ResourceList>,
    pub needs: Vec<ObjectReference>,
    /// A hash of what its status would show at home, so that thousands need not be compared in full.
    pub shown: u64,
    /// When it ceases to hold quota although it may still be terminating.
    pub overdue_at: Option<Timestamp>,
}

impl Member {
    /// `None` for a pod that is in no group.
    pub fn read(pod: &Object, document: &Value, pod_sets: &[PodSet]) -> Option<Self> {
        pod.meta.annotation_or_label(keys::GROUP_NAME)?;
        Some(Self {
            size: size(&pod.meta),
            request: pod_sets.first().and_then(request),
            needs: dependencies::of_pod(&document["spec"]),
            shown: digest_of_mirrored(document),
            overdue_at: pod.meta.deleting.then(|| end_of_grace(pod)?.checked_add(LINGERING).ok()).flatten(),
        })
    }
}

pub fn size(pod: &Meta) -> Option<usize> {
    pod.annotation(keys::GROUP_SIZE)?.parse().ok().filter(|size| (1..=MOST_PODS).contains(size))
}

/// `None` if the request does not say all that its pods need.
pub fn request(pod_set: &PodSet) -> Option<ResourceList> {
    pod_set.template.spec().ok().filter(|pod| pod.resource_claims.is_empty()).map(|pod| pod_request(&pod))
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
    // The pod's owner chooses the grace period, and must not be able to keep a preemptor waiting by it.
    let beyond = SignedDuration::from_secs(deletion_grace_period_seconds).saturating_sub(LONGEST_GRACE);
    Timestamp::from(deletion_timestamp).checked_sub(beyond.max(SignedDuration::ZERO)).ok()
}
