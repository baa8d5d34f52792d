//! The controller, as a state machine that does no I/O. The crate has neither a client nor an async runtime.
//!
//! Start with [`machine`], and then read `reconcilers/pass.rs`, which runs the reconcilers in order:
//!
//! | Module | Reconciles |
//! |---|---|
//! | [`jobs`] | Jobs of every kind: creates their Workloads, starts them and stops them |
//! | [`coverage`] | The pods of started jobs, so that none runs without quota |
//! | [`multikueue`] | Worker clusters, and the offers and copies on them |
//! | [`fencing`] | ManagerLeases, which this cluster acknowledges when it is a worker |
//! | `provisioning` | ProvisioningRequests, which ask an autoscaler for nodes |
//! | [`topology`] | Nodes, and the topology domain that each pod is sent to |
//! | [`pilots`] | PilotPools |
//! | [`workloads`] | Workloads. It owns the engine, and the [`config_cache`] of queues, flavors and fleets |
//! | `queues` | The statuses of queues and cohorts |
//! | [`site_policies`] | The statuses of Budgets and Reservations |
//! | [`usage`] | UsageRecords |
//!
//! [`views`] answers the visibility API and the metrics' gauges. No reconciler depends on it.

pub mod conditions;
pub mod config_cache;
pub mod coverage;
#[cfg(test)]
mod faults;
pub mod fencing;
#[cfg(test)]
mod fixtures;
pub mod io;
pub mod jobs;
pub mod machine;
pub mod metrics;
pub mod multikueue;
pub mod pilots;
mod provisioning;
mod queues;
mod reconcilers;
pub mod site_policies;
pub mod topology;
pub mod usage;
pub mod views;
pub mod workloads;
