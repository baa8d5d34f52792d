//! The objects that KubeRay creates, with the containers that it adds and the resources that those ask for.

use roadstead_model::cluster::{Kind, Owner};
use serde_json::{Value, json};

use super::cache::Resource;
use super::cluster::Group;
use super::{RAY_CLUSTER, RAY_JOB, items, labels, merged};
use crate::kubelet::{EXIT_CODE, RUN_SECONDS, RUN_UNTIL_DELETED};

/// A run time for pods that never end by themselves. A user can still end such a pod by editing the annotation.
const FOR_EVER: &str = "1e9";

/// The RayCluster inherits all the RayJob's labels and annotations, the queue label included.
pub fn ray_cluster(job: &Resource, mode: &str) -> Value {
    let inherited = json!({"labels": job.meta.labels, "annotations": job.meta.annotations});
    let added = json!({
        "labels": merged(origin_labels(job), json!({labels::SUBMISSION_MODE: mode})),
        "ownerReferences": owned_by(RAY_JOB, job),
    });
    let spec = &job.spec["rayClusterSpec"];
    let cluster = json!({"metadata": merged(inherited, added), "spec": spec});
    if mode != "SidecarMode" {
        return cluster;
    }
    let head =
        with_container(spec["headGroupSpec"]["template"].clone(), "containers", submitter_container(spec));
    let sidecar = json!({
        "metadata": {"annotations": {labels::NO_HEAD_RESTART: "true"}},
        "spec": {"headGroupSpec": {"template": merged(head, json!({"spec": {"restartPolicy": "Never"}}))}},
    });
    merged(cluster, sidecar)
}

pub fn submitter_job(job: &Resource, cluster: &Resource) -> Value {
    let template = match &job.spec["submitterPodTemplate"] {
        Value::Null => {
            json!({"spec": {"containers": [submitter_container(&cluster.spec)], "restartPolicy": "Never"}})
        }
        template => template.clone(),
    };
    let labels = merged(origin_labels(job), json!({labels::CREATED_BY: labels::OPERATOR}));
    let metadata = json!({"labels": labels, "annotations": {RUN_SECONDS: FOR_EVER}});
    json!({
        "metadata": {"labels": labels, "ownerReferences": owned_by(RAY_JOB, job)},
        "spec": {
            "backoffLimit": job.spec["submitterConfig"]["backoffLimit"].as_i64().unwrap_or(2),
            "template": merged(template, json!({"metadata": metadata})),
        },
    })
}

pub fn pod(cluster: &Resource, group: &Group) -> Value {
    let name = cluster.meta.key.name();
    let prefix = if group.is_head() { name.into() } else { format!("{name}-{}", group.name) };
    let prefix: String = prefix.to_lowercase().chars().take(50).collect();
    // The head's own run time is that of the entrypoint, and the pod outlives the entrypoint.
    let lifetime =
        if group.is_head() { json!({RUN_UNTIL_DELETED: "true"}) } else { json!({RUN_SECONDS: FOR_EVER}) };
    let metadata = json!({
        "generateName": format!("{prefix}-{}-", group.node_type),
        "annotations": lifetime,
        "ownerReferences": owned_by(RAY_CLUSTER, cluster),
    });
    let pod = merged(labelled_template(cluster, group), json!({"metadata": metadata}));
    if !group.is_head() {
        with_container(pod, "initContainers", container("wait-gcs-ready", group, "200m", "256Mi"))
    } else if cluster.spec["enableInTreeAutoscaling"] == true {
        with_container(pod, "containers", container("autoscaler", group, "500m", "512Mi"))
    } else {
        pod
    }
}

/// The Job's pod is the head's with one small container. It keeps the head's labels, annotations and
/// scheduling gates, and the Job has those labels and annotations too.
pub fn redis_cleanup_job(cluster: &Resource) -> Value {
    let head = Group::head(&cluster.spec);
    let name = head.spec["template"]["spec"]["containers"][0]["name"].as_str().unwrap_or_default();
    let changes = json!({
        "metadata": {
            "labels": {labels::NODE_TYPE: "redis-cleanup"},
            "annotations": {RUN_SECONDS: "1", EXIT_CODE: null},
        },
        "spec": {"containers": [container(name, &head, "200m", "256Mi")], "restartPolicy": "Never"},
    });
    let template = merged(labelled_template(cluster, &head), changes);
    json!({
        "metadata": {
            "labels": template["metadata"]["labels"],
            "annotations": template["metadata"]["annotations"],
            "ownerReferences": owned_by(RAY_CLUSTER, cluster),
        },
        "spec": {"backoffLimit": 0, "activeDeadlineSeconds": 300, "template": template},
    })
}

fn labelled_template(cluster: &Resource, group: &Group) -> Value {
    let of_group = group.spec["labels"].as_object().cloned().unwrap_or_default();
    let of_operator = json!({
        labels::CLUSTER: cluster.meta.key.name(),
        labels::NODE_TYPE: group.node_type,
        labels::GROUP: group.name,
        labels::CREATED_BY: labels::OPERATOR,
        "ray.io/is-ray-node": "yes",
    });
    let labels = merged(of_group.into(), of_operator);
    merged(group.spec["template"].clone(), json!({"metadata": {"labels": labels}}))
}

fn origin_labels(job: &Resource) -> Value {
    json!({labels::ORIGIN_NAME: job.meta.key.name(), labels::ORIGIN_KIND: RAY_JOB.name})
}

fn owned_by(kind: Kind, owner: &Resource) -> Value {
    json!([merged(json!(Owner::new(kind, &owner.meta)), json!({"blockOwnerDeletion": true}))])
}

/// Returns a container with the image of the group's first container, and with limits equal to its requests.
fn container(name: &str, group: &Group, cpu: &str, memory: &str) -> Value {
    let amounts = json!({"cpu": cpu, "memory": memory});
    json!({
        "name": name,
        "image": group.spec["template"]["spec"]["containers"][0]["image"],
        "resources": {"requests": amounts, "limits": amounts},
    })
}

fn submitter_container(cluster_spec: &Value) -> Value {
    let submitter = container("ray-job-submitter", &Group::head(cluster_spec), "500m", "200Mi");
    merged(submitter, json!({"resources": {"limits": {"cpu": "1", "memory": "1Gi"}}}))
}

fn with_container(pod: Value, list: &str, container: Value) -> Value {
    let containers = [items(&pod["spec"][list]), &[container]].concat();
    merged(pod, json!({"spec": {list: containers}}))
}
