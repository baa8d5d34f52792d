//! Dispatching a job to a worker, and copying its status back to the manager.

use super::*;

#[test]
fn a_job_runs_on_one_worker_and_its_result_reaches_the_manager() {
    let fleet = Fleet::new("dispatch", 2, [Some(2); 2]);
    fleet.home.edit_flavor(json!({"nodeLabels": {"only": "at-home"}}));
    let name = "n".repeat(63);
    let home_job = fleet.home.submit_with(&name, 2, json!({"spec": {"ttlSecondsAfterFinished": 9999}}));
    assert_eq!(home_job["spec"]["managedBy"], "kueue.x-k8s.io/multikueue");
    let remote = fleet.until_running(&name, 2);

    let (copy, workload) = (remote.job(&name), fleet.home.workload(&name));
    assert_eq!(copy["metadata"]["labels"]["kueue.x-k8s.io/multikueue-origin"], "multikueue");
    assert_eq!(
        copy["metadata"]["annotations"]["kueue.x-k8s.io/prebuilt-workload-name"],
        workload["metadata"]["name"]
    );
    assert!(!copy["spec"].to_string().contains(text(&home_job["metadata"]["uid"])));
    assert_eq!(copy["spec"]["managedBy"], Value::Null);
    assert_eq!(copy["spec"]["ttlSecondsAfterFinished"], Value::Null);
    assert_eq!(remote.workload(&name)["spec"], workload["spec"]);
    assert_eq!(workload["status"]["placement"]["cluster"], remote.cluster.name);

    remote.end_pods(&name, 0);
    fleet.home.until_workload(&name, "Finished", "True/Succeeded");
    assert_eq!(fleet.home.job(&name)["status"]["succeeded"], 2);
    fleet.delete_finished(&name);
}

#[test]
fn a_job_is_not_copied_until_its_cluster_is_stored_at_home() {
    let fleet = Fleet::new("gate", 1, [Some(1); 2]);
    fleet.home.restrict_status_updates("!has(object.status.clusterName)");
    fleet.home.submit("job", 1);
    fleet.home.until_event("job", "WriteRefused");
    let offers: Vec<_> = fleet
        .workers
        .iter()
        .flat_map(|worker| worker.all("Workload"))
        .map(|offer| state(&offer, "Admitted"))
        .collect();
    assert_eq!(offers, ["True/Admitted"]);
    assert!(fleet.workers.iter().all(|worker| worker.all("Job").is_empty()));
    assert_eq!(fleet.home.job("job")["spec"]["suspend"], true);
    fleet.home.remove_policy();
    fleet.until_running("job", 1);
}

#[test]
fn a_failure_reaches_the_manager_and_a_deletion_reaches_the_worker() {
    let fleet = Fleet::with_policy("endings", 2, [2; 2], json!({"keepCopies": {"failed": "0s"}}));
    fleet.home.submit_with("fails", 1, json!({"spec": {"backoffLimit": 0}}));
    fleet.home.submit("deleted", 1);
    fleet.until_running("fails", 1).end_pods("fails", 1);
    fleet.home.until_workload("fails", "Finished", "True/Failed");
    assert_eq!(state(&fleet.home.job("fails"), "Failed"), "True/BackoffLimitExceeded");
    fleet.until_running("deleted", 1);
    fleet.home.cluster.delete("Job", "endings/deleted");
    fleet.until_clean();
}

#[test]
fn an_evicted_job_leaves_its_worker_before_its_quota_is_free_and_can_run_again() {
    let fleet = Fleet::new("recall", 1, [Some(1); 2]);
    let written = fleet.home.submit_with("job", 1, json!({"spec": {"backoffLimit": 0}}));
    fleet.until_running("job", 1);
    fleet.home.deactivate("job");
    assert!(
        fleet
            .workers
            .iter()
            .all(|worker| worker.all("Job").is_empty() && worker.running_pods("job").is_empty())
    );
    assert_eq!(fleet.home.job("job")["spec"], written["spec"]);
    assert_eq!(fleet.home.job("job")["status"]["active"], Value::Null);

    fleet.home.set_active("job", true);
    fleet.until_running("job", 1).end_pods("job", 0);
    fleet.home.until_workload("job", "Finished", "True/Succeeded");
}

