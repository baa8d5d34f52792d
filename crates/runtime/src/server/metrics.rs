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
use prometheus::proto::{LabelPair, MetricFamily};
use prometheus::{GaugeVec, IntGauge, Registry, TextEncoder};
use roadstead_client::Client;
use roadstead_controller::metrics::metric_options;
use roadstead_controller::views::{CustomValues, Sample};
use tokio::sync::Mutex;

use super::QueryHandle;
use super::access::Caller;

const PATH: &str = "/metrics";
/// Until the loop runs, nobody answers.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Metrics {
    pub registry: Registry,
    pub desk: QueryHandle,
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
        metrics.desk.ask(|view| (view.gauges(), view.custom_values())).await
    };
    let (samples, custom) = match tokio::time::timeout(PATIENCE, in_turn).await {
        Ok(Ok(read)) => read,
        _ if metrics.leads.get() == 0 => Default::default(),
        // Gauges that went missing would look like queues that had gone.
        _ => return Err(StatusCode::SERVICE_UNAVAILABLE),
    };
    let text = tokio::task::spawn_blocking(move || encode(&metrics.registry, samples, &custom)).await;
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

fn encode(counters: &Registry, samples: Vec<Sample>, custom: &CustomValues) -> prometheus::Result<String> {
    let mut families = counters.gather();
    families.extend(gauges(samples)?);
    families.iter_mut().for_each(|family| add_custom_labels(family, custom));
    TextEncoder::new().encode_to_string(&families)
}

fn gauges(samples: Vec<Sample>) -> prometheus::Result<Vec<MetricFamily>> {
    let (registry, mut gauges) = (Registry::new(), HashMap::new());
    for Sample { gauge, mut labels, custom, value } in samples {
        let family = match gauges.entry(gauge.name) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let names = Vec::from_iter(
                    gauge.labels.iter().copied().chain(custom.iter().map(|(name, _)| &**name)),
                );
                let family = GaugeVec::new(metric_options(gauge.name, gauge.help), &names)?;
                registry.register(Box::new(family.clone()))?;
                new.insert(family)
            }
        };
        labels.extend(custom.into_iter().map(|(_, value)| value.into()));
        family.get_metric_with_label_values(&labels)?.set(value);
    }
    Ok(registry.gather())
}

fn add_custom_labels(family: &mut MetricFamily, custom: &CustomValues) {
    let metric = family.name().to_owned();
    for series in family.mut_metric() {
        let mut labels = series.take_label();
        for (name, value) in
            custom.of(&metric, |name| labels.iter().find(|it| it.name() == name).map(LabelPair::value))
        {
            let mut pair = LabelPair::default();
            pair.set_name(name.clone());
            pair.set_value(value.clone());
            labels.push(pair);
        }
        series.set_label(labels);
    }
}
