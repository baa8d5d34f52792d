//! End-to-end tests. They run the built program against real control planes, and use only its public interfaces.
//!
//! Most tests share one sandbox, and each has its own namespace and queues (`support::Team`). Tests that need a
//! Configuration, an outage or another version of Kubernetes start their own sandbox.

#![expect(clippy::unwrap_used, clippy::panic, reason = "in a test, a panic is the report")]

mod checks;
mod cli;
mod configuration;
mod conformance;
mod crds;
mod devices;
mod drop_in;
mod elastic;
mod faults;
mod fleet;
mod grid;
mod jobs;
mod join;
mod kinds;
mod manual;
mod nodes;
mod observability;
mod operations;
mod plan;
mod platforms;
mod preemption;
mod queues;
mod quota;
mod ray_stand_in;
mod requests;
mod rules;
mod sandbox;
mod simulate;
mod support;
mod validation;
mod walkthroughs;
