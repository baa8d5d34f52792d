//! No pod runs outside its quota, and no healthy job is stopped.

mod children;
mod healthy;
mod held;
mod leftovers;
mod operators;
mod outage;
mod random;
mod webhooks;
mod workloads;

use crate::support::*;

const QUOTA_GATE: &str = "roadstead.dev/quota";
const TENANT: &[&str] = &["edit", "roadstead:batch-user"];

fn team(name: &'static str, cpu: u32) -> Team<'static> {
    fleet_with_kinds();
    Team::local(name, cpu)
}

fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// Whether the scheduler may bind it, or has, and it has neither ended nor been deleted.
fn is_live(pod: &Value) -> bool {
    let has_ended = ["Succeeded", "Failed"].contains(&text(&pod["status"]["phase"]));
    !has_ended && pod["spec"]["schedulingGates"].is_null() && pod["metadata"]["deletionTimestamp"].is_null()
}

/// A pod, as an operator makes it from the template at this pointer in a stored job.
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
        until(|| self.get(kind, name(&job)), |job| job["spec"].to_string().contains("kueue.x-k8s.io/podset"))
    }

    /// Its head, two workers and submitter take 5.5 CPUs.
    fn run_ray_job(&self, changes: Value) {
        self.start("RayJob", changes);
        until_eq(|| self.get("RayJob", "tune")["status"]["jobStatus"].clone(), "RUNNING");
        until_eq(|| self.live_pods().len(), 4);
    }

    /// Submits a Job of so many CPUs that may preempt the team's others.
    fn preempt(&self, pods: u32) {
        self.edit_queue(preempting_lower_priority());
        self.submit_with("urgent", pods, self.class(1));
    }
}
