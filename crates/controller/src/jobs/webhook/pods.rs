//! What the webhooks do to a pod.

use ring::digest::{SHA256, digest};
use roadstead_api::keys;
use roadstead_api::pod::PodSpec;
use roadstead_api::validation::{FieldErrors, is_dns_label, is_dns_subdomain};
use roadstead_model::cluster::{Meta, Object};
use roadstead_model::resources::pod_request;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{annotation, keep};
use crate::jobs::fields::items;
use crate::jobs::kinds::pod::{gates, is_ours, set_our_gates};
use crate::jobs::pod_group::MOST_PODS;
use crate::jobs::templates::{ANNOTATIONS, LABELS};
use crate::jobs::{Job, group_name, json, pod_group, templates};

/// What makes a pod's role. The fields, and their order, give the same hash as Kueue's.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Shape {
    affinity: Part,
    containers: Option<Vec<ContainerShape>>,
    init_containers: Option<Vec<ContainerShape>>,
    node_selector: Part,
    overhead: Part,
    priority: Part,
    resource_claims: Part,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "requests_alone")]
    resources: Option<Requests>,
    runtime_class_name: Part,
    tolerations: Part,
    topology_spread_constraints: Part,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct ContainerShape {
    ports: Part,
    resources: Requests,
}

#[derive(Default, Serialize, Deserialize)]
struct Requests {
    requests: Part,
}

/// As the API server spelt it.
type Part = Option<Box<RawValue>>;

#[derive(Serialize, Deserialize)]
struct Spec<T> {
    spec: T,
}

fn requests_alone<S: serde::Serializer>(resources: &Option<Requests>, to: S) -> Result<S::Ok, S::Error> {
    resources.as_ref().map(|resources| &resources.requests).serialize(to)
}

pub fn role(pod: &Object) -> Result<String, String> {
    let shape = serde_json::to_vec(&pod.read::<Spec<Shape>>()?).map_err(|error| error.to_string())?;
    Ok(digest(&SHA256, &shape).as_ref().iter().take(4).map(|byte| format!("{byte:02x}")).collect())
}

/// Marks a new pod as queued. A parent that replaces its pods under the same name is not kept waiting by a
/// finalizer.
pub fn mark(pod: &mut Value, role: &str) {
    json::set(pod, &json::entry(LABELS, keys::MANAGED), "true");
    if json::annotation(pod, keys::ROLE).is_none() {
        json::set(pod, &json::entry(ANNOTATIONS, keys::ROLE), role);
    }
    if json::annotation(pod, keys::SUSPENDING_PARENT).is_none() {
        let others = items(&pod["metadata"]["finalizers"]).filter(|each| *each != keys::MANAGED).cloned();
        json::set(pod, "/metadata/finalizers", Value::from_iter(others.chain([keys::MANAGED.into()])));
    }
}

/// The pods of a StatefulSet are one group, which starts with the first of them and never ends.
pub fn join_stateful_set(pod: &mut Value, set: &Object) -> Result<(), String> {
    let spec = set.read::<Spec<Value>>()?.spec;
    let replicas = spec["replicas"].as_u64().unwrap_or(1).max(1).to_string();
    let ordinal =
        pod["metadata"]["labels"]["apps.kubernetes.io/pod-index"].as_str().and_then(|it| it.parse().ok());
    if let Some(rank) =
        ordinal.and_then(|it: u64| it.checked_sub(spec["ordinals"]["start"].as_u64().unwrap_or(0)))
    {
        json::set(pod, &json::entry(LABELS, keys::GROUP_INDEX), rank.to_string());
    }
    let prebuilt = set.meta.annotation_or_label(keys::PREBUILT_WORKLOAD);
    let group = group_name(&set.meta);
    let marks = [
        (keys::GROUP_NAME, &*group),
        (keys::GROUP_SIZE, &replicas),
        (keys::GROUP_FAST, "true"),
        (keys::GROUP_SERVING, "true"),
        (keys::ROLE, "main"),
    ];
    let gates = set.meta.annotation(keys::ADMISSION_GATED_BY).map(|gates| (keys::ADMISSION_GATED_BY, gates));
    let prebuilt = prebuilt.map(|name| (keys::PREBUILT_WORKLOAD, name));
    for (key, value) in marks.into_iter().chain(prebuilt).chain(gates) {
        json::set(pod, &json::entry(ANNOTATIONS, key), value);
    }
    Ok(())
}

