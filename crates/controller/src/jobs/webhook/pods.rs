//! The webhook logic for pods: the role hash, membership of groups, and the changes that are allowed.

use roadstead_api::keys;
use roadstead_api::pod::PodSpec;
use roadstead_api::validation::{FieldErrors, is_dns_label, is_dns_subdomain};
use roadstead_model::cluster::{Meta, Object};
use roadstead_model::resources::pod_request;
use roadstead_model::text::fingerprint;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{annotation_field, label_field, set_entry};
use crate::jobs::json::{ANNOTATIONS, LABELS, items};
use crate::jobs::kinds::pod::{gates, is_ours, set_our_gates};
use crate::jobs::pod_group::{MAX_PODS, is_not_retriable};
use crate::jobs::{Job, json, pod_group, stateful_set_group_name};

/// The fields that are hashed into a pod's role. These fields, in this order, give the same hash as Kueue's.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct RoleFields {
    affinity: RawField,
    containers: Option<Vec<ContainerFields>>,
    init_containers: Option<Vec<ContainerFields>>,
    node_selector: RawField,
    overhead: RawField,
    priority: RawField,
    resource_claims: RawField,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "serialize_requests")]
    resources: Option<Requests>,
    runtime_class_name: RawField,
    tolerations: RawField,
    topology_spread_constraints: RawField,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct ContainerFields {
    ports: RawField,
    resources: Requests,
}

#[derive(Default, Serialize, Deserialize)]
struct Requests {
    requests: RawField,
}

/// A field, in the exact text that the API server sent.
type RawField = Option<Box<RawValue>>;

#[derive(Serialize, Deserialize)]
struct Spec<T> {
    spec: T,
}

fn serialize_requests<S: serde::Serializer>(resources: &Option<Requests>, to: S) -> Result<S::Ok, S::Error> {
    resources.as_ref().map(|resources| &resources.requests).serialize(to)
}

pub fn role_hash(pod: &Object) -> Result<String, String> {
    let fields =
        serde_json::to_string(&pod.read::<Spec<RoleFields>>()?).map_err(|error| error.to_string())?;
    Ok(fingerprint(&[&fields], 8))
}

/// Marks a new pod as queued. A parent's pod gets no finalizer, which would delay a replacement of the same name.
pub fn mark_as_queued(pod: &mut Value, role: &str) {
    json::set(pod, &json::entry(LABELS, keys::MANAGED), "true");
    if json::annotation(pod, keys::ROLE).is_none() {
        json::set(pod, &json::entry(ANNOTATIONS, keys::ROLE), role);
    }
    if json::annotation(pod, keys::SUSPENDING_PARENT).is_none() {
        let others = items(&pod["metadata"]["finalizers"]).filter(|name| *name != keys::MANAGED).cloned();
        json::set(pod, "/metadata/finalizers", Value::from_iter(others.chain([keys::MANAGED.into()])));
    }
}

/// Makes a pod a member of its StatefulSet's group. That is a serving group, which starts with its first pod.
pub fn join_stateful_set(pod: &mut Value, set: &Object) -> Result<(), String> {
    let spec = set.read::<Spec<Value>>()?.spec;
    let replicas = spec["replicas"].as_u64().unwrap_or(1).max(1).to_string();
    let ordinal = pod["metadata"]["labels"]["apps.kubernetes.io/pod-index"].as_str();
    let first_ordinal = spec["ordinals"]["start"].as_u64().unwrap_or(0);
    if let Some(index) = ordinal.and_then(|text| text.parse::<u64>().ok()?.checked_sub(first_ordinal)) {
        json::set(pod, &json::entry(LABELS, keys::GROUP_INDEX), index.to_string());
    }
    let prebuilt = set.meta.annotation_or_label(keys::PREBUILT_WORKLOAD);
    let group = stateful_set_group_name(&set.meta);
    let annotations = [
        (keys::GROUP_NAME, &*group),
        (keys::GROUP_SIZE, &replicas),
        (keys::GROUP_FAST, "true"),
        (keys::GROUP_SERVING, "true"),
        (keys::ROLE, "main"),
    ];
    let gates = set.meta.annotation(keys::ADMISSION_GATED_BY).map(|gates| (keys::ADMISSION_GATED_BY, gates));
    let prebuilt = prebuilt.map(|name| (keys::PREBUILT_WORKLOAD, name));
    for (key, value) in annotations.into_iter().chain(prebuilt).chain(gates) {
        json::set(pod, &json::entry(ANNOTATIONS, key), value);
    }
    Ok(())
}

