//! The `Scenario` document: what is simulated, and in which variants.

mod format;
mod validation;

use std::collections::BTreeSet;

use roadstead_api::validation::Validate;
use roadstead_model::documents::Origin;
use roadstead_model::spelling::suggestion;

pub use self::format::*;
use crate::manifests::{Manifests, Problems};

pub struct Scenario {
    pub name: String,
    pub spec: ScenarioSpec,
    pub origin: Origin,
    /// The variants to run. If empty, all are run.
    selected: Vec<String>,
}

/// A list in the scenario, with the path of its field for error messages.
pub struct FieldList<'a, T> {
    path: String,
    items: &'a [T],
}

impl<'a, T> FieldList<'a, T> {
    pub fn new(path: impl Into<String>, items: &'a [T]) -> Self {
        Self { path: path.into(), items }
    }

    /// Returns each item with its path.
    pub fn iter(&self) -> impl Iterator<Item = (String, &'a T)> {
        self.items.iter().enumerate().map(|(index, item)| (format!("{}[{index}]", self.path), item))
    }
}

/// A variant, with the scenario's values for the fields that the variant does not set.
pub struct ResolvedVariant<'a> {
    pub name: String,
    pub apply: FieldList<'a, serde_json::Value>,
    pub quotas: FieldList<'a, QuotaChange>,
    pub workers: FieldList<'a, Worker>,
    pub events: FieldList<'a, TimedEvent>,
    pub jobs: FieldList<'a, Source>,
    pub has_own_jobs: bool,
    pub time_limits: TimeLimits,
}

impl Scenario {
    /// Finds and validates the only Scenario among the manifests of a file.
    pub fn find(manifests: Manifests, file: &str) -> Result<Self, Problems> {
        let Manifests { mut scenarios, mut problems, .. } = manifests;
        let read = match &mut scenarios[..] {
            [(document, origin)] => Self::read(document, origin),
            [] if !problems.errors.is_empty() => Err(Vec::new()),
            [] => Err(vec![format!(
                "{file}: it has no Scenario: add a document with apiVersion: roadstead.dev/v1alpha1 and kind: Scenario"
            )]),
            [_, (_, second), ..] => {
                Err(vec![second.message("", "a file has one Scenario: make this one a variant of the first")])
            }
        };
        read.map_err(|errors| {
            problems.errors.extend(errors);
            problems
        })
    }

    fn read(document: &mut serde_json::Value, origin: &Origin) -> Result<Self, Vec<String>> {
        let name = document["metadata"]["name"].as_str().unwrap_or("scenario").to_owned();
        let spec: ScenarioSpec = origin.read(&mut document["spec"], "spec").map_err(|error| vec![error])?;
        spec.validate().map_err(|errors| {
            Vec::from_iter(errors.iter().map(|error| origin.message(&error.field, &error.problem)))
        })?;
        Ok(Self { name, spec, origin: origin.clone(), selected: Vec::new() })
    }

    pub fn select(&mut self, names: &[String]) -> Result<(), String> {
        if let Some(problem) = names.iter().find_map(|name| self.no_such_variant(name)) {
            return Err(problem);
        }
        self.selected = names.to_vec();
        Ok(())
    }

    pub fn no_such_variant(&self, name: &str) -> Option<String> {
        let known = || self.spec.variants.iter().map(|variant| variant.name.as_str());
        let advice = suggestion(name, known()).unwrap_or_else(|| "it has none".into());
        known().all(|other| other != name).then(|| format!("the scenario has no variant {name:?}: {advice}"))
    }

    pub fn trace_files(&self) -> BTreeSet<&str> {
        let sources =
            self.spec.jobs.iter().chain(self.spec.variants.iter().flat_map(|it| it.jobs.iter().flatten()));
        sources.filter_map(|source| Some(source.trace.as_ref()?.file.as_str())).collect()
    }

    /// Returns the selected variants. A scenario that lists none is its own only variant.
    pub fn resolved_variants(&self) -> Vec<ResolvedVariant<'_>> {
        let is_selected = |name| self.selected.is_empty() || self.selected.contains(name);
        let variants = FieldList::new("spec.variants", &self.spec.variants);
        let selected = variants.iter().filter(|(_, variant)| is_selected(&variant.name));
        let resolved = selected.map(|(path, variant)| self.resolve(&path, Some(variant)));
        if self.spec.variants.is_empty() { vec![self.resolve("", None)] } else { resolved.collect() }
    }

    fn resolve<'a>(&'a self, path: &str, variant: Option<&'a VariantSpec>) -> ResolvedVariant<'a> {
        fn list<'a, T>(path: &str, field: &str, own: Option<&'a [T]>, common: &'a [T]) -> FieldList<'a, T> {
            let parent = if own.is_some() { path } else { "spec" };
            FieldList::new(format!("{parent}.{field}"), own.unwrap_or(common))
        }
        let ScenarioSpec { workers, events, jobs, time_limits, .. } = &self.spec;
        ResolvedVariant {
            name: variant.map_or(&self.name, |variant| &variant.name).clone(),
            apply: list(path, "apply", variant.map(|variant| &variant.apply[..]), &[]),
            quotas: list(path, "quotas", variant.map(|variant| &variant.quotas[..]), &[]),
            workers: list(path, "workers", variant.and_then(|variant| variant.workers.as_deref()), workers),
            events: list(path, "events", variant.and_then(|variant| variant.events.as_deref()), events),
            jobs: list(path, "jobs", variant.and_then(|variant| variant.jobs.as_deref()), jobs),
            has_own_jobs: variant.is_some_and(|variant| variant.jobs.is_some()),
            time_limits: variant.and_then(|variant| variant.time_limits).unwrap_or(*time_limits),
        }
    }
}
