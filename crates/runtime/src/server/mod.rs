//! What the controller serves: probes, metrics, webhooks, the visibility API and tunnels.

mod access;
mod listening;
pub mod metrics;
mod per_user_limiter;
pub mod probes;
mod query;
mod relay;
pub mod tunnel;
pub mod visibility;
pub mod webhook;

pub use self::listening::{ListenError, listen, serve, serve_tls};
pub use self::query::{Query, QueryHandle};
pub use self::relay::Relay;
