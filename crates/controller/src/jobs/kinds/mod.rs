//! The built-in kinds, most of which `built_in.yaml` describes in full, and the kinds of `externalFrameworks`.

mod app_wrapper;
mod batch;
mod jobset;
pub mod pod;
pub(super) mod ray;
mod ray_service;
mod spark;
#[cfg(test)]
mod tests;
mod train;

use std::sync::{Arc, LazyLock};

use roadstead_api::config::{Configuration, ExternalKind};
use roadstead_api::job_kind::JobKindSpec;
use roadstead_model::cluster::Kind;
use serde::Deserialize;
use serde_json::{Value, json};

use super::description::Description;
use super::{KindRef, PARENTS};
use crate::jobs::kind::JobKind;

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
        "AppWrapper" => Arc::new(app_wrapper::AppWrapper(description)),
        "Job" => Arc::new(batch::BatchJob(description)),
        "JobSet" => Arc::new(jobset::JobSet(description)),
        "RayCluster" => Arc::new(ray::RayCluster(description)),
        "RayJob" => Arc::new(ray::RayJob(description)),
        "RayService" => Arc::new(ray_service::RayService(description)),
        "SparkApplication" => Arc::new(spark::SparkApplication(description)),
        "TrainJob" => Arc::new(train::TrainJob(description)),
        _ => Arc::new(description),
    }
}

/// True if a JobKind or an external framework of this kind is used in place of the built-in kind. A cluster may queue
/// these kinds that way, and their running jobs would not match the built-in pod sets.
pub fn is_replaceable(kind: Kind) -> bool {
    ["AppWrapper", "RayService", "SparkApplication"].contains(&kind.name)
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

/// An external framework: a kind whose own controller creates the Workloads, and starts and stops the jobs. Only
/// `spec.managedBy` is known, so Roadstead only copies a job to its worker, and the copy's status back.
struct External(Description);

impl JobKind for External {
    fn description(&self) -> &Description {
        &self.0
    }

    fn is_external(&self) -> bool {
        true
    }

    fn is_suspended(&self, _: &Value) -> bool {
        true
    }

    fn set_suspended(&self, _: &mut Value, _: bool) {}
}

/// Parses `Kind.version.group`. The plural is guessed by Kubebuilder's rules.
pub fn external_kind(ExternalKind(written): &ExternalKind) -> Kind {
    let mut parts = written.splitn(3, '.');
    let [name, version, group] = [(); 3].map(|()| parts.next().unwrap_or_default());
    let singular = name.to_lowercase();
    let plural = match singular.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{stem}ies"),
        _ if ["s", "x", "ch", "sh"].iter().any(|end| singular.ends_with(end)) => format!("{singular}es"),
        _ => format!("{singular}s"),
    };
    Kind::dynamic(&format!("{group}/{version}"), name, &plural)
}

pub fn external(written: &ExternalKind) -> Option<KindRef> {
    let kind = external_kind(written);
    let spec = json!({
        "kind": kind.name,
        "version": kind.version(),
        "suspend": {"path": "spec.suspend"},
        "managedBy": {"path": "spec.managedBy"},
        "podSets": [],
    });
    let resource = format!("{}.{}", kind.plural, kind.group());
    Some(Arc::new(External(Description::new(&resource, None, serde_json::from_value(spec).ok()?))))
}
