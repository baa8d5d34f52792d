//! Benchmarks for a queue controller. Each "race" times one load pattern. The races use only the Kubernetes API, so
//! they can measure Kueue as well as Roadstead.

mod cluster;
mod manifests;
mod races;
mod testbed;

use std::path::PathBuf;

use anyhow::ensure;
use clap::{Parser, ValueEnum};

use self::races::Race;
use self::testbed::Testbed;

/// Benchmarks Roadstead in a new sandbox for each race, or any controller that is running on a sandbox of yours.
#[derive(Parser)]
#[command(name = "cargo bench --bench races --", bin_name = "cargo bench --bench races --")]
struct Args {
    /// The races to run. By default, all of them.
    races: Vec<Race>,
    /// How many Jobs, Workloads or pods, in place of each race's usual number: from 200 to a million.
    #[arg(long, value_parser = clap::value_parser!(u32).range(200..=1_000_000))]
    count: Option<u32>,
    /// The kubeconfig of your sandbox. The races leave their objects in the sandbox.
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The process ID of each controller, to measure its CPU time and memory. Requires exactly one race.
    #[arg(long, requires = "kubeconfig", value_delimiter = ',')]
    pid: Vec<u32>,
    /// Ignored. Cargo passes this flag to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let races = if args.races.is_empty() { Race::value_variants() } else { &args.races };
    ensure!(
        args.pid.is_empty() || races.len() == 1,
        "name one race with --pid, and give each a new sandbox: a process's peak memory lasts into the next"
    );
    for race in races {
        eprintln!("Running {}, which can take a few minutes.", serde_json::to_string(race)?);
        let testbed = match &args.kubeconfig {
            Some(kubeconfig) => Testbed::existing(kubeconfig, args.pid.iter().copied().collect()).await?,
            None => Testbed::start(race.workers()).await?,
        };
        let figures = race.run(&testbed, args.count.unwrap_or(race.usual_count()) as usize).await;
        testbed.close().await?;
        println!("{}", serde_json::to_string(&figures?)?);
    }
    Ok(())
}
