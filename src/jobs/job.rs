//! One job: the facts that the life cycle asks about often, and its JSON for when it has to be edited.

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use roadstead_api::keys;
use roadstead_api::kueue::{PodSet, PriorityClassRef, ReclaimablePods};
use roadstead_engine::Runs;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{JobKind, json, templates};
use crate::admission::{Ending, Progress, Workload};
use crate::cluster::{Key, Kind, Meta, Note, Object, ObjectRef};
use crate::model::resources::pod_request;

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
    ready: bool,
    /// A write based on this version got no answer, and so may yet start it.
    pub in_doubt: bool,
    pub runs: Runs,
    pub ended: Option<Ending>,
    pub(super) pod_sets: Vec<PodSet>,
    /// By pod set, for those of which some pods have done their part.
    still_needed: Vec<(String, i32)>,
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
        let mut body = Value::from_iter([("spec", spec), ("status", status)]);
        let (meta, text) = (object.meta, body.to_string());
        json::set(&mut body, "/metadata/annotations", json!(meta.annotations));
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
            ready: kind.is_ready(&body),
            in_doubt: false,
            runs: if managed_by == Some(keys::MULTIKUEUE) { Runs::OnWorkers } else { Runs::Here },
            ended: kind.ending(&body),
            pod_sets: templates::pod_sets(kind, &body)?,
            still_needed: kind
                .pod_sets(&body)
                .into_iter()
                .filter_map(|at| Some((at.name, at.still_needed?)))
                .collect(),
            body: text.into(),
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
        let request =
            |pod_set: &PodSet| pod_set.template.spec().map(|pod| (pod_request(&pod), pod.runtime_class_name));
        let same = |(ours, theirs): (&PodSet, &PodSet)| {
            let shrunk = || self.dressed && templates::shrunk_to(theirs, workload) == Some(ours.count);
            ours.name == theirs.name
                && (ours.count == theirs.count || shrunk())
                && (ours.template == theirs.template || request(ours) == request(theirs))
        };
        let theirs = &workload.spec.pod_sets;
        self.pod_sets.len() == theirs.len() && self.pod_sets.iter().zip(theirs).all(same)
    }

    pub fn queue_name(&self) -> &str {
        self.meta.label(keys::QUEUE_NAME).unwrap_or_default()
    }

    /// Whether it names another priority class than its Workload has.
    pub fn is_relabelled(&self, workload: &Workload) -> bool {
        let named = self.meta.label(keys::PRIORITY_CLASS).map(PriorityClassRef::workload_class);
        named.is_some() && named != workload.spec.priority_class_ref
    }

    /// The seconds in its label, if that is valid.
    pub fn time_limit(&self) -> Option<i32> {
        self.meta.label(keys::MAX_EXEC_TIME)?.parse().ok().filter(|seconds| *seconds > 0)
    }

    pub fn progress(&self, Workload { spec, status, .. }: &Workload) -> Progress {
        let reclaimable = |(name, needed): &(String, i32)| {
            let asked = spec.pod_sets.iter().find(|pod_set| pod_set.name == *name)?.count;
            // The last pod's quota goes with the job's end, which saves a write.
            Some(ReclaimablePods { name: name.clone(), count: asked.saturating_sub(*needed.max(&1)) })
        };
        // A second copy on a worker starts from nothing, whatever the first had done.
        let starts_over = self.runs == Runs::OnWorkers && status.scheduling_stats.is_some();
        let done = self.still_needed.iter().filter(|_| !starts_over).filter_map(reclaimable);
        Progress {
            ready: self.ready && !self.suspended,
            reclaimable: done.filter(|pods| pods.count > 0).collect(),
        }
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
