//! What a manager needs to be allowed on a worker.

use roadstead_model::cluster::Kind;
use roadstead_model::rbac::{over, rule};
use serde_json::Value;

/// In each namespace that it uses, for these kinds of job.
pub fn to_dispatch(jobs: impl IntoIterator<Item = Kind>, with_secrets: bool) -> Vec<Value> {
    let copied = jobs.into_iter().map(|kind| over(kind, "create delete list watch"));
    let copied = [over(Kind::WORKLOAD, "create delete list watch patch")].into_iter().chain(copied);
    let followers = [Kind::CONFIG_MAP].into_iter().chain(with_secrets.then_some(Kind::SECRET));
    let reading = [
        over(Kind::VOLUME_CLAIM, "get"),
        over(Kind::SERVICE_ACCOUNT, "get"),
        rule("", &["pods/log"], "get"),
        over(Kind::EVENT, "list"),
        over(Kind::LOCAL_QUEUE, "list watch"),
    ];
    // Some clusters let only those who may delete an object change its owners.
    copied.chain(followers.map(|kind| over(kind, "create delete get patch"))).chain(reading).collect()
}

pub fn to_see_room() -> [Value; 4] {
    [Kind::CLUSTER_QUEUE, Kind::FLAVOR, Kind::TOPOLOGY, Kind::NODE].map(|kind| over(kind, "list watch"))
}

pub const OVER_LEASES: &str = "create delete list watch patch";
