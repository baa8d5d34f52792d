//! Pilots that join a real HTCondor pool, and run its jobs.

use super::*;

const IDLE: &str = "1";
const RUNNING: &str = "2";

fn token_secret(team: &Team, token: &str) -> Value {
    object_with("Secret", &team.key(TOKEN), json!({"stringData": {"token": token}}))
}

fn by_demand(condor: &Condor) -> Value {
    json!({
        "mode": "Demand",
        "pool": {"address": condor.address},
        "demand": {"interval": "5s", "startupTime": "20s"},
        "limits": {"idleTimeout": "20s"},
        "template": {"metadata": {"annotations": {"roadstead.dev/stop-seconds": "30"}}},
    })
}

/// Submits `count` HTCondor jobs, which each run until the file `gate` exists.
fn submit(condor: &Condor, gate: &str, count: u32) {
    let script = condor.home.write("wait", "#!/bin/sh\nuntil [ -e \"$1\" ]; do sleep 0.2; done\n", 0o755);
    condor.submit(&format!(
        "executable = {}\narguments = {}\nshould_transfer_files = YES\nrequest_memory = 64\nrequest_disk = 1024\n\
         leave_in_queue = JobStatus == 4\nqueue {count}\n",
        script.display(),
        condor.home.path(gate).display()
    ));
}

#[test]
#[ignore = "slow"]
fn pilots_run_a_pools_jobs_on_a_worker_yield_to_a_regular_job_and_drain() {
    let (condor, regular) = (Condor::start(), Fleet::new("landlord", 2, [Some(2), None]));
    regular.home.edit_queue(json!({"cohortName": "landlord"}));
    let home = opportunistic_team(&fleet().manager, "lodger", "landlord", checked_by("fleet"));
    let remote = Team::new(&fleet().workers[0], "lodger").with_queue(2, json!({}));
    let token = condor.run("condor_token_create -identity pilot@pool");
    remote.cluster.create(&token_secret(&remote, &token));
    submit(&condor, "go", 2);

    Node::serve(&remote, || {
        home.cluster.create(&home.pilot_pool(by_demand(&condor)));
        until_eq(|| home.pool()["status"]["demand"]["idleJobs"].take(), 2);
        until_eq(|| condor.queue("JobStatus"), format!("{RUNNING}\n{RUNNING}"));
        home.until_pilots(0, 2);
        assert_eq!((home.all("Pod").len(), remote.pilots("Pod").len()), (0, 2));
        let slots = "condor_status -constraint PartitionableSlot -af TotalSlotCpus TotalSlotMemory";
        until_eq(|| condor.run(slots), "1 512\n1 512");

        regular.run("owner", 1, json!({}));
        let sorted = || {
            Vec::from_iter(std::collections::BTreeSet::from_iter(
                condor.queue("JobStatus").lines().map(String::from),
            ))
        };
        until_eq(sorted, [IDLE, RUNNING]);
        // The interrupted HTCondor job is idle again, and its new pilot waits behind the regular job.
        home.until_pilots(1, 1);
        regular.workers[0].end_pods("owner", 0);
        until_eq(|| condor.queue("JobStatus"), format!("{RUNNING}\n{RUNNING}"));

        until_eq(|| home.pool()["status"]["claimed"].take(), 2);

        condor.home.write("go", "", 0o644);
        until_eq(|| condor.queue("JobStatus ExitCode"), "4 0\n4 0");
        assert!(["1\n2", "2\n1"].contains(&&*condor.queue("NumJobStarts")));
        until_eq(|| home.pilots("Job").len() + remote.pilots("Pod").len(), 0);
        home.until_pilots(0, 0);
    });
    let pool = home.pool();
    assert_eq!(state(&pool, "Active"), "True/Ready");
    assert_eq!(state(&pool, "PoolReachable"), "True/Read");
    assert_eq!(pool["status"]["demand"]["idleJobs"], json!(0));
    assert_eq!(pool["status"]["failures"], Value::Null);
    assert!(pool["status"]["cpuHours"].as_f64().unwrap() > 0.0, "{pool}");
    let seen = [home.all("Event"), remote.all("Event"), home.all("Job"), remote.all("Pod"), vec![pool]];
    assert!(!json!(seen).to_string().contains(&token));
    home.cluster.delete("PilotPool", "lodger/grid");
}

