//! Serves `/metrics`: the registry's counters and histograms, and gauges that are computed for each scrape.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use prometheus::proto::{LabelPair, MetricFamily};
use prometheus::{GaugeVec, IntGauge, Opts, Registry, TextEncoder};
use roadstead_client::Client;
use roadstead_controller::metrics::metric_options;
use roadstead_controller::views::{CustomLabelValues, Sample};
use tokio::sync::Mutex;

use super::auth::UserInfo;
use crate::event_loop::QueryHandle;

const PATH: &str = "/metrics";
/// How long a scrape waits for the gauges. No query is answered until the event loop runs.
const QUERY_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct MetricsServer {
    pub registry: Registry,
    pub is_leader: IntGauge,
    queries: QueryHandle,
    /// With a client, a scrape needs a bearer token that the API server authorises for the path.
    auth_client: Option<Client>,
    /// Lets only one scrape at a time query the event loop.
    query_lock: Arc<Mutex<()>>,
}

/// Creates the registry. Also returns the gauge that says whether this replica is the leader.
pub fn registry() -> prometheus::Result<(Registry, IntGauge)> {
    let options = Opts::new("kueue_build_info", "Always 1. Its labels describe this program.")
        .const_label("git_version", concat!("roadstead-v", env!("CARGO_PKG_VERSION")));
    let build_info = IntGauge::with_opts(options)?;
    build_info.set(1);
    let is_leader = IntGauge::new("roadstead_leader", "1 on the replica that decides, and 0 on a standby.")?;
    let registry = Registry::new();
    registry.register(Box::new(build_info))?;
    registry.register(Box::new(is_leader.clone()))?;
    Ok((registry, is_leader))
}

impl MetricsServer {
    pub fn new(queries: QueryHandle, starts_as_leader: bool) -> prometheus::Result<Self> {
        let (registry, is_leader) = registry()?;
        is_leader.set(starts_as_leader.into());
        Ok(Self { registry, is_leader, queries, auth_client: None, query_lock: Arc::default() })
    }

    pub fn routes(&self, auth_client: Option<Client>) -> Router {
        Router::new().route(PATH, get(scrape)).with_state(Self { auth_client, ..self.clone() })
    }
}

async fn scrape(State(server): State<MetricsServer>, headers: HeaderMap) -> Result<Response, StatusCode> {
    if let Some(client) = &server.auth_client {
        authorise(&headers, client).await?;
    }
    let query = async {
        let _guard = server.query_lock.lock().await;
        server.queries.ask(|view| (view.gauges(), view.custom_label_values())).await
    };
    let (samples, custom) = match tokio::time::timeout(QUERY_TIMEOUT, query).await {
        Ok(Ok(gauges)) => gauges,
        // A standby has only its counters.
        _ if server.is_leader.get() == 0 => Default::default(),
        // Missing gauges would look like deleted queues.
        _ => return Err(StatusCode::SERVICE_UNAVAILABLE),
    };
    let encode = move || {
        let mut families = server.registry.gather();
        families.extend(gauges(samples)?);
        families.iter_mut().for_each(|family| add_custom_labels(family, &custom));
        TextEncoder::new().encode_to_string(&families)
    };
    let text = tokio::task::spawn_blocking(encode).await;
    let text = text.ok().and_then(Result::ok).ok_or(StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response())
}

async fn authorise(headers: &HeaderMap, client: &Client) -> Result<(), StatusCode> {
    let token = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let unavailable = |_| StatusCode::SERVICE_UNAVAILABLE;
    let user =
        UserInfo::authenticate(token.ok_or(StatusCode::UNAUTHORIZED)?, client).await.map_err(unavailable)?;
    let allowed = user.ok_or(StatusCode::UNAUTHORIZED)?.may_get(PATH, client).await.map_err(unavailable)?;
    allowed.then_some(()).ok_or(StatusCode::FORBIDDEN)
}

fn gauges(samples: Vec<Sample>) -> prometheus::Result<Vec<MetricFamily>> {
    let (registry, mut gauges) = (Registry::new(), HashMap::new());
    for Sample { gauge, mut labels, custom, value } in samples {
        let family = match gauges.entry(gauge.name) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let custom_names = custom.iter().map(|(name, _)| &**name);
                let names = Vec::from_iter(gauge.labels.iter().copied().chain(custom_names));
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

fn add_custom_labels(family: &mut MetricFamily, custom: &CustomLabelValues) {
    let metric = family.name().to_owned();
    for series in family.mut_metric() {
        let mut labels = series.take_label();
        let value_of = |name: &str| labels.iter().find(|pair| pair.name() == name).map(LabelPair::value);
        for (name, value) in custom.of(&metric, value_of) {
            let mut pair = LabelPair::default();
            pair.set_name(name.clone());
            pair.set_value(value.clone());
            labels.push(pair);
        }
        series.set_label(labels);
    }
}
