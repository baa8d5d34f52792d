//! The built program, against real control planes, seen only as its users see it.
//!
//! Most tests share one sandbox, each with a namespace and queues of its own. Those that need a Configuration, an
//! outage or another version of Kubernetes start their own.

#![expect(clippy::unwrap_used, clippy::panic, reason = "in a test, a panic is the report")]

mod checks;
mod cli;
mod configured;
mod conformance;
mod crds;
mod drop_in;
mod faults;
mod federation;
mod fleet;
mod grid;
mod jobs;
mod kinds;
mod manual;
mod nodes;
mod operations;
mod plan;
mod platforms;
mod preemption;
mod queues;
mod quota;
mod ray_stand_in;
mod requests;
mod sandbox;
mod sight;
mod simulate;
mod support;
mod validation;
mod walkthroughs;
