//! Questions about the latest decision.

use super::Engine;
use crate::Name;
use crate::event::{Report, Reservation, SlotReport};
use crate::holders::Tally;
use crate::holds::Hold;
use crate::layout::Queue;
use crate::quota::NodeId;
use crate::recent::Sample;
use crate::slots::Usage;
use crate::why::{Inactive, Why};
use crate::workload::LocalQueueId;

impl Engine {
    /// Why a workload waits, if it does.
    pub fn why(&self, workload: &str) -> Option<&Why> {
        if self.holds.contains_key(workload) { Some(&Why::Held) } else { self.lines.why(workload) }
    }

    /// What is held for workloads until those that are leaving have left.
    pub fn holds(&self) -> impl Iterator<Item = &Reservation> {
        self.holds.values().filter_map(|hold| hold.reservation.as_ref())
    }

    /// What is held for this one.
    pub fn hold(&self, workload: &str) -> Option<&Reservation> {
        self.holds.get(workload)?.reservation.as_ref()
    }

    /// The workloads whose quota is held for this one. It has none if it waits for what others' leave over.
    pub fn awaited(&self, workload: &str) -> impl Iterator<Item = &Name> {
        self.holds.get(workload).into_iter().flat_map(Hold::awaited)
    }

    /// A ClusterQueue's weighted share in thousandths, if fair sharing is on.
    pub fn queue_share(&self, queue: &str) -> Option<i64> {
        self.share(self.layout.queues.get(queue)?.node)
    }

    /// A cohort's weighted share in thousandths, if fair sharing is on.
    pub fn cohort_share(&self, cohort: &str) -> Option<i64> {
        self.share(self.layout.cohort_node(cohort)?)
    }

    fn share(&self, node: NodeId) -> Option<i64> {
        self.settings
            .fair_sharing
            .as_ref()
            .map(|_| self.layout.quota.share(node, &Usage::default()).rounded())
    }

    /// The latest average of a LocalQueue that takes turns.
    pub fn recent_usage(&self, id: &LocalQueueId) -> Option<&Sample> {
        self.recent.sample(id)
    }

    /// Why a ClusterQueue that exists admits nothing, if it does not.
    pub fn inactive(&self, queue: &str) -> Option<&Inactive> {
        self.layout.queues.get(queue)?.inactive.as_ref()
    }

    /// The totals of a ClusterQueue.
    pub fn queue_report(&self, queue: &str) -> Report {
        self.report(
            self.lines.waiting_in(queue),
            self.holders.by_queue.get(queue),
            self.layout.queues.get(queue),
        )
    }

    /// The totals of a LocalQueue.
    pub fn local_queue_report(&self, id: &LocalQueueId) -> Report {
        let queue =
            self.catalog.local_queues.get(id).and_then(|spec| self.layout.queues.get(&spec.cluster_queue));
        self.report(self.lines.waiting_through(id), self.holders.by_local_queue.get(id), queue)
    }

    fn report(&self, pending: usize, tally: Option<&Tally>, queue: Option<&Queue>) -> Report {
        let nothing = Tally::default();
        let tally = tally.unwrap_or(&nothing);
        let slots = queue.into_iter().flat_map(|queue| {
            queue.slots().map(move |(flavor, resource, slot)| SlotReport {
                flavor: flavor.clone(),
                resource: resource.clone(),
                borrows_above: queue
                    .spec
                    .cohort
                    .as_ref()
                    .map(|_| self.layout.quota.account(queue.node, slot).quota.nominal),
                reserved: tally.reserved_usage.get(slot),
                admitted: tally.admitted_usage.get(slot),
            })
        });
        Report { pending, reserving: tally.reserving, admitted: tally.admitted, slots: slots.collect() }
    }
}
