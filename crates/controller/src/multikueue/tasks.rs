//! Background tasks for dispatch (plug-in calls, checks and copies of dependencies), and their results.

use std::collections::BTreeMap;
use std::sync::Arc;

use roadstead_api::devices::ClaimSpec;

use roadstead_api::policy::Plugin;
use roadstead_engine::{FilterRejection, Name};
use roadstead_model::cluster::{Key, ObjectRef, Owner};
use roadstead_model::dependencies::ObjectReference;
use serde_json::Value;

use super::attempt::DependencyStage;
use super::identity::Identity;

/// All that the prefilter knows about a job. Jobs with equal inputs share one result.
#[derive(PartialEq, Eq, Hash)]
pub struct PrefilterInput {
    pub fleet: Name,
    pub version: FleetVersion,
    pub namespace: String,
    pub dependencies: Vec<ObjectReference>,
    /// A pod of each pod set, as JSON, if the fleet has plug-ins.
    pub pods: Vec<String>,
}

/// A hash that changes when a MultiKueueConfig or its FleetPolicy is edited.
pub type FleetVersion = u64;

pub struct PrefilterRequest {
    pub input: Arc<PrefilterInput>,
    /// Identifies the cache entry, so that a late result is not stored in a newer entry.
    pub(super) entry_id: u64,
}

/// The plug-ins to call, and the workers to check.
pub struct PrefilterTargets {
    pub identity: Identity,
    pub plugins: Vec<Plugin>,
    pub workers: Vec<CandidateWorker>,
}

#[derive(Clone)]
pub struct CandidateWorker {
    pub name: Name,
    pub connected: bool,
    /// The worker as plug-ins see it: as a Node.
    pub node: Arc<Value>,
}

#[derive(Default, PartialEq)]
pub struct PrefilterResult {
    pub rejections: Vec<(Name, FilterRejection)>,
    /// What the plug-ins add to each worker's score, in thousandths.
    pub scores: Vec<(Name, i64)>,
    /// Each plug-in that was called, with its error if the call failed.
    pub plugin_errors: Vec<(String, Option<String>)>,
}

/// The claims and claim templates by which a job is charged. Only objects with these specs may be copied.
pub type ClaimSpecs = BTreeMap<ObjectRef, ClaimSpec>;

/// The objects that have to be on a worker before a job is placed there.
pub struct DependencySync {
    pub identity: Identity,
    pub cluster: Key,
    pub workload: Key,
    /// Becomes an owner of the objects, which stay on the worker until their last owner is deleted.
    pub offer: Owner,
    pub stage: DependencyStage,
    pub claims: ClaimSpecs,
    pub dependencies: Vec<ObjectReference>,
}
