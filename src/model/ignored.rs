//! Settings that are accepted, so that Kueue's manifests apply, but that have no effect here.
//!
//! Accepting one in silence would be a lie. The webhook warns of each, and objects with conditions list them.

use roadstead_api::keys;
use roadstead_api::kueue::{
    AdmissionMode, ClusterQueueSpec, CohortSpec, LocalQueueSpec, MultiKueueClusterSpec, MultiKueueConfigSpec,
    PodSet, Preemption, QuotaManagement, ResourceFlavorSpec, WorkloadSpec,
};

use crate::cluster::Meta;

pub trait Ignored {
    /// The fields that are set but have no effect.
    fn ignored(&self) -> Vec<&'static str> {
        Vec::new()
    }
}

impl Ignored for ResourceFlavorSpec {}

impl Ignored for MultiKueueClusterSpec {}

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
        let by_usage = self
            .admission_scope
            .is_some_and(|scope| scope.admission_mode != AdmissionMode::NoAdmissionFairSharing);
        those_set([
            ("spec.preemption", self.preemption != Preemption::default()),
            ("spec.flavorFungibility.preference", self.flavor_fungibility.preference.is_some()),
            ("spec.fairSharing", self.fair_sharing.is_some()),
            ("spec.admissionScope", by_usage),
            ("spec.concurrentAdmissionPolicy", self.concurrent_admission_policy.is_some()),
        ])
    }
}

impl Ignored for CohortSpec {
    fn ignored(&self) -> Vec<&'static str> {
        those_set([("spec.fairSharing", self.fair_sharing.is_some())])
    }
}

impl Ignored for LocalQueueSpec {
    fn ignored(&self) -> Vec<&'static str> {
        those_set([("spec.fairSharing", self.fair_sharing.is_some())])
    }
}

impl Ignored for MultiKueueConfigSpec {
    fn ignored(&self) -> Vec<&'static str> {
        those_set([("spec.quotaManagement", self.quota_management == Some(QuotaManagement::Automated))])
    }
}

impl Ignored for WorkloadSpec {
    fn ignored(&self) -> Vec<&'static str> {
        let asks_for_topology = |pod_set: &PodSet| {
            pod_set.topology_request.as_ref().is_some_and(|request| {
                request.required.is_some()
                    || request.preferred.is_some()
                    || request.pod_set_slice_required_topology.is_some()
            })
        };
        those_set([
            ("spec.podSets[].minCount", self.pod_sets.iter().any(|pod_set| pod_set.min_count.is_some())),
            ("spec.podSets[].topologyRequest", self.pod_sets.iter().any(asks_for_topology)),
            ("spec.maximumExecutionTimeSeconds", self.maximum_execution_time_seconds.is_some()),
            ("spec.preemptionGates", !self.preemption_gates.is_empty()),
        ])
    }
}

/// The labels and annotations of a job.
impl Ignored for Meta {
    fn ignored(&self) -> Vec<&'static str> {
        let set = |key| (key, self.label(key).or(self.annotation(key)).is_some());
        those_set([keys::MAX_EXEC_TIME, keys::MIN_PARALLELISM, keys::ADMISSION_GATED_BY].map(set))
    }
}
