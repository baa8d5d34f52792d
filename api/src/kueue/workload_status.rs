//! A Workload's status: its conditions, its admission, and its placement on a worker.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::topology_assignment::TopologyAssignment;
use super::workload::main_pod_set;
use super::workload_terms::{AdmissionTerms, DependencyStatus};
use crate::meta::Conditions;
use crate::pod::Toleration;
use crate::quantity::{Quantity, ResourceList};
use crate::schema;
use crate::small_map::SmallMap;
use crate::time::Time;

pub mod condition {
    /// The workload has reserved quota.
    pub const QUOTA_RESERVED: &str = "QuotaReserved";
    /// The workload has reserved quota and passed its checks, so its job may run.
    pub const ADMITTED: &str = "Admitted";
    /// All the job's pods are ready, or have succeeded.
    pub const PODS_READY: &str = "PodsReady";
    /// The workload has been told to stop. It keeps its quota until it has stopped.
    pub const EVICTED: &str = "Evicted";
    /// Another workload caused the eviction.
    pub const PREEMPTED: &str = "Preempted";
    /// Says whether the workload is back in the queue after an eviction.
    pub const REQUEUED: &str = "Requeued";
    /// The pod group has lost a pod, whose quota is kept for a replacement.
    pub const WAITING_FOR_REPLACEMENTS: &str = "WaitingForReplacementPods";
    /// The workload has found victims, but a closed preemption gate keeps it from evicting them.
    pub const BLOCKED_ON_PREEMPTION_GATES: &str = "BlockedOnPreemptionGates";
    /// The worker on which the workload is placed is unreachable. Roadstead adds this condition to Kueue's.
    pub const WORKER_UNREACHABLE: &str = "WorkerUnreachable";
    /// The workload is about to be deactivated.
    pub const DEACTIVATION_TARGET: &str = "DeactivationTarget";
    /// The job has ended. The workload has no quota, whatever else its status says.
    pub const FINISHED: &str = "Finished";
}

/// The state of the workload.
#[serde_with::skip_serializing_none]
#[serde_with::apply(Vec => #[serde(skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct WorkloadStatus {
    /// `QuotaReserved` says whether the workload has quota, or why it waits. `Admitted` lets its job run. `Evicted` and
    /// `Finished` say why the job stopped.
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// The quota that the workload was given. It counts only while `QuotaReserved` is true and `Finished` is not.
    pub admission: Option<Admission>,
    /// The state of each admission check of the workload's ClusterQueue.
    #[schemars(length(max = 64), transform = schema::keyed_by_name)]
    pub admission_checks: Vec<CheckStatus>,
    /// The total request of each pod set, shown while the workload waits.
    #[schemars(length(max = 18), transform = schema::keyed_by_name)]
    pub resource_requests: Vec<PodSetRequest>,
    /// Pods that are no longer needed, whose quota can be freed early.
    #[schemars(length(max = 18), transform = schema::keyed_by_name)]
    pub reclaimable_pods: Vec<ReclaimablePods>,
    /// What the workload's pods really request, if a webhook or an operator makes them larger than their templates. The
    /// workload is charged for that amount. Roadstead adds this field to Kueue's.
    pub observed_requests: Option<Box<ObservedRequests>>,
    /// The pause before an evicted workload queues again.
    pub requeue_state: Option<RequeueState>,
    /// How many seconds the workload had spent admitted, up to its latest eviction.
    pub accumulated_past_execution_time_seconds: Option<i32>,
    /// The terms on which the workload last got quota, where a QueuePolicy, a Budget or a Reservation has set any.
    pub terms: Option<Box<AdmissionTerms>>,
    /// What is recorded of the jobs that this workload's job waits for.
    pub dependencies: Option<Box<DependencyStatus>>,
    /// The UID of the Workload that last preempted this workload. It is cleared when this workload has quota again.
    /// Roadstead adds this field to Kueue's.
    #[schemars(length(max = 64))]
    pub preempted_by: Option<String>,
    /// Counts of the workload's evictions.
    pub scheduling_stats: Option<SchedulingStats>,
    /// The worker clusters to which the workload is offered.
    #[schemars(length(max = 20))]
    pub nominated_cluster_names: Vec<String>,
    /// The worker cluster that admitted the workload. An eviction clears this field.
    #[schemars(length(max = 256))]
    pub cluster_name: Option<String>,
    /// The only worker cluster where a copy of the job may exist. Roadstead adds this field to Kueue's.
    pub placement: Option<Placement>,
    /// Kueue lists failed nodes here until it has replaced them. Roadstead replaces failed nodes in one step.
    #[schemars(length(max = 8), transform = schema::keyed_by_name)]
    pub unhealthy_nodes: Vec<UnhealthyNode>,
    /// Whether each gate in `spec.preemptionGates` is open.
    #[schemars(length(max = 8), transform = schema::keyed_by_name)]
    pub preemption_gates: Vec<PreemptionGateStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(transform = schema::atomic)]
