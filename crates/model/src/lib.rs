//! What lies between Kubernetes and the engine. Nothing here does any I/O.
//!
//! | Purpose | Modules |
//! |---|---|
//! | One API server as a state machine: watches, the writer and the work queue | [`cluster`] |
//! | Objects to engine values, and back | [`workload`], [`queues`], [`fleet`], [`nodes`], [`topology`], [`usage`] |
//! | Limits, budgets, reservations and dependencies | [`site_policy`], [`after`] |
//! | What a pod is charged | [`resources`], [`effective_requests`], [`devices`] |
//! | Sending a job to a worker | [`cluster_constraints`], [`dispatcher`], [`dependencies`], [`overrides`] |
//! | The Configuration file | [`config`], [`supported_config`], [`settings`] |
//! | Reading YAML and JSON files | [`documents`], [`text`] |
//! | What users are told | [`messages`], [`spelling`], [`ignored`] |
//! | Manifests of pods, roles and CRDs | [`pods`], [`rbac`], [`schemas`] |

pub mod after;
pub mod cluster;
pub mod cluster_constraints;
pub mod config;
pub mod dependencies;
pub mod devices;
pub mod dispatcher;
pub mod documents;
pub mod effective_requests;
pub mod fleet;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
pub mod ignored;
pub mod messages;
pub mod nodes;
pub mod overrides;
pub mod pods;
pub mod queues;
pub mod rbac;
pub mod resources;
pub mod schemas;
pub mod settings;
pub mod site_policy;
pub mod spelling;
pub mod supported_config;
pub mod text;
pub mod topology;
pub mod usage;
pub mod workload;
