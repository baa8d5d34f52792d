//! Network partitions, fencing, manager crashes and kubeconfig restrictions. Each test has its own control planes.

use std::os::unix::fs::PermissionsExt;

use super::*;

#[test]
#[ignore = "slow"]
fn a_job_survives_brief_partitions_and_a_crash_and_moves_only_when_its_worker_is_lost() {
    let sandbox = Sandbox::start("--bare");
    let [manager, _east, _west] = controllers(&sandbox);
    let [relay, _] = join(&sandbox, json!({"workerLostTimeout": "1h"}));
    let fleet = team(&sandbox);
    let (home, [east, west]) = (&fleet.home, &fleet.workers);
    ["moves", "deleted"].iter().for_each(|job| assert_eq!(fleet.run(job, 1, json!({})), "worker-1"));
    let pods = east.running_pods("moves");
    // The timeout counts from the loss of contact, however long ago the job was admitted.
    home.until_workload("moves", "PodsReady", "True/Started");
    home.backdate("moves");

    relay.cut();
    home.until_event_with("moves", "WorkerUnreachable", r#""east" is unreachable"#);
    relay.heal();
    until_worker(&sandbox, "east", "Active", "True/Active");
    relay.cut();
    drop(manager);
    let _manager = Controller::start(&sandbox.manager, json!({}));
    until_worker(&sandbox, "east", "Active", "False/ClientConnectionFailed");
    fleet.edit_policy(json!({"onWorkerLost": "Wait", "workerLostTimeout": "0s"}));
    assert_eq!(fleet.run("meanwhile", 1, json!({})), "worker-2");
    assert_eq!((east.running_pods("moves"), home.evictions("moves")), (pods, Value::Null));

    home.cluster.delete("Job", "team/deleted");
    fleet.edit_policy(json!({"onWorkerLost": "Rerun", "workerLostTimeout": "1s"}));
    let pods = west.until_running("moves", 1);
    east.end_pods("moves", 0);
    until_eq(|| state(&east.job("moves"), "Complete"), "True/CompletionsReached");
    relay.heal();
    until_eq(|| east.all("Job").len() + east.all("Workload").len(), 0);
    assert_eq!((west.running_pods("moves"), state(&home.job("moves"), "Complete")), (pods, String::new()));
    west.end_pods("moves", 0);
    home.until_workload("moves", "Finished", "True/Succeeded");
}

#[test]
#[ignore = "slow"]
fn a_fenced_job_is_stopped_by_its_worker_before_it_runs_elsewhere() {
    let sandbox = Sandbox::start("--bare");
    let [manager, _east, _west] = controllers(&sandbox);
    let [relay, _] =
        join(&sandbox, json!({"onWorkerLost": "Fence", "workerLostTimeout": "20s", "fenceMargin": "5s"}));
    let fleet = team(&sandbox);
    let (home, [east, west]) = (&fleet.home, &fleet.workers);
    ["east", "west"].iter().for_each(|name| until_worker(&sandbox, name, "Fencing", "True/LeaseHeld"));
    assert_eq!(fleet.run("job", 1, pod_spec(json!({"terminationGracePeriodSeconds": 1}))), "worker-1");
    let pods = east.running_pods("job");
    drop(manager);
    let renewals = || east.cluster.list("ManagerLease", "")[0]["spec"]["renewals"].as_i64().unwrap();
    let (before, _manager) = (renewals(), Controller::start(&sandbox.manager, json!({})));
    until(renewals, |now| *now > before + 2);
    assert_eq!(east.running_pods("job"), pods, "a restart within the lease stops nothing");

    relay.cut();
    let running = || [west, east].map(|worker| worker.running_pods("job").len());
    assert_eq!(until(running, |[on_west, _]| *on_west > 0), [1, 0]);
    assert_eq!(state(&east.workload("job"), "Evicted"), "True/DeactivatedDueToManagerLeaseLapsed");
    assert_eq!(home.evictions("job")[0]["underlyingCause"], "WorkerLost");
    relay.heal();
    until_eq(|| east.all("Job").len() + east.all("Workload").len(), 0);
    fleet.edit_policy(json!({"onWorkerLost": "Rerun"}));
    until_eq(|| [east, west].map(|worker| worker.cluster.list("ManagerLease", "").len()), [0, 1]);
}

/// The test acts as the controller of the worker `east`.
#[test]
#[ignore = "slow"]
fn a_worker_without_roadstead_cannot_fence_and_may_not_answer_or_may_edit_a_copy() {
    let sandbox = Sandbox::start("--bare");
    let _controllers =
        [&sandbox.manager, &sandbox.workers[1]].map(|cluster| Controller::start(cluster, json!({})));
    let east = &sandbox.workers[0];
    east.kubectl_ok(&format!("apply -f {}/crds/workloads.kueue.x-k8s.io.yaml", env!("CARGO_MANIFEST_DIR")));
    east.add("Namespace", "team", Value::Null);
    let _relays = join(&sandbox, json!({"onWorkerLost": "Fence"}));
    let west = Team::new(&sandbox.workers[1], "team");
    let home = Team::new(&sandbox.manager, "team").with_queue(9, checked_by("team"));
    home.submit("job", 1);
    home.until_message("job", r#""east" cannot fence its jobs"#);
    until_worker(&sandbox, "east", "Fencing", "False/NoLeases");
    home.cluster.until_condition("FleetPolicy", "team", "Active", "True/SomeCannotFence");

    home.cluster.patch("FleetPolicy", "team", json!({"spec": {"onWorkerLost": "Rerun"}}));
    // The refusal's own message is soon replaced by the pending reason. Both have these words.
    home.until_message("job", "did not answer, so its controller may be down");
    let answer = |conditions: &[(&str, &str)]| {
        let to_condition = |(type_, reason): &(&str, &str)| {
            let time = "2026-01-01T00:00:00Z";
            json!({"type": type_, "status": "True", "reason": reason, "lastTransitionTime": time})
        };
        let conditions: Vec<_> = conditions.iter().map(to_condition).collect();
        let status = json!({"status": {"admission": {"clusterQueue": "q"}, "conditions": conditions}});
        until_ok(|| east.try_patch("Workload", &home.workload_status_key("job"), status.clone()));
    };
    let admitted = [("QuotaReserved", "QuotaReserved"), ("Admitted", "Admitted")];
    // The first answer may reach the offer that was given up, just before that offer is deleted.
    until_some(|| {
        answer(&admitted);
        Some(east.get("Job", "team/job")).filter(Value::is_object)
    });
    let shown = |job: Value| ["/spec/parallelism", "/metadata/labels"].map(|path| job.pointer(path).cloned());
    let before = shown(home.job("job"));
    east.patch(
        "Job",
        "team/job",
        json!({"metadata": {"labels": {"forged": "yes"}}, "spec": {"parallelism": 9}}),
    );
    east.patch("Job", "team/job/status", json!({"status": {"failed": 1}}));
    assert_eq!(shown(until(|| home.job("job"), |job| job["status"]["failed"] == 1)), before);
    answer(&[&admitted[..], &[("Finished", "OutOfSync")]].concat());
    home.until_event_with("job", "FailedOnWorker", r#""east" gave the job up as OutOfSync"#);
    let west = west.with_queue(1, json!({}));
    west.until_running("job", 1);
    assert_eq!(east.get("Job", "team/job"), Value::Null);
    assert_eq!(state(&home.workload("job"), "Finished"), String::new());
}

#[test]
fn a_kubeconfig_may_run_a_program_or_read_a_file_that_the_administrator_has_allowed() {
    let sandbox = Sandbox::start("--bare --workers=0");
    let (cluster, folder) = (&sandbox.manager, sandbox.folder.join("credentials"));
    let (program, token) = (folder.join("login"), folder.join("token"));
    std::fs::create_dir(&folder).unwrap();
    let credential =
        json!({"apiVersion": "client.authentication.k8s.io/v1", "status": {"token": cluster.token}});
    std::fs::write(&program, format!("#!/bin/sh\necho '{credential}'\n")).unwrap();
    std::fs::set_permissions(&program, PermissionsExt::from_mode(0o700)).unwrap();
    std::fs::write(&token, "expired").unwrap();
    let allowed = [("program", &program), ("folder", &folder)]
        .map(|(it, path)| format!("--allow-kubeconfig-{it}={}", path.display()));
    let controller = Controller::spawn(cluster, &["--local", &allowed[0], &allowed[1]], json!({}));
    controller.wait_until_ready();

    let exec =
        |command| json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": command}});
    for (name, user, state) in [
        ("program", exec(json!(program)), "True/Active"),
        ("other-program", exec(json!("/bin/true")), "False/InsecureKubeConfig"),
        ("other-file", json!({"tokenFile": sandbox.folder.join("kubeconfig")}), "False/InsecureKubeConfig"),
        ("file", json!({"tokenFile": token}), "False/ClientConnectionFailed"),
    ] {
        cluster.create_all(worker(name, &cluster.kubeconfig_for(user)));
        until_worker(&sandbox, name, "Active", state);
    }
    std::fs::write(&token, format!("{}\r\n", cluster.token)).unwrap();
    until_worker(&sandbox, "file", "Active", "True/Active");
}
