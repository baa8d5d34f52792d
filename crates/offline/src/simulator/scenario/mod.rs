//! The `Scenario` document: what is simulated, and in which variants.

mod format;
mod rules;

use std::collections::BTreeSet;

use roadstead_api::validation::{FieldErrors, Validate};
use roadstead_model::documents::Origin;
use roadstead_model::spelling::advice;

pub use self::format::*;
use crate::manifests::{Manifests, Problems};

pub struct Scenario {
    pub name: String,
    pub spec: ScenarioSpec,
    pub origin: Origin,
    /// The variants to run. Empty is all.
    selected: Vec<String>,
}

/// A list, with the path of its field.
pub struct Listed<'a, T> {
    path: String,
    items: &'a [T],
}

impl<'a, T> Listed<'a, T> {
    pub fn new(path: impl Into<String>, items: &'a [T]) -> Self {
        Self { path: path.into(), items }
    }

    /// Each with its own path.
    pub fn iter(&self) -> impl Iterator<Item = (String, &'a T)> {
        self.items.iter().enumerate().map(|(index, item)| (format!("{}[{index}]", self.path), item))
    }
}

/// A variant, with what it leaves to the scenario filled in.
pub struct Draft<'a> {
    pub name: String,
    pub apply: Listed<'a, serde_json::Value>,
    pub quotas: Listed<'a, QuotaChange>,
    pub workers: Listed<'a, Worker>,
    pub events: Listed<'a, TimedEvent>,
    pub jobs: Listed<'a, Source>,
    pub has_own_jobs: bool,
    pub time_limits: TimeLimits,
}

impl Scenario {
    /// The one among the manifests of a file.
    pub fn find(
        Manifests { mut scenarios, mut problems, .. }: Manifests,
        file: &str,
    ) -> Result<Self, Problems> {
        let read = match &mut scenarios[..] {
            [(document, origin)] => Self::read(document, origin),
            [] if !problems.errors.is_empty() => Err(Vec::new()),
            [] => Err(vec![format!(
                "{file}: it has no Scenario: add a document with apiVersion: roadstead.dev/v1alpha1 and kind: Scenario"
            )]),
            [_, (_, second), ..] => {
                Err(vec![second.about("", "a file has one Scenario: make this one a variant of the first")])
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
        let told = |errors: FieldErrors| {
            Vec::from_iter(errors.iter().map(|it| origin.about(&it.field, &it.problem)))
        };
        spec.validate().map_err(told)?;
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
        let known = || self.spec.variants.iter().map(|it| it.name.as_str());
        let advice = advice(name, known()).unwrap_or_else(|| "it has none".into());
        known().all(|it| it != name).then(|| format!("the scenario has no variant {name:?}: {advice}"))
    }

    pub fn trace_files(&self) -> BTreeSet<&str> {
        let sources =
            self.spec.jobs.iter().chain(self.spec.variants.iter().flat_map(|it| it.jobs.iter().flatten()));
        sources.filter_map(|source| Some(source.trace.as_ref()?.file.as_str())).collect()
    }

    /// One that lists no variants is its own only one.
    pub fn drafts(&self) -> Vec<Draft<'_>> {
        let is_selected = |name| self.selected.is_empty() || self.selected.contains(name);
        let variants = Listed::new("spec.variants", &self.spec.variants);
        let drafts =
            variants.iter().filter(|(_, it)| is_selected(&it.name)).map(|(path, it)| self.draft(&path, it));
        if self.spec.variants.is_empty() { vec![self.as_it_is()] } else { drafts.collect() }
    }

    fn as_it_is(&self) -> Draft<'_> {
        let ScenarioSpec { workers, events, jobs, time_limits, .. } = &self.spec;
        Draft {
            name: self.name.clone(),
            apply: Listed::new("", &[]),
            quotas: Listed::new("", &[]),
            workers: Listed::new("spec.workers", workers),
            events: Listed::new("spec.events", events),
            jobs: Listed::new("spec.jobs", jobs),
            has_own_jobs: false,
            time_limits: *time_limits,
        }
    }

    fn draft<'a>(&'a self, path: &str, variant: &'a VariantSpec) -> Draft<'a> {
        fn own<'a, T>(path: String, items: &'a Option<Vec<T>>) -> Option<Listed<'a, T>> {
            Some(Listed::new(path, items.as_ref()?))
        }
        let common = self.as_it_is();
        Draft {
            name: variant.name.clone(),
            apply: Listed::new(format!("{path}.apply"), &variant.apply),
            quotas: Listed::new(format!("{path}.quotas"), &variant.quotas),
            workers: own(format!("{path}.workers"), &variant.workers).unwrap_or(common.workers),
            events: own(format!("{path}.events"), &variant.events).unwrap_or(common.events),
            jobs: own(format!("{path}.jobs"), &variant.jobs).unwrap_or(common.jobs),
            has_own_jobs: variant.jobs.is_some(),
            time_limits: variant.time_limits.unwrap_or(common.time_limits),
        }
    }
}
