//! Questions about the latest decision.

use super::Engine;
use crate::Name;
use crate::backfill::Booking;
use crate::event::Reservation;
use crate::holds::Hold;
use crate::quota::{NodeId, Share};
use crate::recent::Sample;
use crate::slots::Usage;
use crate::why::{Inactive, Limit, Misfit, Why};
use crate::workload::{LocalQueueId, Shape};

impl Engine {
    /// Why a workload waits, if it does.
    pub fn why(&self, workload: &str) -> Option<&Why> {
        if self.holds.contains_key(workload) { Some(&Why::Held) } else { self.lines.why(workload) }
    }

    /// Which limit of a ClusterQueue or its tree lies behind a misfit of one of its flavors.
    pub fn limit(&self, queue: &str, flavor: &str, misfit: &Misfit) -> Option<Limit> {
        let (Misfit::Short { resource, .. } | Misfit::TooLarge { resource, .. }) = misfit else {
            return None;
        };
        let (queue, quota) = (self.layout.queues.get(queue)?, &self.layout.quota);
        let (.., slot) = queue.slots().find(|(each, of, _)| ***each == *flavor && *of == resource)?;
        let node = quota.limiting(queue.node, slot, matches!(misfit, Misfit::TooLarge { .. }));
        Some(match self.layout.cohort_at(node).cloned() {
            cohort if quota.root(node) == node => cohort.map_or(Limit::Nominal, Limit::Tree),
            cohort => Limit::Borrowing(cohort),
        })
    }

    /// What is held for workloads until those that are leaving have left.
    pub fn holds(&self) -> impl Iterator<Item = &Reservation> {
        self.holds.values().filter_map(|hold| hold.reservation.as_ref())
    }

    /// What is held for this one.
    pub fn hold(&self, workload: &str) -> Option<&Reservation> {
        self.holds.get(workload)?.reservation.as_ref()
    }

    /// The booking of a ClusterQueue, if it has one.
    pub fn booking(&self, queue: &str) -> Option<&Booking> {
        self.bookings.by_queue.get(queue)
    }

    /// That of a waiting workload.
    pub fn booking_of(&self, workload: &str) -> Option<&Booking> {
        self.booking(self.lines.queue_of(workload)?).filter(|booking| **booking.workload() == *workload)
    }

    /// The workloads whose quota is held for this one. It has none if it waits for what others' leave over.
    pub fn awaited(&self, workload: &str) -> impl Iterator<Item = &Name> {
        self.holds.get(workload).into_iter().flat_map(Hold::awaited)
    }

    /// A ClusterQueue's weighted share, if fair sharing is on.
    pub fn queue_share(&self, queue: &str) -> Option<Share> {
        self.share(self.layout.queues.get(queue)?.node)
    }

    /// A cohort's weighted share, if fair sharing is on.
    pub fn cohort_share(&self, cohort: &str) -> Option<Share> {
        self.share(self.layout.cohort_node(cohort)?)
    }

    fn share(&self, node: NodeId) -> Option<Share> {
        self.settings.fair_sharing.as_ref().map(|_| self.layout.quota.share(node, &Usage::default()))
    }

    /// The latest average of a LocalQueue that takes turns.
    pub fn recent_usage(&self, id: &LocalQueueId) -> Option<&Sample> {
        self.recent.sample(id)
    }

    /// The figure by which a LocalQueue takes turns, if it does. Lower goes first.
    pub fn turn(&self, id: &LocalQueueId) -> Option<f64> {
        self.recent.sample(id).map(|_| self.lines.turn(id).into())
    }

    /// Why a ClusterQueue that exists admits nothing, if it does not.
    pub fn inactive(&self, queue: &str) -> Option<&Inactive> {
        self.layout.queues.get(queue)?.inactive.as_ref()
    }

    /// The ClusterQueue in whose line a workload is, if any.
    pub fn waits_in(&self, workload: &str) -> Option<&Name> {
        self.lines.queue_of(workload)
    }

    /// The workloads that wait in a ClusterQueue, from the first.
    pub fn line(&self, queue: &str) -> impl Iterator<Item = &Name> + use<'_> {
        self.lines.in_order(queue)
    }

    /// Those that wait through a LocalQueue, whether or not it leads anywhere.
    pub fn local_line(&self, id: &LocalQueueId) -> impl Iterator<Item = &Name> + use<'_> {
        self.lines.in_order_through(id)
    }

    /// What waits in a ClusterQueue: each shape, and how many workloads have it.
    pub fn shapes(&self, queue: &str) -> impl Iterator<Item = (&Shape, usize)> + use<'_> {
        self.lines.shapes(queue)
    }

    /// The ClusterQueues of this one's tree, in the order of their names.
    pub fn neighbours(&self, queue: &str) -> &[Name] {
        let root = self.layout.queues.get(queue).map(|queue| self.layout.quota.root(queue.node));
        root.and_then(|root| self.layout.trees.get(&root)).map_or(&[], Vec::as_slice)
    }
}
