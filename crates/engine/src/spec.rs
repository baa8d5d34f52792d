//! The objects that administrators declare: ClusterQueues, cohorts, flavors, admission checks and LocalQueues.

use crate::{
    Amount, FlavorFungibility, FleetSpec, Labels, Name, NoFitReason, PodSet, PreemptionPolicy, QueueRules,
    Requirement, Taint, Toleration, TopologyMismatch, Weight,
};

/// The resource that counts pods, in queues that have quota for it.
pub const PODS: &str = "pods";

/// A ClusterQueue.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueSpec {
    pub cohort: Option<Name>,
    pub groups: Vec<ResourceGroup>,
    /// A workload that does not fit blocks the workloads behind it.
    pub strict_fifo: bool,
    /// The first workload that has waited this many milliseconds gets a backfill reservation.
    pub backfill_after: Option<i64>,
    /// The queue's workloads use only what regular workloads leave idle, and are evicted for any regular workload.
    pub opportunistic: bool,
    /// A pod set is charged only for what it needs beyond the quota of the pod sets that it follows.
    pub reuses_quota: bool,
    /// Resources that no group covers are not charged. Otherwise a workload that requests such a resource waits.
    pub ignores_uncovered: bool,
    /// `None` selects no namespace.
    pub namespace_selector: Option<Vec<Requirement>>,
    pub fungibility: FlavorFungibility,
    pub preemption: PreemptionPolicy,
    pub weight: Weight,
    /// Workloads are ordered by the recent usage of their LocalQueues, and only then by priority.
    pub admission_fair_sharing: bool,
    pub rules: QueueRules,
    pub checks: Vec<CheckRule>,
    pub disabled: Option<DisabledReason>,
}

/// A reason, in a ClusterQueue's own object, to admit nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DisabledReason {
    Stopped,
    Terminating,
    Invalid(String),
}

/// A cohort that has an object of its own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CohortSpec {
    pub parent: Option<Name>,
    pub groups: Vec<ResourceGroup>,
    pub weight: Weight,
}

/// Resources that a pod set gets from the same flavor.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourceGroup {
    pub resources: Vec<Name>,
    pub flavors: Vec<FlavorQuota>,
}

/// The quotas in one flavor, in the order of the resource group's resources.
#[derive(Clone, Debug, PartialEq)]
pub struct FlavorQuota {
    pub flavor: Name,
    pub quotas: Vec<Quota>,
}

/// The quota for one resource in one flavor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quota {
    pub nominal: Amount,
    pub borrowing_limit: Option<Amount>,
    pub lending_limit: Option<Amount>,
}

/// A ResourceFlavor.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FlavorSpec {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub tolerations: Vec<Toleration>,
    pub topology: Option<Name>,
}

/// A ClusterQueue's use of an admission check.
#[derive(Clone, Debug, PartialEq)]
pub struct CheckRule {
    pub check: Name,
    /// `None` means all the queue's flavors.
    pub on_flavors: Option<Vec<Name>>,
}

/// An AdmissionCheck.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CheckSpec {
    pub active: bool,
    /// Set if the check dispatches workloads to worker clusters.
    pub fleet: Option<FleetSpec>,
    /// The check provisions nodes, so a workload's topology assignment is delayed until the check has passed.
    pub provisions: bool,
}

/// A LocalQueue.
#[derive(Clone, Debug, PartialEq)]
pub struct LocalQueueSpec {
    pub cluster_queue: Name,
    pub stopped: bool,
    pub weight: Weight,
}

impl ResourceGroup {
    /// Returns each flavor and resource with its quota.
    pub(crate) fn quotas(&self) -> impl Iterator<Item = (&Name, &Name, &Quota)> {
        self.flavors.iter().flat_map(|FlavorQuota { flavor, quotas }| {
            self.resources.iter().zip(quotas).map(move |(resource, quota)| (flavor, resource, quota))
        })
    }
}

impl QueueSpec {
    pub(crate) fn flavors(&self) -> impl Iterator<Item = &Name> {
        self.groups.iter().flat_map(|group| &group.flavors).map(|quota| &quota.flavor)
    }

    /// Returns each flavor and resource with its quota.
    pub fn quotas(&self) -> impl Iterator<Item = (&Name, &Name, &Quota)> {
        self.groups.iter().flat_map(ResourceGroup::quotas)
    }

    pub(crate) fn quota(&self, flavor: &Name, resource: &Name) -> Option<&Quota> {
        self.groups.iter().find_map(|group| {
            let column = group.resources.iter().position(|name| name == resource)?;
            group.flavors.iter().find(|quota| quota.flavor == *flavor)?.quotas.get(column)
        })
    }
}

impl FlavorSpec {
    /// Returns the taint or label that keeps a pod set off the flavor's nodes.
    pub(crate) fn node_mismatch(&self, pod_set: &PodSet) -> Option<NoFitReason> {
        let tolerations = pod_set.tolerations.iter().chain(&self.tolerations);
        let taint = self.taints.iter().find(|taint| !taint.is_tolerated_by(tolerations.clone()));
        let label = || pod_set.label_mismatch(|requirement| requirement.contradicts(&self.labels));
        taint.cloned().map(NoFitReason::Taint).or_else(label)
    }

    /// Returns a reason if only one of the flavor and the pod set uses a topology. A topology request `is_implied` in
    /// a queue whose flavors all have topologies. `resources` that no node has, such as credits, need no topology.
    pub(crate) fn topology_mismatch(
        &self,
        pod_set: &PodSet,
        resources: &[Name],
        is_implied: impl Fn() -> bool,
    ) -> Option<NoFitReason> {
        let is_on_nodes = || pod_set.on_node().iter().any(|(resource, _)| resources.contains(resource));
        match (&pod_set.topology_request, &self.topology) {
            (Some(_), None) if is_on_nodes() => Some(NoFitReason::Mismatch(TopologyMismatch::NoTopology)),
            (_, Some(_)) if pod_set.devices.as_ref().is_some_and(|it| it.shares_node_with_other_set) => {
                Some(NoFitReason::Mismatch(TopologyMismatch::ClaimAcrossPodSets))
            }
            (None, Some(_)) if !is_implied() => Some(NoFitReason::Mismatch(TopologyMismatch::NoRequest)),
            _ => None,
        }
    }
}
