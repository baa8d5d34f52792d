//! Objects as users write them. `Cluster::create` fills in the `apiVersion`.

use super::*;

pub const QUEUE_NAME: &str = "kueue.x-k8s.io/queue-name";
pub const RUN_SECONDS: &str = "roadstead.dev/run-seconds";

pub fn object(kind: &str, key: &str, spec: Value) -> Value {
    let (namespace, name) =
        key.split_once('/').map_or((None, key), |(namespace, name)| (Some(namespace), name));
    with(json!({}), json!({"kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": spec}))
}

/// A ClusterQueue's spec with this many CPUs in each flavor, and memory to spare.
pub fn quota(flavors: &[(&str, u32)]) -> Value {
    let flavor = |(name, cpu): &(&str, u32)| {
        json!({
            "name": name,
            "resources": [{"name": "cpu", "nominalQuota": cpu}, {"name": "memory", "nominalQuota": "1Ti"}],
        })
    };
    let group = json!({
        "coveredResources": ["cpu", "memory"],
        "flavors": flavors.iter().map(flavor).collect::<Vec<_>>(),
    });
    json!({"namespaceSelector": {}, "resourceGroups": [group]})
}

pub fn preempting_lower_priority() -> Value {
    json!({"preemption": {"withinClusterQueue": "LowerPriority"}})
}

pub fn labelled(key: &str, value: &str) -> Value {
    json!({"metadata": {"labels": {format!("kueue.x-k8s.io/{key}"): value}}})
}

pub fn unlabelled() -> Value {
    json!({"metadata": {"labels": {QUEUE_NAME: null}}})
}

/// Changes to a job that keep its pods from being scheduled.
pub fn unschedulable() -> Value {
    json!({"spec": {"template": {"spec": {"nodeSelector": {"pool": "none"}}}}})
}

pub fn checked_by(check: &str) -> Value {
    json!({"admissionChecksStrategy": {"admissionChecks": [{"name": check}]}})
}

/// Its pods each ask for one CPU, and run until they are told to end.
pub fn job(key: &str, queue: &str, pods: u32) -> Value {
    let container = json!({
        "name": "main",
        "image": "example.org/train:1",
        "resources": {"requests": {"cpu": "1", "memory": "1.1Gi"}},
    });
    let template = json!({
        "metadata": {"annotations": {RUN_SECONDS: "9999"}},
        "spec": {"restartPolicy": "Never", "containers": [container]},
    });
    let spec = json!({"parallelism": pods, "completions": pods, "template": template});
    with(object("Job", key, spec), json!({"metadata": {"labels": {QUEUE_NAME: queue}}}))
}

/// A Secret, and a MultiKueueCluster of the same name that uses it.
pub fn worker(name: &str, kubeconfig: &str) -> [Value; 2] {
    let secret = with(
        object("Secret", &format!("kueue-system/{name}"), Value::Null),
        json!({"stringData": {"kubeconfig": kubeconfig}}),
    );
    [secret, object("MultiKueueCluster", name, json!({"clusterSource": {"kubeConfig": {"location": name}}}))]
}

/// A MultiKueueConfig, and an AdmissionCheck of the same name that uses it.
pub fn fleet_of(name: &str, clusters: &[&str]) -> [Value; 2] {
    let parameters = json!({"apiGroup": "kueue.x-k8s.io", "kind": "MultiKueueConfig", "name": name});
    let check = json!({"controllerName": "kueue.x-k8s.io/multikueue", "parameters": parameters});
    [object("MultiKueueConfig", name, json!({"clusters": clusters})), object("AdmissionCheck", name, check)]
}

/// The change that makes an object the child of this stored one.
pub fn owned_by(parent: &Value) -> Value {
    let Value::Object(metadata) = &parent["metadata"] else { panic!("{parent}") };
    let owner = json!({
        "apiVersion": parent["apiVersion"],
        "kind": parent["kind"],
        "name": metadata["name"],
        "uid": metadata["uid"],
        "controller": true,
    });
    json!({"metadata": {"ownerReferences": [owner]}})
}
