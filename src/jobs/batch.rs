//! `batch/v1` Job.

use roadstead_api::kueue::TopologyRequest;
use serde_json::{Value, json};

use super::json::remove;
use super::kind::{JobKind, PodSetAt};
use crate::admission::Ending;
use crate::cluster::Kind;
use crate::model::words::excerpt;

pub struct BatchJob;

impl JobKind for BatchJob {
    fn kind(&self) -> Kind {
        Kind::JOB
    }

    fn framework(&self) -> &'static str {
        "batch/job"
    }

    fn suspend_path(&self) -> &'static str {
        "/spec/suspend"
    }

    fn managed_by_path(&self) -> &'static str {
        "/spec/managedBy"
    }

    fn own_controller(&self) -> &'static str {
        "kubernetes.io/job-controller"
    }

    fn pod_sets(&self, job: &Value) -> Vec<PodSetAt> {
        let parallelism = job["spec"]["parallelism"].as_i64().unwrap_or(1);
        let count = job["spec"]["completions"]
            .as_i64()
            .map_or(parallelism, |completions| completions.min(parallelism));
        let pod_index_label = Some("batch.kubernetes.io/job-completion-index".into());
        vec![PodSetAt {
            name: "main".into(),
            template_path: "/spec/template".into(),
            count: count.try_into().unwrap_or(i32::MAX),
            topology: TopologyRequest { pod_index_label, ..TopologyRequest::default() },
        }]
    }

    fn generated_labels(&self, job: &Value) -> &'static [&'static str] {
        if has_manual_selector(job) {
            &[]
        } else {
            &["job-name", "controller-uid", "batch.kubernetes.io/controller-uid"]
        }
    }

    fn ending(&self, job: &Value) -> Option<Ending> {
        let end = |type_, reason, fallback| {
            let found = conditions(job)
                .find(|condition| condition["type"] == type_ && condition["status"] == "True")?;
            let message = found["message"].as_str().filter(|text| !text.is_empty()).unwrap_or(fallback);
            Some(Ending { reason, message: format!("{}.", excerpt(message)) })
        };
        end("Complete", "Succeeded", "The Job is complete")
            .or_else(|| end("Failed", "Failed", "The Job has failed"))
    }

    fn is_active(&self, job: &Value) -> bool {
        job["status"]["active"].as_i64().is_some_and(|pods| pods > 0)
    }

    fn thawed_status(&self, job: &Value) -> Option<Value> {
        let mut status = job["status"].clone();
        remove(&mut status, "/startTime").map(|_| status)
    }

    fn prepare_copy(&self, job: &mut Value) {
        if !has_manual_selector(job) {
            remove(job, "/spec/selector");
        }
        // A copy that deleted itself could take its result with it before the manager had seen it.
        remove(job, "/spec/ttlSecondsAfterFinished");
    }

    /// The API server lets a Job's status move forward only, though a second copy starts from nothing.
    fn mirrored_status(&self, home: &Value, copy: Option<&Value>) -> Value {
        let before = &home["status"];
        let Some(copy) = copy else { return idle_status(home) };
        // These announce an end and can never be taken back, so they come home only with the end itself.
        let ended = self.ending(copy).is_some();
        let premature = |condition: &Value| {
            !ended && ["FailureTarget", "SuccessCriteriaMet"].iter().any(|type_| condition["type"] == *type_)
        };
        let kept: Vec<_> = conditions(copy).filter(|condition| !premature(condition)).collect();
        let mut status = copy["status"].clone();
        let highest = |counter: &str| before[counter].as_i64().max(status[counter].as_i64());
        // A copy with nothing to do completes without starting, which only its own controller may report.
        let forward = json!({
            "conditions": Some(kept).filter(|kept| !kept.is_empty()),
            "startTime": before.get("startTime").or(status.get("startTime")).or(status.get("completionTime")),
            "succeeded": highest("succeeded"),
            "failed": highest("failed"),
        });
        json_patch::merge(&mut status, &forward);
        status
    }
}

/// What the Job controller would report of a suspended Job, if it were looking after this one.
fn idle_status(job: &Value) -> Value {
    let suspended =
        json!({"type": "Suspended", "status": "True", "reason": "JobSuspended", "message": "Job suspended"});
    let others = conditions(job).filter(|condition| condition["type"] != "Suspended");
    let conditions: Vec<_> = others.chain([&suspended]).collect();
    let mut status = job["status"].clone();
    json_patch::merge(
        &mut status,
        &json!({"active": null, "ready": null, "terminating": null, "conditions": conditions}),
    );
    status
}

fn has_manual_selector(job: &Value) -> bool {
    job["spec"]["manualSelector"] == true
}

fn conditions(job: &Value) -> impl Iterator<Item = &Value> {
    job["status"]["conditions"].as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_copy_never_moves_the_home_status_backwards() {
        let home = json!({"status": {"startTime": "2026-06-01T10:00:00Z", "succeeded": 2, "failed": 1}});
        let doomed = json!([{"type": "FailureTarget", "status": "True"}]);
        let copy = json!({
            "status": {"startTime": "2026-06-01T11:00:00Z", "active": 3, "failed": 4, "conditions": doomed},
        });
        assert_eq!(
            BatchJob.mirrored_status(&home, Some(&copy)),
            json!({"startTime": "2026-06-01T10:00:00Z", "active": 3, "succeeded": 2, "failed": 4})
        );
    }
}
