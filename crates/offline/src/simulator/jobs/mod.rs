//! The jobs of a scenario, from all its sources, in the order in which they arrive.

mod class;

use std::collections::HashMap;

use fastrand::Rng;
use indexmap::IndexSet;
use roadstead_api::validation::FieldError;
use roadstead_controller::config_cache::ConfigCache;
use roadstead_engine::Name;
use roadstead_model::cluster::Key;
use roadstead_model::messages::excerpt;
use roadstead_model::resources::CPU;
use roadstead_model::spelling::suggestion;

pub use self::class::Class;
use self::class::Template;
use super::scenario::{FieldList, Generator, Scenario, Source, Trace};
use super::span::{SECOND, SpanRange};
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
    class_keys: IndexSet<ClassKey>,
}

/// The template, LocalQueue, number of pods, priority and user of a class.
type ClassKey = (usize, Key, u32, i32, Option<Name>);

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

    fn class(&mut self, queue: &Key, pods: u32, priority: i32, user: Option<Name>) -> usize {
        self.class_keys.insert_full((self.templates.len() - 1, queue.clone(), pods, priority, user)).0
    }

    fn generate(&mut self, source: &Source, queues: &Queues, seed: u64, number: u64) -> Result<(), String> {
        let (Some(generator), Some(queue)) = (&source.generate, &queues.default) else { return Ok(()) };
        self.reserve(generator.count as usize)?;
        let time_limit = generator.time_limit.map(|limit| limit.0);
        let mut users = users_in_turn(source);
        for (arrival, duration, pods) in draw_jobs(generator, seed, number) {
            let class = self.class(queue, pods, source.priority, users.next());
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
        let mut users = users_in_turn(source);
        for trace::Row { submitted, duration, time_limit, pods, queue, priority, user } in read.rows {
            let class =
                self.class(&queue, pods, priority.unwrap_or(source.priority), user.or_else(|| users.next()));
            self.list.push(Job { at: source.from.0 + submitted - start, duration, time_limit, class });
        }
        warnings.extend(read.unreadable.into_iter().map(|row| format!("{row} (skipped)")));
        self.notes.push(read.note);
        Ok(())
    }

    /// Builds the classes for one variant, since what a job is charged depends on the variant's manifests.
    pub fn classes(&self, scenario: &Scenario, cache: &ConfigCache, problems: &mut Problems) -> Vec<Class> {
        let class = |(template, queue, pods, priority, user): &ClassKey| {
            let template: &Template = self.templates.get(*template)?;
            let report = |problem| problems.errors.push(scenario.origin.message(&template.path, problem));
            Some(Class {
                user: user.clone(),
                ..template.class(queue, *pods, *priority, cache).map_err(report).ok()?
            })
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
    let requests = classes.flat_map(|class| &class.shape.pod_sets).flat_map(|pod_set| {
        pod_set.request.iter().filter(|(resource, _)| pod_set.total(resource, 1) > Some(0))
    });
    let requested: IndexSet<&str> = requests.map(|(resource, _)| &**resource).collect();
    let Some(named) = &scenario.spec.resource else {
        let preferred = requested.iter().min_by_key(|name| (!name.contains('/'), **name != CPU));
        return preferred.map_or(CPU, |name| name).into();
    };
    if !requested.contains(named.as_str())
        && let Some(advice) = suggestion(named, requested)
    {
        let problem = format!("no job asks for it: {advice}");
        problems.errors.push(scenario.origin.message("spec.resource", problem));
    }
    named.as_str().into()
}

/// Returns each job's arrival after the first, its duration and its number of pods. Each source has its own random
/// stream, so that an edit of one source leaves the jobs of the others unchanged. The order of the random draws must
/// not change, or saved seeds would give other jobs.
fn draw_jobs(generator: &Generator, seed: u64, source: u64) -> impl Iterator<Item = (i64, i64, u32)> {
    let Generator { count, every, regular, duration: SpanRange(min, max), pods, .. } = generator;
    let (mut random, mut time) = (Rng::with_seed(Rng::with_seed(seed).u64(..) ^ source), 0.0);
    (0..*count).map(move |_| {
        let (arrival, gap) = (time, -(1.0 - random.f64()).ln());
        time += every.0 as f64 * if *regular { 1.0 } else { gap };
        // A log-uniform distribution, which gives durations a long tail.
        let drawn = *min as f64 * (*max as f64 / *min as f64).powf(random.f64());
        let duration = if min == max { *min } else { whole_seconds(drawn).clamp(*min, *max) };
        let pods = pods.all().get(random.u32(..pods.all().len() as u32) as usize).copied().unwrap_or(1);
        (if *regular { arrival as i64 } else { whole_seconds(arrival) }, duration, pods)
    })
}

fn users_in_turn(source: &Source) -> impl Iterator<Item = Name> {
    source.users.iter().map(|user| user.as_str().into()).cycle()
}

fn whole_seconds(millis: f64) -> i64 {
    (millis / SECOND as f64).round() as i64 * SECOND
}

/// Chooses the LocalQueue of each job of a source.
struct Queues {
    /// By `namespace/name`, by each name that is unique, and by each value that the source lists in `trace.queues`.
    known: HashMap<String, Key>,
    /// For the jobs that name no known queue.
    default: Option<Key>,
}

/// Converts a trace's spelling, such as `Team_A`, to that of a Kubernetes name.
fn normalize(name: &str) -> String {
    name.trim().to_lowercase().replace(['_', ' '], "-")
}

impl Queues {
    fn new(source: &Source, cache: &ConfigCache) -> Result<Self, FieldError> {
        let all = || cache.local_queues.keys();
        let mut by_name = HashMap::<_, Vec<_>>::new();
        all().for_each(|key| by_name.entry(key.name()).or_default().push(key));
        let mut known: HashMap<_, _> = all().map(|key| (key.to_string(), key.clone())).collect();
        let is_unique = |key: &&Key| by_name[key.name()].len() == 1;
        known.extend(all().filter(is_unique).map(|key| (key.name().to_owned(), key.clone())));
        let shortest = |key| if is_unique(&key) { key.name().to_owned() } else { key.to_string() };
        let spellings = Vec::from_iter(all().map(shortest));

        let find = |field: &str, name: &str| match (known.get(name), by_name.get(name)) {
            (Some(key), _) => Ok(key.clone()),
            (None, Some(keys)) => {
                Err(FieldError::new(field, format!("several have that name: write it as {}", keys[0])))
            }
            (None, None) => {
                let advice = suggestion(name, spellings.iter().map(String::as_str));
                let advice = advice.unwrap_or("add one to the manifests".into());
                Err(FieldError::new(field, format!("there is no LocalQueue {:?}: {advice}", excerpt(name))))
            }
        };
        let only = all().next().filter(|_| cache.local_queues.len() == 1).cloned();
        let default = source.queue.as_ref().map(|name| find(".queue", name)).transpose()?.or(only);
        let mut listed = Vec::new();
        for (value, name) in source.trace.iter().flat_map(|trace| &trace.queues) {
            listed.push((normalize(value), find(&format!(".trace.queues[{value}]"), name)?));
        }
        known.extend(listed);
        Ok(Self { known, default })
    }

    /// Returns the LocalQueue for a value in a trace's queue column. The value is `None` if there is no such column.
    fn named(&self, value: Option<&str>) -> Option<Key> {
        value.and_then(|value| self.known.get(&normalize(value))).or(self.default.as_ref()).cloned()
    }
}
