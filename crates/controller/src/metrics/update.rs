//! What has happened to a Workload between two stored versions.

use jiff::Timestamp;
use roadstead_api::kueue::condition::{EVICTED, PODS_READY, REQUEUED};
use roadstead_api::meta::Condition;

use crate::workloads::Workload;
use crate::workloads::deadlines::{PODS_READY_TIMEOUT, WAIT_FOR_START};

pub struct Update<'a> {
    pub old: &'a Workload,
    pub new: &'a Workload,
    pub now: Timestamp,
}

impl Update<'_> {
    pub fn became_true(&self, type_: &str) -> Option<&Condition> {
        self.new.status.conditions.get_if_true(type_).filter(|_| !self.old.status.conditions.is_true(type_))
    }

    /// Returns for how many seconds a condition has been true, if it is true in this version.
    pub fn true_for(&self, version: &Workload, type_: &str) -> Option<f64> {
        Some(self.seconds_since(version.status.conditions.get_if_true(type_)?.last_transition_time))
    }

    /// Returns whole seconds, since stored times have no fractions.
    pub fn seconds_since(&self, start: impl Into<Timestamp>) -> f64 {
        (self.now.as_second() - start.into().as_second()).max(0) as f64
    }

    pub fn seconds_queued(&self) -> f64 {
        self.true_for(self.new, REQUEUED).unwrap_or_else(|| self.seconds_since(self.new.meta.created))
    }

    /// Returns the reason and the underlying cause of a new eviction.
    pub fn eviction(&self) -> Option<[&str; 2]> {
        let reason = self.became_true(EVICTED)?.reason.as_str();
        if reason == PODS_READY_TIMEOUT {
            let pods_ready = self.new.status.conditions.get(PODS_READY);
            return Some([reason, pods_ready.map_or(WAIT_FOR_START, |pods_ready| &pods_ready.reason)]);
        }
        Some(reason.split_once("DueTo").unwrap_or((reason, "")).into())
    }
}
