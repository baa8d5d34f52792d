//! The parts of LimitRanges and RuntimeClasses by which Kubernetes changes or refuses a pod's requests.

use serde::Deserialize;

use crate::quantity::ResourceList;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct LimitRangeSpec {
    pub limits: Vec<LimitRangeItem>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LimitRangeItem {
    /// What the entry applies to, such as `Container` or `Pod`.
    #[serde(rename = "type")]
    pub type_: String,
    pub min: ResourceList,
    pub max: ResourceList,
    /// The default limits, for a container that sets no limits.
    pub default: ResourceList,
    pub default_request: ResourceList,
}

/// A RuntimeClass, which has no `spec`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct RuntimeClass {
    pub overhead: Overhead,
}

/// What running a pod costs beyond its containers.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Overhead {
    pub pod_fixed: ResourceList,
}
