//! What has to be asked about a job before a worker is chosen for it: whether what its pods refer to can be
//! there, and what the plug-ins say. The answers reach the engine as part of the job's wishes.

mod cache;
mod plugin_input;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use roadstead_engine::{Name, Runs};
use roadstead_model::cluster::{Key, Kind, Now, WorkQueue};
use roadstead_model::dependencies;
use roadstead_model::dependencies::ObjectReference;
use roadstead_model::fleet::timeout_advice;

use self::cache::PrefilterCache;
use super::tasks::{
    CandidateWorker, FleetVersion, PrefilterInput, PrefilterRequest, PrefilterResult, PrefilterTargets,
};
use super::{ManagerView, MultiKueue, replicas};
use crate::config_cache::ConfigCache;
use crate::io::Task;
use crate::jobs::Job;
use crate::workloads::{JobReport, Scheduler, Workload};

#[derive(Default)]
pub struct Prefilter {
    pub cache: PrefilterCache,
    /// That of the fleet behind each LocalQueue that has one.
    editions: HashMap<Key, FleetVersion>,
    /// How each plug-in failed, if it did when it was last asked, by its fleet and its name.
    troubles: BTreeMap<Name, BTreeMap<String, String>>,
}

impl Prefilter {
    pub fn trouble(&self, fleet: &str, plugin: &str) -> Option<&String> {
        self.troubles.get(fleet)?.get(plugin)
    }

    pub fn hear(
        &mut self,
        query: PrefilterRequest,
        mut answer: PrefilterResult,
        now: Now,
        work_queue: &mut WorkQueue,
    ) {
        let fleet = query.input.fleet.clone();
        let troubles = self.troubles.entry(fleet.clone()).or_default();
        for (plugin, trouble) in std::mem::take(&mut answer.failures) {
            if troubles.get(&plugin) == trouble.as_ref() {
                continue;
            }
            work_queue.enqueue(Key(fleet.clone()).of(Kind::FLEET_POLICY));
            match trouble {
                Some(problem) => {
                    tracing::warn!(%fleet, plugin, problem, "a plug-in failed");
                    troubles.insert(plugin, problem)
                }
                None => troubles.remove(&plugin),
            };
        }
        work_queue
            .extend(self.cache.hear(query, answer, now.steady).iter().map(|key| key.of(Kind::WORKLOAD)));
    }
}

fn edition(fleet: &str, cache: &ConfigCache) -> FleetVersion {
    let metas = [
        cache.fleets.configs.get(fleet).map(|it| &it.meta),
        cache.fleets.policies.get(fleet).map(|it| &it.meta),
    ];
    BuildHasherDefault::<DefaultHasher>::default()
        .hash_one(metas.map(|meta| meta.map(|it| (&it.uid, it.generation))))
}

/// What its pods refer to, as far as its fleet sees to that. Pods of one role may each have their own.
pub fn needs(workload @ Workload { meta, spec, .. }: &Workload, home: ManagerView) -> Vec<ObjectReference> {
    let cache = home.scheduler.cache();
    let of_members = home.jobs.owners(workload).flat_map(Job::own_dependencies);
    let all = dependencies::of(&spec.pod_sets).into_iter().chain(of_members.cloned());
    let policy = cache.fleet_for(workload).and_then(|fleet| cache.fleets.policy(fleet));
    dependencies::in_policy(all, meta.key.namespace().unwrap_or_default(), policy)
}

fn question(workload: &Workload, home: ManagerView) -> Option<PrefilterInput> {
    let cache = home.scheduler.cache();
    let (fleet, namespace) = cache.fleet_for(workload).zip(workload.meta.key.namespace())?;
    let policy = cache.fleets.policy(fleet);
    let needs = needs(workload, home);
    let pods = match policy.is_some_and(|policy| !policy.plugins.is_empty()) {
        true => plugin_input::pods(workload, home.jobs.owners(workload).next()),
        false => Vec::new(),
    };
    (!needs.is_empty() || !pods.is_empty()).then(|| PrefilterInput {
        fleet: fleet.into(),
        version: edition(fleet, cache),
        namespace: namespace.into(),
        dependencies: needs,
        pods,
    })
}

