//! What came of a simulation. Its fields are the JSON output.

mod expectations;
mod html;
mod measure;
mod plots;
mod sheets;
mod starts;

use roadstead_model::messages::counted;
use serde::Serialize;

pub use self::expectations::check as check_expectations;
pub use self::html::html;
use self::measure::Measure;
pub use self::sheets::Sheet;
pub use self::starts::starts;
use super::{Results, Simulation};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    scenario: String,
    pub description: String,
    seed: u64,
    /// Sizes are amounts of it, and hours are hours of one whole unit of it.
    resource: String,
    pub notes: Vec<String>,
    variants: Vec<VariantReport>,
    pub expectations: Vec<Verdict>,
}

/// Of some set of jobs. Each job's waits are added up, and those that never ended have none.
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
    /// Work that is later lost counts too.
    utilisation: Option<f64>,
    #[serde(flatten)]
    totals: Totals,
    window_from_seconds: f64,
    window_to_seconds: f64,
    last_end_seconds: f64,
    queues: Vec<QueueReport>,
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
    /// Of the work that was submitted until the window ended.
    demand: Option<f64>,
    /// Of the work that was done within it.
    share: Option<f64>,
    /// Of the quota.
    entitlement: Option<f64>,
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

/// Of each job's first estimate, against its first start.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct EstimateReport {
    estimated: usize,
    not_estimated: usize,
    /// What was really left to wait.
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
        let measures = simulation
            .variants
            .iter()
            .zip(results)
            .map(|(variant, it)| Measure::new(simulation, variant, it));
        let variants: Vec<_> = measures.map(|measure| measure.report()).collect();
        let notes = simulation.variants.iter().flat_map(|variant| &variant.jobs.notes).cloned();
        Self {
            scenario: simulation.name.clone(),
            description: simulation.description.clone(),
            seed: simulation.seed,
            resource: simulation.resource.to_string(),
            notes: indexmap::IndexSet::<_>::from_iter(notes).into_iter().collect(),
            expectations: expectations::judge(&simulation.expectations, &variants),
            variants,
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        let stuck =
            self.variants.iter().flat_map(|variant| variant.stuck.iter().map(move |it| (&variant.name, it)));
        stuck
            .map(|(name, Stuck { jobs, message })| {
                format!("{name}: {} never got to the end: {message}", counted(*jobs, "job"))
            })
            .collect()
    }
}
