//! `roadstead explain`.

use roadstead_api::visibility::{Explanation, JobState, QuotaHolder};
use roadstead_model::messages::counted;
use roadstead_model::resources::figure;
use serde_json::json;

use super::{Page, Printing, style_of};
use crate::cli::table::{BAD, GOOD, STRONG, Table, paint, printable};
use crate::cli::target::{Named, Target};
use crate::visibility_client::shown;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: Named,
    #[command(flatten)]
    printing: Printing,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let inquiry = args.target.connect().await?;
    let job = args.job.resolve(&inquiry)?;
    args.printing
        .show(async || inquiry.explain(&job).await, |it| json!(it), |it, wide| Page::Text(text(it, wide)))
        .await
}

/// A job that waits has its timeline shown only if `wide`.
fn text(explanation: &Explanation, wide: bool) -> String {
    let Explanation { job, never_fits, flavors, clusters, holders, preemption, remedies, timeline, .. } =
        explanation;
    let name = format!(
        "{} {}/{}",
        job.job.kind,
        job.metadata.namespace.as_deref().unwrap_or_default(),
        job.job.name
    );
    let mut opening = vec![
        paint(&printable(&format!("{name} {}", shown::headline(explanation))), STRONG),
        format!("{}: {}", paint(&printable(&job.reason), style_of(job.state)), printable(&job.message)),
    ];
    opening.extend(never_fits.then(|| paint(shown::NEVER_FITS, BAD)));
    opening.extend(shown::outlook(job).iter().map(|it| printable(it)));
    let asks = || printable(&format!("Priority {}; {}.", job.priority, shown::requests(&job.requests)));
    opening.extend((!job.requests.is_empty()).then(asks));

    let flavors = flavors
        .iter()
        .map(|it| (it.fits, vec![it.flavor.clone(), format!("pod set {}", it.pod_set), it.message.clone()]));
    let clusters = clusters.iter().map(|it| (it.fits, vec![it.name.clone(), it.message.clone()]));
    let timeline = timeline.iter().filter(|_| wide || job.state != JobState::Waiting);
    let sections = [
        section("Flavors", verdicts(flavors)),
        section("Worker clusters", verdicts(clusters)),
        section("Who holds the quota", rows(holders.iter().flat_map(holder))),
        section("Why it does not preempt", rows(preemption.iter().map(|it| vec![it.clone()]))),
        section("What would let it start", rows(remedies.iter().map(|it| vec![it.clone()]))),
        section(
            "Timeline",
            rows(timeline.map(|it| vec![it.time.to_string(), it.reason.clone(), it.message.clone()])),
        ),
    ];
    [opening.join("\n")].into_iter().chain(sections.into_iter().flatten()).collect::<Vec<_>>().join("\n\n")
}

fn holder(holder: &QuotaHolder) -> Vec<Vec<String>> {
    let QuotaHolder { cluster_queue, flavor, resource, amount, borrowed, job_count, jobs } = holder;
    let mut totals = vec![format!("in flavor {flavor}"), counted(*job_count, "job")];
    totals.extend(
        (borrowed.to_f64() > 0.0).then(|| format!("{} borrowed", figure(resource, borrowed.to_f64()))),
    );
    let mut rows = vec![vec![
        format!("ClusterQueue {cluster_queue}"),
        shown::amount(resource, *amount),
        totals.join(", "),
    ]];
    rows.extend(jobs.iter().map(|it| {
        let name = format!("  {} {}/{}", it.job.kind, it.namespace, it.job.name);
        vec![name, shown::amount(resource, it.amount), shown::tenure(it)]
    }));
    rows
}

fn rows(rows: impl Iterator<Item = Vec<String>>) -> Table {
    let mut table = Table::new([]);
    rows.for_each(|row| _ = table.row(row));
    table
}

fn verdicts(rows: impl Iterator<Item = (bool, Vec<String>)>) -> Table {
    let mut table = Table::new([]);
    for (fits, cells) in rows {
        let (mark, style) = if fits { ("yes", GOOD) } else { ("no", BAD) };
        table.row([mark.into()].into_iter().chain(cells)).accent(mark, style);
    }
    table
}

fn section(title: &str, table: Table) -> Option<String> {
    let lines: String =
        (!table.is_empty()).then(|| table.lines())?.iter().map(|it| format!("\n  {}", it.text)).collect();
    Some(paint(title, STRONG) + &lines)
}
