//! The lifecycle of a Job in one cluster.

use crate::support::*;

#[test]
fn a_job_is_suspended_then_run_and_its_end_admits_the_next() {
    let team = Team::local("life", 2);
    let created = team.submit("first", 2);
    assert_eq!(created["spec"]["suspend"], true);
    assert_eq!(created["spec"]["managedBy"], Value::Null);
    team.until_running("first", 2);

    let workload = team.workload("first");
    assert_eq!(workload["metadata"]["labels"]["kueue.x-k8s.io/job-uid"], created["metadata"]["uid"]);
    assert_eq!(workload["metadata"]["finalizers"], json!(["kueue.x-k8s.io/resource-in-use"]));
    let given = json!({
        "name": "main",
        "count": 2,
        "flavors": {"cpu": "life", "memory": "life"},
        "resourceUsage": {"cpu": "2", "memory": "2362232014"},
    });
    assert_eq!(
        workload["status"]["admission"],
        json!({"clusterQueue": "life", "podSetAssignments": [given]})
    );
    let applied = |entry: &Value| entry["manager"] == "kueue-admission" && entry["operation"] == "Apply";
    assert!(workload["metadata"]["managedFields"].as_array().unwrap().iter().any(applied));

    team.submit("second", 1);
    team.until_waiting_with("second", "WaitingForQuota", r#"it needs 1 cpu, and flavor "life" has 0 free"#);
    team.complete("first");
    team.until_running("second", 1);
    until_eq(|| team.workload("first")["metadata"]["finalizers"].clone(), Value::Null);
    for reason in ["CreatedWorkload", "Started", "FinishedWorkload"] {
        team.until_event("first", reason);
    }
}

#[test]
fn an_evicted_job_is_restored_and_restarts_with_no_trace_of_its_old_flavor() {
    let team = Team::new(&fleet().manager, "restore");
    let toleration = json!({"key": "spot", "operator": "Exists"});
    team.cluster.add(
        "ResourceFlavor",
        "restore-spot",
        json!({"nodeLabels": {"pool": "spot"}, "tolerations": [toleration]}),
    );
    let team = team.with_queue(0, quota(&[("restore-spot", 1), ("restore", 1)]));
    let written =
        team.submit_with("job", 1, pod_spec(json!({"nodeSelector": {"kubernetes.io/os": "linux"}})));
    let pod = team.until_running("job", 1).remove(0);
    assert_eq!(pod["spec"]["nodeSelector"], json!({"kubernetes.io/os": "linux", "pool": "spot"}));
    assert_eq!(team.cluster.get("Node", text(&pod["spec"]["nodeName"]))["spec"]["taints"][0]["key"], "spot");
    assert_eq!(pod["metadata"]["labels"]["kueue.x-k8s.io/cluster-queue-name"], "restore");
    let uid = team.workload("job")["metadata"]["uid"].clone();

    team.deactivate("job");
    assert_eq!(team.job("job")["spec"], written["spec"]);
    let unexplained = annotations(json!({"roadstead.dev/explanation": null}));
    let [now, at_first] = [team.job("job"), written].map(|job| with(job, unexplained.clone()));
    assert_eq!(now["metadata"]["annotations"], at_first["metadata"]["annotations"]);
    assert_eq!(team.workload("job")["status"]["admission"], Value::Null);

    team.edit_queue(quota(&[("restore", 1)]));
    until_eq(|| team.queue()["status"]["flavorsUsage"].as_array().map(Vec::len), Some(1));
    team.set_active("job", true);
    assert_eq!(team.until_running("job", 1)[0]["spec"]["nodeSelector"], json!({"kubernetes.io/os": "linux"}));
    assert_eq!(team.job("job")["spec"]["template"]["spec"]["tolerations"], Value::Null);
    assert_eq!(team.workload("job")["metadata"]["uid"], uid);
    assert_eq!(state(&team.workload("job"), "Requeued"), "True/Reactivated");
}

#[test]
fn deleting_a_job_in_any_way_frees_its_quota_once_its_pods_have_ended() {
    let team = Team::local("delete", 1);
    for cascade in ["background", "foreground", "orphan"] {
        team.run("job", 1);
        team.cluster.kubectl_ok(&format!("delete job job --namespace=delete --cascade={cascade}"));
        until_eq(|| team.running_pods("job").len(), 0);
    }
    team.all("Pod").iter().for_each(|orphan| team.end_pod(orphan, 0));
    team.submit("job", 1);
    team.until_workload("job", "Admitted", "True/Admitted");
    let workloads = until(|| team.all("Workload"), |all| all.len() == 2);
    assert!(workloads.iter().any(|orphan| state(orphan, "Finished") == "True/OwnerNotFound"));
}

#[test]
fn a_job_waits_for_its_queue_and_says_so() {
    let team = Team::new(&fleet().manager, "early");
    let manifest = versioned(job("early/job", "early", 1)).to_string();
    assert_contains(
        &team.cluster.kubectl("apply -f -", &manifest).unwrap(),
        r#"Warning: LocalQueue "early" does not exist"#,
    );
    team.until_waiting_with(
        "job",
        "Misconfigured",
        r#"LocalQueue "early" does not exist in namespace "early""#,
    );
    team.until_event("job", "Misconfigured");
    assert_contains(
        &team.cluster.kubectl_ok("describe job job --namespace=early"),
        "Waiting for it to be created",
    );
    team.with_queue(1, json!({})).until_running("job", 1);
}

#[test]
fn a_job_waits_for_its_priority_class() {
    let team = Team::local("class", 1);
    team.submit_with("job", 1, json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": "class"}}}));
    team.until_event_with("job", "WorkloadPriorityClassNotFound", r#""class" does not exist"#);
    assert_eq!(team.workload("job"), Value::Null);
    team.cluster.create(&object_with("WorkloadPriorityClass", "class", json!({"value": 7})));
    team.until_running("job", 1);
    assert_eq!(team.workload("job")["spec"]["priority"], 7);
}

#[test]
fn a_waiting_job_cannot_be_started_by_hand_but_can_be_edited() {
    let team = Team::local("edit", 1);
    team.submit("job", 2);
    team.until_waiting_with("job", "ExceedsMaxQuota", "it needs 2 cpu, and flavor \"edit\" allows 1 at most");
    let patched = team.cluster.try_patch("Job", "edit/job", json!({"spec": {"suspend": false}})).unwrap();
    assert_eq!(patched["spec"]["suspend"], true);
    let unlabelled = team.cluster.try_patch("Job", "edit/job", unlabelled());
    assert_fails(unlabelled, "a job cannot leave the queue");
    team.cluster.patch("Job", "edit/job", json!({"spec": {"parallelism": 1}}));
    team.until_running("job", 1);
}

#[test]
fn a_running_job_that_grows_has_to_queue_again() {
    let team = Team::local("grow", 1);
    team.run_with("job", 1, json!({"spec": {"completions": 5}}));
    let refusal = team.cluster.try_patch("Job", "grow/job", labelled("queue-name", "other")).unwrap_err();
    assert_contains(&refusal, "metadata.labels[kueue.x-k8s.io/queue-name]: cannot change while the job runs");
    team.cluster.patch("Job", "grow/job", json!({"spec": {"parallelism": 2}}));
    team.until_waiting("job", "ExceedsMaxQuota");
    assert_eq!(team.running_pods("job").len(), 0);
}

#[test]
fn applying_a_running_jobs_manifest_again_changes_nothing() {
    let team = Team::local("again", 1);
    team.edit_flavor(json!({"tolerations": [{"key": "added", "operator": "Exists"}]}));
    let spec = json!({
        "suspend": true,
        "template": {"spec": {"tolerations": [{"key": "own", "operator": "Exists"}]}},
    });
    let manifest =
        with(job("again/job", "again", 1), json!({"apiVersion": "batch/v1", "spec": spec})).to_string();
    team.cluster.kubectl("apply -f -", &manifest).unwrap();
    team.until_running("job", 1);
    let running = team.job("job");
    assert_contains(
        &team.cluster.kubectl("apply -f -", &manifest).unwrap(),
        "Warning: The job keeps running.",
    );
    assert_eq!(team.job("job")["metadata"]["generation"], running["metadata"]["generation"]);
}

#[test]
fn a_job_that_loses_its_workload_is_stopped_and_queued_again() {
    let team = Team::local("meddle", 1);
    team.run("job", 1);
    let old = team.workload("job")["metadata"]["uid"].clone();
    team.cluster.delete("Workload", &team.workload_key("job"));
    until(
        || team.workload("job"),
        |new| new["metadata"]["uid"] != old && state(new, "Admitted") == "True/Admitted",
    );
    team.until_event("job", "Stopped");
    team.until_running("job", 1);
}

#[test]
fn a_prebuilt_workload_gives_no_quota_to_a_larger_job() {
    let team = Team::local("prebuilt", 4);
    let template = job("", "", 1)["spec"]["template"].clone();
    team.cluster.create(&bare_workload("prebuilt/small", "prebuilt", json!([{"template": template}])));
    team.submit_with("job", 4, annotations(json!({"kueue.x-k8s.io/prebuilt-workload-name": "small"})));
    team.until_workload("job", "Finished", "True/OutOfSync");
    assert_eq!(team.job("job")["spec"]["suspend"], true);
}

#[test]
fn the_workload_of_a_kind_that_is_not_watched_can_still_be_deleted() {
    let team = Team::local("foreign", 1);
    let secret = team.cluster.add("Secret", "foreign/owner", Value::Null);
    let workload = bare_workload("foreign/w", "foreign", json!([{"template": {}}]));
    let finalizer = json!({"metadata": {"finalizers": ["kueue.x-k8s.io/resource-in-use"]}});
    team.cluster.create(&with(with(workload, owned_by(&secret)), finalizer));
    team.until_workload("owner", "Admitted", "True/Admitted");
    team.cluster.delete("Secret", "foreign/owner");
    until_eq(|| team.all("Workload").len(), 0);
}

#[test]
fn a_job_whose_flavors_disagree_about_its_nodes_gives_its_quota_back() {
    let team = Team::new(&fleet().manager, "torn");
    let group = |resource: &str| {
        let flavor = format!("torn-{resource}");
        team.cluster.add("ResourceFlavor", &flavor, json!({"nodeLabels": {"pool": resource}}));
        json!({
            "coveredResources": [resource],
            "flavors": [{"name": flavor, "resources": [{"name": resource, "nominalQuota": "1T"}]}],
        })
    };
    let groups = json!({"resourceGroups": [group("cpu"), group("memory")]});
    let team = team.with_queue(0, groups);
    team.submit("job", 1);
    team.until_workload_with(
        "job",
        "Finished",
        "True/FailedToStart",
        r#"both "cpu" and "memory" for "pool""#,
    );
}

#[test]
fn a_job_past_its_time_limit_is_deactivated_and_gets_it_afresh_when_reactivated() {
    let team = Team::local("limited", 1);
    team.submit_with("job", 1, labelled("max-exec-time-seconds", "2"));
    let cause = json!({"reason": "Deactivated", "underlyingCause": "MaximumExecutionTimeExceeded"});
    for count in [1, 2] {
        until_eq(|| team.evictions("job"), json!([with(cause.clone(), json!({"count": count}))]));
        team.until_waiting("job", "Deactivated");
        assert_eq!(team.workload("job")["status"]["accumulatedPastExecutionTimeSeconds"], Value::Null);
        team.set_active("job", true);
    }
    team.until_event_with("job", "MaximumExecutionTimeExceeded", "its limit of 2s");
}

#[test]
fn time_before_an_eviction_counts_towards_the_limit() {
    let team = Team::local("accumulated", 1);
    team.run_with("job", 1, labelled("max-exec-time-seconds", "3600"));
    let relabelled = team.try_patch("Job", "job", labelled("max-exec-time-seconds", "9999"));
    assert_fails(relabelled, "cannot change while the job runs");
    let past = json!({"status": {"accumulatedPastExecutionTimeSeconds": 3599}});
    team.cluster.patch("Workload", &team.workload_status_key("job"), past);
    team.until_workload("job", "Evicted", "True/DeactivatedDueToMaximumExecutionTimeExceeded");
}
