//! A kind of job as data: the spec of a JobKind, and how pod sets and endings are read with it.

use jiff::Timestamp;
use roadstead_api::job_kind::{FieldTest, JobKindSpec, PodSetRule};
use roadstead_api::kueue::TopologyRequest;
use roadstead_api::validation::{FieldError, FieldErrors};
use roadstead_model::cluster::Kind;
use roadstead_model::messages::excerpt;
use serde_json::{Value, json};

use super::json;
use super::json::{error_at, pointer};
use super::kind::{JobKind, PodSetLocation};
use crate::workloads::Ending;

pub struct Description {
    pub kind: Kind,
    /// The name in the Configuration's `integrations.frameworks`, and in events.
    pub framework: String,
    pub spec: JobKindSpec,
    /// The spec's `suspend` and `managedBy` paths as JSON pointers, since they are read from every job.
    pub suspend: String,
    pub managed_by: Option<String>,
}

impl JobKind for Description {
    fn description(&self) -> &Self {
        self
    }
}

impl Description {
    /// Describes a kind. `resource` is the plural and the group, as in the name of a CRD.
    pub fn new(resource: &str, framework: Option<String>, spec: JobKindSpec) -> Self {
        let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
        let api_version = format!("{group}/{}", spec.version);
        Self {
            kind: Kind::dynamic(api_version.trim_start_matches('/'), &spec.kind, plural),
            framework: framework.unwrap_or_else(|| format!("{group}/{}", spec.kind.to_lowercase())),
            suspend: pointer(&spec.suspend.path),
            managed_by: spec.managed_by.as_ref().map(|managed_by| pointer(&managed_by.path)),
            spec,
        }
    }

    pub fn find_pod_sets(&self, job: &Value) -> Result<Vec<PodSetLocation>, FieldError> {
        let mut pod_sets = Vec::new();
        for rule in &self.spec.pod_sets {
            for (name, item) in named_items(rule, job)? {
                pod_sets.push(pod_set(rule, job, name, item)?);
            }
        }
        Ok(pod_sets)
    }

    pub fn find_ending(&self, job: &Value) -> Option<Ending> {
        let end = |tests: &[FieldTest], reason, outcome| {
            let test = tests.iter().find(|test| json::passes(test, job))?;
            let condition = test.condition.as_ref().and_then(|type_| json::true_condition(job, type_));
            let status_message = self.spec.message.as_ref().and_then(|path| job.pointer(&pointer(path)));
            let messages = condition.map(|condition| &condition["message"]).into_iter().chain(status_message);
            let message = messages.filter_map(Value::as_str).find(|text| !text.is_empty()).map(excerpt);
            let message = message.unwrap_or_else(|| format!("The {} {outcome}", self.kind));
            Some(Ending { reason, message: format!("{message}.") })
        };
        end(&self.spec.failed, "Failed", "has failed")
            .or_else(|| end(&self.spec.succeeded, "Succeeded", "is complete"))
    }

    /// Returns a job's status, changed so that it passes the first test for failure.
    pub fn mark_failed(&self, job: &Value, reason: &str, message: &str, now: Timestamp) -> Option<Value> {
        let (test, mut failed) = (self.spec.failed.first()?, job.clone());
        match (&test.condition, &test.field) {
            (Some(type_), _) => json::set_condition(&mut failed, type_, reason, message, now),
            (None, field) => json::set(&mut failed, &pointer(field.as_ref()?), test.in_.first()?.as_str()),
        }
        self.spec.message.iter().for_each(|path| json::set(&mut failed, &pointer(path), message));
        json::remove(&mut failed, "/status").filter(|status| json::passes(test, &json!({"status": status})))
    }

    /// Returns an error for each `refuse` rule that the job matches.
    pub fn refusals(&self, job: &Value) -> FieldErrors {
        let mut errors = FieldErrors::default();
        for rule in self.spec.refuse.iter().filter(|rule| json::passes(&rule.test(), job)) {
            errors.add(rule.field.0.trim_start_matches('.').replace(".*", "[*]"), &rule.message);
        }
        errors
    }
}

/// Returns the name of each of a rule's pod sets, and the pointer that the rule's paths are relative to.
fn named_items(rule: &PodSetRule, job: &Value) -> Result<Vec<(String, String)>, FieldError> {
    let Some(collection) = rule.for_each.as_ref().map(pointer) else {
        return Ok(Vec::from_iter(rule.fixed_name().map(|name| (name.into(), String::new()))));
    };
    let name_of = |item: String, key: Option<&String>| {
        let field = match (&rule.name_from, key) {
            (Some(path), _) => format!("{item}{}", pointer(path)),
            (None, Some(key)) => return Ok((key.to_lowercase(), item)),
            (None, None) => format!("{item}/name"),
        };
        let name = job.pointer(&field).and_then(Value::as_str);
        Ok((name.ok_or_else(|| error_at(&field, "must be a name for its pods"))?.to_lowercase(), item))
    };
    let mut named: Vec<_> = match job.pointer(&collection).unwrap_or(&Value::Null) {
        Value::Null => Ok(Vec::new()),
        Value::Array(list) => {
            (0..list.len()).map(|index| name_of(format!("{collection}/{index}"), None)).collect()
        }
        Value::Object(map) => {
            map.keys().map(|key| name_of(json::entry(&collection, key), Some(key))).collect()
        }
        _ => Err(error_at(&collection, "must be a list or a map")),
    }?;
    named.sort_by_key(|(name, _)| rule.order.iter().position(|first| first == name).unwrap_or(usize::MAX));
    Ok(named)
}

fn pod_set(rule: &PodSetRule, job: &Value, name: String, item: String) -> Result<PodSetLocation, FieldError> {
    let mut count = 1;
    for factor in &rule.count {
        let path = format!("{item}{}", pointer(&factor.path));
        count = json::product(count, json::count(job, &path, factor.default)?, &path)?;
    }
    Ok(PodSetLocation {
        template_path: format!("{item}{}", pointer(&rule.template)),
        topology: TopologyRequest { pod_index_label: rule.index_label.clone(), ..TopologyRequest::default() },
        name,
        item_path: item,
        count,
        ..PodSetLocation::default()
    })
}
