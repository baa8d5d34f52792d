//! How a worker cluster is reached: its kubeconfig, its tokens and its tunnel.

use std::time::Duration;

use roadstead_model::cluster::Key;

/// Where a worker's kubeconfig is.
#[derive(Clone, PartialEq, Eq)]
pub enum Credentials {
    Text(String),
    File(String),
}

/// The source of the tokens with which the manager authenticates to a worker.
#[derive(Clone, PartialEq, Eq)]
pub enum TokenSource {
    Kubeconfig,
    /// The manager's own API server issues the tokens.
    Home,
    /// The worker issues each token in exchange for the previous one, starting with the kubeconfig's.
    Worker {
        /// The kubeconfig's Secret, which also stores the latest token.
        secret: Key,
        lifetime: Duration,
    },
}

#[derive(Clone, PartialEq, Eq)]
pub struct Route {
    pub credentials: Credentials,
    /// The only namespaces that are used on the worker. Empty means all.
    pub namespaces: Vec<String>,
    pub tokens: TokenSource,
    /// The name of the tunnel that the worker opens, if the manager cannot connect to it directly.
    pub tunnel: Option<String>,
}
