use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{List, Name};
use crate::quantity::{Quantity, ResourceList};
use crate::time::Time;

/// Where one job stands. It has the name that its Workload has, or would have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QueuedJob {
    pub metadata: Name,
    pub job: JobName,
    pub local_queue: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_queue: Option<String>,
    pub priority: i32,
    pub state: JobState,
    /// Its place among those that wait in its ClusterQueue, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<usize>,
    /// The worker on which it is placed, or ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    /// What it is charged, for all its pods.
    pub requests: ResourceList,
    /// Why it is in its state, in one word.
    pub reason: String,
    pub message: String,
    /// When it is expected to start, if it waits for other jobs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimate: Option<StartEstimate>,
    /// It is set if quota and room are being kept for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backfill_reservation: Option<BackfillReservation>,
    /// The `resourceVersion` of its Workload, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload_version: Option<String>,
}

/// When a waiting job will start, if no other arrives that goes before it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StartEstimate {
    /// It is unset if there is no telling.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Time>,
    /// What it rests on: `TimeLimits`, `RunTimes`, `TimeLimitsAndRunTimes` or `PresentState`. With no time:
    /// `NoBasis`, `UnseenRoom`, `TooFarAhead` or `NotYetEstimated`.
    pub reason: String,
    pub message: String,
}

/// What is being kept for a job that has waited long.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct BackfillReservation {
    /// The worker on which room is kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    /// When the time limits of the running jobs will have freed enough, if they ever do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub starts_by: Option<Time>,
}

/// One page of jobs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobList {
    #[serde(flatten)]
    pub list: List<QueuedJob>,
    /// How many there are in each state, on all pages and whichever states were asked for.
    #[serde(default)]
    pub states: BTreeMap<JobState, usize>,
}

/// The kind that a group of pods is listed as.
pub const POD_GROUP: &str = "PodGroup";

/// What its owner calls a job. A Workload that has none stands for itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobName {
    pub kind: String,
    pub name: String,
}

/// As kubectl takes it, such as `rayjob/tune`.
impl fmt::Display for JobName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind.to_lowercase(), self.name)
    }
}

/// In the order in which jobs are listed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum JobState {
    #[default]
    Waiting,
    /// It is out of the queue until it is released.
    Held,
    /// It has quota, and waits for its checks, its worker or its pods.
    Starting,
    Running,
    /// It has been evicted, and still has its quota.
    Stopping,
    Failed,
    Succeeded,
}

impl JobState {
    /// Every state.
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

/// All that can be said of one job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Explanation {
    #[serde(flatten)]
    pub job: QueuedJob,
    /// How many wait in its ClusterQueue, if it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line_length: Option<usize>,
    /// It would not start even if nothing else were running.
    pub never_fits: bool,
    pub flavors: Vec<FlavorVerdict>,
    pub clusters: Vec<ClusterVerdict>,
    /// Who has the quota that it waits for, with the largest first.
    pub holders: Vec<QuotaHolder>,
    /// Why it does not preempt them.
    pub preemption: Vec<String>,
    /// What would let it start.
    pub remedies: Vec<String>,
    /// The latest time at which each thing happened to it, in order.
    pub timeline: Vec<Milestone>,
}

/// One flavor, for one pod set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FlavorVerdict {
    pub pod_set: String,
    pub flavor: String,
    pub fits: bool,
    pub message: String,
}

/// One worker cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterVerdict {
    pub name: String,
    pub fits: bool,
    pub message: String,
}

/// What one ClusterQueue has of one resource in one flavor.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QuotaHolder {
    pub cluster_queue: String,
    pub flavor: String,
    pub resource: String,
    pub amount: Quantity,
    pub borrowed: Quantity,
    pub job_count: usize,
    /// The largest of those jobs that the caller may see.
    pub jobs: Vec<HoldingJob>,
}

/// One job's part of that.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HoldingJob {
    pub namespace: String,
    #[serde(flatten)]
    pub job: JobName,
    /// Its worker, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    pub priority: i32,
    pub amount: Quantity,
}

/// Something that happened to a job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Milestone {
    pub time: Time,
    pub reason: String,
    pub message: String,
}

/// The pods of a job, wherever it runs or ran.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobPods {
    /// Their worker, unless they are in this cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    /// Whether the job may yet have more.
    pub unfinished: bool,
    /// How the job stands, for when it has none.
    pub message: String,
    pub pods: Vec<JobPod>,
}

/// One of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobPod {
    pub name: String,
    pub uid: String,
    pub phase: String,
    /// With its default container first, and its init containers last.
    pub containers: Vec<JobContainer>,
}

/// One of a pod's containers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobContainer {
    pub name: String,
    /// How often it has started. Each start has a log of its own.
    pub starts: u32,
}

/// How a log is to be read, as for a pod's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LogOptions {
    pub follow: bool,
    pub timestamps: bool,
    pub previous: bool,
    pub tail_lines: Option<u32>,
}

impl LogOptions {
    /// For a container whose name is valid, and so needs no escaping.
    pub fn query(&self, container: &str) -> String {
        let Self { follow, timestamps, previous, tail_lines } = self;
        let tail = tail_lines.map(|lines| format!("&tailLines={lines}")).unwrap_or_default();
        format!("container={container}&follow={follow}&timestamps={timestamps}&previous={previous}{tail}")
    }
}
