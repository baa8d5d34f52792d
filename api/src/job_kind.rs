//! JobKind, in `roadstead.dev/v1alpha1`: how to queue the objects of a CustomResourceDefinition.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::kueue::ActiveStatus;
use crate::schema;
use crate::validation::{FieldErrors, Validate, check_key, is_dns_label};

/// Where a job of this kind has the fields that Roadstead reads and writes.
#[serde_with::skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "roadstead.dev", version = "v1alpha1", kind = "JobKind", status = "ActiveStatus")]
#[kube(doc = "Tells Roadstead how to queue the objects of the CustomResourceDefinition of the same name.")]
#[serde(rename_all = "camelCase")]
pub struct JobKindSpec {
    /// The kind, as the CRD spells it in `spec.names.kind`.
    #[schemars(length(min = 1, max = 63))]
    pub kind: String,
    /// The version of the CRD that the paths refer to, such as `v1`.
    #[schemars(length(min = 1, max = 63))]
    pub version: String,
    /// The field that suspends a job, so that it has no pods.
    pub suspend: Suspend,
    /// The field that tells the kind's operator to leave a job alone. Without this field, jobs cannot be sent to worker
    /// clusters.
    pub managed_by: Option<ManagedBy>,
    /// The groups of identical pods that a job has.
    #[schemars(length(min = 1, max = 18))]
    pub pod_sets: Vec<PodSetRule>,
    /// The path of a field that may name a PriorityClass. That class then counts instead of the pods' own.
    pub priority_class: Option<FieldPath>,
    /// The job has succeeded if any of these tests passes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub succeeded: Vec<FieldTest>,
    /// The job has failed for good if any of these tests passes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub failed: Vec<FieldTest>,
    /// All the job's pods are ready if any of these tests passes. With no tests, a job is ready as soon as it starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub ready: Vec<FieldTest>,
    /// The job has pods if any of these tests passes. With no tests, an evicted job's quota is freed as soon as the job
    /// is suspended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub active: Vec<FieldTest>,
    /// The path of a message about how the job ended, for a kind whose conditions have no such message.
    pub message: Option<FieldPath>,
    /// Settings with which a job cannot be queued safely. The webhook refuses a job that has any of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub refuse: Vec<RefusalRule>,
    /// The paths of fields that are left out of a job's copy on a worker, such as a field that would make the copy
    /// delete itself before the manager has seen its result.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub not_copied: Vec<FieldPath>,
    /// The status that a job gets on the manager after it has left its worker. The default is an empty status.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(transform = schema::opaque)]
    pub idle_status: Map<String, Value>,
}

/// Field names joined by dots. In a test, `*` stands for every item of a list or map.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct FieldPath(#[schemars(length(min = 1, max = 256))] pub String);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Suspend {
    /// The path of a boolean, such as `spec.suspend`, which is true while the job is suspended.
    pub path: FieldPath,
}

/// A number in a job.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Factor {
    /// The path of the number.
    pub path: FieldPath,
    /// The value that the operator assumes if the job omits the number. Without a default, such a job stays suspended.
    #[schemars(range(min = 0))]
    pub default: Option<i32>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ManagedBy {
    /// The path of the field, such as `spec.managedBy`.
    pub path: FieldPath,
    /// The value that names the kind's own operator, if there is one. A missing field always means that operator.
    pub operator: Option<String>,
}

/// Describes one pod set or, with `forEach`, one pod set for each item of a list or map.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSetRule {
    /// The name of the pod set, if `forEach` is not set. The default is `main`.
    pub name: Option<String>,
    /// The path of a list or map with an item for each pod set. The rule's other paths then start at the item.
    pub for_each: Option<FieldPath>,
    /// The path of each item's name. The default is the key in a map, and the field `name` in a list.
    pub name_from: Option<FieldPath>,
    /// The names, in lower case, of the items whose pod sets come first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 18))]
    pub order: Vec<String>,
    /// The path of the pod template.
    pub template: FieldPath,
    /// The numbers whose product is the count of pods. With no numbers, there is one pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 4))]
    pub count: Vec<Factor>,
    /// The label in which the operator gives each pod its rank.
    pub index_label: Option<String>,
}

