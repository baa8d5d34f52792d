//! A waiting workload, and whom its queue's policy lets it preempt.

use std::cell::Cell;
use std::collections::BTreeSet;

use foldhash::HashSet;

use crate::holders::{Holder, Holders};
use crate::holds::Rounds;
use crate::layout::{Queue, Tree};
use crate::lines::{Head, Lines};
use crate::policy::{Preempts, Settings};
use crate::quota::Forest;
use crate::slots::Slot;
use crate::why::Restraint;
use crate::workload::Shape;
use crate::{Amount, Instant, Name};

/// Everything that a search for victims reads, other than the ledger.
pub struct Field<'a> {
    pub tree: &'a Tree<'a>,
    pub settings: &'a Settings,
    pub holders: &'a Holders,
    pub lines: &'a Lines,
    pub rounds: &'a Rounds,
    /// Holders that are to be taken as gone.
    pub gone: &'a HashSet<Name>,
    /// The workers that can be reached.
    pub connected: &'a BTreeSet<Name>,
    pub now: Instant,
}

pub struct Contender<'a> {
    pub field: &'a Field<'a>,
    pub queue: &'a Queue,
    pub shape: &'a Shape,
    may_borrow: bool,
    since: Instant,
    /// With this, it finds no victims at all.
    barred: Option<Restraint>,
    first_shield: Cell<Option<Instant>>,
}

impl<'a> Contender<'a> {
    pub fn new(field: &'a Field, queue: &'a Queue, Head { shape, rank, .. }: &'a Head) -> Self {
        let spent = (!field.rounds.any_left(&queue.name, &rank.workload)).then_some(Restraint::OutOfRounds);
        let barred = if shape.may_preempt { spent } else { Some(Restraint::Forbidden) };
        Self {
            field,
            queue,
            shape,
            may_borrow: true,
            since: rank.since,
            barred,
            first_shield: Cell::new(None),
        }
    }

    /// The same workload, to be judged on free quota alone.
    pub fn unarmed(&self) -> Self {
        Self { barred: Some(Restraint::Forbidden), first_shield: Cell::new(None), ..*self }
    }

    pub fn borrowing(self, may_borrow: bool) -> Self {
        Self { may_borrow, ..self }
    }

    /// What it could take of a slot now.
    pub fn free(&self, slot: Slot, quota: &Forest) -> Amount {
        let free = quota.free(self.queue.node, slot);
        if self.may_borrow {
            return free;
        }
        let own = quota.account(self.queue.node, slot);
        free.min(own.quota.nominal - own.used).max(0)
    }

    fn has_policy(&self) -> bool {
        self.queue.spec.preemption.is_allowed()
    }

    pub fn may_preempt(&self) -> bool {
        self.has_policy() && self.barred.is_none()
    }

    /// What has held its searches back so far.
    pub fn restraint(&self) -> Option<Restraint> {
        self.barred.filter(|_| self.has_policy()).or(self.first_shield.get().map(Restraint::ShieldedUntil))
    }

    pub fn preempts_while_borrowing(&self) -> bool {
        let policy = self.queue.spec.preemption;
        policy.while_borrowing.is_some()
            || self.field.settings.fair_sharing.is_some() && policy.reclaim != Preempts::Never
    }

    /// Whether it may look for victims at all, to get so much of a slot.
    pub fn may_contest(&self, slot: Slot, needed: Amount, quota: &Forest) -> bool {
        let node = self.queue.node;
        needed <= quota.account(node, slot).quota.nominal
            || self.preempts_while_borrowing()
            || quota.source(node, slot, needed).below_root
    }

    pub fn policy_towards(&self, queue: &Queue) -> Preempts {
        let policy = self.queue.spec.preemption;
        if queue.node == self.queue.node { policy.within_queue } else { policy.reclaim }
    }

    /// Whether the policy reaches any of some holders, given the lowest of their priorities.
    pub fn reaches(&self, policy: Preempts, weakest: Option<i32>) -> bool {
        weakest.is_some_and(|theirs| policy.reaches(self.shape.priority, theirs))
    }

    /// For a holder whose priority the policy reaches.
    pub fn outranks(&self, policy: Preempts, holder: &Holder) -> bool {
        policy != Preempts::LowerOrNewer
            || holder.tenure.priority < self.shape.priority
            || holder.tenure.since > self.since
    }

    /// When the holder will have had its queue's minimum runtime, unless it has.
    pub fn shield(&self, holder: &Holder, queue: &Queue) -> Option<Instant> {
        let (tenure, least) = (holder.tenure, queue.spec.preemption.min_runtime_millis);
        let end = tenure.started_at().after(least);
        (least > 0 && self.field.now < end && !tenure.leaving && !holder.promised).then_some(end)
    }

    pub(super) fn must_spare(&self, holder: &Holder, queue: &Queue) -> bool {
        let Some(end) = self.shield(holder, queue) else { return false };
        self.first_shield.set(Some(self.first_shield.get().map_or(end, |first| first.min(end))));
        true
    }
}
