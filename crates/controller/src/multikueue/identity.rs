//! How a manager marks what it puts on its workers, and knows it again.

use roadstead_api::keys;
use roadstead_api::small_map::SmallMap;
use roadstead_model::cluster::{Key, Meta};
use serde::Serialize;

use crate::workloads::Workload;

/// The annotations of an original that would mean something else on its copy.
const LEFT_AT_HOME: [&str; 18] = [
    keys::ADMISSION_GATED_BY,
    keys::DELETION_STRATEGY,
    keys::REPLICAS,
    keys::STOPPING,
    keys::EXPLANATION,
    keys::ADOPTED,
    keys::DEPARTED,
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
/// With it, a pod would be adopted by any ReplicaSet there that has the same template.
const TEMPLATE_HASH: &str = "pod-template-hash";

#[derive(Clone)]
pub struct Identity {
    pub origin: String,
    pub home: String,
}

/// The metadata of something that is put on a worker.
#[derive(Default, Serialize)]
pub struct Marks {
    pub labels: SmallMap,
    pub annotations: SmallMap,
}

impl Marks {
    pub fn label(&mut self, key: &str, value: impl ToString) {
        self.labels.insert(key.into(), value.to_string());
    }

    pub fn annotate(&mut self, key: &str, value: impl ToString) {
        self.annotations.insert(key.into(), value.to_string());
    }
}

/// Which attempt of which Workload an offer or a copy was made for.
#[derive(Clone, Copy, PartialEq)]
pub struct AttemptId<'a> {
    pub uid: &'a str,
    pub number: i64,
}

impl<'a> AttemptId<'a> {
    /// `None` for what Kueue made.
    pub fn on(copy: &'a Meta) -> Option<Self> {
        let number = copy.annotation(keys::ATTEMPT).and_then(|text| text.parse().ok()).unwrap_or(0);
        Some(Self { uid: copy.annotation(keys::HOME_WORKLOAD)?, number })
    }

    /// An adopted copy keeps the marks that it has, since a manager has no right to edit it.
    pub fn latest_of(Workload { meta, status, .. }: &'a Workload) -> Self {
        match status.adopted() {
            Some(copy) => Self { uid: &copy.uid, number: copy.attempt },
            None => Self { uid: &meta.uid, number: status.attempt() },
        }
    }
}

/// Two names for one cluster each get a lease, since either link may fail alone.
pub fn lease_name(home: &str, cluster: &Key) -> Key {
    let name = format!("{home}.{cluster}");
    Key::global(name[..name.floor_char_boundary(253)].trim_end_matches(['-', '.']))
}

impl Identity {
    /// Of the objects with our origin label, those that name no home cluster were made by Kueue in our place.
    pub fn made(&self, copy: &Meta) -> bool {
        copy.annotation(keys::HOME_CLUSTER).is_none_or(|home| home == self.home)
    }

    pub fn sign(&self, mut marks: Marks) -> Marks {
        marks.label(keys::ORIGIN, &self.origin);
        marks.annotate(keys::HOME_CLUSTER, &self.home);
        marks
    }

    /// Those for a copy of `original`.
    pub fn mark(&self, original: &Meta, workload: &Workload, cluster: &Key) -> Marks {
        let mut marks = Marks { labels: original.labels.clone(), annotations: original.annotations.clone() };
        marks.labels.retain(|key, _| key != keys::JOB_UID && key != TEMPLATE_HASH);
        marks.annotations.retain(|key, _| !LEFT_AT_HOME.contains(&key.as_str()));
        let AttemptId { uid, number } = AttemptId::latest_of(workload);
        marks.annotate(keys::HOME_WORKLOAD, uid);
        marks.annotate(keys::ATTEMPT, number);
        marks.annotate(keys::WORKER, cluster);
        self.sign(marks)
    }
}
