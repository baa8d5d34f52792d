//! Where each of the controller's servers listens, and with which certificate.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;

use axum::Router;
use roadstead_api::config::{BindAddress, Configuration};
use roadstead_client::certificate::Certificate;
use roadstead_client::{Client, Holder};
use roadstead_model::cluster::{Key, Kind};
use rustls::server::NoClientAuth;
use rustls::server::danger::ClientCertVerifier;
use serde_json::{Map, Value, json};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::install::LOCAL_SERVICE;
use super::{Error, during};
use crate::server::tunnel::Tunnels;
use crate::server::visibility::{Aggregation, FrontProxy};
use crate::server::webhook::{Endpoint, Registration, Webhooks};
use crate::server::{Relay, listen, serve, serve_tls};

pub struct Servers<'a> {
    pub config: &'a Configuration,
    pub local: bool,
    /// That at which other replicas reach this one.
    pub own_ip: IpAddr,
    pub runtime: &'a Handle,
    pub leaders: watch::Receiver<Option<Holder>>,
    /// The address of each server that only the leader can stand behind.
    pub card: Map<String, Value>,
    pub running: JoinSet<std::io::Result<()>>,
}

pub fn unusable(problem: impl std::fmt::Display) -> Error {
    Error::Setup(format!("a certificate cannot be used: {problem}"))
}

impl Servers<'_> {
    fn spawn(&mut self, server: impl Future<Output = std::io::Result<()>> + Send + 'static) {
        self.running.spawn_on(server, self.runtime);
    }

    /// A controller beside its cluster listens on loopback unless it is told otherwise.
    fn address(&self, host: Option<IpAddr>, port: u16) -> SocketAddr {
        let any = if self.local { Ipv4Addr::LOCALHOST } else { Ipv4Addr::UNSPECIFIED };
        SocketAddr::new(host.unwrap_or(any.into()), port)
    }

    /// For a server that the API server calls. It is told which port that was.
    fn called_address(&self, host: Option<IpAddr>, port: u16) -> SocketAddr {
        if self.local { self.address(None, 0) } else { self.address(host, port) }
    }

    pub fn serve_probes(&mut self, routes: Router) -> Result<(), Error> {
        let usual = BindAddress::On { host: None, port: 8081 };
        if let BindAddress::On { host, port } = self.config.health.health_probe_bind_address.unwrap_or(usual)
        {
            let (listener, address) =
                listen(self.address(host, port), "health.healthProbeBindAddress in the Configuration")?;
            tracing::info!(%address, "serving /healthz and /readyz");
            self.spawn(serve(listener, routes));
        }
        Ok(())
    }

    /// Only if they have an address of their own.
    pub fn serve_metrics(&mut self, routes: Router) -> Result<(), Error> {
        if let Some(BindAddress::On { host, port }) = self.config.metrics.bind_address {
            let (listener, address) =
                listen(self.address(host, port), "metrics.bindAddress in the Configuration")?;
            let tls = Certificate::generate(&["localhost"])
                .map_err(unusable)?
                .tls(Arc::new(NoClientAuth), &self.config.tls)
                .map_err(unusable)?;
            tracing::info!(%address, "serving /metrics");
            self.spawn(serve_tls(listener, tls, Relay::default(), routes));
        }
        Ok(())
    }

    pub fn serve_tunnels(&mut self, address: SocketAddr, tunnels: Arc<Tunnels>) -> Result<(), Error> {
        let (listener, address) = listen(address, "--tunnel-address")?;
        tracing::info!(%address, "serving tunnels");
        let relay = self.relay("tunnels", address);
        self.spawn(tunnels.serve(listener, relay));
        Ok(())
    }

    pub async fn serve_webhooks(
        &mut self,
        webhooks: Webhooks,
        certificates: watch::Receiver<Certificate>,
        client: &Client,
    ) -> Result<Registration, Error> {
        let settings = &self.config.webhook;
        let (listener, address) = listen(
            self.called_address(settings.host, settings.port.unwrap_or(9443)),
            "webhook.port in the Configuration",
        )?;
        self.serve_api_server(
            (listener, Relay::default()),
            webhooks.routes(),
            &certificates,
            Arc::new(NoClientAuth),
        )?;
        tracing::info!(%address, "serving webhooks");

        let (service, port) = self.service("webhook", address, client).await?;
        let (namespace, name) = (self.config.namespace().into(), service.name().into());
        let endpoint =
            if self.local { Endpoint::Address(address) } else { Endpoint::Service { namespace, name, port } };
        let review =
            client.create(Kind::SELF_REVIEW, json!({})).await.map_err(during("learn our own user name"))?;
        let user = review["status"]["userInfo"]["username"].as_str().unwrap_or_default().into();
        Ok(Registration { endpoint, certificates, user })
    }

    pub async fn serve_visibility(
        &mut self,
        (routes, front_proxy): (Router, Arc<FrontProxy>),
        certificates: watch::Receiver<Certificate>,
        client: Client,
    ) -> Result<Aggregation, Error> {
        let settings = &self.config.visibility_server;
        let wanted = self.called_address(settings.bind_address, settings.bind_port.unwrap_or(8082));
        let (listener, address) = listen(wanted, "visibilityServer.bindPort in the Configuration")?;
        let relay = self.relay("visibility", address);
        self.serve_api_server((listener, relay), routes, &certificates, front_proxy.clone())?;
        tracing::info!(%address, "serving the visibility API");
        let (service, port) = self.service("visibility", address, &client).await?;
        Ok(Aggregation {
            is_enabled: self.config.serves_visibility(),
            client,
            front_proxy,
            service,
            port,
            certificates,
        })
    }

    /// Each new connection is shown the latest certificate.
    fn serve_api_server(
        &mut self,
        (listener, relay): (TcpListener, Relay),
        routes: Router,
        certificates: &watch::Receiver<Certificate>,
        verifier: Arc<dyn ClientCertVerifier>,
    ) -> Result<(), Error> {
        let (mut certificates, limits) = (certificates.clone(), self.config.tls.clone());
        let tls = certificates.borrow_and_update().tls(verifier.clone(), &limits).map_err(unusable)?;
        self.spawn(serve_tls(listener, tls.clone(), relay, routes));
        self.spawn(async move {
            while certificates.changed().await.is_ok() {
                let new =
                    certificates.borrow().tls(verifier.clone(), &limits).map_err(std::io::Error::other)?;
                tls.reload_from_config(new.get_inner());
            }
            Ok(())
        });
        Ok(())
    }

    fn relay(&mut self, server: &'static str, bound: SocketAddr) -> Relay {
        let own =
            if bound.ip().is_unspecified() { SocketAddr::new(self.own_ip, bound.port()) } else { bound };
        self.card.insert(server.into(), own.to_string().into());
        Relay::new(self.leaders.clone(), server, own)
    }

    /// The Service that leads here, and its port of this name. Without such a port, that is the one that is bound.
    async fn service(&self, port: &str, bound: SocketAddr, client: &Client) -> Result<(Key, u16), Error> {
        let name = if self.local { LOCAL_SERVICE } else { self.config.service_name() };
        let service = Key::new(self.config.namespace(), name);
        let stored = client.get(&service.of(Kind::SERVICE)).await.map_err(during("read our Service"))?;
        let stored: Value = stored.and_then(|it| it.read().ok()).unwrap_or_default();
        let named = stored["spec"]["ports"].as_array().into_iter().flatten().find(|it| it["name"] == port);
        Ok((service, named.and_then(|it| it["port"].as_u64()?.try_into().ok()).unwrap_or(bound.port())))
    }
}
