//! The metrics, as a real Prometheus scrapes them.

use std::process::Command;

use super::*;

#[test]
fn promtool_accepts_the_alerts_and_each_fires_when_it_should() {
    for arguments in [["check", "rules", "monitoring/alerts.yaml"], ["test", "rules", "tests/alerts.yaml"]] {
        let mut promtool = Background::start(
            Command::new("promtool").args(&arguments[..2]).arg(in_project(arguments[2])),
            &[],
        );
        assert!(promtool.succeeds(), "{}", promtool.output());
    }
}

/// Produces data for the metrics. A job is preempted, the preemptor's copy is deleted on its worker, and the
/// preempted job then finishes.
fn make_history(fleet: &Fleet, round: u32, urgent: &Value) {
    let [low, high] = ["low", "high"].map(|name| format!("{name}-{round}"));
    fleet.run(&low, 1, json!({}));
    fleet.run(&high, 1, urgent.clone());
    let worker = fleet.until_running(&high, 1);
    worker.delete("Job", &high);
    fleet.home.until_event(&high, "FailedOnWorker");
    // If the preemptor were deleted while running, it could count as finished, unless its Workload were deleted first.
    fleet.home.cluster.roadstead(&format!("hold --drain -n graphed {high}")).unwrap();
    fleet.home.until_workload(&high, "QuotaReserved", "False/Deactivated");
    fleet.home.delete("Job", &high);
    fleet.until_running(&low, 1).end_pods(&low, 0);
    fleet.home.until_workload(&low, "Finished", "True/Succeeded");
}

#[test]
fn every_query_of_the_grafana_dashboard_returns_data_and_series_go_with_their_queue() {
    let target = fleet().metrics.trim_start_matches("http://").trim_end_matches("/metrics");
    let scrape =
        json!({"job_name": "roadstead", "scrape_interval": "1s", "static_configs": [{"targets": [target]}]});
    let config = json!({"rule_files": [in_project("monitoring/alerts.yaml")], "scrape_configs": [scrape]});
    let mut command = Command::new("prometheus");
    command.args([
        "--config.file=config.yaml",
        "--storage.tsdb.path=data",
        "--web.listen-address=127.0.0.1:0",
    ]);
    let prometheus = Background::start(&mut command, &[("config.yaml", &config.to_string())]);
    let address = prometheus.until_printed(r#"Listening on"? address=(127.0.0.1:\d+)"#);
    let values = |query: &str| {
        let mut reply =
            agent().post(format!("http://{address}/api/v1/query")).send_form([("query", query)]).unwrap();
        let answer: Value = serde_json::from_reader(reply.body_mut().as_reader()).unwrap_or_default();
        let series = answer["data"]["result"].as_array().cloned().unwrap_or_default();
        series
            .iter()
            .filter_map(|it| text(&it["value"][1]).parse::<f64>().ok())
            .filter(|it| !it.is_nan())
            .collect::<Vec<_>>()
    };

    let fleet = Fleet::new("graphed", 1, [Some(1); 2]);
    fleet.home.edit_queue(with(preempting_lower_priority(), json!({"cohortName": "graphed"})));
    fleet.home.submit("too-large", 2);
    let urgent = fleet.home.class(9);
    // A rate needs a change after a series has first been scraped.
    for round in [1, 2] {
        make_history(&fleet, round, &urgent);
        until_eq(|| values(r#"sum(kueue_finished_workloads{cluster_queue="graphed"})"#), [f64::from(round)]);
    }
    let dashboard: Value =
        serde_json::from_slice(&std::fs::read(in_project("monitoring/grafana-dashboard.json")).unwrap())
            .unwrap();
    let panels = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|panel| panel["targets"].as_array())
        .flatten();
    let variables = dashboard["templating"]["list"].as_array().unwrap().iter();
    let variables =
        variables.filter_map(|it| text(&it["query"]).strip_prefix("label_values(")?.split(',').next());
    let queries: Vec<_> = panels.map(|target| text(&target["expr"])).chain(variables).collect();
    assert!(queries.len() > 20);
    for query in queries {
        let query =
            query.replace("$queue", "graphed").replace("$resource", "cpu").replace("$__rate_interval", "5m");
        until(|| (&query, values(&query)), |(_, values)| !values.is_empty());
    }
    for (metric, expected) in [
        ("kueue_preempted_workloads_total{preempting_cluster_queue", 2.0),
        ("roadstead_setbacks_total{reason='FailedOnWorker',cluster_queue", 2.0),
        ("kueue_cluster_queue_resource_pending{resource='cpu',cluster_queue", 2.0),
        ("kueue_unadmitted_workloads{underlying_cause='ExceedsMaxQuota',cluster_queue", 1.0),
        ("kueue_local_queue_execution_time_seconds_count{namespace", 2.0),
        ("kueue_cohort_subtree_quota{resource='cpu',cohort", 1.0),
    ] {
        assert_eq!(values(&format!("sum({metric}='graphed'}})")), [expected], "{metric}");
    }

    let of_cohort = r#"kueue_cohort_subtree_admitted_workloads_total{cohort="graphed"}"#;
    assert!(!values(of_cohort).is_empty());
    fleet.home.edit_queue(json!({"cohortName": null}));
    until(|| values(of_cohort), Vec::is_empty);
    fleet.home.cluster.delete("LocalQueue", "graphed/graphed");
    fleet.home.cluster.delete("ClusterQueue", "graphed");
    fleet.workers.iter().for_each(|worker| worker.cluster.delete("LocalQueue", "graphed/graphed"));
    let left = || {
        fetch(&crate::support::fleet().metrics, &[])
            .unwrap()
            .1
            .lines()
            .find(|it| it.contains("graphed"))
            .map(String::from)
    };
    until_eq(left, None);
}
