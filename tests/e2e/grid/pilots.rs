//! Pilots that really join a pool, and run its jobs.

use super::*;

const IDLE: &str = "1";
const RUNNING: &str = "2";

fn token_secret(team: &Team, token: &str) -> Value {
    with(object("Secret", &team.key(TOKEN), Value::Null), json!({"stringData": {"token": token}}))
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

/// Each job runs until a file of that name exists.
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
fn pilots_run_a_pools_jobs_on_a_worker_give_way_to_an_owner_and_drain() {
    let (condor, owners) = (Condor::start(), Fleet::new("landlord", 2, [Some(2), None]));
    owners.home.edit_queue(json!({"cohortName": "landlord"}));
    let home = guests(&fleet().manager, "lodger", "landlord", checked_by("fleet"));
    let host = Team::new(&fleet().workers[0], "lodger").with_queue(2, json!({}));
    let token = condor.run("condor_token_create -identity pilot@pool");
    host.cluster.create(&token_secret(&host, &token));
    submit(&condor, "go", 2);

    Node::serve(&host, || {
        home.cluster.create(&home.pilot_pool(by_demand(&condor)));
        until_eq(|| home.pool()["status"]["demand"]["idleJobs"].take(), 2);
        until_eq(|| condor.queue("JobStatus"), format!("{RUNNING}\n{RUNNING}"));
        home.until_pilots(0, 2);
        assert_eq!((home.all("Pod").len(), host.pilots("Pod").len()), (0, 2));
        let slots = "condor_status -constraint PartitionableSlot -af TotalSlotCpus TotalSlotMemory";
        until_eq(|| condor.run(slots), "1 512\n1 512");

        owners.run("owner", 1, json!({}));
        let sorted = || {
            Vec::from_iter(std::collections::BTreeSet::from_iter(
                condor.queue("JobStatus").lines().map(String::from),
            ))
        };
        until_eq(sorted, [IDLE, RUNNING]);
        // The job that was stopped is demand again, and its new pilot waits behind the owner.
        home.until_pilots(1, 1);
        owners.workers[0].end_pods("owner", 0);
        until_eq(|| condor.queue("JobStatus"), format!("{RUNNING}\n{RUNNING}"));

        until_eq(|| home.pool()["status"]["claimed"].take(), 2);

        condor.home.write("go", "", 0o644);
        until_eq(|| condor.queue("JobStatus ExitCode"), "4 0\n4 0");
        assert!(["1\n2", "2\n1"].contains(&&*condor.queue("NumJobStarts")));
        until_eq(|| home.pilots("Job").len() + host.pilots("Pod").len(), 0);
        home.until_pilots(0, 0);
    });
    let pool = home.pool();
    assert_eq!(
        (state(&pool, "Active"), state(&pool, "PoolReachable")),
        ("True/Ready".into(), "True/Read".into())
    );
    assert_eq!(
        (&pool["status"]["demand"]["idleJobs"], &pool["status"]["failures"]),
        (&json!(0), &Value::Null)
    );
    assert!(pool["status"]["cpuHours"].as_f64().unwrap() > 0.0, "{pool}");
    let seen = [home.all("Event"), host.all("Event"), home.all("Job"), host.all("Pod"), vec![pool]];
    assert!(!json!(seen).to_string().contains(&token));
    home.cluster.delete("PilotPool", "lodger/grid");
}

#[test]
fn a_pool_that_cannot_be_read_is_not_taken_for_an_empty_one() {
    let (condor, home) = (Condor::start(), Team::local("unread", 0));
    home.cluster.create(&token_secret(&home, "not a token"));
    let set_token = |token: &str| home.cluster.patch("Secret", &home.key(TOKEN), token_secret(&home, token));
    submit(&condor, "never", 3);
    Node::serve(&home, || {
        home.cluster.create(&home.pilot_pool(by_demand(&condor)));
        assert_contains(&home.until_pool("PoolReachable", "False/Unreachable"), "does not take the token");
        assert_eq!(home.pool()["status"]["demand"], Value::Null);

        set_token(&condor.run("condor_token_create -identity pilot@pool"));
        home.until_pilots(3, 0);
        set_token("not a token");
        home.until_pool("Active", "False/PoolUnreachable");
        assert_eq!(
            (home.pilots("Job").len(), home.pool()["status"]["demand"]["idleJobs"].take()),
            (3, json!(3))
        );

        set_token(&condor.run("condor_token_create -identity pilot@pool"));
        home.edit_pool(json!({"demand": {"constraint": "ProcId == 1 && \"$(HOME); `id`\" != \"\""}}));
        until_eq(|| home.pool()["status"]["demand"]["idleJobs"].take(), 1);
        home.until_pilots(1, 0);
        condor.run("condor_rm -all");
        until_eq(|| home.pilots("Job").len(), 0);

        home.edit_pool(json!({"mode": "Backfill"}));
        until(|| home.until_pool("PoolReachable", "True/Read"), |said| said.contains("takes the token"));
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
    // It advertises an address on which nothing listens.
    pool["spec"]["template"]["spec"]["containers"][0]["env"] = json!([
        {"name": "_CONDOR_TCP_FORWARDING_HOST", "value": "127.0.0.2"},
        {"name": "_CONDOR_PRIVATE_NETWORK_NAME", "value": "pods"},
    ]);
    Node::serve(&home, || {
        home.cluster.create(&pool);
        assert_contains(&home.until_pool("Active", "True/NotClaimed"), "no connection broker");
        assert_eq!(
            (condor.queue("JobStatus"), home.pool()["status"]["cpuHours"].as_f64()),
            (IDLE.into(), Some(0.0))
        );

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
