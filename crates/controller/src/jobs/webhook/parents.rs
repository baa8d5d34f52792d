//! The webhook logic for *parents*, which are queued through their pods: Deployments, StatefulSets, and what
//! LeaderWorkerSets share with those.

use roadstead_api::pod::PodTemplate;
use roadstead_api::validation::FieldErrors;
use roadstead_api::{admission_gates, keys};
use roadstead_model::cluster::{Kind, Meta, Object, Stored};
use roadstead_model::resources::pod_request;
use serde::Deserialize;
use serde_json::Value;

use super::validation::{STAYS_QUEUED, validate_metadata};
use super::{annotation_field, label_field, set_entry};
use crate::jobs::json::{ANNOTATIONS, LABELS, is_set};
use crate::jobs::pod_group::MAX_PODS;
use crate::jobs::scope::STATEFUL_SETS;
use crate::jobs::{json, leader_worker_set};

const INHERITED_LABELS: [&str; 2] = [keys::QUEUE_NAME, keys::PRIORITY_CLASS];
const UNTIL_SCALED_TO_ZERO: &str =
    "cannot change while a queued StatefulSet runs: scale it to 0 first, and wait until it has no pods";

#[derive(Deserialize)]
struct Spec {
    replicas: Option<usize>,
    template: PodTemplate,
}

/// Labels the pod templates, so that the parent's pods ask for the parent's queue.
pub fn label_templates(parent: &mut Value, framework: &str) {
    if framework == leader_worker_set::FRAMEWORK {
        leader_worker_set::webhook::mark_templates(parent);
    } else if let Some(template) = mark_template(parent, "/spec/template", framework) {
        json::set(template, &json::entry(LABELS, keys::MANAGED), "true");
    }
}

/// Gives the template at `path` the parent's queue, priority class and framework, and returns the template.
pub(crate) fn mark_template<'a>(parent: &'a mut Value, path: &str, framework: &str) -> Option<&'a mut Value> {
    let labels = parent["metadata"]["labels"].clone();
    let template = parent.pointer_mut(path).filter(|template| template.is_object())?;
    for key in INHERITED_LABELS {
        if let Some(value) = labels[key].as_str() {
            set_entry(template, LABELS, key, Some(value));
        }
    }
    json::set(template, &json::entry(ANNOTATIONS, keys::SUSPENDING_PARENT), framework);
    Some(template)
}

/// Copies a Deployment's admission gates to its template. Removing a gate then replaces the waiting pods.
pub fn propagate_admission_gates(deployment: &mut Value, old: Option<&Meta>) {
    let gates = json::annotation(deployment, keys::ADMISSION_GATED_BY).map(String::from);
    let had_gates = old.is_some_and(|old| old.annotation(keys::ADMISSION_GATED_BY).is_some());
    if let Some(template) = deployment.pointer_mut("/spec/template").filter(|_| had_gates || gates.is_some())
    {
        set_entry(template, ANNOTATIONS, keys::ADMISSION_GATED_BY, gates.as_deref());
    }
}

/// True for a StatefulSet whose template Kueue has annotated, but not labelled. Adding labels would restart the pods.
pub fn has_kueue_template(parent: &Value) -> bool {
    let template = &parent["spec"]["template"];
    json::annotation(template, keys::SUSPENDING_PARENT) == Some(STATEFUL_SETS)
        && template["metadata"]["labels"].get(keys::MANAGED).is_none()
}

/// Gives a pod of such a StatefulSet the labels that its template lacks. Returns true if the pod got a queue that way.
pub fn propagate_queue_labels(parent: &Meta, pod: &mut Value) -> bool {
    let labels = &pod["metadata"]["labels"];
    let inherits = labels.get(keys::MANAGED).is_none() && parent.label(keys::QUEUE_NAME).is_some();
    for key in INHERITED_LABELS.into_iter().filter(|_| inherits) {
        set_entry(pod, LABELS, key, parent.label(key));
    }
    inherits
}

/// True if the parent's template is annotated so that its pods are queued.
pub fn has_queued_template(parent: &Object) -> bool {
    let document: Value = parent.read().unwrap_or_default();
    let mut templates = ["/spec/template", leader_worker_set::WORKER_TEMPLATE]
        .into_iter()
        .filter_map(|path| document.pointer(path));
    templates.any(|template| json::annotation(template, keys::SUSPENDING_PARENT).is_some())
}

