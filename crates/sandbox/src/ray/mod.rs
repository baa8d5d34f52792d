//! A stand-in for KubeRay 1.7, the operator of RayJobs and RayClusters.
//!
//! Quota depends on which pods exist, and on what the operator reports while they do. So the stand-in creates and
//! deletes the same objects as KubeRay, in the same order, and keeps the behaviour that is awkward for a queue. For
//! example, a RayJob is reported as suspended while its pods are still terminating.
//!
//! No Ray runs. Where KubeRay asks Ray's dashboard about a job, the stand-in reads the head pod's annotations.

mod cache;
mod cluster;
mod deletion;
mod job;
mod labels;
mod manifests;

use jiff::{SignedDuration, Timestamp};
use roadstead_client::Client;
use roadstead_model::cluster::{Change, Key, Kind, Lane, Meta, ObjectRef, Source, WorkQueue, Write};
use serde_json::Value;

use self::cache::Cache;
use self::cluster::{RayCluster, cleanup_job_key};
use self::job::RayJob;
pub use self::labels::ray_job_of;
use super::event_loop::SimulatedController;
use super::{Error, failed};

const RAY_JOB: Kind = Kind::new("ray.io/v1", "RayJob", "rayjobs");
const RAY_CLUSTER: Kind = Kind::new("ray.io/v1", "RayCluster", "rayclusters");

pub async fn install(client: &Client) -> Result<(), Error> {
    for definition in serde_saphyr::from_multiple::<Value>(include_str!("crds.yaml")).map_err(failed)? {
        client.apply(Kind::CRD, definition).await?;
    }
    Ok(())
}

