//! One decision: brings the state up to date, and runs the scheduling passes of the groups that have changed.

use std::collections::BTreeSet;
use std::mem::take;

use indexmap::IndexSet;

use self::PassKind::{Opportunistic, Regular};
use super::Engine;
use crate::config::{Config, GroupId, Hierarchy, cluster_queue_of};
use crate::scheduler::{PassContext, PassState, run_pass};
use crate::set_aside::{SetAside, WorkloadTraits};
use crate::workloads::Workloads;
use crate::{Instant, LocalQueueId, Name, Outcome, PendingReason, QuotaReservation};

enum PassKind {
    Regular,
    Opportunistic,
}

impl Engine {
    /// Gives quota and a placement to every workload that can have them now, and preempts where that helps.
    pub fn decide(&mut self, now: Instant) -> Outcome {
        let mut outcome = Outcome::default();
        self.rebuild_hierarchy();
        self.fire_timers(now);
        self.apply_rules(now, &mut outcome);
        self.drop_orphaned_admissions();
        self.dirty.requeue_affected_workloads(&self.config, &mut self.workloads);
        outcome.queues = take(&mut self.dirty.queues);
        outcome.local_queues = take(&mut self.dirty.local_queues);
        if take(&mut self.dirty.are_cohorts_changed) {
            outcome.cohorts.extend(self.config.specs.cohorts.keys().cloned());
        }
        self.sample_usage(now, &mut outcome);

        // Every regular pass runs first. Opportunistic workloads get what is left.
        let groups = self.group_order.sort(&outcome.queues, &self.config, &mut self.workloads);
        groups.iter().for_each(|group| self.run_pass(*group, Regular, now, &mut outcome));
        let queues = self.workloads.reserved.opportunistic().queues();
        let opportunistic: IndexSet<_> = queues.filter_map(|it| self.config.hierarchy.group_of(it)).collect();
        let changed = opportunistic.intersection(&groups);
        changed.for_each(|group| self.run_pass(*group, Opportunistic, now, &mut outcome));
        self.group_order.rotate(&outcome.reservations, &self.config);
        self.report_cluster_queues(&mut outcome);
        self.report_whole_slices(&mut outcome);

        if self.settings().fair_sharing.is_some() {
            for queue in outcome.queues.iter().filter_map(|name| self.config.queue(name)) {
                outcome.cohorts.extend(self.config.hierarchy.ancestors(queue.vertex, &self.accounts.quota));
            }
        }
        outcome.reason_changed = self.workloads.pending.take_reason_changed();
        let at_once = (!self.dirty.workers.is_empty()).then_some(now);
        let sampling = [self.workloads.averages.next_tick(), self.workloads.user_averages.next_tick()];
        let timers =
            [self.timers.next(now), self.accounts.capacity.next_timer(), self.rules_wake_at(now), at_once];
        outcome.wake_at = timers.into_iter().chain(sampling).flatten().min();
        outcome
    }

    /// Names each opportunistic counterpart by its ClusterQueue.
    fn report_cluster_queues(&self, outcome: &mut Outcome) {
        if self.config.specs.has_counterparts {
            let rename = |queue: &mut Name| *queue = cluster_queue_of(queue).into();
            outcome.reservations.iter_mut().for_each(|reservation| rename(&mut reservation.queue));
            outcome.preemptions.iter_mut().for_each(|preemption| rename(&mut preemption.queue));
            outcome.queues = outcome.queues.iter().map(|queue| cluster_queue_of(queue).into()).collect();
        }
    }

    /// Rebuilds the hierarchy after an edit. The edit affects the group that the object left, and its new group.
    pub(super) fn rebuild_hierarchy(&mut self) {
        let edited = take(&mut self.dirty.edited);
        if edited.is_empty() {
            return;
        }
        let old = take(&mut self.config.hierarchy);
        self.build_hierarchy();

        let Self { config, workloads, backfill, dirty, .. } = self;
        for queue in old.peers(&edited).chain(config.hierarchy.peers(&edited)) {
            workloads.pending.requeue_all(queue);
            workloads.rounds.reset(queue);
            dirty.queues.insert(queue.clone());
        }
        dirty.are_cohorts_changed = true;
        let toggles_afs =
            |id: &&LocalQueueId| config.afs_settings(id).is_some() != workloads.averages.sample(id).is_some();
        dirty.local_queues.extend(config.specs.local_queues.keys().filter(toggles_afs).cloned());
        let backfills =
            |queue: &Name| config.queue(queue).is_some_and(|queue| queue.spec.backfill_after.is_some());
        dirty.freed.extend(backfill.reconfigure(backfills, &mut workloads.pending));
    }

