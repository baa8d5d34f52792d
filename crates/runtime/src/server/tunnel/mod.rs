//! Tunnels, for workers that cannot be called.
//!
//! A worker keeps a few connections to its manager open. When the manager wants one it sends a byte; the
//! worker then joins that connection to its own API server, and sends the byte back. Inside, the manager
//! speaks TLS with that API server and shows its token as ever, so a tunnel gives neither side any right. The
//! outer TLS, in which both ends show a certificate of that tunnel's own authority, keeps strangers out.

mod dialler;
mod end;
mod listener;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use roadstead_api::config::Tls;
use roadstead_api::keys;
use roadstead_client::{Client, Driver, Sink, WriteMetrics};
use roadstead_model::cluster::{Connection, Key, Kind, Notification, Now, Source};
use socket2::{SockRef, TcpKeepalive};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use self::end::End;
pub use self::end::{ADDRESS, MANAGER_END, WORKER_END, is_address};
pub use self::listener::Tunnels;

const GO: u8 = 1;
/// For connecting, for a handshake, and for the answer to `GO`.
const PATIENCE: Duration = Duration::from_secs(5);

/// Keeps both ends of this cluster's tunnels as their Secrets describe them.
pub struct TunnelManager {
    pub client: Client,
    pub namespace: String,
    /// This cluster's API server, as a host and a port. A tunnel leads nowhere else.
    pub api_server: String,
    pub tunnels: Arc<Tunnels>,
    pub tls: Tls,
    pub metrics: WriteMetrics,
    /// Where a manager's traffic is carried.
    pub runtime: tokio::runtime::Handle,
}

impl TunnelManager {
    pub async fn run(self) -> Infallible {
        let (namespace, labels) = (Some(self.namespace.clone()), keys::TUNNEL_END.into());
        let mut link =
            Connection::open([Source { namespace, labels, ..Source::all(Kind::SECRET) }], Now::read());
        let (sender, mut signals) = mpsc::channel(16);
        let mut wire =
            Driver::new(self.client.clone(), Sink::new(sender, |signal| signal), self.metrics.clone());
        wire.execute(link.take_commands());
        let mut ends = HashMap::<Key, (End, Option<AbortOnDropHandle<()>>)>::new();
        while let Some(signal) = signals.recv().await {
            let Some(Notification::Changed(_, change)) = link.receive(signal, Now::read()) else { continue };
            let key = change.key().clone();
            let read = change.into_object().map(|secret| End::read(&secret));
            let end = read.and_then(|read| read.inspect_err(|problem| unusable(&key, problem)).ok());
            if ends.get(&key).map(|(known, _)| known) != end.as_ref() {
                ends.remove(&key);
                self.tunnels.close(key.name());
                ends.extend(end.map(|end| (key.clone(), (end.clone(), self.open(&key, &end)))));
            }
        }
        std::future::pending().await
    }

    /// Returns the task that dials, for a worker's end.
    fn open(&self, key: &Key, end: &End) -> Option<AbortOnDropHandle<()>> {
        let opened = match &end.address {
            None => end.server(&self.tls).map(|tls| self.tunnels.expect(key.name(), tls)).map(|()| None),
            Some(address) => dialler::Dialler::new(key.name(), address, end, &self.api_server)
                .map(|dialler| Some(AbortOnDropHandle::new(self.runtime.spawn(dialler.run())))),
        };
        opened.inspect_err(|problem| unusable(key, problem)).ok().flatten()
    }
}

fn unusable(secret: &Key, problem: &str) {
    tracing::warn!(%secret, problem, "cannot use a tunnel's Secret");
}

/// Without probes, a connection whose other end has vanished would be kept for ever.
fn tune(stream: &tokio::net::TcpStream) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    SockRef::from(stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(15)))
}
