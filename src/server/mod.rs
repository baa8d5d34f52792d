//! What the controller serves: probes, metrics, webhooks, the visibility API and tunnels.

mod access;
pub mod certificate;
mod desk;
pub mod metrics;
pub mod probes;
mod rations;
pub mod tunnel;
pub mod visibility;
pub mod webhook;

use std::net::{SocketAddr, TcpListener};

use axum::Router;
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};

pub use self::desk::{Desk, Question};

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address} ({source}): set {setting} to a free address")]
pub struct ListenError {
    address: SocketAddr,
    setting: &'static str,
    source: std::io::Error,
}

/// Binds at once, so that a port in use stops start-up. Returns the address with the port that was given.
pub fn listen(address: SocketAddr, setting: &'static str) -> Result<(TcpListener, SocketAddr), ListenError> {
    let bind = || {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        listener.local_addr().map(|bound| (listener, bound))
    };
    bind().map_err(|source| ListenError { address, setting, source })
}

/// Serves for ever.
pub async fn serve_tls(listener: TcpListener, tls: RustlsConfig, routes: Router) -> std::io::Result<()> {
    let acceptor = RustlsAcceptor::new(tls).acceptor(NoDelayAcceptor::new());
    axum_server::from_tcp(listener)?.acceptor(acceptor).serve(routes.into_make_service()).await
}
