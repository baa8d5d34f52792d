//! What administrators declare: queues, cohorts, flavors and checks.

use crate::fleet::FleetSpec;
use crate::labels::{Labels, Requirement, Taint, Toleration};
use crate::policy::{Fungibility, PreemptionPolicy, Weight};
use crate::why::{Misfit, Mismatch};
use crate::workload::PodSet;
use crate::{Amount, Name};

/// The resource that counts pods, in queues that have quota for it.
pub const PODS: &str = "pods";

/// A ClusterQueue.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueSpec {
    pub cohort: Option<Name>,
    pub groups: Vec<ResourceGroup>,
    /// A workload that does not fit blocks those behind it.
    pub strict: bool,
    /// The first workload that has waited so many milliseconds gets a [`Booking`](crate::Booking).
    pub books_after: Option<i64>,
    /// Its workloads use only what all others leave idle, and give way to any of them.
    pub opportunistic: bool,
    /// A workload is not charged the resources that no group covers. Otherwise one that asks for any waits.
    pub ignores_uncovered: bool,
    /// What a namespace's labels must satisfy. `None` admits no namespace.
    pub namespaces: Option<Vec<Requirement>>,
    pub fungibility: Fungibility,
    pub preemption: PreemptionPolicy,
    pub weight: Weight,
    /// Its LocalQueues are served in order of their recent usage, before priority is looked at.
    pub takes_turns: bool,
    pub checks: Vec<CheckRule>,
    pub halt: Option<Halt>,
}

/// A reason, in a queue's own object, to admit nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Halt {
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

/// Resources that come from one flavor together.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourceGroup {
    pub resources: Vec<Name>,
    pub flavors: Vec<FlavorQuota>,
}

/// The quota in one flavor, in the order of its group's resources.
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

/// A queue's use of an admission check.
#[derive(Clone, Debug, PartialEq)]
pub struct CheckRule {
    pub check: Name,
    /// The flavors to which it applies, unless that is all of the queue's.
    pub only: Option<Vec<Name>>,
}

/// An AdmissionCheck.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CheckSpec {
    pub active: bool,
    /// Set if it sends workloads to worker clusters.
    pub fleet: Option<FleetSpec>,
    /// It has nodes made for a workload, which therefore needs none until it has passed.
    pub provisions: bool,
}

/// A LocalQueue.
#[derive(Clone, Debug, PartialEq)]
pub struct LocalQueueSpec {
    pub cluster_queue: Name,
    pub stopped: bool,
    pub weight: Weight,
}

impl QueueSpec {
    pub(crate) fn flavors(&self) -> impl Iterator<Item = &Name> {
        self.groups.iter().flat_map(|group| &group.flavors).map(|each| &each.flavor)
    }

    /// Each flavor and resource, with its quota.
    pub fn quotas(&self) -> impl Iterator<Item = (&Name, &Name, &Quota)> {
        let flavors =
            self.groups.iter().flat_map(|group| group.flavors.iter().map(move |each| (group, each)));
        flavors.flat_map(|(group, each)| {
            group.resources.iter().zip(&each.quotas).map(|(resource, quota)| (&each.flavor, resource, quota))
        })
    }

    pub(crate) fn quota(&self, flavor: &Name, resource: &Name) -> Option<&Quota> {
        self.groups.iter().find_map(|group| {
            let column = group.resources.iter().position(|each| each == resource)?;
            group.flavors.iter().find(|each| each.flavor == *flavor)?.quotas.get(column)
        })
    }
}

impl FlavorSpec {
    /// Why the pods could not run on the flavor's nodes, whatever the quota.
    pub(crate) fn misfit(&self, pod_set: &PodSet) -> Option<Misfit> {
        let tolerated =
            |taint| pod_set.tolerations.iter().chain(&self.tolerations).any(|it| it.tolerates(taint));
        let taint = self.taints.iter().find(|taint| !tolerated(taint)).cloned().map(Misfit::Taint);
        taint.or_else(|| pod_set.failed_test(|test| test.contradicts(&self.labels)).map(Misfit::NodeLabel))
    }

    /// Whether only one of the two has to do with a topology. A request for one `is_implied` in a queue that
    /// has no other flavors. A flavor of `resources` that no node has, such as credits, needs none.
    pub(crate) fn mismatch(
        &self,
        pod_set: &PodSet,
        resources: &[Name],
        is_implied: impl Fn() -> bool,
    ) -> Option<Misfit> {
        let is_of_nodes = || pod_set.on_node().iter().any(|(resource, _)| resources.contains(resource));
        match (&pod_set.closeness, &self.topology) {
            (Some(_), None) if is_of_nodes() => Some(Misfit::Mismatch(Mismatch::NoTopology)),
            (None, Some(_)) if !is_implied() => Some(Misfit::Mismatch(Mismatch::NoRequest)),
            _ => None,
        }
    }
}
