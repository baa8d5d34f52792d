//! Roadstead: one queue for batch jobs across many Kubernetes clusters.
//!
//! This crate has the commands. The manual's page on architecture lists the other crates.

mod ce;
mod cli;
mod dashboard;
mod inquiry;
mod joining;
mod upkeep;
mod versions;

fn main() -> std::process::ExitCode {
    cli::main()
}
