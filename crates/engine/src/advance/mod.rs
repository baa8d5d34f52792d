//! Advance reservations and maintenance windows: quota and capacity that are kept free for a known time.
//!
//! They are set-asides, as backfill reservations are. Before a window, the set-aside applies only to the workloads that
//! may still run at its start. During the window it applies to all but the reservation's own workloads, its *members*,
//! and shrinks by what those use.
//!
//! `resolve` works out the windows and the flavors, `plan` the set-asides of one scheduling pass, and `clearing` the
//! workloads that have to be evicted in time for a start.

mod clearing;
mod plan;
mod resolve;

use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexMap;

pub use self::clearing::{Clearing, clear};
pub use self::plan::{AdvancePlan, Layer};
use self::resolve::choose_flavors;
use crate::capacity::Capacity;
use crate::config::{Config, GroupId};
use crate::quota::{Usage, VertexId};
use crate::rules::Payer;
use crate::workloads::{Footprint, ReservedInfo, ReservedWorkloads};
use crate::{
    Amount, CapacityAmounts, CapacityKey, Instant, LocalQueueId, Name, Placement, ReservationWait, Reserved,
    ReservedFor,
};

/// How long an eviction may take beyond its pods' grace period.
const EVICTION_MARGIN_MILLIS: i64 = 5_000;

/// Why an advance reservation keeps nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReservationProblem {
    /// The ClusterQueue or the cohort does not exist.
    NoScope,
    /// No queue of the reservation has quota in its flavor.
    NoFlavor,
    /// No queue of the reservation sends workloads to its worker.
    NoWorker,
    /// The reservation would not fit even with nothing running, in its quota or `on_worker`.
    TooLarge { resource: Name, needed: Amount, max: Amount, on_worker: bool },
}

/// Why what an advance reservation keeps is not free, though its window has begun.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReservationObstacle {
    /// Evicted workloads have yet to stop.
    Stopping,
    /// Workloads that cannot be evicted use it: those on a disconnected worker, a worker's own, or those of a lender.
    NotEvictable,
}

/// Another advance reservation whose window overlaps, in the same quota or on the same worker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Overlap {
    pub other: Name,
    pub at: Instant,
    /// The two do not fit together, so this reservation goes without the window.
    pub loses_window: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AdvanceReservationReport {
    /// The window that has begun, or else the next.
    pub window: Option<Range<Instant>>,
    pub problem: Option<ReservationProblem>,
    pub overlaps: Vec<Overlap>,
    pub obstacle: Option<ReservationObstacle>,
    /// The flavor, the resource and the amount of each quota that is kept.
    pub quota: Vec<(Name, Name, Amount)>,
    /// The reservation names a worker whose quota is not known, so no capacity is kept there.
    pub is_worker_hidden: bool,
    /// What the members use of each reserved resource.
    pub used: Vec<(Name, Amount)>,
}

/// The advance reservations with their references resolved. They are valid until `next_boundary`.
#[derive(Default)]
pub struct AdvanceReservations {
    /// Maintenance comes first, and then the oldest.
    all: IndexMap<Name, AdvanceReservation>,
    /// The coming times at which more is reserved than at any earlier time, in order.
    starts: Vec<Instant>,
}

pub struct AdvanceReservation {
    pub name: Name,
    pub reserved: Reserved,
    /// The queue or cohort whose quota is kept, and its scheduling group.
    scope: Option<(VertexId, GroupId)>,
    /// The ClusterQueues of the scope, sorted by name.
    queues: Vec<Name>,
    /// Their LocalQueues, one of which leads to the worker's ClusterQueue.
    local_queues: Vec<LocalQueueId>,
    quota: Usage,
    /// The coming windows that the reservation has, in order. There are none if it has a problem.
    windows: Vec<Range<Instant>>,
    problem: Option<ReservationProblem>,
    overlaps: Vec<Overlap>,
}

impl AdvanceReservations {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn get(&self, name: &str) -> Option<&AdvanceReservation> {
        self.all.get(name)
    }

    pub fn starts(&self) -> &[Instant] {
        &self.starts
    }

    /// Returns the reservations that have a window at this time.
    pub fn at(&self, time: Instant) -> impl Iterator<Item = &AdvanceReservation> {
        self.all.values().filter(move |reservation| reservation.window_at(time).is_some())
    }

    /// Returns when a window next begins or ends.
    pub fn next_boundary(&self, after: Instant) -> Option<Instant> {
        let windows = self.all.values().flat_map(|reservation| reservation.windows.first());
        windows.flat_map(|window| [window.start, window.end]).filter(|at| after < *at).min()
    }

    /// Returns the reservation of this name, if its window has begun.
    pub fn active(&self, name: Option<&Name>, now: Instant) -> Option<&AdvanceReservation> {
        self.get(name?).filter(|reservation| reservation.window_at(now).is_some())
    }

    /// Checks that a workload may use a reservation now.
    pub fn open_to(&self, name: &str, payer: Payer, now: Instant) -> Result<(), ReservationWait> {
        let reservation = self.get(name).ok_or(ReservationWait::NotFound)?;
        let allowed =
            reservation.reserved.resources().filter(|it| it.allows(&payer.local_queue.namespace, payer.user));
        allowed.ok_or(ReservationWait::NotAllowed)?;
        match reservation.windows.first() {
            _ if reservation.problem.is_some() => Err(ReservationWait::Inactive),
            _ if reservation.queues.binary_search(payer.queue).is_err() => Err(ReservationWait::OtherQueue),
            None if reservation.overlaps.is_empty() => Err(ReservationWait::Ended),
            None => Err(ReservationWait::Inactive),
            Some(window) if now < window.start => Err(ReservationWait::StartsAt(window.start)),
            Some(_) => Ok(()),
        }
    }

