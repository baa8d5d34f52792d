//! What a job is charged, and how that changes as it runs.

use crate::support::*;

#[test]
fn a_limit_range_and_a_runtime_class_count_even_for_a_job_that_is_already_waiting() {
    let team = Team::local("ranges", 4);
    let range =
        |most| json!({"limits": [{"type": "Container", "defaultRequest": {"cpu": 2}, "max": {"cpu": most}}]});
    let class = json!({"handler": "kata", "overhead": {"podFixed": {"cpu": "250m"}}});
    team.cluster.create(&object_with("RuntimeClass", "ranges", class));
    team.edit_queue(json!({"stopPolicy": "Hold"}));
    until_eq(|| state(&team.queue(), "Active"), "False/Stopped");
    let containers =
        json!([{"name": "main", "image": "example.org/train:1", "resources": {"limits": {"cpu": 3}}}]);
    let pod = json!({"runtimeClassName": "ranges", "containers": containers});
    team.submit_with("job", 1, json!({"spec": {"template": {"spec": pod}}}));
    let asked = || team.workload("job")["status"]["resourceRequests"][0]["resources"]["cpu"].clone();
    until_eq(asked, "3250m");

    team.cluster.add("LimitRange", &team.key("sizes"), range(2));
    until_eq(asked, "2250m");
    team.edit_queue(json!({"stopPolicy": "None"}));
    team.until_waiting_with("job", "Misconfigured", r#"above the maximum of 2 in LimitRange "sizes""#);
    team.patch("LimitRange", "sizes", json!({"spec": range(3)}));
    // Kueue takes the request from the LimitRange, but the API server takes it from the container's limit.
    until_eq(|| team.reserved_cpu(), "3250m");
}

#[test]
fn only_an_index_that_will_never_run_again_frees_its_quota() {
    let team = Team::local("indexes", 3);
    team.submit_with("job", 3, json!({"spec": {"completionMode": "Indexed", "backoffLimitPerIndex": 1}}));
    let end = |index: &str, exit_code: &str| {
        let has_index =
            |pod: &Value| pod["metadata"]["labels"]["batch.kubernetes.io/job-completion-index"] == index;
        let pod = until_some(|| team.running_pods("job").into_iter().find(has_index));
        let key = team.key(pod.name());
        let annotations = json!({RUN_SECONDS: "0", "roadstead.dev/exit-code": exit_code});
        team.cluster.patch("Pod", &key, json!({"metadata": {"annotations": annotations}}));
        until(|| team.cluster.get("Pod", &key)["status"]["phase"].clone(), |phase| phase != "Running");
    };
    team.until_workload("job", "PodsReady", "True/Started");
    end("0", "1");
    team.until_workload("job", "PodsReady", "False/WaitForRecovery");
    assert_eq!(team.workload("job")["status"]["reclaimablePods"], Value::Null);

    end("1", "0");
    until_eq(|| team.reserved_cpu(), "2");
    end("0", "1");
    until_eq(|| team.reserved_cpu(), "1");
    team.until_workload("job", "PodsReady", "True/Recovered");
    team.run("next", 2);
}

#[test]
fn a_partially_admitted_job_is_restored_and_resumes_in_full() {
    let team = Team::new(&fleet().manager, "partial");
    let spot = spot_flavor();
    team.cluster.add("ResourceFlavor", "partial-spot", spot);
    let team = team.with_queue(0, quota(&[("partial-spot", 4), ("partial", 0)]));
    let annotations = json!({
        "kueue.x-k8s.io/job-min-parallelism": "2",
        "kueue.x-k8s.io/job-completions-equal-parallelism": "true",
    });
    let flexible = json!({"metadata": {"annotations": annotations}, "spec": {"completionMode": "Indexed"}});
    let written = team.submit_with("job", 10, flexible);
    assert_eq!(team.until_running("job", 4)[0]["spec"]["nodeSelector"]["pool"], "spot");
    team.until_event_with("job", "Started", "with 4 of its 10 pods");
    let grown = team.try_patch("Job", "job", json!({"spec": {"parallelism": 10, "completions": 10}}));
    let size = grown.map(|job| (job["spec"]["parallelism"].clone(), job["spec"]["completions"].clone()));
    assert_eq!(size, Ok((json!(4), json!(4))));

    team.edit_queue(json!({"stopPolicy": "HoldAndDrain"}));
    team.until_waiting("job", "Suspended");
    assert_eq!(team.job("job")["spec"], written["spec"]);
    team.edit_queue(with(quota(&[("partial-spot", 4), ("partial", 10)]), json!({"stopPolicy": "None"})));
    assert_eq!(team.until_running("job", 10)[0]["spec"]["nodeSelector"], Value::Null);
    assert_eq!(team.all("Workload").len(), 1);
}
