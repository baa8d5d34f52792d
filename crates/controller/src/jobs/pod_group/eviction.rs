//! Keeps an evicted group's Workload until the pods are created again.
//!
//! An eviction deletes the pods, and the garbage collector would then delete the Workload that they own. The group
//! would lose its place in the queue, its backoff and its count of attempts. So the Workload's LocalQueue becomes one
//! of its owners, until the group is whole again.

use jiff::{SignedDuration, Timestamp};
use roadstead_api::kueue::condition::EVICTED;
use roadstead_model::cluster::{Kind, Lane, Owner, Write};
use serde_json::json;

use super::{PodGroup, has_parent};
use crate::jobs::is_from_manager;
use crate::workloads::{Workload, after};

/// How long after an eviction a Workload is kept for a group that has no pods.
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(24);

impl PodGroup<'_> {
    /// True if an eviction is deleting the group's pods, or has deleted them and they are not all back.
    pub(super) fn awaits_new_pods(&self, workload @ Workload { status, .. }: &Workload) -> bool {
        let is_in_fleet = status.placed_on().is_some() || self.cache.fleet_of_workload(workload).is_some();
        let is_stopping_here = status.reservation().is_some() && !is_in_fleet;
        needs_keeping(workload) && is_stopping_here || is_kept_by_queue(workload) && self.compose().is_err()
    }

    /// Returns the LocalQueue's owner reference, if the Workload needs it. The offer of a serving group always does, to
    /// last between two pods, since the StatefulSet is at home.
    pub(super) fn queue_owner(&self, workload @ Workload { meta, spec, .. }: &Workload) -> Option<Owner> {
        let is_needed = self.is_serving && is_from_manager(meta) || self.awaits_new_pods(workload);
        let queue = self.cache.local_queues.get(&meta.key.sibling(&spec.queue_name)).filter(|_| is_needed)?;
        Some(Owner::new(Kind::LOCAL_QUEUE, &queue.meta).non_controller())
    }

    /// True if the LocalQueue has to be added to the Workload's owners, or removed from them.
    pub(super) fn queue_owner_is_outdated(&self, workload: &Workload) -> bool {
        let is_wanted = self.queue_owner(workload).is_some();
        is_wanted != has_queue_owner(workload) && (is_wanted || self.live().next().is_some())
    }

    /// Returns when the Workload of an evicted group that has no pods is deleted.
    pub(super) fn expires_at(&self) -> Option<Timestamp> {
        let workload = self.workload().filter(|_| self.live().next().is_none())?;
        let evicted =
            workload.status.conditions.get_if_true(EVICTED).filter(|_| self.awaits_new_pods(workload))?;
        Some(after(evicted.last_transition_time, KEPT_FOR))
    }
}

fn needs_keeping(workload: &Workload) -> bool {
    workload.status.is_evicted() && !has_parent(workload)
}

fn has_queue_owner(workload: &Workload) -> bool {
    workload.meta.co_owners.values().any(|owner| owner.is_a(Kind::LOCAL_QUEUE))
}

pub(super) fn is_kept_by_queue(workload: &Workload) -> bool {
    needs_keeping(workload) && has_queue_owner(workload)
}

/// Lets a finished Workload be garbage-collected with its pods, or deletes it if the pods are deleted already.
pub(super) fn remove_queue_owner(workload @ Workload { meta, .. }: &Workload) -> Option<Write> {
    let others = Vec::from_iter(meta.co_owners.values().filter(|owner| !owner.is_a(Kind::LOCAL_QUEUE)));
    is_kept_by_queue(workload).then(|| match others.is_empty() {
        true => Write::delete(Lane::Cleanup, meta),
        false => Write::merge(Lane::Cleanup, meta, json!({"metadata": {"ownerReferences": others}})),
    })
}
