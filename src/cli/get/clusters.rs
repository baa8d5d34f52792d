//! `roadstead clusters`.

use roadstead_api::visibility::ClusterSummary;
use roadstead_controller::multikueue::stray_advice;
use roadstead_model::messages::counted;

use super::{Page, Printing, add_bars, items, or_dash};
use crate::cli::table::Table;
use crate::cli::target::{Namespaces, Target};
use crate::visibility_client::shown::Bar;
use crate::visibility_client::{Within, shown};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    namespaces: Namespaces,
    /// Only the MultiKueueClusters with these labels, such as region=eu.
    #[arg(short = 'l', long, default_value = "", hide_default_value = true)]
    selector: String,
    #[command(flatten)]
    printing: Printing,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let inquiry = args.target.connect().await?;
    let within = args.namespaces.or_widest(&inquiry).await;
    let page = |clusters: &Vec<_>, wide| match &within {
        _ if !clusters.is_empty() => Page::Table(table(clusters, wide)),
        _ if !args.selector.is_empty() => Page::Empty("No worker clusters found with those labels.".into()),
        Within::Namespace(name) => {
            Page::Empty(format!("No queue of namespace {name} leads to a worker cluster."))
        }
        Within::All => Page::Empty("No worker clusters found.".into()),
    };
    args.printing.show(async || inquiry.clusters(&within, &args.selector).await, items, page).await
}

fn table(clusters: &[ClusterSummary], wide: bool) -> Table {
    let leading = ["NAME", "HEALTH", "JOBS", "OFFERS"].into_iter().chain(wide.then_some("FLEETS"));
    let mut table = Table::new(leading.chain(["RESOURCE", "FLAVOR", "ROOM IN USE", "NOTE"]));
    for ClusterSummary { metadata, health, connected, fleets, placed, offered, unreachable, strays, room } in
        clusters
    {
        let mut first =
            vec![metadata.name.clone(), health.reason.clone(), placed.to_string(), offered.to_string()];
        first.extend(wide.then(|| or_dash(Some(fleets.join(",")))));
        let (rest, each) = (vec![String::new(); first.len()], room.iter().flatten());
        let bars = if wide { each.map(Bar::from).collect() } else { shown::principal(each) };
        let is_ready = health.reason == "Ready";
        let hidden = (*connected && room.is_none()).then(|| "It hides its quota.".into());
        let unseen = (*unreachable > 0).then(|| {
            let (jobs, name) = (counted(*unreachable, "job"), &metadata.name);
            format!("{jobs} there cannot be seen. If it is gone for good: `roadstead cordon {name} --lost`.")
        });
        let stray = (!strays.is_empty()).then(|| stray_advice(&metadata.name, strays.len()));
        let remarks = [(!is_ready).then(|| health.message.clone()).or(hidden), unseen, stray];
        let remarks = remarks.into_iter().flatten().collect();
        add_bars(&mut table, [first, rest], &bars, "by others", remarks, is_ready);
    }
    table
}
