//! Keeping an evicted group's Workload until its pods are made again.
//!
//! An eviction deletes the pods, and the garbage collector would then delete the Workload that they own. With it
//! would go the group's place in the queue, its backoff and its count of attempts. So the Workload's LocalQueue is
//! made one of its owners, until the group is whole again.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use roadstead_api::keys;
use roadstead_api::kueue::condition::EVICTED;
use roadstead_model::cluster::{Kind, Lane, Owner, Write};
use serde_json::json;

use super::PodGroup;
use crate::workloads::{Workload, after};

/// How long after an eviction a Workload is kept for a group that has no pod.
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(24);

impl PodGroup<'_> {
    /// Whether its pods are being deleted by an eviction, or have been and are not all back.
    pub(super) fn awaits_new_pods(&self, workload @ Workload { status, .. }: &Workload) -> bool {
        let is_in_fleet = status.placed_on().is_some() || self.cache.fleet_for(workload).is_some();
        let is_stopping_here = status.reservation().is_some() && !is_in_fleet;
        needs_keeping(workload) && is_stopping_here || is_kept(workload) && self.compose().is_err()
    }

    /// The owner that keeps a Workload while it has no pod. The offer of a serving group needs one between two pods
    /// too, since its parent is at home.
    pub(super) fn queue_owner(&self, workload @ Workload { meta, spec, .. }: &Workload) -> Option<Owner> {
        let is_needed = self.serving && meta.label(keys::ORIGIN).is_some() || self.awaits_new_pods(workload);
        let queue = self.cache.local_queues.get(&meta.key.sibling(&spec.queue_name)).filter(|_| is_needed)?;
        Some(Owner::new(Kind::LOCAL_QUEUE, &queue.meta).shared())
    }

    /// Whether the LocalQueue has to be added to its Workload's owners, or removed.
    pub(super) fn queue_owner_is_due(&self, workload: &Workload) -> bool {
        let is_wanted = self.queue_owner(workload).is_some();
        is_wanted != has_queue_owner(&workload.meta.co_owners) && (is_wanted || self.live().next().is_some())
    }

    /// When the Workload of a group that has no pod is deleted.
    pub(super) fn expires_at(&self) -> Option<Timestamp> {
        let workload =
            self.workload().filter(|it| self.live().next().is_none() && self.awaits_new_pods(it))?;
        Some(after(workload.status.conditions.holding(EVICTED)?.last_transition_time, KEPT_FOR))
    }
}

/// Whether it was evicted, and neither a StatefulSet nor a manager keeps it.
fn needs_keeping(Workload { meta, status, .. }: &Workload) -> bool {
    let has_parent = meta.co_owners.values().any(|owner| owner.is_a(Kind::STATEFUL_SET));
    status.is_evicted() && !has_parent && meta.label(keys::ORIGIN).is_none()
}

pub(super) fn is_kept(workload: &Workload) -> bool {
    needs_keeping(workload) && has_queue_owner(&workload.meta.co_owners)
}

/// Leaves a finished Workload to go with its pods, or deletes it if they have gone.
pub(super) fn stop_keeping(workload @ Workload { meta, .. }: &Workload) -> Option<Write> {
    let others = Vec::from_iter(meta.co_owners.values().filter(|it| !it.is_a(Kind::LOCAL_QUEUE)));
    is_kept(workload).then(|| match others.is_empty() {
        true => Write::delete(Lane::Cleanup, meta),
        false => Write::merge(Lane::Cleanup, meta, json!({"metadata": {"ownerReferences": others}})),
    })
}

fn has_queue_owner(owners: &BTreeMap<String, Owner>) -> bool {
    owners.values().any(|owner| owner.is_a(Kind::LOCAL_QUEUE))
}
