//! One job: the facts that the life cycle asks about often, and its JSON for when it has to be edited.

use std::sync::Arc;

use jiff::Timestamp;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use roadstead_api::keys;
use roadstead_api::kueue::{PodSet, PriorityClassRef, ReclaimablePods};
use roadstead_api::pod::PodTemplate;
use roadstead_api::validation::FieldError;
use roadstead_engine::{Runs, Wishes};
use roadstead_model::cluster::{Key, Kind, KubeEvent, Meta, Object, ObjectRef};
use roadstead_model::cluster_constraints;
use roadstead_model::effective_requests::EffectiveRequests;
use serde::Deserialize;
use serde_json::{Value, json};

use super::description::Description;
use super::kinds::{self, pod};
use super::pod_group::Member;
use super::{KindRef, fields, json, pod_sets, templates};
use crate::workloads::{Ending, Progress, Workload};

pub struct Job {
    pub meta: Meta,
    pub kind: KindRef,
    /// The Workload that it has, or is to have.
    pub workload: Key,
    /// Whether that Workload was found by its owner reference, and has another name than ours would.
    pub(super) has_other_workload: bool,
    /// Whether that Workload is made by someone else.
    pub prebuilt: bool,
    /// Set for a pod of a group.
    pub member: Option<Box<Member>>,
    /// For a pod, whether it has our gate.
    pub suspended: bool,
    /// Whether its templates may still carry what a start added to them.
    pub dressed: bool,
    /// It runs, and was started by Kueue or an earlier release, whose Workload may describe it in other terms.
    pub(super) inherited: bool,
    /// Whether it is a pod with another controller's gate, which that would never lift on a copy.
    pub has_other_gates: bool,
    pub active: bool,
    pub ready: bool,
    /// A write based on this version got no answer, and so may yet start it.
    pub in_doubt: bool,
    pub runs: Runs,
    /// What it asks of a worker cluster.
    pub constraints: Option<Arc<Wishes>>,
    pub ended: Option<Ending>,
    /// Until when it has pods although it has ended.
    pub(super) lingers_until: Option<Timestamp>,
    /// Empty if it has a flaw.
    pub pod_sets: Box<[PodSet]>,
    /// Why there is no telling what pods it has.
    pub(super) flaw: Option<Box<FieldError>>,
    /// By pod set, for those of which some pods have done their part.
    still_needed: Vec<(String, i32)>,
    /// Its spec and status, as text, which is a fraction of the size of a tree.
    body: Box<str>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Body {
    kind: Option<String>,
    spec: Value,
    status: Value,
}

/// Whether an object asks to be queued, or has been made to.
pub fn is_marked(meta: &Meta) -> bool {
    meta.label(keys::QUEUE_NAME).or(meta.label(keys::MANAGED)).is_some()
}

impl Job {
    /// `None` for one that is not queued.
    pub fn read(kind: &KindRef, object: Object) -> Result<Option<Self>, String> {
        if !is_marked(&object.meta) {
            return Ok(None);
        }
        let Body { kind: stated, spec, status } = object.read()?;
        let mut body = Value::from_iter([("spec", spec), ("status", status)]);
        let text = serde_json::to_string(&body).map_err(|error| error.to_string())?;
        add_metadata(&mut body, &object.meta);
        if kind.is_exempt(&body) {
            return Ok(None);
        }
        let found = match stated.filter(|stated| stated != kind.kind().name) {
            Some(stated) => {
                Err(FieldError::new("kind", format!("set spec.kind of its JobKind to {stated:?}")))
            }
            None => kind.pod_sets(&body),
        };
        let places = found.as_deref().unwrap_or_default();
        let read = match found.as_deref() {
            Ok(_) if kind.is_external() => Ok(Vec::new()),
            found => found.map_err(Clone::clone).and_then(|found| pod_sets::read(&**kind, &body, found)),
        };
        let (pod_sets, flaw) = read.map_or_else(|flaw| (Vec::new(), Some(flaw.into())), |read| (read, None));
        let (is_pod, suspended) = (kind.kind() == Kind::POD, kind.is_suspended(&body));
        let is_gateable = is_pod && pod::is_queued(&object.meta);
        let member = is_gateable.then(|| Member::read(&object, &body, &pod_sets)).flatten().map(Box::new);
        let meta = object.meta;
        let prebuilt = meta.annotation_or_label(keys::PREBUILT_WORKLOAD);
        let named = meta.annotation_or_label(keys::GROUP_NAME).filter(|_| is_gateable).or(prebuilt);
        let stopping = meta.annotation(keys::STOPPING).is_some();
        Ok(Some(Self {
            kind: kind.clone(),
            workload: meta
                .key
                .sibling(&named.map_or_else(|| workload_name(kind.kind(), &meta), String::from)),
            has_other_workload: false,
            prebuilt: prebuilt.is_some(),
            member,
            suspended,
            dressed: if is_pod { !suspended } else { stopping || templates::have_podset_info(&body, places) },
            inherited: !suspended
                && !is_pod
                && !templates::have_annotation(&body, places, keys::ADMITTED_REQUESTS),
            has_other_gates: is_pod && !pod::gates(&body).all(pod::is_ours),
            active: kind.is_active(&body),
            ready: kind.is_ready(&body),
            in_doubt: false,
            runs: runs(kind, &body, &meta),
            constraints: cluster_constraints::read(&meta)
                .unwrap_or_else(|_| Some(cluster_constraints::unmeetable()))
                .map(Arc::new),
            ended: kind.ending(&body),
            lingers_until: kind.lingers_until(&body),
            pod_sets: pod_sets.into(),
            flaw,
            still_needed: places.iter().filter_map(|at| Some((at.name.clone(), at.still_needed?))).collect(),
            body: text.into(),
            meta,
        }))
    }

