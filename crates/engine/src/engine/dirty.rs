//! What has changed since the last decision, and which inadmissible workloads each change requeues.

use std::collections::BTreeSet;
use std::mem::take;

use crate::config::{Config, Queue};
use crate::workloads::{Head, PendingQueues, Workloads};
use crate::{LocalQueueId, Name, QueueOrCohort, UserId};

#[derive(Default)]
pub struct Dirty {
    /// The edited objects, which make the hierarchy out of date.
    pub edited: BTreeSet<QueueOrCohort>,
    /// The queues that released quota or have a new possible victim. Their groups' inadmissible workloads are requeued.
    pub freed: BTreeSet<Name>,
    rounds_to_reset: BTreeSet<Name>,
    pub workers: BTreeSet<Name>,
    /// The workers whose only change is that one of our workloads has left.
    pub vacated_workers: BTreeSet<Name>,
    pub are_nodes_freed: bool,
    pub are_cohorts_changed: bool,
    /// The queues whose scheduling groups need a pass.
    pub queues: BTreeSet<Name>,
    pub local_queues: BTreeSet<LocalQueueId>,
    /// The users whose recent usage has to be sampled.
    pub users: BTreeSet<UserId>,
    /// A budget, an advance reservation or the hierarchy has changed.
    pub are_rules_stale: bool,
    /// The pending workloads that the rules have yet to judge.
    pub unjudged: Vec<Name>,
    /// The queues of which the rules have to judge every pending workload again.
    pub unjudged_queues: BTreeSet<Name>,
}

impl Dirty {
    /// Notes the user of a workload that has joined the order of its queue, if that order goes by users.
    pub fn note_user(&mut self, head: Option<&Head>, config: &Config) {
        let Some((head, name)) = head.and_then(|head| Some((head, head.user()?.clone()))) else { return };
        let queue = config.specs.route(&head.shape.local_queue).ok();
        self.note_user_usage(queue.map(|queue| UserId { queue, name }), config);
    }

    pub fn note_user_usage(&mut self, user: Option<UserId>, config: &Config) {
        let is_shared = |user: &UserId| {
            config.specs.queues.get(&user.queue).is_some_and(|it| it.rules.user_half_life.is_some())
        };
        self.users.extend(user.filter(is_shared));
    }

    /// Notes that a workload arrived, ended or was edited in a queue, for a cause other than the engine's decisions.
    pub fn note_rounds_to_reset(&mut self, queue: Option<&Name>, workloads: &Workloads) {
        self.rounds_to_reset.extend(queue.filter(|_| !workloads.rounds.is_empty()).cloned());
    }

    /// Requeues the inadmissible workloads that the changes may let in, like Kueue's `QueueInadmissibleWorkloads`.
    pub fn requeue_affected_workloads(&mut self, config: &Config, workloads: &mut Workloads) {
        let Workloads { pending, rounds, .. } = workloads;
        self.note_queues_that_gain_capacity(config, pending);
        for queue in affected_by(&take(&mut self.rounds_to_reset), config) {
            if rounds.reset(&queue) {
                pending.requeue_inadmissible(&queue);
                self.queues.insert(queue);
            }
        }
        affected_by(&self.freed, config).iter().for_each(|queue| _ = pending.requeue_inadmissible(queue));
        self.queues.extend(take(&mut self.freed));
    }

    /// Treats each queue that may gain from a change in physical capacity as if the queue had released quota.
    fn note_queues_that_gain_capacity(&mut self, config: &Config, pending: &PendingQueues) {
        let (changed, vacated) = (take(&mut self.workers), take(&mut self.vacated_workers));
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

/// Returns whether more capacity could admit a pending workload. If every pending workload lacks quota, only a queue
/// that preempts or backfills can gain.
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
