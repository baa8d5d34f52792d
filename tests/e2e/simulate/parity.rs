//! Runs one scenario both in the simulator and on the sandbox, and compares their decisions.

use std::collections::BTreeMap;

use super::*;
use crate::fleet::Fleet;

const QUEUES: [&str; 2] = ["twin", "twin-other"];
const CAPACITIES: [u32; 2] = [6, 5];

/// Creates two queues that borrow from each other. One of them makes backfill reservations without delay.
fn set_up() -> Fleet<'static> {
    // The order settles ties, which would otherwise depend on how many pods other tests have on each worker.
    let scoring = json!({"mostFree": 100, "preferredOrder": 1});
    let fleet = Fleet::with_policy("twin", 5, CAPACITIES, json!({"scoring": scoring}));
    let (home, in_cohort) = (&fleet.home, json!({"cohortName": "twin"}));
    home.edit_queue(in_cohort.clone());
    home.cluster.add("QueuePolicy", "twin", json!({"backfill": {"reserveAfter": "0s"}}));
    home.cluster.add(
        "ClusterQueue",
        QUEUES[1],
        with(quota(&[("twin", 5)]), with(in_cohort, checked_by("twin"))),
    );
    for (team, fed) in fleet.workers.iter().map(|worker| (worker, "twin")).chain([(home, QUEUES[1])]) {
        team.cluster.create(&local_queue(&team.key(QUEUES[1]), fed));
        team.until_condition("LocalQueue", QUEUES[1], "Active", "True/Ready");
    }
    home.cluster.until_condition("QueuePolicy", "twin", "Active", "True/Ready");
    fleet
}

/// Simulates the scenario with the manifests that the manager has, and returns each start of a job.
fn simulated(home: &Team) -> Vec<Value> {
    let source = |queue, priority, pods: &[u32]| {
        let generate = json!({"count": 8, "every": "25m", "duration": "20m-2h", "pods": pods});
        json!({"queue": queue, "priority": priority, "from": format!("{}s", pods.len()), "requests": {"cpu": 1}, "generate": generate})
    };
    let workers = [0, 1].map(
        |index| json!({"name": format!("worker-{}", index + 1), "capacity": {"cpu": CAPACITIES[index]}}),
    );
    let spec = json!({
        "manifests": ["exported.yaml"], "workers": workers,
        "jobs": [source(QUEUES[0], 0, &[1, 5]), source(QUEUES[0], 1, &[1]), source(QUEUES[1], 0, &[1, 2, 3])],
    });
    let scenario =
        json!({"apiVersion": "roadstead.dev/v1alpha1", "kind": "Scenario", "spec": spec}).to_string();
    let objects = "resourceflavor/twin queuepolicy/twin cq/twin cq/twin-other lq/twin lq/twin-other \
        admissioncheck/twin multikueueconfig/twin fleetpolicy/twin";
    let exported = home.cluster.kubectl_ok(&format!("get -n twin -o yaml {objects}"));
    starts(
        &offline(
            "simulate s.json -o csv",
            &[("s.json", scenario.as_bytes()), ("exported.yaml", exported.as_bytes())],
        )
        .unwrap()
        .0,
    )
}

/// Returns a job's name. The number is padded, because jobs that arrive within one second are ordered by name.
fn name(run: &Value) -> String {
    format!("j{:0>2}", text(&run["job"]))
}

fn number(run: &Value, field: &str) -> u32 {
    text(&run[field]).parse().unwrap()
}

/// Returns the worker of each unfinished job, or an empty string for a pending job.
fn placements(home: &Team) -> BTreeMap<String, String> {
    let unfinished = home.all("Workload").into_iter().filter(|it| !state(it, "Finished").starts_with("True"));
    let placement = |workload: Value| {
        let place = match state(&workload, "QuotaReserved") {
            reserved if reserved.starts_with("False/") => "",
            _ => workload["status"]["clusterName"].as_str().unwrap_or("undecided"),
        };
        (text(&workload["metadata"]["ownerReferences"][0]["name"]).into(), place.into())
    };
    unfinished.map(placement).collect()
}

/// Jobs are submitted and ended in the simulator's order. After each step, the same jobs must run on the same workers.
#[test]
#[ignore = "slow"]
fn the_simulator_and_the_sandbox_admit_the_same_jobs_in_the_same_order() {
    let fleet = set_up();
    let (home, runs, urgent) = (&fleet.home, simulated(&fleet.home), fleet.home.class(1));
    let steps =
        runs.iter().flat_map(|run| ["submittedSeconds", "endedSeconds"].map(|at| (number(run, at), run)));
    let steps: BTreeMap<_, _> = steps.collect();
    assert_eq!(steps.len(), 48, "no two things happen at once");
    assert!(runs.iter().filter(|run| run["startedSeconds"] != run["submittedSeconds"]).count() >= 6);
    assert!(!runs.is_sorted_by_key(name), "some are overtaken");

    for (now, run) in steps {
        let (job, pods) = (name(run), number(run, "pods"));
        if now == number(run, "submittedSeconds") {
            let class = if run["priority"] == "1" { urgent.clone() } else { json!({}) };
            home.submit_with(&job, pods, with(class, labelled("queue-name", text(&run["clusterQueue"]))));
        } else {
            fleet.until_running(&job, pods as usize).end_pods(&job, 0);
        }
        let present = runs
            .iter()
            .filter(|it| (number(it, "submittedSeconds")..number(it, "endedSeconds")).contains(&now));
        let place = |run: &Value| {
            if number(run, "startedSeconds") <= now { text(&run["cluster"]).into() } else { String::new() }
        };
        until_eq(
            || placements(home),
            BTreeMap::from_iter(present.clone().map(|run| (name(run), place(run)))),
        );
        for worker in &fleet.workers {
            let used: u32 = present
                .clone()
                .filter(|run| place(run) == worker.cluster.name)
                .map(|run| number(run, "pods"))
                .sum();
            until_eq(|| worker.reserved_cpu(), used.to_string());
        }
    }
}