/// A test of a job: either of a `condition`, or of a `field`.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct FieldTest {
    /// A type in `status.conditions`, whose status has to be `True`.
    pub condition: Option<String>,
    /// The path of a field. Without `in` or `notIn`, the field has to exist, and not be false, 0 or empty.
    pub field: Option<FieldPath>,
    /// The field, as text, has to be one of these. A field that is missing is `""`.
    #[serde(rename = "in", skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub in_: Vec<String>,
    /// The field, as text, has to be none of these. A field that is missing is `""`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub not_in: Vec<String>,
    /// If true, `*` has to match at least one item, and every item has to pass. By default, any one item is enough.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub every: bool,
}

/// A setting that the webhook refuses.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RefusalRule {
    /// The path of the field. Without `in` or `notIn`, the job is refused unless the field is missing, false, 0 or
    /// empty.
    pub field: FieldPath,
    /// The job is refused if the field, as text, is one of these. A field that is missing is `""`.
    #[serde(rename = "in", default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub in_: Vec<String>,
    /// The job is refused if the field, as text, is none of these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub not_in: Vec<String>,
    /// The message that the job's owner sees, after the path of the field.
    #[schemars(length(min = 1, max = 512))]
    pub message: String,
}

/// The wildcard of a path.
pub const EVERY: &str = "*";

/// Where a path may start.
#[derive(Clone, Copy, PartialEq)]
enum PathRoot {
    /// At an item of `forEach`.
    Item,
    Spec,
    Status,
    /// Only a test's path may start at either, and only such a path may have wildcards.
    SpecOrStatus,
}

impl FieldPath {
    /// Returns the path's field names. A leading dot, as in kubectl's paths, is allowed.
    pub fn steps(&self) -> impl Iterator<Item = &str> + Clone {
        self.0.strip_prefix('.').unwrap_or(&self.0).split('.')
    }

    fn check(&self, errors: &mut FieldErrors, field: &str, root: PathRoot) {
        let roots: &[&str] = match root {
            PathRoot::Item => &[],
            PathRoot::Spec => &["spec"],
            PathRoot::Status => &["status"],
            PathRoot::SpecOrStatus => &["spec", "status"],
        };
        let wildcards = root == PathRoot::SpecOrStatus;
        let plain = |step: &str| {
            let is_index = step.chars().all(|c| c.is_ascii_digit());
            !is_index && step.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        let rooted = self.steps().count() > 1 && self.steps().next().is_some_and(|at| roots.contains(&at));
        if !self.steps().all(|step| plain(step) || wildcards && step == EVERY) {
            let more = if wildcards { ", with * for every item of a list" } else { ", with no * or index" };
            errors.add(field, format!("write field names joined by dots{more}"));
        } else if !roots.is_empty() && !rooted {
            let inside = roots.join(" or ");
            errors.add(field, format!("must be a path inside {inside}, such as {}.name", roots[0]));
        }
    }
}

impl RefusalRule {
    /// Returns the test that a refused job passes.
    pub fn test(&self) -> FieldTest {
        let Self { field, in_, not_in, .. } = self.clone();
        FieldTest { field: Some(field), in_, not_in, ..FieldTest::default() }
    }
}

impl FieldTest {
    fn check(&self, errors: &mut FieldErrors, field: &str) {
        match (&self.condition, &self.field) {
            (Some(_), None) if self.in_.is_empty() && self.not_in.is_empty() => {}
            (Some(_), None) => errors.add(field, "in and notIn go with a field, not with a condition"),
            (None, Some(_)) if !self.in_.is_empty() && !self.not_in.is_empty() => {
                errors.add(field, "set in or notIn, not both")
            }
            (None, Some(path)) => path.check(errors, &format!("{field}.field"), PathRoot::SpecOrStatus),
            _ => errors.add(field, "set either condition or field"),
        }
    }
}

impl PodSetRule {
    fn check(&self, errors: &mut FieldErrors, field: &str) {
        let root = if self.for_each.is_some() { PathRoot::Item } else { PathRoot::Spec };
        self.template.check(errors, &format!("{field}.template"), root);
        for (index, factor) in self.count.iter().enumerate() {
            factor.path.check(errors, &format!("{field}.count[{index}].path"), root);
        }
        if let Some(path) = &self.name_from {
            path.check(errors, &format!("{field}.nameFrom"), PathRoot::Item);
        }
        if let Some(label) = &self.index_label {
            check_key(errors, &format!("{field}.indexLabel"), label);
        }
        match (&self.for_each, &self.name) {
            (Some(_), Some(_)) => errors.add(format!("{field}.name"), "use nameFrom instead, with forEach"),
            (Some(path), None) => path.check(errors, &format!("{field}.forEach"), PathRoot::Spec),
            (None, _) if self.name_from.is_some() || !self.order.is_empty() => {
                errors.add(format!("{field}.forEach"), "set it, or remove nameFrom and order")
            }
            (None, Some(name)) if !is_dns_label(name) => {
                errors.add(format!("{field}.name"), "use up to 63 lower-case letters, digits or '-'")
            }
            (None, _) => {}
        }
    }

