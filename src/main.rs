//! Roadstead: one queue for batch jobs across many Kubernetes clusters.
//!
//! Imports point one way, down this list: `cli`; `dashboard`; `inquiry`; `simulator`; `sandbox`, `plan` and
//! `controller`;
//! `server`; `views`; `fleet`; `jobs`; `admission`; `model`; `cluster`.

mod admission;
mod ce;
mod cli;
mod cluster;
mod controller;
mod dashboard;
mod fleet;
mod inquiry;
mod jobs;
mod joining;
mod model;
mod nodes;
mod pilots;
mod plan;
mod provisioning;
mod sandbox;
mod server;
mod simulator;
mod views;

fn main() -> std::process::ExitCode {
    cli::main()
}
