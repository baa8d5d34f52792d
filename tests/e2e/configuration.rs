//! Settings of the Configuration. The cases share one control plane, and each starts its own controller.

use roadstead_api::quantity::Quantity;

use crate::observability::snapshot_jobs;
use crate::support::*;

#[test]
#[ignore = "slow"]
fn each_setting_takes_effect() {
    let sandbox = Sandbox::start("--bare --workers=0");
    let cluster = &sandbox.manager;
    a_job_whose_pods_never_start_backs_off_and_is_deactivated_and_deleted(cluster);
    pods_that_do_not_recover_free_their_quota_and_queue_again_unprompted(cluster);
    jobs_start_one_at_a_time(cluster);
    every_job_of_a_selected_namespace_is_queued_but_not_its_pods(cluster);
    a_fair_share_is_shown_and_reclaimed_and_the_nomination_survives_a_crash(cluster);
    recent_usage_orders_local_queues_and_outlives_a_crash(cluster);
    metrics_with_an_address_of_their_own_need_a_token(cluster);
    usage_outlives_its_jobs_and_counts_the_time_that_the_controller_was_down(cluster);
}

fn a_job_whose_pods_never_start_backs_off_and_is_deactivated_and_deleted(cluster: &Cluster) {
    let wait =
        json!({"timeout": "1s", "requeuingStrategy": {"backoffLimitCount": 2, "backoffBaseSeconds": 1}});
    let controller = Controller::start(cluster, json!({"waitForPodsReady": wait}));
    let team = Team::new(cluster, "stuck").with_queue(1, json!({}));
    team.submit_with("job", 1, unschedulable());
    team.until_waiting("job", "Deactivated");
    let evictions = json!([
        eviction("PodsReadyTimeout", "WaitForStart", 2),
        eviction("Deactivated", "RequeuingLimitExceeded", 1)
    ]);
    assert_eq!(team.evictions("job"), evictions);
    assert_eq!(team.workload("job")["status"]["requeueState"], Value::Null);

    // The user reactivates this job and then deactivates it, so the retention policy must not delete it.
    team.submit_with("paused", 1, unschedulable());
    team.until_waiting("paused", "Deactivated");
    team.edit_queue(quota(&[("stuck", 0)]));
    team.cluster.until_observed("ClusterQueue", team.name, 2);
    team.set_active("paused", true);
    team.until_waiting("paused", "ExceedsMaxQuota");
    team.deactivate("paused");
    team.edit_queue(quota(&[("stuck", 1)]));

    drop(controller);
    let retention = json!({"workloads": {"afterFinished": "1s", "afterDeactivatedByKueue": "1s"}});
    let _controller = Controller::start(cluster, json!({"objectRetentionPolicies": retention}));
    team.run("done", 1);
    team.end_pods("done", 0);
    until_eq(|| [team.job("job"), team.workload("job"), team.workload("done")], [const { Value::Null }; 3]);
    assert!(team.job("done").is_object() && team.job("paused").is_object());
}

fn pods_that_do_not_recover_free_their_quota_and_queue_again_unprompted(cluster: &Cluster) {
    let wait = json!({"recoveryTimeout": "1s", "requeuingStrategy": {"backoffBaseSeconds": 2}});
    let _controller = Controller::start(cluster, json!({"waitForPodsReady": wait}));
    let team = Team::new(cluster, "ailing").with_queue(4, json!({}));
    cluster.define(&definition("JobSet"));
    cluster.create(&team.example("JobSet").remove(0));
    let report = |jobs: u32| {
        let status = json!({"replicatedJobsStatus": [{"name": "workers", "active": jobs, "ready": jobs}]});
        cluster.patch("JobSet", "ailing/shards/status", json!({"status": status}));
    };
    until_eq(|| team.get("JobSet", "shards")["spec"]["suspend"].clone(), false);
    report(2);
    team.until_workload("shards", "PodsReady", "True/Started");
    report(0);
    team.until_workload("shards", "Requeued", "True/BackoffFinished");
    team.until_workload("shards", "Admitted", "True/Admitted");
    assert_eq!(team.evictions("shards"), json!([eviction("PodsReadyTimeout", "WaitForRecovery", 1)]));
    assert_eq!(state(&team.workload("shards"), "PodsReady"), "False/WaitForStart");
    report(2);
    team.until_workload("shards", "PodsReady", "True/Started");
}

