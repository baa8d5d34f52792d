//! `roadstead cordon` and `roadstead uncordon`.

use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use roadstead_api::keys;
use roadstead_api::kueue::ActiveStatus;
use roadstead_api::meta::Condition;
use roadstead_api::validation::is_dns_subdomain;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::say;
use super::target::Target;
use crate::cluster::{Client, Key, Kind, Stored};
use crate::fleet::{CORDONED, DRAINED};
use crate::inquiry::Inquiry;

const POLL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Worker {
    /// The MultiKueueCluster.
    #[arg(value_name = "CLUSTER")]
    name: String,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub struct Args {
    /// Also stop its jobs, which queue again for other workers, and wait until they have left.
    #[arg(long)]
    drain: bool,
    /// How long to wait for that, such as 90s or 10m [default: for ever].
    #[arg(long, requires = "drain", value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    worker: Worker,
}

fn duration(text: &str) -> Result<Duration, String> {
    let read = serde_json::from_value::<roadstead_api::time::Duration>(text.into());
    read.map(|length| length.0.unsigned_abs()).map_err(|error| error.to_string())
}

pub async fn cordon(Args { worker, drain, timeout }: Args) -> anyhow::Result<()> {
    let inquiry = worker.target.connect().await?;
    worker.annotate(&inquiry, Some(if drain { keys::DRAIN } else { "true" })).await?;
    say(format!("{} is cordoned: it gets no new jobs.", worker.name))?;
    if drain {
        worker
            .until_drained(&inquiry.client, timeout.and_then(|timeout| Instant::now().checked_add(timeout)))
            .await?;
        say(format!("{} is drained.", worker.name))?;
    }
    Ok(())
}

pub async fn uncordon(worker: Worker) -> anyhow::Result<()> {
    worker.annotate(&worker.target.connect().await?, None).await?;
    Ok(say(format!("{} is uncordoned: it gets jobs again.", worker.name))?)
}

impl Worker {
    async fn annotate(&self, inquiry: &Inquiry, value: Option<&str>) -> anyhow::Result<()> {
        ensure!(
            is_dns_subdomain(&self.name),
            "{:?} is not a name: `roadstead clusters` lists them",
            self.name
        );
        let patch = json!({"metadata": {"annotations": {keys::CORDON: value}}});
        Ok(inquiry.edit(&Key::global(&self.name).of(Kind::WORKER), patch).await?)
    }

    async fn until_drained(&self, client: &Client, deadline: Option<Instant>) -> anyhow::Result<()> {
        let mut said = None;
        loop {
            match self.progress(client).await?.filter(|condition| condition.reason != CORDONED) {
                Some(condition) if condition.reason == DRAINED => return Ok(()),
                Some(Condition { message, .. }) if said.as_ref() != Some(&message) => {
                    say(said.insert(message))?
                }
                _ => {}
            }
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                let cause =
                    if said.is_some() { "the drain goes on" } else { "the manager's controller may be down" };
                bail!("{} is not drained yet: {cause}", self.name);
            }
            sleep(POLL).await;
        }
    }

    async fn progress(&self, client: &Client) -> anyhow::Result<Option<Condition>> {
        let object = client.get(&Key::global(&self.name).of(Kind::WORKER)).await?;
        let object = object.ok_or_else(|| anyhow!("MultiKueueCluster {:?} has been deleted", self.name))?;
        let Stored::<IgnoredAny, ActiveStatus> { meta, status, .. } =
            object.into_stored().map_err(|it| anyhow!(it))?;
        if meta.annotation(keys::CORDON) != Some(keys::DRAIN) {
            bail!("someone has called the drain of {} off", self.name);
        }
        Ok(status.conditions.get(CORDONED).cloned())
    }
}
