//! Marks workloads inadmissible, records why, and requeues them. Each of these acts on a whole bucket at once.

use super::{BucketId, Partition, PendingQueues, Rank};
use crate::{Name, NoFitReason, PendingReason, Shape};

/// How many workloads of one shape are skipped one by one, before the whole bucket becomes inadmissible.
const MAX_SKIPPED: usize = 64;

impl PendingQueues {
    /// Returns whether a workload is inadmissible or ineligible.
    pub fn is_inadmissible(&self, workload: &str) -> bool {
        let find = || {
            let bucket = &self.buckets[self.members.get(workload)?.0];
            self.queues.get(bucket.queue.as_ref()?)?.inadmissible.get(&bucket.sort_key()?)
        };
        find().is_some() || self.partition_of(workload).is_some_and(Partition::is_ineligible)
    }

    /// Marks a workload, and all others of its shape, inadmissible.
    pub fn mark_inadmissible(&mut self, workload: &str, reason: PendingReason) {
        let Some(&(id, _)) = self.members.get(workload) else { return };
        self.unlink(id);
        self.link(id, false);
        self.set_reason(id, reason);
    }

    pub fn mark_all_inadmissible(&mut self, queue: &str, reason: &PendingReason) {
        while let Some(head) = self.head(queue) {
            self.mark_inadmissible(head.name(), reason.clone());
        }
    }

    /// Skips this head alone. Kueue spends one of the queue's cycles on each workload that it will not even try,
    /// and that decides races with other queues.
    pub fn skip_head(&mut self, workload: &Name, reason: PendingReason) {
        let Some(&(id, _)) = self.members.get(workload) else { return };
        if self.buckets[id].skipped + 1 >= self.buckets[id].members.len().min(MAX_SKIPPED) {
            return self.mark_inadmissible(workload, reason);
        }
        self.unlink(id);
        self.buckets[id].skipped += 1;
        self.link(id, true);
        self.set_reason(id, reason);
        self.partly_skipped.push(workload.clone());
    }

    /// Skips to the next workload of a head's shape whose time limit is at most `max_limit`. If there is no such
    /// workload, the bucket becomes inadmissible.
    pub fn skip_to_shorter(&mut self, head: &Rank, max_limit: i64, reason: PendingReason) {
        let Some(&(id, _)) = self.members.get(&head.workload) else { return };
        self.unlink(id);
        let is_found = self.buckets[id].skip_to_shorter(head, max_limit);
        self.link(id, is_found);
        self.set_reason(id, reason);
        self.partly_skipped.extend(is_found.then(|| head.workload.clone()));
    }

    /// Marks each bucket inadmissible whose first members have been skipped.
    pub fn finish_skipping(&mut self) {
        for workload in std::mem::take(&mut self.partly_skipped) {
            let bucket = self.members.get(&workload).map(|(id, _)| &self.buckets[*id]);
            if let Some(reason) = bucket.filter(|it| it.is_partly_skipped()).and_then(|it| it.reason.clone())
            {
                self.mark_inadmissible(&workload, reason);
            }
        }
    }

    pub fn active_shape_count(&self, queue: &str) -> usize {
        self.queues.get(queue).map_or(0, |queue| queue.active.len())
    }

    /// Requeues the inadmissible workloads that more quota could let in, and returns how many shapes they have.
    pub fn requeue_inadmissible(&mut self, queue: &str) -> usize {
        // In a queue that has a summary, every shape waits for quota.
        if let Some(queue) = self.queues.get_mut(queue).filter(|queue| queue.summary.is_some()) {
            let shapes = queue.inadmissible.len();
            queue.active.append(&mut queue.inadmissible);
            return shapes;
        }
        self.requeue_where(queue, |reason| {
            !matches!(reason, Some(PendingReason::NamespaceNotSelected | PendingReason::WrongQueue { .. }))
        })
    }

    /// Requeues the workloads that a backfill reservation blocked, and returns how many shapes they have.
    pub fn requeue_backfill_blocked(&mut self, queue: &str) -> usize {
        self.finish_skipping();
        self.requeue_where(queue, |reason| matches!(reason, Some(PendingReason::BackfillFor(_))))
    }

    /// Requeues every workload of a queue whose configuration has changed.
    pub fn requeue_all(&mut self, queue: &str) {
        let Some(queue) = self.queues.get_mut(queue) else { return };
        queue.active.append(&mut queue.inadmissible);
        queue.summary = None;
        queue.active.values().for_each(|id| self.buckets[*id].is_reason_stale = true);
    }

    fn requeue_where(&mut self, queue: &str, test: impl Fn(Option<&PendingReason>) -> bool) -> usize {
        let Some(queue) = self.queues.get_mut(queue) else { return 0 };
        let before = queue.inadmissible.len();
        let is_requeued = |id: &BucketId| test(self.buckets[*id].reason.as_ref());
        if queue.active.is_empty() && queue.inadmissible.values().all(is_requeued) {
            std::mem::swap(&mut queue.active, &mut queue.inadmissible);
        } else {
            queue.active.extend(queue.inadmissible.extract_if(.., |_, id| is_requeued(id)));
        }
        before - queue.inadmissible.len()
    }

    /// Requeues the eligible workloads of one shape, and returns their queues.
    pub fn requeue_shape(&mut self, shape: &Shape) -> Vec<Name> {
        let ids = Vec::from_iter(self.by_shape.get(shape).into_iter().flat_map(|buckets| buckets.eligible()));
        for &id in &ids {
            self.unlink(id);
            self.link(id, true);
        }
        ids.into_iter().filter_map(|id| self.buckets[id].queue.clone()).collect()
    }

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
        self.index_account(id, false);
        let bucket = &mut self.buckets[id];
        if !bucket.reason.as_ref().is_some_and(|old| old.same_kind(&reason)) {
            self.reason_changed.extend(bucket.members.keys().map(|(_, workload)| workload.clone()));
        }
        (bucket.reason, bucket.is_reason_stale) = (Some(reason), false);
        if bucket.partition.is_ineligible() {
            self.index_account(id, true);
        } else {
            self.queue_mut(id).into_iter().for_each(|queue| queue.summary = None);
        }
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
