//! Simulates a cluster's Job controller, kubelets and garbage collector. A Job runs one pod at a time.

use std::time::Duration;

use roadstead_api::time::Time;
use roadstead_model::cluster::{Action, Kind, ObjectRef};
use serde_json::{Value, json};

use super::audit::{has_ended, text, true_condition};
use super::manifests::{MAX_PARALLELISM, RESULT, UNSCHEDULABLE_ON, WORK_SECONDS};
use super::server::{FOREGROUND, KUBELET, finalizers, is_deleting, owner_references, owning_job};
use super::world::{CLUSTERS, Event, World};
use crate::multikueue::UNBOUND_POD;

/// A cluster, and a Job or a plain pod in it.
pub type JobRef = (usize, ObjectRef);

/// A pod, from its start until it has exited.
pub struct RunningPod {
    pub cluster: usize,
    /// The Job that the pod belongs to, or the plain pod itself.
    pub job: Value,
    pub index: u64,
    /// When the pod will have done its work, or have obeyed the signal to stop.
    exits_at: Duration,
    is_stopping: bool,
}

fn may_run(job: &&Value) -> bool {
    let spec = &job["spec"];
    let is_blocked =
        spec["suspend"] == true || spec["managedBy"].is_string() || spec["schedulingGates"][0].is_object();
    !is_blocked && !is_deleting(job) && !has_ended(job) && true_condition(job, "TerminationTarget").is_none()
}

impl World<'_> {
    /// Starts, finishes or stops the pod of a Job or of a plain pod, and collects the job's garbage.
    pub fn reconcile_job(&mut self, job_ref @ (cluster, object): &JobRef) {
        let job = self.servers[*cluster].get(object).cloned();
        let has_no_node =
            |job: &&Value| job["metadata"]["annotations"][UNSCHEDULABLE_ON] == CLUSTERS[*cluster];
        let runnable = job.as_ref().filter(may_run);
        self.set_unschedulable_pod(job_ref, runnable.filter(has_no_node));
        let runnable = runnable.filter(|job| !has_no_node(job));
        match self.pods.get(job_ref) {
            None => runnable.into_iter().for_each(|job| self.start_pod(job_ref, job)),
            Some(pod) if pod.is_stopping && pod.exits_at <= self.now => {
                self.pods.remove(job_ref);
                return self.reconcile_job(job_ref);
            }
            Some(pod) if pod.is_stopping => {}
            Some(pod) => match runnable.filter(|job| job["metadata"]["uid"] == pod.job["metadata"]["uid"]) {
                Some(job) if pod.exits_at <= self.now => self.finish_pod(job_ref, job),
                Some(_) => {}
                None => self.stop_pod(job_ref),
            },
        }
        self.collect_garbage(job_ref);
    }

    fn set_unschedulable_pod(&mut self, (cluster, object): &JobRef, job: Option<&Value>) {
        let action = job.map_or(Action::Delete(json!({})), |job| {
            let status = json!({"conditions": [{"reason": "Unschedulable"}]});
            Action::Create(json!({"metadata": job["spec"]["template"]["metadata"], "status": status}))
        });
        self.write_directly(*cluster, &object.key.of(UNBOUND_POD), action);
    }

    fn start_pod(&mut self, job_ref @ (cluster, object): &JobRef, job: &Value) {
        let work = Duration::from_secs(text(&job["metadata"]["annotations"][WORK_SECONDS]).parse().unwrap());
        // Like the real Job controller, this goes by the status alone to know what is left to do.
        let index = text(&job["status"]["completedIndexes"]).split_terminator(',').count() as u64;
        let exits_at = self.now + work;
        let pod = RunningPod { cluster: *cluster, job: job.clone(), index, exits_at, is_stopping: false };
        self.audit.pod_started(&pod, &self.pods, self.now);
        self.pods.insert(job_ref.clone(), pod);
        self.schedule(work, Event::ReconcileJob(job_ref.clone()));
        let status = match object.kind {
            Kind::POD => json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}),
            _ => {
                json!({"active": 1, "ready": MAX_PARALLELISM, "startTime": Time::from(self.clock(*cluster).time)})
            }
        };
        self.patch_status(job_ref, status);
    }

    fn finish_pod(&mut self, job_ref @ (_, object): &JobRef, job: &Value) {
        let pod = self.pods.remove(job_ref).unwrap();
        self.audit.pod_finished(&pod);
        if object.kind == Kind::POD {
            return self.patch_status(job_ref, json!({"phase": "Succeeded", "conditions": []}));
        }
        let (mut status, done) = (json!({"active": null, "ready": null}), pod.index + 1);
        if job["spec"]["completionMode"] == "Indexed" {
            let indexes = Vec::from_iter((0..done).map(|index| index.to_string()));
            status["completedIndexes"] = indexes.join(",").into();
            status["succeeded"] = done.into();
        }
        if done >= job["spec"]["completions"].as_u64().unwrap_or(1) {
            status["conditions"] =
                json!([{"type": job["metadata"]["annotations"][RESULT], "status": "True"}]);
        }
        self.patch_status(job_ref, status);
    }

    /// Signals a pod to stop. It takes a random part of its grace period to exit.
    fn stop_pod(&mut self, job_ref @ (_, object): &JobRef) {
        let pod = self.pods.get_mut(job_ref).unwrap();
        let spec = pod.job["spec"].pointer("/template/spec").unwrap_or(&pod.job["spec"]);
        let grace = Duration::from_secs(spec["terminationGracePeriodSeconds"].as_u64().unwrap());
        let delay = grace.mul_f64(self.rng.f64().sqrt());
        pod.is_stopping = true;
        pod.exits_at = self.now + delay;
        self.audit.pod_stopped(pod);
        self.schedule(delay, Event::ReconcileJob(job_ref.clone()));
        if object.kind == Kind::JOB {
            self.patch_status(job_ref, json!({"active": null, "ready": null}));
        }
    }

    fn patch_status(&mut self, (cluster, object): &JobRef, status: Value) {
        self.write_directly(*cluster, object, Action::Merge(json!({"status": status})));
    }

    /// Deletes the job's Workloads that have no owner left, and lets a deleted job go once its pod has exited.
    fn collect_garbage(&mut self, job_ref @ (cluster, object): &JobRef) {
        let server = &self.servers[*cluster];
        let exists = |owner: &Value| {
            let Some(job) = owning_job(&object.key, owner) else { return true };
            let job = server.get(&job).filter(|job| job["metadata"]["uid"] == owner["uid"]);
            job.is_some_and(|job| !finalizers(job).contains(&json!(FOREGROUND)))
        };
        let orphans = Vec::from_iter(server.all(Kind::WORKLOAD).filter_map(|(key, workload)| {
            let owners = owner_references(workload);
            let is_this_jobs = owners.iter().any(|owner| owner["name"] == object.key.name());
            (is_this_jobs && !owners.iter().any(exists)).then(|| key.of(Kind::WORKLOAD))
        }));
        let stopped = server.get(object).filter(|job| is_deleting(job) && !self.pods.contains_key(job_ref));
        let remaining = stopped.map(finalizers);
        for workload in orphans {
            self.write_directly(*cluster, &workload, Action::Delete(json!({})));
        }
        if let Some(mut remaining) = remaining {
            remaining.retain(|finalizer| finalizer != FOREGROUND && finalizer != KUBELET);
            let patch = json!({"metadata": {"finalizers": remaining}});
            self.write_directly(*cluster, object, Action::Merge(patch));
        }
    }
}