    /// Returns whether a worker has maintenance before this time. `None` stands for a time that is not known.
    pub fn has_maintenance(&self, cluster: &str, before: Option<Instant>) -> bool {
        let on_cluster =
            self.all.values().filter(|it| it.maintenance().is_some_and(|name| **name == *cluster));
        on_cluster.flat_map(|it| it.windows.first()).any(|window| before.is_none_or(|end| window.start < end))
    }

    pub fn report(
        &self,
        name: &str,
        config: &Config,
        capacity: &Capacity,
    ) -> Option<AdvanceReservationReport> {
        let reservation = self.get(name)?;
        let interner = &config.interner;
        let quota = reservation
            .quota
            .iter()
            .map(|(fr, amount)| (interner.flavor(fr).clone(), interner.resource(fr).clone(), amount));
        let on_worker = reservation.capacity(capacity);
        let names_worker =
            reservation.reserved.resources().is_some_and(|reserved| reserved.cluster.is_some());
        Some(AdvanceReservationReport {
            window: reservation.windows.first().cloned(),
            is_worker_hidden: names_worker && on_worker.is_none(),
            problem: reservation.problem.clone().or_else(|| on_worker?.err()),
            overlaps: reservation.overlaps.clone(),
            quota: quota.collect(),
            ..AdvanceReservationReport::default()
        })
    }
}

impl AdvanceReservation {
    pub fn window_at(&self, time: Instant) -> Option<&Range<Instant>> {
        self.windows.iter().find(|window| window.contains(&time))
    }

    fn maintenance(&self) -> Option<&Name> {
        self.reserved.cluster().filter(|_| self.reserved.resources().is_none())
    }

    fn concerns(&self, group: GroupId, config: &Config) -> bool {
        self.scope.is_some_and(|(_, own)| own == group)
            || self.reserved.cluster().is_some() && config.hierarchy.has_fleet(group)
    }

    fn as_reason(&self, time: Instant, now: Instant) -> Option<ReservedFor> {
        let window = self.window_at(time)?;
        Some(ReservedFor {
            reservation: self.name.clone(),
            maintenance: self.maintenance().cloned(),
            starts_at: Some(window.start).filter(|start| now < *start),
            ends_at: window.end,
        })
    }

    /// Returns what is kept on the reservation's worker, if it names one whose quota is known.
    fn capacity(&self, capacity: &Capacity) -> Option<Result<CapacityAmounts, ReservationProblem>> {
        let reserved = self.reserved.resources()?;
        let queues = capacity.worker_spec(reserved.cluster.as_ref()?)?.quota_view.visible()?;
        let route = |id| queues.queues.get_key_value(queues.routes.get(queues.remote_queue(id))?.as_ref()?);
        let (pool, spec) = self.local_queues.iter().find_map(route)?;
        let quotas = spec.quotas().map(|(flavor, resource, quota)| {
            (CapacityKey::new(pool, flavor, resource), flavor, resource, quota.nominal)
        });
        Some(choose_flavors(reserved, &Vec::from_iter(quotas), true).map(CapacityAmounts::from_iter))
    }

    /// Returns what is kept beyond what the members use. Only the members that `count` are subtracted.
    fn unused(
        &self,
        count: impl Fn(&ReservedInfo) -> bool,
        (reserved, capacity, config): (&ReservedWorkloads, &Capacity, &Config),
    ) -> Arc<Footprint> {
        let mut members = Footprint::default();
        let counted = reserved.members_of(&self.name).filter(|member| count(member));
        counted.for_each(|member| members.accumulate(&member.footprint, 1));
        let left = |resource: &Name| {
            let kept = config.interner.total(&self.quota, resource);
            (resource.clone(), kept - config.interner.total(&members.usage, resource))
        };
        let left = Vec::from_iter(self.quota.keys().map(|fr| left(config.interner.resource(fr))));
        let quota = self
            .quota
            .iter()
            .map(|(fr, kept)| (fr, config.interner.resource(fr), kept - members.usage.get(fr)));
        let kept = self.capacity(capacity).and_then(Result::ok).unwrap_or_default();
        let used = |key| members.placement.amounts.get(key).copied().unwrap_or(0);
        let on_worker = kept.iter().map(|(key, kept)| (key.clone(), &key.resource, kept - used(key)));
        let (cluster, amounts) =
            (self.reserved.cluster().cloned(), at_most(on_worker, left.clone()).collect());
        let placement = Placement { cluster, amounts, ..Placement::default() };
        Footprint { usage: at_most(quota, left).collect(), placement, pod_sets: Vec::new() }.into()
    }
}

/// Cuts amounts down, in order, so that those of each resource add up to no more than is `left` of that resource.
fn at_most<'a, K>(
    amounts: impl Iterator<Item = (K, &'a Name, Amount)>,
    mut left: Vec<(Name, Amount)>,
) -> impl Iterator<Item = (K, Amount)> {
    amounts.filter_map(move |(key, resource, amount)| {
        let (_, left) = left.iter_mut().find(|(name, _)| name == resource)?;
        let taken = Some(amount.min(*left)).filter(|taken| *taken > 0)?;
        *left -= taken;
        Some((key, taken))
    })
}
