//! `roadstead reservations`: lists reservations and maintenance windows, from the next to start.

use roadstead_api::meta::ACTIVE;
use roadstead_api::policy::{FREE, OVERLAPS, ReservationSpec, ReservationStatus};
use roadstead_api::visibility::ReservationSummary;
use roadstead_model::messages::list;

use super::{Listing, Page, items, or_dash};
use crate::cli::table::Table;
use crate::visibility_client::display;

pub async fn run(Listing { namespaces, selector, printing, target }: Listing) -> anyhow::Result<()> {
    let api = target.connect().await?;
    let scope = namespaces.or_all_visible(&api).await;
    let fetch = async || {
        let mut all = api.reservations(&scope, &selector).await?;
        all.sort_by_key(|it| (it.status.start.is_none(), it.status.start));
        Ok(all)
    };
    let page = |all: &Vec<_>, wide| match all.is_empty() {
        true => Page::Empty("No reservations found.".into()),
        false => Page::Table(table(all, wide)),
    };
    printing.show(fetch, items, page).await
}

fn table(all: &[ReservationSummary], wide: bool) -> Table {
    let columns = ["NAME", "IN", "RESERVES", "FOR", "START", "END", "REPEAT", "STATE"];
    let wide_columns = ["USED"].into_iter().filter(|_| wide);
    let rows = all.iter().map(|summary @ ReservationSummary { metadata, spec, status, .. }| {
        let reserves =
            if spec.maintenance { "everything".into() } else { display::requests(&spec.resources) };
        let mut cells = vec![metadata.name.clone(), scope(spec), reserves, members(summary)];
        cells.extend([
            or_dash(status.start),
            or_dash(status.end),
            or_dash(spec.repeat.map(|it| format!("{it:?}"))),
        ]);
        cells.push(or_dash(status.conditions.get(ACTIVE).map(|active| &active.reason)));
        cells.extend(wide.then(|| or_dash(Some(display::requests(&status.used)))));
        cells.into_iter().chain([problems(status)]).collect()
    });
    Table::new(columns.into_iter().chain(wide_columns).chain(["NOTES"])).with_rows(rows)
}

fn scope(ReservationSpec { cluster_queue, cohort, cluster, .. }: &ReservationSpec) -> String {
    let parts = [("clusterqueue", cluster_queue), ("cohort", cohort), ("cluster", cluster)];
    let named = parts.into_iter().filter_map(|(kind, name)| Some(format!("{kind}/{}", name.as_ref()?)));
    Vec::from_iter(named).join(",")
}

fn members(ReservationSummary { spec, restricted, .. }: &ReservationSummary) -> String {
    let namespaces = spec.namespaces.iter().map(|name| format!("namespace/{name}"));
    let named = Vec::from_iter(namespaces.chain(spec.users.iter().map(|name| format!("user/{name}"))));
    match &named[..] {
        [] if spec.maintenance => "maintenance".into(),
        [] if *restricted => "others".into(),
        [] => "everyone".into(),
        _ => list(named.iter(), ","),
    }
}

fn problems(ReservationStatus { conditions, .. }: &ReservationStatus) -> String {
    let inactive = conditions.get(ACTIVE).filter(|it| !it.is_true() && it.reason != OVERLAPS);
    let all = [inactive, conditions.get_if_true(OVERLAPS), conditions.get(FREE).filter(|it| !it.is_true())];
    Vec::from_iter(all.into_iter().flatten().map(|it| it.message.as_str())).join(" ")
}
