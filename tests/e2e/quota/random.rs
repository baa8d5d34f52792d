//! Tenants make random edits and deletions, on every kind and its children, while the controller is killed and
//! restarted. The test checks only pods: those that run must never request more than the quota.
//!
//! A seed fixes what the tenants try, but not how that interleaves with the controllers. `QUOTA_SEEDS=0..20` runs
//! more than the usual two seeds.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};

use fastrand::Rng;
use roadstead_api::quantity::Quantity;

use super::operators::{KUBEFLOW, reconcile};
use super::*;

const CPUS: u32 = 16;
const STEPS: usize = 400;
const EXAMPLES: [&str; 12] = [
    "Job",
    "RayJob",
    "RayCluster",
    "JobSet",
    "TrainJob",
    "PyTorchJob",
    "TFJob",
    "MPIJob",
    "Pod",
    "Pod group",
    "Deployment",
    "StatefulSet",
];
/// Owners come before their children.
const KINDS: [&str; 12] = [
    "TrainJob",
    "RayJob",
    "Deployment",
    "PyTorchJob",
    "TFJob",
    "MPIJob",
    "JobSet",
    "RayCluster",
    "StatefulSet",
    "ReplicaSet",
    "Job",
    "Pod",
];
const FINALIZER: &str = "example.org/keep";

#[test]
#[ignore = "slow"]
fn pods_never_exceed_the_quota_whatever_tenants_do_and_all_of_it_is_free_in_the_end() {
    let sandbox = Sandbox::start("--workers=0 --bare --ray --nodes 4,cpu=256");
    let cluster = &sandbox.manager;
    let kinds = KUBEFLOW.iter().map(|(kind, _)| *kind).chain(["JobSet", "TrainJob", "TrainingRuntime"]);
    kinds.for_each(|kind| cluster.define(&definition(kind)));
    let seeds = std::env::var("QUOTA_SEEDS").unwrap_or("0..2".into());
    let (first, end) = seeds.split_once("..").unwrap();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        run_seed(cluster, seed);
    }
}

fn run_seed(cluster: &Cluster, seed: u64) {
    let controller = Controller::start(cluster, json!({}));
    let team =
        Team::new(cluster, format!("seed-{seed}").leak()).with_queue(CPUS, preempting_lower_priority());
    if seed % 2 == 1 {
        cluster.create(&local_queue(&team.key("default"), team.name));
    }
    cluster.create(&team.example("TrainJob").remove(0));
    let (user, urgent) = (team.tenant(TENANT), team.class(1));
    let mut tenant = Tenant { team: &team, user, urgent, rng: Rng::with_seed(seed), accepted: Vec::new() };
    let is_over = AtomicBool::new(false);
    let path = format!("/api/v1/namespaces/{}/pods?watch=true", team.name);
    let mut watch = cluster
        .command(&cluster.kubectl, &format!("get --raw {path}"))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let events = BufReader::new(watch.stdout.take().unwrap());
    let (peak, outcome) = std::thread::scope(|scope| {
        let peak = scope.spawn(|| peak_of(events.lines().map_while(|line| line.ok()?.parse().ok())));
        scope.spawn(|| until_over(&is_over, || reconcile(&team)));
        let outcome = scope.spawn(|| tenant.act(controller)).join();
        is_over.store(true, Ordering::Relaxed);
        watch.kill().and_then(|()| watch.wait()).unwrap();
        (peak.join().unwrap(), outcome)
    });
    let history = tenant.accepted.join("\n");
    assert!(peak.millicpus <= i128::from(CPUS) * 1000, "seed {seed}: {peak:#?}\n{history}");
    assert!(outcome.is_ok(), "seed {seed}: the quota was not free in the end\n{history}");
    assert!(tenant.accepted.len() > STEPS / 4, "seed {seed}: too little was done\n{history}");
}

fn until_over(is_over: &AtomicBool, round: impl Fn()) {
    while !is_over.load(Ordering::Relaxed) {
        round();
        std::thread::park_timeout(std::time::Duration::from_millis(100));
    }
}

#[derive(Debug, Default)]
#[expect(dead_code, reason = "a failure prints the pods")]
struct Peak {
    millicpus: i128,
    pods: HashMap<String, i128>,
}

/// Returns the pods at the moment when live pods requested the most CPU.
fn peak_of(events: impl Iterator<Item = Value>) -> Peak {
    let (mut pods, mut peak) = (HashMap::new(), Peak::default());
    for event in events {
        let pod = &event["object"];
        let request = |container: &Value| {
            text(&container["resources"]["requests"]["cpu"]).parse().map_or(0, Quantity::ceil_millis)
        };
        pods.remove(pod.name());
        if event["type"] != "DELETED" && is_live(pod) {
            pods.insert(
                pod.name().to_owned(),
                pod["spec"]["containers"].as_array().unwrap().iter().map(request).sum(),
            );
        }
        let millicpus = pods.values().sum();
        if millicpus > peak.millicpus {
            peak = Peak { millicpus, pods: pods.clone() };
        }
    }
    peak
}

struct Tenant<'a> {
    team: &'a Team<'a>,
    user: Cluster,
    urgent: Value,
    rng: Rng,
    /// The tenant's requests that the API server accepted.
    accepted: Vec<String>,
}

