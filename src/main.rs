//! Roadstead: one queue for batch jobs across many Kubernetes clusters.
//!
//! This crate has the commands. The manual's page on architecture lists the other crates.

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
