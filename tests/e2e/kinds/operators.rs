//! Behaviour specific to operators' kinds, such as RayJob and TrainJob.

use crate::support::*;

#[test]
fn a_ray_jobs_children_are_not_charged_again_though_they_inherit_the_label() {
    let team = Team::with_kinds("children", 6);
    let parent = team.cluster.create(&team.example("RayJob").remove(0));
    team.until_workload("tune", "PodsReady", "True/Started");
    let cluster = team.ray_cluster_of("tune");
    assert_eq!(cluster["spec"]["suspend"], Value::Null);
    team.cluster.create(&with(team.pod("grandchild", 1), owned_by(&cluster)));
    team.submit_with("child", 1, owned_by(&parent));
    team.until_pod("grandchild", "Running");
    team.until_running("child", 1);
    until_eq(|| (team.all("Workload").len(), team.reserved_cpu()), (1, json!("5500m")));

    let forged_parent = with(parent, json!({"metadata": {"uid": "0a0a0a0a-0a0a-0a0a-0a0a-0a0a0a0a0a0a"}}));
    assert_eq!(team.submit_with("forged", 1, owned_by(&forged_parent))["spec"]["suspend"], true);
}

#[test]
fn a_child_uses_its_owners_quota_only_if_the_owner_runs_and_creates_that_kind() {
    let team = Team::with_kinds("no-cover", 1);
    let waiting = team.cluster.create(&team.example("RayCluster").remove(0));
    team.run("driver", 1);
    for (name, owner) in [("early", &waiting), ("submitted", &team.job("driver"))] {
        assert_eq!(team.submit_with(name, 1, owned_by(owner))["spec"]["suspend"], true);
    }
    team.until_waiting("submitted", "WaitingForQuota");
    let given_away = team.cluster.try_patch("Job", "no-cover/driver", owned_by(&waiting));
    assert_fails(given_away, "a queued job cannot become part of another");
}

#[test]
fn a_ray_job_that_cannot_be_queued_safely_is_refused_with_the_reason() {
    let team = Team::with_kinds("unsafe", 6);
    let example = team.example("RayJob").remove(0);
    let head_twice =
        with(example["spec"]["rayClusterSpec"]["workerGroupSpecs"][0].clone(), json!({"groupName": "head"}));
    let autoscaling = json!({"rayClusterSpec": {"enableInTreeAutoscaling": true}});
    for (spec, reason) in [
        (json!({"shutdownAfterJobFinishes": null}), "spec.shutdownAfterJobFinishes: must be true"),
        (autoscaling.clone(), "spec.rayClusterSpec.enableInTreeAutoscaling: would let it grow"),
        (
            json!({"clusterSelector": {"ray.io/cluster": "old"}}),
            "spec.clusterSelector: a queued RayJob brings",
        ),
        (
            json!({"rayClusterSpec": {"workerGroupSpecs": [head_twice]}}),
            "workerGroupSpecs[*].groupName: \"head\" is",
        ),
    ] {
        assert_fails(team.cluster.try_create(&with(example.clone(), json!({"spec": spec}))), reason);
    }
    let on_existing_cluster = json!({
        "metadata": {"name": "guest"},
        "spec": {"clusterSelector": {"ray.io/cluster": "old"}, "rayClusterSpec": null},
    });
    assert_eq!(
        team.cluster.create(&with(example.clone(), on_existing_cluster))["spec"]["suspend"],
        Value::Null
    );

    team.cluster.create(&example);
    team.until_workload("tune", "PodsReady", "True/Started");
    let grown = team.cluster.try_patch("RayJob", "unsafe/tune", json!({"spec": autoscaling}));
    assert_fails(grown, "would let it grow");
    assert_eq!(team.all("Workload").len(), 1);
}

