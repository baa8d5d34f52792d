//! JobSet.

use roadstead_api::kueue::TopologyRequest;
use roadstead_api::validation::FieldError;
use serde_json::Value;

use crate::jobs::description::Description;
use crate::jobs::fields::{count, items, product};
use crate::jobs::kind::{JobKind, PodSetAt};

pub struct JobSet(pub Description);

impl JobKind for JobSet {
    fn description(&self) -> &Description {
        &self.0
    }

    fn pod_sets(&self, job: &Value) -> Result<Vec<PodSetAt>, FieldError> {
        pod_sets(&self.0, job)
    }

    fn is_ready(&self, job: &Value) -> bool {
        is_ready(job)
    }
}

pub(super) fn pod_sets(description: &Description, set: &Value) -> Result<Vec<PodSetAt>, FieldError> {
    // A restart runs the jobs that have succeeded again.
    let may_restart = !set["spec"]["failurePolicy"].is_null();
    let complete = |at: PodSetAt| {
        let number = |field, default| count(set, &format!("{}/{field}", at.item_path), default);
        let replicas = number("replicas", 1)?;
        let each =
            number("template/spec/parallelism", 1)?.min(number("template/spec/completions", i32::MAX)?);
        let count = product(replicas, each, &at.item_path)?;
        let done = jobs(set, &at.name, "succeeded").try_into().unwrap_or(0).clamp(0, replicas);
        let topology = TopologyRequest {
            pod_index_label: Some("batch.kubernetes.io/job-completion-index".into()),
            sub_group_index_label: Some("jobset.sigs.k8s.io/job-index".into()),
            sub_group_count: Some(replicas),
            ..TopologyRequest::default()
        };
        let still_needed = (done > 0 && !may_restart).then(|| count - done * each);
        Ok(PodSetAt { count, still_needed, topology, ..at })
    };
    description.find_pod_sets(set)?.into_iter().map(complete).collect()
}

pub(super) fn is_ready(set: &Value) -> bool {
    items(&set["spec"]["replicatedJobs"]).all(|replicated| {
        let name = replicated["name"].as_str().unwrap_or_default();
        let up = jobs(set, name, "ready").saturating_add(jobs(set, name, "succeeded"));
        up >= replicated["replicas"].as_i64().unwrap_or(1)
    })
}

/// How many of one replicated job's Jobs are in a state.
fn jobs(set: &Value, name: &str, state: &str) -> i64 {
    let status = items(&set["status"]["replicatedJobsStatus"]).find(|status| status["name"] == name);
    status.and_then(|status| status[state].as_i64()).unwrap_or(0)
}
