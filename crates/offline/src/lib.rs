//! What runs with no cluster: reading manifest files, `plan`, and the simulator.

pub mod manifests;
pub mod plan;
pub mod simulator;