fn every_job_of_a_selected_namespace_is_queued_but_not_its_pods(cluster: &Cluster) {
    let others = json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["default"]});
    let settings = json!({
        "manageJobsWithoutQueueName": true,
        "managedJobsNamespaceSelector": {"matchExpressions": [others]},
        "integrations": {"frameworks": ["batch/job", "pod", "jobset.x-k8s.io/jobset"]},
    });
    let controller = Controller::start(cluster, settings);
    let team = Team::new(cluster, "strict").with_queue(2, json!({}));
    let plain = |namespace| with(job(&format!("{namespace}/job"), "", 1), unlabelled());
    for namespace in ["default", "kube-system", "kueue-system"] {
        assert_eq!(cluster.dry_run(&plain(namespace)).unwrap()["spec"]["suspend"], false);
    }
    cluster.create(&plain("strict"));
    team.until_waiting_with("job", "Misconfigured", "give it the label kueue.x-k8s.io/queue-name");
    snapshot_jobs(&team, "unlabelled");
    let freed = json!({"metadata": {"labels": null}, "spec": {"suspend": false}});
    assert_eq!(cluster.try_patch("Job", "strict/job", freed).unwrap()["spec"]["suspend"], true);
    cluster.patch("Job", "strict/job", labelled("queue-name", "strict"));
    team.until_running("job", 1);
    assert_eq!(team.all("Workload").len(), 1);
    team.until_workload("job", "PodsReady", "True/Started");

    // A pod that was gated can still be deleted after the pod integration is switched off.
    let pod = cluster.create(&with(team.pod("pod", 1), unlabelled()));
    assert!(pod["spec"]["schedulingGates"].is_array());
    drop(controller);
    let _controller = Controller::start(cluster, json!({"integrations": {"frameworks": ["batch/job"]}}));
    assert_fails(cluster.try_create(&team.pod("later", 1)), "add pod to integrations.frameworks");
    cluster.delete("Pod", "strict/pod");
    until_eq(|| team.get("Pod", "pod"), Value::Null);
}

fn jobs_start_one_at_a_time(cluster: &Cluster) {
    let _controller = Controller::start(cluster, json!({"waitForPodsReady": {"blockAdmission": true}}));
    let team = Team::new(cluster, "serial").with_queue(2, json!({}));
    team.run_managed_by_test("first", 1);
    team.submit_pending("second", 1, "WaitingForPodsReady");
    snapshot_jobs(&team, "serial");
    team.report("first", json!({"ready": 1}));
    team.until_running("second", 1);
}

fn a_fair_share_is_shown_and_reclaimed_and_the_nomination_survives_a_crash(cluster: &Cluster) {
    let settings = json!({"fairSharing": {}});
    let controller = Controller::start(cluster, settings.clone());
    cluster.add("Cohort", "root", json!({"resourceGroups": quota(&[("greedy", 4)])["resourceGroups"]}));
    cluster.add("Cohort", "fair", json!({"parentName": "root", "fairSharing": {"weight": 4}}));
    let member = with(
        quota(&[("greedy", 0)]),
        json!({"cohortName": "fair", "preemption": {"reclaimWithinCohort": "Any"}}),
    );
    let [greedy, late] =
        ["greedy", "late"].map(|name| Team::new(cluster, name).with_queue(0, member.clone()));
    ["a", "b", "c", "d"].into_iter().for_each(|name| greedy.run_managed_by_test(name, 1));
    let share = |kind, name| cluster.get(kind, name)["status"]["fairSharing"]["weightedShare"].clone();
    until_eq(|| [share("ClusterQueue", "greedy"), share("Cohort", "fair")], [1000, 250]);
    until_snapshot("shares", || {
        let described = cluster.kubectl_ok("describe -n greedy cq/greedy cq/late lq/greedy");
        blocks(&described, &["Name", "  Summary"]) + &cluster.transcript(&["queues -n greedy"])
    });

    late.submit_pending("job", 2, "WaitingForPreemptedWorkloads");
    let is_preempted = |name: &&str| state(&greedy.workload(name), "Preempted") == "True/InCohortFairSharing";
    let victims = until(
        || ["a", "b", "c", "d"].into_iter().filter(is_preempted).collect::<Vec<_>>(),
        |all| all.len() == 2,
    );
    assert_contains(
        &controller.fetch("/metrics").unwrap(),
        r#"{preempting_cluster_queue="late",reason="InCohortFairSharing",replica_role="standalone"} 2"#,
    );
    greedy.report(victims[0], json!({"active": 0}));
    greedy.until_waiting(victims[0], "WaitingForQuota");

    // The preemptor may no longer preempt, so only its nomination keeps the first victim from taking the quota back.
    late.edit_queue(json!({"preemption": null}));
    drop(controller);
    let _controller = Controller::start(cluster, settings);
    greedy.report(victims[1], json!({"active": 0}));
    late.until_running("job", 2);
    until_eq(|| [share("ClusterQueue", "greedy"), share("ClusterQueue", "late")], [500, 500]);
    assert_eq!(
        ["a", "b", "c", "d"]
            .map(|name| greedy.evictions(name)[0]["count"].as_i64().unwrap_or(0))
            .iter()
            .sum::<i64>(),
        2
    );
}

