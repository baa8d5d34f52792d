//! Conditions and label selectors, which many kinds share.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema;
use crate::time::Time;
use crate::validation::{FieldErrors, check_key, check_label_value};

/// The condition that says whether a queue, check or worker cluster is usable.
pub const ACTIVE: &str = "Active";
/// The condition that lists the settings of an object that Roadstead accepts but does not act on.
pub const SETTINGS_IGNORED: &str = "SettingsIgnored";

/// One fact about the state of an object.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = schema::atomic)]
pub struct Condition {
    /// The name of the condition.
    #[serde(rename = "type")]
    #[schemars(length(max = 316))]
    pub type_: String,
    /// Whether the condition is true.
    pub status: ConditionStatus,
    /// The reason for the status, in one word for programs.
    #[schemars(length(min = 1, max = 1024))]
    pub reason: String,
    /// The reason for the status, in a sentence for people.
    #[serde(default)]
    #[schemars(length(max = 32768))]
    pub message: String,
    /// When the status last changed.
    pub last_transition_time: Time,
    /// The `metadata.generation` that the condition is based on.
    pub observed_generation: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

impl From<bool> for ConditionStatus {
    fn from(is_true: bool) -> Self {
        if is_true { Self::True } else { Self::False }
    }
}

impl Condition {
    pub fn is_true(&self) -> bool {
        self.status == ConditionStatus::True
    }
}

/// Facts about an object's state, one of each type.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = schema::conditions)]
pub struct Conditions(Vec<Condition>);

impl Conditions {
    pub fn get(&self, type_: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.type_ == type_)
    }

    pub fn get_if_true(&self, type_: &str) -> Option<&Condition> {
        self.get(type_).filter(|condition| condition.is_true())
    }

    pub fn is_true(&self, type_: &str) -> bool {
        self.get_if_true(type_).is_some()
    }

    /// Adds or replaces a condition. Its transition time moves only if its status does.
    pub fn set(&mut self, mut new: Condition) {
        match self.0.iter_mut().find(|old| old.type_ == new.type_) {
            Some(old) => {
                if old.status == new.status {
                    new.last_transition_time = old.last_transition_time;
                }
                *old = new;
            }
            None => self.0.push(new),
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.0.retain(|condition| keep(&condition.type_));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn check(&self, errors: &mut FieldErrors, field: &str) {
        for (index, Condition { type_, reason, observed_generation, .. }) in self.0.iter().enumerate() {
            check_key(errors, &format!("{field}[{index}].type"), type_);
            let is_valid = reason.starts_with(|c: char| c.is_ascii_alphabetic())
                && !reason.ends_with([',', ':'])
                && reason.chars().all(|c| c.is_ascii_alphanumeric() || "_,:".contains(c));
            if !is_valid {
                errors.add(format!("{field}[{index}].reason"), "must be one word, such as QuotaReserved");
            }
            if observed_generation.is_some_and(|generation| generation < 0) {
                errors.add(format!("{field}[{index}].observedGeneration"), "must be 0 or more");
            }
        }
    }
}

/// Selects objects by their labels. Every test must pass, so an empty selector selects all objects.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(transform = schema::atomic)]
pub struct LabelSelector {
    /// Labels that must be present with exactly these values.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: BTreeMap<String, String>,
    /// Further tests on labels.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<LabelRequirement>,
}

/// A test on one label.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LabelRequirement {
    /// The label to test.
    pub key: String,
    /// How the label is tested.
    pub operator: LabelOperator,
    /// What `In` and `NotIn` compare the label with. The other operators take none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LabelOperator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl LabelSelector {
    pub(crate) fn check(&self, errors: &mut FieldErrors, field: &str) {
        check_labels(errors, &format!("{field}.matchLabels"), &self.match_labels);
        for (index, test) in self.match_expressions.iter().enumerate() {
            let field = format!("{field}.matchExpressions[{index}]");
            check_key(errors, &format!("{field}.key"), &test.key);
            let compares = matches!(test.operator, LabelOperator::In | LabelOperator::NotIn);
            if compares == test.values.is_empty() {
                let fix = if compares { "list at least one value" } else { "remove the values" };
                errors.add(format!("{field}.values"), format!("{fix} for operator {:?}", test.operator));
            }
        }
    }
}

pub(crate) fn check_labels(errors: &mut FieldErrors, field: &str, labels: &BTreeMap<String, String>) {
    for (key, value) in labels {
        check_key(errors, field, key);
        check_label_value(errors, &format!("{field}[{key}]"), value);
    }
}

pub(crate) fn check_annotations(
    errors: &mut FieldErrors,
    field: &str,
    annotations: &BTreeMap<String, String>,
) {
    const MAX_BYTES: usize = 256 << 10;
    // Unlike a label's prefix, an annotation's prefix may have capitals.
    annotations.keys().for_each(|key| check_key(errors, field, &key.to_lowercase()));
    if annotations.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_BYTES {
        errors.add(field, "must have at most 256 KiB in all");
    }
}
