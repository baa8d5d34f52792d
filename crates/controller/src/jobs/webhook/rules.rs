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
    let (mut errors, old) = (FieldErrors::default(), old.filter(|old| old.queue_name() == job.queue_name()));
    let limit = job.time_limit().filter(|_| old.is_none_or(|old| old.time_limit() != job.time_limit()));
    if let Some((_, max)) =
        limit.zip(rules.max_time_limit).filter(|(seconds, max)| i64::from(*seconds) * 1000 > *max)
    {
        let problem = format!("this queue allows {} at most: write {} or less", duration(max), max / 1000);
        errors.add(label_field(keys::MAX_EXEC_TIME), problem);
    }
    if let Some(allowed) = &rules.allowed_classes {
        let earlier = old.map(priority_classes).unwrap_or_default();
        for (field, class) in priority_classes(job).into_iter().filter(|named| !earlier.contains(named)) {
            if rules.refused_class(std::slice::from_ref(&class), default_classes).is_some() {
                errors.add(
                    field,
                    format!(
                        "this queue does not allow the priority class {class:?}: {}",
                        class_advice(allowed)
                    ),
                );
            }
        }
    }
    errors.into_result()
}