    pub(super) fn keep_other_workload(&mut self, earlier: &Self) {
        if earlier.has_other_workload && !self.prebuilt {
            (self.workload, self.has_other_workload) = (earlier.workload.clone(), true);
        }
    }

    pub fn object(&self) -> ObjectRef {
        self.meta.key.of(self.kind.kind())
    }

    /// A pod cannot be stopped but by deleting it, and at home it never starts if it is placed elsewhere.
    pub fn is_pod(&self) -> bool {
        self.kind.kind() == Kind::POD
    }

    /// Whether it is a pod that ran before Kueue's importer labelled it. The importer makes and admits its Workload.
    pub fn is_imported(&self) -> bool {
        self.is_pod() && !pod::is_queued(&self.meta)
    }

    /// The value of its annotation `admission-gated-by`.
    pub fn gated_by(&self) -> Option<&str> {
        self.meta.annotation(keys::ADMISSION_GATED_BY).filter(|value| !value.is_empty())
    }

    /// Whether all the pods that it has are sure to be in this cluster, with the marks of their templates.
    pub(super) fn has_only_marked_pods(&self) -> bool {
        let Description { managed_by, spec, kind, .. } = self.kind.description();
        let document = self.document();
        let manager = managed_by.as_ref().and_then(|path| document.pointer(path)?.as_str());
        let usual = spec.managed_by.as_ref().and_then(|it| it.operator.as_deref());
        let is_built_in = kinds::built_in().iter().any(|it| it.kind() == *kind);
        let is_marked =
            self.kind.pod_sets(&document).is_ok_and(|at| templates::have_podset_info(&document, &at));
        is_built_in && is_marked && !self.is_pod() && (manager.is_none() || manager == usual)
    }

    /// Its spec, status, labels and annotations.
    pub(super) fn document(&self) -> Value {
        let mut document = serde_json::from_str(&self.body).unwrap_or_default();
        add_metadata(&mut document, &self.meta);
        document
    }

    pub fn owns(&self, Workload { meta, .. }: &Workload) -> bool {
        match self.member {
            Some(_) => meta.co_owners.contains_key(&self.meta.uid),
            None => meta.controller.as_ref().is_some_and(|owner| owner.uid == self.meta.uid),
        }
    }

    /// A copy that was long on its way must not take up the offer of a later attempt.
    pub(super) fn is_meant_for(&self, Workload { meta, .. }: &Workload) -> bool {
        [keys::HOME_WORKLOAD, keys::ATTEMPT]
            .iter()
            .all(|key| self.meta.annotation(key) == meta.annotation(key))
    }

    /// Those that the API server gives its pods.
    pub fn generated_labels(&self) -> &'static [&'static str] {
        self.kind.generated_labels(&self.document())
    }

    /// Whether it has ended, and uses no node any more.
    pub fn is_spent(&self) -> bool {
        self.ended.is_some() && !(self.active && self.kind.leaves_pods(&self.document()))
    }

