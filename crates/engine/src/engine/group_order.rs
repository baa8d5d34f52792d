//! The order in which scheduling groups get their passes.

use std::collections::BTreeSet;
use std::mem::take;

use indexmap::IndexSet;

use crate::config::{Config, GroupId};
use crate::workloads::Workloads;
use crate::{Name, PendingReason, QuotaReservation};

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
    pub fn note_pass(&mut self, group: GroupId, config: &Config, workloads: &Workloads, any_deferred: bool) {
        let queues = config.hierarchy.group(group);
        let has_work = || any_deferred || queues.iter().any(|queue| workloads.pending.head(queue).is_some());
        if config.settings.block_admission && workloads.reserved.any_starting() && has_work() {
            self.blocked.extend(queues.first().cloned());
        }
    }

    /// Moves the group that has admitted a workload behind the other blocked groups.
    pub fn rotate(&mut self, admitted: &[QuotaReservation], config: &Config) {
        let group = admitted.first().and_then(|reservation| config.hierarchy.group_of(&reservation.queue));
        self.blocked.sort_by_key(|queue| config.hierarchy.group_of(queue) == group);
    }
}