fn recent_usage_orders_local_queues_and_outlives_a_crash(cluster: &Cluster) {
    let settings =
        json!({"admissionFairSharing": {"usageHalfLifeTime": "168h", "usageSamplingInterval": "1s"}});
    let controller = Controller::start(cluster, settings.clone());
    let by_usage = json!({"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}});
    let team = Team::new(cluster, "turns").with_queue(1, by_usage);
    cluster.create(&local_queue("turns/idle", "turns"));
    team.run("past", 1);
    team.complete("past");
    let recent = || {
        cluster.get("LocalQueue", "turns/turns")["status"]["fairSharing"]["admissionFairSharingStatus"]
            .clone()
    };
    until(|| recent()["consumedResources"]["cpu"].clone(), |cpu| text(cpu).ends_with(['n', 'u']));

    team.edit_queue(json!({"stopPolicy": "Hold"}));
    until_eq(|| state(&team.queue(), "Active"), "False/Stopped");
    team.submit("a-again", 1);
    team.submit_with("b-idle", 1, labelled("queue-name", "idle"));
    until_eq(|| team.queue()["status"]["pendingWorkloads"].clone(), 2);
    drop(controller);
    let _controller = Controller::start(cluster, settings);
    team.edit_queue(json!({"stopPolicy": "None"}));
    team.until_running("b-idle", 1);
    team.until_waiting("a-again", "WaitingForQuota");
}

fn metrics_with_an_address_of_their_own_need_a_token(cluster: &Cluster) {
    let settings = json!({
        "bindAddress": "127.0.0.1:0",
        "enableClusterQueueResources": false,
        "localQueueMetrics": {"enable": false},
    });
    let controller = Controller::start(cluster, json!({"metrics": settings}));
    let address = format!("https://{}/metrics", text(&controller.logged("serving /metrics")["address"]));
    let scrape = |token: &str| fetch(&address, &[("Authorization", &format!("Bearer {token}"))]).unwrap();
    let (status, metrics) = scrape(&cluster.token);
    assert_eq!(
        [status, scrape(&cluster.tenant("default", "nosy", &[]).token).0, scrape("guess").0],
        [200, 403, 401]
    );
    assert_contains(&metrics, "kueue_pending_workloads{");
    assert!(!metrics.contains("kueue_local_queue_") && !metrics.contains("nominal_quota"));
    assert!(controller.fetch("/metrics").is_err());
}

fn usage_outlives_its_jobs_and_counts_the_time_that_the_controller_was_down(cluster: &Cluster) {
    let controller = Controller::start(cluster, json!({}));
    let team = Team::new(cluster, "metered").with_queue(3, json!({}));
    team.submit("job", 3);
    team.until_workload("job", "PodsReady", "True/Started");
    drop(controller);
    // Simulate a job that was admitted an hour ago, with the controller down ever since.
    cluster.kubectl_ok("delete usagerecords --all");
    team.backdate_to("job", jiff::Timestamp::now() - jiff::SignedDuration::from_hours(1));
    let usage = |format| cluster.roadstead(&format!("usage -n metered --since 2d -o {format}")).unwrap();
    let hours =
        || serde_json::from_str::<Value>(&usage("json")).unwrap()["items"][0]["cpuHours"].as_f64().unwrap();

    let controller = Controller::start(cluster, json!({}));
    cluster.delete("Job", "metered/job");
    until_eq(|| team.reserved_cpu(), "0");
    let in_all = hours();
    assert!((3.0..3.1).contains(&in_all), "{in_all}");
    let saved = |record: &Value| {
        let days = record["spec"]["days"].as_array().unwrap().iter();
        days.map(|day| text(&day["resourceSeconds"]["cpu"]).parse::<Quantity>().unwrap().to_f64())
            .sum::<f64>()
    };
    let ours =
        || cluster.list("UsageRecord", "").into_iter().filter(|it| it["spec"]["clusterQueue"] == "metered");
    until_eq(|| ours().map(|record| saved(&record)).sum::<f64>(), (in_all * 3600.0).round());
    drop(controller);

    let mut controller = Controller::start(cluster, json!({}));
    assert_eq!(hours(), in_all);
    let note = r#"These are totals of the ClusterQueues that namespace "metered" uses, with other namespaces' jobs."#;
    assert_eq!(
        usage("csv"),
        format!("queue,cluster,gpu_hours,cpu_hours\nmetered,(this cluster),0.0000,{in_all:.4}\n{note}\n")
    );
    until_snapshot("usage", || usage("table").replace(&format!("{in_all:.2}"), "3.00"));

    team.submit("runs-on", 3);
    let so_far = until(hours, |hours| *hours > in_all);
    assert!(controller.terminate().success());
    assert!(ours().map(|record| saved(&record)).sum::<f64>() >= (so_far * 3600.0).round(), "a stop saves");
}
