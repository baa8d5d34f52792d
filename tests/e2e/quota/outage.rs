//! While the controller is down, running jobs keep creating their pods, and no job exceeds its quota.

use super::*;

const UNANSWERED: &str = "failed calling webhook";

#[test]
fn ordinary_pods_are_created_and_whatever_could_exceed_the_quota_is_refused() {
    let sandbox = Sandbox::start("--workers=0 --bare");
    let cluster = &sandbox.manager;
    cluster.define(&definition("JobSet"));
    let mut controller =
        Controller::start(cluster, json!({"resources": {"excludeResourcePrefixes": ["free.example.org/"]}}));
    let team = Team::new(cluster, "team").with_queue(5, json!({}));
    cluster.create(&local_queue("team/default", "team"));
    let (user, other) = (team.tenant(TENANT), Team::new(cluster, "other"));
    team.submit_with("job", 1, json!({"spec": {"completions": 9}}));
    let first = team.until_running("job", 1).remove(0);
    let set = team.start("JobSet", json!({}));
    let template = "/spec/replicatedJobs/0/template/spec/template";
    let spec = json!({"suspend": true, "template": with(set.pointer(template).unwrap().clone(), json!({"spec": {"restartPolicy": "Never"}}))});
    cluster.create(&with(object("Job", "team/child", spec), owned_by(&set)));
    assert!(controller.terminate().success());

    team.end_pod(&first, 0);
    let second = until(|| team.running_pods("job"), |pods| pods.len() == 1 && pods[0].name() != first.name())
        .remove(0);
    let with_spec = |spec: Value| with(pod_from(&set, template, "extra"), json!({"spec": spec}));
    let container = |name: &str, cpu: &str| json!({"name": name, "image": "example.org/a:1", "resources": {"requests": {"cpu": cpu}}});
    let sidecar = with(container("sidecar", "1m"), json!({"restartPolicy": "Always"}));
    let requesting = |resource: &str, amount: &str| {
        with(container("main", "1"), json!({"resources": {"limits": {resource: amount}}}))
    };
    for (spec, is_covered) in [
        (json!({"containers": [container("a", "700m"), container("b", "0.3")]}), true),
        (json!({"initContainers": [container("a", "1"), container("b", "1")]}), true),
        (json!({"containers": Vec::from_iter((0..200).map(|it| container(&format!("c{it}"), "5m")))}), true),
        (json!({"containers": [container("a", "700m"), container("b", "301m")]}), false),
        (json!({"initContainers": [container("a", "2")]}), false),
        (json!({"initContainers": [sidecar]}), false),
        (json!({"containers": [requesting("nvidia.com/gpu", "1")]}), false),
        (json!({"resources": {"requests": {"cpu": 1}}}), true),
        (json!({"resources": {"requests": {"cpu": 2}}}), false),
        (json!({"containers": [requesting("ephemeral-storage", "1Ti")]}), true),
        (json!({"containers": [requesting("free.example.org/nic", "1")]}), true),
        (json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}), false),
    ] {
        let refusal = cluster.dry_run(&with_spec(spec.clone())).err();
        assert_eq!(
            refusal.as_ref().map(|it| it.contains(UNANSWERED)),
            (!is_covered).then_some(true),
            "{spec}: {refusal:?}"
        );
    }
    let released = json!({"metadata": {"labels": {"batch.kubernetes.io/controller-uid": null}}});
    for attempt in [
        user.try_create(&with_spec(json!({}))),
        other
            .tenant(TENANT)
            .try_create(&with(with_spec(json!({})), json!({"metadata": {"namespace": "other"}}))),
        user.try_patch("Pod", &team.key(second.name()), released),
        user.try_patch("Job", "team/child", json!({"spec": {"parallelism": 20}})),
        user.try_delete("Job", "team/child", "Background"),
    ] {
        assert_fails(attempt, UNANSWERED);
    }
    cluster.delete("Job", "team/child");

    // Only an operator that creates more pods than its job describes can get extra pods past the API server.
    cluster.create_all(["a", "b", "c", "d", "e"].map(|pod| pod_from(&set, template, pod)));
    user.try_delete("Job", "team/job", "Orphan").unwrap();
    let mut controller = Controller::start(
        cluster,
        json!({"integrations": {"frameworks": ["batch/job", "jobset.x-k8s.io/jobset"]}}),
    );
    until_eq(
        || (team.get("Pod", "e"), team.live_pods().len(), team.reserved_cpu()),
        (Value::Null, 5, json!("5")),
    );

    assert_contains(&cluster.doctor(), "Add pod to integrations.frameworks");
    assert_fails(cluster.try_create(&team.pod("pod", 1)), "add pod to integrations.frameworks");

    cluster.create(&pod_from(&set, template, "f"));
    let kept = json!({"metadata": {"finalizers": ["example.org/keep"]}});
    cluster.create(&with(pod_from(&set, template, "half-deleted"), kept));
    cluster.delete("Pod", "team/half-deleted");
    assert!(controller.terminate().success());
    assert_fails(cluster.try_delete("Pod", "team/f", "Background"), UNANSWERED);
    cluster.delete("Pod", "team/half-deleted");
    cluster.patch("Pod", "team/half-deleted", json!({"metadata": {"finalizers": null}}));
    assert_eq!(team.gated_pods().len(), 1);
    assert_contains(&cluster.roadstead("uninstall").unwrap(), "the quota gate is removed from 1");
    assert_eq!(team.gated_pods().len(), 0);
}
