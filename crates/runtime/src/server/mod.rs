//! What the controller serves: probes, metrics, webhooks, the visibility API and tunnels.

mod access;
mod desk;
mod listening;
pub mod metrics;
pub mod probes;
mod rations;
mod relay;
pub mod tunnel;
pub mod visibility;
pub mod webhook;

pub use self::desk::{Desk, Question};
pub use self::listening::{ListenError, listen, serve, serve_tls};
pub use self::relay::Relay;
