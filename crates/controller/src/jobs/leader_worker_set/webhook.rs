//! The webhook logic for a LeaderWorkerSet and for its pods.

use roadstead_api::keys;
use roadstead_api::validation::FieldErrors;
use roadstead_engine::Runs;
use roadstead_model::cluster::{Meta, Object};
use serde_json::Value;

use super::*;
use crate::jobs::json::{ANNOTATIONS, entry, field_name, is_set, set};
use crate::jobs::pod_group::MAX_PODS;
use crate::jobs::webhook::label_field;
use crate::jobs::webhook::parents::{mark_template, validate_common};
use crate::jobs::{Job, pod_sets, templates};

const UNTIL_SCALED_TO_ZERO: &str = "cannot change while a queued LeaderWorkerSet runs: scale it to 0 first";

/// Marks the templates exactly as Kueue does, since any other edit would restart the pods after a takeover.
pub fn mark_templates(document: &mut Value) {
    let has_leader = has_leader_template(document);
    for path in [LEADER_TEMPLATE, WORKER_TEMPLATE] {
        let Some(template) = mark_template(document, path, FRAMEWORK) else { continue };
        set(template, &entry(ANNOTATIONS, keys::GROUP_SERVING), "true");
        if has_leader && path == WORKER_TEMPLATE && annotation(template, keys::POD_SET_GROUP).is_none() {
            set(template, &entry(ANNOTATIONS, keys::INDEX_OFFSET), "1");
        }
    }
}

/// True for a StatefulSet that the operator has created from a marked template. Only its pods are queued.
pub fn is_part_of_set(stateful_set: &Value) -> bool {
    let template = &stateful_set["spec"]["template"];
    annotation(template, keys::SUSPENDING_PARENT) == Some(FRAMEWORK)
        && template["metadata"]["labels"][SET_NAME].is_string()
}

/// Makes a new pod a member of its replica's group.
pub fn join_replica(pod: &mut Value, meta: &Meta, owner: &Object) -> Result<(), String> {
    let Some(index) = meta.label(REPLICA_INDEX) else { return Ok(()) };
    let document: Value = owner.read()?;
    let role = match (has_leader_template(&document), meta.annotation(LEADER_NAME)) {
        (false, _) => "main",
        (true, None) => "leader",
        (true, Some(_)) => "worker",
    };
    let (group, size) = (replica_workload_name(&owner.meta, index), count(&document, SIZE, 1).unwrap_or(1));
    let annotations = [
        (keys::GROUP_NAME, &*group),
        (keys::PREBUILT_WORKLOAD, &group),
        (keys::GROUP_SIZE, &size.to_string()),
        (keys::ROLE, role),
    ];
    let fast = starts_leader_first(&document).then_some((keys::GROUP_FAST, "true"));
    annotations.into_iter().chain(fast).for_each(|(key, value)| set(pod, &entry(ANNOTATIONS, key), value));
    Ok(())
}

/// Validates a set. `old` is its earlier version, if that was queued. `runs` is where its queue runs jobs.
pub fn validate(new: Object, old: Option<Object>, runs: Option<Runs>) -> Result<(), String> {
    let mut errors = FieldErrors::default();
    validate_common(&new.meta, old.as_ref().map(|old| &old.meta), &mut errors);
    let old = old.map(|old| Job::read(job_kind(), old)).transpose()?.flatten();
    if let Some(new) = Job::read(job_kind(), new)? {
        let mut of_spec = spec_errors(&new, runs);
        if let Some(old) = &old {
            of_spec.ignore_existing(&spec_errors(old, runs));
            changes_to_quota(&new, old).into_iter().for_each(|field| errors.add(field, UNTIL_SCALED_TO_ZERO));
        }
        errors.append(of_spec);
    }
    errors.into_result().map_err(|errors| errors.to_string())
}

fn spec_errors(set: &Job, runs: Option<Runs>) -> FieldErrors {
    let mut errors = FieldErrors::default();
    if let Err(error) = pod_sets::validate(set) {
        errors.add(error.field, error.problem);
    }
    if set.pod_sets.iter().map(|it| it.count.unsigned_abs() as usize).sum::<usize>() > MAX_PODS {
        errors.add(field_name(SIZE), format!("must be at most {MAX_PODS}"));
    }
    if set.meta.annotation_is_true(keys::ELASTIC_JOB) {
        let problem = "a LeaderWorkerSet is scaled while it runs without this: remove it";
        errors.add(format!("metadata.annotations[{}]", keys::ELASTIC_JOB), problem);
    }
    if runs == Some(Runs::OnWorkers) && set.meta.annotation(EXCLUSIVE_TOPOLOGY).is_some() {
        let problem = format!(
            "needs the leader's node, and this queue sends pods to worker clusters: use {} on the templates",
            keys::REQUIRED_TOPOLOGY
        );
        errors.add(format!("metadata.annotations[{EXCLUSIVE_TOPOLOGY}]"), problem);
    }
    errors
}

/// Returns the changed fields that would need other quota. A replica keeps its Workload through a rolling update.
fn changes_to_quota(new: &Job, old: &Job) -> Vec<String> {
    let (after, before) = (new.document(), old.document());
    if [&after, &before].iter().any(|set| set["spec"]["replicas"] == 0) {
        return Vec::new();
    }
    let selectors = |set: &Job| {
        let selector = |pod_set| templates::to_json(pod_set).pointer(templates::NODE_SELECTOR).cloned();
        Vec::from_iter(set.pod_sets.iter().map(selector))
    };
    let is_moved = new.queue_name() != old.queue_name() && is_set(&before["status"]["readyReplicas"]);
    let is_resized = after.pointer(SIZE) != before.pointer(SIZE);
    let needs_same =
        pod_sets::need_same_quota(&new.pod_sets, &old.pod_sets) && selectors(new) == selectors(old);
    let templates = "spec.leaderWorkerTemplate: the templates' resources and node selectors";
    let fields = [
        (label_field(keys::QUEUE_NAME), is_moved),
        (field_name(SIZE), is_resized),
        (templates.into(), !is_resized && !needs_same),
    ];
    fields.into_iter().filter(|(_, has_changed)| *has_changed).map(|(field, _)| field).collect()
}
