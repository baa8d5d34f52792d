//! `roadstead simulate`: runs a Scenario through the engine in virtual time. Nothing here does I/O or reads a clock.
//!
//! Each variant of the `scenario` is prepared as a `timeline` of queues and workers, and a list of `jobs`, which are
//! generated or read from a `trace`. The `runner` records every run of every job, and `report` works out the figures.

mod jobs;
mod report;
mod runner;
mod scenario;
mod span;
mod timeline;
mod trace;

use std::num::NonZero;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use indexmap::IndexSet;
use roadstead_engine::Name;

use self::jobs::{Class, Jobs, Opener};
pub use self::report::{Report, ReportTable, html, starts};
pub use self::runner::Results;
pub use self::scenario::Scenario;
use self::scenario::{ResolvedVariant, ScenarioSpec, TimeLimits};
use self::timeline::Timeline;
use crate::manifests::{Manifests, Problems};

/// The namespace of the objects and queues that name none.
pub const NAMESPACE: &str = "default";

pub struct Simulation {
    name: String,
    spec: ScenarioSpec,
    /// The resource that is measured.
    resource: Name,
    variants: Vec<Variant>,
}

struct Variant {
    name: String,
    timeline: Timeline,
    jobs: Arc<Jobs>,
    /// Indexed by `Job::class`.
    classes: Vec<Class>,
    time_limits: TimeLimits,
}

impl Simulation {
    /// Checks a scenario and loads its jobs. Returns the simulation and any warnings.
    pub fn prepare(
        scenario: Scenario,
        manifests: Manifests,
        open: Opener,
    ) -> Result<(Self, Vec<String>), Problems> {
        let (mut problems, mut variants, mut common_jobs) = (Problems::default(), Vec::new(), None);
        for resolved in scenario.resolved_variants() {
            let Some((timeline, cache)) = Timeline::build(&scenario, &resolved, &manifests, &mut problems)
            else {
                continue;
            };
            let mut load = || Arc::new(Jobs::load(&scenario, &resolved.jobs, &cache, open, &mut problems));
            let jobs =
                if resolved.has_own_jobs { load() } else { common_jobs.get_or_insert_with(load).clone() };
            let classes = jobs.classes(&scenario, &cache, &mut problems);
            let ResolvedVariant { name, time_limits, .. } = resolved;
            variants.push(Variant { name, timeline, jobs, classes, time_limits });
        }
        let classes = variants.iter().flat_map(|variant| &variant.classes);
        let resource = jobs::measured_resource(&scenario, classes, &mut problems);
        report::check_expectations(&scenario, &mut problems);
        // Most problems are found once in each variant.
        let [errors, warnings] =
            [problems.errors, problems.warnings].map(|all| Vec::from_iter(IndexSet::<_>::from_iter(all)));
        if !errors.is_empty() {
            return Err(Problems { errors, warnings });
        }
        Ok((Self { name: scenario.name, spec: scenario.spec, resource, variants }, warnings))
    }

    /// Counts the jobs of all variants.
    pub fn job_count(&self) -> usize {
        self.variants.iter().map(|variant| variant.jobs.list.len()).sum()
    }

    /// Returns the results in the order of the variants, and counts the jobs that have ended in `ended_jobs`.
    /// Each variant runs on one thread, so the number of threads changes no result.
    pub fn run(&self, ended_jobs: &AtomicU64) -> Vec<Results> {
        let next = AtomicUsize::new(0);
        let results = Vec::from_iter(self.variants.iter().map(|_| OnceLock::new()));
        let work = || {
            let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            for index in indices.take_while(|index| *index < results.len()) {
                results[index]
                    .get_or_init(|| runner::run_variant(&self.variants[index], &self.spec, ended_jobs));
            }
        };
        let threads = std::thread::available_parallelism().map_or(1, NonZero::get).min(self.variants.len());
        std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
        results.into_iter().filter_map(OnceLock::into_inner).collect()
    }
}
