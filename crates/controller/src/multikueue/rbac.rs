//! The RBAC rules that a manager needs on a worker.

use roadstead_model::cluster::Kind;
use roadstead_model::dependencies::CLAIM_KINDS;
use roadstead_model::rbac::{rule, rule_for};
use serde_json::Value;

use crate::jobs::KindRef;

/// Returns the rules for dispatching these kinds of job. They are needed in each namespace that the manager uses.
pub fn dispatch_rules(jobs: &[KindRef], with_secrets: bool) -> Vec<Value> {
    let verbs = |job: &KindRef| match job.scaling() {
        Some(_) => "create delete list watch patch",
        None => "create delete list watch",
    };
    let copied = jobs.iter().map(|job| rule_for(job.kind(), verbs(job)));
    let copied = [rule_for(Kind::WORKLOAD, "create delete list watch patch")].into_iter().chain(copied);
    let dependencies = [Kind::CONFIG_MAP, Kind::SERVICE]
        .into_iter()
        .chain(CLAIM_KINDS)
        .chain(with_secrets.then_some(Kind::SECRET));
    // Some clusters let only those who may delete an object change its owners.
    let dependencies = dependencies.map(|kind| rule_for(kind, "create delete get patch"));
    let reading = [
        rule_for(Kind::VOLUME_CLAIM, "get"),
        rule_for(Kind::SERVICE_ACCOUNT, "get"),
        rule("", &["pods/log"], "get"),
        rule_for(Kind::EVENT, "list"),
        rule_for(Kind::LOCAL_QUEUE, "list watch"),
    ];
    copied.chain(dependencies).chain(reading).collect()
}

/// Returns the cluster-wide rules for watching a worker's quota, nodes and devices.
pub fn capacity_rules() -> [Value; 6] {
    [Kind::CLUSTER_QUEUE, Kind::FLAVOR, Kind::TOPOLOGY, Kind::NODE, Kind::DEVICE_CLASS, Kind::RESOURCE_SLICE]
        .map(|kind| rule_for(kind, "list watch"))
}

pub const LEASE_VERBS: &str = "create delete list watch patch";
