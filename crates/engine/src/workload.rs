//! Workloads, reduced to the facts that decisions depend on.

use std::sync::{Arc, LazyLock};

use crate::{
    AdmissionTerms, Amount, ClusterConstraints, Growth, Instant, Name, NoFitReason, PODS, Placement,
    Requirement, ShapeTerms, Submission, Toleration, TopologyRequest, WorkloadSlice, bounded, lookup,
};

/// A workload that wants quota, or has it.
#[derive(Clone, Debug, PartialEq)]
pub enum Workload {
    Pending(PendingWorkload),
    Reserved(ReservedWorkload),
    /// The workload belongs to an elastic job.
    Slice(Box<WorkloadSlice>),
}

/// A workload that wants quota.
#[derive(Clone, Debug, PartialEq)]
pub struct PendingWorkload {
    pub shape: Shape,
    /// The timestamp that orders the workload in its queue.
    pub queued_at: Instant,
    /// How many milliseconds the workload may run, if it declares a limit.
    pub time_limit: Option<i64>,
    pub submission: Submission,
}

/// Everything that decides whether a workload fits. Workloads of one shape are evaluated once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub local_queue: LocalQueueId,
    pub priority: i32,
    pub pod_sets: Vec<PodSet>,
    pub runs: Runs,
    /// The kind of the job, if a worker may have to support that kind.
    pub kind: Option<Name>,
    pub constraints: Option<Arc<ClusterConstraints>>,
    /// The workload's own name, if workers refuse the workload for a reason that others of its shape do not share.
    pub unique_name: Option<Name>,
    /// A message that says why the pods cannot be created, whatever the quota.
    pub invalid: Option<Name>,
    pub may_preempt: bool,
    /// A preemption gate is closed. The workload looks for victims, to report that it needs some, but evicts none.
    pub preemption_gated: bool,
    pub terms: ShapeTerms,
}

/// The namespace and name of a LocalQueue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LocalQueueId {
    pub namespace: Name,
    pub name: Name,
}

/// Where a workload's job is able to run. This is fixed when the job is created.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Runs {
    Here,
    OnWorkers,
    /// Wherever the ClusterQueue sends the job.
    Anywhere,
}

/// A set of identical pods.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodSet {
    pub name: Name,
    pub count: u32,
    /// The fewest pods with which the set may start, if partial admission is allowed.
    pub min_count: Option<u32>,
    /// The quota that one pod is charged, by resource.
    pub request: Vec<(Name, Amount)>,
    /// What one pod requests of its node, if that differs from what the pod is charged.
    pub node_request: Option<Vec<(Name, Amount)>>,
    /// A node must satisfy all these requirements.
    pub node_selector: Vec<Requirement>,
    /// A node must satisfy one of these terms, if there are any.
    pub node_affinity: Vec<Vec<Requirement>>,
    /// A topology assignment applies each of these terms in turn, as long as all the pods still fit.
    pub preferred_nodes: Vec<Vec<Requirement>>,
    pub tolerations: Vec<Toleration>,
    pub topology_request: Option<Arc<TopologyRequest>>,
    pub devices: Option<Arc<DeviceClaims>>,
    /// The earlier pod sets that have completed before any of these pods starts, as one bit for each index.
    pub follows: u32,
    /// The engine sets this for the pods that a replacement adds.
    pub growth: Option<Arc<Growth>>,
}

/// What a pod set needs because its pods claim devices, apart from the quota of each pod. On a node, each kind of
/// device is a resource like any other.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceClaims {
    /// What one pod's own claims use of its node.
    pub on_node: Vec<(Name, Amount)>,
    /// The quota for the claims that pods share. It is charged once, however many pods there are.
    pub shared: Vec<(Name, Amount)>,
    /// What the shared claims use of their node. If this is not empty, all the pods go to that one node.
    pub shared_on_node: Vec<(Name, Amount)>,
    /// The pods share a node's devices with an earlier pod set, which no topology assignment provides for.
    pub shares_node_with_other_set: bool,
}

/// A workload that has a quota reservation.
#[derive(Clone, Debug, PartialEq)]
pub struct ReservedWorkload {
    pub queue: Name,
    pub local_queue: LocalQueueId,
    pub pod_sets: Vec<PodSetAssignment>,
    pub placement: Placement,
    pub state: ReservationState,
    pub terms: AdmissionTerms,
}

/// The priority, times and flags of a workload that has a quota reservation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReservationState {
    pub priority: i32,
    /// The timestamp that ordered the workload in its queue.
    pub queued_at: Instant,
    /// How many milliseconds the workload may run, if it declares a limit.
    pub time_limit: Option<i64>,
    pub reserved_at: Instant,
    /// When the workload passed its admission checks.
    pub admitted_at: Option<Instant>,
    /// The pods are not all ready.
    pub starting: bool,
    /// The workload has been told to stop, and will release its quota with no further prompting.
    pub evicted: bool,
    /// The eviction has taken so long that only the workload's own preemptor should go on waiting for it.
    pub overdue: bool,
    /// How long the pods may take to stop.
    pub grace_millis: i64,
    /// When the attempt began, if the loss of a worker or a node has ended it. No budget is charged for such an attempt.
    pub lost_since: Option<Instant>,
}