pub struct Admission {
    /// The ClusterQueue that is charged.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cluster_queue: String,
    /// What each pod set was given.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 18), transform = schema::keyed_by_name)]
    pub pod_set_assignments: Vec<PodSetAssignment>,
}

/// The quota that one pod set was given.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSetAssignment {
    /// The name of the pod set.
    #[serde(default = "main_pod_set")]
    pub name: String,
    /// The flavor from which each resource comes.
    #[serde(default, skip_serializing_if = "SmallMap::is_empty")]
    pub flavors: SmallMap,
    /// What is charged for all the pod set's pods together.
    #[serde(default, skip_serializing_if = "SmallMap::is_empty")]
    pub resource_usage: SmallMap<Quantity>,
    /// The part of `resourceUsage` that is for ResourceClaims which the pods share. It stays charged while any pod is
    /// needed. Only Roadstead writes it.
    #[serde(default, skip_serializing_if = "SmallMap::is_empty")]
    pub shared_usage: SmallMap<Quantity>,
    /// What the pods use beyond `resourceUsage`. It is charged to the pod sets that complete before this one starts. Only
    /// Roadstead writes it.
    #[serde(default, skip_serializing_if = "SmallMap::is_empty")]
    pub reused_usage: SmallMap<Quantity>,
    /// How many pods were admitted.
    #[schemars(range(min = 0))]
    pub count: Option<i32>,
    /// How many of the pods go to each domain of the flavor's topology.
    pub topology_assignment: Option<TopologyAssignment>,
    /// `Pending` while the topology assignment waits for nodes to be provisioned, and then `Ready`.
    pub delayed_topology_request: Option<DelayedTopology>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DelayedTopology {
    Pending,
    Ready,
}

impl PodSetAssignment {
    /// True if the pods have yet to be assigned their domains.
    pub fn awaits_topology(&self) -> bool {
        self.delayed_topology_request == Some(DelayedTopology::Pending) && self.topology_assignment.is_none()
    }
}

/// The state of one admission check.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CheckStatus {
    /// The name of the AdmissionCheck.
    #[schemars(length(min = 1, max = 316))]
    pub name: String,
    /// `Ready` lets the workload start. `Retry` sends the workload back to the queue. `Rejected` deactivates it.
    pub state: CheckState,
    /// When the state last changed.
    pub last_transition_time: Time,
    /// The reason for the state, for people.
    #[serde(default)]
    #[schemars(length(max = 32768))]
    pub message: String,
    /// With `Retry`, how many seconds the workload stays out of the queue.
    #[schemars(range(min = 0))]
    pub requeue_after_seconds: Option<i32>,
    /// How often this check has answered `Retry`.
    #[schemars(range(min = 0))]
    pub retry_count: Option<i32>,
    /// With `Ready`, what to add to the pods when the job starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 18))]
    pub pod_set_updates: Vec<PodSetUpdate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CheckState {
    Pending,
    Ready,
    Retry,
    Rejected,
}

/// Additions to the pods of one pod set.
#[serde_with::apply(BTreeMap => #[serde(default, skip_serializing_if = "BTreeMap::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSetUpdate {
    /// The name of the pod set.
    pub name: String,
    /// Labels to add.
    pub labels: BTreeMap<String, String>,
    /// Annotations to add.
    pub annotations: BTreeMap<String, String>,
    /// Entries to add to the node selector.
    pub node_selector: BTreeMap<String, String>,
    /// Tolerations to add.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub tolerations: Vec<Toleration>,
}

/// What one pod set needs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = schema::atomic)]
pub struct PodSetRequest {
    /// The name of the pod set.
    pub name: String,
    /// What all the pod set's pods need together.
    #[serde(default, skip_serializing_if = "SmallMap::is_empty")]
    pub resources: SmallMap<Quantity>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = schema::atomic)]
pub struct ObservedRequests {
    /// The `metadata.generation` at which the pods were seen. The requests apply until the spec changes.
    pub observed_generation: i64,
    /// By pod set, the most that one pod requests of each resource.
    pub pod_sets: BTreeMap<String, ResourceList>,
}

/// The pods of one pod set that are no longer needed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ReclaimablePods {
    /// The name of the pod set.
    pub name: String,
    /// How many of the pod set's pods are no longer needed.
    #[schemars(range(min = 0))]
    pub count: i32,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RequeueState {
    /// How often the workload has had to pause.
    #[schemars(range(min = 0))]
    pub count: Option<i32>,
    /// When the pause ends.
    pub requeue_at: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SchedulingStats {
    /// The workload's evictions, by reason.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), transform = schema::keyed_by_cause)]
    pub evictions: Vec<EvictionCount>,
}

/// The evictions for one reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EvictionCount {
    /// The reason of the `Evicted` condition.
    pub reason: String,
    /// The more specific cause behind that reason, or empty.
    pub underlying_cause: String,
    /// How many such evictions there were.
    #[schemars(range(min = 0))]
    pub count: i32,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = schema::atomic)]
