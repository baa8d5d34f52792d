//! Starts or connects to the sandbox on which a race runs, and measures what the race costs there: the controllers'
//! CPU time and memory, and writes to the API servers.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use futures::future::try_join_all;
use kube::config::Kubeconfig;
use serde::Serialize;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::cluster::Cluster;
use crate::manifests::object;

const SIMULATED: &str = "roadstead.dev/simulated";

pub struct Testbed {
    pub manager: Cluster,
    pub workers: Vec<Cluster>,
    pub controllers: BTreeSet<u32>,
    /// The prefix of the name of every object that the race creates.
    pub name: String,
    sandbox: Option<Child>,
}

impl Testbed {
    pub async fn start(workers: usize) -> anyhow::Result<Self> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_roadstead"));
        command.args(["sandbox", "--output=json", "--stop-with-stdin", &format!("--workers={workers}")]);
        let mut sandbox = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut output = BufReader::new(sandbox.stdout.take().context("no output")?).lines();
        let line = output.next_line().await?.context("the sandbox did not start")?;
        let description: Value = serde_json::from_str(&line)?;
        let kubeconfig = Path::new(description["kubeconfig"].as_str().context("no kubeconfig")?);
        let controllers = controllers_in(kubeconfig.parent().unwrap_or(kubeconfig))?;
        Ok(Self { sandbox: Some(sandbox), ..Self::existing(kubeconfig, controllers).await? })
    }

    pub async fn existing(file: &Path, controllers: BTreeSet<u32>) -> anyhow::Result<Self> {
        for process in &controllers {
            let program = Path::new("/proc").join(process.to_string()).join("comm");
            let program = std::fs::read_to_string(program).ok();
            let program = program.with_context(|| format!("process {process} is not running"))?;
            eprintln!("Measuring process {process}, {}.", program.trim_end());
        }
        let kubeconfig = Kubeconfig::read_from(file)?;
        let names = || kubeconfig.contexts.iter().map(|context| context.name.as_str());
        let is_a_sandbox = names().any(|name| name == "manager");
        ensure!(is_a_sandbox, "{} has no context named manager: give a sandbox's kubeconfig", file.display());
        let mut workers = Vec::new();
        for name in names().filter(|name| name.starts_with("worker-")) {
            workers.push(Cluster::connect(&kubeconfig, name).await?);
        }
        let (manager, name) =
            (Cluster::connect(&kubeconfig, "manager").await?, format!("race-{:04x}", fastrand::u16(..)));
        let testbed = Self { manager, workers, controllers, name, sandbox: None };
        for cluster in testbed.clusters() {
            check(cluster).await.with_context(|| format!("cannot race on {}", cluster.name))?;
        }
        Ok(testbed)
    }

    pub fn clusters(&self) -> impl Iterator<Item = &Cluster> {
        [&self.manager].into_iter().chain(&self.workers)
    }

    /// Stops a sandbox that `start` started. `wait` closes the sandbox's standard input, which stops it.
    pub async fn close(self) -> std::io::Result<()> {
        match self.sandbox {
            Some(mut sandbox) => sandbox.wait().await.map(drop),
            None => Ok(()),
        }
    }
}

/// Checks that the cluster is a sandbox, and serves Workloads.
/// A real cluster may be on loopback too, through a tunnel, and must not get thousands of objects.
async fn check(cluster: &Cluster) -> anyhow::Result<()> {
    let is_simulated = cluster.has_any(&object("Node", None, ""), SIMULATED).await?;
    ensure!(is_simulated, "it has no node labelled {SIMULATED}: give a sandbox's kubeconfig");
    match cluster.has_any(&object("Workload", None, ""), "").await {
        Err(kube::Error::Api(refusal)) if refusal.code == 404 => {
            bail!("it serves no Workloads: install your controller's CRDs, and start it")
        }
        listed => Ok(listed.map(drop)?),
    }
}

/// Returns the IDs of a sandbox's controllers: the `roadstead` processes whose working directory is under `folder`.
fn controllers_in(folder: &Path) -> std::io::Result<BTreeSet<u32>> {
    let controller = |process: std::fs::DirEntry| {
        let link = |name| process.path().join(name).read_link().ok();
        let is_one = link("cwd")?.starts_with(folder) && link("exe")?.ends_with("roadstead");
        process.file_name().to_str()?.parse().ok().filter(|_| is_one)
    };
    Ok(std::fs::read_dir("/proc")?.flatten().filter_map(controller).collect())
}

const TICKS_PER_SECOND: f64 = 100.0;
/// The API servers are quiet once they have had no write for this long.
const QUIET: Duration = Duration::from_secs(3);

pub struct Meter<'a> {
    testbed: &'a Testbed,
    start: Instant,
    writes: u64,
    ticks: u64,
}

/// CPU time and memory are summed over the controllers, and are `None` if no controller process is known.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cost {
    cpu_seconds: Option<f64>,
    peak_mebibytes: Option<u64>,
    writes_each: f64,
}

impl<'a> Meter<'a> {
    pub async fn start(testbed: &'a Testbed) -> anyhow::Result<Self> {
        Ok(Self {
            testbed,
            writes: writes_once_quiet(testbed).await?,
            ticks: ticks(testbed)?,
            start: Instant::now(),
        })
    }

    pub fn seconds(&self) -> f64 {
        hundredths(self.start.elapsed().as_secs_f64())
    }

    /// Returns the cost of `count` jobs, including the status updates and events that follow their start.
    pub async fn cost(self, count: usize) -> anyhow::Result<Cost> {
        let (writes, is_known) =
            (writes_once_quiet(self.testbed).await?, !self.testbed.controllers.is_empty());
        let peak = |status: &str| status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok();
        Ok(Cost {
            cpu_seconds: is_known.then_some((ticks(self.testbed)? - self.ticks) as f64 / TICKS_PER_SECOND),
            peak_mebibytes: is_known.then_some(sum(self.testbed, "status", peak)? >> 10),
            writes_each: hundredths(writes.saturating_sub(self.writes) as f64 / count as f64),
        })
    }
}

pub fn hundredths(figure: f64) -> f64 {
    (figure * 100.0).round() / 100.0
}

async fn writes_once_quiet(testbed: &Testbed) -> anyhow::Result<u64> {
    let mut before = None;
    loop {
        let writes = try_join_all(testbed.clusters().map(|cluster| cluster.writes())).await?.iter().sum();
        if before.replace(writes) == Some(writes) {
            return Ok(writes);
        }
        tokio::time::sleep(QUIET).await;
    }
}

fn ticks(testbed: &Testbed) -> anyhow::Result<u64> {
    sum(testbed, "stat", |stat| {
        let user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        user_and_system.map(|ticks| ticks.parse::<u64>().ok()).sum()
    })
}

fn sum(testbed: &Testbed, file: &str, figure: impl Fn(&str) -> Option<u64>) -> anyhow::Result<u64> {
    let of = |process| {
        let text = std::fs::read_to_string(format!("/proc/{process}/{file}")).ok();
        text.and_then(|text| figure(&text)).with_context(|| format!("process {process} is not running"))
    };
    testbed.controllers.iter().map(of).sum()
}
