//! The state of jobs, as `roadstead jobs`, `explain` and `logs` show it.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{List, ObjectName, QueuedKind};
use crate::quantity::{Quantity, ResourceList};
use crate::time::Time;

/// The state of one job. `metadata` has the name that the job's Workload has, or would have.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QueuedJob {
    pub metadata: ObjectName,
    pub job: JobName,
    /// The kind of the objects that the job consists of, if they are known. For a group of pods, this is Pod.
    pub resource: Option<QueuedKind>,
    /// Who submitted the job.
    pub user: Option<String>,
    /// Who has held the job, if it is held.
    pub held_by: Option<HeldBy>,
    pub local_queue: String,
    pub cluster_queue: Option<String>,
    pub priority: i32,
    pub state: JobState,
    /// The job's position among those that wait in its ClusterQueue, from 1.
    pub position: Option<usize>,
    /// The worker on which the job is placed, or on which it ended.
    pub cluster: Option<String>,
    /// What the job is charged, for all its pods.
    pub requests: ResourceList,
    /// Why the job is in its state, in one word.
    pub reason: String,
    pub message: String,
    /// When the job is expected to start, if it waits for other jobs.
    pub estimate: Option<StartEstimate>,
    pub backfill_reservation: Option<BackfillReservation>,
    /// The `resourceVersion` of the job's Workload, if it has one.
    pub workload_version: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HeldBy {
    /// The job has the annotation `roadstead.dev/hold`.
    Owner,
    /// Roadstead has stopped the job, as after too many retries. Its owner may release it.
    Controller,
    /// Someone has deactivated the Workload.
    Administrator,
}

/// When a waiting job will start, unless a job arrives that goes ahead of it.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StartEstimate {
    pub time: Option<Time>,
    /// The basis of the estimate: `TimeLimits`, `RunTimes`, `TimeLimitsAndRunTimes`, or `PresentState` if no running
    /// job has to finish. Without a `time`, the cause: `NoBasis` (no time limits or past run times), `UnseenRoom` (the
    /// worker does not show its capacity), `TooFarAhead` or `NotYetEstimated`.
    pub reason: String,
    pub message: String,
}

/// The quota and capacity that are set aside for a job that has waited a long time.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct BackfillReservation {
    /// The worker on which capacity is set aside.
    pub cluster: Option<String>,
    /// The latest start, from the running jobs' time limits. It is absent if those limits never free enough.
    pub starts_by: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobList {
    #[serde(flatten)]
    pub list: List<QueuedJob>,
    /// The number of jobs in each state, before paging and before the filter on states.
    #[serde(default)]
    pub states: BTreeMap<JobState, usize>,
}

/// The kind that a group of pods is listed as.
pub const POD_GROUP: &str = "PodGroup";

/// A job's kind and name. For a Workload that has no job, the Workload's kind and name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobName {
    pub kind: String,
    pub name: String,
}

/// Formats the name as kubectl takes it, such as `rayjob/tune`.
impl fmt::Display for JobName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind.to_lowercase(), self.name)
    }
}

/// The states of a job, in the order in which jobs are listed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum JobState {
    #[default]
    Waiting,
    /// The job is out of the queue until it is released.
    Held,
    /// The job has quota, and waits for its checks, its worker or its pods.
    Starting,
    Running,
    /// The job has been evicted, and still has its quota.
    Stopping,
    Failed,
    Succeeded,
}

impl JobState {
    pub const ALL: [Self; 7] = [
        Self::Waiting,
        Self::Held,
        Self::Starting,
        Self::Running,
        Self::Stopping,
        Self::Failed,
        Self::Succeeded,
    ];
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Why one job is in its state, and what would let it start.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Explanation {
    #[serde(flatten)]
    pub job: QueuedJob,
    /// How many jobs wait in the job's ClusterQueue, if the job itself waits.
    pub line_length: Option<usize>,
    /// True if the job would not start even if nothing else were running.
    pub never_fits: bool,
    pub flavors: Vec<FlavorVerdict>,
    pub clusters: Vec<ClusterVerdict>,
    /// The ClusterQueues that use the quota that the job waits for, largest first.
    pub holders: Vec<QuotaHolder>,
    /// Why the job does not preempt the jobs of `holders`.
    pub preemption: Vec<String>,
    /// What would let the job start.
    pub remedies: Vec<String>,
    /// The latest occurrence of each event in the life of the job, oldest first.
    pub timeline: Vec<TimelineEntry>,
}

/// Whether one pod set fits in one flavor.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FlavorVerdict {
    pub pod_set: String,
    pub flavor: String,
    pub fits: bool,
    pub message: String,
}

/// Whether one worker cluster can take the job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterVerdict {
    pub name: String,
    pub fits: bool,
    pub message: String,
}

/// What one ClusterQueue uses of one resource in one flavor.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QuotaHolder {
    pub cluster_queue: String,
    pub flavor: String,
    pub resource: String,
    pub amount: Quantity,
    pub borrowed: Quantity,
    pub job_count: usize,
    /// The largest of the queue's jobs that the caller may see.
    pub jobs: Vec<JobUsage>,
}

/// What one job uses of one resource in one flavor.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobUsage {
    pub namespace: String,
    #[serde(flatten)]
    pub job: JobName,
    pub user: Option<String>,
    pub cluster: Option<String>,
    pub priority: i32,
    pub amount: Quantity,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TimelineEntry {
    pub time: Time,
    pub reason: String,
    pub message: String,
}

/// The pods of a job, wherever it runs or ran.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobPods {
    /// The pods' worker, unless they are in this cluster.
    pub cluster: Option<String>,
    /// True if the job may yet have more pods.
    pub unfinished: bool,
    /// The state of the job, to show when it has no pods.
    pub message: String,
    pub pods: Vec<JobPod>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobPod {
    pub name: String,
    pub uid: String,
    pub phase: String,
    /// The pod's default container comes first, and its init containers last.
    pub containers: Vec<JobContainer>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobContainer {
    pub name: String,
    /// How often the container has started. Each start has a log of its own.
    pub starts: u32,
}

/// The options for reading a log, which are those of a pod's own `log` subresource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LogOptions {
    pub follow: bool,
    pub timestamps: bool,
    pub previous: bool,
    pub tail_lines: Option<u32>,
}

impl LogOptions {
    /// Returns the query string. The container's name must be valid, since it is not escaped.
    pub fn query(&self, container: &str) -> String {
        let Self { follow, timestamps, previous, tail_lines } = self;
        let tail = tail_lines.map(|lines| format!("&tailLines={lines}")).unwrap_or_default();
        format!("container={container}&follow={follow}&timestamps={timestamps}&previous={previous}{tail}")
    }
}
