//! A job's pod templates: as its owner wrote them, and dressed for a start with what its admission adds.

use std::collections::BTreeMap;

use roadstead_api::keys;
use roadstead_api::kueue::{PodSet, PodSetUpdate};
use roadstead_api::pod::Toleration;
use roadstead_api::validation::is_label_value;
use roadstead_model::resources::raise;
use roadstead_model::workload::WorkloadRequest;
use serde_json::{Value, json};

use super::additions::Additions;
use super::json::{entry, remove, remove_entry, set};
use super::kind::{JobKind, PodSetAt};
use super::topology;
use crate::config_cache::ConfigCache;
use crate::workloads::{Allowance, Workload};

pub const LABELS: &str = "/metadata/labels";
pub const ANNOTATIONS: &str = "/metadata/annotations";
pub const NODE_SELECTOR: &str = "/spec/nodeSelector";
pub const TOLERATIONS: &str = "/spec/tolerations";
pub const SCHEDULING_GATES: &str = "/spec/schedulingGates";
/// What a start may change, and so what a stop puts back.
pub const CHANGED_BY_A_START: [&str; 5] = [LABELS, ANNOTATIONS, NODE_SELECTOR, TOLERATIONS, SCHEDULING_GATES];
pub const OUR_LABELS: [&str; 4] =
    [keys::POD_SET, keys::LOCAL_QUEUE_NAME, keys::CLUSTER_QUEUE_NAME, keys::WORKER_POD];
/// With the label of its pod set, these tie a pod to its admission.
pub const MARK_ANNOTATIONS: [&str; 3] = [keys::WORKLOAD, keys::ADMITTED_REQUESTS, keys::ADDED_AT_START];

/// None, for a job that cannot be understood.
fn places(kind: &dyn JobKind, job: &Value) -> Vec<PodSetAt> {
    kind.pod_sets(job).unwrap_or_default()
}

pub fn have_podset_info(job: &Value, places: &[PodSetAt]) -> bool {
    have_annotation(job, places, keys::WORKLOAD)
}

pub fn have_annotation(job: &Value, places: &[PodSetAt], key: &str) -> bool {
    let mark = entry(ANNOTATIONS, key);
    places.iter().any(|at| job.pointer(&format!("{}{mark}", at.template_path)).is_some())
}

/// Calls `edit` with each pod set's name and template.
pub fn each_template(kind: &dyn JobKind, job: &mut Value, mut edit: impl FnMut(&str, &mut Value)) {
    for at in places(kind, job) {
        if let Some(template) = job.pointer_mut(&at.template_path) {
            edit(&at.name, template);
        }
    }
}

pub fn original(pod_sets: &[PodSet], name: &str) -> Option<Value> {
    serde_json::from_str(pod_sets.iter().find(|pod_set| pod_set.name == name)?.template.json()).ok()
}

pub fn drop_generated_labels(kind: &dyn JobKind, job: &mut Value) {
    let generated = kind.generated_labels(job);
    each_template(kind, job, |_, template| {
        generated.iter().for_each(|label| remove_entry(template, LABELS, label))
    });
}

/// Puts back what a start added. `kubectl apply` replaces lists, and with them any templates that are in one.
pub fn keep_additions(kind: &dyn JobKind, job: &mut Value, before: &Value, pod_sets: &[PodSet]) {
    if places(kind, job).iter().any(|at| job.pointer(&at.template_path).is_none()) {
        kind.add_templates(job, pod_sets);
    }
    let earlier = places(kind, before);
    each_template(kind, job, |name, template| {
        let at = earlier.iter().find(|at| at.name == name);
        let Some(dressed) = at.and_then(|at| before.pointer(&at.template_path)) else { return };
        keep_tolerations(template, dressed);
        topology::keep_gate(template, dressed);
        for map in [LABELS, ANNOTATIONS, NODE_SELECTOR] {
            for (key, value) in dressed.pointer(map).and_then(Value::as_object).into_iter().flatten() {
                let is_mark = key == keys::POD_SET || MARK_ANNOTATIONS.contains(&key.as_str());
                if is_mark || template.pointer(&entry(map, key)).is_none() {
                    set(template, &entry(map, key), value.clone());
                }
            }
        }
    });
}

