//! The running controller: start-up, and the one loop that joins admission, jobs and the fleet.

mod certificates;
pub mod crds;
mod election;
mod event_loop;
mod install;
mod leader_tasks;
mod pilot_pods;
pub mod server;
mod servers;
mod takeover;
mod tasks;
mod webhook_registrar;
pub mod workers;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use prometheus::{IntGauge, Opts, Registry};
use roadstead_api::config::Configuration;
use roadstead_api::keys;
use roadstead_api::validation::is_dns_label;
use roadstead_client::{Client, ConnectError, Elector, Pace, WriteMetrics};
use roadstead_controller::machine::Machine;
use roadstead_model::cluster::{ApiError, Key, Kind, Meta, Now};
use serde_json::Value;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::certificates::Issuer;
pub use self::certificates::SECRET as CERTIFICATE;
pub use self::election::onlooker;
use self::event_loop::LoopChannels;
pub use self::install::{SECRET_READER, USER};
use self::leader_tasks::LeaderTasks;
use self::servers::{Servers, unusable};
pub use self::takeover::{KUEUES_WEBHOOKS, stored_as_v1beta1};
use self::webhook_registrar::WebhookRegistrar;
use crate::server::metrics::Metrics;
use crate::server::probes::Heartbeat;
use crate::server::tunnel::{TunnelManager, Tunnels};
use crate::server::visibility::{FrontProxy, Visibility};
use crate::server::webhook::Webhooks;
use crate::server::{ListenError, QueryHandle, probes};
use crate::workers::{Allowed, WorkerClients, WorkerConnector};

