//! Kueue's earlier API version, rewritten as the present one, and back.

use roadstead_api::config::DISABLE_WAIT_FOR_PODS_READY;
use roadstead_api::keys;
use roadstead_api::kueue::{PriorityClassRef, TopologyAssignment};
use serde::Deserialize;
use serde_json::{Map, Value, json};

pub const CONFIGURATION: &str = "config.kueue.x-k8s.io/v1beta1";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Whether a kind has had this earlier version. Only files still have `v1alpha1`, which is read like `v1beta1`.
pub fn is_earlier(version: &str, kind: &str) -> bool {
    let was_alpha = ["Cohort", "Topology", "MultiKueueCluster", "MultiKueueConfig"].contains(&kind);
    version.ends_with("/v1beta1") || was_alpha && version.ends_with("/v1alpha1")
}

pub fn convert(kind: &str, manifest: &mut Value) {
    match kind {
        "ClusterQueue" => {
            edit(manifest, "/spec", cohort);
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
        _ => {}
    }
}

/// What is new since keeps its name, so that nothing is lost on the way back.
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

fn cohort(spec: &mut Map<String, Value>) {
    rename(spec, "cohort", "cohortName");
    spec.retain(|field, value| field != "cohortName" || value != "");
}

/// `v1beta1` has two fields for a ClusterQueue's checks. A client can take back only the one that it wrote, so that is
/// the one that it has to read.
fn lists_checks(queue: &Value) -> bool {
    let annotations = &queue["metadata"]["annotations"];
    let applied = annotations[LAST_APPLIED].as_str().and_then(|it| serde_json::from_str::<Value>(it).ok());
    annotations[keys::LISTS_CHECKS] == "true"
        || applied.is_some_and(|it| it["spec"]["admissionChecks"].is_array())
}

fn checks_to_rules(queue: &mut Value) {
    let names = queue["spec"]["admissionChecks"].as_array().filter(|names| !names.is_empty());
    let was_listed = queue["metadata"]["annotations"][keys::LISTS_CHECKS] == "true";
    // Of a client that sends both fields, the one that it has not read is the new one.
    let names = names.filter(|_| !(was_listed && queue["spec"]["admissionChecksStrategy"].is_object()));
    if let Some(names) = names {
        let strategy =
            json!({"admissionChecks": Value::from_iter(names.iter().map(|name| json!({"name": name})))});
        let metadata = json!({"annotations": {keys::LISTS_CHECKS: "true"}});
        json_patch::merge(
            queue,
            &json!({"metadata": metadata, "spec": {"admissionChecksStrategy": strategy}}),
        );
    } else {
        remove(queue, "/metadata/annotations", keys::LISTS_CHECKS);
    }
    remove(queue, "/spec", "admissionChecks");
}

fn rules_to_checks(queue: &mut Value) {
    let rules = queue["spec"]["admissionChecksStrategy"]["admissionChecks"]
        .as_array()
        .filter(|_| lists_checks(queue));
    let for_all_flavors = |rule: &Value| rule["onFlavors"].as_array().is_none_or(Vec::is_empty);
    match rules.filter(|rules| rules.iter().all(for_all_flavors)) {
        Some(rules) => {
            let names = Value::from_iter(rules.iter().map(|rule| rule["name"].clone()));
            json_patch::merge(
                queue,
                &json!({"spec": {"admissionChecks": names, "admissionChecksStrategy": null}}),
            );
        }
        None => remove(queue, "/metadata/annotations", keys::LISTS_CHECKS),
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

/// Two blocks were off unless they said `enable: true`. Returns the paths of the settings that have no effect.
pub fn convert_configuration(config: &mut Value) -> Vec<String> {
    let is_on = |block: &str| config[block]["enable"] == true || config[block]["enable"] == "true";
    let (shares, waits) = (is_on("fairSharing"), is_on("waitForPodsReady"));
    let gone = ["/queueVisibility", "/integrations/podOptions"]
        .into_iter()
        .filter(|it| config.pointer(it).is_some());
    let is_set_in_vain = |block: &&str| {
        config[block].as_object().is_some_and(|it| !it.is_empty() && !it.contains_key("enable"))
    };
    let not_enabled = ["fairSharing", "waitForPodsReady"].into_iter().filter(is_set_in_vain);
    let gone = gone.map(|pointer| pointer[1..].replace('/', "."));
    let gone = gone.chain(not_enabled.map(|block| format!("{block} without enable: true"))).collect();
    let mut wait = json!({"timeout": "5m", "blockAdmission": true});
    json_patch::merge(&mut wait, &config["waitForPodsReady"]);
    json_patch::merge(config, &json!({"waitForPodsReady": wait}));
    let switch = json!({"enable": null});
    let changes = json!({
        "apiVersion": null,
        "fairSharing": shares.then_some(&switch),
        "waitForPodsReady": waits.then_some(&switch),
        "queueVisibility": null,
        "integrations": {"podOptions": null},
        "featureGates": {DISABLE_WAIT_FOR_PODS_READY: (!waits).then_some(true)},
    });
    json_patch::merge(config, &changes);
    gone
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