/// Keeps a pod's role, and its gates or its pod set info, through an update. Other controllers may remove their gates.
pub fn keep_gates(old: &Job, pod: &mut Value) -> Option<&'static str> {
    let before = &old.document();
    set_entry(pod, ANNOTATIONS, keys::ROLE, old.meta.annotation(keys::ROLE));
    if !old.is_suspended() {
        set_entry(pod, LABELS, keys::POD_SET, old.meta.label(keys::POD_SET));
        super::keep_tolerations(pod, before);
        return None;
    }
    if old.kind.is_suspended(pod) {
        return None;
    }
    set_our_gates(pod, gates(before).filter(|gate| is_ours(gate)).cloned());
    Some("The pod keeps the queue's scheduling gates until it is admitted.")
}

pub fn validate_group(pod: &Meta, errors: &mut FieldErrors) {
    let name_field = if pod.annotation(keys::GROUP_NAME).is_some() { annotation_field } else { label_field };
    let Some(name) = pod.annotation_or_label(keys::GROUP_NAME) else {
        if pod.annotation(keys::GROUP_SIZE).is_some() {
            let problem = format!("name the group, or remove {}", keys::GROUP_SIZE);
            errors.add(label_field(keys::GROUP_NAME), problem);
        }
        return;
    };
    if !is_dns_subdomain(name) {
        errors.add(name_field(keys::GROUP_NAME), "use lower-case letters, digits, '-' or '.'");
    }
    if pod_group::size(pod).is_none() {
        let problem = format!("must be the number of pods in the group, from 1 to {MAX_PODS}");
        errors.add(annotation_field(keys::GROUP_SIZE), problem);
    }
    if pod.annotation(keys::ROLE).is_some_and(|role| !is_dns_label(role)) {
        let problem = "leave it out, or use up to 63 lower-case letters, digits or '-'";
        errors.add(annotation_field(keys::ROLE), problem);
    }
    if pod.annotation_or_label(keys::PREBUILT_WORKLOAD).is_some_and(|prebuilt| prebuilt != name) {
        errors.add(annotation_field(keys::PREBUILT_WORKLOAD), "must be the name of the pod's group");
    }
}

pub fn validate_update(pod: &Job, old: &Job, errors: &mut FieldErrors) {
    let problem = "cannot change: delete the pod and create it again";
    for key in [keys::GROUP_NAME, keys::GROUP_SERVING, keys::GROUP_FAST] {
        if pod.meta.annotation_or_label(key) != old.meta.annotation_or_label(key) {
            let field = if old.meta.label(key).is_some() { label_field(key) } else { annotation_field(key) };
            errors.add(field, problem);
        }
    }
    if is_not_retriable(old) && !is_not_retriable(pod) {
        errors.add(annotation_field(keys::RETRIABLE), problem);
    }
}

/// Refuses a resize that raises the requests of a pod that runs under an admission.
pub fn validate_resize(pod: &Object, old: &Object) -> Result<(), String> {
    let request = |pod: &Object| pod.read::<Spec<PodSpec>>().map(|pod| pod_request(&pod.spec));
    let (before, after) = (request(old)?, request(pod)?);
    match after.iter().find(|(name, amount)| **amount > before.get(*name).copied().unwrap_or_default()) {
        Some((name, _)) => Err(format!(
            "spec.containers: a queued pod cannot be given more {name} while it runs: submit it again"
        )),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures;

    fn role_of(container: Value) -> String {
        let pod = json!({"metadata": {}, "spec": {"containers": [container]}});
        role_hash(&fixtures::object(&pod)).unwrap()
    }

    #[test]
    fn a_role_is_hashed_as_kueue_hashes_it_and_only_from_scheduling_fields() {
        assert_eq!(role_of(json!({"name": "a", "image": "one", "resources": {"requests": {}}})), "a9f06f3a");
        assert_eq!(role_of(json!({"name": "b", "image": "two", "resources": {"requests": {}}})), "a9f06f3a");
        assert_ne!(role_of(json!({"resources": {"requests": {"cpu": "1"}}})), "a9f06f3a");
    }
}
