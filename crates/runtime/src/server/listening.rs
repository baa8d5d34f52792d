//! Listening, with the limits that every server has.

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

use super::Relay;

/// It counts the wait for the next request too, so it is longer than an API server keeps an idle connection.
const FOR_HEADERS: Duration = Duration::from_secs(100);
/// From a request's headers to those of its answer.
const FOR_AN_ANSWER: Duration = Duration::from_secs(30);
/// Connections that wait to be accepted.
const BACKLOG: i32 = 1024;

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address} ({source}): set {setting} to a free address")]
pub struct ListenError {
    address: SocketAddr,
    setting: &'static str,
    source: io::Error,
}

/// Binds at once, so that a port in use stops start-up. Returns the address with the port that was given.
pub fn listen(address: SocketAddr, setting: &'static str) -> Result<(TcpListener, SocketAddr), ListenError> {
    let bind = || {
        let listener = match address.ip().is_unspecified() {
            true => bind_both_families(address.port())?,
            false => TcpListener::bind(address)?,
        };
        listener.set_nonblocking(true)?;
        listener.local_addr().map(|bound| (listener, bound))
    };
    bind().map_err(|source| ListenError { address, setting, source })
}

/// As in Go, `0.0.0.0` and `::` each stand for all addresses. A kernel may have no IPv6 at all.
fn bind_both_families(port: u16) -> io::Result<TcpListener> {
    let Ok(socket) = Socket::new(Domain::IPV6, Type::STREAM, None) else {
        return TcpListener::bind((Ipv4Addr::UNSPECIFIED, port));
    };
    socket.set_only_v6(false)?;
    socket.set_reuse_address(true)?;
    socket.bind(&SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)).into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

/// Serves for ever.
pub async fn serve(listener: TcpListener, routes: Router) -> io::Result<()> {
    server(listener)?.serve(routes.layer(from_fn(in_time)).into_make_service()).await
}

pub async fn serve_tls(
    listener: TcpListener,
    tls: RustlsConfig,
    relay: Relay,
    routes: Router,
) -> io::Result<()> {
    let acceptor = RustlsAcceptor::new(tls).acceptor(relay);
    server(listener)?.acceptor(acceptor).serve(routes.layer(from_fn(in_time)).into_make_service()).await
}

fn server(listener: TcpListener) -> io::Result<Server<SocketAddr>> {
    let mut server = axum_server::from_tcp(listener)?.http1_only();
    server.http_builder().http1().timer(TokioTimer::new()).header_read_timeout(FOR_HEADERS);
    Ok(server)
}

async fn in_time(request: Request, next: Next) -> Response {
    let late = |_| (StatusCode::REQUEST_TIMEOUT, "The request has taken too long.\n").into_response();
    tokio::time::timeout(FOR_AN_ANSWER, next.run(request)).await.unwrap_or_else(late)
}
