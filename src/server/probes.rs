//! `/healthz` and `/readyz`.

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::sync::watch;

/// `Err` says what start-up is still doing.
pub type Readiness = Result<(), &'static str>;

pub fn routes(readiness: watch::Receiver<Readiness>) -> Router {
    Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready)).with_state(readiness)
}

async fn ready(State(readiness): State<watch::Receiver<Readiness>>) -> (StatusCode, String) {
    match *readiness.borrow() {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(step) => (StatusCode::SERVICE_UNAVAILABLE, format!("{step}\n")),
    }
}
