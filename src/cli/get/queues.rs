//! `roadstead queues`: shows the tree of cohorts, ClusterQueues and LocalQueues, with their usage.

use roadstead_api::visibility::{QueueSummary, QueueType};

use super::{BarRows, Listing, Page, bars, items};
use crate::cli::table::Table;
use crate::visibility_client::{Scope, display};

pub async fn run(args: Listing) -> anyhow::Result<()> {
    let api = args.target.connect().await?;
    let scope = args.namespaces.or_all_visible(&api).await;
    let page = |queues: &Vec<_>, wide| match &scope {
        _ if !queues.is_empty() => Page::Table(table(queues, wide)),
        _ if !args.selector.is_empty() => Page::Empty("No queues found with those labels.".into()),
        Scope::Namespace(name) => Page::Empty(format!("No queues found in namespace {name}.")),
        Scope::All => Page::Empty("No queues found.".into()),
    };
    args.printing.show(async || api.queues(&scope, &args.selector).await, items, page).await
}

fn table(queues: &[QueueSummary], wide: bool) -> Table {
    let mut table = Table::new(["NAME", "KIND", "WAITING", "RUNNING", "RESOURCE", "FLAVOR", "USAGE", "NOTE"]);
    for (queue, [branch, indent]) in queues.iter().zip(tree_prefixes(queues)) {
        let QueueSummary { metadata, type_, inactive, waiting, reserving, weighted_share, resources, .. } =
            queue;
        let namespace = metadata.namespace.as_ref().map(|it| format!("{it}/")).unwrap_or_default();
        let first = vec![
            format!("{branch}{namespace}{}", metadata.name),
            format!("{type_:?}"),
            waiting.to_string(),
            reserving.to_string(),
        ];
        let bars = bars(resources, wide);
        let share =
            weighted_share.filter(|share| *share > 0 && *type_ != QueueType::LocalQueue).map(display::share);
        let inactive_note = inactive
            .as_ref()
            .map(|why| if wide { format!("{}: {}", why.reason, why.message) } else { why.reason.clone() });
        let notes = share.into_iter().chain(inactive_note).collect();
        BarRows { first, indent, bars, notes, is_healthy: inactive.is_none() }.add_to(&mut table, "borrowed");
    }
    table
}

/// Returns two tree prefixes for each queue: one for the row with its name, and one for its further rows.
fn tree_prefixes(queues: &[QueueSummary]) -> Vec<[String; 2]> {
    /// Deeper queues are drawn at this depth.
    const MAX_DEPTH: usize = 32;
    let (mut prefixes, mut continues) = (Vec::new(), Vec::<bool>::new());
    for depth in queues.iter().rev().map(|queue| queue.depth.min(MAX_DEPTH)) {
        let has_children = continues.len() > depth;
        continues.resize(depth, false);
        let line = |continues: &bool| if *continues { "│  " } else { "   " };
        let branch = continues.split_last().map(|(has_sibling, above)| {
            above.iter().map(line).chain([if *has_sibling { "├─ " } else { "└─ " }]).collect()
        });
        prefixes
            .push([branch.unwrap_or_default(), continues.iter().chain([&has_children]).map(line).collect()]);
        if let Some(level) = continues.last_mut() {
            *level = true;
        }
    }
    prefixes.reverse();
    prefixes
}
