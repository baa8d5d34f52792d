//! What a Scenario has to satisfy, as far as can be told without its manifests.

use std::collections::HashSet;

use roadstead_api::quantity::ResourceList;
use roadstead_api::validation::{FieldErrors, Validate, is_dns_subdomain, is_qualified_name};

use super::{Listed, QuotaChange, ScenarioSpec, Source, TimedEvent, Worker};
use crate::simulator::span::{LONGEST, MINUTE};

const MOST_VARIANTS: usize = 32;
/// Of workers, sources of jobs, and events.
const MOST_LISTED: usize = 1000;
/// Each event has every worker described again.
const MOST_WORKERS_TIMES_EVENTS: usize = 20_000;

impl Validate for ScenarioSpec {
    fn check(&self, errors: &mut FieldErrors) {
        check_workers("spec.workers", &self.workers, errors);
        check_events("spec.events", &self.events, errors);
        if self.variants.is_empty() || self.variants.iter().any(|variant| variant.jobs.is_none()) {
            check_sources("spec.jobs", &self.jobs, errors);
        }
        if self.variants.len() > MOST_VARIANTS {
            errors.add("spec.variants", format!("list {MOST_VARIANTS} at most"));
        }
        let mut names = HashSet::new();
        for (path, variant) in Listed::new("spec.variants", &self.variants).iter() {
            if variant.name.trim().is_empty() || !names.insert(&variant.name) {
                errors.add(format!("{path}.name"), "give each variant a name of its own");
            }
            check_quotas(&format!("{path}.quotas"), &variant.quotas, errors);
            variant.workers.iter().for_each(|it| check_workers(&format!("{path}.workers"), it, errors));
            variant.events.iter().for_each(|it| check_events(&format!("{path}.events"), it, errors));
            variant.jobs.iter().for_each(|it| check_sources(&format!("{path}.jobs"), it, errors));
        }
        let workers = self.variants.iter().filter_map(|it| it.workers.as_ref()).chain([&self.workers]);
        let events = self.variants.iter().filter_map(|it| it.events.as_ref()).chain([&self.events]);
        if workers
            .map(Vec::len)
            .max()
            .zip(events.map(Vec::len).max())
            .is_some_and(|(workers, events)| workers * events > MOST_WORKERS_TIMES_EVENTS)
        {
            errors.add("spec.events", "list fewer: workers times events may be 20,000 at most");
        }
        if self.window.to.is_some_and(|to| to.0 <= self.window.from.unwrap_or_default().0) {
            errors.add("spec.window.to", "must be after spec.window.from");
        }
        if self.estimate_every.is_some_and(|pause| pause.0 < MINUTE) {
            errors.add("spec.estimateEvery", "must be 1m or more");
        }
    }
}

fn within_limit<'a, T>(path: &str, items: &'a [T], errors: &mut FieldErrors) -> Listed<'a, T> {
    if items.len() > MOST_LISTED {
        errors.add(path, format!("list {MOST_LISTED} at most"));
    }
    Listed::new(path, items)
}

fn check_amounts(path: &str, amounts: &ResourceList, errors: &mut FieldErrors) {
    if amounts.is_empty() {
        errors.add(path, "list at least one resource, such as {nvidia.com/gpu: 1}");
    }
    for (resource, _) in
        amounts.iter().filter(|(name, amount)| amount.is_negative() || !is_qualified_name(name))
    {
        errors.add(
            format!("{path}[{resource}]"),
            "must be the name of a resource, with an amount of 0 or more",
        );
    }
}

fn check_workers(path: &str, workers: &[Worker], errors: &mut FieldErrors) {
    let mut names = HashSet::new();
    for (path, worker) in within_limit(path, workers, errors).iter() {
        if !is_dns_subdomain(&worker.name) || !names.insert(&worker.name) {
            errors.add(
                format!("{path}.name"),
                "give each worker a name of its own, of lower-case letters, digits or '-'",
            );
        }
        check_amounts(&format!("{path}.capacity"), &worker.capacity, errors);
    }
}

fn check_events(path: &str, events: &[TimedEvent], errors: &mut FieldErrors) {
    for (path, event) in within_limit(path, events, errors).iter() {
        if event.apply.is_empty() && event.quotas.is_empty() && event.outage.is_none() {
            errors.add(&path, "nothing happens in it: give it an outage, quotas or apply");
        }
        if event.apply.iter().any(|patch| patch["kind"] == "Configuration") {
            errors.add(
                format!("{path}.apply"),
                "the Configuration cannot change during a run: apply it in a variant",
            );
        }
        check_quotas(&format!("{path}.quotas"), &event.quotas, errors);
    }
}

fn check_quotas(path: &str, changes: &[QuotaChange], errors: &mut FieldErrors) {
    for (path, QuotaChange { cluster_queue, cohort, worker, to, .. }) in Listed::new(path, changes).iter() {
        if [cluster_queue, cohort, worker].into_iter().flatten().count() != 1 {
            errors.add(&path, "name one of clusterQueue, cohort and worker");
        }
        if to.is_negative() {
            errors.add(format!("{path}.to"), "must be 0 or more");
        }
    }
}

fn check_sources(path: &str, sources: &[Source], errors: &mut FieldErrors) {
    if sources.is_empty() {
        errors.add(path, "list at least one source of jobs, with generate or trace");
    }
    for (path, source) in within_limit(path, sources, errors).iter() {
        check_amounts(&format!("{path}.requests"), &source.requests, errors);
        let mut refuse = |is_wrong: bool, field: &str, problem: &str| {
            is_wrong.then(|| errors.add(format!("{path}{field}"), problem))
        };
        refuse(source.generate.is_some() == source.trace.is_some(), "", "give it one of generate and trace");
        if let Some(generator) = &source.generate {
            let (pods, length) =
                (generator.pods.all(), generator.every.0.saturating_mul(generator.count.into()));
            refuse(source.queue.is_none(), ".queue", "name the LocalQueue of these jobs");
            refuse(
                pods.is_empty() || pods.iter().any(|it| !(1..=i32::MAX as u32).contains(it)),
                ".generate.pods",
                "each job needs from 1 to 2,147,483,647 pods",
            );
            refuse(length > LONGEST, ".generate.every", "the jobs would arrive for over 100 years");
            refuse(
                generator.time_limit.is_some_and(|it| it.0 == 0),
                ".generate.timeLimit",
                "must be above 0",
            );
        }
        let has_no_unit = source.trace.as_ref().and_then(|it| it.unit).is_some_and(|unit| unit.0 == 0);
        refuse(has_no_unit, ".trace.unit", "must be 1ms or more");
    }
}
