//! The webhook logic for a site's rules: who submitted a job, and what its queue refuses.

use roadstead_api::keys;
use roadstead_api::validation::FieldErrors;
use roadstead_engine::{Name, QueueRules};
use roadstead_model::cluster::Kind;
use roadstead_model::messages::rules::{class_advice, duration};
use serde_json::Value;

use super::{label_field, set_entry};
use crate::jobs::json::{self, ANNOTATIONS};
use crate::jobs::{Job, leader_worker_set, templates};
use crate::workloads::Workload;

const POD_TEMPLATE: &[&str] = &["/spec/template"];

/// The kinds whose controllers create jobs or pods from a template, with the pointers to their templates. The user is
/// recorded in the template, from where each job gets it.
pub const TEMPLATE_KINDS: [(Kind, &[&str]); 8] = [
    (Kind::CRON_JOB, &["/spec/jobTemplate", "/spec/jobTemplate/spec/template"]),
    (Kind::DAEMON_SET, POD_TEMPLATE),
    (Kind::DEPLOYMENT, POD_TEMPLATE),
    (Kind::JOB, POD_TEMPLATE),
    (
        Kind::LEADER_WORKER_SET,
        &[leader_worker_set::WORKER_TEMPLATE, "/spec/leaderWorkerTemplate/leaderTemplate"],
    ),
    (Kind::REPLICA_SET, POD_TEMPLATE),
    (Kind::REPLICATION_CONTROLLER, POD_TEMPLATE),
    (Kind::STATEFUL_SET, POD_TEMPLATE),
];

/// Returns the user that a job or a template is annotated with.
pub fn user_in(object: &Value) -> Option<&str> {
    json::annotation(object, keys::USER).filter(|user| !user.is_empty())
}

pub fn set_user(object: &mut Value, user: Option<&str>) {
    set_entry(object, ANNOTATIONS, keys::USER, user);
}

pub fn names_queue(template: &Value) -> bool {
    template["metadata"]["labels"][keys::QUEUE_NAME].is_string()
}

/// Returns each field of a job that names a priority class, with that class.
fn priority_classes(job: &Job) -> Vec<(String, Name)> {
    let document = job.document();
    let of_pods = templates::locations(&*job.kind, &document).into_iter().filter_map(|location| {
        let class = job
            .pod_sets
            .iter()
            .find(|it| it.name == location.name)?
            .template
            .spec()
            .ok()?
            .priority_class_name?;
        Some((json::field_name(&format!("{}/spec/priorityClassName", location.template_path)), class))
    });
    let own = job.kind.description().spec.priority_class.as_ref().map(json::pointer);
    let own =
        own.and_then(|path| Some((json::field_name(&path), document.pointer(&path)?.as_str()?.to_owned())));
    let label = job
        .meta
        .label(keys::PRIORITY_CLASS)
        .map(|class| (label_field(keys::PRIORITY_CLASS), class.to_owned()));
    let all = label.into_iter().chain(own).chain(of_pods);
    all.filter(|(_, class)| !class.is_empty()).map(|(field, class)| (field, class.into())).collect()
}

/// Refuses a time limit or a priority class that a job's queue does not allow. What the job had before in the same
/// queue is left to the engine, so that a new rule does not forbid other edits.
pub fn validate(
    job: &Job,
    old: Option<&Job>,
    rules: &QueueRules,
    default_classes: &[Name],
) -> Result<(), FieldErrors> {
    let old = old.filter(|old| old.queue_name() == job.queue_name());
    let limit = job.time_limit().filter(|_| old.is_none_or(|old| old.time_limit() != job.time_limit()));
    let mut classes = if rules.allowed_classes.is_some() { priority_classes(job) } else { Vec::new() };
    if let Some(earlier) = old.filter(|_| !classes.is_empty()).map(priority_classes) {
        classes.retain(|named| !earlier.contains(named));
    }
    check(limit.map(|seconds| (label_field(keys::MAX_EXEC_TIME), seconds)), classes, rules, default_classes)
}

/// Refuses the same in the template of a job or a pod, which is at the pointer `path` of its parent.
pub fn validate_template(
    path: &str,
    template: &Value,
    rules: &QueueRules,
    default_classes: &[Name],
) -> Result<(), FieldErrors> {
    let label = |key| {
        let text = template["metadata"]["labels"][key].as_str()?;
        Some((format!("{}.{}", json::field_name(path), label_field(key)), text))
    };
    let of_pods =
        ["/spec/priorityClassName", "/spec/template/spec/priorityClassName"].into_iter().filter_map(
            |inner| Some((json::field_name(&format!("{path}{inner}")), template.pointer(inner)?.as_str()?)),
        );
    let classes =
        label(keys::PRIORITY_CLASS).into_iter().chain(of_pods).filter(|(_, class)| !class.is_empty());
    let limit = label(keys::MAX_EXEC_TIME).and_then(|(field, text)| Some((field, text.parse().ok()?)));
    check(limit, classes.map(|(field, class)| (field, class.into())).collect(), rules, default_classes)
}

/// Checks a time limit in seconds and some classes, each of which comes with its field.
fn check(
    limit: Option<(String, i32)>,
    classes: Vec<(String, Name)>,
    rules: &QueueRules,
    default_classes: &[Name],
) -> Result<(), FieldErrors> {
    let mut errors = FieldErrors::default();
    if let Some(((field, seconds), max)) = limit.zip(rules.max_time_limit)
        && i64::from(seconds) * 1000 > max
    {
        errors
            .add(field, format!("this queue allows {} at most: write {} or less", duration(max), max / 1000));
    }
    for (field, class) in classes {
        if rules.refused_class(std::slice::from_ref(&class), default_classes).is_some() {
            let advice = class_advice(rules.allowed_classes.as_deref().unwrap_or_default());
            errors.add(field, format!("this queue does not allow the priority class {class:?}: {advice}"));
        }
    }
    errors.into_result()
}

/// True if a pod's group has quota, and the pod names no class that the group was not admitted with.
pub fn is_as_admitted(pod: &Job, Workload { spec, status, .. }: &Workload) -> bool {
    let of_pods =
        spec.pod_sets.iter().filter_map(|pod_set| pod_set.template.spec().ok()?.priority_class_name);
    let admitted =
        Vec::from_iter(of_pods.chain(spec.priority_class_ref.iter().map(|class| class.name.clone())));
    status.reservation().is_some()
        && priority_classes(pod).iter().all(|(_, class)| admitted.iter().any(|it| *it == **class))
}
