//! Placement plug-ins: HTTP extenders and WebAssembly modules.

#[expect(dead_code, reason = "the test serves its routes, and leaves out its main")]
#[path = "../../../examples/extender.rs"]
mod example;

use std::net::TcpListener;
use std::process::Command;

use axum::Router;
use axum::routing::post;

use super::*;

/// Serves `routes` on loopback, and returns the URL.
fn serve(routes: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    listener.set_nonblocking(true).unwrap();
    let server = async { axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::spawn(move || runtime.block_on(server));
    address
}

fn labels(labels: Value) -> Value {
    json!({"metadata": {"labels": labels}})
}

fn restricted() -> Value {
    labels(json!({"data": "restricted"}))
}

fn extender(address: &str) -> Value {
    json!({"urlPrefix": address, "filterVerb": "filter", "prioritizeVerb": "prioritize"})
}

fn module(name: &str, source: &str) -> Value {
    let config_map = object("ConfigMap", &format!("kueue-system/{name}"), Value::Null);
    fleet().manager.create(&with(config_map, json!({"data": {"plugin.wat": source}})));
    json!({"configMap": name})
}

/// Checks that placement follows the example plug-in's rules.
/// The first worker is in the EU and has more capacity. The second is cheaper.
fn check_example_plugin(name: &'static str, plugin: Value) {
    let (manager, names) = (&fleet().manager, ["dear", "cheap"].map(|it| format!("{name}-{it}")));
    let sites = [json!({"region": "eu", "price": "9"}), json!({"price": "1"})];
    for ((name, cluster), site) in names.iter().zip(&fleet().workers).zip(sites) {
        let [secret, worker] = worker(name, &cluster.read_kubeconfig());
        manager.create_all([secret, with(worker, labels(site))]);
        manager.until_condition("MultiKueueCluster", name, "Active", "True/Active");
    }
    manager.add("FleetPolicy", name, json!({"plugins": [with(json!({"name": "rules"}), plugin)]}));
    manager.create_all(fleet_of(name, &[&names[0], &names[1]]));
    let fleet = Fleet { names: names.clone(), ..Fleet::of(fleet(), name, name, 99, [Some(9), Some(4)]) };
    assert_eq!(fleet.run("open", 1, json!({})), "worker-2");
    assert_eq!(fleet.run("closed", 1, restricted()), "worker-1");
    fleet.home.submit_with("torn", 1, with(restricted(), on(&names[1])));
    fleet.home.until_message("torn", r#"is ruled out by plug-in "rules": restricted data stays in the EU"#);
}

#[test]
fn the_example_extender_filters_and_scores_workers() {
    check_example_plugin("extended", json!({"extender": extender(&serve(example::routes()))}));
}

#[test]
fn the_example_module_filters_and_scores_workers() {
    check_example_plugin(
        "modular",
        json!({"wasm": module("modular", include_str!("../../../examples/plugin.wat"))}),
    );
}

#[test]
fn the_same_extender_filters_and_scores_nodes_for_kube_scheduler() {
    let team = Team::new(&fleet().workers[0], "scheduled");
    let (cluster, [expensive, cheap]) = (team.cluster, ["worker-1-node-1", "worker-1-node-2"]);
    cluster.patch("Node", expensive, labels(json!({"region": "eu", "price": "9"})));
    cluster.patch("Node", cheap, labels(json!({"price": "1"})));
    let config = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": cluster.kubeconfig},
        "leaderElection": {"leaderElect": false},
        "profiles": [{"schedulerName": "extended"}],
        "extenders": [with(extender(&serve(example::routes())), json!({"weight": 10}))],
    });
    let beside_kubectl = Some(cluster.kubectl.with_file_name("kube-scheduler")).filter(|it| it.exists());
    let mut command = Command::new(beside_kubectl.unwrap_or("kube-scheduler".into()));
    command.args(["--config=config.json", "--secure-port=0"]);
    let _scheduler = Background::start(&mut command, &[("config.json", &config.to_string())]);
    for (name, changes, node) in [("open", json!({}), cheap), ("closed", restricted(), expensive)] {
        let pod = with(with(team.pod(name, 0), unlabelled()), json!({"spec": {"schedulerName": "extended"}}));
        cluster.create(&with(pod, changes));
        assert_eq!(team.until_pod(name, "Running")["spec"]["nodeName"], node);
    }
}

