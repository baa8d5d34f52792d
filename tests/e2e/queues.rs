//! ClusterQueues and LocalQueues: admission order, borrowing, stop policies and status.

use crate::support::*;

#[test]
fn higher_priority_goes_first_whichever_kind_of_class_gives_it() {
    let team = Team::local("order", 1);
    team.cluster.create(&object_with("WorkloadPriorityClass", "order", json!({"value": 20})));
    team.cluster.create(&object_with("PriorityClass", "order", json!({"value": 10})));
    team.run("running", 1);
    team.submit("a-plain", 1);
    team.submit_with("b-pod-class", 1, pod_spec(json!({"priorityClassName": "order"})));
    team.submit_with("c-queue-class", 1, labelled("priority-class", "order"));
    until_eq(|| team.queue()["status"]["pendingWorkloads"].clone(), 3);
    for pair in ["running", "c-queue-class", "b-pod-class", "a-plain"].windows(2) {
        team.end_pods(pair[0], 0);
        team.until_running(pair[1], 1);
    }
}

#[test]
fn a_strict_queue_lets_nothing_pass_until_it_is_relaxed() {
    let team = Team::new(&fleet().manager, "strict").with_queue(2, json!({"queueingStrategy": "StrictFIFO"}));
    team.submit_pending("a-large", 3, "ExceedsMaxQuota");
    team.submit("b-small", 1);
    team.until_waiting_with("b-small", "WaitingForQuota", "behind earlier workloads");
    team.edit_queue(json!({"queueingStrategy": "BestEffortFIFO"}));
    team.until_running("b-small", 1);
}

#[test]
fn borrowing_shows_in_the_statuses_and_in_kubectl_get() {
    let in_cohort = |cpu| with(quota(&[("borrower", cpu)]), json!({"cohortName": "borrowing"}));
    let team = Team::new(&fleet().manager, "borrower").with_queue(1, in_cohort(1));
    team.cluster.add("ClusterQueue", "lender", in_cohort(2));
    team.run("fits", 3);
    team.submit("waits", 1);
    let counts = |queue: Value| {
        ["pending", "reserving", "admitted"].map(|each| queue["status"][format!("{each}Workloads")].clone())
    };
    until_eq(|| counts(team.queue()), [1, 1, 1]);
    until_eq(|| counts(team.cluster.get("LocalQueue", "borrower/borrower")), [1, 1, 1]);
    assert_eq!(
        team.queue()["status"]["flavorsUsage"][0]["resources"][0],
        json!({"name": "cpu", "total": "3", "borrowed": "2"})
    );

    let table = |what: &str| {
        team.cluster
            .kubectl_ok(&format!("get {what} --namespace=borrower"))
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(table("cq borrower"), "NAME COHORT PENDING WORKLOADS borrower borrowing 1");
    assert_eq!(table("lq"), "NAME CLUSTERQUEUE PENDING WORKLOADS ADMITTED WORKLOADS borrower borrower 1 1");
    let admitted = table("kwl --field-selector=status.admission.clusterQueue=borrower");
    assert!(
        admitted.starts_with("NAME QUEUE RESERVED IN ADMITTED FINISHED AGE job-fits-")
            && !admitted.contains("waits"),
        "{admitted}"
    );
}

#[test]
fn a_resource_with_no_quota_blocks_a_job_only_if_the_request_is_not_zero() {
    let team = Team::local("uncovered", 2);
    for (name, gpus) in [("none", 0), ("one", 1)] {
        let container = json!({
            "name": "main",
            "image": "x",
            "resources": {"limits": {"memory": "200Mi", "nvidia.com/gpu": gpus}},
        });
        team.submit_with(name, 1, pod_spec(json!({"containers": [container]})));
    }
    team.until_running("none", 1);
    team.until_waiting_with("one", "NoMatchingFlavor", "nvidia.com/gpu");
}

#[test]
fn a_missing_flavor_makes_the_queues_inactive_until_it_appears() {
    let team = Team::new(&fleet().manager, "flavorless").with_queue(0, quota(&[("flavorless-late", 1)]));
    team.submit("job", 1);
    team.until_waiting_with("job", "Suspended", r#"Missing ResourceFlavor: "flavorless-late""#);
    until_eq(|| state(&team.queue(), "Active"), "False/FlavorNotFound");
    let local_queue_state = || state(&team.cluster.get("LocalQueue", "flavorless/flavorless"), "Active");
    until_eq(local_queue_state, "False/ClusterQueueIsInactive");
    team.cluster.add("ResourceFlavor", "flavorless-late", Value::Null);
    team.until_running("job", 1);
    until_eq(local_queue_state, "True/Ready");
}

#[test]
fn draining_either_kind_of_queue_evicts_its_jobs_until_it_is_restarted() {
    let team = Team::local("drain", 1);
    team.submit("job", 1);
    for (kind, key) in [("ClusterQueue", "drain"), ("LocalQueue", "drain/drain")] {
        team.until_running("job", 1);
        team.cluster.patch(kind, key, json!({"spec": {"stopPolicy": "HoldAndDrain"}}));
        team.until_waiting("job", "Suspended");
        assert_eq!(state(&team.workload("job"), "Evicted"), format!("True/{kind}Stopped"));
        team.cluster.patch(kind, key, json!({"spec": {"stopPolicy": "None"}}));
        team.until_workload("job", "Requeued", &format!("True/{kind}Restarted"));
    }
}

#[test]
fn a_queue_and_its_flavor_stay_until_their_last_job_has_ended() {
    let team = Team::local("leaving", 1);
    team.run("job", 1);
    for kind in ["ClusterQueue", "ResourceFlavor"] {
        until(|| team.cluster.get(kind, "leaving"), |each| each["metadata"]["finalizers"].is_array());
        team.cluster.delete(kind, "leaving");
    }
    until_eq(|| state(&team.queue(), "Active"), "False/Terminating");
    assert!(team.cluster.get("ResourceFlavor", "leaving").is_object());
    team.end_pods("job", 0);
    until_eq(|| team.cluster.get("ResourceFlavor", "leaving"), Value::Null);
    assert_eq!(team.queue(), Value::Null);
}

#[test]
fn a_reservation_that_the_api_server_refuses_is_undone() {
    let team = Team::local("refused", 1);
    team.restrict_status_updates("!object.metadata.name.startsWith('job-blocked')");
    team.submit("blocked", 1);
    team.workload_key("blocked");
    team.run("next", 1);
    team.until_event_with("blocked", "WriteRefused", "not today");
}

#[test]
fn a_cycle_of_cohorts_is_named_and_its_jobs_start_once_it_is_undone() {
    let team = Team::new(&fleet().manager, "cycle").with_queue(1, json!({"cohortName": "cycle-a"}));
    team.cluster.add("Cohort", "cycle-a", json!({"parentName": "cycle-b"}));
    team.cluster.add("Cohort", "cycle-b", json!({"parentName": "cycle-a"}));
    until_eq(|| state(&team.queue(), "Active"), "False/CohortCycle");
    team.submit("job", 1);
    team.until_waiting_with("job", "Suspended", "is its own ancestor");
    team.cluster.delete("Cohort", "cycle-b");
    team.until_running("job", 1);
}
