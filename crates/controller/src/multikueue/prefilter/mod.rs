//! Rules workers out before the engine chooses one for a job, as kube-scheduler's filters rule out nodes.
//!
//! Two checks need I/O: whether the job's dependencies can be on a worker, and what the fleet's plug-ins say. Both run
//! as a background task. The results are cached, and reach the engine as part of the job's cluster constraints.

mod cache;
mod requests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use roadstead_engine::{Name, Runs};
use roadstead_model::cluster::{Key, Kind, WorkQueue};
use roadstead_model::fleet::timeout_advice;

use self::cache::PrefilterCache;
use self::requests::{fleet_version, input_for};
use super::tasks::{FleetVersion, PrefilterRequest, PrefilterResult};
use super::{MultiKueue, replicas};
use crate::config_cache::ConfigCache;
use crate::reconcilers::{Context, ManagerView};
use crate::workloads::{JobReport, Scheduler, Workload};

#[derive(Default)]
pub struct Prefilter {
    pub cache: PrefilterCache,
    /// The version of the fleet behind each LocalQueue that leads to a fleet.
    versions: HashMap<Key, FleetVersion>,
    /// The error of each plug-in whose latest call failed, by fleet and by plug-in.
    plugin_errors: BTreeMap<Name, BTreeMap<String, String>>,
}

impl Prefilter {
    pub fn plugin_error(&self, fleet: &str, plugin: &str) -> Option<&String> {
        self.plugin_errors.get(fleet)?.get(plugin)
    }
}

impl MultiKueue {
    /// Starts all that has to be found out about a Workload before a worker is chosen for it.
    pub fn prefilter(&mut self, key: &Key, job: &JobReport, context: &mut Context) {
        let Context { home, now, .. } = *context;
        self.reconcile_adoption(key, context);
        self.reconcile_dry_runs(key, context);
        let workload = home.scheduler.workload(key).filter(|_| home.scheduler.is_current(key));
        let workload = workload.filter(|workload| job.runs() != Runs::Here && !workload.status.is_finished());
        let needs_worker =
            workload.is_some_and(|workload| self.needs_worker(workload, home.scheduler.cache()));
        let input = workload.and_then(|workload| input_for(workload, home));
        self.prefilter.cache.set_input(key, input, needs_worker, now.steady);
    }

    /// True if a worker may yet be chosen for a Workload: it is pending, its offers compete, or it may migrate.
    fn needs_worker(&self, workload @ Workload { meta, status, .. }: &Workload, cache: &ConfigCache) -> bool {
        match status.placed_on().map(|cluster| self.registry.workers.get(cluster)) {
            _ if status.reservation().is_none() => true,
            None => cache.fleet_settings_for(workload).dispatch.workers_compete(),
            Some(worker) => worker.is_some_and(|worker| worker.oldest_unschedulable_pod(&meta.key).is_some()),
        }
    }

    /// Stores the result of a prefilter task, and enqueues the Workloads and the FleetPolicy that it changes.
    pub fn prefiltered(
        &mut self,
        request: PrefilterRequest,
        mut result: PrefilterResult,
        context: &mut Context,
    ) {
        let fleet = request.input.fleet.clone();
        let errors = self.prefilter.plugin_errors.entry(fleet.clone()).or_default();
        for (plugin, error) in std::mem::take(&mut result.plugin_errors) {
            if errors.get(&plugin) == error.as_ref() {
                continue;
            }
            context.work_queue.enqueue(Key(fleet.clone()).of(Kind::FLEET_POLICY));
            errors.remove(&plugin);
            if let Some(problem) = error {
                tracing::warn!(%fleet, plugin, problem, "a plug-in failed");
                errors.insert(plugin, problem);
            }
        }
        let affected = self.prefilter.cache.complete(request, result, context.now.steady);
        context.work_queue.extend(affected.iter().map(|key| key.of(Kind::WORKLOAD)));
    }

    /// Adds to a job's report the prefilter's results, the results of dry runs, and the spread of its Deployment.
    pub fn with_prefilter_results(&self, key: &Key, mut job: JobReport, home: ManagerView) -> JobReport {
        let needs_worker = job.runs() != Runs::Here && home.scheduler.is_current(key);
        let Some(workload) = home.scheduler.workload(key).filter(|_| needs_worker) else {
            return job;
        };
        let JobReport::Present { constraints, progress, ended, .. } = &mut job else { return job };
        *ended = ended.take().or_else(|| self.external_result(workload, home));
        let cache = &self.prefilter.cache;
        let (result, is_pending) = (cache.result(key), cache.is_awaited_by(key));
        let rejections = result.iter().flat_map(|result| result.rejections.iter().cloned());
        let rejections = Vec::from_iter(rejections.chain(self.refusals(key)));
        let scores = result.map(|result| result.scores.clone()).unwrap_or_default();
        let spread = replicas::spread(workload, home);
        if !rejections.is_empty() || !scores.is_empty() || is_pending || spread.is_some() {
            let constraints = Arc::make_mut(constraints.get_or_insert_default());
            constraints.prefilter_pending = is_pending;
            constraints.spread = spread;
            constraints.rejections = rejections;
            constraints.biases = scores;
        }
        if home.scheduler.cache().fleet_of_workload(workload).is_some() {
            progress.needs_dry_run = !self.has_passed_dry_run(key, home);
        }
        job
    }

    /// Enqueues the Workloads whose fleet has been edited or replaced, and logs new warnings about fleets' settings.
    pub fn fleets_changed(&mut self, scheduler: &Scheduler, work_queue: &mut WorkQueue) {
        let cache @ ConfigCache { fleets, .. } = scheduler.cache();
        let with_version =
            |queue: &Key| Some((queue.clone(), fleet_version(cache.fleet_of_local_queue(queue)?, cache)));
        let versions = cache.local_queues.keys().filter_map(with_version).collect();
        let old = std::mem::replace(&mut self.prefilter.versions, versions);
        if old != self.prefilter.versions {
            let affected = scheduler.workloads().filter(|Workload { meta, spec, status }| {
                let queue = meta.key.sibling(&spec.queue_name);
                !status.is_finished() && old.get(&queue) != self.prefilter.versions.get(&queue)
            });
            work_queue.extend(affected.map(|workload| workload.meta.key.of(Kind::WORKLOAD)));
            self.prefilter.plugin_errors.retain(|fleet, _| fleets.policy(fleet).is_some());
        }
        let warning =
            |fleet: &Key| timeout_advice(fleet.name(), fleets.policy(fleet.name()), &fleets.defaults);
        let warnings = BTreeSet::from_iter(fleets.configs.keys().filter_map(warning));
        warnings.difference(&self.logged_warnings).for_each(|warning| tracing::warn!("{warning}"));
        self.logged_warnings = warnings;
    }
}
