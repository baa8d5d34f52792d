//! What the controller serves: probes and metrics over HTTP, and webhooks over HTTPS.

pub mod certificate;
pub mod probes;
pub mod webhook;

use std::net::{SocketAddr, TcpListener};

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address} ({source}): set {setting} in the Configuration to a free address")]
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
