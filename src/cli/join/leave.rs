//! `roadstead leave`: drains a worker if asked to, and then undoes its join.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use roadstead_api::keys;
use roadstead_model::messages::counted;

use super::{Contexts, progress};
use crate::cli::{cordon, parse_duration, print};
use crate::join::Leave;
use crate::visibility_client::VisibilityClient;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    contexts: Contexts,
    /// First evict the worker's jobs, which are requeued for other workers.
    #[arg(long)]
    drain: bool,
    /// How long to wait for the drain, such as 90s or 10m [default: no limit].
    #[arg(long, requires = "drain", value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Change only the manager, as when the worker no longer exists.
    #[arg(long)]
    manager_only: bool,
}

pub async fn run(Args { contexts, drain, timeout, manager_only }: Args) -> Result<()> {
    let manager = contexts.connect(&contexts.manager).await?;
    let advice = |error| anyhow!("{error}\nIf it is gone for good, add --manager-only.");
    let worker =
        if manager_only { None } else { Some(contexts.connect(&contexts.worker).await.map_err(advice)?) };
    let leave = Leave { manager, worker, name: contexts.worker_name()? };
    let Leave { manager, name, .. } = &leave;
    let was_joined = leave.is_joined().await?;
    if was_joined {
        let jobs = leave.job_count().await?;
        ensure!(drain || jobs == 0, "{name} has {}: wait, or add --drain to move them", counted(jobs, "job"));
        // Drain even with no jobs, since one may be placed between the count and the cordon.
        if !leave.is_lost().await? {
            let (client, server) = (manager.client.clone(), manager.config.cluster_url.to_string());
            cordon::annotate(&VisibilityClient { client, server }, name, Some(keys::DRAIN)).await?;
        }
        if leave.job_count().await? > 0 {
            cordon::wait_until_drained(&manager.client, name, timeout).await?;
        }
    }
    leave.apply(&progress).await?;
    let manager = &manager.name;
    Ok(print(match was_joined {
        true => format!("\n{name:?} has left {manager:?}."),
        false => {
            format!("{manager:?} has no worker named {name:?}. If join was given a --name, give the same.")
        }
    })?)
}
