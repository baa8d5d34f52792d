//! Workers that are named by a ClusterProfile.

use super::*;

#[test]
fn a_worker_is_reached_through_its_profile_with_the_program_of_the_configuration() {
    let sandbox = Sandbox::start("--bare --workers 1");
    let (manager, worker) = (&sandbox.manager, &sandbox.workers[0]);
    let _on_worker = Controller::start(worker, json!({}));
    worker.kubectl_ok("create serviceaccount -n default manager");
    worker.kubectl_ok(
        "create clusterrolebinding manager --clusterrole cluster-admin --serviceaccount default:manager",
    );
    let token = worker.kubectl_ok("create token -n default manager");
    let api = "client.authentication.k8s.io/v1";
    let credential = json!({"apiVersion": api, "kind": "ExecCredential", "status": {"token": token.trim()}});
    // The program answers only if it gets the profile's extension, and none of the profile's arguments.
    let script = r#"case "$#$KUBERNETES_EXEC_INFO" in 0*'"site":"east"'*) echo "$CREDENTIAL";; esac"#;
    let exec = json!({
        "apiVersion": api, "command": "sh", "args": ["-c", script, "sh"], "provideClusterInfo": true,
        "env": [{"name": "CREDENTIAL", "value": credential.to_string()}],
    });
    let providers = json!([{"name": "absent", "execConfig": {"apiVersion": api, "command": "false"}}, {"name": "inventory", "execConfig": exec}]);
    manager.define(&definition("ClusterProfile"));
    let _at_home =
        Controller::start(manager, json!({"multiKueue": {"clusterProfile": {"accessProviders": providers}}}));

    manager.add(
        "MultiKueueCluster",
        "east",
        json!({"clusterSource": {"clusterProfileRef": {"name": "east"}}}),
    );
    let until_active = |wanted: &str, part: &str| {
        until(
            || manager.get("MultiKueueCluster", "east"),
            |it| state(it, "Active") == wanted && message_of(it, "Active").contains(part),
        );
    };
    until_active("False/BadClusterProfile", "does not exist");
    manager.add("ClusterProfile", "kueue-system/east", json!({}));
    until_active(
        "False/BadClusterProfile",
        r#"none of the Configuration's providers, "absent", "inventory""#,
    );

    let kubeconfig: Value = serde_saphyr::from_str(&worker.read_kubeconfig()).unwrap();
    let extensions = json!([
        {"name": "clusterprofiles.multicluster.x-k8s.io/exec/additional-args", "extension": ["--more"]},
        {"name": "client.authentication.k8s.io/exec", "extension": {"site": "east"}},
    ]);
    let publish = |changes: Value| {
        let cluster = with(
            with(kubeconfig["clusters"][0]["cluster"].clone(), json!({"extensions": extensions})),
            changes,
        );
        let status = json!({"accessProviders": [{"name": "inventory", "cluster": cluster}]});
        manager.patch("ClusterProfile", "kueue-system/east/status", json!({"status": status}));
    };
    publish(json!({"server": "http://127.0.0.1:1"}));
    until_active("False/BadRestConfig", "without TLS");
    publish(json!({}));
    until_active("True/Active", "connected");

    manager.create_all(fleet_of("fleet", &["east"]));
    let remote = Team::new(worker, "profiled").with_queue(1, json!({}));
    Team::new(manager, "profiled").with_queue(1, checked_by("fleet")).submit("job", 1);
    remote.until_running("job", 1);
}
