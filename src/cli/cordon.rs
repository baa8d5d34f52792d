//! `roadstead cordon` and `roadstead uncordon`, which set and remove an annotation on a MultiKueueCluster. For a
//! maintenance window, `cordon` creates a Reservation instead.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::kueue::ActiveStatus;
use roadstead_api::meta::Condition;
use roadstead_api::validation::is_dns_subdomain;
use roadstead_client::Client;
use roadstead_controller::multikueue::{CORDONED, DRAINED, LOST};
use roadstead_model::cluster::{Key, Kind, Stored};
use roadstead_model::fleet::{self, Cordon};
use roadstead_model::messages::rules::duration;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::target::Target;
use super::{parse_duration, parse_time, print};
use crate::visibility_client::{Scope, VisibilityClient};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Worker {
    /// The name of the worker's MultiKueueCluster.
    #[arg(value_name = "CLUSTER")]
    name: String,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("moving"))]
pub struct Args {
    /// Also evict the worker's jobs, and wait until they have left. Their running pods start over on other workers.
    #[arg(long, group = "moving")]
    drain: bool,
    /// Like --drain, for a worker that cannot be reached. A job that is still running there will run twice.
    #[arg(long, group = "moving")]
    lost: bool,
    /// How long to wait for the jobs to leave, such as 90s or 10m [default: no limit].
    #[arg(long, requires = "moving", value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Empty the worker for a maintenance window that begins at this time, such as 2026-06-01T08:00:00Z [default: now].
    #[arg(long, requires = "length", value_name = "TIME", value_parser = parse_time)]
    at: Option<Timestamp>,
    /// How long the maintenance window lasts, such as 4h.
    #[arg(long = "for", conflicts_with = "moving", value_name = "DURATION", value_parser = parse_duration)]
    length: Option<Duration>,
    #[command(flatten)]
    worker: Worker,
}

pub async fn cordon(
    Args { worker: Worker { name, target }, drain, lost, timeout, at, length }: Args,
) -> Result<()> {
    let api = target.connect().await?;
    if let Some(length) = length {
        return schedule_maintenance(&api, &name, at.unwrap_or_else(Timestamp::now), length).await;
    }
    let mut value = if drain { keys::DRAIN } else { "true" };
    if lost {
        ensure_unreachable(&api, &name).await?;
        recreate_if_deleted(&api, &name).await?;
        value = keys::LOST;
    }
    annotate(&api, &name, Some(value)).await?;
    print(format!("{name} is cordoned: it gets no new jobs."))?;
    if lost || drain {
        wait_until_drained(&api.client, &name, timeout).await?;
        let result = if lost { "given up as lost, and its jobs have queued again" } else { "drained" };
        print(format!("{name} is {result}."))?;
    }
    Ok(())
}

async fn schedule_maintenance(
    api: &VisibilityClient,
    worker: &str,
    start: Timestamp,
    length: Duration,
) -> Result<()> {
    let end = start.checked_add(length).map_err(|_| anyhow!("--for is too long"))?;
    ensure!(Timestamp::now() < end, "that window ended at {end:.0}: give a later --at");
    // An empty patch fails with a suggestion if there is no such worker.
    ensure!(is_dns_subdomain(worker), "{worker:?} is not a name: `roadstead clusters` lists them");
    api.merge_patch(&Key::global(worker).of(Kind::MULTIKUEUE_CLUSTER), json!({})).await?;
    let name = format!("{worker}-{}", start.strftime("%Y%m%d-%H%M%S"));
    let spec = json!({"maintenance": true, "cluster": worker, "start": format!("{start:.0}"), "duration": duration(length.as_millis() as i64)});
    if let Err(error) =
        api.client.apply(Kind::RESERVATION, json!({"metadata": {"name": name}, "spec": spec})).await
    {
        return Err(api.diagnose(error, &Scope::All).await.into());
    }
    Ok(print(format!(
        "{worker} will be empty from {start:.0} until {end:.0}. To call that off, run `kubectl delete reservation.roadstead.dev {name}`."
    ))?)
}