impl MultiKueue {
    /// Touches the Workloads whose fleet has been edited, or has become another.
    pub fn refresh(&mut self, scheduler: &Scheduler, work_queue: &mut WorkQueue) {
        let cache = scheduler.cache();
        let of_queue = |queue: &Key| Some((queue.clone(), edition(cache.fleet_behind(queue)?, cache)));
        let editions: HashMap<_, _> = cache.local_queues.keys().filter_map(of_queue).collect();
        let before = std::mem::replace(&mut self.prefilter.editions, editions);
        if before != self.prefilter.editions {
            let concerned = scheduler.workloads().filter(|Workload { meta, spec, status }| {
                let queue = meta.key.sibling(&spec.queue_name);
                !status.is_finished() && before.get(&queue) != self.prefilter.editions.get(&queue)
            });
            work_queue.extend(concerned.map(|workload| workload.meta.key.of(Kind::WORKLOAD)));
            self.prefilter.troubles.retain(|fleet, _| cache.fleets.policy(fleet).is_some());
        }
        let advice = |fleet: &Key| {
            timeout_advice(fleet.name(), cache.fleets.policy(fleet.name()), &cache.fleets.defaults)
        };
        let advice = BTreeSet::from_iter(cache.fleets.configs.keys().filter_map(advice));
        advice.difference(&self.advice).for_each(|it| tracing::warn!("{it}"));
        self.advice = advice;
    }

    /// Starts all that has to be found out about a Workload before a worker is chosen for it.
    pub fn prefilter(
        &mut self,
        key: &Key,
        job: &JobReport,
        home: ManagerView,
        now: Now,
        work_queue: &mut WorkQueue,
    ) {
        self.review_copies(key, home, now, work_queue);
        self.review_dry_runs(key, home, now, work_queue);
        let workload = home.scheduler.workload(key);
        let asker = workload.filter(|it| job.runs() != Runs::Here && !it.status.is_finished());
        let is_seeking = asker.is_some_and(|it| self.is_seeking(it, home.scheduler.cache()));
        self.prefilter.cache.review(key, asker.and_then(|it| question(it, home)), is_seeking, now.steady);
    }

    /// Whether a worker may yet be chosen for it.
    fn is_seeking(&self, workload @ Workload { meta, status, .. }: &Workload, cache: &ConfigCache) -> bool {
        match status.reservation().map(|_| status.placed_on()) {
            None => true,
            Some(None) => cache.settings_for(workload).dispatch.workers_compete(),
            Some(Some(cluster)) => {
                self.registry.workers.get(cluster).is_some_and(|it| it.longest_stuck(&meta.key).is_some())
            }
        }
    }

    /// Adds to a job's own wishes what has been found out about it, and its Deployment's spread.
    pub fn with_prefilter_results(&self, key: &Key, mut job: JobReport, home: ManagerView) -> JobReport {
        let Some(workload) = home.scheduler.workload(key) else { return job };
        let JobReport::Present {
            constraints: wishes,
            progress,
            ended,
            runs: Runs::OnWorkers | Runs::Anywhere,
            ..
        } = &mut job
        else {
            return job;
        };
        *ended = ended.take().or_else(|| self.external_result(workload, home));
        let cases = &self.prefilter.cache;
        let answer = cases.answer(key);
        let bars = Vec::from_iter(
            answer.iter().flat_map(|it| it.rejections.iter().cloned()).chain(self.refusals(key)),
        );
        let biases = answer.map(|it| it.scores.clone()).unwrap_or_default();
        let (awaits, spread) = (cases.awaits(key), replicas::spread(workload, home));
        if !bars.is_empty() || !biases.is_empty() || awaits || spread.is_some() {
            let wishes = Arc::make_mut(wishes.get_or_insert_default());
            (wishes.awaits_verdicts, wishes.spread, wishes.bars, wishes.biases) =
                (awaits, spread, bars, biases);
        }
        if home.scheduler.cache().fleet_for(workload).is_some() {
            progress.start_is_unchecked = !self.has_passed_dry_run(key, home);
        }
        job
    }

    pub(super) fn start_due_prefilters(&mut self, scheduler: &Scheduler, now: Now) {
        let mut panels = HashMap::<Name, Arc<PrefilterTargets>>::new();
        for query in self.prefilter.cache.take_due(now.steady) {
            let panel = panels.entry(query.input.fleet.clone());
            let panel = panel.or_insert_with_key(|fleet| self.panel(fleet, scheduler).into()).clone();
            self.tasks.push(Task::Prefilter(query, panel));
        }
    }

    fn panel(&self, fleet: &str, scheduler: &Scheduler) -> PrefilterTargets {
        let cache = scheduler.cache();
        let plugins = cache.fleets.policy(fleet).map(|policy| policy.plugins.clone()).unwrap_or_default();
        let unknown = Default::default();
        let site = |name: &String| {
            let worker = scheduler.engine().worker(name).unwrap_or(&unknown);
            let node = (!plugins.is_empty())
                .then(|| plugin_input::node(name, worker, cache.fleets.cluster_settings(fleet, name)));
            CandidateWorker {
                name: name.as_str().into(),
                connected: worker.connected,
                node: node.unwrap_or_default().into(),
            }
        };
        let sites =
            cache.fleets.configs.get(fleet).iter().flat_map(|fleet| &fleet.spec.clusters).map(site).collect();
        PrefilterTargets { identity: self.registry.identity.clone(), plugins, workers: sites }
    }
}
