//! A standby passes on the connections that only the leader can serve.
//!
//! It copies bytes, so TLS and the caller's certificate go end to end, and a standby can forge nothing.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum_server::accept::Accept;
use futures::future::BoxFuture;
use roadstead_client::Holder;
use tokio::io::copy_bidirectional;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

const MOST_CONNECTIONS: usize = 2048;
const TO_CONNECT: Duration = Duration::from_secs(3);

/// The default passes on nothing.
#[derive(Clone, Default)]
pub struct Relay(Option<Route>);

#[derive(Clone)]
struct Route {
    leaders: watch::Receiver<Option<Holder>>,
    /// The entry of a leader's card that has its address.
    server: &'static str,
    /// An earlier run of this very pod may still be named as the leader.
    own: SocketAddr,
    slots: Arc<Semaphore>,
}

impl Relay {
    pub fn new(leaders: watch::Receiver<Option<Holder>>, server: &'static str, own: SocketAddr) -> Self {
        Self(Some(Route { leaders, server, own, slots: Semaphore::new(MOST_CONNECTIONS).into() }))
    }

    /// Gives a connection back if it is to be served here.
    pub fn sort(&self, stream: TcpStream) -> Option<TcpStream> {
        let Some(mut route) = self.0.clone() else { return Some(stream) };
        let Some(leader) = route.leader() else { return Some(stream) };
        tokio::spawn(route.pass_on(stream, leader));
        None
    }
}

impl Route {
    fn leader(&mut self) -> Option<SocketAddr> {
        let address =
            self.leaders.borrow_and_update().as_ref()?.card.as_ref()?[self.server].as_str()?.parse();
        address.ok().filter(|address| *address != self.own)
    }

    /// It ends when the leader changes, since one that is frozen would never hang up.
    async fn pass_on(mut self, mut caller: TcpStream, leader: SocketAddr) -> io::Result<()> {
        let _slot = self.slots.try_acquire().map_err(io::Error::other)?;
        let mut leader = timeout(TO_CONNECT, TcpStream::connect(leader)).await??;
        caller.set_nodelay(true).and(leader.set_nodelay(true))?;
        tokio::select! {
            copied = copy_bidirectional(&mut caller, &mut leader) => copied.map(drop),
            _ = self.leaders.changed() => Ok(()),
        }
    }
}

impl<S: Send + 'static> Accept<TcpStream, S> for Relay {
    type Stream = TcpStream;
    type Service = S;
    type Future = BoxFuture<'static, io::Result<(TcpStream, S)>>;

    fn accept(&self, stream: TcpStream, service: S) -> Self::Future {
        let kept = self.sort(stream).ok_or_else(|| io::Error::other("it is the leader's"));
        Box::pin(async { kept.and_then(|stream| stream.set_nodelay(true).map(|()| (stream, service))) })
    }
}
