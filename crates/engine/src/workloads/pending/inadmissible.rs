//! Marking workloads inadmissible, and requeueing them. Both act on a whole bucket at once.

use super::{BucketId, PendingQueues, Rank};
use crate::{Name, PendingReason, Shape};

/// How many workloads of one shape are passed over one by one, before the whole bucket becomes inadmissible.
const MAX_PASSED: usize = 64;

impl PendingQueues {
    pub fn is_inadmissible(&self, workload: &str) -> bool {
        let find = || {
            let bucket = &self.buckets[self.members.get(workload)?.0];
            self.queues.get(bucket.queue.as_ref()?)?.inadmissible.get(&bucket.position()?)
        };
        find().is_some()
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

    /// Passes over this head alone. Kueue spends one of the queue's cycles on each workload that it will not even try,
    /// and that decides races with other queues.
    pub fn pass_over(&mut self, workload: &Name, reason: PendingReason) {
        let Some(&(id, _)) = self.members.get(workload) else { return };
        if self.buckets[id].passed + 1 >= self.buckets[id].members.len().min(MAX_PASSED) {
            return self.mark_inadmissible(workload, reason);
        }
        self.unlink(id);
        self.buckets[id].passed += 1;
        self.link(id, true);
        self.set_reason(id, reason);
        self.partly_passed.push(workload.clone());
    }

    /// Passes on to the next workload of a head's shape whose time limit is at most `max_limit`. If there is no such
    /// workload, the bucket becomes inadmissible.
    pub fn pass_to_shorter(&mut self, head: &Rank, max_limit: i64, reason: PendingReason) {
        let Some(&(id, _)) = self.members.get(&head.workload) else { return };
        self.unlink(id);
        let is_found = self.buckets[id].pass_to_shorter(head, max_limit);
        self.link(id, is_found);
        self.set_reason(id, reason);
        self.partly_passed.extend(is_found.then(|| head.workload.clone()));
    }

    /// Marks each bucket inadmissible whose first members have been passed over.
    pub fn finish_passing_over(&mut self) {
        for workload in std::mem::take(&mut self.partly_passed) {
            let bucket = self.members.get(&workload).map(|(id, _)| &self.buckets[*id]);
            if let Some(reason) = bucket.filter(|it| it.is_partly_passed()).and_then(|it| it.reason.clone()) {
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
        self.finish_passing_over();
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

    /// Requeues the workloads of one shape, and returns their queue.
    pub fn requeue_shape(&mut self, shape: &Shape) -> Option<Name> {
        let id = *self.by_shape.get(shape)?;
        self.unlink(id);
        self.link(id, true);
        self.buckets[id].queue.clone()
    }
}
