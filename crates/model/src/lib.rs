//! Manifests to engine values and back. Nothing here does any I/O.

pub mod cluster;
pub mod config;
pub mod documents;
pub mod fleet;
#[cfg(feature = "fuzz")]
pub mod fuzz;
pub mod honoured;
pub mod ignored;
pub mod needs;
pub mod nodes;
pub mod overrides;
pub mod pods;
pub mod pricing;
pub mod queues;
pub mod rbac;
pub mod resources;
pub mod schemas;
pub mod settings;
pub mod spelling;
pub mod text;
pub mod topology;
pub mod usage;
pub mod v1beta1;
pub mod wishes;
pub mod words;
pub mod workload;
