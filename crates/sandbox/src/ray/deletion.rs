//! What KubeRay deletes once a RayJob is complete or has failed, and when.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::job::selects_cluster;
use super::{items, seconds_after, timestamp};

/// Ordered by how much each policy deletes. When several are due, the greatest is carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[expect(clippy::enum_variant_names, reason = "these are the values in KubeRay's API")]
pub enum Policy {
    DeleteNone,
    DeleteWorkers,
    DeleteCluster,
    DeleteSelf,
}

impl Policy {
    pub fn of(rule: &Value) -> Option<Self> {
        Self::deserialize(&rule["policy"]).ok()
    }
}

/// Returns the policies that apply to a RayJob that has ended, each with the time from which it is due.
pub fn schedule(spec: &Value, status: &Value) -> Vec<(Timestamp, Policy)> {
    let ended = timestamp(&status["endTime"]).unwrap_or_default();
    let after =
        |ttl: &Value, policy: Option<Policy>| seconds_after(ended, ttl.as_i64().unwrap_or(0)).zip(policy);
    if selects_cluster(spec) {
        return Vec::new();
    }
    match items(&spec["deletionStrategy"]["deletionRules"]) {
        [] => Vec::from_iter(after(&spec["ttlSecondsAfterFinished"], policy_without_rules(spec, status))),
        rules => rules
            .iter()
            .filter(|rule| is_met(&rule["condition"], status))
            .filter_map(|rule| after(&rule["condition"]["ttlSeconds"], Policy::of(rule)))
            .collect(),
    }
}

fn is_met(condition: &Value, status: &Value) -> bool {
    let field = if condition["jobStatus"].is_null() { "jobDeploymentStatus" } else { "jobStatus" };
    condition[field] == status[field]
}

/// A strategy overrides `shutdownAfterJobFinishes`. So the cluster of a job with a strategy stays if the job
/// was stopped, or passed its deadline, since Ray reports neither success nor failure for it.
fn policy_without_rules(spec: &Value, status: &Value) -> Option<Policy> {
    match (&spec["deletionStrategy"], status["jobStatus"].as_str()) {
        (Value::Null, _) => (spec["shutdownAfterJobFinishes"] == true).then_some(Policy::DeleteCluster),
        (strategy, Some("SUCCEEDED")) => Policy::of(&strategy["onSuccess"]),
        (strategy, Some("FAILED")) => Policy::of(&strategy["onFailure"]),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn seconds_and_policies(spec: &Value, job_status: &str) -> Vec<(i64, Policy)> {
        let status = json!({
            "jobStatus": job_status,
            "jobDeploymentStatus": if job_status == "FAILED" { "Failed" } else { "Complete" },
            "endTime": "1970-01-01T00:01:40Z",
        });
        schedule(spec, &status).into_iter().map(|(at, policy)| (at.as_second(), policy)).collect()
    }

    #[test]
    fn a_stopped_job_keeps_its_cluster_only_if_it_has_a_strategy() {
        let mut spec = json!({"shutdownAfterJobFinishes": true, "ttlSecondsAfterFinished": 5});
        assert_eq!(seconds_and_policies(&spec, "STOPPED"), [(105, Policy::DeleteCluster)]);
        spec["deletionStrategy"] =
            json!({"onSuccess": {"policy": "DeleteSelf"}, "onFailure": {"policy": "DeleteWorkers"}});
        assert_eq!(seconds_and_policies(&spec, "STOPPED"), []);
        assert_eq!(seconds_and_policies(&spec, "SUCCEEDED"), [(105, Policy::DeleteSelf)]);
        assert_eq!(seconds_and_policies(&spec, "FAILED"), [(105, Policy::DeleteWorkers)]);
    }

    #[test]
    fn each_rule_has_its_own_condition_and_delay() {
        let spec = json!({"deletionStrategy": {"deletionRules": [
            {"policy": "DeleteWorkers", "condition": {"jobStatus": "SUCCEEDED"}},
            {"policy": "DeleteCluster", "condition": {"jobStatus": "SUCCEEDED", "ttlSeconds": 10}},
            {"policy": "DeleteSelf", "condition": {"jobDeploymentStatus": "Failed", "ttlSeconds": 20}},
        ]}});
        assert_eq!(
            seconds_and_policies(&spec, "SUCCEEDED"),
            [(100, Policy::DeleteWorkers), (110, Policy::DeleteCluster)]
        );
        assert_eq!(seconds_and_policies(&spec, "FAILED"), [(120, Policy::DeleteSelf)]);
        assert_eq!(seconds_and_policies(&spec, "STOPPED"), []);
    }
}
