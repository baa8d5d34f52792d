//! The controller as a state machine with no I/O.

pub mod admission;
pub mod coverage;
#[cfg(test)]
mod faults;
pub mod fleet;
pub mod jobs;
mod latencies;
pub mod machine;
pub mod nodes;
mod parts;
pub mod pilots;
mod provisioning;
pub mod views;
