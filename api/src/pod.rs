//! Pod templates, kept as the JSON that their owner wrote, and a view of the parts that decide admission.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};

use crate::devices::PodClaim;
use crate::meta::{check_annotations, check_labels};
use crate::quantity::{Quantity, ResourceList};
use crate::schema;
use crate::time::Time;
use crate::validation::{FieldError, FieldErrors, check_key, check_label_value, from_json};

/// A pod template. It stays JSON, so that fields newer than this crate survive. Its keys are sorted, so that equal
/// templates have equal text. Its schema is opaque and atomic, so the API server neither checks nor tracks its fields.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(transparent)]
#[schemars(with = "Map<String, Value>", transform = schema::opaque, transform = schema::atomic)]
pub struct PodTemplate(Arc<RawValue>);

impl PodTemplate {
    pub fn new(mut template: Value) -> Result<Self, serde_json::Error> {
        template.sort_all_objects();
        Ok(Self(to_raw_value(&template)?.into()))
    }

    pub fn json(&self) -> &str {
        self.0.get()
    }

    /// Parses the parts of the spec that decide admission. An error names the field, from `spec` down.
    pub fn spec(&self) -> Result<PodSpec, String> {
        self.parse_spec().map_err(|error| error.to_string())
    }

    /// Returns the field that keeps [`Self::spec`] from succeeding, if there is such a field.
    pub fn spec_error(&self) -> Option<FieldError> {
        self.parse_spec().err()
    }

    fn parse_spec(&self) -> Result<PodSpec, FieldError> {
        #[derive(Deserialize)]
        struct Template {
            #[serde(default)]
            spec: PodSpec,
        }
        let Template { spec } = from_json(self.json())?;
        spec.check_amounts().map(|()| spec)
    }

    /// Returns the claims through which the pods get devices by dynamic resource allocation.
    pub fn resource_claims(&self) -> Vec<PodClaim> {
        // Few templates have the word at all, and looking for it is much cheaper than parsing.
        let spec = self.json().contains("resourceClaims").then(|| self.spec().ok()).flatten();
        spec.map(|spec| spec.resource_claims).unwrap_or_default()
    }

    /// True if the templates differ only as they would after a typed client, such as Go's, has read and written one. Such
    /// a client adds or drops empty fields, and writes quantities in its own way.
    pub fn is_equivalent(&self, other: &Self) -> bool {
        let parsed = |template: &Self| serde_json::from_str::<Value>(template.json()).unwrap_or_default();
        self == other || are_equivalent(&parsed(self), &parsed(other), false)
    }

    /// Records the labels and annotations for which the API server would refuse the pods.
    pub(crate) fn check_metadata(&self, errors: &mut FieldErrors, field: &str) {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Metadata {
            labels: Option<BTreeMap<String, String>>,
            annotations: Option<BTreeMap<String, String>>,
        }
        #[derive(Deserialize)]
        struct Template {
            metadata: Option<Metadata>,
        }
        match from_json::<Template>(self.json()).map(|template| template.metadata.unwrap_or_default()) {
            Ok(Metadata { labels, annotations }) => {
                check_labels(errors, &format!("{field}.labels"), &labels.unwrap_or_default());
                check_annotations(errors, &format!("{field}.annotations"), &annotations.unwrap_or_default());
            }
            Err(error) => errors.add(field, error.to_string()),
        }
    }
}

/// The fields of a pod template whose values are quantities, or maps of them.
const QUANTITY_FIELDS: [&str; 5] = ["requests", "limits", "overhead", "sizeLimit", "divisor"];

fn are_equivalent(left: &Value, right: &Value, is_quantity: bool) -> bool {
    let quantity = |value| Quantity::deserialize(value).ok();
    match (left, right) {
        (Value::Object(fields), other @ (Value::Object(_) | Value::Null))
        | (other @ Value::Null, Value::Object(fields)) => {
            let mut names = fields.keys().chain(other.as_object().into_iter().flat_map(Map::keys));
            names.all(|name| {
                are_equivalent(&left[name], &right[name], is_quantity || QUANTITY_FIELDS.contains(&&**name))
            })
        }
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len()
                && left.iter().zip(right).all(|(left, right)| are_equivalent(left, right, false))
        }
        (Value::Null, other) | (other, Value::Null) => {
            other.is_null() || other == "" || other == false || other.as_array().is_some_and(Vec::is_empty)
        }
        _ => left == right || is_quantity && quantity(left).is_some_and(|left| Some(left) == quantity(right)),
    }
}

impl PartialEq for PodTemplate {
    fn eq(&self, other: &Self) -> bool {
        self.json() == other.json()
    }
}

impl<'de> Deserialize<'de> for PodTemplate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(Value::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

/// What admission reads of a pod's spec. It is never written back.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodSpec {
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub resources: Resources,
    pub overhead: ResourceList,
    pub node_name: Option<String>,
    pub node_selector: BTreeMap<String, String>,
    pub affinity: Affinity,
    pub tolerations: Vec<Toleration>,
    pub priority_class_name: Option<String>,
    pub resource_claims: Vec<PodClaim>,
    pub runtime_class_name: Option<String>,
    pub termination_grace_period_seconds: Option<i64>,
}

