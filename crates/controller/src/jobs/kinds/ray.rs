//! RayJob and RayCluster, as KubeRay runs them.

use jiff::{SignedDuration, Timestamp};
use roadstead_api::keys;
use roadstead_api::kueue::PodSet;
use roadstead_api::validation::{FieldError, FieldErrors};
use roadstead_model::cluster::{Key, ObjectRef};
use serde_json::{Value, json};

use crate::jobs::description::Description;
use crate::jobs::elastic::{Scaling, is_elastic};
use crate::jobs::json::{
    ANNOTATIONS, annotation, count, entry, field_name, is_set, product, remove, set, set_or_remove,
    true_condition,
};
use crate::jobs::kind::{JobKind, PodSetLocation};
use crate::jobs::kinds::named;
use crate::workloads::Ending;

const SUBMITTER_TEMPLATE: &str = "/spec/submitterPodTemplate";
const DELETION_STRATEGY: &str = "/spec/deletionStrategy";
/// The fields by which a worker group is scaled, and those among them that Ray's autoscaler edits.
pub const SCALING_FIELDS: [&str; 5] =
    ["/minReplicas", "/maxReplicas", "/suspend", "/replicas", "/scaleStrategy"];
const AUTOSCALER_FIELDS: [&str; 2] = ["/replicas", "/scaleStrategy"];
const SHUTDOWN: &str = "/spec/shutdownAfterJobFinishes";

pub struct RayCluster(pub Description);

impl JobKind for RayCluster {
    fn description(&self) -> &Description {
        &self.0
    }

    fn pod_sets(&self, job: &Value) -> Result<Vec<PodSetLocation>, FieldError> {
        cluster_pod_sets(&self.0, job, &job["spec"])
    }

    fn scaling(&self) -> Option<Scaling> {
        Some(Scaling::Replicas)
    }

    fn has_ready(&self, job: &Value, pod_sets: &[(&str, i32)]) -> bool {
        has_ready(&job["status"], pod_sets)
    }

    fn refusals(&self, job: &Value) -> FieldErrors {
        with_autoscaler_refusal(self, job, "/spec")
    }

    fn scales_itself(&self, job: &Value) -> bool {
        job["spec"]["enableInTreeAutoscaling"] == true
    }

    /// An autoscaler on the worker sets the replicas itself, within the bounds that come from home.
    fn update_copy(&self, copy: &mut Value, home: &Value, counts: &[i32]) {
        let groups = self.pod_sets(home).unwrap_or_default().into_iter().zip(counts).skip(1);
        for (PodSetLocation { item_path, count: wanted, .. }, count) in groups {
            let Some((group, original)) = copy.pointer_mut(&item_path).zip(home.pointer(&item_path)) else {
                continue;
            };
            let is_from_home =
                |field: &&&str| !self.scales_itself(home) || !AUTOSCALER_FIELDS.contains(field);
            SCALING_FIELDS
                .iter()
                .filter(is_from_home)
                .for_each(|field| set_or_remove(group, field, original.pointer(field).cloned()));
            if *count != wanted && !self.scales_itself(home) {
                let replicas = i64::from(*count) / group["numOfHosts"].as_i64().unwrap_or(1).max(1);
                let min = group["minReplicas"].as_i64().unwrap_or(0).min(replicas);
                json_patch::merge(group, &json!({"replicas": replicas, "minReplicas": min}));
            }
        }
    }

    /// With fault tolerance, KubeRay creates a Job that removes the cluster's data from Redis.
    fn has_cleanup_job(&self) -> bool {
        true
    }
}

pub struct RayJob(pub Description);

impl JobKind for RayJob {
    fn description(&self) -> &Description {
        &self.0
    }

    /// KubeRay ignores an edit of `rayClusterSpec` while the job runs.
    fn scaling(&self) -> Option<Scaling> {
        Some(Scaling::ChildReplicas)
    }

    fn children(&self, job: &Value, key: &Key) -> Vec<ObjectRef> {
        Vec::from_iter(cluster_in(&job["status"], key))
    }

    fn has_ready(&self, job: &Value, pod_sets: &[(&str, i32)]) -> bool {
        has_ready(&job["status"]["rayClusterStatus"], pod_sets)
    }

    fn refusals(&self, job: &Value) -> FieldErrors {
        with_autoscaler_refusal(self, job, "/spec/rayClusterSpec")
    }

    /// A RayJob that runs on an existing RayCluster cannot be suspended.
    fn is_exempt(&self, job: &Value) -> bool {
        is_set(&job["spec"]["clusterSelector"]) && job["spec"]["rayClusterSpec"].is_null()
    }

