//! Elastic Jobs, with the real Job controller.

use super::*;

#[test]
fn a_job_grows_once_the_difference_fits_and_shrinks_in_place_without_a_restart() {
    let team = Team::local("grows", 5);
    let tenant = team.tenant(&["edit", "roadstead:batch-user"]);
    let scale = |pods| tenant.patch("Job", "grows/job", json!({"spec": {"parallelism": pods}}));
    tenant.create(&with(job("grows/job", "grows", 2), elastic()));
    let first_pods = uids(&team.until_running("job", 2));
    team.run("other", 2);

    scale(4);
    team.until_slices("job", &[2, 4]);
    scale(5);
    let slices = team.until_slices("job", &[2, 5]);
    let marks = &slices[1]["metadata"]["annotations"];
    assert_eq!(marks["kueue.x-k8s.io/workload-slice-name"], slices[0].name());
    assert_eq!(marks["kueue.x-k8s.io/workload-slice-replacement-for"], team.key(slices[0].name()));
    until_contains(|| tenant.roadstead("explain job/job").unwrap(), "waits to add pods");
    assert_contains(&tenant.roadstead("explain job/job").unwrap(), "Who holds the quota");
    let gated = until(
        || Vec::from_iter(team.all("Pod").into_iter().filter(|it| it["spec"]["schedulingGates"].is_array())),
        |it| it.len() == 3,
    );
    let ungate = json!({"spec": {"schedulingGates": null}});
    assert_fails(tenant.try_patch("Pod", &team.key(gated[0].name()), ungate), "once the job's quota covers");

    team.complete("other");
    assert!(uids(&team.until_running("job", 5)).is_superset(&first_pods));
    team.until_condition("Workload", slices[0].name(), "Finished", "True/WorkloadSliceReplaced");
    until_eq(|| team.reserved_cpu(), "5");
    assert_eq!(tenant.roadstead("jobs").unwrap().lines().count(), 3, "a title, and a row for each job");
    assert_eq!(tenant.roadstead("logs job/job --tail 1").unwrap().lines().count(), 5);

    team.submit_pending("next", 4, "WaitingForQuota");
    scale(1);
    team.until_running("next", 4);
    let last = team.until_slices("job", &[1]).remove(0);
    assert_eq!(last["metadata"]["uid"], slices[1]["metadata"]["uid"]);
    assert_eq!(last["status"]["admission"]["podSetAssignments"][0]["count"], 5);
    assert!(team.all("Event").iter().all(|event| event["reason"] != "Stopped"));

    scale(3);
    team.until_slices("job", &[1, 3]);
    scale(1);
    team.until_slices("job", &[1]);
    team.delete("Job", "job");
    until_eq(|| team.all("Workload").len(), 2);
}

#[test]
fn growth_preempts_and_a_job_that_is_stopped_queues_again_at_its_latest_size() {
    let team = Team::local("regrows", 4);
    team.edit_queue(preempting_lower_priority());
    team.run("low", 2);
    team.run_with("job", 2, with(elastic(), team.class(1)));
    team.scale("job", 3);
    team.until_running("job", 3);
    assert_eq!(team.evictions("low")[0]["reason"], "Preempted");

    team.scale("job", 5);
    let current = team.until_slices("job", &[3, 5]).remove(0);
    team.cluster.roadstead("hold --drain -n regrows job/job").unwrap();
    team.until_running("low", 2);
    let held = team.until_slices("job", &[5]).remove(0);
    assert_eq!(
        (&held["metadata"]["uid"], &held["spec"]["active"]),
        (&current["metadata"]["uid"], &json!(false))
    );

    team.scale("job", 1);
    team.cluster.roadstead("release -n regrows job/job").unwrap();
    team.until_running("job", 1);
    team.scale("job", 2);
    team.until_running("job", 2);

    team.delete("Workload", team.until_slices("job", &[2])[0].name());
    team.until_event_with("job", "Stopped", "");
    until(|| team.slices("job"), |all| all.len() == 1 && all[0]["metadata"]["deletionTimestamp"].is_null());
    team.until_running("job", 2);
    until_eq(|| team.reserved_cpu(), "4");
}

