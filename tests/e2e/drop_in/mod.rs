//! Details of Kueue's behaviour that its users' tools rely on.

mod settings;
mod webhooks;
mod workloads;

use crate::support::*;

/// Returns the value of the first series of `metric` that has all these labels.
fn series(scrape: &str, metric: &str, labels: &[&str]) -> Option<String> {
    let is_it =
        |line: &&str| line.starts_with(&format!("{metric}{{")) && labels.iter().all(|it| line.contains(it));
    Some(scrape.lines().find(is_it)?.rsplit(' ').next()?.into())
}

#[track_caller]
fn until_series(scrape: impl Fn() -> String, metric: &str, labels: &[&str], value: &str) {
    until_eq(|| series(&scrape(), metric, labels).unwrap_or_default(), value);
}

/// Returns a Workload that has no job, and one pod with 1 CPU.
fn workload(team: &Team, name: &str) -> Value {
    let pod = json!({"containers": [{"name": "main", "resources": {"requests": {"cpu": 1}}}]});
    bare_workload(&team.key(name), team.name, json!([{"template": {"spec": pod}}]))
}
