//! Serves Kueue's earlier API version, `v1beta1`. The rest of Roadstead sees only `v1beta2`.
//!
//! This file converts objects and the Configuration file between the two versions, and `schemas` adds `v1beta1` to the
//! CRDs. The conversion webhook and the storage migration are in `roadstead-runtime`.

pub(crate) mod schemas;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::config::DISABLE_WAIT_FOR_PODS_READY;
use crate::kueue::{PriorityClassRef, TopologyAssignment};

/// The fields with which a Workload's spec names its priority class in `v1beta1`.
pub const OLD_CLASS_FIELDS: [&str; 2] = ["priorityClassName", "priorityClassSource"];
/// Annotation on a ClusterQueue: its checks were written as `spec.admissionChecks`, so `v1beta1` shows them there.
const LISTS_CHECKS: &str = "roadstead.dev/v1beta1-admission-checks";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// True if a kind has had this earlier version. Only files still have `v1alpha1`, which is read like `v1beta1`.
pub fn is_earlier(version: &str, kind: &str) -> bool {
    let was_alpha = ["Cohort", "Topology", "MultiKueueCluster", "MultiKueueConfig"].contains(&kind);
    version.ends_with("/v1beta1") || was_alpha && version.ends_with("/v1alpha1")
}

/// Converts an object from `v1beta1` to `v1beta2`, in place.
pub fn convert(kind: &str, manifest: &mut Value) {
    match kind {
        "ClusterQueue" => {
            edit(manifest, "/spec", rename_cohort);
            checks_to_rules(manifest);
            edit(manifest, "/spec/flavorFungibility", |policies| {
                let stops =
                    policies.values_mut().filter(|policy| *policy == "Borrow" || *policy == "Preempt");
                stops.for_each(|policy| *policy = "MayStopSearch".into());
            });
            remove(manifest, "/status", "pendingWorkloadsStatus");
            remove(manifest, "/status/fairSharing", "admissionFairSharingStatus");
        }
        "Cohort" => {
            edit(manifest, "/spec", |spec| rename(spec, "parent", "parentName"));
            remove(manifest, "/status/fairSharing", "admissionFairSharingStatus");
        }
        "LocalQueue" => {
            edit(manifest, "/status", |status| rename(status, "flavorUsage", "flavorsUsage"));
            remove(manifest, "/status", "flavors");
        }
        "Workload" => {
            edit(manifest, "/spec", class_name_to_ref);
            edit(manifest, "/status", |status| {
                rename(status, "accumulatedPastExexcutionTimeSeconds", "accumulatedPastExecutionTimeSeconds");
            });
            each_assignment(manifest, pack_domains);
        }
        "AdmissionCheck" => remove(manifest, "/spec", "retryDelayMinutes"),
        "MultiKueueCluster" => edit(manifest, "/spec", |spec| {
            let sources = ["kubeConfig", "clusterProfileRef"].into_iter();
            let source = sources.filter_map(|field| spec.remove_entry(field)).collect();
            spec.entry("clusterSource").or_insert(Value::Object(source));
        }),
        _ => {}
    }
}

/// Converts an object to `v1beta1`. Fields that are new in `v1beta2` keep their names, so a round trip loses nothing.
pub fn revert(kind: &str, object: &mut Value) {
    match kind {
        "ClusterQueue" => {
            edit(object, "/spec", |spec| rename(spec, "cohortName", "cohort"));
            rules_to_checks(object);
        }
        "LocalQueue" => edit(object, "/status", |status| rename(status, "flavorsUsage", "flavorUsage")),
        "MultiKueueCluster" => edit(object, "/spec", |spec| {
            if let Some(Value::Object(sources)) = spec.remove("clusterSource") {
                spec.extend(sources);
            }
        }),
        "Workload" => {
            edit(object, "/spec", class_ref_to_name);
            edit(object, "/status", |status| {
                rename(status, "accumulatedPastExecutionTimeSeconds", "accumulatedPastExexcutionTimeSeconds");
            });
            each_assignment(object, unpack_domains);
        }
        _ => {}
    }
}

