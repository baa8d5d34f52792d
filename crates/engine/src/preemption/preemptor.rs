//! A pending workload under evaluation: whom its queue's preemption policy lets it evict, and how often.

use std::cell::Cell;
use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::config::{FlavorGroup, Queue};
use crate::quota::{FlavorResource, Forest};
use crate::scheduler::PassContext;
use crate::workloads::{Head, ReservedInfo, Workloads};
use crate::{Amount, Instant, Name, PreemptionBlocked, Preempts, Shape};

pub const NONE_IGNORED: &BTreeSet<Name> = &BTreeSet::new();

/// Any pending workload that is being assigned flavors, even if the workload may not preempt.
pub struct Preemptor<'a> {
    pub context: &'a PassContext<'a>,
    pub workloads: &'a Workloads,
    pub queue: &'a Queue,
    pub shape: &'a Shape,
    /// Workloads that are not candidates, because they are another preemptor's victims.
    pub(super) ignored: &'a BTreeSet<Name>,
    /// If unset, only the queue's nominal quota is available.
    pub may_borrow: bool,
    /// How many pods partial admission has to drop at least, for the workload to keep within the rules.
    pub least_reduction: u32,
    queued_at: Instant,
    /// If set, the preemptor finds no victims at all.
    forbidden: Option<PreemptionBlocked>,
    /// The earliest end of a minimum runtime that has protected a candidate so far.
    protected: Cell<Option<Instant>>,
}

impl<'a> Preemptor<'a> {
    pub fn new(context: &'a PassContext, workloads: &'a Workloads, queue: &'a Queue, head: &'a Head) -> Self {
        let is_exhausted = workloads.rounds.is_exhausted(&queue.name, head.name());
        let forbidden = (!head.shape.may_preempt).then_some(PreemptionBlocked::Forbidden);
        let forbidden = forbidden.or(is_exhausted.then_some(PreemptionBlocked::OutOfRounds));
        let (shape, queued_at, may_borrow) = (&head.shape, head.rank.queued_at, true);
        let (ignored, protected) = (NONE_IGNORED, Cell::new(None));
        let least_reduction =
            workloads.check(queue, head, context.config, context.now).least_reduction(queue);
        Self {
            context,
            workloads,
            queue,
            shape,
            ignored,
            may_borrow,
            least_reduction,
            queued_at,
            forbidden,
            protected,
        }
    }

    pub fn ignoring(self, ignored: &'a BTreeSet<Name>) -> Self {
        Self { ignored, ..self }
    }

    /// Restricts the workload to quota that is free.
    pub fn without_preemption(self) -> Self {
        Self { forbidden: Some(PreemptionBlocked::Forbidden), ..self }
    }

    /// Returns whether the workload may have a flavor. A member of an advance reservation keeps to the flavor it names.
    pub fn may_use(&self, flavor: &Name, group: &FlavorGroup) -> bool {
        let reservation =
            self.context.config.advance.active(self.shape.terms.reservation.as_ref(), self.context.now);
        let reserved = reservation.and_then(|reservation| reservation.reserved.resources()?.flavor.as_ref());
        reserved
            .is_none_or(|reserved| reserved == flavor || group.flavors.iter().all(|it| it.name != *reserved))
    }

    /// Returns what the workload could take now.
    pub fn available(&self, fr: FlavorResource, quota: &Forest) -> Amount {
        let (available, own) = (quota.available(self.queue.vertex, fr), quota.account(self.queue.vertex, fr));
        if self.may_borrow { available } else { available.min(own.quota.nominal - own.used).max(0) }
    }

    /// Returns how much the workload's job would have in all, if the workload got this amount.
    pub fn whole(&self, fr: FlavorResource, amount: Amount) -> Amount {
        let interner = &self.context.config.interner;
        amount
            + self.shape.grows().map_or(0, |_| self.shape.running(interner.flavor(fr), interner.resource(fr)))
    }

    pub fn may_preempt(&self) -> bool {
        self.queue.spec.preemption.is_enabled() && self.forbidden.is_none()
    }

