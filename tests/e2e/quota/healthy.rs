//! Jobs that must not be stopped, and quota that must not stay reserved.

use super::*;

#[test]
fn an_interactive_ray_job_is_ready_while_it_waits_for_its_id_and_can_be_preempted() {
    let team = Team::with_kinds("interactive", 5);
    team.start("RayJob", json!({"spec": {"submissionMode": "InteractiveMode", "entrypoint": null}}));
    team.until_workload("tune", "PodsReady", "True/Started");
    until_eq(|| team.get("RayJob", "tune")["status"]["jobDeploymentStatus"].clone(), "Waiting");
    team.preempt(5);
    team.until_running("urgent", 5);
    let stopped = team.get("RayJob", "tune");
    assert_eq!(text(&stopped["status"]["jobDeploymentStatus"]), "Suspended");
    assert_eq!(stopped["spec"]["jobId"], Value::Null);
}

#[test]
fn an_evicted_group_keeps_its_workload_and_backoff_until_its_pods_are_recreated() {
    let team = Team::local("remade", 2);
    let member = |name: &str| with(team.group_pod(name, 2), unschedulable()["spec"]["template"].take());
    let workload = || team.get("Workload", "group");
    team.cluster.create_all(["a", "b"].map(member));
    let first = until(workload, |it| state(it, "Admitted") == "True/Admitted");
    until_eq(|| team.live_pods().len(), 2);
    team.backdate("a");
    until_eq(|| (team.all("Pod").len(), team.reserved_cpu()), (0, json!("0")));

    let requeue_now = json!({"status": {"requeueState": {"requeueAt": "2020-01-01T00:00:00Z"}}});
    team.patch("Workload", "group/status", requeue_now);
    team.cluster.create(&member("a"));
    until(workload, |it| message_of(it, "QuotaReserved").contains("once its pods are created again"));
    team.cluster.create(&member("b"));
    until_eq(|| team.live_pods().len(), 2);
    let second = workload();
    assert_eq!(second["metadata"]["uid"], first["metadata"]["uid"]);
    assert_eq!(second["status"]["requeueState"]["count"], json!(1));

    team.cluster.kubectl_ok("delete pods --all --namespace=remade");
    until_eq(workload, Value::Null);
}

#[test]
fn an_evicted_groups_workload_is_not_kept_once_it_has_finished() {
    let team = Team::local("given-up", 1);
    team.cluster.create(&team.group_pod("a", 1));
    team.until_pod("a", "Running");
    team.set_active("a", false);
    until_eq(|| (team.all("Pod").len(), team.reserved_cpu()), (0, json!("0")));

    let mut conditions = team.get("Workload", "group")["status"]["conditions"].take();
    let finished = true_condition("Finished", "Failed");
    conditions.as_array_mut().unwrap().push(finished);
    team.patch("Workload", "group/status", json!({"status": {"conditions": conditions}}));
    until_eq(|| team.get("Workload", "group"), Value::Null);
}

fn scale_down_and_up(home: &Team, remote: &Team) {
    home.cluster.create(&with(home.example("StatefulSet").remove(0), json!({"spec": {"replicas": 4}})));
    let first = remote.until_pod("cache-0", "Running");
    remote.until_pod("cache-3", "Running");
    let scale = |replicas: u32| home.patch("StatefulSet", "cache", json!({"spec": {"replicas": replicas}}));
    scale(1);
    until_eq(|| [home.reserved_cpu(), remote.reserved_cpu()], ["1", "1"]);
    home.submit("other", 3);
    remote.until_running("other", 3);
    scale(2);
    home.until_event("cache-1", "NotInWorkload");
    assert_eq!(remote.live_pods().len(), 4);

    remote.end_pods("other", 0);
    remote.until_pod("cache-1", "Running");
    until_eq(|| [home.reserved_cpu(), remote.reserved_cpu()], ["2", "2"]);
    assert_eq!(remote.get("Pod", "cache-0")["metadata"]["uid"], first["metadata"]["uid"]);
}

#[test]
fn a_stateful_set_that_is_scaled_down_frees_quota_and_takes_it_back_only_when_it_is_free() {
    let team = Team::local("scaled", 4);
    scale_down_and_up(&team, &team);
}

#[test]
fn the_orphans_of_a_stateful_set_free_their_quota_one_by_one() {
    let team = Team::local("orphaned-set", 2);
    team.cluster.create(&with(team.example("StatefulSet").remove(0), json!({"spec": {"replicas": 2}})));
    let last = team.until_pod("cache-1", "Running");
    team.cluster.try_delete("StatefulSet", &team.key("cache"), "Orphan").unwrap();
    until_eq(|| team.get("StatefulSet", "cache"), Value::Null);
    team.delete("Pod", "cache-0");
    until_eq(|| team.reserved_cpu(), "1");
    assert_eq!(team.live_pods()[0]["metadata"]["uid"], last["metadata"]["uid"]);
}

