//! Kueue's less common Configuration settings. The cases share two control planes, and each starts its own controllers.

use std::process::Command;

use super::*;

#[test]
#[ignore = "slow"]
fn each_setting_takes_effect() {
    let sandbox = Sandbox::start("--bare --workers=1");
    let cluster = &sandbox.manager;
    every_address_means_both_families_and_tls_can_be_limited(cluster);
    an_undeclared_resource_is_not_charged(cluster);
    custom_labels_reach_the_metrics(cluster);
    shares_are_exact_and_an_idle_queue_has_consumed_nothing(cluster);
    another_controllers_kind_is_timed_and_its_pods_are_left_alone(cluster);
    another_controllers_kind_goes_to_a_worker(cluster, &sandbox.workers[0]);
    the_default_priority_class_is_written_on_the_job(cluster);
}

fn every_address_means_both_families_and_tls_can_be_limited(cluster: &Cluster) {
    let settings = json!({"metrics": {"bindAddress": "0.0.0.0:0"}, "tls": {"minVersion": "VersionTLS13"}});
    let controller = Controller::start(cluster, settings);
    let address = controller.logged("serving /metrics")["address"].take();
    let port = text(&address).rsplit(':').next().unwrap();
    let speaks = |host: &str, version: &str| {
        printed(
            Command::new("openssl").args(["s_client", version, "-connect", &format!("{host}:{port}")]),
            "",
        )
        .is_ok()
    };
    let has_ipv6 = std::net::TcpListener::bind("[::1]:0").is_ok();
    let tried = [("127.0.0.1", "-tls1_3"), ("[::1]", "-tls1_3"), ("127.0.0.1", "-tls1_2")];
    assert_eq!(tried.map(|(host, version)| speaks(host, version)), [true, has_ipv6, false]);
}

fn an_undeclared_resource_is_not_charged(cluster: &Cluster) {
    let _controller =
        Controller::start(cluster, json!({"resources": {"quotaCheckStrategy": "IgnoreUndeclared"}}));
    let only_cpu = json!([{"name": "undeclared", "resources": [{"name": "cpu", "nominalQuota": 1}]}]);
    let groups = json!({"resourceGroups": [{"coveredResources": ["cpu"], "flavors": only_cpu}]});
    let team = Team::new(cluster, "undeclared").with_queue(0, groups);
    team.run("first", 1);
    let given = team.workload("first")["status"]["admission"]["podSetAssignments"][0].take();
    assert_eq!(given["resourceUsage"], json!({"cpu": "1"}));
    team.submit_pending("second", 1, "WaitingForQuota");
}

