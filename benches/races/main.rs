//! Races for a queue controller, which is seen only through the Kubernetes API.

mod cluster;
mod manifests;
mod meter;
mod races;
mod track;

use std::path::PathBuf;

use anyhow::ensure;
use clap::{Parser, ValueEnum};

use self::races::Race;
use self::track::Track;

/// Races Roadstead, in a new sandbox for each race, or any controller that is running on a sandbox of yours.
#[derive(Parser)]
#[command(name = "cargo bench --bench races --", bin_name = "cargo bench --bench races --")]
struct Args {
    /// By default, all of them.
    races: Vec<Race>,
    /// How many Jobs, Workloads or pods, in place of each race's usual number: from 200 to a million.
    #[arg(long, value_parser = clap::value_parser!(u32).range(200..=1_000_000))]
    count: Option<u32>,
    /// That of your sandbox. The races leave their objects in it.
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The process of each controller that takes part, to measure its CPU time and memory. Name one race with it.
    #[arg(long, requires = "kubeconfig", value_delimiter = ',')]
    pid: Vec<u32>,
    /// Cargo passes it.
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
        let track = match &args.kubeconfig {
            Some(kubeconfig) => Track::existing(kubeconfig, args.pid.iter().copied().collect()).await?,
            None => Track::start(race.workers()).await?,
        };
        let figures = race.run(&track, args.count.unwrap_or(race.usual_count()) as usize).await;
        track.close().await?;
        println!("{}", serde_json::to_string(&figures?)?);
    }
    Ok(())
}
