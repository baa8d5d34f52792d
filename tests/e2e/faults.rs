//! Controller restarts, and lost connections to the API server. Each test has its own control plane.

use crate::support::*;

#[test]
fn with_the_controller_down_only_queued_jobs_wait_and_a_restart_counts_what_runs() {
    let sandbox = Sandbox::start("--bare --workers=0");
    let error = |cluster: &Cluster| cluster.roadstead("jobs").unwrap_err();
    assert_contains(&error(&sandbox.manager), "does not have Roadstead: choose another with --context");
    let mut controller = Controller::start(&sandbox.manager, json!({"pprofBindAddress": ":0"}));
    assert_eq!(controller.logged("The setting pprofBindAddress is ignored.")["setting"], "pprofBindAddress");
    let team = Team::new(&sandbox.manager, "team").with_queue(4, json!({}));
    team.submit_with("before", 3, team.class(1));
    let pods = team.until_running("before", 3);
    team.cluster.patch("Workload", &team.workload_key("before"), json!({"spec": {"priority": 5}}));
    assert_eq!(controller.fetch("/healthz").unwrap(), "ok\n");
    let admitted = concat!(
        "kueue_admitted_workloads_total",
        r#"{cluster_queue="team",priority_class="team",replica_role="standalone"} 1"#
    );
    assert_contains(&controller.fetch("/metrics").unwrap(), admitted);
    team.edit_queue(quota(&[("team", 1)]));
    let others = Team::new(&sandbox.manager, "others").with_queue(3, json!({}));
    others.cluster.create_all(others.example("Pod group"));
    let [_, worker] = ["driver", "worker"].map(|pod| others.until_pod(pod, "Running"));
    assert!(controller.terminate().success());
    assert_contains(&error(&sandbox.manager), "error: Roadstead's controller does not answer");
    others.cluster.patch("Pod", "others/driver/status", json!({"status": {"phase": "Succeeded"}}));
    others.cluster.delete("Pod", "others/driver");

    team.run_with("plain", 1, unlabelled());
    let unqueued = unlabelled();
    team.cluster.create(&with(team.pod("alone", 1), unqueued.clone()));
    team.cluster.create(&with(team.example("Deployment").remove(0), unqueued));
    assert_fails(team.cluster.try_create(&job("team/during", "team", 1)), "failed calling webhook");

    let controller = Controller::start(&sandbox.manager, json!({}));
    team.submit_pending("after", 1, "WaitingForQuota");
    let cpu = || team.queue()["status"]["flavorsUsage"][0]["resources"][0].clone();
    until_eq(cpu, json!({"name": "cpu", "total": "3", "borrowed": "0"}));
    assert_eq!(team.running_pods("before"), pods);
    assert_eq!(team.workload("before")["spec"]["priority"], 5, "a restart is no change of its class");
    until_eq(|| (others.get("Pod", "driver"), others.reserved_cpu()), (Value::Null, json!("2")));
    assert_eq!(others.get("Pod", "worker"), worker);
    team.end_pods("before", 0);
    team.until_running("after", 1);

    team.cluster.delete("ClusterQueue", "team");
    team.cluster.delete("Job", "team/after");
    until_eq(|| team.queue(), Value::Null);
    assert!(!controller.log().contains("a write failed"), "{}", controller.log());
}

#[test]
fn the_controller_catches_up_after_the_api_server_was_unreachable() {
    let sandbox = Sandbox::start("--bare --workers=0");
    let relay = Relay::to(&sandbox.manager);
    let controller = Controller::start(&sandbox.manager.through(&relay), json!({}));
    let team = Team::new(&sandbox.manager, "team").with_queue(1, json!({}));
    team.run("first", 1);
    team.submit_pending("second", 1, "WaitingForQuota");

    relay.cut();
    controller.logged("lost the connection to the API server");
    assert_fails(sandbox.manager.through(&relay).roadstead("jobs"), "cannot reach the cluster at");
    team.cluster.delete("Job", "team/first");
    relay.heal();
    team.until_running("second", 1);
}
