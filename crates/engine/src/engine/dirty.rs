//! What has changed since the last decision, and which inadmissible workloads each change requeues.

use std::collections::BTreeSet;
use std::mem::take;

use crate::config::{Config, Queue, QueueOrCohort};
use crate::workloads::{PendingQueues, Workloads};
use crate::{LocalQueueId, Name, Outcome};

#[derive(Default)]
pub struct Dirty {
    edited: BTreeSet<QueueOrCohort>,
    freed: BTreeSet<Name>,
    rounds_to_reset: BTreeSet<Name>,
    changed_workers: BTreeSet<Name>,
    vacated_workers: BTreeSet<Name>,
    are_nodes_freed: bool,
    are_cohorts_changed: bool,
    queues: BTreeSet<Name>,
    local_queues: BTreeSet<LocalQueueId>,
}

impl Dirty {
    /// Notes edited objects, which make the hierarchy out of date.
    pub fn edit(&mut self, objects: impl IntoIterator<Item = QueueOrCohort>) {
        self.edited.extend(objects);
    }

    /// Notes queues that released quota or may now be preempted, which may let in any workload of their groups.
    pub fn free_quota(&mut self, queues: impl IntoIterator<Item = Name>) {
        self.freed.extend(queues);
    }

    /// Notes that a workload arrived, ended or was edited in a queue, for a cause other than the engine's decisions.
    pub fn reset_rounds(&mut self, queue: Option<&Name>, workloads: &Workloads) {
        self.rounds_to_reset.extend(queue.filter(|_| !workloads.rounds.is_empty()).cloned());
    }

    pub fn change_workers(&mut self, workers: impl IntoIterator<Item = Name>) {
        self.changed_workers.extend(workers);
    }

    /// Notes a worker whose only change is that one of our workloads has left it.
    pub fn vacate_worker(&mut self, worker: Option<Name>) {
        self.vacated_workers.extend(worker);
    }

    pub fn free_nodes(&mut self) {
        self.are_nodes_freed = true;
    }

    /// Notes queues whose scheduling groups need a pass.
    pub fn schedule(&mut self, queues: impl IntoIterator<Item = Name>) {
        self.queues.extend(queues);
    }

    pub fn change_cohorts(&mut self) {
        self.are_cohorts_changed = true;
    }

    pub fn change_local_queue(&mut self, id: &LocalQueueId) {
        self.local_queues.insert(id.clone());
    }

    pub fn take_edited(&mut self) -> BTreeSet<QueueOrCohort> {
        take(&mut self.edited)
    }

    pub fn has_changed_workers(&self) -> bool {
        !self.changed_workers.is_empty()
    }

    /// Requeues the workloads that the changes may let in, and moves the changed queues into the outcome.
    pub fn flush(&mut self, config: &Config, workloads: &mut Workloads, outcome: &mut Outcome) {
        let Workloads { pending, rounds, .. } = workloads;
        self.free_queues_with_capacity(config, pending);
        for queue in affected_by(&take(&mut self.rounds_to_reset), config) {
            if rounds.reset(&queue) {
                pending.requeue_inadmissible(&queue);
                self.queues.insert(queue);
            }
        }
        affected_by(&self.freed, config).iter().for_each(|queue| _ = pending.requeue_inadmissible(queue));
        self.queues.extend(take(&mut self.freed));
        (outcome.queues, outcome.local_queues) = (take(&mut self.queues), take(&mut self.local_queues));
        if take(&mut self.are_cohorts_changed) {
            outcome.cohorts.extend(config.specs.cohorts.keys().cloned());
        }
    }

    /// Treats each queue that may gain from a change in physical capacity as if the queue had released quota.
    fn free_queues_with_capacity(&mut self, config: &Config, pending: &PendingQueues) {
        let (changed, vacated) = (take(&mut self.changed_workers), take(&mut self.vacated_workers));
        let are_nodes_freed = take(&mut self.are_nodes_freed);
        if changed.is_empty() && vacated.is_empty() && !are_nodes_freed {
            return;
        }
        for queue in config.hierarchy.queues() {
            let uses_any = |workers: &BTreeSet<Name>| queue.workers().any(|worker| workers.contains(worker));
            if uses_any(&changed) && (queue.spec.cohort.is_some() || pending.count_in(&queue.name) > 0)
                || (uses_any(&vacated) || queue.uses_tas && are_nodes_freed)
                    && could_use_capacity(queue, pending)
            {
                self.freed.insert(queue.name.clone());
            }
        }
    }
}

/// Returns whether capacity could help a queue. It cannot if all lack quota, unless the queue preempts or backfills.
fn could_use_capacity(Queue { name, spec, .. }: &Queue, pending: &PendingQueues) -> bool {
    pending.count_in(name) > 0
        && (spec.preemption.is_enabled() || spec.backfill_after.is_some() || !pending.all_lack_quota(name))
}

/// Returns the queues of the same groups. A change in an opportunistic queue affects only opportunistic queues.
fn affected_by(queues: &BTreeSet<Name>, config: &Config) -> Vec<Name> {
    let is_opportunistic = |name: &&Name| config.queue(name).is_some_and(|queue| queue.spec.opportunistic);
    let members = |names: Vec<&Name>| names.into_iter().cloned().map(QueueOrCohort::Queue).collect();
    let peers = |names| config.hierarchy.peers(&members(names));
    let (opportunistic, regular) = queues.iter().partition(is_opportunistic);
    peers(regular).chain(peers(opportunistic).filter(is_opportunistic)).cloned().collect()
}
