//! `roadstead queues`.

use roadstead_api::visibility::{QueueSummary, QueueType};

use super::{Page, Printing, add_bars, items};
use crate::cli::table::Table;
use crate::cli::target::{Namespaces, Target};
use crate::visibility_client::shown::Bar;
use crate::visibility_client::{Within, shown};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    namespaces: Namespaces,
    /// Only the ClusterQueues with these labels, such as team=vision.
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
    let page = |queues: &Vec<_>, wide| match &within {
        _ if !queues.is_empty() => Page::Table(table(queues, wide)),
        _ if !args.selector.is_empty() => Page::Empty("No queues found with those labels.".into()),
        Within::Namespace(name) => Page::Empty(format!("No queues found in namespace {name}.")),
        Within::All => Page::Empty("No queues found.".into()),
    };
    args.printing.show(async || inquiry.queues(&within, &args.selector).await, items, page).await
}

fn table(queues: &[QueueSummary], wide: bool) -> Table {
    let mut table = Table::new(["NAME", "KIND", "WAITING", "RUNNING", "RESOURCE", "FLAVOR", "USAGE", "NOTE"]);
    for (queue, [branch, trunk]) in queues.iter().zip(branches(queues)) {
        let QueueSummary { metadata, type_, inactive, waiting, reserving, weighted_share, resources, .. } =
            queue;
        let namespace = metadata.namespace.as_ref().map(|it| format!("{it}/")).unwrap_or_default();
        let first = vec![
            format!("{branch}{namespace}{}", metadata.name),
            format!("{type_:?}"),
            waiting.to_string(),
            reserving.to_string(),
        ];
        let rest = vec![trunk, String::new(), String::new(), String::new()];
        let bars = if wide { resources.iter().map(Bar::from).collect() } else { shown::principal(resources) };
        let share =
            weighted_share.filter(|share| *share > 0 && *type_ != QueueType::LocalQueue).map(shown::share);
        let fault = inactive
            .as_ref()
            .map(|it| if wide { format!("{}: {}", it.reason, it.message) } else { it.reason.clone() });
        add_bars(
            &mut table,
            [first, rest],
            &bars,
            "borrowed",
            share.into_iter().chain(fault).collect(),
            inactive.is_none(),
        );
    }
    table
}

/// For each, the lines that lead to its name, and those that pass by below it.
fn branches(queues: &[QueueSummary]) -> Vec<[String; 2]> {
    /// Deeper ones are drawn at this depth.
    const DEEPEST: usize = 32;
    let (mut drawn, mut goes_on) = (Vec::new(), Vec::<bool>::new());
    for depth in queues.iter().rev().map(|queue| queue.depth.min(DEEPEST)) {
        let has_children = goes_on.len() > depth;
        goes_on.resize(depth, false);
        let line = |goes_on: &bool| if *goes_on { "│  " } else { "   " };
        let branch = goes_on.split_last().map(|(has_sibling, above)| {
            above.iter().map(line).chain([if *has_sibling { "├─ " } else { "└─ " }]).collect()
        });
        drawn.push([branch.unwrap_or_default(), goes_on.iter().chain([&has_children]).map(line).collect()]);
        if let Some(own) = goes_on.last_mut() {
            *own = true;
        }
    }
    drawn.reverse();
    drawn
}
