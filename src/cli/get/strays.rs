//! `roadstead strays`: lists or deletes strays, which are jobs on a worker that the manager has no record of.

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use roadstead_api::keys;
use roadstead_api::visibility::Stray;
use roadstead_model::cluster::{Key, Kind};
use serde_json::json;

use super::{Page, Printing, items, or_dash};
use crate::cli::print;
use crate::cli::table::{Table, sanitize};
use crate::cli::target::Target;
use crate::visibility_client::{Scope, VisibilityClient, display};

#[derive(clap::Args)]
#[command(after_help = "A stray is adopted if the same job is submitted here again.")]
pub struct Args {
    /// The name of the worker's MultiKueueCluster.
    cluster: String,
    /// Only these jobs, each as NAMESPACE/NAME.
    #[arg(value_name = "JOB")]
    jobs: Vec<String>,
    /// Stop and delete the jobs on the worker.
    #[arg(long, conflicts_with_all = ["output", "watch"])]
    delete: bool,
    #[command(flatten)]
    printing: Printing,
    #[command(flatten)]
    target: Target,
}

fn full_name(Stray { metadata, .. }: &Stray) -> String {
    format!("{}/{}", metadata.namespace.as_deref().unwrap_or_default(), metadata.name)
}

pub async fn run(args: Args) -> Result<()> {
    let (api, name) = (args.target.connect().await?, &args.cluster);
    let clusters = api.clusters(&Scope::All, "").await?;
    let Some(cluster) = clusters.iter().find(|cluster| cluster.metadata.name == *name) else {
        bail!("there is no worker cluster {name:?}: `roadstead clusters` lists them")
    };
    let health = &cluster.health.message;
    ensure!(cluster.connected, "{name} is not connected, so its jobs cannot be seen. {health}");
    if let Some(unknown) = args.jobs.iter().find(|job| cluster.strays.iter().all(|it| full_name(it) != **job))
    {
        bail!(
            "{name} has no stray {unknown:?}: `roadstead strays {name}` lists them, and each is named NAMESPACE/NAME"
        );
    }
    let is_selected = |stray: &Stray| args.jobs.is_empty() || args.jobs.contains(&full_name(stray));
    let no_strays = format!("{name} has no stray jobs.");
    if args.delete {
        let selected = Vec::from_iter(cluster.strays.iter().filter(|it| is_selected(it)));
        ensure!(
            !args.jobs.is_empty() || selected.iter().all(|it| it.manager.is_none()),
            "another manager sent some of the strays on {name}, and may only be down: name each job that is to be deleted"
        );
        if selected.is_empty() {
            return Ok(print(no_strays)?);
        }
        return delete(&api, name, &selected, &cluster.strays).await;
    }
    let fetch = async || {
        let clusters =
            api.clusters(&Scope::All, "").await?.into_iter().filter(|it| it.metadata.name == *name);
        Ok(Vec::from_iter(clusters.flat_map(|cluster| cluster.strays).filter(is_selected)))
    };
    let page = |strays: &Vec<_>, _| {
        if strays.is_empty() { Page::Empty(no_strays.clone()) } else { Page::Table(table(strays)) }
    };
    args.printing.show(fetch, items, page).await
}

/// Asks the controller to delete strays, by listing them in an annotation of the MultiKueueCluster. Strays that the
/// annotation already lists stay in it, if they still exist.
async fn delete(api: &VisibilityClient, cluster: &str, selected: &[&Stray], all: &[Stray]) -> Result<()> {
    let object = Key::global(cluster).of(Kind::MULTIKUEUE_CLUSTER);
    let stored = api.client.get(&object).await?;
    let already_listed =
        stored.as_ref().and_then(|it| it.meta.annotation(keys::DELETE_STRAYS)).unwrap_or_default();
    let is_listed =
        |stray: &&Stray| selected.contains(stray) || already_listed.split(',').any(|id| id == stray.id);
    let ids = Vec::from_iter(all.iter().filter(is_listed).map(|stray| stray.id.as_str())).join(",");
    api.merge_patch(&object, json!({"metadata": {"annotations": {keys::DELETE_STRAYS: ids}}})).await?;
    let report = |stray: &&Stray| {
        print(sanitize(&format!("{} {} is being deleted on {cluster}.", stray.kind, full_name(stray))))
    };
    Ok(selected.iter().try_for_each(report)?)
}

fn table(strays: &[Stray]) -> Table {
    let mut table = Table::new(["NAMESPACE", "NAME", "KIND", "STATE", "AGE", "SENT BY"]);
    for Stray { metadata, kind, state, manager, .. } in strays {
        table.row([
            or_dash(metadata.namespace.as_ref()),
            metadata.name.clone(),
            kind.clone(),
            format!("{state:?}"),
            display::age(metadata.creation_timestamp, Timestamp::now()),
            manager.as_ref().map_or_else(|| "this cluster".into(), |id| format!("manager {id}")),
        ]);
    }
    table
}
