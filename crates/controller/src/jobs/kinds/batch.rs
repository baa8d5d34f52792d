//! `batch/v1` Job.

use std::num::ParseIntError;

use crate::jobs::json;
use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::time::Time;
use roadstead_api::validation::{FieldError, FieldErrors};
use roadstead_engine::Runs;
use serde_json::{Value, json};

use crate::jobs::description::Description;
use crate::jobs::elastic::Scaling;
use crate::jobs::json::{ANNOTATIONS, annotation, conditions, entry, remove, set, true_condition};
use crate::jobs::kind::{JobKind, PodSetLocation};
use crate::jobs::{Job, webhook};

/// Each interim condition, which announces the end of a Job, with the terminal condition that follows it.
const ENDINGS: [(&str, &str); 2] = [("SuccessCriteriaMet", "Complete"), ("FailureTarget", "Failed")];
const COUNTERS: [&str; 2] = ["succeeded", "failed"];
const GENERATED_LABELS: [&str; 4] =
    ["job-name", "controller-uid", "batch.kubernetes.io/job-name", "batch.kubernetes.io/controller-uid"];

pub struct BatchJob(pub Description);

impl JobKind for BatchJob {
    fn description(&self) -> &Description {
        &self.0
    }

    fn pod_sets(&self, job: &Value) -> Result<Vec<PodSetLocation>, FieldError> {
        let (count, done) = (pods_at_once(job, wanted_parallelism(job)), pods_done(job));
        let completions = job["spec"]["completions"].as_i64().unwrap_or(count);
        let to_i32 = |count: i64| count.try_into().unwrap_or(i32::MAX);
        let min = min_parallelism(job).and_then(Result::ok).filter(|min| (1..=count).contains(min));
        let with_counts = |location| PodSetLocation {
            count: to_i32(count),
            min_count: min.map(to_i32),
            still_needed: (done > 0).then(|| to_i32(completions.saturating_sub(done).max(0))),
            ..location
        };
        Ok(self.0.find_pod_sets(job)?.into_iter().map(with_counts).collect())
    }

    fn resize(&self, job: &mut Value, _: &str, count: i32) {
        // A Workload has only the lesser of parallelism and completions, so a greater parallelism is saved on the Job.
        let (written, completions) =
            (parallelism(job), job["spec"]["completions"].as_i64().unwrap_or(i64::MAX));
        let saved = annotation(job, keys::FULL_PARALLELISM).and_then(|text| text.parse::<i32>().ok());
        let saved_path = entry(ANNOTATIONS, keys::FULL_PARALLELISM);
        let is_full_size = i64::from(count) >= completions;
        set(job, "/spec/parallelism", saved.filter(|saved| is_full_size && *saved > count).unwrap_or(count));
        if is_full_size {
            remove(job, &saved_path);
        } else if written > completions {
            set(job, &saved_path, written.to_string());
        }
        if annotation(job, keys::COMPLETIONS_EQUAL_PARALLELISM).and_then(parse_bool) == Some(true) {
            set(job, "/spec/completions", count);
        }
    }

    fn scaling(&self) -> Option<Scaling> {
        Some(Scaling::Parallelism)
    }

    fn has_ready(&self, job: &Value, pod_sets: &[(&str, i32)]) -> bool {
        let up = count(&job["status"], "ready").saturating_add(uncounted_successes(job));
        pod_sets.iter().all(|(_, count)| pods_done(job).saturating_add(up) >= i64::from(*count))
    }

    fn limit_pods(&self, job: &mut Value, count: i32) {
        let (wanted, saved) = (wanted_parallelism(job), entry(ANNOTATIONS, keys::WANTED_PARALLELISM));
        if i64::from(count) < pods_at_once(job, wanted) {
            set(job, &saved, wanted.to_string());
            set(job, "/spec/parallelism", count);
        } else if remove(job, &saved).is_some() {
            set(job, "/spec/parallelism", wanted);
        }
    }

    fn update_copy(&self, copy: &mut Value, _: &Value, counts: &[i32]) {
        if let [count] = *counts
            && i64::from(count) != pods_at_once(copy, wanted_parallelism(copy))
        {
            remove(copy, &entry(ANNOTATIONS, keys::WANTED_PARALLELISM));
            set(copy, "/spec/parallelism", count);
        }
    }

    /// A copy that waited for more pods could complete with the old number of completions.
    fn validate_update(&self, job: &Job, old: &Job, errors: &mut FieldErrors) {
        let completions = |job: &Job| job.document()["spec"]["completions"].clone();
        if old.is_elastic
            && old.runs == Runs::OnWorkers
            && !old.is_suspended()
            && completions(job) != completions(old)
        {
            errors.add(
                "spec.completions",
                "cannot change while the job runs on a worker cluster: change only spec.parallelism",
            );
        }
    }

