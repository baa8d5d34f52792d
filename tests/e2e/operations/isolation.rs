//! Fault isolation: one broken kind, webhook or request must not stop the rest.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use super::*;

#[test]
fn a_kind_that_cannot_be_listed_blocks_only_its_own_jobs_which_keep_their_quota() {
    let sandbox = Sandbox::start("--bare --workers=0");
    let (cluster, mut crd) = (&sandbox.manager, definition("JobSet"));
    let served = crd["spec"]["versions"][0].clone();
    crd["spec"]["versions"] =
        json!([with(served.clone(), json!({"storage": false})), with(served, json!({"name": "v0"}))]);
    cluster.define(&crd);
    let controller = Controller::start(cluster, json!({}));
    let team = Team::new(cluster, "team").with_queue(99, json!({}));
    let set = team.example("JobSet").remove(0);
    cluster.until_intercepted(&set);
    let name = cluster.create(&set).name().to_owned();
    team.until_workload(&name, "Admitted", "True/Admitted");

    drop(controller);
    let webhook =
        json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": "https://127.0.0.1:1/"}});
    let conversion = json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}});
    cluster.patch("CustomResourceDefinition", crd.name(), conversion);
    until_eq(
        || cluster.kubectl("get jobsets.v1alpha2.jobset.x-k8s.io -A --request-timeout=2s", "").is_err(),
        true,
    );
    let _controller = Controller::start(cluster, json!({}));
    team.run("plain", 1);
    let conditions = ["Admitted", "Finished", "Evicted"].map(|type_| state(&team.workload(&name), type_));
    assert_eq!(conditions, ["True/Admitted", "", ""]);
}

#[test]
#[ignore = "slow"]
fn a_webhook_that_hangs_on_one_namespace_delays_no_other() {
    let sandbox = Sandbox::start("--workers=0");
    let noisy = Team::new(&sandbox.manager, "noisy").with_queue(150, json!({"stopPolicy": "Hold"}));
    let others = Team::new(&sandbox.manager, "others").with_queue(1, json!({}));
    let by_hand = managed_by_test();
    (0..150).for_each(|number| drop(noisy.submit_with(&format!("job-{number}"), 1, by_hand.clone())));
    let broken = BrokenWebhook::start(&noisy, true);
    noisy.edit_queue(json!({"stopPolicy": "None"}));
    until(|| noisy.queue()["status"]["admittedWorkloads"].as_u64(), |count| *count > Some(100));

    others.run("prompt", 1);
    let has_failed = |workload: &&Value| state(workload, "QuotaReserved") == "False/Misconfigured";
    assert!(noisy.all("Workload").iter().filter(has_failed).count() < 75, "it has waited behind the others");
    drop(broken);
    until_eq(|| noisy.all("Job").iter().filter(|job| job["spec"]["suspend"] == true).count(), 0);
}

#[test]
fn a_job_that_cannot_be_unsuspended_releases_its_quota_and_says_why() {
    let team = Team::new(&fleet().manager, "unstartable").with_queue(1, json!({"stopPolicy": "Hold"}));
    team.submit("job", 1);
    let broken = BrokenWebhook::start(&team, false);
    team.edit_queue(json!({"stopPolicy": "None"}));
    team.until_waiting_with("job", "Misconfigured", "failed calling webhook \"policy.example.org\"");
    team.cluster.create(&team.pod("pod", 1));
    team.end_pod(&team.until_pod("pod", "Running"), 0);
    drop(broken);
    team.until_running("job", 1);
}

#[test]
fn a_command_waits_as_long_as_a_busy_server_asks_and_then_says_that_it_is_busy() {
    let gateway = Gateway::before(&fleet().manager);
    let cluster = fleet().manager.through_kubeconfig("throttled", &gateway.kubeconfig);
    gateway.answer("/queuedjobs", "429 Too Many Requests\r\nRetry-After: 2");
    let error = cluster.roadstead("jobs -A").unwrap_err();
    assert!(error.contains("busy") && !error.contains("cannot reach"), "{error}");
    let times = gateway.answered();
    assert!(times.len() > 1 && times.windows(2).all(|it| (it[1] - it[0]).as_secs() >= 2), "{times:?}");
}

