//! Calls a fleet's plug-ins, which filter and score workers for a job, as kube-scheduler's plug-ins do nodes.
//!
//! Each plug-in has its own concurrency limit, so a slow plug-in delays only the jobs that it is called for.

mod extender;
mod wasm;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use roadstead_api::policy::Plugin;
use roadstead_controller::multikueue::tasks::{CandidateWorker, PrefilterResult};
use roadstead_engine::{FilterRejection, Name};
use roadstead_model::messages::excerpt;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use self::extender::Extender;
use self::wasm::ModuleLoader;
use super::WorkerConnector;

const CONCURRENT_CALLS: usize = 32;
/// The top of a plug-in's normal range of scores. It counts as much as the best value of a built-in score.
const BEST_SCORE: i64 = 10;
/// As in kube-scheduler, a score may exceed the normal range. This limit only keeps the sums from overflowing.
const SCORE_LIMIT: i64 = 1_000_000;
/// A fleet's plug-ins are unloaded after this long without a call, since the fleet may be deleted.
const IDLE_TTL: Duration = Duration::from_hours(1);

/// The loaded plug-ins of each fleet, and when they were last used.
#[derive(Default)]
pub struct PluginCache(HashMap<Name, (Instant, Vec<Arc<LoadedPlugin>>)>);

pub struct LoadedPlugin {
    spec: Plugin,
    backend: Backend,
    permits: Semaphore,
    /// True if the latest call timed out.
    is_hung: AtomicBool,
}

enum Backend {
    Extender(Arc<Extender>),
    Wasm(ModuleLoader),
    Unusable(String),
}

/// One plug-in's results for one pod.
#[derive(Debug, Default, PartialEq)]
pub struct Evaluation {
    /// The workers that the filter rejected, each with the plug-in's own reason.
    rejected: Vec<(Name, FilterRejection)>,
    scores: Vec<(Name, i64)>,
    /// A failure to score never keeps a job waiting.
    score_failure: Option<PluginError>,
}

type PluginResult<T = Evaluation> = Result<T, PluginError>;

#[derive(Debug, PartialEq)]
pub enum PluginError {
    Timeout,
    /// A phrase that follows the plug-in's name in a message.
    Other(String),
}

impl PluginError {
    fn message(&self) -> String {
        match self {
            Self::Timeout => "did not answer in time".into(),
            Self::Other(problem) => excerpt(problem),
        }
    }
}

impl PluginCache {
    /// Returns a fleet's plug-ins. An unchanged plug-in is reused, with its connections or its compiled module.
    pub fn get(
        &mut self,
        fleet: &Name,
        specs: &[Plugin],
        connector: &Arc<WorkerConnector>,
    ) -> Vec<Arc<LoadedPlugin>> {
        let known = self.0.remove(fleet).map(|(_, plugins)| plugins).unwrap_or_default();
        let plugin = |spec: &Plugin| {
            let kept = known.iter().find(|plugin| plugin.spec == *spec).cloned();
            kept.unwrap_or_else(|| LoadedPlugin::new(spec, connector).into())
        };
        let plugins: Vec<_> = specs.iter().map(plugin).collect();
        self.0.retain(|_, (used_at, _)| used_at.elapsed() < IDLE_TTL);
        self.0.insert(fleet.clone(), (Instant::now(), plugins.clone()));
        plugins
    }
}

/// Calls each plug-in for each pod, with the workers that no earlier call has rejected.
pub async fn run_all(
    plugins: &[Arc<LoadedPlugin>],
    pods: &[String],
    workers: &[CandidateWorker],
    result: &mut PrefilterResult,
) {
    let pods: Vec<Arc<Value>> = pods.iter().filter_map(|pod| serde_json::from_str(pod).ok()).collect();
    let mut totals = BTreeMap::<Name, i64>::new();
    for plugin in plugins {
        for pod in &pods {
            let is_feasible =
                |worker: &&CandidateWorker| result.rejections.iter().all(|(name, _)| *name != worker.name);
            let feasible: Vec<_> = workers.iter().filter(is_feasible).cloned().collect();
            if feasible.is_empty() {
                break;
            }
            let evaluation = plugin.evaluate(pod.clone(), feasible.clone()).await;
            for (worker, score) in evaluation.iter().flat_map(|evaluation| &evaluation.scores) {
                *totals.entry(worker.clone()).or_default() += plugin.weighted(*score) / pods.len() as i64;
            }
            if !plugin.record(evaluation, &feasible, result) {
                break;
            }
        }
    }
    result.scores = totals.into_iter().filter(|(_, total)| *total != 0).collect();
}

