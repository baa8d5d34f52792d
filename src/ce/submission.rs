//! Builds the Job for a grid job, and the Secret or ConfigMap with its input files.

use std::collections::BTreeMap;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use roadstead_api::keys;
use roadstead_api::quantity::ResourceList;
use roadstead_model::cluster::{Key, Kind};
use roadstead_model::pods::{child_grace_seconds, escape_variables, push, set_resource};
use serde_json::{Value, json};

use super::config::{Config, InputKind};
use super::outputs::{FILES_LIMIT, STREAM_LIMIT};
use super::request::Request;

const INPUT_FOLDER: &str = "/var/run/roadstead/inputs";
const WORK_FOLDER: &str = "/var/run/roadstead/work";
/// `wrapper.sh` uses these names too.
const STDIN: &str = ".roadstead-in";
pub const STDOUT: &str = ".roadstead-out";
pub const STDERR: &str = ".roadstead-err";
const PROXY: &str = ".roadstead-proxy";
/// How much longer the queue's time limit is than the pod's deadline, to allow for starting and stopping the pod. The
/// pod's deadline has to come first, so that the job's output comes back.
const SLACK_SECONDS: u32 = 600;

pub struct Submission {
    pub job: Value,
    pub files: (Kind, Value),
    /// Each output file's name in the job's folder, and its path on this host.
    pub outputs: Vec<(String, PathBuf)>,
}

fn is_not_dev_null(stream: &&PathBuf) -> bool {
    *stream != Path::new("/dev/null")
}

impl Submission {
    pub fn new(
        request: &Request,
        size: &ResourceList,
        config: &Config,
        queue: &Key,
        key: &Key,
    ) -> Result<Self, String> {
        let (inputs, command) = command(request)?;
        let [stdout, stderr] = [&request.stdout, &request.stderr]
            .map(|path| path.as_ref().filter(is_not_dev_null).map(|path| request.path(path)));
        let stderr_name = if stdout == stderr { STDOUT } else { STDERR };
        let streams = [(STDOUT, stdout), (STDERR, stderr.filter(|_| stderr_name == STDERR))];
        let streams = streams.into_iter().filter_map(|(name, path)| Some((name.to_owned(), path?)));
        let outputs: Vec<_> = streams.chain(request.outputs()?).collect();
        let names = Vec::from_iter(outputs.iter().map(|(name, _)| name.as_str())).join("\n");
        let grace = child_grace_seconds(&config.template);
        let numbers = [FILES_LIMIT.to_string(), STREAM_LIMIT.to_string(), grace.to_string()];
        let wrapper =
            ["sh", "-c", include_str!("wrapper.sh"), "roadstead-ce", INPUT_FOLDER].map(String::from);
        let command = [&wrapper[..], &numbers, &[stderr_name.into(), names], &command].concat();
        let command = command.iter().map(|word| escape_variables(word));

        let is_secret = config.inputs_in == InputKind::Secret || request.proxy.is_some();
        let (name, items) = (key.name(), inputs.items());
        let (kind, field, volume) = match is_secret {
            true => (Kind::SECRET, "data", json!({"secret": {"secretName": name, "items": items}})),
            false => (Kind::CONFIG_MAP, "binaryData", json!({"configMap": {"name": name, "items": items}})),
        };
        let template = template(request, size, config, command.collect(), volume);
        let limit = request.seconds.filter(|it| *it > 0).map(|it| (it + SLACK_SECONDS).to_string());
        // A pod that is disrupted, as by losing its node, is replaced. Any other failure ends the job.
        let rules = json!([{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]);
        let mut job =
            json!({"spec": {"backoffLimit": 0, "podFailurePolicy": {"rules": rules}, "template": template}});
        let metadata = |labels: Value, annotation: &str| {
            let (name, namespace, annotations) = (key.name(), key.namespace(), json!({annotation: "true"}));
            json!({"metadata": {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}})
        };
        let labels = json!({keys::QUEUE_NAME: queue.name(), keys::MAX_EXEC_TIME: limit});
        json_patch::merge(&mut job, &metadata(labels, keys::KEEP_COPY));
        let mut files = metadata(json!({}), keys::FOLLOW);
        files[field] = inputs.data();
        Ok(Self { job, files: (kind, files), outputs })
    }
}

/// Returns the job's input files, and the arguments for `env`: the variables, the program and its arguments.
fn command(request: &Request) -> Result<(Inputs, Vec<String>), String> {
    let (mut inputs, mut words) = (Inputs::default(), request.environment()?);
    inputs.add_as(STDIN, &request.path(request.stdin.as_deref().unwrap_or(Path::new("/dev/null"))))?;
    if let Some(proxy) = &request.proxy {
        inputs.add_as(PROXY, &request.path(proxy))?;
        words.push(format!("X509_USER_PROXY={WORK_FOLDER}/{PROXY}"));
    }
    request.inputs()?.iter().try_for_each(|path| inputs.add(path).map(drop))?;
    let program = match request.stage_command.as_deref() {
        Some("no") => request.command.display().to_string(),
        _ => {
            let name = inputs.add(&request.path(&request.command))?;
            inputs.make_executable(&name);
            format!("./{name}")
        }
    };
    if program.contains('=') {
        return Err(format!(
            "the executable {program:?} would be taken for a variable: rename it without '='"
        ));
    }
    Ok((inputs, words.into_iter().chain([program]).chain(request.arguments()?).collect()))
}

fn template(
    request: &Request,
    size: &ResourceList,
    config: &Config,
    command: Vec<String>,
    mut inputs: Value,
) -> Value {
    let mut template = config.template.clone();
    let mut container = json!({"name": "job", "resources": {"requests": {"cpu": "1"}}});
    json_patch::merge(&mut container, &template["spec"]["containers"][0]);
    json_patch::merge(&mut container, &json!({"command": command, "args": null, "workingDir": WORK_FOLDER}));
    for (resource, amount) in size {
        set_resource(&mut container, resource, Some(amount.to_string()));
    }
    inputs["name"] = "roadstead-inputs".into();
    for (volume, path) in
        [(inputs, INPUT_FOLDER), (json!({"name": "roadstead-work", "emptyDir": {}}), WORK_FOLDER)]
    {
        push(&mut container, "volumeMounts", json!({"name": volume["name"], "mountPath": path}));
        push(&mut template["spec"], "volumes", volume);
    }
    template["spec"]["containers"][0] = container;
    template["spec"]["restartPolicy"] = "Never".into();
    if let Some(seconds) = request.seconds.filter(|it| *it > 0) {
        template["spec"]["activeDeadlineSeconds"] = seconds.into();
    }
    template
}

/// Kubernetes limits an object to 1 MiB.
const INPUT_LIMIT: u64 = 900 << 10;

/// The content of each input file and whether it is executable, by the file's name in the job's folder.
#[derive(Default)]
struct Inputs(BTreeMap<String, (Vec<u8>, bool)>);

impl Inputs {
    /// Adds a file under its own name, and returns that name.
    fn add(&mut self, path: &Path) -> Result<String, String> {
        let name = path.file_name().and_then(|name| name.to_str()).filter(|name| !name.starts_with(".."));
        let name = name.ok_or_else(|| format!("{} cannot be sent under that name", path.display()))?;
        self.add_as(name, path).map(|()| name.into())
    }