impl Tenant<'_> {
    fn act(&mut self, controller: Controller) {
        let mut controller = Some(controller);
        for step in 0..STEPS {
            match step % 100 {
                70 => controller = None,
                90 => controller = Some(Controller::start(self.team.cluster, json!({}))),
                _ => {}
            }
            let all = Vec::from_iter(
                KINDS.iter().map(|kind| (*kind, self.team.all(kind))).filter(|(_, all)| !all.is_empty()),
            );
            let count: usize = all.iter().filter(|(kind, _)| *kind != "Pod").map(|(_, all)| all.len()).sum();
            let done = match self.rng.choice(all) {
                Some((kind, objects)) if self.rng.usize(..12) < count.min(10) => {
                    let object = self.rng.choice(objects).unwrap();
                    self.change(kind, &with(object, json!({"kind": kind, "apiVersion": api_version(kind)})))
                }
                _ => self.submit(step),
            };
            let note = if controller.is_some() { "" } else { " (controller down)" };
            self.accepted.extend(done.map(|done| format!("{step}{note}: {done}")));
        }
        self.delete_everything();
        self.team.submit("last", CPUS);
        self.team.until_running("last", CPUS as usize);
        self.team.delete("Job", "last");
        until_eq(|| self.team.reserved_cpu(), "0");
    }

    fn submit(&mut self, step: usize) -> Option<String> {
        let (example, is_urgent) = (self.rng.choice(EXAMPLES).unwrap(), self.rng.u8(..3) == 0);
        for manifest in self.team.example(example).into_iter().filter(|it| it["kind"] != "TrainingRuntime") {
            let own = format!("{}-{step}", manifest.name());
            let text = manifest.to_string().replace(&format!("{:?}", manifest.name()), &format!("{own:?}"));
            let manifest = text.replace("duet", &format!("duet-{step}")).parse().unwrap();
            self.user
                .try_create(&with(manifest, if is_urgent { self.urgent.clone() } else { json!({}) }))
                .ok()?;
        }
        Some(format!("submit a {example}, urgent: {is_urgent}"))
    }

    fn change(&mut self, kind: &str, object: &Value) -> Option<String> {
        let key = self.team.key(object.name());
        let metadata = |patch: Value| json!({"metadata": patch});
        let patch = match self.rng.u8(..12) {
            0..3 => {
                let how = self.rng.choice(["Background", "Foreground", "Orphan"]).unwrap();
                return self
                    .user
                    .try_delete(kind, &key, how)
                    .ok()
                    .map(|_| format!("delete {kind} {key}, {how}"));
            }
            3 if ["Deployment", "StatefulSet", "ReplicaSet"].contains(&kind) => {
                let command = format!("scale {kind} {} --replicas={}", object.name(), self.rng.u8(..6));
                return self.user.kubectl(&command, "").ok().map(|_| command);
            }
            3 | 4 if kind == "Pod" => metadata(json!({"annotations": {RUN_SECONDS: "0"}})),
            5 => metadata(json!({"ownerReferences": null})),
            6 if object["metadata"]["finalizers"].is_null() => metadata(json!({"finalizers": [FINALIZER]})),
            6 => metadata(json!({"finalizers": null})),
            _ => {
                let (mut edited, mut fields) = (object.clone(), Vec::new());
                ["/spec", "/metadata/labels", "/metadata/annotations"]
                    .iter()
                    .for_each(|part| editable(object, part, &mut fields));
                let field = self.rng.choice(fields)?;
                self.edit(&mut edited, &field);
                let replaced = self.user.kubectl("replace --validate=false -f -", &edited.to_string());
                return replaced
                    .ok()
                    .map(|_| format!("edit {kind} {key}: {field} is {:?}", edited.pointer(&field)));
            }
        };
        self.user.try_patch(kind, &key, patch.clone()).ok().map(|_| format!("patch {kind} {key}: {patch}"))
    }

    fn edit(&mut self, object: &mut Value, field: &str) {
        let (parent, key) = field.rsplit_once('/').unwrap();
        let key = key.replace("~1", "/");
        let parent = object.pointer_mut(parent).unwrap().as_object_mut().unwrap();
        let new = match &parent[&key] {
            Value::Bool(flag) => json!(!flag),
            Value::Number(_) => json!(self.rng.u8(..9)),
            _ if key == "cpu" => json!(self.rng.u8(1..6).to_string()),
            Value::String(_) if self.rng.bool() => json!("other"),
            _ => return drop(parent.remove(&key)),
        };
        parent.insert(key, new);
    }

    fn delete_everything(&self) {
        let delete_all = || {
            let all = KINDS.iter().flat_map(|kind| self.team.all(kind).into_iter().map(move |it| (kind, it)));
            let delete = |(kind, object): (&&str, Value)| {
                let key = self.team.key(object.name());
                if object["metadata"]["finalizers"][0] == FINALIZER {
                    drop(self.user.try_patch(kind, &key, json!({"metadata": {"finalizers": null}})));
                }
                drop(self.user.try_delete(kind, &key, "Background"));
                format!("{kind} {key} {}", object["metadata"]["finalizers"])
            };
            Vec::from_iter(all.map(delete))
        };
        until(delete_all, Vec::is_empty);
    }
}

/// Collects the JSON pointers of the fields that affect which pods are created, and which job they belong to.
fn editable(object: &Value, pointer: &str, into: &mut Vec<String>) {
    let is_in_map =
        ["/labels", "/annotations"].iter().any(|map| pointer.rsplit_once('/').unwrap().0.ends_with(map));
    match object.pointer(pointer) {
        Some(Value::Array(_)) if pointer.ends_with("/schedulingGates") => into.push(pointer.into()),
        Some(Value::Array(items)) => {
            (0..items.len()).for_each(|index| editable(object, &format!("{pointer}/{index}"), into))
        }
        Some(Value::Object(map)) => {
            map.keys()
                .for_each(|key| editable(object, &format!("{pointer}/{}", key.replace('/', "~1")), into));
        }
        Some(Value::Bool(_) | Value::Number(_)) => into.push(pointer.into()),
        Some(_) if is_in_map || pointer.ends_with("/cpu") => into.push(pointer.into()),
        _ => {}
    }
}
