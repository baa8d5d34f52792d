//! An HTTP `CONNECT` and SOCKS 5 proxy on loopback. It connects to one API server, whatever address is requested.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use super::Cluster;
use super::relay::forward;

pub struct Proxy {
    pub address: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    pub fn to(cluster: &Cluster) -> Self {
        let (listener, target) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), cluster.server.replace("https://", ""));
        let proxy = Self { address: listener.local_addr().unwrap().to_string(), requests: Arc::default() };
        let requests = proxy.requests.clone();
        std::thread::spawn(move || {
            for downstream in listener.incoming().flatten() {
                if let (Ok(request), Ok(upstream)) = (handshake(&downstream), TcpStream::connect(&target)) {
                    requests.lock().unwrap().push(request);
                    forward(&downstream, &upstream);
                    forward(&upstream, &downstream);
                }
            }
        });
        proxy
    }

    /// Returns the first request since the last call, or an empty string.
    pub fn take_request(&self) -> String {
        std::mem::take(&mut *self.requests.lock().unwrap()).into_iter().next().unwrap_or_default()
    }
}

/// Returns the head of an HTTP request, or `SOCKS`.
fn handshake(mut stream: &TcpStream) -> io::Result<String> {
    let mut reader = BufReader::new(stream);
    if reader.fill_buf()?.first() == Some(&5) {
        for reply in [&[5, 0][..], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]] {
            _ = reader.read(&mut [0; 300])?;
            stream.write_all(reply)?;
        }
        return Ok("SOCKS".into());
    }
    let head = Vec::from_iter(reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
    stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    Ok(head.join("\n"))
}
