//! The controller's servers: probes, metrics, admission webhooks, the visibility API and tunnels. This file binds and
//! serves HTTP and HTTPS, with the timeouts that all the servers share.

mod auth;
mod leader_proxy;
pub(crate) mod metrics;
pub(crate) mod probes;
pub mod tunnel;
pub mod visibility;
pub mod webhook;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum_server::Server;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use hyper_util::rt::TokioTimer;
use socket2::{Domain, Socket, Type};

pub use self::leader_proxy::LeaderProxy;

/// This also covers the wait for the next request, so it is longer than an API server keeps an idle connection.
const HEADER_TIMEOUT: Duration = Duration::from_secs(100);
/// The time from a request's headers to its response's headers. A streamed body may take longer.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);
/// How many connections may wait to be accepted.
const BACKLOG: i32 = 1024;

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address} ({source}): set {setting} to a free address")]
pub struct ListenError {
    address: SocketAddr,
    setting: &'static str,
    source: io::Error,
}

/// Binds at once, so that a port in use fails start-up. Also returns the bound address, which matters for port 0.
pub fn listen(address: SocketAddr, setting: &'static str) -> Result<(TcpListener, SocketAddr), ListenError> {
    let bind = || {
        let listener = match address.ip().is_unspecified() {
            true => bind_dual_stack(address.port())?,
            false => TcpListener::bind(address)?,
        };
        listener.set_nonblocking(true)?;
        listener.local_addr().map(|bound| (listener, bound))
    };
    bind().map_err(|source| ListenError { address, setting, source })
}

/// Binds to all IPv4 and IPv6 addresses, as Go does for both `0.0.0.0` and `::`. A kernel may have no IPv6 at all.
fn bind_dual_stack(port: u16) -> io::Result<TcpListener> {
    let Ok(socket) = Socket::new(Domain::IPV6, Type::STREAM, None) else {
        return TcpListener::bind((Ipv4Addr::UNSPECIFIED, port));
    };
    socket.set_only_v6(false)?;
    socket.set_reuse_address(true)?;
    socket.bind(&SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)).into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

pub async fn serve(listener: TcpListener, routes: Router) -> io::Result<()> {
    server(listener)?.serve(routes.layer(from_fn(with_timeout)).into_make_service()).await
}

pub async fn serve_tls(
    listener: TcpListener,
    tls: RustlsConfig,
    proxy: LeaderProxy,
    routes: Router,
) -> io::Result<()> {
    let acceptor = RustlsAcceptor::new(tls).acceptor(proxy);
    server(listener)?.acceptor(acceptor).serve(routes.layer(from_fn(with_timeout)).into_make_service()).await
}

fn server(listener: TcpListener) -> io::Result<Server<SocketAddr>> {
    let mut server = axum_server::from_tcp(listener)?.http1_only();
    server.http_builder().http1().timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    Ok(server)
}

async fn with_timeout(request: Request, next: Next) -> Response {
    let timed_out = |_| (StatusCode::REQUEST_TIMEOUT, "The request has taken too long.\n").into_response();
    tokio::time::timeout(RESPONSE_TIMEOUT, next.run(request)).await.unwrap_or_else(timed_out)
}
