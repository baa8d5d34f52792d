//! Forwards a standby's connections to the leader, for the servers that only the leader can serve.
//!
//! The proxy copies bytes, so TLS and the client's certificate run end to end, and a standby can forge nothing.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum_server::accept::Accept;
use futures::future::BoxFuture;
use roadstead_client::LeaseHolder;
use tokio::io::copy_bidirectional;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

const MAX_CONNECTIONS: usize = 2048;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct LeaderProxy {
    other_leader: watch::Receiver<Option<LeaseHolder>>,
    /// The key of this server's address in the leader's endpoints.
    server: &'static str,
    /// This replica's address. It is never forwarded to, though the Lease may still name an earlier run of this pod.
    own: Option<SocketAddr>,
    permits: Arc<Semaphore>,
}

impl Default for LeaderProxy {
    /// Returns a proxy that never learns of a leader, and so forwards nothing.
    fn default() -> Self {
        let permits = Semaphore::new(MAX_CONNECTIONS).into();
        Self { other_leader: watch::channel(None).1, server: "", own: None, permits }
    }
}

impl LeaderProxy {
    pub fn new(leader: watch::Receiver<Option<LeaseHolder>>, server: &'static str, own: SocketAddr) -> Self {
        Self { other_leader: leader, server, own: Some(own), ..Self::default() }
    }

    /// Forwards `stream` if another replica is the leader. Otherwise returns the stream, to be served here.
    pub fn intercept(&self, stream: TcpStream) -> Option<TcpStream> {
        let mut proxy = self.clone();
        let Some(leader) = proxy.leader() else { return Some(stream) };
        tokio::spawn(proxy.forward(stream, leader));
        None
    }

    fn leader(&mut self) -> Option<SocketAddr> {
        let holder = self.other_leader.borrow_and_update();
        let address = holder.as_ref()?.endpoints.as_ref()?[self.server].as_str()?.parse().ok();
        address.filter(|_| address != self.own)
    }

    /// Copies bytes both ways until the leader changes, because a frozen leader would never close the connection.
    async fn forward(mut self, mut client: TcpStream, leader: SocketAddr) -> io::Result<()> {
        let _permit = self.permits.try_acquire().map_err(io::Error::other)?;
        let mut leader = timeout(CONNECT_TIMEOUT, TcpStream::connect(leader)).await??;
        client.set_nodelay(true).and(leader.set_nodelay(true))?;
        tokio::select! {
            copied = copy_bidirectional(&mut client, &mut leader) => copied.map(drop),
            _ = self.other_leader.changed() => Ok(()),
        }
    }
}

impl<S: Send + 'static> Accept<TcpStream, S> for LeaderProxy {
    type Stream = TcpStream;
    type Service = S;
    type Future = BoxFuture<'static, io::Result<(TcpStream, S)>>;

    fn accept(&self, stream: TcpStream, service: S) -> Self::Future {
        let local = self.intercept(stream).ok_or_else(|| io::Error::other("forwarded to the leader"));
        Box::pin(async { local.and_then(|stream| stream.set_nodelay(true).map(|()| (stream, service))) })
    }
}
