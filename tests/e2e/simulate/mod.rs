//! `roadstead simulate`.

mod parity;
mod scenarios;
mod traces;

use crate::support::*;

/// Returns a scenario with the LocalQueues `a` and `b`, whose ClusterQueues have 4 CPUs each.
fn scenario(spec: Value) -> String {
    let queues = ["a", "b"].into_iter().flat_map(|name| {
        [object("ClusterQueue", name, quota(&[("any", 4)])), local_queue(&format!("team/{name}"), name)]
    });

    let others = queues.chain([object("ResourceFlavor", "any", json!({}))]).map(versioned);
    let scenario = with(object("Scenario", "test", spec), json!({"apiVersion": "roadstead.dev/v1alpha1"}));
    [scenario].into_iter().chain(others).map(|document| format!("{document:#}\n")).collect()
}

fn simulate(spec: Value, arguments: &str) -> Result<String, String> {
    Ok(offline(&format!("simulate - {arguments}"), &[("-", scenario(spec).as_bytes())])?.0)
}

/// Parses the rows of `-o csv` into maps. Each row is one start of a job.
fn starts(printed: &str) -> Vec<Value> {
    let mut reader = csv::Reader::from_reader(printed.as_bytes());
    let titles = reader.headers().unwrap().clone();
    reader.records().map(|row| titles.iter().zip(&row.unwrap()).collect()).collect()
}
