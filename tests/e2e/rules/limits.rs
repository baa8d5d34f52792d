//! A QueuePolicy's limits, run times and allowed priority classes.

use super::*;

#[test]
fn a_user_waits_at_their_limit_and_is_refused_beyond_their_waiting_jobs() {
    let team = Team::local("user-limit", 8);
    team.edit_queue(json!({"queueingStrategy": "StrictFIFO"}));
    set_policy(&team, json!({"limits": [{"per": "User", "resources": {"cpu": 2}, "queuedJobs": 1}]}));
    let ((ann, _), (bo, _)) = (user(&team, "ann", &[]), user(&team, "bo", &[]));
    ann.create(&manifest(&team, "first", 2));
    team.until_running("first", 2);
    ann.create(&manifest(&team, "second", 1));
    team.until_waiting_with("second", "UserLimit", "2 cpu at once");
    assert_fails(ann.try_create(&manifest(&team, "third", 1)), "allows 1 waiting job for user");
    bo.create(&manifest(&team, "other", 2));
    team.until_running("other", 2);
    team.complete("first");
    team.until_running("second", 1);
}

#[test]
fn a_job_that_runs_out_of_time_is_warned_and_fails() {
    let team = Team::local("run-time", 1);
    set_policy(&team, json!({"runTime": {"default": "8s", "max": "1m"}}));
    let long = with(manifest(&team, "long", 1), labelled("max-exec-time-seconds", "61"));
    _ = until(
        || team.cluster.dry_run(&long),
        |it| it.as_ref().is_err_and(|it| it.contains("write 60 or less")),
    );
    team.submit("endless", 1);
    until_failed(&team, "endless", "DeadlineExceeded");
    until_eq(|| team.reserved_cpu(), "0");
    team.until_event("endless", "TimeLimitNear");
}

#[test]
fn a_class_that_is_not_allowed_is_refused_by_every_route() {
    let team = Team::local("allowed-classes", 0);
    set_policy(&team, json!({"priority": {"allowedClasses": []}}));
    let by_label = team.class(9);
    for route in [by_label.clone(), pod_spec(json!({"priorityClassName": "system-cluster-critical"}))] {
        let job = with(manifest(&team, "urgent", 1), route);
        _ = until(
            || team.cluster.dry_run(&job),
            |it| it.as_ref().is_err_and(|it| it.contains("does not allow the priority class")),
        );
    }
    assert_fails(team.cluster.dry_run(&deployment(&team, by_label.clone())), "spec.template.metadata.labels");
    team.submit("plain", 1);
    assert_fails(team.try_patch("Job", "plain", by_label), "does not allow the priority class");
}

#[test]
fn a_running_group_replaces_its_pods_under_a_stricter_rule() {
    let team = Team::local("stricter", 2);
    let class = team.class(9);
    let pod = |name| with(team.group_pod(name, 2), class.clone());
    team.cluster.create_all(["a", "b"].map(pod));
    team.end_pod(&team.until_pod("a", "Running"), 1);
    set_policy(&team, json!({"priority": {"allowedClasses": []}}));
    until_eq(|| team.cluster.dry_run(&with(team.pod("other", 1), class.clone())).is_err(), true);
    team.cluster.create(&pod("c"));
    team.until_pod("c", "Running");
}

#[test]
fn an_invalid_rule_is_refused_with_its_field() {
    let start = "2030-01-01T00:00:00Z";
    for (kind, spec, field) in [
        ("QueuePolicy", json!({"limits": [{"per": "User"}]}), "spec.limits[0]"),
        ("QueuePolicy", json!({"runTime": {"default": "2h", "max": "1h"}}), "spec.runTime.default"),
        ("Budget", json!({"subject": {}, "period": "Day", "hours": {"cpu": 1}}), "spec.subject"),
        (
            "Budget",
            json!({"subject": {"user": "*"}, "period": "Day", "timeZone": "Zurich", "hours": {"cpu": 0.5}}),
            "spec.timeZone",
        ),
        ("Reservation", json!({"cohort": "all", "start": start, "duration": "1h"}), "spec.resources"),
        ("Reservation", json!({"maintenance": true, "start": start, "duration": "1h"}), "spec.cluster"),
    ] {
        assert_fails(fleet().manager.dry_run(&object(kind, "invalid", spec)), field);
    }
}
