//! A site's rules: users, limits, run times, budgets, reservations and dependencies.

mod after;
mod budgets;
mod limits;
mod reservations;
mod users;

use crate::support::*;

const USER: &str = "roadstead.dev/user";

/// Returns a client with a tenant's rights in the team's namespace, and the name of its user.
fn user(team: &Team, name: &str, roles: &[&str]) -> (Cluster, String) {
    let client = team.cluster.tenant(team.name, name, &[&["roadstead:batch-user"], roles].concat());
    until_ok(|| client.dry_run(&manifest(team, "probe", 1)));
    (client, format!("system:serviceaccount:{}:{name}", team.name))
}

fn manifest(team: &Team, name: &str, pods: u32) -> Value {
    job(&team.key(name), team.name, pods)
}

/// Returns a Deployment whose pod template names the team's queue, and has these changes.
fn deployment(team: &Team, changes: Value) -> Value {
    let pod = with(
        team.pod("web", 1),
        json!({"metadata": {"name": null, "namespace": null, "labels": {"app": "web"}}}),
    );
    let template = json!({"metadata": pod["metadata"], "spec": {"containers": pod["spec"]["containers"]}});
    object(
        "Deployment",
        &team.key("web"),
        json!({"selector": {"matchLabels": {"app": "web"}}, "template": with(template, changes)}),
    )
}

fn set_policy(team: &Team, spec: Value) {
    team.cluster.add("QueuePolicy", team.name, spec);
    team.cluster.until_condition("QueuePolicy", team.name, "Active", "True/Ready");
}

fn until_failed(team: &Team, job: &str, reason: &str) {
    team.until_condition("Job", job, "Failed", &format!("True/{reason}"));
}
