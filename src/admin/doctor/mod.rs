//! Checks a cluster for what would not work, before a switch from Kueue or after it. Each submodule has some checks.

mod compatibility;
mod fleets;
mod installation;
mod queues;

use roadstead_api::config::Configuration;
use roadstead_api::kueue::ActiveStatus;
use roadstead_client::Client;
use roadstead_model::cluster::{ApiError, Kind, Source, Stored};
use serde::Serialize;
use serde::de::DeserializeOwned;

struct Doctor<'a> {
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
    /// Jobs would not run, or would run differently from how they run now.
    Problem,
    Warning,
    Ok,
}

/// `Err` means that the check could not be completed.
type CheckResult = Result<(), ApiError>;

/// Runs every check, and returns the findings with the worst first. Changes nothing in the cluster.
pub async fn run_checks(client: &Client, config: &Configuration) -> Vec<Finding> {
    let mut doctor = Doctor { client, config, findings: Vec::new() };
    let results = [
        ("The installation", doctor.check_installation().await),
        ("Versions", doctor.check_versions().await),
        ("Kueue's settings", doctor.check_kueue_config().await),
        ("Workloads", doctor.check_workloads().await),
        ("Queues", doctor.check_queues().await),
        ("Default queues", doctor.check_default_queues().await),
        ("Other webhooks", doctor.check_later_webhooks().await),
        ("Fleets", doctor.check_fleets().await),
        ("What join has made", doctor.check_joined_workers().await),
        ("Workers and checks", doctor.check_active_conditions().await),
    ];
    for (subject, result) in results {
        let Err(error) = result else { continue };
        let level = if error.code() == Some(403) { Level::Warning } else { Level::Problem };
        doctor.report(level, subject, format!("It could not be checked: {error}."));
    }
    doctor.findings.sort_by_key(|finding| finding.level);
    doctor.findings
}

impl Doctor<'_> {
    fn report(&mut self, level: Level, subject: impl ToString, message: impl Into<String>) {
        self.findings.push(Finding { level, subject: subject.to_string(), message: message.into() });
    }

    fn problem(&mut self, subject: impl ToString, message: impl Into<String>) {
        self.report(Level::Problem, subject, message);
    }

    fn warn(&mut self, subject: impl ToString, message: impl Into<String>) {
        self.report(Level::Warning, subject, message);
    }

    fn ok(&mut self, subject: impl ToString, message: impl Into<String>) {
        self.report(Level::Ok, subject, message);
    }

    /// Lists the objects of a kind whose spec is an `S`, and reports each object that cannot be read.
    async fn list<S: DeserializeOwned>(
        &mut self,
        kind: Kind,
    ) -> Result<Vec<Stored<S, ActiveStatus>>, ApiError> {
        super::list_if_served(self.client, &Source::all(kind), |object| {
            let report =
                |error| self.problem(object.meta.key.of(kind), format!("It cannot be read: {error}."));
            object.stored().map_err(report).ok()
        })
        .await
    }
}
