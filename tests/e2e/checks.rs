//! Admission checks that another controller answers. The tests act as that controller.

use crate::support::*;

/// Returns a team with one job, which has reserved quota and waits for its admission check.
fn reserved(name: &'static str) -> Team<'static> {
    reserved_as(name, json!({}))
}

fn reserved_as(name: &'static str, changes: Value) -> Team<'static> {
    let team = Team::new(&fleet().manager, name).with_queue(1, checked_by(name));
    team.cluster.add("AdmissionCheck", name, json!({"controllerName": "example.org/test"}));
    team.cluster.activate_check(name);
    team.submit_with("job", 1, changes);
    team.until_workload("job", "Admitted", "False/UnsatisfiedAdmissionChecks");
    assert_eq!(team.job("job")["spec"]["suspend"], true);
    team
}

fn answer(team: &Team, answer: Value) {
    let check = with(
        json!({"name": team.name, "message": "Because.", "lastTransitionTime": jiff::Timestamp::now()}),
        answer,
    );
    team.patch_workload_status("job", json!({"admissionChecks": [check]}));
}

#[test]
fn ready_starts_the_job_with_the_checks_updates() {
    let team = reserved("ready");
    answer(
        &team,
        json!({"state": "Ready", "podSetUpdates": [{"name": "main", "labels": {"checked": "yes"}}]}),
    );
    assert_eq!(team.until_running("job", 1)[0]["metadata"]["labels"]["checked"], "yes");
}

#[test]
fn retry_releases_the_quota_and_requeues_after_the_backoff() {
    let team = reserved("retry");
    answer(&team, json!({"state": "Retry", "requeueAfterSeconds": 2}));
    team.until_workload("job", "Requeued", "True/BackoffFinished");
    team.until_workload("job", "QuotaReserved", "True/QuotaReserved");
    let status = &team.workload("job")["status"];
    assert_eq!(status["admissionChecks"][0]["state"], json!("Pending"));
    assert_eq!(status["admissionChecks"][0]["retryCount"], json!(1));
    assert_eq!(status["schedulingStats"]["evictions"], json!([eviction("AdmissionCheck", "", 1)]));
}

#[test]
fn rejected_deactivates_the_workload_until_someone_reactivates_it() {
    let team = reserved("rejected");
    answer(&team, json!({"state": "Rejected"}));
    team.until_waiting("job", "Deactivated");
    assert_eq!(state(&team.workload("job"), "Evicted"), "True/DeactivatedDueToAdmissionCheck");
    team.set_active("job", true);
    team.until_workload("job", "Admitted", "False/UnsatisfiedAdmissionChecks");
}

#[test]
fn a_check_that_is_taken_off_the_queue_stops_counting_though_its_controller_owns_its_entry() {
    let team = reserved("dropped");
    answer(&team, json!({"state": "Pending", "requeueAfterSeconds": 1}));
    team.edit_queue(json!({"admissionChecksStrategy": null}));
    team.until_running("job", 1);
    team.deactivate("job");
    team.set_active("job", true);
    team.until_running("job", 1);
}

#[test]
fn a_deactivation_that_someone_else_asks_for_is_carried_out_once() {
    let team = reserved("targeted");
    let target = json!({
        "type": "DeactivationTarget",
        "status": "True",
        "reason": "Test",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    });
    let key = team.workload_key("job");
    let patch = json!([{"op": "add", "path": "/status/conditions/-", "value": target}]);
    let name = key.trim_start_matches("targeted/");
    team.cluster.kubectl_ok(&format!(
        "patch workload {name} --namespace=targeted --subresource=status --type=json --patch={patch}"
    ));
    team.until_waiting("job", "Deactivated");
    assert_eq!(team.evictions("job"), json!([eviction("Deactivated", "Test", 1)]));
}

#[test]
fn an_answer_that_comes_during_an_eviction_is_acted_on() {
    for (name, late, ends_up) in
        [("late-retry", "Retry", "True/QuotaReserved"), ("late-no", "Rejected", "False/Deactivated")]
    {
        let team = reserved_as(name, managed_by_test());
        answer(&team, json!({"state": "Ready"}));
        team.until_unsuspended("job");
        team.report("job", json!({"active": 1}));
        team.edit_queue(json!({"stopPolicy": "HoldAndDrain"}));
        team.until_workload("job", "Evicted", "True/ClusterQueueStopped");
        team.edit_queue(json!({"stopPolicy": "None"}));

        let asked_at = jiff::Timestamp::now();
        answer(&team, json!({"state": late, "requeueAfterSeconds": 3}));
        team.report("job", json!({"active": 0}));
        let settled = |workload: &Value| workload["status"]["admissionChecks"][0]["state"] == "Pending";
        until(
            || team.workload("job"),
            |workload| settled(workload) && state(workload, "QuotaReserved") == ends_up,
        );
        if late == "Retry" {
            let reserved = condition(&team.workload("job"), "QuotaReserved")["lastTransitionTime"].clone();
            assert!(
                text(&reserved).parse::<jiff::Timestamp>().unwrap().as_second() >= asked_at.as_second() + 3
            );
            answer(&team, json!({"state": "Ready"}));
            team.until_unsuspended("job");
        }
    }
}
