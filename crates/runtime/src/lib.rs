//! The running controller: all the I/O around the state machine of `roadstead-controller`.
//!
//! Start with `startup`, which creates the parts below in order and runs them.
//!
//! | Module | Does |
//! |---|---|
//! | `event_loop` | Drives the state machine. `tasks` runs its background tasks |
//! | [`workers`] | Connects to worker clusters, copies jobs' dependencies to them, and calls plug-ins |
//! | [`server`] | Serves probes, metrics, admission webhooks, the visibility API and tunnels |
//! | `leader` | Leader election, and the leader's tasks: registering webhooks, and taking over from Kueue |
//! | [`crds`], `certificates`, `local_install` | Installs the CRDs, the serving certificate, and RBAC for `--local` |
//! | `v1beta1` | Migrates the objects that an older Kueue stored |

mod certificates;
pub mod crds;
mod event_loop;
mod keyed_limiter;
mod leader;
mod local_install;
mod pilot_pods;
pub mod server;
mod startup;
mod tasks;
mod v1beta1;
pub mod workers;

use std::sync::{Mutex, MutexGuard, PoisonError};

use roadstead_client::ConnectError;
use roadstead_model::cluster::ApiError;

pub use self::certificates::CERTIFICATE_SECRET;
pub use self::leader::lease_reader;
pub use self::leader::takeover::KUEUE_WEBHOOKS;
pub use self::local_install::{LOCAL_USER, SECRET_READER_ROLE};
use self::server::ListenError;
pub use self::server::metrics::registry;
pub use self::startup::{Controller, cluster_id};
pub use self::v1beta1::stored_as_v1beta1;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error("cannot {step}: {error}")]
    Api { step: &'static str, error: ApiError },
    #[error("a certificate cannot be used: {0}")]
    Certificate(String),
    #[error("{0}")]
    Setup(String),
    #[error("the lease has gone to {}", .0.as_deref().unwrap_or("nobody"))]
    LeaseLost(Option<String>),
    #[error("cannot register metrics: {0}")]
    Metrics(#[from] prometheus::Error),
    #[error("a server stopped: {0}")]
    Serve(String),
}

fn failed_to(step: &'static str) -> impl Fn(ApiError) -> Error {
    move |error| Error::Api { step, error }
}

/// Locks a mutex even if it is poisoned, so that one task's panic does not spread to the others.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
