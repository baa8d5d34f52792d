//! Lists the pending workloads of a queue, whether they are active or inadmissible.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{Bucket, Head, PendingQueues};
use crate::{LocalQueueId, Name, Shape};

impl PendingQueues {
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
