//! Leader election: replicas that are stopped, killed and frozen, and an API server that restarts, all under load.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Instant;

use super::*;

const QUOTA: usize = 4;

/// Submits jobs that end by themselves.
fn load(team: &Team, prefix: &str) {
    let brief = running_for("1");
    for index in 0..4 * QUOTA {
        let job = with(job(&team.key(&format!("{prefix}-{index}")), team.name, 1), brief.clone());
        // With `--local`, only the leader serves the webhooks, so a request can fail during a change of leader.
        until_ok(|| team.cluster.try_create(&job));
    }
    team.until_workload(&format!("{prefix}-{QUOTA}"), "Admitted", "True/Admitted");
}

fn until_all_done(team: &Team) {
    let is_done = |job: &Value| job["status"]["succeeded"] == 1;
    until_eq(|| team.all("Job").iter().filter(|job| !is_done(job)).count(), 0);
    until_eq(|| team.reserved_cpu(), "0");
    assert_eq!(team.all("Workload").len(), team.all("Job").len());
}

/// Returns the most Jobs that were unsuspended at once during `work`. A watch sees every version of each Job.
fn most_at_once(team: &Team, work: impl FnOnce()) -> usize {
    let path = format!("get --raw /apis/batch/v1/namespaces/{}/jobs?watch=true", team.name);
    let mut watch =
        team.cluster.command(&team.cluster.kubectl, &path).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    let count = std::thread::spawn(move || {
        let mut running = BTreeSet::new();
        let events = lines.map_while(|line| serde_json::from_str::<Value>(&line.ok()?).ok());
        events.fold(0, |most, event| {
            let (job, name) = (&event["object"], event["object"]["metadata"]["name"].to_string());
            match job["spec"]["suspend"] == false && job["status"]["succeeded"].is_null() {
                true => running.insert(name),
                false => running.remove(&name),
            };
            running.len().max(most)
        })
    });
    work();
    watch.kill().and_then(|()| watch.wait()).unwrap();
    count.join().unwrap()
}

fn until_leading(replica: &Controller, since: Instant, after: &str) {
    replica.logged("leading");
    eprintln!("took over {:.1?} after {after}", since.elapsed());
    replica.logged("ready");
}

#[test]
#[ignore = "slow"]
fn no_quota_is_exceeded_and_no_job_is_lost_whatever_becomes_of_the_leader() {
    let sandbox = Sandbox::start("--bare --workers=0");
    let mut server = ApiServer::beside(&sandbox.manager);
    let cluster = server.cluster.through_kubeconfig("replicas", &server.cluster.read_kubeconfig());
    let replica = || Controller::start(&cluster, leader_election());
    let (mut first, second) = (replica(), replica());
    let team = Team::new(&sandbox.manager, "busy").with_queue(QUOTA as u32, json!({}));
    assert_contains(&second.fetch("/metrics").unwrap(), "roadstead_leader 0");

    let most = most_at_once(&team, || {
        load(&team, "stopped");
        let since = Instant::now();
        assert!(first.terminate().success());
        until_leading(&second, since, "a stop");

        let mut third = replica();
        load(&team, "killed");
        drop(second);
        until_leading(&third, Instant::now(), "a kill");

        let fourth = replica();
        load(&team, "frozen");
        third.signal("STOP");
        until_leading(&fourth, Instant::now(), "a freeze");
        third.signal("CONT");
        assert!(!third.wait().success());
        assert_contains(&third.log(), "the lease has gone to");

        load(&team, "restarted");
        server.stop();
        fourth.logged("cannot renew the lease");
        server.start();
        until_all_done(&team);
        assert_contains(&fourth.fetch("/metrics").unwrap(), "roadstead_leader 1");
    });
    assert_eq!(most, QUOTA);
}

#[test]
fn a_standby_answers_as_its_leader_would_and_once_promoted_preempts_only_what_exists() {
    let sandbox = Sandbox::start("--bare --workers=0");
    let cluster = &sandbox.manager;
    let [leader, standby] = [(); 2].map(|()| Controller::start(cluster, leader_election()));
    let team = Team::new(cluster, "team").with_queue(2, preempting_lower_priority());
    for name in ["gone-1", "gone-2", "low-1", "low-2"] {
        team.run(name, 1);
        if name.starts_with("gone") {
            cluster.delete("Job", &team.key(name));
        }
    }
    let port =
        text(&standby.logged("serving the visibility")["address"]).rsplit_once(':').unwrap().1.parse::<u16>();
    let to_standby = json!({"spec": {"service": {"port": port.unwrap()}}});
    cluster.patch("APIService", "v1alpha1.visibility.roadstead.dev", to_standby);
    until(
        || cluster.roadstead("jobs -n team"),
        |output| output.as_ref().is_ok_and(|it| it.contains("low-2")),
    )
    .unwrap();

    drop(leader);
    standby.logged("ready");
    team.run_with("high", 1, team.class(9));
    let evicted = ["low-1", "low-2"].map(|job| !team.evictions(job).is_null());
    assert_eq!(evicted.iter().filter(|it| **it).count(), 1);
    until_eq(|| team.reserved_cpu(), "2");
}

#[test]
fn a_late_admission_is_evicted_before_its_job_starts_if_it_overshoots() {
    let team = Team::local("overshot", 1);
    team.run("first", 1);
    team.submit_pending("late", 1, "WaitingForQuota");
    team.cluster.patch("Workload", &team.workload_status_key("late"), admission("overshot"));
    until_eq(|| team.evictions("late")[0]["reason"].clone(), "QuotaExceeded");
    team.until_waiting("late", "WaitingForQuota");
    assert_eq!(team.job("late")["metadata"]["generation"], json!(1));
    assert_eq!(team.evictions("first"), Value::Null);
}
