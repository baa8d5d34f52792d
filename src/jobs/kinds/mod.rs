//! The built-in kinds. Most are described in full by `built_in.yaml`.

mod batch;
mod jobset;
pub mod pod;
mod ray;
mod train;

use std::sync::{Arc, LazyLock};

use roadstead_api::job_kind::JobKindSpec;
use serde::Deserialize;

pub use self::train::RUNTIMES;
use super::KindRef;
use super::description::Description;
use crate::cluster::Kind;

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
        entries.into_iter().map(complete).chain([Arc::new(pod::Pod::new()) as KindRef]).collect()
    });
    &KINDS
}

fn complete(Entry { framework, name, spec }: Entry) -> KindRef {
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

/// That of a JobKind.
pub fn declared(name: &str, spec: JobKindSpec) -> KindRef {
    Arc::new(Description::new(name, None, spec))
}

/// Whether its jobs can be sent to workers.
pub fn can_travel(kind: &KindRef) -> bool {
    kind.description().managed_by.is_some() || kind.kind() == Kind::POD
}

/// The built-in kind of this name.
pub fn named(name: &str) -> Option<&'static KindRef> {
    built_in().iter().find(|kind| kind.kind().name == name)
}

#[cfg(test)]
mod tests;