/// Fails if the worker is reachable, since a mistyped name would evict the jobs of a healthy worker. If the controller
/// does not answer, the administrator's word is taken.
async fn ensure_unreachable(api: &VisibilityClient, name: &str) -> Result<()> {
    let clusters = api.clusters(&Scope::All, "").await.unwrap_or_default();
    let is_reachable =
        clusters.iter().any(|it| it.metadata.name == name && it.connected && it.unreachable == 0);
    ensure!(!is_reachable, "{name} is connected, so it is not lost: to move its jobs, use --drain");
    Ok(())
}

/// Recreates a deleted MultiKueueCluster, to carry the annotation. Jobs stay placed on such a worker until it is marked
/// as lost, since the deletion may have been an accident.
async fn recreate_if_deleted(api: &VisibilityClient, name: &str) -> Result<()> {
    let is_deleted = is_dns_subdomain(name)
        && api.client.get(&Key::global(name).of(Kind::MULTIKUEUE_CLUSTER)).await?.is_none();
    if is_deleted && api.clusters(&Scope::All, "").await?.iter().any(|it| it.metadata.name == name) {
        let metadata = json!({"name": name, "annotations": {keys::CORDON: keys::LOST}});
        let spec = json!({"clusterSource": {"kubeConfig": {"locationType": "Secret", "location": "none"}}});
        api.client.create(Kind::MULTIKUEUE_CLUSTER, json!({"metadata": metadata, "spec": spec})).await?;
        print(format!(
            "MultiKueueCluster {name} had been deleted, and is created again to be marked as lost. Delete it afterwards."
        ))?;
    }
    Ok(())
}

pub async fn uncordon(Worker { name, target }: Worker) -> Result<()> {
    annotate(&target.connect().await?, &name, None).await?;
    Ok(print(format!("{name} is uncordoned: it gets jobs again, except in a maintenance window."))?)
}

/// Sets the cordon annotation of a MultiKueueCluster, or with `None` removes it.
pub async fn annotate(api: &VisibilityClient, name: &str, value: Option<&str>) -> Result<()> {
    ensure!(is_dns_subdomain(name), "{name:?} is not a name: `roadstead clusters` lists them");
    let patch = json!({"metadata": {"annotations": {keys::CORDON: value}}});
    Ok(api.merge_patch(&Key::global(name).of(Kind::MULTIKUEUE_CLUSTER), patch).await?)
}

/// Waits until a worker has no jobs, and prints each new message of its Cordoned condition meanwhile.
pub async fn wait_until_drained(client: &Client, name: &str, timeout: Option<Duration>) -> Result<()> {
    let (started, mut printed) = (Instant::now(), None);
    loop {
        match drain_condition(client, name).await?.filter(|condition| condition.reason != CORDONED) {
            Some(condition) if [DRAINED, LOST].contains(&condition.reason.as_str()) => return Ok(()),
            Some(Condition { message, .. }) if printed.as_ref() != Some(&message) => {
                print(printed.insert(message))?
            }
            _ => {}
        }
        if timeout.is_some_and(|timeout| timeout <= started.elapsed()) {
            let cause = printed.map_or("the manager's controller may be down", |_| "the drain continues");
            bail!("{name} is not drained yet: {cause}");
        }
        sleep(POLL_INTERVAL).await;
    }
}

async fn drain_condition(client: &Client, name: &str) -> Result<Option<Condition>> {
    let object = client.get(&Key::global(name).of(Kind::MULTIKUEUE_CLUSTER)).await?;
    let object = object.ok_or_else(|| anyhow!("MultiKueueCluster {name:?} has been deleted"))?;
    let Stored::<IgnoredAny, ActiveStatus> { meta, status, .. } =
        object.into_stored().map_err(|error| anyhow!(error))?;
    if !matches!(fleet::cordon(&meta), Some(Cordon::Draining | Cordon::Lost)) {
        bail!("someone has cancelled the drain of {name}");
    }
    Ok(status.conditions.get(CORDONED).cloned())
}
