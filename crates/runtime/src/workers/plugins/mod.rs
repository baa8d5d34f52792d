//! Asks a fleet's plug-ins about a job. Each has turns of its own, so one that is slow holds up only the jobs
//! that it is asked about.

mod extender;
mod wasm;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use roadstead_api::policy::Plugin;
use roadstead_controller::multikueue::tasks::{CandidateWorker, PrefilterResult};
use roadstead_engine::{Bar, Name};
use roadstead_model::messages::excerpt;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use self::extender::Extender;
use self::wasm::Source;
use super::WorkerConnector;

const CALLS_AT_ONCE: usize = 32;
/// A plug-in's scores are meant to run up to this, which then counts as the best of any other score does.
const BEST_SCORE: i64 = 10;
/// As in kube-scheduler, they may be larger. This only keeps the sums in range.
const WILDEST_SCORE: i64 = 1_000_000;

/// Those of each fleet.
pub struct Plugins {
    means: Arc<WorkerConnector>,
    advisers: HashMap<Name, Vec<Arc<Adviser>>>,
}

pub struct Adviser {
    spec: Plugin,
    program: Program,
    turns: Semaphore,
    /// Its latest call ran out of time.
    hangs: AtomicBool,
}

enum Program {
    Extender(Arc<Extender>),
    Wasm(Source),
    Unusable(String),
}

/// What one plug-in says about one pod.
#[derive(Debug, Default, PartialEq)]
struct Opinion {
    /// Each with the plug-in's own words.
    refused: Vec<(Name, Bar)>,
    scores: Vec<(Name, i64)>,
    /// A failure to score never keeps a job waiting.
    failed_to_score: Option<Failure>,
}

#[derive(Debug, PartialEq)]
enum Failure {
    Timeout,
    /// To follow its name.
    Other(String),
}

impl Failure {
    fn words(&self) -> String {
        match self {
            Self::Timeout => "did not answer in time".into(),
            Self::Other(problem) => excerpt(problem),
        }
    }
}

impl Plugins {
    pub fn new(means: Arc<WorkerConnector>) -> Self {
        Self { means, advisers: HashMap::new() }
    }

    /// Those that have not been edited are kept, with their connections and modules.
    pub fn of(&mut self, fleet: &Name, specs: &[Plugin]) -> Vec<Arc<Adviser>> {
        let known = self.advisers.entry(fleet.clone()).or_default();
        let adviser = |spec: &Plugin| {
            let kept = known.iter().find(|it| it.spec == *spec).cloned();
            kept.unwrap_or_else(|| Adviser::new(spec, &self.means).into())
        };
        *known = specs.iter().map(adviser).collect();
        known.clone()
    }
}

/// Each is asked about the workers that those before it have left.
pub async fn consult(
    advisers: &[Arc<Adviser>],
    pods: &[String],
    sites: &[CandidateWorker],
    answer: &mut PrefilterResult,
) {
    let pods: Vec<Arc<Value>> = pods.iter().filter_map(|pod| serde_json::from_str(pod).ok()).collect();
    let mut biases = BTreeMap::<Name, i64>::new();
    for adviser in advisers {
        for pod in &pods {
            let is_open =
                |site: &&CandidateWorker| answer.rejections.iter().all(|(barred, _)| *barred != site.name);
            let left: Vec<_> = sites.iter().filter(is_open).cloned().collect();
            if left.is_empty() {
                break;
            }
            let opinion = adviser.ask(pod.clone(), left.clone()).await;
            for (site, score) in opinion.iter().flat_map(|opinion| &opinion.scores) {
                *biases.entry(site.clone()).or_default() += adviser.thousandths(*score) / pods.len() as i64;
            }
            if !adviser.record(opinion, &left, answer) {
                break;
            }
        }
    }
    answer.scores = biases.into_iter().filter(|(_, bias)| *bias != 0).collect();
}

impl Adviser {
    fn new(spec: &Plugin, means: &Arc<WorkerConnector>) -> Self {
        let (program, turns) = match (&spec.extender, &spec.wasm) {
            (Some(extender), _) => {
                let made = Extender::new(extender).map(Arc::new);
                (made.map_or_else(Program::Unusable, Program::Extender), CALLS_AT_ONCE)
            }
            // It runs on the controller's own processors.
            (_, Some(module)) => (Program::Wasm(Source::new(module.clone(), means.clone())), 1),
            _ => (Program::Unusable("has neither an extender nor a module".into()), 1),
        };
        Self { spec: spec.clone(), program, turns: Semaphore::new(turns), hangs: AtomicBool::new(false) }
    }

    fn thousandths(&self, score: i64) -> i64 {
        let weight = i64::from(self.spec.weight.unwrap_or(1).min(100));
        weight * score.clamp(-WILDEST_SCORE, WILDEST_SCORE) * 1000 / BEST_SCORE
    }

    async fn ask(&self, pod: Arc<Value>, sites: Vec<CandidateWorker>) -> Result<Opinion, Failure> {
        // Otherwise a queue of jobs would wait out its time one by one.
        let is_hopeless = self.hangs.load(Ordering::Relaxed) && self.turns.available_permits() == 0;
        if let (Program::Extender(extender), true) = (&self.program, is_hopeless) {
            return extender.unanswered();
        }
        let _turn = self.turns.acquire().await;
        let call = match &self.program {
            Program::Unusable(problem) => return Err(Failure::Other(problem.clone())),
            Program::Extender(extender) => {
                let extender = extender.clone();
                spawn_blocking(move || extender.ask(&pod, &sites))
            }
            Program::Wasm(source) => {
                let module = source.load().await.map_err(Failure::Other)?;
                spawn_blocking(move || module.ask(&pod, &sites))
            }
        };
        let opinion = call.await.unwrap_or_else(|_| Err(Failure::Other("crashed".into())));
        self.hangs.store(failure_in(&opinion) == Some(&Failure::Timeout), Ordering::Relaxed);
        opinion
    }

    /// Says whether the plug-in works.
    fn record(
        &self,
        opinion: Result<Opinion, Failure>,
        asked_about: &[CandidateWorker],
        answer: &mut PrefilterResult,
    ) -> bool {
        let (name, trouble) = (&self.spec.name, failure_in(&opinion).map(Failure::words));
        answer.failures.retain(|(plugin, _)| plugin != name);
        answer.failures.push((name.clone(), trouble));
        match opinion {
            Ok(Opinion { refused, .. }) => {
                answer.rejections.extend(refused.into_iter().map(|(site, Bar { reason, is_passing })| {
                    let why =
                        if reason.is_empty() { String::new() } else { format!(": {}", excerpt(&reason)) };
                    (
                        site,
                        Bar { reason: format!("is ruled out by plug-in {name:?}{why}").into(), is_passing },
                    )
                }));
                true
            }
            Err(failure) => {
                let reason = format!("awaits plug-in {name:?}, which {}", failure.words());
                let bar = Bar { reason: reason.into(), is_passing: true };
                let blocked = asked_about.iter().filter(|_| !self.spec.ignorable);
                answer.rejections.extend(blocked.map(|site| (site.name.clone(), bar.clone())));
                false
            }
        }
    }
}

fn failure_in(opinion: &Result<Opinion, Failure>) -> Option<&Failure> {
    opinion.as_ref().map_or_else(Some, |opinion| opinion.failed_to_score.as_ref())
}
