//! Reservations and maintenance windows.

use jiff::{SignedDuration, Timestamp};

use super::*;
use crate::fleet::on;

fn from_now(seconds: i64) -> String {
    format!("{:.0}", Timestamp::now() + SignedDuration::from_secs(seconds))
}

#[test]
fn a_reservation_keeps_its_quota_and_clears_it_for_its_own_jobs() {
    let team = Team::local("classroom", 3);
    team.run("in-the-way", 2);
    let spec = json!({"clusterQueue": "classroom", "start": from_now(3600), "duration": "1h", "resources": {"cpu": 2}, "namespaces": ["classroom"]});
    team.cluster.add("Reservation", "lecture", spec);
    team.cluster.until_condition("Reservation", "lecture", "Active", "True/Scheduled");
    team.submit_with(
        "exercise",
        2,
        json!({"metadata": {"labels": {"roadstead.dev/reservation": "lecture"}}}),
    );
    team.until_waiting_with("exercise", "WaitingForReservation", "starts at");
    team.submit_pending("endless", 1, "Reserved");
    team.run_with("short", 1, labelled("max-exec-time-seconds", "1800"));
    team.complete("short");

    team.cluster.patch("Reservation", "lecture", json!({"spec": {"start": from_now(1)}}));
    team.until_running("exercise", 2);
    team.cluster.until_condition("Reservation", "lecture", "Free", "True/Free");
    assert_eq!(team.job("in-the-way")["spec"]["suspend"], true);
    team.cluster.patch("Reservation", "lecture", json!({"spec": {"resources": {"cpu": 4}}}));
    team.cluster.until_condition("Reservation", "lecture", "Active", "False/NeverFits");
}

#[test]
fn a_maintenance_window_moves_a_workers_jobs() {
    // A window would close a worker of the shared sandbox to every other test.
    let sandbox = Sandbox::start("");
    let _workers = Vec::from_iter(
        sandbox.workers.iter().map(|worker| Team::new(worker, "lab").with_queue(4, json!({}))),
    );
    let home = Team::new(&sandbox.manager, "lab").with_queue(4, checked_by("fleet"));
    home.submit("train", 1);
    let placed_on = || home.workload("train")["status"]["clusterName"].clone();
    let worker = text(&until(placed_on, Value::is_string)).to_owned();
    assert_contains(
        &sandbox.roadstead(&format!("cordon {worker} --at {} --for 1h", from_now(5))).unwrap(),
        "will be empty",
    );
    until(placed_on, |it| it.is_string() && *it != worker);
    home.submit_with("pinned", 1, on(&worker));
    home.until_workload("pinned", "QuotaReserved", "False/Maintenance");
    assert_fails(sandbox.roadstead("cordon nowhere --for 1h"), "there is no MultiKueueCluster");
}
