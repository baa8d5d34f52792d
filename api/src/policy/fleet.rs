use std::collections::BTreeMap;

use jiff::SignedDuration;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Followers, Override, Plugin, ReplicaRule};
use crate::kueue::ActiveStatus;
use crate::meta::LabelSelector;
use crate::pod::{Taint, TaintEffect};
use crate::schema;
use crate::time::Duration;
use crate::validation::{
    FieldErrors, Validate, check_key, check_label_value, is_dns_subdomain, is_label_value,
};

/// The shortest time for which a fenced job is left running without a renewal.
pub const SHORTEST_LEASE: SignedDuration = SignedDuration::from_secs(10);

/// How the fleet places jobs, and what it does when a worker fails.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "roadstead.dev", version = "v1alpha1", kind = "FleetPolicy", shortname = "fp")]
#[kube(status = "ActiveStatus", doc = "Further settings for the MultiKueueConfig of the same name.")]
#[kube(printcolumn(name = "On Worker Lost", type_ = "string", json_path = ".spec.onWorkerLost"))]
#[kube(printcolumn(
    name = "Active",
    type_ = "string",
    json_path = ".status.conditions[?(@.type=='Active')].status"
))]
#[serde(rename_all = "camelCase", default)]
pub struct FleetPolicySpec {
    /// Only the MultiKueueClusters with these labels get new jobs. Unset is all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_selector: Option<LabelSelector>,
    /// Settings for single workers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 20), transform = schema::keyed_by_name)]
    pub clusters: Vec<ClusterSettings>,
    /// How the best is chosen among the workers that can take a job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scoring: Option<Scoring>,
    /// The workers that the `affinity` score favours.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub affinity: Vec<ClusterAffinity>,
    /// `Best` offers a job to one worker at a time. `AllAtOnce`, `Incremental` and `External` are Kueue's
    /// dispatchers. Unset follows the Configuration's `multiKueue.dispatcherName`, and without that is
    /// `Best`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dispatcher: Option<Dispatcher>,
    /// Limits on preempting across workers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preemption: Option<FleetPreemption>,
    /// How long a job's pods may be unschedulable before it moves to another worker. Unset is `10m`, and `0s`
    /// is for ever.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub migrate_after: Option<Duration>,
    /// What becomes of the jobs on a worker that is out of reach. `Wait` leaves them there. `Rerun` runs them
    /// elsewhere, though they may be running still. `Fence` has the worker stop them first. Unset is `Wait`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_worker_lost: Option<OnWorkerLost>,
    /// How long a worker may be out of reach before `Rerun` or `Fence` applies. Unset is the Configuration's
    /// `multiKueue.workerLostTimeout`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker_lost_timeout: Option<Duration>,
    /// With `Fence`, how long a worker may take to tell all its jobs to stop. Unset is `30s`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fence_margin: Option<Duration>,
    /// How long a job that has ended stays on its worker, so that its logs can be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_copies: Option<KeepCopies>,
    /// Which of the objects that a job's pods refer to are copied to its worker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub followers: Option<Followers>,
    /// Changes to the jobs that go to some workers. All that match are made, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub overrides: Vec<Override>,
    /// How Deployments are spread. The first that matches counts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub replicas: Vec<ReplicaRule>,
    /// Programs that filter and score workers too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), transform = schema::keyed_by_name)]
    pub plugins: Vec<Plugin>,
}

/// How long a job that has ended stays on its worker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct KeepCopies {
    /// For one that failed. Unset is `24h`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed: Option<Duration>,
    /// For one that succeeded. Unset is `24h`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub succeeded: Option<Duration>,
}

/// Settings for one worker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSettings {
    /// The MultiKueueCluster.
    #[schemars(transform = schema::object_name)]
    pub name: String,
    /// `NoSchedule` keeps away the jobs whose annotation `roadstead.dev/cluster-tolerations` does not name
    /// the taint. `PreferNoSchedule` lowers the worker's `affinity` score for them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub taints: Vec<Taint>,
    /// Do not match pods against its present nodes, as for a cluster that scales up from none.
    #[serde(default)]
    pub ignore_nodes: bool,
    /// For each LocalQueue here, the one that its jobs enter there. `*` is any other. By default it is the
    /// one of the same name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub local_queues: BTreeMap<String, String>,
    /// Add a suffix to the names of copies there, so that no other job of the same name is in their way.
    #[serde(default)]
    pub rename_copies: bool,
}

