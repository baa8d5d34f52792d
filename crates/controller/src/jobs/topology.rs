//! Reads the topology requests in a job's templates, and gates the pods until each has its topology domain.

use roadstead_api::keys;
use roadstead_api::kueue::{PodSetAssignment, TopologyError, TopologyRequest, topology_error};
use roadstead_api::validation::FieldError;
use roadstead_model::spelling::topology_key_warning;
use serde_json::Value;

use super::json::{ANNOTATIONS, annotation, entry, field_name, set};
use super::kind::{JobKind, PodSetLocation};
use super::{Job, templates};
use crate::config_cache::ConfigCache;
use crate::workloads::Workload;
use crate::workloads::slices::is_slice;

/// Returns one request for each pod set.
pub fn requests(job: &Value, locations: &[PodSetLocation]) -> Result<Vec<TopologyRequest>, FieldError> {
    let to_error = |location: &PodSetLocation, TopologyError { setting, problem }| {
        let annotations = field_name(&location.pointer_to(ANNOTATIONS));
        FieldError::new(format!("{annotations}[{}]", setting.annotation), problem)
    };
    let read = |location: &PodSetLocation| {
        let stored = location.template(job);
        let templates = || location.effective.iter().chain(stored.as_deref());
        let find = |key: &str| templates().find_map(|template| annotation(template, key));
        let request = location.topology.clone().with_annotations(find);
        request.map_err(|fault| to_error(location, fault))
    };
    let requests = locations.iter().map(read).collect::<Result<Vec<_>, _>>()?;
    // A pod is only a part of its pod set and of its group, so those are validated on the Workload.
    let is_pod = locations.iter().any(|location| location.template_path.is_empty());
    let counts = locations.iter().map(|location| if is_pod { 0 } else { location.count });
    let fault = topology_error(requests.iter().map(Some).zip(counts), !is_pod);
    fault.and_then(|(index, fault)| Some(to_error(locations.get(index)?, fault))).map_or(Ok(requests), Err)
}

/// Returns a warning about a topology annotation that is misspelt or in the wrong place.
pub fn near_miss(job: &Job) -> Option<String> {
    let own = Vec::from_iter(job.meta.annotations.keys().map(String::as_str));
    if !job.kind.creates_pods() {
        return topology_key_warning(&[], own);
    }
    let templates = Vec::from_iter(job.pod_sets.iter().map(templates::to_json));
    let annotations = templates.iter().filter_map(|template| template.pointer(ANNOTATIONS)?.as_object());
    topology_key_warning(&own, annotations.flat_map(|map| map.keys()).map(String::as_str))
}

/// Gates each pod set that has a topology assignment, or would get one by growing. Its pods are recognised by a
/// topology annotation.
pub fn add_gates(kind: &dyn JobKind, job: &mut Value, workload: &Workload, cache: &ConfigCache) {
    let needs_gate = |pod_set: &&PodSetAssignment| {
        let has_topology = || pod_set.flavors.values().any(|flavor| cache.topology_of(flavor).is_some());
        pod_set.topology_assignment.is_some() || is_slice(workload) && has_topology()
    };
    let assigned = || workload.status.assignments().iter().filter(needs_gate);
    let locations = assigned().next().map(|_| templates::locations(kind, job)).unwrap_or_default();
    for location in locations.iter().filter(|location| assigned().any(|it| it.name == location.name)) {
        location.edit(job, |template| {
            let has_request =
                |template: &Value| TopologyRequest::is_in_annotations(|key| annotation(template, key));
            if !location.effective.iter().chain([&*template]).any(has_request) {
                set(template, &entry(ANNOTATIONS, keys::UNCONSTRAINED_TOPOLOGY), "true");
            }
            templates::add_gate(template, keys::TOPOLOGY_GATE);
        });
    }
}
