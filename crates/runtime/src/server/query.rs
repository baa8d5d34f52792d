//! How a server puts a question to the loop, which owns all state.

use roadstead_controller::views::Scene;
use tokio::sync::{mpsc, oneshot};

/// It is dropped unasked while the controller is still loading, or stands by.
pub type Question = Box<dyn FnOnce(Scene) + Send>;

const LONGEST_LINE: usize = 64;

#[derive(Clone)]
pub struct Desk(mpsc::Sender<Question>);

#[derive(Debug, thiserror::Error)]
#[error("the controller is starting, or is not the leader: try again")]
pub struct Closed;

impl Desk {
    pub fn open() -> (Self, mpsc::Receiver<Question>) {
        let (sender, questions) = mpsc::channel(LONGEST_LINE);
        (Self(sender), questions)
    }

    /// Questions are answered in turn, so a server limits how many one caller has waiting.
    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(Scene) -> T + Send + 'static,
    ) -> Result<T, Closed> {
        let (reply, answer) = oneshot::channel();
        let unless_abandoned = move |scene: Scene| {
            if !reply.is_closed() {
                drop(reply.send(question(scene)));
            }
        };
        self.0.send(Box::new(unless_abandoned)).await.map_err(|_| Closed)?;
        answer.await.map_err(|_| Closed)
    }
}
