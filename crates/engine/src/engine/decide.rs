//! One decision: brings the state up to date, and runs the scheduling passes of the groups that have changed.

use indexmap::IndexSet;

use super::Engine;
use crate::config::{GroupId, Hierarchy};
use crate::scheduler::{PassContext, PassState, run_pass};
use crate::set_aside::{SetAside, Subject};
use crate::{Instant, LocalQueueId, Name, Outcome};

impl Engine {
    /// Gives quota and a placement to every workload that can have them now, and preempts where that helps.
    pub fn decide(&mut self, now: Instant) -> Outcome {
        let mut outcome = Outcome::default();
        self.rebuild_hierarchy();
        self.fire_timers(now);
        self.drop_orphaned_admissions();
        self.dirty.flush(&self.config, &mut self.workloads, &mut outcome);
        self.sample_usage(now, &mut outcome);

        // Every regular pass runs first. Opportunistic workloads get what is left.
        let groups = self.group_order.sort(&outcome.queues, &self.config, &mut self.workloads);
        groups.iter().for_each(|group| self.schedule(*group, false, now, &mut outcome));
        let queues = self.workloads.reserved.opportunistic().queues();
        let opportunistic: IndexSet<_> = queues.filter_map(|it| self.config.hierarchy.group_of(it)).collect();
        opportunistic.intersection(&groups).for_each(|group| self.schedule(*group, true, now, &mut outcome));
        self.group_order.rotate(&outcome.reservations, &self.config);

        if self.settings().fair_sharing.is_some() {
            for queue in outcome.queues.iter().filter_map(|name| self.config.queue(name)) {
                outcome.cohorts.extend(self.config.hierarchy.ancestors(queue.vertex, &self.accounts.quota));
            }
        }
        outcome.reason_changed = self.workloads.pending.take_reason_changed();
        let at_once = self.dirty.has_changed_workers().then_some(now);
        let (capacity, sampling) = (self.accounts.capacity.next_timer(), self.workloads.averages.next_tick());
        outcome.wake_at = [self.timers.next(), capacity, sampling, at_once].into_iter().flatten().min();
        outcome
    }

    /// Rebuilds the hierarchy after an edit. The edit affects the group that the object left, and its new group.
    pub(super) fn rebuild_hierarchy(&mut self) {
        let edited = self.dirty.take_edited();
        if edited.is_empty() {
            return;
        }
        let old = std::mem::take(&mut self.config.hierarchy);
        self.build_hierarchy();

        let Self { config, workloads, backfill, dirty, .. } = self;
        for queue in old.peers(&edited).chain(config.hierarchy.peers(&edited)) {
            workloads.pending.requeue_all(queue);
            workloads.rounds.reset(queue);
            dirty.schedule([queue.clone()]);
        }
        dirty.change_cohorts();
        let toggles_afs =
            |id: &&LocalQueueId| config.afs_settings(id).is_some() != workloads.averages.sample(id).is_some();
        config.specs.local_queues.keys().filter(toggles_afs).for_each(|id| dirty.change_local_queue(id));
        let backfills =
            |queue: &Name| config.queue(queue).is_some_and(|queue| queue.spec.backfill_after.is_some());
        dirty.free_quota(backfill.reconfigure(backfills, &mut workloads.pending));
    }

    /// Builds the hierarchy from the specs, with all that depends on it.
    pub(super) fn build_hierarchy(&mut self) {
        let Self { config, accounts, workloads, .. } = self;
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
        let (renewed, change) =
            self.accounts.capacity.advance(now, |shape| self.workloads.pending.has_shape(shape));
        change.into_iter().for_each(|change| self.note_capacity_change(change));
        renewed.iter().for_each(|shape| self.requeue_shape(shape));
        let queues = self.timers.take_due(now);
        queues.iter().for_each(|queue| _ = self.workloads.pending.requeue_inadmissible(queue));
        self.dirty.schedule(queues);
    }

    /// Drops each deferred admission whose workload is no longer pending in the active queue where it was made.
    fn drop_orphaned_admissions(&mut self) {
        let Self { config, workloads, deferred, dirty, .. } = self;
        deferred.take_if(|workload, admission| {
            let is_active = |name: &&Name| config.queue(name).is_some_and(|queue| queue.is_active());
            let queue = workloads.pending.queue_of(workload).filter(is_active).cloned();
            let Some(reservation) = &admission.reservation else {
                dirty.free_quota(queue.clone());
                return queue.is_none();
            };
            let is_orphaned = queue.as_ref() != Some(&reservation.queue);
            if is_orphaned {
                dirty.free_quota([reservation.queue.clone()]);
                dirty.change_workers(admission.cluster().cloned());
                workloads.pending.note_reason_changed(workload);
            }
            is_orphaned
        });
    }

    /// Updates admission fair sharing for the LocalQueues that have changed, and for all of them once in each interval.
    fn sample_usage(&mut self, now: Instant, outcome: &mut Outcome) {
        let Self { config, workloads, .. } = self;
        outcome.local_queues.extend(workloads.averages.take_due(now));
        for id in &outcome.local_queues {
            workloads.averages.advance(id, &workloads.reserved, config, now);
            workloads.update_afs_usage(id, config);
            outcome.queues.extend(config.afs_settings(id).and_then(|_| config.specs.route(id).ok()));
        }
    }

    /// Runs one pass, with the deferred admissions of all other passes set aside.
    fn schedule(&mut self, group: GroupId, is_opportunistic: bool, now: Instant, outcome: &mut Outcome) {
        let Self { config, accounts, workloads, deferred, backfill, dirty, timers, group_order } = self;
        let mut context = PassContext::new(config, group, is_opportunistic, &accounts.capacity, now);
        if is_opportunistic {
            context.closed_to_trials = deferred.awaited_workers(config).cloned().collect();
        }
        let queue_of = |workload: &Name| context.queue(workloads.pending.queue_of(workload)?);
        let own = deferred.take_if(|workload, _| queue_of(workload).is_some());
        let on_workers = own.iter().filter_map(|(name, it)| Some((name.clone(), it.cluster()?.clone())));
        let on_workers: Vec<_> = on_workers.collect();
        if !is_opportunistic && !own.is_empty() {
            // The pass may drop these admissions, which would free quota for the group's opportunistic workloads.
            let queues = workloads.reserved.opportunistic().queues();
            let queues = queues.filter(|queue| config.hierarchy.group_of(queue) == Some(group));
            queues.for_each(|queue| _ = workloads.pending.requeue_inadmissible(queue));
        }

        let binds = |it: &SetAside| it.binds(Subject { is_opportunistic, ..Subject::default() });
        let mut capacity = deferred.capacity_set_asides(&workloads.reserved, config);
        capacity.retain(binds);
        let quota = Vec::from_iter(deferred.quota_set_asides(group, config).filter(binds));
        let own = PassState::new(&context, accounts.ledger(), workloads, timers, outcome).trying(|state| {
            state.ledger.set_aside(capacity.iter().chain(&quota));
            run_pass(state, backfill, own)
        });
        // Reservations that were planned beside those set-asides may be wrong without them. Only regular passes plan.
        if !is_opportunistic && !capacity.is_empty() {
            backfill.invalidate();
        }

        deferred.extend(own);
        let has_left = |(name, cluster): &(Name, Name)| {
            deferred.get(name).and_then(|new| new.cluster()) != Some(cluster)
        };
        dirty.change_workers(on_workers.into_iter().filter(has_left).map(|(_, cluster)| cluster));
        group_order.note_pass(group, config, workloads, !deferred.is_empty());
    }
}
