//! Starts the controller, runs its parts, and shuts it down.

mod servers;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use roadstead_api::config::Configuration;
use roadstead_api::keys;
use roadstead_api::validation::is_dns_label;
use roadstead_client::{Client, ConnectError, LeaderElector, Pace, WriteMetrics};
use roadstead_controller::machine::Machine;
use roadstead_model::cluster::{ApiError, Key, Kind, Now};
use serde_json::Value;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::servers::Servers;
use crate::certificates::CertificateSource;
use crate::event_loop::{self, EventLoop};
use crate::leader::{self, LeaderTasks};
use crate::server::probes::Heartbeat;
use crate::server::webhook::WebhookConfigs;
use crate::workers::{Allowlist, WorkerConnector};
use crate::{Error, crds, failed_to, local_install};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the controller may take to save usage, once it is told to stop.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);
/// A pass that takes this many lease durations counts as hung.
const LEASES_UNTIL_HUNG: u32 = 4;

pub struct Controller {
    pub config: Configuration,
    /// The Configuration as it was written, for `plan --live`.
    pub raw_config: Value,
    pub kube: kube::Config,
    /// True under `--local`: the controller runs outside the cluster, and installs itself.
    pub local: bool,
    pub allowlist: Allowlist,
    pub tunnel_address: Option<SocketAddr>,
    /// The address at which other replicas reach this replica.
    pub own_ip: IpAddr,
    /// The servers' runtime. It is separate from the event loop's, so that a long pass delays no webhook.
    pub server_runtime: Handle,
    /// Batches the wake-ups of the event loop's thread.
    pub pace: Pace,
}

struct Clients {
    controller: Client,
    /// Acts as the controller too, but its connections are on the servers' runtime.
    for_servers: Client,
    /// Under `--local`, acts as the kubeconfig's own user.
    admin: Option<Client>,
}

