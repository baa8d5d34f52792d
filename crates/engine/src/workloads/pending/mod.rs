//! The pending workloads of each ClusterQueue, in order.
//!
//! Workloads of one shape form a *bucket*. A queue orders only its buckets, each at the rank of its oldest member.
//! A bucket is *active* until it is found not to fit. It is then *inadmissible* until something changes that could let
//! it in. A million workloads that cannot run therefore cost no more to skip than their shapes do.

mod bucket;
mod inadmissible;
mod min_shortfall;

use std::borrow::Borrow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::sync::Arc;

use foldhash::HashMap;
use ordered_float::OrderedFloat;
use slab::Slab;

use self::bucket::Bucket;
pub use self::min_shortfall::MinShortfall;
use self::min_shortfall::Summary;
use crate::{Instant, LocalQueueId, Name, PendingReason, PendingWorkload, Shape};

type BucketId = usize;

/// A LocalQueue's weighted usage under admission fair sharing. Lower usage goes first, whatever the ranks.
pub type AfsUsage = OrderedFloat<f64>;

/// A workload's order in its queue. Lower goes first, and the name settles ties.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    priority: Reverse<i32>,
    pub queued_at: Instant,
    pub workload: Name,
}

/// A pending workload that is up for a decision.
#[derive(Clone)]
pub struct Head {
    pub rank: Rank,
    pub shape: Arc<Shape>,
    pub time_limit: Option<i64>,
}

impl Head {
    pub fn name(&self) -> &Name {
        &self.rank.workload
    }
}

#[derive(Default)]
pub struct PendingQueues {
    /// The bucket and the queueing timestamp of each workload.
    members: HashMap<Name, (BucketId, Instant)>,
    buckets: Slab<Bucket>,
    by_shape: HashMap<Arc<Shape>, BucketId>,
    by_local_queue: BTreeMap<LocalQueueId, BTreeSet<BucketId>>,
    /// The buckets that have a closed preemption gate.
    gated: BTreeSet<BucketId>,
    queues: HashMap<Name, PendingQueue>,
    /// Omits the LocalQueues whose usage is 0.
    afs_usage: HashMap<LocalQueueId, AfsUsage>,
    /// One member of each bucket whose first members are being skipped.
    partly_skipped: Vec<Name>,
    reason_changed: Vec<Name>,
}

#[derive(Default)]
struct PendingQueue {
    active: BTreeMap<(AfsUsage, Rank), BucketId>,
    /// Keyed by the sort key that each bucket returns to.
    inadmissible: BTreeMap<(AfsUsage, Rank), BucketId>,
    workload_count: usize,
    /// The head that last blocked the queue, and why that head is pending.
    blocking_head: Option<(Name, PendingReason)>,
    /// Cleared when any bucket comes, goes or gets a new reason, and when the configuration is edited.
    summary: Option<Summary>,
}

impl PendingQueues {
    /// Returns whether a workload is pending exactly as described.
    pub fn contains(&self, workload: &str, pending: &PendingWorkload) -> bool {
        self.get(workload).is_some_and(|Head { rank, shape, time_limit }| {
            rank.queued_at == pending.queued_at && time_limit == pending.time_limit && *shape == pending.shape
        })
    }

    pub fn has_shape(&self, shape: &Shape) -> bool {
        self.by_shape.contains_key(shape)
    }

    /// Adds a workload, which must not be present yet, to the queue that `route` names.
    pub fn insert(
        &mut self,
        workload: Name,
        shape: impl Borrow<Shape> + Into<Arc<Shape>>,
        (queued_at, time_limit): (Instant, Option<i64>),
        route: Result<Name, PendingReason>,
    ) {
        let known = self.by_shape.get(shape.borrow()).copied();
        let id = known.unwrap_or_else(|| self.add_bucket(shape.into(), route));
        self.members.insert(workload.clone(), (id, queued_at));
        if self.buckets[id].reason_applies_to(queued_at, &workload, time_limit) {
            self.buckets[id].add(queued_at, workload, time_limit);
            return self.queue_mut(id).into_iter().for_each(|queue| queue.workload_count += 1);
        }
        self.unlink(id);
        self.buckets[id].add(queued_at, workload, time_limit);
        self.buckets[id].reset_head();
        self.link(id, true);
    }

