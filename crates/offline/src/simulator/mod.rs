//! Scenarios, played through the engine in virtual time. Nothing here does any I/O or reads a clock.
//!
//! A `scenario` is prepared as one `Variant` for each of its variants: a `world` that changes in stages, and
//! its `jobs`. Each is `play`ed into a record of every run, from which a `report` is worked out.

mod jobs;
mod play;
mod report;
mod scenario;
mod span;
mod trace;
mod world;

use std::num::NonZero;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use indexmap::IndexSet;
use roadstead_engine::Name;

use self::jobs::{Class, Jobs, Opener};
pub use self::play::Results;
pub use self::report::{Report, Sheet, html, starts};
pub use self::scenario::Scenario;
use self::scenario::{Expectation, ScenarioSpec, TimeLimits, Window};
use self::world::World;
use crate::manifests::{Manifests, Problems};

/// That of the objects and queues that name none.
pub const NAMESPACE: &str = "default";

pub struct Simulation {
    name: String,
    description: String,
    seed: u64,
    /// The resource that is measured.
    resource: Name,
    window: Window,
    estimate_every: Option<i64>,
    variants: Vec<Variant>,
    expectations: Vec<Expectation>,
}

struct Variant {
    name: String,
    world: World,
    jobs: Arc<Jobs>,
    /// By the index that each job has.
    classes: Vec<Class>,
    time_limits: TimeLimits,
}

/// How far the variants have got, in all.
#[derive(Default)]
pub struct Progress(AtomicU64);

impl Progress {
    /// How many jobs have.
    pub fn ended(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

impl Simulation {
    /// With warnings. `open` gives the name and the bytes of a trace.
    pub fn prepare(
        scenario: Scenario,
        manifests: Manifests,
        open: Opener,
    ) -> Result<(Self, Vec<String>), Problems> {
        let (mut problems, mut variants, mut common_jobs) = (Problems::default(), Vec::new(), None);
        for draft in scenario.drafts() {
            let Some((world, cache)) = World::build(&scenario, &draft, &manifests, &mut problems) else {
                continue;
            };
            let mut gather = || Arc::new(Jobs::gather(&scenario, &draft.jobs, &cache, open, &mut problems));
            let jobs =
                if draft.has_own_jobs { gather() } else { common_jobs.get_or_insert_with(gather).clone() };
            let classes = jobs.classes(&scenario, &cache, &mut problems);
            variants.push(Variant { name: draft.name, world, jobs, classes, time_limits: draft.time_limits });
        }
        let resource = jobs::measured(&scenario, variants.iter().flat_map(|it| &it.classes), &mut problems);
        report::check_expectations(&scenario, &mut problems);
        // Most would be found in each variant.
        let [errors, warnings] =
            [problems.errors, problems.warnings].map(|all| Vec::from_iter(IndexSet::<_>::from_iter(all)));
        if !errors.is_empty() {
            return Err(Problems { errors, warnings });
        }
        let Scenario {
            name,
            spec: ScenarioSpec { description, seed, window, estimate_every, expect, .. },
            ..
        } = scenario;
        let (description, estimate_every) = (description.trim().into(), estimate_every.map(|it| it.0));
        Ok((
            Self {
                name,
                description,
                seed,
                resource,
                window,
                estimate_every,
                variants,
                expectations: expect,
            },
            warnings,
        ))
    }

    /// In all variants.
    pub fn job_count(&self) -> usize {
        self.variants.iter().map(|variant| variant.jobs.list.len()).sum()
    }

    /// In the order of the variants. Each is played on one thread, so their number changes no result.
    pub fn run(&self, progress: &Progress) -> Vec<Results> {
        let (next, results) =
            (AtomicUsize::new(0), Vec::from_iter(self.variants.iter().map(|_| OnceLock::new())));
        let work = || {
            let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            for (variant, slot) in indices.map_while(|index| self.variants.get(index).zip(results.get(index)))
            {
                slot.get_or_init(|| play::play(variant, self, progress));
            }
        };
        let threads = std::thread::available_parallelism().map_or(1, NonZero::get).min(self.variants.len());
        std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
        results.into_iter().filter_map(OnceLock::into_inner).collect()
    }
}
