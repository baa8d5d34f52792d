//! A dispatched job's progress, logs and priority when the job moves, changes or ends.

use super::*;

#[test]
fn an_indexed_job_that_is_placed_again_keeps_its_finished_indexes() {
    let fleet = Fleet::new("continued", 1, [Some(1); 2]);
    let (home, [first, second]) = (&fleet.home, &fleet.workers);
    let indexed = json!({"spec": {"completionMode": "Indexed", "completions": 3}});
    fleet.run("sweep", 1, with(indexed, on("worker-1")));
    let index = |pod: &Value| {
        text(&pod["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"]).to_owned()
    };
    let until_index = |worker: &Team, wanted: &str| {
        until_eq(|| Vec::from_iter(worker.running_pods("sweep").iter().map(index)), [wanted])
    };
    for running in ["0", "1"] {
        until_index(first, running);
        first.end_pods("sweep", 0);
    }
    until_index(first, "2");
    home.deactivate("sweep");
    assert_eq!(home.job("sweep")["status"]["completedIndexes"], "0,1");

    home.cluster.patch("Job", "continued/sweep", on("worker-2"));
    home.set_active("sweep", true);
    until_index(second, "2");
    second.end_pods("sweep", 0);
    home.until_workload("sweep", "Finished", "True/Succeeded");
    let status = home.job("sweep")["status"].clone();
    assert_eq!(
        (&status["completedIndexes"], &status["succeeded"], second.all("Pod").len()),
        (&json!("0-2"), &json!(3), 1)
    );
}

#[test]
fn the_logs_of_a_job_that_has_succeeded_stay_until_it_is_deleted_or_a_day_is_over() {
    let fleet = Fleet::new("kept", 2, [Some(2), None]);
    let (home, worker) = (&fleet.home, &fleet.workers[0]);
    for job in ["deleted", "old"] {
        fleet.run(job, 1, json!({}));
        worker.end_pods(job, 0);
        home.until_workload(job, "Finished", "True/Succeeded");
    }
    until_eq(|| worker.all("Workload").len(), 0);
    home.backdate_to("deleted", jiff::Timestamp::now() - jiff::SignedDuration::from_hours(23));
    home.backdate_to("old", jiff::Timestamp::now() - jiff::SignedDuration::from_hours(25));
    until_eq(|| worker.job("old"), Value::Null);
    assert_contains(&home.cluster.roadstead("logs deleted -n kept").unwrap(), "started on worker-1");
    home.cluster.delete("Job", "kept/deleted");
    fleet.until_clean();
}

#[test]
fn nobody_is_evicted_for_a_job_that_the_worker_would_refuse() {
    let fleet = Fleet::new("forbidden-image", 1, [Some(1), None]);
    let (home, worker) = (&fleet.home, &fleet.workers[0]);
    home.edit_queue(preempting_lower_priority());
    worker.refuse_labelled_jobs();
    fleet.run("steady", 1, json!({}));
    let pods = worker.running_pods("steady");
    home.submit_with("urgent", 1, with(home.class(9), json!({"metadata": {"labels": {"refused": ""}}})));
    home.until_message("urgent", "not this image");
    assert_eq!((worker.running_pods("steady"), home.evictions("steady")), (pods, Value::Null));

    worker.remove_policy();
    fleet.until_running("urgent", 1);
    assert_eq!(home.evictions("steady")[0]["reason"], "Preempted");
}

#[test]
fn a_pod_that_was_debugged_at_home_can_be_placed_again() {
    let fleet = Fleet::new("debugged", 1, [Some(1), None]);
    let (home, worker) = (&fleet.home, &fleet.workers[0]);
    home.run_pod("pod");
    let debugger =
        json!({"spec": {"ephemeralContainers": [{"name": "debugger", "image": "example.org/shell:1"}]}});
    home.cluster.patch("Pod", "debugged/pod/ephemeralcontainers", debugger);
    home.cluster.roadstead("hold pod/pod --drain -n debugged").unwrap();
    until_eq(|| worker.get("Pod", "pod"), Value::Null);
    home.until_pod("pod", "Pending");
    home.cluster.roadstead("release pod/pod -n debugged").unwrap();
    worker.until_pod("pod", "Running");
}

#[test]
fn a_worker_follows_a_change_of_priority() {
    let fleet = Fleet::new("reranked", 1, [Some(1), None]);
    let (home, worker) = (&fleet.home, &fleet.workers[0]);
    let low = object_with("WorkloadPriorityClass", "reranked-low", json!({"value": 1}));
    home.cluster.create(&low);
    fleet.run("job", 1, labelled("priority-class", "reranked-low"));
    let pods = worker.running_pods("job");
    home.cluster.patch("Job", "reranked/job", home.class(7));
    until_eq(|| worker.workload("job")["spec"]["priority"].clone(), 7);
    until_eq(|| worker.job("job")["metadata"]["labels"]["kueue.x-k8s.io/priority-class"].clone(), "reranked");
    assert_eq!(worker.running_pods("job"), pods);
}

#[test]
fn a_worker_whose_webhook_is_down_is_passed_over_in_that_namespace_until_it_is_back() {
    let fleet = Fleet::new("unhooked", 2, [Some(2), Some(1)]);
    let (home, broken) = (&fleet.home, BrokenWebhook::start(&fleet.workers[0], false));
    home.submit_with("waits", 1, on("worker-1"));
    home.until_message("waits", "failed calling webhook \"policy.example.org\"");
    assert_eq!(fleet.run("elsewhere", 1, json!({})), "worker-2");
    assert_eq!(state(&home.cluster.get("MultiKueueCluster", "worker-1"), "Active"), "True/Active");
    drop(broken);
    fleet.until_running("waits", 1);
}

#[test]
fn a_jobs_owner_cannot_have_its_status_written_by_posing_as_a_manager() {
    let team = Team::local("posing", 1);
    let marks = json!({
        "labels": {"kueue.x-k8s.io/multikueue-origin": "multikueue"},
        "annotations": {"roadstead.dev/resume-from": r#"{"succeeded": 2}"#},
    });
    team.run_with("job", 1, json!({"metadata": marks, "spec": {"completions": 3}}));
    assert_eq!(team.job("job")["status"]["succeeded"], Value::Null);
}
