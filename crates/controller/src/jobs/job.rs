//! The cached record of one job: its phase, the facts that reconcilers read often, and the JSON for edits.

use std::sync::Arc;

use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::{PodSet, PriorityClassRef};
use roadstead_api::pod::PodTemplate;
use roadstead_api::validation::FieldError;
use roadstead_engine::{ClusterConstraints, Runs};
use roadstead_model::cluster::{Key, KubeEvent, Meta, Object, ObjectRef};
use roadstead_model::cluster_constraints;
use serde::Deserialize;
use serde_json::{Value, json};

use super::kind::{JobKind, PodSetLocation};
use super::pod_group::Member;
use super::workload::workload_name;
use super::{KindRef, elastic, pod_sets, templates};
use crate::jobs::json;
use crate::workloads::{Ending, Workload};

pub struct Job {
    pub meta: Meta,
    pub kind: KindRef,
    /// The job's Workload, which may not exist yet.
    pub workload: Key,
    pub(super) workload_source: WorkloadSource,
    /// Set for a pod of a group.
    pub(super) member: Option<Box<Member>>,
    pub(super) phase: Phase,
    /// The job changes size without being stopped.
    pub is_elastic: bool,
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
    pub constraints: Option<Arc<ClusterConstraints>>,
    pub ended: Option<Ending>,
    /// When the operator deletes the pods that it keeps after the job's end.
    pub(super) keeps_pods_until: Option<Timestamp>,
    /// Empty if `pod_set_error` is set.
    pub pod_sets: Box<[PodSet]>,
    pub(super) pod_set_error: Option<Box<FieldError>>,
    /// How many pods are still needed, for each pod set of which some pods have succeeded.
    pub(super) still_needed: Vec<(String, i32)>,
    /// See `JobProgress::stages`.
    pub stages: Box<[u32]>,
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

#[derive(Default, Deserialize)]
#[serde(default)]
struct Body {
    kind: Option<String>,
    spec: Value,
    status: Value,
}

/// True if an object names a queue, or the webhook has labelled the object as managed.
pub fn has_queue_labels(meta: &Meta) -> bool {
    meta.label(keys::QUEUE_NAME).or(meta.label(keys::MANAGED)).is_some()
}

/// True if `written` names the kind as kubectl would accept it: in any case, as a plural, or with its group.
pub fn names_kind(kind: &str, written: &str) -> bool {
    let written = written.split('.').next().unwrap_or_default();
    let singular = written.strip_suffix('s').unwrap_or(written);
    written.eq_ignore_ascii_case(kind) || singular.eq_ignore_ascii_case(kind)
}

impl Job {
    /// Reads a job. Returns `None` for an object that is not queued.
    pub fn read(kind: &KindRef, object: Object) -> Result<Option<Self>, String> {
        if !has_queue_labels(&object.meta) {
            return Ok(None);
        }
        let Body { kind: kind_name, spec, status } = object.read()?;
        let mut document = Value::from_iter([("spec", spec), ("status", status)]);
        let body = serde_json::to_string(&document).map_err(|error| error.to_string())?;
        add_metadata(&mut document, &object.meta);
        if kind.is_exempt(&document) {
            return Ok(None);
        }
        let locations = match kind_name.filter(|name| name != kind.kind().name) {
            Some(name) => Err(FieldError::new("kind", format!("set spec.kind of its JobKind to {name:?}"))),
            None => kind.pod_sets(&document),
        };
        let pod_sets = match &locations {
            Err(error) => Err(error.clone()),
            Ok(_) if kind.is_external() => Ok(Vec::new()),
            Ok(locations) => pod_sets::read(&**kind, &document, locations),
        };
        let locations = locations.unwrap_or_default();
        let member = kind.group_member(&object, &document, pod_sets.as_deref().unwrap_or_default());
        let meta = object.meta;
        let group = meta.annotation_or_label(keys::GROUP_NAME).filter(|_| member.is_some());
        let prebuilt = meta.annotation_or_label(keys::PREBUILT_WORKLOAD);
        let is_elastic = elastic::is_elastic(&**kind, &document);
        let version = is_elastic.then(|| meta.generation.to_string());
        let workload = group
            .or(prebuilt)
            .map_or_else(|| workload_name(kind.kind(), &meta, version.as_deref()), String::from);
        let constraints =
            cluster_constraints::read(&meta).unwrap_or_else(|_| Some(cluster_constraints::unsatisfiable()));
        let has_stages = locations.iter().any(|location| location.follows != 0);
        let still_needed = |location: PodSetLocation| Some((location.name, location.still_needed?));
        Ok(Some(Self {
            kind: kind.clone(),
            workload: meta.key.sibling(&workload),
            workload_source: prebuilt.map_or(WorkloadSource::Generated, |_| WorkloadSource::Prebuilt),
            member: member.map(Box::new),
            phase: Phase::of(&**kind, &document, &meta, &locations),
            is_elastic,
            has_other_gates: kind.has_other_gates(&document),
            active: kind.is_active(&document),
            ready: kind.is_ready(&document),
            in_doubt: false,
            runs: kind.runs(&document, &meta),
            constraints: constraints.map(Arc::new),
            ended: kind.ending(&document),
            keeps_pods_until: kind.keeps_pods_until(&document),
            pod_set_error: pod_sets.as_ref().err().cloned().map(Box::new),
            pod_sets: pod_sets.unwrap_or_default().into(),
            stages: locations.iter().map(|it| it.follows).filter(|_| has_stages).collect(),
            still_needed: locations.into_iter().filter_map(still_needed).collect(),
            body: body.into(),
            meta,
        }))
    }

