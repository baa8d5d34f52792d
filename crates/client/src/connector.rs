//! Opens connections as kubectl would: directly or through a proxy, with any client certificate that it takes.
//!
//! kube reads the kubeconfig and sets up the TLS. Its own connector is not used, since that leaves Nagle's algorithm on,
//! sends loopback through `HTTPS_PROXY`, and applies `NO_PROXY` to a kubeconfig's own `proxy-url`.

use std::env;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::Uri;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use kube::client::ConfigExt;
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use secrecy::ExposeSecret;
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

use crate::{describe, provider};

/// What Go never sends through the environment's proxy.
const LOOPBACK: &str = "localhost,127.0.0.0/8,::1";

/// It has TLS of its own only if it leads through an `https://` proxy.
pub type Stream = MaybeHttpsStream<TokioIo<TcpStream>>;
pub type Connector = BoxCloneSyncService<Uri, Stream, BoxError>;

fn variable(name: &str) -> Option<String> {
    [name, &name.to_lowercase()].iter().find_map(|name| env::var(name).ok().filter(|it| !it.is_empty()))
}

/// The proxy that `HTTPS_PROXY` names for a server, unless `NO_PROXY` exempts the server.
pub fn environment_proxy(server: &Uri) -> Option<Uri> {
    let (proxy, listed) = (variable("HTTPS_PROXY")?, variable("NO_PROXY").unwrap_or_default());
    let port = format!(":{}", server.port_u16().unwrap_or(443));
    // Go also takes `*` for every address, `*.example.org`, and entries with a port.
    let exempt = listed.split(',').map(str::trim).map(|entry| match entry {
        "*" => "*,0.0.0.0/0,::/0",
        _ => entry.strip_suffix(&port).unwrap_or(entry).trim_start_matches('*').trim_matches(['[', ']']),
    });
    let matcher =
        Matcher::builder().https(&proxy).no(Vec::from_iter(exempt.chain([LOOPBACK])).join(",")).build();
    matcher.intercept(server).and_then(|_| proxy.parse().ok())
}

/// Connects to a config's server by TCP, through the config's proxy if it has one.
pub fn connector(config: &kube::Config) -> Result<Connector, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(Duration::from_secs(15)));
    let Some(url) = &config.proxy_url else {
        return Ok(Connector::new(tcp.map_response(Stream::Http).map_err(BoxError::from)));
    };
    let proxy = Matcher::builder().all(url.to_string()).build().intercept(&config.cluster_url);
    let proxy = proxy.ok_or("the proxy's address has to start with http://, https:// or socks5://")?;
    let address = proxy.uri().clone();
    let named = format!("through the proxy {}", address.to_string().trim_end_matches('/'));
    let failed = move |error: BoxError| BoxError::from(format!("{named}: {}", describe(&*error)));
    if address.scheme_str().is_some_and(|scheme| scheme.starts_with("socks")) {
        let mut socks = SocksV5::new(address, tcp);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        return Ok(Connector::new(socks.map_response(Stream::Http).map_err(BoxError::from).map_err(failed)));
    }
    // As for kubectl, the authorities of the API server vouch for an `https://` proxy too.
    let to_proxy = match address.scheme_str() {
        Some("https") => Connector::new(with_tls(tls(config)?, None, tcp)?),
        _ => Connector::new(tcp.map_response(Stream::Http).map_err(BoxError::from)),
    };
    let mut tunnel = Tunnel::new(address, to_proxy);
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    Ok(Connector::new(tunnel.map_err(BoxError::from).map_err(failed)))
}

/// Speaks a config's TLS over the streams of another connector.
pub fn secure<C>(config: &kube::Config, streams: C) -> Result<HttpsConnector<C>, BoxError> {
    with_tls(tls(config)?, config.tls_server_name.clone(), streams)
}

fn with_tls<C>(tls: ClientConfig, name: Option<String>, streams: C) -> Result<HttpsConnector<C>, BoxError> {
    let mut builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = name {
        builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
    }
    Ok(builder.enable_http1().wrap_connector(streams))
}

/// kube has rustls parse the client's certificate, which refuses those of X.509 version 1 that `openssl x509 -req`
/// makes. Only the server has to judge that certificate, so it is handed over unparsed.
fn tls(config: &kube::Config) -> Result<ClientConfig, BoxError> {
    let mut anonymous = config.clone();
    let user = &mut anonymous.auth_info;
    let chain = contents(user.client_certificate_data.take().as_deref(), user.client_certificate.take())?;
    let key = user.client_key_data.take();
    let key = contents(key.as_ref().map(ExposeSecret::expose_secret), user.client_key.take())?;
    let mut tls = anonymous.rustls_client_config()?;
    if let Some(chain) = chain {
        let chain = CertificateDer::pem_slice_iter(&chain).collect::<Result<_, _>>()?;
        let key = PrivateKeyDer::from_pem_slice(&key.ok_or("its client certificate has no client-key")?)?;
        let identity = CertifiedKey::new(chain, provider().key_provider.load_private_key(key)?);
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    }
    Ok(tls)
}

/// What a kubeconfig gives either in Base64 or as a file.
fn contents(data: Option<&str>, path: Option<String>) -> Result<Option<Vec<u8>>, BoxError> {
    let unwrapped = data.map(|it| String::from_iter(it.split_whitespace())).filter(|it| !it.is_empty());
    match (unwrapped, path.filter(|it| !it.is_empty())) {
        (Some(data), _) => Ok(Some(BASE64_STANDARD.decode(data)?)),
        (None, Some(path)) => Ok(Some(std::fs::read(&path).map_err(|error| format!("{path}: {error}"))?)),
        (None, None) => Ok(None),
    }
}
