//! Lets a server read the controller's state, which the event loop owns, by sending the loop a closure.

use roadstead_controller::views::StateView;
use tokio::sync::{mpsc, oneshot};

/// The event loop drops a query without running it while the controller is loading, or is a standby.
pub type Query = Box<dyn FnOnce(StateView) + Send>;

const QUEUE_CAPACITY: usize = 64;

#[derive(Clone)]
pub struct QueryHandle(mpsc::Sender<Query>);

#[derive(Debug, thiserror::Error)]
#[error("the controller is starting, or is not the leader: try again")]
pub struct NotServing;

impl QueryHandle {
    pub fn channel() -> (Self, mpsc::Receiver<Query>) {
        let (sender, queries) = mpsc::channel(QUEUE_CAPACITY);
        (Self(sender), queries)
    }

    /// Runs `query` on the event loop. Queries run in order, so each server limits how many one caller has waiting.
    pub async fn ask<T: Send + 'static>(
        &self,
        query: impl FnOnce(StateView) -> T + Send + 'static,
    ) -> Result<T, NotServing> {
        let (reply, result) = oneshot::channel();
        let unless_abandoned = move |view: StateView| {
            if !reply.is_closed() {
                drop(reply.send(query(view)));
            }
        };
        self.0.send(Box::new(unless_abandoned)).await.map_err(|_| NotServing)?;
        result.await.map_err(|_| NotServing)
    }
}
