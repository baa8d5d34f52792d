//! A TCP relay on loopback, which a test cuts to simulate a network partition.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use super::Cluster;

pub struct Relay {
    pub address: String,
    /// A kubeconfig that leads through the relay.
    pub kubeconfig: String,
    /// The open connections, or `None` while the relay is cut.
    open: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Relay {
    pub fn to(cluster: &Cluster) -> Self {
        let target = cluster.server.trim_start_matches("https://");
        let relay = Self::towards(target);
        let kubeconfig = cluster.read_kubeconfig().replace(target, &relay.address);
        Self { kubeconfig, ..relay }
    }

    /// Starts a relay to any address. Its `kubeconfig` is empty.
    pub fn towards(target: &str) -> Self {
        let (listener, target) = (TcpListener::bind("127.0.0.1:0").unwrap(), target.to_owned());
        let address = listener.local_addr().unwrap().to_string();
        let relay = Self { address, kubeconfig: String::new(), open: Arc::new(Mutex::new(Some(Vec::new()))) };
        let open = relay.open.clone();
        std::thread::spawn(move || {
            for downstream in listener.incoming().flatten() {
                if let (Some(open), Ok(upstream)) =
                    (open.lock().unwrap().as_mut(), TcpStream::connect(&target))
                {
                    forward(&downstream, &upstream);
                    forward(&upstream, &downstream);
                    open.extend([downstream, upstream]);
                }
            }
        });
        relay
    }

    pub fn cut(&self) {
        for stream in self.open.lock().unwrap().take().unwrap_or_default() {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    pub fn heal(&self) {
        self.open.lock().unwrap().get_or_insert_default();
    }
}

pub fn forward(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    std::thread::spawn(move || {
        let _ = std::io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Both);
    });
}
