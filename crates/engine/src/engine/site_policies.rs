//! The first step of a decision: applies what time and events have changed for the site's rules.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use super::Engine;
use crate::advance::{AdvanceReservations, Clearing, clear};
use crate::config::{Queue, cluster_queue_of};
use crate::rules::{Account, BudgetReport};
use crate::workloads::ReservedInfo;
use crate::{
    AdvanceReservationReport, BudgetShortfall, DependencyWait, Instant, LocalQueueId, Name, Outcome,
    Preemption, PreemptionReason, ReservationObstacle, Tenant, UserId,
};

/// What the rules remember between decisions, beyond their accounts.
#[derive(Default)]
pub struct RuleTimers {
    /// When the period of a budget or the window of a reservation next begins or ends.
    boundary: Option<Instant>,
    next_eviction: Option<Instant>,
    obstacles: BTreeMap<Name, ReservationObstacle>,
    /// Some budget or advance reservation existed at the last recount.
    had_any: bool,
}

impl Engine {
    pub(super) fn apply_rules(&mut self, now: Instant, outcome: &mut Outcome) {
        let is_stale =
            take(&mut self.dirty.are_rules_stale) || self.rule_timers.boundary.is_some_and(|at| at <= now);
        if is_stale {
            self.recount(now, outcome);
        }
        self.workloads.rules.budgets.settle(&self.config, now);
        self.drain_budgets(now, outcome);
        self.clear_reservations(now, outcome);
        self.age(now);
        self.classify_changed(now, outcome);
        self.readmit(is_stale, now);
    }

    /// Resolves the advance reservations and counts all accounts afresh.
    fn recount(&mut self, now: Instant, outcome: &mut Outcome) {
        let Self { config, accounts, workloads, dirty, rule_timers, backfill, .. } = self;
        config.advance = AdvanceReservations::resolve(config, &accounts.quota, now);
        let pinned =
            config.advance.at(now).filter_map(|it| Some((it.name.clone(), it.reserved.cluster()?.clone())));
        accounts.capacity.set_reserved_workers(pinned.collect());
        workloads.reserved.sum_endings_by(config.advance.starts());
        workloads.rules.recount(workloads.reserved.all(), config, now);
        let boundaries = [config.advance.next_boundary(now), workloads.rules.budgets.next_boundary()];
        rule_timers.boundary = boundaries.into_iter().flatten().min();
        outcome.advance_reservations.extend(config.specs.advance_reservations.keys().cloned());

        let has_any = !config.advance.is_empty() || !workloads.rules.budgets.is_empty();
        if std::mem::replace(&mut rule_timers.had_any, has_any) || has_any {
            backfill.invalidate();
            for queue in config.hierarchy.queues().filter(|queue| workloads.pending.count_in(&queue.name) > 0)
            {
                dirty.unjudged_queues.extend(queue.is_counterpart().then(|| queue.name.clone()));
                dirty.freed.insert(queue.name.clone());
            }
        }
    }

    fn drain_budgets(&mut self, now: Instant, outcome: &mut Outcome) {
        let drained =
            self.workloads.rules.budgets.take_drained(self.workloads.reserved.all(), &self.config, now);
        for (victim, budget) in drained {
            self.evict(&victim, budget, PreemptionReason::BudgetSpent, outcome);
        }
    }

    fn clear_reservations(&mut self, now: Instant, outcome: &mut Outcome) {
        let Self { config, accounts, workloads, rule_timers, .. } = self;
        let Clearing { victims, obstacles, wake_at } =
            clear(config, &workloads.reserved, &mut accounts.ledger(), now);
        (rule_timers.obstacles, rule_timers.next_eviction) = (obstacles, wake_at);
        outcome.advance_reservations.extend(config.advance.at(now).map(|active| active.name.clone()));
        for (victim, (reservation, reason)) in victims {
            self.evict(&victim, reservation, reason, outcome);
        }
    }

    /// Evicts a workload for a budget or an advance reservation.
    fn evict(&mut self, victim: &Name, rule: Name, reason: PreemptionReason, outcome: &mut Outcome) {
        let Some(mut workload) = self.workloads.reserved.remove(victim).map(Arc::unwrap_or_clone) else {
            return;
        };
        workload.state.evicted = true;
        let ReservedInfo { name: victim, queue, .. } = workload.clone();
        self.dirty.freed.insert(queue.clone());
        self.workloads.reserved.insert(workload.into());
        outcome.preemptions.push(Preemption {
            victim,
            preemptor: rule,
            queue,
            reason,
            shrinks_to: BTreeMap::new(),
        });
    }

    /// Ranks the workloads of each aging queue as of now. A new order lets a workload in only if it ends a blockage.
    fn age(&mut self, now: Instant) {
        for queue in self.config.hierarchy.aging_queues() {
            let Some(aging) = queue.spec.rules.aging else { continue };
            let as_of = Instant(now.0 - now.0.rem_euclid(aging.interval()));
            if self.workloads.pending.set_aging(&queue.name, Some((aging, as_of))) && is_ordered(queue) {
                self.workloads.pending.requeue_inadmissible(&queue.name);
                self.dirty.queues.insert(queue.name.clone());
            }
        }
    }

