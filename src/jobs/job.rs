//! One job: the facts that the life cycle asks about often, and its JSON for when it has to be edited.

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use roadstead_api::keys;
use roadstead_api::kueue::PodSet;
use roadstead_engine::Runs;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{JobKind, json, templates};
use crate::admission::{Ending, Workload};
use crate::cluster::{Key, Kind, Meta, Note, Object, ObjectRef};
use crate::model;

pub struct Job {
    pub meta: Meta,
    pub kind: &'static dyn JobKind,
    /// The Workload that it has, or is to have.
    pub workload: Key,
    /// Whether that Workload is made by someone else.
    pub prebuilt: bool,
    pub suspended: bool,
    /// Whether its templates may still carry what a start added to them.
    pub dressed: bool,
    pub active: bool,
    /// A write based on this version got no answer, and so may yet start it.
    pub in_doubt: bool,
    pub runs: Runs,
    pub ended: Option<Ending>,
    pub(super) pod_sets: Vec<PodSet>,
    /// Its spec and status, as text, which is a fraction of the size of a tree.
    body: Box<str>,
}

#[derive(Serialize, Deserialize)]
struct Body {
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

impl Job {
    pub fn read(kind: &'static dyn JobKind, object: Object) -> Result<Self, String> {
        let Body { spec, status } = object.read()?;
        let body = Value::from_iter([("spec", spec), ("status", status)]);
        let meta = object.meta;
        let prebuilt = meta.annotation(keys::PREBUILT_WORKLOAD).or(meta.label(keys::PREBUILT_WORKLOAD));
        let managed_by = body.pointer(kind.managed_by_path()).and_then(Value::as_str);
        Ok(Self {
            kind,
            workload: meta
                .key
                .sibling(&prebuilt.map_or_else(|| workload_name(kind.kind(), &meta), String::from)),
            prebuilt: prebuilt.is_some(),
            suspended: body.pointer(kind.suspend_path()) == Some(&Value::Bool(true)),
            dressed: meta.annotation(keys::STOPPING).is_some() || templates::are_dressed(kind, &body),
            active: kind.is_active(&body),
            in_doubt: false,
            runs: if managed_by == Some(keys::MULTIKUEUE) { Runs::OnWorkers } else { Runs::Here },
            ended: kind.ending(&body),
            pod_sets: templates::pod_sets(kind, &body)?,
            body: body.to_string().into(),
            meta,
        })
    }

    pub fn object(&self) -> ObjectRef {
        self.meta.key.of(self.kind.kind())
    }

    /// Its spec, status and annotations.
    pub(super) fn document(&self) -> Value {
        let mut document = serde_json::from_str(&self.body).unwrap_or_default();
        json::set(&mut document, "/metadata/annotations", json!(self.meta.annotations));
        document
    }

    pub fn owns(&self, workload: &Workload) -> bool {
        workload.meta.controller.as_ref().is_some_and(|owner| owner.uid == self.meta.uid)
    }

    /// Whether the Workload's quota is for just the pods that this job would make.
    pub fn matches(&self, workload: &Workload) -> bool {
        let charge =
            |pod_set| model::workload::pod_set(pod_set).map(|each| (each.name, each.count, each.request));
        let theirs = &workload.spec.pod_sets;
        self.pod_sets == *theirs || self.pod_sets.iter().map(charge).eq(theirs.iter().map(charge))
    }

    /// The spec of its copy for a worker: as its owner wrote it, held, and for the worker's own controller.
    pub fn spec_for_worker(&self, workload: &Workload) -> Value {
        let mut document = self.document();
        if self.dressed {
            templates::undress(self.kind, &mut document, &workload.spec.pod_sets);
        }
        templates::drop_generated_labels(self.kind, &mut document);
        self.kind.prepare_copy(&mut document);
        json::remove(&mut document, self.kind.managed_by_path());
        json::set(&mut document, self.kind.suspend_path(), true);
        json::remove(&mut document, "/spec").unwrap_or_default()
    }

    pub fn note(&self, reason: &str, message: &str) -> Note {
        let source = format!("{}-kueue-controller", self.kind.framework());
        Note::new(self.kind.kind(), &self.meta, &source, reason, message)
    }
}

/// The same name as Kueue gives, so that either finds the other's Workloads.
fn workload_name(kind: Kind, job: &Meta) -> String {
    let identity = [kind.name, kind.group(), job.key.name(), &job.uid].join("\n");
    let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, identity.as_bytes());
    let hex: String = hash.as_ref().iter().take(3).map(|byte| format!("{byte:02x}")).collect();
    let stem = format!("{}-{}", kind.name.to_lowercase(), job.key.name());
    format!("{}-{}", &stem[..stem.floor_char_boundary(247)], &hex[..5])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_workload_is_named_as_kueue_names_it() {
        let meta =
            serde_json::from_value(json!({"namespace": "team", "name": "train", "uid": "1234"})).unwrap();
        assert_eq!(workload_name(Kind::JOB, &meta), "job-train-199b9");
    }
}
