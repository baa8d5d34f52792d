//! Workload conditions, annotations and metrics that must match Kueue's.

use super::*;

fn scrape() -> String {
    fetch(&fleet().metrics, &[]).unwrap().1
}

#[test]
fn a_boost_changes_who_is_preempted_and_has_to_be_a_number() {
    let team = Team::new(&fleet().manager, "boosted").with_queue(1, preempting_lower_priority());
    team.run("first", 1);
    team.submit_pending("second", 1, "WaitingForQuota");
    let boost = |by| {
        let annotations = json!({"metadata": {"annotations": {"kueue.x-k8s.io/priority-boost": by}}});
        team.cluster.try_patch("Workload", &team.workload_key("second"), annotations)
    };
    assert_fails(boost("much"), "must be a whole number");
    boost("10").unwrap();
    team.until_running("second", 1);
    assert_eq!(team.evictions("first")[0]["reason"], "Preempted");
}

#[test]
fn a_waiting_workload_that_is_deactivated_is_evicted_and_loses_its_backoff() {
    let team = Team::local("shelved", 0);
    team.cluster.create(&workload(&team, "paused"));
    let paused = json!({"status": {"requeueState": {"count": 3, "requeueAt": "2099-01-01T00:00:00Z"}}});
    team.cluster.patch("Workload", "shelved/paused/status", paused);
    team.cluster.patch("Workload", "shelved/paused", json!({"spec": {"active": false}}));
    let stored = until(|| team.get("Workload", "paused"), |it| it["status"]["requeueState"].is_null());
    assert_eq!(state(&stored, "Evicted"), "True/Deactivated");
    team.cluster.patch("Workload", "shelved/paused", json!({"spec": {"active": true}}));
    team.until_condition("Workload", "paused", "Requeued", "True/Reactivated");
}

#[test]
fn a_manual_admission_in_a_flavor_that_the_queue_lacks_is_not_evicted() {
    let team = Team::local("granted", 0);
    team.submit_with("job", 1, unschedulable());
    team.until_waiting("job", "ExceedsMaxQuota");
    let condition_of = |type_| true_condition(type_, type_);
    team.cluster.add("ResourceFlavor", "ungranted", Value::Null);
    let flavors = json!({"cpu": "ungranted", "memory": "ungranted"});
    let given = json!({"name": "main", "count": 1, "flavors": flavors, "resourceUsage": {"cpu": "1", "memory": "2Gi"}});
    let admission = json!({"clusterQueue": "granted", "podSetAssignments": [given]});
    let status = json!({"status": {"admission": admission, "conditions": [condition_of("QuotaReserved"), condition_of("Admitted")]}});
    team.cluster.patch("Workload", &team.workload_status_key("job"), status);
    team.until_workload("job", "PodsReady", "False/WaitForStart");
    assert_eq!(team.evictions("job"), Value::Null);
}

#[test]
fn an_evicted_pod_that_has_no_node_frees_its_quota_whoever_keeps_it() {
    let team = Team::local("unbound", 1);
    let kept = json!({"metadata": {"finalizers": ["example.org/audit"]}, "spec": {"nodeSelector": {"pool": "none"}}});
    team.cluster.create(&with(team.pod("pod", 1), kept));
    until(|| team.get("Pod", "pod"), |pod| pod["spec"]["schedulingGates"].is_null());
    team.set_active("pod", false);
    team.until_workload("pod", "Finished", "True/OwnerNotFound");
    until_eq(|| team.reserved_cpu(), "0");
}

#[test]
fn an_evicted_group_waits_for_replacement_pods() {
    let team = Team::local("regrouped", 2);
    let submit = |names: [&str; 2]| team.cluster.create_all(names.map(|name| team.group_pod(name, 2)));
    let until_awaited =
        |wanted| team.until_condition("Workload", "group", "WaitingForReplacementPods", wanted);
    submit(["a", "b"]);
    team.until_pod("b", "Running");
    team.edit_queue(json!({"stopPolicy": "HoldAndDrain"}));
    until_awaited("True/ClusterQueueStopped");
    until_eq(|| team.all("Pod").len(), 0);
    team.edit_queue(json!({"stopPolicy": "None"}));
    submit(["c", "d"]);
    team.until_pod("d", "Running");
    until_awaited("False/PodsReady");
}

#[test]
fn strict_fifo_workloads_count_as_active_and_latencies_are_measured() {
    let team =
        Team::new(&fleet().manager, "orderly").with_queue(1, json!({"queueingStrategy": "StrictFIFO"}));
    let queue = r#"cluster_queue="orderly""#;
    team.run_pod("pod");
    let gate = [queue, r#"name="kueue.x-k8s.io/admission""#, r#"is_group="false""#];
    until_series(scrape, "kueue_pod_scheduling_gate_removal_seconds_count", &gate, "1");
    assert!(
        series(&scrape(), "kueue_workload_creation_latency_seconds_count", &[r#"job_kind="Pod""#]).is_some()
    );

    team.submit("a", 1);
    team.submit("b", 1);
    until_series(scrape, "kueue_pending_workloads", &[queue, r#"status="active""#], "2");
    team.edit_queue(json!({"queueingStrategy": "BestEffortFIFO"}));
    until_series(scrape, "kueue_pending_workloads", &[queue, r#"status="inadmissible""#], "2");
}
