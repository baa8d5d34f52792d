//! The jobs of a scenario, from all its sources, in the order in which they arrive.

mod class;
mod generator;
mod queues;

use indexmap::IndexSet;
use roadstead_controller::config_cache::ConfigCache;
use roadstead_engine::Name;
use roadstead_model::cluster::Key;
use roadstead_model::resources::CPU;
use roadstead_model::spelling::advice;

pub use self::class::Class;
use self::class::Template;
use self::queues::Queues;
use super::scenario::{Listed, Scenario, Source, Trace};
use super::trace;
use crate::manifests::Problems;

/// For one variant.
const MOST_JOBS: usize = 10_000_000;

/// Gives the name and the bytes of a trace that a scenario names.
pub type Opener<'a> = &'a dyn Fn(&str) -> Result<(String, Vec<u8>), String>;

/// Times are in milliseconds.
#[derive(Clone, Copy)]
pub struct Job {
    pub at: i64,
    pub duration: i64,
    pub time_limit: Option<i64>,
    /// An index among those of its variant.
    pub class: usize,
}

#[derive(Default)]
pub struct Jobs {
    pub list: Vec<Job>,
    /// How each trace was read.
    pub notes: Vec<String>,
    templates: Vec<Template>,
    /// The template, LocalQueue, number of pods and priority of each class.
    kinds: IndexSet<(usize, Key, u32, i32)>,
}

impl Jobs {
    pub fn gather(
        scenario: &Scenario,
        sources: &Listed<Source>,
        cache: &ConfigCache,
        open: Opener,
        problems: &mut Problems,
    ) -> Self {
        let mut jobs = Self::default();
        for ((path, source), number) in sources.iter().zip(0..) {
            let about =
                |field: &str, problem: String| scenario.origin.about(&format!("{path}{field}"), problem);
            jobs.templates.push(Template::new(&path, source));
            let added = Queues::new(source, cache)
                .map_err(|(field, problem)| vec![about(&field, problem)])
                .and_then(|queues| match &source.trace {
                    Some(trace) => {
                        let file =
                            open(&trace.file).map_err(|problem| vec![about(".trace.file", problem)])?;
                        jobs.replay((source, trace), file, &queues, &mut problems.warnings)
                    }
                    None => jobs
                        .generate(source, &queues, (scenario.spec.seed, number))
                        .map_err(|it| vec![about(".generate.count", it)]),
                });
            problems.errors.extend(added.err().into_iter().flatten());
        }
        jobs.list.sort_by_key(|job| job.at);
        jobs
    }

    fn make_room(&mut self, count: usize) -> Result<(), String> {
        if self.list.len() + count > MOST_JOBS {
            return Err("that makes more than 10 million jobs: simulate fewer".into());
        }
        self.list.reserve(count);
        Ok(())
    }

    fn class(&mut self, queue: &Key, pods: u32, priority: i32) -> usize {
        self.kinds.insert_full((self.templates.len() - 1, queue.clone(), pods, priority)).0
    }

    fn generate(&mut self, source: &Source, queues: &Queues, seed: (u64, u64)) -> Result<(), String> {
        let Some((generator, queue)) = source.generate.as_ref().zip(queues.usual()) else { return Ok(()) };
        self.make_room(generator.count as usize)?;
        for (after, duration, pods) in generator::draw(generator, seed) {
            let (class, time_limit) =
                (self.class(queue, pods, source.priority), generator.time_limit.map(|it| it.0));
            self.list.push(Job { at: source.from.0 + after, duration, time_limit, class });
        }
        Ok(())
    }

    fn replay(
        &mut self,
        (source, spec): (&Source, &Trace),
        (name, bytes): (String, Vec<u8>),
        queues: &Queues,
        warnings: &mut Vec<String>,
    ) -> Result<(), Vec<String>> {
        let read = trace::read(&name, bytes, (source, spec), &|value| queues.named(value))
            .map_err(|error| vec![error])?;
        if !read.unreadable.is_empty() && !spec.skip_unreadable {
            let advice =
                format!("{name}: put those rows right, or to go on without them, set skipUnreadable: true");
            return Err(read.unreadable.into_iter().chain([advice]).collect());
        }
        let start = read.rows.iter().map(|row| row.submitted).min();
        let Some(start) = start else {
            return Err(read
                .unreadable
                .into_iter()
                .chain([format!("{name}: it has no jobs. {}", read.note)])
                .collect());
        };
        warnings.extend(trace::doubt(&read.rows).map(|problem| format!("{name}: {problem}")));
        self.make_room(read.rows.len()).map_err(|problem| vec![format!("{name}: {problem}")])?;
        for trace::Row { submitted, duration, time_limit, pods, queue, priority } in read.rows {
            let class = self.class(&queue, pods, priority.unwrap_or(source.priority));
            self.list.push(Job { at: source.from.0 + submitted - start, duration, time_limit, class });
        }
        warnings.extend(read.unreadable.into_iter().map(|row| format!("{row} (skipped)")));
        self.notes.push(read.note);
        Ok(())
    }

    /// What the jobs are charged depends on the variant's declarations.
    pub fn classes(&self, scenario: &Scenario, cache: &ConfigCache, problems: &mut Problems) -> Vec<Class> {
        let class = |(template, queue, pods, priority): &(usize, Key, u32, i32)| {
            let template: &Template = self.templates.get(*template)?;
            let told = |problem| problems.errors.push(scenario.origin.about(&template.path, problem));
            template.class(queue, *pods, *priority, cache).map_err(told).ok()
        };
        self.kinds.iter().filter_map(class).collect()
    }
}

/// Unless the scenario says, it is the first accelerator that jobs ask for, or else the CPU.
pub fn measured<'a>(
    scenario: &Scenario,
    classes: impl Iterator<Item = &'a Class>,
    problems: &mut Problems,
) -> Name {
    let requests = classes.flat_map(|class| &class.shape.pod_sets).flat_map(|pod_set| &pod_set.request);
    let asked: IndexSet<&str> =
        requests.filter(|(_, amount)| *amount > 0).map(|(resource, _)| &**resource).collect();
    let Some(named) = &scenario.spec.resource else {
        return asked.iter().min_by_key(|it| (!it.contains('/'), **it != CPU)).map_or(CPU, |it| it).into();
    };
    let advice = advice(named, asked.iter().copied()).filter(|_| !asked.contains(named.as_str()));
    problems
        .errors
        .extend(advice.map(|it| scenario.origin.about("spec.resource", format!("no job asks for it: {it}"))));
    named.as_str().into()
}
