//! JobSet. Each replicated job is one pod set.

use roadstead_api::kueue::TopologyRequest;
use roadstead_api::validation::FieldError;
use serde_json::Value;

use crate::jobs::description::Description;
use crate::jobs::json::{count, items, product};
use crate::jobs::kind::{JobKind, PodSetLocation};

pub struct JobSet(pub Description);

impl JobKind for JobSet {
    fn description(&self) -> &Description {
        &self.0
    }

    fn pod_sets(&self, job: &Value) -> Result<Vec<PodSetLocation>, FieldError> {
        pod_sets(&self.0, job)
    }

    fn is_ready(&self, job: &Value) -> bool {
        is_ready(job)
    }

    fn merges_into_children(&self) -> bool {
        true
    }
}

pub(super) fn pod_sets(description: &Description, set: &Value) -> Result<Vec<PodSetLocation>, FieldError> {
    // A restart runs the jobs that have succeeded again.
    let may_restart = !set["spec"]["failurePolicy"].is_null();
    let with_counts = |(location, follows): (PodSetLocation, u32)| {
        let number = |field, default| count(set, &format!("{}/{field}", location.item_path), default);
        let replicas = number("replicas", 1)?;
        let pods_per_job =
            number("template/spec/parallelism", 1)?.min(number("template/spec/completions", i32::MAX)?);
        let count = product(replicas, pods_per_job, &location.item_path)?;
        let done = count_jobs(set, &location.name, "succeeded").try_into().unwrap_or(0).clamp(0, replicas);
        let topology = TopologyRequest {
            pod_index_label: Some("batch.kubernetes.io/job-completion-index".into()),
            sub_group_index_label: Some("jobset.sigs.k8s.io/job-index".into()),
            sub_group_count: Some(replicas),
            ..TopologyRequest::default()
        };
        let still_needed = (done > 0 && !may_restart).then(|| count - done * pods_per_job);
        Ok(PodSetLocation { count, still_needed, follows, topology, ..location })
    };
    description.find_pod_sets(set)?.into_iter().zip(stages(set)).map(with_counts).collect()
}

/// Returns, for each replicated job, those that complete before it starts. Each is one bit, by its index.
fn stages(set: &Value) -> Vec<u32> {
    let all = Vec::from_iter(items(&set["spec"]["replicatedJobs"]));
    let mut stages = Vec::new();
    for replicated in &all {
        let earlier = |dependency: &Value| {
            // A dependency with no replicas is met at once, even before its own dependencies are.
            let index = all.iter().position(|it| it["name"] == dependency["name"] && it["replicas"] != 0)?;
            let own = u32::from(dependency["status"] == "Complete").checked_shl(index.try_into().ok()?)?;
            Some(stages.get(index)? | own)
        };
        stages.push(items(&replicated["dependsOn"]).filter_map(earlier).fold(0, |all, bits| all | bits));
    }
    stages
}

/// True if every replicated job that is due is ready. One that waits for another to complete is not due yet. One that
/// waits only for another to be ready is due as soon as that happens, and so is waited for.
pub(super) fn is_ready(set: &Value) -> bool {
    let all = || items(&set["spec"]["replicatedJobs"]);
    let has_all = |replicated: &Value, states: &[&str]| {
        let name = replicated["name"].as_str().unwrap_or_default();
        let count = states.iter().map(|state| count_jobs(set, name, state)).fold(0, i64::saturating_add);
        count >= replicated["replicas"].as_i64().unwrap_or(1)
    };
    let in_order = set["spec"]["startupPolicy"]["startupPolicyOrder"] == "InOrder";
    // JobSet lets a replicated job depend only on those before it.
    let mut not_due: Vec<&Value> = Vec::new();
    all().all(|replicated| {
        let is_awaited = |dependency: &Value| {
            let named = all().find(|other| other["name"] == dependency["name"]);
            not_due.contains(&&dependency["name"])
                || dependency["status"] == "Complete"
                    && named.is_some_and(|job| !has_all(job, &["succeeded"]))
        };
        let waits = items(&replicated["dependsOn"]).any(is_awaited) || in_order && !not_due.is_empty();
        not_due.extend(waits.then_some(&replicated["name"]));
        waits || has_all(replicated, &["ready", "succeeded"])
    })
}

/// Returns how many of one replicated job's Jobs are in a state.
fn count_jobs(set: &Value, name: &str, state: &str) -> i64 {
    let status = items(&set["status"]["replicatedJobsStatus"]).find(|status| status["name"] == name);
    status.and_then(|status| status[state].as_i64()).unwrap_or(0)
}
