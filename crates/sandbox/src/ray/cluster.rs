//! A RayCluster: its groups of pods, its status, and the Job that cleans up Redis when the RayCluster is deleted.

use jiff::Timestamp;
use roadstead_api::time::Time;
use roadstead_model::cluster::{Key, Kind, Lane, Write};
use serde_json::{Value, json};

use super::cache::{Cache, Resource};
use super::{items, labels, manifests, seconds_after};

const REDIS_FINALIZER: &str = "ray.io/gcs-ft-redis-cleanup-finalizer";
/// After this many seconds, the finalizer is removed whether or not Redis has been cleaned up.
const REDIS_CLEANUP_TIMEOUT: i64 = 300;

const PROVISIONED: &str = "RayClusterProvisioned";
const SUSPENDING: &str = "RayClusterSuspending";
const SUSPENDED: &str = "RayClusterSuspended";

/// Once a suspension has begun, every pod is deleted, even if `spec.suspend` is turned off again meanwhile.
#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Active,
    Suspending,
    Suspended,
}

pub struct RayCluster<'a> {
    cluster: &'a Resource,
    cache: &'a Cache,
    /// Includes terminating pods, so that a pod is replaced only after it is fully deleted.
    pods: Vec<&'a Resource>,
    state: State,
}

impl<'a> RayCluster<'a> {
    /// Returns `None` for a RayCluster that another controller manages.
    pub fn new(cluster: &'a Resource, cache: &'a Cache) -> Option<Self> {
        let state = match (cluster.is_true(SUSPENDING), cluster.is_true(SUSPENDED)) {
            (true, _) => State::Suspending,
            (false, true) => State::Suspended,
            (false, false) => State::Active,
        };
        let pods = cache.pods_labelled(labels::CLUSTER, &cluster.meta.key);
        cluster.is_managed_by_kuberay().then_some(Self { cluster, cache, pods, state })
    }

    /// Returns the next write to the RayCluster itself.
    pub fn next_write(&self, now: Timestamp) -> Option<Write> {
        let meta = &self.cluster.meta;
        if meta.deleting {
            let is_done = self.cleanup_job().is_some_and(Resource::is_finished_job)
                || self.cleanup_deadline().is_some_and(|at| at <= now);
            return Write::finalizer(meta, REDIS_FINALIZER, false).filter(|_| is_done);
        }
        if self.lacks_finalizer() {
            return Write::finalizer(meta, REDIS_FINALIZER, true);
        }
        self.cluster.patch_status(self.next_status(now))
    }

    pub fn cleanup_deadline(&self) -> Option<Timestamp> {
        seconds_after(self.cluster.deleted_at?, REDIS_CLEANUP_TIMEOUT)
    }

    /// Creates the clean-up Job once the head pod is deleted. A running head would write to Redis again.
    pub fn cleanup_job_write(&self) -> Option<Write> {
        let has_head = !Group::head(&self.cluster.spec).members(&self.pods).is_empty();
        (self.is_cleaning_up() && !has_head && self.cleanup_job().is_none())
            .then(|| Write::create(Lane::Lifecycle, manifests::redis_cleanup_job(self.cluster)))
    }

    /// Returns the manifest of one pod that is missing.
    pub fn pod_to_create(&self) -> Option<Value> {
        let meta = &self.cluster.meta;
        let is_active = self.state == State::Active && !self.cluster.asks_to_suspend();
        if meta.deleting || !is_active || self.lacks_finalizer() {
            return None;
        }
        let group = self.groups().find(|group| group.members(&self.pods).len() < group.replicas())?;
        let skips_restart = group.is_head()
            && meta.annotation_is_true(labels::NO_HEAD_RESTART)
            && self.cluster.is_true(PROVISIONED);
        (!skips_restart).then(|| manifests::pod(self.cluster, &group))
    }