    /// Judges the workloads that have arrived, whose dependencies have changed, or whose queue has other rules.
    fn classify_changed(&mut self, now: Instant, outcome: &mut Outcome) {
        let Self { config, workloads, dirty, .. } = self;
        let mut changed = take(&mut dirty.unjudged);
        changed.extend(workloads.rules.dependencies.find_cycles());
        for queue in take(&mut dirty.unjudged_queues) {
            changed.extend(workloads.pending.in_order(&queue).cloned());
        }
        for workload in changed {
            if let Some(queue) = workloads.classify(&workload, config, now) {
                dirty.queues.extend([cluster_queue_of(&queue).into(), queue]);
                dirty.note_user(workloads.pending.get(&workload).as_ref(), config);
            }
            if let Some(DependencyWait::Unmet { .. }) = workloads.rules.dependencies.wait_of(&workload) {
                outcome.unmet_dependencies.insert(workload);
            }
        }
    }

    /// Judges the ineligible workloads whose accounts have been freed, or all of them.
    fn readmit(&mut self, all: bool, now: Instant) {
        let Self { config, workloads, dirty, .. } = self;
        let freed = workloads.rules.take_freed();
        let waiting: Vec<_> = match all {
            true => workloads.pending.first_ineligible().collect(),
            false => freed.iter().flat_map(|account| workloads.pending.first_waiting_for(account)).collect(),
        };
        for first in waiting {
            let queues = workloads.readmit(&first, config, now);
            dirty.note_user(workloads.pending.get(&first).as_ref().filter(|_| !queues.is_empty()), config);
            dirty.queues.extend(queues);
        }
    }

    /// Returns when the rules need another decision, even if no event comes.
    pub(super) fn rules_wake_at(&self, now: Instant) -> Option<Instant> {
        let (pending, rules) = (&self.workloads.pending, &self.workloads.rules);
        let at_once = rules.freed().any(|account| pending.has_waiting_for(account)).then_some(now);
        let aging = self
            .config
            .hierarchy
            .aging_queues()
            .filter(|it| is_ordered(it) && pending.count_in(&it.name) > 1);
        let intervals = aging.filter_map(|queue| Some(queue.spec.rules.aging?.interval()));
        let steps = intervals.map(|interval| now.after(interval - now.0.rem_euclid(interval)));
        let RuleTimers { boundary, next_eviction, .. } = self.rule_timers;
        [at_once, boundary, next_eviction, rules.budgets.next_drain()]
            .into_iter()
            .flatten()
            .chain(steps)
            .min()
    }

    /// Returns when the period of a budget or the window of an advance reservation next begins or ends.
    pub fn next_boundary(&self) -> Option<Instant> {
        self.rule_timers.boundary
    }

    /// Returns whether a workload's start calls for another decision, which begins to charge it or plans its eviction.
    pub(crate) fn has_timed_rules(&self) -> bool {
        self.rule_timers.had_any
    }

    /// Returns the state of a budget at a time that is no earlier than the latest decision.
    pub fn budget_report(&self, name: &str, now: Instant) -> Option<BudgetReport> {
        self.workloads.rules.budgets.report(name, now)
    }

    /// Returns the budget because of which a pending workload may use idle capacity only.
    pub fn opportunistic_cause(&self, workload: &str, now: Instant) -> Option<BudgetShortfall> {
        let queue =
            self.config.queue(self.workloads.pending.queue_of(workload)?).filter(|it| it.is_counterpart())?;
        let head = self.workloads.pending.get(workload)?;
        let mut shortfalls = self.workloads.check(queue, &head, &self.config, now).shortfalls();
        shortfalls.next().map(|(_, shortfall)| shortfall)
    }

    pub fn advance_reservation_report(&self, name: &Name) -> Option<AdvanceReservationReport> {
        let Self { config, accounts, workloads, rule_timers, .. } = self;
        let account = Account::Reservation(name.clone());
        let resources =
            config.advance.get(name)?.reserved.resources().into_iter().flat_map(|it| &it.resources);
        let used =
            resources.map(|(it, _)| (it.clone(), workloads.rules.in_use(&account, it, config))).collect();
        let obstacle = rule_timers.obstacles.get(name).copied();
        Some(AdvanceReservationReport {
            used,
            obstacle,
            ..config.advance.report(name, config, &accounts.capacity)?
        })
    }

    /// Returns how many jobs a user and a LocalQueue may have waiting. The caller refuses a job beyond that.
    pub fn queued_limits(&self, local_queue: &LocalQueueId, user: Option<&Name>) -> Vec<(Tenant, u32)> {
        let specs = &self.config.specs;
        let queue =
            specs.local_queues.get(local_queue).and_then(|it| specs.queues.get_key_value(&it.cluster_queue));
        let limits = queue.into_iter().flat_map(|(name, spec)| spec.rules.limits(name, local_queue, user));
        limits.filter_map(|(tenant, rule)| Some((tenant, rule.queued_jobs?))).collect()
    }

    /// Returns the weighted usage by which a user's workloads are ordered, if the queue shares fairly among users.
    pub fn user_usage(&self, user: &UserId) -> Option<f64> {
        self.workloads.user_averages.sample(user).map(|_| self.workloads.pending.user_usage(user).into())
    }
}

/// Returns whether a workload of this queue can be kept waiting by one that is ahead of it and does not fit.
fn is_ordered(queue: &Queue) -> bool {
    queue.spec.strict_fifo || queue.spec.backfill_after.is_some()
}
