//! Runs dispatch's errands, each on a task of its own.

use std::sync::Arc;

use roadstead_controller::multikueue::tasks::{Answer, Errand, Tidings};
use tokio::task::JoinSet;

use super::Means;
use super::dependencies::Followers;
use super::plugins::{self, Plugins};

pub struct Runners {
    followers: Arc<Followers>,
    plugins: Plugins,
    running: JoinSet<Tidings>,
}

impl Runners {
    pub fn new(means: Arc<Means>) -> Self {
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
                let advisers = self.plugins.of(&query.question.fleet, &panel.plugins);
                self.running.spawn(async move {
                    let bars = followers.check(&query.question, &panel).await;
                    let mut answer = Answer { bars, ..Answer::default() };
                    plugins::consult(&advisers, &query.question.pods, &panel.sites, &mut answer).await;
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