pub struct Placement {
    /// The worker cluster. It is set before the job is copied there. After an eviction it stays set, until the copy is
    /// seen to be deleted or the worker is given up as lost.
    #[schemars(length(max = 256))]
    pub cluster: Option<String>,
    /// How many times the job has been offered. Copies carry this number, which tells the current copy from older ones.
    pub attempt: i64,
    /// How many seconds the worker lets the job run without hearing from the manager. Set only if the attempt is
    /// fenced.
    pub lease_seconds: Option<i64>,
    /// Why the job had to leave its worker, if it did. Such a job keeps its place in the queue.
    pub setback: Option<Setback>,
    /// The workers on which the job's pods could not be scheduled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 20), transform = schema::keyed_by_name)]
    pub avoid: Vec<AvoidedCluster>,
    /// The Workload that the copy was created for, if that is another: an earlier slice of an elastic job, or a Workload
    /// from before this cluster was restored or rebuilt.
    pub adopted: Option<Box<AdoptedCopy>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AdoptedCopy {
    /// The name of that Workload.
    #[schemars(length(max = 253))]
    pub workload: String,
    /// The UID of that Workload.
    #[schemars(length(max = 64))]
    pub uid: String,
    /// The number of that Workload's attempt.
    pub attempt: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Setback {
    WorkerLost,
    WorkerDrained,
    Fenced,
    Unschedulable,
    EvictedOnWorker,
    FailedOnWorker,
}

/// A worker to which a job does not go back for a while.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AvoidedCluster {
    /// The name of the MultiKueueCluster.
    #[schemars(length(max = 256))]
    pub name: String,
    /// When the job may be offered to that worker again.
    pub until: Time,
}

/// A failed node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UnhealthyNode {
    /// The name of the node.
    pub name: String,
}

/// The position of a gate on preemption.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PreemptionGateStatus {
    /// The name of the gate.
    pub name: String,
    /// `Open` lets the workload preempt, and `Closed` does not.
    pub position: GatePosition,
    /// When the position last changed.
    pub last_transition_time: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum GatePosition {
    Closed,
    Open,
}

impl WorkloadStatus {
    pub fn is_finished(&self) -> bool {
        self.conditions.is_true(condition::FINISHED)
    }

    /// Returns the quota that is reserved now. A stale `admission` remains after the job ends, and after some
    /// evictions.
    pub fn reservation(&self) -> Option<&Admission> {
        let is_reserved = self.conditions.is_true(condition::QUOTA_RESERVED) && !self.is_finished();
        self.admission.as_ref().filter(|_| is_reserved)
    }

    /// Returns the quota that each pod set has reserved now.
    pub fn assignments(&self) -> &[PodSetAssignment] {
        self.reservation().map_or(&[], |admission| &admission.pod_set_assignments)
    }

    /// True if some pod set runs on the quota of another, which therefore stays reserved until the job ends.
    pub fn reuses_quota(&self) -> bool {
        self.assignments().iter().any(|pod_set| !pod_set.reused_usage.is_empty())
    }

    /// Returns how many pods of a pod set are no longer needed.
    pub fn reclaimable(&self, pod_set: &str) -> i32 {
        self.reclaimable_pods.iter().find(|entry| entry.name == pod_set).map_or(0, |entry| entry.count)
    }

    /// True if the workload has reserved quota and passed its checks. It may have been evicted since.
    pub fn is_admitted(&self) -> bool {
        self.reservation().is_some() && self.conditions.is_true(condition::ADMITTED)
    }

    /// True if the workload has been told to stop since it last reserved quota.
    pub fn is_evicted(&self) -> bool {
        self.conditions.is_true(condition::EVICTED)
    }

    /// True if a preemption gate is open. A gate that has no entry is closed.
    pub fn is_gate_open(&self, name: &str) -> bool {
        self.preemption_gates.iter().any(|gate| gate.name == name && gate.position == GatePosition::Open)
    }

    /// Returns the worker where a copy of the job may exist.
    pub fn placed_on(&self) -> Option<&str> {
        let placed = self.placement.as_ref().and_then(|placement| placement.cluster.as_deref());
        placed.or(self.cluster_name.as_deref())
    }

    /// Returns the worker where the workload is placed, or else the workers to which it is offered.
    pub fn destinations(&self) -> impl Iterator<Item = &str> {
        let nominated = self.nominated_cluster_names.iter().filter(|_| self.placed_on().is_none());
        let nominated = nominated.map(String::as_str).filter(|_| !self.is_finished());
        self.reservation().and(self.placed_on()).into_iter().chain(nominated)
    }

    /// Returns the adopted copy, if the latest attempt was an adoption.
    pub fn adopted(&self) -> Option<&AdoptedCopy> {
        self.placement.as_ref()?.adopted.as_deref()
    }

    /// Returns the number of the latest offer to a worker.
    pub fn attempt(&self) -> i64 {
        self.placement.as_ref().map_or(0, |placement| placement.attempt)
    }
}
