//! Everything that runs without a cluster: reading manifest files, `roadstead plan`, and `roadstead simulate`.

pub mod manifests;
pub mod plan;
pub mod simulator;
