//! Backfill: keeps quota and capacity for a workload that has waited long, and lets others use them meanwhile.
//!
//! A queue's first workload that has waited long enough gets a *backfill reservation*. The reservation names the
//! flavors and the worker in which the workload fits soonest, if every workload runs until its time limit. The
//! reservation uses nothing, but sets aside what the workload needs beyond what time limits will have freed by its
//! start. A later workload that would still run at that start has to fit beside the set-aside.
//!
//! If the time limits do not free enough, the start is unknown. The reservation then sets aside all that its workload
//! needs, so that whatever comes free stays free. Within this module, a bare *reservation* is a backfill reservation.

mod completions;
mod conflicts;
mod planner;
mod search;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

pub use self::conflicts::Conflicts;
pub use self::planner::Planner;
use crate::quota::VertexId;
use crate::set_aside::SetAside;
use crate::workloads::{Footprint, PendingQueues, Rank};
use crate::{Instant, Name, Shape};

/// How long a reservation stays on an unusable worker, if another worker would do. Moving throws away the capacity that
/// has been gathered, but external jobs and outages may never end.
const MILLIS_BEFORE_MOVING: i64 = 60_000;
/// How long a reservation stays on an unusable worker, if no other worker would do.
const MILLIS_BEFORE_LAPSING: i64 = 600_000;

/// Quota and capacity that are being gathered for a pending workload.
#[derive(Clone, Debug, PartialEq)]
pub struct BackfillReservation {
    /// The workload's ClusterQueue.
    pub queue: Name,
    /// When the workload will fit at the latest, if time limits tell and no workload with a better right comes first.
    pub starts_by: Option<Instant>,
    rank: Rank,
    footprint: Arc<Footprint>,
    /// The workload, its queue or a worker has changed since the footprint was chosen.
    is_stale: bool,
    /// Since when external usage or an outage has made the worker unusable.
    unusable_since: Option<Instant>,
}

impl BackfillReservation {
    pub fn workload(&self) -> &Name {
        &self.rank.workload
    }

    /// Returns the worker on which capacity is gathered.
    pub fn cluster(&self) -> Option<&Name> {
        self.footprint.placement.cluster.as_ref()
    }

    /// Returns when to decide again whether the reservation stays on an unusable worker.
    fn next_check(&self, now: Instant) -> Option<Instant> {
        let since = self.unusable_since?;
        let times = [MILLIS_BEFORE_MOVING, MILLIS_BEFORE_LAPSING].map(|millis| since.after(millis));
        times.into_iter().find(|at| now < *at)
    }
}

/// A backfill reservation with its set-aside. It is valid only for the usage from which it was worked out.
#[derive(PartialEq)]
struct PlannedStart {
    queue: VertexId,
    rank: Rank,
    starts_by: Option<Instant>,
    /// When the workload will have ended in its turn.
    ends_by: Option<Instant>,
    footprint: Arc<Footprint>,
    set_aside: SetAside,
    /// The workload would not fit on its worker even if all our workloads had left.
    is_unusable: bool,
}

/// The backfill state that lasts between scheduling passes.
#[derive(Clone, Default)]
pub struct BackfillReservations {
    /// A queue has at most one reservation.
    by_queue: BTreeMap<Name, BackfillReservation>,
    /// When each queue's last reservation ended. The queue's next reservation counts as no older than that, or a queue
    /// with a long backlog would always have the oldest.
    ended_at: HashMap<Name, Instant>,
    /// The queues in which workloads are inadmissible because of a reservation.
    blocked_queues: BTreeSet<Name>,
    /// The shapes that would not fit even if all our workloads had left. Finding that out takes long.
    never_fit: HashSet<Arc<Shape>>,
}

impl BackfillReservations {
    pub fn get(&self, queue: &str) -> Option<&BackfillReservation> {
        self.by_queue.get(queue)
    }

    /// Notes that something has changed other than what our workloads use.
    pub fn invalidate(&mut self) {
        self.never_fit.clear();
        self.by_queue.values_mut().for_each(|reservation| reservation.is_stale = true);
    }

    /// Drops the reservations of the queues that no longer backfill, which no pass would look at again. Returns the
    /// queues that any reservation has blocked.
    pub fn reconfigure(&mut self, keep: impl Fn(&Name) -> bool, pending: &mut PendingQueues) -> Vec<Name> {
        for (_, reservation) in self.by_queue.extract_if(.., |queue, _| !keep(queue)) {
            pending.note_reason_changed(reservation.workload());
        }
        self.ended_at.retain(|queue, _| keep(queue));
        self.invalidate();
        Vec::from_iter(std::mem::take(&mut self.blocked_queues))
    }
}
