//! Jobs that must not be stopped, and quota that must not stay held.

use super::*;

#[test]
fn an_interactive_ray_job_is_ready_while_it_waits_for_its_id_and_can_be_preempted() {
    let team = team("interactive", 5);
    team.start("RayJob", json!({"spec": {"submissionMode": "InteractiveMode", "entrypoint": null}}));
    team.until_workload("tune", "PodsReady", "True/Started");
    until_eq(|| team.get("RayJob", "tune")["status"]["jobDeploymentStatus"].clone(), "Waiting");
    team.preempt(5);
    team.until_running("urgent", 5);
    let stopped = team.get("RayJob", "tune");
    assert_eq!(
        (text(&stopped["status"]["jobDeploymentStatus"]), &stopped["spec"]["jobId"]),
        ("Suspended", &Value::Null)
    );
}

#[test]
fn an_evicted_group_keeps_its_workload_and_backoff_until_its_pods_are_made_again() {
    let team = Team::local("remade", 2);
    let member = |name: &str| {
        let size = json!({"metadata": {"annotations": {"kueue.x-k8s.io/pod-group-total-count": "2"}}});
        let pod = with(with(team.pod(name, 1), labelled("pod-group-name", "group")), size);
        with(pod, unschedulable()["spec"]["template"].take())
    };
    let workload = || team.get("Workload", "group");
    team.cluster.create_all(["a", "b"].map(member));
    let first = until(workload, |it| state(it, "Admitted") == "True/Admitted");
    until_eq(|| team.live_pods().len(), 2);
    team.backdate("a");
    until_eq(|| (team.all("Pod").len(), team.reserved_cpu()), (0, json!("0")));

    let requeue_now = json!({"status": {"requeueState": {"requeueAt": "2020-01-01T00:00:00Z"}}});
    team.cluster.patch("Workload", &team.key("group/status"), requeue_now);
    team.cluster.create(&member("a"));
    until(workload, |it| {
        text(&condition(it, "QuotaReserved")["message"]).contains("once its pods have been made again")
    });
    team.cluster.create(&member("b"));
    until_eq(|| team.live_pods().len(), 2);
    let second = workload();
    assert_eq!(
        (&second["metadata"]["uid"], &second["status"]["requeueState"]["count"]),
        (&first["metadata"]["uid"], &json!(1))
    );

    team.cluster.kubectl("delete pods --all --namespace=remade", "").unwrap();
    until_eq(workload, Value::Null);
}

fn scale_down_and_up(home: &Team, host: &Team) {
    home.cluster.create(&with(home.example("StatefulSet").remove(0), json!({"spec": {"replicas": 4}})));
    let first = host.until_pod("cache-0", "Running");
    host.until_pod("cache-3", "Running");
    let scale = |replicas| {
        home.cluster
            .kubectl(&format!("scale statefulset cache --namespace={} --replicas={replicas}", home.name), "")
            .unwrap()
    };
    scale(1);
    until_eq(|| [home.reserved_cpu(), host.reserved_cpu()], ["1", "1"]);
    home.submit("other", 3);
    host.until_running("other", 3);
    scale(2);
    home.until_event("cache-1", "NotInWorkload");
    assert_eq!(host.live_pods().len(), 4);

    host.end_pods("other", 0);
    host.until_pod("cache-1", "Running");
    until_eq(|| [home.reserved_cpu(), host.reserved_cpu()], ["2", "2"]);
    assert_eq!(host.get("Pod", "cache-0")["metadata"]["uid"], first["metadata"]["uid"]);
}

#[test]
fn a_stateful_set_that_is_scaled_down_frees_quota_and_takes_it_back_only_when_it_is_free() {
    let team = Team::local("scaled", 4);
    scale_down_and_up(&team, &team);
}

#[test]
fn so_does_a_stateful_set_on_a_worker() {
    let worker = Team::new(&fleet().workers[1], "scaled-far").with_queue(4, json!({}));
    scale_down_and_up(&Team::new(&fleet().manager, "scaled-far").with_queue(4, checked_by("fleet")), &worker);
}

/// Kueue counts the head of a fault-tolerant cluster as 200m if it has only limits, and has named Workloads otherwise.
#[test]
fn a_running_job_is_taken_over_however_its_workload_describes_and_names_it() {
    let sandbox = Sandbox::start("--workers=0 --bare");
    let cluster = &sandbox.manager;
    cluster.define(&definition("RayCluster"));
    let mut earlier = Controller::start(cluster, json!({}));
    let team = Team::new(cluster, "team").with_queue(3, json!({}));
    assert!(earlier.terminate().success());
    cluster.roadstead("uninstall --keep-finalizers").unwrap();

    let head = |resources: Value| {
        let marks = json!({"labels": {"kueue.x-k8s.io/podset": "head"}, "annotations": {"kueue.x-k8s.io/workload": "old", RUN_SECONDS: "9999"}});
        json!({"metadata": marks, "spec": {"containers": [{"name": "head", "image": "example.org/ray:1", "resources": resources}]}})
    };
    let spec =
        json!({"workerGroupSpecs": null, "headGroupSpec": {"template": head(json!({"limits": {"cpu": 2}}))}});
    let running = with(team.example("RayCluster").remove(0), json!({"spec": spec}));
    let running = until(|| cluster.try_create(&running), Result::is_ok).unwrap();
    cluster.create(&pod_from(&running, "/spec/headGroupSpec/template", "head"));
    let described =
        json!({"name": "head", "template": head(json!({"limits": {"cpu": 2}, "requests": {"cpu": "200m"}}))});
    let workload = object("Workload", "team/old", json!({"queueName": "team", "podSets": [described]}));
    until(|| cluster.try_create(&with(workload.clone(), owned_by(&running))), Result::is_ok).unwrap();
    let given =
        json!({"name": "head", "count": 1, "flavors": {"cpu": "team"}, "resourceUsage": {"cpu": "200m"}});
    let holding = |type_| json!({"type": type_, "status": "True", "reason": type_, "lastTransitionTime": jiff::Timestamp::now()});
    let status = json!({"admission": {"clusterQueue": "team", "podSetAssignments": [given]}, "conditions": [holding("QuotaReserved"), holding("Admitted")]});
    cluster.patch("Workload", "team/old/status", json!({"status": status}));

    let _controller = Controller::start(cluster, json!({}));
    until_eq(|| team.reserved_cpu(), "2");
    team.submit("next", 1);
    team.until_running("next", 1);
    assert_eq!(team.get("RayCluster", "notebook")["metadata"]["generation"], 1);
    assert_eq!((team.live_pods().len(), team.all("Workload").len()), (2, 2));
}
