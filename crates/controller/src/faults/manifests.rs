//! Builds the manifests of a simulated fleet, and of its jobs as the webhooks would leave them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fastrand::Rng;
use roadstead_api::keys;
use roadstead_model::cluster::{Action, Key, Kind};
use serde_json::{Value, json};

use super::scenario::Incident;
use super::world::{CLUSTERS, MANAGER};
use crate::fixtures::merged;

/// Annotations that script a job: how long each of its pods takes, the job's result, the worker that has no node for
/// the job, and the workers whose policy refuses the job.
pub const WORK_SECONDS: &str = "work-seconds";
pub const RESULT: &str = "ending";
pub const UNSCHEDULABLE_ON: &str = "stuck-on";
pub const REFUSED_BY: &str = "refused-by";
/// The name of the job that every worker refuses.
pub const ALWAYS_REFUSED: &str = "hopeless";
/// Namespaces: one for most jobs, one whose webhook hangs, and one with nothing wrong and quota to spare.
pub const NAMESPACE: &str = "default";
pub const NOISY: &str = "noisy";
pub const HEALTHY: &str = "healthy";
const TEAMS: [&str; 2] = ["red", "blue"];
const RACK: &str = "example.org/rack";
const HOSTNAME: &str = "kubernetes.io/hostname";

pub fn create(cluster: usize, kind: Kind, key: &str, manifest: Value) -> Incident {
    Incident::Write(cluster, Key::global(key).of(kind), Action::Create(manifest))
}

pub fn job(rng: &mut Rng) -> Value {
    let container = json!({"name": "main", "resources": {"requests": {"cpu": rng.u8(1..4)}}});
    let pod =
        json!({"containers": [container], "terminationGracePeriodSeconds": ([0, 10, 45][rng.usize(..3)])});
    let result = if rng.u8(..5) == 0 { "Failed" } else { "Complete" };
    let work = [1, 20, 60, 150][rng.usize(..4)].to_string();
    let metadata = json!({
        "labels": {keys::QUEUE_NAME: TEAMS[rng.usize(..2)]},
        "annotations": {WORK_SECONDS: work, RESULT: result},
    });
    let job = json!({"metadata": metadata, "spec": {"suspend": true, "template": {"spec": pod}}});
    if rng.u8(..4) == 0 { with_priority(job, "urgent") } else { job }
}

pub fn with_priority(job: Value, class: &str) -> Value {
    merged(job, json!({"metadata": {"labels": {keys::PRIORITY_CLASS: class}}}))
}

pub fn annotated(job: Value, key: &str, value: &str) -> Value {
    merged(job, json!({"metadata": {"annotations": {key: value}}}))
}

pub fn for_workers(job: Value) -> Value {
    merged(job, json!({"spec": {"managedBy": keys::MULTIKUEUE}}))
}

/// Gives a Job four indexes, which run one after another.
pub fn indexed(job: Value) -> Value {
    let spec = json!({"spec": {"completionMode": "Indexed", "completions": 4, "parallelism": 1}});
    annotated(merged(job, spec), WORK_SECONDS, "15")
}

/// The most pods of an elastic Job, which every queue has quota for.
pub const MAX_PARALLELISM: u8 = 3;

/// Returns an elastic Job. Its pods work together, so one simulated pod stands for all of them.
pub fn elastic(rng: &mut Rng) -> Value {
    let container = json!({"name": "main", "resources": {"requests": {"cpu": 1}}});
    let annotations = json!({keys::MIN_PODS: rng.bool().then_some("1")});
    let template = json!({"metadata": {"annotations": annotations}, "spec": {"containers": [container]}});
    let job = merged(merged(job(rng), json!({"spec": {"template": template}})), resized(rng));
    annotated(annotated(job, keys::ELASTIC_JOB, "true"), WORK_SECONDS, "150")
}

/// Returns a user's edit of an elastic Job's size.
pub fn resized(rng: &mut Rng) -> Value {
    let spec = json!({"parallelism": rng.u8(1..=MAX_PARALLELISM)});
    json!({"metadata": {"annotations": {keys::WANTED_PARALLELISM: null}}, "spec": spec})
}

pub fn in_one_rack(job: Value) -> Value {
    merged(job, json!({"spec": {"template": {"metadata": {"annotations": {keys::REQUIRED_TOPOLOGY: RACK}}}}}))
}

/// Returns a short job for the LocalQueue that has the namespace's name.
pub fn small_job(rng: &mut Rng, namespace: &str) -> Value {
    let labels = json!({"metadata": {"labels": {keys::QUEUE_NAME: namespace}}});
    annotated(merged(job(rng), labels), WORK_SECONDS, "1")
}

/// Returns a pod of a group that is otherwise like this job.
pub fn group_pod(job: &Value, group: &str, size: usize, rng: &mut Rng) -> Value {
    let gates = [keys::ADMISSION_GATE, keys::TOPOLOGY_GATE].map(|name| json!({"name": name}));
    let container = json!({"name": "main", "resources": {"requests": {"cpu": 1}}});
    let (work, size) = ([5, 40, 90][rng.usize(..3)].to_string(), size.to_string());
    let annotations =
        json!({keys::ROLE: "main", keys::GROUP_SIZE: size, WORK_SECONDS: work, RESULT: "Complete"});
    let metadata =
        json!({"labels": {keys::MANAGED: "true", keys::GROUP_NAME: group}, "annotations": annotations});
    let pod = json!({"metadata": job["metadata"], "spec": job["spec"]["template"]["spec"]});
    merged(pod, json!({"metadata": metadata, "spec": {"schedulingGates": gates, "containers": [container]}}))
}