/// The flavors and the pod count that one pod set is given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodSetAssignment {
    pub name: Name,
    pub count: u32,
    /// Sorted by resource name.
    pub resources: Vec<ResourceAssignment>,
}

/// An amount of one resource in one flavor, for a whole pod set.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ResourceAssignment {
    pub resource: Name,
    pub flavor: Name,
    pub amount: Amount,
    /// The part of `amount` that does not depend on the number of pods.
    pub shared: Amount,
    /// What the pods use beyond `amount`, out of the quota of the pod sets that they follow.
    pub reused: Amount,
}

impl ReservationState {
    pub(crate) fn new(shape: &Shape, queued_at: Instant, time_limit: Option<i64>, now: Instant) -> Self {
        let (priority, grace_millis) = (shape.priority, shape.terms.grace_millis);
        Self { priority, grace_millis, queued_at, time_limit, reserved_at: now, ..Self::default() }
    }

    /// Returns when the workload was admitted, or when it got quota if it is not admitted yet.
    pub fn started_at(&self) -> Instant {
        self.admitted_at.unwrap_or(self.reserved_at)
    }

    /// Returns when the workload reaches its time limit.
    pub fn ends_by(&self) -> Option<Instant> {
        Some(self.started_at().after(self.time_limit?))
    }
}

impl Shape {
    pub(crate) fn constraints(&self) -> &ClusterConstraints {
        static NONE: LazyLock<ClusterConstraints> = LazyLock::new(ClusterConstraints::default);
        self.constraints.as_deref().unwrap_or(&NONE)
    }

    /// Returns the most pods that partial admission may drop from one pod set.
    pub(crate) fn max_reduction(&self) -> u32 {
        self.pod_sets.iter().map(|set| set.count - set.reduced_count(u32::MAX)).max().unwrap_or(0)
    }

    /// Returns the slice to which the workload adds pods, if it does.
    pub(crate) fn grows(&self) -> Option<&Name> {
        Some(&self.pod_sets.first()?.growth.as_ref()?.of)
    }

    /// Returns how much of a resource the slice has to which the workload adds pods.
    pub(crate) fn running(&self, flavor: &str, resource: &str) -> Amount {
        let all =
            self.pod_sets.iter().flat_map(|pod_set| &pod_set.growth).flat_map(|growth| &growth.resources);
        all.filter(|used| *used.flavor == *flavor && *used.resource == *resource)
            .map(|used| used.amount)
            .sum()
    }

    /// Returns how many pods partial admission has dropped to make these assignments.
    pub(crate) fn reduction_in(&self, assignments: &[PodSetAssignment]) -> u32 {
        self.pod_count().saturating_sub(pod_count(assignments)).try_into().unwrap_or(u32::MAX)
    }

    fn pod_count(&self) -> u64 {
        self.pod_sets.iter().map(|set| u64::from(set.count)).sum()
    }
}

impl PodSet {
    /// Returns what `count` pods are charged of a resource, or `None` if they do not request it.
    pub fn total(&self, resource: &str, count: u32) -> Option<Amount> {
        let per_pod = if resource == PODS { 1 } else { *lookup(&self.request, resource)? };
        Some(bounded(per_pod.saturating_mul(count.into()).saturating_add(self.shared(resource))))
    }

    /// Returns what is charged of a resource for the claims that the pods share. `request` lists each such resource.
    pub fn shared(&self, resource: &str) -> Amount {
        self.devices.as_ref().and_then(|devices| lookup(&devices.shared, resource)).copied().unwrap_or(0)
    }

    /// Returns whether these pods start only after the pod set at `index` has completed.
    pub(crate) fn follows(&self, index: usize) -> bool {
        index < 32 && self.follows & 1 << index != 0
    }

    /// Returns whether the pods may have these resources in a flavor. Added pods keep to the flavors of the others.
    pub(crate) fn may_use(&self, flavor: &str, resources: &[Name]) -> bool {
        let mut fixed = self.growth.iter().flat_map(|growth| &growth.resources);
        fixed.all(|fixed| *fixed.flavor == *flavor || !resources.contains(&fixed.resource))
    }

    /// Returns what one pod requests of its node, apart from the devices that it claims.
    pub(crate) fn on_node(&self) -> &[(Name, Amount)] {
        self.node_request.as_ref().unwrap_or(&self.request)
    }

    /// Returns a reason if the node selector, or every affinity term, has a requirement that `fails`.
    pub(crate) fn label_mismatch(&self, fails: impl Fn(&Requirement) -> bool) -> Option<NoFitReason> {
        let failed_key = |term: &Vec<Requirement>| Some(term.iter().find(|it| fails(it))?.key.clone());
        let in_affinity = || self.node_affinity.iter().map(failed_key).collect::<Option<Vec<_>>>()?.pop();
        failed_key(&self.node_selector).or_else(in_affinity).map(NoFitReason::NodeLabel)
    }

    /// Returns the pod count after partial admission has dropped up to `reduction` pods.
    pub(crate) fn reduced_count(&self, reduction: u32) -> u32 {
        let min_count = self.min_count.map_or(self.count, |min_count| min_count.min(self.count));
        self.count.saturating_sub(reduction).max(min_count)
    }
}

pub(crate) fn pod_count(assignments: &[PodSetAssignment]) -> u64 {
    assignments.iter().map(|assignment| u64::from(assignment.count)).sum()
}
