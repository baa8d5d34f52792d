//! A second API server on a sandbox's etcd, which a test may stop and start.

use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use crate::support::*;

pub struct ApiServer {
    pub cluster: Cluster,
    command: Command,
    process: Child,
}

/// That of the API server which runs in this folder.
fn command_line(folder: &Path) -> Vec<String> {
    let processes = std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    let there = processes.filter(|it| std::fs::read_link(it.join("cwd")).is_ok_and(|cwd| cwd == *folder));
    let mut lines = there.filter_map(|it| std::fs::read_to_string(it.join("cmdline")).ok());
    let line = lines.find(|line| line.split('\0').next().is_some_and(|it| it.ends_with("kube-apiserver")));
    line.unwrap().split_terminator('\0').map(String::from).collect()
}

impl ApiServer {
    pub fn beside(first: &Cluster) -> Self {
        let folder = first.kubeconfig.parent().unwrap().canonicalize().unwrap();
        let (line, address) =
            (command_line(&folder), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
        let mut command = Command::new(&line[0]);
        command.args(&line[1..]).arg(format!("--secure-port={}", address.port()));
        command.current_dir(folder).stderr(Stdio::null());
        let kubeconfig = std::fs::read_to_string(&first.kubeconfig).unwrap();
        let cluster = first
            .through_kubeconfig("second", &kubeconfig.replace(&first.server, &format!("https://{address}")));
        let server = Self { cluster, process: command.spawn().unwrap(), command };
        server.until_ready();
        server
    }

    pub fn stop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }

    pub fn start(&mut self) {
        self.process = self.command.spawn().unwrap();
        self.until_ready();
    }

    fn until_ready(&self) {
        until(|| self.cluster.kubectl("get --raw /readyz", ""), Result::is_ok).unwrap();
    }
}

impl Drop for ApiServer {
    fn drop(&mut self) {
        self.stop();
    }
}
