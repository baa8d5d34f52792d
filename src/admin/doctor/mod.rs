//! Reading a cluster for what would not work: before a switch from Kueue, and after it.

mod compatibility;
mod fleets;
mod installation;
mod queues;
mod unqueued;
mod versions;

use roadstead_api::config::Configuration;
use roadstead_client::Client;
use roadstead_model::cluster::ApiError;
use serde::Serialize;

pub struct Doctor<'a> {
    client: &'a Client,
    config: &'a Configuration,
    findings: Vec<Finding>,
}

#[derive(Serialize)]
pub struct Finding {
    pub level: Level,
    pub subject: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Level {
    /// Jobs would not run, or would run otherwise than they do now.
    Problem,
    Warning,
    Ok,
}

/// From the worst down. It changes nothing.
pub async fn examine(client: &Client, config: &Configuration) -> Vec<Finding> {
    let mut doctor = Doctor { client, config, findings: Vec::new() };
    let outcomes = [
        ("The installation", doctor.check_installation().await),
        ("Versions", doctor.check_versions().await),
        ("Kueue's settings", doctor.check_kueues_settings().await),
        ("Workloads", doctor.check_workloads().await),
        ("Queues", doctor.check_queues().await),
        ("Default queues", doctor.check_default_queues().await),
        ("Other webhooks", doctor.check_later_webhooks().await),
        ("Fleets", doctor.check_fleets().await),
        ("What join has made", doctor.check_joined_workers().await),
        ("Workers and checks", doctor.check_conditions().await),
    ];
    for (subject, error) in outcomes.into_iter().filter_map(|(subject, it)| Some((subject, it.err()?))) {
        let level = if error.code() == Some(403) { Level::Warning } else { Level::Problem };
        doctor.found(level, subject, format!("It could not be checked: {error}."));
    }
    doctor.findings.sort_by_key(|finding| finding.level);
    doctor.findings
}

type Checked = Result<(), ApiError>;

impl Doctor<'_> {
    fn found(&mut self, level: Level, subject: impl ToString, message: impl Into<String>) {
        self.findings.push(Finding { level, subject: subject.to_string(), message: message.into() });
    }

    fn judge(&mut self, subject: &str, verdict: Result<String, String>) {
        let level = if verdict.is_ok() { Level::Ok } else { Level::Problem };
        self.found(level, subject, verdict.unwrap_or_else(|problem| problem));
    }
}
