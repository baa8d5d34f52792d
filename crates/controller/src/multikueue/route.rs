//! How a worker cluster is reached: its kubeconfig, its tokens and its tunnel.

use std::time::Duration;

use roadstead_model::cluster::Key;

/// Where a worker's kubeconfig is.
#[derive(Clone, PartialEq, Eq)]
pub enum Credentials {
    Text(String),
    File(String),
}

/// Where the tokens come from that a worker is shown.
#[derive(Clone, PartialEq, Eq)]
pub enum TokenSource {
    Kubeconfig,
    /// The manager's own API server issues them.
    Home,
    /// The worker issues each in exchange for the one before, starting with the kubeconfig's.
    Worker {
        /// The kubeconfig's Secret, which keeps the latest too.
        secret: Key,
        lifetime: Duration,
    },
}

/// How a worker is reached.
#[derive(Clone, PartialEq, Eq)]
pub struct Route {
    pub credentials: Credentials,
    /// The only ones that are watched, or none if all are.
    pub namespaces: Vec<String>,
    pub tokens: TokenSource,
    /// The name of the tunnel that it opens, if it cannot be called.
    pub tunnel: Option<String>,
}