    /// Builds the hierarchy from the specs, with all that depends on it.
    pub(super) fn build_hierarchy(&mut self) {
        let Self { config, accounts, workloads, dirty, .. } = self;
        dirty.are_rules_stale = true;
        (config.hierarchy, accounts.quota) = Hierarchy::build(&config.specs, &mut config.interner);
        accounts.capacity.configure(&config.hierarchy);
        for queue in config.hierarchy.queues() {
            let totals = workloads.reserved.queue_totals(&queue.name);
            totals.iter().for_each(|totals| accounts.quota.count(queue.vertex, &totals.reserved_usage, 1));
        }
        let opportunistic = config.hierarchy.queues().filter(|queue| queue.spec.opportunistic);
        workloads.reserved.set_opportunistic_queues(opportunistic.map(|queue| queue.name.clone()));
    }

    fn fire_timers(&mut self, now: Instant) {
        let (shapes_to_retry, change) =
            self.accounts.capacity.advance(now, |shape| self.workloads.pending.has_shape(shape));
        change.into_iter().for_each(|change| self.note_capacity_change(change));
        let (queues, shapes) = self.timers.take_due(now);
        shapes_to_retry
            .iter()
            .chain(shapes.iter().map(|shape| &**shape))
            .for_each(|shape| self.requeue_shape(shape));
        queues.iter().for_each(|queue| _ = self.workloads.pending.requeue_inadmissible(queue));
        self.dirty.queues.extend(queues);
    }

    /// Drops each deferred admission whose workload is no longer pending in the active queue where it was made.
    fn drop_orphaned_admissions(&mut self) {
        let Self { config, workloads, deferred, dirty, .. } = self;
        deferred.by_workload.retain(|workload, admission| {
            let is_active = |name: &&Name| config.queue(name).is_some_and(|queue| queue.is_active());
            let queue = workloads.pending.queue_of(workload).filter(is_active).cloned();
            // An admission that was restored after a restart has no flavors yet, and may be in any active queue.
            let Some(reservation) = &admission.reservation else {
                dirty.freed.extend(queue.clone());
                return queue.is_some();
            };
            let is_orphaned = queue.as_ref() != Some(&reservation.queue);
            if is_orphaned {
                workloads.rules.drop_provisional(workload, config);
                dirty.freed.insert(reservation.queue.clone());
                dirty.workers.extend(admission.cluster().cloned());
                workloads.pending.note_reason_changed(workload);
            }
            !is_orphaned
        });
    }

    /// Updates admission fair sharing for the LocalQueues and users that have changed, and for all once in each interval.
    fn sample_usage(&mut self, now: Instant, outcome: &mut Outcome) {
        let Self { config, workloads, dirty, .. } = self;
        dirty.users.extend(workloads.user_averages.take_due(now));
        for user in take(&mut dirty.users) {
            workloads.sample_user(&user, config, now);
            outcome.queues.insert(user.queue);
        }
        outcome.local_queues.extend(workloads.averages.take_due(now));
        for id in &outcome.local_queues {
            workloads.sample_local_queue(id, config, now);
            outcome.queues.extend(config.afs_settings(id).and_then(|_| config.specs.route(id).ok()));
        }
    }

