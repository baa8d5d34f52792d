//! Child objects, which operators create between a job and its pods, and users' edits to those children.

use super::*;

#[test]
fn a_tenant_cannot_edit_a_child_and_an_administrators_extra_pods_wait() {
    let team = Team::with_kinds("outgrown", 6);
    team.run_ray_job(json!({}));
    let (user, cluster) = (team.tenant(TENANT), team.ray_cluster_of("tune"));
    let (key, group) = (team.key(cluster.name()), cluster["spec"]["workerGroupSpecs"][0].clone());
    let grown = json!({"spec": {"workerGroupSpecs": [with(group, json!({"replicas": 3}))]}});
    assert_fails(user.try_patch("RayCluster", &key, grown.clone()), r#"edit RayJob "tune" instead"#);
    let unmarked = json!({"metadata": {"labels": {"roadstead.dev/child": null}}});
    assert_fails(user.try_patch("RayCluster", &key, unmarked), "do not add or remove it");
    let submitter = user.try_patch("Job", &team.key("tune"), json!({"spec": {"activeDeadlineSeconds": 9}}));
    assert_fails(submitter, "part of a queued job");
    user.patch("RayCluster", &key, json!({"metadata": {"labels": {"note": "mine"}}}));

    team.cluster.patch("RayCluster", &key, grown);
    let gated = until(|| team.gated_pods(), |gated| gated.len() == 4);
    team.until_event_with("tune", "PodSetFull", "It starts when one of them ends");
    assert_eq!((team.live_pods().len(), team.reserved_cpu()), (4, json!("5500m")));
    let lifted =
        user.try_patch("Pod", &team.key(gated[0].name()), json!({"spec": {"schedulingGates": null}}));
    assert_fails(lifted, "is lifted once the job's quota covers the pod");
}

#[test]
fn a_pod_that_is_taken_from_its_job_stays_charged_and_its_replacement_waits_for_it() {
    let team = Team::local("released", 1);
    let user = team.tenant(TENANT);
    team.submit_with("job", 1, json!({"spec": {"backoffLimit": 9}}));
    let pod = team.until_running("job", 1).remove(0);
    let edit = |metadata: Value| user.try_patch("Pod", &team.key(pod.name()), json!({"metadata": metadata}));
    for marks in [
        json!({"labels": {"kueue.x-k8s.io/podset": null}}),
        json!({"annotations": {"kueue.x-k8s.io/workload": "other"}}),
    ] {
        assert_fails(edit(marks), "ties the pod to its job's quota");
    }
    edit(json!({"labels": {"batch.kubernetes.io/controller-uid": null}})).unwrap();
    let replacement = until(|| team.gated_pods(), |gated| gated.len() == 1).remove(0);
    assert_eq!(team.live_pods().len(), 1);
    team.end_pod(&pod, 0);
    team.until_pod(replacement.name(), "Running");
}

#[test]
fn the_label_of_children_does_not_let_a_tenants_own_pods_past_a_default_queue() {
    let team = Team::local("forged-child", 0);
    let (user, labels) = (team.tenant(TENANT), json!({"labels": {"roadstead.dev/child": "true"}}));
    let template = json!({"metadata": labels, "spec": with(team.pod("pod", 1)["spec"].take(), json!({"restartPolicy": null}))});
    let spec = json!({"replicas": 2, "selector": {"matchLabels": labels["labels"]}, "template": template});
    let forged = |kind| with(object(kind, &team.key("forged"), spec.clone()), json!({"metadata": labels}));
    assert_fails(user.try_create(&forged("Deployment")), "do not add or remove it");
    team.cluster.create(&local_queue(&team.key("default"), team.name));
    user.create(&forged("ReplicaSet"));
    until_eq(|| (team.all("Workload").len(), team.live_pods().len()), (2, 0));
}

#[test]
fn a_deployments_replica_set_keeps_the_marks_of_its_template() {
    let team = Team::local("replica-set", 2);
    team.cluster.create(&team.example("Deployment").remove(0));
    let set = until(|| team.all("ReplicaSet"), |sets| sets.len() == 1).remove(0);
    let unqueued = json!({"spec": {"template": unlabelled()}});
    assert_fails(
        team.tenant(TENANT).try_patch("ReplicaSet", &team.key(set.name()), unqueued),
        "edit its Deployment",
    );
}

/// Waits until the Redis clean-up Job has completed, and the RayCluster is deleted.
fn until_cleaned_up(team: &Team) {
    let is_done = |event: &Value| {
        text(&event["involvedObject"]["name"]).contains("redis-cleanup") && event["reason"] == "Completed"
    };
    until_eq(|| team.all("Event").iter().any(is_done), true);
    until_eq(|| team.all("RayCluster").len(), 0);
}

fn fault_tolerant() -> Value {
    json!({"gcsFaultToleranceOptions": {"redisAddress": "redis:6379"}})
}

#[test]
fn a_victims_clean_up_runs_ahead_of_its_preemptor_in_a_default_queue() {
    let team = Team::with_kinds("redis", 6);
    team.cluster.create(&local_queue(&team.key("default"), team.name));
    team.run_ray_job(json!({"spec": {"rayClusterSpec": fault_tolerant()}}));
    team.preempt(6);
    until_cleaned_up(&team);
    team.until_running("urgent", 6);
    assert_eq!(team.all("Workload").len(), 2);
}

#[test]
fn the_clean_up_of_a_deleted_cluster_runs_without_a_topology_gate_or_its_owners_requests() {
    let sandbox = Sandbox::start("--workers=0");
    let cluster = &sandbox.manager;
    let team = Team::new(cluster, "racked").with_queue(9, json!({}));
    cluster.add("Topology", "hosts", json!({"levels": [{"nodeLabel": "kubernetes.io/hostname"}]}));
    let flavor = json!({"topologyName": "hosts", "nodeLabels": {"roadstead.dev/simulated": "true"}});
    cluster.patch("ResourceFlavor", team.name, json!({"spec": flavor}));
    let init = json!({"name": "init", "image": "example.org/init:1", "resources": {"requests": {"cpu": 5}}});
    let head = json!({"headGroupSpec": {"template": {"spec": {"initContainers": [init]}}}});
    let started = team.start("RayCluster", json!({"spec": with(fault_tolerant(), head)}));
    assert_contains(&started["spec"].to_string(), "kueue.x-k8s.io/topology");
    until_eq(|| team.live_pods().len(), 3);

    // A second finalizer keeps the RayCluster, and so its clean-up Job, from being deleted.
    cluster.patch(
        "RayCluster",
        &team.key("notebook"),
        json!({"metadata": {"finalizers": ["example.org/keep", "ray.io/gcs-ft-redis-cleanup-finalizer"]}}),
    );
    cluster.delete("RayCluster", &team.key("notebook"));
    let job = until(|| team.job("notebook-redis-cleanup"), |job| job["status"]["succeeded"] == 1);
    assert_eq!(job["spec"]["template"]["spec"]["initContainers"][0]["resources"], json!({}));
}

#[test]
fn a_job_sets_jobs_have_only_the_flavor_of_its_latest_start() {
    resume_in_another_flavor(&Team::with_kinds("resumed-set", 4), json!({}), "operators");
}

#[test]
fn a_job_sets_jobs_lose_the_old_flavor_even_if_the_last_start_left_no_record() {
    let unrecorded = json!({"metadata": {"annotations": {"roadstead.dev/added-at-start": null}}});
    resume_in_another_flavor(
        &Team::with_kinds("resumed-old-set", 4),
        unrecorded,
        "alpha.jobset.sigs.k8s.io/namespaced-job",
    );
}

/// Evicts a JobSet, resumes it in another flavor, and checks the template of its child Job.
/// That template starts with `changes`, and with a node selector `kept` that must survive.
fn resume_in_another_flavor(team: &Team, changes: Value, kept: &str) {
    let flavor = |pool: &str| {
        let labels = json!({"first": null, pool: "yes"});
        json!({"spec": {"nodeLabels": labels, "tolerations": [{"key": pool, "operator": "Exists"}]}})
    };
    let template = |set: &Value| set["spec"]["replicatedJobs"][0]["template"]["spec"]["template"].clone();
    team.cluster.patch("ResourceFlavor", team.name, flavor("first"));
    let set = team.start("JobSet", json!({}));
    let own = json!({"spec": {"restartPolicy": "Never", "nodeSelector": {kept: "own"}}});
    let spec = json!({"suspend": true, "template": with(with(template(&set), own), changes)});
    let child = team.cluster.create(&with(object("Job", &team.key("child"), spec), owned_by(&set)));

    team.set_active("shards", false);
    team.until_workload("shards", "QuotaReserved", "False/Deactivated");
    team.cluster.patch("ResourceFlavor", team.name, flavor("second"));
    team.set_active("shards", true);
    let next = template(&until(|| team.get("JobSet", "shards"), |set| set["spec"]["suspend"] == false));

    // JobSet merges maps by key, and lists by appending.
    let tolerations = [&child["spec"]["template"], &next].map(|it| it["spec"]["tolerations"][0].clone());
    let merged = json!({"metadata": next["metadata"], "spec": {"nodeSelector": next["spec"]["nodeSelector"], "tolerations": tolerations}});
    let resumed = team.try_patch("Job", "child", json!({"spec": {"suspend": false, "template": merged}}));
    let pod = &resumed.unwrap()["spec"]["template"]["spec"];
    assert_eq!(pod["nodeSelector"], json!({kept: "own", "second": "yes"}));
    assert_eq!(pod["tolerations"], json!([{"key": "second", "operator": "Exists"}]));
}

#[test]
fn an_unqueued_copy_of_a_started_job_has_nothing_to_do_with_its_quota() {
    let team = Team::local("copied", 1);
    team.run("job", 1);
    let annotations = team.job("job")["spec"]["template"]["metadata"]["annotations"].take();
    let marks = json!({"labels": {"kueue.x-k8s.io/podset": "main"}, "annotations": annotations});
    let copy = with(job(&team.key("copy"), "", 1), json!({"spec": {"template": {"metadata": marks}}}));
    team.tenant(TENANT).create(&with(copy, unlabelled()));
    team.until_running("copy", 1);
    until_eq(|| (team.live_pods().len(), team.reserved_cpu()), (2, json!("1")));
}