    /// Returns what has restricted the searches for victims so far.
    pub fn blocked(&self) -> Option<PreemptionBlocked> {
        let forbidden = self.forbidden.filter(|_| self.queue.spec.preemption.is_enabled());
        forbidden.or(self.protected.get().map(PreemptionBlocked::MinRuntimeUntil))
    }

    pub fn preempts_while_borrowing(&self) -> bool {
        let policy = self.queue.spec.preemption;
        policy.while_borrowing.is_some()
            || self.context.has_fair_sharing() && policy.reclaim != Preempts::Never
    }

    /// Returns whether the workload may look for victims at all, to get this amount.
    pub fn may_preempt_for(&self, fr: FlavorResource, amount: Amount, quota: &Forest) -> bool {
        amount <= quota.account(self.queue.vertex, fr).quota.nominal
            || self.preempts_while_borrowing()
            || quota.source(self.queue.vertex, fr, amount).is_below_root
    }

    pub fn policy_towards(&self, queue: &Queue) -> Preempts {
        let policy = self.queue.spec.preemption;
        if queue.vertex == self.queue.vertex { policy.within_queue } else { policy.reclaim }
    }

    /// Returns whether a policy allows preempting any of some workloads, given their lowest priority.
    pub fn may_preempt_any(&self, policy: Preempts, lowest_priority: Option<i32>) -> bool {
        lowest_priority.is_some_and(|priority| policy.allows(self.shape.priority, priority))
    }

    /// Returns whether a policy allows preempting a workload, by priority and age.
    pub fn outranks(&self, policy: Preempts, ReservedInfo { state, .. }: &ReservedInfo) -> bool {
        let is_lower_or_newer = state.priority < self.shape.priority || state.queued_at > self.queued_at;
        policy.allows(self.shape.priority, state.priority)
            && (policy != Preempts::LowerOrNewer || is_lower_or_newer)
    }

    /// Returns until when a workload cannot be preempted, by its queue's minimum runtime or by its advance reservation.
    pub fn protected_until(&self, workload: &ReservedInfo, queue: &Queue) -> Option<Instant> {
        let (state, min_runtime) = (workload.state, queue.spec.preemption.min_runtime_millis);
        let end = state.started_at().after(min_runtime);
        let (now, advance) = (self.context.now, &self.context.config.advance);
        let window =
            advance.active(workload.terms.reservation.as_ref(), now).and_then(|it| it.window_at(now));
        let by_runtime =
            (min_runtime > 0 && now < end && !state.evicted && !workload.is_tentative).then_some(end);
        by_runtime.max(window.map(|window| window.end))
    }

    /// Returns whether a minimum runtime protects a candidate, and remembers that for `blocked`.
    pub(super) fn is_protected(&self, candidate: &ReservedInfo, queue: &Queue) -> bool {
        let Some(end) = self.protected_until(candidate, queue) else { return false };
        self.protected.update(|first| Some(first.map_or(end, |first| first.min(end))));
        true
    }
}

/// How often one workload may choose victims while nothing in its scheduling group arrives, ends or is edited. The
/// second round is for a preemptor whose deferred admission is itself preempted.
const MAX_ROUNDS: u8 = 2;

/// How often each workload has chosen victims, by queue. Policies can be written that trade the same quota back and
/// forth for ever, and the limit on rounds is what stops them.
#[derive(Default)]
pub struct Rounds(HashMap<Name, HashMap<Name, u8>>);

impl Rounds {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_exhausted(&self, queue: &str, workload: &str) -> bool {
        self.0.get(queue).and_then(|counts| counts.get(workload)).is_some_and(|count| *count >= MAX_ROUNDS)
    }

    pub fn spend(&mut self, queue: &Name, workload: &Name) {
        *self.0.entry(queue.clone()).or_default().entry(workload.clone()).or_default() += 1;
    }

    /// Resets a queue's counts, and returns whether any of its workloads had run out.
    pub fn reset(&mut self, queue: &str) -> bool {
        self.0.remove(queue).is_some_and(|counts| counts.values().any(|count| *count >= MAX_ROUNDS))
    }
}
