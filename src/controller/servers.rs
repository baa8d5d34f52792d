//! Where each of the controller's servers listens, and with which certificate.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use axum::Router;
use roadstead_api::config::{BindAddress, Configuration};
use serde_json::json;
use tokio::task::JoinSet;

use super::install::LOCAL_SERVICE;
use super::{Error, during};
use crate::cluster::{Client, Key, Kind};
use crate::server::certificate::Certificate;
use crate::server::tunnel::Tunnels;
use crate::server::visibility::{Aggregation, FrontProxy};
use crate::server::webhook::{Endpoint, Registration, Webhooks};
use crate::server::{listen, serve_tls};

/// Kueue's.
const VISIBILITY_SERVICE: &str = "kueue-visibility-server";

pub struct Servers<'a> {
    pub config: &'a Configuration,
    pub local: bool,
    pub running: JoinSet<std::io::Result<()>>,
}

fn generate(host: &str) -> Result<Certificate, Error> {
    Certificate::generate(&[host])
        .map_err(|error| Error::Setup(format!("cannot make a certificate: {error}")))
}

fn unusable(problem: String) -> Error {
    Error::Setup(format!("a certificate cannot be used: {problem}"))
}

impl Servers<'_> {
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
            self.running
                .spawn(async { axum_server::from_tcp(listener)?.serve(routes.into_make_service()).await });
        }
        Ok(())
    }

    /// Only if they have an address of their own.
    pub fn serve_metrics(&mut self, routes: Router) -> Result<(), Error> {
        if let Some(BindAddress::On { host, port }) = self.config.metrics.bind_address {
            let (listener, address) =
                listen(self.address(host, port), "metrics.bindAddress in the Configuration")?;
            let tls = generate("localhost")?.tls_for_anyone().map_err(unusable)?;
            tracing::info!(%address, "serving /metrics");
            self.running.spawn(serve_tls(listener, tls, routes));
        }
        Ok(())
    }

    pub fn serve_tunnels(&mut self, address: SocketAddr, tunnels: Arc<Tunnels>) -> Result<(), Error> {
        let (listener, address) = listen(address, "--tunnel-address")?;
        tracing::info!(%address, "serving tunnels");
        self.running.spawn(tunnels.serve(listener));
        Ok(())
    }

    pub async fn serve_webhooks(&mut self, webhooks: Webhooks) -> Result<Registration, Error> {
        let (settings, client) = (&self.config.webhook, webhooks.client.clone());
        let (listener, address) = listen(
            self.called_address(settings.host, settings.port.unwrap_or(9443)),
            "webhook.port in the Configuration",
        )?;
        let (endpoint, certificate) = self.webhook_endpoint(address)?;
        self.running.spawn(serve_tls(
            listener,
            certificate.tls_for_anyone().map_err(unusable)?,
            webhooks.routes(),
        ));
        tracing::info!(%address, "serving webhooks");

        let review =
            client.create(Kind::SELF_REVIEW, json!({})).await.map_err(during("learn our own user name"))?;
        let user = review["status"]["userInfo"]["username"].as_str().unwrap_or_default().into();
        Ok(Registration { endpoint, authority: certificate.authority, user })
    }

    fn webhook_endpoint(&self, address: SocketAddr) -> Result<(Endpoint, Certificate), Error> {
        if self.local {
            return Ok((Endpoint::Address(address), generate(&address.ip().to_string())?));
        }
        let (namespace, management) = (self.config.namespace(), &self.config.internal_cert_management);
        let name = management.webhook_service_name.as_ref().map_or("kueue-webhook-service", |name| &name.0);
        let certificate = if management.enable == Some(false) {
            let folder =
                self.config.webhook.cert_dir.as_deref().unwrap_or("/tmp/k8s-webhook-server/serving-certs");
            let unreadable = |error| {
                Error::Setup(format!(
                    "cannot read tls.crt and tls.key in {folder} (webhook.certDir): {error}"
                ))
            };
            Certificate::read(Path::new(folder)).map_err(unreadable)?
        } else {
            generate(&format!("{name}.{namespace}.svc"))?
        };
        Ok((
            Endpoint::Service { namespace: namespace.into(), name: name.into(), port: address.port() },
            certificate,
        ))
    }

    pub fn serve_visibility(
        &mut self,
        routes: Router,
        front_proxy: Arc<FrontProxy>,
        client: Client,
    ) -> Result<Aggregation, Error> {
        let (settings, namespace) = (&self.config.visibility_server, self.config.namespace());
        let wanted = self.called_address(settings.bind_address, settings.bind_port.unwrap_or(8082));
        let (listener, address) = listen(wanted, "visibilityServer.bindPort in the Configuration")?;
        let (name, port) =
            if self.local { (LOCAL_SERVICE, address.port()) } else { (VISIBILITY_SERVICE, 443) };
        let certificate = generate(&format!("{name}.{namespace}.svc"))?;
        self.running.spawn(serve_tls(
            listener,
            certificate.tls(front_proxy.clone()).map_err(unusable)?,
            routes,
        ));
        tracing::info!(%address, "serving the visibility API");
        Ok(Aggregation {
            client,
            front_proxy,
            service: Key::new(namespace, name),
            port,
            authority: certificate.authority,
        })
    }
}
