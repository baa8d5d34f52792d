//! No pod runs outside its quota, and no healthy job is stopped.

mod children;
mod healthy;
mod leftovers;
mod operators;
mod outage;
mod random;
mod unsupported;
mod webhooks;
mod workloads;

use crate::support::*;

const QUOTA_GATE: &str = "roadstead.dev/quota";
const TENANT: &[&str] = &["edit", "roadstead:batch-user"];

/// Returns whether a pod is ungated, and has neither ended nor been deleted.
fn is_live(pod: &Value) -> bool {
    let has_ended = ["Succeeded", "Failed"].contains(&text(&pod["status"]["phase"]));
    !has_ended && pod["spec"]["schedulingGates"].is_null() && pod["metadata"]["deletionTimestamp"].is_null()
}

/// Returns a pod as an operator would create it, from the template at a JSON pointer in a stored job.
fn pod_from(job: &Value, template: &str, pod: &str) -> Value {
    let identity =
        json!({"kind": "Pod", "metadata": {"name": pod, "namespace": job["metadata"]["namespace"]}});
    with(with(job.pointer(template).unwrap().clone(), identity), owned_by(job))
}

impl Team<'_> {
    fn live_pods(&self) -> Vec<Value> {
        self.all("Pod").into_iter().filter(is_live).collect()
    }

    fn gated_pods(&self) -> Vec<Value> {
        let is_gated = |pod: &Value| pod["spec"]["schedulingGates"].to_string().contains(QUOTA_GATE);
        self.all("Pod").into_iter().filter(is_gated).collect()
    }

    /// Submits the manual's example of a kind with these changes, and returns it once it has been started.
    fn start(&self, kind: &str, changes: Value) -> Value {
        let job = self.cluster.create(&with(self.example(kind).remove(0), changes));
        until(|| self.get(kind, job.name()), |job| job["spec"].to_string().contains("kueue.x-k8s.io/podset"))
    }

    /// Runs the manual's RayJob. Its head, two workers and submitter request 5.5 CPUs in all.
    fn run_ray_job(&self, changes: Value) {
        self.start("RayJob", changes);
        until_eq(|| self.get("RayJob", "tune")["status"]["jobStatus"].clone(), "RUNNING");
        until_eq(|| self.live_pods().len(), 4);
    }

    /// Submits the Job `urgent`, which has one CPU for each pod and may preempt the team's other jobs.
    fn preempt(&self, pods: u32) {
        self.edit_queue(preempting_lower_priority());
        self.submit_with("urgent", pods, self.class(1));
    }
}