    /// Returns the name of the rule's pod set, unless the rule has `forEach`.
    pub fn fixed_name(&self) -> Option<&str> {
        self.for_each.is_none().then(|| self.name.as_deref().unwrap_or("main"))
    }
}

impl Validate for JobKindSpec {
    fn check(&self, errors: &mut FieldErrors) {
        if !is_dns_label(&self.kind.to_lowercase()) {
            errors.add("spec.kind", "must be the CRD's spec.names.kind, such as Simulation");
        }
        if !is_dns_label(&self.version) {
            errors.add("spec.version", "must be a version alone, such as v1: the group is in the name");
        }
        let managed_by = self.managed_by.as_ref().map(|managed_by| &managed_by.path);
        let written = [("suspend.path", Some(&self.suspend.path)), ("managedBy.path", managed_by)];
        let dropped = self.not_copied.iter().map(|path| ("notCopied", Some(path)));
        for (field, path) in dropped.chain(written).chain([("priorityClass", self.priority_class.as_ref())]) {
            path.iter().for_each(|path| path.check(errors, &format!("spec.{field}"), PathRoot::Spec));
        }
        self.message.iter().for_each(|path| path.check(errors, "spec.message", PathRoot::Status));
        for (index, rule) in self.pod_sets.iter().enumerate() {
            let field = format!("spec.podSets[{index}]");
            rule.check(errors, &field);
            let same = |other: &PodSetRule| other.fixed_name() == rule.fixed_name();
            if rule.for_each.is_none() && self.pod_sets[..index].iter().any(same) {
                errors.add(format!("{field}.name"), "is already taken: give each pod set its own name");
            }
        }
        let Self { succeeded, failed, ready, active, .. } = self;
        let lists = [("succeeded", succeeded), ("failed", failed), ("ready", ready), ("active", active)];
        for (list, tests) in lists {
            for (index, test) in tests.iter().enumerate() {
                test.check(errors, &format!("spec.{list}[{index}]"));
            }
        }
        for (index, rule) in self.refuse.iter().enumerate() {
            rule.test().check(errors, &format!("spec.refuse[{index}]"));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn problem(field: &str, value: Value) -> String {
        let mut spec = json!({
            "kind": "Sweep",
            "version": "v1",
            "suspend": {"path": ".spec.paused"},
            "podSets": [{"template": "spec.pod"}],
        });
        spec[field] = value;
        let spec: JobKindSpec = serde_json::from_value(spec).unwrap();
        spec.validate().err().map(|errors| errors.to_string()).unwrap_or_default()
    }

    #[test]
    fn a_mistake_is_named_with_its_fix() {
        assert_eq!(problem("active", json!([{"field": "status.roles.*.active"}])), "");
        for (field, value, start) in [
            ("version", json!("example.org/v1"), "spec.version: must be a version alone"),
            ("suspend", json!({"path": "status.paused"}), "spec.suspend.path: must be a path inside spec"),
            ("suspend", json!({"path": "spec"}), "spec.suspend.path: must be a path inside spec"),
            ("suspend", json!({"path": "spec.roles[0].paused"}), "spec.suspend.path: write field names"),
            ("suspend", json!({"path": "spec.roles.0.paused"}), "spec.suspend.path: write field names"),
            ("podSets", json!([{"template": "spec.roles.*.pod"}]), "spec.podSets[0].template: write"),
            ("podSets", json!([{"template": "spec.a"}, {"template": "spec.b"}]), "spec.podSets[1].name: is"),
            ("podSets", json!([{"template": "spec.a", "nameFrom": "id"}]), "spec.podSets[0].forEach: set"),
            ("failed", json!([{}]), "spec.failed[0]: set either condition or field"),
            ("ready", json!([{"condition": "Up", "in": ["True"]}]), "spec.ready[0]: in and notIn go with"),
        ] {
            let problem = problem(field, value);
            assert!(problem.starts_with(start), "{problem}");
        }
    }
}
