//! What the webhooks do to a job as it is created or changed.

use roadstead_api::keys;
use roadstead_api::validation::{FieldErrors, is_dns_subdomain};
use roadstead_engine::Runs;
use serde_json::Value;

use super::{Job, JobKind, json, templates};
use crate::model::ignored::Ignored;

/// Holds a job. A new one in a queue that `runs` on workers is also kept from this cluster's own controller.
pub fn default_job(kind: &dyn JobKind, job: &mut Value, runs: Option<Runs>) {
    json::set(job, kind.suspend_path(), true);
    let unclaimed = job.pointer(kind.managed_by_path()).is_none_or(|name| name == kind.own_controller());
    if runs == Some(Runs::OnWorkers) && unclaimed {
        json::set(job, kind.managed_by_path(), keys::MULTIKUEUE);
    }
}

/// Keeps what belongs to the queue through a user's update, so that applying a manifest again does no harm.
/// Returns a warning if the update will not do what it says.
pub fn default_update(old: &Job, job: &mut Value) -> Option<&'static str> {
    let kind = old.kind;
    if old.ended.is_some() || !old.suspended && !old.dressed {
        return None;
    }
    let (before, asked) = (old.document(), job.pointer(kind.suspend_path()) == Some(&Value::Bool(true)));
    json::set(job, kind.suspend_path(), old.suspended);
    if old.dressed {
        templates::keep_added_tolerations(kind, job, &before);
    }
    let resized = old.dressed && templates::restore_counts(kind, job, &old.pod_sets);
    match (old.suspended, asked) {
        _ if resized => Some("A job with a minimum parallelism keeps the size that it was admitted with."),
        (true, false) => Some("The job stays suspended until it is admitted."),
        (false, true) => Some("The job keeps running. To stop it, set its Workload's spec.active to false."),
        (false, _) if old.runs == Runs::OnWorkers && job["spec"] != before["spec"] => Some(
            "The job's copy on its worker is not changed. The change takes effect if it is started again.",
        ),
        _ => None,
    }
}

/// Refuses what could slip past the queue, and returns the settings that will have no effect.
pub fn check_job(job: &Job, old: Option<&Job>) -> Result<Vec<&'static str>, FieldErrors> {
    let mut errors = FieldErrors::default();
    let queue = job.meta.label(keys::QUEUE_NAME);
    let changed = |key| old.is_none_or(|old| old.meta.label(key) != job.meta.label(key));
    if queue.is_some_and(|name| !is_dns_subdomain(name)) && changed(keys::QUEUE_NAME) {
        errors.add(
            label(keys::QUEUE_NAME),
            "must be the name of a LocalQueue: use lower-case letters, digits, '-' or '.'",
        );
    }
    if job.meta.label(keys::MAX_EXEC_TIME).is_some()
        && job.time_limit().is_none()
        && changed(keys::MAX_EXEC_TIME)
    {
        errors.add(label(keys::MAX_EXEC_TIME), "must be a whole number of seconds, above 0");
    }
    // A start may have changed what the kind's own settings are checked against.
    if !job.dressed
        && old.is_none_or(|old| old.pod_sets != job.pod_sets || old.meta.annotations != job.meta.annotations)
    {
        job.kind.check(&job.document(), &mut errors);
    }
    let topology = || job.pod_sets.iter().filter_map(|pod_set| pod_set.topology_request.as_ref());
    if old.is_none() && topology().any(|request| request.required.is_some()) {
        let templates = job.kind.pod_sets(&job.document());
        let template = templates.first().map(|at| at.template_path.trim_start_matches('/').replace('/', "."));
        let field =
            format!("{}.metadata.annotations[{}]", template.unwrap_or_default(), keys::REQUIRED_TOPOLOGY);
        errors.add(field, "topologies are not supported, so it could not be met: remove it");
    }
    if let Some(old) = old {
        check_update(job, old, &mut errors);
    }
    if queue.is_some() && !job.suspended && job.ended.is_none() && old.is_none_or(|old| old.suspended) {
        errors.add("spec.suspend", "a queued job is started by its admission: leave it true");
    }
    let mut ignored = job.meta.ignored();
    ignored.extend(topology().any(|request| request.preferred.is_some()).then_some(keys::PREFERRED_TOPOLOGY));
    errors.into_result().map(|()| ignored)
}

fn check_update(job: &Job, old: &Job, errors: &mut FieldErrors) {
    // One that is stopping still has pods, and templates that only its Workload can restore.
    let running = old.ended.is_none() && (!old.suspended || old.dressed || old.active);
    let until_stopped = "cannot change while the job runs: set its Workload's spec.active to false first";
    for key in [keys::QUEUE_NAME, keys::MAX_EXEC_TIME] {
        if running && job.meta.label(key) != old.meta.label(key) {
            errors.add(label(key), until_stopped);
        }
    }
    for key in [keys::MIN_PARALLELISM, keys::COMPLETIONS_FOLLOW] {
        if running && job.meta.annotation(key) != old.meta.annotation(key) {
            errors.add(format!("metadata.annotations[{key}]"), until_stopped);
        }
    }
    if running && job.workload != old.workload {
        errors.add(format!("metadata.annotations[{}]", keys::PREBUILT_WORKLOAD), until_stopped);
    }
    if old.meta.label(keys::PRIORITY_CLASS).is_some() && job.meta.label(keys::PRIORITY_CLASS).is_none() {
        errors.add(label(keys::PRIORITY_CLASS), "cannot be removed: name another class instead");
    }
}

fn label(key: &str) -> String {
    format!("metadata.labels[{key}]")
}
