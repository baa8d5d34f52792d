//! Presents jobs to plug-ins as Pods, and workers as Nodes, which is what kube-scheduler's plug-ins expect.

use std::collections::BTreeMap;

use roadstead_api::keys;
use roadstead_api::policy::ClusterSettings;
use roadstead_engine::{Amount, ClusterSpec};
use roadstead_model::dependencies::is_account_volume;
use roadstead_model::resources::quantity;
use serde_json::{Value, json};

use crate::jobs::Job;
use crate::multikueue::replicas::DELETION_COST;
use crate::workloads::Workload;

/// Returns a Pod for each pod set, named after the pod set. The job's name is left out, so equal jobs share a result.
pub fn pods(Workload { meta, spec, .. }: &Workload, job: Option<&Job>) -> Vec<String> {
    let mut inherited = json!({"labels": job.map(|job| &job.meta.labels)});
    // The template of a plain pod has no metadata.
    if let Some(pod) = job.filter(|job| !job.kind.creates_pods()) {
        let is_ours = |key: &str| [keys::EXPLANATION, DELETION_COST].contains(&key);
        let written = pod.meta.annotations.iter().filter(|(key, _)| !is_ours(key));
        inherited["annotations"] = written.map(|(key, value)| (key, value.as_str())).collect();
    }
    let generated = job.map(Job::generated_labels).unwrap_or_default().iter();
    let unset: Value = generated.map(|label| (*label, Value::Null)).collect();
    let pods = spec.pod_sets.iter().map(|pod_set| {
        let mut pod = json!({"metadata": inherited});
        let template = serde_json::from_str(pod_set.template.json()).unwrap_or(json!({}));
        let metadata = json!({"name": pod_set.name, "namespace": meta.key.namespace(), "labels": unset});
        json_patch::merge(&mut pod, &template);
        json_patch::merge(&mut pod, &json!({"metadata": metadata}));
        pod.get_mut("spec").into_iter().for_each(drop_account_volume);
        pod.to_string()
    });
    pods.collect()
}

fn drop_account_volume(value: &mut Value) {
    match value {
        Value::Array(items) => {
            items.retain(|item| !is_account_volume(item));
            items.iter_mut().for_each(drop_account_volume);
        }
        Value::Object(fields) => fields.values_mut().for_each(drop_account_volume),
        _ => {}
    }
}

/// Returns a Node that is as large as all of the worker's known nodes together.
pub fn node(name: &str, worker: &ClusterSpec, settings: Option<&ClusterSettings>) -> Value {
    let mut sums = BTreeMap::<&str, Amount>::new();
    for (resource, amount) in worker.nodes.iter().flat_map(|node| &node.allocatable) {
        let sum = sums.entry(resource).or_default();
        *sum = sum.saturating_add(*amount);
    }
    let size: Value =
        sums.into_iter().map(|(resource, sum)| (resource, json!(quantity(resource, sum)))).collect();
    let ready = json!({"type": "Ready", "status": if worker.connected { "True" } else { "False" }});
    json!({
        "metadata": {"name": name, "labels": worker.labels},
        "spec": {"taints": settings.map_or(&[][..], |settings| &settings.taints), "unschedulable": worker.cordoned},
        "status": {"capacity": size, "allocatable": size, "conditions": [ready]},
    })
}
