//! The sandbox's simulation of KubeRay. No object here has a queue label, so Roadstead's controller takes no part.

use crate::support::*;

const STOP_SECONDS: &str = "roadstead.dev/stop-seconds";

fn team(name: &'static str) -> Team<'static> {
    Team::new(&fleet_with_kinds().manager, name)
}

/// Creates the manual's example of a kind, which is named `tune` or `notebook`.
fn create(team: &Team, kind: &str, spec: Value) {
    let changes = json!({"metadata": {"labels": {QUEUE_NAME: null, "team": "blue"}}, "spec": spec});
    team.cluster.create(&with(team.example(kind).remove(0), changes));
}

fn edit_job(team: &Team, spec: Value) {
    team.patch("RayJob", "tune", json!({"spec": spec}));
}

fn edit_job_status(team: &Team, status: Value) {
    team.patch("RayJob", "tune/status", json!({"status": status}));
}

#[track_caller]
fn until_state(team: &Team, state: &str) -> Value {
    until(|| team.get("RayJob", "tune")["status"].clone(), |status| status["jobDeploymentStatus"] == state)
}

#[track_caller]
fn until_running_pods(team: &Team, count: usize) -> Vec<Value> {
    let running = || team.all("Pod").into_iter().filter(|pod| pod["status"]["phase"] == "Running").collect();
    until(running, |pods: &Vec<Value>| pods.len() == count)
}

fn annotate(team: &Team, pod: &Value, annotations: Value) {
    let key = team.key(pod.name());
    team.cluster.patch("Pod", &key, json!({"metadata": {"annotations": annotations}}));
}

#[test]
fn a_ray_job_is_suspended_before_its_pods_stop_and_its_next_cluster_outlives_it() {
    let team = team("ray-life");
    create(&team, "RayJob", json!({"ttlSecondsAfterFinished": 3600}));
    let pods = until_running_pods(&team, 4);
    let first = team.ray_cluster_of("tune");
    assert_eq!(first["metadata"]["labels"]["team"], "blue");
    let worker = pods.iter().find(|pod| pod["metadata"]["labels"]["ray.io/group"] == "workers").unwrap();
    assert_eq!(worker["spec"]["initContainers"][0]["resources"]["requests"]["memory"], "256Mi");

    annotate(&team, worker, json!({STOP_SECONDS: "30"}));
    edit_job(&team, json!({"suspend": true}));
    until_state(&team, "Suspended");
    assert_eq!(["RayCluster", "Job"].map(|kind| team.all(kind).len()), [0, 0]);
    assert_eq!(until_running_pods(&team, 1)[0]["metadata"]["name"], worker["metadata"]["name"]);
    annotate(&team, worker, json!({STOP_SECONDS: "0"}));

    edit_job(&team, json!({"suspend": false}));
    team.end_ray_job("tune", 0);
    assert_eq!(until_state(&team, "Complete")["jobStatus"], "SUCCEEDED");
    assert_ne!(team.ray_cluster_of("tune")["metadata"]["name"], first["metadata"]["name"]);
    until_running_pods(&team, 3);
    edit_job(&team, json!({"ttlSecondsAfterFinished": 2}));
    until_running_pods(&team, 0);
    team.delete("RayJob", "tune");
    until_eq(|| ["RayJob", "Job", "Pod"].map(|kind| team.all(kind).len()), [0; 3]);
}

#[test]
fn a_waiting_ray_job_ignores_suspend_but_follows_a_status_that_is_set_for_it() {
    let team = team("ray-waiting");
    create(&team, "RayJob", json!({"submissionMode": "InteractiveMode"}));
    until_state(&team, "Waiting");
    edit_job(&team, json!({"suspend": true}));
    // The pod is replaced after the edit, which shows that the stand-in has had time to act on the edit.
    let lost = until_running_pods(&team, 3).remove(0)["metadata"]["name"].clone();
    team.delete("Pod", text(&lost));
    until_eq(|| team.get("Pod", text(&lost)), Value::Null);
    until_running_pods(&team, 3);
    until_state(&team, "Waiting");

    edit_job_status(&team, json!({"jobDeploymentStatus": "Suspending"}));
    until_state(&team, "Suspended");
    until_running_pods(&team, 0);
    edit_job(&team, json!({"suspend": false, "jobId": "mine"}));
    assert_eq!(until_state(&team, "Running")["jobId"], "mine");
    edit_job_status(&team, json!({"jobStatus": "STOPPED"}));
    until_state(&team, "Complete");
    until_running_pods(&team, 0);
}

#[test]
fn a_ray_job_that_becomes_invalid_keeps_its_pods() {
    let team = team("ray-invalid");
    create(&team, "RayJob", json!({"submissionMode": "SidecarMode"}));
    until_state(&team, "Running");
    edit_job(&team, json!({"suspend": true, "shutdownAfterJobFinishes": false}));
    assert_contains(text(&until_state(&team, "ValidationFailed")["message"]), "shutdownAfterJobFinishes");
    assert_eq!(until_running_pods(&team, 3)[0]["spec"]["containers"][1]["name"], "ray-job-submitter");
    assert!(team.ray_cluster_of("tune").is_object());
}

#[test]
fn a_failed_ray_job_is_retried_and_then_follows_its_deletion_rules() {
    let team = team("ray-rules");
    let rule =
        |policy, ttl| json!({"policy": policy, "condition": {"jobStatus": "FAILED", "ttlSeconds": ttl}});
    let rules = |ttl| json!({"deletionRules": [rule("DeleteWorkers", 0), rule("DeleteSelf", ttl)]});
    let spec = json!({"shutdownAfterJobFinishes": false, "backoffLimit": 1, "deletionStrategy": rules(3600)});
    create(&team, "RayJob", spec);
    team.end_ray_job("tune", 3);
    until(
        || team.get("RayJob", "tune")["status"].clone(),
        |it| it["failed"] == 1 && it["jobStatus"] == "RUNNING",
    );
    team.end_ray_job("tune", 3);
    assert_eq!(until_state(&team, "Failed")["failed"], 2);
    assert_eq!(until_running_pods(&team, 1)[0]["metadata"]["labels"]["ray.io/node-type"], "head");
    edit_job(&team, json!({"deletionStrategy": rules(2)}));
    until_eq(|| ["RayJob", "RayCluster", "Pod"].map(|kind| team.all(kind).len()), [0; 3]);
}

#[test]
fn a_ray_cluster_scales_suspends_and_cleans_up_redis_when_it_is_deleted() {
    let team = team("ray-cluster");
    let key = team.key("notebook");
    let group = team.example("RayCluster")[0]["spec"]["workerGroupSpecs"][0].clone();
    let groups = |changes| json!({"workerGroupSpecs": [with(group.clone(), changes)]});
    create(&team, "RayCluster", json!({"gcsFaultToleranceOptions": {"redisAddress": "redis:6379"}}));
    for (spec, pods, state) in [
        (json!({}), 3, "ready"),
        (groups(json!({"replicas": 9, "maxReplicas": 3})), 4, "ready"),
        (groups(json!({"replicas": 1})), 2, "ready"),
        (groups(json!({"suspend": true})), 1, "ready"),
        (json!({"suspend": true}), 0, "suspended"),
        (json!({"suspend": false}), 1, "ready"),
    ] {
        team.cluster.patch("RayCluster", &key, json!({"spec": spec}));
        until_running_pods(&team, pods);
        until_eq(|| team.get("RayCluster", "notebook")["status"]["state"].clone(), state);
    }

    // The gate keeps the clean-up pod from running until the test has seen it.
    let gated = json!({"template": {"spec": {"schedulingGates": [{"name": "example.org/test"}]}}});
    team.cluster.patch("RayCluster", &key, json!({"spec": {"headGroupSpec": gated}}));
    team.cluster.delete("RayCluster", &key);
    let is_cleanup = |pod: &Value| pod["metadata"]["labels"]["ray.io/node-type"] == "redis-cleanup";
    let pod = until(|| team.all("Pod"), |pods| pods.len() == 1 && is_cleanup(&pods[0])).remove(0);
    assert_eq!(
        pod["spec"]["containers"][0]["resources"]["requests"],
        json!({"cpu": "200m", "memory": "256Mi"})
    );
    assert!(team.get("RayCluster", "notebook").is_object());
    let pod_key = team.key(pod.name());
    team.cluster.patch("Pod", &pod_key, json!({"spec": {"schedulingGates": null}}));
    until_eq(|| ["RayCluster", "Job", "Pod"].map(|kind| team.all(kind).len()), [0; 3]);
}

#[test]
#[ignore = "slow"]
fn a_sandbox_without_ray_has_none_of_its_crds() {
    let sandbox = Sandbox::start("--workers=0 --no-ray");
    let definitions = sandbox.manager.list("CustomResourceDefinition", "");
    let has_group = |group: &str| definitions.iter().any(|each| each["spec"]["group"] == group);
    assert!(has_group("kueue.x-k8s.io") && !has_group("ray.io"));
}