#[test]
fn a_preemptor_shrinks_a_job_to_its_minimum_and_the_job_grows_back() {
    let team = Team::local("shrunk", 8);
    team.edit_queue(preempting_lower_priority());
    team.run_with("job", 6, with(shrinkable_to(2), json!({"spec": {"backoffLimit": 0}})));
    team.cluster.create(&object_with("WorkloadPriorityClass", "shrunk-low", json!({"value": -1})));
    team.run_with("whole", 2, labelled("priority-class", "shrunk-low"));
    let (first_pods, urgent) = (uids(&team.running_pods("job")), team.class(1));

    team.run_with("urgent", 2, urgent.clone());
    assert!(uids(&team.until_running("job", 4)).is_subset(&first_pods));
    team.until_event_with("job", "Shrunk", r#"Pod set "main" keeps 4 pods"#);
    team.until_slices("job", &[4, 6]);
    team.until_event_with("job", "WaitingForQuota", "does not preempt to grow back");
    assert_eq!(team.evictions("whole"), Value::Null);

    team.run_with("later", 4, urgent);
    team.until_running("job", 2);
    assert_eq!(team.evictions("whole")[0]["reason"], "Preempted");

    ["whole", "urgent", "later"].iter().for_each(|job| team.delete("Job", job));
    team.until_running("job", 6);
    let job = team.job("job");
    assert_eq!((&job["spec"]["parallelism"], &job["status"]["failed"]), (&json!(6), &Value::Null));
    assert_eq!(job["metadata"]["annotations"]["roadstead.dev/wanted-parallelism"], Value::Null);
}

#[test]
fn a_job_that_is_shrunk_near_its_end_grows_back_to_the_pods_that_it_still_needs() {
    let team = Team::local("nearly-done", 6);
    team.edit_queue(preempting_lower_priority());
    team.run_with("job", 6, with(shrinkable_to(1), json!({"spec": {"completions": 6}})));
    team.running_pods("job").iter().take(3).for_each(|pod| team.end_pod(pod, 0));
    until_eq(|| team.reserved_cpu(), "3");
    team.run_with("urgent", 5, team.class(1));
    team.until_slices("job", &[4, 6]);
    until_eq(
        || (team.job("job")["spec"]["parallelism"].take(), team.running_pods("job").len()),
        (json!(1), 1),
    );

    team.delete("Job", "urgent");
    team.until_running("job", 3);
    until_eq(|| (team.job("job")["spec"]["parallelism"].take(), team.reserved_cpu()), (json!(6), json!("3")));
}

#[test]
fn asking_for_more_pods_does_not_make_a_job_ready() {
    let team = Team::local("unready-growth", 4);
    team.submit_with("stuck", 2, with(elastic(), unschedulable()));
    team.run_with("fine", 2, elastic());
    team.until_unsuspended("stuck");
    for (job, ready) in [("fine", "True/Started"), ("stuck", "False/WaitForStart")] {
        team.scale(job, 4);
        team.until_event(job, "WaitingForQuota");
        until_eq(|| state(&team.until_slices(job, &[2, 4])[0], "PodsReady"), ready);
    }
}

#[test]
fn the_quota_that_a_job_has_given_up_does_not_cover_larger_pods() {
    let team = Team::local("stays-shrunk", 4);
    team.run_with("job", 4, elastic());
    team.scale("job", 1);
    team.until_slices("job", &[1]);
    team.run("other", 3);
    let _doubles = Webhook::start(&team, "aaa", |object| {
        object
            .pointer_mut("/spec/containers/0/resources/requests/cpu")
            .into_iter()
            .for_each(|cpu| *cpu = json!(2))
    });
    team.end_pods("job", 0);
    until(
        || team.all("Event"),
        |all| all.iter().any(|it| ["OversizedPod", "Stopped"].contains(&text(&it["reason"]))),
    );
    assert!(team.running_pods("job").is_empty());
}

#[test]
fn growth_does_not_restart_a_jobs_time_limit() {
    let team = Team::local("timed-growth", 4);
    team.run_with("job", 1, with(elastic(), labelled("max-exec-time-seconds", "3600")));
    team.backdate_to("job", jiff::Timestamp::now() - jiff::SignedDuration::from_mins(30));
    team.scale("job", 2);
    let grown = team.until_slices("job", &[2]).remove(0);
    assert!((1800..1900).contains(&grown["status"]["accumulatedPastExecutionTimeSeconds"].as_i64().unwrap()));
}

#[test]
fn a_job_that_cannot_be_elastic_is_refused_with_the_field() {
    let team = Team::with_kinds("not-elastic", 4);
    let plain = job("not-elastic/job", "not-elastic", 2);
    let min_pods = |value| json!({"spec": {"template": annotations(json!({MIN_PODS: value}))}});
    for (manifest, problem) in [
        (
            with(team.example("JobSet").remove(0), annotations(json!({ELASTIC_JOB: "true"}))),
            "only a Job, a RayCluster",
        ),
        (
            with(
                with(plain.clone(), elastic()),
                annotations(json!({"kueue.x-k8s.io/job-min-parallelism": "1"})),
            ),
            "starts at its full size",
        ),
        (with(plain.clone(), min_pods("1")), "min-pods]: needs the annotation"),
        (with(with(plain.clone(), elastic()), min_pods("0")), "a whole number, 1 or more"),
        (with(plain.clone(), annotations(json!({MIN_PODS: "1"}))), "of a pod template"),
    ] {
        assert_fails(team.cluster.dry_run(&manifest), problem);
    }
    team.run_with("job", 2, elastic());
    assert_fails(team.try_patch("Job", "job", annotations(json!({ELASTIC_JOB: null}))), "cannot change");
    let mut pod_sets = team.workload("job")["spec"]["podSets"].take();
    pod_sets[0]["count"] = json!(3);
    let raised =
        team.cluster.try_patch("Workload", &team.workload_key("job"), json!({"spec": {"podSets": pod_sets}}));
    assert_fails(raised, "cannot change while quota is reserved");
}

#[test]
fn the_example_is_resized_across_restarts_and_no_pod_passes_the_quota_during_an_outage() {
    let sandbox = Sandbox::start("--bare --workers 0");
    let (cluster, mut controller) = (&sandbox.manager, Controller::start(&sandbox.manager, json!({})));
    let team = Team { cluster, name: "default" };
    until(|| team.get("ServiceAccount", "default"), Value::is_object);
    cluster.kubectl_ok(&format!("apply -f {}", in_project("examples/elastic.yaml").display()));
    let first_pods = uids(&team.until_running("sweep", 2));
    team.scale("sweep", 4);
    team.until_running("sweep", 4);
    team.scale("sweep", 9);
    let slices = team.until_slices("sweep", &[4, 9]);
    until_eq(|| team.all("Pod").len(), 9);
    assert_contains(&cluster.roadstead("plan --live").unwrap(), "waits to add pods");

    controller.terminate();
    let ended = team
        .running_pods("sweep")
        .into_iter()
        .find(|pod| !first_pods.contains(text(&pod["metadata"]["uid"])));
    team.end_pod(&ended.unwrap(), 0);
    until_eq(|| team.all("Pod").len(), 10);
    let gated_pods =
        || team.all("Pod").iter().filter(|pod| pod["spec"]["schedulingGates"].is_array()).count();
    assert_eq!(gated_pods(), 6);

    controller = Controller::start(cluster, json!({}));
    team.until_running("sweep", 4);
    team.scale("sweep", 6);
    assert!(uids(&team.until_running("sweep", 6)).is_superset(&first_pods));
    assert_eq!(team.until_slices("sweep", &[6])[0].name(), slices[1].name());

    team.scale("sweep", 8);
    until_eq(gated_pods, 2);
    controller.terminate();
    cluster.roadstead("uninstall --keep-finalizers").unwrap();
    assert_eq!(gated_pods(), 2, "the next controller decides whether they start");
    cluster.roadstead("uninstall").unwrap();
    assert_eq!(gated_pods(), 0);
}

#[test]
fn pods_that_an_earlier_controller_did_not_charge_run_on_while_the_job_gets_quota_for_them() {
    let sandbox = Sandbox::start("--bare --workers 0");
    let (cluster, mut earlier) = (&sandbox.manager, Controller::start(&sandbox.manager, json!({})));
    let team = Team::new(cluster, "team").with_queue(5, json!({}));
    cluster.create(&with(job("team/job", "team", 3), elastic()));
    let (pods, slice) = (uids(&team.until_running("job", 3)), team.until_slices("job", &[3]).remove(0));
    earlier.terminate();
    cluster.roadstead("uninstall --keep-finalizers").unwrap();
    let mut pod_sets = slice["spec"]["podSets"].clone();
    pod_sets[0]["count"] = json!(2);
    until_ok(|| {
        cluster.try_patch("Workload", &team.key(slice.name()), json!({"spec": {"podSets": pod_sets}}))
    });

    let _controller = Controller::start(cluster, json!({}));
    team.until_condition("Workload", slice.name(), "Finished", "True/WorkloadSliceReplaced");
    team.until_slices("job", &[3]);
    assert_eq!(uids(&team.until_running("job", 3)), pods);
}
