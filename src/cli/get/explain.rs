//! `roadstead explain`: shows one job's state, why it is waiting, and what would let it start.

use roadstead_api::visibility::{Explanation, JobState, QuotaHolder};
use roadstead_model::messages::counted;
use roadstead_model::resources::format_amount;
use serde_json::json;

use super::{Page, Printing, style_of};
use crate::cli::table::{BAD, GOOD, STRONG, Table, paint, sanitize};
use crate::cli::target::{ObjectName, Target};
use crate::visibility_client::display;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: ObjectName,
    #[command(flatten)]
    printing: Printing,
    #[command(flatten)]
    target: Target,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let api = args.target.connect().await?;
    let job = args.job.resolve(&api)?;
    let page = |explanation: &_, wide| Page::Text(text(explanation, wide));
    args.printing.show(async || api.explain(&job).await, |explanation| json!(explanation), page).await
}

/// Formats an explanation. The timeline of a waiting job is shown only if `wide`.
fn text(explanation: &Explanation, wide: bool) -> String {
    let Explanation { job, never_fits, flavors, clusters, holders, preemption, remedies, timeline, .. } =
        explanation;
    let namespace = job.metadata.namespace.as_deref().unwrap_or_default();
    let name = format!("{} {namespace}/{}", job.job.kind, job.job.name);
    let mut summary = vec![
        paint(&sanitize(&format!("{name} {}", display::headline(explanation))), STRONG),
        format!("{}: {}", paint(&sanitize(&job.reason), style_of(job.state)), sanitize(&job.message)),
    ];
    summary.extend(never_fits.then(|| paint(display::NEVER_FITS, BAD)));
    summary.extend(display::start_forecast(job).iter().map(|it| sanitize(it)));
    let user = job.user.as_ref().map(|user| format!(" Submitted by {user}.")).unwrap_or_default();
    let requests_line =
        || sanitize(&format!("Priority {}; {}.{user}", job.priority, display::requests(&job.requests)));
    summary.extend((!job.requests.is_empty()).then(requests_line));

    let flavors = flavors.iter().map(|fit| {
        (fit.fits, vec![fit.flavor.clone(), format!("pod set {}", fit.pod_set), fit.message.clone()])
    });
    let clusters = clusters.iter().map(|it| (it.fits, vec![it.name.clone(), it.message.clone()]));
    let timeline = timeline.iter().filter(|_| wide || job.state != JobState::Waiting);
    let sections = [
        section("Flavors", fit_table(flavors)),
        section("Worker clusters", fit_table(clusters)),
        section("Who holds the quota", rows(holders.iter().flat_map(holder_rows))),
        section("Why it does not preempt", rows(preemption.iter().map(|it| vec![it.clone()]))),
        section("What would let it start", rows(remedies.iter().map(|it| vec![it.clone()]))),
        section(
            "Timeline",
            rows(timeline.map(|it| vec![it.time.to_string(), it.reason.clone(), it.message.clone()])),
        ),
    ];
    [summary.join("\n")].into_iter().chain(sections.into_iter().flatten()).collect::<Vec<_>>().join("\n\n")
}

fn holder_rows(holder: &QuotaHolder) -> Vec<Vec<String>> {
    let QuotaHolder { cluster_queue, flavor, resource, amount, borrowed, job_count, jobs } = holder;
    let mut totals = vec![format!("in flavor {flavor}"), counted(*job_count, "job")];
    totals.extend(
        (borrowed.to_f64() > 0.0).then(|| format!("{} borrowed", format_amount(resource, borrowed.to_f64()))),
    );
    let name = format!("ClusterQueue {cluster_queue}");
    let mut rows = vec![vec![name, display::amount(resource, *amount), totals.join(", ")]];
    rows.extend(jobs.iter().map(|job| {
        let name = format!("  {} {}/{}", job.job.kind, job.namespace, job.job.name);
        let user = job.user.as_ref().map(|user| format!(", by {user}")).unwrap_or_default();
        vec![name, display::amount(resource, job.amount), display::priority_and_cluster(job) + &user]
    }));
    rows
}

fn rows(rows: impl Iterator<Item = Vec<String>>) -> Table {
    Table::new([]).with_rows(rows)
}

fn fit_table(rows: impl Iterator<Item = (bool, Vec<String>)>) -> Table {
    let mut table = Table::new([]);
    for (fits, cells) in rows {
        let (mark, style) = if fits { ("yes", GOOD) } else { ("no", BAD) };
        table.row([mark.into()].into_iter().chain(cells)).highlight(mark, style);
    }
    table
}

fn section(title: &str, table: Table) -> Option<String> {
    let lines: String =
        (!table.is_empty()).then(|| table.lines())?.iter().map(|it| format!("\n  {}", it.text)).collect();
    Some(paint(title, STRONG) + &lines)
}
