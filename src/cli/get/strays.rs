//! `roadstead strays`.

use anyhow::{anyhow, bail, ensure};
use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::visibility::Stray;
use roadstead_model::cluster::{Key, Kind};
use serde_json::json;

use super::{Page, Printing, items, or_dash};
use crate::cli::say;
use crate::cli::table::{Table, printable};
use crate::cli::target::Target;
use crate::visibility_client::{VisibilityClient, Within, shown};

#[derive(clap::Args)]
#[command(after_help = "A stray is adopted if the same job is submitted here again.")]
pub struct Args {
    /// The MultiKueueCluster.
    cluster: String,
    /// Only these, each as NAMESPACE/NAME.
    #[arg(value_name = "JOB")]
    jobs: Vec<String>,
    /// Have them stopped and deleted on the worker.
    #[arg(long, conflicts_with_all = ["output", "watch"])]
    delete: bool,
    #[command(flatten)]
    printing: Printing,
    #[command(flatten)]
    target: Target,
}

fn path(Stray { metadata, .. }: &Stray) -> String {
    format!("{}/{}", metadata.namespace.as_deref().unwrap_or_default(), metadata.name)
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (inquiry, name) = (args.target.connect().await?, &args.cluster);
    let clusters = inquiry.clusters(&Within::All, "").await?;
    let cluster = clusters.iter().find(|it| it.metadata.name == *name);
    let cluster = cluster
        .ok_or_else(|| anyhow!("there is no worker cluster {name:?}: `roadstead clusters` lists them"))?;
    ensure!(
        cluster.connected,
        "{name} is not connected, so its jobs cannot be seen. {}",
        cluster.health.message
    );
    if let Some(unknown) = args.jobs.iter().find(|job| cluster.strays.iter().all(|it| path(it) != **job)) {
        bail!(
            "{name} has no stray {unknown:?}: `roadstead strays {name}` lists them, and each is named NAMESPACE/NAME"
        );
    }
    let is_chosen = |stray: &Stray| args.jobs.is_empty() || args.jobs.contains(&path(stray));
    let none = format!("{name} has no stray jobs.");
    if args.delete {
        let chosen = Vec::from_iter(cluster.strays.iter().filter(|it| is_chosen(it)));
        ensure!(
            !args.jobs.is_empty() || chosen.iter().all(|it| it.manager.is_none()),
            "another manager sent some of the strays on {name}, and may only be down: name each job that is to be deleted"
        );
        return if chosen.is_empty() {
            Ok(say(none)?)
        } else {
            delete(&inquiry, name, &chosen, &cluster.strays).await
        };
    }
    let fetch = async || {
        let clusters =
            inquiry.clusters(&Within::All, "").await?.into_iter().filter(|it| it.metadata.name == *name);
        Ok(Vec::from_iter(clusters.flat_map(|it| it.strays).filter(is_chosen)))
    };
    let page = |strays: &Vec<_>, _| {
        if strays.is_empty() { Page::Empty(none.clone()) } else { Page::Table(table(strays)) }
    };
    args.printing.show(fetch, items, page).await
}

/// Those that were asked for earlier, and are still there, stay in the list.
async fn delete(
    inquiry: &VisibilityClient,
    cluster: &str,
    chosen: &[&Stray],
    all: &[Stray],
) -> anyhow::Result<()> {
    let object = Key::global(cluster).of(Kind::MULTIKUEUE_CLUSTER);
    let stored = inquiry.client.get(&object).await?;
    let earlier = stored.as_ref().and_then(|it| it.meta.annotation(keys::DELETE_STRAYS)).unwrap_or_default();
    let is_listed = |stray: &&Stray| chosen.contains(stray) || earlier.split(',').any(|id| id == stray.id);
    let ids = Vec::from_iter(all.iter().filter(is_listed).map(|it| it.id.as_str())).join(",");
    inquiry.edit(&object, json!({"metadata": {"annotations": {keys::DELETE_STRAYS: ids}}})).await?;
    let deleted = |stray: &&Stray| {
        say(printable(&format!("{} {} is being deleted on {cluster}.", stray.kind, path(stray))))
    };
    Ok(chosen.iter().try_for_each(deleted)?)
}

fn table(strays: &[Stray]) -> Table {
    let mut table = Table::new(["NAMESPACE", "NAME", "KIND", "STATE", "AGE", "SENT BY"]);
    for Stray { metadata, kind, state, manager, .. } in strays {
        table.row([
            or_dash(metadata.namespace.as_ref()),
            metadata.name.clone(),
            kind.clone(),
            format!("{state:?}"),
            shown::age(metadata.creation_timestamp, Timestamp::now()),
            manager.as_ref().map_or_else(|| "this cluster".into(), |id| format!("manager {id}")),
        ]);
    }
    table
}
