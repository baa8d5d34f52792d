//! Runs the state machine's background tasks, each on a tokio task of its own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use roadstead_controller::io::{Input, Task};
use roadstead_controller::multikueue::tasks::PrefilterResult;
use roadstead_engine::{EngineSnapshot, Forecast};
use tokio::task::{JoinSet, spawn_blocking};

use crate::pilot_pods;
use crate::workers::WorkerConnector;
use crate::workers::dependencies::DependencySyncer;
use crate::workers::plugins::{self, PluginCache};

/// The jobs that a forecast has not reached within this time get no start estimate.
const FORECAST_LIMIT: Duration = Duration::from_secs(1);

pub struct TaskRunner {
    connector: Arc<WorkerConnector>,
    dependencies: Arc<DependencySyncer>,
    plugins: PluginCache,
    running: JoinSet<Input>,
}

impl TaskRunner {
    pub fn new(connector: Arc<WorkerConnector>) -> Self {
        let dependencies = Arc::new(DependencySyncer::new(connector.clone()));
        Self { connector, dependencies, plugins: PluginCache::default(), running: JoinSet::new() }
    }

    pub fn spawn(&mut self, task: Task) {
        let (connector, dependencies) = (self.connector.clone(), self.dependencies.clone());
        match task {
            Task::Prefilter(request, targets) => {
                let plugins = self.plugins.get(&request.input.fleet, &targets.plugins, &connector);
                self.running.spawn(async move {
                    let rejections = dependencies.check(&request.input, &targets).await;
                    let mut result = PrefilterResult { rejections, ..PrefilterResult::default() };
                    plugins::run_all(&plugins, &request.input.pods, &targets.workers, &mut result).await;
                    Input::Prefiltered(request, result)
                })
            }
            Task::SyncDependencies(sync) => self.running.spawn(async move {
                let result = dependencies.sync(&sync).await;
                Input::DependenciesSynced(sync, result)
            }),
            Task::InspectPilot(inspection) => self.running.spawn(async move {
                let text = pilot_pods::inspect(&inspection, &connector).await;
                Input::PilotInspected(inspection, text)
            }),
            Task::Forecast(snapshot) => self.running.spawn(forecast(snapshot)),
        };
    }

    /// Waits until a task has ended, and returns the results of all that have. Cancelling the wait loses no result.
    pub async fn results(&mut self) -> Vec<Input> {
        let Some(first) = self.running.join_next().await else { return std::future::pending().await };
        let ended = [first].into_iter().chain(std::iter::from_fn(|| self.running.try_join_next()));
        let log = |error: &_| tracing::error!(%error, "a background task failed");
        ended.filter_map(|task| task.inspect_err(log).ok()).collect()
    }
}

async fn forecast(snapshot: Box<EngineSnapshot>) -> Input {
    let forecasting = spawn_blocking(|| {
        let start = Instant::now();
        Input::Forecasted(snapshot.forecast(|| start.elapsed() < FORECAST_LIMIT), start.elapsed())
    });
    forecasting.await.unwrap_or_else(|error| {
        tracing::error!(%error, "no start times could be estimated");
        Input::Forecasted(Forecast::new(), FORECAST_LIMIT)
    })
}
