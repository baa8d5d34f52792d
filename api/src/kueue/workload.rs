//! Workload and its spec. The status is in `workload_status`.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::topology_request::{TopologyRequest, topology_error};
use super::workload_status::WorkloadStatus;
use crate::pod::PodTemplate;
use crate::schema;
use crate::validation::{FieldError, FieldErrors, Validate};

/// What the workload asks for, and from which queue.
#[serde_with::skip_serializing_none]
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "kueue.x-k8s.io", version = "v1beta2", kind = "Workload", namespaced)]
#[kube(shortname = "kwl", shortname = "kueueworkload", shortname = "kueueworkloads")]
#[kube(status = "WorkloadStatus", selectable = ".status.admission.clusterQueue")]
#[kube(doc = "A job's request for quota, and the record of its admission. Each queued job is given one.")]
#[serde(rename_all = "camelCase")]
pub struct WorkloadSpec {
    /// The groups of identical pods, which all start together. They cannot change while quota is reserved.
    #[schemars(length(min = 1, max = 18))]
    pub pod_sets: Vec<PodSet>,
    /// The workload's LocalQueue, in the same namespace. It cannot change while quota is reserved.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(transform = schema::object_name)]
    pub queue_name: String,
    /// The class from which the priority was taken.
    pub priority_class_ref: Option<PriorityClassRef>,
    /// The priority in the queue. A higher priority goes first. The default is 0.
    pub priority: Option<i32>,
    /// Set this to false to stop the job and take it out of the queue, and to true to put it back.
    #[serde(default = "active_by_default")]
    pub active: bool,
    /// How many seconds the workload may spend admitted before it is deactivated.
    #[schemars(range(min = 1))]
    pub maximum_execution_time_seconds: Option<i32>,
    /// Gates that must all be open before the workload may preempt others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), transform = schema::keyed_by_name)]
    pub preemption_gates: Vec<PreemptionGate>,
}

/// A group of identical pods.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSet {
    /// The name of the pod set, which is unique in the workload.
    #[serde(default = "main_pod_set")]
    #[schemars(transform = schema::pod_set_name)]
    pub name: String,
    /// The pod template, as the job's owner wrote it.
    pub template: PodTemplate,
    /// How many pods run at once.
    #[serde(default = "one")]
    #[schemars(range(min = 0))]
    pub count: i32,
    /// The fewest pods with which the workload may start, when not all fit. Only one pod set may set this field.
    #[schemars(range(min = 1))]
    pub min_count: Option<i32>,
    /// How close together the pods have to be. A level is named by its node label.
    pub topology_request: Option<TopologyRequest>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PriorityClassRef {
    /// `kueue.x-k8s.io` for a WorkloadPriorityClass, or `scheduling.k8s.io` for a PriorityClass.
    pub group: String,
    /// `WorkloadPriorityClass` or `PriorityClass`.
    pub kind: String,
    /// The name of the class.
    #[schemars(transform = schema::object_name)]
    pub name: String,
}

/// A gate on preemption.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PreemptionGate {
    /// The name of the gate in `status.preemptionGates`, which says whether the gate is open.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
}

fn active_by_default() -> bool {
    true
}

pub(super) fn main_pod_set() -> String {
    "main".to_owned()
}

fn one() -> i32 {
    1
}

impl PriorityClassRef {
    pub fn workload_class(name: &str) -> Self {
        Self { group: super::GROUP.into(), kind: "WorkloadPriorityClass".into(), name: name.into() }
    }

    pub fn pod_class(name: &str) -> Self {
        Self { group: "scheduling.k8s.io".into(), kind: "PriorityClass".into(), name: name.into() }
    }
}

impl WorkloadSpec {
    pub fn topology_error(&self) -> Option<FieldError> {
        let requests = self.pod_sets.iter().map(|pod_set| (pod_set.topology_request.as_ref(), pod_set.count));
        let (index, error) = topology_error(requests, true)?;
        let field = format!("spec.podSets[{index}].topologyRequest.{}", error.setting.field);
        Some(FieldError::new(field, error.problem))
    }

    /// Records each change from `old` that is not allowed while the workload has reserved quota. The
    /// counts of an elastic job's workload may fall.
    pub fn check_unchanged(&self, old: &Self, is_elastic: bool, errors: &mut FieldErrors) {
        const IMMUTABLE: &str = "cannot change while quota is reserved: set spec.active to false first";
        let is_allowed = |(new, old): (&PodSet, &PodSet)| {
            let count = if is_elastic { new.count.max(old.count) } else { new.count };
            new.template.is_equivalent(&old.template)
                && *old == PodSet { count, template: old.template.clone(), ..new.clone() }
        };
        if self.pod_sets.len() != old.pod_sets.len()
            || !self.pod_sets.iter().zip(&old.pod_sets).all(is_allowed)
        {
            errors.add("spec.podSets", IMMUTABLE);
        }
        let time_limit_changed = self.maximum_execution_time_seconds != old.maximum_execution_time_seconds;
        for (field, changed) in [
            ("spec.queueName", self.queue_name != old.queue_name),
            ("spec.maximumExecutionTimeSeconds", time_limit_changed),
            ("spec.priorityClassRef", self.fixed_priority_source() != old.fixed_priority_source()),
        ] {
            if changed {
                errors.add_invalid(field, IMMUTABLE);
            }
        }
    }

    /// Returns the part of `priorityClassRef` that is fixed while quota is reserved. A workload may move between
    /// WorkloadPriorityClasses, but the PriorityClass of its pods cannot change.
    fn fixed_priority_source(&self) -> Option<(&str, Option<&str>)> {
        let class = self.priority_class_ref.as_ref()?;
        Some((&class.kind, (class.group != super::GROUP).then_some(&class.name)))
    }
}

impl Validate for WorkloadSpec {
    fn check(&self, errors: &mut FieldErrors) {
        for (index, pod_set) in self.pod_sets.iter().enumerate() {
            let field = format!("spec.podSets[{index}]");
            let earlier = &self.pod_sets[..index];
            if earlier.iter().any(|other| other.name == pod_set.name) {
                let problem = "is already taken: give each pod set its own name";
                errors.add_invalid(format!("{field}.name"), problem);
            }
            if pod_set.min_count.is_some_and(|least| least > pod_set.count) {
                errors.add_invalid(format!("{field}.minCount"), "must be at most count");
            } else if pod_set.min_count.is_some() && earlier.iter().any(|other| other.min_count.is_some()) {
                errors.add(format!("{field}.minCount"), "only one pod set may have it");
            }
            if let Err(problem) = pod_set.template.spec() {
                errors.add(format!("{field}.template"), problem);
            }
            pod_set.template.check_metadata(errors, &format!("{field}.template.metadata"));
        }
        if let Some(FieldError { field, problem }) = self.topology_error() {
            errors.add(field, problem);
        }
        if let Some(class) = &self.priority_class_ref {
            let known =
                [PriorityClassRef::workload_class(&class.name), PriorityClassRef::pod_class(&class.name)];
            if !known.contains(class) {
                let kinds = "a kueue.x-k8s.io WorkloadPriorityClass or a scheduling.k8s.io PriorityClass";
                errors.add_invalid("spec.priorityClassRef", format!("must name {kinds}"));
            }
            if self.priority.is_none() {
                errors.add_invalid("spec.priority", "set it to the value of the class in priorityClassRef");
            }
        }
    }
}
