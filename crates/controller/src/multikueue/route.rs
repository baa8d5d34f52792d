//! All that passes between dispatch, which has no I/O of its own, and whatever reaches the workers for it.

use std::time::Duration;

use roadstead_model::cluster::{Command, IoEvent, Key};
use roadstead_model::messages::Reason;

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

pub enum WorkerOrder {
    /// It replaces any link that the worker has.
    Dial {
        cluster: Key,
        link: u64,
        route: Route,
    },
    HangUp(Key),
    Relay(Key, Vec<Command>),
}

pub struct WorkerSignal {
    pub cluster: Key,
    /// As in the order that dialled it.
    pub link: u64,
    pub news: WorkerNews,
}

pub enum WorkerNews {
    Signal(IoEvent),
    /// No connection can be made with its credentials. Further tries follow.
    Unusable(Reason),
    /// Its credentials have to be read again.
    Outdated,
}
