//! Kueue's earlier API version, rewritten as the present one, and back.

use roadstead_api::kueue::{PriorityClassRef, TopologyAssignment};
use serde::Deserialize;
use serde_json::{Map, Value, json};

pub fn convert(kind: &str, manifest: &mut Value) {
    match kind {
        "ClusterQueue" => {
            edit(manifest, "/spec", cluster_queue);
            edit(manifest, "/spec/flavorFungibility", |policies| {
                let stops =
                    policies.values_mut().filter(|policy| *policy == "Borrow" || *policy == "Preempt");
                stops.for_each(|policy| *policy = "MayStopSearch".into());
            });
            remove(manifest, "/status", "pendingWorkloadsStatus");
            remove(manifest, "/status/fairSharing", "admissionFairSharingStatus");
        }
        "Cohort" => remove(manifest, "/status/fairSharing", "admissionFairSharingStatus"),
        "LocalQueue" => {
            edit(manifest, "/status", |status| rename(status, "flavorUsage", "flavorsUsage"));
            remove(manifest, "/status", "flavors");
        }
        "Workload" => {
            edit(manifest, "/spec", workload);
            edit(manifest, "/status", |status| {
                rename(status, "accumulatedPastExexcutionTimeSeconds", "accumulatedPastExecutionTimeSeconds");
            });
            each_assignment(manifest, pack_domains);
        }
        "AdmissionCheck" => remove(manifest, "/spec", "retryDelayMinutes"),
        "MultiKueueCluster" => edit(manifest, "/spec", |spec| {
            let sources = ["kubeConfig", "clusterProfileRef"]
                .into_iter()
                .filter_map(|source| spec.remove_entry(source));
            let source = sources.collect();
            spec.entry("clusterSource").or_insert(Value::Object(source));
        }),
        "Configuration" => edit(manifest, "", configuration),
        _ => {}
    }
}

/// What is new since keeps its name, so that nothing is lost on the way back.
pub fn revert(kind: &str, object: &mut Value) {
    match kind {
        "ClusterQueue" => edit(object, "/spec", |spec| rename(spec, "cohortName", "cohort")),
        "LocalQueue" => edit(object, "/status", |status| rename(status, "flavorsUsage", "flavorUsage")),
        "MultiKueueCluster" => edit(object, "/spec", |spec| {
            if let Some(Value::Object(sources)) = spec.remove("clusterSource") {
                spec.extend(sources);
            }
        }),
        "Workload" => {
            edit(object, "/spec", name_class);
            edit(object, "/status", |status| {
                rename(status, "accumulatedPastExecutionTimeSeconds", "accumulatedPastExexcutionTimeSeconds");
            });
            each_assignment(object, unpack_domains);
        }
        _ => {}
    }
}

/// A client of `v1beta1` that has read a Workload unconverted does not send back the fields that it does not know.
pub fn keep_unsaid(workload: &mut Value, mut stored: Value) {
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
    let given = workload.pointer_mut("/status/admission/podSetAssignments").and_then(Value::as_array_mut);
    given.into_iter().flatten().for_each(|it| edit(it, "/topologyAssignment", change));
}

fn unpack_domains(assignment: &mut Map<String, Value>) {
    if let Ok(packed) = TopologyAssignment::deserialize(&*assignment) {
        assignment.remove("slices");
        assignment.insert("domains".into(), json!(Vec::from_iter(packed.domains())));
    }
}

fn name_class(spec: &mut Map<String, Value>) {
    if let Some(Ok(class)) = spec.remove("priorityClassRef").map(PriorityClassRef::deserialize) {
        let source = format!("{}/{}", class.group, class.kind.to_lowercase());
        spec.extend([
            ("priorityClassName".into(), class.name.into()),
            ("priorityClassSource".into(), source.into()),
        ]);
    }
}

fn cluster_queue(spec: &mut Map<String, Value>) {
    rename(spec, "cohort", "cohortName");
    spec.retain(|field, value| field != "cohortName" || value != "");
    if let Some(Value::Array(names)) = spec.remove("admissionChecks").filter(|names| *names != json!([])) {
        let rules: Vec<_> = names.into_iter().map(|name| json!({"name": name})).collect();
        spec.insert("admissionChecksStrategy".into(), json!({"admissionChecks": rules}));
    }
}

fn workload(spec: &mut Map<String, Value>) {
    let (name, source) = (spec.remove("priorityClassName"), spec.remove("priorityClassSource"));
    let class = match (name.as_ref().and_then(Value::as_str), source.as_ref().and_then(Value::as_str)) {
        (Some(name), Some("kueue.x-k8s.io/workloadpriorityclass")) => PriorityClassRef::workload_class(name),
        (Some(name), Some("scheduling.k8s.io/priorityclass")) => PriorityClassRef::pod_class(name),
        _ => return,
    };
    spec.insert("priorityClassRef".into(), json!(class));
}

fn pack_domains(assignment: &mut Map<String, Value>) {
    let levels = assignment.get("levels").and_then(|it| Vec::deserialize(it).ok());
    let domains = assignment.get("domains").and_then(|it| Vec::deserialize(it).ok());
    if let Some((levels, domains)) = levels.zip(domains) {
        assignment.remove("domains");
        assignment.insert("slices".into(), json!(TopologyAssignment::new(levels, &domains).slices));
    }
}

/// A block used to have a switch, where now its presence is one.
fn configuration(config: &mut Map<String, Value>) {
    for block in ["fairSharing", "waitForPodsReady"] {
        let switch =
            config.get_mut(block).and_then(Value::as_object_mut).and_then(|block| block.remove("enable"));
        if switch != Some(true.into()) {
            config.remove(block);
        }
    }
    config.remove("queueVisibility");
    if let Some(integrations) = config.get_mut("integrations").and_then(Value::as_object_mut) {
        integrations.remove("podOptions");
    }
    config.remove("apiVersion");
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