impl Controller {
    /// Runs until `stop` completes. Dropping the future is safe too, because the API server stores all state except the
    /// latest usage.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let elector = Arc::new(leader::elector(&self)?);
        let heartbeat = Heartbeat::new(LEASES_UNTIL_HUNG * elector.timing.duration);
        let stopping = CancellationToken::new();
        let grace_period = async {
            stop.await;
            stopping.cancel();
            tokio::time::sleep(SHUTDOWN_GRACE).await;
        };
        let result = tokio::select! {
            result = self.start_and_run(&elector, &heartbeat, stopping.clone()) => result,
            never = heartbeat.beat() => match never {},
            () = grace_period => Ok(()),
        };
        if let Err(error) = elector.release().await {
            tracing::warn!(%error, "cannot release the lease");
        }
        result
    }

    async fn start_and_run(
        &self,
        elector: &Arc<LeaderElector>,
        heartbeat: &Heartbeat,
        stop: CancellationToken,
    ) -> Result<(), Error> {
        // Serve the probes first, so that the kubelet can follow the rest of start-up.
        let (channels, loop_handle) = event_loop::channels();
        let mut servers = Servers::new(self, elector, &loop_handle)?;
        let readiness = servers.serve_probes(heartbeat)?;
        let clients = self.connect(elector).await?;
        servers.serve_metrics(&clients)?;

        // Serve what the API server calls, before any CRD names the conversion webhook.
        let source = CertificateSource::new(&self.config, self.local, &clients.controller);
        let certificates = watch::Sender::new(source.load().await.map_err(Error::Certificate)?);
        let webhooks = servers.serve_webhooks(&clients, certificates.subscribe()).await?;
        let api_services = servers.serve_visibility(&clients, certificates.subscribe()).await?;
        self.install_crds(&clients.controller, &webhooks.configs).await?;

        // Create the state machine, and its I/O. All of their writes wait while this replica is not the leader.
        let id = cluster_id(&clients.controller).await.map_err(failed_to("identify the cluster"))?;
        let machine = Machine::new(&self.config, id, &servers.metrics.registry, Now::read())?;
        let metrics = WriteMetrics::register(&servers.metrics.registry)?;
        let guarded = clients.controller.guarded_by(self.uses_leader_election().then(|| elector.guard()));
        let tunnels = servers.serve_tunnels(guarded.clone(), metrics.clone())?;
        let connector = Arc::new(WorkerConnector {
            home: guarded,
            namespace: self.config.namespace().into(),
            allowlist: self.allowlist.clone(),
            clients: servers.worker_clients.clone(),
            tunnels: self.tunnel_address.map(|_| tunnels.listener.clone()),
        });
        let event_loop = EventLoop { channels, connector, metrics, pace: self.pace.clone(), stop };

        let is_leader = servers.metrics.is_leader.clone();
        let tasks = LeaderTasks { webhooks, api_services, readiness, is_leader, loop_handle };
        let endpoints = Value::from(servers.endpoints);
        let lead = async {
            if self.uses_leader_election() {
                tasks.run_with_election(elector, &endpoints, &self.server_runtime, heartbeat.clone()).await
            } else {
                match tasks.lead(false).await {}
            }
        };
        tokio::select! {
            () = event_loop.run(machine) => Ok(()),
            error = lead => Err(error),
            never = tunnels.run() => match never {},
            never = source.keep_renewed(certificates) => match never {},
            Some(ended) = servers.running.join_next() => Err(Error::Serve(format!("{ended:?}"))),
        }
    }

    fn uses_leader_election(&self) -> bool {
        self.config.leader_election.leader_elect.unwrap_or(!self.local)
    }

    /// Checks that the API server answers, and under `--local` installs the controller's namespace and RBAC.
    async fn connect(&self, elector: &LeaderElector) -> Result<Clients, Error> {
        let client = Client::new(&self.kube, REQUEST_TIMEOUT)?;
        if let Err(error) = client.get(&Key::global("default").of(Kind::NAMESPACE)).await {
            let server = &self.kube.cluster_url;
            return Err(Error::Setup(format!("cannot use the API server at {server}: {error}")));
        }
        if !self.uses_leader_election() {
            leader::wait_until_unheld(elector).await?;
        }
        let (controller, admin) = if self.local {
            let controller = self.client_on(&Handle::current())?;
            local_install::install(&client, &controller, &self.config).await?;
            (controller, Some(client))
        } else {
            (client, None)
        };
        Ok(Clients { controller, for_servers: self.client_on(&self.server_runtime)?, admin })
    }

    /// Creates a client that acts as the controller. Its requests are sent only while `runtime` is not busy.
    fn client_on(&self, runtime: &Handle) -> Result<Client, ConnectError> {
        let _entered = runtime.enter();
        let mut kube = self.kube.clone();
        if self.local {
            kube.auth_info.impersonate = Some(local_install::LOCAL_USER.into());
        }
        Client::new(&kube, REQUEST_TIMEOUT)
    }

    /// With leader election, only missing CRDs are created here. A replica updates the others once it is the leader.
    async fn install_crds(&self, client: &Client, webhooks: &WebhookConfigs) -> Result<(), Error> {
        if !self.uses_leader_election() {
            crds::apply(client, &webhooks.for_conversion()).await.map_err(failed_to("apply the CRDs"))?;
        }
        crds::create_missing(client).await
    }
}

/// Returns the cluster's ID: the UID of `kube-system`, which every cluster has. A cluster that replaces another is
/// given the old cluster's ID in an annotation on that namespace.
pub async fn cluster_id(client: &Client) -> Result<String, ApiError> {
    let namespace = client.get(&Key::global("kube-system").of(Kind::NAMESPACE)).await?;
    let Some(meta) = namespace.map(|namespace| namespace.meta) else { return Ok(String::new()) };
    Ok(meta.annotation(keys::HOME_CLUSTER).filter(|id| is_dns_label(id)).unwrap_or(&meta.uid).into())
}