    /// A user who edits the parallelism of a Job that was shrunk asks for that size from now on.
    fn keep_suspension(&self, old: &Job, update: &mut Value) -> Option<&'static str> {
        if old.meta.annotation(keys::WANTED_PARALLELISM).is_some()
            && parallelism(update) != parallelism(&old.document())
        {
            remove(update, &entry(ANNOTATIONS, keys::WANTED_PARALLELISM));
        }
        webhook::keep_suspend_and_podset_info(old, update)
    }

    fn validate_spec(&self, job: &Value, errors: &mut FieldErrors) {
        let (spec, field) = (&job["spec"], |key| format!("metadata.annotations[{key}]"));
        let max = parallelism(job);
        if min_parallelism(job).is_some_and(|min| !min.is_ok_and(|min| (1..max).contains(&min))) {
            let problem =
                format!("must be a whole number, above 0 and below spec.parallelism, which is {max}");
            errors.add(field(keys::MIN_PARALLELISM), problem);
        }
        let can_follow = spec["completionMode"] == "Indexed" && spec["completions"].as_i64() == Some(max);
        match annotation(job, keys::COMPLETIONS_EQUAL_PARALLELISM).map(parse_bool) {
            Some(None) => {
                errors.add(field(keys::COMPLETIONS_EQUAL_PARALLELISM), "must be \"true\" or \"false\"")
            }
            Some(Some(true)) if !can_follow => errors.add(
                field(keys::COMPLETIONS_EQUAL_PARALLELISM),
                "needs spec.completionMode Indexed, and spec.completions equal to spec.parallelism",
            ),
            _ => {}
        }
    }

    fn generated_labels(&self, job: &Value) -> &'static [&'static str] {
        if has_manual_selector(job) { &[] } else { &GENERATED_LABELS }
    }

    fn is_ready(&self, job: &Value) -> bool {
        let ready = count(&job["status"], "ready").saturating_add(uncounted_successes(job));
        pods_done(job).saturating_add(ready) >= pods_at_once(job, parallelism(job))
    }

    fn reset_status(&self, job: &Value) -> Option<Value> {
        let mut status = job["status"].clone();
        remove(&mut status, "/startTime").map(|_| status)
    }

    fn prepare_copy(&self, job: &mut Value) {
        if !has_manual_selector(job) {
            remove(job, "/spec/selector");
        }
    }

    fn keeps_progress(&self, job: &Value) -> bool {
        job["spec"]["completions"].as_i64().unwrap_or(parallelism(job)) > 1
    }

    fn checkpoint(&self, job: &Value) -> Option<Value> {
        let status = &job["status"];
        let succeeded = count(status, "succeeded").saturating_add(uncounted_successes(job));
        let mut checkpoint = json!({"succeeded": succeeded, "failed": count(status, "failed")});
        json_patch::merge(&mut checkpoint, &indexes(status));
        (succeeded > 0 || count(status, "failed") > 0).then_some(checkpoint)
    }

    fn resumed_status(&self, job: &Value, checkpoint: &Value) -> Option<Value> {
        let mut status = job["status"].clone();
        is_behind(&status, checkpoint).then_some(())?;
        for counter in COUNTERS {
            let highest = count(&status, counter).max(count(checkpoint, counter));
            json_patch::merge(&mut status, &json!({counter: (highest > 0).then_some(highest)}));
        }
        if count(checkpoint, "succeeded") >= count(&job["status"], "succeeded") {
            json_patch::merge(&mut status, &indexes(checkpoint));
        }
        Some(status)
    }

    /// The API server stores `Failed` only beside `FailureTarget` and a start time, and once all pods are counted.
    fn failed_status(&self, job: &Value, reason: &str, message: &str, now: Timestamp) -> Option<Value> {
        let mut job = Some(job.clone())
            .filter(|_| !json::items(&job["status"]["uncountedTerminatedPods"]).any(json::is_set))?;
        json::set_condition(&mut job, "FailureTarget", reason, message, now);
        let mut status = self.description().mark_failed(&job, reason, message, now)?;
        let start = status.get("startTime").cloned().unwrap_or(json!(Time::from(now)));
        json_patch::merge(&mut status, &json!({"startTime": start, "ready": 0, "terminating": 0}));
        Some(status)
    }

    /// The API server lets a Job's status only move forward, although a new copy starts from nothing.
    fn mirrored_status(&self, home: &Value, copy: Option<&Value>) -> Value {
        let before = &home["status"];
        let Some(copy) = copy else { return idle_status(home) };
        let (ended, kept) = (self.ending(copy).is_some(), conditions_for_home(copy));
        let mut status = copy["status"].clone();
        let highest = |counter: &str| before[counter].as_i64().max(status[counter].as_i64());
        // A copy with nothing to do completes without starting, which only its own controller may report.
        let forward = json!({
            "conditions": Some(kept).filter(|kept| !kept.is_empty()),
            "startTime": before.get("startTime").or(status.get("startTime")).or(status.get("completionTime")),
            "succeeded": highest("succeeded"),
            "failed": highest("failed"),
        });
        if !ended && is_behind(&status, before) {
            json_patch::merge(&mut status, &indexes(before));
        }
        json_patch::merge(&mut status, &forward);
        if ended {
            // Before Kubernetes 1.31 a Job ends while it still has pods, which a newer API server refuses to store.
            let no_pods =
                json!({"active": null, "ready": 0, "terminating": 0, "uncountedTerminatedPods": {}});
            json_patch::merge(&mut status, &json!({"uncountedTerminatedPods": null}));
            json_patch::merge(&mut status, &no_pods);
        }
        status
    }
}