#[test]
fn a_job_that_a_worker_evicts_moves_to_the_other() {
    let fleet = Fleet::new("moved", 1, [Some(1); 2]);
    fleet.home.submit("job", 1);
    let first = fleet.until_running("job", 1);
    first.edit_queue(json!({"stopPolicy": "HoldAndDrain"}));
    fleet.home.until_event_with("job", "Stopped", &format!("{:?} evicted the job", first.cluster.name));
    until_eq(|| first.all("Pod").len(), 0);
    assert_ne!(fleet.until_running("job", 1).cluster.name, first.cluster.name);
}

#[test]
fn a_workers_own_job_of_the_same_name_is_left_alone() {
    let fleet = Fleet::new("clash", 1, [Some(1), None]);
    let theirs = fleet.workers[0].submit_with(
        "train",
        1,
        json!({"metadata": {"labels": {QUEUE_NAME: null}}, "spec": {"suspend": true}}),
    );
    fleet.home.submit("train", 1);
    fleet.home.until_message("train", "already has another Job clash/train");
    assert_eq!(fleet.home.job("train")["metadata"]["generation"], 1, "it was never said to have started");
    fleet.home.cluster.delete("Job", "clash/train");
    until_eq(|| fleet.home.all("Workload").len() + fleet.workers[0].all("Workload").len(), 0);
    let now = fleet.workers[0].job("train");
    assert_eq!((&now["metadata"]["uid"], &now["spec"]), (&theirs["metadata"]["uid"], &theirs["spec"]));
}

#[test]
fn a_job_created_before_its_fleet_queue_stays_suspended_with_advice() {
    let team = Team::new(&fleet().manager, "too-soon");
    team.submit("job", 1);
    let team = team.with_queue(1, checked_by("fleet"));
    team.until_message("job", "Delete the job and create it again");
    assert_eq!(team.job("job")["spec"]["suspend"], true);
}

#[test]
fn a_job_with_a_prebuilt_workload_runs_its_own_containers() {
    let fleet = Fleet::new("own-image", 1, [Some(1); 2]);
    let mut template = job("", "", 1)["spec"]["template"].clone();
    template["spec"]["containers"][0]["image"] = json!("placeholder");
    fleet.home.cluster.create(&bare_workload("own-image/w", "own-image", json!([{"template": template}])));
    fleet.home.submit_with("job", 1, labelled("prebuilt-workload-name", "w"));
    assert_eq!(
        fleet.until_running("job", 1).running_pods("job")[0]["spec"]["containers"][0]["image"],
        "example.org/train:1"
    );
}

#[test]
fn a_job_whose_copy_is_deleted_is_queued_again_even_if_its_queue_has_lost_its_check() {
    let fleet = Fleet::new("bereft", 1, [Some(1); 2]);
    fleet.home.submit("job", 1);
    let first = fleet.until_running("job", 1);
    first.cluster.delete("Job", "bereft/job");
    fleet.home.until_event("job", "Stopped");
    let second = fleet.until_running("job", 1);
    assert_ne!(first.cluster.name, second.cluster.name);

    fleet.home.edit_queue(json!({"admissionChecksStrategy": null}));
    second.cluster.delete("Job", "bereft/job");
    fleet.home.until_waiting_with("job", "Misconfigured", "runs jobs in this cluster");
}

#[test]
fn a_job_with_nothing_to_do_completes() {
    let fleet = Fleet::new("nothing", 1, [Some(1); 2]);
    fleet.home.submit_with("job", 1, json!({"spec": {"completions": 0}}));
    fleet.home.until_workload("job", "Finished", "True/Succeeded");
    fleet.delete_finished("job");
}