#[test]
fn a_change_to_a_workloads_spec_that_is_refused_does_not_keep_its_status_from_being_written() {
    let team = Team::local("unpatchable", 1);
    team.run("job", 1);
    team.restrict_updates("workloads", "object.spec.?priority == oldObject.spec.?priority");
    team.cluster.patch("Job", "unpatchable/job", team.class(5));
    team.until_event_with("job", "WriteRefused", "not today");
    team.edit_queue(json!({"stopPolicy": "HoldAndDrain"}));
    team.until_workload("job", "Evicted", "True/ClusterQueueStopped");
    until_eq(|| team.reserved_cpu(), "0");
}

/// The test stops reading the controller's log, so the event loop blocks once the pipe is full.
#[test]
#[ignore = "slow"]
fn a_loop_that_is_busy_keeps_its_lease_and_one_that_hangs_fails_its_health_check() {
    let sandbox = Sandbox::start("--bare --workers=0");
    let (cluster, config) = (&sandbox.manager, sandbox.folder.join("hanging.json"));
    std::fs::write(
        &config,
        with(leader_election(), json!({"health": {"healthProbeBindAddress": "127.0.0.1:0"}})).to_string(),
    )
    .unwrap();
    let mut command: Command = cluster.command(ROADSTEAD, "run --local --log-format=json --config");
    // Only the event loop may log once the servers are up. Any other thread that logged would block too, and might be the
    // thread that answers the health check.
    let filter = "off,roadstead_runtime::startup::servers=info,roadstead_model::cluster::writer=debug";
    command.arg(config).env("RUST_LOG", filter).stderr(Stdio::piped());
    let mut process = command.spawn().unwrap();
    let mut entries = BufReader::new(process.stderr.take().unwrap())
        .lines()
        .map(|line| line.unwrap().parse::<Value>().unwrap());
    let _process = Background::of(process);
    let address =
        entries.find(|it| text(&it["message"]).starts_with("serving /healthz")).unwrap()["address"].clone();
    let status = |path: &str| fetch(&format!("http://{}{path}", text(&address)), &[]).unwrap().0;
    until_eq(|| status("/readyz"), 200);

    let (mut number, mut is_hung, mut renewals) = (0, false, std::collections::BTreeSet::new());
    let probe = || {
        number += 1;
        let name = format!("default/{}-{number}", "q".repeat(200));
        if !is_hung {
            is_hung = cluster.try_create(&local_queue(&name, "none")).is_err();
        }
        renewals.insert(cluster.get("Lease", LEASE)["spec"]["renewTime"].to_string());
        status("/healthz")
    };
    until_eq(probe, 503);
    assert!(renewals.len() > 20, "the Lease was renewed {} times", renewals.len());
}

#[test]
#[ignore = "slow"]
fn a_visibility_api_that_cannot_be_called_is_withdrawn_and_can_be_switched_off() {
    let sandbox = Sandbox::start("--bare --workers=0");
    let (cluster, name) = (&sandbox.manager, "v1alpha1.visibility.roadstead.dev");
    let controller = Controller::start(cluster, json!({}));
    drop(controller);
    let controller = Controller::start(cluster, json!({"featureGates": {"VisibilityOnDemand": false}}));
    until_eq(|| cluster.get("APIService", name), Value::Null);
    drop(controller);

    let controller = Controller::start(cluster, json!({}));
    let service =
        format!("kueue-system/{}", text(&cluster.get("APIService", name)["spec"]["service"]["name"]));
    cluster.add("Namespace", "doomed", Value::Null);
    cluster.delete("Service", &service);
    controller.logged("withdrawing the visibility API");
    until_eq(|| cluster.get("APIService", name), Value::Null);
    cluster.delete("Namespace", "doomed");
    until_eq(|| cluster.get("Namespace", "doomed"), Value::Null);
}
