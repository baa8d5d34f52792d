//! The pending workloads of one shape.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::order::{AgedTo, Precedence};
use super::{Head, Partition, Rank};
use crate::{Instant, Name, PendingReason, Shape, Submission};

/// What is particular to one workload. None of it is part of the shape, or few workloads would share a shape.
#[derive(Clone, Default)]
pub struct Member {
    pub time_limit: Option<i64>,
    pub has_own_limit: bool,
    pub submission: Option<Arc<Submission>>,
}

pub struct Bucket {
    pub shape: Arc<Shape>,
    pub partition: Partition,
    pub members: BTreeMap<(Instant, Name), Member>,
    /// `None` while the LocalQueue is missing or stopped.
    pub queue: Option<Name>,
    pub precedence: Precedence,
    pub aged_to: AgedTo,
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
    pub fn new(
        shape: Arc<Shape>,
        route: Result<Name, PendingReason>,
        partition: Partition,
        precedence: Precedence,
    ) -> Self {
        let (queue, reason, min_limit) = (route.clone().ok(), route.err(), i64::MAX);
        let (members, aged_to, skipped, resume_at, is_reason_stale) = Default::default();
        Self {
            shape,
            partition,
            members,
            queue,
            precedence,
            aged_to,
            skipped,
            resume_at,
            min_limit,
            reason,
            is_reason_stale,
        }
    }

    /// Returns the key that orders the bucket in its queue: the key of the first member that has not been skipped.
    pub fn sort_key(&self) -> Option<(Precedence, Rank)> {
        let ((queued_at, workload), _) = match &self.resume_at {
            Some(first) => self.members.range(first..).next(),
            None => self.members.iter().nth(self.skipped),
        }?;
        Some((self.precedence, self.rank(*queued_at, workload.clone())))
    }

    /// Returns the priority that orders a member. An older member never has a lower one.
    pub fn priority(&self, queued_at: Instant) -> i32 {
        let boost = self.aged_to.map_or(0, |(aging, as_of)| aging.boost(as_of.0.saturating_sub(queued_at.0)));
        self.shape.priority.saturating_add(boost)
    }

    fn rank(&self, queued_at: Instant, workload: Name) -> Rank {
        Rank { priority: Reverse(self.priority(queued_at)), queued_at, workload }
    }

    fn head(&self, (queued_at, workload): (Instant, Name), member: Member) -> Head {
        let Member { time_limit, has_own_limit, submission } = member;
        Head {
            rank: self.rank(queued_at, workload),
            shape: self.shape.clone(),
            time_limit,
            has_own_limit,
            submission,
        }
    }

    pub fn member(&self, queued_at: Instant, workload: Name) -> Head {
        let key = (queued_at, workload);
        let member = self.members.get(&key).cloned().unwrap_or_default();
        self.head(key, member)
    }

    pub fn oldest(&self) -> Option<Head> {
        self.members.first_key_value().map(|(key, member)| self.head(key.clone(), member.clone()))
    }

    pub fn add(&mut self, queued_at: Instant, workload: Name, member: Member) {
        self.min_limit = self.min_limit.min(member.time_limit.unwrap_or(i64::MAX));
        self.members.insert((queued_at, workload), member);
    }

    /// Returns whether the reason that was found for the oldest member also applies to a new member. An older workload
    /// may preempt more, and a workload with a time limit may end before a reservation starts.
    pub fn reason_applies_to(&self, queued_at: Instant, workload: &Name, time_limit: Option<i64>) -> bool {
        let may_backfill = time_limit.is_some()
            && matches!(self.reason, Some(PendingReason::BackfillFor(_) | PendingReason::Reserved(_)));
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
        let shorter = later.find(|(_, member)| member.time_limit.is_some_and(|limit| limit <= max_limit));
        self.resume_at = shorter.map(|(key, _)| key.clone());
        if self.resume_at.is_none() {
            self.min_limit = self.members.values().filter_map(|it| it.time_limit).min().unwrap_or(i64::MAX);
        }
        self.resume_at.is_some()
    }
}