const REQUEST_DEADLINE: Duration = Duration::from_secs(30);
/// How long it may take over saving usage, once it is told to stop.
const GRACE: Duration = Duration::from_secs(3);
/// A pass that takes so many times the Lease's duration counts as hung.
const LEASES_UNTIL_HUNG: u32 = 4;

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
    /// That at which other replicas reach this one.
    pub own_ip: IpAddr,
    /// Where its servers run, so that a long pass keeps no webhook waiting.
    pub serving: Handle,
    /// That of the thread on which it runs.
    pub pace: Pace,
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
    /// Runs until it is told to `stop`. To drop it is safe too, since the API server holds all the state but the
    /// latest usage.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let elector = Arc::new(election::elector(&self.config, &self.kube, &self.serving)?);
        let heartbeat = Heartbeat::new(LEASES_UNTIL_HUNG * elector.timing.duration);
        let stopping = CancellationToken::new();
        let out_of_time = async {
            stop.await;
            stopping.cancel();
            tokio::time::sleep(GRACE).await;
        };
        let outcome = tokio::select! {
            outcome = self.serve(&elector, &heartbeat, stopping.clone()) => outcome,
            never = heartbeat.beat() => match never {},
            () = out_of_time => Ok(()),
        };
        if let Err(error) = elector.release().await {
            tracing::warn!(%error, "cannot give up the lease");
        }
        outcome
    }

    fn elects(&self) -> bool {
        self.config.leader_election.leader_elect.unwrap_or(!self.local)
    }

    async fn serve(
        &self,
        elector: &Arc<Elector>,
        heartbeat: &Heartbeat,
        stop: CancellationToken,
    ) -> Result<(), Error> {
        let ((registry, leads), (desk, questions)) = (registry()?, QueryHandle::open());
        let (readiness, receiver) = watch::channel(Err("connecting to the API server"));
        let Self { config, local, own_ip, serving, pace, .. } = self;
        let (leaders, card, running) = (elector.leader_endpoints(), Default::default(), JoinSet::new());
        let mut servers =
            Servers { config, local: *local, own_ip: *own_ip, runtime: serving, leaders, card, running };
        leads.set((!self.elects()).into());
        let (guard, turn) = Default::default();
        let metrics =
            Metrics { registry: registry.clone(), desk: desk.clone(), leads: leads.clone(), guard, turn };
        let unguarded = config.metrics.bind_address.is_none().then(|| metrics.clone().routes());
        servers
            .serve_probes(probes::routes(heartbeat.clone(), receiver).merge(unguarded.unwrap_or_default()))?;

        let (client, admin) = self.connect(elector).await?;
        let for_servers = self.client_on(serving)?;
        servers.serve_metrics(Metrics { guard: Some(for_servers.clone()), ..metrics }.routes())?;
        let issuer = Issuer::of(config, *local, &client);
        let (renewals, certificates) = watch::channel(issuer.current().await.map_err(unusable)?);
        let ((route_sender, routes), (scope, scopes)) =
            (watch::channel(Arc::default()), watch::channel(None));
        let (forewarn, forewarnings) = mpsc::channel(256);
        let (pod_questions, new_pods) = mpsc::channel(256);
        let webhooks = Webhooks {
            pod_questions,
            forewarnings: forewarn,
            scopes: scopes.clone(),
            routes,
            client: for_servers.clone(),
        };
        let registration = servers.serve_webhooks(webhooks, certificates.clone(), &client).await?;
        let (switchboard, front_proxy) = (WorkerClients::default(), Arc::new(FrontProxy::default()));
        let written = self.written_config.clone();
        let visibility =
            Visibility::new(desk, for_servers, switchboard.clone(), front_proxy.clone(), written);
        let aggregation = servers
            .serve_visibility((visibility.routes(), front_proxy), certificates, client.clone())
            .await?;
        if !self.elects() {
            crds::apply(&client, &registration.for_conversion()).await.map_err(during("apply the CRDs"))?;
        }
        crds::complete(&client).await?;

        let home = cluster_id(&client).await.map_err(during("identify the cluster"))?;
        let machine = Machine::new(config, home, &registry, Now::read())?;
        let (metrics, (promotion, promotions)) = (WriteMetrics::register(&registry)?, watch::channel(None));
        let as_leader = client.clone().guarded_by(self.elects().then(|| elector.guard()));
        let (means, keeper) = self.reach_out(&mut servers, &as_leader, switchboard, &metrics)?;
        let (restore, restores) = watch::channel(());
        let surroundings = LoopChannels {
            connector: means.into(),
            routes: route_sender,
            metrics,
            pace: pace.clone(),
            scopes: scope,
            queries: questions,
            new_pods,
            promotions,
            restores: restore,
            stop,
        };
        let publisher = WebhookRegistrar {
            config,
            registration,
            client,
            admin,
            scopes,
            forewarnings,
            restores,
            memory: Default::default(),
        };
        let (duties, card) =
            (LeaderTasks { publisher, aggregation, readiness, leads, promotion }, servers.card.into());
        let attend = async {
            if self.elects() {
                return Err(duties.after_election(elector, &card, serving, heartbeat.clone()).await);
            }
            Ok(duties.lead(false).await)
        };
        tokio::select! {
            () = event_loop::run(machine, surroundings) => Ok(()),
            never = keeper.run() => match never {},
            never = issuer.follow(renewals) => match never {},
            Err(error) = attend => Err(error),
            Some(ended) = servers.running.join_next() => Err(Error::Serve(format!("{ended:?}"))),
        }
    }

    /// How it reaches its workers, and how its managers reach it.
    fn reach_out(
        &self,
        servers: &mut Servers,
        client: &Client,
        switchboard: WorkerClients,
        metrics: &WriteMetrics,
    ) -> Result<(WorkerConnector, TunnelManager), Error> {
        let (tunnels, namespace) = (Arc::<Tunnels>::default(), self.config.namespace().to_owned());
        let (home, allowed) = (client.clone(), self.allowed.clone());
        let mut means = WorkerConnector {
            home,
            namespace: namespace.clone(),
            allowed,
            clients: switchboard,
            tunnels: None,
        };
        if let Some(address) = self.tunnel_address {
            servers.serve_tunnels(address, tunnels.clone())?;
            let tunnels = tunnels.clone();
            means.tunnels = Some(Box::new(move |name| tunnels.opener(name)));
        }
        let url = &self.kube.cluster_url;
        let api_server = format!("{}:{}", url.host().unwrap_or_default(), url.port_u16().unwrap_or(443));
        Ok((
            means,
            TunnelManager {
                client: client.clone(),
                namespace,
                api_server,
                tunnels,
                tls: self.config.tls.clone(),
                metrics: metrics.clone(),
                runtime: self.serving.clone(),
            },
        ))
    }

    /// The controller's own client, and under `--local` the administrator's.
    async fn connect(&self, elector: &Elector) -> Result<(Client, Option<Client>), Error> {
        let client = Client::new(&self.kube, REQUEST_DEADLINE)?;
        let reached = client.get(&Key::global("default").of(Kind::NAMESPACE)).await;
        reached.map_err(|error| {
            Error::Setup(format!("cannot use the API server at {}: {error}", self.kube.cluster_url))
        })?;
        if !self.elects() {
            election::until_vacant(elector).await?;
        }
        if !self.local {
            return Ok((client, None));
        }
        let controller = self.client_on(&Handle::current())?;
        install::install(&client, &controller, &self.config).await?;
        Ok((controller, Some(client)))
    }

    /// One that acts as the controller. Its requests go out only while this runtime is free.
    fn client_on(&self, runtime: &Handle) -> Result<Client, ConnectError> {
        let (mut kube, _entered) = (self.kube.clone(), runtime.enter());
        if self.local {
            kube.auth_info.impersonate = Some(install::USER.into());
        }
        Client::new(&kube, REQUEST_DEADLINE)
    }
}

/// No cluster can be without this namespace, so its UID is the usual stand-in for the cluster's own. A cluster that
/// replaces another is given that one's ID in an annotation.
pub async fn cluster_id(client: &Client) -> Result<String, ApiError> {
    let namespace = client.get(&Key::global("kube-system").of(Kind::NAMESPACE)).await?;
    let id = |meta: Meta| {
        meta.annotation(keys::HOME_CLUSTER).filter(|it| is_dns_label(it)).unwrap_or(&meta.uid).into()
    };
    Ok(namespace.map(|found| id(found.meta)).unwrap_or_default())
}

/// With the gauge that says whether this replica leads.
pub fn registry() -> prometheus::Result<(Registry, IntGauge)> {
    let options = Opts::new("kueue_build_info", "Always 1. Its labels describe this program.")
        .const_label("git_version", concat!("roadstead-v", env!("CARGO_PKG_VERSION")));
    let (registry, build) = (Registry::new(), IntGauge::with_opts(options)?);
    build.set(1);
    registry.register(Box::new(build))?;
    let leads = IntGauge::new("roadstead_leader", "1 on the replica that decides, and 0 on a standby.")?;
    registry.register(Box::new(leads.clone()))?;
    Ok((registry, leads))
}