fn merged(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

/// Returns the items of a list. Any other value has none.
fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn timestamp(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

fn seconds_after(start: Timestamp, seconds: i64) -> Option<Timestamp> {
    start.checked_add(SignedDuration::from_secs(seconds)).ok()
}

/// The writer tracks objects by name, but a pod has no name until the API server generates one. So a RayCluster's next
/// pod is tracked under the RayCluster's name plus this suffix. The writer then waits for the watch to show each new
/// pod before it creates another, so that no pod is created twice.
const NEXT_POD: &str = "/next-pod";

/// Tells the sandbox's event loop which objects a change affects, and the next write to each.
#[derive(Default)]
pub struct Operator {
    cache: Cache,
}

impl SimulatedController for Operator {
    fn sources(&self) -> Vec<Source> {
        let own = format!("{}={}", labels::CREATED_BY, labels::OPERATOR);
        let children = [Kind::JOB, Kind::POD].map(|kind| Source { labels: own.clone(), ..Source::all(kind) });
        [RAY_JOB, RAY_CLUSTER].map(Source::all).into_iter().chain(children).collect()
    }

    fn observe(&mut self, kind: Kind, change: Change, _: Timestamp, work_queue: &mut WorkQueue) {
        let key = change.key().clone();
        let old = self.cache.update(kind, change);
        for version in old.iter().chain(self.cache.get(kind, &key)) {
            self.enqueue_owners(kind, &version.meta, work_queue);
        }
    }

    fn wake_at(&self, ObjectRef { kind, key }: &ObjectRef, now: Timestamp) -> Option<Timestamp> {
        match *kind {
            RAY_JOB => self.job(key)?.wake_at(now),
            RAY_CLUSTER => {
                let for_jobs = self.jobs_related_to(key).filter_map(|job| job.wake_at(now));
                for_jobs.chain(self.cluster(key)?.cleanup_deadline()).min()
            }
            _ => None,
        }
    }

    fn next_write(&self, ObjectRef { kind, key }: &ObjectRef, now: Timestamp) -> Option<Write> {
        match *kind {
            RAY_JOB => self.job(key)?.next_write(now),
            RAY_CLUSTER => {
                let for_job = self.jobs_related_to(key).find_map(|job| job.cluster_write(key, now));
                for_job.or_else(|| self.cluster(key)?.next_write(now))
            }
            Kind::JOB => {
                self.job(key).and_then(|job| job.submitter_write()).or_else(|| self.cleanup_write(key))
            }
            _ => match key.name().strip_suffix(NEXT_POD) {
                Some(cluster) => self.new_pod_write(&key.sibling(cluster)),
                None => self.pod_write(key),
            },
        }
    }
}

impl Operator {
    fn job(&self, key: &Key) -> Option<RayJob<'_>> {
        RayJob::new(self.cache.get(RAY_JOB, key)?, &self.cache)
    }

    fn cluster(&self, key: &Key) -> Option<RayCluster<'_>> {
        RayCluster::new(self.cache.get(RAY_CLUSTER, key)?, &self.cache)
    }

    fn jobs_related_to(&self, cluster: &Key) -> impl Iterator<Item = RayJob<'_>> {
        let jobs = self.cache.siblings(RAY_JOB, cluster).filter_map(|job| RayJob::new(job, &self.cache));
        jobs.filter(|job| job.is_related_to(cluster))
    }

    fn enqueue_owners(&self, kind: Kind, meta: &Meta, work_queue: &mut WorkQueue) {
        let owner = |own_kind: Kind, label: &str| {
            let labelled = || meta.label(label).map(|name| meta.key.sibling(name));
            if kind == own_kind { Some(meta.key.clone()) } else { labelled() }
        };
        if let Some(job) = owner(RAY_JOB, labels::ORIGIN_NAME).and_then(|key| self.job(&key)) {
            enqueue_job(&job, work_queue);
        }
        if let Some(cluster) = owner(RAY_CLUSTER, labels::CLUSTER) {
            self.enqueue_cluster(&cluster, work_queue);
        }
    }

    fn enqueue_cluster(&self, key: &Key, work_queue: &mut WorkQueue) {
        let next_pod = key.sibling(&format!("{}{NEXT_POD}", key.name()));
        work_queue.extend([key.of(RAY_CLUSTER), next_pod.of(Kind::POD), cleanup_job_key(key).of(Kind::JOB)]);
        let to_delete = self.cluster(key).map(|cluster| cluster.pods_to_delete()).unwrap_or_default();
        work_queue.extend(to_delete.iter().map(|pod| pod.meta.key.of(Kind::POD)));
        self.jobs_related_to(key).for_each(|job| enqueue_job(&job, work_queue));
    }

    fn cleanup_write(&self, job: &Key) -> Option<Write> {
        let mut clusters = self.cache.siblings(RAY_CLUSTER, job);
        let cluster =
            clusters.find(|cluster| cluster.meta.deleting && cleanup_job_key(&cluster.meta.key) == *job)?;
        RayCluster::new(cluster, &self.cache)?.cleanup_job_write()
    }

    /// Creates a RayCluster's next pod. The empty name makes the API server use the manifest's `generateName`.
    fn new_pod_write(&self, cluster: &Key) -> Option<Write> {
        let manifest = self.cluster(cluster)?.pod_to_create()?;
        Some(Write::create(Lane::Lifecycle, manifest).addressed_to(cluster.sibling("").of(Kind::POD)))
    }

    fn pod_write(&self, key: &Key) -> Option<Write> {
        let pod = self.cache.get(Kind::POD, key)?;
        let Some(cluster) = pod.meta.label(labels::CLUSTER) else {
            return self.job(&key.sibling(pod.meta.label(labels::ORIGIN_NAME)?))?.submitter_pod_write(pod);
        };
        let to_delete = self.cluster(&key.sibling(cluster))?.pods_to_delete();
        to_delete.into_iter().find(|pod| pod.meta.key == *key)?.delete()
    }
}

fn enqueue_job(job: &RayJob, work_queue: &mut WorkQueue) {
    work_queue.extend([RAY_JOB, Kind::JOB].map(|kind| job.key().of(kind)));
    work_queue.extend(job.cluster_key().map(|key| key.of(RAY_CLUSTER)));
    work_queue.extend(job.submitter_pods().iter().map(|pod| pod.meta.key.of(Kind::POD)));
}