#[test]
fn a_module_that_loops_is_stopped_and_blocks_only_the_jobs_that_it_loops_for() {
    let source = r#"(module
        (import "roadstead" "get" (func $get (param i32 i32 i32 i32) (result i32)))
        (memory (export "memory") 1) (data (i32.const 0) "/pod/metadata/labels/data")
        (func (export "filter") (result i32)
          (if (i32.ge_s (call $get (i32.const 0) (i32.const 25) (i32.const 0) (i32.const 0)) (i32.const 0))
            (then (loop (br 0))))
          (i32.const 0)))"#;
    let plugin = json!({"name": "spin", "wasm": module("looping", source)});
    let fleet = Fleet::with_policy("looping", 9, [9; 2], json!({"plugins": [plugin]}));
    fleet.home.submit_with("stuck", 1, restricted());
    fleet.home.until_message("stuck", r#"awaits plug-in "spin", which ran out of fuel in filter"#);
    fleet.home.cluster.until_condition("FleetPolicy", "looping", "Active", "True/PluginFailing");
    fleet.run("other", 1, json!({}));
    until_eq(|| fleet.home.reserved_cpu(), "1");
    fleet.edit_policy(json!({"plugins": [with(plugin, json!({"ignorable": true}))]}));
    fleet.until_running("stuck", 1);
}

#[test]
fn a_new_plugin_filters_the_workers_that_a_job_is_already_offered_to() {
    let only_eu = json!({"name": "rules", "extender": extender(&serve(example::routes()))});
    let fleet = Fleet::with_policy("bidden", 9, [1; 2], json!({"dispatcher": "AllAtOnce"}));
    for worker in &fleet.workers {
        worker.run("own", 1);
    }
    fleet.home.submit_with("job", 1, restricted());
    until_eq(|| fleet.workers.each_ref().map(|it| it.all("Workload").len()), [2; 2]);
    fleet.edit_policy(json!({"plugins": [only_eu]}));
    fleet.home.until_message("job", "restricted data stays in the EU");
    until_eq(|| fleet.workers.each_ref().map(|it| it.all("Workload").len()), [1; 2]);
}

#[test]
fn a_failing_extender_blocks_jobs_unless_it_is_ignorable() {
    let routes = Router::new()
        .route("/hang", post(std::future::pending::<()>))
        .route("/babble", post(async || "<html>"))
        .route("/fail", post(async || http::StatusCode::INTERNAL_SERVER_ERROR));
    let (address, fleet) = (serve(routes), Fleet::with_policy("faulty", 9, [9; 2], json!({})));
    let set = |verbs: Value, ignorable: bool| {
        let extender = with(json!({"urlPrefix": address, "httpTimeout": "2s"}), verbs);
        fleet
            .edit_policy(json!({"plugins": [{"name": "odd", "ignorable": ignorable, "extender": extender}]}));
        let policy = || fleet.home.cluster.get("FleetPolicy", "faulty");
        until(policy, |it| condition(it, "Active")["observedGeneration"] == it["metadata"]["generation"]);
    };
    for (verb, expected) in
        [("hang", "did not answer in time"), ("babble", "other than JSON"), ("fail", "status 500")]
    {
        set(json!({"filterVerb": verb}), false);
        fleet.home.submit(verb, 1);
        fleet.home.until_message(verb, expected);
        set(json!({"filterVerb": verb}), true);
        fleet.until_running(verb, 1);
    }
    set(json!({"prioritizeVerb": "fail"}), false);
    fleet.run("unscored", 1, json!({}));
}
