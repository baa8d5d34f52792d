//! The validating webhook's rules for jobs of every kind.

use roadstead_api::validation::{FieldErrors, is_dns_subdomain};
use roadstead_api::{admission_gates, keys};
use roadstead_model::cluster::Meta;
use roadstead_model::{after, cluster_constraints, spelling};
use serde_json::Value;

use super::{annotation_field, label_field};
use crate::jobs::kind::JobKind;
use crate::jobs::templates::NODE_SELECTOR;
use crate::jobs::{Job, elastic, json, pod_sets, templates, topology, warnings};

pub const STAYS_QUEUED: &str =
    "a job cannot leave the queue: name another queue, or delete it and create it again";
const UNTIL_STOPPED: &str = "cannot change while the job runs: stop it first, with `roadstead hold --drain`";

/// Refuses a job that could bypass the queue, and returns a warning about what will not work as written.
pub fn validate(job: &Job, old: Option<&Job>) -> Result<Option<String>, FieldErrors> {
    let mut errors = validate_job(job);
    if let Some(old) = old {
        // A job that was stored with an error can still be changed in other ways.
        errors.ignore_existing(&validate_job(old));
        // The parallelism may have been lowered to an unchanged minimum. That minimum then has no effect.
        if job.meta.annotation(keys::MIN_PARALLELISM) == old.meta.annotation(keys::MIN_PARALLELISM) {
            errors.ignore_field(&annotation_field(keys::MIN_PARALLELISM));
        }
        validate_update(job, old, &mut errors);
    }
    if !job.is_suspended() && job.ended.is_none() && old.is_none_or(|old| old.is_suspended()) {
        let field = job.kind.suspend_field();
        errors.add(json::field_name(field), "a queued job is started by its admission: leave it suspended");
    }
    errors.into_result()?;
    let invalid = job.is_suspended().then(|| pod_sets::validate(job).err()).flatten();
    let warning = invalid.map(|error| warnings::invalid_job(error).message);
    let warning = warning.or_else(|| elastic::warning(job, old));
    Ok(warning.or_else(|| spelling::key_warning(&job.meta)).or_else(|| topology::near_miss(job)))
}

/// Refuses an update after which a job is no longer queued.
pub fn validate_leaving_queue(old: &Job) -> Result<(), String> {
    let field = label_field(keys::QUEUE_NAME);
    if must_stay_queued(old) { Err(format!("{field}: {STAYS_QUEUED}")) } else { Ok(()) }
}

/// True until the job has ended. A pod that left the controller's watch with its finalizer could never be deleted.
fn must_stay_queued(job: &Job) -> bool {
    job.ended.is_none() || job.meta.has_finalizer(keys::MANAGED) || job.meta.has_finalizer(keys::AWAITED)
}

fn validate_job(job: &Job) -> FieldErrors {
    let document = job.document();
    let mut errors = job.kind.refusals(&document);
    elastic::validate(job, &document, &mut errors);
    validate_metadata(&job.meta, &mut errors);
    if let Err(error) = cluster_constraints::read(&job.meta) {
        errors.add(error.field, error.problem);
    }
    // A start may have changed what the kind's own settings are checked against.
    if !job.has_podset_info() {
        job.kind.validate_spec(&document, &mut errors);
    }
    job.kind.validate_metadata(&job.meta, &mut errors);
    if let Err(error) = topology::requests(&document, &templates::locations(&*job.kind, &document)) {
        errors.add(error.field, error.problem);
    }
    errors
}

