//! Roadstead: one queue for batch jobs across many Kubernetes clusters.
//!
//! This crate has the commands. `cli` has their arguments and output, and the other modules have the logic of the
//! larger ones. The manual's page on architecture lists the other crates.

mod admin;
mod ce;
mod cli;
mod dashboard;
mod join;
mod versions;
mod visibility_client;

fn main() -> std::process::ExitCode {
    cli::main()
}
