//! A kind of job, as far as the spec of a JobKind can describe it.

use roadstead_api::job_kind::{FieldTest, JobKindSpec, PodSetRule};
use roadstead_api::kueue::TopologyRequest;
use roadstead_api::validation::{FieldError, FieldErrors};
use roadstead_model::cluster::Kind;
use roadstead_model::messages::excerpt;
use serde_json::Value;

use super::fields::{self, pointer, problem};
use super::json;
use super::kind::{JobKind, PodSetAt};
use crate::workloads::Ending;

pub struct Description {
    pub kind: Kind,
    /// Its name in the Configuration's `integrations.frameworks`, and in events.
    pub framework: String,
    pub spec: JobKindSpec,
    /// Pointers, for the paths that every job is asked about.
    pub suspend: String,
    pub managed_by: Option<String>,
}

impl JobKind for Description {
    fn description(&self) -> &Self {
        self
    }
}

impl Description {
    /// `resource` is its plural and its group, as in the name of a CRD.
    pub fn new(resource: &str, framework: Option<String>, spec: JobKindSpec) -> Self {
        let (plural, group) = resource.split_once('.').unwrap_or((resource, ""));
        let api_version = format!("{group}/{}", spec.version);
        Self {
            kind: Kind::declared(api_version.trim_start_matches('/'), &spec.kind, plural),
            framework: framework.unwrap_or_else(|| format!("{group}/{}", spec.kind.to_lowercase())),
            suspend: pointer(&spec.suspend.path),
            managed_by: spec.managed_by.as_ref().map(|managed_by| pointer(&managed_by.path)),
            spec,
        }
    }

    pub fn find_pod_sets(&self, job: &Value) -> Result<Vec<PodSetAt>, FieldError> {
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
            let test = tests.iter().find(|test| fields::holds(test, job))?;
            let condition = test.condition.as_ref().and_then(|type_| fields::holding(job, type_));
            let stated = self.spec.message.as_ref().and_then(|path| job.pointer(&pointer(path)));
            let said = condition.map(|condition| &condition["message"]).into_iter().chain(stated);
            let message = said.filter_map(Value::as_str).find(|text| !text.is_empty()).map(excerpt);
            let message = message.unwrap_or_else(|| format!("The {} {outcome}", self.kind));
            Some(Ending { reason, message: format!("{message}.") })
        };
        end(&self.spec.failed, "Failed", "has failed")
            .or_else(|| end(&self.spec.succeeded, "Succeeded", "is complete"))
    }

    pub fn refusals(&self, job: &Value) -> FieldErrors {
        let mut errors = FieldErrors::default();
        for rule in self.spec.refuse.iter().filter(|rule| fields::holds(&rule.test(), job)) {
            errors.add(rule.field.0.trim_start_matches('.').replace(".*", "[*]"), &rule.message);
        }
        errors
    }
}

/// The name of each of a rule's pod sets, and the pointer at which the rule's paths start for it.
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
        Ok((name.ok_or_else(|| problem(&field, "must be a name for its pods"))?.to_lowercase(), item))
    };
    let mut named: Vec<_> = match job.pointer(&collection).unwrap_or(&Value::Null) {
        Value::Null => Ok(Vec::new()),
        Value::Array(list) => {
            (0..list.len()).map(|index| name_of(format!("{collection}/{index}"), None)).collect()
        }
        Value::Object(map) => {
            map.keys().map(|key| name_of(json::entry(&collection, key), Some(key))).collect()
        }
        _ => Err(problem(&collection, "must be a list or a map")),
    }?;
    named.sort_by_key(|(name, _)| rule.order.iter().position(|first| first == name).unwrap_or(usize::MAX));
    Ok(named)
}

fn pod_set(rule: &PodSetRule, job: &Value, name: String, item: String) -> Result<PodSetAt, FieldError> {
    let mut count = 1;
    for factor in &rule.count {
        let path = format!("{item}{}", pointer(&factor.path));
        count = fields::product(count, fields::count(job, &path, factor.default)?, &path)?;
    }
    Ok(PodSetAt {
        template_path: format!("{item}{}", pointer(&rule.template)),
        topology: TopologyRequest { pod_index_label: rule.index_label.clone(), ..TopologyRequest::default() },
        name,
        item_path: item,
        count,
        ..PodSetAt::default()
    })
}
