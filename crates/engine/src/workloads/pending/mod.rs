//! The pending workloads of each ClusterQueue, in order.
//!
//! Workloads of one shape form a *bucket*. A queue orders only its buckets, each at the rank of its oldest member.
//! A bucket is *active* until it is found not to fit. It is then *inadmissible* until something changes that could let
//! it in. A million workloads that cannot run therefore cost no more to skip than their shapes do.
//!
//! The workloads that a rule makes *ineligible* have buckets of their own, which are outside that order.

mod bucket;
mod head;
mod inadmissible;
mod min_shortfall;
mod order;
mod partition;

use std::borrow::Borrow;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;

use self::bucket::Bucket;
pub use self::bucket::Member;
pub use self::head::Head;
pub use self::min_shortfall::MinShortfall;
use self::min_shortfall::Summary;
pub use self::order::Rank;
use self::order::{AfsUsage, AgedTo, Precedence};
pub use self::partition::Partition;
use self::partition::ShapeBuckets;
use crate::config::counterpart_of;
use crate::rules::Account;
use crate::{Instant, LocalQueueId, Name, PendingReason, PendingWorkload, Shape, Submission, UserId};

type BucketId = usize;

#[derive(Default)]
pub struct PendingQueues {
    /// The bucket and the queueing timestamp of each workload.
    members: HashMap<Name, (BucketId, Instant)>,
    buckets: Slab<Bucket>,
    by_shape: HashMap<Arc<Shape>, ShapeBuckets>,
    by_user: HashMap<UserId, BTreeSet<BucketId>>,
    /// The ineligible buckets that wait for each account.
    by_account: HashMap<Account, BTreeSet<BucketId>>,
    by_local_queue: BTreeMap<LocalQueueId, BTreeSet<BucketId>>,
    /// The buckets that have a closed preemption gate.
    gated: BTreeSet<BucketId>,
    queues: HashMap<Name, PendingQueue>,
    /// Omits the LocalQueues whose usage is 0. So does `user_usage` with users.
    afs_usage: HashMap<LocalQueueId, AfsUsage>,
    user_usage: HashMap<UserId, AfsUsage>,
    /// One member of each bucket whose first members are being skipped.
    partly_skipped: Vec<Name>,
    reason_changed: Vec<Name>,
}

#[derive(Default)]
struct PendingQueue {
    active: BTreeMap<(Precedence, Rank), BucketId>,
    /// Keyed by the sort key that each bucket returns to.
    inadmissible: BTreeMap<(Precedence, Rank), BucketId>,
    ineligible: BTreeMap<(Precedence, Rank), BucketId>,
    aged_to: AgedTo,
    workload_count: usize,
    /// The head that last blocked the queue, and why that head is pending.
    blocking_head: Option<(Name, PendingReason)>,
    /// Cleared when any bucket comes, goes or gets a new reason, and when the configuration is edited.
    summary: Option<Summary>,
}

