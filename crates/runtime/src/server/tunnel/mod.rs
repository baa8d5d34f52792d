//! Reverse tunnels, for workers whose API server the manager cannot reach.
//!
//! A worker keeps a few idle connections open to its manager. To take a connection, the manager sends one byte on it.
//! The worker then joins that connection to its own API server, and sends the byte back.
//!
//! Inside the tunnel, the manager uses TLS and its token as it would without one, so a tunnel grants neither side any
//! access. The tunnel itself uses mutual TLS, with a CA of its own, to keep everyone else out.

mod dialer;
mod listener;

use std::collections::HashMap;
use std::convert::{Infallible, identity};
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::uri::Authority;
use roadstead_api::config::Tls;
use roadstead_api::keys;
use roadstead_client::certificate::Certificate;
use roadstead_client::{Client, Driver, Sink, WriteMetrics, crypto_provider};
use roadstead_model::cluster::{Connection, Key, Kind, Notification, Now, Object, Source};
use roadstead_model::text;
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, ServerConfig};
use serde_json::Value;
use socket2::{SockRef, TcpKeepalive};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::listener::TunnelListener;

/// The byte that starts the use of an idle connection, and that acknowledges the start.
const START: u8 = 1;
/// The timeout for connecting, for a TLS handshake, and for the answer to `START`.
const TIMEOUT: Duration = Duration::from_secs(5);

/// The values of the label `keys::TUNNEL_END`.
pub const MANAGER_END: &str = "manager";
pub const WORKER_END: &str = "worker";
/// The key in a worker's Secret that has the address on which the manager listens.
pub const ADDRESS_KEY: &str = "address";

/// The configuration of one end of a tunnel, from its Secret.
#[derive(Clone, PartialEq)]
struct TunnelConfig {
    certificate: Certificate,
    /// The manager's address. It is `None` at the manager's own end.
    address: Option<String>,
}

/// True if `text` is a host and a port, and nothing else.
pub fn is_address(text: &str) -> bool {
    let Ok(authority) = text.parse::<Authority>() else { return false };
    authority.port_u16().is_some() && !authority.host().is_empty() && !text.contains('@')
}

impl TunnelConfig {
    fn read(secret: &Object) -> Result<Self, String> {
        let json: Value = secret.read()?;
        let entry = |key: &str| {
            let bytes = json["data"][key].as_str().and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
            let decoded = bytes.and_then(|bytes| text::decode(&bytes).ok());
            decoded.ok_or_else(|| format!("add the key {key:?} to the Secret"))
        };
        let address = match secret.meta.label(keys::TUNNEL_END) {
            Some(MANAGER_END) => None,
            Some(WORKER_END) => Some(entry(ADDRESS_KEY)?.trim().to_owned()),
            _ => return Err(format!("set the label {} to {MANAGER_END} or {WORKER_END}", keys::TUNNEL_END)),
        };
        if !address.as_deref().is_none_or(is_address) {
            return Err(format!("write the Secret's {ADDRESS_KEY} as HOST:PORT"));
        }
        let certificate =
            Certificate { authority: entry("ca.crt")?, chain: entry("tls.crt")?, key: entry("tls.key")? };
        Ok(Self { certificate, address })
    }

    fn server_tls(&self, settings: &Tls) -> Result<Arc<ServerConfig>, String> {
        let roots = self.certificate.roots()?;
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), crypto_provider());
        let verifier = verifier.build().map_err(|error| error.to_string())?;
        Ok(self.certificate.server_tls(verifier, settings)?.get_inner())
    }

    fn client_tls(&self) -> Result<Arc<ClientConfig>, String> {
        let roots = self.certificate.roots()?;
        let (chain, key) = self.certificate.chain_and_key()?;
        ClientConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_root_certificates(roots).with_client_auth_cert(chain, key))
            .map(Arc::new)
            .map_err(|error| error.to_string())
    }
}

/// Watches the tunnels' Secrets, and opens and closes this cluster's end of each tunnel to match.
pub(crate) struct TunnelManager {
    pub client: Client,
    pub namespace: String,
    /// This cluster's API server, as a host and a port. A tunnel leads nowhere else.
    pub api_server: String,
    pub listener: Arc<TunnelListener>,
    pub tls: Tls,
    pub metrics: WriteMetrics,
    /// The runtime that carries a manager's traffic to the API server.
    pub runtime: tokio::runtime::Handle,
}

impl TunnelManager {
    pub async fn run(self) -> Infallible {
        let (namespace, labels) = (Some(self.namespace.clone()), keys::TUNNEL_END.into());
        let secrets = Source { namespace, labels, ..Source::all(Kind::SECRET) };
        let mut connection = Connection::open([secrets], Now::read());
        let (sender, mut events) = mpsc::channel(16);
        let mut driver = Driver::new(self.client.clone(), Sink::new(sender, identity), self.metrics.clone());
        driver.execute(connection.take_commands());
        let mut open = HashMap::<Key, (TunnelConfig, Option<AbortOnDropHandle<()>>)>::new();
        while let Some(event) = events.recv().await {
            let Some(Notification::Changed(_, change)) = connection.receive(event, Now::read()) else {
                continue;
            };
            let key = change.key().clone();
            let config = change.into_object().and_then(|secret| log_error(&key, TunnelConfig::read(&secret)));
            if open.get(&key).map(|(known, _)| known) == config.as_ref() {
                continue;
            }
            open.remove(&key);
            self.listener.remove(key.name());
            if let Some(config) = config {
                let dialer = log_error(&key, self.open(key.name(), &config)).flatten();
                open.insert(key, (config, dialer));
            }
        }
        std::future::pending().await
    }

    /// Opens this cluster's end of a tunnel. At a worker's end, it returns the task that dials the manager.
    fn open(&self, name: &str, config: &TunnelConfig) -> Result<Option<AbortOnDropHandle<()>>, String> {
        let Some(address) = &config.address else {
            self.listener.add(name, config.server_tls(&self.tls)?);
            return Ok(None);
        };
        let dialer = dialer::TunnelDialer::new(name, address, config, &self.api_server)?;
        Ok(Some(AbortOnDropHandle::new(self.runtime.spawn(dialer.run()))))
    }
}

fn log_error<T>(secret: &Key, result: Result<T, String>) -> Option<T> {
    result.inspect_err(|problem| tracing::warn!(%secret, problem, "cannot use a tunnel's Secret")).ok()
}

/// Without TCP keepalive, a connection whose peer has vanished would stay open for ever.
fn set_socket_options(stream: &tokio::net::TcpStream) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    SockRef::from(stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(15)))
}
