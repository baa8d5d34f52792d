//! A fleet on this machine: real control planes, real controllers, and simulated nodes.

mod actor;
mod download;
mod examples;
mod fleet;
mod kubelet;
mod logs;
mod nodes;
mod plane;
mod ports;
mod processes;
mod ray;
mod tools;

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::future::try_join_all;
use indicatif::ProgressBar;
use roadstead_model::cluster::ApiError;
use tokio::task::JoinSet;

pub use self::nodes::NodePool;
pub use self::plane::Plane;
use self::ports::Ports;
use self::processes::Processes;
pub use self::ray::ray_job_of;
use self::tools::Tools;

pub const MANAGER: &str = "manager";

pub struct Options {
    pub workers: u8,
    /// A cluster for which none is given gets `NodePool::default`.
    pub nodes: Vec<NodePool>,
    /// Leaves out Roadstead: no controllers, no CRDs, and no fleet.
    pub bare: bool,
    /// Runs the stand-in for KubeRay, and installs its CRDs.
    pub has_ray: bool,
}

/// Dropping it ends every process and removes every file. So does the death of this process.
pub struct Sandbox {
    /// The manager comes first.
    pub planes: Vec<Plane>,
    /// It has a context for each cluster, and the manager's is current.
    pub kubeconfig: PathBuf,
    pub examples: PathBuf,
    pub kubectl: PathBuf,
    /// A folder for `PATH`, with kubectl, and this program under each of its names.
    pub programs: PathBuf,
    _actors: JoinSet<()>,
    processes: Processes,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Failed(String),
    #[error("cannot set up the sandbox: {0}")]
    Io(#[from] std::io::Error),
    #[error("an API server of the sandbox failed: {0}")]
    Api(#[from] ApiError),
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::Failed(error.to_string())
}

impl Options {
    fn names(&self) -> Vec<String> {
        [MANAGER.into()]
            .into_iter()
            .chain((1..=self.workers).map(|number| format!("worker-{number}")))
            .collect()
    }
}

impl Sandbox {
    pub async fn start(options: &Options) -> Result<Self, Error> {
        let names = options.names();
        let pools = nodes::by_cluster(&options.nodes, &names).map_err(Error::Failed)?;
        let tools = tokio::task::spawn_blocking(Tools::find_or_install).await.map_err(failed)??;
        let processes = Processes::new()?;
        let spinner = spinner(format!("Starting {} Kubernetes control planes", names.len()));

        let mut ports = Ports::reserve()?;
        let planes = names
            .iter()
            .map(|name| Plane::new(name, processes.folder(), &mut ports))
            .collect::<Result<Vec<_>, _>>()?;
        let start = async {
            let each = planes
                .iter()
                .zip(&pools)
                .map(|(plane, pools)| plane.start(&tools, &processes, pools, options));
            try_join_all(each).await?;
            if options.bare { Ok(()) } else { fleet::join(&planes).await }
        };
        tokio::select! {
            started = start => started?,
            error = processes.any_ended() => return Err(error),
        }
        spinner.finish_and_clear();

        let mut actors = JoinSet::new();
        for plane @ Plane { client, .. } in &planes {
            actors.spawn(logs::server(plane)?);
            actors.spawn(actor::play(kubelet::Kubelet::default(), client.clone()));
            if options.has_ray {
                actors.spawn(actor::play(ray::Operator::default(), client.clone()));
            }
        }

        let (kubeconfig, examples) =
            (processes.folder().join("kubeconfig"), processes.folder().join("examples"));
        std::fs::write(&kubeconfig, plane::kubeconfig(&planes, Plane::admin_token))?;
        examples::write(&examples)?;
        let programs = processes.folder().join("bin");
        link_programs(&programs, &tools.kubectl)?;
        Ok(Self {
            planes,
            kubeconfig,
            examples,
            kubectl: tools.kubectl,
            programs,
            _actors: actors,
            processes,
        })
    }

    pub fn folder(&self) -> &Path {
        self.processes.folder()
    }

    /// Waits until one of its processes ends, which none should.
    pub async fn broken(&self) -> Error {
        self.processes.any_ended().await
    }
}

fn link_programs(folder: &Path, kubectl: &Path) -> std::io::Result<()> {
    std::fs::create_dir(folder)?;
    for name in ["roadstead", "kubectl-roadstead", "kubectl_complete-roadstead"] {
        symlink(std::env::current_exe()?, folder.join(name))?;
    }
    symlink(kubectl, folder.join("kubectl"))
}

/// It shows only on a terminal.
fn spinner(message: String) -> ProgressBar {
    let spinner =
        ProgressBar::new_spinner().with_message(message).with_finish(indicatif::ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(120));
    spinner
}

/// Polls, since most of what is waited for here is a server that cannot be watched until it is up.
async fn wait_until(what: &str, holds: impl AsyncFn() -> bool) -> Result<(), Error> {
    const PATIENCE: Duration = Duration::from_secs(300);
    let poll = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(PATIENCE, poll).await.map_err(|_| failed(format!("gave up waiting until {what}")))
}
