//! `roadstead plan`.

mod files;
mod output;

use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use roadstead_api::validation::is_dns_label;

use crate::plan::plan;

/// How many errors, and how many warnings, are shown.
const SHOWN: usize = 20;

#[derive(clap::Args)]
#[command(after_help = "\
To try a change of quota against what a cluster has now:
  kubectl get -A -o yaml ns,limits,runtimeclasses,pc,rf,co,cq,qp,lq,ac,mkconf,mkc,fp,wpc,workloads > now.yaml
  roadstead plan -f now.yaml -f new-quota.yaml")]
pub struct Args {
    /// Files or folders of YAML or JSON, or - for standard input. A later manifest of an object replaces an
    /// earlier one.
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true, num_args = 1..)]
    files: Vec<PathBuf>,
    /// Read the folders inside folders too.
    #[arg(short = 'R', long)]
    recursive: bool,
    /// The namespace of objects that name none.
    #[arg(short, long, default_value = "default")]
    namespace: String,
    /// The time to plan for, such as 2026-06-01T12:00:00Z [default: the present].
    #[arg(long, value_name = "TIME", value_parser = time)]
    now: Option<Timestamp>,
    /// How to show the plan.
    #[arg(short, long, value_enum, default_value_t = Format::Table)]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

fn time(text: &str) -> Result<Timestamp, &'static str> {
    text.parse().map_err(|_| "write it with its zone, such as 2026-06-01T12:00:00Z")
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    ensure!(is_dns_label(&args.namespace), "--namespace must be 1 to 63 lower-case letters, digits or '-'");
    let manifests = files::read(&args.files, args.recursive, &args.namespace)?;
    let nothing_read = manifests.objects.is_empty();
    let (plan, problems) = plan(manifests, args.now.unwrap_or_else(Timestamp::now));
    report("warning", &problems.warnings);
    report("error", &problems.errors);
    let plan = plan.context("no plan was made")?;
    // That is more often a failed export than a question.
    ensure!(!nothing_read, "found no queues, Workloads or queued Jobs: is it the right input?");
    let text = match args.output {
        Format::Table => output::tables(&plan),
        Format::Json => format!("{:#}", output::json(&plan)),
    };
    match super::say(text) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot write the plan"),
        _ => Ok(()),
    }
}

fn report(level: &str, problems: &[String]) {
    let more =
        problems.len().checked_sub(SHOWN).filter(|more| *more > 0).map(|more| format!("and {more} more"));
    for problem in problems.iter().take(SHOWN).chain(&more) {
        let _ = writeln!(std::io::stderr(), "{level}: {}", output::printable(problem));
    }
}
