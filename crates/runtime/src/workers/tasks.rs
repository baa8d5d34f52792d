//! Runs dispatch's errands, each on a task of its own.

use std::sync::Arc;

use roadstead_controller::multikueue::tasks::{Errand, PrefilterResult, Tidings};
use tokio::task::JoinSet;

use super::WorkerConnector;
use super::dependencies::Followers;
use super::plugins::{self, Plugins};

pub struct TaskRunner {
    followers: Arc<Followers>,
    plugins: Plugins,
    running: JoinSet<Tidings>,
}

impl TaskRunner {
    pub fn new(means: Arc<WorkerConnector>) -> Self {
        Self {
            followers: Followers::new(means.clone()).into(),
            plugins: Plugins::new(means),
            running: JoinSet::new(),
        }
    }

    pub fn send(&mut self, errand: Errand) {
        let followers = self.followers.clone();
        match errand {
            Errand::Deliver(consignment) => self.running.spawn(async move {
                let outcome = followers.deliver(&consignment).await;
                Tidings::Delivered(consignment, outcome)
            }),
            Errand::Vet(query, panel) => {
                let advisers = self.plugins.of(&query.input.fleet, &panel.plugins);
                self.running.spawn(async move {
                    let bars = followers.check(&query.input, &panel).await;
                    let mut answer = PrefilterResult { rejections: bars, ..PrefilterResult::default() };
                    plugins::consult(&advisers, &query.input.pods, &panel.workers, &mut answer).await;
                    Tidings::Vetted(query, answer)
                })
            }
        };
    }

    /// Waits until there are any. Nothing is lost if it is cancelled.
    pub async fn tidings(&mut self) -> Vec<Tidings> {
        let Some(first) = self.running.join_next().await else { return std::future::pending().await };
        let all = [first].into_iter().chain(std::iter::from_fn(|| self.running.try_join_next()));
        all.filter_map(|ended| ended.inspect_err(|error| tracing::error!(%error, "an errand failed")).ok())
            .collect()
    }
}
