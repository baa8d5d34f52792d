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
use roadstead_model::dependencies::ObjectReference;
use roadstead_model::effective_requests::EffectiveRequests;
use serde::Deserialize;
use serde_json::{Value, json};

use super::description::Description;
use super::kind::{JobKind, PodSetAt};
use super::kinds::{self};
use super::pod_group::Member;
use super::{KindRef, fields, json, pod_sets, templates};
use crate::workloads::{Ending, Progress, Workload};

pub struct Job {
    pub meta: Meta,
    pub kind: KindRef,
    /// The Workload that the job has, or is to have.
    pub workload: Key,
    pub(super) workload_source: WorkloadSource,
    /// Set for a pod of a group.
    pub(super) member: Option<Box<Member>>,
    pub(super) phase: Phase,
    /// The job has another controller's scheduling gate, which that controller would never remove from a copy.
    pub has_other_gates: bool,
    /// The job's status shows pods.
    pub active: bool,
    /// The job's status shows that all pods that should be running are ready.
    pub ready: bool,
    /// A write based on this version got no answer, and so may yet start the job.
    pub in_doubt: bool,
    pub runs: Runs,
    /// What the job asks of a worker cluster.
    pub constraints: Option<Arc<Wishes>>,
    pub ended: Option<Ending>,
    /// Until when the job has pods although it has ended.
    pub(super) lingers_until: Option<Timestamp>,
    /// Empty if the job has a `flaw`.
    pub pod_sets: Box<[PodSet]>,
    /// Why the job's pod sets cannot be read.
    pub(super) flaw: Option<Box<FieldError>>,
    /// How many pods are still needed, for each pod set of which some pods have succeeded.
    still_needed: Vec<(String, i32)>,
    /// The spec and status as JSON text, which takes a fraction of the memory of a tree.
    body: Box<str>,
}

/// Where the name of a job's Workload comes from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WorkloadSource {
    /// The name follows from the job or its group, and this controller creates the Workload.
    Generated,
    /// The job names a Workload that someone else creates.
    Prebuilt,
    /// A Workload of another name has the job as its owner.
    OwnerReference,
}

/// Whether a job is suspended, and whether its templates have the pod set info of a start: the node selectors,
/// tolerations and labels that follow from its admission. A pod is suspended while it has our scheduling gate.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    /// The job is suspended, with the templates that its owner wrote.
    Suspended,
    /// The job is suspended, and its templates have yet to be restored.
    Stopping,
    Running,
    /// Kueue or an earlier release has started the job, so its Workload may describe it in other terms.
    Inherited,
    /// The same as `Inherited`, but the templates have no pod set info.
    InheritedUnmarked,
}

impl Phase {
    fn of(kind: &dyn JobKind, job: &Value, meta: &Meta, places: &[PodSetAt]) -> Self {
        let has_podset_info =
            meta.annotation(keys::STOPPING).is_some() || templates::have_podset_info(job, places);
        match kind.is_suspended(job) {
            true if has_podset_info && kind.can_be_suspended_again() => Self::Stopping,
            true => Self::Suspended,
            false
                if !kind.can_be_suspended_again()
                    || templates::have_annotation(job, places, keys::ADMITTED_REQUESTS) =>
            {
                Self::Running
            }
            false if has_podset_info => Self::Inherited,
            false => Self::InheritedUnmarked,
        }
    }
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
        let member = kind.group_member(&object, &body, &pod_sets).map(Box::new);
        let meta = object.meta;
        let prebuilt = meta.annotation_or_label(keys::PREBUILT_WORKLOAD);
        let named = meta.annotation_or_label(keys::GROUP_NAME).filter(|_| member.is_some()).or(prebuilt);
        Ok(Some(Self {
            kind: kind.clone(),
            workload: meta
                .key
                .sibling(&named.map_or_else(|| workload_name(kind.kind(), &meta), String::from)),
            workload_source: if prebuilt.is_some() {
                WorkloadSource::Prebuilt
            } else {
                WorkloadSource::Generated
            },
            member,
            phase: Phase::of(&**kind, &body, &meta, places),
            has_other_gates: kind.has_other_gates(&body),
            active: kind.is_active(&body),
            ready: kind.is_ready(&body),
            in_doubt: false,
            runs: kind.runs(&body, &meta),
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
        if earlier.workload_source == WorkloadSource::OwnerReference && !self.is_prebuilt() {
            (self.workload, self.workload_source) = (earlier.workload.clone(), earlier.workload_source);
        }
    }

    pub fn is_prebuilt(&self) -> bool {
        self.workload_source == WorkloadSource::Prebuilt
    }

    pub fn is_suspended(&self) -> bool {
        matches!(self.phase, Phase::Suspended | Phase::Stopping)
    }

    /// True if the job's templates may still have what a start added to them.
    pub fn has_podset_info(&self) -> bool {
        matches!(self.phase, Phase::Stopping | Phase::Running | Phase::Inherited)
    }

    pub(super) fn is_inherited(&self) -> bool {
        matches!(self.phase, Phase::Inherited | Phase::InheritedUnmarked)
    }

    /// Returns the job as the webhook would store it.
    pub fn into_suspended(self) -> Self {
        Self { phase: if self.has_podset_info() { Phase::Stopping } else { Phase::Suspended }, ..self }
    }

    /// True if the job is one of several that make up one Workload, as the pods of a group are. Such a job may end,
    /// or be replaced, while its Workload goes on.
    pub fn shares_workload(&self) -> bool {
        self.member.is_some()
    }

    /// Returns the objects that the job refers to and that its Workload's pod sets may not show.
    pub fn own_dependencies(&self) -> &[ObjectReference] {
        self.member.as_ref().map_or(&[], |member| &member.needs)
    }

    pub fn object(&self) -> ObjectRef {
        self.meta.key.of(self.kind.kind())
    }

    /// Whether it is a pod that ran before Kueue's importer labelled it. The importer makes and admits its Workload.
    pub fn is_imported(&self) -> bool {
        self.kind.is_imported(&self.meta)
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
        is_built_in && is_marked && self.kind.creates_pods() && (manager.is_none() || manager == usual)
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
            let shrunk =
                || self.has_podset_info() && templates::shrunk_to(theirs, workload) == Some(ours.count);
            ours.name == theirs.name
                && (ours.count == theirs.count || shrunk())
                && self.kind.asks_alike(self, ours, theirs, effective_requests)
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
            ready: self.ready && !self.is_suspended() || self.kind.is_external(),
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
