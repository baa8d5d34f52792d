//! Starts each of the controller's servers, on its configured address and with its certificate.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum_server::tls_rustls::RustlsConfig;
use roadstead_api::config::BindAddress;
use roadstead_client::certificate::Certificate;
use roadstead_client::{Client, LeaderElector, LeaseHolder, WriteMetrics};
use roadstead_model::cluster::{Key, Kind};
use rustls::server::NoClientAuth;
use rustls::server::danger::ClientCertVerifier;
use serde_json::{Map, Value, json};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::{Clients, Controller};
use crate::event_loop::LoopHandle;
use crate::leader::WebhookRegistrar;
use crate::local_install::LOCAL_SERVICE;
use crate::server::metrics::MetricsServer;
use crate::server::probes::{self, Heartbeat, Readiness};
use crate::server::tunnel::{TunnelListener, TunnelManager};
use crate::server::visibility::{ApiServiceRegistrar, FrontProxy, VisibilityServer};
use crate::server::webhook::{Endpoint, WebhookConfigs, WebhookServer};
use crate::server::{LeaderProxy, listen, serve, serve_tls};
use crate::workers::WorkerClients;
use crate::{Error, failed_to};

type Result<T> = std::result::Result<T, Error>;

pub struct Servers<'a> {
    controller: &'a Controller,
    loop_handle: LoopHandle,
    other_leader: watch::Receiver<Option<LeaseHolder>>,
    pub metrics: MetricsServer,
    pub worker_clients: WorkerClients,
    /// This replica's address for each server that only the leader can serve. The leader publishes these on the Lease.
    pub endpoints: Map<String, Value>,
    pub running: JoinSet<std::io::Result<()>>,
}

impl<'a> Servers<'a> {
    pub fn new(controller: &'a Controller, elector: &LeaderElector, handle: &LoopHandle) -> Result<Self> {
        Ok(Self {
            controller,
            other_leader: elector.watch_other_leader(),
            metrics: MetricsServer::new(handle.queries.clone(), !controller.uses_leader_election())?,
            loop_handle: handle.clone(),
            worker_clients: WorkerClients::default(),
            endpoints: Map::new(),
            running: JoinSet::new(),
        })
    }

    /// Serves the probes. `/metrics` is served beside them, without authentication, unless it has its own address.
    pub fn serve_probes(&mut self, heartbeat: &Heartbeat) -> Result<watch::Sender<Readiness>> {
        let config = &self.controller.config;
        let readiness = watch::Sender::new(Err("connecting to the API server"));
        let mut routes = probes::routes(heartbeat.clone(), readiness.subscribe());
        if config.metrics.bind_address.is_none() {
            routes = routes.merge(self.metrics.routes(None));
        }
        let default = BindAddress::On { host: None, port: 8081 };
        if let BindAddress::On { host, port } = config.health.health_probe_bind_address.unwrap_or(default) {
            let setting = "health.healthProbeBindAddress in the Configuration";
            let (listener, address) = listen(self.address(host, port), setting)?;
            tracing::info!(%address, "serving /healthz and /readyz");
            self.spawn(serve(listener, routes));
        }
        Ok(readiness)
    }

    /// Serves `/metrics` with TLS and authentication, if it has its own address.
    pub fn serve_metrics(&mut self, clients: &Clients) -> Result<()> {
        let config = &self.controller.config;
        let Some(BindAddress::On { host, port }) = config.metrics.bind_address else { return Ok(()) };
        let (listener, address) =
            listen(self.address(host, port), "metrics.bindAddress in the Configuration")?;
        let generated = Certificate::generate(&["localhost"]).map_err(|error| error.to_string());
        let tls =
            generated.and_then(|certificate| certificate.server_tls(Arc::new(NoClientAuth), &config.tls));
        let routes = self.metrics.routes(Some(clients.for_servers.clone()));
        self.spawn(serve_tls(listener, tls.map_err(Error::Certificate)?, LeaderProxy::default(), routes));
        tracing::info!(%address, "serving /metrics");
        Ok(())
    }

    /// Serves the admission webhooks, and returns the registrar that will tell the API server to call them.
    pub async fn serve_webhooks(
        &mut self,
        clients: &Clients,
        certificates: watch::Receiver<Certificate>,
    ) -> Result<WebhookRegistrar<'a>> {
        let Controller { config, local, .. } = self.controller;
        let address = self.registered_address(config.webhook.host, config.webhook.port.unwrap_or(9443));
        let (listener, address) = listen(address, "webhook.port in the Configuration")?;
        let (hint_sender, hints) = mpsc::channel(256);
        let (client, loop_handle) = (clients.for_servers.clone(), self.loop_handle.clone());
        let routes = WebhookServer { client, loop_handle, hints: hint_sender }.routes();
        let tls = self.reloading_tls(certificates.clone(), Arc::new(NoClientAuth))?;
        self.spawn(serve_tls(listener, tls, LeaderProxy::default(), routes));
        tracing::info!(%address, "serving webhooks");

