//! The results of a simulation. The fields of these types are the JSON output, so users depend on their names.

mod expectations;
mod html;
mod measure;
mod tables;

use roadstead_model::messages::counted;
use serde::Serialize;

pub use self::expectations::check as check_expectations;
pub use self::html::html;
use self::measure::Measure;
pub use self::tables::{ReportTable, starts};
use super::{Results, Simulation};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    scenario: String,
    pub description: String,
    seed: u64,
    /// The measured resource. Sizes are amounts of it, and an hour is one whole unit of it for an hour.
    resource: String,
    pub notes: Vec<String>,
    variants: Vec<VariantReport>,
    pub expectations: Vec<Verdict>,
}

/// The figures of a set of jobs. A job's wait is the sum of its waits, and a job that never ended has none.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Totals {
    jobs: usize,
    out_of_time: usize,
    unfinished: usize,
    median_wait_seconds: Option<f64>,
    p95_wait_seconds: Option<f64>,
    worst_wait_seconds: Option<f64>,
    preemptions: usize,
    preempted_hours: f64,
    outage_losses: usize,
    outage_hours: f64,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct VariantReport {
    name: String,
    /// Includes work that is later lost to a preemption or an outage.
    utilisation: Option<f64>,
    #[serde(flatten)]
    totals: Totals,
    window_from_seconds: f64,
    window_to_seconds: f64,
    last_end_seconds: f64,
    queues: Vec<QueueReport>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    users: Vec<UserReport>,
    sizes: Vec<SizeReport>,
    clusters: Vec<ClusterReport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    estimates: Option<EstimateReport>,
    stuck: Vec<Stuck>,
}

/// Each of the three fractions adds up to 1 over all ClusterQueues.
#[derive(Default, Serialize)]
struct QueueReport {
    name: String,
    /// The fraction of the work that was submitted before the window ended.
    demand: Option<f64>,
    /// The fraction of the work that was done within the window.
    share: Option<f64>,
    /// The fraction of the quota.
    entitlement: Option<f64>,
    #[serde(flatten)]
    totals: Totals,
}

/// The fractions are as in `QueueReport`.
#[derive(Default, Serialize)]
struct UserReport {
    name: String,
    demand: Option<f64>,
    share: Option<f64>,
    #[serde(flatten)]
    totals: Totals,
}

#[derive(Default, Serialize)]
struct SizeReport {
    smallest: f64,
    largest: f64,
    #[serde(flatten)]
    totals: Totals,
}

#[derive(Default, Serialize)]
struct ClusterReport {
    name: String,
    starts: usize,
    hours: f64,
    utilisation: Option<f64>,
}

/// Compares each job's first start estimate with its first start.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct EstimateReport {
    estimated: usize,
    not_estimated: usize,
    /// The median of the actual waits, from the time of the estimate.
    median_remaining_wait_seconds: Option<f64>,
    median_error_seconds: Option<f64>,
    p95_error_seconds: Option<f64>,
    /// The fraction whose estimated wait was from half to twice the real one.
    within_factor_of_two: Option<f64>,
}

#[derive(Serialize)]
struct Stuck {
    jobs: usize,
    message: String,
}

#[derive(Serialize)]
pub struct Verdict {
    pub says: String,
    pub met: bool,
    pub finding: String,
}

impl Report {
    pub fn new(simulation: &Simulation, results: &[Results]) -> Self {
        let variants: Vec<_> = Measure::of_all(simulation, results).iter().map(Measure::report).collect();
        let notes = simulation.variants.iter().flat_map(|variant| &variant.jobs.notes).cloned();
        Self {
            scenario: simulation.name.clone(),
            description: simulation.spec.description.trim().into(),
            seed: simulation.spec.seed,
            resource: simulation.resource.to_string(),
            notes: indexmap::IndexSet::<_>::from_iter(notes).into_iter().collect(),
            expectations: expectations::evaluate(&simulation.spec.expect, &variants),
            variants,
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for VariantReport { name, stuck, .. } in &self.variants {
            for Stuck { jobs, message } in stuck {
                warnings.push(format!("{name}: {} never got to the end: {message}", counted(*jobs, "job")));
            }
        }
        warnings
    }
}
