//! The built-in kinds. Most are described in full by `built_in.yaml`.

mod batch;
pub mod external;
mod jobset;
pub mod pod;
mod ray;
#[cfg(test)]
mod tests;
mod train;

use std::sync::{Arc, LazyLock};

use roadstead_api::config::Configuration;
use roadstead_api::job_kind::JobKindSpec;
use serde::Deserialize;

use super::description::Description;
use super::{KindRef, PARENTS};

#[derive(Deserialize)]
struct Entry {
    framework: String,
    name: String,
    spec: JobKindSpec,
}

pub fn built_in() -> &'static [KindRef] {
    static KINDS: LazyLock<Vec<KindRef>> = LazyLock::new(|| {
        // The file is part of the program, and a test reads it.
        let entries: Vec<Entry> = serde_saphyr::from_str(include_str!("built_in.yaml")).unwrap_or_default();
        entries.into_iter().map(into_kind).chain([pod::job_kind()]).collect()
    });
    &KINDS
}

fn into_kind(Entry { framework, name, spec }: Entry) -> KindRef {
    let description = Description::new(&name, Some(framework), spec);
    match description.kind.name {
        "Job" => Arc::new(batch::BatchJob(description)),
        "JobSet" => Arc::new(jobset::JobSet(description)),
        "RayCluster" => Arc::new(ray::RayCluster(description)),
        "RayJob" => Arc::new(ray::RayJob(description)),
        "TrainJob" => Arc::new(train::TrainJob(description)),
        _ => Arc::new(description),
    }
}

/// Returns the kind that a JobKind declares.
pub fn declared(name: &str, spec: JobKindSpec) -> KindRef {
    Arc::new(Description::new(name, None, spec))
}

pub fn named(name: &str) -> Option<&'static KindRef> {
    built_in().iter().find(|kind| kind.kind().name == name)
}

/// Returns the frameworks that a Configuration lists, and that Roadstead does not support.
pub fn unknown_frameworks(config: &Configuration) -> impl Iterator<Item = &str> {
    let known = built_in().iter().map(|kind| kind.description().framework.as_str());
    let known = Vec::from_iter(known.chain(PARENTS.map(|(_, framework)| framework)));
    let listed = config.integrations.frameworks.iter().flatten().map(|framework| framework.0.as_str());
    listed.filter(move |name| !known.contains(name))
}