    fn add_bucket(&mut self, shape: Arc<Shape>, route: Result<Name, PendingReason>) -> BucketId {
        let id = self.buckets.insert(Bucket::new(shape.clone(), route, self.afs_usage(&shape.local_queue)));
        self.by_local_queue.entry(shape.local_queue.clone()).or_default().insert(id);
        self.gated.extend(shape.preemption_gated.then_some(id));
        self.by_shape.insert(shape, id);
        id
    }

    /// Removes a workload, and returns its shape if it was pending.
    pub fn remove(&mut self, workload: &str) -> Option<Arc<Shape>> {
        let (workload, (id, queued_at)) = self.members.remove_entry(workload)?;
        let was_active = self.unlink(id);
        let bucket = &mut self.buckets[id];
        bucket.members.remove(&(queued_at, workload));
        let shape = bucket.shape.clone();
        if bucket.members.is_empty() {
            self.remove_bucket(id);
        } else {
            self.link(id, was_active);
        }
        Some(shape)
    }

    fn remove_bucket(&mut self, id: BucketId) {
        let Bucket { shape, .. } = self.buckets.remove(id);
        self.by_shape.remove(&shape);
        self.gated.remove(&id);
        let Some(siblings) = self.by_local_queue.get_mut(&shape.local_queue) else { return };
        siblings.remove(&id);
        if siblings.is_empty() {
            self.by_local_queue.remove(&shape.local_queue);
        }
    }

    fn queue_mut(&mut self, id: BucketId) -> Option<&mut PendingQueue> {
        self.queues.get_mut(self.buckets[id].queue.as_ref()?)
    }

    /// Takes a bucket out of its queue so that it can be changed. Returns `false` if the bucket was inadmissible.
    fn unlink(&mut self, id: BucketId) -> bool {
        let bucket = &self.buckets[id];
        let Some(queue) = bucket.queue.as_ref().and_then(|it| self.queues.get_mut(it)) else { return true };
        queue.workload_count -= bucket.members.len();
        queue.summary = None;
        let Some(key) = bucket.sort_key() else { return true };
        queue.active.remove(&key).is_some() || queue.inadmissible.remove(&key).is_none()
    }

    fn link(&mut self, id: BucketId, is_active: bool) {
        let bucket = &mut self.buckets[id];
        let Some(name) = &bucket.queue else { return };
        let queue = self.queues.entry(name.clone()).or_default();
        queue.workload_count += bucket.members.len();
        queue.summary = None;
        if let Some(key) = is_active.then(|| bucket.sort_key()).flatten() {
            queue.active.insert(key, id);
        } else {
            bucket.reset_head();
            queue.inadmissible.extend(bucket.sort_key().map(|key| (key, id)));
        }
    }

    /// Moves all of a LocalQueue's workloads to the queue that `route` names, to be evaluated afresh.
    pub fn reroute(&mut self, local_queue: &LocalQueueId, route: &Result<Name, PendingReason>) {
        for id in self.by_local_queue.get(local_queue).cloned().unwrap_or_default() {
            self.unlink(id);
            (self.buckets[id].queue, self.buckets[id].is_reason_stale) = (route.clone().ok(), true);
            self.link(id, true);
            route.clone().err().into_iter().for_each(|reason| self.set_reason(id, reason));
        }
    }

    /// Returns the queues that have a workload with a closed preemption gate. A queue may appear more than once.
    pub fn queues_with_gated(&self) -> impl Iterator<Item = &Name> {
        self.gated.iter().filter_map(|id| self.buckets[*id].queue.as_ref())
    }

    pub fn local_queues(&self) -> impl Iterator<Item = &LocalQueueId> {
        self.by_local_queue.keys()
    }