/// Restores the fields that an update in `v1beta1` has left out. Workloads are served unconverted, so an old client
/// does not send back the fields that it does not know.
pub fn restore_omitted_fields(workload: &mut Value, mut stored: Value) {
    revert("Workload", &mut stored);
    for (part, old, new) in [
        ("spec", "priorityClassName", "priorityClassRef"),
        ("spec", "priorityClassSource", "priorityClassSource"),
        ("status", "accumulatedPastExexcutionTimeSeconds", "accumulatedPastExecutionTimeSeconds"),
    ] {
        edit(workload, &format!("/{part}"), |fields| {
            if !fields.contains_key(old) && !fields.contains_key(new) {
                fields.extend(stored[part].get(old).map(|value| (old.into(), value.clone())));
            }
        });
    }
}

fn each_assignment(workload: &mut Value, change: fn(&mut Map<String, Value>)) {
    let assignments =
        workload.pointer_mut("/status/admission/podSetAssignments").and_then(Value::as_array_mut);
    assignments.into_iter().flatten().for_each(|assignment| edit(assignment, "/topologyAssignment", change));
}

fn unpack_domains(assignment: &mut Map<String, Value>) {
    if let Ok(packed) = TopologyAssignment::deserialize(&*assignment) {
        assignment.remove("slices");
        assignment.insert("domains".into(), json!(Vec::from_iter(packed.domains())));
    }
}

fn class_ref_to_name(spec: &mut Map<String, Value>) {
    if let Some(Ok(class)) = spec.remove("priorityClassRef").map(PriorityClassRef::deserialize) {
        let source = format!("{}/{}", class.group, class.kind.to_lowercase());
        spec.insert("priorityClassName".into(), class.name.into());
        spec.insert("priorityClassSource".into(), source.into());
    }
}

fn rename_cohort(spec: &mut Map<String, Value>) {
    rename(spec, "cohort", "cohortName");
    spec.retain(|field, value| field != "cohortName" || value != "");
}

/// True if a ClusterQueue's checks were written as `spec.admissionChecks`, and not as `admissionChecksStrategy`. A
/// client can remove only the field that it wrote, so it has to be shown that same field.
fn lists_checks(queue: &Value) -> bool {
    let annotations = &queue["metadata"]["annotations"];
    let last_applied = annotations[LAST_APPLIED].as_str().unwrap_or_default();
    let applied: Value = serde_json::from_str(last_applied).unwrap_or_default();
    annotations[LISTS_CHECKS] == "true" || applied["spec"]["admissionChecks"].is_array()
}

fn checks_to_rules(queue: &mut Value) {
    let names = queue["spec"]["admissionChecks"].as_array().filter(|names| !names.is_empty());
    let was_listed = queue["metadata"]["annotations"][LISTS_CHECKS] == "true";
    // If a client sends both fields, the field that it was not shown is the one that it means to set.
    let names = names.filter(|_| !(was_listed && queue["spec"]["admissionChecksStrategy"].is_object()));
    if let Some(names) = names {
        let rules = Value::from_iter(names.iter().map(|name| json!({"name": name})));
        let spec = json!({"admissionChecksStrategy": {"admissionChecks": rules}});
        json_patch::merge(queue, &json!({"metadata": {"annotations": {LISTS_CHECKS: "true"}}, "spec": spec}));
    } else {
        remove(queue, "/metadata/annotations", LISTS_CHECKS);
    }
    remove(queue, "/spec", "admissionChecks");
}

