//! Arguments, wiring and output of each command.

mod cordon;
mod demo;
mod plan;
mod run;
mod sandbox;
mod target;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};

/// One queue for batch jobs across many Kubernetes clusters.
#[derive(Parser)]
#[command(name = "roadstead", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the controller.
    Run(run::Args),
    /// Show what would be admitted and preempted, from manifests and with no cluster.
    Plan(plan::Args),
    /// Send no new jobs to a worker cluster, and with --drain, move those that it has.
    Cordon(cordon::Args),
    /// Send jobs to a worker cluster again.
    Uncordon(cordon::Worker),
    /// Start a manager and its workers on this machine, and leave them up for kubectl.
    Sandbox(sandbox::Args),
    /// Watch jobs being queued, placed, run and preempted in a sandbox.
    Demo,
}

pub fn main() -> ExitCode {
    match execute(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(std::io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> anyhow::Result<()> {
    // The API server is the bottleneck, so more threads would only cost memory.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(async {
        match command {
            Command::Run(args) => run::run(args).await,
            Command::Plan(args) => plan::run(&args),
            Command::Cordon(args) => cordon::cordon(args).await,
            Command::Uncordon(worker) => cordon::uncordon(worker).await,
            Command::Sandbox(args) => sandbox::run(args).await,
            Command::Demo => demo::run().await,
        }
    });
    // A download or a read of standard input may be blocked, and is not worth waiting for.
    runtime.shutdown_background();
    result
}

/// Runs `work` until it ends, or until the process is asked to stop, which gives `None`.
async fn unless_stopped<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<Option<T>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        result = work => result.map(Some),
        _ = interrupt.recv() => Ok(None),
        _ = terminate.recv() => Ok(None),
    }
}

/// Prints a line. Unlike `println!`, it does not panic when the reader has gone.
fn say(line: impl std::fmt::Display) -> std::io::Result<()> {
    writeln!(std::io::stdout(), "{line}")
}
