use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::meta::Conditions;
use crate::{keys, schema};

/// Who carries out the check.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "kueue.x-k8s.io", version = "v1beta2", kind = "AdmissionCheck", shortname = "ac")]
#[kube(
    status = "ActiveStatus",
    doc = "A step that a workload must pass between reserving quota and starting."
)]
#[kube(printcolumn(
    name = "Active",
    type_ = "string",
    json_path = ".status.conditions[?(@.type=='Active')].status",
    priority = "1"
))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[serde(rename_all = "camelCase")]
pub struct AdmissionCheckSpec {
    /// The controller that answers for this check. `kueue.x-k8s.io/multikueue` sends workloads to worker
    /// clusters, and `kueue.x-k8s.io/provisioning-request` has nodes made for them. It cannot be changed.
    #[schemars(length(min = 1, max = 253), transform = schema::immutable)]
    pub controller_name: String,
    /// An object with that controller's settings. For those two, a MultiKueueConfig or a
    /// ProvisioningRequestConfig.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parameters: Option<CheckParameters>,
}

/// Names a cluster-scoped object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CheckParameters {
    /// Its API group.
    #[schemars(transform = schema::object_name)]
    pub api_group: String,
    /// Its kind.
    #[schemars(length(min = 1, max = 63))]
    pub kind: String,
    /// Its name.
    #[schemars(transform = schema::object_name)]
    pub name: String,
}

/// Whether it can be used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ActiveStatus {
    /// `Active` says whether it can be used, and if not, why.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

impl AdmissionCheckSpec {
    /// Whether this check sends workloads to worker clusters.
    pub fn is_multikueue(&self) -> bool {
        self.controller_name == keys::MULTIKUEUE
    }

    /// Whether this check has an autoscaler make nodes.
    pub fn provisions(&self) -> bool {
        self.controller_name == keys::PROVISIONING
    }

    /// The MultiKueueConfig that its parameters name, if they name one.
    pub fn multikueue_config(&self) -> Option<&str> {
        self.parameters_of("MultiKueueConfig")
    }

    /// The ProvisioningRequestConfig that its parameters name, if they name one.
    pub fn provisioning_config(&self) -> Option<&str> {
        self.parameters_of("ProvisioningRequestConfig")
    }

    fn parameters_of(&self, kind: &str) -> Option<&str> {
        let parameters = self.parameters.as_ref()?;
        (parameters.api_group == super::GROUP && parameters.kind == kind).then_some(&parameters.name)
    }
}