/// The paths of the node selectors that no longer have all that they had `before`.
pub fn changed_node_labels(kind: &dyn JobKind, job: &Value, before: &Value) -> Vec<String> {
    let selector = |job: &Value, at: &PodSetAt| {
        let labels = job.pointer(&format!("{}{NODE_SELECTOR}", at.template_path)).and_then(Value::as_object);
        labels.cloned().unwrap_or_default()
    };
    let earlier = places(kind, before);
    let is_changed = |at: &PodSetAt| {
        let (now, twin) = (selector(job, at), earlier.iter().find(|twin| twin.name == at.name));
        twin.is_some_and(|twin| selector(before, twin).iter().any(|(key, value)| now.get(key) != Some(value)))
    };
    places(kind, job)
        .into_iter()
        .filter(is_changed)
        .map(|at| format!("{}{NODE_SELECTOR}", at.template_path))
        .collect()
}

pub fn keep_tolerations(template: &mut Value, dressed: &Value) {
    let written = template.pointer(TOLERATIONS).and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
    if let Some(all) =
        dressed.pointer(TOLERATIONS).and_then(Value::as_array).filter(|all| all.starts_with(written))
    {
        set(template, TOLERATIONS, all.clone());
    }
}

/// How many pods a pod set was admitted with, if it had to do without some.
pub fn shrunk_to(pod_set: &PodSet, Workload { status, .. }: &Workload) -> Option<i32> {
    let given = status.reservation()?.pod_set_assignments.iter().find(|given| given.name == pod_set.name)?;
    given.count.filter(|count| pod_set.min_count.is_some() && *count < pod_set.count)
}

/// Gives each pod set that may shrink the count that it has in `pod_sets`, and says whether any had another.
pub fn restore_counts(kind: &dyn JobKind, job: &mut Value, pod_sets: &[PodSet]) -> bool {
    let present = places(kind, job);
    let differs =
        |pod_set: &&PodSet| present.iter().any(|at| at.name == pod_set.name && at.count != pod_set.count);
    let changed: Vec<_> =
        pod_sets.iter().filter(|pod_set| pod_set.min_count.is_some()).filter(differs).collect();
    changed.iter().for_each(|pod_set| kind.resize(job, &pod_set.name, pod_set.count));
    !changed.is_empty()
}

/// Undoes a start, and touches nothing else.
pub fn restore_podset_info(kind: &dyn JobKind, job: &mut Value, pod_sets: &[PodSet]) {
    restore_counts(kind, job, pod_sets);
    let generated = kind.generated_labels(job).iter().map(|label| entry(LABELS, label)).collect::<Vec<_>>();
    each_template(kind, job, |name, template| {
        let Some(mut original) = original(pod_sets, name) else { return };
        for label in &generated {
            if let Some(value) = template.pointer(label) {
                set(&mut original, label, value.clone());
            }
        }
        for path in CHANGED_BY_A_START {
            match remove(&mut original, path) {
                Some(value) => set(template, path, value),
                None => drop(remove(template, path)),
            }
        }
        // A prebuilt Workload may carry the mark itself, and the job has to be seen to be undressed.
        MARK_ANNOTATIONS.iter().for_each(|key| remove_entry(template, ANNOTATIONS, key));
        if template["metadata"] == json!({}) && original.get("metadata").is_none() {
            remove(template, "/metadata");
        }
    });
    kind.remove_templates(job);
}

/// Adds what the Workload's flavors and checks ask for. An error says which of them clash.
pub fn apply_podset_info(
    kind: &dyn JobKind,
    job: &mut Value,
    workload: &Workload,
    cache: &ConfigCache,
) -> Result<(), String> {
    kind.add_templates(job, &workload.spec.pod_sets);
    for at in places(kind, job) {
        if let Some(template) = job.pointer_mut(&at.template_path) {
            additions(&at.name, workload, cache).iter().try_for_each(|update| add(template, update))?;
            mark(template, &at.name, workload);
            // A queued pod is checked against its admission before its gate is lifted.
            if let Some(request) = admitted_request(&at.name, workload, cache).filter(|_| kind.creates_pods())
            {
                set(template, &entry(ANNOTATIONS, keys::ADMITTED_REQUESTS), request);
            }
        }
        // A job that needs no more pods than it was given is left as it is.
        let asked = workload.spec.pod_sets.iter().find(|pod_set| pod_set.name == at.name);
        let shrunk = asked.and_then(|asked| shrunk_to(asked, workload));
        if let Some(count) = shrunk.filter(|count| at.still_needed.is_none_or(|needed| *count < needed)) {
            kind.resize(job, &at.name, count);
        }
    }
    Ok(())
}

