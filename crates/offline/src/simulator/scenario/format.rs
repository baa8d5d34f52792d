//! The fields of a Scenario. Files that people have saved depend on them.

use std::collections::BTreeMap;

use roadstead_api::pod::Toleration;
use roadstead_api::quantity::{Quantity, ResourceList};
use serde::Deserialize;
use serde_json::Value;

use crate::simulator::span::{Span, SpanRange};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ScenarioSpec {
    pub description: String,
    pub seed: u64,
    /// Files or folders, from the scenario's own. Its own manifests go on top of them.
    pub manifests: Vec<String>,
    pub workers: Vec<Worker>,
    pub jobs: Vec<Source>,
    pub time_limits: TimeLimits,
    pub events: Vec<TimedEvent>,
    pub variants: Vec<VariantSpec>,
    pub resource: Option<String>,
    pub window: Window,
    pub estimate_every: Option<Span>,
    pub expect: Vec<Expectation>,
}

#[derive(Clone, Deserialize)]
pub struct Worker {
    pub name: String,
    pub capacity: ResourceList,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
}

/// Jobs that differ only in their times, their queue, their priority and their number of pods.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Source {
    pub generate: Option<Generator>,
    pub trace: Option<Trace>,
    pub from: Span,
    pub queue: Option<String>,
    pub priority: i32,
    /// Of each pod.
    pub requests: ResourceList,
    pub node_selector: BTreeMap<String, String>,
    pub tolerations: Vec<Toleration>,
    /// Those that ask for a topology.
    pub pod_annotations: BTreeMap<String, String>,
    /// How long each goes on running once it is preempted.
    pub grace_period: Span,
    /// Of each job.
    pub annotations: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Generator {
    pub count: u32,
    /// The mean gap between arrivals.
    #[serde(default)]
    pub every: Span,
    /// Every gap is just that long.
    #[serde(default)]
    pub regular: bool,
    pub duration: SpanRange,
    #[serde(default)]
    pub pods: Choices,
    pub time_limit: Option<Span>,
}

/// One number, or a list from which to draw.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number of pods, or a list of them such as [1, 1, 8]")]
pub enum Choices {
    One(u32),
    Several(Vec<u32>),
}

impl Default for Choices {
    fn default() -> Self {
        Self::One(1)
    }
}

impl Choices {
    pub fn all(&self) -> &[u32] {
        match self {
            Self::One(only) => std::slice::from_ref(only),
            Self::Several(all) => all,
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trace {
    pub file: String,
    #[serde(default)]
    pub columns: Columns,
    /// Of the times that are bare numbers.
    pub unit: Option<Span>,
    /// The LocalQueue for each value of the queue column.
    #[serde(default)]
    pub queues: BTreeMap<String, String>,
    #[serde(default)]
    pub skip_unreadable: bool,
}

/// The titles of those columns that are not to be guessed.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Columns {
    pub submit: Option<String>,
    pub duration: Option<String>,
    pub start: Option<String>,
    pub end: Option<String>,
    pub pods: Option<String>,
    pub queue: Option<String>,
    pub time_limit: Option<String>,
    pub priority: Option<String>,
}

/// The limits that jobs declare.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "String")]
pub enum TimeLimits {
    /// Those of their trace or generator.
    #[default]
    Declared,
    None,
    /// Drawn evenly between these multiples of each job's true duration.
    Drawn(f64, f64),
}

impl TryFrom<String> for TimeLimits {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let factor = |text: &str| {
            text.trim().strip_suffix('x')?.parse().ok().filter(|it| (0.01..=1000.0).contains(it))
        };
        let (least, most) = text.split_once(['-', '–']).unwrap_or((&text, &text));
        match (text.to_lowercase().as_str(), factor(least).zip(factor(most))) {
            ("declared", _) => Ok(Self::Declared),
            ("none", _) => Ok(Self::None),
            (_, Some((least, most))) if least <= most => Ok(Self::Drawn(least, most)),
            _ => Err("write Declared, None, or multiples of the true duration such as 2x or 1x-3x"),
        }
    }
}

#[derive(Deserialize)]
pub struct TimedEvent {
    pub at: Span,
    #[serde(default)]
    pub apply: Vec<Value>,
    #[serde(default)]
    pub quotas: Vec<QuotaChange>,
    pub outage: Option<Outage>,
}

#[derive(Deserialize)]
pub struct Outage {
    pub worker: String,
    /// Without it, the worker never comes back.
    #[serde(rename = "for")]
    pub length: Option<Span>,
}

/// It names one of a ClusterQueue, a cohort and a worker.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QuotaChange {
    pub cluster_queue: Option<String>,
    pub cohort: Option<String>,
    pub worker: Option<String>,
    /// It is needed only where several have the resource.
    pub flavor: Option<String>,
    pub resource: String,
    pub to: Quantity,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VariantSpec {
    pub name: String,
    #[serde(default)]
    pub apply: Vec<Value>,
    #[serde(default)]
    pub quotas: Vec<QuotaChange>,
    pub workers: Option<Vec<Worker>>,
    pub jobs: Option<Vec<Source>>,
    pub events: Option<Vec<TimedEvent>>,
    pub time_limits: Option<TimeLimits>,
}

/// The time over which utilisation and shares are measured.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Window {
    pub from: Option<Span>,
    pub to: Option<Span>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Expectation {
    /// For people.
    pub says: String,
    /// Without it, the expectation is of every variant.
    pub variant: Option<String>,
    pub queue: Option<String>,
    pub size: Option<f64>,
    pub cluster: Option<String>,
    pub figure: String,
    pub at_least: Option<Bound>,
    pub at_most: Option<Bound>,
}

/// A number, a percentage as a fraction, or a length of time in seconds.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Bound(pub f64);

impl TryFrom<String> for Bound {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let number = |text: &str| text.trim().parse().ok().filter(|number: &f64| number.is_finite());
        let percentage = || Some(number(text.strip_suffix('%')?)? / 100.0);
        let seconds = || Some(Span::try_from(text.clone()).ok()?.0 as f64 / 1000.0);
        let bound = number(&text).or_else(percentage).or_else(seconds);
        bound.map(Self).ok_or("write a number, a percentage such as 90%, or a length of time such as 2h")
    }
}
