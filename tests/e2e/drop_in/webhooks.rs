//! Defaulting and validation that must match Kueue's webhooks.

use super::*;

#[test]
fn a_refusal_is_invalid_under_kueues_schema_rules_and_forbidden_under_its_webhook_rules() {
    let weighing = |weight| json!({"fairSharing": {"weight": weight}});
    for (kind, spec, code) in [
        ("ClusterQueue", json!({"queueingStrategy": "LIFO"}), "422"),
        ("MultiKueueConfig", json!({"clusters": ["a", "a"]}), "422"),
        (
            "Topology",
            json!({"levels": [{"nodeLabel": "kubernetes.io/hostname"}, {"nodeLabel": "rack"}]}),
            "422",
        ),
        ("ClusterQueue", weighing("1n"), "403"),
        ("Cohort", weighing("-1"), "403"),
    ] {
        let manifest = versioned(object(kind, "coded", spec));
        let output = fleet().manager.kubectl("create -v=6 -f -", &manifest.to_string()).unwrap_err();
        assert_contains(&output, &format!("status=\"{code} "));
    }
}

#[test]
fn a_new_queue_flavor_or_topology_has_its_finalizer_and_defaults_at_once() {
    let created = |kind, spec| fleet().manager.dry_run(&object(kind, "fresh", spec)).unwrap();
    let queue = created("ClusterQueue", json!({"fairSharing": {}}));
    assert_eq!(queue["spec"]["fairSharing"], json!({"weight": 1}));
    for object in [
        queue,
        created("ResourceFlavor", json!({})),
        created("Topology", json!({"levels": [{"nodeLabel": "a"}]})),
    ] {
        assert_eq!(object["metadata"]["finalizers"], json!(["kueue.x-k8s.io/resource-in-use"]));
    }
}

#[test]
fn a_waiting_job_may_shrink_to_its_minimum_or_below() {
    let team = Team::local("shrinking", 1);
    let at_least = |pods| annotations(json!({"kueue.x-k8s.io/job-min-parallelism": pods}));
    team.submit_with("job", 4, at_least("2"));
    assert!(team.cluster.try_patch("Job", "shrinking/job", at_least("4")).is_err());
    for parallelism in [2, 1] {
        team.cluster.patch("Job", "shrinking/job", json!({"spec": {"parallelism": parallelism}}));
    }
    team.until_running("job", 1);
}

#[test]
fn a_ray_job_needs_a_cluster_and_a_train_job_has_the_patch_that_kueue_needs() {
    let team = Team::new(&fleet_with_kinds().manager, "incomplete").with_queue(0, json!({}));
    let ray_job = with(team.example("RayJob").remove(0), json!({"spec": {"rayClusterSpec": null}}));
    assert_fails(team.cluster.try_create(&ray_job), "spec.rayClusterSpec: describe");

    let created =
        Vec::from_iter(team.example("TrainJob").iter().map(|it| team.cluster.create(it))).pop().unwrap();
    let empty =
        json!({"manager": "kueue.x-k8s.io/manager", "trainingRuntimeSpec": {"template": {"spec": {}}}});
    assert_eq!(created["spec"]["runtimePatches"], json!([empty]));
}

#[test]
fn a_deployment_changes_its_queue_only_while_no_pod_is_ready() {
    let team = Team::local("rerouted", 0);
    team.cluster.create(&with(team.example("Deployment").remove(0), labelled("queue-name", "elsewhere")));
    let move_to =
        |queue| team.cluster.try_patch("Deployment", "rerouted/serve", labelled("queue-name", queue));
    move_to("rerouted").unwrap();
    team.edit_queue(quota(&[("rerouted", 4)]));
    until(|| team.get("Deployment", "serve")["status"]["readyReplicas"].take(), |ready| ready == 2);
    assert_fails(move_to("elsewhere"), "scale it to 0 first");
}