fn running_a_ray_job_that_lingers_an_hour(name: &'static str) -> Team<'static> {
    let team = Team::with_kinds(name, 6);
    let lingering = json!({"spec": {"ttlSecondsAfterFinished": 3600}});
    team.cluster.create(&with(team.example("RayJob").remove(0), lingering));
    team.until_workload("tune", "PodsReady", "True/Started");
    team
}

#[test]
fn a_ray_job_keeps_its_quota_for_as_long_as_its_cluster_outlives_it() {
    let team = running_a_ray_job_that_lingers_an_hour("lingering");
    team.end_ray_job("tune", 1);
    until_eq(|| team.get("RayJob", "tune")["status"]["jobDeploymentStatus"].clone(), "Failed");
    team.until_event("tune", "QuotaHeld");
    team.submit_pending("next", 1, "WaitingForQuota");

    let nearly_an_hour_ago = jiff::Timestamp::now() - jiff::SignedDuration::from_secs(3598);
    team.cluster.patch("RayJob", "lingering/tune/status", json!({"status": {"endTime": nearly_an_hour_ago}}));
    team.until_workload("tune", "Finished", "True/Failed");
    team.until_running("next", 1);
}

#[test]
fn an_eviction_cuts_short_the_time_that_a_ray_jobs_cluster_outlives_it() {
    let team = running_a_ray_job_that_lingers_an_hour("cut-short");
    team.end_ray_job("tune", 0);
    until_eq(|| team.get("RayJob", "tune")["status"]["jobDeploymentStatus"].clone(), "Complete");
    team.set_active("tune", false);
    team.until_workload("tune", "Finished", "True/Succeeded");
    assert_eq!(team.get("RayJob", "tune")["spec"]["ttlSecondsAfterFinished"], 0);
}

#[test]
fn a_running_ray_cluster_keeps_its_flavor_through_an_apply_and_queues_again_if_it_grows() {
    let team = Team::with_kinds("regrow", 3);
    team.edit_flavor(json!({"nodeLabels": {"pool": "spot"}}));
    let manifest = team.example("RayCluster").remove(0);
    team.cluster.create(&manifest);
    let started = until(|| team.get("RayCluster", "notebook"), |cluster| cluster["spec"]["suspend"] == false);
    let edit = |group: Value| {
        let group = with(manifest["spec"]["workerGroupSpecs"][0].clone(), group);
        team.cluster.try_patch(
            "RayCluster",
            "regrow/notebook",
            json!({"spec": {"workerGroupSpecs": [group]}}),
        )
    };
    assert_eq!(edit(json!({})).unwrap()["spec"], started["spec"]);
    let elsewhere = edit(json!({"template": {"spec": {"nodeSelector": {"pool": "gold"}}}}));
    assert_fails(elsewhere, "spec.workerGroupSpecs[0].template.spec.nodeSelector: cannot change");

    assert_eq!(edit(json!({"minReplicas": 3})).unwrap()["spec"]["suspend"], true);
    team.until_workload("notebook", "QuotaReserved", "False/ExceedsMaxQuota");
    let stopped = team.get("RayCluster", "notebook")["spec"].clone();
    assert_eq!(stopped["suspend"], true);
    assert!(!stopped.to_string().contains("spot"), "{stopped}");
}

#[test]
fn an_invalid_job_names_the_field_and_stays_suspended_until_it_is_fixed() {
    let team = Team::with_kinds("garbled", 4);
    let mut simulation = team.example("Simulation").remove(0);
    let regions = simulation["spec"]["regions"].clone();
    simulation["spec"]["regions"][0]["cells"] = json!("three");
    let printed = team.cluster.kubectl("apply -f -", &simulation.to_string()).unwrap();
    assert_contains(&printed, "Warning: The job cannot be queued until this is fixed: spec.regions[0].cells");
    team.until_event_with("tides", "InvalidJob", "spec.regions[0].cells: must be a whole number");
    assert_eq!(team.get("Simulation", "tides")["spec"]["paused"], json!(true));
    assert_eq!(team.all("Workload").len(), 0);
    team.cluster.patch("Simulation", "garbled/tides", json!({"spec": {"regions": regions}}));
    until_eq(|| team.get("Simulation", "tides")["spec"]["paused"].clone(), false);
}

#[test]
fn a_train_job_is_charged_by_its_runtime_as_it_was_and_needs_one() {
    let team = Team::with_kinds("runtime", 0);
    let [runtime, job] = team.example("TrainJob").try_into().unwrap();
    assert_fails(team.cluster.try_create(&job), "TrainingRuntime runtime/torch does not exist");
    team.cluster.create(&runtime);
    team.cluster.create(&with(job, json!({"spec": {"trainer": {"numNodes": null}}})));
    team.cluster.patch("TrainingRuntime", "runtime/torch", json!({"spec": {"mlPolicy": {"numNodes": 9}}}));
    team.cluster.patch("TrainJob", "runtime/finetune", json!({"metadata": {"annotations": null}}));
    team.edit_queue(quota(&[("runtime", 2)]));
    let started = until(|| team.get("TrainJob", "finetune"), |job| job["spec"]["suspend"] == false);
    let patch = &started["spec"]["runtimePatches"][0];
    assert_eq!(patch["manager"], "kueue.x-k8s.io/manager");
    assert_eq!(patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"][0]["name"], "node");
}

#[test]
fn a_kind_whose_crd_comes_late_goes_only_to_the_worker_that_has_it_and_may_go_again() {
    let (manager, name) = (&fleet().manager, "late");
    let workers = [0, 1].map(|index| Team::new(&fleet().workers[index], name).with_queue(8, json!({})));
    let home = Team::new(manager, name).with_queue(8, checked_by("fleet"));
    let example = home.example("PyTorchJob").remove(0).to_string();
    let jax: Value =
        example.replace("PyTorchJob", "JAXJob").replace("pytorchReplica", "jaxReplica").parse().unwrap();
    manager.define(&definition("JAXJob"));
    manager.create(&jax);
    let message = home.until_workload("resnet", "QuotaReserved", "False/Misconfigured");
    assert_contains(&message, r#""worker-1" does not serve JAXJob.kubeflow.org"#);

    workers[1].cluster.define(&definition("JAXJob"));
    until_eq(|| workers[1].get("JAXJob", "resnet")["spec"]["runPolicy"]["suspend"].clone(), false);
    assert_eq!(home.workload("resnet")["status"]["placement"]["attempt"], 1, "no other was offered it");
    workers[1].edit_queue(json!({"stopPolicy": "Hold"}));
    home.submit("plain", 1);
    workers[0].until_running("plain", 1);

    manager.delete("CustomResourceDefinition", "jaxjobs.kubeflow.org");
    until_eq(|| (home.reserved_cpu(), workers[1].all("JAXJob").len()), (json!("1"), 0));
    home.submit("after", 1);
    workers[0].until_running("after", 1);
}
