//! `roadstead leave`.

use std::time::Duration;

use anyhow::{Error, anyhow, ensure};
use roadstead_api::keys;
use roadstead_model::messages::counted;

use super::{Pair, progress};
use crate::cli::cordon::duration;
use crate::cli::{cordon, say};
use crate::join::Parting;
use crate::visibility_client::VisibilityClient;

#[derive(clap::Args)]
pub struct Leave {
    #[command(flatten)]
    pair: Pair,
    /// First stop the jobs that run there, which queue again for other workers.
    #[arg(long)]
    drain: bool,
    /// How long to wait for that, such as 90s or 10m [default: for ever].
    #[arg(long, requires = "drain", value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
    /// Leave the worker as it is, as for one that is gone.
    #[arg(long)]
    manager_only: bool,
}

pub async fn leave(Leave { pair, drain, timeout, manager_only }: Leave) -> anyhow::Result<()> {
    let manager = pair.open(&pair.manager).await?;
    let advice = |error| anyhow!("{error}\nIf it is gone for good, add --manager-only.");
    let worker = if manager_only { None } else { Some(pair.open(&pair.worker).await.map_err(advice)?) };
    let parting = Parting { manager, worker, name: pair.name()? };
    let (name, was_joined) = (&parting.name, parting.is_joined().await.map_err(Error::msg)?);
    if was_joined {
        let jobs = async || parting.jobs().await.map_err(Error::msg);
        let count = jobs().await?;
        ensure!(
            drain || count == 0,
            "{name} has {}: wait, or add --drain to move them",
            counted(count, "job")
        );
        // A job that is placed between the count and the cordon has to leave too.
        let home = VisibilityClient {
            client: parting.manager.client.clone(),
            server: parting.manager.config.cluster_url.to_string(),
        };
        if !parting.is_lost().await.map_err(Error::msg)? {
            cordon::annotate(&home, name, Some(keys::DRAIN)).await?;
        }
        if jobs().await? > 0 {
            cordon::until_drained(&home.client, name, timeout).await?;
        }
    }
    parting.carry_out(&progress).await.map_err(Error::msg)?;
    Ok(say(match was_joined {
        true => format!("\n{name:?} has left {:?}.", pair.manager),
        false => format!(
            "{:?} has no worker named {name:?}. If join was given a --name, give the same.",
            pair.manager
        ),
    })?)
}
