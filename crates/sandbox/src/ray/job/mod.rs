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
use super::validation::{self, selects_cluster};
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
        if let Some(message) = validation::error(self.job) {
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
        !self.job.meta.deleting && validation::error(self.job).is_none()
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
