//! The manager's end.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::FutureExt;
use roadstead_client::Opener;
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

use super::{GO, PATIENCE, tune};
use crate::server::Relay;

const MOST_SPARES: usize = 16;
/// Beyond that the oldest is dropped, so that strangers who only hold connections open keep nobody out.
const MOST_HANDSHAKES: usize = 256;
/// A worker dials again at least this often.
const FOR_A_SPARE: Duration = Duration::from_secs(10);

/// By the name of each one's Secret, which is also the name that its worker asks for.
#[derive(Default)]
pub struct Tunnels(Mutex<HashMap<String, Arc<Tunnel>>>);

struct Tunnel {
    tls: Arc<ServerConfig>,
    spares: Mutex<VecDeque<TlsStream<TcpStream>>>,
    arrival: Notify,
    closed: CancellationToken,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Tunnels {
    pub(super) fn expect(&self, name: &str, tls: Arc<ServerConfig>) {
        let tunnel = Tunnel {
            tls,
            spares: Mutex::default(),
            arrival: Notify::new(),
            closed: CancellationToken::new(),
        };
        lock(&self.0).insert(name.into(), tunnel.into());
    }

    /// Ends the connections that are in use too.
    pub(super) fn close(&self, name: &str) {
        if let Some(tunnel) = lock(&self.0).remove(name) {
            tunnel.closed.cancel();
        }
    }

    fn find(&self, name: &str) -> io::Result<Arc<Tunnel>> {
        let missing =
            || io::Error::other(format!("the Secret of its tunnel, {name:?}, is missing or unusable"));
        lock(&self.0).get(name).cloned().ok_or_else(missing)
    }

    pub fn opener(self: &Arc<Self>, name: &str) -> Opener {
        let (tunnels, name) = (self.clone(), name.to_owned());
        Arc::new(move || {
            let tunnel = tunnels.find(&name);
            async move { tunnel?.open().await }.boxed()
        })
    }

    /// Serves for ever.
    pub async fn serve(self: Arc<Self>, listener: std::net::TcpListener, relay: Relay) -> io::Result<()> {
        let (listener, mut handshakes) = (TcpListener::from_std(listener)?, VecDeque::<AbortHandle>::new());
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // It is out of descriptors, for now.
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let Some(stream) = relay.sort(stream) else { continue };
            handshakes.retain(|handshake| !handshake.is_finished());
            if handshakes.len() >= MOST_HANDSHAKES {
                handshakes.pop_front().iter().for_each(AbortHandle::abort);
            }
            handshakes.push_back(tokio::spawn(timeout(PATIENCE, self.clone().admit(stream))).abort_handle());
        }
    }

    async fn admit(self: Arc<Self>, stream: TcpStream) -> io::Result<()> {
        tune(&stream)?;
        let start = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
        let tunnel = self.find(start.client_hello().server_name().unwrap_or_default())?;
        let stream = start.into_stream(tunnel.tls.clone()).await?;
        let mut spares = lock(&tunnel.spares);
        spares.truncate(MOST_SPARES - 1);
        spares.push_front(stream);
        tunnel.arrival.notify_one();
        Ok(())
    }
}

impl Tunnel {
    /// An HTTP client cannot use a TLS stream of another's making, so it gets one end of a pair.
    async fn open(self: Arc<Self>) -> io::Result<UnixStream> {
        let absent = |_| io::Error::other("its worker has not opened its tunnel");
        let mut stream = timeout(FOR_A_SPARE, self.take()).await.map_err(absent)?;
        let ((near, mut far), closed) = (UnixStream::pair()?, self.closed.clone());
        tokio::spawn(
            closed.run_until_cancelled_owned(async move { copy_bidirectional(&mut far, &mut stream).await }),
        );
        Ok(near)
    }

    /// The newest comes first. The worker may have closed any of them.
    async fn take(&self) -> TlsStream<TcpStream> {
        loop {
            let spare = lock(&self.spares).pop_front();
            let Some(mut stream) = spare else {
                self.arrival.notified().await;
                continue;
            };
            let greet = async {
                stream.write_u8(GO).await?;
                stream.flush().await?;
                stream.read_u8().await
            };
            if let Ok(Ok(GO)) = timeout(PATIENCE, greet).await {
                return stream;
            }
        }
    }
}
