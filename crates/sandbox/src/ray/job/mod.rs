//! A RayJob and its children: a RayCluster, and a Job that submits the entrypoint to it.
//!
//! The stored status is the only state, so the stand-in also acts on a status that someone else wrote.

mod status;

use jiff::Timestamp;
use roadstead_model::cluster::{Key, Kind, Lane, Write};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::cache::{Cache, Resource};
use super::deletion::{self, Policy};
use super::{RAY_CLUSTER, items, labels, manifests, merged};
use crate::kubelet::{EXIT_CODE, RUN_SECONDS};

const FINALIZER: &str = "ray.io/rayjob-finalizer";
const DEFAULT_MODE: &str = "K8sJobMode";

/// The values of `status.jobDeploymentStatus`.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum State {
    #[serde(rename = "")]
    New,
    Initializing,
    Waiting,
    Running,
    Suspending,
    Suspended,
    Retrying,
    Complete,
    Failed,
    ValidationFailed,
    #[serde(other)]
    Unknown,
}

pub struct RayJob<'a> {
    job: &'a Resource,
    cache: &'a Cache,
    state: State,
}

impl<'a> RayJob<'a> {
    /// Returns `None` for a RayJob that another controller manages.
    pub fn new(job: &'a Resource, cache: &'a Cache) -> Option<Self> {
        let state = State::deserialize(&job.status["jobDeploymentStatus"]).unwrap_or(State::New);
        job.is_managed_by_kuberay().then_some(Self { job, cache, state })
    }

    pub fn key(&self) -> &'a Key {
        &self.job.meta.key
    }

    /// Returns the next write to the RayJob itself.
    pub fn next_write(&self, now: Timestamp) -> Option<Write> {
        let meta = &self.job.meta;
        if meta.deleting {
            return Write::finalizer(meta, FINALIZER, false);
        }
        if let Some(message) = validation_error(self.job) {
            return self.job.patch_status(status::invalid(message));
        }
        if self.state == State::New && !meta.has_finalizer(FINALIZER) {
            return Write::finalizer(meta, FINALIZER, true);
        }
        if self.due_policy(now) == Some(Policy::DeleteSelf) {
            return self.job.delete();
        }
        self.job.patch_status(self.next_status(now)?)
    }

    /// Returns the next time at which something is due for the RayJob or its RayCluster.
    pub fn wake_at(&self, now: Timestamp) -> Option<Timestamp> {
        let deletions = self.deletions().into_iter().map(|(at, _)| at);
        deletions.chain(self.status_timers()).filter(|at| now < *at).min()
    }

    /// Whether the RayJob uses this RayCluster, or created it for an earlier run.
    pub fn is_related_to(&self, cluster: &Key) -> bool {
        let was_created_here = |cluster: &Resource| {
            cluster.is_controlled_by(self.job) && cluster.meta.label(labels::ORIGIN_NAME).is_some()
        };
        self.job.status["rayClusterName"] == cluster.name()
            || self.cache.get(RAY_CLUSTER, cluster).is_some_and(was_created_here)
    }

    /// Returns the next write to a related RayCluster.
    pub fn cluster_write(&self, key: &Key, now: Timestamp) -> Option<Write> {
        if !self.manages_children() || selects_cluster(&self.job.spec) {
            return None;
        }
        let Some(cluster) = self.cache.get(RAY_CLUSTER, key) else {
            let is_needed =
                matches!(self.state, State::Initializing | State::Running) && !self.job.asks_to_suspend();
            return is_needed
                .then(|| Write::create(Lane::Lifecycle, manifests::ray_cluster(self.job, self.mode())));
        };
        // A RayCluster that was still being created when its job was suspended is no longer in the status.
        let is_left_over = self.cluster_key().as_ref() != Some(key);
        match self.due_policy(now) {
            _ if is_left_over || self.is_stopping() => cluster.delete(),
            Some(Policy::DeleteCluster) => cluster.delete(),
            Some(Policy::DeleteWorkers) => suspend_workers(cluster),
            _ => None,
        }
    }

    /// Returns the next write to the submitter Job, which has the RayJob's name.
    pub fn submitter_write(&self) -> Option<Write> {
        if !self.manages_children() {
            return None;
        }
        if let Some(submitter) = self.submitter() {
            return submitter.delete().filter(|_| self.is_stopping() || self.cluster_key().is_none());
        }
        let is_needed =
            self.state == State::Initializing && self.mode() == DEFAULT_MODE && !self.job.asks_to_suspend();
        let cluster = self.ready_cluster().filter(|_| is_needed)?;
        Some(Write::create(Lane::Lifecycle, manifests::submitter_job(self.job, cluster)))
    }

    /// Makes a simulated submitter exit when the Ray job ends, as a real one does by following the job's log.
    pub fn submitter_pod_write(&self, pod: &Resource) -> Option<Write> {
        let is_due = self.has_ray_ended() && pod.meta.annotation(RUN_SECONDS) != Some("0");
        let patch = json!({"metadata": {"annotations": {RUN_SECONDS: "0", EXIT_CODE: null}}});
        let is_submitter = pod.is_controlled_by(self.submitter()?);
        (is_due && is_submitter).then(|| Write::merge(Lane::Lifecycle, &pod.meta, patch))
    }

    pub fn cluster_key(&self) -> Option<Key> {
        let name = self.job.status["rayClusterName"].as_str().filter(|name| !name.is_empty())?;
        Some(self.key().sibling(name))
    }

    pub fn submitter_pods(&self) -> Vec<&'a Resource> {
        let mut pods = self.cache.pods_labelled(labels::ORIGIN_NAME, self.key());
        pods.retain(|pod| self.submitter().is_some_and(|submitter| pod.is_controlled_by(submitter)));
        pods
    }

    fn cluster(&self) -> Option<&'a Resource> {
        self.cache.get(RAY_CLUSTER, &self.cluster_key()?)
    }

    fn ready_cluster(&self) -> Option<&'a Resource> {
        self.cluster().filter(|cluster| cluster.status["state"] == "ready")
    }

    fn submitter(&self) -> Option<&'a Resource> {
        self.cache.get(Kind::JOB, self.key()).filter(|submitter| submitter.is_controlled_by(self.job))
    }

    fn mode(&self) -> &'a str {
        self.job.spec["submissionMode"].as_str().unwrap_or(DEFAULT_MODE)
    }

    /// KubeRay neither creates nor deletes anything for an invalid RayJob, even if its pods are running.
    fn manages_children(&self) -> bool {
        !self.job.meta.deleting && validation_error(self.job).is_none()
    }

    fn is_stopping(&self) -> bool {
        matches!(self.state, State::Suspending | State::Retrying)
    }

    fn has_ray_ended(&self) -> bool {
        matches!(self.job.status["jobStatus"].as_str(), Some("SUCCEEDED" | "FAILED" | "STOPPED"))
    }

    fn deletions(&self) -> Vec<(Timestamp, Policy)> {
        match self.state {
            State::Complete | State::Failed => deletion::schedule(&self.job.spec, &self.job.status),
            _ => Vec::new(),
        }
    }

    fn due_policy(&self, now: Timestamp) -> Option<Policy> {
        self.deletions().into_iter().filter(|(at, _)| *at <= now).map(|(_, policy)| policy).max()
    }
}