    pub fn object(&self) -> ObjectRef {
        self.meta.key.of(self.kind.kind())
    }

    /// Returns the job's name, labels, annotations, spec and status as JSON.
    pub(super) fn document(&self) -> Value {
        let mut document = serde_json::from_str(&self.body).unwrap_or_default();
        add_metadata(&mut document, &self.meta);
        document
    }

    /// Returns the Reservation that the job asks for.
    pub fn reservation(&self) -> Option<roadstead_engine::Name> {
        self.meta.label(keys::RESERVATION).filter(|name| !name.is_empty()).map(Into::into)
    }

    pub fn queue_name(&self) -> &str {
        self.meta.label(keys::QUEUE_NAME).unwrap_or_default()
    }

    /// Returns the maximum execution time in seconds, if the job's label is valid.
    pub fn time_limit(&self) -> Option<i32> {
        self.meta.label(keys::MAX_EXEC_TIME)?.parse().ok().filter(|seconds| *seconds > 0)
    }

    /// Returns the job's admission gates, as the annotation `admission-gated-by` lists them.
    pub fn gated_by(&self) -> Option<&str> {
        self.meta.annotation(keys::ADMISSION_GATED_BY).filter(|value| !value.is_empty())
    }

    pub fn is_prebuilt(&self) -> bool {
        self.workload_source == WorkloadSource::Prebuilt
    }

    /// True for a pod that ran before Kueue's importer labelled it. The importer creates and admits the Workload.
    pub fn is_imported(&self) -> bool {
        self.kind.is_imported(&self.meta)
    }

    pub fn owns(&self, Workload { meta, .. }: &Workload) -> bool {
        match self.shares_workload() {
            true => meta.co_owners.contains_key(&self.meta.uid),
            false => meta.controller.as_ref().is_some_and(|owner| owner.uid == self.meta.uid),
        }
    }

    /// True if the job's label names another priority class than the Workload has.
    pub fn has_new_priority_class(&self, workload: &Workload) -> bool {
        let class = self.meta.label(keys::PRIORITY_CLASS).map(PriorityClassRef::workload_class);
        class.is_some() && class != workload.spec.priority_class_ref
    }

    /// True if the job has ended, and no longer uses any node.
    pub fn has_ended_without_pods(&self) -> bool {
        self.ended.is_some() && !(self.active && self.kind.leaves_pods(&self.document()))
    }

