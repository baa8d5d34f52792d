//! Fields that are accepted, so that Kueue's manifests apply, but that have no effect in Roadstead.
//!
//! None is accepted silently. The webhook warns about each, and an object that has conditions lists them in one.

use roadstead_api::job_kind::JobKindSpec;
use roadstead_api::kueue::{
    ClusterQueueSpec, CohortSpec, LocalQueueSpec, MultiKueueClusterSpec, MultiKueueConfigSpec,
    ProvisioningRequestConfigSpec, ResourceFlavorSpec, TopologySpec, WorkloadSpec,
};
use roadstead_api::policy::{BudgetSpec, FleetPolicySpec, QueuePolicySpec, ReservationSpec};

pub trait Ignored {
    /// Returns the fields that are set but have no effect.
    fn ignored(&self) -> Vec<&'static str> {
        Vec::new()
    }
}

macro_rules! nothing_ignored {
    ($($spec:ty),*) => {$(impl Ignored for $spec {})*};
}

nothing_ignored!(CohortSpec, LocalQueueSpec, ResourceFlavorSpec, TopologySpec, WorkloadSpec);
nothing_ignored!(MultiKueueClusterSpec, MultiKueueConfigSpec, ProvisioningRequestConfigSpec);
nothing_ignored!(BudgetSpec, FleetPolicySpec, JobKindSpec, QueuePolicySpec, ReservationSpec);

impl Ignored for ClusterQueueSpec {
    fn ignored(&self) -> Vec<&'static str> {
        self.concurrent_admission_policy.iter().map(|_| "spec.concurrentAdmissionPolicy").collect()
    }
}

pub fn warning(ignored: &[&str]) -> Option<String> {
    let fields = ignored.join(", ");
    (!ignored.is_empty()).then(|| format!("This version of Roadstead does not act on {fields}."))
}
