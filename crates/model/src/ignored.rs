//! Settings that are accepted, so that Kueue's manifests apply, but that have no effect here.
//!
//! Accepting one in silence would be a lie. The webhook warns of each, and objects with conditions list them.

use roadstead_api::job_kind::JobKindSpec;
use roadstead_api::kueue::{
    ClusterQueueSpec, CohortSpec, LocalQueueSpec, MultiKueueClusterSpec, MultiKueueConfigSpec,
    ProvisioningRequestConfigSpec, ResourceFlavorSpec, TopologySpec, WorkloadSpec,
};
use roadstead_api::policy::{FleetPolicySpec, QueuePolicySpec};

pub trait Ignored {
    /// The fields that are set but have no effect.
    fn ignored(&self) -> Vec<&'static str> {
        Vec::new()
    }
}

impl Ignored for CohortSpec {}

impl Ignored for JobKindSpec {}

impl Ignored for LocalQueueSpec {}

impl Ignored for ResourceFlavorSpec {}

impl Ignored for TopologySpec {}

impl Ignored for WorkloadSpec {}

impl Ignored for ProvisioningRequestConfigSpec {}

impl Ignored for MultiKueueClusterSpec {}

impl Ignored for MultiKueueConfigSpec {}

impl Ignored for FleetPolicySpec {}

impl Ignored for QueuePolicySpec {}

/// A sentence about ignored settings, if there are any.
pub fn sentence(ignored: &[&str]) -> Option<String> {
    (!ignored.is_empty())
        .then(|| format!("This version of Roadstead does not act on {}.", ignored.join(", ")))
}

fn those_set<const N: usize>(fields: [(&'static str, bool); N]) -> Vec<&'static str> {
    fields.into_iter().filter(|(_, set)| *set).map(|(field, _)| field).collect()
}

impl Ignored for ClusterQueueSpec {
    fn ignored(&self) -> Vec<&'static str> {
        those_set([("spec.concurrentAdmissionPolicy", self.concurrent_admission_policy.is_some())])
    }
}
