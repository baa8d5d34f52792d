//! Quota and room together, with a log by which any trial is undone.

use std::sync::Arc;

use crate::Amount;
use crate::holders::Footprint;
use crate::quota::{Forest, NodeId};
use crate::room::{Demand, Place, Room};
use crate::slots::{Slot, Usage};
use crate::workload::Shape;

pub struct Ledger<'a> {
    quota: &'a mut Forest,
    room: &'a mut dyn Room,
    log: Vec<(Step, NodeId, Arc<Footprint>)>,
}

#[derive(Clone, Copy)]
enum Step {
    Take,
    Lift,
}

/// What is kept from a workload, though nobody uses it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Aside {
    /// Each amount is for one account alone, since limits on the way up keep them from being sums.
    pub quota: Vec<(NodeId, Slot, Amount)>,
    pub room: Place,
}

/// A point in the log to go back to.
#[derive(Clone, Copy)]
pub struct Mark(usize);

impl<'a> Ledger<'a> {
    pub fn new(quota: &'a mut Forest, room: &'a mut dyn Room) -> Self {
        Self { quota, room, log: Vec::new() }
    }

    pub fn quota(&self) -> &Forest {
        self.quota
    }

    pub fn room(&self) -> &dyn Room {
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
        self.make(Step::Take, queue, footprint);
        self.log.push((Step::Take, queue, footprint.clone()));
    }

    /// Stops counting it.
    pub fn lift(&mut self, queue: NodeId, footprint: &Arc<Footprint>) {
        self.make(Step::Lift, queue, footprint);
        self.log.push((Step::Lift, queue, footprint.clone()));
    }

    pub fn mark(&self) -> Mark {
        Mark(self.log.len())
    }

    pub fn rewind(&mut self, Mark(length): Mark) {
        while self.log.len() > length
            && let Some((step, queue, footprint)) = self.log.pop()
        {
            let inverse = match step {
                Step::Take => Step::Lift,
                Step::Lift => Step::Take,
            };
            self.make(inverse, queue, &footprint);
        }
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
        let before = self.assume_terminated(assumed);
        let result = judge(self);
        self.assume_terminated(before);
        result
    }

    /// Returns the earlier setting, which the caller has to put back.
    pub fn assume_terminated(&mut self, assumed: bool) -> bool {
        self.room.assume_terminated(assumed)
    }

    /// Judges with the most that any of these keeps set aside.
    pub fn with_aside<'s, T>(
        &mut self,
        asides: impl Iterator<Item = &'s Aside> + Clone,
        judge: impl FnOnce(&mut Self) -> T,
    ) -> T {
        for Aside { quota, room } in asides.clone() {
            quota.iter().for_each(|&(node, slot, amount)| self.quota.set_aside(node, slot, amount));
            self.room.set_aside(room);
        }
        let result = judge(self);
        for Aside { quota, room } in asides {
            quota.iter().for_each(|&(node, slot, _)| self.quota.clear_aside(node, slot));
            self.room.clear_aside(room);
        }
        result
    }

    /// Tells the room that a place has been given out. Only `withdraw` undoes it.
    pub fn grant(&mut self, shape: &Shape, place: &Place) {
        self.room.granted(shape, place);
    }

    pub fn withdraw(&mut self, shape: &Shape, place: &Place) {
        self.room.withdrawn(shape, place);
    }

    fn make(&mut self, step: Step, queue: NodeId, footprint: &Footprint) {
        match step {
            Step::Take => {
                self.quota.charge(queue, &footprint.usage);
                self.room.occupy(footprint);
            }
            Step::Lift => {
                self.quota.refund(queue, &footprint.usage);
                self.room.vacate(footprint);
            }
        }
    }
}
