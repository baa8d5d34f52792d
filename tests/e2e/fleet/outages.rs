//! Unreachable and partly broken workers, under the default FleetPolicy. Each test has its own control planes.

use super::*;

#[test]
fn a_job_stays_on_an_unreachable_worker_until_the_worker_is_declared_lost() {
    let sandbox = Sandbox::start("--bare");
    let manager = Controller::start(&sandbox.manager, json!({"multiKueue": {"workerLostTimeout": "1s"}}));
    let _workers = [0, 1].map(|index| Controller::start(&sandbox.workers[index], json!({})));
    let [relay, _] = join(&sandbox, json!({}));
    let fleet = team(&sandbox);
    let (home, [east, west]) = (&fleet.home, &fleet.workers);
    assert_contains(
        text(&manager.logged("workerLostTimeout is set")["message"]),
        "set spec.onWorkerLost to Rerun",
    );
    east.edit_queue(quota(&[("team", 9)]));
    west.edit_queue(quota(&[("team", 9)]));
    let refusal =
        home.cluster.try_create(&with(job("team/any", "team", 1), annotated("on-worker-lost", "Fence")));
    assert_fails(refusal, "must be \"Rerun\"");
    for (job, changes) in [("waits", json!({})), ("reruns", annotated("on-worker-lost", "Rerun"))] {
        assert_eq!(fleet.run(job, 1, changes), "worker-1");
    }
    home.cluster.create(&with(home.example("Deployment").remove(0), json!({"spec": {"replicas": 1}})));
    let serving = |worker: &Team| {
        worker.all("Pod").iter().filter(|it| it["metadata"]["ownerReferences"].is_null()).count()
    };
    until_eq(|| serving(east), 1);

    relay.cut();
    west.until_running("reruns", 1);
    until_eq(|| serving(west), 1);
    let message = home.until_workload("waits", "WorkerUnreachable", "True/WorkerUnreachable");
    assert_contains(&message, "it keeps its place");
    assert_contains(&home.cluster.roadstead("explain waits -n team").unwrap(), "is unreachable");
    assert_contains(&home.cluster.roadstead("jobs -n team").unwrap(), "WorkerUnreachable");
    assert_fails(home.cluster.roadstead("logs waits -n team"), "it is unreachable");
    assert_fails(home.cluster.roadstead("cordon west --lost"), "use --drain");
    assert_contains(&home.cluster.roadstead("clusters").unwrap(), "1 job there cannot be seen");
    assert_contains(
        &manager.fetch("/metrics").unwrap(),
        "roadstead_worker_unreachable_workloads{cluster=\"east\"",
    );
    assert_eq!((home.evictions("waits"), west.job("waits")), (Value::Null, Value::Null));

    assert_contains(&home.cluster.roadstead("cordon east --lost --timeout 90s").unwrap(), "given up as lost");
    west.until_running("waits", 1);
    relay.heal();
    until_eq(|| east.all("Job").len() + east.all("Workload").len() + east.all("Pod").len(), 0);
    assert_eq!(state(&home.workload("waits"), "WorkerUnreachable"), "");
}

#[test]
fn a_gateways_404_stops_nothing() {
    let sandbox = Sandbox::start("--bare");
    let _controllers = controllers(&sandbox);
    let gateway = Gateway::before(&sandbox.workers[0]);
    join_through(
        &sandbox.manager,
        [&gateway.kubeconfig, &Relay::to(&sandbox.workers[1]).kubeconfig],
        json!({}),
    );
    let fleet = team(&sandbox);
    let (home, east) = (&fleet.home, &fleet.workers[0]);
    home.cluster.create_all(["a", "b"].map(|name| home.group_pod(name, 2)));
    let pods = ["a", "b"].map(|name| home.until_pod(name, "Running")).map(|_| east.all("Pod"));

    gateway.answer("/", "404 Not Found");
    until_worker(&sandbox, "east", "Active", "False/ClientConnectionFailed");
    gateway.answer("/pods?", "404 Not Found");
    until_worker(&sandbox, "east", "Active", "True/Active");
    home.until_condition("Workload", "group", "WorkerUnreachable", "True/WorkerUnreachable");
    gateway.pass_all();
    home.until_condition("Workload", "group", "WorkerUnreachable", "");
    assert_eq!(east.all("Pod"), pods[1]);
    assert_eq!(state(&home.get("Workload", "group"), "Evicted"), String::new());
}

#[test]
fn a_worker_whose_controller_is_down_says_so_and_its_jobs_go_elsewhere() {
    let sandbox = Sandbox::start("--bare");
    let [_manager, on_east, _on_west] = controllers(&sandbox);
    let _relays = join(&sandbox, json!({}));
    let fleet = team(&sandbox);
    drop(on_east);
    for job in ["first", "second"] {
        assert_eq!(fleet.run(job, 1, json!({})), "worker-2");
    }
    let attempts = ["first", "second"].map(|job| fleet.placement(job)["attempt"].clone());
    assert_eq!(attempts, [2, 1], "the second job is not offered to it");
    until_worker(&sandbox, "east", "Active", "False/RequestsFail");
    assert_contains(&sandbox.manager.roadstead("clusters").unwrap(), "failed calling webhook");

    let _on_east = Controller::start(&sandbox.workers[0], json!({}));
    until_worker(&sandbox, "east", "Active", "True/Active");
    assert_eq!(fleet.run("third", 1, json!({})), "worker-1");
}
