//! The fields of a Scenario, and the simulator's reports.

use super::*;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/simulations");

/// Returns a source of jobs that all arrive at once, with one CPU for each pod.
fn batch(queue: &str, from: &str, count: u32, pods: u32, duration: &str) -> Value {
    json!({"queue": queue, "from": from, "requests": {"cpu": 1}, "generate": {"count": count, "pods": pods, "duration": duration}})
}

fn patch(kind: &str, name: &str, spec: Value) -> Value {
    json!({"kind": kind, "metadata": {"name": name}, "spec": spec})
}

#[track_caller]
fn variants(spec: Value) -> Value {
    simulate(spec, "-o json").unwrap().parse::<Value>().unwrap()["variants"].take()
}

#[track_caller]
fn assert_figures(found: &Value, expected: Value) {
    let names = expected.as_object().unwrap().keys();
    assert_eq!(Value::from_iter(names.map(|name| (name, found[name].clone()))), expected);
}

#[test]
#[ignore = "slow"]
fn each_example_shows_what_it_says() {
    let files =
        std::fs::read_dir(FOLDER).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    let verdicts = files.map(|path| {
        let (printed, warnings) = offline(&format!("simulate {} -o json", path.display()), &[]).unwrap();
        assert!(!warnings.contains("warning"), "{warnings}");
        printed.parse::<Value>().unwrap()["expectations"].as_array().unwrap().len()
    });
    assert_eq!(verdicts.filter(|count| *count >= 3).count(), 7);
}

#[test]
fn the_scenarios_for_public_traces_read_their_columns() {
    for (name, trace) in [
        ("philly", "job_id,user,num_gpu,submit_time,duration\n0,vc_103959,4,12,20\n"),
        (
            "eagle",
            "account,wallclock_req,nodes_req,gpus_req,submit_time,run_time\naccount0003,9000.0,4,0,2019-01-01 08:55:55,1200.0\n",
        ),
    ] {
        let arguments = format!("simulate {FOLDER}/traces/{name}.yaml --trace t.csv -o csv");
        let runs = starts(&offline(&arguments, &[("t.csv", trace.as_bytes())]).unwrap().0);
        assert!(
            runs.len() >= 6 && runs.iter().all(|run| run["size"] == "4" && run["endedSeconds"] == "1200"),
            "{runs:?}"
        );
    }
}

#[test]
fn the_figures_are_those_worked_out_by_hand() {
    // Two jobs of `a` fill both queues. After an hour `b` takes its half back, for two hours.
    let reclaiming = json!({"cohortName": "all", "preemption": {"reclaimWithinCohort": "Any"}});
    let report = variants(json!({
        "jobs": [batch("a", "0s", 2, 4, "4h"), batch("b", "1h", 1, 2, "2h"), batch("b", "1h", 1, 9, "1h")],
        "window": {"to": "8h"},
        "variants": [{"name": "static"}, {"name": "shared", "apply": [patch("ClusterQueue", "*", reclaiming)]}],
    }));
    let (of_static, shared) = (&report[0], &report[1]);
    assert_figures(
        of_static,
        json!({"utilisation": 0.5625, "worstWaitSeconds": 14400.0, "preemptions": 0, "unfinished": 1}),
    );
    assert_figures(
        shared,
        json!({"utilisation": 0.625, "medianWaitSeconds": 0.0, "worstWaitSeconds": 7200.0, "lastEndSeconds": 25200.0}),
    );
    assert_figures(
        &shared["queues"][0],
        json!({"share": 0.9, "entitlement": 0.5, "preemptions": 1, "preemptedHours": 4.0}),
    );
    assert_figures(&shared["sizes"][1], json!({"largest": 4.0, "jobs": 2, "p95WaitSeconds": 7200.0}));
    assert_contains(text(&shared["stuck"][0]["message"]), "it needs 9 cpu");
}

#[test]
fn events_change_quotas_and_take_workers_away() {
    let to_fleet = patch("ClusterQueue", "*", checked_by("fleet"));
    let rerun = patch("FleetPolicy", "fleet", json!({"onWorkerLost": "Rerun"}));
    let printed = simulate(
        json!({
            "workers": [{"name": "east", "capacity": {"cpu": 4}}, {"name": "west", "capacity": {"cpu": 0}}],
            "jobs": [batch("a", "0s", 2, 4, "2h")],
            "events": [
                {"at": "1h", "outage": {"worker": "east", "for": "9h"}},
                {"at": "90m", "quotas": [{"worker": "west", "resource": "cpu", "to": 8}]},
                {"at": "2h", "quotas": [{"clusterQueue": "a", "resource": "cpu", "to": 8}]},
            ],
            "variants": [{"name": "only", "apply": [to_fleet, rerun]}],
        }),
        "-o csv",
    );
    let describe =
        |run: &Value| ["job", "cluster", "startedSeconds", "ending"].map(|it| text(&run[it])).join(" ");
    let runs: Vec<_> = starts(&printed.unwrap()).iter().map(describe).collect();
    assert_eq!(runs, ["1 east 0 WorkerLost", "1 west 5400 Finished", "2 west 7200 Finished"]);
}