    /// The pods of a deleted RayCluster are left to the garbage collector, unless Redis has to be cleaned up.
    pub fn pods_to_delete(&self) -> Vec<&'a Resource> {
        let is_autoscaled = self.cluster.spec["enableInTreeAutoscaling"] == true;
        let is_ray_node = |pod: &&Resource| {
            matches!(pod.meta.label(labels::NODE_TYPE), Some(labels::HEAD | labels::WORKER))
        };
        match self.state {
            _ if self.is_cleaning_up() => self.pods.iter().copied().filter(is_ray_node).collect(),
            _ if self.cluster.meta.deleting => Vec::new(),
            State::Suspending | State::Suspended => self.pods.clone(),
            State::Active => {
                self.groups().flat_map(|group| group.to_delete(&self.pods, is_autoscaled)).collect()
            }
        }
    }

    fn groups(&self) -> impl Iterator<Item = Group<'a>> {
        Group::all(&self.cluster.spec)
    }

    fn lacks_finalizer(&self) -> bool {
        let Resource { meta, spec, .. } = self.cluster;
        let uses_redis =
            !spec["gcsFaultToleranceOptions"].is_null() || meta.annotation_is_true(labels::FAULT_TOLERANT);
        uses_redis && !meta.has_finalizer(REDIS_FINALIZER)
    }

    fn is_cleaning_up(&self) -> bool {
        self.cluster.meta.deleting && self.cluster.meta.has_finalizer(REDIS_FINALIZER)
    }

    fn cleanup_job(&self) -> Option<&'a Resource> {
        let job = self.cache.get(Kind::JOB, &cleanup_job_key(&self.cluster.meta.key));
        job.filter(|job| job.is_controlled_by(self.cluster))
    }

    /// KubeRay resumes a RayCluster only for an explicit `false`, and not when the field is removed.
    fn next_state(&self) -> State {
        match self.state {
            State::Active if self.cluster.asks_to_suspend() => State::Suspending,
            State::Suspending if self.pods.is_empty() => State::Suspended,
            State::Suspended if self.cluster.spec["suspend"] == false => State::Active,
            unchanged => unchanged,
        }
    }

    fn next_status(&self, now: Timestamp) -> Value {
        let next = self.next_state();
        let desired = self.groups().map(|group| group.replicas()).fold(0, usize::saturating_add);
        let is_ready = self.pods.len() == desired && self.pods.iter().all(|pod| pod.is_running_pod());
        let is_provisioned = next != State::Suspended && (is_ready || self.cluster.is_true(PROVISIONED));
        let is_ready_worker = |pod: &&&Resource| {
            pod.is_running_pod() && pod.meta.label(labels::NODE_TYPE) == Some(labels::WORKER)
        };
        let conditions = [
            (PROVISIONED, is_provisioned),
            (SUSPENDING, next == State::Suspending),
            (SUSPENDED, next == State::Suspended),
        ];
        json!({
            "state": self.reported_state(is_ready),
            "desiredWorkerReplicas": desired.saturating_sub(1),
            "readyWorkerReplicas": self.pods.iter().filter(is_ready_worker).count(),
            "conditions": conditions.map(|(type_, is_true)| self.condition(type_, is_true, now)),
        })
    }

    /// KubeRay never clears `status.state`. It stays `ready` when pods are lost, and stays `suspended` after a
    /// resumption until all the new pods run.
    fn reported_state(&self, is_ready: bool) -> Option<&str> {
        if self.cluster.asks_to_suspend() && self.pods.is_empty() {
            Some("suspended")
        } else if is_ready {
            Some("ready")
        } else {
            self.cluster.status["state"].as_str()
        }
    }

    fn condition(&self, type_: &str, is_true: bool, now: Timestamp) -> Value {
        let status = if is_true { "True" } else { "False" };
        let unchanged = self.cluster.condition(type_).filter(|stored| stored["status"] == status);
        unchanged.cloned().unwrap_or_else(|| {
            json!({
                "type": type_,
                "status": status,
                "reason": type_,
                "message": "",
                "lastTransitionTime": Time::from(now),
            })
        })
    }
}

/// Returns the key of the clean-up Job. A Job's name becomes a label value, so a long name loses its beginning.
pub fn cleanup_job_key(cluster: &Key) -> Key {
    let name = format!("{}-redis-cleanup", cluster.name());
    let ending = name.get(name.len().saturating_sub(63)..).unwrap_or(&name);
    cluster.sibling(ending.trim_start_matches(['-', '.']))
}

/// The head or one worker group of a RayCluster.
pub struct Group<'a> {
    pub name: &'a str,
    pub node_type: &'static str,
    pub spec: &'a Value,
}

impl<'a> Group<'a> {
    pub fn head(cluster_spec: &'a Value) -> Self {
        Self { name: "headgroup", node_type: labels::HEAD, spec: &cluster_spec["headGroupSpec"] }
    }

    /// Returns the head, and then the worker groups.
    fn all(cluster_spec: &'a Value) -> impl Iterator<Item = Self> {
        let workers = items(&cluster_spec["workerGroupSpecs"]).iter().map(|spec| Self {
            name: spec["groupName"].as_str().unwrap_or_default(),
            node_type: labels::WORKER,
            spec,
        });
        [Self::head(cluster_spec)].into_iter().chain(workers)
    }

    pub fn is_head(&self) -> bool {
        self.node_type == labels::HEAD
    }

    fn replicas(&self) -> usize {
        let number = |field: &str| self.spec[field].as_u64().and_then(|number| usize::try_from(number).ok());
        if self.is_head() {
            return 1;
        }
        if self.is_suspended() {
            return 0;
        }
        let capped = number("replicas").unwrap_or(0).min(number("maxReplicas").unwrap_or(usize::MAX));
        let replicas = capped.max(number("minReplicas").unwrap_or(0));
        replicas.saturating_mul(number("numOfHosts").unwrap_or(1).max(1))
    }

    fn members<'p>(&self, pods: &[&'p Resource]) -> Vec<&'p Resource> {
        let is_member = |pod: &&Resource| {
            pod.meta.label(labels::NODE_TYPE) == Some(self.node_type)
                && pod.meta.label(labels::GROUP) == Some(self.name)
        };
        pods.iter().copied().filter(is_member).collect()
    }

    /// Returns the members that have ended, are named in `workersToDelete`, or are surplus. With autoscaling, only the
    /// autoscaler chooses the workers to delete, so lowering `replicas` alone deletes none.
    fn to_delete<'p>(&self, pods: &[&'p Resource], is_autoscaled: bool) -> Vec<&'p Resource> {
        let named = items(&self.spec["scaleStrategy"]["workersToDelete"]);
        let is_named = |pod: &Resource| named.iter().any(|name| name == pod.meta.key.name());
        let remaining = self.members(pods).into_iter().filter(|pod| !pod.meta.deleting);
        let (mut to_delete, healthy): (Vec<_>, Vec<_>) =
            remaining.partition(|pod| pod.is_ended_pod() || is_named(pod));
        if !is_autoscaled || self.is_suspended() {
            to_delete.extend(healthy.into_iter().skip(self.replicas()));
        }
        to_delete
    }

    fn is_suspended(&self) -> bool {
        self.spec["suspend"] == true
    }
}
