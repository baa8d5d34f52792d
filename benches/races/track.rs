//! The sandbox on which a race is run.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, ensure};
use kube::config::Kubeconfig;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::cluster::Cluster;

pub struct Track {
    pub manager: Cluster,
    pub workers: Vec<Cluster>,
    pub controllers: Vec<u32>,
    /// It starts the names of all that one race makes.
    pub name: String,
    sandbox: Option<Child>,
}

impl Track {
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

    pub async fn existing(file: &Path, controllers: Vec<u32>) -> anyhow::Result<Self> {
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
        Ok(Self { manager, workers, controllers, name, sandbox: None })
    }

    pub fn clusters(&self) -> impl Iterator<Item = &Cluster> {
        [&self.manager].into_iter().chain(&self.workers)
    }

    /// Waiting for a process closes its input.
    pub async fn close(self) -> std::io::Result<()> {
        match self.sandbox {
            Some(mut sandbox) => sandbox.wait().await.map(drop),
            None => Ok(()),
        }
    }
}

/// Each of a sandbox's processes works in a folder under its own.
fn controllers_in(folder: &Path) -> std::io::Result<Vec<u32>> {
    let controller = |process: std::fs::DirEntry| {
        let link = |name| process.path().join(name).read_link().ok();
        let is_one = link("cwd")?.starts_with(folder) && link("exe")?.ends_with("roadstead");
        process.file_name().to_str()?.parse().ok().filter(|_| is_one)
    };
    Ok(std::fs::read_dir("/proc")?.flatten().filter_map(controller).collect())
}
