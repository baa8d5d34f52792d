//! What makes a job elastic, read from the job alone: its annotation, its pods' gate, and the minimums of its pod sets.

use roadstead_api::keys;
use roadstead_api::kueue::PodSet;
use roadstead_api::validation::FieldErrors;
use roadstead_engine::Runs;
use serde_json::Value;

use super::json::{ANNOTATIONS, annotation, field_name};
use super::kind::{JobKind, PodSetLocation};
use super::{Job, templates};

/// How a kind of job is resized while it runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Scaling {
    /// By the job's own counts.
    Replicas,
    /// By the job's own count, which this controller lowers to shrink the job, because pods that it deleted
    /// would count against `backoffLimit`.
    Parallelism,
    /// By the counts of the RayClusters that the operator has created for the job.
    ChildReplicas,
}

/// True if a job is elastic. Only a manager creates larger slices for a job whose Workload is prebuilt.
pub(super) fn is_elastic(kind: &dyn JobKind, job: &Value) -> bool {
    let labels = &job["metadata"]["labels"];
    let is_prebuilt =
        || labels[keys::PREBUILT_WORKLOAD].is_string() || annotation(job, keys::PREBUILT_WORKLOAD).is_some();
    (is_annotated(job) || kind.is_always_elastic())
        && kind.scaling().is_some()
        && (labels[keys::ORIGIN].is_string() || !is_prebuilt())
}

fn is_annotated(job: &Value) -> bool {
    annotation(job, keys::ELASTIC_JOB) == Some("true")
}

/// Gates the pods of a new elastic job, so that none starts beyond the quota even if the webhook for pods is down.
/// Kueue would never lift the gates of a job that lacks the annotation.
pub fn gate_pods(kind: &dyn JobKind, job: &mut Value) {
    if is_annotated(job) && is_elastic(kind, job) {
        templates::edit_each(kind, job, |_, template| templates::add_gate(template, keys::ELASTIC_JOB));
    }
}

/// Keeps the gate through an update. A job that was created without the gate may have immutable templates.
pub(super) fn keep_gates(old: &Job, job: &mut Value) {
    let has_gate = |pod_set: &PodSet| templates::has_gate(&templates::to_json(pod_set), keys::ELASTIC_JOB);
    if old.is_elastic && old.pod_sets.iter().any(has_gate) {
        gate_pods(&*old.kind, job);
    }
}

/// Returns the fewest pods to which preemptors may shrink a pod set, if they may shrink it.
pub(super) fn min_pods(pod_set: &PodSet) -> Option<u32> {
    let has_annotation = pod_set.template.json().contains(keys::MIN_PODS);
    annotation(&has_annotation.then(|| templates::to_json(pod_set))?, keys::MIN_PODS)?.parse().ok()
}

/// Returns `own` with the counts of the pod sets of the same names in `other`.
pub(super) fn with_counts_of(own: &[PodSet], other: &[PodSet]) -> Vec<PodSet> {
    let count =
        |own: &PodSet| other.iter().find(|other| other.name == own.name).map_or(own.count, |it| it.count);
    own.iter().map(|own| PodSet { count: count(own), ..own.clone() }).collect()
}

pub(super) fn validate(job: &Job, document: &Value, errors: &mut FieldErrors) {
    let field = |key| format!("metadata.annotations[{key}]");
    let is_asked = job.meta.annotation_is_true(keys::ELASTIC_JOB);
    if is_asked && job.kind.scaling().is_none() {
        errors.add(
            field(keys::ELASTIC_JOB),
            "only a Job, a RayCluster, a RayJob or a RayService can be elastic: remove it",
        );
    } else if is_asked && job.meta.annotation(keys::MIN_PARALLELISM).is_some() {
        let problem = format!("an elastic job starts at its full size: remove this or {}", keys::ELASTIC_JOB);
        errors.add(field(keys::MIN_PARALLELISM), problem);
    }
    for location in templates::locations(&*job.kind, document) {
        if let Some(problem) = min_pods_problem(document, &location, is_asked || job.is_elastic) {
            let annotations = field_name(&location.pointer_to(ANNOTATIONS));
            errors.add(format!("{annotations}[{}]", keys::MIN_PODS), problem);
        }
    }
    if job.kind.creates_pods() && job.meta.annotation(keys::MIN_PODS).is_some() {
        errors.add(field(keys::MIN_PODS), "belongs in the annotations of a pod template: move it there");
    }
}

fn min_pods_problem(job: &Value, location: &PodSetLocation, is_elastic: bool) -> Option<String> {
    let min = annotation(&*location.template(job)?, keys::MIN_PODS)?.parse::<u32>();
    // Only a group of workers can do without all its pods.
    let group = job.pointer(&location.item_path).filter(|_| !location.item_path.is_empty());
    let lowest = u32::from(group.is_none());
    if !is_elastic {
        Some(format!("needs the annotation {}: \"true\" on the job", keys::ELASTIC_JOB))
    } else if group.is_some_and(|group| group["numOfHosts"].as_i64() > Some(1)) {
        Some("single pods cannot be taken from replicas of several hosts: remove it".into())
    } else {
        (!min.is_ok_and(|min| min >= lowest)).then(|| format!("must be a whole number, {lowest} or more"))
    }
}

pub(super) fn validate_update(job: &Job, old: &Job, errors: &mut FieldErrors) {
    if job.meta.annotation_is_true(keys::ELASTIC_JOB) != old.meta.annotation_is_true(keys::ELASTIC_JOB) {
        let field = format!("metadata.annotations[{}]", keys::ELASTIC_JOB);
        errors.add(field, "cannot change: delete the job and create it again");
    }
}

/// Returns a warning if a new job seems to ask to be elastic and is not, or if an edit will not resize a running job.
pub(super) fn warning(job: &Job, old: Option<&Job>) -> Option<String> {
    let key = keys::ELASTIC_JOB;
    let is_on_template = |pod_set: &PodSet| {
        pod_set.template.json().contains(key) && annotation(&templates::to_json(pod_set), key).is_some()
    };
    if let Some(old) = old {
        let is_ignored =
            job.is_elastic && !job.is_suspended() && job.kind.scaling() == Some(Scaling::ChildReplicas);
        return (is_ignored && with_counts_of(&job.pod_sets, &old.pod_sets) != *job.pod_sets).then(|| {
            let place = if old.runs == Runs::OnWorkers { " on its worker" } else { "" };
            format!("The new size applies from the job's next start. To resize the job now, edit its RayCluster{place}.")
        });
    }
    let problem = match job.meta.annotation(key) {
        Some("true" | "false") => return None,
        Some(_) => "is not exactly \"true\"",
        None if job.kind.scaling().is_none() || job.is_elastic => return None,
        None => {
            job.pod_sets.iter().any(is_on_template).then_some("is on a pod template, and not on the job")?
        }
    };
    Some(format!("The job is not elastic, since the annotation {key} {problem}."))
}
