//! Roadstead: one queue for batch jobs across many Kubernetes clusters.
//!
//! Imports point one way, down this list: `cli`; `sandbox`, `plan` and `controller`; `server`; `fleet`;
//! `jobs`; `admission`; `model`; `cluster`.

mod admission;
mod cli;
mod cluster;
mod controller;
mod fleet;
mod jobs;
mod model;
mod plan;
mod sandbox;
mod server;

fn main() -> std::process::ExitCode {
    cli::main()
}
