//! WorkloadPriorityClass: a priority for queueing and preemption that is separate from pod priority.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The fields of a WorkloadPriorityClass, which has no `spec`.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "kueue.x-k8s.io", version = "v1beta2", kind = "WorkloadPriorityClass")]
#[kube(shortname = "wpc", no_spec)]
#[kube(doc = "A priority in the queue that leaves pod priority alone. Jobs name it in the label \
              kueue.x-k8s.io/priority-class; those that name none get the class called \
              default, if it exists.")]
pub struct WorkloadPriorityClassFields {
    /// The priority. A workload with a higher value goes first.
    pub value: i32,
    /// A note for users on when to choose this class.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 2048))]
    pub description: String,
}
