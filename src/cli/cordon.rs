//! `roadstead cordon` and `roadstead uncordon`.

use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use roadstead_api::keys;
use roadstead_api::kueue::ActiveStatus;
use roadstead_api::meta::Condition;
use roadstead_api::validation::is_dns_subdomain;
use roadstead_client::Client;
use roadstead_controller::multikueue::{CORDONED, DRAINED, LOST};
use roadstead_model::cluster::{Key, Kind, Stored};
use roadstead_model::fleet;
use roadstead_model::fleet::Cordon;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::say;
use super::target::Target;
use crate::visibility_client::{VisibilityClient, Within};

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
#[command(group = clap::ArgGroup::new("moving"))]
pub struct Args {
    /// Also stop its jobs, which queue again for other workers, and wait until they have left.
    #[arg(long, group = "moving")]
    drain: bool,
    /// The same for a worker that cannot be reached. If a job is still running there, it runs twice.
    #[arg(long, group = "moving")]
    lost: bool,
    /// How long to wait for that, such as 90s or 10m [default: for ever].
    #[arg(long, requires = "moving", value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    worker: Worker,
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let read = serde_json::from_value::<roadstead_api::time::Duration>(text.into());
    read.map(|length| length.0.unsigned_abs()).map_err(|error| error.to_string())
}

pub async fn cordon(
    Args { worker: Worker { name, target }, drain, lost, timeout }: Args,
) -> anyhow::Result<()> {
    let inquiry = target.connect().await?;
    let mark = [(lost, keys::LOST), (drain, keys::DRAIN)]
        .into_iter()
        .find_map(|(is_set, mark)| is_set.then_some(mark));
    if lost {
        refuse_if_in_reach(&inquiry, &name).await?;
        recreate_if_deleted(&inquiry, &name).await?;
    }
    annotate(&inquiry, &name, Some(mark.unwrap_or("true"))).await?;
    say(format!("{name} is cordoned: it gets no new jobs."))?;
    if mark.is_some() {
        until_drained(&inquiry.client, &name, timeout).await?;
        say(if lost {
            format!("{name} is given up as lost, and its jobs have queued again.")
        } else {
            format!("{name} is drained.")
        })?;
    }
    Ok(())
}

/// A mistyped name would stop the jobs of a sound worker. If the controller cannot say, the administrator decides.
async fn refuse_if_in_reach(inquiry: &VisibilityClient, name: &str) -> anyhow::Result<()> {
    let clusters = inquiry.clusters(&Within::All, "").await.unwrap_or_default();
    let is_in_reach =
        clusters.iter().any(|it| it.metadata.name == name && it.connected && it.unreachable == 0);
    ensure!(!is_in_reach, "{name} is connected, so it is not lost: to move its jobs, use --drain");
    Ok(())
}

/// Jobs keep their place on a worker whose MultiKueueCluster has been deleted, since that may be an accident. To give
/// them up takes an object that can carry the mark.
async fn recreate_if_deleted(inquiry: &VisibilityClient, name: &str) -> anyhow::Result<()> {
    let is_deleted = is_dns_subdomain(name)
        && inquiry.client.get(&Key::global(name).of(Kind::MULTIKUEUE_CLUSTER)).await?.is_none();
    if is_deleted && inquiry.clusters(&Within::All, "").await?.iter().any(|it| it.metadata.name == name) {
        let metadata = json!({"name": name, "annotations": {keys::CORDON: keys::LOST}});
        let spec = json!({"clusterSource": {"kubeConfig": {"locationType": "Secret", "location": "none"}}});
        inquiry.client.create(Kind::MULTIKUEUE_CLUSTER, json!({"metadata": metadata, "spec": spec})).await?;
        say(format!(
            "MultiKueueCluster {name} had been deleted, and is made again to carry the mark. Delete it afterwards."
        ))?;
    }
    Ok(())
}

pub async fn uncordon(Worker { name, target }: Worker) -> anyhow::Result<()> {
    annotate(&target.connect().await?, &name, None).await?;
    Ok(say(format!("{name} is uncordoned: it gets jobs again."))?)
}

pub async fn annotate(inquiry: &VisibilityClient, name: &str, value: Option<&str>) -> anyhow::Result<()> {
    ensure!(is_dns_subdomain(name), "{name:?} is not a name: `roadstead clusters` lists them");
    let patch = json!({"metadata": {"annotations": {keys::CORDON: value}}});
    Ok(inquiry.edit(&Key::global(name).of(Kind::MULTIKUEUE_CLUSTER), patch).await?)
}

pub async fn until_drained(client: &Client, name: &str, timeout: Option<Duration>) -> anyhow::Result<()> {
    let (started, mut said) = (Instant::now(), None);
    loop {
        match progress(client, name).await?.filter(|condition| condition.reason != CORDONED) {
            Some(condition) if [DRAINED, LOST].contains(&condition.reason.as_str()) => return Ok(()),
            Some(Condition { message, .. }) if said.as_ref() != Some(&message) => say(said.insert(message))?,
            _ => {}
        }
        if timeout.is_some_and(|timeout| timeout <= started.elapsed()) {
            let cause =
                if said.is_some() { "the drain goes on" } else { "the manager's controller may be down" };
            bail!("{name} is not drained yet: {cause}");
        }
        sleep(POLL).await;
    }
}

async fn progress(client: &Client, name: &str) -> anyhow::Result<Option<Condition>> {
    let object = client.get(&Key::global(name).of(Kind::MULTIKUEUE_CLUSTER)).await?;
    let object = object.ok_or_else(|| anyhow!("MultiKueueCluster {name:?} has been deleted"))?;
    let Stored::<IgnoredAny, ActiveStatus> { meta, status, .. } =
        object.into_stored().map_err(|it| anyhow!(it))?;
    if !matches!(fleet::cordon(&meta), Some(Cordon::Draining | Cordon::Lost)) {
        bail!("someone has called the drain of {name} off");
    }
    Ok(status.conditions.get(CORDONED).cloned())
}