#[test]
fn a_full_worker_gets_the_next_job_when_one_ends_there() {
    let fleet = Fleet::new("full", 9, [Some(1), None]);
    fleet.home.submit("first", 1);
    let remote = fleet.until_running("first", 1);
    let edit = fleet
        .home
        .cluster
        .kubectl(r#"patch job first --namespace=full --patch={"spec":{"backoffLimit":1}}"#, "");
    assert_contains(&edit.unwrap(), "Warning: The job's copy on its worker is not changed.");
    fleet.home.submit("second", 1);
    fleet.home.until_waiting_with(
        "second",
        "WaitingForQuota",
        r#""worker-1" has 0 cpu free in flavor "full", and it needs 1"#,
    );
    remote.end_pods("first", 0);
    fleet.until_running("second", 1);
}

#[test]
fn a_job_that_runs_out_of_time_on_a_worker_is_not_tried_on_another() {
    let fleet = Fleet::new("timed", 1, [Some(1), Some(1)]);
    fleet.home.submit_with("job", 1, labelled("max-exec-time-seconds", "3"));
    fleet.home.until_waiting("job", "Deactivated");
    assert_eq!(fleet.home.workload("job")["status"]["placement"]["attempt"], 1);
    fleet.until_clean();
}

#[test]
fn a_job_that_completes_before_it_is_unsuspended_at_home_completes_there() {
    let fleet = Fleet::new("hasty", 1, [Some(1); 2]);
    fleet.home.restrict_updates("jobs", "object.spec.suspend");
    fleet.home.submit_with("job", 1, running_for("0"));
    fleet.home.until_workload("job", "Finished", "True/Succeeded");
    let job = fleet.home.job("job");
    assert_eq!((&job["spec"]["suspend"], &job["status"]["succeeded"]), (&json!(true), &json!(1)));
    fleet.delete_finished("job");
}

#[test]
fn kueues_dispatchers_offer_a_job_to_several_workers_and_the_first_to_admit_it_wins() {
    let fleet = Fleet::with_policy("bids", 9, [1, 1], json!({"dispatcher": "AllAtOnce"}));
    for worker in &fleet.workers {
        worker.run("theirs", 1);
    }
    let offers = || fleet.workers.each_ref().map(|worker| worker.all("Workload").len() - 1);
    fleet.home.submit("all", 1);
    until_eq(offers, [1, 1]);
    assert_eq!(fleet.home.workload("all")["status"]["nominatedClusterNames"], json!(fleet.names));
    fleet.workers[1].end_pods("theirs", 0);
    assert_eq!(fleet.until_running("all", 1).cluster.name, "worker-2");
    until_eq(offers, [0, 1]);

    fleet.edit_policy(json!({"dispatcher": "External"}));
    fleet.home.cluster.until_observed("FleetPolicy", "bids", 2);
    fleet.workers[1].end_pods("all", 0);
    fleet.home.submit_with("told", 1, on("worker-2"));
    fleet.home.until_workload("told", "QuotaReserved", "True/QuotaReserved");
    until_eq(offers, [0, 0]);
    let nomination = json!({"status": {"nominatedClusterNames": fleet.names}});
    fleet.home.cluster.patch("Workload", &fleet.home.workload_status_key("told"), nomination);
    assert_eq!(fleet.until_running("told", 1).cluster.name, "worker-2");
    assert!(
        fleet.workers[0].all("Event").iter().all(|it| !text(&it["involvedObject"]["name"]).contains("told"))
    );
    until_eq(|| fleet.home.workload("told")["status"]["nominatedClusterNames"][0].clone(), Value::Null);
}

#[test]
fn the_incremental_dispatcher_widens_its_offer_with_each_round() {
    let (manager, names) = (&fleet().manager, ["round-1", "round-2"]);
    let kubeconfig = fleet().workers[0].read_kubeconfig();
    manager.create_all(names.iter().flat_map(|name| worker(name, &kubeconfig)));
    names.iter().for_each(|name| manager.until_condition("MultiKueueCluster", name, "Active", "True/Active"));
    manager.add("FleetPolicy", "rounds", json!({"dispatcher": "Incremental"}));
    manager.create_all(fleet_of("rounds", &["worker-2", "worker-1", names[0], names[1]]));
    let fleet = Fleet::of(fleet(), "rounds", "rounds", 1, [Some(1); 2]);
    fleet.workers.iter().for_each(|worker| worker.edit_queue(json!({"namespaceSelector": null})));
    fleet.home.submit("job", 1);
    let nominated = || fleet.home.workload("job")["status"]["nominatedClusterNames"].clone();
    until_eq(nominated, json!(["worker-2", "worker-1", "round-1"]));

    fleet.home.backdate("job");
    until_eq(nominated, json!(["worker-2", "worker-1", "round-1", "round-2"]));
    manager.delete("Job", "rounds/job");
    names.iter().for_each(|name| manager.delete("MultiKueueCluster", name));
}
