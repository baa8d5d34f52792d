//! Runs `roadstead sandbox` as a child process, which exits when the tests do.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use super::*;

pub struct Sandbox {
    pub process: Child,
    pub folder: PathBuf,
    /// The address of the manager's metrics.
    pub metrics: String,
    /// The address on which each cluster listens for tunnels. The manager's comes first.
    pub tunnels: Vec<String>,
    pub manager: Cluster,
    pub workers: Vec<Cluster>,
}

/// Returns the sandbox that tests share: a manager and two workers, each with regular nodes and a spot node.
/// The second worker also has an ARM node.
pub fn fleet() -> &'static Sandbox {
    static FLEET: LazyLock<Sandbox> = LazyLock::new(|| {
        let arm = "--nodes worker-2:1,arch=arm64,taint=arm=true";
        Sandbox::start(&format!("--nodes 4,cpu=64 --nodes 1,label=pool=spot,taint=spot=true {arm}"))
    });
    &FLEET
}

impl Sandbox {
    pub fn start(arguments: &str) -> Self {
        Self::start_as(Command::new(ROADSTEAD), arguments)
    }

    /// Starts a sandbox with the oldest Kubernetes version that Roadstead supports.
    pub fn of_oldest_kubernetes(arguments: &str) -> Self {
        let folder = std::env::var_os("OLDEST_KUBERNETES");
        let mut command = Command::new(ROADSTEAD);
        command
            .env("KUBEBUILDER_ASSETS", folder.unwrap_or_else(|| panic!("tests/run sets OLDEST_KUBERNETES")));
        Self::start_as(command, arguments)
    }

    fn start_as(mut command: Command, arguments: &str) -> Self {
        command.args(["sandbox", "--output=json", "--stop-with-stdin"]).args(arguments.split_whitespace());
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(process.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let description: Value =
            serde_json::from_str(&line).unwrap_or_else(|_| panic!("the sandbox did not start"));
        let path = |value: &Value| PathBuf::from(text(value));
        let mut clusters = description["clusters"].as_array().unwrap().iter().map(|cluster| {
            Cluster::new(
                text(&cluster["name"]),
                &path(&cluster["kubeconfig"]),
                &path(&description["kubectl"]),
            )
        });
        let folder = path(&description["kubeconfig"]).parent().unwrap().into();
        let metrics = text(&description["clusters"][0]["metrics"]).into();
        let tunnels = description["clusters"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| text(&it["tunnels"]).into())
            .collect();
        Self {
            process,
            folder,
            metrics,
            tunnels,
            manager: clusters.next().unwrap(),
            workers: clusters.collect(),
        }
    }

    /// Returns a `roadstead` command whose kubeconfig has a context for each cluster.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.manager.command(ROADSTEAD, arguments);
        command.env("KUBECONFIG", self.folder.join("kubeconfig"));
        command
    }

    /// Returns a shell in the repository's root that has a context for each cluster, and stops at the first error.
    pub fn shell(&self) -> Command {
        let path = format!("{}:{}", self.folder.join("bin").display(), std::env::var("PATH").unwrap());
        let mut shell = self.manager.command("sh", "-e");
        shell
            .env("KUBECONFIG", self.folder.join("kubeconfig"))
            .env("PATH", path)
            .current_dir(env!("CARGO_MANIFEST_DIR"));
        shell
    }

    pub fn roadstead(&self, arguments: &str) -> Result<String, String> {
        printed(&mut self.command(arguments), "")
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // `wait` closes the sandbox's standard input, which stops the sandbox.
        let _ = self.process.wait();
    }
}