/// Records the errors in a parent's labels and annotations. `old` is its earlier version, if that was queued.
pub(crate) fn validate_common(meta: &Meta, old: Option<&Meta>, errors: &mut FieldErrors) {
    validate_metadata(meta, errors);
    refuse_settings_of_pods(meta, old, errors);
    let Some(old) = old else { return };
    let [gates, old_gates] = [meta, old].map(|meta| meta.annotation(keys::ADMISSION_GATED_BY));
    admission_gates::check_update(gates, old_gates, errors);
    if old.label(keys::QUEUE_NAME).is_some() && meta.label(keys::QUEUE_NAME).is_none() {
        errors.add(label_field(keys::QUEUE_NAME), STAYS_QUEUED);
    }
}

/// Refuses what would have no effect on the parent itself, unless the parent has it already.
fn refuse_settings_of_pods(meta: &Meta, old: Option<&Meta>, errors: &mut FieldErrors) {
    let is_new = |key| {
        meta.annotation_or_label(key).is_some()
            && old.is_none_or(|old| old.annotation_or_label(key).is_none())
    };
    for key in [keys::AFTER, keys::AFTER_FAILURE, keys::AFTER_ANY, keys::HOLD, keys::RESERVATION]
        .into_iter()
        .filter(|key| is_new(key))
    {
        let field = if meta.label(key).is_some() { label_field(key) } else { annotation_field(key) };
        errors.add(field, "only the pods are queued: move it to the pod template");
    }
}

/// Validates a Deployment or a StatefulSet, and may return a warning. `has_quota` is about a StatefulSet's Workload.
pub fn validate(
    kind: Kind,
    new: Object,
    old: Option<Object>,
    has_quota: bool,
) -> Result<Option<String>, String> {
    let mut errors = FieldErrors::default();
    let old = old.filter(has_queued_template).map(Object::into_stored::<Spec, Value>).transpose()?;
    let Stored::<Spec> { meta, spec, .. } = new.into_stored()?;
    validate_common(&meta, old.as_ref().map(|old| &old.meta), &mut errors);
    let queues =
        old.as_ref().and_then(|old| old.meta.label(keys::QUEUE_NAME)).zip(meta.label(keys::QUEUE_NAME));
    let has_ready_pods = old.as_ref().is_some_and(|old| is_set(&old.status["readyReplicas"]));
    if queues.is_some_and(|(old, new)| old != new) && has_ready_pods && kind == Kind::DEPLOYMENT {
        let problem = "cannot change while a Deployment has ready pods: scale it to 0 first";
        errors.add(label_field(keys::QUEUE_NAME), problem);
    }
    let mut warning = None;
    if kind == Kind::STATEFUL_SET {
        if spec.replicas() > MAX_PODS {
            errors.add("spec.replicas", format!("must be at most {MAX_PODS}"));
        }
        // If it were scaled up again before its last pod had gone, that pod would stay at its old size.
        let has_pods = |old: &Stored<Spec, Value>| {
            old.spec.replicas() > 0 && spec.replicas() > 0
                || old.spec.replicas() == 0 && is_set(&old.status["replicas"])
        };
        if let Some(old) = old.filter(has_pods) {
            let queue_changed = meta.label(keys::QUEUE_NAME) != old.meta.label(keys::QUEUE_NAME);
            let changed = changes_to_quota(&spec, &old.spec, queue_changed);
            if has_quota || has_ready_pods {
                for field in changed {
                    errors.add(field, UNTIL_SCALED_TO_ZERO);
                }
            } else if !changed.is_empty() {
                warning =
                    Some("The change takes effect once you delete the StatefulSet's pods that wait.".into());
            }
        }
    }
    errors.into_result().map(|()| warning).map_err(|errors| errors.to_string())
}

/// Returns the changed fields that would need other quota. Only the count in a StatefulSet's Workload can change while pods use it.
fn changes_to_quota(new: &Spec, old: &Spec, queue_changed: bool) -> Vec<String> {
    let queue = label_field(keys::QUEUE_NAME);
    let request = |spec: &Spec| spec.template.spec().map(|pod| pod_request(&pod));
    let selector = |spec: &Spec| spec.template.spec().map(|pod| pod.node_selector);
    let fields = [
        (&*queue, queue_changed),
        ("spec.template.spec.containers[*].resources", request(new) != request(old)),
        ("spec.template.spec.nodeSelector", selector(new) != selector(old)),
    ];
    fields.into_iter().filter(|(_, changed)| *changed).map(|(field, _)| field.into()).collect()
}

impl Spec {
    fn replicas(&self) -> usize {
        self.replicas.unwrap_or(1)
    }
}
