//! `roadstead doctor` and `roadstead uninstall`: their arguments, steps and output. The logic is in `crate::admin`.

use anyhow::{Context, Result, bail, ensure};
use roadstead_api::config::Configuration;
use roadstead_client::Client;
use roadstead_model::messages::counted;
use roadstead_runtime::server::webhook::WebhookConfigs;
use roadstead_runtime::{cluster_id, stored_as_v1beta1};
use serde_json::json;

use super::print;
use super::table::Table;
use super::target::{Target, parse_namespace};
use crate::admin::doctor::{Finding, Level, run_checks};
use crate::admin::uninstall::Uninstaller;

#[derive(clap::Args)]
pub struct Installation {
    /// The controller's namespace.
    #[arg(short, long, default_value = "kueue-system", value_parser = parse_namespace)]
    namespace: String,
    /// The name of the leader's Lease, if leaderElection.resourceName is set.
    #[arg(long, value_name = "NAME")]
    lease: Option<String>,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub struct Doctor {
    /// Print the findings as JSON.
    #[arg(short, long, value_name = "FORMAT", value_parser = ["json"])]
    output: Option<String>,
    #[command(flatten)]
    installation: Installation,
}

#[derive(clap::Args)]
pub struct Uninstall {
    /// Leave the finalizers, and the gates of elastic jobs' pods, for Kueue or a later installation to remove.
    #[arg(long)]
    keep_finalizers: bool,
    #[command(flatten)]
    installation: Installation,
}

impl Installation {
    async fn connect(&self) -> Result<(Client, Configuration)> {
        let config = json!({"namespace": self.namespace, "leaderElection": {"resourceName": self.lease}});
        Ok((self.target.connect().await?.client, serde_json::from_value(config)?))
    }
}

pub async fn doctor(Doctor { output, installation }: Doctor) -> Result<()> {
    let (client, config) = installation.connect().await?;
    if let Some(error) = cluster_id(&client).await.err().filter(|error| error.code() != Some(403)) {
        bail!("cannot read the cluster: {error}");
    }
    let findings = run_checks(&client, &config).await;
    let row = |it: &Finding| vec![format!("{:?}", it.level), it.subject.clone(), it.message.clone()];
    let table = Table::new(["LEVEL", "SUBJECT", "FINDING"]).with_rows(findings.iter().map(row));
    print(if output.is_some() { format!("{:#}", json!({"findings": findings})) } else { table.text() })?;
    let problems = findings.iter().filter(|it| it.level == Level::Problem).count();
    ensure!(problems == 0, "found {}", counted(problems, "problem"));
    Ok(())
}

pub async fn uninstall(Uninstall { keep_finalizers, installation }: Uninstall) -> Result<()> {
    let (client, config) = installation.connect().await?;
    let uninstaller = Uninstaller { client: &client, config: &config, progress: &|line| drop(print(line)) };
    let kueue_leads = uninstaller.wait_until_stopped().await.context("cannot read the leader's Lease")?;
    // A controller may run without holding the Lease, but its webhooks still answer.
    ensure!(WebhookConfigs::probe(&client).await.is_err(), "the controller is still running: stop it first");
    uninstaller.deregister().await.context("cannot remove what the controller has registered")?;
    let has_successor = keep_finalizers || kueue_leads;
    uninstaller
        .remove_quota_gates(has_successor)
        .await
        .context("cannot remove the pods' quota gates: run this again")?;
    // If conversion were switched off, objects stored as v1beta1 would lose the fields that v1beta2 renamed.
    if let Some(kind) = stored_as_v1beta1(&client).await?.first().filter(|_| !kueue_leads) {
        let plural = kind.plural;
        bail!(
            "some {plural} may be stored as v1beta1: let the controller run for a minute, and uninstall again"
        );
    }
    uninstaller.disable_conversions().await.context("cannot stop the CRDs' conversion")?;
    if !keep_finalizers {
        uninstaller.release_awaited_jobs().await.context("cannot remove the finalizers: run this again")?;
    }
    if !has_successor {
        uninstaller.remove_finalizers().await.context("cannot remove the finalizers: run this again")?;
    }
    Ok(print("Roadstead is uninstalled. The CRDs and their objects stay, and so do suspended jobs.")?)
}
