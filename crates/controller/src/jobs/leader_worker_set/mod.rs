//! LeaderWorkerSet. Nothing of it is suspended. Each *replica*, a leader with its workers, is a serving pod group.
//!
//! A replica's pods name its Workload as prebuilt, as they do under Kueue. That Workload is created when the pods are,
//! so scaling, rolling updates and surges need no logic here. Its pod sets come from the set's templates, since the
//! operator may create the workers only once the leader runs.

mod store;
pub mod webhook;

use std::sync::{Arc, LazyLock};

use roadstead_api::job_kind::JobKindSpec;
use roadstead_api::keys;
use roadstead_api::kueue::TopologyRequest;
use roadstead_api::validation::FieldError;
use roadstead_model::cluster::{Kind, Meta};
use serde_json::Value;

pub use self::store::{LeaderWorkerSets, Replica};
use super::description::Description;
use super::json::{annotation, count};
use super::kind::{JobKind, PodSetLocation};
use super::workload::workload_name;
use super::{KindRef, is_from_manager};

pub const FRAMEWORK: &str = "leaderworkerset.x-k8s.io/leaderworkerset";

/// The labels and annotations that the operator gives to pods.
const SET_NAME: &str = "leaderworkerset.sigs.k8s.io/name";
const REPLICA_INDEX: &str = "leaderworkerset.sigs.k8s.io/group-index";
const WORKER_INDEX: &str = "leaderworkerset.sigs.k8s.io/worker-index";
const LEADER_NAME: &str = "leaderworkerset.sigs.k8s.io/leader-name";
/// With this annotation on a set, the operator creates a replica's workers once the leader has a node.
const EXCLUSIVE_TOPOLOGY: &str = "leaderworkerset.sigs.k8s.io/exclusive-topology";

const SIZE: &str = "/spec/leaderWorkerTemplate/size";
const LEADER_TEMPLATE: &str = "/spec/leaderWorkerTemplate/leaderTemplate";
pub(super) const WORKER_TEMPLATE: &str = "/spec/leaderWorkerTemplate/workerTemplate";

/// Reads a set as if it were a job with the pods of one replica.
struct OneReplica(Description);

fn job_kind() -> &'static KindRef {
    static KIND: LazyLock<KindRef> = LazyLock::new(|| {
        let kind = Kind::LEADER_WORKER_SET;
        let spec =
            JobKindSpec { kind: kind.name.into(), version: kind.version().into(), ..Default::default() };
        let resource = format!("{}.{}", kind.plural, kind.group());
        Arc::new(OneReplica(Description::new(&resource, Some(FRAMEWORK.into()), spec)))
    });
    &KIND
}

impl JobKind for OneReplica {
    fn description(&self) -> &Description {
        &self.0
    }

    fn pod_sets(&self, set: &Value) -> Result<Vec<PodSetLocation>, FieldError> {
        let location = |name: &str, path: &str, count, index_label: Option<&str>| PodSetLocation {
            name: name.into(),
            template_path: path.into(),
            count,
            topology: TopologyRequest {
                pod_index_label: index_label.map(String::from),
                ..Default::default()
            },
            ..PodSetLocation::default()
        };
        let size = count(set, SIZE, 1)?.max(1);
        Ok(match has_leader_template(set) {
            true => vec![
                location("leader", LEADER_TEMPLATE, 1, None),
                location("worker", WORKER_TEMPLATE, size - 1, Some(WORKER_INDEX)),
            ],
            false => vec![location("main", WORKER_TEMPLATE, size, Some(WORKER_INDEX))],
        })
    }
}

fn has_leader_template(set: &Value) -> bool {
    set.pointer(LEADER_TEMPLATE).is_some_and(Value::is_object)
}

/// True if a replica's workers are created only after its leader has started.
fn starts_leader_first(set: &Value) -> bool {
    set["spec"]["startupPolicy"] == "LeaderReady" || annotation(set, EXCLUSIVE_TOPOLOGY).is_some()
}

/// Returns the name of a replica's Workload. A Kueue manager copies the set, and names its offers after the original.
fn replica_workload_name(set: &Meta, index: &str) -> String {
    let uid = set.annotation(keys::ORIGIN_UID).filter(|_| is_from_manager(set)).unwrap_or(&set.uid);
    let replica = set.key.sibling(&format!("{}-{index}", set.key.name()));
    workload_name(Kind::LEADER_WORKER_SET, &Meta::identifying(&replica, uid, 0), None)
}

/// Returns the name of the set that has created a pod, if the pod is queued as a part of one.
pub fn set_of(pod: &Meta) -> Option<&str> {
    pod.label(SET_NAME).filter(|_| pod.annotation(keys::SUSPENDING_PARENT) == Some(FRAMEWORK))
}
