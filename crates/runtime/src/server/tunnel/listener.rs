//! The manager's end of a tunnel: accepts workers' connections, and hands them to the client of each worker.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, net};

use futures::FutureExt;
use roadstead_client::Dialer;
use rustls::ServerConfig;
use rustls::server::Acceptor;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;

use super::{START, TIMEOUT, set_socket_options};
use crate::lock;
use crate::server::LeaderProxy;

const MAX_IDLE: usize = 16;
/// Beyond this, the oldest handshake is dropped, so that unauthenticated idle connections cannot lock workers out.
const MAX_HANDSHAKES: usize = 256;
/// How long to wait for an idle connection. A worker that is up redials at least this often.
const IDLE_WAIT: Duration = Duration::from_secs(10);

/// The tunnels, by the name of each tunnel's Secret. A worker sends that name as its TLS server name.
#[derive(Default)]
pub struct TunnelListener(Mutex<HashMap<String, Arc<Tunnel>>>);

struct Tunnel {
    tls: Arc<ServerConfig>,
    idle: Mutex<VecDeque<TlsStream<TcpStream>>>,
    arrival: Notify,
    closed: CancellationToken,
}

impl TunnelListener {
    pub(super) fn add(&self, name: &str, tls: Arc<ServerConfig>) {
        let tunnel =
            Tunnel { tls, idle: Mutex::default(), arrival: Notify::new(), closed: Default::default() };
        lock(&self.0).insert(name.into(), tunnel.into());
    }

    /// Removes a tunnel, and also ends its connections that are in use.
    pub(super) fn remove(&self, name: &str) {
        if let Some(tunnel) = lock(&self.0).remove(name) {
            tunnel.closed.cancel();
        }
    }

    fn find(&self, name: &str) -> io::Result<Arc<Tunnel>> {
        let missing =
            || io::Error::other(format!("the Secret of its tunnel, {name:?}, is missing or unusable"));
        lock(&self.0).get(name).cloned().ok_or_else(missing)
    }

    pub fn dialer(self: &Arc<Self>, name: &str) -> Dialer {
        let (tunnels, name) = (self.clone(), name.to_owned());
        Arc::new(move || {
            let tunnel = tunnels.find(&name);
            async move { tunnel?.open().await }.boxed()
        })
    }

    pub async fn serve(self: Arc<Self>, socket: net::TcpListener, proxy: LeaderProxy) -> io::Result<()> {
        let listener = TcpListener::from_std(socket)?;
        let mut handshakes = VecDeque::<AbortHandle>::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // The process is out of file descriptors for now.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let Some(stream) = proxy.intercept(stream) else { continue };
            handshakes.retain(|handshake| !handshake.is_finished());
            if handshakes.len() >= MAX_HANDSHAKES {
                handshakes.pop_front().iter().for_each(AbortHandle::abort);
            }
            let handshake = tokio::spawn(timeout(TIMEOUT, self.clone().handshake(stream)));
            handshakes.push_back(handshake.abort_handle());
        }
    }

    async fn handshake(self: Arc<Self>, stream: TcpStream) -> io::Result<()> {
        set_socket_options(&stream)?;
        let start = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
        let tunnel = self.find(start.client_hello().server_name().unwrap_or_default())?;
        let stream = start.into_stream(tunnel.tls.clone()).await?;
        let mut idle = lock(&tunnel.idle);
        idle.truncate(MAX_IDLE - 1);
        idle.push_front(stream);
        tunnel.arrival.notify_one();
        Ok(())
    }
}

impl Tunnel {
    /// Takes a connection to the worker's API server. The HTTP client cannot use this TLS stream directly, so it gets
    /// one end of a socket pair, and a task copies between the two.
    async fn open(self: Arc<Self>) -> io::Result<UnixStream> {
        let timed_out = |_| io::Error::other("its worker has not opened its tunnel");
        let mut stream = timeout(IDLE_WAIT, self.take()).await.map_err(timed_out)?;
        let (near, mut far) = UnixStream::pair()?;
        let copy = async move { copy_bidirectional(&mut far, &mut stream).await };
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(copy));
        Ok(near)
    }

    /// Takes the newest idle connection on which the worker still answers.
    async fn take(&self) -> TlsStream<TcpStream> {
        loop {
            let newest = lock(&self.idle).pop_front();
            let Some(mut stream) = newest else {
                self.arrival.notified().await;
                continue;
            };
            let greet = async {
                stream.write_u8(START).await?;
                stream.flush().await?;
                stream.read_u8().await
            };
            if let Ok(Ok(START)) = timeout(TIMEOUT, greet).await {
                return stream;
            }
        }
    }
}
