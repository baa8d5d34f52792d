//! What a job's pod templates ask of a topology, and the gate that holds their pods until each has its domain.

use roadstead_api::keys;
use roadstead_api::kueue::{TopologyFault, TopologyRequest, topology_fault};
use roadstead_api::validation::FieldError;
use roadstead_model::spelling::near_miss_of_topology;
use serde_json::{Value, json};

use super::Job;
use super::fields::field_name;
use super::json::{annotation, entry, set};
use super::kind::{JobKind, PodSetAt};
use super::kinds::pod::{GATES, gates};
use super::templates::ANNOTATIONS;
use crate::workloads::Workload;

/// One for each pod set.
pub fn requests(job: &Value, places: &[PodSetAt]) -> Result<Vec<TopologyRequest>, FieldError> {
    let blame = |at: &PodSetAt, TopologyFault { setting, problem }| {
        let annotations = field_name(&format!("{}{ANNOTATIONS}", at.template_path));
        FieldError::new(format!("{annotations}[{}]", setting.annotation), problem)
    };
    let read = |at: &PodSetAt| {
        let templates = || at.effective.iter().chain(job.pointer(&at.template_path));
        let request = at.topology.clone().annotated(|key| templates().find_map(|it| annotation(it, key)));
        request.map_err(|fault| blame(at, fault))
    };
    let requests = places.iter().map(read).collect::<Result<Vec<_>, _>>()?;
    // A pod is only part of its pod set, and of its group. Those are checked on their Workload.
    let is_pod = places.iter().any(|at| at.template_path.is_empty());
    let each = requests.iter().zip(places).map(|(it, at)| (Some(it), if is_pod { 0 } else { at.count }));
    let fault = topology_fault(each, !is_pod).and_then(|(index, it)| Some(blame(places.get(index)?, it)));
    fault.map_or(Ok(requests), Err)
}

/// A warning about an annotation that was meant to ask for one.
pub fn near_miss(job: &Job) -> Option<String> {
    let own = Vec::from_iter(job.meta.annotations.keys().map(String::as_str));
    if !job.kind.creates_pods() {
        return near_miss_of_topology(&[], own);
    }
    let templates = job.pod_sets.iter().filter_map(|it| serde_json::from_str(it.template.json()).ok());
    let templates: Vec<Value> = templates.collect();
    let keys =
        templates.iter().filter_map(|it| it.pointer(ANNOTATIONS)?.as_object()).flat_map(|it| it.keys());
    near_miss_of_topology(&own, keys.map(String::as_str))
}

/// Gates the pod sets that have seats. An annotation is what tells their pods from those that have none.
pub fn gate(kind: &dyn JobKind, job: &mut Value, Workload { status, .. }: &Workload) {
    let seated = || status.assignments().iter().filter(|it| it.topology_assignment.is_some());
    let places = seated().next().and_then(|_| kind.pod_sets(job).ok()).unwrap_or_default();
    for at in places.iter().filter(|at| seated().any(|it| it.name == at.name)) {
        let Some(template) = job.pointer_mut(&at.template_path) else { continue };
        if !at
            .effective
            .iter()
            .chain([&*template])
            .any(|it| TopologyRequest::is_in(|key| annotation(it, key)))
        {
            set(template, &entry(ANNOTATIONS, keys::UNCONSTRAINED_TOPOLOGY), "true");
        }
        add_gate(template);
    }
}

pub fn keep_gate(template: &mut Value, dressed: &Value) {
    if is_gated(dressed) {
        add_gate(template);
    }
}

fn is_gated(template: &Value) -> bool {
    gates(template).any(|gate| gate["name"] == keys::TOPOLOGY_GATE)
}

fn add_gate(template: &mut Value) {
    if !is_gated(template) {
        let all = Value::from_iter(gates(template).cloned().chain([json!({"name": keys::TOPOLOGY_GATE})]));
        set(template, GATES, all);
    }
}
