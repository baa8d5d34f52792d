//! Jobs that wait for other jobs.

use super::*;
use crate::fleet::Fleet;

fn after(condition: &str, jobs: &str) -> Value {
    annotations(json!({format!("roadstead.dev/after{condition}"): jobs}))
}

#[test]
fn a_dependent_may_come_first_and_remembers_a_job_that_is_deleted_as_it_ends() {
    let team = Team::local("pipeline", 4);
    team.submit_with("last", 1, after("", "first,job/second"));
    team.until_waiting_with("last", "WaitingForDependencies", "not a queued job");
    team.run_with("first", 1, json!({"spec": {"ttlSecondsAfterFinished": 0}}));
    team.run("second", 1);
    team.end_pods("first", 0);
    until_eq(|| team.job("first"), Value::Null);
    team.until_message("last", "Waiting for job/second");
    team.complete("second");
    team.until_running("last", 1);
}

#[test]
fn a_failure_ends_the_chain_and_starts_what_waits_for_it() {
    let team = Team::local("broken-chain", 4);
    team.run_with("first", 1, json!({"metadata": {"labels": {"step": "one"}}, "spec": {"backoffLimit": 0}}));
    for (job, dependency) in [
        ("second", after("", "selector:step=one")),
        ("third", after("", "second")),
        ("alert", after("-failure", "third")),
    ] {
        team.submit_with(job, 1, dependency);
        team.until_waiting(job, "WaitingForDependencies");
    }
    team.end_pods("first", 1);
    ["second", "third"].iter().for_each(|job| until_failed(&team, job, "DependencyFailed"));
    team.until_running("alert", 1);
}

#[test]
fn a_deployments_pod_goes_on_waiting_for_a_job_that_has_failed() {
    let team = Team::local("serve-after", 4);
    let misplaced =
        with(with(deployment(&team, json!({})), labelled("queue-name", team.name)), after("", "train"));
    assert_fails(team.cluster.dry_run(&misplaced), "move it to the pod template");
    team.run_with("train", 1, json!({"spec": {"backoffLimit": 0}}));
    team.cluster.create(&deployment(&team, after("", "train")));
    let pod = until_some(|| team.all("Pod").into_iter().find(|pod| pod.name().starts_with("web")));
    team.end_pods("train", 1);
    team.until_workload(pod.name(), "QuotaReserved", "False/DependencyFailed");
    assert_eq!(team.get("Pod", pod.name())["status"]["phase"], "Pending");
}

#[test]
fn a_cycle_is_named_until_it_is_edited_away() {
    let team = Team::local("after-cycle", 4);
    assert_fails(team.cluster.dry_run(&with(manifest(&team, "a", 1), after("", "b c"))), "is not a job");
    assert_fails(
        team.cluster.dry_run(&with(manifest(&team, "a", 1), after("-ok", "b"))),
        "not a kind of dependency",
    );
    team.submit_with("a", 1, after("", "b"));
    team.submit_with("b", 1, after("-any", "a"));
    team.until_waiting_with("a", "DependencyCycle", "job/b");
    team.patch("Job", "a", after("", ""));
    team.until_running("a", 1);
}

#[test]
fn dependencies_hold_between_workers() {
    let fleet = Fleet::new("fleet-pipeline", 4, [Some(1), Some(2)]);
    fleet.home.submit_with("second", 2, after("", "first"));
    fleet.home.submit_with("never", 1, after("-failure", "first"));
    fleet.run("first", 1, json!({}));
    fleet.home.until_message("second", "Waiting for job/first");
    fleet.until_running("first", 1).end_pods("first", 0);
    fleet.until_running("second", 2);
    until_failed(&fleet.home, "never", "DependencyFailed");
}
