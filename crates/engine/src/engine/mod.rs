//! Takes in events, notes what they touch, and decides in only those trees.

mod apply;
mod decide;
mod diagnose;
mod guests;
mod likeness;
mod nodes;
mod report;
mod totals;
mod turns;
mod workers;

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexSet;

pub use self::likeness::Likeness;
use crate::backfill::Bookings;
use crate::catalog::Catalog;
use crate::holders::Holders;
use crate::holds::{Holds, Rounds};
use crate::layout::{Layout, Member};
use crate::lines::Lines;
use crate::policy::Settings;
use crate::recent::Recent;
use crate::room::Rooms;
use crate::slots::Slots;
use crate::workload::{LocalQueueId, Shape};
use crate::{Instant, Name};

/// The admission engine. Reports and explanations are those of the latest call to [`Engine::decide`].
#[derive(Default)]
pub struct Engine {
    settings: Settings,
    catalog: Catalog,
    slots: Slots,
    layout: Layout,
    lines: Lines,
    holders: Holders,
    holds: Holds,
    rounds: Rounds,
    bookings: Bookings,
    room: Rooms,
    recent: Recent,
    touched: Touched,
    later: Later,
}

/// What has happened since the last decision.
#[derive(Default)]
struct Touched {
    /// Their declarations changed, so the layout is out of date.
    edited: BTreeSet<Member>,
    /// They gave up quota, or may now be made to, which may let in what is parked anywhere in their trees.
    freed: BTreeSet<Name>,
    /// A workload arrived, ended or was edited in them, for a cause other than our own decisions.
    stirred: BTreeSet<Name>,
    /// Workers whose room may have changed.
    clusters: BTreeSet<Name>,
    /// Workers that have changed only in that a workload of ours has left them.
    vacated: BTreeSet<Name>,
    /// Whether the nodes here may have room that they lacked.
    nodes: bool,
    /// Their lines or totals changed.
    queues: BTreeSet<Name>,
    local_queues: BTreeSet<LocalQueueId>,
}

/// Queues to come back to, though nothing may happen in them.
#[derive(Default)]
struct Later {
    /// Such as when a workload of theirs is due for a booking, or one that it could preempt has had its
    /// minimum runtime.
    alarms: BTreeMap<Name, Instant>,
    /// By node, when its terminating pods become overdue.
    overdue_at: BTreeMap<Name, Instant>,
    /// Shapes that were parked only because of a claim that has since ended.
    second_looks: Vec<Shape>,
    /// One queue of each tree that waits for a start to end, in the order of their turns.
    stalled: IndexSet<Name>,
}

impl Engine {
    /// An engine that knows of no queues or workloads yet.
    pub fn new(settings: Settings) -> Self {
        Self { settings, ..Self::default() }
    }

    /// Those that it was made with.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }
}
