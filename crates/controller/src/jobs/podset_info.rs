//! Applies and restores pod set info: what is added, as a job starts, to its pod templates for its admission.
//!
//! The info is the flavors' node labels and tolerations, the admission checks' `podSetUpdates`, the admission metadata,
//! and the pod count of a partial admission.

use std::collections::BTreeMap;

use roadstead_api::keys;
use roadstead_api::kueue::{PodSet, PodSetUpdate};
use roadstead_api::pod::Toleration;
use roadstead_api::validation::is_label_value;
use roadstead_model::cluster::Key;
use roadstead_model::devices::claimed_resource;
use roadstead_model::resources::raise_to;
use roadstead_model::workload::WorkloadRequest;
use serde::Deserialize;
use serde_json::{Value, json};

use super::json::{ANNOTATIONS, LABELS, entry, remove, remove_entry, set, set_or_remove};
use super::kind::JobKind;
use super::templates::{
    self, ADMISSION_ANNOTATIONS, ADMISSION_LABELS, NODE_SELECTOR, PODSET_INFO_FIELDS, TOLERATIONS,
};
use super::{Job, is_from_manager};
use crate::config_cache::ConfigCache;
use crate::workloads::slices::{chain_name, is_slice};
use crate::workloads::{Ending, PodSetQuota, Workload};

/// Adds the pod set info to each template. An error says which two values conflict.
pub fn apply(
    kind: &dyn JobKind,
    job: &mut Value,
    workload: &Workload,
    cache: &ConfigCache,
) -> Result<(), String> {
    kind.add_templates(job, &workload.spec.pod_sets);
    for location in templates::locations(kind, job) {
        let name = &location.name;
        let add_info = |template: &mut Value| {
            updates(name, workload, cache).iter().try_for_each(|update| merge(template, update))?;
            add_admission_metadata(template, name, workload);
            // A queued pod needs no annotation, since it is checked against its admission before it is ungated.
            if let Some(requests) = admitted_requests(name, workload, cache).filter(|_| kind.creates_pods()) {
                set(template, &entry(ANNOTATIONS, keys::ADMITTED_REQUESTS), requests);
            }
            Ok::<_, String>(())
        };
        location.edit(job, add_info).transpose()?;
        let pod_set = workload.spec.pod_sets.iter().find(|pod_set| pod_set.name == *name);
        let count = pod_set.and_then(|pod_set| partial_count(pod_set, workload));
        // A job whose `still_needed` pods fit in a partial admission is not resized.
        if let Some(count) = count.filter(|count| location.still_needed.is_none_or(|needed| *count < needed))
        {
            kind.resize(job, name, count);
        }
    }
    Ok(())
}

/// Restores the node selectors, tolerations, gates, metadata and counts from the Workload's pod sets, as Kueue's
/// `RestorePodSetsInfo` does. All other fields are left as they are.
pub fn restore(kind: &dyn JobKind, job: &mut Value, pod_sets: &[PodSet]) {
    restore_counts(kind, job, pod_sets);
    let generated_labels = kind.generated_labels(job);
    templates::edit_each(kind, job, |name, template| {
        let Some(mut original) = templates::original(pod_sets, name) else { return };
        for label in generated_labels.iter().map(|key| entry(LABELS, key)) {
            if let Some(value) = template.pointer(&label) {
                set(&mut original, &label, value.clone());
            }
        }
        for path in PODSET_INFO_FIELDS {
            set_or_remove(template, path, remove(&mut original, path));
        }
        // A prebuilt Workload's template may have these annotations itself, and the job has to look restored.
        ADMISSION_ANNOTATIONS.iter().for_each(|key| remove_entry(template, ANNOTATIONS, key));
        if template["metadata"] == json!({}) && original.get("metadata").is_none() {
            remove(template, "/metadata");
        }
    });
    kind.remove_templates(job);
}

/// Gives each pod set that allows partial admission its count in `pod_sets`. Returns true if any count has changed.
pub fn restore_counts(kind: &dyn JobKind, job: &mut Value, pod_sets: &[PodSet]) -> bool {
    let locations = templates::locations(kind, job);
    let mut has_changed = false;
    for PodSet { name, count, .. } in pod_sets.iter().filter(|pod_set| pod_set.min_count.is_some()) {
        if locations.iter().any(|location| location.name == *name && location.count != *count) {
            kind.resize(job, name, *count);
            has_changed = true;
        }
    }
    has_changed
}

/// Returns how many pods a pod set was admitted with, if the admission is partial.
pub fn partial_count(pod_set: &PodSet, Workload { status, .. }: &Workload) -> Option<i32> {
    let assignment = status.reservation()?.pod_set_assignments.iter().find(|it| it.name == pod_set.name)?;
    assignment.count.filter(|count| pod_set.min_count.is_some() && *count < pod_set.count)
}