impl LoadedPlugin {
    fn new(spec: &Plugin, connector: &Arc<WorkerConnector>) -> Self {
        let (backend, permits) = match (&spec.extender, &spec.wasm) {
            (Some(extender), _) => {
                let created = Extender::new(extender).map(Arc::new);
                (created.map_or_else(Backend::Unusable, Backend::Extender), CONCURRENT_CALLS)
            }
            // A module runs on the controller's own CPUs, so its calls run one at a time.
            (_, Some(module)) => (Backend::Wasm(ModuleLoader::new(module.clone(), connector.clone())), 1),
            _ => (Backend::Unusable("has neither an extender nor a module".into()), 1),
        };
        let permits = Semaphore::new(permits);
        Self { spec: spec.clone(), backend, permits, is_hung: AtomicBool::new(false) }
    }

    /// Weights a score, and scales it so that `BEST_SCORE` at weight 1 is 1000.
    fn weighted(&self, score: i64) -> i64 {
        let weight = i64::from(self.spec.weight.unwrap_or(1).min(100));
        weight * score.clamp(-SCORE_LIMIT, SCORE_LIMIT) * 1000 / BEST_SCORE
    }

    async fn evaluate(&self, pod: Arc<Value>, workers: Vec<CandidateWorker>) -> PluginResult {
        // Fail fast. Otherwise each job in a queue would wait for the timeout in turn.
        let is_saturated = self.is_hung.load(Ordering::Relaxed) && self.permits.available_permits() == 0;
        if let (Backend::Extender(extender), true) = (&self.backend, is_saturated) {
            return extender.timed_out();
        }
        let _permit = self.permits.acquire().await;
        let call = match &self.backend {
            Backend::Unusable(problem) => return Err(PluginError::Other(problem.clone())),
            Backend::Extender(extender) => {
                let extender = extender.clone();
                spawn_blocking(move || extender.evaluate(&pod, &workers))
            }
            Backend::Wasm(loader) => {
                let module = loader.load().await.map_err(PluginError::Other)?;
                spawn_blocking(move || module.evaluate(&pod, &workers))
            }
        };
        let evaluation = call.await.unwrap_or_else(|_| Err(PluginError::Other("crashed".into())));
        self.is_hung.store(failure_in(&evaluation) == Some(&PluginError::Timeout), Ordering::Relaxed);
        evaluation
    }

    /// Adds a call's rejections and failure to `result`. Returns false if the plug-in failed.
    fn record(&self, call: PluginResult, workers: &[CandidateWorker], result: &mut PrefilterResult) -> bool {
        let name = &self.spec.name;
        result.plugin_errors.retain(|(plugin, _)| plugin != name);
        result.plugin_errors.push((name.clone(), failure_in(&call).map(PluginError::message)));
        match call {
            Ok(Evaluation { rejected, .. }) => {
                for (worker, mut rejection) in rejected {
                    let reason = &rejection.reason;
                    let why =
                        if reason.is_empty() { String::new() } else { format!(": {}", excerpt(reason)) };
                    rejection.reason = format!("is ruled out by plug-in {name:?}{why}").into();
                    result.rejections.push((worker, rejection));
                }
                true
            }
            Err(failure) => {
                let reason = format!("awaits plug-in {name:?}, which {}", failure.message());
                let rejection = FilterRejection { reason: reason.into(), is_transient: true };
                let blocked = workers.iter().filter(|_| !self.spec.ignorable);
                result.rejections.extend(blocked.map(|worker| (worker.name.clone(), rejection.clone())));
                false
            }
        }
    }
}

fn failure_in(evaluation: &PluginResult) -> Option<&PluginError> {
    evaluation.as_ref().map_or_else(Some, |evaluation| evaluation.score_failure.as_ref())
}
