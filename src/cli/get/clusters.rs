//! `roadstead clusters`: lists the workers, with their health and capacity.

use roadstead_api::visibility::ClusterSummary;
use roadstead_controller::multikueue::stray_advice;
use roadstead_model::messages::counted;

use super::{BarRows, Listing, Page, bars, items, or_dash};
use crate::cli::table::Table;
use crate::visibility_client::Scope;

pub async fn run(args: Listing) -> anyhow::Result<()> {
    let api = args.target.connect().await?;
    let scope = args.namespaces.or_all_visible(&api).await;
    let page = |clusters: &Vec<_>, wide| match &scope {
        _ if !clusters.is_empty() => Page::Table(table(clusters, wide)),
        _ if !args.selector.is_empty() => Page::Empty("No worker clusters found with those labels.".into()),
        Scope::Namespace(name) => {
            Page::Empty(format!("No queue of namespace {name} leads to a worker cluster."))
        }
        Scope::All => Page::Empty("No worker clusters found.".into()),
    };
    args.printing.show(async || api.clusters(&scope, &args.selector).await, items, page).await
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
        let bars = bars(room.iter().flatten(), wide);
        let is_ready = health.reason == "Ready";
        let hidden_note = (*connected && room.is_none()).then(|| "The worker hides its quota.".into());
        let unreachable_note = (*unreachable > 0).then(|| {
            let (jobs, name) = (counted(*unreachable, "job"), &metadata.name);
            format!("{jobs} there cannot be seen. If the worker is gone for good: `roadstead cordon {name} --lost`.")
        });
        let stray_note = (!strays.is_empty()).then(|| stray_advice(&metadata.name, strays.len()));
        let notes =
            [(!is_ready).then(|| health.message.clone()).or(hidden_note), unreachable_note, stray_note];
        let notes = notes.into_iter().flatten().collect();
        let rows = BarRows { first, indent: String::new(), bars, notes, is_healthy: is_ready };
        rows.add_to(&mut table, "by others");
    }
    table
}
