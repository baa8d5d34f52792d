//! Builders for objects, and for merge patches to apply to them with `with`. `Cluster::create` adds the `apiVersion`.

use super::*;

pub const QUEUE_NAME: &str = "kueue.x-k8s.io/queue-name";
pub const RUN_SECONDS: &str = "roadstead.dev/run-seconds";

pub fn object(kind: &str, key: &str, spec: Value) -> Value {
    let (namespace, name) =
        key.split_once('/').map_or((None, key), |(namespace, name)| (Some(namespace), name));
    with(json!({}), json!({"kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": spec}))
}

/// Returns a ClusterQueue spec with this many CPUs in each flavor, and ample memory.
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

/// Returns a patch that keeps a job's pods from being scheduled.
pub fn unschedulable() -> Value {
    pod_spec(json!({"nodeSelector": {"pool": "none"}}))
}

pub fn checked_by(check: &str) -> Value {
    json!({"admissionChecksStrategy": {"admissionChecks": [{"name": check}]}})
}

/// Returns a Job whose pods each request one CPU, and run until the test ends them.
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

/// Returns a Secret, and a MultiKueueCluster of the same name that uses the Secret.
pub fn worker(name: &str, kubeconfig: &str) -> [Value; 2] {
    let secret = object_with(
        "Secret",
        &format!("kueue-system/{name}"),
        json!({"stringData": {"kubeconfig": kubeconfig}}),
    );
    [secret, object("MultiKueueCluster", name, json!({"clusterSource": {"kubeConfig": {"location": name}}}))]
}

/// Returns a MultiKueueConfig, and an AdmissionCheck of the same name that uses the config.
pub fn fleet_of(name: &str, clusters: &[&str]) -> [Value; 2] {
    let parameters = json!({"apiGroup": "kueue.x-k8s.io", "kind": "MultiKueueConfig", "name": name});
    let check = json!({"controllerName": "kueue.x-k8s.io/multikueue", "parameters": parameters});
    [object("MultiKueueConfig", name, json!({"clusters": clusters})), object("AdmissionCheck", name, check)]
}

/// Returns a patch that makes an object the child of `parent`, which must have a UID.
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

/// Returns an object that has top-level `fields`, such as `data`, in place of a spec.
pub fn object_with(kind: &str, key: &str, fields: Value) -> Value {
    with(object(kind, key, Value::Null), fields)
}

/// Adds the `apiVersion` of the object's kind, which kubectl and `roadstead plan` require.
pub fn versioned(object: Value) -> Value {
    let version = api_version(text(&object["kind"]));
    with(object, json!({"apiVersion": version}))
}

pub fn local_queue(key: &str, cluster_queue: &str) -> Value {
    object("LocalQueue", key, json!({"clusterQueue": cluster_queue}))
}

/// Returns a Workload that no job owns.
pub fn bare_workload(key: &str, queue: &str, pod_sets: Value) -> Value {
    object("Workload", key, json!({"queueName": queue, "podSets": pod_sets}))
}

/// Returns the spec of a ResourceFlavor for the sandbox's spot nodes.
pub fn spot_flavor() -> Value {
    json!({"nodeLabels": {"pool": "spot"}, "tolerations": [{"key": "spot", "operator": "Exists"}]})
}

/// Returns a patch that merges `spec` into a job's pod template.
pub fn pod_spec(spec: Value) -> Value {
    json!({"spec": {"template": {"spec": spec}}})
}

/// Returns a patch that sets annotations.
pub fn annotations(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

/// Returns a patch that makes the Job controller ignore a Job, so that the test can write its status.
pub fn managed_by_test() -> Value {
    json!({"spec": {"managedBy": "example.org/test"}})
}

pub fn true_condition(type_: &str, reason: &str) -> Value {
    let now = jiff::Timestamp::now();
    json!({"type": type_, "status": "True", "reason": reason, "message": "", "lastTransitionTime": now})
}

/// Returns a patch that makes a job's pods succeed after this many seconds.
pub fn running_for(seconds: &str) -> Value {
    json!({"spec": {"template": {"metadata": {"annotations": {RUN_SECONDS: seconds}}}}})
}

/// Returns an entry of a Workload's `status.schedulingStats.evictions`.
pub fn eviction(reason: &str, cause: &str, count: u32) -> Value {
    json!({"reason": reason, "underlyingCause": cause, "count": count})
}
