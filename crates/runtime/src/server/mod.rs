//! The controller's servers: probes, metrics, admission webhooks, the visibility API and tunnels.

mod auth;
mod leader_proxy;
mod listening;
pub(crate) mod metrics;
pub(crate) mod probes;
mod query;
pub mod tunnel;
pub mod visibility;
pub mod webhook;

pub use self::leader_proxy::LeaderProxy;
pub use self::listening::{ListenError, listen, serve, serve_tls};
pub(crate) use self::query::{Query, QueryHandle};
