//! How users see the state of jobs and queues: kubectl, the commands, the visibility API, metrics and the dashboard.

mod commands;
mod dashboard;
mod logs;
mod metrics;
mod reasons;
mod tenants;
mod visibility;

pub use self::reasons::snapshot_jobs;
use crate::fleet::{Fleet, on};
use crate::support::*;

/// Creates another ClusterQueue in the team's flavor, and a LocalQueue for it, both named `TEAM-SUFFIX`.
/// Returns the patch that submits a job to that queue.
fn add_queue(team: &Team, suffix: &str, cpu: u32, settings: Value) -> Value {
    let name = format!("{}-{suffix}", team.name);
    team.cluster.add("ClusterQueue", &name, with(quota(&[(team.name, cpu)]), settings));
    team.cluster.create(&local_queue(&team.key(&name), &name));
    until(|| state(&team.get("LocalQueue", &name), "Active"), |active| !active.is_empty());
    labelled("queue-name", &name)
}

/// Starts `roadstead dashboard`, and returns the process and its URL.
fn open_dashboard(cluster: &Cluster, arguments: &str) -> (Background, String) {
    let dashboard =
        Background::start(&mut cluster.command(ROADSTEAD, format!("dashboard {arguments}").trim()), &[]);
    let address = dashboard.until_printed(r"(http://\S+)\n");
    (dashboard, address)
}
