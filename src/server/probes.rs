//! `/healthz`, `/readyz` and `/metrics`.

use std::net::TcpListener;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus::{Registry, TextEncoder};
use tokio::sync::watch;

/// `Err` says what start-up is still doing.
pub type Readiness = Result<(), &'static str>;

#[derive(Clone)]
pub struct Probes {
    pub readiness: watch::Receiver<Readiness>,
    pub registry: Registry,
}

impl Probes {
    pub async fn serve(self, listener: TcpListener) -> std::io::Result<()> {
        let routes = Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(ready))
            .route("/metrics", get(metrics))
            .with_state(self);
        axum_server::from_tcp(listener)?.serve(routes.into_make_service()).await
    }
}

async fn ready(State(probes): State<Probes>) -> (StatusCode, String) {
    match *probes.readiness.borrow() {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(step) => (StatusCode::SERVICE_UNAVAILABLE, format!("{step}\n")),
    }
}

async fn metrics(State(probes): State<Probes>) -> impl IntoResponse {
    let text = TextEncoder::new().encode_to_string(&probes.registry.gather());
    text.map(|text| ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}
