//! The engine's state, and read-only questions about its latest decision. `apply` notes what each event affects, and
//! `decide` schedules only the affected scheduling groups.

mod apply;
mod decide;
mod diagnose;
mod dirty;
mod partial_copy;
mod reports;
mod resize;
mod site_policies;
mod what_if;

use indexmap::IndexSet;

use self::decide::GroupOrder;
use self::dirty::Dirty;
pub use self::partial_copy::PartialCopy;
pub use self::reports::{CohortReport, Report, ResourceReport};
use self::resize::Slices;
use self::site_policies::RuleTimers;
use crate::backfill::BackfillReservations;
use crate::config::{Config, counterpart_of};
use crate::ledger::Accounts;
use crate::quota::VertexId;
use crate::scheduler::Timers;
use crate::workloads::{DeferredAdmission, DeferredAdmissions, Workloads};
use crate::{
    BackfillReservation, CapacityAmounts, ClusterSpec, DominantResourceShare, InactiveReason, Instant, Limit,
    LocalQueueId, Name, NoFitReason, PendingReason, QuotaReservation, Settings, Shape, UsageSample,
};

/// The admission engine. Reports and reasons are those of the latest call to [`Engine::decide`].
#[derive(Default)]
pub struct Engine {
    config: Config,
    accounts: Accounts,
    workloads: Workloads,
    slices: Slices,
    deferred: DeferredAdmissions,
    backfill: BackfillReservations,
    dirty: Dirty,
    timers: Timers,
    rule_timers: RuleTimers,
    group_order: GroupOrder,
}

impl Engine {
    /// Returns an engine that knows of no queues or workloads yet.
    pub fn new(settings: Settings) -> Self {
        Self { config: Config { settings, ..Config::default() }, ..Self::default() }
    }

    pub fn settings(&self) -> &Settings {
        &self.config.settings
    }

    /// Returns why a workload is pending, if it is.
    pub fn pending_reason(&self, workload: &str) -> Option<&PendingReason> {
        let deferred = self.deferred.get(workload).map(|_| &PendingReason::Deferred);
        deferred.or_else(|| self.workloads.pending.reason(workload))
    }

    /// Returns the limit of a ClusterQueue or its cohorts that makes a flavor's quota too small.
    pub fn limit(&self, queue: &str, flavor: &str, reason: &NoFitReason) -> Option<Limit> {
        let (resource, queue) = (reason.resource()?, self.config.queue(queue)?);
        let (interner, quota) = (&self.config.interner, &self.accounts.quota);
        let mut listed = queue.flavor_resources();
        let fr = listed.find(|fr| **interner.flavor(*fr) == *flavor && interner.resource(*fr) == resource)?;
        let vertex = quota.limiting_vertex(queue.vertex, fr, matches!(reason, NoFitReason::TooLarge { .. }));
        let cohort = self.config.hierarchy.cohort_at(vertex).cloned();
        let is_root = quota.root(vertex) == vertex;
        Some(if is_root { cohort.map_or(Limit::Nominal, Limit::Tree) } else { Limit::Borrowing(cohort) })
    }

    /// Returns the quota reservations that take effect once evicted workloads have stopped.
    pub fn deferred_admissions(&self) -> impl Iterator<Item = &QuotaReservation> {
        self.deferred.reservations()
    }

    pub fn deferred_admission(&self, workload: &str) -> Option<&QuotaReservation> {
        self.deferred.get(workload)?.reservation.as_ref()
    }

    /// Returns the workloads that a deferred admission waits for. There are none if it relies on another's victims.
    pub fn awaited(&self, workload: &str) -> impl Iterator<Item = &Name> {
        let awaited = self.deferred.get(workload).into_iter().flat_map(DeferredAdmission::awaited);
        let whole = awaited.map(|name| self.workloads.reserved.get(name).map_or(name, |it| it.workload()));
        IndexSet::<_>::from_iter(whole).into_iter()
    }

    pub fn backfill_reservation(&self, queue: &str) -> Option<&BackfillReservation> {
        self.backfill.get(queue)
    }

    pub fn backfill_reservation_of(&self, workload: &str) -> Option<&BackfillReservation> {
        self.backfill.get(self.queue_of(workload)?).filter(|it| **it.workload() == *workload)
    }

    /// Returns a ClusterQueue's weighted share, if fair sharing is on.
    pub fn queue_share(&self, queue: &str) -> Option<DominantResourceShare> {
        self.share(self.config.queue(queue)?.vertex)
    }

