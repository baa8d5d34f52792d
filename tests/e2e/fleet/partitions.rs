//! Workers that are cut off, and managers that crash. Each test has control planes of its own.

use std::os::unix::fs::PermissionsExt;

use super::*;

#[test]
#[ignore = "slow"]
fn a_job_outlives_short_cuts_and_a_crash_and_moves_only_when_its_worker_is_lost() {
    let sandbox = Sandbox::start("--bare");
    let [manager, _east, _west] = controllers(&sandbox);
    let [link, _] = join(&sandbox, json!({"workerLostTimeout": "1h"}));
    let fleet = team(&sandbox);
    let (home, [east, west]) = (&fleet.home, &fleet.workers);
    ["moves", "deleted"].iter().for_each(|job| assert_eq!(fleet.run(job, 1, json!({})), "worker-1"));
    let pods = east.running_pods("moves");
    // The timeout counts from the loss of contact, however long ago the job was admitted.
    home.until_workload("moves", "PodsReady", "True/Started");
    home.backdate("moves");

    link.cut();
    assert_contains(&home.until_event("moves", "WorkerUnreachable"), r#""east" is out of reach"#);
    link.heal();
    until_worker(&sandbox, "east", "Active", "True/Active");
    link.cut();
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
    link.heal();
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
    let [link, _] =
        join(&sandbox, json!({"onWorkerLost": "Fence", "workerLostTimeout": "20s", "fenceMargin": "5s"}));
    let fleet = team(&sandbox);
    let (home, [east, west]) = (&fleet.home, &fleet.workers);
    ["east", "west"].iter().for_each(|name| until_worker(&sandbox, name, "Fencing", "True/LeaseHeld"));
    assert_eq!(fleet.run("job", 1, with_pods(json!({"terminationGracePeriodSeconds": 1}))), "worker-1");
    let pods = east.running_pods("job");
    drop(manager);
    let renewals = || east.cluster.list("ManagerLease", "")[0]["spec"]["renewals"].as_i64().unwrap();
    let (before, _manager) = (renewals(), Controller::start(&sandbox.manager, json!({})));
    until(renewals, |now| *now > before + 2);
    assert_eq!(east.running_pods("job"), pods, "a restart within the lease stops nothing");

    link.cut();
    let running = || [west, east].map(|worker| worker.running_pods("job").len());
    assert_eq!(until(running, |[on_west, _]| *on_west > 0), [1, 0]);
    assert_eq!(state(&east.workload("job"), "Evicted"), "True/DeactivatedDueToManagerLeaseLapsed");
    assert_eq!(home.evictions("job")[0]["underlyingCause"], "WorkerLost");
    link.heal();
    until_eq(|| east.all("Job").len() + east.all("Workload").len(), 0);
    fleet.edit_policy(json!({"onWorkerLost": "Rerun"}));
    until_eq(|| [east, west].map(|worker| worker.cluster.list("ManagerLease", "").len()), [0, 1]);
}

/// Its controller is played by hand.
#[test]
#[ignore = "slow"]
fn a_worker_that_is_not_ours_cannot_fence_and_may_fall_silent_or_spoil_a_copy() {
    let sandbox = Sandbox::start("--bare");
    let _controllers =
        [&sandbox.manager, &sandbox.workers[1]].map(|cluster| Controller::start(cluster, json!({})));
    let east = &sandbox.workers[0];
    east.kubectl(&format!("apply -f {}/crds/workloads.kueue.x-k8s.io.yaml", env!("CARGO_MANIFEST_DIR")), "")
        .unwrap();
    east.create(&object("Namespace", "team", Value::Null));
    let _links = join(&sandbox, json!({"onWorkerLost": "Fence"}));
    let west = Team::new(&sandbox.workers[1], "team");
    let home = Team::new(&sandbox.manager, "team").with_queue(9, checked_by("team"));
    home.submit("job", 1);
    home.until_told("job", r#""east" cannot fence its jobs"#);
    until_worker(&sandbox, "east", "Fencing", "False/NoLeases");
    until_eq(|| state(&home.cluster.get("FleetPolicy", "team"), "Active"), "True/SomeCannotFence");

    home.cluster.patch("FleetPolicy", "team", json!({"spec": {"onWorkerLost": "Rerun"}}));
    home.until_told("job", r#""east" did not answer"#);
    let answer = |conditions: &[(&str, &str)]| {
        let holding = |(type_, reason): &(&str, &str)| {
            let time = "2026-01-01T00:00:00Z";
            json!({"type": type_, "status": "True", "reason": reason, "lastTransitionTime": time})
        };
        let conditions: Vec<_> = conditions.iter().map(holding).collect();
        let status = json!({"status": {"admission": {"clusterQueue": "q"}, "conditions": conditions}});
        until(
            || east.try_patch("Workload", &format!("{}/status", home.workload_key("job")), status.clone()),
            Result::is_ok,
        )
        .unwrap();
    };
    let admitted = [("QuotaReserved", "QuotaReserved"), ("Admitted", "Admitted")];
    answer(&admitted);
    until(|| east.get("Job", "team/job"), Value::is_object);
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
    assert_contains(&home.until_event("job", "FailedOnWorker"), r#""east" gave it up as OutOfSync"#);
    let west = west.with_queue(1, json!({}));
    west.until_running("job", 1);
    assert_eq!(
        (east.get("Job", "team/job"), state(&home.workload("job"), "Finished")),
        (Value::Null, String::new())
    );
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
