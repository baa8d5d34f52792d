//! Opens connections as kubectl does: directly or through a proxy, and with any client certificate that it accepts.
//!
//! kube reads the kubeconfig and sets up TLS. kube's own connector is not used, because it leaves Nagle's algorithm on,
//! sends loopback traffic through `HTTPS_PROXY`, and applies `NO_PROXY` to a kubeconfig's own `proxy-url`.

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

use crate::error::connect_error;
use crate::{crypto_provider, root_cause};

/// The hosts that Go never reaches through `HTTPS_PROXY`.
const LOOPBACK: &str = "localhost,127.0.0.0/8,::1";

/// A TCP connection. It has TLS of its own only if it leads through an `https://` proxy.
pub type Stream = MaybeHttpsStream<TokioIo<TcpStream>>;
pub type Connector = BoxCloneSyncService<Uri, Stream, BoxError>;

fn env_var(name: &str) -> Option<String> {
    [name, &name.to_lowercase()].iter().find_map(|name| env::var(name).ok().filter(|value| !value.is_empty()))
}

/// Returns the proxy that `HTTPS_PROXY` names, unless `NO_PROXY` exempts `server`.
pub fn environment_proxy(server: &Uri) -> Option<Uri> {
    let proxy = env_var("HTTPS_PROXY")?;
    let no_proxy = env_var("NO_PROXY").unwrap_or_default();
    let port = format!(":{}", server.port_u16().unwrap_or(443));
    // Unlike `Matcher`, Go also accepts `*` for every IP address, `*.example.org`, and entries with a port.
    let exempt = no_proxy.split(',').map(str::trim).map(|entry| match entry {
        "*" => "*,0.0.0.0/0,::/0",
        _ => entry.strip_suffix(&port).unwrap_or(entry).trim_start_matches('*').trim_matches(['[', ']']),
    });
    let matcher =
        Matcher::builder().https(&proxy).no(Vec::from_iter(exempt.chain([LOOPBACK])).join(",")).build();
    matcher.intercept(server).and_then(|_| proxy.parse().ok())
}

/// Returns a connector that reaches the config's server by TCP, through the config's proxy if it has one.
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
    let context = format!("through the proxy {}", address.to_string().trim_end_matches('/'));
    let with_context = move |error: BoxError| {
        BoxError::from(connect_error(format!("{context}: {}", root_cause(&*error)), &*error))
    };
    if address.scheme_str().is_some_and(|scheme| scheme.starts_with("socks")) {
        let mut socks = SocksV5::new(address, tcp);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        let socks = socks.map_response(Stream::Http).map_err(BoxError::from);
        return Ok(Connector::new(socks.map_err(with_context)));
    }
    // As in kubectl, the API server's CA bundle also verifies an `https://` proxy.
    let to_proxy = match address.scheme_str() {
        Some("https") => Connector::new(with_tls(tls(config)?, None, tcp)?),
        _ => Connector::new(tcp.map_response(Stream::Http).map_err(BoxError::from)),
    };
    let mut tunnel = Tunnel::new(address, to_proxy);
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    Ok(Connector::new(tunnel.map_err(BoxError::from).map_err(with_context)))
}

/// Wraps the streams of `inner` in TLS, with the config's CA bundle and client certificate.
pub fn https_connector<C>(config: &kube::Config, inner: C) -> Result<HttpsConnector<C>, BoxError> {
    with_tls(tls(config)?, config.tls_server_name.clone(), inner)
}

fn with_tls<C>(tls: ClientConfig, name: Option<String>, inner: C) -> Result<HttpsConnector<C>, BoxError> {
    let mut builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = name {
        builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
    }
    Ok(builder.enable_http1().wrap_connector(inner))
}

/// Returns the config's TLS settings. kube has rustls parse the client certificate, and rustls refuses the X.509
/// version 1 certificates that `openssl x509 -req` creates. Only the server has to verify it, so it is sent unparsed.
fn tls(config: &kube::Config) -> Result<ClientConfig, BoxError> {
    let mut anonymous = config.clone();
    let user = &mut anonymous.auth_info;
    let chain =
        inline_or_file(user.client_certificate_data.take().as_deref(), user.client_certificate.take())?;
    let key = user.client_key_data.take();
    let key = inline_or_file(key.as_ref().map(ExposeSecret::expose_secret), user.client_key.take())?;
    let mut tls = anonymous.rustls_client_config()?;
    if let Some(chain) = chain {
        let chain = CertificateDer::pem_slice_iter(&chain).collect::<Result<_, _>>()?;
        let key = PrivateKeyDer::from_pem_slice(&key.ok_or("its client certificate has no client-key")?)?;
        let identity = CertifiedKey::new(chain, crypto_provider().key_provider.load_private_key(key)?);
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    }
    Ok(tls)
}

/// Reads a value that a kubeconfig gives either inline, in Base64, or as the path of a file.
fn inline_or_file(data: Option<&str>, path: Option<String>) -> Result<Option<Vec<u8>>, BoxError> {
    let encoded = data.map(|text| String::from_iter(text.split_whitespace())).filter(|text| !text.is_empty());
    match (encoded, path.filter(|path| !path.is_empty())) {
        (Some(data), _) => Ok(Some(BASE64_STANDARD.decode(data)?)),
        (None, Some(path)) => Ok(Some(std::fs::read(&path).map_err(|error| format!("{path}: {error}"))?)),
        (None, None) => Ok(None),
    }
}
