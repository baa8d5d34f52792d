//! Elastic jobs, which change size while they run.

mod fleet;
mod jobs;
mod ray;
mod ray_services;

use std::collections::BTreeSet;

use crate::support::*;

const ELASTIC_JOB: &str = "kueue.x-k8s.io/elastic-job";
const MIN_PODS: &str = "roadstead.dev/min-pods";

/// Returns a patch that makes a Job elastic, and gives it more work than any test lets it finish.
pub fn elastic() -> Value {
    with(annotations(json!({ELASTIC_JOB: "true"})), json!({"spec": {"completions": 100}}))
}

/// Returns a patch that makes a Job elastic, and lets preemptors shrink it.
pub fn shrinkable_to(min: u32) -> Value {
    with(elastic(), json!({"spec": {"template": annotations(json!({MIN_PODS: min.to_string()}))}}))
}

fn uids(pods: &[Value]) -> BTreeSet<String> {
    pods.iter().map(|pod| text(&pod["metadata"]["uid"]).into()).collect()
}

impl Team<'_> {
    pub fn scale(&self, job: &str, pods: u32) {
        self.patch("Job", job, json!({"spec": {"parallelism": pods}}));
    }

    /// Returns a job's Workloads that have not finished, the one with quota first.
    fn slices(&self, job: &str) -> Vec<Value> {
        let mut all = self.all("Workload");
        all.retain(|it| {
            it["metadata"]["ownerReferences"][0]["name"] == job && condition(it, "Finished").is_null()
        });
        all.sort_by_key(|it| it["status"]["admission"].is_null());
        all
    }

    /// Waits until the last pod set of each unfinished slice has this count.
    #[track_caller]
    pub fn until_slices(&self, job: &str, counts: &[u32]) -> Vec<Value> {
        let count = |slice: &Value| {
            slice["spec"]["podSets"].items().filter(|it| it["name"] != "submitter").last().unwrap()["count"]
                .clone()
        };
        until(|| self.slices(job), |slices| Vec::from_iter(slices.iter().map(count)) == counts)
    }
}
