//! `roadstead logs`.

use super::*;

fn failing() -> Value {
    json!({"spec": {"backoffLimit": 0}})
}

#[test]
fn a_jobs_logs_are_followed_from_before_its_start_to_its_end_on_a_worker() {
    let fleet = Fleet::with_policy("followed", 0, [2; 2], json!({}));
    fleet.home.submit_pending("job", 2, "ExceedsMaxQuota");
    let mut logs =
        Background::start(&mut fleet.home.cluster.command(ROADSTEAD, "logs -f job -n followed"), &[]);
    logs.until_printed("Waiting for its logs");
    fleet.home.edit_queue(quota(&[("followed", 2)]));
    let worker = fleet.until_running("job", 2);
    for pod in worker.running_pods("job") {
        let name = pod.name();
        logs.until_printed(&format!(
            r"\[{name}/main\] simulated container main of pod followed/{name} started on {}",
            worker.cluster.name
        ));
    }
    worker.end_pods("job", 0);
    assert!(logs.succeeds());
    fleet.home.until_workload("job", "Finished", "True/Succeeded");
    until_eq(|| worker.all("Workload").len(), 0);
    assert_contains(&fleet.home.cluster.roadstead("logs job -n followed").unwrap(), "started on");
    fleet.edit_policy(json!({"keepCopies": {"succeeded": "0s"}}));
    fleet.until_clean();
    fleet.home.cluster.until_refused("logs job -n followed", "has been removed");
}

#[test]
fn a_failed_jobs_copy_stays_for_its_logs_until_it_expires_or_the_job_is_deleted() {
    let fleet = Fleet::with_policy("autopsy", 1, [1, 0], json!({}));
    let logs = |job| fleet.home.cluster.roadstead(&format!("logs {job} -n autopsy --tail 1"));
    for job in ["deleted", "expired"] {
        fleet.run(job, 1, failing());
        fleet.workers[0].end_pods(job, 7);
        fleet.home.until_workload(job, "Finished", "True/Failed");
    }
    assert_eq!(["deleted", "expired"].map(logs), [(); 2].map(|()| Ok("exited with code 7\n".into())));

    fleet.home.cluster.delete("Job", "autopsy/deleted");
    until_eq(|| fleet.workers[0].all("Job").len(), 1);
    assert!(logs("expired").is_ok());
    fleet.edit_policy(json!({"keepCopies": {"failed": "5s"}}));
    fleet.until_clean();
    fleet.home.cluster.until_refused("logs expired -n autopsy", "spec.keepCopies");
}

#[test]
fn the_logs_of_a_job_that_runs_here_and_of_a_group_on_a_worker_are_found_too() {
    let fleet = Fleet::new("anywhere", 3, [Some(3), None]);
    fleet.home.submit_with("here", 1, add_queue(&fleet.home, "local", 1, json!({})));
    fleet.home.cluster.create_all(fleet.home.example("Pod group"));
    fleet.home.until_running("here", 1);
    for pod in ["driver", "worker"] {
        fleet.home.until_pod(pod, "Running");
    }
    let logs = |arguments| fleet.home.cluster.roadstead(&format!("logs -n anywhere {arguments}")).unwrap();
    assert_contains(&logs("here"), "started on manager-node");
    assert_eq!(logs("driver").matches("started on worker-1").count(), 2, "a pod stands for its group");
    assert!(logs("driver --pod worker").starts_with("simulated container"));
}
