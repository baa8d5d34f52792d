//! The manager's connections to workers: credentials, failures and reconnection.

use super::*;

#[test]
fn a_worker_that_cannot_be_used_says_why_and_recovers() {
    let (manager, relay) = (&fleet().manager, Relay::to(&fleet().workers[0]));
    let active = |kind| state(&manager.get(kind, "relayed"), "Active");
    let [secret, cluster] = worker("relayed", &relay.kubeconfig.replace("\"token\"", "\"tokenFile\""));
    manager.create(&cluster);
    manager.create_all(fleet_of("relayed", &["relayed"]));
    until_eq(|| active("MultiKueueCluster"), "False/BadKubeConfig");
    until_eq(|| active("AdmissionCheck"), "False/NoUsableClusters");
    manager.create(&secret);
    until_eq(|| active("MultiKueueCluster"), "False/InsecureKubeConfig");
    manager.patch("Secret", "kueue-system/relayed", json!({"stringData": {"kubeconfig": relay.kubeconfig}}));
    until_eq(|| active("AdmissionCheck"), "True/Active");
    relay.cut();
    until_eq(|| active("MultiKueueCluster"), "False/ClientConnectionFailed");
    relay.heal();
    until_eq(|| active("MultiKueueCluster"), "True/Active");
    manager.delete("MultiKueueCluster", "relayed");
}

#[test]
fn a_worker_that_never_answers_delays_no_other_and_turns_inactive() {
    let (manager, silent) = (&fleet().manager, std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let real = &fleet().workers[0];
    let kubeconfig = real.read_kubeconfig();
    let kubeconfig = kubeconfig.replace(&real.server, &format!("https://{}", silent.local_addr().unwrap()));
    manager.create_all(
        [worker("silent", &kubeconfig), fleet_of("silent", &["silent", "worker-1", "worker-2"])].concat(),
    );
    let fleet = Fleet::of(fleet(), "silent", "silent", 2, [Some(1); 2]);
    for job in ["first", "second"] {
        fleet.run(job, 1, json!({}));
        assert_eq!(fleet.placement(job)["attempt"], 1);
    }

    let cluster =
        until(|| manager.get("MultiKueueCluster", "silent"), |cluster| !state(cluster, "Active").is_empty());
    assert_contains(message_of(&cluster, "Active"), "no answer in 15 seconds");
    manager.until_condition("AdmissionCheck", "silent", "Active", "True/SomeActiveClusters");
    manager.delete("MultiKueueCluster", "silent");
}

#[test]
fn a_copy_deleted_while_its_worker_was_unreachable_is_noticed_on_reconnection() {
    let (manager, relay) = (&fleet().manager, Relay::to(&fleet().workers[1]));
    manager.create_all([worker("gap", &relay.kubeconfig), fleet_of("gap", &["gap"])].concat());
    let remote = Team::new(&fleet().workers[1], "gap").with_queue(1, json!({}));
    let home = Team::new(manager, "gap").with_queue(1, checked_by("gap"));
    home.submit("job", 1);
    until_eq(|| home.job("job")["status"]["active"].clone(), 1);
    relay.cut();
    home.until_event("job", "WorkerUnreachable");
    remote.cluster.delete("Job", "gap/job");
    until_eq(|| remote.all("Workload").len(), 0);
    relay.heal();
    home.until_event_with("job", "Stopped", "had its copy deleted");
    remote.until_running("job", 1);
}

/// Creates an account with only the rights that Kueue's manager needs, and returns its kubeconfig.
fn account(team: &Team, name: &str) -> String {
    let Team { cluster, name: namespace } = team;
    let verbs = "--verb=create,delete,list,watch --resource=jobs,workloads.kueue.x-k8s.io";
    for command in [
        format!("create serviceaccount {name} --namespace={namespace}"),
        format!("create clusterrole {name} {verbs}"),
        format!("create clusterrolebinding {name} --clusterrole={name} --serviceaccount={namespace}:{name}"),
    ] {
        cluster.kubectl_ok(&command);
    }
    let token = cluster.kubectl_ok(&format!("create token {name} --namespace={namespace}"));
    cluster.kubeconfig_for(json!({"token": token.trim()}))
}

#[test]
fn a_worker_that_hides_its_quota_is_tried_and_its_token_can_be_replaced_under_running_jobs() {
    let manager = &fleet().manager;
    let remote = Team::new(&fleet().workers[1], "rotated").with_queue(1, json!({}));
    manager.create_all(
        [worker("rotated", &account(&remote, "old-token")), fleet_of("rotated", &["rotated"])].concat(),
    );
    let home = Team::new(manager, "rotated").with_queue(9, checked_by("rotated"));
    manager.until_condition("MultiKueueCluster", "rotated", "RoomVisible", "False/QuotaHidden");
    home.submit("first", 1);
    let pods = remote.until_running("first", 1);
    home.submit("second", 1);
    home.until_message("second", r#"answered: Pod set "main" is waiting"#);

    manager.patch(
        "Secret",
        "kueue-system/rotated",
        json!({"stringData": {"kubeconfig": account(&remote, "new-token")}}),
    );
    remote.cluster.kubectl_ok("delete clusterrolebinding old-token");
    remote.cluster.delete("ServiceAccount", "rotated/old-token");
    remote.edit_queue(quota(&[("rotated", 2)]));
    remote.until_running("second", 1);
    assert_eq!((remote.running_pods("first"), home.evictions("first")), (pods, Value::Null));
    remote.end_pods("first", 0);
    home.until_workload("first", "Finished", "True/Succeeded");
}