/// What the API server compares a new pod with, to decide whether the webhook has to judge its size. A resource
/// with no amount has no limit.
fn admitted_request(pod_set: &str, workload: &Workload, cache: &ConfigCache) -> Option<String> {
    let template = &workload.spec.pod_sets.iter().find(|it| it.name == pod_set)?.template;
    let namespace = workload.meta.key.namespace().unwrap_or_default();
    let mut request = cache.effective_requests.request(namespace, template.spec().ok()?);
    let observed = WorkloadRequest::of(workload).observed.and_then(|it| it.pod_sets.get(pod_set));
    observed.into_iter().for_each(|observed| raise(&mut request, observed));
    let mut entries =
        BTreeMap::from_iter(request.iter().map(|(name, amount)| (name.as_str(), amount.to_string())));
    entries.extend(Allowance::of(workload, pod_set, cache)?.uncharged().map(|name| (name, String::new())));
    Some(Vec::from_iter(entries.iter().map(|(resource, amount)| format!("{resource}={amount}"))).join(","))
}

/// Records in each template what the start has added to it, if the job's operator needs that.
pub fn record_additions(kind: &dyn JobKind, job: &mut Value, workload: &Workload) {
    if kind.merges_into_children() {
        each_template(kind, job, |name, template| {
            Additions::record_in(template, &original(&workload.spec.pod_sets, name).unwrap_or_default());
        });
    }
}

/// The template of a pod set, with what its flavors and checks have asked for so far.
pub fn as_admitted(pod_set: &PodSet, workload: &Workload, cache: &ConfigCache) -> Result<Value, String> {
    let mut template = serde_json::from_str(pod_set.template.json()).map_err(|error| error.to_string())?;
    additions(&pod_set.name, workload, cache).iter().try_for_each(|update| add(&mut template, update))?;
    Ok(template)
}

/// Whether a start has anything to add that could clash. It is much cheaper to ask this than to try.
pub fn may_clash(workload: &Workload, cache: &ConfigCache) -> bool {
    let mut updates =
        workload.spec.pod_sets.iter().flat_map(|pod_set| additions(&pod_set.name, workload, cache));
    updates.any(|update| update != PodSetUpdate::default())
}

fn additions(pod_set: &str, workload: &Workload, cache: &ConfigCache) -> Vec<PodSetUpdate> {
    let flavors = workload
        .status
        .assignments()
        .iter()
        .filter(|given| given.name == pod_set)
        .flat_map(|given| given.flavors.values());
    let from_flavors =
        flavors.filter_map(|name| cache.flavors.get(name.as_str())).map(|flavor| PodSetUpdate {
            node_selector: flavor.spec.node_labels.clone(),
            tolerations: flavor.spec.tolerations.clone(),
            ..PodSetUpdate::default()
        });
    let from_checks = workload.status.admission_checks.iter().flat_map(|check| &check.pod_set_updates);
    from_flavors.chain(from_checks.filter(|update| update.name == pod_set).cloned()).collect()
}

fn add(template: &mut Value, update: &PodSetUpdate) -> Result<(), String> {
    for (map, entries) in
        [(LABELS, &update.labels), (ANNOTATIONS, &update.annotations), (NODE_SELECTOR, &update.node_selector)]
    {
        for (key, value) in entries {
            if let Some(present) = template.pointer(&entry(map, key)).filter(|present| *present != value) {
                return Err(format!("its pods need both {present} and {value:?} for {key:?}"));
            }
            set(template, &entry(map, key), value.as_str());
        }
    }
    for toleration in &update.tolerations {
        let mut present =
            template.pointer(TOLERATIONS).and_then(Value::as_array).cloned().unwrap_or_default();
        if !present.iter().any(|each| {
            serde_json::from_value::<Toleration>(each.clone()).is_ok_and(|each| each == *toleration)
        }) {
            present.push(json!(toleration));
            set(template, TOLERATIONS, present);
        }
    }
    Ok(())
}

fn mark(template: &mut Value, pod_set: &str, workload: &Workload) {
    let cluster_queue = workload.status.reservation().map(|admission| admission.cluster_queue.as_str());
    let from_manager = workload.meta.label(keys::ORIGIN).map(|_| "true");
    let values = [Some(pod_set), Some(workload.spec.queue_name.as_str()), cluster_queue, from_manager];
    for (label, value) in OUR_LABELS.into_iter().zip(values) {
        // The name of a queue may be too long for a label.
        if let Some(value) = value.filter(|value| is_label_value(value)) {
            set(template, &entry(LABELS, label), value);
        }
    }
    set(template, &entry(ANNOTATIONS, keys::WORKLOAD), workload.meta.key.name());
}
