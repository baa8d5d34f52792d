//! An HTTP gateway on loopback in front of an API server. A test can make the gateway fail chosen requests.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned};

use super::*;

pub struct Gateway {
    /// A kubeconfig that leads through the gateway.
    pub kubeconfig: String,
    relay: Relay,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// Requests whose first line contains the first string get the second string as their status and headers.
    rule: Option<(&'static str, &'static str)>,
    /// The time of each request that matched `rule`.
    answered: Vec<Instant>,
}

struct Route {
    downstream: Arc<ServerConfig>,
    upstream: Arc<ClientConfig>,
    target: String,
    state: Arc<Mutex<State>>,
}

impl Gateway {
    pub fn before(cluster: &Cluster) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (relay, route) =
            (Relay::towards(&listener.local_addr().unwrap().to_string()), Arc::new(Route::to(cluster)));
        let kubeconfig = cluster.read_kubeconfig().replace(&route.target, &relay.address);
        let state = route.state.clone();
        std::thread::spawn(move || {
            for (stream, route) in listener.incoming().flatten().zip(std::iter::repeat(route)) {
                std::thread::spawn(move || route.serve(stream));
            }
        });
        Self { kubeconfig, relay, state }
    }

    /// Closes open connections. From now on, requests with `part` in their first line get `status`.
    pub fn answer(&self, part: &'static str, status: &'static str) {
        *self.state.lock().unwrap() = State { rule: Some((part, status)), answered: Vec::new() };
        self.relay.cut();
        self.relay.heal();
    }

    pub fn pass_all(&self) {
        self.state.lock().unwrap().rule = None;
    }

    pub fn answered(&self) -> Vec<Instant> {
        self.state.lock().unwrap().answered.clone()
    }
}

impl Route {
    fn to(cluster: &Cluster) -> Self {
        let file = |name| cluster.kubeconfig.with_file_name(name);
        let chain = CertificateDer::pem_file_iter(file("tls.crt")).unwrap().map(Result::unwrap).collect();
        let downstream =
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        let downstream = downstream
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_file(file("tls.key")).unwrap());
        let config: Value = cluster.read_kubeconfig().parse().unwrap();
        let authority =
            BASE64_STANDARD.decode(text(&config["clusters"][0]["cluster"]["certificate-authority-data"]));
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(&authority.unwrap()).unwrap()).unwrap();
        let upstream =
            ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        Self {
            downstream: downstream.unwrap().into(),
            upstream: upstream.with_root_certificates(roots).with_no_client_auth().into(),
            target: cluster.server.trim_start_matches("https://").into(),
            state: Arc::default(),
        }
    }

    /// Serves one request.
    fn serve(&self, stream: TcpStream) -> std::io::Result<()> {
        let mut downstream =
            BufReader::new(StreamOwned::new(ServerConnection::new(self.downstream.clone()).unwrap(), stream));
        let head: Vec<_> =
            downstream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let length =
            head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        downstream.read_exact(&mut body)?;
        let rule = self
            .state
            .lock()
            .unwrap()
            .rule
            .filter(|(part, _)| head.first().is_some_and(|it| it.contains(part)));
        if let Some((_, status)) = rule {
            self.state.lock().unwrap().answered.push(Instant::now());
            return write!(
                downstream.get_mut(),
                "HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
            );
        }
        let connection =
            ClientConnection::new(self.upstream.clone(), "127.0.0.1".try_into().unwrap()).unwrap();
        let mut upstream = StreamOwned::new(connection, TcpStream::connect(&self.target)?);
        upstream.write_all(
            &[format!("{}\r\nConnection: close\r\n\r\n", head.join("\r\n")).into_bytes(), body].concat(),
        )?;
        std::io::copy(&mut upstream, downstream.get_mut()).map(drop)
    }
}