/// Another controller's gates are its own to lift.
pub fn keep_hold(old: &Job, before: &Value, pod: &mut Value) -> Option<&'static str> {
    keep(pod, ANNOTATIONS, keys::ROLE, old.meta.annotation(keys::ROLE));
    if !old.is_suspended() {
        keep(pod, LABELS, keys::POD_SET, old.meta.label(keys::POD_SET));
        templates::keep_tolerations(pod, before);
        return None;
    }
    let lifted = !old.kind.is_suspended(pod);
    lifted.then(|| set_our_gates(pod, gates(before).filter(|gate| is_ours(gate)).cloned()))?;
    Some("The pod keeps the queue's scheduling gates until it is admitted.")
}

pub fn check_group(pod: &Meta, errors: &mut FieldErrors) {
    let name_field = || if pod.annotation(keys::GROUP_NAME).is_some() { annotation } else { super::label };
    let Some(name) = pod.annotation_or_label(keys::GROUP_NAME) else {
        if pod.annotation(keys::GROUP_SIZE).is_some() {
            errors.add(
                super::label(keys::GROUP_NAME),
                format!("name the group, or remove {}", keys::GROUP_SIZE),
            );
        }
        return;
    };
    if !is_dns_subdomain(name) {
        errors.add(name_field()(keys::GROUP_NAME), "use lower-case letters, digits, '-' or '.'");
    }
    if pod_group::size(pod).is_none() {
        errors.add(
            annotation(keys::GROUP_SIZE),
            format!("must be the number of pods in the group, from 1 to {MOST_PODS}"),
        );
    }
    if pod.annotation(keys::ROLE).is_some_and(|role| !is_dns_label(role)) {
        errors.add(annotation(keys::ROLE), "leave it out, or use up to 63 lower-case letters, digits or '-'");
    }
    if pod.annotation_or_label(keys::PREBUILT_WORKLOAD).is_some_and(|prebuilt| prebuilt != name) {
        errors.add(annotation(keys::PREBUILT_WORKLOAD), "must be the name of the pod's group");
    }
}

pub fn check_update(pod: &Job, old: &Job, errors: &mut FieldErrors) {
    let fixed = "cannot change: delete the pod and create it again";
    for key in [keys::GROUP_NAME, keys::GROUP_SERVING, keys::GROUP_FAST] {
        if pod.meta.annotation_or_label(key) != old.meta.annotation_or_label(key) {
            errors
                .add(if old.meta.label(key).is_some() { super::label(key) } else { annotation(key) }, fixed);
        }
    }
    let is_last_try = |pod: &Job| pod.meta.annotation(keys::RETRIABLE) == Some("false");
    if is_last_try(old) && !is_last_try(pod) {
        errors.add(annotation(keys::RETRIABLE), fixed);
    }
}

/// A pod that was started by its admission, or whose job was, may be resized but not made larger.
pub fn check_resize(pod: &Object, old: &Object) -> Result<(), String> {
    let request = |pod: &Object| pod.read::<Spec<PodSpec>>().map(|pod| pod_request(&pod.spec));
    let before = request(old)?;
    match request(pod)?
        .into_iter()
        .find(|(name, amount)| *amount > before.get(name).copied().unwrap_or_default())
    {
        Some((name, _)) => Err(format!(
            "spec.containers: a queued pod cannot be given more {name} while it runs: submit it again"
        )),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use serde_json::value::to_raw_value;

    use super::*;

    fn role_of(container: Value) -> String {
        let pod = json!({"metadata": {}, "spec": {"containers": [container]}});
        role(&Object::new(to_raw_value(&pod).unwrap()).unwrap()).unwrap()
    }

    #[test]
    fn a_role_is_hashed_as_kueue_hashes_it_and_from_nothing_but_what_bears_on_scheduling() {
        assert_eq!(role_of(json!({"name": "a", "image": "one", "resources": {"requests": {}}})), "a9f06f3a");
        assert_eq!(role_of(json!({"name": "b", "image": "two", "resources": {"requests": {}}})), "a9f06f3a");
        assert_ne!(role_of(json!({"resources": {"requests": {"cpu": "1"}}})), "a9f06f3a");
    }
}
