//! FleetPolicy: the settings that Roadstead adds to a MultiKueueConfig, with the rules that spread a Deployment's pods.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DependencyPolicy, Override, Plugin};
use crate::kueue::ActiveStatus;
use crate::meta::LabelSelector;
use crate::pod::{Taint, TaintEffect};
use crate::schema;
use crate::time::Duration;
use crate::validation::{
    FieldErrors, Validate, check_key, check_label_value, is_dns_subdomain, is_label_value,
};

/// The shortest time for which a fenced job may run without a renewal of its lease.
pub const MIN_LEASE: SignedDuration = SignedDuration::from_secs(10);

/// How the fleet places jobs, and what it does when a worker fails.
#[serde_with::skip_serializing_none]
#[serde_with::apply(Vec => #[serde(skip_serializing_if = "Vec::is_empty")])]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "roadstead.dev", version = "v1alpha1", kind = "FleetPolicy", shortname = "fp")]
#[kube(status = "ActiveStatus", doc = "Further settings for the MultiKueueConfig of the same name.")]
#[serde(rename_all = "camelCase", default)]
pub struct FleetPolicySpec {
    /// Only the MultiKueueClusters with these labels get new jobs. By default, all do.
    pub cluster_selector: Option<LabelSelector>,
    /// Settings for individual workers.
    #[schemars(length(max = 20), transform = schema::keyed_by_name)]
    pub clusters: Vec<ClusterSettings>,
    /// The weight of each score. Of the workers that can take a job, the one with the highest sum is chosen.
    pub scoring: Option<Scoring>,
    /// The workers that the `affinity` score favours.
    #[schemars(length(max = 32))]
    pub affinity: Vec<ClusterAffinity>,
    /// How workers are chosen. `Best` offers a job to one worker at a time. `AllAtOnce`, `Incremental` and `External`
    /// are Kueue's dispatchers. The default follows the Configuration's `multiKueue.dispatcherName`, or else is `Best`.
    pub dispatcher: Option<Dispatcher>,
    /// Limits on preempting across workers.
    pub preemption: Option<FleetPreemption>,
    /// How long a job's pods may be unschedulable before the job moves to another worker. The default is `10m`. With
    /// `0s`, the job never moves.
    pub migrate_after: Option<Duration>,
    /// What happens to the jobs on an unreachable worker. `Wait`, the default, leaves them there. `Rerun` runs them
    /// elsewhere, though they may still be running. `Fence` runs them elsewhere after the worker has stopped them.
    pub on_worker_lost: Option<OnWorkerLost>,
    /// How long a worker may be unreachable before `Rerun` or `Fence` applies. The default is the Configuration's
    /// `multiKueue.workerLostTimeout`.
    pub worker_lost_timeout: Option<Duration>,
    /// With `Fence`, how long a worker may take to tell all its jobs to stop. The default is `30s`.
    pub fence_margin: Option<Duration>,
    /// How long a job that has ended stays on its worker, so that its logs can be read.
    pub keep_copies: Option<KeepCopies>,
    /// Which of the objects that a job's pods refer to are copied to its worker.
    pub followers: Option<DependencyPolicy>,
    /// Changes to the pods of the jobs that go to some workers. All that match are applied, in order.
    #[schemars(length(max = 64))]
    pub overrides: Vec<Override>,
    /// How the pods of Deployments are spread over workers. The first rule that matches applies.
    #[schemars(length(max = 64))]
    pub replicas: Vec<ReplicaRule>,
    /// Plug-ins that filter and score workers, in addition to the built-in rules.
    #[schemars(length(max = 8), transform = schema::keyed_by_name)]
    pub plugins: Vec<Plugin>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct KeepCopies {
    /// How long a failed job stays. The default is `24h`.
    pub failed: Option<Duration>,
    /// How long a job that succeeded stays. The default is `24h`.
    pub succeeded: Option<Duration>,
}

/// Settings for one worker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSettings {
    /// The name of the MultiKueueCluster.
    #[schemars(transform = schema::object_name)]
    pub name: String,
    /// The worker's taints. `NoSchedule` keeps away the jobs whose annotation `roadstead.dev/cluster-tolerations` does
    /// not name the taint. `PreferNoSchedule` lowers the worker's `affinity` score for those jobs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub taints: Vec<Taint>,
    /// If true, pods are not matched against the worker's current nodes. Set this for a cluster that scales from zero.
    #[serde(default)]
    pub ignore_nodes: bool,
    /// Maps a LocalQueue of the manager to the worker's LocalQueue that its jobs are submitted to. The key `*` matches
    /// any other queue. The default is the LocalQueue of the same name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub local_queues: BTreeMap<String, String>,
    /// If true, the names of copies on the worker get a suffix, so that they do not clash with the worker's other jobs.
    #[serde(default)]
    pub rename_copies: bool,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Scoring {
    /// Favours the worker that would have most of its quota left. The default is 1, or 0 if `packTightly` or
    /// `preferredOrder` is set.
    #[schemars(range(max = 100))]
    pub most_free: Option<u32>,
    /// Favours the worker that would have least quota left, which keeps others free for large jobs. The default is 0.
    #[schemars(range(max = 100))]
    pub pack_tightly: Option<u32>,
    /// Favours the workers that come early in the MultiKueueConfig. The default is 0.
    #[schemars(range(max = 100))]
    pub preferred_order: Option<u32>,
    /// Favours the workers that `spec.affinity` and the job itself prefer. The default is 100.
    #[schemars(range(max = 100))]
    pub affinity: Option<u32>,
}

/// A preference for some workers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterAffinity {
    /// The weight of this preference, relative to the others. A job's own preference has a weight of 100.
    #[schemars(range(min = 1, max = 100))]
    pub weight: u32,
    /// The labels of the preferred MultiKueueClusters.
    pub cluster_selector: LabelSelector,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Dispatcher {
    #[default]
    Best,
    AllAtOnce,
    Incremental,
    External,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FleetPreemption {
    /// With `OneCluster`, a job preempts only on the worker where it will run. With `AnyCluster`, it may also preempt
    /// jobs on other workers, if no single worker would free enough quota.
    pub victims: Victims,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Victims {
    #[default]
    OneCluster,
    AnyCluster,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnWorkerLost {
    // Requeue after `workerLostTimeout`. The job may run twice.
    Rerun,
    // Requeue once the worker must have stopped the job.
    Fence,
    // Never requeue on a timeout.
    #[default]
    Wait,
}

/// How the pods of some Deployments are spread over workers.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaRule {
    /// The labels of the pods that the rule applies to. By default, it applies to the pods of every Deployment.
    pub pod_selector: Option<LabelSelector>,
    /// The workers that may get pods. If they have no weights, each pod goes to the worker with the best score.
    #[schemars(length(min = 1, max = 20), transform = schema::keyed_by_name)]
    pub clusters: Vec<ReplicaShare>,
}

/// One worker's share of each Deployment.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReplicaShare {
    /// The name of the MultiKueueCluster.
    #[schemars(transform = schema::object_name)]
    pub name: String,
    /// The worker's share, relative to the others'. With 0, it gets only its `min` and the pods that no other can take.
    #[schemars(range(max = 1000))]
    pub weight: Option<u32>,
    /// The worker gets this many pods, if it has capacity, before any worker gets more than its own `min`.
    #[serde(default)]
    pub min: u32,
    /// The most pods that the worker gets. By default there is no limit.
    pub max: Option<u32>,
}

impl ReplicaRule {
    fn check(&self, errors: &mut FieldErrors, field: &str) {
        self.pod_selector.iter().for_each(|selector| selector.check(errors, &format!("{field}.podSelector")));
        let is_weighted = self.clusters.iter().any(|share| share.weight.is_some());
        for (index, share) in self.clusters.iter().enumerate() {
            let field = format!("{field}.clusters[{index}]");
            if share.max.is_some_and(|max| max < share.min) {
                errors.add(format!("{field}.max"), "must be min or more");
            }
            if is_weighted && share.weight.is_none() {
                errors.add(format!("{field}.weight"), "give every cluster a weight, or none");
            }
        }
    }
}

impl Validate for FleetPolicySpec {
    fn check(&self, errors: &mut FieldErrors) {
        self.cluster_selector.iter().for_each(|selector| selector.check(errors, "spec.clusterSelector"));
        for (index, affinity) in self.affinity.iter().enumerate() {
            affinity.cluster_selector.check(errors, &format!("spec.affinity[{index}].clusterSelector"));
        }
        for (index, cluster) in self.clusters.iter().enumerate() {
            cluster.check(errors, &format!("spec.clusters[{index}]"));
        }
        for (index, rule) in self.overrides.iter().enumerate() {
            rule.check(errors, &format!("spec.overrides[{index}]"));
        }
        for (index, rule) in self.replicas.iter().enumerate() {
            rule.check(errors, &format!("spec.replicas[{index}]"));
        }
        if !self.replicas.is_empty() && self.dispatcher.is_some_and(|chosen| chosen != Dispatcher::Best) {
            let problem = "needs spec.dispatcher to be Best, since with the others the workers choose";
            errors.add("spec.replicas", problem);
        }
        for (index, plugin) in self.plugins.iter().enumerate() {
            plugin.check(errors, &format!("spec.plugins[{index}]"));
        }
        let too_short = self.worker_lost_timeout.is_some_and(|timeout| timeout.0 < MIN_LEASE);
        if too_short && self.on_worker_lost == Some(OnWorkerLost::Fence) {
            errors.add("spec.workerLostTimeout", format!("must be {MIN_LEASE:#} or more with Fence"));
        }
    }
}

impl ClusterSettings {
    /// Returns the worker's LocalQueue that a LocalQueue of the manager is mapped to, if it is mapped.
    pub fn queue_for(&self, local_queue: &str) -> Option<&str> {
        self.local_queues.get(local_queue).or(self.local_queues.get("*")).map(String::as_str)
    }

    fn check(&self, errors: &mut FieldErrors, field: &str) {
        let is_queue_name = |name: &str| is_dns_subdomain(name) && is_label_value(name);
        for (from, _) in self.local_queues.iter().filter(|(_, to)| !is_queue_name(to)) {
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
