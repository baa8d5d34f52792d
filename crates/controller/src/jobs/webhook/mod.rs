//! What the webhooks do to a job as it is created or changed.

pub mod children;
pub mod parents;
pub mod pods;
pub mod unsupported;

use roadstead_api::validation::{FieldErrors, is_dns_subdomain};
use roadstead_api::{admission_gates, keys};
use roadstead_engine::Runs;
use roadstead_model::cluster::Meta;
use roadstead_model::{cluster_constraints, spelling};
use serde_json::Value;

use super::templates::{ANNOTATIONS, LABELS};
use super::{Job, KindRef, fields, json, pod_sets, templates, topology};

const STAYS_QUEUED: &str =
    "a job cannot leave the queue: name another queue, or delete it and create it again";
const UNTIL_STOPPED: &str = "cannot change while the job runs: set its Workload's spec.active to false first";

/// Gives an object without a queue label the `queue` that it falls to, or else the mark of one held without.
pub fn enlist(object: &mut Value, queue: Option<&str>) {
    let (key, value) = queue.map_or((keys::MANAGED, "true"), |queue| (keys::QUEUE_NAME, queue));
    json::set(object, &json::entry(LABELS, key), value);
}

/// Labels a job that names no WorkloadPriorityClass, unless its Workload is made by someone else.
pub fn give_default_priority(meta: &Meta, job: &mut Value) {
    let is_prebuilt = meta.annotation_or_label(keys::PREBUILT_WORKLOAD).is_some();
    if !is_prebuilt && meta.label(keys::PRIORITY_CLASS).is_none() {
        json::set(job, &json::entry(LABELS, keys::PRIORITY_CLASS), keys::DEFAULT_PRIORITY_CLASS);
    }
}

/// Operators copy their job's labels to what they make for it. With these, that would be queued too.
pub fn disown(child: &mut Value) {
    [keys::QUEUE_NAME, keys::MANAGED].iter().for_each(|key| json::remove_entry(child, LABELS, key));
}

/// Holds a new job. One in a queue that `runs` on workers is also kept from this cluster's own operator.
pub fn hold(kind: &KindRef, job: &mut Value, runs: Option<Runs>) -> Result<(), String> {
    kind.set_suspended(job, true);
    let description = kind.description();
    match description.managed_by.as_ref().zip(description.spec.managed_by.as_ref()) {
        _ if runs != Some(Runs::OnWorkers) => {}
        Some((path, field)) => {
            if job.pointer(path).is_none_or(|name| name.as_str() == field.operator.as_deref()) {
                json::set(job, path, keys::MULTIKUEUE);
            }
        }
        None => {
            let problem = "this queue sends its jobs to worker clusters, but the JobKind of this kind has no \
                           spec.managedBy: name a queue that runs them here";
            return Err(format!("{}: {problem}", label(keys::QUEUE_NAME)));
        }
    }
    Ok(())
}

/// Keeps what belongs to the queue through a user's update, so that applying a manifest again does no harm.
/// Returns a warning if the update will not do what it says.
pub fn keep_hold(old: &Job, job: &mut Value) -> Option<&'static str> {
    keep_marks(old, job);
    old.kind.keep_suspension(old, job)
}

/// The default of `JobKind::keep_suspension`, for jobs that are suspended by a field.
pub(super) fn keep_suspension(old: &Job, job: &mut Value) -> Option<&'static str> {
    let (kind, before) = (&*old.kind, old.document());
    if old.ended.is_some() {
        return None;
    }
    let asked = kind.is_suspended(job);
    if old.has_podset_info() {
        templates::keep_additions(kind, job, &before, &old.pod_sets);
    }
    let resized = old.has_podset_info() && templates::restore_counts(kind, job, &old.pod_sets);
    // Left to the controller, its operator would have a moment in which to make the new pods.
    let outgrown = !old.is_suspended() && !pod_sets::are_still(kind, job, &old.pod_sets);
    if !old.is_suspended() && !old.has_podset_info() && !outgrown {
        return None;
    }
    kind.set_suspended(job, old.is_suspended() || outgrown);
    match (old.is_suspended(), asked) {
        _ if outgrown => Some("The job now asks for other pods, so it is stopped and queued again."),
        _ if resized => Some("A job with a minimum parallelism keeps the size that it was admitted with."),
        (true, false) => Some("The job stays suspended until it is admitted."),
        (false, true) => Some("The job keeps running. To stop it, set its Workload's spec.active to false."),
        (false, _) if old.runs == Runs::OnWorkers && job["spec"] != before["spec"] => Some(
            "The job's copy on its worker is not changed. The change takes effect if it is started again.",
        ),
        _ => None,
    }
}

/// What the webhook gave a job as it was created is not in its owner's manifest, which may replace it.
fn keep_marks(old: &Job, job: &mut Value) {
    keep_enlistment(&old.meta, job);
    keep(job, ANNOTATIONS, keys::RUNTIME, old.meta.annotation(keys::RUNTIME));
    if let Some(path) = old.kind.description().managed_by.as_ref().filter(|_| old.runs == Runs::OnWorkers) {
        json::set(job, path, keys::MULTIKUEUE);
    }
}

pub fn keep_enlistment(old: &Meta, object: &mut Value) {
    keep(object, LABELS, keys::MANAGED, old.label(keys::MANAGED));
    for (key, default) in
        [(keys::QUEUE_NAME, keys::DEFAULT_QUEUE), (keys::PRIORITY_CLASS, keys::DEFAULT_PRIORITY_CLASS)]
    {
        if object["metadata"]["labels"].get(key).is_none() && old.label(key) == Some(default) {
            keep(object, LABELS, key, Some(default));
        }
    }
}

