//! Preemption, as the victim and the preemptor see it.

use crate::support::*;

#[test]
fn a_victim_shows_its_preemptor_and_the_reason_and_runs_again_with_the_same_workload() {
    let team = Team::new(&fleet().manager, "victim").with_queue(1, preempting_lower_priority());
    let written = team.submit("low", 1);
    team.until_running("low", 1);
    let workload = team.workload("low")["metadata"]["uid"].clone();

    team.run_with("high", 1, team.class(7));
    let explanation = team.until_workload("low", "Preempted", "True/InClusterQueue");
    let preemptor = team.workload_key("high");
    assert_contains(
        &explanation,
        &format!("Preempted by Job victim/high (Workload {preemptor}, priority 7), which comes before"),
    );
    assert_eq!(team.until_event("low", "Preempted"), explanation);
    team.until_waiting("low", "WaitingForQuota");
    let stopped = team.workload("low");
    assert_eq!([state(&stopped, "Evicted"), state(&stopped, "Requeued")], ["True/Preempted"; 2]);
    assert_eq!(stopped["status"]["preemptedBy"], team.workload("high")["metadata"]["uid"]);
    assert_eq!(team.job("low")["spec"], written["spec"]);
    until_eq(|| team.all("Event").iter().any(|event| event["reason"] == "PreemptedWorkload"), true);

    team.end_pods("high", 0);
    let pod = team.until_running("low", 1).remove(0);
    assert_eq!(
        pod["spec"]["containers"][0]["resources"],
        written["spec"]["template"]["spec"]["containers"][0]["resources"]
    );
    let resumed = team.workload("low");
    assert_eq!((&resumed["metadata"]["uid"], &resumed["status"]["preemptedBy"]), (&workload, &Value::Null));
    assert_eq!(state(&resumed, "Preempted"), "False/QuotaReserved");
}

#[test]
fn a_new_value_of_a_class_reaches_waiting_and_running_jobs() {
    let team = Team::new(&fleet().manager, "revalued").with_queue(1, preempting_lower_priority());
    let revalue = |value| team.cluster.patch("WorkloadPriorityClass", team.name, json!({"value": value}));
    team.run("plain", 1);
    team.submit_with("classed", 1, team.class(0));
    team.until_waiting("classed", "WaitingForQuota");
    revalue(1);
    team.until_running("classed", 1);
    revalue(-1);
    team.until_running("plain", 1);
    assert_eq!(team.workload("classed")["spec"]["priority"], -1);

    team.cluster.patch("Workload", &team.workload_key("classed"), json!({"spec": {"priority": 5}}));
    team.until_running("classed", 1);
    assert_eq!(team.workload("classed")["spec"]["priority"], 5, "an edit of the Workload alone stands");
}

#[test]
fn a_policy_protects_a_job_from_preemption_for_its_minimum_runtime() {
    let team = Team::new(&fleet().manager, "shield");
    let shield = |time| json!({"preemption": {"minRuntime": time}});
    assert_fails(
        team.cluster.try_create(&object("QueuePolicy", "shield", shield("1 day"))),
        "such as 30s, 1h30m or 48h",
    );
    team.cluster.add("QueuePolicy", "shield", shield("1h30m"));
    let policy = || state(&fleet().manager.get("QueuePolicy", "shield"), "Active");
    until_eq(policy, "False/ClusterQueueDoesNotExist");
    let team = team.with_queue(1, preempting_lower_priority());
    until_eq(policy, "True/Ready");

    team.run("young", 1);
    team.submit_with("high", 1, team.class(1));
    team.until_waiting_with("high", "WaitingForQuota", "has a minimum runtime or a reservation, until");
    team.cluster.patch("QueuePolicy", "shield", json!({"spec": shield("5s")}));
    team.until_running("high", 1);
    let ran = team.workload("young")["status"]["accumulatedPastExecutionTimeSeconds"].as_i64().unwrap();
    assert!(ran >= 5, "it ran for {ran}s");
}

#[test]
fn deleting_a_preemptor_releases_its_nomination() {
    let team = Team::new(&fleet().manager, "abandoned").with_queue(2, preempting_lower_priority());
    team.run_managed_by_test("slow", 1);
    team.run("quick", 1);
    team.submit_with("high", 2, team.class(1));
    team.until_waiting("quick", "WaitingForQuota");
    let awaited = format!("Waiting for {} to stop.", team.workload_key("slow"));
    until(
        || team.until_waiting("high", "WaitingForPreemptedWorkloads"),
        |message| message.ends_with(&awaited),
    );

    team.delete("Job", "high");
    team.until_running("quick", 1);
    until_eq(|| team.all("Workload").len(), 2);
}

#[test]
fn a_workload_preempts_only_while_all_its_gates_are_open() {
    let team = Team::new(&fleet().manager, "gatekept").with_queue(1, preempting_lower_priority());
    team.run("low", 1);
    let spec = json!({
        "queueName": team.name,
        "priority": 5,
        "podSets": [{"template": job("template", team.name, 1)["spec"]["template"]}],
        "preemptionGates": [{"name": "first"}, {"name": "second"}],
    });
    team.cluster.add("Workload", &team.key("gated"), spec);
    let stored = || team.get("Workload", "gated");
    let states = || ["QuotaReserved", "BlockedOnPreemptionGates"].map(|type_| state(&stored(), type_));
    let positions = || [0, 1].map(|index| stored()["status"]["preemptionGates"][index]["position"].take());
    let open = |index: usize| {
        let mut gates = stored()["status"]["preemptionGates"].take();
        gates[index]["position"] = json!("Open");
        team.patch("Workload", "gated/status", json!({"status": {"preemptionGates": gates}}));
    };
    until_eq(states, ["False/AdmissionGated", "True/PreemptionGated"]);

    open(0);
    let explanation = r#"has a closed preemption gate: "second"."#;
    until_eq(|| message_of(&stored(), "QuotaReserved").ends_with(explanation), true);
    assert_contains(&team.cluster.roadstead("plan --live").unwrap(), explanation);
    let explained = team.cluster.roadstead("explain workload/gated -n gatekept").unwrap();
    assert_contains(&explained, "But this job has a closed preemption gate.");
    assert_eq!(team.evictions("low"), Value::Null);

    open(1);
    until_eq(states, ["True/QuotaReserved", "False/QuotaReserved"]);
    assert_eq!(team.evictions("low")[0]["count"].as_i64(), Some(1));
    assert_eq!(positions(), [json!("Open"), json!("Open")]);
    team.submit_with("higher", 1, team.class(9));
    until_eq(|| state(&stored(), "Evicted"), "True/Preempted");
    assert_eq!(positions(), ["Closed"; 2]);
}
