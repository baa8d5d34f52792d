//! The RayJobs that KubeRay refuses to run. KubeRay validates on every reconcile, so an edit can fail a running job.

use serde_json::Value;

use super::cache::Resource;
use super::deletion::Policy;
use super::items;

/// A longer name would be too long with the suffixes of the RayCluster and its Services.
const MAX_NAME_LENGTH: usize = 47;

/// Whether the RayJob runs on a RayCluster that exists already.
pub fn selects_cluster(spec: &Value) -> bool {
    spec["clusterSelector"].as_object().is_some_and(|selector| !selector.is_empty())
}

pub fn error(job: &Resource) -> Option<&'static str> {
    let spec = &job.spec;
    let is_below = |field: &str, min| spec[field].as_i64().is_some_and(|number| number < min);
    let (suspended, selects) = (job.asks_to_suspend(), selects_cluster(spec));
    let shuts_down = spec["shutdownAfterJobFinishes"] == true;
    let retries = spec["backoffLimit"].as_i64() > Some(0);
    let has_ttl = spec["ttlSecondsAfterFinished"].as_i64() > Some(0);
    let mode = &spec["submissionMode"];
    first_error(&[
        (job.meta.key.name().len() > MAX_NAME_LENGTH, "The name may have at most 47 characters."),
        (suspended && !shuts_down, "suspend needs shutdownAfterJobFinishes."),
        (has_ttl && !shuts_down, "ttlSecondsAfterFinished needs shutdownAfterJobFinishes."),
        (suspended && selects, "suspend cannot be used with clusterSelector."),
        (!selects && spec["rayClusterSpec"].is_null(), "Either rayClusterSpec or clusterSelector is needed."),
        (retries && selects, "backoffLimit cannot be used with clusterSelector."),
        (retries && mode == "InteractiveMode", "backoffLimit cannot be used in InteractiveMode."),
        (
            mode == "SidecarMode" && (selects || !spec["submitterPodTemplate"].is_null()),
            "clusterSelector and submitterPodTemplate cannot be used in SidecarMode.",
        ),
        (is_below("activeDeadlineSeconds", 1), "activeDeadlineSeconds must be positive."),
        (is_below("preRunningDeadlineSeconds", 1), "preRunningDeadlineSeconds must be positive."),
        (is_below("ttlSecondsAfterFinished", 0), "ttlSecondsAfterFinished cannot be negative."),
        (is_below("backoffLimit", 0), "backoffLimit cannot be negative."),
    ])
    .or_else(|| strategy_error(&spec["deletionStrategy"], shuts_down))
}

fn strategy_error(strategy: &Value, shuts_down: bool) -> Option<&'static str> {
    if strategy.is_null() {
        return None;
    }
    let has_rules = !items(&strategy["deletionRules"]).is_empty();
    let legacy = ["onSuccess", "onFailure"].map(|outcome| Policy::of(&strategy[outcome]));
    first_error(&[
        (has_rules && shuts_down, "deletionRules cannot be used with shutdownAfterJobFinishes."),
        (has_rules && legacy != [None, None], "deletionRules cannot be used with onSuccess or onFailure."),
        (
            !has_rules && legacy.contains(&None),
            "deletionStrategy needs deletionRules, or both onSuccess and onFailure.",
        ),
        (
            shuts_down && legacy.contains(&Some(Policy::DeleteNone)),
            "DeleteNone cannot be used with shutdownAfterJobFinishes.",
        ),
    ])
}

fn first_error(checks: &[(bool, &'static str)]) -> Option<&'static str> {
    checks.iter().find(|(is_broken, _)| *is_broken).map(|(_, message)| *message)
}
