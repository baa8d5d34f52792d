//! `roadstead simulate`: loads a scenario, runs it with a progress display, and prints the results.

use std::io::{BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use roadstead_model::messages::counted;
use roadstead_offline::manifests::{Manifests, Problems};
use roadstead_offline::simulator::{self, NAMESPACE, Report, ReportTable, Results, Scenario, Simulation};

use super::files;
use super::table::{STRONG, Table, escape_formula, paint, sanitize};

/// A terminal gets a progress bar after this delay. Any other output gets a line at each interval.
const PROGRESS_BAR_DELAY: Duration = Duration::from_millis(500);
const PROGRESS_LOG_INTERVAL: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(
    after_help = "To see the plots:\n  roadstead simulate simulations/backfill.yaml -o html > report.html"
)]
pub struct Args {
    /// A file with a Scenario and its manifests, or - for standard input.
    scenario: PathBuf,
    /// Replay this file instead of the scenario's trace.
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Run only these variants [default: all].
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    variant: Vec<String>,
    /// Generate the jobs with this seed instead of the scenario's.
    #[arg(long)]
    seed: Option<u64>,
    /// The output format.
    #[arg(short, long, value_enum, default_value_t = Format::Table)]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    /// One self-contained page with plots.
    Html,
    /// A row for each start of each job, in order.
    Csv,
}

pub fn run(args: &Args) -> Result<()> {
    let simulation = load(args)?;
    let results = run_with_progress(&simulation);
    let report = Report::new(&simulation, &results);
    match args.output {
        Format::Table => super::print(tables(&report))?,
        Format::Json => super::print(serde_json::to_string_pretty(&report)?)?,
        Format::Html => super::print(simulator::html(&simulation, &results, &report)?)?,
        Format::Csv => {
            report.notes.iter().for_each(|note| super::eprint(sanitize(note)));
            write_starts(&simulation, &results)?;
        }
    }
    let unmet: Vec<_> =
        report.expectations.iter().filter(|it| !it.met).map(|it| it.finding.clone()).collect();
    let count = unmet.len();
    files::report(&Problems { errors: unmet, warnings: report.warnings() });
    ensure!(count == 0, "{} not met", counted(count, "expectation"));
    Ok(())
}

fn load(args: &Args) -> Result<Simulation> {
    let (name, bytes) = (files::name_of(&args.scenario), files::bytes(&args.scenario)?);
    let mut scenario_file = Manifests::default();
    scenario_file.read(&name, &bytes, NAMESPACE);
    let mut scenario = Scenario::find(scenario_file, &name).map_err(report_and_fail)?;
    scenario.spec.seed = args.seed.unwrap_or(scenario.spec.seed);
    scenario.select(&args.variant).map_err(|problem| anyhow!("--variant: {problem}"))?;
    if args.trace.is_some() && scenario.trace_files().len() != 1 {
        bail!("--trace: {name} has to name just one trace file, for this one to take its place");
    }

    let folder = args.scenario.parent().unwrap_or(Path::new(""));
    let included: Vec<_> = scenario.spec.manifests.iter().map(|path| folder.join(path)).collect();
    let mut manifests = Manifests::default();
    files::read(&included, false, NAMESPACE, &mut manifests)
        .map_err(|error| anyhow!(scenario.origin.message("spec.manifests", format!("{error:#}"))))?;
    manifests.read(&name, &bytes, NAMESPACE);
    let open = |file: &str| {
        let path = args.trace.clone().unwrap_or_else(|| folder.join(file));
        files::bytes(&path).map(|bytes| (files::name_of(&path), bytes)).map_err(|error| format!("{error:#}"))
    };
    let (simulation, warnings) = Simulation::prepare(scenario, manifests, &open).map_err(report_and_fail)?;
    files::report(&Problems { errors: Vec::new(), warnings });
    Ok(simulation)
}

fn report_and_fail(problems: Problems) -> anyhow::Error {
    files::report(&problems);
    anyhow!("nothing was simulated")
}

fn run_with_progress(simulation: &Simulation) -> Vec<Results> {
    let (ended_jobs, total) = (&AtomicU64::new(0), simulation.job_count() as u64);
    let (running, ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let is_running = |pause| ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout);
            let show = if std::io::stderr().is_terminal() { draw_progress } else { log_progress };
            show(ended_jobs, total, is_running)
        });
        let results = simulation.run(ended_jobs);
        drop(running);
        results
    })
}

fn draw_progress(ended_jobs: &AtomicU64, total: u64, is_running: impl Fn(Duration) -> bool) {
    if is_running(PROGRESS_BAR_DELAY) {
        let style = ProgressStyle::with_template("{bar:40} {human_pos} of {human_len} jobs, {eta} left");
        let bar = ProgressBar::new(total).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        while is_running(Duration::from_millis(100)) {
            bar.set_position(ended_jobs.load(Ordering::Relaxed));
        }
        bar.finish_and_clear();
    }
}

fn log_progress(ended_jobs: &AtomicU64, total: u64, is_running: impl Fn(Duration) -> bool) {
    let start = Instant::now();
    while is_running(PROGRESS_LOG_INTERVAL) {
        let (ended, seconds) = (ended_jobs.load(Ordering::Relaxed), start.elapsed().as_secs());
        super::eprint(format!("{ended} of {total} jobs have ended, after {seconds} s"));
    }
}

fn tables(report: &Report) -> String {
    let table = |ReportTable { title, header, rows, .. }: ReportTable| {
        let table = Table::new([]).with_rows([header].into_iter().chain(rows));
        format!("{}\n{}", paint(&sanitize(&title), STRONG), table.text())
    };
    let lines = |texts: Vec<String>| {
        Some(Vec::from_iter(texts.iter().map(|it| sanitize(it))).join("\n")).filter(|it| !it.is_empty())
    };
    let verdict = |met| if met { "met    " } else { "NOT MET" };
    let expectations = report.expectations.iter().map(|it| format!("{}  {}", verdict(it.met), it.says));
    let opening = lines(report.description.lines().map(String::from).chain(report.notes.clone()).collect());
    let tables = report.tables().into_iter().map(table);
    let parts = opening.into_iter().chain(tables).chain(lines(expectations.collect()));
    parts.collect::<Vec<_>>().join("\n\n")
}

fn write_starts(simulation: &Simulation, results: &[Results]) -> Result<()> {
    let mut output = csv::Writer::from_writer(BufWriter::new(std::io::stdout().lock()));
    for row in simulator::starts(simulation, results) {
        let written = output.write_record(row.iter().map(|cell| escape_formula(cell)));
        written.map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error.into(),
            other => anyhow!("{other:?}"),
        })?;
    }
    output.into_inner().map_err(csv::IntoInnerError::into_error)?.flush().context("cannot write the results")
}
