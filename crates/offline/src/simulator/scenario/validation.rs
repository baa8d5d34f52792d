//! The validation of a Scenario, as far as it is possible without the manifests.

use std::collections::HashSet;

use roadstead_api::quantity::ResourceList;
use roadstead_api::validation::{FieldErrors, Validate, is_dns_subdomain, is_qualified_name};

use super::{FieldList, QuotaChange, ScenarioSpec, Source, TimedEvent, Worker};
use crate::simulator::span::{MAX_SPAN, MINUTE, Span};

const MAX_VARIANTS: usize = 32;
/// The last second of the year 2999.
const MAX_START: i64 = 32_503_679_999;
/// The limit on workers, on sources of jobs, and on events.
const MAX_ITEMS: usize = 1000;
/// After each event, every worker is described to the engine again.
const MAX_WORKERS_TIMES_EVENTS: usize = 20_000;

impl Validate for ScenarioSpec {
    fn check(&self, errors: &mut FieldErrors) {
        check_workers("spec.workers", &self.workers, errors);
        check_events("spec.events", &self.events, errors);
        if self.variants.is_empty() || self.variants.iter().any(|variant| variant.jobs.is_none()) {
            check_sources("spec.jobs", &self.jobs, errors);
        }
        if self.variants.len() > MAX_VARIANTS {
            errors.add("spec.variants", format!("list {MAX_VARIANTS} at most"));
        }
        let mut names = HashSet::new();
        for (path, variant) in FieldList::new("spec.variants", &self.variants).iter() {
            if variant.name.trim().is_empty() || !names.insert(&variant.name) {
                errors.add(format!("{path}.name"), "give each variant a name of its own");
            }
            check_quotas(&format!("{path}.quotas"), &variant.quotas, errors);
            variant.workers.iter().for_each(|list| check_workers(&format!("{path}.workers"), list, errors));
            variant.events.iter().for_each(|list| check_events(&format!("{path}.events"), list, errors));
            variant.jobs.iter().for_each(|list| check_sources(&format!("{path}.jobs"), list, errors));
        }
        let workers = self.variants.iter().filter_map(|it| it.workers.as_ref()).chain([&self.workers]);
        let events = self.variants.iter().filter_map(|it| it.events.as_ref()).chain([&self.events]);
        let product = workers.map(Vec::len).max().unwrap_or(0) * events.map(Vec::len).max().unwrap_or(0);
        if product > MAX_WORKERS_TIMES_EVENTS {
            errors.add("spec.events", "list fewer: workers times events may be 20,000 at most");
        }
        if self.window.to.is_some_and(|to| to.0 <= self.window.from.unwrap_or_default().0) {
            errors.add("spec.window.to", "must be after spec.window.from");
        }
        if !(0..=MAX_START).contains(&self.start.as_second()) {
            errors.add("spec.start", "must be in a year from 1970 to 2999");
        }
        if self.estimate_every.is_some_and(|interval| interval.0 < MINUTE) {
            errors.add("spec.estimateEvery", "must be 1m or more");
        }
    }
}

fn within_limit<'a, T>(path: &str, items: &'a [T], errors: &mut FieldErrors) -> FieldList<'a, T> {
    if items.len() > MAX_ITEMS {
        errors.add(path, format!("list {MAX_ITEMS} at most"));
    }
    FieldList::new(path, items)
}

fn check_amounts(path: &str, amounts: &ResourceList, errors: &mut FieldErrors) {
    if amounts.is_empty() {
        errors.add(path, "list at least one resource, such as {nvidia.com/gpu: 1}");
    }
    for (resource, amount) in amounts {
        if amount.is_negative() || !is_qualified_name(resource) {
            let problem = "must be the name of a resource, with an amount of 0 or more";
            errors.add(format!("{path}[{resource}]"), problem);
        }
    }
}

fn check_workers(path: &str, workers: &[Worker], errors: &mut FieldErrors) {
    let mut names = HashSet::new();
    for (path, worker) in within_limit(path, workers, errors).iter() {
        if !is_dns_subdomain(&worker.name) || !names.insert(&worker.name) {
            let problem = "give each worker a name of its own, of lower-case letters, digits or '-'";
            errors.add(format!("{path}.name"), problem);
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
            let problem = "the Configuration cannot change during a run: apply it in a variant";
            errors.add(format!("{path}.apply"), problem);
        }
        check_quotas(&format!("{path}.quotas"), &event.quotas, errors);
    }
}

fn check_quotas(path: &str, changes: &[QuotaChange], errors: &mut FieldErrors) {
    for (path, QuotaChange { cluster_queue, cohort, worker, to, .. }) in FieldList::new(path, changes).iter()
    {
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
        // A pod may ask for devices alone.
        if !source.requests.is_empty() || source.resource_claims.is_empty() {
            check_amounts(&format!("{path}.requests"), &source.requests, errors);
        }
        let mut reject_if = |is_wrong: bool, field: &str, problem: &str| {
            is_wrong.then(|| errors.add(format!("{path}{field}"), problem))
        };
        reject_if(
            source.generate.is_some() == source.trace.is_some(),
            "",
            "give it one of generate and trace",
        );
        reject_if(source.users.iter().any(|user| user.trim().is_empty()), ".users", "each needs a name");
        if let Some(generator) = &source.generate {
            let pods = generator.pods.all();
            let has_bad_pods =
                pods.is_empty() || pods.iter().any(|count| !(1..=i32::MAX as u32).contains(count));
            let length = generator.every.0.saturating_mul(generator.count.into());
            reject_if(source.queue.is_none(), ".queue", "name the LocalQueue of these jobs");
            reject_if(has_bad_pods, ".generate.pods", "each job needs from 1 to 2,147,483,647 pods");
            reject_if(length > MAX_SPAN, ".generate.every", "the jobs would arrive for over 100 years");
            reject_if(generator.time_limit == Some(Span(0)), ".generate.timeLimit", "must be above 0");
        }
        let unit = source.trace.as_ref().and_then(|trace| trace.unit);
        reject_if(unit == Some(Span(0)), ".trace.unit", "must be 1ms or more");
    }
}
