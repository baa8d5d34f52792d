//! The command line: kubectl's conventions, `hold` and `release`, `plan --live` and `clusters`.

use super::*;

#[test]
fn jobs_are_chosen_and_printed_as_kubectl_would() {
    let team = Team::local("flags", 1);
    team.submit_with("first", 1, json!({"metadata": {"labels": {"trial": "1"}}}));
    team.until_workload("first", "PodsReady", "True/Started");
    team.submit_pending("second", 1, "WaitingForQuota");
    team.cluster.create(&team.pod("second", 1));
    team.submit_with("plain", 0, unlabelled());
    let pod = team.until_running("first", 1).remove(0);
    let refusal = team.cluster.roadstead(&format!("logs -n flags {}", pod.name()));
    assert_fails(refusal, "is a pod of a queued job: name the job, or its Workload \"job-first-");
    let commands = [
        "explain -n flags plain",
        "jobs --context managr",
        "-n flags jobs -l trial=1",
        "jobs -A --queue flags --state waiting,held",
        "jobs --context manager --namespace=flags --state failed",
        "jobs -n flags --queue flaggs",
        "jobs -n flag",
        "jobs -n flags -l a:b",
        "explain -n flags frist",
        "explain -n flags second",
        "explain -n flags rayjob/first",
        "explain flags/job/first",
        "clusters -n flags",
        "hold -n flags lq/flaggs",
        "hold clusterqueue flaggs",
        "hold -n flags first",
        "release -n flags jobs.batch/second",
        "logs -n flags job/second",
        "logs -n flags first -c mian",
    ];
    until_snapshot("flags", || team.cluster.transcript(&commands));

    let data = |arguments: &str| team.cluster.roadstead(&format!("-n flags {arguments}")).unwrap();
    let json: Value = serde_json::from_str(&data("explain job second -o json")).unwrap();
    assert_eq!(serde_saphyr::from_str::<Value>(&data("explain job second -o yaml")).unwrap(), json);
    assert_eq!((&json["position"], &json["holders"][0]["jobs"][0]["name"]), (&json!(1), &json!("first")));
    let listed: Value = serde_json::from_str(&data("jobs -o json")).unwrap();
    assert_eq!(listed["items"][0]["requests"]["cpu"], "1");
}

#[test]
fn the_program_is_a_kubectl_plugin_with_completions() {
    let (cluster, programs) = (&fleet().manager, fleet().folder.join("bin"));
    let kubectl = |arguments| {
        printed(cluster.command(programs.join("kubectl"), arguments).env("PATH", &programs), "").unwrap()
    };
    assert_contains(&kubectl("roadstead clusters"), "worker-1");
    assert_contains(&kubectl("roadstead jobs --help"), "Usage: kubectl roadstead jobs");
    assert!(kubectl("__complete roadstead ex").starts_with("explain\n:4"));
    assert!(kubectl("__complete roadstead jobs -o y").starts_with("yaml\n:4"));
    assert!(kubectl("__complete roadstead jobs --state w").starts_with("waiting\n:4"));
    for shell in ["bash", "zsh", "fish"] {
        assert_contains(&cluster.roadstead(&format!("completion {shell}")).unwrap(), "all-namespaces");
    }
}

#[test]
fn a_job_or_a_queue_is_held_and_released_while_a_watch_shows_it() {
    let team = Team::local("leash", 1);
    let roadstead = |arguments: &str| team.cluster.roadstead(&format!("-n leash {arguments}")).unwrap();
    let watch = Background::start(&mut team.cluster.command(ROADSTEAD, "jobs -n leash --watch"), &[]);
    watch.until_printed("No jobs found in namespace leash");
    team.submit("job", 1);
    watch.until_printed("job +Job +leash +Running");
    assert_eq!(roadstead("hold job --drain"), "job/job is held, and is being stopped.\n");
    watch.until_printed("job +Job +leash +Held");
    team.until_running("job", 0);

    assert_eq!(
        roadstead("hold lq/leash"),
        "LocalQueue leash/leash is held: it admits nothing, and its jobs keep running.\n"
    );
    team.until_condition("LocalQueue", "leash", "Active", "False/Stopped");
    assert_eq!(roadstead("release job"), "job/job is released.\n");
    team.until_waiting("job", "Suspended");
    roadstead("release localqueue leash");
    team.until_running("job", 1);
    assert_eq!(roadstead("release lq/leash"), "LocalQueue leash/leash was not held.\n");
    roadstead("hold cq/leash --drain");
    team.until_running("job", 0);
    roadstead("release cq/leash");
    team.until_running("job", 1);
    until_eq(|| team.job("job")["metadata"]["annotations"]["roadstead.dev/explanation"].clone(), Value::Null);
    assert_eq!(watch.output().matches("NAME").count(), 1, "{}", watch.output());
}

#[test]
fn holding_a_plain_pod_that_runs_says_that_it_deletes_it() {
    let team = Team::local("solo", 1);
    team.run_pod("solo");
    assert_fails(team.cluster.roadstead("hold -n solo solo"), "to delete them, add --drain");
    assert_contains(&team.cluster.roadstead("hold -n solo solo --drain").unwrap(), "is being deleted");
    until_eq(|| team.all("Pod").len(), 0);
}

#[test]
fn a_live_plan_starts_from_the_fleet_as_it_is() {
    let fleet = Fleet::new("foreseen", 4, [Some(3), Some(2)]);
    fleet.workers[0].submit("theirs", 2);
    assert_eq!(fleet.run("runs", 2, on("worker-2")), "worker-2");
    until_eq(|| fleet.workers[0].reserved_cpu(), "2");
    fleet.home.submit("waits", 2);
    fleet.home.until_message("waits", r#""worker-1" has 1 cpu free"#);
    let plan = |changes: Value| {
        let mut command = fleet.home.cluster.command(ROADSTEAD, "plan --live -o json -f -");
        let printed = printed(&mut command, &changes.to_string()).unwrap();
        serde_json::Deserializer::from_str(&printed).into_iter::<Value>().next().unwrap().unwrap()
    };
    let new = |pods| versioned(job("foreseen/new", "foreseen", pods));
    let planned = plan(new(1));
    assert_eq!(planned["admitted"]["foreseen/job-new"]["cluster"], "worker-1");
    let explanation = text(&planned["explanations"][fleet.home.workload_key("waits")]["message"]);
    assert_contains(explanation, r#""worker-2" has 0 cpu free"#);
    assert_eq!(plan(new(3))["explanations"]["foreseen/job-new"]["reason"], "WaitingForQuota");
    assert_eq!(fleet.home.job("new"), Value::Null);
}

#[test]
fn workers_are_listed_with_their_health_and_capacity() {
    let manager = &fleet().manager;
    let kubeconfig = fleet().workers[0].read_kubeconfig();
    manager.create_all(["listed-a", "listed-b"].into_iter().flat_map(|name| worker(name, &kubeconfig)));
    manager.create(&worker("listed-c", "")[1]);
    manager.create_all(fleet_of("listed", &["listed-a", "listed-b", "listed-c"]));
    let theirs = Team::new(&fleet().workers[0], "listed").with_queue(4, json!({}));
    let team = Team::new(manager, "listed").with_queue(4, checked_by("listed"));
    manager.roadstead("cordon listed-b").unwrap();
    theirs.submit("theirs", 1);
    team.submit_with("ours", 2, on("listed-a"));
    let commands = ["clusters -n listed", "clusters -n listed -o wide -l !region", "clusters -l region=none"];
    until_snapshot("listed", || manager.transcript(&commands));
}
