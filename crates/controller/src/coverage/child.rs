//! A *child*: an object, such as a JobSet's Job, that an operator has created for a started job, and that creates pods.
//!
//! A child can outlive its job, and replaces pods that end. So a child keeps the quota of its pods as a pod would, and
//! is suspended when that quota has to be released.

use roadstead_api::config::Configuration;
use roadstead_api::keys;
use roadstead_model::cluster::{Key, Kind, Lane, Meta, Object, Source, Write};
use serde_json::{Value, json};

use crate::jobs::{KindRef, kinds, outside_exempt_namespaces};
use crate::workloads::slices::chain_in;

/// The kinds of children. Each has an alias, so that its watch is separate from the watch of queued jobs.
pub const KINDS: [(&str, Kind); 3] = [
    ("Job", Kind::new("batch/v1", "ChildJob", "jobs")),
    ("JobSet", Kind::new("jobset.x-k8s.io/v1alpha2", "ChildJobSet", "jobsets")),
    ("RayCluster", RAY_CLUSTER),
];
pub const RAY_CLUSTER: Kind = Kind::new("ray.io/v1", "ChildRayCluster", "rayclusters");

#[derive(PartialEq)]
pub struct Child {
    pub workload: Key,
    /// How many pods the child wants of each pod set.
    pub pods: Vec<(String, i32)>,
    /// See `PodRequest::is_enforced`.
    pub is_enforced: bool,
    /// Set for a Job.
    pub readiness: Option<Readiness>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Readiness {
    Ready,
    /// JobSet never counts such a Job as ready.
    ReadyButForFailedIndexes,
    Unready,
}

pub fn source(kind: Kind, config: &Configuration) -> Source {
    let (labels, fields) = (keys::CHILD.into(), outside_exempt_namespaces(config));
    Source { labels, fields, optional: true, ..Source::all(kind) }
}

pub fn kind_of(watched: Kind) -> Option<&'static KindRef> {
    kinds::named(KINDS.iter().find(|(_, kind)| *kind == watched)?.0)
}

impl Child {
    /// Returns `None` for a child that creates no pods under an admission.
    pub fn read(kind: &KindRef, object: &Object) -> Option<Self> {
        let body: Value = object.read().ok()?;
        if object.meta.deleting || kind.is_suspended(&body) || kind.ending(&body).is_some() {
            return None;
        }
        let (mut workload, mut pods, mut is_enforced) = (None, Vec::new(), false);
        for location in kind.pod_sets(&body).ok()? {
            let template = location.template(&body)?;
            let metadata = &template["metadata"];
            let name = chain_in(|key| metadata["annotations"][key].as_str());
            let names = name.zip(metadata["labels"][keys::POD_SET].as_str());
            // Ray suspends a group of workers by itself.
            let is_suspended = body.pointer(&location.item_path).is_some_and(|item| item["suspend"] == true);
            if let Some((name, pod_set)) = names {
                workload = Some(object.meta.key.sibling(name));
                is_enforced |= metadata["annotations"][keys::ADMITTED_REQUESTS].is_string();
                let count = location.count.min(location.still_needed.unwrap_or(i32::MAX));
                pods.push((pod_set.into(), if is_suspended { 0 } else { count }));
            }
        }
        let readiness = (kind.kind() == Kind::JOB).then(|| match kind.is_ready(&body) {
            false => Readiness::Unready,
            true if body["status"]["failedIndexes"].as_str().is_none_or(str::is_empty) => Readiness::Ready,
            true => Readiness::ReadyButForFailedIndexes,
        });
        Some(Self { workload: workload?, pods, is_enforced, readiness })
    }
}

pub fn suspend(child: &Meta) -> Write {
    Write::merge(Lane::Lifecycle, child, json!({"spec": {"suspend": true}}))
}
