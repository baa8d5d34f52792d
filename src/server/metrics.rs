//! `/metrics`: the counters that are kept, and gauges that are worked out for each scrape.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus::{GaugeVec, IntGauge, Registry, TextEncoder};
use tokio::sync::Mutex;

use super::Desk;
use super::access::Caller;
use crate::admission::metric_options;
use crate::cluster::Client;
use crate::views::Sample;

const PATH: &str = "/metrics";
/// Until the loop runs, nobody answers.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Metrics {
    pub registry: Registry,
    pub desk: Desk,
    /// A standby has only its counters.
    pub leads: IntGauge,
    /// If it is set, a caller needs a token with which this API server lets it get the path.
    pub guard: Option<Client>,
    /// All scrapes together count as one caller of the desk.
    pub turn: Arc<Mutex<()>>,
}

impl Metrics {
    pub fn routes(self) -> Router {
        Router::new().route(PATH, get(scrape)).with_state(self)
    }
}

async fn scrape(State(metrics): State<Metrics>, headers: HeaderMap) -> Result<impl IntoResponse, StatusCode> {
    if let Some(client) = &metrics.guard {
        admit(&headers, client).await?;
    }
    let in_turn = async {
        let _turn = metrics.turn.lock().await;
        metrics.desk.ask(|scene| scene.gauges()).await
    };
    let samples = match tokio::time::timeout(PATIENCE, in_turn).await {
        Ok(Ok(samples)) => samples,
        _ if metrics.leads.get() == 0 => Vec::new(),
        // Gauges that went missing would look like queues that had gone.
        _ => return Err(StatusCode::SERVICE_UNAVAILABLE),
    };
    let text = tokio::task::spawn_blocking(move || encode(&metrics.registry, samples)).await;
    let text = text.ok().and_then(Result::ok).ok_or(StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}

async fn admit(headers: &HeaderMap, client: &Client) -> Result<(), StatusCode> {
    let token = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let unavailable = |_| StatusCode::SERVICE_UNAVAILABLE;
    let caller =
        Caller::bearing(token.ok_or(StatusCode::UNAUTHORIZED)?, client).await.map_err(unavailable)?;
    let allowed = caller.ok_or(StatusCode::UNAUTHORIZED)?.may_get(PATH, client).await.map_err(unavailable)?;
    allowed.then_some(()).ok_or(StatusCode::FORBIDDEN)
}

fn encode(counters: &Registry, samples: Vec<Sample>) -> prometheus::Result<String> {
    let (registry, mut gauges) = (Registry::new(), HashMap::new());
    for Sample { gauge, labels, value } in samples {
        let family = match gauges.entry(gauge.name) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let family = GaugeVec::new(metric_options(gauge.name, gauge.help), gauge.labels)?;
                registry.register(Box::new(family.clone()))?;
                new.insert(family)
            }
        };
        family.get_metric_with_label_values(&labels)?.set(value);
    }
    TextEncoder::new().encode_to_string(&[counters.gather(), registry.gather()].concat())
}
