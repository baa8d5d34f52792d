//! The running controller: start-up, and the one loop that joins admission, jobs and the fleet.

mod event_loop;
#[cfg(test)]
mod faults;
mod install;
mod machine;
mod parts;
mod publisher;
mod servers;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use prometheus::{IntGauge, Opts, Registry};
use roadstead_api::config::Configuration;
use serde_json::Value;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use self::event_loop::Surroundings;
pub use self::install::{SECRET_READER, USER};
use self::machine::Machine;
use self::publisher::Publisher;
use self::servers::Servers;
use crate::admission::Routes;
use crate::cluster::{ApiError, Client, ConnectError, Key, Kind, Now, WriteMetrics};
use crate::fleet::{Allowed, Means, Switchboard};
use crate::server::metrics::Metrics;
use crate::server::probes::{self, Readiness};
use crate::server::tunnel::{Keeper, Tunnels};
use crate::server::visibility::{Aggregation, FrontProxy, Visibility};
use crate::server::webhook::Webhooks;
use crate::server::{Desk, ListenError};

const REQUEST_DEADLINE: Duration = Duration::from_secs(30);

pub struct Controller {
    pub config: Configuration,
    /// The same as it was written, for `plan --live`.
    pub written_config: Value,
    pub kube: kube::Config,
    /// Whether it runs beside the cluster and installs itself, instead of in it.
    pub local: bool,
    /// What its workers' kubeconfigs may use.
    pub allowed: Allowed,
    /// Where it listens for its workers' tunnels, if it does.
    pub tunnel_address: Option<SocketAddr>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error("cannot {step}: {error}")]
    Api { step: &'static str, error: ApiError },
    #[error("{0}")]
    Setup(String),
    #[error("cannot register metrics: {0}")]
    Metrics(#[from] prometheus::Error),
    #[error("a server stopped: {0}")]
    Serve(String),
}

fn during(step: &'static str) -> impl Fn(ApiError) -> Error {
    move |error| Error::Api { step, error }
}

impl Controller {
    /// Runs until it is dropped. That is safe at any moment, since the API server holds all the state.
    pub async fn run(self) -> Result<Infallible, Error> {
        let (registry, (desk, questions)) = (registry()?, Desk::open());
        let (readiness, receiver) = watch::channel(Err("connecting to the API server"));
        let mut servers = Servers { config: &self.config, local: self.local, running: JoinSet::new() };
        let metrics =
            Metrics { registry: registry.clone(), desk: desk.clone(), guard: None, turn: Arc::default() };
        let unguarded = self.config.metrics.bind_address.is_none().then(|| metrics.clone().routes());
        servers.serve_probes(probes::routes(receiver).merge(unguarded.unwrap_or_default()))?;

        let (client, admin) = self.connect().await?;
        servers.serve_metrics(Metrics { guard: Some(client.clone()), ..metrics }.routes())?;
        let (routes, (scope, scopes)) = (Routes::default(), watch::channel(None));
        let (forewarn, forewarnings) = mpsc::channel(256);
        let webhooks = Webhooks {
            forewarnings: forewarn,
            scopes: scopes.clone(),
            routes: routes.clone(),
            client: client.clone(),
        };
        let registration = servers.serve_webhooks(webhooks).await?;
        let (switchboard, front_proxy) = (Switchboard::default(), Arc::new(FrontProxy::default()));
        let visibility = Visibility::new(
            desk,
            client.clone(),
            switchboard.clone(),
            front_proxy.clone(),
            self.written_config.clone(),
        );
        let aggregation = servers.serve_visibility(visibility.routes(), front_proxy, client.clone())?;

        let home = cluster_id(&client).await.map_err(during("identify the cluster"))?;
        let machine = Machine::new(&self.config, home, routes, &registry, Now::read())?;
        let metrics = WriteMetrics::register(&registry)?;
        let (means, keeper) = self.reach_out(&mut servers, &client, switchboard, &metrics)?;
        let surroundings = Surroundings { means: means.into(), metrics, scopes: scope, questions };
        let (config, memory) = (&self.config, Default::default());
        let publisher = Publisher { config, registration, client, admin, scopes, forewarnings, memory };
        tokio::select! {
            never = event_loop::run(machine, surroundings) => Ok(never),
            never = keeper.run() => Ok(never),
            result = become_ready(publisher, aggregation, &readiness) => result,
            Some(ended) = servers.running.join_next() => Err(Error::Serve(format!("{ended:?}"))),
        }
    }

    /// How it reaches its workers, and how its managers reach it.
    fn reach_out(
        &self,
        servers: &mut Servers,
        client: &Client,
        switchboard: Switchboard,
        metrics: &WriteMetrics,
    ) -> Result<(Means, Keeper), Error> {
        let (tunnels, namespace) = (Arc::<Tunnels>::default(), self.config.namespace().to_owned());
        let (home, allowed) = (client.clone(), self.allowed.clone());
        let mut means = Means { home, namespace: namespace.clone(), allowed, switchboard, tunnels: None };
        if let Some(address) = self.tunnel_address {
            servers.serve_tunnels(address, tunnels.clone())?;
            let tunnels = tunnels.clone();
            means.tunnels = Some(Box::new(move |name| tunnels.opener(name)));
        }
        let url = &self.kube.cluster_url;
        let api_server = format!("{}:{}", url.host().unwrap_or_default(), url.port_u16().unwrap_or(443));
        Ok((
            means,
            Keeper { client: client.clone(), namespace, api_server, tunnels, metrics: metrics.clone() },
        ))
    }

    /// The controller's own client, and under `--local` the administrator's.
    async fn connect(&self) -> Result<(Client, Option<Client>), Error> {
        let client = Client::new(&self.kube, REQUEST_DEADLINE)?;
        let reached = client.get(&Key::global("default").of(Kind::NAMESPACE)).await;
        reached.map_err(|error| {
            Error::Setup(format!("cannot use the API server at {}: {error}", self.kube.cluster_url))
        })?;
        if !self.local {
            install::require_crds(&client).await?;
            return Ok((client, None));
        }
        let mut as_controller = self.kube.clone();
        as_controller.auth_info.impersonate = Some(install::USER.into());
        let controller = Client::new(&as_controller, REQUEST_DEADLINE)?;
        install::install(&client, &controller, &self.config).await?;
        Ok((controller, Some(client)))
    }
}

/// No cluster can be without this namespace, so its UID is the usual stand-in for the cluster's own.
pub async fn cluster_id(client: &Client) -> Result<String, ApiError> {
    let namespace = client.get(&Key::global("kube-system").of(Kind::NAMESPACE)).await?;
    Ok(namespace.map(|found| found.meta.uid).unwrap_or_default())
}

fn registry() -> prometheus::Result<Registry> {
    let options = Opts::new("kueue_build_info", "Always 1. Its labels describe this program.")
        .const_label("git_version", concat!("roadstead-v", env!("CARGO_PKG_VERSION")));
    let (registry, build) = (Registry::new(), IntGauge::with_opts(options)?);
    build.set(1);
    registry.register(Box::new(build))?;
    Ok(registry)
}

/// Reports ready once everything is loaded and the API server calls us, and then keeps all that registered.
async fn become_ready(
    mut publisher: Publisher<'_>,
    aggregation: Aggregation,
    readiness: &watch::Sender<Readiness>,
) -> Result<Infallible, Error> {
    let report = |state| readiness.send_modify(|current| *current = state);
    // Webhooks that were registered for less than all that is queued would let jobs slip past.
    report(Err("loading queues and workloads"));
    drop(publisher.scopes.wait_for(Option::is_some).await);
    report(Err("waiting for the API server to call the webhooks"));
    publisher.publish().await.map_err(during("register the webhooks for jobs"))?;
    let Publisher { registration, client, .. } = &publisher;
    registration.apply(client).await.map_err(during("register the webhooks"))?;
    let mut pause = Duration::from_millis(25);
    while let Err(problem) = registration.confirm(client).await {
        if pause > Duration::from_secs(2) {
            tracing::warn!(problem, "the API server cannot call the webhooks yet");
        }
        tokio::time::sleep(pause).await;
        pause = (2 * pause).min(Duration::from_secs(5));
    }
    let local = publisher.admin.is_some();
    let go_on = async {
        report(Err("registering the visibility API"));
        let registered = aggregation.start(local).await;
        report(Ok(()));
        tracing::info!("ready");
        aggregation.follow(registered).await
    };
    Ok(tokio::select! {
        never = publisher.follow() => never,
        never = go_on => never,
    })
}