    /// Returns when the job ended, as far as its status tells.
    pub fn ended_at(&self) -> Option<Timestamp> {
        let document = self.ended.as_ref().map(|_| self.document())?;
        let of_conditions = json::conditions(&document).map(|condition| &condition["lastTransitionTime"]);
        let fields = ["completionTime", "endTime", "terminationTime"].map(|field| &document["status"][field]);
        of_conditions.chain(fields).filter_map(|time| time.as_str()?.parse().ok()).max()
    }

    /// True if some of the job's pods have completed their part of the work.
    pub fn has_made_progress(&self) -> bool {
        !self.still_needed.is_empty()
    }

    pub fn first_template(&self) -> Option<&PodTemplate> {
        self.pod_sets.first().map(|pod_set| &pod_set.template)
    }

    /// Returns the labels that the API server has added to the job's pod templates.
    pub fn generated_labels(&self) -> &'static [&'static str] {
        self.kind.generated_labels(&self.document())
    }

    /// Returns the names of the pod sets whose templates are not in the job itself.
    pub fn pod_sets_without_template(&self) -> Vec<String> {
        let document = self.document();
        let locations = self.kind.pod_sets(&document).unwrap_or_default().into_iter();
        locations.filter(|location| location.template(&document).is_none()).map(|it| it.name).collect()
    }

    pub fn event(&self, reason: &str, message: &str) -> KubeEvent {
        let source = format!("{}-kueue-controller", self.kind.description().framework);
        KubeEvent::new(self.kind.kind(), &self.meta, &source, reason, message)
    }

    pub fn is_suspended(&self) -> bool {
        matches!(self.phase, Phase::Suspended | Phase::Stopping)
    }

    /// True if the job's templates may still have what a start added to them.
    pub fn has_podset_info(&self) -> bool {
        matches!(self.phase, Phase::Stopping | Phase::Running | Phase::Inherited)
    }

    pub fn is_inherited(&self) -> bool {
        matches!(self.phase, Phase::Inherited | Phase::InheritedWithoutInfo)
    }

    /// True if the job is suspended, has its original templates and no pods, and no write in doubt can start it.
    pub(super) fn is_stopped(&self) -> bool {
        self.phase == Phase::Suspended && !self.in_doubt && !self.active
    }

    /// Returns the job as the webhook would store it.
    pub fn into_suspended(mut self) -> Self {
        self.phase = if self.has_podset_info() { Phase::Stopping } else { Phase::Suspended };
        self
    }
}

fn add_metadata(document: &mut Value, meta: &Meta) {
    json::set(
        document,
        "/metadata",
        json!({"name": meta.key.name(), "labels": meta.labels, "annotations": meta.annotations}),
    );
}

/// Whether a job is suspended, and whether its templates have pod set info (see `podset_info`). A pod is suspended
/// while it has the admission scheduling gate. The phase is read from the job alone, so it survives a restart.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    /// The job is suspended, with the templates that its user wrote.
    Suspended,
    /// The job is suspended, and its templates have yet to be restored.
    Stopping,
    Running,
    /// Kueue or an earlier release has started the job, so the Workload's pod sets may differ from the job's.
    Inherited,
    /// As `Inherited`, but the templates have no pod set info.
    InheritedWithoutInfo,
}

impl Phase {
    pub fn of(kind: &dyn JobKind, job: &Value, meta: &Meta, locations: &[PodSetLocation]) -> Self {
        let has_info =
            meta.annotation(keys::STOPPING).is_some() || templates::have_podset_info(job, locations);
        match (kind.is_suspended(job), kind.can_be_suspended_again()) {
            (true, true) if has_info => Self::Stopping,
            (true, _) => Self::Suspended,
            (false, false) => Self::Running,
            _ if templates::have_annotation(job, locations, keys::ADMITTED_REQUESTS) => Self::Running,
            _ if has_info => Self::Inherited,
            _ => Self::InheritedWithoutInfo,
        }
    }
}
