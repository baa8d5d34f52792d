//! Builds the prefilter's background tasks: the input that describes a job, and the workers and plug-ins to check.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use roadstead_model::cluster::Now;

use super::plugin_input;
use crate::config_cache::ConfigCache;
use crate::io::Task;
use crate::multikueue::dependencies::dependencies_of;
use crate::multikueue::tasks::{CandidateWorker, FleetVersion, PrefilterInput, PrefilterTargets};
use crate::multikueue::{ManagerView, MultiKueue};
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
        true => plugin_input::pods(workload, home.jobs.owners(workload).next()),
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
            let node = || plugin_input::node(name, worker, fleets.cluster_settings(fleet, name));
            let node = if plugins.is_empty() { Arc::default() } else { Arc::new(node()) };
            CandidateWorker { name: name.as_str().into(), connected: worker.connected, node }
        };
        let names = fleets.configs.get(fleet).into_iter().flat_map(|config| &config.spec.clusters);
        let workers = names.map(candidate).collect();
        PrefilterTargets { identity: self.registry.identity.clone(), plugins, workers }
    }
}
