//! The order of a queue's buckets: by advance reservation, by recent usage, and then by priority, which may age.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ordered_float::OrderedFloat;

use super::bucket::Bucket;
use super::{BucketId, Partition, PendingQueues};
use crate::{Aging, Instant, LocalQueueId, Name, Shape, UserId};

/// The weighted usage of a LocalQueue or a user under admission fair sharing.
pub type AfsUsage = OrderedFloat<f64>;

/// What orders workloads before their ranks do. Lower goes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Precedence {
    is_unreserved: bool,
    local_queue: AfsUsage,
    user: AfsUsage,
}

/// A workload's order in its queue. Lower goes first, and the name settles ties.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub(super) priority: Reverse<i32>,
    pub queued_at: Instant,
    pub workload: Name,
}

impl Rank {
    /// Returns whether two ranks are of one workload since one time, however its priority has aged.
    pub fn is_same_wait(&self, other: &Self) -> bool {
        (self.queued_at, &self.workload) == (other.queued_at, &other.workload)
    }
}

/// A queue's aging, and the time for which the ranks were worked out.
pub type AgedTo = Option<(Aging, Instant)>;

impl PendingQueues {
    pub fn afs_usage(&self, local_queue: &LocalQueueId) -> AfsUsage {
        self.afs_usage.get(local_queue).copied().unwrap_or_default()
    }

    pub fn user_usage(&self, user: &UserId) -> AfsUsage {
        self.user_usage.get(user).copied().unwrap_or_default()
    }

    pub fn has_user(&self, user: &UserId) -> bool {
        self.by_user.contains_key(user)
    }

    pub fn precedence(&self, shape: &Shape, partition: &Partition) -> Precedence {
        let user = match partition {
            Partition::User(user) => self.user_usage(user),
            _ if partition.is_ineligible() => return Precedence::default(),
            _ => AfsUsage::default(),
        };
        let is_unreserved = shape.terms.reservation.is_none();
        Precedence { is_unreserved, local_queue: self.afs_usage(&shape.local_queue), user }
    }

    pub fn set_afs_usage(&mut self, local_queue: &LocalQueueId, usage: AfsUsage) {
        if self.afs_usage(local_queue) != usage {
            self.afs_usage.remove(local_queue);
            self.afs_usage.extend((usage != 0.0).then(|| (local_queue.clone(), usage)));
            self.reorder(self.by_local_queue.get(local_queue).cloned().unwrap_or_default());
        }
    }

    pub fn set_user_usage(&mut self, user: &UserId, usage: AfsUsage) {
        if self.user_usage(user) != usage {
            self.user_usage.remove(user);
            self.user_usage.extend((usage != 0.0).then(|| (user.clone(), usage)));
            self.reorder(self.by_user.get(user).cloned().unwrap_or_default());
        }
    }

    /// Ranks a queue's workloads as of another time, and returns whether that has changed their order.
    pub fn set_aging(&mut self, name: &Name, aged_to: AgedTo) -> bool {
        if self.queues.get(name).and_then(|queue| queue.aged_to) == aged_to {
            return false;
        }
        self.queues.entry(name.clone()).or_default().aged_to = aged_to;
        let order = |all: &Self| {
            let Some(queue) = all.queues.get(name) else { return Vec::new() };
            let mut buckets = Vec::from_iter(queue.active.iter().chain(&queue.inadmissible));
            buckets.sort_unstable();
            buckets.into_iter().map(|(_, id)| *id).collect()
        };
        let before: Vec<_> = order(self);
        self.reorder(before.iter().copied());
        order(self) != before
    }

    fn reorder(&mut self, buckets: impl IntoIterator<Item = BucketId>) {
        for id in buckets {
            if !self.buckets[id].partition.is_ineligible() {
                let was_active = self.unlink(id);
                self.buckets[id].precedence =
                    self.precedence(&self.buckets[id].shape, &self.buckets[id].partition);
                self.link(id, was_active);
            }
        }
    }

    /// Returns a queue's workloads in order. The ineligible ones come last, by bucket.
    pub fn in_order(&self, queue: &str) -> impl Iterator<Item = &Name> + use<'_> {
        merge(self.buckets_in(queue)).chain(members(self.ineligible_in(queue)))
    }

    pub fn in_order_in_local_queue(&self, id: &LocalQueueId) -> impl Iterator<Item = &Name> + use<'_> {
        let buckets = self.by_local_queue.get(id).into_iter().flatten().map(|id| &self.buckets[*id]);
        let (mut ineligible, eligible): (Vec<_>, Vec<_>) =
            buckets.partition(|it| it.partition.is_ineligible());
        ineligible.sort_by_cached_key(|bucket| bucket.sort_key());
        merge(eligible.into_iter()).chain(members(ineligible.into_iter()))
    }
}

fn members<'a>(buckets: impl Iterator<Item = &'a Bucket>) -> impl Iterator<Item = &'a Name> {
    buckets.flat_map(|bucket| bucket.members.keys()).map(|(_, workload)| workload)
}

/// Merges the members of buckets in queue order. The merge is lazy, so the first few cost only what the buckets do.
fn merge<'a>(buckets: impl Iterator<Item = &'a Bucket>) -> impl Iterator<Item = &'a Name> {
    let mut sources: Vec<_> = buckets.map(|bucket| (bucket, bucket.members.keys())).collect();
    let count = sources.len();
    let mut next_of = move |index: usize| {
        let (bucket, members) = &mut sources[index];
        let member = members.next()?;
        let is_opportunistic = bucket.partition == Partition::Opportunistic;
        Some(Reverse((
            is_opportunistic,
            bucket.precedence,
            Reverse(bucket.priority(member.0)),
            member,
            index,
        )))
    };
    let mut heads: BinaryHeap<_> = (0..count).filter_map(&mut next_of).collect();
    std::iter::from_fn(move || {
        let Reverse((.., (_, workload), index)) = heads.pop()?;
        heads.extend(next_of(index));
        Some(workload)
    })
}
