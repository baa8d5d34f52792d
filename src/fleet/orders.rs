//! All that passes between dispatch, which has no I/O of its own, and whatever reaches the workers for it.

use crate::cluster::{Key, Order, Signal};
use crate::model::words::Words;

/// Where a worker's kubeconfig is.
#[derive(Clone, PartialEq, Eq)]
pub enum Credentials {
    Text(String),
    File(String),
}

pub enum WorkerOrder {
    /// It replaces any link that the worker has.
    Dial {
        cluster: Key,
        link: u64,
        credentials: Credentials,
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
