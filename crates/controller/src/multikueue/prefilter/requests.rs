//! Builds the prefilter's background tasks: the input that describes a job, and the workers and plug-ins to check.
//! Plug-ins see jobs as Pods and workers as Nodes, which is what kube-scheduler's plug-ins expect.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use roadstead_api::keys;
use roadstead_api::policy::ClusterSettings;
use roadstead_engine::{Amount, ClusterSpec};
use roadstead_model::cluster::Now;
use roadstead_model::dependencies::is_account_volume;
use roadstead_model::resources::quantity;
use serde_json::{Value, json};

use crate::config_cache::ConfigCache;
use crate::io::Task;
use crate::jobs::Job;
use crate::multikueue::MultiKueue;
use crate::multikueue::dependencies::dependencies_of;
use crate::multikueue::replicas::DELETION_COST;
use crate::multikueue::tasks::{CandidateWorker, FleetVersion, PrefilterInput, PrefilterTargets};
use crate::reconcilers::ManagerView;
use crate::workloads::{Scheduler, Workload};

pub fn fleet_version(fleet: &str, cache: &ConfigCache) -> FleetVersion {
    let config = cache.fleets.configs.get(fleet).map(|config| &config.meta);
    let policy = cache.fleets.policies.get(fleet).map(|policy| &policy.meta);
    let versions = [config, policy].map(|meta| meta.map(|meta| (&meta.uid, meta.generation)));
    BuildHasherDefault::<DefaultHasher>::default().hash_one(versions)
}

/// Returns what the prefilter needs to know about a Workload, or `None` if there is nothing to check.
pub fn input_for(workload: &Workload, home: ManagerView) -> Option<PrefilterInput> {
    let cache = home.scheduler.cache();
    let (fleet, namespace) = cache.fleet_of_workload(workload).zip(workload.meta.key.namespace())?;
    let dependencies = dependencies_of(workload, home);
    let pods = match cache.fleets.policy(fleet).is_some_and(|policy| !policy.plugins.is_empty()) {
        true => as_pods(workload, home.jobs.owners(workload).next()),
        false => Vec::new(),
    };
    (!dependencies.is_empty() || !pods.is_empty()).then(|| {
        let version = fleet_version(fleet, cache);
        PrefilterInput { fleet: fleet.into(), version, namespace: namespace.into(), dependencies, pods }
    })
}

impl MultiKueue {
    pub(in crate::multikueue) fn start_due_prefilters(&mut self, scheduler: &Scheduler, now: Now) {
        let mut by_fleet = HashMap::new();
        for request in self.prefilter.cache.take_due(now.steady) {
            let entry = by_fleet.entry(request.input.fleet.clone());
            let targets = entry.or_insert_with_key(|fleet| Arc::new(self.targets(fleet, scheduler)));
            self.tasks.push(Task::Prefilter(request, targets.clone()));
        }
    }

    fn targets(&self, fleet: &str, scheduler: &Scheduler) -> PrefilterTargets {
        let (fleets, unknown) = (&scheduler.cache().fleets, Default::default());
        let plugins = fleets.policy(fleet).map(|policy| policy.plugins.clone()).unwrap_or_default();
        let candidate = |name: &String| {
            let worker = scheduler.engine().worker(name).unwrap_or(&unknown);
            let node = || as_node(name, worker, fleets.cluster_settings(fleet, name));
            let node = if plugins.is_empty() { Arc::default() } else { Arc::new(node()) };
            CandidateWorker { name: name.as_str().into(), connected: worker.connected, node }
        };
        let names = fleets.configs.get(fleet).into_iter().flat_map(|config| &config.spec.clusters);
        let workers = names.map(candidate).collect();
        PrefilterTargets { identity: self.registry.identity.clone(), plugins, workers }
    }
}

/// Returns a Pod for each pod set, named after the pod set. The job's name is left out, so equal jobs share a result.
fn as_pods(Workload { meta, spec, .. }: &Workload, job: Option<&Job>) -> Vec<String> {
    let mut inherited = json!({"labels": job.map(|job| &job.meta.labels)});
    // The template of a plain pod has no metadata.
    if let Some(pod) = job.filter(|job| !job.kind.creates_pods()) {
        let is_ours = |key: &str| [keys::EXPLANATION, DELETION_COST].contains(&key);
        let written = pod.meta.annotations.iter().filter(|(key, _)| !is_ours(key));
        inherited["annotations"] = written.map(|(key, value)| (key, value.as_str())).collect();
    }
    let generated = job.map(Job::generated_labels).unwrap_or_default().iter();
    let unset: Value = generated.map(|label| (*label, Value::Null)).collect();
    let pods = spec.pod_sets.iter().map(|pod_set| {
        let mut pod = json!({"metadata": inherited});
        let template = serde_json::from_str(pod_set.template.json()).unwrap_or(json!({}));
        let metadata = json!({"name": pod_set.name, "namespace": meta.key.namespace(), "labels": unset});
        json_patch::merge(&mut pod, &template);
        json_patch::merge(&mut pod, &json!({"metadata": metadata}));
        pod.get_mut("spec").into_iter().for_each(drop_account_volume);
        pod.to_string()
    });
    pods.collect()
}

fn drop_account_volume(value: &mut Value) {
    match value {
        Value::Array(items) => {
            items.retain(|item| !is_account_volume(item));
            items.iter_mut().for_each(drop_account_volume);
        }
        Value::Object(fields) => fields.values_mut().for_each(drop_account_volume),
        _ => {}
    }
}

/// Returns a Node that is as large as all of the worker's known nodes together.
fn as_node(name: &str, worker: &ClusterSpec, settings: Option<&ClusterSettings>) -> Value {
    let mut sums = BTreeMap::<&str, Amount>::new();
    for (resource, amount) in worker.nodes.iter().flat_map(|node| &node.allocatable) {
        let sum = sums.entry(resource).or_default();
        *sum = sum.saturating_add(*amount);
    }
    let size: Value =
        sums.into_iter().map(|(resource, sum)| (resource, json!(quantity(resource, sum)))).collect();
    let ready = json!({"type": "Ready", "status": if worker.connected { "True" } else { "False" }});
    json!({
        "metadata": {"name": name, "labels": worker.labels},
        "spec": {"taints": settings.map_or(&[][..], |settings| &settings.taints), "unschedulable": worker.cordoned},
        "status": {"capacity": size, "allocatable": size, "conditions": [ready]},
    })
}
