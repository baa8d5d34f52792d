//! Quota and room together, with a log by which any trial is undone.

use std::sync::Arc;

use crate::Amount;
use crate::holders::Footprint;
use crate::quota::{Forest, NodeId};
use crate::room::{Demand, Place, Room, Rooms};
use crate::set_aside::{Charge, Headroom, SetAside};
use crate::slots::Usage;
use crate::workload::Shape;

pub struct Ledger<'a> {
    quota: &'a mut Forest,
    room: &'a mut Rooms,
    log: Vec<Change>,
    /// The headrooms that are in force.
    headrooms: Vec<Arc<Headroom>>,
    /// Whether removing a headroom may have cleared part of another.
    is_headroom_stale: bool,
}

enum Change {
    /// A charge was added (1) or removed (-1).
    Counted(Charge, Amount),
    AssumedTerminated {
        before: bool,
    },
}

/// A point in the log to go back to.
#[derive(Clone, Copy)]
pub struct Mark(usize);

impl<'a> Ledger<'a> {
    pub fn new(quota: &'a mut Forest, room: &'a mut Rooms) -> Self {
        Self { quota, room, log: Vec::new(), headrooms: Vec::new(), is_headroom_stale: false }
    }

    pub fn quota(&self) -> &Forest {
        self.quota
    }

    pub fn room(&self) -> &Rooms {
        self.room
    }

    /// Where a workload can run now with this usage, if it can. It keeps an `earlier` place that still suits.
    pub fn fit(&self, demand: Demand, usage: &Usage, earlier: &Place) -> Option<Place> {
        let kept = || self.room.still_suits(demand, earlier).then(|| earlier.clone());
        self.quota.fits(demand.queue.node, usage).then(|| kept().or_else(|| self.room.find(demand).ok()))?
    }

    /// Whether a footprint could be taken up now, just as it is.
    pub fn is_free(&self, queue: NodeId, footprint: &Footprint) -> bool {
        self.quota.fits(queue, &footprint.usage) && self.room.is_free(&footprint.place)
    }

    /// Counts a footprint as used by a queue.
    pub fn take(&mut self, queue: NodeId, footprint: &Arc<Footprint>) {
        self.record(Charge::Usage(queue, footprint.clone()), 1);
    }

    /// Stops counting it.
    pub fn lift(&mut self, queue: NodeId, footprint: &Arc<Footprint>) {
        self.record(Charge::Usage(queue, footprint.clone()), -1);
    }

    /// Counts a footprint as used for good. No rewind undoes it.
    pub fn commit(&mut self, queue: NodeId, footprint: &Arc<Footprint>) {
        self.count(&Charge::Usage(queue, footprint.clone()), 1);
    }

    pub fn set_aside<'s>(&mut self, set_asides: impl IntoIterator<Item = &'s SetAside>) {
        set_asides.into_iter().for_each(|set_aside| self.record(set_aside.charge.clone(), 1));
    }

    /// Stops counting set-asides that are in force.
    pub fn waive<'s>(&mut self, set_asides: impl IntoIterator<Item = &'s SetAside>) {
        set_asides.into_iter().for_each(|set_aside| self.record(set_aside.charge.clone(), -1));
        self.restore_headroom();
    }

    pub fn mark(&self) -> Mark {
        Mark(self.log.len())
    }

    pub fn rewind(&mut self, Mark(length): Mark) {
        while self.log.len() > length
            && let Some(change) = self.log.pop()
        {
            match change {
                Change::Counted(charge, sign) => self.count(&charge, -sign),
                Change::AssumedTerminated { before } => _ = self.room.assume_terminated(before),
            }
        }
        self.restore_headroom();
    }

    /// Undoes whatever the trial takes or lifts.
    pub fn trying<T>(&mut self, trial: impl FnOnce(&mut Self) -> T) -> T {
        let start = self.mark();
        let result = trial(self);
        self.rewind(start);
        result
    }

    /// Judges as if the terminating pods had stopped, if that is `assumed`.
    pub fn after_termination<T>(&mut self, assumed: bool, judge: impl FnOnce(&mut Self) -> T) -> T {
        self.trying(|ledger| {
            ledger.assume_terminated(assumed);
            judge(ledger)
        })
    }

    pub fn assume_terminated(&mut self, assumed: bool) {
        self.log.push(Change::AssumedTerminated { before: self.room.assume_terminated(assumed) });
    }

    pub fn with_set_asides<'s, T>(
        &mut self,
        set_asides: impl IntoIterator<Item = &'s SetAside>,
        judge: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.trying(|ledger| {
            ledger.set_aside(set_asides);
            judge(ledger)
        })
    }

    /// Tells the room that a place has been given out. Only `withdraw` undoes it.
    pub fn grant(&mut self, shape: &Shape, place: &Place) {
        self.room.granted(shape, place);
    }

    pub fn withdraw(&mut self, shape: &Shape, place: &Place) {
        self.room.withdrawn(shape, place);
    }

    fn record(&mut self, charge: Charge, sign: Amount) {
        self.count(&charge, sign);
        self.log.push(Change::Counted(charge, sign));
    }

    fn count(&mut self, charge: &Charge, sign: Amount) {
        match charge {
            Charge::Usage(queue, footprint) if sign > 0 => {
                self.quota.charge(*queue, &footprint.usage);
                self.room.occupy(footprint);
            }
            Charge::Usage(queue, footprint) => {
                self.quota.refund(*queue, &footprint.usage);
                self.room.vacate(footprint);
            }
            Charge::Headroom(headroom) if sign > 0 => {
                headroom
                    .quota
                    .iter()
                    .for_each(|&(node, slot, amount)| self.quota.set_aside(node, slot, amount));
                self.room.set_aside(&headroom.room);
                self.headrooms.push(headroom.clone());
            }
            Charge::Headroom(headroom) => {
                headroom.quota.iter().for_each(|&(node, slot, _)| self.quota.clear_aside(node, slot));
                self.room.clear_aside(&headroom.room);
                if let Some(index) = self.headrooms.iter().rposition(|other| Arc::ptr_eq(other, headroom)) {
                    self.headrooms.remove(index);
                }
                self.is_headroom_stale = true;
            }
        }
    }

    fn restore_headroom(&mut self) {
        if std::mem::take(&mut self.is_headroom_stale) {
            for headroom in std::mem::take(&mut self.headrooms) {
                self.count(&Charge::Headroom(headroom), 1);
            }
        }
    }
}
