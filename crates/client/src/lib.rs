//! All I/O with an API server: requests, watches, the leader's Lease, and certificates.

pub mod certificate;
mod client;
mod connector;
mod driver;
mod error;
pub mod kubeconfig;
mod lease;
mod pace;
mod typed;
mod watch;
mod writes;

pub use client::{Client, ConnectError, MANAGER, Opener, provider};
pub use connector::{Connector, Stream, connector, environment_proxy};
pub use driver::{Driver, Sink, WriteMetrics};
pub use error::{describe, retry_delay};
pub use lease::{Elector, Holder, LeaderGuard, Timing};
pub use pace::Pace;
pub use typed::optional;
pub use watch::RECONNECTION;
