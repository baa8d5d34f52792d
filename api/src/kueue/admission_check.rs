//! AdmissionCheck, and the `Active` status that several other kinds share with it.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::meta::Conditions;
use crate::{keys, schema};

/// The controller that performs the check, and its settings.
#[serde_with::skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "kueue.x-k8s.io", version = "v1beta2", kind = "AdmissionCheck", shortname = "ac")]
#[kube(status = "ActiveStatus")]
#[kube(doc = "A step that a workload must pass between reserving quota and starting.")]
#[serde(rename_all = "camelCase")]
pub struct AdmissionCheckSpec {
    /// The controller that performs this check. `kueue.x-k8s.io/multikueue` sends workloads to worker clusters, and
    /// `kueue.x-k8s.io/provisioning-request` asks an autoscaler for nodes. This field cannot be changed.
    #[schemars(length(min = 1, max = 253), transform = schema::immutable)]
    pub controller_name: String,
    /// The object with the controller's settings: a MultiKueueConfig or a ProvisioningRequestConfig, for those built
    /// in.
    pub parameters: Option<CheckParameters>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CheckParameters {
    /// The object's API group.
    #[schemars(transform = schema::object_name)]
    pub api_group: String,
    /// The object's kind.
    #[schemars(length(min = 1, max = 63))]
    pub kind: String,
    /// The name of the object, which is cluster-scoped.
    #[schemars(transform = schema::object_name)]
    pub name: String,
}

/// Whether the object can be used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ActiveStatus {
    /// The condition `Active` says whether the object can be used, and if not, why.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

impl AdmissionCheckSpec {
    pub fn is_multikueue(&self) -> bool {
        self.controller_name == keys::MULTIKUEUE
    }

    pub fn is_provisioning(&self) -> bool {
        self.controller_name == keys::PROVISIONING
    }

    pub fn multikueue_config(&self) -> Option<&str> {
        self.parameters_of("MultiKueueConfig")
    }

    pub fn provisioning_config(&self) -> Option<&str> {
        self.parameters_of("ProvisioningRequestConfig")
    }

    fn parameters_of(&self, kind: &str) -> Option<&str> {
        let parameters = self.parameters.as_ref()?;
        (parameters.api_group == super::GROUP && parameters.kind == kind).then_some(&parameters.name)
    }
}