#[test]
fn a_pool_that_cannot_be_read_is_not_taken_for_an_empty_one() {
    let (condor, home) = (Condor::start(), Team::local("unread", 0));
    home.cluster.create(&token_secret(&home, "not a token"));
    let set_token = |token: &str| home.patch("Secret", TOKEN, token_secret(&home, token));
    submit(&condor, "never", 3);
    Node::serve(&home, || {
        home.cluster.create(&home.pilot_pool(by_demand(&condor)));
        assert_contains(&home.until_pool("PoolReachable", "False/Unreachable"), "does not take the token");
        assert_eq!(home.pool()["status"]["demand"], Value::Null);

        set_token(&condor.run("condor_token_create -identity pilot@pool"));
        home.until_pilots(3, 0);
        set_token("not a token");
        home.until_pool("Active", "False/PoolUnreachable");
        assert_eq!(home.pilots("Job").len(), 3);
        assert_eq!(home.pool()["status"]["demand"]["idleJobs"].take(), json!(3));

        set_token(&condor.run("condor_token_create -identity pilot@pool"));
        home.edit_pool(json!({"demand": {"constraint": "ProcId == 1 && \"$(HOME); `id`\" != \"\""}}));
        until_eq(|| home.pool()["status"]["demand"]["idleJobs"].take(), 1);
        home.until_pilots(1, 0);
        condor.run("condor_rm -all");
        until_eq(|| home.pilots("Job").len(), 0);

        home.edit_pool(json!({"mode": "Backfill"}));
        until_contains(|| home.until_pool("PoolReachable", "True/Read"), "takes the token");
        set_token("not a token");
        assert_contains(&home.until_pool("PoolReachable", "False/Unreachable"), "does not take the token");
    });
    home.cluster.delete("PilotPool", "unread/grid");
}

#[test]
#[ignore = "slow"]
fn a_pilot_behind_nat_is_claimed_only_through_a_broker_and_only_that_time_counts() {
    let (condor, home) = (Condor::start(), Team::local("sheltered", 1));
    home.cluster.create(&token_secret(&home, &condor.run("condor_token_create -identity pilot@pool")));
    submit(&condor, "go", 1);
    let mut pool = home.pilot_pool(with(by_demand(&condor), json!({"pool": {"ccb": ""}})));
    // The pilot advertises an address on which nothing listens.
    pool["spec"]["template"]["spec"]["containers"][0]["env"] = json!([
        {"name": "_CONDOR_TCP_FORWARDING_HOST", "value": "127.0.0.2"},
        {"name": "_CONDOR_PRIVATE_NETWORK_NAME", "value": "pods"},
    ]);
    Node::serve(&home, || {
        home.cluster.create(&pool);
        assert_contains(&home.until_pool("Active", "True/NotClaimed"), "no connection broker");
        assert_eq!(condor.queue("JobStatus"), IDLE);
        assert_eq!(home.pool()["status"]["cpuHours"].as_f64(), Some(0.0));

        home.edit_pool(json!({"pool": {"ccb": null}}));
        until_eq(|| condor.queue("JobStatus"), RUNNING);
        until(
            || home.pool()["status"].take(),
            |it| it["claimed"] == 1 && it["cpuHours"].as_f64() > Some(0.0),
        );
        assert_ne!(state(&home.pool(), "Active"), "True/NotClaimed");
        condor.home.write("go", "", 0o644);
        until_eq(|| condor.queue("JobStatus ExitCode"), "4 0");
    });
    home.cluster.delete("PilotPool", "sheltered/grid");
}
