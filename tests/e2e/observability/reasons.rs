//! What kubectl and the commands print for each reason that a job can be pending.
//! The reasons that need a Configuration are tested in `configuration`.

use super::*;

/// Compares two snapshots of the team's jobs: the status in `kubectl describe`, and the output of the commands.
#[track_caller]
pub fn snapshot_jobs(team: &Team, snapshot: &str) {
    let namespace = team.name;
    let described = |kind: &str, titles: &[&str]| {
        let all = team.cluster.kubectl_ok(&format!("describe {kind} -n {namespace}"));
        format!("$ kubectl describe {kind}\n{}\n", blocks(&all, titles))
    };
    let names: Vec<_> = team.all("Job").iter().map(|job| job.name().to_owned()).collect();
    let explanations = names.iter().map(|job| format!("explain -n {namespace} {job}"));
    let lists = ["jobs", "queues"].map(|command| format!("{command} -n {namespace}"));
    let commands: Vec<_> = lists.into_iter().chain(explanations).collect();
    until_snapshot(&format!("{snapshot}-kubectl"), || {
        let workloads = with_conditions_sorted(&described("workloads", &["Name", "  Conditions"]));
        described("jobs", &["Name", "Annotations"])
            + &workloads
            + &described("localqueues", &["Name", "  Summary"])
    });
    until_snapshot(&format!("{snapshot}-commands"), || team.cluster.transcript(&commands));
}

/// Sorts the conditions, whose order depends on which writes were merged. Keeps each one's type, reason and message.
fn with_conditions_sorted(described: &str) -> String {
    let is_stable =
        |line: &&str| !["Last Transition", "Observed", "Status:"].iter().any(|it| line.contains(it));
    let lines: Vec<_> = described.split_inclusive('\n').filter(is_stable).collect();
    let runs = lines.chunk_by(|one, next| one.starts_with("    ") && next.starts_with("    "));
    let sorted = |run: &[&str]| {
        let mut conditions: Vec<_> = run.chunks(3).collect();
        conditions.sort_by_key(|fields| fields.last());
        conditions.concat().concat()
    };
    runs.map(sorted).collect()
}

