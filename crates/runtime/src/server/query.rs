//! How a server puts a question to the loop, which owns all state.

use roadstead_controller::views::StateView;
use tokio::sync::{mpsc, oneshot};

/// It is dropped unasked while the controller is still loading, or stands by.
pub type Query = Box<dyn FnOnce(StateView) + Send>;

const LONGEST_LINE: usize = 64;

#[derive(Clone)]
pub struct QueryHandle(mpsc::Sender<Query>);

#[derive(Debug, thiserror::Error)]
#[error("the controller is starting, or is not the leader: try again")]
pub struct Closed;

impl QueryHandle {
    pub fn open() -> (Self, mpsc::Receiver<Query>) {
        let (sender, questions) = mpsc::channel(LONGEST_LINE);
        (Self(sender), questions)
    }

    /// Questions are answered in turn, so a server limits how many one caller has waiting.
    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(StateView) -> T + Send + 'static,
    ) -> Result<T, Closed> {
        let (reply, answer) = oneshot::channel();
        let unless_abandoned = move |view: StateView| {
            if !reply.is_closed() {
                drop(reply.send(question(view)));
            }
        };
        self.0.send(Box::new(unless_abandoned)).await.map_err(|_| Closed)?;
        answer.await.map_err(|_| Closed)
    }
}
