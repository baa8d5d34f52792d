//! The labels and annotations by which a manager recognises what it has created on a worker.

use roadstead_api::keys;
use roadstead_api::small_map::SmallMap;
use roadstead_model::cluster::{Key, Meta};
use serde::Serialize;

use crate::jobs::Job;
use crate::workloads::Workload;

/// The annotations that are not copied, because they would mean something else on the worker.
const NOT_COPIED: [&str; 28] = [
    keys::HOLD,
    keys::RELEASE,
    keys::AFTER,
    keys::AFTER_FAILURE,
    keys::AFTER_ANY,
    keys::SLICE_NAME,
    keys::REPLACEMENT_FOR,
    keys::SHRUNK,
    keys::WANTED_PARALLELISM,
    keys::WANTED_PODS,
    keys::ADMISSION_GATED_BY,
    keys::DELETION_STRATEGY,
    keys::REPLICAS,
    keys::STOPPING,
    keys::EXPLANATION,
    keys::ADOPTED,
    keys::SUCCEEDED_PODS,
    keys::LEASE,
    keys::LEASE_SECONDS,
    keys::AWAITS_VICTIMS,
    keys::HOME_NAME,
    keys::HOME_WORKLOAD_NAME,
    keys::AT_HOME,
    keys::HOME_SPEC,
    keys::HOME_PRIORITY,
    keys::RESUME_FROM,
    keys::LIVENESS_PROBE,
    keys::HOME_JOB,
];
/// A pod with this label would be adopted by any ReplicaSet on the worker that has the same template.
const TEMPLATE_HASH: &str = "pod-template-hash";

#[derive(Clone, Default)]
pub struct Identity {
    /// The value of Kueue's origin label, which several managers may share.
    pub origin: String,
    /// The home cluster's ID.
    pub home: String,
}

/// The metadata of an object that is created on a worker.
#[derive(Default, Serialize)]
pub struct RemoteMeta {
    pub labels: SmallMap,
    pub annotations: SmallMap,
}

impl RemoteMeta {
    pub fn label(&mut self, key: &str, value: impl ToString) {
        self.labels.insert(key.into(), value.to_string());
    }

    pub fn annotate(&mut self, key: &str, value: impl ToString) {
        self.annotations.insert(key.into(), value.to_string());
    }
}

/// The attempt that an offer or a copy was created for: the home Workload's UID, and the attempt's number.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct AttemptId<'a> {
    pub uid: &'a str,
    pub number: i64,
}

impl<'a> AttemptId<'a> {
    /// Reads the ID from an offer or a copy. Objects that a Kueue manager created have none.
    pub fn on(remote: &'a Meta) -> Option<Self> {
        let number = remote.annotation(keys::ATTEMPT).and_then(|text| text.parse().ok()).unwrap_or(0);
        Some(Self { uid: remote.annotation(keys::HOME_WORKLOAD)?, number })
    }

    /// Returns the ID of a Workload's latest attempt. An adopted copy keeps its ID, since the ID on a copy is never edited.
    pub fn latest_of(Workload { meta, status, .. }: &'a Workload) -> Self {
        match status.adopted() {
            Some(copy) => Self { uid: &copy.uid, number: copy.attempt },
            None => Self { uid: &meta.uid, number: status.attempt() },
        }
    }
}

/// False if an offer or a copy was sent through another MultiKueueCluster that leads to the same cluster.
pub(super) fn is_addressed_to(remote: &Meta, cluster: &Key) -> bool {
    remote.annotation(keys::WORKER).is_none_or(|name| name == cluster.name())
}

/// True if a copy was created for this very job, and not for an earlier job of the same name.
pub(super) fn was_created_for(copy: &Meta, job: &Job) -> bool {
    copy.annotation(keys::HOME_JOB) == Some(&job.meta.uid)
}

/// Returns how long the job of a fenced offer may run without a renewal of the lease.
pub(super) fn lease_seconds(offer: &Meta) -> Option<i64> {
    offer.annotation(keys::LEASE_SECONDS)?.parse().ok()
}

/// Returns the name of a ManagerLease. Two names for one worker each get a lease, since each connection may fail alone.
pub fn lease_name(home: &str, cluster: &Key) -> Key {
    let name = format!("{home}.{cluster}");
    Key::global(name[..name.floor_char_boundary(253)].trim_end_matches(['-', '.']))
}

impl Identity {
    /// True if an object with our origin label is ours. One that names no home cluster was created by Kueue before us.
    pub(super) fn owns(&self, remote: &Meta) -> bool {
        remote.annotation(keys::HOME_CLUSTER).is_none_or(|home| home == self.home)
    }

    pub fn with_origin(&self, mut metadata: RemoteMeta) -> RemoteMeta {
        metadata.label(keys::ORIGIN, &self.origin);
        metadata.annotate(keys::HOME_CLUSTER, &self.home);
        metadata
    }

    /// Returns the metadata for the offer or the copy of `original`.
    pub(super) fn metadata_for(&self, original: &Meta, workload: &Workload, cluster: &Key) -> RemoteMeta {
        let mut metadata =
            RemoteMeta { labels: original.labels.clone(), annotations: original.annotations.clone() };
        metadata.labels.retain(|key, _| key != keys::JOB_UID && key != TEMPLATE_HASH);
        metadata.annotations.retain(|key, _| !NOT_COPIED.contains(&key.as_str()));
        let AttemptId { uid, number } = AttemptId::latest_of(workload);
        metadata.annotate(keys::HOME_WORKLOAD, uid);
        metadata.annotate(keys::ATTEMPT, number);
        metadata.annotate(keys::WORKER, cluster);
        self.with_origin(metadata)
    }
}
