//! All that passes between dispatch, which has no I/O of its own, and whatever reaches the workers for it.

use crate::cluster::{Key, Order, Signal};
use crate::model::words::Words;

/// Where a worker's kubeconfig is.
#[derive(Clone, PartialEq, Eq)]
pub enum Credentials {
    Text(String),
    File(String),
}

/// How a worker is reached.
#[derive(Clone, PartialEq, Eq)]
pub struct Route {
    pub credentials: Credentials,
    /// The only ones that are watched, or none if all are.
    pub namespaces: Vec<String>,
    /// It is shown the manager's own tokens, and not the kubeconfig's.
    pub own_tokens: bool,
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
    Relay(Key, Vec<Order>),
}

pub struct WorkerSignal {
    pub cluster: Key,
    /// As in the order that dialled it.
    pub link: u64,
    pub news: WorkerNews,
}

pub enum WorkerNews {
    Signal(Signal),
    /// No connection can be made with its credentials. Further tries follow.
    Unusable(Words),
    /// Its credentials have to be read again.
    Outdated,
}