    fn add_as(&mut self, name: &str, path: &Path) -> Result<(), String> {
        let unreadable = |error| format!("cannot read {}: {error}", path.display());
        let metadata = path.metadata().map_err(unreadable)?;
        let shown = path.display();
        if metadata.is_dir() {
            return Err(format!("{shown} is a folder: only files can be sent, so put it in an archive"));
        }
        let others =
            self.0.iter().filter(|(other, _)| *other != name).map(|(_, (bytes, _))| bytes.len() as u64);
        let (bytes_left, mut bytes) = (INPUT_LIMIT - others.sum::<u64>(), Vec::new());
        std::fs::File::open(path)
            .and_then(|file| file.take(bytes_left + 1).read_to_end(&mut bytes))
            .map_err(unreadable)?;
        if bytes.len() as u64 > bytes_left {
            let limit = INPUT_LIMIT >> 10;
            return Err(format!(
                "with {shown}, the job's files pass {limit} KiB: have it fetch large ones itself"
            ));
        }
        match self.0.insert(name.into(), (bytes.clone(), metadata.permissions().mode() & 0o111 != 0)) {
            Some((earlier, _)) if earlier != bytes => {
                Err(format!("the job has two input files named {name:?}"))
            }
            _ => Ok(()),
        }
    }

    fn make_executable(&mut self, name: &str) {
        self.0.entry(name.into()).and_modify(|(_, is_executable)| *is_executable = true);
    }

    /// Returns the object's data. The keys are numbers, since a key allows fewer characters than a file name.
    fn data(&self) -> Value {
        let encoded = self.0.values().map(|(bytes, _)| BASE64_STANDARD.encode(bytes));
        encoded.enumerate().map(|(index, text)| (index.to_string(), text)).collect()
    }

    /// Returns the volume's `items`, which give the files their names and modes back.
    fn items(&self) -> Value {
        let items = self.0.iter().enumerate().map(|(index, (name, (_, is_executable)))| {
            json!({"key": index.to_string(), "path": format!("files/{name}"), "mode": if *is_executable { 0o755 } else { 0o644 }})
        });
        items.collect()
    }
}
