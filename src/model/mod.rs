//! Manifests to engine values and back. Nothing here does any I/O.

pub mod config;
#[cfg(test)]
mod conformance;
pub mod ignored;
pub mod queues;
pub mod resources;
pub mod text;
pub mod words;
pub mod workload;