/// Returns the conditions to mirror. An interim condition can never be removed, so it is mirrored only together with
/// its terminal condition. It is required then, although a worker before Kubernetes 1.31 does not set it.
fn conditions_for_home(copy: &Value) -> Vec<Value> {
    let is_interim = |condition: &&Value| ENDINGS.iter().any(|(type_, _)| condition["type"] == *type_);
    let with_interim = |condition: &Value| {
        let ending =
            ENDINGS.iter().find(|(_, end)| condition["type"] == *end && condition["status"] == "True");
        let interim = ending.map(|(type_, _)| {
            let mut copied = true_condition(copy, type_).unwrap_or(condition).clone();
            copied["type"] = (*type_).into();
            copied
        });
        interim.into_iter().chain([condition.clone()])
    };
    conditions(copy).filter(|condition| !is_interim(condition)).flat_map(with_interim).collect()
}

fn count(status: &Value, counter: &str) -> i64 {
    status[counter].as_i64().unwrap_or(0)
}

fn uncounted_successes(job: &Value) -> i64 {
    let pods = job["status"]["uncountedTerminatedPods"]["succeeded"].as_array();
    pods.map_or(0, Vec::len).try_into().unwrap_or(0)
}

fn is_behind(status: &Value, other: &Value) -> bool {
    COUNTERS.iter().any(|counter| count(status, counter) < count(other, counter))
}

/// Returns a merge patch that gives another status the completed and failed indexes of this one.
fn indexes(status: &Value) -> Value {
    json!({"completedIndexes": status["completedIndexes"], "failedIndexes": status["failedIndexes"]})
}

fn parallelism(job: &Value) -> i64 {
    job["spec"]["parallelism"].as_i64().unwrap_or(1)
}

/// Returns the parallelism that the Job's owner asks for, even while a preemptor has lowered it.
fn wanted_parallelism(job: &Value) -> i64 {
    let saved = annotation(job, keys::WANTED_PARALLELISM)
        .filter(|_| annotation(job, keys::ELASTIC_JOB) == Some("true"));
    saved.and_then(|text| text.parse::<i32>().ok()).map_or(0, i64::from).max(parallelism(job))
}

fn pods_at_once(job: &Value, parallelism: i64) -> i64 {
    job["spec"]["completions"].as_i64().unwrap_or(i64::MAX).min(parallelism)
}

/// Returns how many pods need not run again. A failed pod is replaced, unless its index has failed for good.
fn pods_done(job: &Value) -> i64 {
    // Just after a Job is scaled down, its status still counts the indexes that it no longer has.
    let (status, end) = (&job["status"], job["spec"]["completions"].as_i64().unwrap_or(i64::MAX));
    let length = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (i64::from(first.parse::<u32>().ok()?), i64::from(last.parse::<u32>().ok()?));
        Some((end.min(last + 1) - first).max(0))
    };
    let indexes = |field: &str| Some(status[field].as_str()?.split(',').filter_map(length).sum::<i64>());
    let succeeded = indexes("completedIndexes").unwrap_or(count(status, "succeeded"));
    succeeded.saturating_add(indexes("failedIndexes").unwrap_or(0))
}

fn min_parallelism(job: &Value) -> Option<Result<i64, ParseIntError>> {
    annotation(job, keys::MIN_PARALLELISM).map(str::parse)
}

