//! Manifests to engine values and back. Nothing here does any I/O.

pub mod cluster;
pub mod cluster_constraints;
pub mod config;
pub mod dependencies;
pub mod documents;
pub mod effective_requests;
pub mod fleet;
#[cfg(feature = "fuzz")]
pub mod fuzz;
pub mod ignored;
pub mod messages;
pub mod nodes;
pub mod overrides;
pub mod pods;
pub mod queues;
pub mod rbac;
pub mod resources;
pub mod schemas;
pub mod settings;
pub mod spelling;
pub mod supported_config;
pub mod text;
pub mod topology;
pub mod usage;
pub mod v1beta1;
pub mod workload;
