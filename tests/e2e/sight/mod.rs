//! Seeing where a job stands: through kubectl, the commands, the visibility API, metrics and the page.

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

/// A further ClusterQueue in the team's flavor, and a LocalQueue for it, both named after the team and
/// `suffix`.
fn add_queue(team: &Team, suffix: &str, cpu: u32, settings: Value) -> Value {
    let name = format!("{}-{suffix}", team.name);
    team.cluster.create(&object("ClusterQueue", &name, with(quota(&[(team.name, cpu)]), settings)));
    team.cluster.create(&object("LocalQueue", &team.key(&name), json!({"clusterQueue": name})));
    until(|| state(&team.get("LocalQueue", &name), "Active"), |active| !active.is_empty());
    labelled("queue-name", &name)
}

/// `roadstead dashboard`, and its address.
fn open_dashboard(cluster: &Cluster, arguments: &str) -> (Background, String) {
    let dashboard =
        Background::start(&mut cluster.command(ROADSTEAD, format!("dashboard {arguments}").trim()), &[]);
    let address = dashboard.until_printed(r"(http://\S+)\n");
    (dashboard, address)
}
