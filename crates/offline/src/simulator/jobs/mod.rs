//! The jobs of a scenario, from all its sources, in the order in which they arrive.

mod class;
mod generator;
mod queues;

use indexmap::IndexSet;
use roadstead_api::validation::FieldError;
use roadstead_controller::config_cache::ConfigCache;
use roadstead_engine::Name;
use roadstead_model::cluster::Key;
use roadstead_model::resources::CPU;
use roadstead_model::spelling::suggestion;

pub use self::class::Class;
use self::class::Template;
use self::queues::Queues;
use super::scenario::{FieldList, Scenario, Source, Trace};
use super::trace;
use crate::manifests::Problems;

/// The limit for one variant.
const MAX_JOBS: usize = 10_000_000;

/// Returns the display name and the bytes of a trace file that a scenario names.
pub type Opener<'a> = &'a dyn Fn(&str) -> Result<(String, Vec<u8>), String>;

/// Times are in milliseconds.
#[derive(Clone, Copy)]
pub struct Job {
    pub at: i64,
    pub duration: i64,
    pub time_limit: Option<i64>,
    /// An index into the variant's classes.
    pub class: usize,
}

#[derive(Default)]
pub struct Jobs {
    pub list: Vec<Job>,
    /// For each trace, a summary of how it was read.
    pub notes: Vec<String>,
    templates: Vec<Template>,
    /// The template, LocalQueue, number of pods and priority of each class.
    class_keys: IndexSet<(usize, Key, u32, i32)>,
}

impl Jobs {
    pub fn load(
        scenario: &Scenario,
        sources: &FieldList<Source>,
        cache: &ConfigCache,
        open: Opener,
        problems: &mut Problems,
    ) -> Self {
        let mut jobs = Self::default();
        for ((path, source), number) in sources.iter().zip(0..) {
            let error =
                |field: &str, problem| vec![scenario.origin.message(&format!("{path}{field}"), problem)];
            jobs.templates.push(Template::new(&path, source));
            let added = match (Queues::new(source, cache), &source.trace) {
                (Err(FieldError { field, problem }), _) => Err(error(&field, problem)),
                (Ok(queues), Some(trace)) => match open(&trace.file) {
                    Ok(file) => jobs.replay(source, trace, file, &queues, &mut problems.warnings),
                    Err(problem) => Err(error(".trace.file", problem)),
                },
                (Ok(queues), None) => jobs
                    .generate(source, &queues, scenario.spec.seed, number)
                    .map_err(|problem| error(".generate.count", problem)),
            };
            problems.errors.extend(added.err().into_iter().flatten());
        }
        jobs.list.sort_by_key(|job| job.at);
        jobs
    }

    fn reserve(&mut self, count: usize) -> Result<(), String> {
        if self.list.len() + count > MAX_JOBS {
            return Err("that makes more than 10 million jobs: simulate fewer".into());
        }
        self.list.reserve(count);
        Ok(())
    }

    fn class(&mut self, queue: &Key, pods: u32, priority: i32) -> usize {
        self.class_keys.insert_full((self.templates.len() - 1, queue.clone(), pods, priority)).0
    }

    fn generate(&mut self, source: &Source, queues: &Queues, seed: u64, number: u64) -> Result<(), String> {
        let (Some(generator), Some(queue)) = (&source.generate, &queues.default) else { return Ok(()) };
        self.reserve(generator.count as usize)?;
        let time_limit = generator.time_limit.map(|limit| limit.0);
        for (arrival, duration, pods) in generator::draw(generator, seed, number) {
            let class = self.class(queue, pods, source.priority);
            self.list.push(Job { at: source.from.0 + arrival, duration, time_limit, class });
        }
        Ok(())
    }

    fn replay(
        &mut self,
        source: &Source,
        spec: &Trace,
        (name, bytes): (String, Vec<u8>),
        queues: &Queues,
        warnings: &mut Vec<String>,
    ) -> Result<(), Vec<String>> {
        let route = |value: Option<&str>| queues.named(value);
        let read = trace::read(&name, bytes, source, spec, &route).map_err(|error| vec![error])?;
        let errors = |last: String| read.unreadable.iter().cloned().chain([last]).collect();
        if !read.unreadable.is_empty() && !spec.skip_unreadable {
            return Err(errors(format!(
                "{name}: correct those rows, or set skipUnreadable: true to skip them"
            )));
        }
        let Some(start) = read.rows.iter().map(|row| row.submitted).min() else {
            return Err(errors(format!("{name}: it has no jobs. {}", read.note)));
        };
        warnings.extend(trace::check_times(&read.rows).map(|problem| format!("{name}: {problem}")));
        self.reserve(read.rows.len()).map_err(|problem| vec![format!("{name}: {problem}")])?;
        for trace::Row { submitted, duration, time_limit, pods, queue, priority } in read.rows {
            let class = self.class(&queue, pods, priority.unwrap_or(source.priority));
            self.list.push(Job { at: source.from.0 + submitted - start, duration, time_limit, class });
        }
        warnings.extend(read.unreadable.into_iter().map(|row| format!("{row} (skipped)")));
        self.notes.push(read.note);
        Ok(())
    }

    /// Builds the classes for one variant, since what a job is charged depends on the variant's manifests.
    pub fn classes(&self, scenario: &Scenario, cache: &ConfigCache, problems: &mut Problems) -> Vec<Class> {
        let class = |(template, queue, pods, priority): &(usize, Key, u32, i32)| {
            let template: &Template = self.templates.get(*template)?;
            let report = |problem| problems.errors.push(scenario.origin.message(&template.path, problem));
            template.class(queue, *pods, *priority, cache).map_err(report).ok()
        };
        self.class_keys.iter().filter_map(class).collect()
    }
}

/// Returns the resource to measure: the scenario's choice, else the first extended resource requested, else the CPU.
pub fn measured_resource<'a>(
    scenario: &Scenario,
    classes: impl Iterator<Item = &'a Class>,
    problems: &mut Problems,
) -> Name {
    let requests = classes.flat_map(|class| &class.shape.pod_sets).flat_map(|pod_set| &pod_set.request);
    let requested: IndexSet<&str> =
        requests.filter(|(_, amount)| *amount > 0).map(|(resource, _)| &**resource).collect();
    let Some(named) = &scenario.spec.resource else {
        return requested
            .iter()
            .min_by_key(|name| (!name.contains('/'), **name != CPU))
            .map_or(CPU, |name| name)
            .into();
    };
    if let Some(advice) =
        suggestion(named, requested.iter().copied()).filter(|_| !requested.contains(named.as_str()))
    {
        problems
            .errors
            .push(scenario.origin.message("spec.resource", format!("no job asks for it: {advice}")));
    }
    named.as_str().into()
}
