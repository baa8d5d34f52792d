//! Plain pods, and the kinds that are queued through them.

use crate::support::*;

fn gates(pod: &Value) -> Vec<&str> {
    pod["spec"]["schedulingGates"].items().map(|gate| text(&gate["name"])).collect()
}

#[test]
fn a_start_lifts_only_our_gates_and_leaves_the_rest_of_a_pod_as_it_is() {
    let team = Team::local("gates", 0);
    let flavor = spot_flavor();
    team.edit_flavor(flavor);
    let spread = json!({
        "maxSkew": 1,
        "minDomains": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "a"}}, "matchLabelKeys": ["revision"],
    });
    let apart =
        json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "b"}}});
    let spec = json!({
        "schedulingGates": [{"name": "example.org/data"}],
        "topologySpreadConstraints": [spread],
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}},
    });
    let created = team.cluster.create(&with(team.pod("pod", 1), json!({"spec": spec})));
    assert_eq!(gates(&created), ["example.org/data", "kueue.x-k8s.io/admission", "kueue.x-k8s.io/topology"]);
    assert_eq!(created["metadata"]["finalizers"], json!(["kueue.x-k8s.io/managed"]));
    team.until_event_with("pod", "ExceedsMaxQuota", "it needs 1 cpu");

    team.edit_queue(quota(&[("gates", 1)]));
    let started = until(|| team.get("Pod", "pod"), |pod| gates(pod).len() < 3);
    assert_eq!(gates(&started), ["example.org/data"]);
    assert_eq!(started["metadata"]["generation"], 2, "one write did it all");
    let unchanged = json!({"schedulingGates": null, "nodeSelector": null, "tolerations": null});
    assert_eq!(with(started["spec"].clone(), unchanged.clone()), with(created["spec"].clone(), unchanged));

    team.cluster.patch("Pod", "gates/pod", json!({"spec": {"schedulingGates": null}}));
    let node = team.until_pod("pod", "Running")["spec"]["nodeName"].clone();
    assert_eq!(team.cluster.get("Node", text(&node))["metadata"]["labels"]["pool"], "spot");
}

#[test]
fn a_pod_cannot_slip_past_the_queue() {
    let team = Team::local("slip", 1);
    team.cluster.create(&team.pod("large", 2));
    let patch = |pod: &str, patch| team.try_patch("Pod", pod, patch);
    let lifted = patch("large", json!({"spec": {"schedulingGates": null}})).unwrap();
    assert_eq!(gates(&lifted), ["kueue.x-k8s.io/admission", "kueue.x-k8s.io/topology"]);
    let unlabelled = patch("large", unlabelled());
    assert_fails(unlabelled, "a job cannot leave the queue");
    let unmarked = json!({
        "labels": {"kueue.x-k8s.io/managed": null},
        "annotations": {"kueue.x-k8s.io/role-hash": null},
    });
    let kept = patch("large", json!({"metadata": unmarked})).unwrap();
    ["labels", "annotations"]
        .iter()
        .for_each(|map| assert_eq!(kept["metadata"][map], lifted["metadata"][map]));

    team.run_pod("small");
    let resize = |cpu| {
        let container = json!({"name": "main", "resources": {"requests": {"cpu": cpu}}});
        let patch = json!({"spec": {"containers": [container]}});
        team.cluster
            .kubectl(&format!("patch pod small --namespace=slip --subresource=resize --patch={patch}"), "")
    };
    assert_fails(resize("2"), "cannot be given more cpu while it runs");
}

#[test]
fn deleting_a_running_or_pending_pod_deletes_its_workload_and_frees_its_quota() {
    let team = Team::local("gone", 1);
    team.cluster.create(&team.pod("runs", 1));
    team.cluster.create(&with(team.pod("waits", 1), labelled("queue-name", "missing")));
    team.until_pod("runs", "Running");
    team.until_workload("waits", "QuotaReserved", "False/Misconfigured");
    until_eq(|| team.reserved_cpu(), "1");
    team.cluster.kubectl_ok("delete pods --all --namespace=gone");
    until_eq(|| (team.all("Workload").len(), team.reserved_cpu()), (0, json!("0")));
}

#[test]
fn an_evicted_pod_gets_a_condition_with_the_reason_before_it_is_deleted() {
    let team = Team::local("told", 1);
    team.cluster.create(&with(team.pod("pod", 1), json!({"metadata": {"finalizers": ["example.org/test"]}})));
    team.until_pod("pod", "Running");
    team.set_active("pod", false);
    let pod =
        until(|| team.get("Pod", "pod"), |pod| pod["metadata"]["finalizers"] == json!(["example.org/test"]));
    assert!(pod["metadata"]["deletionTimestamp"].is_string());
    assert_eq!(state(&pod, "TerminationTarget"), "True/WorkloadEvictedDueToDeactivated");
}

