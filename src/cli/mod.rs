//! The command line: each command's arguments and output. The doc comments on arguments are the `--help` texts.

mod admin;
mod cancel;
mod ce;
mod cordon;
mod dashboard;
mod demo;
mod files;
mod get;
mod hold;
mod join;
mod kubectl_plugin;
mod logs;
mod plan;
#[cfg(test)]
mod reference;
mod run;
mod sandbox;
mod selection;
mod simulate;
mod table;
mod target;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::block_in_place;

pub use self::target::parse_namespace;

/// One queue for batch jobs across many Kubernetes clusters.
#[derive(Parser)]
#[command(name = "roadstead", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show the tree of cohorts and queues, with their quota and usage.
    #[command(alias = "queue")]
    Queues(get::Listing),
    /// List jobs, with their state, position and cluster.
    #[command(alias = "job")]
    Jobs(get::jobs::Args),
    /// Show a job's state, why it is waiting, and what would let it start.
    Explain(get::explain::Args),
    /// Print the logs of a job's pods, from whichever cluster runs it.
    Logs(logs::Args),
    /// List the worker clusters, with their health, capacity and jobs.
    #[command(alias = "cluster")]
    Clusters(get::Listing),
    /// Add up GPU-hours and CPU-hours by queue, cluster or user.
    Usage(get::usage::Args),
    /// Show what is spent and left of each budget, and when it will run out.
    #[command(alias = "budget")]
    Budgets(get::Listing),
    /// List reservations and maintenance windows.
    #[command(alias = "reservation")]
    Reservations(get::Listing),
    /// Serve a live page of queues, workers and jobs, on this machine.
    Dashboard(dashboard::Args),
    /// Keep jobs, or all the jobs of a queue, from starting.
    Hold(hold::Args),
    /// Let held jobs or a held queue continue.
    Release(hold::Subject),
    /// Delete jobs, whether they wait or run.
    Cancel(cancel::Args),
    /// Show what would be admitted and preempted, given manifests, a live cluster, or both.
    Plan(plan::Args),
    /// Try quotas and policies on a trace, or on generated jobs, in virtual time.
    Simulate(simulate::Args),
    /// Make one cluster a worker of another.
    Join(Box<join::Args>),
    /// Remove a worker from its manager, and delete what join created.
    Leave(join::LeaveArgs),
    /// Stop sending jobs to a worker cluster, now or for a maintenance window. With --drain or --lost, also move its jobs.
    Cordon(cordon::Args),
    /// Send jobs to a worker cluster again.
    Uncordon(cordon::Worker),
    /// List or delete a worker's jobs that this cluster has no record of, as after a restore from backup.
    Strays(get::strays::Args),
    /// Run the jobs of an HTCondor-CE, as a batch system for its BLAHP.
    Ce(ce::Args),
    /// Run the controller.
    Run(run::Args),
    /// Check an installation, or show what a switch from Kueue would change.
    Doctor(admin::Doctor),
    /// Remove the webhooks and finalizers of a controller that has been stopped.
    Uninstall(admin::Uninstall),
    /// Start a manager and its workers on this machine, and leave them up for kubectl.
    Sandbox(sandbox::Args),
    /// Watch jobs being queued, placed, run and preempted in a sandbox.
    Demo,
    /// Print a shell completion script.
    Completion(kubectl_plugin::Completion),
}

pub fn main() -> ExitCode {
    let is_broken_pipe = |error: &anyhow::Error| {
        error.downcast_ref::<std::io::Error>().is_some_and(|it| it.kind() == ErrorKind::BrokenPipe)
    };
    match parse().and_then(|command| command.map_or(Ok(()), execute)) {
        Err(error) if !is_broken_pipe(&error) => {
            eprint(format!("error: {error:#}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Parses the command line. Returns `None` after answering kubectl's request for completions.
fn parse() -> anyhow::Result<Option<Command>> {
    let arguments: Vec<_> = std::env::args_os().collect();
    let is_plugin = kubectl_plugin::is_invoked_as(&arguments, kubectl_plugin::PLUGIN_NAME);
    let command = Cli::command().bin_name(if is_plugin { "kubectl roadstead" } else { "roadstead" });
    if kubectl_plugin::is_invoked_as(&arguments, kubectl_plugin::COMPLETER_NAME) {
        return Ok(kubectl_plugin::complete(&command, arguments).map(|()| None)?);
    }
    let arguments = kubectl_plugin::move_subcommand_first(&command, arguments);
    Ok(Some(Cli::from_arg_matches(&command.get_matches_from(arguments))?.command))
}

fn execute(command: Command) -> anyhow::Result<()> {
    // The API server is the bottleneck, so more threads would only cost memory.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(async {
        match command {
            Command::Run(args) => block_in_place(|| run::run(args, Handle::current())),
            Command::Doctor(args) => admin::doctor(args).await,
            Command::Uninstall(args) => admin::uninstall(args).await,
            Command::Queues(args) => get::queues::run(args).await,
            Command::Jobs(args) => get::jobs::run(args).await,
            Command::Explain(args) => get::explain::run(args).await,
            Command::Logs(args) => logs::run(args).await,
            Command::Clusters(args) => get::clusters::run(args).await,
            Command::Usage(args) => get::usage::run(args).await,
            Command::Budgets(args) => get::budgets::run(args).await,
            Command::Reservations(args) => get::reservations::run(args).await,
            Command::Cancel(args) => cancel::run(args).await,
            Command::Dashboard(args) => dashboard::run(args).await,
            Command::Hold(args) => hold::hold(args).await,
            Command::Release(subject) => subject.apply(hold::Action::Release).await,
            Command::Plan(args) => plan::run(args).await,
            Command::Simulate(args) => simulate::run(&args),
            Command::Completion(args) => kubectl_plugin::print_script(args, Cli::command()),
            Command::Ce(args) => ce::run(args).await,
            Command::Join(args) => join::run(*args).await,
            Command::Leave(args) => join::leave(args).await,
            Command::Cordon(args) => cordon::cordon(args).await,
            Command::Uncordon(worker) => cordon::uncordon(worker).await,
            Command::Strays(args) => get::strays::run(args).await,
            Command::Sandbox(args) => sandbox::run(args).await,
            Command::Demo => demo::run().await,
        }
    });
    // A download or a read of standard input may be blocked, and is not worth waiting for.
    runtime.shutdown_background();
    result
}

/// Runs `work` until it ends. Returns `None` if SIGINT or SIGTERM comes first.
async fn until_signal<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<Option<T>> {
    let stopped = shutdown_signal()?;
    tokio::select! {
        result = work => result.map(Some),
        () = stopped => Ok(None),
    }
}

fn shutdown_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

fn parse_duration(text: &str) -> Result<Duration, String> {
    let parsed = serde_json::from_value::<roadstead_api::time::Duration>(text.into());
    parsed.map(|duration| duration.0.unsigned_abs()).map_err(|error| error.to_string())
}

fn parse_time(text: &str) -> Result<jiff::Timestamp, &'static str> {
    text.parse().map_err(|_| "write the time with its zone, such as 2026-06-01T12:00:00Z")
}

/// Prints a line. Unlike `println!`, it does not panic when the pipe is closed.
fn print(line: impl std::fmt::Display) -> std::io::Result<()> {
    writeln!(std::io::stdout(), "{line}")
}

/// Prints text to standard error, with its control characters replaced.
fn eprint(text: impl AsRef<str>) {
    let lines: Vec<_> = text.as_ref().lines().map(table::sanitize).collect();
    let _ = writeln!(std::io::stderr(), "{}", lines.join("\n"));
}
