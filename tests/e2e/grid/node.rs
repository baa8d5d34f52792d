//! Plays the kubelet for one namespace: runs each pod's command as a process, and has the sandbox end the
//! pod as that process ended. A volume is a folder, whose path stands in for the one in the pod.

use std::collections::HashMap;
use std::fs::File;
use std::process::{Child, Command};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::condor::{Home, IMAGE, shut_down};
use super::*;

const POLL: Duration = Duration::from_millis(200);

pub struct Node;

struct Container {
    process: Child,
    home: Home,
    is_stopping: bool,
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Node {
    /// Pods with a command run for as long as `test` does.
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
                let name = text(&pod["metadata"]["name"]);
                if !containers.contains_key(name) && pod["spec"]["containers"][0]["command"].is_array() {
                    containers.extend(Container::start(team, pod).map(|it| (name.into(), Some(it))));
                }
                if let Some(container) = containers.get_mut(name) {
                    container.take_if(|it| it.follow(team, pod));
                }
            }
        }
    }
}

impl Container {
    /// `None` while a volume cannot be mounted.
    fn start(team: &Team, pod: &Value) -> Option<Self> {
        let home = Home::new(&format!("{IMAGE}STARTD_NAME = {}\n", text(&pod["metadata"]["name"])));
        each(&pod["spec"]["volumes"]).try_for_each(|volume| mount(team, &home, volume))?;
        for container in each(&pod["spec"]["initContainers"]) {
            printed(&mut command(&home, container), "").unwrap();
        }
        let log = File::create(home.path("log/container")).unwrap();
        let mut command = command(&home, &pod["spec"]["containers"][0]);
        let process = command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        Some(Self { process, home, is_stopping: false })
    }

    /// Returns whether it has ended.
    fn follow(&mut self, team: &Team, pod: &Value) -> bool {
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
        let key = team.key(text(&pod["metadata"]["name"]));
        drop(team.cluster.try_patch("Pod", &key, json!({"metadata": {"annotations": annotations}})));
        true
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        shut_down(&mut self.process);
    }
}

fn mount(team: &Team, home: &Home, volume: &Value) -> Option<()> {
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
    each(&source["items"]).try_for_each(|item| {
        let content = BASE64_STANDARD.decode(files[text(&item["key"])].as_str()?).unwrap();
        home.write(folder.join(text(&item["path"])), content, item["mode"].as_u64().unwrap_or(0o644) as u32);
        Some(())
    })
}

fn command(home: &Home, container: &Value) -> Command {
    let here = |written: &Value| {
        each(&container["volumeMounts"]).fold(text(written).replace("$$", "$"), |word, mount| {
            word.replace(text(&mount["mountPath"]), home.path(text(&mount["name"])).to_str().unwrap())
        })
    };
    let mut words = each(&container["command"]).chain(each(&container["args"])).map(here);
    let mut command = home.command(&words.next().unwrap());
    command.args(words).envs(each(&container["env"]).map(|it| (text(&it["name"]), here(&it["value"]))));
    container.get("workingDir").map(|folder| command.current_dir(here(folder)));
    command
}