fn keep(object: &mut Value, map: &str, key: &str, value: Option<&str>) {
    match value {
        Some(value) => json::set(object, &json::entry(map, key), value),
        None => drop(json::remove(object, &json::entry(map, key))),
    }
}

/// Refuses what could slip past the queue, and returns a warning about what will not work as written.
pub fn check(job: &Job, old: Option<&Job>) -> Result<Option<String>, FieldErrors> {
    let mut errors = faults(job);
    if let Some(old) = old {
        // What was stored with a fault must still be able to be changed in other ways.
        errors.forgive(&faults(old));
        // A minimum that the parallelism has come down to has no effect.
        if job.meta.annotation(keys::MIN_PARALLELISM) == old.meta.annotation(keys::MIN_PARALLELISM) {
            errors.forgive_field(&annotation(keys::MIN_PARALLELISM));
        }
        check_update(job, old, &mut errors);
    }
    if !job.is_suspended() && job.ended.is_none() && old.is_none_or(|old| old.is_suspended()) {
        let field = job.kind.suspend_field();
        errors.add(fields::field_name(field), "a queued job is started by its admission: leave it held");
    }
    errors.into_result()?;
    let obstacle = job.is_suspended().then(|| pod_sets::obstacle(job)).flatten();
    let obstacle = obstacle.map(|it| super::warnings::cannot_be_queued(it).message);
    Ok(obstacle.or_else(|| spelling::near_miss(&job.meta)).or_else(|| topology::near_miss(job)))
}

/// Refuses an update after which a job is no longer queued.
pub fn check_departure(old: &Job) -> Result<(), String> {
    if is_needed(old) { Err(format!("{}: {STAYS_QUEUED}", label(keys::QUEUE_NAME))) } else { Ok(()) }
}

/// A pod that left the controller's sight with its finalizer could never be deleted.
fn is_needed(job: &Job) -> bool {
    job.ended.is_none() || job.meta.has_finalizer(keys::MANAGED)
}

fn faults(job: &Job) -> FieldErrors {
    let document = job.document();
    let mut errors = job.kind.description().refusals(&document);
    check_metadata(&job.meta, &mut errors);
    if let Err(error) = cluster_constraints::read(&job.meta) {
        errors.add(error.field, error.problem);
    }
    // A start may have changed what the kind's own settings are checked against.
    if !job.has_podset_info() {
        job.kind.check(&document, &mut errors);
    }
    job.kind.check_metadata(&job.meta, &mut errors);
    if let Err(error) = topology::requests(&document, &job.kind.pod_sets(&document).unwrap_or_default()) {
        errors.add(error.field, error.problem);
    }
    errors
}

fn check_metadata(meta: &Meta, errors: &mut FieldErrors) {
    admission_gates::check(meta.annotation(keys::ADMISSION_GATED_BY), errors);
    if meta.label(keys::QUEUE_NAME).is_some_and(|name| !is_dns_subdomain(name)) {
        let problem = "must be the name of a LocalQueue: use lower-case letters, digits, '-' or '.'";
        errors.add(label(keys::QUEUE_NAME), problem);
    }
    if meta.annotation(keys::ON_WORKER_LOST).is_some_and(|value| value != keys::RERUN) {
        let field = format!("metadata.annotations[{}]", keys::ON_WORKER_LOST);
        errors.add(field, "must be \"Rerun\": remove it to have the job's FleetPolicy decide");
    }
    if meta.label(keys::MAX_EXEC_TIME).is_some_and(|text| !text.parse().is_ok_and(|seconds: i32| seconds > 0))
    {
        errors.add(label(keys::MAX_EXEC_TIME), "must be a whole number of seconds, above 0");
    }
}

fn check_update(job: &Job, old: &Job, errors: &mut FieldErrors) {
    let removed = |key| old.meta.label(key).is_some() && job.meta.label(key).is_none();
    if removed(keys::PRIORITY_CLASS) {
        errors.add(label(keys::PRIORITY_CLASS), "cannot be removed: name another class instead");
    }
    admission_gates::check_update(job.gated_by(), old.gated_by(), errors);
    old.kind.check_update(job, old, errors);
    // One that is stopping still has pods, and templates that only its Workload can restore.
    if old.ended.is_none() && (!old.is_suspended() || old.has_podset_info() || old.active) {
        check_running(job, old, errors);
    } else if is_needed(old) && removed(keys::QUEUE_NAME) {
        errors.add(label(keys::QUEUE_NAME), STAYS_QUEUED);
    }
}

fn check_running(job: &Job, old: &Job, errors: &mut FieldErrors) {
    for key in [keys::QUEUE_NAME, keys::MAX_EXEC_TIME] {
        if job.meta.label(key) != old.meta.label(key) {
            errors.add(label(key), UNTIL_STOPPED);
        }
    }
    for key in [keys::MIN_PARALLELISM, keys::COMPLETIONS_FOLLOW] {
        if job.meta.annotation(key) != old.meta.annotation(key) {
            errors.add(annotation(key), UNTIL_STOPPED);
        }
    }
    if job.workload != old.workload && !old.shares_workload() {
        errors.add(annotation(keys::PREBUILT_WORKLOAD), UNTIL_STOPPED);
    }
    if let Some(flaw) = job.flaw.as_ref().filter(|_| old.flaw.is_none()) {
        errors.add(&flaw.field, &flaw.problem);
    }
    // Its new pods could otherwise be led to the nodes of a flavor that it has no quota in.
    for field in templates::changed_node_labels(&*job.kind, &job.document(), &old.document()) {
        errors.add(fields::field_name(&field), UNTIL_STOPPED);
    }
}

fn label(key: &str) -> String {
    format!("metadata.labels[{key}]")
}

fn annotation(key: &str) -> String {
    format!("metadata.annotations[{key}]")
}