fn suspend_workers(cluster: &Resource) -> Option<Write> {
    let groups = items(&cluster.spec["workerGroupSpecs"]);
    let suspended: Vec<Value> =
        groups.iter().map(|group| merged(group.clone(), json!({"suspend": true}))).collect();
    (suspended != groups).then(|| {
        Write::merge(Lane::Lifecycle, &cluster.meta, json!({"spec": {"workerGroupSpecs": suspended}}))
    })
}

/// A longer name would be too long with the suffixes of the RayCluster and its Services.
const MAX_NAME_LENGTH: usize = 47;

/// Whether the RayJob runs on a RayCluster that exists already.
pub fn selects_cluster(spec: &Value) -> bool {
    spec["clusterSelector"].as_object().is_some_and(|selector| !selector.is_empty())
}

/// Returns why KubeRay refuses a RayJob. KubeRay validates on every reconcile, so an edit can fail a running job.
fn validation_error(job: &Resource) -> Option<&'static str> {
    let spec = &job.spec;
    let is_below = |field: &str, min| spec[field].as_i64().is_some_and(|number| number < min);
    let (suspended, selects) = (job.asks_to_suspend(), selects_cluster(spec));
    let shuts_down = spec["shutdownAfterJobFinishes"] == true;
    let retries = spec["backoffLimit"].as_i64() > Some(0);
    let has_ttl = spec["ttlSecondsAfterFinished"].as_i64() > Some(0);
    let mode = &spec["submissionMode"];
    first_error(&[
        (job.meta.key.name().len() > MAX_NAME_LENGTH, "The name may have at most 47 characters."),
        (suspended && !shuts_down, "suspend needs shutdownAfterJobFinishes."),
        (has_ttl && !shuts_down, "ttlSecondsAfterFinished needs shutdownAfterJobFinishes."),
        (suspended && selects, "suspend cannot be used with clusterSelector."),
        (!selects && spec["rayClusterSpec"].is_null(), "Either rayClusterSpec or clusterSelector is needed."),
        (retries && selects, "backoffLimit cannot be used with clusterSelector."),
        (retries && mode == "InteractiveMode", "backoffLimit cannot be used in InteractiveMode."),
        (
            mode == "SidecarMode" && (selects || !spec["submitterPodTemplate"].is_null()),
            "clusterSelector and submitterPodTemplate cannot be used in SidecarMode.",
        ),
        (is_below("activeDeadlineSeconds", 1), "activeDeadlineSeconds must be positive."),
        (is_below("preRunningDeadlineSeconds", 1), "preRunningDeadlineSeconds must be positive."),
        (is_below("ttlSecondsAfterFinished", 0), "ttlSecondsAfterFinished cannot be negative."),
        (is_below("backoffLimit", 0), "backoffLimit cannot be negative."),
    ])
    .or_else(|| strategy_error(&spec["deletionStrategy"], shuts_down))
}

fn strategy_error(strategy: &Value, shuts_down: bool) -> Option<&'static str> {
    if strategy.is_null() {
        return None;
    }
    let has_rules = !items(&strategy["deletionRules"]).is_empty();
    let legacy = ["onSuccess", "onFailure"].map(|outcome| Policy::of(&strategy[outcome]));
    first_error(&[
        (has_rules && shuts_down, "deletionRules cannot be used with shutdownAfterJobFinishes."),
        (has_rules && legacy != [None, None], "deletionRules cannot be used with onSuccess or onFailure."),
        (
            !has_rules && legacy.contains(&None),
            "deletionStrategy needs deletionRules, or both onSuccess and onFailure.",
        ),
        (
            shuts_down && legacy.contains(&Some(Policy::DeleteNone)),
            "DeleteNone cannot be used with shutdownAfterJobFinishes.",
        ),
    ])
}

fn first_error(checks: &[(bool, &'static str)]) -> Option<&'static str> {
    checks.iter().find(|(is_broken, _)| *is_broken).map(|(_, message)| *message)
}
