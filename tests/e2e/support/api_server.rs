//! Extra API servers that use a sandbox's programs and credentials, and that a test may stop and start.

use std::net::{SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use super::*;

pub struct ApiServer {
    pub cluster: Cluster,
    process: Process,
}

/// An API server with its own etcd, which can be backed up and restored. No controller runs against this API server.
pub struct ControlPlane {
    pub server: ApiServer,
    etcd: Process,
    folder: TempDir,
}

struct Process {
    command: Command,
    child: Child,
}

fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

/// Returns the command line of the process that runs `program` in `folder`.
fn command_line(folder: &Path, program: &str) -> Vec<String> {
    let processes = std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    let there = processes.filter(|it| std::fs::read_link(it.join("cwd")).is_ok_and(|cwd| cwd == *folder));
    let mut lines = there.filter_map(|it| std::fs::read_to_string(it.join("cmdline")).ok());
    let line = lines.find(|line| line.split('\0').next().is_some_and(|it| it.ends_with(program)));
    line.unwrap().split_terminator('\0').map(String::from).collect()
}

impl Process {
    /// Starts another instance of a cluster's `program`. `flags` replace the flags of the same names.
    fn like(cluster: &Cluster, program: &str, flags: &[String]) -> Self {
        let folder = cluster.kubeconfig.parent().unwrap().canonicalize().unwrap();
        let (line, name) =
            (command_line(&folder, program), |flag: &str| flag.split('=').next().map(String::from));
        let kept = line[1..].iter().filter(|old| flags.iter().all(|new| name(new) != name(old)));
        let mut command = Command::new(&line[0]);
        command.args(kept).args(flags).current_dir(folder).stderr(Stdio::null());
        Self { child: command.spawn().unwrap(), command }
    }

    fn stop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }

    fn start(&mut self) {
        self.child = self.command.spawn().unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop();
    }
}

impl ApiServer {
    /// Starts another API server on the same etcd as `first`.
    pub fn beside(first: &Cluster) -> Self {
        Self::with(first, Vec::new())
    }

    /// Starts an API server like that of `first`. `flags` replace the flags of the same names.
    pub fn with(first: &Cluster, mut flags: Vec<String>) -> Self {
        let address = free_address();
        flags.push(format!("--secure-port={}", address.port()));
        let kubeconfig = first.read_kubeconfig();
        let kubeconfig = kubeconfig.replace(&first.server, &format!("https://{address}"));
        let cluster = first.through_kubeconfig(&format!("kubeconfig-{}", address.port()), &kubeconfig);
        let server = Self { cluster, process: Process::like(first, "kube-apiserver", &flags) };
        server.until_ready();
        server
    }

    pub fn stop(&mut self) {
        self.process.stop();
    }

    pub fn start(&mut self) {
        self.process.start();
        self.until_ready();
    }

    fn until_ready(&self) {
        until_ok(|| self.cluster.kubectl("get --raw /readyz", ""));
    }
}

impl ControlPlane {
    pub fn like(first: &Cluster) -> Self {
        let (folder, [client, peer]) =
            (tempfile::tempdir().unwrap(), [(); 2].map(|()| format!("http://{}", free_address())));
        let flags = [
            format!("--data-dir={}", folder.path().join("data").display()),
            format!("--listen-client-urls={client}"),
            format!("--advertise-client-urls={client}"),
            format!("--listen-peer-urls={peer}"),
            format!("--initial-advertise-peer-urls={peer}"),
            format!("--initial-cluster=default={peer}"),
            "--unsafe-no-fsync=false".into(),
        ];
        let etcd = Process::like(first, "etcd", &flags);
        Self { server: ApiServer::with(first, vec![format!("--etcd-servers={client}")]), etcd, folder }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Takes a snapshot of etcd's disk.
    pub fn back_up(&self) {
        signal(&self.etcd.child, "STOP");
        printed(Command::new("cp").arg("-R").args([self.path("data"), self.path("backup")]), "").unwrap();
        signal(&self.etcd.child, "CONT");
    }

    pub fn restore(&mut self) {
        self.server.stop();
        self.etcd.stop();
        std::fs::remove_dir_all(self.path("data")).unwrap();
        std::fs::rename(self.path("backup"), self.path("data")).unwrap();
        self.etcd.start();
        self.server.start();
    }
}