/// Submits jobs one at a time, each once the last is pending, so that their order and figures are always the same.
fn submit_waiting(team: &Team, jobs: impl IntoIterator<Item = (&'static str, u32, Value)>) {
    for (name, pods, changes) in jobs {
        team.submit_with(name, pods, changes);
        until(|| state(&team.workload(name), "QuotaReserved"), |state| state.starts_with("False/"));
    }
}

fn asking(requests: Value) -> Value {
    pod_spec(
        json!({"containers": [{"name": "main", "image": "example.org/train:1", "resources": {"requests": requests}}]}),
    )
}

#[test]
fn a_job_that_waits_for_a_misconfiguration_to_be_fixed() {
    let team = Team::local("invalid", 2);
    let cluster = team.cluster;
    cluster.add("LimitRange", "invalid/most", json!({"limits": [{"type": "Pod", "max": {"cpu": 50}}]}));
    cluster.create(&local_queue("invalid/lost", "invalid-absent"));
    cluster.add("LocalQueue", "invalid/paused", json!({"clusterQueue": "invalid", "stopPolicy": "Hold"}));
    let spot =
        json!({"nodeLabels": {"pool": "spot"}, "nodeTaints": [{"key": "spot", "effect": "NoSchedule"}]});
    cluster.add("ResourceFlavor", "invalid-spot", spot);
    cluster.add("ResourceFlavor", "invalid-own", json!({"nodeLabels": {"pool": "own"}}));
    let pools = add_queue(&team, "pools", 0, quota(&[("invalid-own", 2), ("invalid-spot", 2)]));
    let contested =
        |cpu| pod_spec(json!({"containers": [{"name": "main", "image": "a", "resources": {"limits": cpu}}]}));
    let small = || contested(json!({"cpu": 1}));
    let jobs = [
        ("a-no-local-queue", 1, labelled("queue-name", "absent")),
        ("b-local-queue-held", 1, labelled("queue-name", "paused")),
        ("c-no-cluster-queue", 1, labelled("queue-name", "lost")),
        ("d-cluster-queue-held", 1, add_queue(&team, "held", 1, json!({"stopPolicy": "Hold"}))),
        ("e-no-flavor", 1, add_queue(&team, "bland", 0, quota(&[("invalid-absent", 1)]))),
        ("f-namespace", 1, add_queue(&team, "closed", 1, json!({"namespaceSelector": null}))),
        ("g-wrong-queue", 1, json!({"spec": {"managedBy": "kueue.x-k8s.io/multikueue"}})),
        ("h-refused-pods", 1, contested(json!({"cpu": 60}))),
        ("i-uncovered", 1, contested(json!({"cpu": 1, "example.org/fpga": 1}))),
        ("j-too-large", 3, json!({})),
        ("k-unmatched", 1, with(pools, pod_spec(json!({"nodeSelector": {"pool": "spot"}})))),
        ("l-held", 4, json!({})),
    ];
    submit_waiting(&team, jobs.map(|(name, pods, changes)| (name, pods, with(small(), changes))));
    cluster.roadstead("hold -n invalid l-held").unwrap();
    team.submit_with("m-no-class", 1, labelled("priority-class", "invalid-absent"));
    snapshot_jobs(&team, "invalid");
}

#[test]
fn a_job_that_waits_for_others() {
    let member = |settings| with(json!({"cohortName": "contested"}), settings);
    let team = Team::new(&fleet().manager, "contested")
        .with_queue(2, member(json!({"queueingStrategy": "StrictFIFO"})));
    let borrower = add_queue(&team, "guest", 0, member(json!({})));
    let urgent = team.class(9);
    let ranked = add_queue(&team, "ranked", 1, preempting_lower_priority());
    let patient = add_queue(&team, "patient", 1, preempting_lower_priority());
    team.cluster.add("QueuePolicy", "contested-patient", json!({"preemption": {"minRuntime": "1h"}}));
    team.cluster.until_condition("QueuePolicy", "contested-patient", "Active", "True/Ready");
    let [slow, turned] =
        ["slow", "turned"].map(|name| add_queue(&team, name, 1, preempting_lower_priority()));
    let by_hand = managed_by_test();
    for (name, changes) in [
        ("a-runs", json!({})),
        ("b-runs", ranked.clone()),
        ("c-runs", patient.clone()),
        ("d-stops", with(slow.clone(), by_hand)),
        ("e-preempted", turned.clone()),
    ] {
        team.submit_with(name, 1, changes);
        team.until_unsuspended(name);
    }
    team.report("d-stops", json!({"active": 1}));
    team.until_workload("e-preempted", "PodsReady", "True/Started");
    team.run_with("f-preempts", 1, with(turned, urgent.clone()));
    let waiting = [
        ("g-short", 2, json!({})),
        ("h-behind", 1, json!({})),
        ("i-outranked", 1, borrower),
        ("j-junior", 1, ranked),
        ("k-shielded", 1, with(patient, urgent.clone())),
        ("l-awaits-victims", 1, with(slow, urgent)),
    ];
    submit_waiting(&team, waiting);
    snapshot_jobs(&team, "contested");
}

#[test]
fn a_job_that_waits_for_a_check() {
    fleet().manager.add("AdmissionCheck", "checked", json!({"controllerName": "example.org/test"}));
    fleet().manager.activate_check("checked");
    let team = Team::new(&fleet().manager, "checked").with_queue(2, checked_by("checked"));
    for (job, state, pause) in [("a-pending", "Pending", Value::Null), ("b-paused", "Retry", json!(9999))] {
        team.submit(job, 1);
        team.until_workload(job, "Admitted", "False/UnsatisfiedAdmissionChecks");
        let check = json!({
            "name": "checked", "state": state, "message": "The budget is not approved", "requeueAfterSeconds": pause,
            "lastTransitionTime": jiff::Timestamp::now(),
        });
        team.patch_workload_status(job, json!({"admissionChecks": [check]}));
    }
    snapshot_jobs(&team, "checked");
}

#[test]
fn a_job_that_waits_for_a_worker() {
    let fleet = Fleet::new("placed", 9, [Some(3), Some(2)]);
    fleet.workers[0].submit("theirs", 2);
    let seen_at_home = || fleet.home.cluster.roadstead("clusters -n placed -o json").unwrap();
    until_contains(seen_at_home, r#""others": "2""#);
    assert_eq!(fleet.run("a-runs", 2, on("worker-2")), "worker-2");
    let on_windows = pod_spec(json!({"nodeSelector": {"kubernetes.io/os": "windows"}}));
    submit_waiting(
        &fleet.home,
        [("b-full", 2, json!({})), ("c-too-large", 4, json!({})), ("d-no-node", 1, on_windows)],
    );
    snapshot_jobs(&fleet.home, "placed");
}

#[test]
fn a_queue_is_described_with_what_it_borrows_and_lends_and_its_first_jobs() {
    let capped = json!([{"name": "cpu", "nominalQuota": 1, "borrowingLimit": 2}, {"name": "memory", "nominalQuota": "1Ti"}]);
    let groups = json!([{"coveredResources": ["cpu", "memory"], "flavors": [{"name": "trading", "resources": capped}]}]);
    let team = Team::new(&fleet().manager, "trading")
        .with_queue(1, json!({"cohortName": "trading", "resourceGroups": groups}));
    add_queue(&team, "lender", 8, json!({"cohortName": "trading"}));
    team.run_with("runs", 3, asking(json!({"cpu": 1})));
    submit_waiting(
        &team,
        ["a", "b", "c", "d", "e", "f", "g"].map(|name| (name, 1, asking(json!({"cpu": 1})))),
    );
    until_snapshot("trading", || {
        let described = team.cluster.kubectl_ok("describe clusterqueues trading trading-lender");
        let commands =
            ["queues -n trading", "queues -n trading -o wide", "jobs -n trading -o wide --state running"];
        format!(
            "$ kubectl describe clusterqueues\n{}\n{}",
            blocks(&described, &["Name", "  Summary"]),
            team.cluster.transcript(&commands)
        )
    });
}

#[test]
fn a_job_that_waits_for_a_backfill_reservation_and_every_start_estimate() {
    let team = Team::local("backfill", 4);
    team.cluster.add("QueuePolicy", "backfill", json!({"backfill": {"reserveAfter": "1s"}}));
    let contested = |seconds| labelled("max-exec-time-seconds", seconds);
    team.run_with("a-runs", 2, contested("36000"));
    submit_waiting(&team, [("b-large", 4, contested("36000"))]);
    team.until_message("b-large", "It has a backfill reservation");
    submit_waiting(
        &team,
        [("c-too-long", 1, contested("72000")), ("d-endless", 4, json!({})), ("e-last", 4, json!({}))],
    );
    snapshot_jobs(&team, "backfill");

    team.run_with("f-short", 1, contested("600"));
    team.end_pods("a-runs", 0);
    team.end_pods("f-short", 0);
    team.until_running("b-large", 4);
}

#[test]
fn recent_run_times_give_an_estimate_where_no_limit_does() {
    let team = Team::local("recalled", 3);
    for job in ["a", "b", "c"] {
        team.run(job, 1);
        team.until_workload(job, "PodsReady", "True/Started");
        team.backdate_to(job, jiff::Timestamp::now() - jiff::SignedDuration::from_mins(330));
    }
    submit_waiting(&team, [("next", 3, json!({})), ("waits", 3, json!({}))]);
    let listed = || team.cluster.roadstead("jobs -n recalled -o wide --state waiting").unwrap();
    until(listed, |jobs| jobs.matches("NoBasis").count() == 2);
    ["a", "b", "c"].into_iter().for_each(|job| team.end_pods(job, 0));
    until(listed, |jobs| !jobs.contains("next") && jobs.contains("~5h") && jobs.contains("RunTimes"));
    let (_dashboard, address) = open_dashboard(team.cluster, "-n recalled");
    assert_contains(&fetch(&address, &[]).unwrap().1, "going by recent run times");
}
