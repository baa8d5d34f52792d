//! `roadstead budgets`: shows the hours that are spent and left.

use roadstead_api::visibility::{BudgetHours, BudgetSummary};
use roadstead_model::resources::format_amount;

use super::{Listing, Page, items, or_dash};
use crate::cli::table::{BAD, Table};

pub async fn run(Listing { namespaces, selector, printing, target }: Listing) -> anyhow::Result<()> {
    let api = target.connect().await?;
    let scope = namespaces.or_all_visible(&api).await;
    let page = |budgets: &Vec<_>, wide| match budgets.is_empty() {
        true => Page::Empty("No budgets found.".into()),
        false => Page::Table(table(budgets, wide)),
    };
    printing.show(async || api.budgets(&scope, &selector).await, items, page).await
}

fn table(budgets: &[BudgetSummary], wide: bool) -> Table {
    let columns = [
        "NAME",
        "SUBJECT",
        "RESOURCE",
        "HOURS",
        "SPENT",
        "COMMITTED",
        "LEFT",
        "RUNS OUT",
        "PERIOD ENDS",
        "STATE",
    ];
    let mut table =
        Table::new(columns.into_iter().chain(["WHEN SPENT", "MESSAGE"].into_iter().filter(|_| wide)));
    for BudgetSummary { metadata, subject, when_spent, period_end, inactive, balances, .. } in budgets {
        for BudgetHours { user, resource, total, spent, left, committed, runs_out_at } in balances {
            let subject = user.as_ref().map_or_else(|| subject.to_string(), |user| format!("user/{user}"));
            let state =
                inactive.as_ref().map_or(if *left > 0.0 { "Active" } else { "Spent" }, |cause| &cause.reason);
            let mut cells = vec![metadata.name.clone(), subject, resource.clone()];
            cells.extend([total, spent, committed, left].map(|hours| format_amount(resource, *hours)));
            cells.extend([or_dash(*runs_out_at), or_dash(*period_end), state.into()]);
            let more = [format!("{when_spent:?}"), or_dash(inactive.as_ref().map(|cause| &cause.message))];
            table.row(cells.into_iter().chain(more.into_iter().filter(|_| wide))).highlight(" Spent", BAD);
        }
    }
    table
}