        let client = clients.controller.clone();
        let (service, port) = self.service("webhook", address, &client).await?;
        let endpoint = if *local { Endpoint::Address(address) } else { Endpoint::Service { service, port } };
        let review = client.create(Kind::SELF_REVIEW, json!({})).await;
        let review = review.map_err(failed_to("look up the controller's user name"))?;
        let user = review["status"]["userInfo"]["username"].as_str().unwrap_or_default().into();
        Ok(WebhookRegistrar {
            config,
            configs: WebhookConfigs { endpoint, certificates, user },
            client,
            admin: clients.admin.clone(),
            loop_handle: self.loop_handle.clone(),
            hints,
            hinted: Default::default(),
            applied: Vec::new(),
        })
    }

    /// Serves the visibility API, and returns the registrar that will create its APIServices.
    pub async fn serve_visibility(
        &mut self,
        clients: &Clients,
        certificates: watch::Receiver<Certificate>,
    ) -> Result<ApiServiceRegistrar> {
        let Controller { config, raw_config, .. } = self.controller;
        let settings = &config.visibility_server;
        let address = self.registered_address(settings.bind_address, settings.bind_port.unwrap_or(8082));
        let (listener, address) = listen(address, "visibilityServer.bindPort in the Configuration")?;
        let front_proxy = Arc::new(FrontProxy::default());
        let server = VisibilityServer {
            queries: self.loop_handle.queries.clone(),
            client: clients.for_servers.clone(),
            workers: self.worker_clients.clone(),
            front_proxy: front_proxy.clone(),
            configuration: raw_config.clone(),
            limits: Default::default(),
        };
        let proxy = self.leader_proxy("visibility", address);
        let tls = self.reloading_tls(certificates.clone(), front_proxy.clone())?;
        self.spawn(serve_tls(listener, tls, proxy, server.routes()));
        tracing::info!(%address, "serving the visibility API");

        let (client, is_enabled) = (clients.controller.clone(), config.serves_visibility());
        let (service, port) = self.service("visibility", address, &client).await?;
        Ok(ApiServiceRegistrar { is_enabled, client, front_proxy, service, port, certificates })
    }

    /// Accepts workers' tunnels if `--tunnel-address` is set. The returned manager also dials this cluster's managers.
    pub fn serve_tunnels(&mut self, client: Client, metrics: WriteMetrics) -> Result<TunnelManager> {
        let Controller { config, kube: kube::Config { cluster_url: url, .. }, .. } = self.controller;
        let listener = Arc::new(TunnelListener::default());
        if let Some(address) = self.controller.tunnel_address {
            let (socket, address) = listen(address, "--tunnel-address")?;
            tracing::info!(%address, "serving tunnels");
            let proxy = self.leader_proxy("tunnels", address);
            self.spawn(listener.clone().serve(socket, proxy));
        }
        Ok(TunnelManager {
            client,
            namespace: config.namespace().into(),
            api_server: format!("{}:{}", url.host().unwrap_or_default(), url.port_u16().unwrap_or(443)),
            listener,
            tls: config.tls.clone(),
            metrics,
            runtime: self.controller.server_runtime.clone(),
        })
    }

    fn spawn(&mut self, server: impl Future<Output = std::io::Result<()>> + Send + 'static) {
        self.running.spawn_on(server, &self.controller.server_runtime);
    }

    /// Returns the address to listen on. Under `--local`, the default host is loopback.
    fn address(&self, host: Option<IpAddr>, port: u16) -> SocketAddr {
        let default = if self.controller.local { Ipv4Addr::LOCALHOST } else { Ipv4Addr::UNSPECIFIED };
        SocketAddr::new(host.unwrap_or(default.into()), port)
    }

    /// Like `address`, for a server whose port is registered with the API server. Under `--local`, any free port does.
    fn registered_address(&self, host: Option<IpAddr>, port: u16) -> SocketAddr {
        if self.controller.local { self.address(None, 0) } else { self.address(host, port) }
    }

    /// Returns a TLS configuration that presents the latest certificate to each new connection.
    fn reloading_tls(
        &mut self,
        mut certificates: watch::Receiver<Certificate>,
        verifier: Arc<dyn ClientCertVerifier>,
    ) -> Result<RustlsConfig> {
        let settings = self.controller.config.tls.clone();
        let build = move |certificate: &Certificate| certificate.server_tls(verifier.clone(), &settings);
        let tls = build(&certificates.borrow_and_update()).map_err(Error::Certificate)?;
        let shared = tls.clone();
        self.spawn(async move {
            while certificates.changed().await.is_ok() {
                let renewed = build(&certificates.borrow()).map_err(std::io::Error::other)?;
                shared.reload_from_config(renewed.get_inner());
            }
            Ok(())
        });
        Ok(tls)
    }

    /// Adds `server` to `endpoints`, and returns the proxy by which a standby forwards its connections to the leader.
    fn leader_proxy(&mut self, server: &'static str, mut address: SocketAddr) -> LeaderProxy {
        if address.ip().is_unspecified() {
            address = SocketAddr::new(self.controller.own_ip, address.port());
        }
        self.endpoints.insert(server.into(), address.to_string().into());
        LeaderProxy::new(self.other_leader.clone(), server, address)
    }

    /// Returns the controller's Service, and the number of its port named `port`, or else the port that is bound.
    async fn service(&self, port: &str, bound: SocketAddr, client: &Client) -> Result<(Key, u16)> {
        let Controller { config, local, .. } = self.controller;
        let service =
            Key::new(config.namespace(), if *local { LOCAL_SERVICE } else { config.service_name() });
        let stored =
            client.get_json(&service.of(Kind::SERVICE)).await.map_err(failed_to("read the Service"))?;
        let entry =
            stored["spec"]["ports"].as_array().into_iter().flatten().find(|entry| entry["name"] == port);
        let number = entry.and_then(|entry| entry["port"].as_u64()?.try_into().ok());
        Ok((service, number.unwrap_or(bound.port())))
    }
}
