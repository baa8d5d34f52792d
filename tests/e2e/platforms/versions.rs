//! Kubernetes 1.30 joined to 1.34, as a worker and as a manager.

use super::*;

#[test]
#[ignore = "slow"]
fn the_oldest_kubernetes_can_be_a_worker_and_is_refused_as_a_manager() {
    let sandbox = Sandbox::of_oldest_kubernetes("--workers=0");
    let (old, new) = (&sandbox.manager, &fleet().workers[1]);
    let join = |manager: &Cluster, worker: &Cluster| {
        let pair = format!(
            "join {} {} --name aged -n aged --fleet aged --queues --timeout 90s",
            manager.name, worker.name
        );
        let both = std::env::join_paths([&old.kubeconfig, &new.kubeconfig]).unwrap();
        printed(old.command(ROADSTEAD, &pair).env("KUBECONFIG", both), "")
    };
    assert_contains(&old.roadstead("doctor").unwrap(), "This cluster can only be a worker. Kubernetes 1.30");
    assert_fails(join(old, new), "a manager needs 1.32 or later");
    join(new, old).unwrap();
    jobs_end_at_home_and_none_loses_a_field(
        &Team { cluster: new, name: "aged" },
        &Team { cluster: old, name: "aged" },
    );
    a_fleet_made_by_hand_is_refused(old);
}

fn jobs_end_at_home_and_none_loses_a_field(home: &Team, remote: &Team) {
    let queue = home.all("LocalQueue")[0].name().to_owned();
    let submit = |name: &str, exit_code: &str, spec: Value| {
        let ending = json!({RUN_SECONDS: "1", "roadstead.dev/exit-code": exit_code});
        let spec = with(json!({"backoffLimit": 0, "template": {"metadata": {"annotations": ending}}}), spec);
        home.cluster.create(&with(job(&home.key(name), &queue, 1), json!({"spec": spec})));
    };
    submit("good", "0", json!({}));
    submit("bad", "3", json!({}));
    for (job, condition, reason) in [("good", "Complete", "Succeeded"), ("bad", "Failed", "Failed")] {
        until(|| state(&home.job(job), condition), |state| state.starts_with("True"));
        home.until_workload(job, "Finished", &format!("True/{reason}"));
    }

    submit(
        "modern",
        "0",
        json!({"completionMode": "Indexed", "successPolicy": {"rules": [{"succeededCount": 1}]}}),
    );
    home.until_message("modern", "spec.successPolicy");
    let uid = home.job("modern")["metadata"]["uid"].take();
    assert!(
        remote.all("Job").iter().all(|copy| copy["metadata"]["annotations"]["roadstead.dev/home-job"] != uid)
    );
}

fn a_fleet_made_by_hand_is_refused(old: &Cluster) {
    old.create_all(fleet_of("outward", &["elsewhere"]));
    let team = Team::new(old, "outward").with_queue(1, checked_by("outward"));
    old.until_refused("doctor", "Kubernetes 1.30 drops a Job's spec.managedBy");
    let refusal = || old.dry_run(&job("outward/job", team.name, 1)).err().unwrap_or_default();
    until_contains(refusal, "Kubernetes 1.32 or later");

    let mut unmanaged = definition("JobSet");
    let spec = json!({"type": "object", "properties": {"suspend": {"type": "boolean"}}});
    unmanaged["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": {"spec": spec}});
    old.define(&unmanaged);
    old.until_refused("doctor", "Its CRD has no field spec.managedBy: install JobSet 0.6 or later");
}