#[test]
fn a_time_limit_ends_a_job_and_is_all_that_an_estimate_knows_of_it() {
    let report = variants(json!({
        "jobs": [batch("a", "0s", 2, 4, "1h")],
        "estimateEvery": "1h",
        "variants": [{"name": "none"}, {"name": "generous", "timeLimits": "3x"}, {"name": "tight", "timeLimits": "0.5x"}],
    }));
    assert_figures(&report[0]["estimates"], json!({"estimated": 0, "notEstimated": 1}));
    assert_figures(
        &report[1]["estimates"],
        json!({"medianRemainingWaitSeconds": 3600.0, "medianErrorSeconds": 7200.0}),
    );
    assert_figures(&report[2], json!({"outOfTime": 2, "lastEndSeconds": 3600.0}));
}

#[test]
#[ignore = "slow"]
fn the_same_seed_gives_the_same_bytes_and_names_stay_text() {
    let generate = json!({"count": 200, "every": "10m", "duration": "5m-3h", "pods": [1, 2, 4]});
    let sharing = [
        patch("ClusterQueue", "*", json!({"cohortName": "all"})),
        patch("QueuePolicy", "*", json!({"backfill": {"reserveAfter": "1h"}})),
    ];
    let spec = json!({
        "description": "<script>", "timeLimits": "1x-3x", "estimateEvery": "6h",
        "jobs": (["a", "b"].map(|queue| json!({"queue": queue, "requests": {"cpu": 1}, "generate": generate}))),
        "variants": [{"name": "=1+1"}, {"name": "</svg><img>", "apply": sharing}],
    });
    let [_, _, page, rows] = ["table", "json", "html", "csv"].map(|format| {
        let [one, again, other] =
            [7, 7, 8].map(|seed| simulate(spec.clone(), &format!("-o {format} --seed {seed}")).unwrap());
        assert!(one == again && one != other, "{format}");
        one
    });
    assert_eq!(
        ["<svg", "<script", "<img", " src=", " href="].map(|tag| page.matches(tag).count()),
        [4, 0, 0, 0, 0]
    );
    assert_eq!(starts(&rows)[0]["variant"], "'=1+1");
}

#[test]
fn a_queue_whose_name_is_in_two_namespaces_is_suggested_with_its_namespace() {
    let twin = versioned(local_queue("other/a", "a"));
    let input = format!("{}{twin:#}", scenario(json!({"jobs": [batch("absent", "0s", 1, 1, "1h")]})));
    assert_contains(
        &offline("simulate -", &[("-", input.as_bytes())]).unwrap_err(),
        "there are b, other/a, team/a",
    );
}

#[test]
fn a_mistake_is_named_with_its_field_and_an_unmet_expectation_fails() {
    let jobs = |changes| json!({"jobs": [with(batch("a", "0s", 2, 4, "1h"), changes)]});
    let variant = |changes| json!({"variants": [with(json!({"name": "x"}), changes)]});
    let expect = |changes| json!({"expect": [with(json!({"says": "So.", "figure": "worstWait", "atMost": "1m"}), changes)]});
    for (changes, expected) in [
        (json!({"jobs": []}), "spec.jobs: list at least one source"),
        (json!({"varients": []}), "spec.varients: unknown field: did you mean \"variants\"?"),
        (jobs(json!({"queue": "c"})), "spec.jobs[0].queue: there is no LocalQueue \"c\""),
        (jobs(json!({"from": 5})), "spec.jobs[0].from: \"5\" is not a length of time"),
        (
            jobs(json!({"generate": {"count": 4_000_000_000_u32}})),
            "generate.count: that makes more than 10 million jobs",
        ),
        (
            json!({"workers": [{"name": "east", "capacity": {"cpu": 1}}]}),
            "spec.workers: no ClusterQueue sends jobs to them",
        ),
        (
            json!({"events": [{"at": "1h", "outage": {"worker": "east"}}]}),
            "outage.worker: there is no worker \"east\"",
        ),
        (
            variant(json!({"apply": [patch("ClusterQueue", "aa", json!({}))]})),
            "no such ClusterQueue: did you mean \"a\"?",
        ),
        (
            variant(json!({"apply": [patch("QueuePolicy", "a", json!({"backfill": {}}))]})),
            "missing field `reserveAfter`",
        ),
        (
            variant(json!({"quotas": [{"clusterQueue": "a", "resource": "gpu", "to": 1}]})),
            "quotas[0].resource: ClusterQueue \"a\" has no such quota",
        ),
        (expect(json!({"figure": "worstWit"})), "no such figure: did you mean \"worstWait\"?"),
        (with(expect(json!({})), jobs(json!({"generate": {"count": 4, "pods": [1, 9]}}))), "waited for ever"),
        (expect(json!({})), "test: worstWait is 1h00m, and should be at most 1m00s"),
    ] {
        assert_fails(simulate(with(jobs(json!({})), changes), "-o table"), expected);
    }
}
