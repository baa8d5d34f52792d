//! Which worker a job goes to, and when it moves.

use super::*;

#[test]
fn a_job_that_fits_no_worker_is_never_offered_and_says_why_for_each() {
    let fleet = Fleet::new("nowhere", 2, [None, Some(1)]);
    fleet.home.submit("large", 2);
    let message = fleet.home.until_waiting("large", "ExceedsMaxQuota");
    assert_contains(&message, r#""worker-1" has no LocalQueue "nowhere" in namespace "nowhere""#);
    assert_contains(&message, r#""worker-2" allows 1 cpu at most in flavor "nowhere", and it needs 2"#);
    until_eq(|| state(&fleet.home.job("large"), "Suspended"), "True/JobSuspended");
    assert_eq!(fleet.run("small", 1, json!({})), "worker-2");
    assert_eq!(fleet.placement("large"), Value::Null);
}

#[test]
fn usage_by_a_workers_own_users_counts_and_the_freest_worker_is_chosen() {
    let fleet = Fleet::new("freest", 9, [Some(4), Some(3)]);
    fleet.workers[0].submit("theirs", 3);
    until_eq(|| fleet.workers[0].reserved_cpu(), "3");
    fleet.home.submit("large", 4);
    fleet.home.until_message("large", r#""worker-1" has 1 cpu free"#);
    assert_eq!(fleet.run("small", 1, json!({})), "worker-2");
    fleet.workers[0].until_running("theirs", 3);
    fleet.workers[0].end_pods("theirs", 0);
    assert_eq!(fleet.until_running("large", 4).cluster.name, "worker-1");
}

#[test]
fn an_arm_job_finds_the_cluster_that_has_its_nodes() {
    let fleet = Fleet::new("arm", 9, [Some(9), Some(1)]);
    let on_arm = pod_spec(json!({"nodeSelector": {"kubernetes.io/arch": "arm64"}}));
    fleet.home.submit_with("intolerant", 1, on_arm.clone());
    let message = fleet.home.until_waiting("intolerant", "NoMatchingFlavor");
    assert_contains(
        &message,
        r#""worker-1" has no node that its selector or affinity on "kubernetes.io/arch""#,
    );
    assert_contains(&message, r#""worker-2" has taint "arm" on the nodes that would suit it"#);
    let tolerant = pod_spec(json!({"tolerations": [{"key": "arm", "operator": "Exists"}]}));
    assert_eq!(fleet.run("job", 1, with(on_arm, tolerant)), "worker-2");
}

#[test]
fn a_policy_and_a_jobs_annotations_choose_among_the_workers() {
    let tainted = json!([{"name": "worker-2", "taints": [{"key": "cloud", "effect": "NoSchedule"}]}]);
    let policy = json!({"scoring": {"preferredOrder": 1}, "clusters": tainted});
    let fleet = Fleet::with_policy("choosy", 9, [2, 9], policy);
    let tolerant = || annotated("cluster-tolerations", "cloud");
    let prefers = annotated("cluster-preference", "roadstead.dev/cluster in (worker-2, worker-3)");
    assert_eq!(fleet.run("own-first", 1, tolerant()), "worker-1");
    assert_eq!(fleet.run("prefers", 1, with(tolerant(), prefers)), "worker-2");
    assert_eq!(fleet.run("cloud-last", 2, tolerant()), "worker-2");

    fleet.home.submit_with("insists", 1, on("worker-2"));
    let message = fleet.home.until_waiting("insists", "Misconfigured");
    assert_contains(&message, r#""worker-1" does not match the job's roadstead.dev/cluster-selector"#);
    assert_contains(&message, r#""worker-2" has taint "cloud""#);
    fleet.home.cluster.patch("Job", "choosy/insists", tolerant());
    fleet.until_running("insists", 1);

    let mistyped = with(job("choosy/mistyped", "choosy", 1), annotated("cluster-selector", "region: eu"));
    assert_fails(fleet.home.cluster.try_create(&mistyped), r#"cannot read "region: eu""#);
    fleet.edit_policy(json!({"clusters": [{"name": "worker-9"}]}));
    fleet.home.cluster.until_condition("FleetPolicy", "choosy", "Active", "True/UnknownClusters");
}

#[test]
fn a_managers_queue_can_follow_the_sum_of_its_workers_quotas() {
    let fleet = Fleet::with_policy("summed", 0, [2, 3], json!({}));
    fleet.home.cluster.patch("MultiKueueConfig", "summed", json!({"spec": {"quotaManagement": "Automated"}}));
    let quotas = || fleet.home.queue()["spec"]["resourceGroups"][0]["flavors"][0]["resources"].clone();
    until_eq(
        quotas,
        json!([{"name": "cpu", "nominalQuota": "5"}, {"name": "memory", "nominalQuota": "2Ti"}]),
    );
    until_eq(|| state(&fleet.home.queue(), "MultiKueueManagerQuotaAutomation"), "True/QuotaAutomated");
    fleet.workers[0].edit_queue(quota(&[("summed", 0)]));
    until_eq(|| quotas()[0]["nominalQuota"].clone(), "3");
    assert_eq!(fleet.run("job", 3, json!({})), "worker-2");
}

#[test]
fn a_job_whose_pods_stay_unschedulable_moves_and_does_not_come_back() {
    let policy = json!({"scoring": {"preferredOrder": 1}, "migrateAfter": "1s"});
    let fleet = Fleet::with_policy("stuck", 9, [9, 1], policy);
    fleet.workers[0].edit_flavor(json!({"nodeLabels": {"pool": "none"}}));
    assert_eq!(fleet.run("job", 1, json!({})), "worker-2");
    fleet.home.until_event_with("job", "Unschedulable", r#""worker-1" cannot schedule the job's pods: 0/"#);

    fleet.home.submit("nowhere-else", 2);
    until_eq(|| fleet.workers[0].all("Pod").len(), 2);
    fleet.workers[1].edit_queue(json!({"stopPolicy": "HoldAndDrain"}));
    fleet
        .home
        .until_message("job", r#""worker-1" could not schedule its pods, so this job stays away until 2"#);
    assert_eq!(fleet.placement("nowhere-else"), json!({"attempt": 1, "cluster": "worker-1"}));
}

#[test]
fn a_cordoned_worker_gets_no_jobs_and_a_drained_one_loses_them() {
    let manager = &fleet().manager;
    manager.create_all(worker("drained", &fleet().workers[0].read_kubeconfig()));
    manager.until_condition("MultiKueueCluster", "drained", "Active", "True/Active");
    manager.add("FleetPolicy", "drained", json!({"scoring": {"preferredOrder": 1}}));
    manager.create_all(fleet_of("drained", &["drained", "worker-2"]));
    let mut fleet = Fleet::of(fleet(), "drained", "drained", 9, [Some(9); 2]);
    fleet.names[0] = "drained".into();
    let cordon = || state(&manager.get("MultiKueueCluster", "drained"), "Cordoned");
    assert_eq!(fleet.run("before", 1, json!({})), "worker-1");

    assert_eq!(manager.roadstead("cordon drained").unwrap(), "drained is cordoned: it gets no new jobs.\n");
    until_eq(cordon, "True/Cordoned");
    assert_eq!(fleet.run("during", 1, json!({})), "worker-2");
    assert_eq!(fleet.home.evictions("before"), Value::Null);
    assert!(manager.roadstead("cordon drained --drain").unwrap().ends_with("drained is drained.\n"));
    assert_eq!(fleet.workers[0].all("Pod").len(), 0);
    assert_eq!(fleet.until_running("before", 1).cluster.name, "worker-2");

    manager.roadstead("uncordon drained").unwrap();
    until_eq(cordon, "");
    assert_eq!(fleet.run("after", 1, json!({})), "worker-1");
    assert_eq!(fleet.placement("before")["cluster"], "worker-2", "nothing moves merely to rebalance");
    let mistyped = "error: there is no MultiKueueCluster \"draned\": did you mean \"drained\"?\n";
    assert_eq!(manager.roadstead("cordon draned").unwrap_err(), mistyped);
}
