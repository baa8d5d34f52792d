//! Switching between Kueue and Roadstead, with objects that the other controller wrote.

use super::*;

#[test]
#[ignore = "slow"]
fn a_train_job_keeps_running_and_a_stateful_sets_new_pods_are_queued() {
    let sandbox = Sandbox::start("--bare --workers=0");
    let cluster = &sandbox.manager;
    ["TrainJob", "TrainingRuntime"].iter().for_each(|kind| cluster.install(kind));
    let mut earlier = Controller::start(cluster, json!({}));
    let team = Team::new(cluster, "team").with_queue(99, json!({}));
    cluster.create_all(team.example("TrainJob"));
    let started = until(|| team.get("TrainJob", "finetune"), |job| job["spec"]["suspend"] == false);
    assert_fails(cluster.roadstead("uninstall"), "still running");
    assert!(earlier.terminate().success());
    cluster.roadstead("uninstall --keep-finalizers").unwrap();

    let unrecorded = annotations(json!({"roadstead.dev/runtime": null}));
    until_ok(|| cluster.try_patch("TrainJob", "team/finetune", unrecorded.clone()));
    let mark = annotations(json!({"kueue.x-k8s.io/pod-suspending-parent": "statefulset"}));
    let set = with(team.example("StatefulSet").remove(0), json!({"spec": {"replicas": 0, "template": mark}}));
    let template = cluster.create(&set)["spec"]["template"].take();
    let definition = "clusterqueues.kueue.x-k8s.io";
    let older = json!({"status": {"storedVersions": ["v1beta1", "v1beta2"]}});
    for name in [definition, "workloads.kueue.x-k8s.io"] {
        cluster.kubectl_ok(&format!("patch crd {name} --subresource status --type merge -p {older}"));
    }
    let unconverted =
        || cluster.get("CustomResourceDefinition", "queuepolicies.roadstead.dev")["metadata"].take();
    let untouched = unconverted();
    cluster.patch(
        "CustomResourceDefinition",
        definition,
        annotations(json!({"cert-manager.io/inject-ca-from": "a/b"})),
    );
    let controller = Controller::start(cluster, json!({}));
    controller.logged("stored every object");
    let stored = cluster.get("CustomResourceDefinition", definition);
    assert_eq!(stored["status"]["storedVersions"], json!(["v1beta2"]));
    assert_eq!(stored["metadata"]["annotations"], Value::Null);

    assert_eq!(unconverted(), untouched);
    let workloads = cluster.get("CustomResourceDefinition", "workloads.kueue.x-k8s.io");
    assert_eq!(workloads["spec"]["conversion"]["strategy"], "Webhook");

    team.edit_queue(json!({"stopPolicy": "Hold"}));
    until_eq(|| state(&team.queue(), "Active"), "False/Stopped");
    cluster.patch("StatefulSet", "team/cache", json!({"spec": {"replicas": 2}}));
    let pod = until(|| team.get("Pod", "cache-0"), Value::is_object);
    assert!(pod["spec"]["schedulingGates"].is_array());
    team.edit_queue(json!({"stopPolicy": "None"}));
    team.until_pod("cache-1", "Running");
    assert_eq!(team.get("StatefulSet", "cache")["spec"]["template"], template);
    assert_eq!(team.get("TrainJob", "finetune")["metadata"]["generation"], started["metadata"]["generation"]);
}

/// With Roadstead's CRD, the API server records one field manager for the whole admission.
/// With Kueue's CRD, the API server records a manager for each field of the admission.
#[test]
fn an_admission_can_be_removed_as_kueue_does_once_its_crd_is_back() {
    let cluster = &fleet().manager;
    let apply =
        |flags: &str, manifest: &str| cluster.kubectl(&format!("apply --server-side {flags}"), manifest);
    // The CRD gets other names, so that kubectl cannot confuse it with the real Workload CRD.
    let names =
        [("kueue.x-k8s.io", "back.example"), ("Workload", "Load"), ("workload", "load"), ("kwl", "kld")];
    let ours = include_str!("../../../crds/workloads.kueue.x-k8s.io.yaml").to_owned();
    let ours = names.iter().fold(ours, |text, (old, new)| text.replace(old, new));
    let write_status = |name: &str, status: Value| {
        let workload =
            json!({"apiVersion": "back.example/v1beta2", "kind": "Load", "metadata": {"name": name}});
        let spec = json!({"spec": {"podSets": [{"template": {}}]}});
        until(|| apply("-f -", &with(workload.clone(), spec.clone()).to_string()).err(), Option::is_none);
        let flags = "--subresource status --field-manager kueue-admission --show-managed-fields -o json -f -";
        apply(flags, &with(workload, json!({"status": status})).to_string()).unwrap()
    };
    let admitted = || json!({"admission": {"clusterQueue": "lab", "podSetAssignments": [{"name": "main"}]}});
    apply("-f -", &ours).unwrap();
    assert!(!write_status("ours", admitted()).contains("f:clusterQueue"));

    apply("-f -", &ours.replace("map-type: atomic", "map-type: granular")).unwrap();
    until_contains(|| write_status("probe", admitted()), "f:clusterQueue");
    let evicted: Value = write_status("ours", json!({"clusterName": "east"})).parse().unwrap();
    assert_eq!(evicted["status"], json!({"clusterName": "east"}));
}
