//! The labels and annotations that KubeRay puts on the objects that it creates.

use roadstead_model::cluster::Meta;

/// On every pod and Job, with the value `OPERATOR`.
pub const CREATED_BY: &str = "app.kubernetes.io/created-by";
pub const OPERATOR: &str = "kuberay-operator";

/// On a RayJob's RayCluster, submitter Job and submitter pods: the name of the RayJob.
pub const ORIGIN_NAME: &str = "ray.io/originated-from-cr-name";
pub const ORIGIN_KIND: &str = "ray.io/originated-from-crd";
pub const SUBMISSION_MODE: &str = "ray.io/job-submission-mode";

/// On a RayCluster's pods: the name of the RayCluster.
pub const CLUSTER: &str = "ray.io/cluster";
pub const GROUP: &str = "ray.io/group";
pub const NODE_TYPE: &str = "ray.io/node-type";
pub const HEAD: &str = "head";
pub const WORKER: &str = "worker";

/// Annotation on a RayCluster whose head is not replaced, because a new head would submit the job again.
pub const NO_HEAD_RESTART: &str = "ray.io/disable-provisioned-head-restart";
/// Annotation on a RayCluster: the older way to ask for GCS fault tolerance.
pub const FAULT_TOLERANT: &str = "ray.io/ft-enabled";

/// Returns the name of the RayJob that a pod runs for. Assumes that its RayCluster, if any, belongs to a RayJob.
pub fn ray_job_of(pod: &Meta) -> Option<&str> {
    pod.label(ORIGIN_NAME).or_else(|| Some(pod.label(CLUSTER)?.rsplit_once('-')?.0))
}
