//! The controller as a state machine with no I/O.

pub mod config_cache;
pub mod coverage;
#[cfg(test)]
mod faults;
pub mod jobs;
mod latencies;
pub mod machine;
pub mod metrics;
pub mod multikueue;
pub mod pilots;
mod provisioning;
mod reconcilers;
pub mod topology;
pub mod usage;
pub mod views;
pub mod workloads;
