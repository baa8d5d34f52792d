//! The running controller: start-up, and the one loop that joins admission, jobs and the fleet.

mod event_loop;
#[cfg(test)]
mod faults;
mod install;
mod machine;
mod parts;
mod publisher;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use prometheus::{IntGauge, Opts, Registry};
use roadstead_api::config::{BindAddress, Configuration};
use serde_json::json;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use self::machine::Machine;
use self::publisher::Publisher;
use crate::admission::Routes;
use crate::cluster::{ApiError, Client, ConnectError, Key, Kind, Now, WriteCounter};
use crate::fleet::Allowed;
use crate::server::certificate::Certificate;
use crate::server::probes::{Probes, Readiness};
use crate::server::webhook::{Endpoint, Registration, Webhooks};
use crate::server::{ListenError, listen};

const REQUEST_DEADLINE: Duration = Duration::from_secs(30);

pub struct Controller {
    pub config: Configuration,
    pub kube: kube::Config,
    /// Whether it runs beside the cluster and installs itself, instead of in it.
    pub local: bool,
    /// What its workers' kubeconfigs may use.
    pub allowed: Allowed,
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
    pub async fn run(self) -> Result<std::convert::Infallible, Error> {
        let registry = registry()?;
        let (readiness, receiver) = watch::channel(Err("connecting to the API server"));
        let mut servers = JoinSet::new();
        if let Some(address) = self.probe_address() {
            let (listener, address) = listen(address, "health.healthProbeBindAddress")?;
            tracing::info!(%address, "serving /healthz, /readyz and /metrics");
            servers.spawn(Probes { readiness: receiver, registry: registry.clone() }.serve(listener));
        }

        let (client, admin) = self.connect().await?;
        let (routes, (scope, scopes)) = (Routes::default(), watch::channel(None));
        let (forewarn, forewarnings) = mpsc::channel(256);
        let webhooks = Webhooks {
            forewarnings: forewarn,
            scopes: scopes.clone(),
            routes: routes.clone(),
            client: client.clone(),
        };
        let registration = self.serve_webhooks(webhooks, &mut servers).await?;
        let home = cluster_id(&client).await?;
        let machine = Machine::new(&self.config, home, routes, &registry, Now::read())?;
        let counter = WriteCounter::register(&registry)?;
        let event_loop = event_loop::run(machine, client.clone(), self.allowed.clone(), counter, scope);

        let publisher = Publisher {
            config: &self.config,
            registration,
            client,
            admin,
            scopes,
            forewarnings,
            memory: Default::default(),
        };
        tokio::select! {
            never = event_loop => Ok(never),
            result = become_ready(publisher, &readiness) => result,
            Some(ended) = servers.join_next() => Err(Error::Serve(format!("{ended:?}"))),
        }
    }

    /// A controller beside its cluster listens on loopback unless it is told otherwise.
    fn any_host(&self) -> IpAddr {
        if self.local { Ipv4Addr::LOCALHOST.into() } else { Ipv4Addr::UNSPECIFIED.into() }
    }

    fn probe_address(&self) -> Option<SocketAddr> {
        let default = BindAddress::On { host: None, port: 8081 };
        match self.config.health.health_probe_bind_address.unwrap_or(default) {
            BindAddress::On { host, port } => Some(SocketAddr::new(host.unwrap_or(self.any_host()), port)),
            BindAddress::Off => None,
        }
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

    async fn serve_webhooks(
        &self,
        webhooks: Webhooks,
        servers: &mut JoinSet<std::io::Result<()>>,
    ) -> Result<Registration, Error> {
        let settings = &self.config.webhook;
        let wanted = match self.local {
            true => SocketAddr::new(self.any_host(), 0),
            false => SocketAddr::new(settings.host.unwrap_or(self.any_host()), settings.port.unwrap_or(9443)),
        };
        let (listener, address) = listen(wanted, "webhook.port")?;
        let (endpoint, certificate) = self.endpoint(address)?;
        let (client, authority) = (webhooks.client.clone(), certificate.authority.clone());
        let unusable = |error| Error::Setup(format!("the webhook's certificate cannot be used: {error}"));
        servers.spawn(webhooks.server(listener, certificate).await.map_err(unusable)?);
        tracing::info!(%address, "serving webhooks");

        let review =
            client.create(Kind::SELF_REVIEW, json!({})).await.map_err(during("learn our own user name"))?;
        let user = review["status"]["userInfo"]["username"].as_str().unwrap_or_default().into();
        Ok(Registration { endpoint, authority, user })
    }

    fn endpoint(&self, address: SocketAddr) -> Result<(Endpoint, Certificate), Error> {
        let generate = |host: &str| {
            Certificate::generate(&[host])
                .map_err(|error| Error::Setup(format!("cannot make a certificate: {error}")))
        };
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
}

/// No cluster can be without this namespace, so its UID is the usual stand-in for the cluster's own.
async fn cluster_id(client: &Client) -> Result<String, Error> {
    let namespace = client.get(&Key::global("kube-system").of(Kind::NAMESPACE)).await;
    Ok(namespace.map_err(during("identify the cluster"))?.map(|found| found.meta.uid).unwrap_or_default())
}

fn registry() -> prometheus::Result<Registry> {
    let options = Opts::new("kueue_build_info", "Always 1. Its labels describe this program.")
        .const_label("git_version", concat!("roadstead-v", env!("CARGO_PKG_VERSION")));
    let (registry, build) = (Registry::new(), IntGauge::with_opts(options)?);
    build.set(1);
    registry.register(Box::new(build))?;
    Ok(registry)
}

/// Reports ready once everything is loaded and the webhooks answer, and then keeps them registered.
async fn become_ready(
    mut publisher: Publisher<'_>,
    readiness: &watch::Sender<Readiness>,
) -> Result<std::convert::Infallible, Error> {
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
    report(Ok(()));
    tracing::info!("ready");
    Ok(publisher.follow().await)
}
