//! Reverse tunnels, for workers whose API server the manager cannot reach.
//!
//! A worker keeps a few idle connections open to its manager. To take a connection, the manager sends one byte on it.
//! The worker then joins that connection to its own API server, and sends the byte back.
//!
//! Inside the tunnel, the manager uses TLS and its token as it would without one, so a tunnel grants neither side any
//! access. The tunnel itself uses mutual TLS, with a CA of its own, to keep everyone else out.

mod config;
mod dialer;
mod listener;

use std::collections::HashMap;
use std::convert::{Infallible, identity};
use std::sync::Arc;
use std::time::Duration;

use roadstead_api::config::Tls;
use roadstead_api::keys;
use roadstead_client::{Client, Driver, Sink, WriteMetrics};
use roadstead_model::cluster::{Connection, Key, Kind, Notification, Now, Source};
use socket2::{SockRef, TcpKeepalive};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use self::config::TunnelConfig;
pub use self::config::{ADDRESS_KEY, MANAGER_END, WORKER_END, is_address};
pub(crate) use self::listener::TunnelListener;

/// The byte that starts the use of an idle connection, and that acknowledges the start.
const START: u8 = 1;
/// The timeout for connecting, for a TLS handshake, and for the answer to `START`.
const TIMEOUT: Duration = Duration::from_secs(5);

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
