//! Why each workload is pending. A reason is stored once for a whole bucket.

use super::{BucketId, PendingQueues, Rank};
use crate::{Name, NoFitReason, PendingReason, Shape};

impl PendingQueues {
    /// Records why a queue's head is pending, when the head stays active and so blocks the workloads behind it.
    pub fn set_blocking_head(&mut self, queue: &str, reason: PendingReason) {
        let Some(queue) = self.queues.get_mut(queue) else { return };
        let Some(head) = queue.active.keys().next().map(|(_, rank)| rank.workload.clone()) else { return };
        let former = queue.blocking_head.replace((head.clone(), reason)).map(|(former, _)| former);
        self.reason_changed.extend(former.filter(|former| *former != head));
        self.reason_changed.push(head);
        for id in queue.active.values().copied().collect::<Vec<_>>() {
            self.set_reason(id, PendingReason::BehindHead);
        }
    }

    pub(super) fn set_reason(&mut self, id: BucketId, reason: PendingReason) {
        let bucket = &mut self.buckets[id];
        if !bucket.reason.as_ref().is_some_and(|old| old.same_kind(&reason)) {
            self.reason_changed.extend(bucket.members.keys().map(|(_, workload)| workload.clone()));
        }
        (bucket.reason, bucket.is_reason_stale) = (Some(reason), false);
        self.queue_mut(id).into_iter().for_each(|queue| queue.summary = None);
    }

    /// Notes that a workload's reason has changed, for a cause that lies outside the pending queues.
    pub fn note_reason_changed(&mut self, workload: &Name) {
        self.reason_changed.push(workload.clone());
    }

    pub fn take_reason_changed(&mut self) -> Vec<Name> {
        std::mem::take(&mut self.reason_changed)
    }

    pub fn reason(&self, workload: &str) -> Option<&PendingReason> {
        let bucket = &self.buckets[self.members.get(workload)?.0];
        match bucket.queue.as_ref().and_then(|queue| self.queues.get(queue)?.blocking_head.as_ref()) {
            Some((head, reason)) if **head == *workload && !self.is_inadmissible(workload) => Some(reason),
            _ => bucket.reason.as_ref(),
        }
    }

    /// Returns a queue's active shapes, each with its last reason unless that reason is stale.
    pub fn active_reasons(
        &self,
        queue: &str,
    ) -> impl Iterator<Item = (&Shape, Option<&PendingReason>)> + use<'_> {
        let ids = self.queues.get(queue).into_iter().flat_map(|queue| queue.active.values());
        let buckets = ids.map(|id| &self.buckets[*id]);
        buckets.map(|bucket| (&*bucket.shape, bucket.reason.as_ref().filter(|_| !bucket.is_reason_stale)))
    }

    /// Returns whether all of a queue's workloads are inadmissible for lack of quota.
    pub fn all_lack_quota(&self, queue: &str) -> bool {
        let lacks_nodes = |(_, reason): &(Name, _)| matches!(reason, NoFitReason::Topology(_));
        let lacks_quota = |id: &BucketId| match &self.buckets[*id].reason {
            Some(PendingReason::NoFlavor { flavors, .. }) => !flavors.iter().any(lacks_nodes),
            _ => false,
        };
        let Some(queue) = self.queues.get(queue) else { return true };
        queue.active.is_empty() && queue.inadmissible.values().all(lacks_quota)
    }

    /// Returns the rank of the first active workload that, as far as is known, lacks nothing but a worker.
    pub fn first_wanting_worker(&self, queue: &str) -> Option<Rank> {
        use PendingReason::{BehindHead, NoWorker};
        let wants_worker =
            |id: BucketId| matches!(self.buckets[id].reason, None | Some(NoWorker(_) | BehindHead));
        let ((_, rank), _) = self.queues.get(queue)?.active.iter().find(|(_, id)| wants_worker(**id))?;
        Some(rank.clone())
    }
}