#[test]
fn a_pod_goes_to_its_worker_only_once_other_gates_are_lifted_and_its_addresses_stay_there() {
    let worker = Team::new(&fleet().workers[1], "far").with_queue(2, json!({}));
    let defaults = json!({"limits": [{"type": "Container", "defaultRequest": {"memory": "1Gi"}}]});
    worker.cluster.add("LimitRange", "far/defaults", defaults);
    let home = Team::new(&fleet().manager, "far").with_queue(1, checked_by("fleet"));
    home.cluster.create(&with(
        home.pod("pod", 1),
        json!({"spec": {"schedulingGates": [{"name": "example.org/data"}]}}),
    ));
    home.until_workload("pod", "Admitted", "True/Admitted");
    home.until_event_with("pod", "SchedulingGated", "once its other scheduling gates are lifted");
    assert_eq!(worker.get("Pod", "pod"), Value::Null);

    home.cluster.patch("Pod", "far/pod", json!({"spec": {"schedulingGates": null}}));
    worker.until_pod("pod", "Running");
    worker.cluster.patch(
        "Pod",
        "far/pod/status",
        json!({"status": {"podIP": "192.0.2.1", "message": "Up."}}),
    );
    let shown = until(|| home.get("Pod", "pod"), |pod| pod["status"]["message"] == "Up.");
    assert_eq!((&shown["status"]["phase"], &shown["status"]["podIP"]), (&json!("Running"), &Value::Null));
    assert_eq!(gates(&shown).len(), 2);

    worker.end_pod(&worker.get("Pod", "pod"), 3);
    home.until_workload("pod", "Finished", "True/Failed");
    assert_eq!(
        home.get("Pod", "pod")["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"],
        3
    );
}

#[test]
fn a_stateful_set_keeps_its_quota_through_a_restart_and_is_scaled_while_it_runs() {
    restart_and_resize(&Team::local("stateful", 3));
}

#[test]
fn a_stateful_set_on_a_worker_keeps_its_quota_through_a_restart_and_is_scaled_while_it_runs() {
    let worker = Team::new(&fleet().workers[0], "stateful-far").with_queue(3, json!({}));
    let home = Team::new(&fleet().manager, "stateful-far").with_queue(3, checked_by("fleet"));
    restart_and_resize(&home);

    home.edit_queue(quota(&[(home.name, 4)]));
    home.patch("StatefulSet", "cache", json!({"spec": {"replicas": 3}}));
    home.until_pod("cache-2", "Running");
    worker.cluster.add("AdmissionCheck", worker.name, json!({"controllerName": "example.org/never"}));
    worker.cluster.activate_check(worker.name);
    worker.edit_queue(with(quota(&[(worker.name, 4)]), checked_by(worker.name)));
    worker.cluster.until_observed("ClusterQueue", worker.name, 2);
    home.patch("StatefulSet", "cache", json!({"spec": {"replicas": 4}}));
    home.until_event_with("cache-3", "ResizePending", "worker-1");
}

fn restart_and_resize(team: &Team) {
    team.cluster.create(&with(team.example("StatefulSet").remove(0), json!({"spec": {"replicas": 1}})));
    let first = team.until_pod("cache-0", "Running");
    let workload = || team.all("Workload").first().map(|workload| workload["metadata"]["uid"].clone());
    let admitted = workload();
    team.delete("Pod", "cache-0");
    until(|| team.until_pod("cache-0", "Running"), |pod| pod["metadata"]["uid"] != first["metadata"]["uid"]);
    assert_eq!((workload(), &team.all("Workload")[0]["status"]["schedulingStats"]), (admitted, &Value::Null));
    until_eq(|| team.get("StatefulSet", "cache")["status"]["readyReplicas"].clone(), 1);

    let scale = |replicas| {
        team.cluster
            .kubectl(&format!("scale statefulset cache --namespace={} --replicas={replicas}", team.name), "")
    };
    let running = team.get("Pod", "cache-0")["metadata"]["uid"].take();
    team.submit("other", 1);
    team.until_workload("other", "Admitted", "True/Admitted");
    scale(3).unwrap();
    until(
        || team.all("Workload"),
        |all| all.iter().any(|it| state(it, "QuotaReserved") == "False/WaitingForQuota"),
    );
    until_eq(|| (gates(&team.get("Pod", "cache-1")).len(), team.reserved_cpu()), (2, json!("2")));
    team.delete("Job", "other");
    team.until_pod("cache-2", "Running");
    until_eq(|| (team.all("Workload").len(), team.reserved_cpu()), (1, json!("3")));
    assert_eq!(team.get("Pod", "cache-0")["metadata"]["uid"], running);

    let second = team.get("Pod", "cache-0");
    team.delete("Pod", "cache-0");
    until(|| team.until_pod("cache-0", "Running"), |pod| pod["metadata"]["uid"] != second["metadata"]["uid"]);

    scale(0).unwrap();
    until_eq(|| team.all("Pod").len(), 0);
    scale(3).unwrap();
    team.until_pod("cache-2", "Running");
    until_eq(|| team.reserved_cpu(), "3");
    scale(0).unwrap();
    until_eq(|| team.reserved_cpu(), "0");
}

#[test]
fn a_deployment_runs_as_many_pods_as_there_is_quota_for() {
    let team = Team::local("serving", 1);
    team.cluster.create(&team.example("Deployment").remove(0));
    let phases =
        || team.all("Pod").iter().map(|pod| text(&pod["status"]["phase"]).to_owned()).collect::<Vec<_>>();
    until(phases, |phases| {
        phases.len() == 2 && phases.contains(&"Running".into()) && phases.contains(&"Pending".into())
    });
    assert!(team.all("Pod").iter().all(|pod| pod["metadata"]["finalizers"].is_null()));
    let unlabelled =
        team.cluster.try_patch("Deployment", "serving/serve", json!({"metadata": {"labels": null}}));
    assert_fails(unlabelled, "a job cannot leave the queue");
}