    pub fn afs_usage(&self, local_queue: &LocalQueueId) -> AfsUsage {
        self.afs_usage.get(local_queue).copied().unwrap_or_default()
    }

    pub fn set_afs_usage(&mut self, local_queue: &LocalQueueId, usage: AfsUsage) {
        if self.afs_usage(local_queue) == usage {
            return;
        }
        self.afs_usage.remove(local_queue);
        self.afs_usage.extend((usage != 0.0).then(|| (local_queue.clone(), usage)));
        for id in self.by_local_queue.get(local_queue).cloned().unwrap_or_default() {
            let was_active = self.unlink(id);
            self.buckets[id].afs_usage = usage;
            self.link(id, was_active);
        }
    }

    /// Returns the first active workload of a queue.
    pub fn head(&self, queue: &str) -> Option<Head> {
        let ((_, rank), &id) = self.queues.get(queue)?.active.first_key_value()?;
        Some(self.buckets[id].member(rank.queued_at, rank.workload.clone()))
    }

    pub fn get(&self, workload: &str) -> Option<Head> {
        let (workload, &(id, queued_at)) = self.members.get_key_value(workload)?;
        Some(self.buckets[id].member(queued_at, workload.clone()))
    }

    pub fn queue_of(&self, workload: &str) -> Option<&Name> {
        self.buckets[self.members.get(workload)?.0].queue.as_ref()
    }

    pub fn count_in(&self, queue: &str) -> usize {
        self.queues.get(queue).map_or(0, |queue| queue.workload_count)
    }

    pub fn count_in_local_queue(&self, id: &LocalQueueId) -> usize {
        self.by_local_queue.get(id).into_iter().flatten().map(|id| self.buckets[*id].members.len()).sum()
    }

    pub fn in_order(&self, queue: &str) -> impl Iterator<Item = &Name> + use<'_> {
        merge(self.buckets_in(queue))
    }

    pub fn in_order_in_local_queue(&self, id: &LocalQueueId) -> impl Iterator<Item = &Name> + use<'_> {
        merge(self.by_local_queue.get(id).into_iter().flatten().map(|id| &self.buckets[*id]))
    }

    /// Returns each shape with its number of workloads.
    pub fn shapes(&self, queue: &str) -> impl Iterator<Item = (&Shape, usize)> + use<'_> {
        self.buckets_in(queue).map(|bucket| (&*bucket.shape, bucket.members.len()))
    }

    pub fn oldest_of_each_shape(&self, queue: &str) -> impl Iterator<Item = Head> + use<'_> {
        self.buckets_in(queue).filter_map(Bucket::oldest)
    }

    pub fn oldest_of(&self, shape: &Shape) -> Option<Head> {
        self.buckets[*self.by_shape.get(shape)?].oldest()
    }

    fn buckets_in(&self, queue: &str) -> impl Iterator<Item = &Bucket> + use<'_> {
        let queue = self.queues.get(queue).into_iter();
        let ids = queue.flat_map(|queue| queue.active.values().chain(queue.inadmissible.values()));
        ids.map(|id| &self.buckets[*id])
    }
}

/// Merges the members of buckets in queue order. The merge is lazy, so the first few cost only what the buckets do.
fn merge<'a>(buckets: impl Iterator<Item = &'a Bucket>) -> impl Iterator<Item = &'a Name> {
    let mut sources: Vec<_> = buckets.map(|bucket| (bucket, bucket.members.keys())).collect();
    let count = sources.len();
    let mut next_of = move |index: usize| {
        let (bucket, members) = &mut sources[index];
        Some(Reverse((bucket.afs_usage, Reverse(bucket.shape.priority), members.next()?, index)))
    };
    let mut heads: BinaryHeap<_> = (0..count).filter_map(&mut next_of).collect();
    std::iter::from_fn(move || {
        let Reverse((.., (_, workload), index)) = heads.pop()?;
        heads.extend(next_of(index));
        Some(workload)
    })
}
