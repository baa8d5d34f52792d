//! `roadstead plan`: runs the engine on manifests or on a cluster's state, and prints its decisions.

mod live;
mod output;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use roadstead_offline::plan::plan;

use super::files;
use super::target::{Target, parse_namespace};

#[derive(clap::Args)]
#[command(
    after_help = "To try a change against what a cluster has now:\n  roadstead plan --live -f new-quota.yaml"
)]
pub struct Args {
    /// Files or folders of YAML or JSON, or - for standard input. A later manifest of an object replaces an
    /// earlier one.
    #[arg(short = 'f', long = "filename", value_name = "FILE", required_unless_present = "live", num_args = 1..)]
    files: Vec<PathBuf>,
    /// Start from the cluster's current state, and apply the files on top of it.
    #[arg(long)]
    live: bool,
    /// Read subfolders too.
    #[arg(short = 'R', long)]
    recursive: bool,
    /// The namespace of objects that name none [default: "default", or with --live the context's namespace].
    #[arg(short, long, value_parser = parse_namespace)]
    namespace: Option<String>,
    /// The time to plan for, such as 2026-06-01T12:00:00Z [default: now].
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    now: Option<Timestamp>,
    /// The output format.
    #[arg(short, long, value_enum, default_value_t = Format::Table)]
    output: Format,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Yaml,
}

fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    text.parse().map_err(|_| "write the time with its zone, such as 2026-06-01T12:00:00Z")
}

pub async fn run(args: Args) -> Result<()> {
    let (mut manifests, mut workers, mut namespace) =
        (Default::default(), Default::default(), "default".to_owned());
    if args.live {
        let api = args.target.connect().await?;
        (manifests, workers) = live::read(&api).await?;
        namespace = api.client.default_namespace().into();
    }
    files::read(&args.files, args.recursive, &args.namespace.unwrap_or(namespace), &mut manifests)?;
    let nothing_read = manifests.objects.is_empty();
    let (plan, problems) = plan(manifests, workers, args.now.unwrap_or_else(Timestamp::now));
    files::report(&problems);
    let plan = plan.context("no plan was made")?;
    // Empty input is more often a failed export than a real question.
    ensure!(!nothing_read, "found no queues, Workloads or queued Jobs: is it the right input?");
    let text = match args.output {
        Format::Table => output::tables(&plan),
        Format::Json => format!("{:#}", output::json(&plan)),
        Format::Yaml => serde_saphyr::to_string(&output::json(&plan))?.trim_end().into(),
    };
    super::print(text).context("cannot write the plan")
}