    fn validate_spec(&self, job: &Value, errors: &mut FieldErrors) {
        if job["spec"]["rayClusterSpec"].is_null() {
            let problem = "describe the job's cluster, or name one in spec.clusterSelector";
            errors.add("spec.rayClusterSpec", problem);
        }
    }

    /// KubeRay fails a suspended RayJob that lacks `shutdownAfterJobFinishes`, and any RayJob that has both that and
    /// `deletionRules`. So the rules are saved in an annotation while the job is suspended.
    fn set_suspended(&self, job: &mut Value, suspended: bool) {
        set(job, &self.0.suspend, suspended);
        let saved = entry(ANNOTATIONS, keys::DELETION_STRATEGY);
        if suspended && is_set(&job["spec"]["deletionStrategy"]["deletionRules"]) {
            let strategy = remove(job, DELETION_STRATEGY).unwrap_or_default();
            set(job, &saved, strategy.to_string());
            set(job, SHUTDOWN, true);
        } else if !suspended
            && let Some(strategy) = remove(job, &saved).and_then(|text| text.as_str()?.parse::<Value>().ok())
        {
            set(job, DELETION_STRATEGY, strategy);
            set(job, SHUTDOWN, false);
        }
    }

    /// An interactive job that waits for its `jobId` does not look at `suspend`.
    fn stopping_status(&self, job: &Value) -> Option<Value> {
        let mut status = Some(job["status"].clone()).filter(|it| it["jobDeploymentStatus"] == "Waiting")?;
        set(&mut status, "/jobDeploymentStatus", "Suspending");
        Some(status)
    }

    /// A copy has no `deletionStrategy`, which could delete the copy before its result is mirrored.
    fn prepare_copy(&self, job: &mut Value) {
        set(job, SHUTDOWN, true);
    }

    fn pod_sets(&self, job: &Value) -> Result<Vec<PodSetLocation>, FieldError> {
        let mut pod_sets = cluster_pod_sets(&self.0, job, &job["spec"]["rayClusterSpec"])?;
        if let Some(head) = pod_sets.first_mut().filter(|_| submission_mode(job) == "SidecarMode") {
            add_container(head, job, submitter());
        }
        pod_sets.extend((submission_mode(job) == "K8sJobMode").then(|| PodSetLocation {
            name: "submitter".into(),
            template_path: SUBMITTER_TEMPLATE.into(),
            effective: job.pointer(SUBMITTER_TEMPLATE).is_none().then(|| default_submitter(job)),
            count: 1,
            ..PodSetLocation::default()
        }));
        Ok(pod_sets)
    }

    fn add_templates(&self, job: &mut Value, _: &[PodSet]) {
        if submission_mode(job) == "K8sJobMode" && job.pointer(SUBMITTER_TEMPLATE).is_none() {
            set(job, SUBMITTER_TEMPLATE, default_submitter(job));
        }
    }

    fn remove_templates(&self, job: &mut Value) {
        if job.pointer(SUBMITTER_TEMPLATE) == Some(&default_submitter(job)) {
            remove(job, SUBMITTER_TEMPLATE);
        }
    }

    /// KubeRay also reports a job that was stopped through Ray as complete.
    fn ending(&self, job: &Value) -> Option<Ending> {
        let ending = self.0.find_ending(job)?;
        Some(match job["status"]["jobStatus"].as_str() {
            Some("STOPPED") => Ending { reason: "Failed", message: "The RayJob was stopped.".into() },
            Some("SUCCEEDED") => ending,
            _ => Ending { reason: "Failed", ..ending },
        })
    }

    /// KubeRay counts the time for which it keeps a job that has ended from `endTime`.
    fn failed_status(&self, job: &Value, reason: &str, message: &str, now: Timestamp) -> Option<Value> {
        let mut status = self.0.mark_failed(job, reason, message, now)?;
        let end = roadstead_api::time::Time::from(now);
        json_patch::merge(
            &mut status,
            &serde_json::json!({"jobStatus": "FAILED", "reason": reason, "endTime": end}),
        );
        Some(status)
    }

    fn stop_keeping_pods(&self, job: &mut Value) {
        set(job, "/spec/ttlSecondsAfterFinished", 0);
    }

    /// `coverage` counts any pods that KubeRay keeps.
    fn leaves_pods(&self, _job: &Value) -> bool {
        false
    }

    fn keeps_pods_until(&self, job: &Value) -> Option<Timestamp> {
        let ttl = SignedDuration::from_secs(job["spec"]["ttlSecondsAfterFinished"].as_i64()?);
        let end: Timestamp = job["status"]["endTime"].as_str()?.parse().ok()?;
        end.checked_add(ttl).ok().filter(|_| ttl.is_positive())
    }
}