    /// Runs one pass, with the deferred admissions of all other passes set aside.
    fn run_pass(&mut self, group: GroupId, kind: PassKind, now: Instant, outcome: &mut Outcome) {
        let is_opportunistic = matches!(kind, Opportunistic);
        let Self { config, accounts, workloads, deferred, backfill, dirty, timers, group_order, .. } = self;
        let mut context = PassContext::new(config, group, is_opportunistic, &accounts.capacity, now);
        if is_opportunistic {
            context.closed_to_trials = deferred.awaited_workers(config).cloned().collect();
        }
        let queue_of = |workload: &Name| context.queue(workloads.pending.queue_of(workload)?);
        let before = Vec::from_iter(deferred.by_workload.extract_if(.., |name, _| queue_of(name).is_some()));
        let on_workers = before.iter().filter_map(|(name, it)| Some((name.clone(), it.cluster()?.clone())));
        let on_workers: Vec<_> = on_workers.collect();
        if !is_opportunistic && !before.is_empty() {
            // The pass may drop these admissions, which would free quota for the group's opportunistic workloads.
            let queues = workloads.reserved.opportunistic().queues();
            let queues = queues.filter(|queue| config.hierarchy.group_of(queue) == Some(group));
            queues.for_each(|queue| _ = workloads.pending.requeue_inadmissible(queue));
        }

        let applies_to =
            |it: &SetAside| it.applies_to(WorkloadTraits { is_opportunistic, ..WorkloadTraits::default() });
        let mut capacity = deferred.capacity_set_asides(&workloads.reserved, config);
        capacity.retain(applies_to);
        let quota = Vec::from_iter(deferred.quota_set_asides(group, config).filter(applies_to));
        let mut state = PassState::new(&context, accounts.ledger(), workloads, timers, outcome);
        let after = state.with_rollback(|state| {
            state.ledger.set_aside(capacity.iter().chain(&quota));
            run_pass(state, backfill, before)
        });
        // The backfill plan counted the capacity of other passes' deferred admissions, and may be wrong without it.
        if !is_opportunistic && !capacity.is_empty() {
            backfill.invalidate();
        }

        deferred.by_workload.extend(after);
        let has_left = |(name, cluster): &(Name, Name)| {
            deferred.get(name).and_then(|new| new.cluster()) != Some(cluster)
        };
        dirty.workers.extend(on_workers.into_iter().filter(has_left).map(|(_, cluster)| cluster));
        group_order.note_pass(group, config, workloads, !deferred.by_workload.is_empty());
    }
}

/// The order in which scheduling groups get their passes.
#[derive(Default)]
pub struct GroupOrder {
    /// One queue of each group that `block_admission` has blocked, in the order of the groups' turns.
    blocked: IndexSet<Name>,
}

impl GroupOrder {
    /// Returns the groups of the changed queues. Groups that were blocked go first, once admission is unblocked.
    pub fn sort(
        &mut self,
        changed: &BTreeSet<Name>,
        config: &Config,
        all: &mut Workloads,
    ) -> IndexSet<GroupId> {
        let unblocked = if all.reserved.any_starting() { IndexSet::new() } else { take(&mut self.blocked) };
        let mut groups = IndexSet::new();
        for queue in unblocked.iter().chain(changed) {
            match config.hierarchy.group_of(queue) {
                Some(group) => _ = groups.insert(group),
                None => all.pending.mark_all_inadmissible(queue, &PendingReason::NoClusterQueue),
            }
        }
        // Workers go first to the group with the best rank among the workloads that want a worker.
        if groups.len() > 1 && !config.settings.block_admission {
            groups.sort_by_cached_key(|group| {
                let with_fleet = config.hierarchy.queues_in(*group).filter(|queue| queue.fleet.is_some());
                with_fleet.filter_map(|queue| all.pending.first_wanting_worker(&queue.name)).min()
            });
        }
        groups
    }

    /// Remembers a group that has had its pass, if admission is blocked and the group may have more to admit.
    fn note_pass(&mut self, group: GroupId, config: &Config, workloads: &Workloads, any_deferred: bool) {
        let queues = config.hierarchy.group(group);
        let has_work = || any_deferred || queues.iter().any(|queue| workloads.pending.head(queue).is_some());
        if config.settings.block_admission && workloads.reserved.any_starting() && has_work() {
            self.blocked.extend(queues.first().cloned());
        }
    }

    /// Moves the group that has admitted a workload behind the other blocked groups.
    fn rotate(&mut self, admitted: &[QuotaReservation], config: &Config) {
        let group = admitted.first().and_then(|reservation| config.hierarchy.group_of(&reservation.queue));
        self.blocked.sort_by_key(|queue| config.hierarchy.group_of(queue) == group);
    }
}
