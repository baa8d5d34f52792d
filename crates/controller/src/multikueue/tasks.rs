//! What dispatch has done for it besides watches and writes, and what comes of that.

use std::sync::Arc;

use roadstead_api::policy::Plugin;
use roadstead_engine::{Bar, Name};
use roadstead_model::cluster::{Key, Owner};
use roadstead_model::dependencies::ObjectReference;
use serde_json::Value;

use super::identity::Identity;

/// Which workers will do for a job. Jobs that agree in all of this share one answer.
#[derive(PartialEq, Eq, Hash)]
pub struct PrefilterInput {
    pub fleet: Name,
    pub version: FleetVersion,
    pub namespace: String,
    pub dependencies: Vec<ObjectReference>,
    /// A pod of each pod set, as JSON, if there are plug-ins to show them to.
    pub pods: Vec<String>,
}

/// It changes when a fleet or its policy is edited.
pub type FleetVersion = u64;

/// One asking of a question.
pub struct PrefilterRequest {
    pub input: Arc<PrefilterInput>,
    pub number: u64,
}

/// Who is asked, and about which workers.
pub struct PrefilterTargets {
    pub identity: Identity,
    pub plugins: Vec<Plugin>,
    pub workers: Vec<CandidateWorker>,
}

#[derive(Clone)]
pub struct CandidateWorker {
    pub name: Name,
    pub connected: bool,
    /// As plug-ins see it.
    pub node: Arc<Value>,
}

#[derive(Default, PartialEq)]
pub struct PrefilterResult {
    pub rejections: Vec<(Name, Bar)>,
    /// In thousandths of a score.
    pub scores: Vec<(Name, i64)>,
    /// Each plug-in that was asked, with how it failed if it did.
    pub failures: Vec<(String, Option<String>)>,
}

/// What has to be on a worker before a job is placed there.
pub struct DependencySync {
    pub identity: Identity,
    pub cluster: Key,
    pub workload: Key,
    /// What is sent stays for as long as this or another such owner does.
    pub offer: Owner,
    pub dependencies: Vec<ObjectReference>,
}
