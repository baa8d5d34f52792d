//! The worker's end.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use http::Uri;
use hyper_util::rt::TokioIo;
use roadstead_client::{Connector, RECONNECTION, Stream, connector, describe, environment_proxy};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tower::ServiceExt;

use super::end::End;
use super::{GO, PATIENCE, tune};

/// How many connections are kept ready. Each is replaced as soon as it is taken.
const SPARES: usize = 4;
/// A spare is replaced before anything on its way can have forgotten it.
const SPARE_LIFE: Duration = Duration::from_secs(25);
const MOST_IN_USE: usize = 4000;

type ToManager = TlsStream<TokioIo<Stream>>;

pub struct Dialler {
    name: ServerName<'static>,
    manager: Uri,
    /// It leads through the environment's proxy, if there is one for the manager.
    connector: Connector,
    tls: TlsConnector,
    api_server: Arc<str>,
}

async fn connect(address: &str) -> io::Result<TcpStream> {
    let stream = timeout(PATIENCE, TcpStream::connect(address)).await??;
    tune(&stream)?;
    Ok(stream)
}

impl Dialler {
    pub fn new(name: &str, address: &str, end: &End, api_server: &str) -> Result<Self, String> {
        let name =
            ServerName::try_from(name.to_owned()).map_err(|_| "give it a name that a host could have")?;
        let manager: Uri =
            format!("https://{address}").parse().map_err(|_| "write its address as HOST:PORT")?;
        let mut route = kube::Config::new(manager.clone());
        route.proxy_url = environment_proxy(&manager);
        let connector = connector(&route).map_err(|error| error.to_string())?;
        Ok(Self { name, manager, connector, tls: end.client()?.into(), api_server: api_server.into() })
    }

    /// Dropping it closes every connection.
    pub async fn run(self) {
        join_all((0..SPARES).map(|spare| self.keep_ready(spare == 0))).await;
    }

    /// One of them speaks for all in the log.
    async fn keep_ready(&self, speaks: bool) {
        let (mut in_use, mut failures) = (JoinSet::new(), 0_u32);
        loop {
            while in_use.try_join_next().is_some() {}
            if in_use.len() >= MOST_IN_USE / SPARES {
                in_use.join_next().await;
            }
            match self.stand_by().await {
                Ok(taken) => {
                    failures = 0;
                    taken.into_iter().for_each(|it| drop(in_use.spawn(relay(it, self.api_server.clone()))));
                }
                Err(error) => {
                    failures = failures.saturating_add(1);
                    if speaks && failures == 2 {
                        tracing::warn!(address = %self.manager, error = describe(&error), "cannot open a tunnel; trying on");
                    }
                    sleep(RECONNECTION.pause(failures, fastrand::u64(..))).await;
                }
            }
        }
    }

    /// Returns a connection that the manager has asked for, unless it has asked for none in time.
    async fn stand_by(&self) -> io::Result<Option<ToManager>> {
        let stream = timeout(PATIENCE, self.connector.clone().oneshot(self.manager.clone())).await?;
        let handshake = self.tls.connect(self.name.clone(), TokioIo::new(stream.map_err(io::Error::other)?));
        let mut stream = timeout(PATIENCE, handshake).await??;
        Ok(timeout(SPARE_LIFE, stream.read_u8()).await.ok().transpose()?.map(|_| stream))
    }
}

async fn relay(mut manager: ToManager, api_server: Arc<str>) -> io::Result<()> {
    let unreachable = |error: &io::Error| tracing::warn!(%error, "cannot join a tunnel to the API server");
    let mut server = connect(&api_server).await.inspect_err(unreachable)?;
    manager.write_u8(GO).await?;
    manager.flush().await?;
    copy_bidirectional(&mut manager, &mut server).await.map(drop)
}
