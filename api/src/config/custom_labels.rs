//! The setting `metrics.customLabels`, which adds labels and annotations of objects to their metrics.

use serde::Deserialize;

use super::CustomLabels;

/// What a metric shows in place of a value that is not among the label's `trackedValues`.
const UNTRACKED: &str = "kueue.x-k8s.io/_UNTRACKED_VALUE_";

/// One label of metrics, and where its value comes from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct CustomLabel {
    name: String,
    source_label_key: Option<String>,
    /// The annotation that the value is read from, if it is not read from a label.
    pub source_annotation_key: Option<String>,
    source_kind: SourceKind,
    tracked_values: Vec<String>,
}

/// The kind of object that has the value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub enum SourceKind {
    #[default]
    ClusterQueue,
    LocalQueue,
    Cohort,
    Workload,
}

impl CustomLabels {
    /// Returns the labels whose values are read from objects of this kind.
    pub fn of(&self, kind: SourceKind) -> impl Iterator<Item = &CustomLabel> {
        self.0.iter().filter(move |label| label.source_kind == kind)
    }
}

pub(super) fn check(labels: &[CustomLabel]) -> Result<(), String> {
    for (index, label) in labels.iter().enumerate() {
        let is_taken = labels[..index].iter().any(|earlier| earlier.name == label.name);
        let problem = if is_taken { Some("give each label a name of its own") } else { label.problem() };
        if let Some(fix) = problem {
            return Err(format!("the label {:?} cannot be used: {fix}", label.name));
        }
    }
    Ok(())
}

impl CustomLabel {
    pub fn metric_label(&self) -> String {
        format!("custom_{}", self.name)
    }

    /// Returns the key of the label that the value is read from, unless it is read from an annotation.
    pub fn label_key(&self) -> Option<&str> {
        self.source_annotation_key.is_none().then(|| self.source_label_key.as_deref().unwrap_or(&self.name))
    }

    /// Returns the value that a metric shows, given the value that was `found` on the object.
    pub fn value<'a>(&self, found: Option<&'a str>) -> &'a str {
        let found = found.unwrap_or_default();
        let is_tracked = self.tracked_values.is_empty() || self.tracked_values.contains(&found.into());
        if is_tracked { found } else { UNTRACKED }
    }

    fn problem(&self) -> Option<&'static str> {
        let is_a_name = self.name.starts_with(|c: char| c.is_ascii_alphabetic())
            && self.name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_a_name {
            Some(
                "name it with a letter and then letters, digits or '_', and put any other key in sourceLabelKey",
            )
        } else if self.source_label_key.is_some() && self.source_annotation_key.is_some() {
            Some("keep only one of sourceLabelKey and sourceAnnotationKey")
        } else if self.source_kind == SourceKind::Workload && self.tracked_values.is_empty() {
            Some("list its trackedValues, or any user could add series without limit")
        } else {
            None
        }
    }
}
