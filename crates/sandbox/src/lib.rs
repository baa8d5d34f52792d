//! The sandbox: a fleet on this machine, with real control planes, real controllers and simulated nodes.
//!
//! Start with [`Sandbox::start`].
//!
//! | Module | Does |
//! |---|---|
//! | `tools`, `download` | Finds or installs etcd and the programs of Kubernetes |
//! | `control_plane`, `ports`, `processes` | Starts one cluster's processes, and ends them |
//! | `fleet` | Registers the workers with the manager |
//! | `nodes`, `kubelet`, `ray` | Simulates nodes, their pods, and KubeRay. `event_loop` runs the last two |

mod control_plane;
mod devices;
mod download;
mod event_loop;
mod fleet;
mod kubelet;
mod nodes;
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

pub use self::control_plane::ControlPlane;
pub use self::nodes::NodePool;
use self::ports::Ports;
use self::processes::Processes;
pub use self::ray::ray_job_of;
use self::tools::Tools;

pub const MANAGER: &str = "manager";

pub struct Options {
    pub workers: u8,
    /// A cluster with no pool gets `NodePool::default`.
    pub nodes: Vec<NodePool>,
    /// Leaves out Roadstead: no controllers, no CRDs, and no fleet.
    pub bare: bool,
    /// Runs the stand-in for KubeRay, and installs its CRDs.
    pub has_ray: bool,
    /// Kubernetes' feature gates, each as `Name=true` or `Name=false`.
    pub feature_gates: Vec<String>,
}

/// Dropping a sandbox ends all its processes and removes all its files. So does the death of this process.
pub struct Sandbox {
    /// The manager comes first.
    pub planes: Vec<ControlPlane>,
    /// Has a context for each cluster. The manager's is the current context.
    pub kubeconfig: PathBuf,
    pub examples: PathBuf,
    pub kubectl: PathBuf,
    /// A folder for `PATH`, with kubectl, and this program under each of its names.
    pub programs: PathBuf,
    _tasks: JoinSet<()>,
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

impl Sandbox {
    pub async fn start(options: &Options) -> Result<Self, Error> {
        let workers = (1..=options.workers).map(|number| format!("worker-{number}"));
        let names: Vec<_> = [MANAGER.into()].into_iter().chain(workers).collect();
        let pools = nodes::by_cluster(&options.nodes, &names).map_err(Error::Failed)?;
        let tools = tokio::task::spawn_blocking(Tools::find_or_install).await.map_err(failed)??;
        let processes = Processes::new()?;
        let spinner = spinner(format!("Starting {} Kubernetes control planes", names.len()));

        let mut ports = Ports::reserve()?;
        let planes = names.iter().map(|name| ControlPlane::new(name, &processes.folder, &mut ports));
        let planes = planes.collect::<Result<Vec<_>, _>>()?;
        let start = async {
            let clusters = planes.iter().zip(&pools);
            try_join_all(clusters.map(|(plane, pools)| plane.start(&tools, &processes, pools, options)))
                .await?;
            if options.bare { Ok(()) } else { fleet::join(&planes).await }
        };
        tokio::select! {
            started = start => started?,
            error = processes.wait_for_any_exit() => return Err(error),
        }
        spinner.finish_and_clear();

        let mut tasks = JoinSet::new();
        for plane @ ControlPlane { client, .. } in &planes {
            tasks.spawn(kubelet::log_server(plane)?);
            tasks.spawn(event_loop::run(kubelet::Kubelet::default(), client.clone()));
            if options.has_ray {
                tasks.spawn(event_loop::run(ray::Operator::default(), client.clone()));
            }
        }

        let [kubeconfig, examples, programs] =
            ["kubeconfig", "examples", "bin"].map(|name| processes.folder.join(name));
        std::fs::write(&kubeconfig, control_plane::kubeconfig(&planes, |plane| &plane.admin_token))?;
        std::fs::create_dir(&examples)?;
        EXAMPLES.iter().try_for_each(|(name, text)| std::fs::write(examples.join(name), text))?;
        std::fs::create_dir(&programs)?;
        for name in ["roadstead", "kubectl-roadstead", "kubectl_complete-roadstead"] {
            symlink(std::env::current_exe()?, programs.join(name))?;
        }
        symlink(&tools.kubectl, programs.join("kubectl"))?;
        let kubectl = tools.kubectl;
        Ok(Self { planes, kubeconfig, examples, kubectl, programs, _tasks: tasks, processes })
    }

    pub fn folder(&self) -> &Path {
        &self.processes.folder
    }

    /// Waits until one of the sandbox's processes exits, which is always an error.
    pub async fn wait_for_failure(&self) -> Error {
        self.processes.wait_for_any_exit().await
    }
}

/// Shows a spinner, if standard error is a terminal.
fn spinner(message: String) -> ProgressBar {
    let spinner =
        ProgressBar::new_spinner().with_message(message).with_finish(indicatif::ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(120));
    spinner
}

/// Polls a condition. Most conditions here are about a server that cannot be watched until it is up.
async fn wait_until(description: &str, is_true: impl AsyncFn() -> bool) -> Result<(), Error> {
    const TIMEOUT: Duration = Duration::from_secs(300);
    let poll = async {
        while !is_true().await {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(TIMEOUT, poll)
        .await
        .map_err(|_| failed(format!("gave up waiting until {description}")))
}

/// The files of `examples/`, embedded in the binary so that the sandbox works from any folder.
const EXAMPLES: [(&str, &str); 13] = [
    ("elastic.yaml", include_str!("../manifests/elastic.yaml")),
    ("devices.yaml", include_str!("../manifests/devices.yaml")),
    ("worker-queues.yaml", include_str!("../manifests/worker-queues.yaml")),
    ("manager-queues.yaml", include_str!("../manifests/manager-queues.yaml")),
    ("fleet-policy.yaml", include_str!("../manifests/fleet-policy.yaml")),
    ("jobs.yaml", include_str!("../manifests/jobs.yaml")),
    ("ray-and-pods.yaml", include_str!("../manifests/ray-and-pods.yaml")),
    ("preemption.yaml", include_str!("../manifests/preemption.yaml")),
    ("plugin.wat", include_str!("../manifests/plugin.wat")),
    ("single-cluster.yaml", include_str!("../manifests/single-cluster.yaml")),
    ("racks.yaml", include_str!("../manifests/racks.yaml")),
    ("pilots.yaml", include_str!("../manifests/pilots.yaml")),
    ("entry-point-role.yaml", include_str!("../manifests/entry-point-role.yaml")),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_example_that_can_be_applied_to_a_sandbox_is_embedded() {
        let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/manifests")).unwrap();
        let mut others = Vec::from_iter(files.map(|file| file.unwrap().file_name()));
        others.retain(|file| EXAMPLES.iter().all(|(name, _)| file != name));
        others.sort();
        assert_eq!(others, ["applicationset.yaml", "extender.rs", "flux.yaml", "values.yaml"]);
    }
}