/// The weight of each score. The worker with the highest sum is chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Scoring {
    /// Favours the worker that would have most of its quota left. Unset is 1, or 0 if `packTightly` or
    /// `preferredOrder` is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 100))]
    pub most_free: Option<u32>,
    /// Favours the worker that would have least left, which keeps others free for large jobs. Unset is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 100))]
    pub pack_tightly: Option<u32>,
    /// Favours the workers that come early in the MultiKueueConfig. Unset is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 100))]
    pub preferred_order: Option<u32>,
    /// Favours the workers that `spec.affinity` and the job itself prefer. Unset is 100.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 100))]
    pub affinity: Option<u32>,
}

/// A preference for some workers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterAffinity {
    /// How much it counts beside the others. A job's own preference counts 100.
    #[schemars(range(min = 1, max = 100))]
    pub weight: u32,
    /// The labels of the MultiKueueClusters that it favours.
    pub cluster_selector: LabelSelector,
}

/// Who says which workers a job is offered to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Dispatcher {
    #[default]
    Best,
    AllAtOnce,
    Incremental,
    External,
}

/// Limits on preempting across workers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FleetPreemption {
    /// With `OneCluster`, a job preempts only on the worker where it will run. With `AnyCluster`, it may also
    /// take quota from jobs on other workers, if those on no single one would free enough.
    pub victims: Victims,
}

/// Where a preemptor's victims may be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Victims {
    #[default]
    OneCluster,
    AnyCluster,
}

/// What becomes of the jobs on a worker that is out of reach.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnWorkerLost {
    Rerun,
    Fence,
    #[default]
    Wait,
}

impl Validate for FleetPolicySpec {
    fn check(&self, errors: &mut FieldErrors) {
        self.cluster_selector.iter().for_each(|selector| selector.check(errors, "spec.clusterSelector"));
        for (index, each) in self.affinity.iter().enumerate() {
            each.cluster_selector.check(errors, &format!("spec.affinity[{index}].clusterSelector"));
        }
        for (index, cluster) in self.clusters.iter().enumerate() {
            cluster.check(errors, &format!("spec.clusters[{index}]"));
        }
        for (index, each) in self.overrides.iter().enumerate() {
            each.check(errors, &format!("spec.overrides[{index}]"));
        }
        for (index, each) in self.replicas.iter().enumerate() {
            each.check(errors, &format!("spec.replicas[{index}]"));
        }
        if !self.replicas.is_empty() && self.dispatcher.is_some_and(|it| it != Dispatcher::Best) {
            errors.add(
                "spec.replicas",
                "needs spec.dispatcher to be Best, since with the others the workers choose",
            );
        }
        for (index, each) in self.plugins.iter().enumerate() {
            each.check(errors, &format!("spec.plugins[{index}]"));
        }
        let too_short = self.worker_lost_timeout.is_some_and(|timeout| timeout.0 < SHORTEST_LEASE);
        if too_short && self.on_worker_lost == Some(OnWorkerLost::Fence) {
            errors.add("spec.workerLostTimeout", format!("must be {SHORTEST_LEASE:#} or more with Fence"));
        }
    }
}

impl ClusterSettings {
    /// The LocalQueue that the jobs of one here enter there, if it is set.
    pub fn queue_for(&self, local_queue: &str) -> Option<&str> {
        self.local_queues.get(local_queue).or(self.local_queues.get("*")).map(String::as_str)
    }

    fn check(&self, errors: &mut FieldErrors, field: &str) {
        for (from, _) in
            self.local_queues.iter().filter(|(_, to)| !is_dns_subdomain(to) || !is_label_value(to))
        {
            errors.add(format!("{field}.localQueues[{from}]"), "must be the name of a LocalQueue");
        }
        for (index, taint) in self.taints.iter().enumerate() {
            let field = format!("{field}.taints[{index}]");
            check_key(errors, &format!("{field}.key"), &taint.key);
            check_label_value(errors, &format!("{field}.value"), &taint.value);
            if taint.effect == TaintEffect::NoExecute {
                let fix = "use NoSchedule, and `roadstead cordon --drain` to move the jobs that are there";
                errors.add(format!("{field}.effect"), fix);
            }
        }
    }
}
