//! Serves the liveness probe `/healthz` and the readiness probe `/readyz`.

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

/// Shows other threads whether the event loop's thread still finishes its passes.
#[derive(Clone)]
pub struct Heartbeat {
    latest: watch::Sender<Instant>,
    /// After this long without a beat, the event loop counts as hung rather than busy.
    limit: Duration,
}

impl Heartbeat {
    pub fn new(limit: Duration) -> Self {
        Self { latest: watch::Sender::new(Instant::now()), limit }
    }

    /// Beats for ever. This has to run on the event loop's thread.
    pub async fn beat(&self) -> Infallible {
        loop {
            self.latest.send_replace(Instant::now());
            sleep(BEAT_INTERVAL).await;
        }
    }

    pub fn check(&self) -> Result<(), String> {
        let silence = self.latest.borrow().elapsed();
        if silence > self.limit {
            return Err(format!("the controller's loop has hung for {} seconds", silence.as_secs()));
        }
        Ok(())
    }
}

pub fn routes(heartbeat: Heartbeat, readiness: watch::Receiver<Readiness>) -> Router {
    let healthy = async move || respond(heartbeat.check());
    let ready = async move || respond(readiness.borrow().map_err(String::from));
    Router::new().route("/healthz", get(healthy)).route("/readyz", get(ready))
}

fn respond(state: Result<(), String>) -> (StatusCode, String) {
    match state {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(problem) => (StatusCode::SERVICE_UNAVAILABLE, format!("{problem}\n")),
    }
}