/// Accepts the same spellings as Go does.
fn parse_bool(text: &str) -> Option<bool> {
    match text {
        "true" | "True" | "TRUE" | "t" | "T" | "1" => Some(true),
        "false" | "False" | "FALSE" | "f" | "F" | "0" => Some(false),
        _ => None,
    }
}

/// Returns the status that the Job controller would report for this Job when suspended.
fn idle_status(job: &Value) -> Value {
    let suspended =
        json!({"type": "Suspended", "status": "True", "reason": "JobSuspended", "message": "Job suspended"});
    // The stored condition is kept, since it has fields that the API server has added.
    let stored = true_condition(job, "Suspended");
    let others = conditions(job).filter(|condition| condition["type"] != "Suspended");
    let conditions: Vec<_> = others.chain([stored.unwrap_or(&suspended)]).collect();
    let mut status = job["status"].clone();
    let idle = json!({"active": null, "ready": null, "terminating": null, "conditions": conditions});
    json_patch::merge(&mut status, &idle);
    status
}

fn has_manual_selector(job: &Value) -> bool {
    job["spec"]["manualSelector"] == true
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::jobs::{KindRef, kinds};

    fn batch() -> &'static KindRef {
        kinds::named("Job").unwrap()
    }

    #[test]
    fn a_job_that_was_shrunk_gets_back_the_parallelism_that_its_user_wrote() {
        let written = json!({"metadata": {"annotations": {}}, "spec": {"parallelism": 10, "completions": 6}});
        let mut job = written.clone();
        batch().resize(&mut job, "main", 4);
        assert_eq!(job["spec"], json!({"parallelism": 4, "completions": 6}));
        batch().resize(&mut job, "main", 6);
        assert_eq!(job, written);
    }

    #[test]
    fn an_idle_status_as_it_is_stored_needs_no_further_write() {
        let mut home = json!({"status": batch().mirrored_status(&json!({"status": {"active": 1}}), None)});
        home["status"]["conditions"][0]["lastProbeTime"] = Value::Null;
        assert_eq!(batch().mirrored_status(&home, None), home["status"]);
    }

    #[test]
    fn indexes_that_a_job_no_longer_has_are_not_done() {
        let status = json!({"succeeded": 15, "completedIndexes": "5-19", "failedIndexes": "2,20"});
        let done = |completions| pods_done(&json!({"spec": {"completions": completions}, "status": status}));
        assert_eq!([21, 10, 2].map(done), [17, 6, 0]);
    }

    #[test]
    fn a_new_copy_resumes_the_completed_indexes_once() {
        let home = json!({"status": {"active": 2, "succeeded": 3, "failed": 1, "completedIndexes": "0-1,4"}});
        let checkpoint = batch().checkpoint(&home).unwrap();
        let resumed = batch().resumed_status(&json!({"status": {}}), &checkpoint).unwrap();
        assert_eq!(resumed, json!({"succeeded": 3, "failed": 1, "completedIndexes": "0-1,4"}));
        assert_eq!(batch().resumed_status(&json!({"status": resumed}), &checkpoint), None);
        assert_eq!(batch().checkpoint(&json!({"status": {"active": 2}})), None);

        let from_nothing = json!({"status": {"active": 1, "succeeded": 1, "completedIndexes": "0"}});
        assert_eq!(batch().mirrored_status(&home, Some(&from_nothing))["completedIndexes"], "0-1,4");
    }

    #[test]
    fn the_end_of_a_copy_on_kubernetes_1_30_is_mirrored_as_newer_api_servers_require() {
        for (interim, end) in ENDINGS {
            let condition_of = |type_| json!({"type": type_, "status": "True", "reason": "Why"});
            let copy = json!({"status": {"conditions": [condition_of(end)], "ready": 1, "terminating": 1}});
            let status = batch().mirrored_status(&json!({"status": {}}), Some(&copy));
            assert_eq!(status["conditions"], json!([condition_of(interim), condition_of(end)]));
            assert_eq!([&status["ready"], &status["terminating"]], [0, 0]);
        }
    }

    #[test]
    fn a_second_copy_never_moves_the_home_status_backwards() {
        let home = json!({"status": {"startTime": "2026-06-01T10:00:00Z", "succeeded": 2, "failed": 1}});
        let failing = json!([{"type": "FailureTarget", "status": "True"}]);
        let copy = json!({
            "status": {"startTime": "2026-06-01T11:00:00Z", "active": 3, "failed": 4, "conditions": failing},
        });
        assert_eq!(
            batch().mirrored_status(&home, Some(&copy)),
            json!({"startTime": "2026-06-01T10:00:00Z", "active": 3, "succeeded": 2, "failed": 4})
        );
    }
}
