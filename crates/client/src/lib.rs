//! All I/O with an API server: single requests ([`Client`]), the watches and writes of a `Connection` ([`Driver`]),
//! leader election ([`LeaderElector`]), and serving certificates.

pub mod certificate;
mod client;
mod connector;
mod driver;
mod error;
pub mod kubeconfig;
mod leader_election;
mod pace;
mod request;
mod typed;
mod watch;

pub use client::{Client, ConnectError, Dialer, crypto_provider};
pub use connector::{Connector, Stream, connector, environment_proxy};
pub use driver::{Driver, Sink, WriteMetrics};
pub use error::{retry_delay, root_cause};
pub use leader_election::{LeaderElector, LeaderGuard, LeaseHolder, LeaseTiming};
pub use pace::Pace;
pub use request::{FIELD_MANAGER, merged};
pub use typed::optional;
pub use watch::RECONNECT_BACKOFF;