    /// Whether some of its pods have done their part.
    pub fn has_made_progress(&self) -> bool {
        !self.still_needed.is_empty()
    }

    /// Whether the Workload's quota is for just the pods that this job would make. A pod that runs cannot
    /// grow, and must not be deleted for a change of prices.
    pub fn matches(&self, workload: &Workload, effective_requests: &EffectiveRequests) -> bool {
        let same = |(ours, theirs): (&PodSet, &PodSet)| {
            let shrunk = || self.dressed && templates::shrunk_to(theirs, workload) == Some(ours.count);
            let alike = || {
                if self.is_pod() {
                    !self.suspended || self.fits(theirs, effective_requests)
                } else {
                    pod_sets::ask_alike(ours, theirs)
                }
            };
            ours.name == theirs.name && (ours.count == theirs.count || shrunk()) && alike()
        };
        let theirs = &workload.spec.pod_sets;
        self.kind.is_external()
            || self.pod_sets.len() == theirs.len() && self.pod_sets.iter().zip(theirs).all(same)
    }

    /// Whether this pod costs no more than one of the pod set's. The API server has completed it already, and
    /// may not have completed them.
    pub(super) fn fits(&self, theirs: &PodSet, effective_requests: &EffectiveRequests) -> bool {
        let namespace = self.meta.key.namespace().unwrap_or_default();
        self.pod_sets
            .first()
            .is_some_and(|ours| pod_sets::costs_no_more(ours, theirs, namespace, effective_requests))
    }

    /// The PriorityClass that it names for its pods.
    pub(super) fn pod_priority_class(&self) -> Option<String> {
        let path = self.kind.description().spec.priority_class.as_ref();
        let own =
            path.and_then(|path| self.document().pointer(&fields::pointer(path))?.as_str().map(String::from));
        let of_pods =
            || self.pod_sets.iter().find_map(|pod_set| pod_set.template.spec().ok()?.priority_class_name);
        own.filter(|name| !name.is_empty()).or_else(of_pods)
    }

    pub fn is_ready(&self) -> bool {
        self.ready
    }

    pub fn first_template(&self) -> Option<&PodTemplate> {
        self.pod_sets.first().map(|pod_set| &pod_set.template)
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
            let kept = i32::from(spec.pod_sets.len() == 1).max(*needed);
            Some(ReclaimablePods { name: name.clone(), count: asked.saturating_sub(kept) })
        };
        // A second copy starts from nothing if its worker runs Kueue.
        let starts_over = self.runs == Runs::OnWorkers && status.scheduling_stats.is_some();
        let done = self.still_needed.iter().filter(|_| !starts_over).filter_map(reclaimable);
        Progress {
            ready: self.ready && !self.suspended || self.kind.is_external(),
            reclaimable: done.filter(|pods| pods.count > 0).collect(),
            // A manager sees no pods. Its job needs whatever the copy on the worker does.
            wants_pods_back: self.runs == Runs::OnWorkers,
            ..Progress::default()
        }
    }

    /// The pod sets whose templates are not in the job itself.
    pub fn implied_pod_sets(&self) -> Vec<String> {
        let document = self.document();
        let places = self.kind.pod_sets(&document).unwrap_or_default().into_iter();
        places.filter(|at| document.pointer(&at.template_path).is_none()).map(|at| at.name).collect()
    }

    pub fn event(&self, reason: &str, message: &str) -> KubeEvent {
        let source = format!("{}-kueue-controller", self.kind.description().framework);
        KubeEvent::new(self.kind.kind(), &self.meta, &source, reason, message)
    }
}

fn add_metadata(document: &mut Value, meta: &Meta) {
    json::set(document, "/metadata", json!({"labels": meta.labels, "annotations": meta.annotations}));
}

fn runs(kind: &KindRef, document: &Value, meta: &Meta) -> Runs {
    let managed_by = kind.description().managed_by.as_ref().and_then(|path| document.pointer(path));
    match managed_by {
        Some(name) if name == keys::MULTIKUEUE => Runs::OnWorkers,
        // A copy from a manager is never forwarded again.
        _ if kind.kind() == Kind::POD && meta.label(keys::ORIGIN).is_none() => Runs::Anywhere,
        _ => Runs::Here,
    }
}

/// The same name as Kueue gives, so that either finds the other's Workloads.
pub(super) fn workload_name(kind: Kind, job: &Meta) -> String {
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
