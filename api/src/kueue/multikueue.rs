//! MultiKueueConfig, which lists the workers of a fleet, and MultiKueueCluster, which says how to reach one worker.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::admission_check::ActiveStatus;
use crate::validation::{FieldErrors, Validate};

/// The members of the fleet.
#[serde_with::skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "kueue.x-k8s.io", version = "v1beta2", kind = "MultiKueueConfig", shortname = "mkconf")]
#[kube(doc = "A fleet: the worker clusters to which an AdmissionCheck sends workloads.")]
#[serde(rename_all = "camelCase")]
pub struct MultiKueueConfigSpec {
    /// The names of the MultiKueueClusters. Of two workers with the same score, the earlier is tried first.
    #[schemars(length(min = 1, max = 20), inner(length(min = 1, max = 256)))]
    pub clusters: Vec<String>,
    /// `Automated` keeps the nominal quotas of the fleet's ClusterQueues at the sum of their workers'.
    /// `Manual`, or unset, leaves them as written.
    pub quota_management: Option<QuotaManagement>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum QuotaManagement {
    Manual,
    Automated,
}

/// How to reach the worker.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "kueue.x-k8s.io", version = "v1beta2", kind = "MultiKueueCluster", shortname = "mkc")]
#[kube(status = "ActiveStatus", doc = "A worker cluster, to which this cluster can send jobs.")]
#[serde(rename_all = "camelCase")]
pub struct MultiKueueClusterSpec {
    /// Where the worker's address and credentials come from. Set exactly one of the fields.
    pub cluster_source: ClusterSource,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSource {
    /// A kubeconfig. It may run a program or refer to a file only if the controller's flags allow that.
    pub kube_config: Option<KubeConfigSource>,
    /// A ClusterProfile of the cluster inventory API.
    pub cluster_profile_ref: Option<ClusterProfileReference>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KubeConfigSource {
    /// The name of the Secret, or the path of the file.
    #[schemars(length(min = 1, max = 256))]
    pub location: String,
    /// `Secret` is a Secret in the controller's namespace, with the key `kubeconfig`. `Path` is a file under
    /// /etc/multikueue/kubeconfigs, where the controller runs.
    #[serde(default)]
    pub location_type: LocationType,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LocationType {
    #[default]
    Secret,
    Path,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterProfileReference {
    /// The name of the ClusterProfile, which is in the controller's namespace.
    #[schemars(length(min = 1, max = 256))]
    pub name: String,
}

impl Validate for MultiKueueConfigSpec {
    fn check(&self, errors: &mut FieldErrors) {
        for (index, cluster) in self.clusters.iter().enumerate() {
            if self.clusters[..index].contains(cluster) {
                let problem = format!("{cluster:?} is already listed: remove one");
                errors.add_invalid(format!("spec.clusters[{index}]"), problem);
            }
        }
    }
}

impl Validate for MultiKueueClusterSpec {
    fn check(&self, errors: &mut FieldErrors) {
        let ClusterSource { kube_config, cluster_profile_ref } = &self.cluster_source;
        if kube_config.is_some() == cluster_profile_ref.is_some() {
            errors.add_invalid("spec.clusterSource", "set exactly one of kubeConfig and clusterProfileRef");
        }
    }
}
