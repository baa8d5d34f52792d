//! Pods that keep running after their job is deleted or has finished.

use super::*;

#[test]
fn orphans_keep_their_quota_and_free_it_as_each_ends() {
    let team = Team::local("cascade", 4);
    let user = team.tenant(TENANT);
    user.create(&job("cascade/first", "cascade", 4));
    let orphans = team.until_running("first", 4);
    user.try_delete("Job", "cascade/first", "Orphan").unwrap();
    until_eq(|| team.job("first"), Value::Null);
    team.submit_pending("second", 1, "WaitingForQuota");
    until_eq(|| team.reserved_cpu(), "4");
    assert_eq!(team.live_pods().len(), 4);

    team.end_pod(&orphans[0], 0);
    team.until_running("second", 1);
    orphans[1..].iter().for_each(|pod| user.delete("Pod", &team.key(pod.name())));
    until_eq(|| team.reserved_cpu(), "1");
    until(|| team.all("Workload"), |all| all.iter().any(|it| state(it, "Finished") == "True/OwnerNotFound"));
}

#[test]
fn orphans_are_deleted_when_they_are_preempted() {
    let team = Team::local("orphans-evicted", 2);
    team.run("first", 2);
    team.cluster.try_delete("Job", &team.key("first"), "Orphan").unwrap();
    until_eq(|| team.job("first"), Value::Null);
    team.preempt(2);
    team.until_running("urgent", 2);
    assert_eq!(team.live_pods().len(), 2);
}

#[test]
fn the_orphans_of_a_copy_do_not_outlast_its_quota_on_the_worker() {
    let worker = Team::new(&fleet().workers[0], "orphaned-far").with_queue(2, json!({}));
    let home = Team::new(&fleet().manager, "orphaned-far").with_queue(2, checked_by("fleet"));
    home.submit("job", 2);
    let orphans = worker.until_running("job", 2);
    worker.cluster.try_delete("Job", &worker.key("job"), "Orphan").unwrap();
    let is_replaced = |live: &Vec<Value>| {
        assert!(live.len() <= 2, "{live:?}");
        live.len() == 2 && live.iter().all(|pod| orphans.iter().all(|orphan| orphan.name() != pod.name()))
    };
    until(|| worker.live_pods(), is_replaced);
}

#[test]
fn the_pods_that_an_operator_leaves_when_a_job_ends_stay_charged() {
    let team = Team::with_kinds("no-clean-up", 3);
    let job = team.start("TFJob", json!({"spec": {"runPolicy": {"cleanPodPolicy": null}}}));
    let pod = team.cluster.create(&pod_from(&job, "/spec/tfReplicaSpecs/Evaluator/template", "evaluator"));
    team.until_pod("evaluator", "Running");
    let succeeded =
        json!({"type": "Succeeded", "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let status = json!({"conditions": [succeeded], "replicaStatuses": {}});
    team.patch("TFJob", "ranker/status", json!({"status": status}));
    team.until_event_with("ranker", "QuotaHeld", r#"1 pod running, such as "evaluator""#);
    until_eq(|| team.reserved_cpu(), "1");
    assert_eq!(state(&team.workload("ranker"), "Finished"), "");

    team.end_pod(&pod, 0);
    team.until_workload("ranker", "Finished", "True/Succeeded");
}

#[test]
fn a_ray_job_that_fails_validation_is_charged_until_it_is_preempted() {
    let team = Team::with_kinds("invalidated", 6);
    team.run_ray_job(json!({}));
    team.tenant(TENANT).patch("RayJob", &team.key("tune"), json!({"spec": {"activeDeadlineSeconds": 0}}));
    team.until_event("tune", "QuotaHeld");
    assert_eq!(team.reserved_cpu(), "5500m");

    team.preempt(6);
    team.until_running("urgent", 6);
    assert_eq!(team.live_pods().len(), 6);
}

#[test]
fn a_ray_job_with_deletion_rules_waits_is_preempted_and_is_charged_for_what_they_keep() {
    let team = Team::with_kinds("deletion-rules", 6);
    let rule = json!({"policy": "DeleteWorkers", "condition": {"jobStatus": "SUCCEEDED"}});
    let strategy = json!({"deletionRules": [rule]});
    team.run_ray_job(json!({"spec": {"shutdownAfterJobFinishes": null, "deletionStrategy": strategy}}));
    team.preempt(6);
    team.until_running("urgent", 6);
    assert_eq!(team.get("RayJob", "tune")["status"]["jobDeploymentStatus"], "Suspended");
    let kept =
        team.get("RayJob", "tune")["metadata"]["annotations"]["roadstead.dev/deletion-strategy"].take();
    for rules in [Value::Null, kept] {
        let edit = annotations(json!({"roadstead.dev/deletion-strategy": rules}));
        let edited = team.try_patch("RayJob", "tune", edit).unwrap();
        assert_eq!(edited["metadata"]["annotations"]["roadstead.dev/deletion-strategy"], rules);
    }

    team.delete("Job", "urgent");
    until_eq(|| team.get("RayJob", "tune")["status"]["jobStatus"].clone(), "RUNNING");
    assert_eq!(
        team.get("RayJob", "tune")["spec"]["deletionStrategy"]["deletionRules"][0]["policy"],
        "DeleteWorkers"
    );
    team.end_ray_job("tune", 0);
    until_eq(|| (team.live_pods().len(), team.reserved_cpu()), (1, json!("1")));
}

#[test]
fn a_victim_whose_operator_never_stops_it_loses_its_pods_and_then_its_quota() {
    let team = Team::with_kinds("stubborn", 3);
    let job = team.start("TFJob", json!({}));
    team.cluster.create(&pod_from(&job, "/spec/tfReplicaSpecs/Worker/template", "worker"));
    let report = |active: u32| {
        let status = json!({"conditions": [], "replicaStatuses": {"Worker": {"active": active}}});
        team.patch("TFJob", "ranker/status", json!({"status": status}));
    };
    report(1);
    team.preempt(3);
    team.until_waiting("urgent", "WaitingForPreemptedWorkloads");
    team.until_workload("ranker", "Evicted", "True/Preempted");
    assert_eq!(team.live_pods().len(), 1);

    team.backdate_to("ranker", jiff::Timestamp::now() - jiff::SignedDuration::from_secs(61));
    team.until_running("urgent", 3);
    assert_eq!(team.live_pods().len(), 3);
    team.delete("Job", "urgent");
    team.until_message("ranker", "has not finished stopping it");
    report(0);
    team.until_workload("ranker", "Admitted", "True/Admitted");
}

#[test]
fn a_child_that_outlives_its_job_keeps_the_quota_and_is_suspended_when_that_is_preempted() {
    let team = Team::with_kinds("orphaned-child", 6);
    team.run_ray_job(json!({}));
    let cluster = team.ray_cluster_of("tune");
    team.cluster.try_delete("RayJob", &team.key("tune"), "Orphan").unwrap();
    until_eq(|| team.get("RayJob", "tune"), Value::Null);
    team.delete("Job", "tune");
    until_eq(|| team.reserved_cpu(), "5");
    let first = team.live_pods();
    first.iter().for_each(|pod| team.delete("Pod", pod.name()));
    until(
        || team.live_pods(),
        |live| live.len() == 3 && live.iter().all(|pod| first.iter().all(|it| it.name() != pod.name())),
    );
    assert_eq!(team.reserved_cpu(), "5");

    team.preempt(6);
    team.until_running("urgent", 6);
    assert_eq!(team.live_pods().len(), 6);
    assert_eq!(team.get("RayCluster", cluster.name())["spec"]["suspend"], json!(true));
}
