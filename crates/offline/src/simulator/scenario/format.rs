//! The fields of a Scenario. Saved files depend on these names, and error messages show the names of the types.

use std::collections::BTreeMap;

use jiff::Timestamp;
use roadstead_api::devices::PodClaim;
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
    /// The date and time of time 0, by which Budgets and Reservations go.
    pub start: Timestamp,
    /// Files or folders, relative to the scenario's folder. The manifests in the scenario's own file override them.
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

/// Jobs that differ only in their times, their queue, their priority, their user and their number of pods.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Source {
    pub generate: Option<Generator>,
    pub trace: Option<Trace>,
    pub from: Span,
    pub queue: Option<String>,
    pub priority: i32,
    /// The users who submit the jobs, in turn.
    pub users: Vec<String>,
    /// The Reservation that the jobs ask for.
    pub reservation: Option<String>,
    /// The requests of each pod.
    pub requests: ResourceList,
    /// The claims of each pod for devices, as in a pod's spec.
    pub resource_claims: Vec<PodClaim>,
    pub node_selector: BTreeMap<String, String>,
    pub tolerations: Vec<Toleration>,
    /// The annotations that ask for a topology.
    pub pod_annotations: BTreeMap<String, String>,
    /// How long a job keeps running after it is preempted.
    pub grace_period: Span,
    /// The annotations of each job.
    pub annotations: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Generator {
    pub count: u32,
    /// The mean gap between arrivals.
    #[serde(default)]
    pub every: Span,
    /// Whether every gap is exactly `every`, and not random.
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
    /// The unit of times that are plain numbers.
    pub unit: Option<Span>,
    /// The LocalQueue for each value of the queue column.
    #[serde(default)]
    pub queues: BTreeMap<String, String>,
    #[serde(default)]
    pub skip_unreadable: bool,
}

/// The titles of columns. A column that is not named here is found by its usual titles.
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
    pub user: Option<String>,
}

/// The time limits that jobs declare.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "String")]
pub enum TimeLimits {
    /// The limits in the jobs' trace or generator.
    #[default]
    Declared,
    None,
    /// Drawn uniformly between these multiples of each job's true duration.
    Drawn(f64, f64),
}

impl TryFrom<String> for TimeLimits {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let factor = |text: &str| {
            text.trim().strip_suffix('x')?.parse().ok().filter(|it| (0.01..=1000.0).contains(it))
        };
        let (min, max) = text.split_once(['-', '–']).unwrap_or((&text, &text));
        match (text.to_lowercase().as_str(), factor(min).zip(factor(max))) {
            ("declared", _) => Ok(Self::Declared),
            ("none", _) => Ok(Self::None),
            (_, Some((min, max))) if min <= max => Ok(Self::Drawn(min, max)),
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
    /// If unset, the worker never comes back.
    #[serde(rename = "for")]
    pub length: Option<Span>,
}

/// A new quota or capacity for exactly one ClusterQueue, cohort or worker.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QuotaChange {
    pub cluster_queue: Option<String>,
    pub cohort: Option<String>,
    pub worker: Option<String>,
    /// Needed only if several flavors have the resource.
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
    /// The expectation in words, for the report.
    pub says: String,
    /// If unset, the expectation applies to every variant.
    pub variant: Option<String>,
    pub queue: Option<String>,
    pub size: Option<f64>,
    pub cluster: Option<String>,
    pub user: Option<String>,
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