impl PodSpec {
    fn check_amounts(&self) -> Result<(), FieldError> {
        let lists = [("containers", &self.containers), ("initContainers", &self.init_containers)];
        for (list, containers) in lists {
            for (index, container) in containers.iter().enumerate() {
                let in_container =
                    |problem| FieldError::new(format!("spec.{list}[{index}].resources"), problem);
                container.resources.check().map_err(in_container)?;
            }
        }
        self.resources.check().map_err(|problem| FieldError::new("spec.resources", problem))?;
        check_list(&self.overhead).map_err(|problem| FieldError::new("spec.overhead", problem))
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Container {
    pub resources: Resources,
    pub restart_policy: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub requests: ResourceList,
    pub limits: ResourceList,
}

impl Resources {
    fn check(&self) -> Result<(), String> {
        check_list(&self.requests).and(check_list(&self.limits))
    }
}

fn check_list(amounts: &ResourceList) -> Result<(), String> {
    if let Some((resource, _)) = amounts.iter().find(|(_, amount)| amount.is_negative()) {
        return Err(format!("the amount of {resource} must be 0 or more"));
    }
    if amounts.contains_key("pods") {
        return Err("remove the resource \"pods\", since pods are counted for you".into());
    }
    Ok(())
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Affinity {
    pub node_affinity: k8s_openapi::api::core::v1::NodeAffinity,
}

/// A mark on nodes that keeps away the pods that do not tolerate it.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    /// The name of the taint.
    pub key: String,
    /// The value of the taint, if it has one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    /// What the taint does to pods that do not tolerate it. `PreferNoSchedule` plays no part in admission.
    pub effect: TaintEffect,
    /// When the taint was put on the nodes. This plays no part in admission.
    pub time_added: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

/// Lets a pod onto nodes with a matching taint.
#[serde_with::skip_serializing_none]
#[serde_with::apply(String => #[serde(skip_serializing_if = "String::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Toleration {
    /// The taint's key. Leave it out, with operator `Exists`, to match every taint.
    pub key: String,
    /// `Equal`, the default, matches the given value. `Exists` matches any value.
    pub operator: String,
    /// The taint's value, for operator `Equal`.
    pub value: String,
    /// The taint's effect: `NoSchedule`, `PreferNoSchedule` or `NoExecute`. Leave it out to match all three.
    pub effect: String,
    /// For `NoExecute`, how many seconds the pod may stay once the taint appears. By default there is no limit.
    pub toleration_seconds: Option<i64>,
}

impl Toleration {
    pub(crate) fn check(&self, errors: &mut FieldErrors, field: &str) {
        if !self.key.is_empty() {
            check_key(errors, &format!("{field}.key"), &self.key);
        }
        check_label_value(errors, &format!("{field}.value"), &self.value);
        match self.operator.as_str() {
            "Exists" if !self.value.is_empty() => {
                errors.add_invalid(format!("{field}.value"), "remove it, or use operator Equal");
            }
            "" | "Equal" if self.key.is_empty() => {
                errors.add_invalid(format!("{field}.operator"), "must be Exists when there is no key");
            }
            "" | "Equal" | "Exists" => {}
            _ => errors.add_invalid(format!("{field}.operator"), "must be Equal or Exists"),
        }
        if !["", "NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&self.effect.as_str()) {
            errors
                .add_invalid(format!("{field}.effect"), "must be NoSchedule, PreferNoSchedule or NoExecute");
        } else if self.toleration_seconds.is_some() && self.effect != "NoExecute" {
            errors.add_invalid(format!("{field}.effect"), "must be NoExecute when tolerationSeconds is set");
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_template_is_equivalent_to_what_a_typed_client_writes_back() {
        let template = |container: Value, changes: Value| {
            let mut template = json!({"spec": {"containers": [container], "nodeSelector": {"gpus": "1000"}}});
            json_patch::merge(&mut template, &changes);
            PodTemplate::new(template).unwrap()
        };
        let requesting = |cpu| json!({"resources": {"requests": {"cpu": cpu}}});
        let stored =
            template(json!({"tty": false, "args": [], "resources": {"requests": {"cpu": 1}}}), json!({}));
        for (container, changes, expected) in [
            (requesting("1000m"), json!({"metadata": {}}), true),
            (requesting("1001m"), json!({}), false),
            (json!({"resources": {}}), json!({}), false),
            (requesting("1"), json!({"spec": {"nodeSelector": {"gpus": "1k"}}}), false),
            (requesting("1"), json!({"spec": {"initContainers": [{}]}}), false),
        ] {
            let written = template(container, changes);
            assert_eq!(
                [stored.is_equivalent(&written), written.is_equivalent(&stored)],
                [expected; 2],
                "{written:?}"
            );
        }
    }
}