#[test]
fn a_job_set_is_ready_though_an_index_of_its_job_has_failed_for_good() {
    let team = Team::with_kinds("failed-index", 4);
    let set = team.start("JobSet", json!({}));
    let mut spec = set["spec"]["replicatedJobs"][0]["template"]["spec"].clone();
    let indexed =
        json!({"parallelism": 2, "completions": 2, "completionMode": "Indexed", "backoffLimitPerIndex": 0});
    json_patch::merge(&mut spec, &with(indexed, json!({"template": {"spec": {"restartPolicy": "Never"}}})));
    team.cluster.create(&with(object("Job", &team.key("child"), spec), owned_by(&set)));
    let pods = team.until_running("child", 2);
    team.until_workload("shards", "PodsReady", "False/WaitForStart");
    team.end_pod(&pods[0], 1);
    team.until_workload("shards", "PodsReady", "True/Started");
}

#[test]
fn a_stateful_set_on_a_worker_frees_quota_there_too_when_it_is_scaled_down() {
    let worker = Team::new(&fleet().workers[1], "scaled-far").with_queue(4, json!({}));
    scale_down_and_up(&Team::new(&fleet().manager, "scaled-far").with_queue(4, checked_by("fleet")), &worker);
}

/// Kueue charges a fault-tolerant RayCluster's head 200m if the head has only limits.
/// Kueue has also named Workloads differently in the past.
#[test]
fn a_running_job_is_taken_over_however_its_workload_describes_and_names_it() {
    let sandbox = Sandbox::start("--workers=0 --bare");
    let cluster = &sandbox.manager;
    cluster.define(&definition("RayCluster"));
    let team = without_a_controller(cluster);
    let head = |resources: Value| {
        let marks = json!({"labels": {"kueue.x-k8s.io/podset": "head"}, "annotations": {"kueue.x-k8s.io/workload": "old", RUN_SECONDS: "9999"}});
        json!({"metadata": marks, "spec": {"containers": [{"name": "head", "image": "example.org/ray:1", "resources": resources}]}})
    };
    let spec =
        json!({"workerGroupSpecs": null, "headGroupSpec": {"template": head(json!({"limits": {"cpu": 2}}))}});
    let running = with(team.example("RayCluster").remove(0), json!({"spec": spec}));
    let running = until_ok(|| cluster.try_create(&running));
    // Simulate a webhook that gives the pods a resource for which the queue has no quota.
    let head_pod = |name| {
        let mut pod = pod_from(&running, "/spec/headGroupSpec/template", name);
        pod["spec"]["containers"][0]["resources"]["limits"]["example.org/nic"] = json!(1);
        pod
    };
    cluster.create(&head_pod("head"));
    let described =
        json!({"name": "head", "template": head(json!({"limits": {"cpu": 2}, "requests": {"cpu": "200m"}}))});
    admit_as_kueue(&team, &running, described, "200m");

    let _controller = Controller::start(cluster, json!({}));
    until_eq(|| team.reserved_cpu(), "2");
    team.run("next", 1);
    assert_eq!(team.get("RayCluster", "notebook")["metadata"]["generation"], 1);
    assert_eq!((team.live_pods().len(), team.all("Workload").len()), (2, 2));

    cluster.delete("Pod", "team/head");
    until_eq(|| team.live_pods().len(), 1);
    assert!(is_live(&cluster.create(&head_pod("second-head"))));
}

/// Kueue marks a job's templates only if it schedules by topology.
#[test]
fn a_running_job_whose_pods_have_no_marks_is_taken_over_and_cannot_grow() {
    let sandbox = Sandbox::start("--workers=0 --bare");
    let team = without_a_controller(&sandbox.manager);
    let manifest = with(job("team/job", "team", 1), json!({"spec": {"completions": 9}}));
    let running = until_ok(|| team.cluster.try_create(&manifest));
    admit_as_kueue(&team, &running, json!({"name": "main", "template": running["spec"]["template"]}), "1");

    let _controller = Controller::start(team.cluster, json!({}));
    until_eq(|| (team.reserved_cpu(), team.live_pods().len()), (json!("1"), 1));
    let grown =
        team.tenant(TENANT).try_patch("Job", "team/job", json!({"spec": {"parallelism": 9}})).unwrap();
    assert_eq!(grown["spec"]["suspend"], true);
}

fn without_a_controller(cluster: &Cluster) -> Team<'_> {
    let mut earlier = Controller::start(cluster, json!({}));
    let team = Team::new(cluster, "team").with_queue(3, json!({}));
    assert!(earlier.terminate().success());
    cluster.roadstead("uninstall --keep-finalizers").unwrap();
    team
}

fn admit_as_kueue(team: &Team, job: &Value, pod_set: Value, cpu: &str) {
    let given = json!({"name": pod_set["name"], "count": 1, "flavors": {"cpu": "team"}, "resourceUsage": {"cpu": cpu}});
    let workload = bare_workload("team/old", "team", json!([pod_set]));
    until_ok(|| team.cluster.try_create(&with(workload.clone(), owned_by(job))));
    let condition_of = |type_| json!({"type": type_, "status": "True", "reason": type_, "lastTransitionTime": jiff::Timestamp::now()});
    let status = json!({"admission": {"clusterQueue": "team", "podSetAssignments": [given]}, "conditions": [condition_of("QuotaReserved"), condition_of("Admitted")]});
    team.cluster.patch("Workload", "team/old/status", json!({"status": status}));
}
