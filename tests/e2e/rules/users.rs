//! Who a job belongs to, and what its owner and others can do with it.

use super::*;
use crate::fleet::Fleet;

fn user_of(object: &Value) -> &str {
    text(&object["metadata"]["annotations"][USER])
}

#[test]
fn only_a_delegate_chooses_a_jobs_user_and_nobody_changes_it() {
    let team = Team::local("submitters", 0);
    let ((ann, name), (hub, _)) = (user(&team, "ann", &[]), user(&team, "hub", &["roadstead:delegate"]));
    let forged = |job| with(manifest(&team, job, 1), annotations(json!({USER: "boss"})));
    assert_eq!(user_of(&ann.create(&forged("own"))), name);
    until_eq(|| user_of(&hub.dry_run(&forged("other")).unwrap()).to_owned(), "boss");
    let edited = ann.try_patch("Job", &team.key("own"), annotations(json!({USER: "boss"})));
    assert_eq!(user_of(&edited.unwrap_or_else(|_| team.job("own"))), name);
    assert_eq!(user_of(&until(|| team.workload("own"), Value::is_object)), name);
    assert_contains(&ann.roadstead(&format!("jobs --user {name}")).unwrap(), "own");
    assert_eq!(ann.roadstead("jobs --user boss").unwrap().find("own"), None);
}

#[test]
fn a_job_that_only_looks_queued_gets_its_user_when_it_joins_a_queue() {
    let team = Team::local("late-label", 0);
    let (ann, name) = user(&team, "ann", &[]);
    let disguise = with(with(unlabelled(), labelled("managed", "true")), annotations(json!({USER: "boss"})));
    let job = with(with(manifest(&team, "late", 1), json!({"spec": {"suspend": true}})), disguise);
    ann.create(&with(job, unlabelled()));
    ann.patch("Job", &team.key("late"), labelled("queue-name", team.name));
    assert_eq!(user_of(&team.job("late")), name);
}

#[test]
fn a_deployments_pods_belong_to_whoever_made_it() {
    let team = Team::local("user-of-parent", 1);
    let (ann, name) = user(&team, "ann", &["edit"]);
    until_ok(|| ann.try_create(&deployment(&team, annotations(json!({USER: "boss"})))));
    assert_eq!(user_of(&until_some(|| team.all("Workload").pop())), name);

    let as_if_started = deployment(&team, annotations(json!({"kueue.x-k8s.io/workload": "any"})));
    let as_child = with(
        with(as_if_started, json!({"metadata": {"name": "child"}})),
        owned_by(&team.get("ServiceAccount", "default")),
    );
    assert_eq!(user_of(&ann.dry_run(&as_child).unwrap()["spec"]["template"]), name);
}

#[test]
fn a_users_limit_and_usage_span_the_fleet() {
    let fleet = Fleet::new("user-fleet", 8, [Some(1), Some(4)]);
    set_policy(&fleet.home, json!({"limits": [{"per": "User", "runningJobs": 2}]}));
    let (ann, name) = user(&fleet.home, "ann", &[]);
    for job in ["one", "two"] {
        ann.create(&manifest(&fleet.home, job, 1));
        assert_eq!(user_of(&fleet.until_running(job, 1).job(job)), name);
    }
    ann.create(&manifest(&fleet.home, "three", 1));
    fleet.home.until_workload("three", "QuotaReserved", "False/UserLimit");
    until_contains(|| ann.roadstead("usage --by user").unwrap(), &name);
}

#[test]
fn an_owner_holds_releases_and_cancels_jobs_but_cannot_undo_an_administrators_hold() {
    let team = Team::local("own-jobs", 0);
    let (ann, _) = user(&team, "ann", &[]);
    for job in ["a", "b"] {
        ann.create(&with(manifest(&team, job, 1), json!({"metadata": {"labels": {"sweep": "lr"}}})));
        _ = until(
            || ann.roadstead(&format!("explain {job} -o json")),
            |it| it.as_ref().is_ok_and(|it| it.contains("workloadVersion")),
        );
    }
    assert_eq!(ann.roadstead("hold -l sweep=lr").unwrap(), "job/a is held.\njob/b is held.\n");
    ["a", "b"].iter().for_each(|job| _ = team.until_waiting(job, "Deactivated"));
    assert_contains(&ann.roadstead("release a").unwrap(), "is released");
    until_eq(|| team.workload("a")["spec"]["active"].clone(), true);

    team.cluster.roadstead("hold -n own-jobs a").unwrap();
    ann.until_refused("release a", "an administrator has held it");
    assert_fails(ann.roadstead("cancel -l ,"), "must not be empty");
    ann.roadstead("cancel -l sweep=lr").unwrap();
    until_eq(|| team.all("Job").len(), 0);
}

#[test]
fn a_queue_can_keep_users_from_changing_each_others_jobs() {
    let team = Team::local("protected", 1);
    set_policy(&team, json!({"protectJobs": true}));
    let ((ann, _), (bo, _)) = (user(&team, "ann", &[]), user(&team, "bo", &["edit"]));
    ann.create(&manifest(&team, "train", 1));
    let pod = team.until_running("train", 1)[0].name().to_owned();
    for attempt in [
        "delete job train".into(),
        "label job train a=b".into(),
        format!("delete pod {pod}"),
        format!("label pod {pod} a=b"),
    ] {
        _ = until(
            || bo.kubectl(&format!("{attempt} --dry-run=server"), ""),
            |it| it.as_ref().is_err_and(|it| it.contains("belongs to user")),
        );
    }
    ann.roadstead("cancel train").unwrap();
    until_eq(|| team.all("Pod").len(), 0);

    bo.create(&team.pod("plain", 1));
    team.until_pod("plain", "Running");
    team.cluster.roadstead("hold --drain -n protected plain").unwrap();
    until_eq(|| team.all("Pod").len(), 0);
}