    /// Returns a cohort's weighted share, if fair sharing is on.
    pub fn cohort_share(&self, cohort: &str) -> Option<DominantResourceShare> {
        self.share(self.config.hierarchy.cohort_vertex(cohort)?)
    }

    fn share(&self, vertex: VertexId) -> Option<DominantResourceShare> {
        self.settings().fair_sharing.as_ref().map(|_| self.accounts.quota.share(vertex))
    }

    /// Returns the latest average of a LocalQueue that is under admission fair sharing.
    pub fn recent_usage(&self, id: &LocalQueueId) -> Option<&UsageSample> {
        self.workloads.averages.sample(id)
    }

    /// Returns the weighted usage by which admission fair sharing orders a LocalQueue. Lower goes first.
    pub fn afs_usage(&self, id: &LocalQueueId) -> Option<f64> {
        self.recent_usage(id).map(|_| self.workloads.pending.afs_usage(id).into())
    }

    /// Returns why a ClusterQueue admits nothing, if the queue exists and is inactive.
    pub fn inactive_reason(&self, queue: &str) -> Option<&InactiveReason> {
        self.config.queue(queue)?.inactive.as_ref()
    }

    /// Returns the ClusterQueue in which a workload is pending.
    pub fn queue_of(&self, workload: &str) -> Option<&Name> {
        let queue = self.workloads.pending.queue_of(workload)?;
        Some(self.config.queue(queue).map_or(queue, |queue| &queue.cluster_queue))
    }

    /// Returns whether any ClusterQueue has a pending workload.
    pub fn has_pending(&self) -> bool {
        self.config.hierarchy.queues().any(|queue| self.workloads.pending.count_in(&queue.name) > 0)
    }

    /// Returns a ClusterQueue's pending workloads in order.
    pub fn pending_in(&self, queue: &str) -> impl Iterator<Item = &Name> + use<'_> {
        self.workloads.pending.in_order(queue).chain(self.workloads.pending.in_order(&counterpart_of(queue)))
    }

    /// Returns a LocalQueue's pending workloads in order, whether or not the LocalQueue leads to a ClusterQueue.
    pub fn pending_in_local_queue(&self, id: &LocalQueueId) -> impl Iterator<Item = &Name> + use<'_> {
        self.workloads.pending.in_order_in_local_queue(id)
    }

    /// Returns the shapes that are pending in a ClusterQueue, with their numbers of workloads. A shape may be repeated.
    pub fn shapes(&self, queue: &str) -> impl Iterator<Item = (&Shape, usize)> + use<'_> {
        self.workloads.pending.shapes(queue).chain(self.workloads.pending.shapes(&counterpart_of(queue)))
    }

    /// Returns the ClusterQueues of a queue's cohort tree, sorted by name.
    pub fn queues_in_tree(&self, queue: &str) -> &[Name] {
        let root = self.config.queue(queue).map(|queue| self.accounts.quota.root(queue.vertex));
        root.map_or(&[], |root| self.config.hierarchy.tree(root))
    }

    /// Returns the workers that could run a shape until `ends_by` once they had free capacity, in their fleet's order.
    pub fn eligible_workers(&self, queue: &str, shape: &Shape, ends_by: Option<Instant>) -> Vec<Name> {
        let specs = &self.config.specs;
        let fleet = specs.queues.get(queue).and_then(|queue| specs.fleets(queue).next());
        let mut workers =
            fleet.map(|(_, fleet)| self.accounts.capacity.eligible_workers(fleet, shape)).unwrap_or_default();
        workers.retain(|worker| !self.config.advance.has_maintenance(worker, ends_by));
        workers
    }

    /// Returns a worker as it was last described.
    pub fn worker(&self, name: &str) -> Option<&ClusterSpec> {
        self.accounts.capacity.worker_spec(name)
    }

    /// Returns what our workloads use on a worker, and what all other workloads use.
    pub fn worker_usage(&self, name: &str) -> (CapacityAmounts, CapacityAmounts) {
        self.accounts.capacity.worker_usage(name)
    }

    /// Returns whether a flavor's topology assignment waits until one of a queue's checks has provisioned nodes.
    pub fn delays_topology(&self, queue: &str, flavor: &str) -> bool {
        let mut flavors = self.config.queue(queue).into_iter().flat_map(|queue| queue.flavors());
        flavors.any(|it| *it.name == *flavor && it.is_tas() && it.delays_topology)
    }
}
