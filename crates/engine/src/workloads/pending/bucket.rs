//! The pending workloads of one shape.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::{AfsUsage, Head, Rank};
use crate::{Instant, Name, PendingReason, Shape};

pub struct Bucket {
    pub shape: Arc<Shape>,
    /// Each member's time limit. The limit is not part of the shape, or few workloads would share a shape.
    pub members: BTreeMap<(Instant, Name), Option<i64>>,
    /// `None` while the LocalQueue is missing or stopped.
    pub queue: Option<Name>,
    pub afs_usage: AfsUsage,
    /// How many members the current scheduling pass has skipped. This is 0 between passes.
    pub skipped: usize,
    /// Members older than this key run too long to be backfilled. This is `None` between scheduling passes.
    resume_at: Option<(Instant, Name)>,
    /// No member has a shorter time limit than this.
    min_limit: i64,
    pub reason: Option<PendingReason>,
    /// The configuration has changed since the reason was found.
    pub is_reason_stale: bool,
}

impl Bucket {
    pub fn new(shape: Arc<Shape>, route: Result<Name, PendingReason>, afs_usage: AfsUsage) -> Self {
        let (queue, reason, min_limit) = (route.clone().ok(), route.err(), i64::MAX);
        let (members, skipped, resume_at, is_reason_stale) = Default::default();
        Self { shape, members, queue, afs_usage, skipped, resume_at, min_limit, reason, is_reason_stale }
    }

    /// Returns the key that orders the bucket in its queue: the key of the first member that has not been skipped.
    pub fn sort_key(&self) -> Option<(AfsUsage, Rank)> {
        let ((queued_at, workload), _) = match &self.resume_at {
            Some(first) => self.members.range(first..).next(),
            None => self.members.iter().nth(self.skipped),
        }?;
        Some((self.afs_usage, self.rank(*queued_at, workload.clone())))
    }

    fn rank(&self, queued_at: Instant, workload: Name) -> Rank {
        Rank { priority: Reverse(self.shape.priority), queued_at, workload }
    }

    pub fn member(&self, queued_at: Instant, workload: Name) -> Head {
        let key = (queued_at, workload);
        let time_limit = self.members.get(&key).copied().flatten();
        Head { rank: self.rank(queued_at, key.1), shape: self.shape.clone(), time_limit }
    }

    pub fn oldest(&self) -> Option<Head> {
        let ((queued_at, workload), &time_limit) = self.members.first_key_value()?;
        Some(Head { rank: self.rank(*queued_at, workload.clone()), shape: self.shape.clone(), time_limit })
    }

    pub fn add(&mut self, queued_at: Instant, workload: Name, time_limit: Option<i64>) {
        self.min_limit = self.min_limit.min(time_limit.unwrap_or(i64::MAX));
        self.members.insert((queued_at, workload), time_limit);
    }

    /// Returns whether the reason that was found for the oldest member also applies to a new member. An older workload
    /// may preempt more, and a workload with a time limit may end before a backfill reservation starts.
    pub fn reason_applies_to(&self, queued_at: Instant, workload: &Name, time_limit: Option<i64>) -> bool {
        let may_backfill = time_limit.is_some() && matches!(self.reason, Some(PendingReason::BackfillFor(_)));
        let is_younger =
            self.members.keys().next().is_some_and(|(at, name)| (*at, name) < (queued_at, workload));
        !may_backfill && !self.is_partly_skipped() && is_younger
    }

    pub fn is_partly_skipped(&self) -> bool {
        self.skipped > 0 || self.resume_at.is_some()
    }

    /// Makes the oldest member the bucket's head again.
    pub fn reset_head(&mut self) {
        (self.skipped, self.resume_at) = (0, None);
    }

    /// Moves on to the next member whose time limit is at most `max_limit`, and returns whether there is one.
    pub fn skip_to_shorter(&mut self, from: &Rank, max_limit: i64) -> bool {
        if max_limit < self.min_limit {
            return false;
        }
        let mut later = self.members.range((from.queued_at, from.workload.clone())..).skip(1);
        let shorter = later.find(|(_, limit)| limit.is_some_and(|limit| limit <= max_limit));
        self.resume_at = shorter.map(|(key, _)| key.clone());
        if self.resume_at.is_none() {
            self.min_limit = self.members.values().flatten().copied().min().unwrap_or(i64::MAX);
        }
        self.resume_at.is_some()
    }
}