/// Returns the RayCluster that this part of a job's status names.
pub(super) fn cluster_in(status: &Value, job: &Key) -> Option<ObjectRef> {
    Some(job.sibling(status["rayClusterName"].as_str()?).of(named("RayCluster")?.kind()))
}

/// True if a RayCluster's status shows a ready head, and the workers of these pod sets. A ready worker needs a head.
fn has_ready(status: &Value, pod_sets: &[(&str, i32)]) -> bool {
    let groups = pod_sets.iter().filter(|(name, _)| !["head", "submitter"].contains(name));
    let ready = status["readyWorkerReplicas"].as_i64().unwrap_or(0);
    let is_head_ready = ready > 0 || true_condition(&json!({"status": status}), "HeadPodReady").is_some();
    is_head_ready && ready >= groups.map(|(_, count)| i64::from(*count)).sum()
}

/// Returns a job's refusals. Only an elastic job may have an autoscaler in the cluster at this pointer.
fn with_autoscaler_refusal(kind: &dyn JobKind, job: &Value, cluster: &str) -> FieldErrors {
    let (mut errors, field) =
        (kind.description().refusals(job), format!("{cluster}/enableInTreeAutoscaling"));
    if job.pointer(&field) == Some(&Value::Bool(true)) && !is_elastic(kind, job) {
        let problem = format!(
            "would let it grow past its quota: turn it off, or add the annotation {}: \"true\"",
            keys::ELASTIC_JOB
        );
        errors.add(field_name(&field), problem);
    }
    errors
}

pub(super) fn cluster_pod_sets(
    description: &Description,
    job: &Value,
    cluster: &Value,
) -> Result<Vec<PodSetLocation>, FieldError> {
    let mut pod_sets = description.find_pod_sets(job)?;
    for group in pod_sets.iter_mut().skip(1) {
        let number = |field, default| count(job, &format!("{}/{field}", group.item_path), default);
        let replicas =
            number("replicas", 0)?.min(number("maxReplicas", i32::MAX)?).max(number("minReplicas", 0)?);
        // Any other job keeps the quota of a suspended group, so that it can resume the group without being stopped.
        let is_released = annotation(job, keys::ELASTIC_JOB) == Some("true")
            && job.pointer(&format!("{}/suspend", group.item_path)) == Some(&Value::Bool(true));
        let replicas = if is_released { 0 } else { replicas };
        group.count = product(replicas, number("numOfHosts", 1)?.max(1), &group.item_path)?;
    }
    if let Some(head) = pod_sets.first_mut().filter(|_| cluster["enableInTreeAutoscaling"] == true) {
        let size = json!({"cpu": "500m", "memory": "512Mi"});
        let default = json!({"requests": size, "limits": size});
        let resources = cluster.pointer("/autoscalerOptions/resources").unwrap_or(&default);
        add_container(head, job, json!({"name": "autoscaler", "resources": resources}));
    }
    if let Some(options) = cluster.pointer("/historyServerOptions/collectorOptions") {
        let default = json!({
            "requests": {"cpu": "50m", "memory": "64Mi"},
            "limits": {"cpu": "200m", "memory": "256Mi"},
        });
        let collector = json!({
            "name": "ray-history-collector",
            "resources": options.get("resources").unwrap_or(&default),
        });
        pod_sets.iter_mut().for_each(|location| add_container(location, job, collector.clone()));
    }
    Ok(pod_sets)
}

/// Counts a container that the operator will add to these pods.
fn add_container(location: &mut PodSetLocation, job: &Value, container: Value) {
    location.effective = location.effective.take().or_else(|| job.pointer(&location.template_path).cloned());
    let containers =
        location.effective.as_mut().and_then(|template| template.pointer_mut("/spec/containers"));
    if let Some(Value::Array(containers)) = containers {
        containers.push(container);
    }
}

pub(super) fn submission_mode(job: &Value) -> &str {
    job["spec"]["submissionMode"].as_str().unwrap_or("K8sJobMode")
}

pub(super) fn submitter() -> Value {
    json!({
        "name": "ray-job-submitter",
        "resources": {
            "requests": {"cpu": "500m", "memory": "200Mi"},
            "limits": {"cpu": "1", "memory": "1Gi"},
        },
    })
}

/// Returns the template that the operator uses for a job that has none for its submitter.
fn default_submitter(job: &Value) -> Value {
    let head = &job["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]["containers"][0];
    let mut container = submitter();
    json_patch::merge(&mut container, &json!({"image": head["image"]}));
    json!({"spec": {"containers": [container], "restartPolicy": "Never"}})
}
