//! A link on loopback to an API server, which can be cut.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use super::Cluster;

pub struct Relay {
    pub address: String,
    /// A kubeconfig that leads through the relay.
    pub kubeconfig: String,
    /// `None` while it is cut.
    open: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Relay {
    pub fn to(cluster: &Cluster) -> Self {
        let target = cluster.server.trim_start_matches("https://");
        let relay = Self::towards(target);
        let kubeconfig =
            std::fs::read_to_string(&cluster.kubeconfig).unwrap().replace(target, &relay.address);
        Self { kubeconfig, ..relay }
    }

    /// For any server. It has no kubeconfig.
    pub fn towards(target: &str) -> Self {
        let (listener, target) = (TcpListener::bind("127.0.0.1:0").unwrap(), target.to_owned());
        let address = listener.local_addr().unwrap().to_string();
        let relay = Self { address, kubeconfig: String::new(), open: Arc::new(Mutex::new(Some(Vec::new()))) };
        let open = relay.open.clone();
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                if let (Some(open), Ok(far)) = (open.lock().unwrap().as_mut(), TcpStream::connect(&target)) {
                    pump(&near, &far);
                    pump(&far, &near);
                    open.extend([near, far]);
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

pub fn pump(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    std::thread::spawn(move || {
        let _ = std::io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Both);
    });
}
