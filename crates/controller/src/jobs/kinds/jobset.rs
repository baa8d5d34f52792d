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

    fn merges_into_children(&self) -> bool {
        true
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

/// A stage that waits for another to complete has no pods yet. One that waits only for another to be ready is due as
/// soon as that one is, and so is waited for.
pub(super) fn is_ready(set: &Value) -> bool {
    let all = || items(&set["spec"]["replicatedJobs"]);
    let has_all = |replicated: &Value, states: &[&str]| {
        let name = replicated["name"].as_str().unwrap_or_default();
        let count = states.iter().map(|state| jobs(set, name, state)).fold(0, i64::saturating_add);
        count >= replicated["replicas"].as_i64().unwrap_or(1)
    };
    let in_order = set["spec"]["startupPolicy"]["startupPolicyOrder"] == "InOrder";
    // JobSet lets a stage depend only on those before it.
    let mut not_due: Vec<&Value> = Vec::new();
    all().all(|replicated| {
        let is_awaited = |dependency: &Value| {
            let named = all().find(|it| it["name"] == dependency["name"]);
            not_due.contains(&&dependency["name"])
                || dependency["status"] == "Complete" && named.is_some_and(|it| !has_all(it, &["succeeded"]))
        };
        let waits = items(&replicated["dependsOn"]).any(is_awaited) || in_order && !not_due.is_empty();
        not_due.extend(waits.then_some(&replicated["name"]));
        waits || has_all(replicated, &["ready", "succeeded"])
    })
}

/// How many of one replicated job's Jobs are in a state.
fn jobs(set: &Value, name: &str, state: &str) -> i64 {
    let status = items(&set["status"]["replicatedJobsStatus"]).find(|status| status["name"] == name);
    status.and_then(|status| status[state].as_i64()).unwrap_or(0)
}