fn rules_to_checks(queue: &mut Value) {
    let rules = queue["spec"]["admissionChecksStrategy"]["admissionChecks"].as_array();
    let for_all_flavors = |rule: &Value| rule["onFlavors"].as_array().is_none_or(Vec::is_empty);
    match rules.filter(|rules| lists_checks(queue) && rules.iter().all(for_all_flavors)) {
        Some(rules) => {
            let names = Value::from_iter(rules.iter().map(|rule| rule["name"].clone()));
            let spec = json!({"admissionChecks": names, "admissionChecksStrategy": null});
            json_patch::merge(queue, &json!({"spec": spec}));
        }
        None => remove(queue, "/metadata/annotations", LISTS_CHECKS),
    }
}

fn class_name_to_ref(spec: &mut Map<String, Value>) {
    let (name, source) = (spec.remove("priorityClassName"), spec.remove("priorityClassSource"));
    let class = match (name.as_ref().and_then(Value::as_str), source.as_ref().and_then(Value::as_str)) {
        (Some(name), Some("kueue.x-k8s.io/workloadpriorityclass")) => PriorityClassRef::workload_class(name),
        (Some(name), Some("scheduling.k8s.io/priorityclass")) => PriorityClassRef::pod_class(name),
        _ => return,
    };
    spec.insert("priorityClassRef".into(), json!(class));
}

fn pack_domains(assignment: &mut Map<String, Value>) {
    let levels = assignment.get("levels").and_then(|list| Vec::deserialize(list).ok());
    let domains = assignment.get("domains").and_then(|list| Vec::deserialize(list).ok());
    if let Some((levels, domains)) = levels.zip(domains) {
        assignment.remove("domains");
        assignment.insert("slices".into(), json!(TopologyAssignment::new(levels, &domains).slices));
    }
}

fn edit(manifest: &mut Value, pointer: &str, change: impl FnOnce(&mut Map<String, Value>)) {
    if let Some(fields) = manifest.pointer_mut(pointer).and_then(Value::as_object_mut) {
        change(fields);
    }
}

fn remove(manifest: &mut Value, pointer: &str, field: &str) {
    edit(manifest, pointer, |fields| drop(fields.remove(field)));
}

fn rename(fields: &mut Map<String, Value>, old: &str, new: &str) {
    if let Some(value) = fields.remove(old) {
        fields.insert(new.into(), value);
    }
}

/// The `apiVersion` of a Configuration file in `v1beta1`.
pub const CONFIGURATION: &str = "config.kueue.x-k8s.io/v1beta1";

/// Converts a Configuration in place, and returns the paths of the settings that have no effect. In `v1beta1`,
/// `fairSharing` and `waitForPodsReady` are off unless they say `enable: true`, and the latter has other defaults.
pub fn convert_configuration(config: &mut Value) -> Vec<String> {
    let is_enabled = |block: &str| config[block]["enable"] == true || config[block]["enable"] == "true";
    let (shares, waits) = (is_enabled("fairSharing"), is_enabled("waitForPodsReady"));
    let mut ignored = Vec::new();
    for pointer in ["/queueVisibility", "/integrations/podOptions"] {
        ignored.extend(config.pointer(pointer).map(|_| pointer[1..].replace('/', ".")));
    }
    for block in ["fairSharing", "waitForPodsReady"] {
        let fields = config[block].as_object();
        if fields.is_some_and(|fields| !fields.is_empty() && !fields.contains_key("enable")) {
            ignored.push(format!("{block} without enable: true"));
        }
    }
    let mut wait = json!({"timeout": "5m", "blockAdmission": true});
    json_patch::merge(&mut wait, &config["waitForPodsReady"]);
    json_patch::merge(config, &json!({"waitForPodsReady": wait}));
    let without_switch = json!({"enable": null});
    let changes = json!({
        "apiVersion": null,
        "fairSharing": shares.then_some(&without_switch),
        "waitForPodsReady": waits.then_some(&without_switch),
        "queueVisibility": null,
        "integrations": {"podOptions": null},
        "featureGates": {DISABLE_WAIT_FOR_PODS_READY: (!waits).then_some(true)},
    });
    json_patch::merge(config, &changes);
    ignored
}
