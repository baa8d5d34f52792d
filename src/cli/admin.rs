//! `roadstead doctor` and `roadstead uninstall`.

use anyhow::{Context, bail, ensure};
use roadstead_api::config::Configuration;
use roadstead_client::Client;
use roadstead_model::messages::counted;
use roadstead_runtime::{cluster_id, stored_as_v1beta1};
use serde_json::json;

use super::say;
use super::table::Table;
use super::target::{Target, namespace};
use crate::admin::doctor::{Finding, Level, examine};
use crate::admin::uninstall::Uninstaller;

#[derive(clap::Args)]
pub struct Installation {
    /// The controller's namespace.
    #[arg(short, long, default_value = "kueue-system", value_parser = namespace)]
    namespace: String,
    /// Its Lease, if leaderElection.resourceName names another than Kueue's.
    #[arg(long, value_name = "NAME")]
    lease: Option<String>,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub struct Doctor {
    /// Print the findings for a program.
    #[arg(short, long, value_name = "FORMAT", value_parser = ["json"])]
    output: Option<String>,
    #[command(flatten)]
    installation: Installation,
}

#[derive(clap::Args)]
pub struct Uninstall {
    /// Leave the queue's finalizers, for Kueue or a later installation to honour.
    #[arg(long)]
    keep_finalizers: bool,
    #[command(flatten)]
    installation: Installation,
}

impl Installation {
    async fn connect(&self) -> anyhow::Result<(Client, Configuration)> {
        let config = json!({"namespace": self.namespace, "leaderElection": {"resourceName": self.lease}});
        Ok((self.target.connect().await?.client, serde_json::from_value(config)?))
    }
}

pub async fn doctor(Doctor { output, installation }: Doctor) -> anyhow::Result<()> {
    let (client, config) = installation.connect().await?;
    if let Some(error) = cluster_id(&client).await.err().filter(|error| error.code() != Some(403)) {
        bail!("cannot read the cluster: {error}");
    }
    let findings = examine(&client, &config).await;
    let mut table = Table::new(["LEVEL", "SUBJECT", "FINDING"]);
    for Finding { level, subject, message } in &findings {
        table.row(vec![format!("{level:?}"), subject.clone(), message.clone()]);
    }
    say(if output.is_some() { format!("{:#}", json!({"findings": findings})) } else { table.text() })?;
    let problems = findings.iter().filter(|it| it.level == Level::Problem).count();
    ensure!(problems == 0, "found {}", counted(problems, "problem"));
    Ok(())
}

pub async fn uninstall(Uninstall { keep_finalizers, installation }: Uninstall) -> anyhow::Result<()> {
    let (client, config) = installation.connect().await?;
    let uninstaller = Uninstaller { client: &client, config: &config, progress: &|line| drop(say(line)) };
    let kueue_leads = uninstaller.until_stopped().await.context("cannot read the leader's Lease")?;
    ensure!(!uninstaller.is_answered().await, "the controller is still running: stop it first");
    uninstaller.deregister().await.context("cannot remove what the controller has registered")?;
    uninstaller.lift_quota_gates().await.context("cannot lift the pods' quota gates: run this again")?;
    // Read without conversion, they would lose the fields that were renamed.
    if let Some(kind) = stored_as_v1beta1(&client).await?.first().filter(|_| !kueue_leads) {
        bail!(
            "some {} may be stored as v1beta1: let the controller run for a minute, and uninstall again",
            kind.plural
        );
    }
    uninstaller.end_conversions().await.context("cannot stop the CRDs' conversion")?;
    if !keep_finalizers && !kueue_leads {
        uninstaller.remove_finalizers().await.context("cannot remove the finalizers: run this again")?;
    }
    Ok(say("Roadstead is uninstalled. The CRDs and their objects stay, and so do jobs that are held.")?)
}
