//! Reservations and maintenance windows.

use jiff::{SignedDuration, Timestamp};

use super::*;
use crate::fleet::{Fleet, on};

fn from_now(seconds: i64) -> String {
    format!("{:.0}", Timestamp::now() + SignedDuration::from_secs(seconds))
}

#[test]
fn a_reservation_keeps_its_quota_and_clears_it_for_its_own_jobs() {
    let team = Team::local("class", 3);
    team.run("in-the-way", 2);
    let spec = json!({"clusterQueue": "class", "start": from_now(3600), "duration": "1h", "resources": {"cpu": 2}, "namespaces": ["class"]});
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
    let fleet = Fleet::new("maintenance", 4, [Some(4), Some(4)]);
    let worker = fleet.run("train", 1, json!({})).to_owned();
    let cordon = format!("cordon {worker} --at {} --for 1h", from_now(5));
    assert_contains(&fleet.home.cluster.roadstead(&cordon).unwrap(), "will be empty");
    until(
        || fleet.home.workload("train")["status"]["clusterName"].clone(),
        |it| it.is_string() && *it != worker,
    );
    fleet.home.submit_with("pinned", 1, on(&worker));
    fleet.home.until_workload("pinned", "QuotaReserved", "False/Maintenance");
    assert_fails(fleet.home.cluster.roadstead("cordon nowhere --for 1h"), "there is no MultiKueueCluster");
}
