//! `roadstead simulate`.

mod scenarios;
mod traces;
mod twin;

use crate::support::*;

/// A scenario with LocalQueues `a` and `b`, whose ClusterQueues have 4 CPU each.
fn scenario(spec: Value) -> String {
    let queues = ["a", "b"].into_iter().flat_map(|name| {
        [
            object("ClusterQueue", name, quota(&[("any", 4)])),
            object("LocalQueue", &format!("team/{name}"), json!({"clusterQueue": name})),
        ]
    });
    let versioned = |it| with(it, json!({"apiVersion": "kueue.x-k8s.io/v1beta2"}));
    let others = queues.chain([object("ResourceFlavor", "any", json!({}))]).map(versioned);
    let scenario = with(object("Scenario", "test", spec), json!({"apiVersion": "roadstead.dev/v1alpha1"}));
    [scenario].into_iter().chain(others).map(|document| format!("{document:#}\n")).collect()
}

fn simulate(spec: Value, arguments: &str) -> Result<String, String> {
    Ok(offline(&format!("simulate - {arguments}"), &[("-", scenario(spec).as_bytes())])?.0)
}

/// The rows of `-o csv`, as maps.
fn starts(printed: &str) -> Vec<Value> {
    let mut reader = csv::Reader::from_reader(printed.as_bytes());
    let titles = reader.headers().unwrap().clone();
    reader.records().map(|row| titles.iter().zip(&row.unwrap()).collect()).collect()
}