pub fn secret_key(cluster: usize) -> String {
    format!("kueue-system/{}", CLUSTERS[cluster])
}

pub fn secret(kubeconfig: &str) -> Value {
    json!({"data": {"kubeconfig": BASE64_STANDARD.encode(kubeconfig)}})
}

pub fn node(cluster: usize, number: u8) -> Incident {
    let name = format!("node-{number}");
    let labels = json!({RACK: (number % 2).to_string(), HOSTNAME: name, "pool": "racks"});
    let ready = json!({"type": "Ready", "status": "True"});
    let status = json!({"allocatable": {"cpu": "4", "pods": "110"}, "conditions": [ready]});
    create(cluster, Kind::NODE, &name, json!({"metadata": {"labels": labels}, "status": status}))
}

fn cluster_queue(flavors: &[(&str, u32)], settings: Value) -> Value {
    let flavor = |(name, cpu): &(&str, u32)| json!({"name": name, "resources": [{"name": "cpu", "nominalQuota": cpu}]});
    let groups =
        json!([{"coveredResources": ["cpu"], "flavors": Value::from_iter(flavors.iter().map(flavor))}]);
    json!({"spec": merged(settings, json!({"namespaceSelector": {}, "resourceGroups": groups}))})
}

fn local_queue(cluster: usize, namespace: &str, name: &str, cluster_queue: &str) -> Incident {
    let manifest = json!({"spec": {"clusterQueue": cluster_queue}});
    create(cluster, Kind::LOCAL_QUEUE, &format!("{namespace}/{name}"), manifest)
}

/// Creates a namespace, with a LocalQueue and a ClusterQueue of the same name whose quota never runs out.
fn tenant(cluster: usize, name: &str, settings: Value) -> [Incident; 3] {
    [
        create(cluster, Kind::NAMESPACE, name, json!({})),
        create(cluster, Kind::CLUSTER_QUEUE, name, cluster_queue(&[("any", 1000)], settings)),
        local_queue(cluster, name, name, name),
    ]
}

fn common_objects(cluster: usize, queue_of: fn(&str) -> &str) -> Vec<Incident> {
    let class = |(name, value)| create(cluster, Kind::WORKLOAD_PRIORITY, name, json!({"value": value}));
    let others = [
        create(cluster, Kind::NAMESPACE, NAMESPACE, json!({})),
        create(cluster, Kind::FLAVOR, "any", json!({})),
    ];
    let queues = TEAMS.map(|team| local_queue(cluster, NAMESPACE, team, queue_of(team)));
    queues.into_iter().chain([("urgent", 1), ("local", 2)].map(class)).chain(others).collect()
}

pub fn manager(rng: &mut Rng, policy: Value) -> Vec<Incident> {
    let parameters = json!({"apiGroup": "kueue.x-k8s.io", "kind": "MultiKueueConfig", "name": "fleet"});
    let to_fleet = json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "fleet"}]}});
    let preemption = json!({"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"});
    let settings = merged(to_fleet.clone(), json!({"cohortName": "all", "preemption": preemption}));
    let fleet = [
        (Kind::MULTIKUEUE_CONFIG, json!({"clusters": CLUSTERS[1..]})),
        (Kind::FLEET_POLICY, policy),
        (Kind::ADMISSION_CHECK, json!({"controllerName": keys::MULTIKUEUE, "parameters": parameters})),
    ];
    let fleet = fleet.map(|(kind, spec)| create(MANAGER, kind, "fleet", json!({"spec": spec})));
    let queues = TEAMS.map(|team| {
        create(MANAGER, Kind::CLUSTER_QUEUE, team, cluster_queue(&[("any", rng.u32(3..6))], settings.clone()))
    });
    let tenants =
        [tenant(MANAGER, NOISY, json!({})), tenant(MANAGER, HEALTHY, to_fleet)].into_iter().flatten();
    common_objects(MANAGER, |team| team).into_iter().chain(fleet).chain(queues).chain(tenants).collect()
}

/// Creates a worker's objects, and those that connect the manager to it.
pub fn worker(rng: &mut Rng, cluster: usize) -> Vec<Incident> {
    let within_queue = if rng.bool() { "LowerPriority" } else { "Never" };
    let settings = json!({"preemption": {"withinClusterQueue": within_queue}});
    let queue = cluster_queue(&[("any", rng.u32(3..6)), ("racks", 6)], settings);
    let flavor = json!({"spec": {"nodeLabels": {"pool": "racks"}, "topologyName": "racks"}});
    let source = json!({"spec": {"clusterSource": {"kubeConfig": {"location": CLUSTERS[cluster]}}}});
    let levels = [RACK, HOSTNAME].map(|label| json!({"nodeLabel": label}));
    let mut incidents = common_objects(cluster, |_| "shared");
    incidents.extend([
        create(cluster, Kind::TOPOLOGY, "racks", json!({"spec": {"levels": levels}})),
        create(cluster, Kind::FLAVOR, "racks", flavor),
        create(cluster, Kind::CLUSTER_QUEUE, "shared", queue),
        create(MANAGER, Kind::SECRET, &secret_key(cluster), secret("token")),
        create(MANAGER, Kind::MULTIKUEUE_CLUSTER, CLUSTERS[cluster], source),
        node(cluster, 0),
        node(cluster, 1),
    ]);
    incidents.extend(tenant(cluster, HEALTHY, json!({})));
    incidents
}