fn custom_labels_reach_the_metrics(cluster: &Cluster) {
    let labels = json!([
        {"name": "lab"},
        {"name": "owner", "sourceKind": "LocalQueue", "sourceAnnotationKey": "example.org/owner"},
        {"name": "stage", "sourceKind": "Workload", "trackedValues": ["train"]},
    ]);
    let settings =
        json!({"metrics": {"customLabels": labels}, "integrations": {"labelKeysToCopy": ["cost"]}});
    let controller = Controller::start(cluster, settings);
    let (team, scrape) =
        (Team::new(cluster, "custom").with_queue(2, json!({})), || controller.fetch("/metrics").unwrap());
    let label = |key: &str, value| json!({"metadata": {"labels": {key: value}}});
    cluster.patch("ClusterQueue", "custom", label("lab", "vision"));
    cluster.patch("LocalQueue", "custom/custom", annotations(json!({"example.org/owner": "a \"b\""})));
    cluster.create(&with(team.group_pod("a", 2), label("stage", "train")));
    cluster.create(&with(team.group_pod("b", 2), label("cost", "grant")));
    team.until_pod("b", "Running");
    assert_eq!(
        team.get("Workload", "group")["metadata"]["labels"],
        json!({"stage": "train", "cost": "grant"})
    );
    team.submit_with("job", 1, label("stage", "other"));

    let vision = r#"custom_lab="vision""#;
    until_series(scrape, "kueue_admitted_workloads_total", &[vision], "1");
    until_series(scrape, "kueue_local_queue_admitted_workloads_total", &[r#"custom_stage="train""#], "1");
    until_series(scrape, "kueue_admitted_active_workloads", &[vision, r#"custom_stage="train""#], "1");
    until_series(scrape, "kueue_pending_workloads", &[vision, "_UNTRACKED_VALUE_", "inadmissible"], "1");
    until_series(scrape, "kueue_local_queue_reserving_active_workloads", &[r#"custom_owner="a \"b\"""#], "1");
    cluster.patch("ClusterQueue", "custom", label("lab", "speech"));
    until(scrape, |metrics| !metrics.contains(vision));
}

fn shares_are_exact_and_an_idle_queue_has_consumed_nothing(cluster: &Cluster) {
    let fair = json!({"preemptionStrategies": ["LessThanInitialShare"]});
    let settings = json!({"fairSharing": fair, "admissionFairSharing": {"usageHalfLifeTime": "1h"}});
    let controller = Controller::start(cluster, settings);
    let mut lending = with(quota(&[("lender", 5)]), json!({"cohortName": "exact"}));
    lending["resourceGroups"][0]["flavors"][0]["resources"][0]["lendingLimit"] = json!(3);
    lending["admissionScope"] = json!({"admissionMode": "UsageBasedAdmissionFairSharing"});
    let lender = Team::new(cluster, "lender").with_queue(0, lending);
    let borrower = Team::new(cluster, "borrower")
        .with_queue(0, with(quota(&[("lender", 0)]), json!({"cohortName": "exact"})));
    cluster.create(&workload(&borrower, "one"));

    let (scrape, queue) = (|| controller.fetch("/metrics").unwrap(), [r#"cluster_queue="borrower""#]);
    until_series(scrape, "kueue_cluster_queue_weighted_share", &queue, &(1000.0_f64 / 3.0).to_string());
    until_series(scrape, "kueue_cohort_subtree_quota", &[r#"cohort="exact""#, r#"resource="cpu""#], "3");
    borrower.edit_queue(json!({"fairSharing": {"weight": 0}}));
    until_series(scrape, "kueue_cluster_queue_weighted_share", &queue, "NaN");
    let usage =
        || lender.get("LocalQueue", "lender")["status"]["fairSharing"]["admissionFairSharingStatus"].take();
    until_eq(|| usage()["consumedResources"].take(), json!({"cpu": "0", "memory": "0"}));
}

/// Creates a `Render` and its Workload, as that kind's own controller would.
fn render(team: &Team, spec: Value) -> Value {
    let stored = team
        .cluster
        .create(&with(object("Render", &team.key("film"), spec), labelled("queue-name", team.name)));
    let of_it = with(owned_by(&stored), labelled("job-uid", text(&stored["metadata"]["uid"])));
    team.cluster.create(&with(workload(team, "film"), of_it));
    stored
}

fn another_controllers_kind_is_timed_and_its_pods_are_left_alone(cluster: &Cluster) {
    cluster.define(&definition("Render"));
    let integrations = json!({"externalFrameworks": ["Render.v1.example.org"]});
    let _controller = Controller::start(
        cluster,
        json!({"integrations": integrations, "waitForPodsReady": {"timeout": "1s"}}),
    );
    let team = Team::new(cluster, "foreign").with_queue(1, json!({}));
    let owner = render(&team, json!({}));
    team.until_workload("film", "Evicted", "True/PodsReadyTimeout");
    let pod = cluster.create(&with(team.pod("frame", 1), owned_by(&owner)));
    assert_eq!(pod["spec"]["schedulingGates"], Value::Null);
    let findings = cluster.doctor();
    assert!(!findings.contains("Render"), "{findings}");
}

fn another_controllers_kind_goes_to_a_worker(manager: &Cluster, remote: &Cluster) {
    remote.define(&definition("Render"));
    let settings = json!({"multiKueue": {"externalFrameworks": [{"name": "Render.v1.example.org"}]}});
    let _controllers = [Controller::start(manager, settings), Controller::start(remote, json!({}))];
    manager.create_all(worker("studio", &remote.read_kubeconfig()));
    manager.create_all(fleet_of("studio", &["studio"]));
    let host = Team::new(remote, "studio").with_queue(1, json!({}));
    let home = Team::new(manager, "studio").with_queue(1, checked_by("studio"));
    render(&home, json!({"managedBy": "kueue.x-k8s.io/multikueue", "frames": 24}));

    let copy = until(|| host.get("Render", "film"), Value::is_object);
    assert_eq!(copy["spec"], json!({"frames": 24}));
    remote.patch("Render", "studio/film/status", json!({"status": {"rendered": 7}}));
    until_eq(|| home.get("Render", "film")["status"].take(), json!({"rendered": 7}));
}

fn the_default_priority_class_is_written_on_the_job(cluster: &Cluster) {
    cluster.create(&object_with("WorkloadPriorityClass", "default", json!({"value": 5})));
    let _controller = Controller::start(cluster, json!({}));
    let team = Team::new(cluster, "classed").with_queue(0, json!({}));
    let class = |job: Value| job["metadata"]["labels"]["kueue.x-k8s.io/priority-class"].clone();
    assert_eq!(class(team.submit("job", 1)), "default");
    let as_written = json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": null}}});
    assert_eq!(class(cluster.try_patch("Job", "classed/job", as_written).unwrap()), "default");
}