pub fn validate_metadata(meta: &Meta, errors: &mut FieldErrors) {
    admission_gates::check(meta.annotation(keys::ADMISSION_GATED_BY), errors);
    if meta.label(keys::QUEUE_NAME).is_some_and(|name| !is_dns_subdomain(name)) {
        let problem = "must be the name of a LocalQueue: use lower-case letters, digits, '-' or '.'";
        errors.add(label_field(keys::QUEUE_NAME), problem);
    }
    if let Err(error) = after::read(meta) {
        errors.add(error.field, error.problem);
    }
    // A job whose dependency is misspelt would start at once.
    let is_unknown =
        |key: &str| key.starts_with(keys::AFTER) && after::ANNOTATIONS.iter().all(|(known, _)| *known != key);
    for (key, _) in meta.annotations.iter().filter(|(key, _)| is_unknown(key)) {
        errors.add(
            annotation_field(key),
            "is not a kind of dependency: write after, after-failure or after-any",
        );
    }
    if meta.annotation(keys::HOLD).is_some_and(|value| value != "true" && value != "false") {
        errors.add(annotation_field(keys::HOLD), "must be \"true\": remove it to release the job");
    }
    if meta.annotation(keys::RESERVATION).is_some() && meta.label(keys::RESERVATION).is_none() {
        errors.add(annotation_field(keys::RESERVATION), "is a label: move it to metadata.labels");
    }
    for (key, _) in after::ANNOTATIONS.iter().filter(|(key, _)| meta.label(key).is_some()) {
        errors.add(label_field(key), "is an annotation: move it to metadata.annotations");
    }
    if meta.annotation(keys::ON_WORKER_LOST).is_some_and(|value| value != keys::RERUN) {
        let field = annotation_field(keys::ON_WORKER_LOST);
        errors.add(field, "must be \"Rerun\": remove it to have the job's FleetPolicy decide");
    }
    if meta.label(keys::MAX_EXEC_TIME).is_some_and(|text| !text.parse().is_ok_and(|seconds: i32| seconds > 0))
    {
        errors.add(label_field(keys::MAX_EXEC_TIME), "must be a whole number of seconds, above 0");
    }
}

fn validate_update(job: &Job, old: &Job, errors: &mut FieldErrors) {
    let removed = |key| old.meta.label(key).is_some() && job.meta.label(key).is_none();
    if removed(keys::PRIORITY_CLASS) {
        errors.add(label_field(keys::PRIORITY_CLASS), "cannot be removed: name another class instead");
    }
    admission_gates::check_update(job.gated_by(), old.gated_by(), errors);
    old.kind.validate_update(job, old, errors);
    elastic::validate_update(job, old, errors);
    // A job that is stopping still has pods, and templates that only its Workload can restore.
    if old.ended.is_none() && (!old.is_suspended() || old.has_podset_info() || old.active) {
        validate_running(job, old, errors);
    } else if must_stay_queued(old) && removed(keys::QUEUE_NAME) {
        errors.add(label_field(keys::QUEUE_NAME), STAYS_QUEUED);
    }
}

fn validate_running(job: &Job, old: &Job, errors: &mut FieldErrors) {
    for key in [keys::QUEUE_NAME, keys::MAX_EXEC_TIME] {
        if job.meta.label(key) != old.meta.label(key) {
            errors.add(label_field(key), UNTIL_STOPPED);
        }
    }
    for key in [keys::MIN_PARALLELISM, keys::COMPLETIONS_EQUAL_PARALLELISM] {
        if job.meta.annotation(key) != old.meta.annotation(key) {
            errors.add(annotation_field(key), UNTIL_STOPPED);
        }
    }
    // The name of an elastic job's first Workload changes with the job's generation, and a manager names each new slice.
    let is_elastic_copy = [job, old].iter().all(|job| job.is_elastic && job.is_prebuilt());
    let names_workload = (job.is_prebuilt() || old.is_prebuilt()) && !is_elastic_copy;
    if names_workload && job.workload != old.workload && !old.shares_workload() {
        errors.add(annotation_field(keys::PREBUILT_WORKLOAD), UNTIL_STOPPED);
    }
    if let Some(error) = job.pod_set_error.as_ref().filter(|_| old.pod_set_error.is_none()) {
        errors.add(&error.field, &error.problem);
    }
    validate_node_selectors(&*job.kind, &job.document(), &old.document(), errors);
}

/// Refuses to remove or change a node selector. New pods could otherwise use a flavor in which the job has no quota.
fn validate_node_selectors(kind: &dyn JobKind, job: &Value, old: &Value, errors: &mut FieldErrors) {
    let old_locations = templates::locations(kind, old);
    for location in templates::locations(kind, job) {
        let path = location.pointer_to(NODE_SELECTOR);
        let is_kept = |(key, value)| job.pointer(&path).and_then(|selector| selector.get(key)) == Some(value);
        let earlier = old_locations.iter().find(|earlier| earlier.name == location.name);
        let selector =
            earlier.and_then(|earlier| old.pointer(&earlier.pointer_to(NODE_SELECTOR))?.as_object());
        if !selector.into_iter().flatten().all(is_kept) {
            errors.add(json::field_name(&path), UNTIL_STOPPED);
        }
    }
}
