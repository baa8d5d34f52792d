//! Runs `roadstead run` as a child process, for tests that stop and start the controller.

use std::fs::File;
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;

pub struct Controller {
    process: Child,
    log: PathBuf,
}

impl Controller {
    /// Starts the controller, and does not wait for it to be ready.
    pub fn spawn(cluster: &Cluster, arguments: &[&str], settings: Value) -> Self {
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let stem =
            cluster.kubeconfig.with_file_name(format!("test-{}", STARTED.fetch_add(1, Ordering::Relaxed)));
        let [config, log] = ["json", "log"].map(|extension| stem.with_extension(extension));
        std::fs::write(
            &config,
            with(json!({"health": {"healthProbeBindAddress": "127.0.0.1:0"}}), settings).to_string(),
        )
        .unwrap();
        let mut command = Command::new(ROADSTEAD);
        command
            .args(["run", "--log-format=json"])
            .args(arguments)
            .arg("--config")
            .arg(config)
            .arg("--kubeconfig")
            .arg(&cluster.kubeconfig);
        Self {
            process: command.env_remove("RUST_LOG").stderr(File::create(&log).unwrap()).spawn().unwrap(),
            log,
        }
    }

    /// Starts the controller with `--local`, and waits until it is ready.
    pub fn start(cluster: &Cluster, settings: Value) -> Self {
        let controller = Self::spawn(cluster, &["--local"], settings);
        controller.wait_until_ready();
        controller
    }

    pub fn wait_until_ready(&self) {
        until_eq(|| self.fetch("/readyz").unwrap_or_else(|_| self.log()), "ok\n");
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    /// Waits for a log entry whose message starts with `message`, and returns the first such entry.
    pub fn logged(&self, message: &str) -> Value {
        let find = |log: &String| {
            let mut entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            entries.find(|entry| text(&entry["message"]).starts_with(message))
        };
        find(&until(|| self.log(), |log| find(log).is_some())).unwrap()
    }

    pub fn fetch(&self, path: &str) -> Result<String, ureq::Error> {
        let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
        let url = format!("http://{}{path}", text(&self.logged("serving /healthz")["address"]));
        agent.get(url).call()?.body_mut().read_to_string()
    }

    pub fn wait(&mut self) -> ExitStatus {
        until_some(|| self.process.try_wait().unwrap())
    }

    pub fn signal(&self, name: &str) {
        signal(&self.process, name);
    }

    pub fn terminate(&mut self) -> ExitStatus {
        self.signal("TERM");
        self.wait()
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

pub fn signal(process: &Child, name: &str) {
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -s {name} {}", process.id())])
            .status()
            .unwrap()
            .success()
    );
}
