//! `/healthz` and `/readyz`.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

const BEAT_INTERVAL: Duration = Duration::from_secs(1);

/// `Err` says what start-up is still doing.
pub type Readiness = Result<(), &'static str>;

/// Shows other threads whether the loop's thread still gets to the end of its passes.
#[derive(Clone)]
pub struct Heartbeat {
    latest: watch::Sender<Instant>,
    /// After so long without a beat, the loop counts as hung and no longer as busy.
    limit: Duration,
}

impl Heartbeat {
    pub fn new(limit: Duration) -> Self {
        Self { latest: watch::Sender::new(Instant::now()), limit }
    }

    /// It has to run on the loop's thread.
    pub async fn beat(&self) -> Infallible {
        loop {
            self.latest.send_replace(Instant::now());
            sleep(BEAT_INTERVAL).await;
        }
    }

    pub fn check(&self) -> Result<(), String> {
        let silence = self.latest.borrow().elapsed();
        match silence > self.limit {
            true => Err(format!("the controller's loop has hung for {} seconds", silence.as_secs())),
            false => Ok(()),
        }
    }
}

pub fn routes(heartbeat: Heartbeat, readiness: watch::Receiver<Readiness>) -> Router {
    let healthy = async move || answer(heartbeat.check());
    let ready = async move || answer(readiness.borrow().map_err(String::from));
    Router::new().route("/healthz", get(healthy)).route("/readyz", get(ready))
}

fn answer(state: Result<(), String>) -> (StatusCode, String) {
    match state {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(problem) => (StatusCode::SERVICE_UNAVAILABLE, format!("{problem}\n")),
    }
}
