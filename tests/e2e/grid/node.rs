//! Acts as the kubelet for one namespace. Runs each pod's command as a process, and makes the sandbox end the pod
//! with that process's exit code. A volume is a folder, whose path replaces the mount path in the command.

use std::collections::HashMap;
use std::fs::File;
use std::process::{Child, Command};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::condor::{CondorDir, IMAGE, shut_down};
use super::*;

const POLL: Duration = Duration::from_millis(200);

pub struct Node;

struct Container {
    process: Child,
    home: CondorDir,
    is_stopping: bool,
}

impl Node {
    /// Runs `test`, and meanwhile runs each of the team's pods that has a command.
    pub fn serve(team: &Team, test: impl FnOnce()) {
        let (stop, stopped) = channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || Self::run(team, &stopped));
            let _dropped_at_the_end = stop;
            test();
        });
    }

    fn run(team: &Team, stopped: &Receiver<()>) {
        let mut containers = HashMap::<String, Option<Container>>::new();
        while stopped.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
            for pod in team.all("Pod").iter().filter(|pod| pod["status"]["phase"] == "Running") {
                let name = pod.name();
                if !containers.contains_key(name) && pod["spec"]["containers"][0]["command"].is_array() {
                    containers.extend(Container::start(team, pod).map(|it| (name.into(), Some(it))));
                }
                if let Some(container) = containers.get_mut(name) {
                    container.take_if(|it| it.sync(team, pod));
                }
            }
        }
    }
}

impl Container {
    /// Starts the pod's first container. Returns `None` while a volume cannot be mounted.
    fn start(team: &Team, pod: &Value) -> Option<Self> {
        let home = CondorDir::new(&format!("{IMAGE}STARTD_NAME = {}\n", pod.name()));
        pod["spec"]["volumes"].items().try_for_each(|volume| mount(team, &home, volume))?;
        for container in pod["spec"]["initContainers"].items() {
            printed(&mut command(&home, container), "").unwrap();
        }
        let log = File::create(home.path("log/container")).unwrap();
        let mut command = command(&home, &pod["spec"]["containers"][0]);
        let process = command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        Some(Self { process, home, is_stopping: false })
    }

    /// Passes a pod's deletion to the process, and the process's exit to the pod. Returns whether the process exited.
    fn sync(&mut self, team: &Team, pod: &Value) -> bool {
        let Some(end) = self.process.try_wait().unwrap() else {
            if pod["metadata"]["deletionTimestamp"].is_string()
                && !std::mem::replace(&mut self.is_stopping, true)
            {
                signal(&self.process, "TERM");
            }
            return false;
        };
        let annotations = json!({
            "roadstead.dev/log": self.home.read("log/container"),
            "roadstead.dev/exit-code": end.code().unwrap_or(137).to_string(),
            RUN_SECONDS: "0",
        });
        drop(team.try_patch("Pod", pod.name(), json!({"metadata": {"annotations": annotations}})));
        true
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        shut_down(&mut self.process);
    }
}

fn mount(team: &Team, home: &CondorDir, volume: &Value) -> Option<()> {
    let folder = home.folder(text(&volume["name"]));
    let (source, files) = match (&volume["secret"], &volume["configMap"]) {
        (source @ Value::Object(_), _) => {
            (source, team.get("Secret", text(&source["secretName"]))["data"].take())
        }
        (_, source @ Value::Object(_)) => {
            (source, team.get("ConfigMap", text(&source["name"]))["binaryData"].take())
        }
        _ => return Some(()),
    };
    source["items"].items().try_for_each(|item| {
        let content = BASE64_STANDARD.decode(files[text(&item["key"])].as_str()?).unwrap();
        home.write(folder.join(text(&item["path"])), content, item["mode"].as_u64().unwrap_or(0o644) as u32);
        Some(())
    })
}

fn command(home: &CondorDir, container: &Value) -> Command {
    let here = |written: &Value| {
        container["volumeMounts"].items().fold(text(written).replace("$$", "$"), |word, mount| {
            word.replace(text(&mount["mountPath"]), home.path(text(&mount["name"])).to_str().unwrap())
        })
    };
    let mut words = container["command"].items().chain(container["args"].items()).map(here);
    let mut command = home.command(&words.next().unwrap());
    command.args(words).envs(container["env"].items().map(|it| (text(&it["name"]), here(&it["value"]))));
    container.get("workingDir").map(|folder| command.current_dir(here(folder)));
    command
}
