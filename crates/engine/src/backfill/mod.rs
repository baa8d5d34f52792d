//! Keeping quota and room for a workload that has waited long, and letting others use them meanwhile.
//!
//! A queue's first workload that has waited long enough gets a *booking*: the flavors and the worker in which
//! it will fit soonest, if every workload runs until its time limit. A booking uses nothing. It has a *claim*,
//! which is what it needs beyond what those workloads will free by then. A later workload that would still be
//! running then has to fit with the claim set aside.
//!
//! If the limits do not free enough, nobody can tell when the booking begins. Its claim is then all that it
//! needs, so that whatever comes free stays free.

mod claim;
mod leavers;
mod search;
mod way;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

pub use self::claim::Claim;
pub use self::leavers::Leavers;
pub use self::search::{Search, could_start};
pub use self::way::InTheWay;
use crate::holders::Footprint;
use crate::lines::Rank;
use crate::workload::Shape;
use crate::{Instant, Name};

/// How many milliseconds a booking that is shut out stays, if another worker would do and if none would.
/// Leaving throws away what has been gathered, but others' jobs and outages may never end.
const BEFORE_MOVING: i64 = 60_000;
const BEFORE_LAPSING: i64 = 600_000;

/// Quota and room that are being gathered for a waiting workload.
#[derive(Clone, Debug, PartialEq)]
pub struct Booking {
    /// Its ClusterQueue.
    pub queue: Name,
    /// When it will fit at the latest, if time limits say so and nothing with a better right comes first.
    pub starts_by: Option<Instant>,
    pub(crate) rank: Rank,
    pub(crate) footprint: Arc<Footprint>,
    /// It, its queue or a worker has changed since that was chosen.
    pub(crate) is_doubted: bool,
    /// Since when other users of its worker, or an outage, have left it no room there.
    pub(crate) shut_out_at: Option<Instant>,
}

impl Booking {
    pub fn workload(&self) -> &Name {
        &self.rank.workload
    }

    /// When it next has to ask whether it stays on a worker that has no room for it.
    pub(crate) fn next_review(&self, now: Instant) -> Option<Instant> {
        let since = self.shut_out_at?;
        [BEFORE_MOVING, BEFORE_LAPSING].into_iter().map(|millis| since.after(millis)).find(|at| now < *at)
    }

    /// The worker on which room is kept.
    pub fn cluster(&self) -> Option<&Name> {
        self.footprint.place.cluster.as_ref()
    }
}

#[derive(Clone, Default)]
pub struct Bookings {
    /// A queue has one at most.
    pub by_queue: BTreeMap<Name, Booking>,
    /// When each queue's last booking ended. Its next is no older than that, or a queue with a long line
    /// would always have the oldest.
    pub ended_at: HashMap<Name, Instant>,
    /// The queues in which workloads are parked for the sake of a booking.
    pub held_back: BTreeSet<Name>,
    /// Shapes that would not fit if every workload of ours had left. Finding that out takes long.
    hopeless: HashSet<Arc<Shape>>,
}

impl Bookings {
    pub fn any_begins_before(&self, time: Instant) -> bool {
        self.by_queue.values().filter_map(|booking| booking.starts_by).any(|start| start < time)
    }

    pub fn is_hopeless(&self, shape: &Shape) -> bool {
        !self.hopeless.is_empty() && self.hopeless.contains(shape)
    }

    /// Forgets those that no longer wait.
    pub fn give_up_on(&mut self, shapes: impl Iterator<Item = Arc<Shape>>, waits: impl Fn(&Shape) -> bool) {
        self.hopeless.retain(|shape| waits(shape));
        self.hopeless.extend(shapes);
    }

    /// Something has changed other than what our workloads use.
    pub fn doubt(&mut self) {
        self.hopeless.clear();
        self.by_queue.values_mut().for_each(|booking| booking.is_doubted = true);
    }
}
