//! LocalQueue: the queue that a namespace's jobs name, which points to a ClusterQueue.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::cluster_queue::FlavorUsage;
use super::quota::{FairSharing, StopPolicy, Summary, check_weight};
use crate::meta::Conditions;
use crate::quantity::ResourceList;
use crate::schema;
use crate::time::Time;
use crate::validation::{FieldErrors, Validate};

/// Where the queue's jobs go.
#[serde_with::skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "kueue.x-k8s.io", version = "v1beta2", kind = "LocalQueue", namespaced)]
#[kube(shortname = "queue", shortname = "queues", shortname = "lq", status = "LocalQueueStatus")]
#[kube(doc = "A namespace's queue into a ClusterQueue. Jobs name it in the label kueue.x-k8s.io/queue-name.")]
#[serde(rename_all = "camelCase", default)]
pub struct LocalQueueSpec {
    /// The ClusterQueue whose quota this queue's jobs use. This field cannot be changed.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(transform = schema::object_name, transform = schema::immutable)]
    pub cluster_queue: String,
    /// `Hold` admits nothing more and lets admitted workloads finish. `HoldAndDrain` evicts them too.
    pub stop_policy: StopPolicy,
    /// This queue's weight among the LocalQueues of its ClusterQueue, under admission fair sharing.
    pub fair_sharing: Option<FairSharing>,
}

/// The queue's pending workloads, and the quota that its other workloads use.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LocalQueueStatus {
    /// `Active` says whether the queue's workloads can be admitted, and if not, why.
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// How many workloads wait for quota.
    pub pending_workloads: i32,
    /// How many workloads have reserved quota, whether they are admitted or still being checked.
    pub reserving_workloads: i32,
    /// How many workloads are admitted and not finished.
    pub admitted_workloads: i32,
    /// The quota of the workloads that have reserved quota, admitted or not.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(transform = schema::keyed_by_name)]
    pub flavors_reservation: Vec<FlavorUsage>,
    /// The quota of the admitted workloads.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(transform = schema::keyed_by_name)]
    pub flavors_usage: Vec<FlavorUsage>,
    /// The queue's recent usage, under admission fair sharing.
    pub fair_sharing: Option<LocalFairSharingStatus>,
    /// The state of the queue, in words for `kubectl describe`. Programs should use the visibility API.
    pub summary: Option<Summary>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LocalFairSharingStatus {
    /// Always 0. The order of LocalQueues follows from `admissionFairSharingStatus`.
    pub weighted_share: i64,
    /// The queue's recent usage, which decays with time.
    pub admission_fair_sharing_status: Option<RecentUsage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RecentUsage {
    /// A moving average of the quota that the queue's workloads have used.
    pub consumed_resources: ResourceList,
    /// When the average was last updated.
    pub last_update: Time,
}

impl Validate for LocalQueueSpec {
    fn check(&self, errors: &mut FieldErrors) {
        if self.cluster_queue.is_empty() {
            errors.add_invalid("spec.clusterQueue", "name the ClusterQueue that this queue points to");
        }
        check_weight(errors, self.fair_sharing.as_ref());
    }
}
