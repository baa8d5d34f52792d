//! Read-only questions about the latest decision.

use super::Engine;
use crate::quota::VertexId;
use crate::workloads::DeferredAdmission;
use crate::{
    Berths, Booking, ClusterSpec, Inactive, Limit, LocalQueueId, Misfit, Name, Reservation, Sample, Shape,
    Share, Why,
};

impl Engine {
    /// Returns why a workload is pending, if it is.
    pub fn why(&self, workload: &str) -> Option<&Why> {
        let deferred = self.deferred.get(workload).map(|_| &Why::Held);
        deferred.or_else(|| self.workloads.pending.reason(workload))
    }

    /// Returns the limit of a ClusterQueue or its cohorts that makes a flavor's quota too small.
    pub fn limit(&self, queue: &str, flavor: &str, reason: &Misfit) -> Option<Limit> {
        let (resource, queue) = (reason.resource()?, self.config.queue(queue)?);
        let (interner, quota) = (&self.config.interner, &self.accounts.quota);
        let mut listed = queue.flavor_resources();
        let fr = listed.find(|fr| **interner.flavor(*fr) == *flavor && interner.resource(*fr) == resource)?;
        let vertex = quota.limiting_vertex(queue.vertex, fr, matches!(reason, Misfit::TooLarge { .. }));
        let cohort = self.config.hierarchy.cohort_at(vertex).cloned();
        let is_root = quota.root(vertex) == vertex;
        Some(if is_root { cohort.map_or(Limit::Nominal, Limit::Tree) } else { Limit::Borrowing(cohort) })
    }

    /// Returns the quota reservations that take effect once evicted workloads have stopped.
    pub fn holds(&self) -> impl Iterator<Item = &Reservation> {
        self.deferred.reservations()
    }

    pub fn hold(&self, workload: &str) -> Option<&Reservation> {
        self.deferred.get(workload)?.reservation.as_ref()
    }

    /// Returns the workloads that a deferred admission waits for. There are none if it relies on another's victims.
    pub fn awaited(&self, workload: &str) -> impl Iterator<Item = &Name> {
        self.deferred.get(workload).into_iter().flat_map(DeferredAdmission::awaited)
    }

    pub fn booking(&self, queue: &str) -> Option<&Booking> {
        self.backfill.get(queue)
    }

    pub fn booking_of(&self, workload: &str) -> Option<&Booking> {
        self.backfill.get(self.waits_in(workload)?).filter(|it| **it.workload() == *workload)
    }

    /// Returns a ClusterQueue's weighted share, if fair sharing is on.
    pub fn queue_share(&self, queue: &str) -> Option<Share> {
        self.share(self.config.queue(queue)?.vertex)
    }

    /// Returns a cohort's weighted share, if fair sharing is on.
    pub fn cohort_share(&self, cohort: &str) -> Option<Share> {
        self.share(self.config.hierarchy.cohort_vertex(cohort)?)
    }

    fn share(&self, vertex: VertexId) -> Option<Share> {
        self.settings().fair_sharing.as_ref().map(|_| self.accounts.quota.share(vertex))
    }

    /// Returns the latest average of a LocalQueue that is under admission fair sharing.
    pub fn recent_usage(&self, id: &LocalQueueId) -> Option<&Sample> {
        self.workloads.averages.sample(id)
    }

    /// Returns the weighted usage by which admission fair sharing orders a LocalQueue. Lower goes first.
    pub fn turn(&self, id: &LocalQueueId) -> Option<f64> {
        self.recent_usage(id).map(|_| self.workloads.pending.afs_usage(id).into())
    }

    /// Returns why a ClusterQueue admits nothing, if the queue exists and is inactive.
    pub fn inactive(&self, queue: &str) -> Option<&Inactive> {
        self.config.queue(queue)?.inactive.as_ref()
    }

    /// Returns the ClusterQueue in which a workload is pending.
    pub fn waits_in(&self, workload: &str) -> Option<&Name> {
        self.workloads.pending.queue_of(workload)
    }

    /// Returns whether any ClusterQueue has a pending workload.
    pub fn has_waiting(&self) -> bool {
        self.config.hierarchy.queues().any(|queue| self.workloads.pending.count_in(&queue.name) > 0)
    }

    /// Returns a ClusterQueue's pending workloads in order.
    pub fn line(&self, queue: &str) -> impl Iterator<Item = &Name> + use<'_> {
        self.workloads.pending.in_order(queue)
    }

    /// Returns a LocalQueue's pending workloads in order, whether or not the LocalQueue leads to a ClusterQueue.
    pub fn local_line(&self, id: &LocalQueueId) -> impl Iterator<Item = &Name> + use<'_> {
        self.workloads.pending.in_order_in_local_queue(id)
    }

    /// Returns each shape that is pending in a ClusterQueue, with its number of workloads.
    pub fn shapes(&self, queue: &str) -> impl Iterator<Item = (&Shape, usize)> + use<'_> {
        self.workloads.pending.shapes(queue)
    }

    /// Returns the ClusterQueues of a queue's cohort tree, sorted by name.
    pub fn neighbours(&self, queue: &str) -> &[Name] {
        let root = self.config.queue(queue).map(|queue| self.accounts.quota.root(queue.vertex));
        root.map_or(&[], |root| self.config.hierarchy.tree(root))
    }

    /// Returns the workers that could run a shape once they had free capacity, in their fleet's order.
    pub fn bidders(&self, queue: &str, shape: &Shape) -> Vec<Name> {
        let fleet = self.config.queue(queue).and_then(|queue| queue.fleet.as_ref());
        fleet.map(|fleet| self.accounts.capacity.eligible_workers(fleet, shape)).unwrap_or_default()
    }

    /// Returns a worker as it was last described.
    pub fn worker(&self, name: &str) -> Option<&ClusterSpec> {
        self.accounts.capacity.worker_spec(name)
    }

    /// Returns what our workloads use on a worker, and what all other workloads use.
    pub fn use_of_worker(&self, name: &str) -> (Berths, Berths) {
        self.accounts.capacity.worker_usage(name)
    }

    /// Returns whether a flavor's topology assignment waits until one of a queue's checks has provisioned nodes.
    pub fn awaits_nodes(&self, queue: &str, flavor: &str) -> bool {
        let mut flavors = self.config.queue(queue).into_iter().flat_map(|queue| queue.flavors());
        flavors.any(|it| *it.name == *flavor && it.levels.is_some() && it.delays_topology)
    }
}
