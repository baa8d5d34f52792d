//! The worker's end of a tunnel: keeps idle connections to the manager, and joins each to the API server on demand.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use http::Uri;
use hyper_util::rt::TokioIo;
use roadstead_client::{Connector, RECONNECT_BACKOFF, Stream, connector, environment_proxy, root_cause};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tower::ServiceExt;

use super::{START, TIMEOUT, TunnelConfig, set_socket_options};

/// How many idle connections are kept open. Each is replaced as soon as the manager takes it.
const IDLE_CONNECTIONS: usize = 4;
/// An idle connection is replaced before a NAT or a proxy on its path can have dropped it.
const IDLE_LIFETIME: Duration = Duration::from_secs(25);
const MAX_IN_USE: usize = 4000;

type ManagerStream = TlsStream<TokioIo<Stream>>;

pub struct TunnelDialer {
    name: ServerName<'static>,
    manager: Uri,
    /// Connects through the environment's proxy, if one applies to the manager.
    connector: Connector,
    tls: TlsConnector,
    api_server: Arc<str>,
}

impl TunnelDialer {
    pub fn new(name: &str, address: &str, config: &TunnelConfig, api_server: &str) -> Result<Self, String> {
        let name = ServerName::try_from(name.to_owned())
            .map_err(|_| "rename the Secret: its name has to be a valid host name")?;
        let manager: Uri =
            format!("https://{address}").parse().map_err(|_| "write the Secret's address as HOST:PORT")?;
        let mut transport = kube::Config::new(manager.clone());
        transport.proxy_url = environment_proxy(&manager);
        let connector = connector(&transport).map_err(|error| error.to_string())?;
        Ok(Self { name, manager, connector, tls: config.client_tls()?.into(), api_server: api_server.into() })
    }

    /// Runs for ever. Dropping the future closes every connection.
    pub async fn run(self) {
        join_all((0..IDLE_CONNECTIONS).map(|index| self.keep_one_idle(index == 0))).await;
    }

    /// Keeps one idle connection open. Only one of these loops `logs` failures, to avoid duplicates.
    async fn keep_one_idle(&self, logs: bool) {
        let (mut in_use, mut failures) = (JoinSet::new(), 0_u32);
        loop {
            while in_use.try_join_next().is_some() {}
            if in_use.len() >= MAX_IN_USE / IDLE_CONNECTIONS {
                in_use.join_next().await;
            }
            match self.wait_until_taken().await {
                Ok(taken) => {
                    failures = 0;
                    if let Some(stream) = taken {
                        in_use.spawn(join_to_api_server(stream, self.api_server.clone()));
                    }
                }
                Err(error) => {
                    failures = failures.saturating_add(1);
                    if logs && failures == 2 {
                        tracing::warn!(address = %self.manager, error = root_cause(&error), "cannot open a tunnel; retrying");
                    }
                    sleep(RECONNECT_BACKOFF.pause(failures, fastrand::u64(..))).await;
                }
            }
        }
    }

    /// Opens a connection, and waits for the manager to take it. Returns `None` if the connection expires first.
    async fn wait_until_taken(&self) -> io::Result<Option<ManagerStream>> {
        let stream = timeout(TIMEOUT, self.connector.clone().oneshot(self.manager.clone())).await?;
        let handshake = self.tls.connect(self.name.clone(), TokioIo::new(stream.map_err(io::Error::other)?));
        let mut stream = timeout(TIMEOUT, handshake).await??;
        Ok(timeout(IDLE_LIFETIME, stream.read_u8()).await.ok().transpose()?.map(|_| stream))
    }
}

async fn join_to_api_server(mut manager: ManagerStream, api_server: Arc<str>) -> io::Result<()> {
    let log = |error: &io::Error| tracing::warn!(%error, "cannot join a tunnel to the API server");
    let connected = timeout(TIMEOUT, TcpStream::connect(&*api_server)).await;
    let mut server = connected.map_err(io::Error::from).flatten().inspect_err(log)?;
    set_socket_options(&server).inspect_err(log)?;
    manager.write_u8(START).await?;
    manager.flush().await?;
    copy_bidirectional(&mut manager, &mut server).await.map(drop)
}