impl PendingQueues {
    /// Returns whether a workload is pending exactly as described.
    pub fn contains(&self, workload: &str, pending: &PendingWorkload) -> bool {
        self.get(workload).is_some_and(|head| {
            (head.rank.queued_at, head.own_time_limit()) == (pending.queued_at, pending.time_limit)
                && *head.submission.as_deref().unwrap_or(&Submission::default()) == pending.submission
                && *head.shape == pending.shape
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
        (queued_at, member): (Instant, Member),
        (route, partition): (Result<Name, PendingReason>, Partition),
    ) {
        let known = self.by_shape.get(shape.borrow()).and_then(|buckets| buckets.get(&partition));
        let id = known.unwrap_or_else(|| self.add_bucket(shape.into(), route, partition));
        self.members.insert(workload.clone(), (id, queued_at));
        if self.buckets[id].reason_applies_to(queued_at, &workload, member.time_limit) {
            self.buckets[id].add(queued_at, workload, member);
            return self.queue_mut(id).into_iter().for_each(|queue| queue.workload_count += 1);
        }
        self.unlink(id);
        self.buckets[id].add(queued_at, workload, member);
        self.buckets[id].reset_head();
        self.link(id, true);
    }

    /// Adds a workload that has been pending before.
    pub fn insert_head(&mut self, head: Head, queue: Name, partition: Partition) {
        let Head { rank, shape, time_limit, has_own_limit, submission } = head;
        let member = Member { time_limit, has_own_limit, submission };
        self.insert(rank.workload, shape, (rank.queued_at, member), (Ok(queue), partition));
    }

    fn add_bucket(
        &mut self,
        shape: Arc<Shape>,
        route: Result<Name, PendingReason>,
        partition: Partition,
    ) -> BucketId {
        let precedence = self.precedence(&shape, &partition);
        let id = self.buckets.insert(Bucket::new(shape.clone(), route, partition.clone(), precedence));
        self.by_local_queue.entry(shape.local_queue.clone()).or_default().insert(id);
        self.gated.extend(shape.preemption_gated.then_some(id));
        self.by_shape.entry(shape).or_default().set(&partition, Some(id));
        if let Partition::User(user) = partition {
            self.by_user.entry(user).or_default().insert(id);
        }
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
        self.index_account(id, false);
        let Bucket { shape, partition, .. } = self.buckets.remove(id);
        if let Entry::Occupied(mut buckets) = self.by_shape.entry(shape.clone()) {
            buckets.get_mut().set(&partition, None);
            if buckets.get().is_empty() {
                buckets.remove();
            }
        }
        if let Partition::User(user) = &partition
            && self.by_user.get_mut(user).is_some_and(|ids| ids.remove(&id) && ids.is_empty())
        {
            self.by_user.remove(user);
        }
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

    /// Takes a bucket out of its queue so that it can be changed. Returns whether the bucket was active.
    fn unlink(&mut self, id: BucketId) -> bool {
        let bucket = &self.buckets[id];
        let Some(queue) = bucket.queue.as_ref().and_then(|it| self.queues.get_mut(it)) else { return true };
        queue.workload_count -= bucket.members.len();
        if bucket.partition.is_ineligible() {
            bucket.sort_key().inspect(|key| _ = queue.ineligible.remove(key));
            return false;
        }
        queue.summary = None;
        let Some(key) = bucket.sort_key() else { return true };
        queue.active.remove(&key).is_some() || queue.inadmissible.remove(&key).is_none()
    }

    fn link(&mut self, id: BucketId, is_active: bool) {
        let bucket = &mut self.buckets[id];
        let Some(name) = &bucket.queue else { return };
        let queue = self.queues.entry(name.clone()).or_default();
        queue.workload_count += bucket.members.len();
        if bucket.partition.is_ineligible() {
            return queue.ineligible.extend(bucket.sort_key().map(|key| (key, id)));
        }
        (queue.summary, bucket.aged_to) = (None, queue.aged_to);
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
            let bucket = &mut self.buckets[id];
            let queue = |name: Name| {
                if bucket.partition == Partition::Opportunistic { counterpart_of(&name) } else { name }
            };
            (bucket.queue, bucket.is_reason_stale) = (route.clone().ok().map(queue), true);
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

    /// Returns the shape of each bucket, with its number of workloads.
    pub fn shapes(&self, queue: &str) -> impl Iterator<Item = (&Shape, usize)> + use<'_> {
        self.buckets_in(queue)
            .chain(self.ineligible_in(queue))
            .map(|bucket| (&*bucket.shape, bucket.members.len()))
    }

    pub fn oldest_of_each_shape(&self, queue: &str) -> impl Iterator<Item = Head> + use<'_> {
        self.buckets_in(queue).filter_map(Bucket::oldest)
    }

    /// Returns the oldest member of each active bucket.
    pub fn active_heads(&self, queue: &str) -> impl Iterator<Item = Head> + use<'_> {
        let ids = self.queues.get(queue).into_iter().flat_map(|queue| queue.active.values());
        ids.filter_map(|id| self.buckets[*id].oldest())
    }

    pub fn oldest_of(&self, shape: &Shape, partition: &Partition) -> Option<Head> {
        self.buckets[self.by_shape.get(shape)?.get(partition)?].oldest()
    }

    fn ineligible_in(&self, queue: &str) -> impl Iterator<Item = &Bucket> + use<'_> {
        self.queues
            .get(queue)
            .into_iter()
            .flat_map(|queue| queue.ineligible.values())
            .map(|id| &self.buckets[*id])
    }

    /// Returns a queue's active and inadmissible buckets.
    fn buckets_in(&self, queue: &str) -> impl Iterator<Item = &Bucket> + use<'_> {
        let queue = self.queues.get(queue).into_iter();
        let ids = queue.flat_map(|queue| queue.active.values().chain(queue.inadmissible.values()));
        ids.map(|id| &self.buckets[*id])
    }
}
