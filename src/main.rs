//! Roadstead: one queue for batch jobs across many Kubernetes clusters.
//!
//! The manual's page on architecture lists the modules. Imports point one way, down that list.

mod admission;
mod ce;
mod cli;
mod cluster;
mod controller;
mod coverage;
mod dashboard;
mod fleet;
#[cfg(test)]
mod fuzz;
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
mod upkeep;
mod views;

fn main() -> std::process::ExitCode {
    cli::main()
}