/// Returns the failure of a suspended job whose labels, annotations or node selectors conflict with its admission's.
pub fn conflict(job: &Job, workload: &Workload, cache: &ConfigCache) -> Option<Ending> {
    let starts_here = job.kind.starts_when_placed() || workload.status.placed_on().is_none();
    // Looking for an update that could conflict is much cheaper than applying the info.
    let mut all = workload.spec.pod_sets.iter().flat_map(|pod_set| updates(&pod_set.name, workload, cache));
    if !starts_here || all.all(|update| update == PodSetUpdate::default()) {
        return None;
    }
    let conflict = apply(&*job.kind, &mut job.document(), workload, cache).err()?;
    Some(Ending { reason: "FailedToStart", message: format!("The job cannot be started: {conflict}.") })
}

/// Returns a pod set's template, with what its flavors and admission checks have asked for so far.
pub fn admitted_template(
    pod_set: &PodSet,
    workload: &Workload,
    cache: &ConfigCache,
) -> Result<Value, String> {
    let mut template = serde_json::from_str(pod_set.template.json()).map_err(|error| error.to_string())?;
    updates(&pod_set.name, workload, cache).iter().try_for_each(|update| merge(&mut template, update))?;
    Ok(template)
}

/// Returns what the flavors and the admission checks add to one pod set.
fn updates(pod_set: &str, workload: &Workload, cache: &ConfigCache) -> Vec<PodSetUpdate> {
    let assignments = workload.status.assignments().iter().filter(|assignment| assignment.name == pod_set);
    let names = assignments.flat_map(|assignment| assignment.flavors.values());
    let from_flavors = names.filter_map(|name| cache.flavors.get(name.as_str())).map(|flavor| PodSetUpdate {
        node_selector: flavor.spec.node_labels.clone(),
        tolerations: flavor.spec.tolerations.clone(),
        ..PodSetUpdate::default()
    });
    let from_checks = workload.status.admission_checks.iter().flat_map(|check| &check.pod_set_updates);
    from_flavors.chain(from_checks.filter(|update| update.name == pod_set).cloned()).collect()
}

fn merge(template: &mut Value, update: &PodSetUpdate) -> Result<(), String> {
    let PodSetUpdate { labels, annotations, node_selector, tolerations, .. } = update;
    for (map, entries) in [(LABELS, labels), (ANNOTATIONS, annotations), (NODE_SELECTOR, node_selector)] {
        for (key, value) in entries {
            if let Some(present) = template.pointer(&entry(map, key)).filter(|present| *present != value) {
                return Err(format!("its pods need both {present} and {value:?} for {key:?}"));
            }
            set(template, &entry(map, key), value.as_str());
        }
    }
    for toleration in tolerations {
        let mut all = template.pointer(TOLERATIONS).and_then(Value::as_array).cloned().unwrap_or_default();
        if !all.iter().any(|json| Toleration::deserialize(json).is_ok_and(|present| present == *toleration)) {
            all.push(json!(toleration));
            set(template, TOLERATIONS, all);
        }
    }
    Ok(())
}

fn add_admission_metadata(template: &mut Value, pod_set: &str, workload: &Workload) {
    let cluster_queue = workload.status.reservation().map(|admission| admission.cluster_queue.as_str());
    let from_manager = is_from_manager(&workload.meta).then_some("true");
    let values = [Some(pod_set), Some(workload.spec.queue_name.as_str()), cluster_queue, from_manager];
    for (label, value) in ADMISSION_LABELS.into_iter().zip(values) {
        // The name of a queue may be too long for a label.
        if let Some(value) = value.filter(|value| is_label_value(value)) {
            set(template, &entry(LABELS, label), value);
        }
    }
    set(template, &entry(ANNOTATIONS, keys::WORKLOAD), workload.meta.key.name());
    let chain = is_slice(workload).then(|| chain_name(workload));
    set_or_remove(template, &entry(ANNOTATIONS, keys::SLICE_NAME), chain.as_ref().map(Key::name));
}

/// Returns the admitted requests of one pod as `resource=amount,...`. A resource with no amount has no limit. The API
/// server compares each new pod with this text, to decide whether the webhook has to check the pod's size.
fn admitted_requests(name: &str, workload: &Workload, cache: &ConfigCache) -> Option<String> {
    let template = &workload.spec.pod_sets.iter().find(|pod_set| pod_set.name == name)?.template;
    let namespace = workload.meta.key.namespace().unwrap_or_default();
    let mut request = cache.effective_requests.request(namespace, template.spec().ok()?);
    if let Some(observed) = WorkloadRequest::of(workload).observed.and_then(|all| all.pod_sets.get(name)) {
        raise_to(&mut request, observed);
    }
    // The webhook checks every pod that has claims.
    request.retain(|resource, _| claimed_resource(resource).is_none());
    let mut entries =
        BTreeMap::from_iter(request.iter().map(|(resource, amount)| (resource.as_str(), amount.to_string())));
    let quota = PodSetQuota::of(workload, name, cache)?;
    entries.extend(quota.uncharged().map(|resource| (resource, String::new())));
    Some(Vec::from_iter(entries.iter().map(|(resource, amount)| format!("{resource}={amount}"))).join(","))
}
